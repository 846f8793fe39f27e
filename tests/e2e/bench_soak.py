"""A steady load with retention on, for KERNQ_SOAK_MINUTES (20). Run it by name: `pytest -s`."""

import os
import subprocess
import time
import uuid
from pathlib import Path

import numpy
from harness import KERNQ
from pipelines import SCALE, TOTAL
from wire import job

MINUTES = float(os.environ.get("KERNQ_SOAK_MINUTES", 20))
SAMPLES = 10
ROUND_S = 0.1


def own_memory_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1000


def size_mb(paths):
    total = 0
    for path in paths:
        try:
            total += path.stat().st_blocks * 512
        except FileNotFoundError:  # pruned since it was listed
            continue
    return total / 1e6


def measure(queue, executor_pid):
    return {
        "broker MB": own_memory_mb(queue.broker.pid),
        "executor MB": own_memory_mb(executor_pid),
        "descriptors": len(os.listdir(f"/proc/{queue.broker.pid}/fd")),
        "journal MB": size_mb((queue.dir / "journal").iterdir()),
        "index MB": size_mb(queue.dir.glob("index.*")),
    }


def play_round(queue, number):
    """Keyed jobs, lasting streams, a stream that comes and goes, and a new connection."""
    x = numpy.ones(256 + number % 100, "float32")
    jobs = [job({"x": x}, key=uuid.uuid4().hex) for _ in range(150)]
    queue.wire.run("scale", jobs, producer=1, seq=number + 1)
    names = [*(str((number * 50 + i) % 1000) for i in range(50)), f"visit {number}"]
    queue.wire.run("total", [job({"x": 1}, stream=name) for name in names])
    queue.wire.ask("close_stream", pipeline="total", stream=names[-1])
    if number % 10 == 0:
        subprocess.run([KERNQ, "status"], env=queue.environment, capture_output=True, check=True)


def test_memory_descriptors_and_disk_stay_flat(folder):
    folder.start_broker("--retain", "128M", "--quiet")
    executor_pid = folder.wait_ready(folder.start_worker())["executor_pid"]
    folder.add(SCALE)
    folder.add(TOTAL)
    start = time.monotonic()
    peaks = [{} for _ in range(SAMPLES)]
    number = 0
    while (sample := int((time.monotonic() - start) / (60 * MINUTES) * SAMPLES)) < SAMPLES:
        play_round(folder, number)
        number += 1
        for name, value in measure(folder, executor_pid).items():
            peaks[sample][name] = max(value, peaks[sample].get(name, 0))
        time.sleep(max(0, start + number * ROUND_S - time.monotonic()))
    print(f"\n{number * 201:,} jobs; the peak of each tenth of {MINUTES} minutes:")
    for name in peaks[0]:
        print(f"{name:12}", *(f"{peak[name]:7.0f}" for peak in peaks))
    for name in peaks[0]:
        earlier = max(peak[name] for peak in peaks[: SAMPLES // 2])
        assert max(peak[name] for peak in peaks[SAMPLES // 2 :]) <= 1.1 * earlier + 3, name
