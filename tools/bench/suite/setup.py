"""What every measurement is given, and what it gives back."""

import contextlib
import importlib.util
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

Figures = dict[str, float]
"""Named as in `kernq bench --json`."""

Settings = dict[str, int]

WARM_UP_SHARE = 1 / 15  # of a run's length, as in `kernq bench`


class Skipped(Exception):
    """This machine lacks something that the measurement needs."""


class Failed(Exception):
    """A process broke, or a result was wrong."""


@dataclass(frozen=True, eq=False)
class Setup:
    kernq: Path
    build: Path  # holds the C clients and the slow disk
    scratch: Path  # on the disk that is measured
    device: str
    seconds: float
    runs: int
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    @property
    def has_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def examples(self) -> Path:
        beside = self.kernq.parent / "examples"
        return beside if beside.exists() else self.kernq.parents[1] / "share/kernq/examples"

    @contextlib.contextmanager
    def folder(self) -> Iterator[Path]:
        """Its files are gone from the disk before the next measurement starts."""
        path = Path(tempfile.mkdtemp(dir=self.scratch))
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)
            os.sync()

    def built(self, name: str) -> Path:
        if not (self.build / name).exists():
            raise Skipped(f"{self.build / name} is not built")
        return self.build / name


@dataclass(frozen=True)
class Load:
    seconds: float
    is_lone: bool = False  # one job in flight
    rate: int = 0  # jobs a second, each timed from when it is due; 0 for as many as possible


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def require_modules(*names: str) -> None:
    for name in names:
        if not importlib.util.find_spec(name):
            raise Skipped(f"Python has no module {name}")
