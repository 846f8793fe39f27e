"""Child processes that never outlive their measurement, and the time limit on one."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from suite.setup import Failed

Process = subprocess.Popen[str]


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Interrupts whatever the main thread waits for, so nothing inside needs its own timeout."""

    def expire(*_: object) -> None:
        raise Failed(f"still not done after {seconds:.0f} s")

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _parents() -> dict[int, int]:
    parents = {}
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has just ended
            parents[int(path.name)] = int(
                (path / "stat").read_bytes().rpartition(b")")[2].split()[1]
            )
    return parents


def family_of(process: Process) -> list[int]:
    """The process and its descendants, parents first. Empty once it has ended."""
    if process.poll() is not None:
        return []
    parents, family = _parents(), [process.pid]
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member]
    return family


@contextlib.contextmanager
def spawn(*command: object, **options: Any) -> Iterator[Process]:
    """At the end it is killed with its children, since no measurement's data is kept."""
    defaults: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        list(map(str, command)), text=True, start_new_session=True, **defaults | options
    ) as process:
        try:
            yield process
        finally:
            for pid in family_of(process):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def output_of(*command: object, **options: Any) -> str:
    with spawn(*command, stderr=subprocess.PIPE, **options) as process:
        output, complaint = process.communicate()
    if process.returncode:
        raise Failed(complaint.strip()[-400:] or f"{command[0]} ended with {process.returncode}")
    return output


def json_of(*command: object) -> Any:
    return json.loads(output_of(*command).splitlines()[-1])


def wait_until(condition: Callable[[], object], server: Process) -> None:
    while not condition():
        if server.poll() is not None:
            raise Failed(f"the server ended with {server.returncode}")
        time.sleep(0.005)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
