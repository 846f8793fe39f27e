"""What the harness needs of a system, and how it takes the median of one's runs."""

import functools
import itertools
import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from suite.processes import time_limit
from suite.setup import Failed, Figures, Load, Settings, Setup, Skipped
from suite.works import Work

Run = Callable[[Load, Settings], Figures]
"""Warms up, times jobs and checks their results."""

Cell = dict[str, Any]
"""Has `median` and `runs`, or else a reason under `skipped` or `failed`."""

Choices = dict[str, list[int]]
"""Values to try in place of a peer's settings."""

START_LIMIT_S = 40


@dataclass(frozen=True)
class System:
    title: str
    start: Callable[[Setup, Work, Settings], AbstractContextManager[Run]]
    # Settings that its processes start with. Of the others a run may use less than `start` got.
    fixed: tuple[str, ...] = ()
    length: float = 1  # of its runs, as a share of the usual


def attempt(measure: Callable[[], Cell], timed_seconds: float) -> Cell:
    """No failure gets past this, so that one costs only its own cell."""
    try:
        with time_limit(START_LIMIT_S + 3 * timed_seconds):
            return measure()
    except Skipped as reason:
        return {"skipped": str(reason)}
    except Exception as error:
        return {"failed": str(error) if isinstance(error, Failed) else repr(error)}


def repeat(run: Callable[[], Figures], count: int) -> Cell:
    runs = [run() for _ in range(count)]
    keys = [key for key in runs[0] if all(key in figures for figures in runs)]
    median = {key: statistics.median(figures[key] for figures in runs) for key in keys}
    return {"median": median, "runs": runs}


def combinations(settings: Settings, choices: Choices) -> list[Settings]:
    values = (choices.get(name, [usual]) for name, usual in settings.items())
    return [dict(zip(settings, chosen, strict=True)) for chosen in itertools.product(*values)]


def try_each(
    setup: Setup, system: System, work: Work, load: Load, candidates: list[Settings]
) -> Iterator[Cell]:
    """Starts the system again only when a fixed setting changes."""

    def fixed_part(settings: Settings) -> list[int]:
        return [settings[name] for name in system.fixed]

    for _, alike in itertools.groupby(sorted(candidates, key=fixed_part), fixed_part):
        group = list(alike)
        most = {name: max(settings[name] for settings in group) for name in group[0]}
        with system.start(setup, work, most) as run:
            for settings in group:
                cell = repeat(functools.partial(run, load, settings), setup.runs)
                yield cell | {"settings": settings}


def measure_best(
    setup: Setup, system: System, work: Work, load: Load, candidates: list[Settings]
) -> Cell:
    def cost(cell: Cell) -> float:
        median: Figures = cell["median"]
        return median["p50_us"] if load.is_lone else -median["jobs_per_second"]

    def search() -> Cell:
        best, *others = sorted(try_each(setup, system, work, load, candidates), key=cost)
        return best | {"others": others} if others else best

    return attempt(search, len(candidates) * setup.runs * math.ceil(load.seconds))
