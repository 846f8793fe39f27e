"""Workers that crash, hang, stall, run out of memory or break, and who pays for it."""

import os
import shutil
import signal
import time

import numpy
from faults import (
    DEVICE_FAULTS,
    MISBEHAVE_IN_BATCHES,
    MISBEHAVING_TOTAL,
    QUICK_HEARTBEAT,
    Tally,
    act,
    signal_worker,
    summary,
)
from harness import DEVICE, kill, stop, wait_until
from pipelines import ABORT, HANG, KILL_PARENT, MISBEHAVE, NOTHING, SCALE, SLEEP, floats
from wire import job, outputs_of


def status_of(queue, job_id):
    return queue.wire.results([job_id])[0]["status"]


def test_one_faulting_job_among_a_thousand_fails_alone(broker, plugin):
    worker = broker.start_worker("--plugin", plugin)
    broker.add(DEVICE_FAULTS)
    broker.wire.run("misbehave", [act(NOTHING)] * 2000)  # so that batches have grown
    jobs = [act(ABORT if i == 617 else NOTHING, i, max_attempts=1) for i in range(1000)]
    results = broker.wire.run("misbehave", jobs)
    culprit = results.pop(617)
    assert culprit["status"] == "failed"
    assert ("SIGABRT" if DEVICE == "cpu" else "CUDA_ERROR_LAUNCH_FAILED") in culprit["error"]
    assert summary(results) == {("done", 1)}
    assert [outputs_of(result)["y"][1] for result in results] == [*range(617), *range(618, 1000)]
    assert broker.wait_ready(worker)["restarts"] == 2


def test_a_crashing_job_is_charged_its_attempts_across_a_broker_restart(folder, plugin):
    tally = Tally(folder)
    folder.start_broker(*QUICK_HEARTBEAT)
    folder.start_worker("--plugin", plugin)
    folder.add(MISBEHAVE)
    ids = folder.wire.submit("misbehave", [act(ABORT, max_attempts=5)])
    wait_until(lambda: folder.wire.results(ids)[0]["attempts"] == 4)  # it now backs off for 0.8 s
    folder.restart_broker()
    (result,) = folder.wire.wait(ids)
    assert (result["status"], result["attempts"], tally.count(ABORT)) == ("failed", 5, 5)
    assert result["error"].count("SIGABRT") == 5 and "attempt 5: " in result["error"]


def test_a_job_that_kills_whole_workers_fails_and_its_neighbours_do_not(folder, plugin):
    folder.start_broker(*QUICK_HEARTBEAT)
    folder.add(MISBEHAVE_IN_BATCHES)
    jobs = [act(NOTHING), act(KILL_PARENT, max_attempts=2), act(NOTHING)]
    ids = folder.wire.submit("misbehave", jobs)
    for _ in range(4):  # in a batch, by itself on the device, and twice by itself on the worker
        assert folder.start_worker("--plugin", plugin, wait=False).wait(30) == -signal.SIGKILL
        wait_until(lambda: not folder.status()["workers"])
        folder.restart_broker()
    folder.start_worker("--plugin", plugin)
    first, killer, last = folder.wire.wait(ids)
    assert summary([killer]) == {("failed", 2)} and "vanished" in killer["error"]
    assert summary([first, last]) == {("done", 1)}


def test_a_hung_job_ends_at_its_run_limit_and_the_next_passes(broker, plugin):
    broker.start_worker("--plugin", plugin)
    broker.add(DEVICE_FAULTS)
    (hung,) = broker.wire.run("misbehave", [act(HANG, timeout_ms=300, max_attempts=1)])
    assert hung["status"] == "failed" and "run limit of 300 ms" in hung["error"]
    assert summary(broker.wire.run("misbehave", [act(NOTHING)])) == {("done", 1)}


