"""Times replay. It is not part of the suite: run it by name, with `pytest -s`."""

import json
import os
import statistics
import time

from harness import DEVICE
from pipelines import TOTAL, identity
from wire import job

JOBS = int(os.environ.get("KERNQ_BENCH_JOBS", 10_000_000))
REQUEST_JOBS = 10_000


def measure(queue, *selection):
    """Gives the report, the seconds of the whole command, and its largest process's memory."""
    start = time.monotonic()
    process = queue.spawn("replay", "--json", *selection)
    report = json.loads(process.stdout.read())
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0 and report["identical"] == report["replayed"] > 0
    return report, time.monotonic() - start, usage.ru_maxrss / 1024


def report_one_job(queue, title, chosen):
    times = [measure(queue, "--job", chosen)[1] for _ in range(3)]
    print(f"{title}: first {times[0]:.3f} s, median {statistics.median(times):.3f} s")


def report_passes(queue, total):
    for count in total // 10, total:
        report, seconds, memory = measure(queue, "--job", f"1-{count}")
        rate = report["replayed"] / seconds
        print(f"{count:,} jobs: {seconds:.2f} s, {rate:,.0f} jobs/s, {memory:.0f} MiB")


def fill(queue, pipeline, jobs, count):
    ends = []
    for _ in range(count // len(jobs)):
        ends.append(queue.wire.submit(pipeline, jobs)[-1])
        queue.wire.wait(ends[-4:-3] or ends)
    return queue.wire.wait(ends[-1:])[0]["id"]


def test_one_job_among_many_beside_a_live_broker(queue):
    queue.add(identity("float32", []))
    fill(queue, "identity", [job({"x": 1})] * REQUEST_JOBS, JOBS * 6 // 10)
    queue.add(TOTAL)
    steps = [job({"x": 1}, stream=str(i % 1000)) for i in range(REQUEST_JOBS)]
    last_step = fill(queue, "total", steps, JOBS // 10)
    last = fill(queue, "identity", [job({"x": 2})] * REQUEST_JOBS, JOBS * 3 // 10)
    print()
    for chosen in 1, last // 3, last:
        report_one_job(queue, f"job {chosen:,} of {last:,}", chosen)
    report_one_job(queue, "a step deep in a stream of a pipeline added midway", last_step)
    report_passes(queue, last)


def test_a_journal_of_score_jobs_against_serving_them(folder):
    bench = folder.spawn(
        "bench", "score", "--json", "--device", DEVICE, "--dir", folder.dir, "--jobs", JOBS
    )
    served = json.loads(bench.stdout.read())
    print(f"\nserved: {served['jobs_per_second']:,.0f} jobs/s")
    report_passes(folder, JOBS)
    report_one_job(folder, f"job {JOBS * 7 // 10:,}", JOBS * 7 // 10)
