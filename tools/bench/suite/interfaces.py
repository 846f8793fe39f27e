"""Timing kernq through the interfaces that `kernq bench` does not use."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from suite import reference
from suite.queues import Queue
from suite.setup import WARM_UP_SHARE, Failed, Figures, require_modules
from suite.works import DISTINCT_JOBS, Array, Work

Outputs = Iterator[Array]
"""Each job's, in the order of the inputs."""

CHUNK = 1024
CHUNKS_IN_FLIGHT = 16
BULK_JOBS_A_SECOND = 200_000  # sizes the file, which must exist before the clock starts


def _time_outputs(queue: Queue, work: Work, outputs: Outputs, seconds: float, step: int) -> Figures:
    """Reads the clock only once in `step` jobs. What is still in flight is not counted."""
    count = 0
    for duration in seconds * WARM_UP_SHARE, seconds:
        start, first = time.perf_counter(), count
        while (elapsed := time.perf_counter() - start) < duration and count < DISTINCT_JOBS:
            *_, last = itertools.islice(outputs, step)
            count += step
    reference.check(queue.setup, work, {count - 1: last.tobytes()})
    return {"jobs_per_second": (count - first) / elapsed}


def _through_package(
    queue: Queue, work: Work, seconds: float, step: int, send: Callable[[Any], Iterator[Any]]
) -> Figures:
    require_modules("kernq")
    import kernq

    queue.add(work)
    with kernq.Client(queue.endpoint) as client:
        outputs = (result[work.output] for result in send(client))
        return _time_outputs(queue, work, outputs, seconds, step)


def python_array(queue: Queue, work: Work, seconds: float) -> Figures:
    inputs = {work.input: work.inputs()}
    return _through_package(queue, work, seconds, CHUNK, lambda c: c.map(work.name, inputs))


def python_dicts(queue: Queue, work: Work, seconds: float) -> Figures:
    inputs = ({work.input: row} for row in work.inputs())
    return _through_package(queue, work, seconds, CHUNK, lambda c: c.map(work.name, inputs))


def python_lone(queue: Queue, work: Work, seconds: float) -> Figures:
    inputs = ({work.input: row} for row in work.inputs())
    return _through_package(
        queue, work, seconds, 1, lambda c: (c.run(work.name, x) for x in inputs)
    )


def _raw_outputs(socket: Any, work: Work) -> Outputs:
    import msgpack

    inputs = work.inputs()
    form = {"dtype": work.dtype, "shape": work.shape}
    replies: dict[int, Any] = {}

    def send(ref: int) -> None:
        rows = inputs[ref * CHUNK :][:CHUNK]
        jobs = [{"inputs": {work.input: {**form, "data": row.tobytes()}}} for row in rows]
        socket.send(msgpack.packb({"op": "run", "ref": ref, "pipeline": work.name, "jobs": jobs}))

    for ref in range(CHUNKS_IN_FLIGHT):
        send(ref)
    for ref in itertools.count():
        while ref not in replies:
            reply = msgpack.unpackb(socket.recv())
            replies[reply["ref"]] = reply
        if not replies[ref]["ok"]:
            raise Failed(replies[ref]["error"]["message"])
        send(ref + CHUNKS_IN_FLIGHT)
        for result in replies.pop(ref)["results"]:
            yield numpy.frombuffer(result["outputs"][work.output]["data"], work.output_dtype)


def raw_protocol(queue: Queue, work: Work, seconds: float) -> Figures:
    require_modules("zmq", "msgpack")
    import zmq

    queue.add(work)
    with contextlib.closing(zmq.Context.instance().socket(zmq.DEALER)) as socket:
        socket.linger = 0
        socket.connect(queue.endpoint)
        return _time_outputs(queue, work, _raw_outputs(socket, work), seconds, CHUNK)


def warm_up(queue: Queue, work: Work) -> None:
    queue.add(work)
    with queue.saved(work.inputs()[-CHUNK:]) as rows:
        queue.collect(work, queue.submit_rows(work, rows))


def check_rows(queue: Queue, work: Work, outputs: Array, count: int) -> None:
    if len(outputs) != count:
        raise Failed(f"{count} jobs gave {len(outputs)} results")
    samples = {number: outputs[number].tobytes() for number in range(0, count, count // 32 + 1)}
    reference.check(queue.setup, work, samples)


def bulk_commands(queue: Queue, work: Work, seconds: float) -> Figures:
    """From the start of `kernq submit --rows` to the end of `kernq result --group --out`."""
    count = round(seconds * BULK_JOBS_A_SECOND)
    warm_up(queue, work)
    with queue.saved(work.inputs()[:count]) as rows:
        os.sync()
        start = time.perf_counter()
        outputs = queue.collect(work, queue.submit_rows(work, rows))
        elapsed = time.perf_counter() - start
    check_rows(queue, work, outputs, count)
    return {"jobs_per_second": count / elapsed}
