"""Pipelines and helpers for making workers fail."""

import copy
import os

from harness import DEVICE, wait_until
from pipelines import MISBEHAVE, floats
from wire import job

QUICK_HEARTBEAT = ("--heartbeat-ms", 100)

MISBEHAVE_IN_BATCHES = copy.deepcopy(MISBEHAVE)
MISBEHAVE_IN_BATCHES["steps"][0]["attrs"]["batch"] = True

# The plugin's output is added to the state.
MISBEHAVING_TOTAL = {
    **MISBEHAVE_IN_BATCHES,
    "state": {"sum": {"dtype": "float32", "shape": [2], "next": "total"}},
    "steps": [*MISBEHAVE_IN_BATCHES["steps"], {"op": "Add", "in": ["sum", "y"], "out": ["total"]}],
    "outputs": ["total"],
}

# The plugin's actions ABORT and HANG as a CUDA kernel. It spins for four seconds at most.
MISBEHAVING_KERNEL = {
    **MISBEHAVE,
    "steps": [
        {
            "op": "Kernel",
            "in": ["x"],
            "out": ["y"],
            "attrs": {
                "source": "misbehave.cu",
                "entry": "misbehave",
                "threads": [1],
                "block": [1],
                "args": ["x", "y"],
                "out_types": [{"dtype": "float32", "shape": [2]}],
            },
        }
    ],
    "sources": {
        "misbehave.cu": """
            __device__ unsigned long long now_ns() {
                unsigned long long time;
                asm volatile("mov.u64 %0, %globaltimer;" : "=l"(time));
                return time;
            }
            extern "C" __global__ void misbehave(const float *x, float *y) {
                if (x[0] == 2) __trap();
                for (auto end = now_ns() + 4000000000ull; x[0] == 3 && now_ns() < end;) continue;
                y[0] = x[0];
                y[1] = x[1];
            }"""
    },
}

# Faults on the device under test itself.
DEVICE_FAULTS = MISBEHAVE_IN_BATCHES if DEVICE == "cpu" else MISBEHAVING_KERNEL


def act(action, amount=0, **fields):
    return job({"x": floats(action, amount)}, **fields)


class Tally:
    """What the test plugin has been asked to do, by the workers started from now on."""

    def __init__(self, queue):
        self.path = queue.scratch / "tally"
        self.path.touch()
        queue.environment["KERNQ_TEST_TALLY"] = str(self.path)

    def count(self, action):
        return sum(line.split()[0] == str(action) for line in self.path.read_text().splitlines())


def signal_worker(queue, worker, number):
    """Signals both of its processes, and gives their ids."""
    pids = (worker.pid, queue.worker_status(worker)["executor_pid"])
    for pid in pids:
        os.kill(pid, number)
    return pids


def replace_executor(queue, worker):
    """Kills it, and waits until the broker has taken on the next."""
    restarts = queue.wait_ready(worker)["restarts"]
    queue.kill_executor(worker)
    wait_until(lambda: queue.wait_ready(worker)["restarts"] > restarts)


def summary(results):
    return {(result["status"], result["attempts"]) for result in results}
