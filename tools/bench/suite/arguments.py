"""The harness's command line."""

import argparse
from collections.abc import Callable, Collection
from pathlib import Path

from suite.rows import ROWS, SYSTEMS
from suite.width import CASES

TABLES = ("peers", "curve", "width")


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{min(unknown)} is not one of {', '.join(known)}")
        return text.split(",")

    return parse


def _choice(text: str) -> tuple[str, list[int]]:
    name, _, values = text.partition("=")
    known = {key for row in ROWS for settings in row.peers.values() for key in settings}
    _names(sorted(known))(name)
    return name, [int(value) for value in values.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Measures kernq beside its peers.")
    add = parser.add_argument
    add("--tables", type=_names(TABLES), help="any of " + ",".join(TABLES))
    add("--rows", type=_names([row.name for row in ROWS]), help="of the peers table")
    add("--systems", type=_names(SYSTEMS), default=list(SYSTEMS), help=",".join(SYSTEMS))
    add("--cases", type=_names([case.name for case in CASES]), help="of the width table")
    add("--set", type=_choice, action="append", default=[], metavar="SETTING=N[,N...]",
        help="try each value in the peers that have the setting, and keep the best")  # fmt: skip
    add("--seconds", type=float, default=3, help="the length of a full run (3)")
    add("--runs", type=int, default=3, help="whose median is taken (3)")
    add("--device", help="cpu or cuda:N (the first GPU, or else the CPU)")
    add("--build", type=Path, default=Path("build"), help="the build folder (build)")
    add("--kernq", type=Path, help="the program (BUILD/kernq)")
    add(
        "--disk", type=Path, default=Path("/var/tmp"), help="a folder on the disk to use (/var/tmp)"
    )
    add("--out", type=Path, help="the report, with the plot beside it (BUILD/bench/report.json)")
    add("--show", action="store_true", help="measure nothing: print and draw that report again")
    arguments = parser.parse_args()
    if not (arguments.seconds > 0 and arguments.runs > 0):
        parser.error("--seconds and --runs must be positive")
    named = [
        table for table, part in (("peers", "rows"), ("width", "cases")) if getattr(arguments, part)
    ]
    arguments.tables = arguments.tables or named or TABLES
    arguments.kernq = arguments.kernq or arguments.build / "kernq"
    arguments.out = arguments.out or arguments.build / "bench/report.json"
    if not (needed := arguments.out if arguments.show else arguments.kernq).exists():
        parser.error(f"{needed} does not exist")
    return arguments