def test_jobs_of_nearby_lengths_are_padded_into_one_batch(broker):
    broker.add({**SCALE, "pad": {"n": 16}})
    lengths = range(1, 33)
    ids = broker.wire.submit("scale", [job({"x": numpy.ones(n, "float32")}) for n in lengths])
    broker.start_worker()
    for n, result in zip(lengths, broker.wire.wait(ids), strict=True):
        assert outputs_of(result)["y"].tolist() == [2] * n + [0] * (-n % 16)
    leases = [event for event in broker.wire.ask("events")["events"] if event["type"] == "leased"]
    assert len(leases) < len(lengths) / 2
    broker.cli("replay")


def test_a_batch_that_does_not_fit_is_split_and_a_job_that_cannot_fit_fails(broker):
    worker = broker.start_worker("--memory-bytes", "160M")
    wide = {
        **SCALE,
        "constants": {"to": {"dtype": "int64", "shape": [2], "values": [1024, "n"]}},
        "steps": [
            {"op": "Expand", "in": ["x", "to"], "out": ["rows"]},
            {"op": "CumSum", "in": ["rows", "zero"], "out": ["sums"]},
            {"op": "ReduceMax", "in": ["sums"], "out": ["y"], "attrs": {"keepdims": 0}},
        ],
        "dims": {"n": 1 << 20},
    }
    wide["constants"]["zero"] = {"dtype": "int64", "shape": [], "values": 0}
    broker.add(wide)
    fitting = [job({"x": numpy.full(4096, i, "float32")}) for i in range(64)]  # 16 MiB each
    results = broker.wire.run("scale", fitting)
    assert [outputs_of(result)["y"] for result in results] == [1024 * i for i in range(64)]
    assert summary(results) == {("done", 1)}
    (huge,) = broker.wire.run("scale", [job({"x": numpy.ones(1 << 17, "f4")}, max_attempts=1)])
    assert huge["status"] == "failed" and "need" in huge["error"] and "available" in huge["error"]
    assert broker.wait_ready(worker)["restarts"] == 0


def test_a_worker_that_fails_everything_is_set_aside_and_no_job_is_charged(broker, plugin):
    healthy = broker.start_worker("--plugin", plugin)
    broker.environment["KERNQ_TEST_BROKEN"] = "1"
    broken = broker.start_worker("--plugin", plugin)
    broker.add(MISBEHAVE)

    def run_until_set_aside():
        results = broker.wire.run("misbehave", [act(SLEEP, 5, max_attempts=1)] * 8)
        assert summary(results) == {("done", 1)}
        return broker.worker_status(broken)["state"] == "set_aside"

    wait_until(run_until_set_aside)
    assert "passed on other workers" in broker.worker_status(broken)["reason"]
    assert broker.worker_status(healthy)["state"] == "ready"


def test_a_device_that_no_longer_opens_is_set_aside_until_it_does(broker, plugin):
    library = shutil.copy(plugin, broker.scratch / "copy.so")
    worker = broker.start_worker("--plugin", library)
    broker.add(MISBEHAVE)
    (job_id,) = broker.wire.submit("misbehave", [act(SLEEP, 500, max_attempts=1)])
    wait_until(lambda: status_of(broker, job_id) == "running")
    os.unlink(library)
    broker.kill_executor(worker)
    wait_until(lambda: broker.worker_status(worker)["state"] == "set_aside")
    assert "copy.so" in broker.worker_status(worker)["reason"]
    assert summary(broker.wire.results([job_id])) == {("queued", 0)}
    shutil.copy(plugin, broker.scratch / "whole.so").rename(library)
    assert summary(broker.wire.wait([job_id])) == {("done", 1)}


def test_bad_jobs_set_no_device_aside(broker, plugin):
    workers = [broker.start_worker("--plugin", plugin) for _ in range(2)]
    broker.add(MISBEHAVE)
    results = broker.wire.run("misbehave", [act(ABORT, max_attempts=1)] * 4)
    assert summary(results) == {("failed", 1)}
    assert [broker.wait_ready(worker)["state"] for worker in workers] == ["ready", "ready"]


