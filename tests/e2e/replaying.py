"""Pipelines and helpers for the tests of replay."""

import numpy
from harness import stop
from wire import job

RANDOM = numpy.random.default_rng(1)
VECTOR = {"dtype": "float32", "shape": [4]}

# A negative reading makes a NaN in step 3, which then stays in the state.
METER = {
    "name": "meter",
    "inputs": {"x": VECTOR, "keep": {"dtype": "float32", "shape": [], "default": 0.5}},
    "constants": {"gain": {**VECTOR, "values": [1, 2, 3, 4]}},
    "state": {"level": {**VECTOR, "next": "y"}},
    "steps": [
        {"op": "Mul", "in": ["level", "keep"], "out": ["kept"]},
        {"op": "Mul", "in": ["x", "gain"], "out": ["scaled"]},
        {"op": "Log", "in": ["scaled"], "out": ["loudness"]},
        {"op": "Add", "in": ["kept", "loudness"], "out": ["y"]},
    ],
    "outputs": ["y"],
}


def noise(length):
    return RANDOM.standard_normal(length, "float32")


def reading(stream, **fields):
    return job({"x": 1 + numpy.abs(noise(4))}, stream=stream, **fields)


def feed_meters(queue, streams, steps):
    return queue.wire.run("meter", [reading(f"s{i % streams}") for i in range(streams * steps)])


def between_steps(op, attrs, length):
    """A pipeline whose second step of three is a user's code."""
    vector = {"dtype": "float32", "shape": [length]}
    return {
        "name": "suspect",
        "inputs": {"x": vector},
        "steps": [
            {"op": "Abs", "in": ["x"], "out": ["a"]},
            {"op": op, "in": ["a"], "out": ["b"], "attrs": {**attrs, "out_types": [vector]}},
            {"op": "Neg", "in": ["b"], "out": ["y"]},
        ],
        "outputs": ["y"],
    }


SUSPECT_PLUGIN = between_steps("Plugin", {"plugin": "test", "batch": True}, 2)


def suspect_kernel(body, length):
    attrs = {"source": "suspect.cu", "entry": "suspect", "threads": [length], "block": [64]}
    source = f"""extern "C" __global__ void suspect(const float *a, float *b) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        {body}
    }}"""
    pipeline = between_steps("Kernel", {**attrs, "args": ["a", "b"]}, length)
    return {**pipeline, "sources": {"suspect.cu": source}}


def counts(report):
    return [report[key] for key in ("replayed", "identical", "different", "close")]


def blame(report):
    """The inspected job, and the step of each kind of finding."""
    inspection = report["inspection"]
    return inspection["job"], {found["kind"]: found.get("step") for found in inspection["findings"]}


def shut_down(queue):
    assert stop(queue.worker) == stop(queue.broker) == 0


def damage(queue, data):
    """Changes a bit of those bytes in the journal, where LMDB may hold stale copies too."""
    [path] = queue.dir.glob("journal/*.mdb")
    whole = path.read_bytes()
    assert data in whole
    path.write_bytes(whole.replace(data, bytes([data[0] ^ 1]) + data[1:]))
