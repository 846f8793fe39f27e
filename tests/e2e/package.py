"""The Python package under test: the one that `make python-package` built, or an installed one."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from harness import DEADLINE_S, KERNQ

BUILT = KERNQ.parent / "python"
sys.path.insert(0, str(BUILT))
kernq = pytest.importorskip("kernq", reason="needs `make python-package`")

ADD = {
    "name": "add",
    "dims": {"n": 64},
    "inputs": {
        "x": {"dtype": "float32", "shape": ["n"]},
        "step": {"dtype": "float32", "shape": [], "default": 1},
    },
    "require_finite": True,
    "steps": [{"op": "Add", "in": ["x", "step"], "out": ["y"]}],
    "outputs": ["y"],
}


def start_python(queue, *arguments):
    return subprocess.Popen(
        [sys.executable, *arguments],
        env={
            **queue.environment,
            "PYTHONPATH": str(Path(kernq.__file__).parents[1]),
            "PYTHONUNBUFFERED": "1",
        },
        cwd=queue.scratch,
        stdout=subprocess.PIPE,
        text=True,
    )


def start_script(queue, script):
    return start_python(queue, "-c", textwrap.dedent(script))


def run_script(queue, script):
    """Gives what it prints."""
    with start_script(queue, script) as process:
        try:
            output = process.communicate(timeout=DEADLINE_S)[0]
        finally:
            process.kill()
    assert process.returncode == os.EX_OK
    return output
