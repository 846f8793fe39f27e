"""kernq bench"""

import pytest
from harness import DEVICE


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
