"""Latency against load: `score` at set rates, up to nearly all that each system can do."""

from pathlib import Path

from suite.rows import ROWS, SYSTEMS
from suite.setup import Figures, Load, Setup, require_modules
from suite.system import Cell, Run, attempt

ROW = ROWS[0]
CURVE_SYSTEMS = ("kernq", "A")
SHARES = (0.9, 0.7, 0.5, 0.3, 0.1, 0.02, 0.002)  # of full load; so each run follows a similar one
LENGTH = 1 / 3
FEW_CLIENTS = {"producers": 2, "workers": 1}  # with which a peer may be quicker at a low rate


def measure_curve(setup: Setup, name: str) -> Cell:
    seconds, settings = setup.seconds * LENGTH, ROW.systems[name]
    candidates = [settings, settings | FEW_CLIENTS] if settings else [settings]

    def best_point(run: Run, rate: int) -> Figures:
        tries = (run(Load(seconds, rate=rate), candidate) for candidate in candidates)
        return min(tries, key=lambda figures: figures["p50_us"]) | {"rate": rate}

    def measure() -> Cell:
        with SYSTEMS[name].start(setup, ROW.work, settings) as run:
            most = run(Load(seconds), settings)["jobs_per_second"]
            points = [best_point(run, max(round(most * share), 1)) for share in SHARES]
        return {"points": points[::-1], "settings": settings}

    return attempt(measure, (len(SHARES) * len(candidates) + 1) * seconds)


def draw_curves(curves: dict[str, Cell], path: Path) -> None:
    require_modules("matplotlib")
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, LogLocator, StrMethodFormatter

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for (name, curve), colour in zip(curves.items(), ("#0969da", "#cf222e"), strict=False):
        points = curve.get("points", [])
        rates = [point["jobs_per_second"] for point in points]
        title = name if name == "kernq" else "Redis and PyTorch"
        for percentile, style in ("p50", "o-"), ("p99", "o--"):
            latencies = [point[f"{percentile}_us"] / 1000 for point in points]
            axes.loglog(rates, latencies, style, color=colour, ms=3, label=f"{title}, {percentile}")
    axes.set(xlabel=f"{ROW.name} jobs a second", ylabel="milliseconds from submit to result")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.minorticks_off()
    axes.grid(color="#e5e5e5")
    axes.legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "kernq"}):
        figure.savefig(path, metadata={"Date": None})
