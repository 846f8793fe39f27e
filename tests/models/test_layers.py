"""The fused and library paths, which ONNX's small cases miss: right, and the same in any batch."""

import numpy as np
import onnxruntime
import pytest
from executor import KernqError, Pipeline
from graphs import model_of, node, port, save

TOLERANCES = {"float32": 2e-5, "float16": 5e-3, "bfloat16": 4e-2}
RANDOM = np.random.default_rng(0)
each_float = pytest.mark.parametrize("dtype", TOLERANCES)


def normal(*shape, scale=1.0):
    """Numbers that every float dtype holds exactly."""
    x = (RANDOM.standard_normal(shape) * scale).astype("bfloat16")
    return x.astype("float16").astype("float32")


def check(folder, dtype, nodes, inputs, weights, tf32=False):
    def convert(arrays, dtype):
        return {name: x.astype(dtype) if x.dtype == "float32" else x for name, x in arrays.items()}

    def write(dtype):
        ports = [port(name, x.dtype, x.shape) for name, x in convert(inputs, dtype).items()]
        return save(model_of(nodes, ports, convert(weights, dtype)), folder / f"{dtype}.onnx")

    expected = onnxruntime.InferenceSession(write("float32")).run(None, inputs)[0]
    job = list(convert(inputs, dtype).values())
    with Pipeline(write(dtype), tf32=tf32) as pipeline:
        tolerance = TOLERANCES["float16" if tf32 else dtype] * max(np.abs(expected).max(), 1)
        actual = pipeline.run(*job)[0].astype("float32")
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)
        pipeline.check_batch_invariance(job, (3, 7, 48))


