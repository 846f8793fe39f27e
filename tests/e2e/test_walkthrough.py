"""docs/debugging.md: its commands work, and print the lines that it shows, in that order."""

import re
import subprocess
import sys

from harness import DEADLINE_S, KERNQ, ROOT


def pattern_of(line):
    """Any run of spaces matches any other, and "..." matches anything."""
    return re.escape(" ".join(line.split())).replace(re.escape("..."), ".*")


def test_the_walkthrough_goes_as_written(folder):
    page = (ROOT / "docs/debugging.md").read_text()
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page, re.S | re.M)
    prelude = [
        f'python3() {{ {sys.executable} "$@"; }}',
        f"PATH={KERNQ.parent}:$PATH",
        "trap 'jobs -p | xargs -r kill' EXIT",
    ]
    script = "\n".join(prelude + [text for language, text in blocks if language == "sh"])
    output = subprocess.check_output(
        ["bash", "-e", "-c", script],
        cwd=folder.scratch,
        env=folder.environment,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=DEADLINE_S,
    )
    printed = (" ".join(line.split()) for line in output.splitlines())
    shown = [line for language, text in blocks if not language for line in text.splitlines()]
    assert len(shown) > 10
    for line in shown:
        assert any(re.fullmatch(pattern_of(line), got) for got in printed), f"{line}\n{output}"
