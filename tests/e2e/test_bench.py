"""kernq bench"""

import json
import signal

import pytest
from harness import DEVICE, stop, wait_until


@pytest.mark.parametrize(
    "workload, options",
    [
        ("score", ["--keys"]),
        ("score", ["--window", 1]),
        ("logmel", ["--window", 7]),
        ("option", ["--max-jobs", 16]),
        ("gru", ["--streams", 3, "--max-jobs", 16]),
    ],
)
def test_a_benchmark_checks_its_results_and_its_journal_replays(folder, workload, options):
    arguments = [workload, "--jobs", 100, "--dir", folder.dir, "--device", DEVICE, *options]
    report = folder.json("bench", *arguments)
    assert report["jobs_per_second"] == pytest.approx(100 / report["seconds"], abs=1)
    assert 0 < report["p50_us"] <= report["p99_us"] <= report["max_us"]
    assert folder.json("replay")["identical"] == 100 + report["warm_up_jobs"]


def test_a_benchmark_uses_its_own_folder_unless_told_to_connect(queue):
    assert "jobs/s" in queue.cli("bench", "gru", "--jobs", 20, "--device", DEVICE).stdout
    assert queue.status()["jobs"]["done"] == 0
    queue.cli("bench", "gru", "--jobs", 20, "--connect", queue.endpoint)
    assert queue.status()["jobs"]["done"] > 20


def test_the_client_rides_out_broker_crashes_and_adds_no_job_twice(queue):
    arguments = ["gru", "--jobs", 60_000, "--streams", 10, "--window", 3000]
    bench = queue.spawn("bench", *arguments, "--connect", queue.endpoint, "--json")
    for done in 5000, 15_000, 25_000:
        wait_until(lambda done=done: queue.status()["jobs"]["done"] >= done)
        queue.restart_broker()
    report = json.load(bench.stdout)
    counts = queue.status()["jobs"]
    assert counts["done"] == sum(counts.values()) == report["jobs"] + report["warm_up_jobs"]


def test_an_interrupted_benchmark_leaves_nothing_behind(folder):
    parent = folder.scratch / "disk"
    parent.mkdir()
    folder.environment["TMPDIR"] = str(parent)
    bench = folder.spawn("bench", "option", "--jobs", 10**7, "--window", 2, "--device", DEVICE)
    wait_until(lambda: list(parent.glob("*/broker.sock")))
    assert stop(bench, signal.SIGINT) == 1
    assert list(parent.iterdir()) == []
