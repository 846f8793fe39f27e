"""Times the inspecting commands on a queue with a long history and a deep backlog.

Usage: bench_history.py [FINISHED QUEUED]

By default 10 million jobs are finished and 1 million queued, which takes about 3 GB under /var/tmp
for a minute. Each command is timed as a whole process, while another client keeps submitting.
"""

import statistics
import sys
import tempfile
import threading
import time

import msgpack
from harness import Queue, kill, private_bytes, stop, wait_until
from pipelines import identity
from wire import job

REQUEST_JOBS = 2000
REPEATS = 20


def fill(queue, count, name):
    """Keeps the backlog of a queue that runs short, so that its jobs do not pile up."""
    jobs = [job({"x": 1}, group=name)] * REQUEST_JOBS
    request = msgpack.packb({"op": "submit", "pipeline": "identity", "queue": name, "jobs": jobs})
    for _ in range(count // REQUEST_JOBS):
        queue.wire.socket.send(request)
        last = queue.wire.receive()["ids"][-1]
        if name == "history":
            queue.wire.wait([max(last - 10 * REQUEST_JOBS, 1)])


class Submitter(threading.Thread):
    """Submits one job after another, and times each."""

    def __init__(self, queue):
        super().__init__()
        self.wire = queue.connect()
        self.times_ms = []
        self.is_stopped = False
        self.start()

    def run(self):
        while not self.is_stopped:
            start = time.perf_counter()
            self.wire.submit("identity", [job({"x": 1})], queue="backlog")
            self.times_ms.append((time.perf_counter() - start) * 1000)

    def report(self, title):
        self.is_stopped = True
        self.join()
        p99 = statistics.quantiles(self.times_ms, n=100)[98]
        print(f"{summary(title, self.times_ms)}  p99 {p99:.1f} ms")


def summary(title, times_ms):
    return f"{title:<42} median {statistics.median(times_ms):6.1f} ms  max {max(times_ms):6.1f} ms"


def time_command(queue, *command, repeats=REPEATS):
    times_ms = []
    for _ in range(repeats):
        start = time.perf_counter()
        queue.cli(*command)
        times_ms.append((time.perf_counter() - start) * 1000)
    print(summary("kernq " + " ".join(map(str, command)), times_ms))


def report_memory(queue, moment):
    print(f"the broker's own memory {moment}: {private_bytes(queue.broker.pid) / 1e6:.0f} MB")


def time_restart(queue):
    start = time.perf_counter()
    queue.start_broker("--quiet")
    queue.connect().ask("status")
    print(f"a restart, until the first reply: {time.perf_counter() - start:.2f} s")


def measure(queue, finished, queued):
    queue.start_broker("--quiet")
    worker = queue.start_worker("--quiet")
    queue.add(identity("float32", []))
    queue.cli("pause", "backlog")
    queue.cli("run", "identity", "x=1", "--stream", "rare")
    fill(queue, finished, "history")
    wait_until(lambda: queue.status()["jobs"]["done"] > finished)
    fill(queue, queued, "backlog")
    print(queue.status()["jobs"])

    submitter = Submitter(queue)
    time.sleep(3)
    submitter.report("a submit, alone")
    submitter = Submitter(queue)
    time_command(queue, "status")
    for id in (finished // 2, finished + queued):
        time_command(queue, "show", id)
    for filters in ("", "--status done", "--status failed", "--stream rare", "--until 1h"):
        time_command(queue, "jobs", *filters.split())
    submitter.report("a submit, meanwhile")
    report_memory(queue, "by then")

    stop(worker)
    stop(queue.broker)
    print("with no broker:")
    time_command(queue, "status", repeats=3)
    for ending in (kill, kill, stop):
        time_restart(queue)
        report_memory(queue, "after it")
        queue.wire.submit("identity", [job({"x": 1})] * REQUEST_JOBS, queue="backlog")
        ending(queue.broker)


def main(finished=10_000_000, queued=1_000_000):
    with tempfile.TemporaryDirectory(prefix="kq-", dir="/var/tmp") as scratch:
        queue = Queue(scratch)
        try:
            measure(queue, int(finished), int(queued))
        finally:
            queue.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
