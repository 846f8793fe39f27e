"""tools/bench/run.py. The peers that need PyTorch are left to `make bench`, which checks them."""

import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy
import pytest
from harness import DEVICE, KERNQ, ROOT, is_running, wait_until
from wire import DEADLINE_S

HARNESS = ROOT / "tools/bench"
sys.path.append(str(HARNESS))

from peers.records import record_dtype  # noqa: E402
from peers.streams_worker import step_streams  # noqa: E402
from suite import reference, usage, works  # noqa: E402
from suite.processes import spawn, time_limit  # noqa: E402
from suite.setup import Failed, Setup  # noqa: E402
from suite.targets import Target  # noqa: E402

BUILD = KERNQ.parent


@pytest.fixture
def measure(folder):
    """Gives the report and what was printed."""

    def run(*arguments, code=0, **variables):
        out = folder.scratch / "report.json"
        options = ["--build", BUILD, "--kernq", KERNQ, "--device", DEVICE, "--out", out]
        process = subprocess.run(
            [sys.executable, HARNESS / "run.py", *options, "--seconds=0.1", "--runs=1", *arguments],
            capture_output=True,
            text=True,
            timeout=DEADLINE_S,
            env=os.environ | variables,
        )
        assert process.returncode == code, process.stderr
        return json.loads(out.read_text()), process.stdout

    return run


@pytest.mark.parametrize("groups", [0, 1])
def test_a_row_gives_medians_and_keeps_a_peers_best_settings(measure, groups):
    if not shutil.which("redis-server") or not (BUILD / "bench/redis-client").exists():
        pytest.skip("needs redis-server and `make test-programs`")
    choices = ["--set=producers=1,3", f"--set=groups={groups}"]
    report, text = measure("--rows=noop-256", "--systems=kernq,C", "--runs=3", *choices)
    cells = report["peers"]["noop-256"]["cells"]
    ours, theirs = (cells[name]["median"]["jobs_per_second"] for name in ("kernq", "C"))
    assert ours == sorted(run["jobs_per_second"] for run in cells["kernq"]["runs"])[1]
    [other] = cells["C"]["others"]
    assert theirs >= other["median"]["jobs_per_second"] > 0
    assert {cells["C"]["settings"]["producers"], other["settings"]["producers"]} == {1, 3}
    assert f"{ours / theirs:.2f}x" in text and "unknown without valkey, postgres" in text
    assert report["versions"]["redis-server"] and report["hardware"]["cores"]


def test_a_missing_peer_is_reported_and_a_broken_one_does_not_stop_the_rest(measure, folder):
    (folder.scratch / "bench").mkdir()
    (folder.scratch / "bench/redis-client").touch()
    (folder.scratch / "redis-server").symlink_to(shutil.which("false"))
    arguments = ["--rows=noop-256", "--systems=C,postgres,disk", f"--build={folder.scratch}"]
    report, text = measure(*arguments, code=1, PATH=f"{folder.scratch}:{os.environ['PATH']}")
    cells = report["peers"]["noop-256"]["cells"]
    assert cells["C"] == {"failed": "the server ended with 1"}
    assert "postgres-client is not built" in cells["postgres"]["skipped"]
    disk = cells["disk"]["median"]
    assert disk["jobs_per_second"] == pytest.approx(disk["bytes_per_second"] / (256 + 8))
    assert "failed: the server ended" in text and "skipped: " in text


def test_the_width_table_goes_through_other_interfaces_and_a_slow_disk(measure):
    if not (BUILD / "tests/e2e/libfaultydisk.so").exists():
        pytest.skip("needs `make test-programs`")
    report, _ = measure("--cases=cli,raw,curve,workers-4,slow-disk-lone,idle")
    medians = {name: cell["median"] for name, cell in report["width"].items()}
    assert medians.pop("idle")["processes"] >= 4
    assert medians["slow-disk-lone"]["p50_us"] > 1000
    assert len(medians) == 5 and all(median["jobs_per_second"] > 0 for median in medians.values())


def test_usage_is_that_of_the_span_in_which_most_was_written():
    """A second of preparing, two at 100 bytes a second, and one of checking."""
    times = numpy.arange(0, 4, usage.SAMPLE_SECONDS)
    active = numpy.clip(times - 1, 0, 2)
    samples = list(zip(times, 100 * active, 0.9 * active, 0.5 * active, strict=True))
    expected = {"written_bytes_per_second": 100, "disk_busy": 0.9, "core_busy": 0.5}
    assert usage.busiest_span(samples, 2) == pytest.approx(expected)
    assert usage.busiest_span([], 2) == {}


def test_a_result_that_belongs_to_another_job_fails_the_check(folder):
    setup = Setup(KERNQ, BUILD, folder.scratch, "cpu", seconds=1, runs=1)
    work = works.noop(64)
    samples = {number: work.inputs()[number][:8].tobytes() for number in (3, 500)}
    with setup.cleanup:
        reference.check(setup, work, samples)
        with pytest.raises(Failed, match="from kernq's"):
            reference.check(setup, work, samples | {3: samples[500]})
    with pytest.raises(Failed, match="not the start"):
        reference.check_echoes(work, samples | {3: samples[500]})


def test_a_target_goes_by_the_best_peer_and_needs_them_all():
    rates = {"kernq": 30, "slow": 10, "fast": 20}
    cells = {name: {"median": {"jobs_per_second": rate}} for name, rate in rates.items()}
    target = Target("", 2, ("slow", "fast"))
    verdict = target.judge(cells, applies=True)
    assert (verdict["value"], verdict["is_met"]) == (1.5, False)
    assert Target("", 2, ("fast",), is_ceiling=True).judge(cells, applies=True)["is_met"]
    assert target.judge(cells, applies=False)["is_met"] is None
    assert target.judge(cells | {"fast": {"skipped": ""}}, applies=True)["missing"] == ["fast"]


def test_a_measurement_that_hangs_is_ended_with_all_its_processes():
    hang = ("sh", "-c", "sleep 100 & echo $!; wait")
    with pytest.raises(Failed, match="still not done"), time_limit(1), spawn(*hang) as shell:
        grandchild = int(shell.stdout.readline())
        shell.wait()
    wait_until(lambda: not is_running(grandchild))


def test_a_peers_batch_steps_each_stream_in_order_from_its_stored_state():
    stored = {7: numpy.float32(5).tobytes()}
    redis = SimpleNamespace(exchange=lambda command: [stored.get(key) for key in command[2:]])
    jobs = numpy.zeros(5, record_dtype("float32", (1,)))
    jobs["header"]["stream"] = [7, 2, 7, 7, 2]
    jobs["data"][:, 0] = [1, 2, 3, 4, 6]
    outputs = numpy.zeros((5, 1), numpy.float32)
    command = step_streams(redis, lambda rows: rows[:, :1] + 10 * rows[:, 1:], jobs, outputs)
    assert outputs.ravel().tolist() == [51, 2, 513, 5134, 26]
    assert command == ("HSET", "states", 2, outputs[4].tobytes(), 7, outputs[3].tobytes())
