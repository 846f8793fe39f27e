"""What the disk can do, and so the most jobs that any durable queue could."""

import contextlib
import fcntl
import functools
import mmap
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from suite.setup import Figures, Load, Settings, Setup
from suite.system import Run, System, repeat
from suite.works import Work

WRITE_BYTES = 64 << 20
WRITES_A_SECOND = 5  # each run fills a file of its own: 960 MiB at the usual length
PAGE_BYTES = 4096
SMALL_COMMITS = 1000


def _seconds_to_sync(fd: int, data: memoryview, offset: int) -> float:
    start = time.perf_counter()
    os.pwrite(fd, data, offset)
    os.fdatasync(fd)
    return time.perf_counter() - start


def _bandwidth(fd: int, data: memoryview, count: int) -> float:
    return count * len(data) / sum(_seconds_to_sync(fd, data, i * len(data)) for i in range(count))


def _random_bytes() -> memoryview:
    """Aligned, as O_DIRECT needs, and in huge pages, with which a virtual disk is quickest."""
    memory = mmap.mmap(-1, WRITE_BYTES, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    memory[:] = os.urandom(WRITE_BYTES // 64) * 64
    return memoryview(memory)


def _file_speeds(path: Path, data: memoryview, count: int, flags: int) -> Figures:
    with open(path, "wb") as file:
        fd = file.fileno()
        with contextlib.suppress(OSError):  # not every file system has O_DIRECT
            fcntl.fcntl(fd, fcntl.F_SETFL, flags)
        os.posix_fallocate(fd, 0, count * len(data))
        first, again = (_bandwidth(fd, data, count) for _ in range(2))
        syncs = [_seconds_to_sync(fd, data[:PAGE_BYTES], 0) for _ in range(100)]
    return {
        "bytes_per_second": first,
        "overwritten_bytes_per_second": again,
        "sync_us": statistics.median(syncs) * 1e6,
    }


@functools.cache
def speeds(setup: Setup) -> Figures:
    """Each is the better of buffered and direct writes."""
    data, count = _random_bytes(), max(round(setup.seconds * WRITES_A_SECOND), 1)

    def median_speeds(flags: int) -> Figures:
        with setup.folder() as folder:
            paths = (folder / str(run) for run in range(setup.runs))
            cell = repeat(lambda: _file_speeds(next(paths), data, count, flags), setup.runs)
        median: Figures = cell["median"]
        return median

    buffered, direct = median_speeds(0), median_speeds(os.O_DIRECT)
    return {key: (min if key == "sync_us" else max)(buffered[key], direct[key]) for key in direct}


def _small_commits(setup: Setup) -> Figures:
    """The least that LMDB asks of the disk: a sync of new pages, and then of the first page."""
    page = memoryview(os.urandom(PAGE_BYTES))
    with setup.folder() as folder, open(folder / "pages", "wb", buffering=0) as file:
        for _ in range(SMALL_COMMITS + 1):
            file.write(page)
        fd = file.fileno()
        os.fdatasync(fd)
        seconds = [
            _seconds_to_sync(fd, page, (i + 1) * PAGE_BYTES) + _seconds_to_sync(fd, page, 0)
            for i in range(SMALL_COMMITS)
        ]
    percentiles = statistics.quantiles(seconds, n=100)
    return {
        "jobs_per_second": 1 / statistics.mean(seconds),
        "p50_us": percentiles[49] * 1e6,
        "p99_us": percentiles[98] * 1e6,
    }


@contextlib.contextmanager
def _start(setup: Setup, work: Work, _: Settings) -> Iterator[Run]:
    def run(load: Load, _settings: Settings) -> Figures:
        if load.is_lone:
            return _small_commits(setup)
        job_bytes = work.input_bytes + work.output_bytes
        figures = speeds(setup)
        return {"jobs_per_second": figures["bytes_per_second"] / job_bytes, **figures}

    yield run


DISK = System(
    "the disk's bandwidth for new data over the bytes of a job's input and output; "
    "with one in flight, the two syncs of an LMDB commit",
    _start,
)
