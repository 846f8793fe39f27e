"""What the disk can do, and so the most jobs that any durable queue could."""

import contextlib
import fcntl
import functools
import mmap
import os
import statistics
import time
from collections.abc import Iterator

from suite.setup import Figures, Load, Settings, Setup
from suite.system import Run, System
from suite.works import Work

WRITE_BYTES = 64 << 20
WRITES_A_SECOND = 3  # the file grows with the length of a run: 576 MiB for the usual
PAGE_BYTES = 4096


def _seconds_to_sync(fd: int, data: memoryview, offset: int) -> float:
    start = time.perf_counter()
    os.pwrite(fd, data, offset)
    os.fdatasync(fd)
    return time.perf_counter() - start


def _bandwidth(fd: int, data: memoryview, count: int) -> float:
    return count * len(data) / sum(_seconds_to_sync(fd, data, i * len(data)) for i in range(count))


@functools.cache
def speeds(setup: Setup) -> Figures:
    """Of overwriting a file, which spares the file system any work of its own."""
    data = memoryview(mmap.mmap(-1, WRITE_BYTES))  # aligned, as O_DIRECT needs
    data[:] = os.urandom(WRITE_BYTES // 64) * 64
    count = max(round(setup.seconds * WRITES_A_SECOND), 1)
    with setup.folder() as folder, open(folder / "data", "wb") as file:
        fd = file.fileno()
        _bandwidth(fd, data, count)
        overwrites = [_bandwidth(fd, data, count) for _ in range(setup.runs)]
        syncs = [_seconds_to_sync(fd, data[:PAGE_BYTES], 0) for _ in range(100)]
        figures = {
            "bytes_per_second": statistics.median(overwrites),
            "sync_us": statistics.median(syncs) * 1e6,
        }
        with contextlib.suppress(OSError):  # not every file system has it
            fcntl.fcntl(fd, fcntl.F_SETFL, os.O_DIRECT)
            figures["direct_bytes_per_second"] = _bandwidth(fd, data, count)
    return figures


@contextlib.contextmanager
def _start(setup: Setup, work: Work, _: Settings) -> Iterator[Run]:
    def run(_load: Load, _settings: Settings) -> Figures:
        job_bytes = work.input_bytes + work.output_bytes
        figures = speeds(setup)
        best = max(figures["bytes_per_second"], figures.get("direct_bytes_per_second", 0))
        return {"jobs_per_second": best / job_bytes, **figures}

    yield run


DISK = System("the disk's bandwidth over the bytes of a job's input and output", _start)
