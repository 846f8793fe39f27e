"""Metrics, health and `top`."""

import http.client
import json
import re
import shutil
import signal
import subprocess

import pytest
from faults import signal_worker
from harness import DEADLINE_S, KERNQ, kill, read_line, wait_until
from pipelines import SCALE, floats
from wire import job

JOBS = [job({"x": floats(1)})] * 100


@pytest.fixture
def monitored(folder):
    broker = folder.spawn("broker", "--json", "--http", 0, "--stall-ms", 300)
    host, port = json.loads(read_line(broker))["http"].removeprefix("http://").split(":")
    assert host == "127.0.0.1"

    def get(path):
        connection = http.client.HTTPConnection(host, port, timeout=DEADLINE_S)
        connection.request("GET", path)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    folder.broker, folder.port, folder.get, folder.wire = broker, port, get, folder.connect()
    folder.add(SCALE)
    return folder


def busy_metrics(queue):
    queue.start_worker()
    queue.wire.run("scale", JOBS, queue='odd"\\\nname')
    queue.wire.submit("scale", [job({"x": floats(1)}, delay_ms=3_600_000)])
    return queue.get("/metrics")[1]


def test_metrics_count_what_happened(monitored):
    lines = busy_metrics(monitored).splitlines()
    samples = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    assert samples['kernq_finished_jobs_total{status="done"}'] == "100"
    assert samples['kernq_jobs{status="queued"}'] == "1"
    assert samples[r'kernq_queue_weight{queue="odd\"\\\nname"}'] == "1"
    assert samples['kernq_job_latency_seconds_bucket{le="4294.967296"}'] == "100"
    assert samples["kernq_batch_jobs_sum"] == "100"
    assert monitored.get("/other")[0] == 404
    elsewhere = ["--dir", monitored.scratch / "other", "--http", monitored.port]
    assert "--http: listen on" in monitored.error("broker", *elsewhere, code=1)
    monitored.broker.terminate()
    assert monitored.broker.wait(DEADLINE_S) == 0


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")
def test_promtool_accepts_the_metrics(monitored):
    text = busy_metrics(monitored)
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


def test_health_turns_red_when_no_worker_makes_progress(monitored):
    assert monitored.get("/health") == (503, "no worker is ready\n")
    worker = monitored.start_worker()
    assert monitored.get("/health") == (200, "ok\n")
    signal_worker(monitored, worker, signal.SIGSTOP)
    ids = monitored.wire.submit("scale", JOBS)
    wait_until(lambda: monitored.get("/health")[0] == 503)
    assert "no worker has finished a batch" in monitored.get("/health")[1]
    signal_worker(monitored, worker, signal.SIGCONT)
    monitored.wire.wait(ids)
    assert monitored.get("/health")[0] == 200


def test_top_prints_its_figures_for_programs(queue):
    queue.add(SCALE)
    assert "needs a terminal" in queue.error("top")
    top = queue.spawn("top", "--json", "--interval-ms", 20)
    assert json.loads(read_line(top))["done_per_second"] == 0
    queue.wire.run("scale", JOBS)
    sample = next(sample for sample in map(json.loads, top.stdout) if sample["done_per_second"])
    assert 0 < sample["latency_p50_ms"] <= sample["latency_p99_ms"]


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_top_in_a_terminal(queue):
    def tmux(*arguments, check=True):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", queue.scratch / "tmux", *arguments]
        stale_size = {"COLUMNS": "80", "LINES": "24"}
        environment = {**queue.environment, **stale_size, "LC_ALL": "C.UTF-8"}
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=check)

    def shows(pattern):
        return lambda: re.search(pattern, tmux("capture-pane", "-p").stdout.decode(), re.M)

    queue.add(SCALE)
    top = f"'{KERNQ}' top --interval-ms 100; echo ended with $?; read line"
    tmux("new-session", "-d", "-x", "120", "-y", "30", top)
    try:
        wait_until(shows(r"^health: ok"))
        queue.wire.run("scale", JOBS, queue="\x1b[2Jq")
        wait_until(shows(r"^done/s .*█"))
        wait_until(shows(rf"100 done(.|\n)* {queue.worker.pid} +\S+ +ready(.|\n)*^\\u001b\[2Jq "))
        tmux("resize-window", "-x", "50", "-y", "8")
        wait_until(shows(r"^0 queued.*\n\n +NOW +PEAK"))
        kill(queue.broker)
        wait_until(shows(r"^health: .*broker"))
        queue.start_broker()
        wait_until(shows(r"^health: ok"))
        tmux("send-keys", "q")
        wait_until(shows("ended with 0"))
    finally:
        tmux("kill-server", check=False)
