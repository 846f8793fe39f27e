"""A report as text."""

from collections.abc import Iterator
from typing import Any

from suite.rows import SYSTEMS
from suite.system import Cell

Report = dict[str, Any]
Line = list[str]

FIGURES = {"jobs_per_second": "JOBS/S", "p50_us": "P50 US", "p99_us": "P99 US"}
VERDICTS = {True: "met", False: "MISSED", None: "a goal for another kind of machine"}


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _figures(figures: dict[str, float]) -> Line:
    return [_number(figures[key]) if key in figures else "" for key in FIGURES]


def _shares(median: dict[str, float]) -> str:
    text = f"device {median['device_busy']:.0%}"
    if "disk_busy" in median:
        text += f", core thread {median['core_busy']:.0%}, disk {median['disk_busy']:.0%}"
        text += f" at {median['written_bytes_per_second'] / 1e6:,.0f} MB/s"
    return text


def _remark(cell: Cell) -> str:
    for outcome in "skipped", "failed":
        if outcome in cell:
            return f"{outcome}: {cell[outcome]}"
    if "points" in cell:
        return f"{len(cell['points'])} rates"
    median = cell.get("median", {})
    if "cores" in median:
        return f"{median['cores']:.3%} of a core"
    if "bytes_per_second" in median:
        return f"{median['bytes_per_second'] / 1e6:,.0f} MB/s, syncs in {median['sync_us']:.0f} us"
    if "mean_batch" in median:
        return f"batches of {median['mean_batch']:.0f}; busy: {_shares(median)}"
    return " ".join(f"{name}={value}" for name, value in cell.get("settings", {}).items())


def one_line(cell: Cell) -> str:
    figures = zip(_figures(cell.get("median", {})), FIGURES.values(), strict=True)
    return ", ".join(
        filter(None, [*(f"{n} {unit.lower()}" for n, unit in figures if n), _remark(cell)])
    )


def _table(heads: Line, lines: list[Line], numbers: range) -> Iterator[str]:
    """Those columns go to the right. The last is not padded."""
    if not lines:
        return
    yield ""
    widths = [max(map(len, column)) for column in zip(heads, *lines, strict=True)]
    for line in heads, *lines:
        texts = zip(line, widths, strict=True)
        yield "  ".join(
            text.rjust(width) if index in numbers else text.ljust(width)
            for index, (text, width) in enumerate(texts)
        ).rstrip()


def _peer_lines(name: str, cells: dict[str, Cell]) -> Iterator[Line]:
    ours = cells.get("kernq", {}).get("median")
    for system, best in cells.items():
        for cell in best, *best.get("others", []):
            median = cell.get("median", {})
            ratio = ""
            if ours and median and system != "kernq":
                ratio = f"{ours['jobs_per_second'] / median['jobs_per_second']:.2f}x"
            yield [name, system if cell is best else "", *_figures(median), ratio, _remark(cell)]


def _target_line(name: str, target: dict[str, Any]) -> Line:
    goal = f"{'at most' if target['is_ceiling'] else 'at least'} {_number(target['bound'])}"
    if "missing" in target:
        return [name, target["label"], "", goal, f"unknown without {', '.join(target['missing'])}"]
    verdict = VERDICTS[target["is_met"]]
    return [name, target["label"], _number(target["value"]), goal, verdict]


def _curve_lines(name: str, curve: Cell) -> list[Line]:
    lines = [[name, _number(p["rate"]), *_figures(p), ""] for p in curve.get("points", [])]
    return lines or [[name, "", *_figures({}), _remark(curve)]]


def _legend(report: Report) -> Iterator[str]:
    for part in "hardware", "versions":
        yield "; ".join(f"{name}: {value}" for name, value in report[part].items() if value)
    for name, system in SYSTEMS.items():
        if any(name in row["cells"] for row in report["peers"].values()):
            yield f"{name}: {system.title}"


def render(report: Report) -> str:
    rows, heads = report["peers"].items(), FIGURES.values()
    peers = [line for name, row in rows for line in _peer_lines(name, row["cells"])]
    targets = [_target_line(name, target) for name, row in rows for target in row["targets"]]
    curves = [line for item in report["curve"].items() for line in _curve_lines(*item)]
    width = [
        [name, cell["title"], cell["work"], *_figures(cell.get("median", {})), _remark(cell)]
        for name, cell in report["width"].items()
    ]
    lines = [
        *_legend(report),
        *_table(["ROW", "SYSTEM", *heads, "KERNQ", ""], peers, range(2, 6)),
        *_table(["ROW", "TARGET", "MEASURED", "GOAL", ""], targets, range(2, 3)),
        *_table(["SYSTEM", "OFFERED", *heads, ""], curves, range(1, 5)),
        *_table(["CASE", "", "WORK", *heads, ""], width, range(3, 6)),
    ]
    return "\n".join(lines)
