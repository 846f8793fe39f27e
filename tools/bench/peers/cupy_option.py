"""The option's work in CuPy, with no queue and no disk."""

import contextlib
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import numpy

from peers.crew import replies, start_crew
from suite.prices import check_price, market_of
from suite.setup import (
    WARM_UP_SHARE,
    Figures,
    Load,
    Settings,
    Setup,
    Skipped,
    require_modules,
)
from suite.system import Run, System
from suite.works import DISTINCT_JOBS, Array, Work

ROOT = Path(__file__).resolve().parents[3]
THREADS = 256


def _serve(pipe: Connection, _: int, work: Work, market: list[float], device: int) -> None:
    import cupy

    cupy.cuda.Device(device).use()
    source = Path(__file__).with_name("option.cu").read_text()
    kernel = cupy.RawKernel(source, "price_many", ("-I", str(ROOT)))
    strikes, scalars = work.pool(), (numpy.int32(work.paths), *map(numpy.float32, market))

    def price(first: int, batch: int) -> tuple[Array, Array]:
        given = strikes[first % (DISTINCT_JOBS - batch) :][:batch]
        results = cupy.empty((batch, 2), numpy.float32)
        kernel((batch,), (THREADS,), (cupy.asarray(given), results, numpy.uint64(first), *scalars))
        return given, results.get()

    price(0, 1)
    pipe.send("ready")
    while True:
        seconds, batch = pipe.recv()
        start, count = time.monotonic(), 0
        while not count or time.monotonic() < start + seconds:
            last = price(count, batch)
            count += batch
        pipe.send((count / (time.monotonic() - start), *last))


@contextlib.contextmanager
def _start(setup: Setup, work: Work, _: Settings) -> Iterator[Run]:
    if not setup.has_gpu:
        raise Skipped("CuPy needs a GPU")
    require_modules("cupy")
    market = market_of(work.pipeline(setup))

    def run(load: Load, settings: Settings) -> Figures:
        for seconds in load.seconds * WARM_UP_SHARE, load.seconds:
            pipes[0].send((seconds, settings["batch"]))
            [(rate, strikes, results)] = replies(pipes)
        for strike, (price, error) in zip(strikes[:64].tolist(), results.tolist(), strict=False):
            check_price(strike, price, error, market)
        return {"jobs_per_second": rate}

    with start_crew(1, _serve, work, market, int(setup.device.partition(":")[2])) as pipes:
        yield run


CUPY = System("a CUDA kernel in CuPy, with no queue", _start, length=1 / 3)
