"""The Python package among signals, forks and processes of its own."""

import gc
import json
import signal
import threading
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from harness import DEADLINE_S, DEVICE, ROOT, is_running, read_line, stop, wait_until
from package import ADD, kernq, run_script, start_python, start_script
from test_manual import code_blocks


@pytest.mark.parametrize("call", ["run('option')", "map('option', [{}]).__next__()"])
def test_ctrl_c_ends_a_wait_and_leaves_the_client_usable(broker, call):
    broker.add("option")
    script = f"""
        import kernq, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = kernq.Client()
        try:
            client.{call}
        except KeyboardInterrupt:
            print(client.cancel(1).status)
    """
    with start_script(broker, script) as process:
        wait_until(lambda: broker.status()["jobs"]["queued"] == 1)
        assert stop(process, signal.SIGINT) == 0
        assert process.stdout.read() == "cancelled\n"


def test_a_client_works_on_both_sides_of_a_fork(queue):
    queue.add("detector")
    script = """
        import kernq, os, sys
        client = kernq.Client()
        late = client.submit("detector", {"x": 1}, stream="late", delay=60)
        for child in range(3):
            if os.fork() == 0:
                try:
                    late.result()
                except kernq.Closed as error:
                    print(client.run("detector", {"x": 1}, stream="s")["count"], error)
                sys.exit()
            assert os.wait()[1] == 0
        print(client.run("detector", {"x": 1}, stream="s")["count"], late.cancel())
    """
    *children, parent = run_script(queue, script).splitlines()
    assert [line[:3] for line in children] == ["1.0", "2.0", "3.0"]
    assert "before a fork" in children[0]
    assert parent == "4.0 True"


def test_a_forgotten_client_lasts_for_its_jobs_and_then_ends(queue):
    queue.add("option")
    before = set(threading.enumerate())
    assert kernq.Client(dir=queue.dir).submit("option").result(DEADLINE_S)["price"] > 0
    wait_until(lambda: gc.collect() >= 0 and set(threading.enumerate()) <= before)


def test_a_local_queue_keeps_only_a_folder_that_it_was_given(folder):
    with kernq.local(folder.dir, device=DEVICE) as client:
        version = client.add_pipeline(ADD, name="sum", dims={"n": 2})
    assert folder.json("pipeline", "show", "sum")["version"] == version.removeprefix("sum@")
    with kernq.local(device=DEVICE) as client:
        worker = client.command("status")["workers"][0]["pid"]
    assert not is_running(worker)
    assert not Path(client.endpoint.removeprefix("ipc://")).parent.exists()
    with pytest.raises(kernq.Invalid, match="did not start"), kernq.local(device="abacus"):
        pass


def test_a_local_queue_ends_with_a_script_that_is_killed(folder):
    script = f"""
        import kernq, time
        with kernq.local("data", device="{DEVICE}") as client:
            print(client.command("status")["workers"][0]["pid"])
            time.sleep(60)
    """
    with start_script(folder, script) as process:
        worker = int(read_line(process))
        process.kill()
    wait_until(lambda: not is_running(worker) and not (folder.dir / "broker.sock").exists())


def test_the_python_of_the_manual_runs(queue):
    assert run_script(queue, "".join(code_blocks("README.md", "python"))).startswith("[")
    output = run_script(queue, "".join(code_blocks("docs/python.md", "python")))
    assert "(10000, 16)" in output and "3.0" in output


def post(url, body, **headers):
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, json.load(response)


def test_the_web_service_answers(queue):
    pytest.importorskip("aiohttp")
    queue.add("score")
    with start_python(queue, ROOT / "examples/service.py", "0") as service:
        try:
            url = read_line(service).split()[3] + "/score"
            key = {"Idempotency-Key": "a"}
            status, reply = post(url, {"x": [0.5] * 256}, **key)
            assert status == 200 and sum(reply["y"]) == pytest.approx(1, 1e-4)
            assert post(url, {"x": [0.5] * 256}, **key) == (200, reply)
            assert post(url, {"x": [1] * 256}, **key)[0] == 409
            assert post(url, {"x": [1]})[0] == post(url, [])[0] == 400
        finally:
            assert stop(service) == 0
