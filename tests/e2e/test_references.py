"""The examples against the libraries that they imitate, where those are installed."""

import os
import wave
from pathlib import Path

import numpy
import pytest
from harness import EXAMPLES
from wire import job, outputs_of

RECORDINGS = Path(os.environ.get("KERNQ_TEST_RECORDINGS", "/usr/share/sounds/alsa"))


def test_score_matches_pytorch(queue):
    torch = pytest.importorskip("torch")
    weights = pytest.importorskip("safetensors.torch").load_file(EXAMPLES / "score.safetensors")
    inputs = torch.randn(2000, 256, generator=torch.Generator().manual_seed(1))
    hidden = torch.nn.functional.gelu(inputs @ weights["w1"] + weights["b1"])
    hidden = torch.nn.functional.gelu(hidden @ weights["w2"] + weights["b2"])
    expected = torch.softmax(hidden @ weights["w3"] + weights["b3"], 1).numpy()
    queue.add("score")
    results = queue.wire.run("score", [job({"x": x.numpy()}) for x in inputs])
    error = abs(numpy.stack([outputs_of(result)["y"] for result in results]) - expected).max()
    print(f"largest error {error:.2g}")
    assert error < 1e-5


def speech(path):
    resample = pytest.importorskip("scipy.signal").resample_poly
    with wave.open(str(path)) as file:
        samples = numpy.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
        return resample(samples, 16000, file.getframerate()).astype("float32")


def test_logmel_matches_whispers_feature_extractor_on_speech(queue):
    extractor = pytest.importorskip("transformers").WhisperFeatureExtractor()
    paths = sorted(RECORDINGS.glob("*_*.wav"))
    if not paths:
        pytest.skip(f"needs the recordings of alsa-utils in {RECORDINGS}")
    clips = [speech(path) for path in paths]
    clips.append(numpy.pad(clips[0], (0, 480_000 - len(clips[0]))))  # as Whisper itself pads
    queue.add("logmel")
    results = queue.wire.run("logmel", [job({"audio": clip}) for clip in clips])
    for clip, result in zip(clips, results, strict=True):
        expected = extractor(clip, sampling_rate=16000, padding="longest").input_features[0]
        error = abs(outputs_of(result)["mel"] - expected).max()
        print(f"largest error {error:.2g}")
        assert error < 1e-3
