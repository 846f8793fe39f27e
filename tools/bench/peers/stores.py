"""The peers whose producers are the C clients in client/."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy

from peers import servers, streams_worker
from peers.crew import start_crew
from peers.model_spec import model_spec
from peers.records import record_dtype
from suite import reference
from suite.processes import json_of
from suite.setup import WARM_UP_SHARE, Figures, Load, Settings, Setup, require_modules
from suite.system import Run, System
from suite.works import Samples, Work


@functools.cache
def _pool_file(setup: Setup, work: Work) -> Path:
    path = setup.scratch / f"{work.name}-{work.input_bytes}.pool"
    with open(path, "wb") as file:
        work.pool().tofile(file)
        os.fsync(file)  # now, and not during a run
    return path


def _options(work: Work, load: Load, settings: Settings) -> dict[str, int]:
    producers = 1 if load.is_lone else settings["producers"]
    return {
        "element-bytes": numpy.dtype(work.dtype).itemsize,
        "input-bytes": work.input_bytes,
        "output-bytes": work.output_bytes,
        "streams": work.streams,
        "producers": producers,
        "workers": settings["workers"],
        "batch": settings["batch"],
        "window": 1 if load.is_lone else settings["window"] // producers,
        "chunk": settings["chunk"],
        "rate": load.rate,
        "warm-up-ms": math.ceil(load.seconds * WARM_UP_SHARE * 1000),
        "run-ms": math.ceil(load.seconds * 1000),
    }


def _run_client(
    setup: Setup, command: list[object], work: Work, load: Load, settings: Settings
) -> tuple[Figures, Samples]:
    kept = setup.scratch / "samples"
    options = [f"--{name}={n}" for name, n in _options(work, load, settings).items() if n]
    figures = json_of(*command, "--pool", _pool_file(setup, work), "--samples", kept, *options)
    records = numpy.fromfile(kept, record_dtype("uint8", (work.output_bytes,)))
    return figures, {int(row["header"]["number"]): row["data"].tobytes() for row in records}


def _run_echoes(
    setup: Setup, command: list[object], work: Work, load: Load, settings: Settings
) -> Figures:
    flags = ["--echo", "--groups"] if settings.get("groups") else ["--echo"]
    figures, samples = _run_client(setup, [*command, *flags], work, load, settings)
    reference.check_echoes(work, samples)
    return figures


@contextlib.contextmanager
def _start_pytorch(setup: Setup, work: Work, most: Settings) -> Iterator[Run]:
    require_modules("hiredis")
    client = setup.built("bench/redis-client")
    spec = model_spec(setup, work, most["batch"])

    def run(load: Load, settings: Settings) -> Figures:
        results = " ".join(f"results:{index}" for index in range(most["producers"]))
        servers.tell_redis(address, f"DEL states {results}")
        command = [client, "--address", address, "--floats"]
        figures, samples = _run_client(setup, command, work, load, settings)
        reference.check(setup, work, samples)
        return figures

    with (
        servers.start_redis(setup, most) as address,
        start_crew(most["workers"], streams_worker.serve, address, spec, bool(most["groups"])),
    ):
        yield run


@contextlib.contextmanager
def _start_bare(program: str, setup: Setup, work: Work, most: Settings) -> Iterator[Run]:
    client = setup.built("bench/redis-client")

    def run(load: Load, settings: Settings) -> Figures:
        servers.tell_redis(address, "FLUSHALL")
        return _run_echoes(setup, [client, "--address", address], work, load, settings)

    with servers.start_redis(setup, most, program) as address:
        yield run


@contextlib.contextmanager
def _start_postgres(setup: Setup, work: Work, _: Settings) -> Iterator[Run]:
    client = setup.built("bench/postgres-client")

    def run(load: Load, settings: Settings) -> Figures:
        servers.empty_postgres(address)
        return _run_echoes(setup, [client, "--address", address], work, load, settings)

    with servers.start_postgres(setup) as address:
        yield run


REDIS_PYTORCH = System(
    "Redis Streams and batching PyTorch workers", _start_pytorch, ("io_threads", "batch", "groups")
)
REDIS = System(
    "Redis Streams, C clients and no work",
    functools.partial(_start_bare, "redis-server"),
    ("io_threads",),
)
VALKEY = System(
    "Valkey Streams, C clients and no work",
    functools.partial(_start_bare, "valkey-server"),
    ("io_threads",),
)
POSTGRES = System("PostgreSQL, C clients and no work", _start_postgres)
