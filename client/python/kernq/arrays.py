"""What an input may be, and how it becomes an array."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

Array = NDArray[Any]
Inputs = Mapping[str, Any]

bfloat16 = numpy.dtype([("bfloat16", "<u2")])
"""NumPy has no such dtype, so its bits travel in this one."""


class Output(NamedTuple):
    """An input that is another job's output. The job waits for that one."""

    job: int
    name: str


def dtype_named(name: str) -> numpy.dtype[Any]:
    return bfloat16 if name == "bfloat16" else numpy.dtype(name)


def from_torch(name: str, tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise TypeError(f"input {name}: the tensor is on {tensor.device}; pass tensor.cpu()")
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(bfloat16)
    return tensor.numpy(force=True)


def view_as_array(name: str, value: Any) -> Array:
    """Copies nothing that is already an array or a tensor."""
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        value = from_torch(name, value)
    array: Array = numpy.asarray(value)
    return array.view(bfloat16) if array.dtype.name == "bfloat16" else array


def to_array(name: str, value: Any) -> Array:
    """Row-major and in the machine's byte order, with the same values and type."""
    array = view_as_array(name, value)
    return numpy.asarray(array, array.dtype.newbyteorder("="), order="C")
