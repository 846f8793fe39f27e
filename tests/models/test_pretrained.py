"""The examples that download a model, on real photographs and sentences."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from executor import Pipeline
from harness import EXAMPLES
from wire import job, outputs_of

Image = pytest.importorskip("PIL.Image")
PHOTOS = Path(pytest.importorskip("skimage").__file__).parent / "data"
Tokenizer = pytest.importorskip("tokenizers").Tokenizer

# ImageNet's numbers for cats, espresso, and things on a launch pad.
SUBJECTS = {"chelsea.png": {281, 282, 285}, "coffee.png": {967}, "rocket.jpg": {540, 657, 744, 812}}
SENTENCES = [
    "The cat sleeps on the sofa.",
    "A kitten is napping on the couch.",
    "Interest rates rose again in March, and the markets fell for a third week running.",
]


def fetch(factory, model, pipeline):
    folder = factory.mktemp(model)
    script = [sys.executable, EXAMPLES / f"fetch_{model}.py", folder]
    process = subprocess.run(script, stderr=subprocess.PIPE, text=True)
    if process.returncode and "huggingface_hub" in process.stderr:
        pytest.skip(f"cannot download {model}: {process.stderr.splitlines()[-1]}")
    assert process.returncode == 0, process.stderr
    shutil.copy(EXAMPLES / pipeline, folder)
    return folder


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return fetch(tmp_path_factory, "resnet18", "classify.json")


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    return fetch(tmp_path_factory, "minilm", "embed.json")


def tokens_of(minilm):
    tokenizer = Tokenizer.from_file(str(minilm / "minilm-tokenizer.json")).compile()
    return [np.trim_zeros(np.array(tokenizer.encode(text).ids)) for text in SENTENCES]


def encode(minilm, tokens):
    inputs = [tokens[None], np.ones_like(tokens)[None], np.zeros_like(tokens)[None]]
    session = onnxruntime.InferenceSession(minilm / "minilm.onnx")
    names = [port.name for port in session.get_inputs()]
    return inputs, session.run(None, dict(zip(names, inputs, strict=True)))[0]


def assert_matches(actual, expected):
    error = np.abs(actual - expected).max()
    print(f"largest error {error:.2g}")
    assert error <= 1e-4


@pytest.mark.parametrize("photo", SUBJECTS)
def test_resnet_matches_onnx_runtime(resnet, photo):
    pixels = np.asarray(Image.open(PHOTOS / photo).convert("RGB").resize((224, 224)))
    image = ((pixels - 115.0) / 58).transpose(2, 0, 1)[None].astype("float32")
    expected = onnxruntime.InferenceSession(resnet / "resnet18.onnx").run(None, {"image": image})
    with Pipeline(resnet / "resnet18.onnx") as pipeline:
        assert_matches(pipeline.run(image)[0], expected[0])
        pipeline.check_batch_invariance([image], [2])


def test_minilm_matches_onnx_runtime(minilm):
    with Pipeline(minilm / "minilm.onnx", {"sequence_length": 512}) as pipeline:
        for tokens in tokens_of(minilm):
            inputs, expected = encode(minilm, tokens)
            assert_matches(pipeline.run(*inputs)[0], expected)
            pipeline.check_batch_invariance(inputs, [7])


def test_classify_names_what_a_photo_shows(resnet, running):
    running.cli("pipeline", "add", resnet / "classify.json")
    for photo, classes in SUBJECTS.items():
        running.cli("run", "classify", f"photo={PHOTOS / photo}", "--out", "out")
        assert np.load(running.scratch / "out/classes.npy")[0, 0] in classes
    assert running.json("replay")["identical"] == len(SUBJECTS)


def test_embed_is_the_mean_of_the_tokens_whatever_the_padding(minilm, running):
    running.cli("pipeline", "add", minilm / "embed.json")
    sentences = tokens_of(minilm)
    results = running.wire.run("embed", [job({"tokens": tokens}) for tokens in sentences])
    embeddings = [outputs_of(result)["embedding"] for result in results]
    for tokens, embedding in zip(sentences, embeddings, strict=True):
        mean = encode(minilm, tokens)[1][0].mean(0)
        assert_matches(embedding, mean / np.linalg.norm(mean))
    assert embeddings[0] @ embeddings[1] > 0.5 > embeddings[0] @ embeddings[2]
    padded = np.pad(sentences[0], (0, -len(sentences[0]) % 16))
    assert (
        running.wire.run("embed", [job({"tokens": padded})])[0]["outputs"] == results[0]["outputs"]
    )
