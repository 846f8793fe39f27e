"""The `kernq` command, which does the work that involves files and processes."""

import json
import subprocess
from pathlib import Path
from typing import Any

from . import errors

RUNTIME = Path(__file__).resolve().parent / "runtime"
PROGRAM = RUNTIME / "bin/kernq"
EXAMPLES = RUNTIME / "share/kernq/examples"
"""The folder of the example pipelines."""

BY_EXIT_CODE: dict[int, type[errors.Error]] = {2: errors.Invalid, 3: errors.NoBroker}


def failure(exit_code: int, message: str) -> errors.Error:
    return BY_EXIT_CODE.get(exit_code, errors.Error)(message)


def run(*arguments: object) -> Any:
    """Gives the last line that it prints with --json."""
    process = subprocess.run(
        [PROGRAM, "--json", *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    if process.returncode:
        message = (process.stderr or process.stdout).strip().removeprefix("kernq: ")
        raise failure(process.returncode, message)
    lines = process.stdout.splitlines()
    return json.loads(lines[-1]) if lines else None