@each_float
@pytest.mark.parametrize(
    ("shape", "filters", "attributes"),
    [
        ((1, 3, 30, 30), (16, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
        ((2, 5, 9, 11), (7, 5, 3, 2), {"dilations": [2, 1], "pads": [0, 1, 2, 0]}),
        ((1, 32, 12, 12), (32, 1, 3, 3), {"group": 32, "auto_pad": "SAME_UPPER"}),
        ((1, 16, 8, 8), (24, 8, 1, 1), {"group": 2}),
        ((1, 80, 50), (64, 80, 3), {"strides": [2], "pads": [1, 1]}),
        ((1, 3, 16, 16), (40, 3, 4, 4), {"strides": [4, 4]}),
        ((1, 4, 5, 6, 7), (6, 2, 2, 3, 2), {"group": 2}),
    ],
)
def test_convolution(tmp_path, dtype, shape, filters, attributes):
    weights = {"w": normal(*filters, scale=0.1), "b": normal(filters[0])}
    nodes = [node("Conv", "x w b", "y", **attributes)]
    check(tmp_path, dtype, nodes, {"x": normal(*shape)}, weights)


@pytest.mark.parametrize(
    ("dtype", "tf32"), [*((each, False) for each in TOLERANCES), ("float32", True)]
)
def test_residual_block(tmp_path, dtype, tf32):
    same = {"pads": [1, 1, 1, 1]}
    nodes = [
        node("Conv", "x w1", "a", **same),
        node("BatchNormalization", "a gain shift mean variance", "b"),
        node("Relu", "b", "c"),
        node("MaxPool", "c", "d", kernel_shape=[3, 3], strides=[2, 2], **same),
        node("Conv", "d w2 shift", "e", **same),
        node("Add", "d e", "f"),
        node("Relu", "f", "g"),
        node("Concat", "g d", "h", axis=1),
        node("AveragePool", "h", "y", kernel_shape=[2, 2], ceil_mode=1, strides=[2, 2]),
    ]
    weights = {name: normal(64) for name in ("gain", "shift", "mean")}
    weights |= {name: normal(64, 64, 3, 3, scale=0.04) for name in ("w1", "w2")}
    weights["variance"] = np.ceil(np.abs(normal(64)))
    check(tmp_path, dtype, nodes, {"x": normal(1, 64, 14, 14)}, weights, tf32)


@each_float
@pytest.mark.parametrize(("rows", "width", "inner"), [(50, 96, 256), (1, 512, 1000), (9, 35, 67)])
def test_feed_forward_block(tmp_path, dtype, rows, width, inner):
    nodes = [
        node("LayerNormalization", "x gain shift", "a"),
        node("Gemm", "a w1 b1", "b", transB=1),
        node("Relu", "b", "c"),
        node("MatMul", "c w2", "d"),
        node("Add", "shift d", "e"),
        node("Add", "e x", "f"),
        node("Gelu", "f", "g"),
        node("RMSNormalization", "g gain", "y"),
    ]
    weights = {"gain": normal(width), "shift": normal(width), "b1": normal(inner)}
    weights |= {"w1": normal(inner, width, scale=0.05), "w2": normal(inner, width, scale=0.05)}
    check(tmp_path, dtype, nodes, {"x": normal(rows, width)}, weights)


@each_float
def test_stacked_products(tmp_path, dtype):
    inputs = {"a": normal(3, 20, 64), "b": normal(3, 64, 24)}
    check(tmp_path, dtype, [node("MatMul", "a b", "y")], inputs, {})


@each_float
@pytest.mark.parametrize(
    ("height", "length", "width"), [(5, 3, 16), (197, 197, 64), (70, 100, 128), (1030, 130, 32)]
)
def test_attention_in_steps(tmp_path, dtype, height, length, width):
    nodes = [
        node("Transpose", "q", "heads", perm=[0, 2, 1, 3]),
        node("Transpose", "k", "turned", perm=[0, 2, 3, 1]),
        node("Mul", "heads half", "scaled"),
        node("MatMul", "scaled turned", "a"),
        node("Div", "a four", "b"),
        node("Add", "b mask", "c"),
        node("Softmax", "c", "d"),
        node("IsNaN", "d", "void"),
        node("Where", "void zero d", "e"),
        node("MatMul", "e v", "y"),
    ]
    mask = normal(2, 1, height, length)
    mask[:, :, 1] = mask[..., : length // 2] = -np.inf
    inputs = {"q": normal(2, height, 2, width), "k": normal(2, length, 2, width)}
    inputs |= {"v": normal(2, 2, length, width), "mask": mask}
    weights = {"half": np.float32(0.5), "four": np.float32(4), "zero": np.float32(0)}
    check(tmp_path, dtype, nodes, inputs, weights)


@each_float
@pytest.mark.parametrize("is_causal", [0, 1])
def test_attention_op(tmp_path, dtype, is_causal):
    nodes = [node("Attention", "q k v", "y", q_num_heads=4, kv_num_heads=2, is_causal=is_causal)]
    inputs = {"q": normal(1, 90, 192), "k": normal(1, 90, 96), "v": normal(1, 90, 96)}
    check(tmp_path, dtype, nodes, inputs, {})


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layer(tmp_path, dtype, op, gates):
    nodes = [node(op, "x w r b lengths", "y", hidden_size=32, direction="bidirectional")]
    weights = {name: normal(2, gates * 32, 32, scale=0.1) for name in "wr"}
    weights["b"] = normal(2, gates * 64)
    inputs = {"x": normal(6, 3, 32), "lengths": np.array([6, 2, 4], "int32")}
    check(tmp_path, dtype, nodes, inputs, weights)


@pytest.mark.parametrize(("length", "k"), [(1000, 5), (37, 37), (1, 1), (300, 64)])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_breaks_ties_by_position(tmp_path, length, k, largest):
    nodes = [node("TopK", "x k", "values y", largest=largest)]
    check(
        tmp_path, "float32", nodes, {"x": normal(3, length, scale=9).round()}, {"k": np.array([k])}
    )


@pytest.mark.parametrize("bad", [100, -101, 2**40, -(2**63)])
@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("Gather", "x i"),
        ("GatherElements", "x i"),
        ("GatherND", "x i"),
        ("ScatterElements", "x i x"),
        ("ScatterND", "x i x"),
    ],
)
def test_a_bad_index_fails_only_its_job(tmp_path, op, inputs, bad):
    ports = [port("x", "float16", [100, 1]), port("i", "int64", [100, 1])]
    path = save(model_of([node(op, inputs, "y")], ports), tmp_path / "m.onnx")
    x = np.arange(100, dtype="float16")[:, None]
    good = np.arange(-1, -101, -1)[:, None]
    with Pipeline(path) as pipeline:
        batch = pipeline.batch(
            [(x, np.where(good == -7, bad, good) if job == 2 else good) for job in range(5)]
        )
        batch.run()
        for job in (0, 1, 3, 4):
            np.testing.assert_array_equal(batch.result(job)[0].ravel(), x[::-1, 0])
        with pytest.raises(KernqError, match=rf'\({op}\): "i" holds an index outside -100 to 99'):
            batch.result(2)
