"""Writes small ONNX models for tests."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


def node(op: str, inputs: str, outputs: str, **attributes: object) -> onnx.NodeProto:
    """Names are split at spaces, and "-" omits one."""
    ins, outs = ([name.strip("-") for name in names.split()] for names in (inputs, outputs))
    return helper.make_node(op, ins, outs, **attributes)


def port(name: str, dtype: object, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def model_of(
    nodes: Sequence[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto],
    weights: dict[str, np.ndarray] | None = None,
    outputs: str = "y",
    opset: int = 23,
) -> onnx.ModelProto:
    tensors = [numpy_helper.from_array(np.asarray(x), name) for name, x in (weights or {}).items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs.split()]
    graph = helper.make_graph(nodes, "test", inputs, results, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def save(model: onnx.ModelProto, path: Path) -> Path:
    path.write_bytes(model.SerializeToString())
    return path
