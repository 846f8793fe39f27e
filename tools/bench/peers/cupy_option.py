"""The option's work in CuPy, with no queue and no disk."""

import contextlib
import json
import math
import statistics
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import numpy

from peers.crew import replies, start_crew
from suite.setup import (
    WARM_UP_SHARE,
    Failed,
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
PATHS = 65536
THREADS = 256
MARKET = ("spot", "rate", "volatility", "years")
ALLOWED_DEVIATIONS = 6


def black_scholes(
    strike: float, spot: float, rate: float, volatility: float, years: float
) -> float:
    normal = statistics.NormalDist().cdf
    spread, strike_today = volatility * math.sqrt(years), strike * math.exp(-rate * years)
    upper = math.log(spot / strike_today) / spread + spread / 2
    return spot * normal(upper) - strike_today * normal(upper - spread)


def _serve(pipe: Connection, _: int, work: Work, market: list[float], device: int) -> None:
    import cupy

    cupy.cuda.Device(device).use()
    options = ("-I", str(ROOT), f"-DPATHS={PATHS}", f"-DTHREADS={THREADS}")
    kernel = cupy.RawKernel(Path(__file__).with_name("option.cu").read_text(), "price", options)
    strikes, scalars = work.pool(), tuple(map(numpy.float32, market))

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


def _check(strikes: Array, results: Array, market: list[float]) -> None:
    for strike, (price, error) in zip(strikes[:64].tolist(), results.tolist(), strict=False):
        exact = black_scholes(strike, *market)
        if not abs(price - exact) <= ALLOWED_DEVIATIONS * error < exact / 5:
            raise Failed(f"a price is {price} with a standard error of {error}, and not {exact}")


@contextlib.contextmanager
def _start(setup: Setup, work: Work, _: Settings) -> Iterator[Run]:
    if not setup.has_gpu:
        raise Skipped("CuPy needs a GPU")
    require_modules("cupy")
    inputs = json.loads(work.pipeline(setup).read_text())["inputs"]
    market = [inputs[name]["default"] for name in MARKET]

    def run(load: Load, settings: Settings) -> Figures:
        for seconds in load.seconds * WARM_UP_SHARE, load.seconds:
            pipes[0].send((seconds, settings["batch"]))
            [(rate, strikes, results)] = replies(pipes)
        _check(strikes, results, market)
        return {"jobs_per_second": rate}

    with start_crew(1, _serve, work, market, int(setup.device.partition(":")[2])) as pipes:
        yield run


CUPY = System("a CUDA kernel in CuPy, with no queue", _start, length=1 / 3)
