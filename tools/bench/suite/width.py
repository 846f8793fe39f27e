"""The table of kernq alone: each interface and transport, and loads that it is not tuned to."""

import contextlib
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from suite import interfaces, works
from suite.processes import family_of, free_port, spawn, wait_until
from suite.queues import Queue, start_queue
from suite.setup import Figures, Load, Setup, Skipped
from suite.system import Cell, attempt, repeat
from suite.works import Work

LENGTH = 1 / 3
PAYLOAD_CACHE_BYTES = 64 << 20  # CACHED_BYTES in journal/journal.c
SMALL_ON_CPU = works.noop(works.SCORE.input_bytes)  # since `score` would time only the CPU

Measure = Callable[[Setup, Work, float], Figures]
OnQueue = Callable[[Queue, Work, float], Figures]


def on_queue(measure: OnQueue) -> Measure:
    def start_and_measure(setup: Setup, work: Work, seconds: float) -> Figures:
        with start_queue(setup) as queue:
            return measure(queue, work, seconds)

    return start_and_measure


def bench(*options: str) -> Measure:
    return on_queue(lambda queue, work, seconds: queue.bench(work, Load(seconds), *options))


def over_tcp(*options: str, has_key: bool) -> Measure:
    def measure(setup: Setup, work: Work, seconds: float) -> Figures:
        endpoint = f"tcp://127.0.0.1:{free_port()}"
        with start_queue(
            setup, "--listen", endpoint, *([] if has_key else ["--insecure"])
        ) as queue:
            key = queue.folder / "bench.key"
            if has_key:
                queue.ask("keys", "create", "bench", "--role=admin", "--out", key)
            security = f"--key-file={key}" if has_key else "--insecure"
            return queue.bench(work, Load(seconds), f"--connect={endpoint}", security, *options)

    return measure


def on_slow_disk(*options: str) -> Measure:
    def measure(setup: Setup, work: Work, seconds: float) -> Figures:
        library = setup.built("tests/e2e/libfaultydisk.so")
        with start_queue(setup, under=(f"LD_PRELOAD={library}", "FAULTY_DISK_DELAY_MS=1")) as queue:
            return queue.bench(work, Load(seconds), *options)

    return measure


def with_workers(count: int, *, on_gpu: bool) -> Measure:
    def measure(setup: Setup, work: Work, seconds: float) -> Figures:
        if on_gpu and not setup.has_gpu:
            raise Skipped("it needs a GPU")
        device = setup.device if on_gpu else "cpu"
        with start_queue(setup, device=device) as queue, contextlib.ExitStack() as workers:
            for _ in range(count - 1):
                workers.enter_context(
                    spawn(*queue.command("worker", "--quiet", "--device", device))
                )
            wait_until(lambda: _ready_workers(queue) == count, queue.process)
            return queue.bench(work, Load(seconds), "--window=16384")

    return measure


def _ready_workers(queue: Queue) -> int:
    return sum(worker["state"] == "ready" for worker in queue.ask("status")["workers"])


def drain_backlog(queue: Queue, work: Work, _: float) -> Figures:
    """From `kernq resume` until every job is done."""
    count = 10 * PAYLOAD_CACHE_BYTES // work.input_bytes
    interfaces.warm_up(queue, work)
    queue.ask("pause")
    with queue.saved(work.inputs()[:count]) as rows:
        group = queue.submit_rows(work, rows)
    total = sum(queue.ask("status")["jobs"].values())
    start = time.perf_counter()
    queue.ask("resume")
    wait_until(lambda: queue.ask("status")["jobs"]["done"] == total, queue.process)
    elapsed = time.perf_counter() - start
    interfaces.check_rows(queue, work, queue.collect(work, group), count)
    return {"jobs_per_second": count / elapsed}


