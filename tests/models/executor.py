"""kernq's executor in this process, through bridge.c, on $KERNQ_TEST_DEVICE or else the CPU."""

import ctypes
import functools
import itertools
import json
import os
from collections.abc import Sequence
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np

KERNQ = Path(os.environ.get("KERNQ_BIN", Path(__file__).parents[2] / "build/kernq"))
DEVICE = os.environ.get("KERNQ_TEST_DEVICE", "cpu")
Strings = ctypes.POINTER(ctypes.c_char_p)
Job = Sequence[np.ndarray]


class KernqError(Exception):
    pass


class Options(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("dims", Strings),
        ("pads", Strings),
        ("states", Strings),
        ("allows_tf32", ctypes.c_bool),
    )


class Shape(ctypes.Structure):
    _fields_ = (("rank", ctypes.c_int), ("dims", ctypes.c_int64 * 8))


@functools.cache
def bridge() -> ctypes.CDLL:
    library = ctypes.CDLL(str(KERNQ.parent / "libbridge.so"))
    for function in (library.bridge_error, library.bridge_op, library.bridge_bind):
        function.restype = ctypes.c_char_p
    library.bridge_open.restype = ctypes.c_bool
    library.bridge_load.restype = ctypes.c_void_p
    library.bridge_run.restype = ctypes.c_int64
    if not library.bridge_open(DEVICE.encode()):
        raise KernqError(library.bridge_error().decode())
    return library


def checked(result):
    if not result:
        raise KernqError(bridge().bridge_error().decode(errors="replace"))
    return result


def supported_ops() -> list[str]:
    names = (bridge().bridge_op(ctypes.c_size_t(index)) for index in itertools.count())
    return ["Constant", *(name.decode() for name in itertools.takewhile(bool, names))]


def settings(values: dict[str, int] | None) -> ctypes.Array:
    texts = [f"{name}={value}".encode() for name, value in (values or {}).items()]
    return (ctypes.c_char_p * (len(texts) + 1))(*texts, None)


class Batch:
    """Jobs of one shape, packed and ready to run any number of times."""

    def __init__(self, handle: ctypes.c_void_p, jobs: Sequence[Job]) -> None:
        shapes = (Shape * len(jobs[0]))(*(Shape(x.ndim, x.shape) for x in jobs[0]))
        lines = checked(bridge().bridge_bind(handle, shapes)).decode().splitlines()
        ports = (line.split(" ", 1) for line in lines)
        self.types = [(np.dtype(dtype), json.loads(shape)) for dtype, shape in ports]
        self.sizes = [dtype.itemsize * int(np.prod(shape)) for dtype, shape in self.types]
        self.handle = handle
        self.inputs = b"".join(x.tobytes() for job in jobs for x in job)
        self.outputs = np.full((len(jobs), sum(self.sizes)), 0xA5, np.uint8)
        self.failures = (ctypes.c_char_p * len(jobs))()

    def run(self) -> int:
        """Returns the device's time in nanoseconds."""
        count = ctypes.c_size_t(len(self.failures))
        target = ctypes.c_void_p(self.outputs.ctypes.data)
        return checked(bridge().bridge_run(self.handle, count, self.inputs, target, self.failures))

    def result(self, job: int) -> list[np.ndarray]:
        if self.failures[job]:
            raise KernqError(self.failures[job].decode())
        parts = np.split(self.outputs[job], np.cumsum(self.sizes)[:-1])
        return [
            np.frombuffer(part.tobytes(), dtype).reshape(shape)
            for part, (dtype, shape) in zip(parts, self.types, strict=True)
        ]


class Pipeline:
    def __init__(
        self,
        path: Path,
        dims: dict[str, int] | None = None,
        pads: dict[str, int] | None = None,
        tf32: bool = False,
    ) -> None:
        options = Options(None, settings(dims), settings(pads), None, tf32)
        loaded = bridge().bridge_load(bytes(path), ctypes.byref(options))
        self.handle = ctypes.c_void_p(checked(loaded))

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *exception: object) -> None:
        bridge().bridge_free(self.handle)

    def batch(self, jobs: Sequence[Job]) -> Batch:
        return Batch(self.handle, jobs)

    def run(self, *inputs: np.ndarray) -> list[np.ndarray]:
        batch = self.batch([inputs])
        batch.run()
        return batch.result(0)

    def check_batch_invariance(self, job: Job, counts: Sequence[int] = (2, 7, 32)) -> None:
        """The job keeps its bytes all over batches of NaN or -1, eagerly and as a graph."""
        alone = [x.tobytes() for x in self.run(*job)]
        poison = [np.full(x.nbytes, 0xFF, np.uint8).view(x.dtype).reshape(x.shape) for x in job]
        for count in (1, *counts):
            ours = {*range(0, count, 3), count - 1}
            batch = self.batch([job if slot in ours else poison for slot in range(count)])
            for _ in range(2):
                batch.run()
                for slot in ours:
                    if [x.tobytes() for x in batch.result(slot)] != alone:
                        raise AssertionError(f"job {slot} of {count} differs from its run alone")
