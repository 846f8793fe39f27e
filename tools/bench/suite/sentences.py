"""A small text encoder with seeded weights, whose sentences are padded to multiples of 16."""

import functools
import json
from pathlib import Path

import numpy

from suite.setup import require_modules

NAME = "sentences"
MAX_TOKENS = 128
VOCABULARY = 100  # as the integers that `kernq bench` draws
WIDTH = 384


@functools.cache
def write_pipeline(folder: Path) -> Path:
    require_modules("safetensors")
    from safetensors.numpy import save_file

    random = numpy.random.default_rng(0)
    shapes = {"table": (VOCABULARY, WIDTH), "up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    weights = {
        name: (random.standard_normal(shape) / shape[0] ** 0.5).astype(numpy.float16)
        for name, shape in shapes.items()
    }
    definition = {
        "name": NAME,
        "dims": {"n": MAX_TOKENS},
        "pad": {"n": 16},
        "inputs": {"tokens": {"dtype": "int64", "shape": ["n"]}},
        "weights": f"{NAME}.safetensors",
        "constants": {"rows": {"dtype": "int64", "shape": [1], "values": 0}},
        "steps": [
            {"op": "Gather", "in": ["table", "tokens"], "out": ["embedded"]},
            {"op": "MatMul", "in": ["embedded", "up"], "out": ["wide"]},
            {"op": "Gelu", "in": ["wide"], "out": ["hidden"]},
            {"op": "MatMul", "in": ["hidden", "down"], "out": ["encoded"]},
            {"op": "ReduceMean", "in": ["encoded", "rows"], "out": ["mean"]},
            {"op": "Cast", "in": ["mean"], "out": ["y"], "attrs": {"to": "float32"}},
        ],
        "outputs": ["y"],
    }
    save_file(weights, folder / f"{NAME}.safetensors")
    path = folder / f"{NAME}.json"
    path.write_text(json.dumps(definition))
    return path
