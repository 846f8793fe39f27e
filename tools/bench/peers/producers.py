"""Producer processes for the peers whose clients are in Python."""

import collections
import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy

from peers.crew import replies, start_crew
from suite import reference
from suite.setup import WARM_UP_SHARE, Figures, Load, Settings, Setup
from suite.system import Run
from suite.works import DISTINCT_JOBS, Array, Work

Pending = Callable[[], bytes]
"""Waits for a job's output."""

Submit = Callable[[Array], Pending]
Connect = Callable[[], Submit]
"""Is called in each producer, and so must pickle."""


class Order(NamedTuple):
    seconds: float
    window: int


class Tally(NamedTuple):
    start: float
    end: float
    latencies: list[float]
    last: tuple[int, bytes]  # a job's number and output


def _send_jobs(submit: Submit, work: Work, numbers: Iterator[int], order: Order) -> Tally:
    inputs = work.inputs()
    flying: collections.deque[tuple[int, float, Pending]] = collections.deque()
    latencies: list[float] = []
    start = end = time.monotonic()
    while True:
        while len(flying) < order.window and end < start + order.seconds:
            number = next(numbers)
            flying.append((number, time.monotonic(), submit(inputs[number % DISTINCT_JOBS])))
        number, sent, pending = flying.popleft()
        output = pending()
        latencies.append((end := time.monotonic()) - sent)
        if len(output) != work.output_bytes:
            raise ValueError(f"job {number} gave {len(output)} bytes")
        if not flying and end >= start + order.seconds:
            return Tally(start, end, latencies, (number, output))


def _produce(pipe: Connection, index: int, count: int, connect: Connect, work: Work) -> None:
    submit = connect()
    numbers = itertools.count(index, count)
    submit(work.inputs()[next(numbers)])()
    pipe.send("ready")
    while True:
        pipe.send(_send_jobs(submit, work, numbers, pipe.recv()))


def _figures(tallies: list[Tally]) -> Figures:
    latencies = numpy.concatenate([tally.latencies for tally in tallies])
    seconds = max(tally.end for tally in tallies) - min(tally.start for tally in tallies)
    p50_us, p99_us = (numpy.percentile(latencies, [50, 99]) * 1e6).tolist()
    return {"jobs_per_second": len(latencies) / seconds, "p50_us": p50_us, "p99_us": p99_us}


@contextlib.contextmanager
def start_producers(setup: Setup, work: Work, count: int, connect: Connect) -> Iterator[Run]:
    def send_for(seconds: float, load: Load, settings: Settings) -> list[Tally]:
        active = pipes[: 1 if load.is_lone else settings["producers"]]
        for pipe in active:
            pipe.send(Order(seconds, 1 if load.is_lone else settings["window"] // len(active)))
        return replies(active)

    def run(load: Load, settings: Settings) -> Figures:
        send_for(load.seconds * WARM_UP_SHARE, load, settings)
        tallies = send_for(load.seconds, load, settings)
        reference.check(setup, work, dict(tally.last for tally in tallies))
        return _figures(tallies)

    with start_crew(count, _produce, count, connect, work) as pipes:
        yield run
