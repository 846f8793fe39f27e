"""Measures kernq beside its peers; see docs/benchmarks.md. Exits with 1 if a measurement failed."""

import json
import os
import signal
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from suite import machine, tables
from suite.arguments import parse_arguments
from suite.curve import CURVE_SYSTEMS, draw_curves, measure_curve
from suite.rows import ROWS, SYSTEMS, Row
from suite.setup import Load, Setup, Skipped
from suite.system import Cell, combinations, measure_best
from suite.tables import Report
from suite.width import CASES, measure_case

Steps = Iterator[tuple[str, Cell]]
"""Each measurement with its name, once it is in the report."""


def measure_row(setup: Setup, row: Row, arguments: Namespace, report: Report) -> Steps:
    cells: dict[str, Cell] = {}
    for name, settings in row.systems.items():
        if name in arguments.systems:
            system = SYSTEMS[name]
            load = Load(setup.seconds * min(row.length, system.length), row.is_lone)
            candidates = combinations(settings, dict(arguments.set))
            cells[name] = measure_best(setup, system, row.work, load, candidates)
            targets = [
                target.judge(cells, row.is_for_cpu != setup.has_gpu) for target in row.targets
            ]
            report["peers"][row.name] = {"cells": cells, "targets": targets}
            yield f"{row.name} {name}", cells[name]


def measure_tables(setup: Setup, arguments: Namespace, report: Report) -> Steps:
    usual_rows = [row.name for row in ROWS if not (row.is_for_cpu and setup.has_gpu)]
    for row in ROWS if "peers" in arguments.tables else ():
        if row.name in (arguments.rows or usual_rows):
            yield from measure_row(setup, row, arguments, report)
    for name in CURVE_SYSTEMS if "curve" in arguments.tables else ():
        if name in arguments.systems:
            yield f"curve {name}", report["curve"].setdefault(name, measure_curve(setup, name))
    for case in CASES if "width" in arguments.tables else ():
        if case.name in (arguments.cases or [case.name]):
            yield case.name, report["width"].setdefault(case.name, measure_case(setup, case))


def measure(setup: Setup, arguments: Namespace) -> bool:
    """Saves the report after every step. Gives whether none failed."""
    report: Report = {"command": sys.argv[1:], **machine.describe(setup)}
    report |= {"seconds": setup.seconds, "runs": setup.runs, "peers": {}, "curve": {}, "width": {}}
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    arguments.out.write_text(json.dumps(report))
    start, is_sound = time.monotonic(), True
    for name, cell in measure_tables(setup, arguments, report):
        arguments.out.write_text(json.dumps(report, indent=1))
        print(
            f"{time.monotonic() - start:4.0f} s  {name}  {tables.one_line(cell)}", file=sys.stderr
        )
        is_sound &= "failed" not in cell
    return is_sound


def measure_on_disk(arguments: Namespace) -> bool:
    if machine.file_system(arguments.disk) in ("tmpfs", "ramfs"):
        sys.exit(f"{arguments.disk} is in memory; name a real disk with --disk")
    device = arguments.device or ("cuda:0" if machine.gpus() else "cpu")
    with tempfile.TemporaryDirectory(prefix="kernq-bench-", dir=arguments.disk) as scratch:
        paths = (path.resolve() for path in (arguments.kernq, arguments.build, Path(scratch)))
        kernq, build, folder = paths
        setup = Setup(kernq, build, folder, device, arguments.seconds, arguments.runs)
        with setup.cleanup:
            return measure(setup, arguments)


def show(path: Path) -> None:
    report = json.loads(path.read_text())
    print(tables.render(report), f"\nThe report is {path}", sep="\n")
    if any("points" in curve for curve in report["curve"].values()):
        try:
            draw_curves(report["curve"], path.with_suffix(".svg"))
            print(f"The plot is {path.with_suffix('.svg')}")
        except Skipped as reason:
            print(f"The plot is skipped: {reason}")


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that children and files go
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # for the peers' processes
    is_sound = arguments.show or measure_on_disk(arguments)
    show(arguments.out)
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
