"""The kinds of job that are timed, and their inputs."""

import functools
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy
from numpy.typing import NDArray

from suite import resnet, sentences
from suite.setup import Setup

Array = NDArray[Any]

Samples = dict[int, bytes]
"""The outputs of some jobs, by their numbers."""

DISTINCT_JOBS = 1 << 23


@dataclass(frozen=True)
class Work:
    name: str  # of its pipeline
    input: str
    shape: tuple[int, ...]
    output: str
    output_length: int
    tolerance: float = 0  # between a peer's result and kernq's on the CPU
    dtype: str = "float32"
    output_dtype: str = "float32"
    values: tuple[float, float] = (-1, 1)
    streams: int = 0
    paths: int = 0  # of a Monte Carlo price

    @property
    def input_bytes(self) -> int:
        return math.prod(self.shape) * numpy.dtype(self.dtype).itemsize

    @property
    def output_bytes(self) -> int:
        return self.output_length * numpy.dtype(self.output_dtype).itemsize

    def pool(self) -> Array:
        return _pool(self.dtype, self.values, DISTINCT_JOBS + math.prod(self.shape) - 1)

    def inputs(self) -> Array:
        """A row for each job. Job N's starts at element N of the pool, as in `kernq bench`."""
        rows = numpy.lib.stride_tricks.sliding_window_view(self.pool(), math.prod(self.shape))
        return rows.reshape(-1, *self.shape)

    def pipeline(self, setup: Setup) -> Path:
        if self.name == resnet.NAME:
            return resnet.write_pipeline(setup.scratch)
        if self.name == sentences.NAME:
            return sentences.write_pipeline(setup.scratch)
        if self in LONG_OPTIONS:
            return Path(__file__).parents[1] / "peers" / f"{self.name}.json"
        return setup.examples / f"{self.name}.json"

    def weights(self, setup: Setup) -> Path:
        return self.pipeline(setup).with_suffix(".safetensors")

    def bench_arguments(self, setup: Setup) -> list[object]:
        if self.name in (resnet.NAME, sentences.NAME):
            return [self.pipeline(setup), f"--tolerance={self.tolerance}"]
        if self in LONG_OPTIONS:
            return [
                self.pipeline(setup),
                "--values={}={}..{}".format(self.input, *self.values),
                f"--tolerance={self.tolerance}",
            ]
        if self.name == "noop":
            return [self.name, f"--dim=n={self.input_bytes}"]
        return [self.name, f"--streams={self.streams}"] if self.streams else [self.name]


@functools.lru_cache(maxsize=1)
def _pool(dtype: str, values: tuple[float, float], count: int) -> Array:
    low, high = values
    shares = numpy.random.default_rng(0).random(count, numpy.float32)
    return (low + shares * (high - low)).astype(dtype)


def noop(input_bytes: int) -> Work:
    return Work("noop", "x", (input_bytes,), "y", 8, 0, "uint8", "uint8", (0, 255))


SCORE = Work("score", "x", (256,), "y", 16, 1e-5)
LOGMEL = Work("logmel", "audio", (16000,), "mel", 80 * 100, 1e-3, values=(-0.5, 0.5))
RESNET = Work(resnet.NAME, "photo", resnet.SHAPE, "y", 1000, 0.02, "uint8", values=(0, 255))
SENTENCES = Work(
    sentences.NAME, "tokens", (sentences.MAX_TOKENS,), "y", sentences.WIDTH, 0.01, "int64"
)
GRU = Work("gru", "x", (64,), "y", 128, 1e-4, streams=1000)
ONE_STREAM = replace(GRU, streams=1)
OPTION = Work("option", "strike", (), "price", 2, 1e-3, values=(80, 120), paths=1 << 16)
OPTION_KERNEL = replace(OPTION, name="option_kernel", paths=1 << 20)
OPTION_OPS = replace(OPTION_KERNEL, name="option_ops")
LONG_OPTIONS = (OPTION_OPS, OPTION_KERNEL)
