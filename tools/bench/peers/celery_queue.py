"""Celery on Redis, with a PyTorch task for each job."""

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy

from peers.crew import start_crew
from peers.model_spec import ModelSpec, model_spec
from peers.producers import Pending, Submit, start_producers
from peers.servers import start_redis
from suite.setup import Settings, Setup, require_modules
from suite.system import Run, System
from suite.works import Array, Work

CELERY_OPTIONS = {
    "task_acks_late": True,  # or a job would die with its worker
    "task_serializer": "pickle",
    "result_serializer": "pickle",
    "accept_content": ["pickle"],
    "worker_prefetch_multiplier": 64,
    "worker_enable_remote_control": False,
}
WORKER_OPTIONS = {
    "pool": "solo",  # each worker is already a process with its own CUDA context
    "without_gossip": True,
    "without_mingle": True,
    "without_heartbeat": True,
    "quiet": True,
    "loglevel": "ERROR",
}


def _app(address: Path) -> Any:
    from celery import Celery

    url = f"redis+socket://{address}"
    return Celery(broker=url, backend=url, **CELERY_OPTIONS)


def _serve(pipe: Connection, index: int, address: Path, spec: ModelSpec) -> None:
    from celery import signals

    model, app, work = spec.load(), _app(address), spec.work

    def run_job(data: bytes) -> bytes:
        return model(numpy.frombuffer(data, work.dtype).reshape(1, *work.shape)).tobytes()

    app.task(name="job")(run_job)
    signals.worker_ready.connect(lambda **_: pipe.send("ready"), weak=False)
    os.environ["C_FORCE_ROOT"] = "1"  # Celery distrusts pickle, but only we reach this Redis
    warnings.filterwarnings("ignore", "You're running the worker with superuser")
    app.Worker(hostname=f"worker{index}", **WORKER_OPTIONS).start()


def _connect(address: Path) -> Submit:
    app = _app(address)
    producer = app.producer_pool.acquire()

    def submit(inputs: Array) -> Pending:
        result = app.send_task("job", (inputs.tobytes(),), producer=producer, argsrepr="")
        return lambda: bytes(result.get())

    return submit


@contextlib.contextmanager
def _start(setup: Setup, work: Work, most: Settings) -> Iterator[Run]:
    require_modules("celery", "redis", "hiredis")
    spec = model_spec(setup, work, batch=1)
    with (
        start_redis(setup, most) as address,
        start_crew(most["workers"], _serve, address, spec),
        start_producers(
            setup, work, most["producers"], functools.partial(_connect, address)
        ) as run,
    ):
        yield run


CELERY = System("Celery on Redis with PyTorch", _start, ("workers",), length=0.5)
