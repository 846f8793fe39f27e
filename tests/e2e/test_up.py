"""kernq up, and who may reach what it starts."""

import os
import re
import select
import signal
import socket
import stat
from pathlib import Path

import pytest
from harness import DEVICE, is_running, kill, stop, wait_until
from pipelines import MISBEHAVE, SLEEP, TOTAL, floats
from wire import job


def all_pids(folder, announcement):
    (worker,) = folder.status()["workers"]
    return [announcement["broker_pid"], worker["pid"], worker["executor_pid"]]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["term", "int"])
def test_a_signal_lets_running_jobs_finish_and_saves_streams(folder, plugin, number):
    up, announcement = folder.start_up("--plugin", plugin)
    pids = all_pids(folder, announcement)
    folder.add(MISBEHAVE)
    folder.add(TOTAL)
    folder.cli("run", "total", "x=1", "--stream", "s")
    slow = folder.wire.submit("misbehave", [job({"x": floats(SLEEP, 500)})])
    wait_until(lambda: folder.wire.results(slow)[0]["status"] != "queued")
    assert stop(up, number) == 0
    assert not any(map(is_running, pids))

    folder.start_broker()
    assert folder.wire.results(slow)[0]["status"] == "done"
    assert folder.json("streams", "show", "total", "s")["snapshot_position"] == 1


def test_its_children_die_with_it(folder):
    up, announcement = folder.start_up()
    pids = all_pids(folder, announcement)
    kill(up)
    wait_until(lambda: not any(map(is_running, pids)))


def test_a_worker_or_broker_that_dies_is_replaced(folder):
    up, announcement = folder.start_up("--heartbeat-ms", 100)
    folder.add(TOTAL)
    for total, pid in enumerate([announcement["workers"][0]["pid"], announcement["broker_pid"]], 1):
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda pid=pid: not is_running(pid))
        wait_until(lambda: folder.spawn("status").wait() == 0)
        submitted = folder.json("submit", "total", "x=1", "--stream", "s")["id"]
        assert folder.json("result", submitted, "--wait")["outputs"]["y"]["values"] == total
    assert stop(up) == 0


def test_options_reach_the_children(folder):
    folder.start_up("--max-jobs", 77, "--max-bytes", "2GiB", "--max-batch", 2, "--no-graphs")
    limits = folder.status()["limits"]
    assert (limits["queued_jobs"], limits["queued_bytes"]) == (77, 2 << 30)
    folder.add("option")
    folder.wire.run("option", [job()] * 10)
    wait_until(lambda: folder.status()["workers"][0]["stats"]["launches"] >= 5)
    assert folder.status()["workers"][0]["stats"]["graph_launches"] == 0


def test_a_worker_that_cannot_start_ends_it(folder):
    assert "cuda:99" in folder.error("up", "--device", "cuda:99", code=1)
    failed = folder.spawn("up", "--device", DEVICE, "--plugin", "gone.so")
    assert (failed.stdout.read(), failed.wait() > 0) == ("", True)
    assert not folder.json("status")["live"]


def test_a_second_broker_is_kept_out(broker):
    assert "broker" in broker.error("broker")
    assert "could not run" in broker.error("up", "--device", DEVICE)
    assert "broker" in broker.error("broker", "--dir", "other", "--listen", broker.endpoint)
    assert broker.json("status")["epoch"] == 1


def test_the_folder_and_the_socket_are_the_owners_alone(folder):
    before = os.umask(0)
    try:
        folder.start_up()
        folder.add("option")
        folder.cli("run", "option")
    finally:
        os.umask(before)
    paths = [folder.dir, *folder.dir.rglob("*")]
    assert folder.dir / "broker.sock" in paths
    assert [path for path in paths if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)] == []


def test_tcp_is_not_tried_without_a_key(folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        endpoint = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        for command in ["worker", "--connect"], ["status", "--connect"]:
            assert "needs a key" in folder.error(*command, endpoint)
        assert select.select([listener], [], [], 0)[0] == []


def test_a_broker_asks_for_short_turns_and_stays_as_nice_as_it_was_started(folder):
    broker = folder.start_broker(under=("nice", "-n", "3"))
    assert os.getpriority(os.PRIO_PROCESS, broker.pid) == min(os.nice(0) + 3, 19)
    schedules = [path.read_text() for path in Path(f"/proc/{broker.pid}/task").glob("*/sched")]
    turns_ns = re.findall(r"se\.slice +: +(\d+)", "".join(schedules))
    if not turns_ns or tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 12):
        pytest.skip("needs Linux 6.12, with its scheduler's statistics")
    assert set(turns_ns) == {"100000"}
