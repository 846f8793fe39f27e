"""Times recovery from faults. It is not part of the suite: run it by name, with `pytest -s`."""

import os
import signal
import statistics
import time

import numpy
from faults import DEVICE_FAULTS, act, summary
from harness import wait_until
from pipelines import ABORT, HANG, NOTHING, TOTAL
from wire import job, outputs_of

RUNS = 3


def report(title, measure):
    times = [measure() for _ in range(RUNS)]
    each = ", ".join(f"{seconds:.3f}" for seconds in times)
    print(f"\n{title}: {statistics.median(times):.3f} s ({each})")


def timed(action):
    start = time.monotonic()
    result = action()
    return time.monotonic() - start, result


def time_from_kill(queue, worker, pipeline, jobs, kills=1):
    def kill_and_run():
        pid = queue.wait_ready(worker)["executor_pid"]
        os.kill(pid, signal.SIGKILL)
        ids = queue.wire.submit(pipeline, jobs)
        for _ in range(kills - 1):  # again, as soon as the next executor has its first work
            wait_until(lambda old=pid: queue.wait_ready(worker)["executor_pid"] != old)
            pid = queue.wait_ready(worker)["executor_pid"]
            os.kill(pid, signal.SIGKILL)
        return queue.wire.wait(ids)

    seconds, results = timed(kill_and_run)
    assert {result["status"] for result in results} == {"done"}
    return seconds


def test_kill_to_results_with_a_thousand_live_streams(queue):
    queue.add("gru")
    steps = [job({"x": numpy.full(64, i / 1000, "f4")}, stream=str(i)) for i in range(1000)]

    def measure():
        queue.wire.run("gru", steps * 60)  # nearly the most that go without a snapshot
        return time_from_kill(queue, queue.worker, "gru", steps)

    report("kill to the next result of each of 1,000 streams", measure)


def test_recovery_by_the_age_of_a_stream(queue):
    queue.add(TOTAL)
    for age in (10_000, 1_000_000):
        step = job({"x": 1}, stream=str(age))
        for _ in range(age // 10_000):
            last = queue.wire.submit("total", [step] * 10_000)[-1]
        assert outputs_of(queue.wire.wait([last])[0])["y"] == age
        for kills in (1, 2):

            def measure(step=step, kills=kills):
                queue.wire.run("total", [step] * 60)
                return time_from_kill(queue, queue.worker, "total", [step], kills)

            report(f"{kills} kill(s) to the next result after {age:,} steps", measure)


def test_isolating_a_fault_and_ending_a_hung_job(broker, plugin):
    broker.start_worker("--plugin", plugin)
    broker.add(DEVICE_FAULTS)

    def isolate():
        broker.wire.run("misbehave", [act(NOTHING)] * 8192)
        jobs = [act(ABORT if i == 1000 else NOTHING, max_attempts=1) for i in range(1024)]
        seconds, results = timed(lambda: broker.wire.run("misbehave", jobs))
        assert summary(results) == {("done", 1), ("failed", 1)}
        return seconds

    def end_hung():
        broker.wire.run("misbehave", [act(NOTHING)])
        hung = act(HANG, timeout_ms=500, max_attempts=1)
        seconds, results = timed(lambda: broker.wire.run("misbehave", [hung]))
        assert summary(results) == {("failed", 1)}
        return seconds - 0.5

    report("one faulting job in a batch of 1,024, until all have outcomes", isolate)
    report("from a hung job's run limit to its outcome", end_hung)
