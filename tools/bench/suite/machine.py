"""The hardware and the versions that a report's figures belong to."""

import importlib.metadata
import os
import platform
from collections.abc import Callable
from pathlib import Path

from peers.celery_queue import CELERY_OPTIONS
from peers.servers import POSTGRES_OPTIONS, REDIS_OPTIONS, find_program
from suite.processes import output_of
from suite.setup import Failed, Setup, Skipped, core_count

SERVERS = ("redis-server", "valkey-server", "postgres")
PACKAGES = ("torch", "hiredis", "celery", "redis", "nvidia-pytriton", "grpcio", "cupy-cuda13x")


def _if_present(ask: Callable[..., str], *arguments: object) -> str | None:
    try:
        return ask(*arguments).strip()
    except (OSError, Failed, Skipped, importlib.metadata.PackageNotFoundError):
        return None


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def gpus() -> str | None:
    return _if_present(
        output_of, "nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"
    )


def file_system(folder: Path) -> str:
    return output_of("stat", "--file-system", "--format=%T", folder).strip()


def _server_version(name: str) -> str:
    return output_of(find_program(name), "--version").partition(" sha=")[0]


def describe(setup: Setup) -> dict[str, object]:
    hardware = {
        "processor": _processor(),
        "cores": core_count(),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "gpus": gpus(),
        "device": setup.device,
        "disk": _if_present(output_of, "findmnt", "-no", "FSTYPE,SOURCE", "-T", setup.scratch),
        "linux": platform.release(),
    }
    versions = {
        "kernq": output_of(setup.kernq, "--version").strip(),
        "python": platform.python_version(),
        **{name: _if_present(_server_version, name) for name in SERVERS},
        **{name: _if_present(importlib.metadata.version, name) for name in PACKAGES},
    }
    options = {"redis": REDIS_OPTIONS, "postgres": POSTGRES_OPTIONS, "celery": CELERY_OPTIONS}
    return {"hardware": hardware, "versions": versions, "options": options}
