"""`make demo`: prices options and feeds a stream while kernq's processes are being killed.

Usage: demo.py KERNQ EXAMPLES
"""

import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

SPOT, RATE, VOLATILITY, YEARS = 100.0, 0.05, 0.2, 1.0
STRIKES = range(70, 130)
READINGS = [round(20 + math.sin(step * step), 3) for step in range(60)]
DELAY_MS = 300  # keeps a backlog for the kills to hit
ALLOWED_STANDARD_ERRORS = 5


class Queue:
    """The `kernq` command on one data folder."""

    def __init__(self, program: str, folder: str) -> None:
        self.command = [program, "--dir", folder, "--json"]

    def __call__(self, *arguments: object) -> Any:
        command = [*self.command, *map(str, arguments)]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    @contextmanager
    def up(self) -> Iterator[None]:
        command = [*self.command, "up", "--quiet", "--heartbeat-ms", "100"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as self.process:
            try:
                assert self.process.stdout
                announcement = self.process.stdout.readline() or sys.exit("kernq did not start")
                workers = json.loads(announcement)["workers"]
                devices = ", ".join(worker["device"] for worker in workers)
                print(f"Started a broker, with a worker on {devices}.")
                yield
            finally:
                self.process.terminate()

    def find(self, role: str) -> int:
        """Waits for a process of that role below `kernq up`, which restarts those that die."""
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            for pid, verb in descendants(self.process.pid):
                if verb == role:
                    return pid
            time.sleep(0.01)
        sys.exit(f"no {role} is running")

    def kill(self, role: str) -> None:
        jobs = self("status")["jobs"]
        os.kill(self.find(role), signal.SIGKILL)
        print(f"  kill -9 the {role}, with {jobs['queued'] + jobs['running']} jobs unfinished")

    def submit_all(self, jobs: list[list[str]], victims: list[str]) -> list[Any]:
        """Submits the jobs, kills the victims at even intervals on the way, and gives results."""
        interval = len(jobs) // (len(victims) + 1)
        kills = {interval * (turn + 1): victim for turn, victim in enumerate(victims)}
        ids = []
        for number, job in enumerate(jobs):
            if number in kills:
                self.kill(kills[number])
            ids.append(self("submit", *job, "--delay-ms", DELAY_MS)["id"])
        return [self("result", job_id, "--wait-ms", 60_000) for job_id in ids]


def descendants(parent: int) -> Iterator[tuple[int, str]]:
    """Each process below `parent`, with its first argument."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat") as stat, open(f"/proc/{pid}/cmdline") as command:
                is_child = int(stat.read().rpartition(")")[2].split()[1]) == parent
                arguments = command.read().split("\0") if is_child else []
        except OSError:
            continue  # it has just ended
        if len(arguments) > 1:
            yield int(pid), arguments[1]
            yield from descendants(int(pid))


def check(holds: bool, claim: str) -> None:
    print(f"  {'ok' if holds else 'FAILED'}: {claim}")
    if not holds:
        sys.exit(1)


def black_scholes(strike: float) -> float:
    def normal_cdf(x: float) -> float:
        return (1 + math.erf(x / math.sqrt(2))) / 2

    spread = VOLATILITY * math.sqrt(YEARS)
    d1 = (math.log(SPOT / strike) + RATE * YEARS) / spread + spread / 2
    return SPOT * normal_cdf(d1) - strike * math.exp(-RATE * YEARS) * normal_cdf(d1 - spread)


def price_options(kernq: Queue) -> None:
    print(f"\nPricing {len(STRIKES)} European calls by Monte Carlo")
    market = [f"spot={SPOT}", f"rate={RATE}", f"volatility={VOLATILITY}", f"years={YEARS}"]
    jobs = [["option", *market, f"strike={strike}", f"--seed={strike}"] for strike in STRIKES]
    results = kernq.submit_all(jobs, victims=["worker", "broker"])

    print("\n  strike  Monte Carlo  Black-Scholes")
    worst = 0.0
    for strike, result in zip(STRIKES, results, strict=True):
        price, error = (result["outputs"][name]["values"] for name in ("price", "error"))
        worst = max(worst, abs(price - black_scholes(strike)) / error)
        if strike % 10 == 0:
            print(f"  {strike:6}  {price:11.3f}  {black_scholes(strike):13.3f}")
    print()
    done = kernq("status")["jobs"]["done"]
    check(done == len(jobs), f"{len(jobs)} jobs were submitted, and {done} are done")
    check(worst < ALLOWED_STANDARD_ERRORS, f"all prices agree, within {worst:.1f} standard errors")


def feed_streams(kernq: Queue) -> None:
    print(f"\nFeeding {len(READINGS)} readings to an anomaly detector's stream, twice")
    outputs, states = [], []
    for stream, victims in ("calm", []), ("shaken", ["executor", "broker", "worker"]):
        jobs = [["detector", f"x={x}", "--stream", stream] for x in READINGS]
        outputs.append([result["digest"] for result in kernq.submit_all(jobs, victims)])
        states.append(kernq("streams", "get", "detector", stream))
        print(f"  {stream}: position {states[-1]['position']}, state {states[-1]['digest']}")
    check(outputs[0] == outputs[1], "every result has the same bits in both streams")
    check(states[0] == states[1], "so has the final state")


def main(program: str, examples: str) -> None:
    with tempfile.TemporaryDirectory(prefix="kernq-demo-", dir="/tmp") as folder:
        kernq = Queue(program, folder)
        with kernq.up():
            for name in "option", "detector":
                kernq("pipeline", "add", f"{examples}/{name}.json")
            price_options(kernq)
            feed_streams(kernq)

        print("\nReplaying the journal, with the queue stopped")
        report = kernq("replay")
        total = len(STRIKES) + 2 * len(READINGS)
        check(report["identical"] == total, f"{report['identical']} of {total} jobs, bit for bit")
    print(f"\nRemoved {folder}.")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    main(*sys.argv[1:])
