"""The option's work in CuPy, with no queue and no disk."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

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
COLUMN_PATHS = 1024


Pricer = Callable[[Any, int], Any]
"""From strikes and a seed to rows of a price and its standard error, all on the device."""

MakePricer = Callable[[int, list[float]], Pricer]
"""From the number of paths and the market."""


def _by_kernel(paths: int, market: list[float]) -> Pricer:
    import cupy

    source = Path(__file__).with_name("option.cu").read_text()
    kernel = cupy.RawKernel(source, "price_many", ("-I", str(ROOT)))
    scalars = (numpy.int32(paths), *map(numpy.float32, market))

    def price(strikes: Any, seed: int) -> Any:
        results = cupy.empty((len(strikes), 2), numpy.float32)
        kernel((len(strikes),), (THREADS,), (strikes, results, numpy.uint64(seed), *scalars))
        return results

    return price


def _by_arrays(paths: int, market: list[float]) -> Pricer:
    """One reduction sums the payoffs and their squares, as the two parts of a complex number.

    It is quickest down the columns of the draws, so each job has several columns.
    """
    import cupy

    spot, rate, volatility, years = market
    spread, discount = volatility * math.sqrt(years), math.exp(-rate * years)
    generator = cupy.random.default_rng(0)
    moments = f"""
        __device__ complex<float> moments(float z, float strike) {{
            float growth = expf(z * float({spread}) - float({spread**2 / 2}));
            float payoff = fmaxf(float({spot}) * growth - strike * float({discount}), 0);
            return complex<float>(payoff, payoff * payoff);
        }}"""
    signature = ("float32 z, float32 strike", "complex64 total")
    add_up = cupy.ReductionKernel(
        *signature, "moments(z, strike)", "a + b", "total = a", "0", "add_up", preamble=moments
    )

    def price(strikes: Any, _: int) -> Any:
        columns = cupy.repeat(strikes, paths // COLUMN_PATHS)
        z = generator.standard_normal((COLUMN_PATHS, len(columns)), numpy.float32)
        means = add_up(z, columns, axis=0).reshape(len(strikes), -1).sum(axis=1) / paths
        variances = (means.imag - means.real * means.real) / (paths - 1)
        return cupy.stack([means.real, cupy.sqrt(variances)], axis=1)

    return price


def _serve(
    pipe: Connection, _: int, make: MakePricer, work: Work, market: list[float], device: int
) -> None:
    import cupy

    cupy.cuda.Device(device).use()
    strikes, pricer = work.pool(), make(work.paths, market)

    def price(first: int, batch: int) -> tuple[Array, Array]:
        given = strikes[first % (DISTINCT_JOBS - batch) :][:batch]
        return given, pricer(cupy.asarray(given), first).get()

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
def _start(make: MakePricer, setup: Setup, work: Work, _: Settings) -> Iterator[Run]:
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

    with start_crew(1, _serve, make, work, market, int(setup.device.partition(":")[2])) as pipes:
        yield run


CUPY = System("CuPy's arrays, with no queue", partial(_start, _by_arrays), length=1 / 3)
CUPY_KERNEL = System(
    "a CUDA kernel in CuPy, with no queue", partial(_start, _by_kernel), length=1 / 3
)
