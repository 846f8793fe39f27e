"""How busy the disk and the broker's core thread are during a run, as the kernel counts it."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy

from suite.setup import Figures

SAMPLE_SECONDS = 0.05
SECTOR_BYTES = 512
FIGURES = ("written_bytes_per_second", "disk_busy", "core_busy")

Sample = tuple[float, float, float, float]
"""The time, and the totals of which FIGURES are the rates."""


def _disk_counters(folder: Path) -> Path:
    device = folder.stat().st_dev
    return Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")


def _sample(disk: Path, broker: int) -> Sample:
    counts = disk.read_text().split()
    core_ns = Path(f"/proc/{broker}/schedstat").read_text().split()[0]
    return time.monotonic(), int(counts[6]) * SECTOR_BYTES, int(counts[9]) / 1e3, int(core_ns) / 1e9


def busiest_span(samples: list[Sample], seconds: float) -> Figures:
    """The timed part of a run is where most is written: before and after it are no jobs."""
    span = round(seconds / SAMPLE_SECONDS)
    if not 0 < span < len(samples):
        return {}
    growth = numpy.array(samples[span:]) - numpy.array(samples[:-span])
    elapsed, *totals = growth[growth[:, 1].argmax()].tolist()
    return {name: total / elapsed for name, total in zip(FIGURES, totals, strict=True)}


@contextlib.contextmanager
def watch(folder: Path, broker: int) -> Iterator[list[Sample]]:
    """There are no samples where the folder is on no single block device."""
    samples: list[Sample] = []
    disk, has_ended = _disk_counters(folder), threading.Event()

    def keep_sampling() -> None:
        with contextlib.suppress(OSError):
            while not has_ended.wait(SAMPLE_SECONDS):
                samples.append(_sample(disk, broker))

    sampler = threading.Thread(target=keep_sampling)
    sampler.start()
    try:
        yield samples
    finally:
        has_ended.set()
        sampler.join()
