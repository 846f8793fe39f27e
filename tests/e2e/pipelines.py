"""Small pipelines whose results a test can work out by itself."""

import numpy

SCALE = {
    "name": "scale",
    "dims": {"n": 1 << 25},
    "inputs": {
        "x": {"dtype": "float32", "shape": ["n"]},
        "gain": {"dtype": "float32", "shape": [], "default": 2},
    },
    "steps": [{"op": "Mul", "in": ["x", "gain"], "out": ["y"]}],
    "outputs": ["y"],
}

TOTAL = {
    "name": "total",
    "inputs": {"x": {"dtype": "float32", "shape": []}},
    "state": {"sum": {"dtype": "float32", "shape": [], "next": "y"}},
    "require_finite": True,
    "steps": [{"op": "Add", "in": ["sum", "x"], "out": ["y"]}],
    "outputs": ["y"],
}

# Its input is (action, amount), as in tests/kernels/plugin/plugin.c.
MISBEHAVE = {
    "name": "misbehave",
    "inputs": {"x": {"dtype": "float32", "shape": [2]}},
    "steps": [
        {
            "op": "Plugin",
            "in": ["x"],
            "out": ["y"],
            "attrs": {"plugin": "test", "out_types": [{"dtype": "float32", "shape": [2]}]},
        }
    ],
    "outputs": ["y"],
}
NOTHING, SLEEP, ABORT, HANG, VARY, FAIL, KILL_PARENT, OVERRUN = range(8)


def identity(dtype, shape):
    return {
        "name": "identity",
        "inputs": {"x": {"dtype": dtype, "shape": list(shape)}},
        "steps": [{"op": "Identity", "in": ["x"], "out": ["y"]}],
        "outputs": ["y"],
    }


def floats(*values):
    return numpy.array(values, "float32")
