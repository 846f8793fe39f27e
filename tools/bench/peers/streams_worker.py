"""A batching PyTorch worker for the Redis Streams of client/redis.c."""

import ctypes
import socket
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy

from peers.model_spec import Model, ModelSpec
from peers.records import record_dtype
from suite.works import Array

Command = tuple[str | bytes | int, ...]


class Redis:
    """hiredis on a bare socket, which spares each command redis-py's layers."""

    def __init__(self, address: Path) -> None:
        import hiredis

        self.pack = hiredis.pack_command
        self.reader = hiredis.Reader()
        self.reader.setmaxbuf(0)
        self.buffer = bytearray(1 << 20)
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(address))

    def exchange(self, *commands: Command) -> Any:
        """One round trip. Gives the last reply."""
        self.socket.sendall(b"".join(map(self.pack, commands)))
        for _ in commands:
            while (reply := self.reader.gets()) is False:
                if not (size := self.socket.recv_into(self.buffer)):
                    raise ConnectionError("Redis has gone")
                self.reader.feed(self.buffer, 0, size)
            for part in reply if isinstance(reply, list) else [reply]:
                if isinstance(part, Exception):
                    raise part
        return reply


def rounds_of(streams: Array) -> list[Array]:
    """Splits a batch's indexes so that round N has the Nth job of each stream."""
    order = numpy.argsort(streams, kind="stable")
    ranks = numpy.arange(len(order)) - numpy.searchsorted(streams[order], streams[order])
    by_rank = order[numpy.argsort(ranks, kind="stable")]
    return numpy.split(by_rank, numpy.cumsum(numpy.bincount(ranks))[:-1])


def step_streams(redis: Redis, model: Model, jobs: Array, outputs: Array) -> Command:
    """Fetches each stream's state once for the batch. Gives the command that stores the new."""
    names, streams = numpy.unique(jobs["header"]["stream"], return_inverse=True)
    fields = names.tolist()
    initial = bytes(outputs[0].nbytes)
    stored = (state or initial for state in redis.exchange(("HMGET", "states", *fields)))
    states = numpy.frombuffer(bytearray().join(stored), outputs.dtype).reshape(len(names), -1)
    inputs = jobs["data"]
    for indexes in rounds_of(streams):
        rows = streams[indexes]
        outputs[indexes] = states[rows] = model(numpy.hstack([inputs[indexes], states[rows]]))
    pairs = zip(fields, (state.tobytes() for state in states), strict=True)
    return ("HSET", "states", *(word for pair in pairs for word in pair))


def run_batch(redis: Redis, model: Model, spec: ModelSpec, records: bytes) -> list[Command]:
    """Gives the commands that store its effects."""
    work = spec.work
    jobs = numpy.frombuffer(records, record_dtype(work.dtype, work.shape))
    results = numpy.empty(len(jobs), record_dtype(work.output_dtype, (work.output_length,)))
    results["header"] = jobs["header"]
    commands = []
    if work.streams:
        commands.append(step_streams(redis, model, jobs, results["data"]))
    else:
        results["data"] = model(jobs["data"])
    producers = jobs["header"]["producer"]
    rows = results.view(numpy.uint8).reshape(len(jobs), -1)
    for producer in set(producers.tolist()):
        value = rows[producers == producer].tobytes()
        commands.append(("XADD", f"results:{producer}", "*", "v", value))
    return commands


def keep_freed_memory() -> None:
    """Or each batch's large buffers would be mapped, and so faulted in, afresh."""
    trim_threshold, mmap_threshold = -1, -3
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def serve(pipe: Connection, index: int, address: Path, spec: ModelSpec, has_groups: bool) -> None:
    """A batch's transaction and the read of the next share a round trip."""
    keep_freed_memory()
    model, redis, key = spec.load(), Redis(address), f"jobs:{index}"
    reader: Command = ("XREADGROUP", "GROUP", "workers", "w") if has_groups else ("XREAD",)
    read: Command = (*reader, "COUNT", spec.batch, "BLOCK", 0, "STREAMS", key)
    if has_groups:
        redis.exchange(("XGROUP", "CREATE", key, "workers", 0, "MKSTREAM"))
    pipe.send("ready")
    cursor = b"0"
    transaction: list[Command] = []
    while True:
        [(_, entries)] = redis.exchange(*transaction, (*read, ">" if has_groups else cursor))
        cursor = entries[-1][0]
        effects = run_batch(redis, model, spec, b"".join([entry[1][1] for entry in entries]))
        if has_groups:
            effects.append(("XACK", key, "workers", *(entry[0] for entry in entries)))
        transaction = [("MULTI",), *effects, ("XTRIM", key, "MINID", cursor), ("EXEC",)]
