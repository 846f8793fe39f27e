"""Python's `map` beside the C client, each on a fresh queue. It needs only the installed package.

Usage: bench_python.py [--device DEVICE] [--rounds N] [--scale X]

`score` is the example. `cheap` takes the same input under the same name and only slices it, so that
the clients and the broker are what is measured. Every Python result's output is read.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy

import kernq
from kernq.command import PROGRAM, RUNTIME

WIDTH = 256
WINDOW = 16384
CHEAP = {
    "name": "score",
    "inputs": {"x": {"dtype": "float32", "shape": [WIDTH]}},
    "constants": {
        "start": {"dtype": "int64", "shape": [1], "values": [0]},
        "end": {"dtype": "int64", "shape": [1], "values": [16]},
    },
    "steps": [{"op": "Slice", "in": ["x", "start", "end"], "out": ["y"]}],
    "outputs": ["y"],
}


def install_with(pipeline, folder):
    """A kernq whose `score` is that pipeline, since `kernq bench` runs only its examples."""
    root = shutil.copytree(RUNTIME, Path(folder, "kernq"))
    path = root / "share/kernq/examples/score.json"
    path.write_text(json.dumps(pipeline))
    return root / "bin/kernq", path


def c_rate(program, device, jobs):
    options = [f"--device={device}", f"--jobs={jobs}", f"--window={WINDOW}", "--json"]
    report = subprocess.check_output([program, "bench", "score", *options])
    return json.loads(report)["jobs_per_second"]


def python_rate(pipeline, device, jobs, *, stacked):
    values = numpy.random.default_rng(0).random(jobs + WIDTH - 1, numpy.float32)
    x = numpy.lib.stride_tricks.sliding_window_view(values, WIDTH)
    with kernq.local(device=device) as queue:
        queue.add_pipeline(pipeline)
        list(queue.map("score", {"x": x[: min(WINDOW, jobs // 10)]}))
        inputs = {"x": x} if stacked else ({"x": row} for row in x)
        start = time.perf_counter()
        read = sum(len(result["y"]) > 0 for result in queue.map("score", inputs, window=WINDOW))
        seconds = time.perf_counter() - start
    assert read == jobs
    return jobs / seconds


def compare(name, program, pipeline, jobs, options):
    rounds = [
        (
            c_rate(program, options.device, jobs),
            python_rate(pipeline, options.device, jobs, stacked=True),
            python_rate(pipeline, options.device, jobs, stacked=False),
        )
        for _ in range(options.rounds)
    ]
    c, *pythons = map(statistics.median, zip(*rounds, strict=True))
    cells = "".join(f"{rate:>14,.0f} ({rate / c:4.0%})" for rate in pythons)
    print(f"{name:<6}{jobs:>11,}{c:>11,.0f}{cells}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3, help="whose median is shown")
    parser.add_argument("--scale", type=float, default=1, help="of the number of jobs")
    options = parser.parse_args()
    sizes = (30_000, 300_000) if options.device == "cpu" else (1_000_000, 1_000_000)
    score_jobs, cheap_jobs = (int(size * options.scale) for size in sizes)
    print(f"{'':<6}{'jobs':>11}{'C jobs/s':>11}{'map of an array':>21}{'map of dicts':>21}")
    compare("score", PROGRAM, kernq.EXAMPLES / "score.json", score_jobs, options)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        compare("cheap", *install_with(CHEAP, folder), cheap_jobs, options)


if __name__ == "__main__":
    main()