def sentences(queue: Queue, work: Work, seconds: float) -> Figures:
    """The first run captures a graph for each length and size of batch."""
    options = ("--dim=n=8..128", f"--window={8192 if queue.setup.has_gpu else 32}")
    queue.bench(work, Load(seconds), *options)
    return queue.bench(work, Load(seconds), *options)


def _cpu_seconds(pids: list[int]) -> float:
    """By the ids that clock_getcpuclockid gives, since /proc counts only whole ticks."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def stay_idle(queue: Queue, work: Work, seconds: float) -> Figures:
    """Of the broker, the worker and their supervisors, once they have done some work."""
    queue.bench(work, Load(seconds / 10))
    pids = family_of(queue.process)
    before = _cpu_seconds(pids)
    time.sleep(2 * seconds)
    return {"cores": (_cpu_seconds(pids) - before) / (2 * seconds), "processes": len(pids)}


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    measure: Measure
    work: Work | None = None  # by default `score`, or without a GPU a no-op of the same size


LONE = "--window=1"
MANY = (LONE, "--producers=64")
CASES = (
    Case("c", "C library over ipc", bench()),
    Case("c-lone", "the same, one in flight", bench(LONE)),
    Case("python-array", "Python's map of an array", on_queue(interfaces.python_array)),
    Case("python-dicts", "Python's map of dicts", on_queue(interfaces.python_dicts)),
    Case("python-lone", "Python's run, one in flight", on_queue(interfaces.python_lone)),
    Case("cli", "submit --rows, then result --group", on_queue(interfaces.bulk_commands)),
    Case("raw", "the protocol through pyzmq", on_queue(interfaces.raw_protocol)),
    Case("tcp", "TCP on loopback", over_tcp(has_key=False)),
    Case("curve", "CURVE on loopback", over_tcp(has_key=True)),
    Case("curve-lone", "the same, one in flight", over_tcp(LONE, has_key=True)),
    Case("large", "64 KiB jobs over ipc", bench(), works.noop(65536)),
    Case("large-tcp", "the same over TCP", over_tcp(has_key=False), works.noop(65536)),
    Case("large-curve", "the same over CURVE", over_tcp(has_key=True), works.noop(65536)),
    Case("producers", "64 producers, each with one in flight", bench(*MANY)),
    Case("keys", "a key for each job", bench("--keys")),
    Case("pipelines", "50 pipelines in turn", bench("--pipelines=50")),
    Case("clips", "clips of 0.5 to 1.5 s", bench("--dim=n=8000..24000"), works.LOGMEL),
    Case("sentences", "sentences of 8 to 128 tokens", on_queue(sentences), works.SENTENCES),
    Case("new-streams", "each job starts a stream", bench(), replace(works.GRU, streams=10**9)),
    Case("cold-streams", "70,000 streams in turn", bench(), replace(works.GRU, streams=70_000)),
    Case("huge", "100 MB jobs", bench(), works.noop(10**8)),
    Case("backlog", "draining 640 MiB of 4 KiB jobs", on_queue(drain_backlog), works.noop(4096)),
    Case("slow-disk", "1 ms more for each flush", on_slow_disk()),
    Case("slow-disk-lone", "the same, one in flight", on_slow_disk(LONE)),
    Case("slow-disk-producers", "the same, from 64 producers", on_slow_disk(*MANY)),
    *(
        Case(f"workers-{n}", f"CPU workers: {n}", with_workers(n, on_gpu=False), SMALL_ON_CPU)
        for n in (1, 4, 16, 64)
    ),
    Case("gpu-workers", "4 workers on one GPU", with_workers(4, on_gpu=True)),
    Case("idle", "an idle queue", on_queue(stay_idle)),
)


def measure_case(setup: Setup, case: Case) -> Cell:
    work = case.work or (works.SCORE if setup.has_gpu else SMALL_ON_CPU)
    seconds = setup.seconds * LENGTH
    run = functools.partial(case.measure, setup, work, seconds)
    return {"title": case.title, "work": work.name} | attempt(lambda: repeat(run, 1), seconds)
