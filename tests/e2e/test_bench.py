"""kernq bench"""

import json
import signal

import pytest
from harness import DEVICE, stop, wait_until
from wire import outputs_of


@pytest.mark.parametrize(
    "workload, options",
    [
        ("score", ["--keys"]),
        ("score", ["--window", 1]),
        ("score", ["--window", 1, "--producers", 7]),
        ("logmel", ["--window", 7]),
        ("logmel", ["--dim", "n=1000..1003"]),
        ("noop", ["--dim", "n=1..4096", "--pipelines", 3]),
        ("gru", ["--streams", 4, "--producers", 2, "--pipelines", 3]),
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


MIXED = {
    "name": "mixed",
    "dims": {"n": 64},
    "pad": {"n": 8},
    "inputs": {
        "ids": {"dtype": "int64", "shape": ["n"]},
        "x": {"dtype": "float16", "shape": ["n", 2]},
        "flag": {"dtype": "bool", "shape": []},
        "gain": {"dtype": "float32", "shape": [], "default": 4},
    },
    "steps": [
        {"op": "Identity", "in": ["ids"], "out": ["same"]},
        {"op": "Neg", "in": ["x"], "out": ["minus"]},
        {"op": "Not", "in": ["flag"], "out": ["other"]},
        {"op": "Sqrt", "in": ["gain"], "out": ["root"]},
    ],
    "outputs": ["same", "minus", "other", "root"],
}


def test_a_pipeline_file_gets_distinct_inputs_of_the_lengths_and_values_asked_for(queue):
    options = ["--jobs", 200, "--producers", 3, "--dim", "n=9..24", "--values", "ids=500..900"]
    path = queue.write_pipeline(MIXED)
    report = queue.json("bench", path, *options, "--tolerance", 0, "--connect", queue.endpoint)
    assert report["workload"] == "mixed" and report["recomputed"] > 20

    count = report["jobs"] + report["warm_up_jobs"]
    jobs = [outputs_of(result) for result in queue.wire.results(list(range(1, count + 1)))]
    ids = [tuple(job["same"][job["same"] > 0]) for job in jobs]
    assert len(set(ids)) == count
    assert set(map(len, ids)) == set(range(9, 25))
    assert min(map(min, ids)) >= 500 and max(map(max, ids)) <= 900
    assert {(bool(job["other"]), float(job["root"])) for job in jobs} == {(False, 2), (True, 2)}


def test_results_that_are_not_finite_fail_a_benchmark(queue):
    options = ["--jobs", 20, "--values", "gain=-2..-1", "--connect", queue.endpoint]
    assert "root of job 1" in queue.error("bench", queue.write_pipeline(MIXED), *options, code=1)


def test_a_rate_is_kept_for_the_time_given_over_all_versions(queue):
    options = ["--rate", 200, "--seconds", 0.5, "--producers", 2, "--pipelines", 5]
    report = queue.json("bench", "noop", *options, "--connect", queue.endpoint)
    assert 50 <= report["jobs"] <= 100 and report["seconds"] >= (report["jobs"] - 2) / 200
    assert len({result["version"] for result in queue.wire.results(list(range(1, 51)))}) == 5


def test_a_job_that_is_sent_late_is_timed_from_when_it_was_due(queue):
    options = ["--rate", 10**9, "--jobs", 200, "--window", 1, "--connect", queue.endpoint]
    report = queue.json("bench", "noop", *options)
    assert report["max_us"] > report["seconds"] * 1e6 / 2


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        (["noop", "--dim", "n"], "expected NAME=VALUE or NAME=LOW..HIGH"),
        (["noop", "--dim", "n=9..3"], "expected NAME=VALUE or NAME=LOW..HIGH"),
        (["noop", "--dim", "m=3"], 'no dimension "m"'),
        (["logmel", "--dim", "n=480001"], "up to 480000"),
        (["noop", "--values", "y=0..1"], 'no input "y"'),
        (["noop", "--values", "x=0..300", "--device", "cpu"], 'values of input "x"'),
        (["noop", "--seconds", "0"], "--seconds: expected a number"),
        (["noop", "--streams", 2], "noop has no state"),
        (["gru", "--streams", 3, "--producers", 2], "a multiple of the 2 producers"),
    ],
)
def test_a_benchmark_refuses_what_it_cannot_send(folder, arguments, complaint):
    assert complaint in folder.error("bench", *arguments)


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
