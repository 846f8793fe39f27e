"""Real kernq processes on a fresh data folder.

KERNQ_BIN, KERNQ_EXAMPLES, KERNQ_TEST_PLUGIN and KERNQ_TEST_DEVICE say what to test, so that the
suite can also run against an unpacked archive on a GPU host.
"""

import contextlib
import itertools
import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

import numpy
from wire import DEADLINE_S, Wire

ROOT = Path(__file__).resolve().parents[2]
KERNQ = Path(os.environ.get("KERNQ_BIN", ROOT / "build/kernq")).resolve()
DEVICE = os.environ.get("KERNQ_TEST_DEVICE", "cpu")
USERS_SETTINGS = ("KERNQ_ENDPOINT", "KERNQ_KEY")


def locate(variable, *beside_program):
    """The path in the variable, or else the first of the others that exists."""
    if variable in os.environ:
        return Path(os.environ[variable]).resolve()
    paths = [(KERNQ.parent / path).resolve() for path in beside_program]
    return next((path for path in paths if path.exists()), paths[0])


EXAMPLES = locate("KERNQ_EXAMPLES", "examples", "../share/kernq/examples")
PLUGIN = locate("KERNQ_TEST_PLUGIN", "tests/kernels/libtestplugin.so")


def wait_until(condition, timeout_s=DEADLINE_S):
    """Gives the condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s: {condition}"
        time.sleep(0.005)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def private_bytes(pid):
    """Its resident memory, without the files that it maps."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024


def read_line(process):
    assert select.select([process.stdout], [], [], DEADLINE_S)[0], "it printed nothing"
    line = process.stdout.readline()
    assert line, f"it ended with {process.wait()}"
    return line


def stop(process, number=signal.SIGTERM):
    """Gives its exit code."""
    process.send_signal(number)
    return process.wait(DEADLINE_S)


def kill(process):
    stop(process, signal.SIGKILL)


class Queue:
    """A data folder, and the processes that a test starts on it. Their logs go to its stderr."""

    def __init__(self, folder):
        self.scratch = Path(folder)
        self.dir = self.scratch / "data"
        self.endpoint = f"ipc://{self.dir}/broker.sock"
        self.environment = {
            **{name: value for name, value in os.environ.items() if name not in USERS_SETTINGS},
            "KERNQ_DIR": str(self.dir),
        }
        self.broker = None
        self.wire = None  # a connection to the latest broker
        self._cleanup = contextlib.ExitStack()
        self._file_numbers = itertools.count()

    def close(self):
        self._cleanup.close()

    # Commands

    def spawn(self, *arguments, under=(), **options):
        """`under` is a command that becomes kernq, such as `ip netns exec NAME`."""
        process = subprocess.Popen(
            [*under, KERNQ, *map(str, arguments)],
            **{"stdout": subprocess.PIPE, "text": True, "env": self.environment, **options},
            cwd=self.scratch,
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def cli(self, *arguments, code=0, **options):
        """Runs a command to its end, which must give that exit code."""
        process = self.spawn(*arguments, stderr=subprocess.PIPE, **options)
        stdout, stderr = process.communicate(timeout=DEADLINE_S)
        assert process.returncode == code, f"{arguments}: exit {process.returncode}\n{stderr}"
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    def json(self, *arguments, code=0):
        return json.loads(self.cli(*arguments, "--json", code=code).stdout.splitlines()[-1])

    def error(self, *arguments, code=2):
        return self.cli(*arguments, code=code).stderr

    # Processes

    def connect(self, endpoint=None, **options):
        wire = Wire(endpoint or self.endpoint, **options)
        return self._cleanup.enter_context(contextlib.closing(wire))

    def start_broker(self, *options, under=()):
        self._start_again = lambda: self.start_broker(*options, under=under)
        self.broker = self.spawn("broker", *options, under=under)
        read_line(self.broker)
        self.wire = self.connect()
        return self.broker

    def restart_broker(self, number=signal.SIGKILL):
        stop(self.broker, number)
        return self._start_again()

    def start_worker(self, *options, device=DEVICE, wait=True, **process_options):
        worker = self.spawn("worker", "--device", device, *options, **process_options)
        if wait:
            self.wait_ready(worker)
        return worker

    def start_up(self, *options):
        """Gives the process and what it announced."""
        up = self.spawn("up", "--json", "--device", DEVICE, *options)
        announcement = json.loads(read_line(up))
        self.wire = self.connect()
        return up, announcement

    def status(self):
        return self.wire.ask("status")

    def worker_status(self, worker):
        """Its entry in `status`; empty while the broker does not know it."""
        entries = (entry for entry in self.status()["workers"] if entry["pid"] == worker.pid)
        return next(entries, {})

    def wait_ready(self, worker):
        """Gives its entry in `status`, once that names a live executor."""

        def ready_entry():
            assert worker.poll() is None, "the worker ended"
            entry = self.worker_status(worker)
            return entry.get("state") == "ready" and is_running(entry["executor_pid"]) and entry

        return wait_until(ready_entry)

    def kill_executor(self, worker):
        pid = self.wait_ready(worker)["executor_pid"]
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not is_running(pid))

    # Files

    def save(self, array):
        path = self.scratch / f"{next(self._file_numbers)}.npy"
        numpy.save(path, array)
        return path

    def create_key(self, name, role="producer"):
        """Gives its file."""
        path = self.scratch / f"{next(self._file_numbers)}.key"
        self.cli("keys", "create", name, "--role", role, "--out", path)
        return path

    def write_pipeline(self, definition):
        path = self.scratch / f"{next(self._file_numbers)}.json"
        path.write_text(json.dumps(definition))
        return path

    def add(self, pipeline, *options):
        """Adds an example by its name, or a definition. Gives its version."""
        is_example = isinstance(pipeline, str)
        path = EXAMPLES / f"{pipeline}.json" if is_example else self.write_pipeline(pipeline)
        return self.json("pipeline", "add", path, *options)["version"]
