"""The sending side of `map`: jobs go in chunks, of which a bounded number are unread."""

import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from . import errors
from .arrays import Inputs, Output, view_as_array
from .connection import Call, Connection, jobs

DEFAULT_JOBS = 49152
DEFAULT_BYTES = 256 << 20
CHUNK_JOBS = 1024
CHUNK_BYTES = 2 << 20
MIN_CHUNKS = 8  # in a window, so that it is never close to empty

Source = Inputs | Iterable[Inputs]
Progress = Callable[[int], object] | bool


def is_shared(value: object) -> bool:
    return isinstance(value, int | float | Output)


class Stacked:
    """Inputs whose arrays have a row for each job."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = {
            name: value if is_shared(value) else view_as_array(name, value)
            for name, value in inputs.items()
        }
        self.arrays = {
            name: value for name, value in self.inputs.items() if getattr(value, "ndim", 0)
        }
        lengths = {name: len(array) for name, array in self.arrays.items()}
        if len(set(lengths.values())) != 1:
            raise errors.Invalid(f"expected arrays with one row for each job, got rows {lengths}")
        self.total: int = max(lengths.values())
        self.job_bytes = sum(array[:1].nbytes for array in self.arrays.values())

    def take(self, first: int, count: int) -> tuple[list[Inputs], int]:
        rows = {name: array[first : first + count] for name, array in self.arrays.items()}
        return [self.inputs | rows], min(count, self.total - first)


class Separate:
    """An iterable with each job's inputs. The first job stands for the size of all."""

    def __init__(self, jobs: Iterable[Inputs]) -> None:
        rest = iter(jobs)
        first = list(itertools.islice(rest, 1))
        values = first[0].values() if first and isinstance(first[0], Mapping) else ()
        self.job_bytes = sum(getattr(value, "nbytes", 0) for value in values)
        self.jobs = itertools.chain(first, rest)

    def take(self, first: int, count: int) -> tuple[list[Inputs], int]:
        rows = list(itertools.islice(self.jobs, count))
        return rows, len(rows)


class Window:
    def __init__(
        self,
        connection: Connection,
        source: Source,
        fields: dict[str, Any],
        size: int | None,
        progress: Progress,
    ) -> None:
        if size is not None and size < 1:
            raise errors.Invalid(f"window: expected at least 1 job, got {size}")
        if isinstance(fields.get("key"), str):
            raise errors.Invalid("key: expected one for each job, got one for all")
        self.connection = connection
        self.source = Stacked(source) if isinstance(source, Mapping) else Separate(source)
        self.fields = fields
        self.labels = {
            name: iter(fields[name])
            for name in ("key", "stream")
            if not isinstance(fields.get(name, ""), str)
        }
        job_bytes = max(self.source.job_bytes, 1)
        self.size = size or max(2, min(DEFAULT_JOBS, DEFAULT_BYTES // job_bytes))
        self.chunk = max(1, min(CHUNK_JOBS, CHUNK_BYTES // job_bytes, self.size // MIN_CHUNKS))
        self.progress = progress
        self.sent = 0

    def _take_labels(self, count: int) -> dict[str, list[str]]:
        taken = {name: list(itertools.islice(each, count)) for name, each in self.labels.items()}
        for name, labels in taken.items():
            if len(labels) < count:
                raise errors.Invalid(f"{name}: there is none for job {self.sent + len(labels)}")
        return taken

    def _send_chunk(self) -> Call | None:
        rows, count = self.source.take(self.sent, self.chunk)
        if not count:
            return None
        fields = self.fields | self._take_labels(count)
        stacked = count if isinstance(self.source, Stacked) else 0
        question = jobs(rows, fields, wait=True, stacked=stacked)
        call = self.connection.start(question, count, self.sent)
        self.sent += count
        return call

    def _report(self, call: Call, *, is_last: bool) -> None:
        if callable(self.progress):
            self.progress(call.count)
        elif self.progress:
            total = f" of {self.source.total:,}" if isinstance(self.source, Stacked) else ""
            line = f"\r{call.offset + call.count:,}{total} jobs"
            print(line, end="\n" if is_last else "", file=sys.stderr, flush=True)

    def __iter__(self) -> Iterator[Call]:
        """The calls in order. Asking for the next says that the one before has been read."""
        chunks = iter(self._send_chunk, None)
        unread = deque(itertools.islice(chunks, self.size // self.chunk))
        while unread:
            call = unread.popleft()
            yield call
            self.connection.check_process()
            unread.extend(itertools.islice(chunks, 1))
            self._report(call, is_last=not unread)
