"""Redis, Valkey and PostgreSQL on a fresh folder, each syncing a write before it answers."""

import contextlib
import os
import shutil
import signal
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from suite.processes import output_of, spawn, wait_until
from suite.setup import Failed, Settings, Setup, Skipped

REDIS_OPTIONS = {
    "appendonly": "yes",
    "appendfsync": "always",
    "auto-aof-rewrite-percentage": 0,  # kernq does not compact its journal either
    "save": "",
    "stream-node-max-bytes": 65536,
    "port": 0,
}
POSTGRES_OPTIONS = {
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_buffers": "1GB",
    "wal_buffers": "64MB",
    "max_wal_size": "32GB",
    "wal_level": "minimal",
    "max_wal_senders": 0,
    "autovacuum": "off",
    "enable_seqscan": "off",  # the tables are new, so the planner takes them for small
    "enable_bitmapscan": "off",
    "jit": "off",
    "listen_addresses": "",
    "log_min_messages": "panic",
}
POSTGRES_TABLE = """
    DROP TABLE IF EXISTS {0};
    CREATE TABLE {0} (owner int, id bigint GENERATED ALWAYS AS IDENTITY (CACHE 256), value bytea);
    ALTER TABLE {0} ALTER value SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);
    CREATE INDEX ON {0} (owner, id);
"""


def find_program(name: str) -> Path:
    """Debian keeps PostgreSQL's programs off the PATH."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    if not found:
        raise Skipped(f"{name} is not installed")
    return Path(found)


def tell_redis(address: Path, command: str) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(address))
        connection.sendall(f"{command}\r\n".encode())
        if (reply := connection.recv(4096)).startswith(b"-"):
            raise Failed(f"{command}: {reply.decode().strip()}")


def _answers(address: Path) -> bool:
    with contextlib.suppress(OSError, Failed):
        tell_redis(address, "PING")
        return True
    return False


@contextlib.contextmanager
def start_redis(setup: Setup, settings: Settings, program: str = "redis-server") -> Iterator[Path]:
    """Gives its socket."""
    path = find_program(program)
    with setup.folder() as folder:
        address = folder / "socket"
        options = REDIS_OPTIONS | {
            "dir": folder,
            "unixsocket": address,
            "logfile": folder / "log",
            "io-threads": settings.get("io_threads", 1),
        }
        words = [word for name, value in options.items() for word in (f"--{name}", value)]
        with spawn(path, *words) as server:
            wait_until(lambda: _answers(address), server)
            yield address


def empty_postgres(address: str) -> None:
    tables = POSTGRES_TABLE.format("jobs") + POSTGRES_TABLE.format("results")
    output_of(find_program("psql"), address, "--no-psqlrc", "-c", tables, "-c", "CHECKPOINT")


@contextlib.contextmanager
def start_postgres(setup: Setup) -> Iterator[str]:
    """Gives its connection string."""
    initdb, postgres = find_program("initdb"), find_program("postgres")
    with setup.folder() as folder:
        account: dict[str, Any] = {"cwd": folder}
        if os.getuid() == 0:  # which PostgreSQL refuses
            account["user"] = "nobody"
            shutil.chown(folder, "nobody")
            setup.scratch.chmod(0o711)
        output_of(initdb, "--no-sync", "--auth=trust", "--username=bench", folder, **account)
        options = [f"--{name}={value}" for name, value in POSTGRES_OPTIONS.items()]
        with spawn(postgres, "-D", folder, "-k", folder, *options, **account) as server:
            status = folder / "postmaster.pid"
            wait_until(lambda: status.exists() and "ready" in status.read_text(), server)
            try:
                yield f"host={folder} user=bench dbname=postgres"
            finally:
                server.send_signal(signal.SIGQUIT)  # only then does it free its shared memory
                server.wait()