def test_a_job_of_thirty_heartbeats_starts_once_even_during_a_drain(folder, plugin):
    tally = Tally(folder)
    folder.start_broker(*QUICK_HEARTBEAT)
    worker = folder.start_worker("--plugin", plugin)
    folder.add(MISBEHAVE)
    ids = folder.wire.submit("misbehave", [act(SLEEP, 3000)])
    wait_until(lambda: tally.count(SLEEP))
    folder.start_worker("--plugin", plugin)
    assert stop(worker) == 0
    assert summary(folder.wire.results(ids)) == {("done", 1)}
    assert tally.count(SLEEP) == 1


def test_a_stalled_worker_that_finishes_late_is_refused(folder, plugin):
    tally = Tally(folder)
    folder.start_broker(*QUICK_HEARTBEAT)
    stalled = folder.start_worker("--plugin", plugin)
    folder.add(MISBEHAVING_TOTAL)
    ids = folder.wire.submit("misbehave", [act(SLEEP, 300, stream="s")])
    wait_until(lambda: tally.count(SLEEP))
    pids = signal_worker(folder, stalled, signal.SIGSTOP)
    replacement = folder.start_worker("--plugin", plugin)
    assert outputs_of(folder.wire.wait(ids)[0])["total"].tolist() == [SLEEP, 300]
    for pid in pids:
        os.kill(pid, signal.SIGCONT)
    assert folder.wait_ready(stalled)["done"] == 0
    assert stop(replacement) == 0
    (result,) = folder.wire.run("misbehave", [act(NOTHING, 1, stream="s")])
    assert outputs_of(result)["total"].tolist() == [SLEEP, 301]
    assert folder.wire.ask("stream", pipeline="misbehave", stream="s")["position"] == 2


def test_a_worker_that_joins_late_gets_some_of_the_slow_jobs_at_once(broker, plugin):
    tally = Tally(broker)
    broker.start_worker("--plugin", plugin)
    broker.add(MISBEHAVE)
    broker.wire.run("misbehave", [act(NOTHING)] * 200)
    slow = broker.wire.submit("misbehave", [act(HANG)] + [act(SLEEP, 20)] * 9)
    wait_until(lambda: tally.count(HANG))
    late = broker.start_worker("--plugin", plugin)
    assert summary(broker.wire.wait(slow[1:])) == {("done", 1)}  # the prefetched ones too
    assert status_of(broker, slow[0]) == "running"
    assert broker.worker_status(late)["done"] == 9


def test_a_worker_may_start_first_and_rides_out_broker_restarts(folder):
    worker = folder.start_worker(wait=False)
    folder.start_broker(*QUICK_HEARTBEAT)
    folder.add(SCALE)
    for number in (signal.SIGKILL, signal.SIGTERM):
        folder.restart_broker(number)
        (result,) = folder.wire.run("scale", [job({"x": numpy.ones(1, "float32")})])
        assert outputs_of(result)["y"] == 2
    assert folder.wait_ready(worker)["restarts"] == 0
    kill(folder.broker)
    assert stop(worker) == 0


def test_a_hung_worker_is_lost_while_large_requests_keep_the_journal_behind(queue):
    queue.add(SCALE)
    queue.wire.ask("set_queue", queue="bulk", paused=True)
    large = [job({"x": numpy.zeros(17 << 20, "float32")})]
    pids = signal_worker(queue, queue.worker, signal.SIGSTOP)
    try:
        ids = queue.wire.submit("scale", [job({"x": floats(1)})])
        queue.start_worker()

        def is_done():
            queue.wire.submit("scale", large, queue="bulk")
            time.sleep(0.3)
            return queue.wire.results(ids)[0]["status"] == "done"

        assert any(is_done() for _ in range(20))
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
