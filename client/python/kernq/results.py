"""Results are views of a call's answers, so that nothing is built that is not looked at."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy

from . import _native, errors
from .arrays import Array, dtype_named


class Outcome(NamedTuple):
    id: int
    status: str
    attempts: int
    seed: int
    version: str | None
    digest: int
    error: str | None
    reason: str | None


class Answers:
    """Those of one call, whose first job is number `offset` among the caller's inputs."""

    def __init__(self, native: "_native.Answers", count: int, offset: int) -> None:
        self.native = native
        self.count = count
        self.offset = offset
        self.are_done = not _native.has_problem(native)
        self.stacked = self.stack(0, count) if self.are_done else None

    def stack(self, first: int, count: int) -> dict[str, Array] | None:
        """Those jobs' outputs along a new first axis, or None if their shapes differ."""
        outputs = _native.outputs(self.native, first, count)
        if outputs is None:
            return None
        return {
            name: numpy.ndarray((count, *shape), dtype_named(dtype), data)
            for name, dtype, shape, data in outputs
        }

    def results(self, check: bool) -> Iterator["Result"]:
        results = map(Result, itertools.repeat(self), range(self.count))
        return results if self.are_done else (self._vet(result, check) for result in results)

    def _vet(self, result: "Result", check: bool) -> "Result":
        try:
            result._outcome()
            return result.check() if check else result
        except errors.Error as error:
            is_jobs_own = error.index is None
            error.index = self.offset + (result._index if error.index is None else error.index)
            if self.count > 1 or self.offset:
                error.add_note(f"{'at' if is_jobs_own else 'caused by'} input {error.index}")
            raise


class Result(Mapping[str, Any]):
    """A job as it stands, and its outputs by name: arrays, or NumPy scalars for the shape []."""

    __slots__ = ("_answers", "_index", "_row", "_stacked")

    def __init__(self, answers: Answers, index: int) -> None:
        self._answers = answers
        self._index = self._row = index
        self._stacked = answers.stacked

    def _outcome(self) -> Outcome:
        return Outcome(*_native.outcome(self._answers.native, self._index))

    def _outputs(self) -> dict[str, Array]:
        if self._stacked is None:
            self._row = 0
            self._stacked = self._answers.stack(self._index, 1) or {}
        return self._stacked

    def __getitem__(self, name: str) -> Any:
        try:
            return (self._stacked or self._outputs())[name][self._row]
        except KeyError:
            raise KeyError(f"{self!r} has no output {name!r}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs())

    def __len__(self) -> int:
        return len(self._outputs())

    def __repr__(self) -> str:
        return f"<job {self.id}, {self.status}, with outputs {list(self)}>"

    def check(self) -> "Result":
        """Gives itself if the job is done, and raises otherwise."""
        job = self._outcome()
        if job.status == "done":
            return self
        why = job.error or job.reason
        error = errors.BY_STATUS[job.status](
            f"job {job.id} is {job.status}" + (f": {why}" if why else "")
        )
        error.job_id = job.id
        error.in_doubt = isinstance(error, errors.Timeout)
        raise error

    @property
    def id(self) -> int:
        return self._outcome().id

    @property
    def status(self) -> str:
        """Such as "queued", "done" or "failed"."""
        return self._outcome().status

    @property
    def attempts(self) -> int:
        return self._outcome().attempts

    @property
    def seed(self) -> int:
        return self._outcome().seed

    @property
    def version(self) -> str | None:
        """Of the pipeline."""
        return self._outcome().version

    @property
    def digest(self) -> int:
        """Of the outputs' bytes."""
        return self._outcome().digest

    @property
    def error(self) -> str | None:
        """When failed: each attempt's cause."""
        return self._outcome().error

    @property
    def reason(self) -> str | None:
        """While queued: what it waits for."""
        return self._outcome().reason
