"""Runs the cmocka programs and then the end-to-end tests, and ends with one line of totals.

Usage: run.py BUILD PROGRAM...
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

PROGRAM_TIMEOUT_S = 600
CMOCKA_OUTCOMES = {"OK": "passed", "FAILED": "failed", "ERROR": "failed", "SKIPPED": "skipped"}


def summary(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))


def count_cmocka_cases(output: str) -> Counter[str]:
    """A case's outcome is the first verdict after its RUN line; cmocka repeats some at the end."""
    verdict = re.compile(rf"\[ *({'|'.join(CMOCKA_OUTCOMES)}) *\]")
    verdicts = (verdict.search(case) for case in output.split("[ RUN      ]")[1:])
    return Counter(CMOCKA_OUTCOMES[found[1]] if found else "failed" for found in verdicts)


def run_program(program: str) -> Counter[str]:
    process = subprocess.run(
        ["timeout", str(PROGRAM_TIMEOUT_S), program],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    counts = count_cmocka_cases(process.stdout)
    if process.returncode != 0:  # perhaps a leak, after every case had passed
        counts["failed"] = max(counts["failed"], 1)
    details = f"{process.stdout}exit code {process.returncode}\n" if counts["failed"] else ""
    print(f"{details}{program}: {summary(counts)}", flush=True)
    return counts


def count_pytest_cases(report: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    for case in ElementTree.parse(report).iter("testcase"):
        marks = {child.tag for child in case}
        if marks & {"failure", "error"}:
            counts["failed"] += 1
        else:
            counts["skipped" if "skipped" in marks else "passed"] += 1
    return counts


def run_end_to_end(build: Path) -> Counter[str]:
    environment = {"KERNQ_BIN": str(build / "kernq"), **os.environ}
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        command = [sys.executable, "-m", "pytest", "-q", "-rfEs", f"--junitxml={report}"]
        process = subprocess.run([*command, str(Path(__file__).parent / "e2e")], env=environment)
        counts = count_pytest_cases(report) if report.exists() else Counter()
    if process.returncode != 0:
        counts["failed"] = max(counts["failed"], 1)
    return counts


def main(build: str, *programs: str) -> int:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        totals: Counter[str] = sum(pool.map(run_program, programs), Counter())
    totals += run_end_to_end(Path(build).resolve())
    print(summary(totals))
    return 1 if totals["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
