"""The goals that kernq's figures are held to."""

from dataclasses import dataclass
from typing import Any

from suite.system import Cell

RATE = "jobs_per_second"


@dataclass(frozen=True)
class Target:
    label: str
    bound: float
    against: tuple[str, ...] = ()  # kernq's figure is divided by the highest of theirs
    figure: str = RATE
    their_figure: str = RATE
    is_ceiling: bool = False

    def judge(self, cells: dict[str, Cell], applies: bool) -> dict[str, Any]:
        """There is a verdict only if it applies here, and all its systems have been measured."""
        goal = {"label": self.label, "bound": self.bound, "is_ceiling": self.is_ceiling}
        missing = [name for name in ("kernq", *self.against) if "median" not in cells.get(name, {})]
        if missing:
            return goal | {"missing": missing}
        theirs = (cells[name]["median"][self.their_figure] for name in self.against)
        value = cells["kernq"]["median"][self.figure] / max(theirs, default=1)
        is_met = value <= self.bound if self.is_ceiling else value >= self.bound
        return goal | {"value": value, "is_met": is_met if applies else None}


def times(bound: float, *systems: str) -> Target:
    whom = systems[0] if len(systems) == 1 else f"the best of {', '.join(systems)}"
    return Target(f"jobs/s over {whom}", bound, systems)
