"""kernq itself, through its command."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy

from suite import usage
from suite.prices import check_price, market_of
from suite.processes import Process, family_of, json_of, output_of, spawn
from suite.setup import Failed, Figures, Load, Settings, Setup, Skipped
from suite.system import Run, System
from suite.works import LONG_OPTIONS, Array, Work

_group_numbers = itertools.count()


@dataclass(frozen=True)
class Queue:
    setup: Setup
    folder: Path
    process: Process

    @property
    def endpoint(self) -> str:
        return f"ipc://{self.folder}/broker.sock"

    @property
    def broker(self) -> int:
        """Its process id, which is also that of its core thread."""
        commands = {pid: Path(f"/proc/{pid}/cmdline") for pid in family_of(self.process)}
        return next(pid for pid, path in commands.items() if b"\0broker\0" in path.read_bytes())

    def command(self, *arguments: object) -> list[object]:
        return [self.setup.kernq, *arguments, "--connect", self.endpoint]

    def ask(self, *arguments: object) -> Any:
        return json_of(*self.command(*arguments, "--json"))

    def add(self, work: Work) -> None:
        self.ask("pipeline", "add", work.pipeline(self.setup))

    def bench(self, work: Work, load: Load, *options: object) -> Figures:
        """Later options win, so these may name another endpoint."""
        arguments = [*work.bench_arguments(self.setup), f"--seconds={load.seconds}", "--json"]
        arguments += ["--window=1"] if load.is_lone else []
        arguments += [f"--rate={load.rate}"] if load.rate else []
        report = json_of(*self.command("bench", *arguments), *options)
        return {key: value for key, value in report.items() if type(value) in (int, float)}

    @contextlib.contextmanager
    def saved(self, rows: Array) -> Iterator[Path]:
        path = self.folder / "rows.npy"
        numpy.save(path, numpy.ascontiguousarray(rows))
        yield path
        path.unlink()

    def submit_rows(self, work: Work, rows: Path) -> str:
        """Gives their group. With state, they are the steps of a new stream."""
        group = f"rows-{next(_group_numbers)}"
        options = [f"--rows={work.input}={rows}", f"--group={group}"]
        options += [f"--stream={group}"] if work.streams else []
        output_of(*self.command("submit", work.name, *options))
        return group

    def collect(self, work: Work, group: str) -> Array:
        out = self.folder / group
        output_of(*self.command("result", "--group", group, "--wait", "--out", out))
        outputs: Array = numpy.load(out / f"{work.output}.npy")
        return outputs


@contextlib.contextmanager
def start_queue(
    setup: Setup, *options: object, device: str | None = None, under: tuple[str, ...] = ()
) -> Iterator[Queue]:
    """`under` holds variables for its processes, as NAME=VALUE."""
    command = [setup.kernq, "up", "--quiet", "--device", device or setup.device, *options]
    with setup.folder() as folder, spawn("env", f"KERNQ_DIR={folder}", *under, *command) as up:
        if not (up.stdout and up.stdout.readline()):
            raise Failed(f"kernq up ended with {up.wait()}")
        yield Queue(setup, folder, up)


def _check_prices(queue: Queue, work: Work) -> None:
    """By the formula, since `kernq bench` cannot run a Kernel step again on the CPU."""
    queue.add(work)
    strikes = work.inputs()[:64]
    with queue.saved(strikes) as rows:
        results = queue.collect(work, queue.submit_rows(work, rows))
    market = market_of(work.pipeline(queue.setup))
    for strike, (price, error) in zip(strikes.tolist(), results.tolist(), strict=True):
        check_price(strike, price, error, market)


def _bench_and_watch(queue: Queue, work: Work, load: Load) -> Figures:
    with usage.watch(queue.folder, queue.broker) as samples:
        figures = queue.bench(work, load)
    return figures | usage.busiest_span(samples, load.seconds)


@contextlib.contextmanager
def _start(setup: Setup, work: Work, _: Settings) -> Iterator[Run]:
    if work in LONG_OPTIONS and not setup.has_gpu:
        raise Skipped("it needs a GPU")
    with start_queue(setup) as queue:
        if work in LONG_OPTIONS:
            _check_prices(queue, work)
        yield lambda load, _: _bench_and_watch(queue, work, load)


KERNQ = System("kernq on its defaults", _start)
