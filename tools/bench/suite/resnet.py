"""ResNet-18 in float16 as a pipeline, with seeded weights and its batch norms folded in."""

import functools
import json
import math
from pathlib import Path
from typing import Any

import numpy

from suite.setup import require_modules

NAME = "resnet18"
SHAPE = (224, 224, 3)
MEAN = 127.5
DEVIATION = 64
BLOCKS = ((64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1))
"""The channels and the stride of each."""

GAIN = 1.0  # under He's, since each block also adds its input


class Network:
    """Each method adds steps, and returns the name of their result."""

    def __init__(self) -> None:
        self.steps: list[dict[str, Any]] = []
        self.weights: dict[str, Any] = {}
        self.random = numpy.random.default_rng(0)

    def step(self, op: str, *inputs: str, **attrs: object) -> str:
        name = f"{op}{len(self.steps)}"
        self.steps.append({"op": op, "in": inputs, "out": [name], "attrs": attrs})
        return name

    def layer(self, name: str, *shape: int) -> tuple[str, str]:
        spread = GAIN / math.sqrt(math.prod(shape[1:]))
        for part, size, scale in ("weight", shape, spread), ("bias", shape[:1], 0.1):
            values = self.random.standard_normal(size, numpy.float32) * scale
            self.weights[f"{name}.{part}"] = values.astype(numpy.float16)
        return f"{name}.weight", f"{name}.bias"

    def conv(self, x: str, name: str, before: int, after: int, size: int, stride: int) -> str:
        layer = self.layer(name, after, before, size, size)
        return self.step("Conv", x, *layer, strides=[stride] * 2, pads=[size // 2] * 4)

    def block(self, x: str, name: str, before: int, after: int, stride: int) -> str:
        y = self.step("Relu", self.conv(x, f"{name}.first", before, after, 3, stride))
        y = self.conv(y, f"{name}.second", after, after, 3, 1)
        if stride > 1:
            x = self.conv(x, f"{name}.bypass", before, after, 1, stride)
        return self.step("Relu", self.step("Add", y, x))

    def classify(self, photo: str) -> str:
        x = self.step("Sub", self.step("Cast", photo, to="float16"), "mean")
        x = self.step("Transpose", self.step("Div", x, "deviation"), perm=[0, 3, 1, 2])
        x = self.step("Relu", self.conv(x, "stem", 3, channels := BLOCKS[0][0], 7, 2))
        x = self.step("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for index, (after, stride) in enumerate(BLOCKS):
            x, channels = self.block(x, f"block{index}", channels, after, stride), after
        x = self.step("Flatten", self.step("GlobalAveragePool", x))
        return self.step("Gemm", x, *self.layer("head", 1000, channels), transB=1)


@functools.cache
def write_pipeline(folder: Path) -> Path:
    require_modules("safetensors")
    from safetensors.numpy import save_file

    network = Network()
    last = {"op": "Cast", "in": [network.classify("photo")], "out": ["y"]}
    definition = {
        "name": NAME,
        "inputs": {"photo": {"dtype": "uint8", "shape": SHAPE}},
        "weights": f"{NAME}.safetensors",
        "constants": {
            "mean": {"dtype": "float16", "shape": [1, 1, 1, 1], "values": MEAN},
            "deviation": {"dtype": "float16", "shape": [], "values": DEVIATION},
        },
        "steps": [*network.steps, last | {"attrs": {"to": "float32"}}],
        "outputs": ["y"],
    }
    save_file(network.weights, folder / f"{NAME}.safetensors")
    path = folder / f"{NAME}.json"
    path.write_text(json.dumps(definition))
    return path
