"""ONNX files and pictures as the command line meets them, good and bad."""

import contextlib

import numpy as np
import onnx
import pytest
from executor import KernqError, Pipeline
from graphs import model_of, node, port, save
from PIL import Image
from wire import job, outputs_of

WEIGHTS = np.arange(100, dtype="float32")


def shifting_model():
    return model_of([node("Add", "x w", "y")], [port("x", "float32", ["b", 100])], {"w": WEIGHTS})


def external_model(folder, **entries):
    model = shifting_model()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return save(model, folder / "m.onnx")


def test_external_weights_are_read_at_their_offset(tmp_path):
    (tmp_path / "w.bin").write_bytes(b"abc" + WEIGHTS.tobytes())
    with Pipeline(external_model(tmp_path, location="w.bin", offset=3)) as pipeline:
        np.testing.assert_array_equal(pipeline.run(np.ones((1, 100), "float32"))[0][0], WEIGHTS + 1)
    with pytest.raises(KernqError, match="expected 400 bytes at offset 4, got a file of 403"):
        Pipeline(external_model(tmp_path, location="w.bin", offset=4))


def test_external_weights_stay_in_the_models_folder(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    outside = tmp_path / "model.bin"
    outside.write_bytes(WEIGHTS.tobytes())
    (folder / "link").symlink_to(outside)
    for location in ("../model.bin", "../missing", outside, "link", ""):
        with pytest.raises(KernqError, match='initializer "w": .* leads outside'):
            Pipeline(external_model(folder, location=location))


def test_all_missing_ops_are_listed_with_their_nodes(tmp_path):
    nodes = [node("NonZero", "x", f"a{i}", name=f"find{i}") for i in range(3)]
    nodes += [node("Kernel", "x", "b"), node("Relu", "x", "y", domain="acme", name="own")]
    with pytest.raises(KernqError) as refusal:
        Pipeline(save(model_of(nodes, [port("x", "float32", [1])]), tmp_path / "m.onnx"))
    assert str(refusal.value).endswith(
        'unsupported ops: NonZero ("find0", "find1" and 1 more); Kernel (node 4); acme.Relu ("own")'
    )


def test_a_file_cut_short_is_refused_and_a_damaged_one_does_no_harm(tmp_path):
    nodes = [node("Conv", "x w", "a", pads=[1, 1]), node("Gather", "a i", "y", axis=2)]
    weights = {"w": np.ones((2, 1, 3), "float32"), "i": np.array([1, 2])}
    whole = model_of(nodes, [port("x", "float32", [1, 1, 4])], weights).SerializeToString()
    path = tmp_path / "m.onnx"
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(KernqError, match="m.onnx: expected an"):
            Pipeline(path)
        for flip in (1, 4, 0x80):
            path.write_bytes(whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :])
            with contextlib.suppress(KernqError), Pipeline(path) as pipeline:
                pipeline.run(np.ones((1, 1, 4), "float32"))


def test_old_opsets_keep_their_meaning(tmp_path):
    nodes = [node("Unsqueeze", "x", "a", axes=[0]), node("Softmax", "a", "y")]
    path = save(model_of(nodes, [port("x", "float32", [2, 2])], opset=11), tmp_path / "m.onnx")
    with Pipeline(path) as pipeline:
        assert pipeline.run(np.ones((2, 2), "float32"))[0].tolist() == [[[0.25] * 2] * 2]


def test_a_model_is_a_workload_for_bench(running):
    path = save(shifting_model(), running.scratch / "shift.onnx")
    options = ["--jobs", 100, "--tolerance", 0, "--connect", running.endpoint]
    report = running.json("bench", path, *options)
    assert (report["workload"], report["jobs"]) == ("shift", 100) and report["recomputed"] > 0


def test_options_give_a_model_its_maximum_padding_and_state(running):
    nodes = [node("ReduceSum", "x:0 axes", "sum"), node("Add", "sum total", "next")]
    nodes += [node("Shape", "x:0", "shape"), node("Neg", "next", "y")]
    ports = [port("x:0", "int64", ["batch", "n"]), port("total", "int64", ["batch", 1])]
    model = model_of(nodes, ports, {"axes": np.array([1])}, "y shape next")
    path = save(model, running.scratch / "tally.onnx")
    assert "add it with --dim n=N" in running.error("pipeline", "add", path)
    assert "INPUT=OUTPUT" in running.error(
        "pipeline", "add", path, "--dim", "n=8", "--state", "a=b"
    )
    assert "divisor" in running.error("pipeline", "add", path, "--dim", "n=8", "--pad", "n=3")
    running.cli("pipeline", "add", path, "--dim", "n=8", "--pad", "n=4", "--state", "total=next")
    jobs = [job({"x_0": np.ones((1, n), "int64")}, stream="s") for n in (3, 5)]
    outputs = [outputs_of(result) for result in running.wire.run("tally", jobs)]
    assert [each["y"].item() for each in outputs] == [-3, -8]
    assert [each["shape"][1] for each in outputs] == [4, 8]
    assert running.json("replay")["identical"] == 2


def test_a_model_runs_by_its_path_and_inside_a_repeat(running):
    save(shifting_model(), running.scratch / "m.onnx")
    zeros = f"x={running.save(np.zeros((1, 100), 'float32'))}"
    running.cli("run", "m.onnx", zeros, "--out", "once")
    inner = {"op": "Model", "in": ["a"], "out": ["b"]}
    inner["attrs"] = {"source": str(running.scratch / "m.onnx")}
    attrs = {"times": 3, "carry": ["a"], "next": ["b"], "steps": [inner]}
    steps = [{"op": "Repeat", "in": ["x"], "out": ["y"], "attrs": attrs}]
    inputs = {"x": {"dtype": "float32", "shape": [1, 100]}}
    running.add({"name": "thrice", "inputs": inputs, "steps": steps, "outputs": ["y"]})
    running.cli("run", "thrice", zeros, "--out", "thrice")
    np.testing.assert_array_equal(np.load(running.scratch / "once/y.npy")[0], WEIGHTS)
    np.testing.assert_array_equal(np.load(running.scratch / "thrice/y.npy")[0], 3 * WEIGHTS)


@pytest.mark.parametrize("name", ["RGB.png", "L.png", "P.png", "RGB.jpg", "L.jpg"])
def test_a_picture_becomes_its_pixels(running, name):
    path = running.scratch / name
    ramps = np.indices((20, 30, 3)).sum(0).astype("uint8") * 4
    Image.fromarray(ramps).convert(path.stem).save(path)
    inputs = {"x": {"dtype": "uint8", "shape": [20, 30, 3]}}
    running.add({"name": "echo", "inputs": inputs, "steps": [], "outputs": ["x"]})
    running.cli("run", "echo", f"x={name}", "--out", "out")
    expected = np.asarray(Image.open(path).convert("RGB"), float)
    tolerance = 2 if path.suffix == ".jpg" else 0
    np.testing.assert_allclose(np.load(running.scratch / "out/x.npy"), expected, atol=tolerance)
    path.write_bytes(path.read_bytes()[:-30])
    assert f"{name}: cannot read this" in running.error("run", "echo", f"x={name}")
