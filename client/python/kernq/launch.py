"""A queue of one's own, for scripts and tests."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence

from . import command
from .client import Client, PathLike

SCRATCH_PARENT = "/var/tmp"  # /tmp is often in memory, and $TMPDIR too long for a socket

# Becomes the command, beside a watcher that stops it when our end of its input closes. So the
# queue also ends if this process is killed.
TETHER = 'exec 3<&0; (read -r _ <&3; kill 0) >/dev/null 2>&1 & exec "$@" 3<&- </dev/null'


@contextlib.contextmanager
def running(arguments: Sequence[str]) -> Iterator[None]:
    """`kernq up`, from when it can run jobs. Only the process that started it stops it."""
    owner = os.getpid()
    process = subprocess.Popen(
        ["/bin/sh", "-c", TETHER, "kernq", command.PROGRAM, "up", "--quiet", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    with process:
        try:
            if not (process.stdout and process.stdout.readline()):
                message = "`kernq up` did not start, and has said why on standard error"
                raise command.failure(process.wait(), message)
            yield
        finally:
            if os.getpid() == owner:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    owner = os.getpid()
    folder = tempfile.mkdtemp(prefix="kernq-", dir=SCRATCH_PARENT)
    try:
        yield folder
    finally:
        if os.getpid() == owner:
            shutil.rmtree(folder)


@contextlib.contextmanager
def local(
    dir: PathLike | None = None, *, device: str = "auto", options: Sequence[str] = ()
) -> Iterator[Client]:
    """Starts a broker and its workers, gives a client of them, and drains them at the end.

    Without `dir`, the journal is in a new folder that is then removed. `options` go to `kernq up`.
    """
    with contextlib.ExitStack() as stack:
        folder = os.path.abspath(dir) if dir else stack.enter_context(scratch_folder())
        stack.enter_context(running([f"--dir={folder}", f"--device={device}", *options]))
        yield stack.enter_context(Client(dir=folder))
