"""Checks results against kernq's on the CPU, which also shows that a peer does the same work."""

import functools

import numpy

from suite.queues import Queue, start_queue
from suite.setup import Failed, Setup
from suite.works import DISTINCT_JOBS, Samples, Work

CHECKED_BYTES = 300_000  # of inputs; the large ones are slow on a CPU


@functools.cache
def _queue(setup: Setup) -> Queue:
    return setup.cleanup.enter_context(start_queue(setup, device="cpu"))


@functools.cache
def _queue_with(setup: Setup, work: Work) -> Queue:
    _queue(setup).add(work)
    return _queue(setup)


def check(setup: Setup, work: Work, samples: Samples) -> None:
    """With state, the samples are the first steps of one stream."""
    numbers = sorted(samples, reverse=not work.streams)[: CHECKED_BYTES // work.input_bytes + 1]
    if not numbers:
        raise Failed("no result was kept for checking")
    queue = _queue_with(setup, work)
    with queue.saved(work.inputs()[numpy.array(numbers) % DISTINCT_JOBS]) as rows:
        expected = queue.collect(work, queue.submit_rows(work, rows))
    actual = numpy.frombuffer(b"".join(samples[n] for n in numbers), work.output_dtype)
    error = numpy.abs(actual.astype(float) - expected.ravel()).max()
    if not error <= work.tolerance:
        raise Failed(f"results are up to {error:.3g} from kernq's; {work.tolerance} is allowed")


def check_echoes(work: Work, samples: Samples) -> None:
    """For a peer that does no work, and gives back the first bytes of each input."""
    inputs = work.inputs()
    if not samples or any(
        output != inputs[number % DISTINCT_JOBS].tobytes()[: work.output_bytes]
        for number, output in samples.items()
    ):
        raise Failed("a result is not the start of its job's input")
