"""The records of client/store.h."""

from typing import Any

import numpy

HEADER = numpy.dtype(
    [("number", "<u8"), ("start_us", "<i8"), ("producer", "<u4"), ("stream", "<u4")]
)


def record_dtype(dtype: str, shape: tuple[int, ...]) -> "numpy.dtype[Any]":
    return numpy.dtype([("header", HEADER), ("data", dtype, shape)])
