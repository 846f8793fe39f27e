"""One libkernq client in one process. A call is waited for, or gives a future."""

import math
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple, TypedDict

from . import _native, errors
from .arrays import Inputs, to_array
from .results import Answers, Result

FOREVER_MS = 2**64 - 1
SPANS = {"delay": "delay_ms", "deadline": "deadline_ms", "run_limit": "timeout_ms"}


class Options(TypedDict, total=False):
    """What a job may have beside its inputs. Times are in seconds; None is the default."""

    queue: str | None
    key: str | Iterable[str] | None  # `map` takes one for each job
    stream: str | Iterable[str] | None  # likewise, or one for all
    group: str | None
    seed: int | None
    priority: int | None
    delay: float | None
    deadline: float | None
    run_limit: float | None
    max_attempts: int | None
    after: Iterable[int] | None
    timeout: float | None  # of the call, not of the job


class Address(NamedTuple):
    endpoint: str | None
    dir: str | None
    key_file: str | None
    insecure: bool
    connect_ms: int
    patience_ms: int
    chained: bool


def to_ms(name: str, seconds: float) -> int:
    """At least 1, since 0 stands for a default."""
    if not seconds >= 0:
        raise errors.Invalid(f"{name}: expected seconds from 0, got {seconds}")
    return max(1, math.ceil(min(seconds * 1000, FOREVER_MS)))


def job_fields(pipeline: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options under the names and in the units of kernq.h."""
    fields: dict[str, Any] = {"pipeline": pipeline}
    for name, value in options.items():
        if name not in Options.__annotations__:
            raise TypeError(f"unknown option {name!r}; inputs go in a dict, as {{{name!r}: ...}}")
        if value is None:
            continue
        if name in SPANS or name == "timeout":
            fields[SPANS.get(name, "call_timeout_ms")] = to_ms(name, value)
        else:
            fields[name] = list(value) if name == "after" else value
    return fields


class Call(Future[Answers]):
    """It keeps its connection open, and is running from the start."""

    def __init__(self, connection: "Connection", count: int, offset: int = 0) -> None:
        super().__init__()
        self.connection = connection
        self.count = count
        self.offset = offset
        self.set_running_or_notify_cancel()

    def settle(self, native: "_native.Answers") -> None:
        try:
            answers = Answers(native, self.count, self.offset)
        except Exception as error:
            self.set_exception(error)
        else:
            self.set_result(answers)


Question = Callable[["_native.Connection", Call | None], "_native.Answers | None"]


def jobs(rows: list[Inputs], fields: dict[str, Any], *, wait: bool, stacked: int = 0) -> Question:
    """Is answered with outcomes if `wait`, and otherwise with ids."""
    return lambda native, call: _native.start_jobs(
        native, call, wait, rows, stacked, fields, to_array
    )


def one_job(pipeline: str, inputs: Inputs | None, options: Options, *, wait: bool) -> Question:
    return jobs([{} if inputs is None else inputs], job_fields(pipeline, options), wait=wait)


def fetching(job_id: int, timeout: float | None) -> Question:
    wait_ms = FOREVER_MS if timeout is None else to_ms("timeout", timeout)
    return lambda native, call: _native.start_ids(native, call, True, [job_id], wait_ms)


def cancelling(job_id: int) -> Question:
    return lambda native, call: _native.start_ids(native, call, False, [job_id], 0)


def only(answers: Answers, *, check: bool) -> Result:
    return next(answers.results(check))


def settle_calls(native: "_native.Connection") -> None:
    while finished := _native.collect(native):
        Call.settle(*finished)
        del finished  # or else an idle client would never be collected


class Connection:
    def __init__(self, address: Address) -> None:
        self.pid = os.getpid()
        self._native, self.endpoint = _native.open(*address)
        self.close = weakref.finalize(self, _native.close, self._native)
        threading.Thread(
            target=settle_calls, args=[self._native], name="kernq", daemon=True
        ).start()

    def check_process(self) -> None:
        if self.pid != os.getpid():
            raise errors.Closed(
                "this call was made before a fork, so only the parent gets its answer"
            )

    def start(self, question: Question, count: int = 1, offset: int = 0) -> Call:
        call = Call(self, count, offset)
        question(self._native, call)
        return call

    def ask(self, question: Question, *, check: bool) -> Result:
        """About one job. Waiting here is quicker than for a future, which another thread sets."""
        native = question(self._native, None)
        assert native is not None
        return only(Answers(native, 1, 0), check=check)
