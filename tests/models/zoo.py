"""Well-known networks with seeded weights, exported from PyTorch.

Usage: zoo.py export|check|time FOLDER [MODEL...]

export  writes each model in float32, with both of PyTorch's exporters, and in float16
check   compares those files with ONNX Runtime, and each job alone with the same job in batches
time    compares the float16 files with PyTorch under CUDA Graphs, at batch 1 and 64
"""

import itertools
import multiprocessing
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch
from executor import Pipeline

MODELS = ("resnet18", "resnet50", "vit_b_16", "bert", "whisper")
VARIANTS = (("float32", "dynamo"), ("float32", "torchscript"), ("float16", "dynamo"))
TOKENS = 128


class Export(NamedTuple):
    folder: Path
    model: str
    dtype: str
    exporter: str

    def path(self, suffix: str = "onnx") -> Path:
        return self.folder / f"{self.model}-{self.dtype}-{self.exporter}.{suffix}"


class Encoder(torch.nn.Module):
    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.inner(*inputs).last_hidden_state


def construct(model: str) -> torch.nn.Module:
    if model == "bert":
        from transformers import BertConfig, BertModel

        return Encoder(BertModel(BertConfig(), add_pooling_layer=False))
    if model == "whisper":
        from transformers.models.whisper.modeling_whisper import WhisperConfig, WhisperEncoder

        return Encoder(WhisperEncoder(WhisperConfig()))
    import torchvision

    return torchvision.models.get_model(model)


def network(model: str, dtype: str) -> torch.nn.Module:
    """Fresh weights hold zeros, which would hide a lost bias, and equal tensors, which merge."""
    torch.manual_seed(0)
    module = construct(model).eval().requires_grad_(False)
    for tensor in module.state_dict().values():
        if tensor.is_floating_point() and (tensor.ndim == 1 or not tensor.any()):
            tensor += 0.02 * torch.randn_like(tensor)
    return module.to(getattr(torch, dtype))


def sample(model: str, dtype: str) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    if model == "bert":
        mask = np.arange(TOKENS)[None] < TOKENS - 9
        return [random.integers(0, 30000, (1, TOKENS)), mask.astype(np.int64)]
    shape = (1, 80, 3000) if model == "whisper" else (1, 3, 224, 224)
    return [random.standard_normal(shape).astype(np.float16).astype(dtype)]


def export(item: Export) -> str:
    torch.set_num_threads(2)
    module = network(item.model, item.dtype)
    inputs = tuple(map(torch.from_numpy, sample(item.model, item.dtype)))
    uses_dynamo = item.exporter == "dynamo"
    torch.backends.mha.set_fastpath_enabled(False)
    torch.onnx.export(module, inputs, item.path(), dynamo=uses_dynamo, verbose=False)
    return "exported"


def check(item: Export) -> str:
    """ONNX Runtime always gets the float32 file."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    session = onnxruntime.InferenceSession(item._replace(dtype="float32").path(), options)
    names = [port.name for port in session.get_inputs()]
    expected = session.run(None, dict(zip(names, sample(item.model, "float32"), strict=True)))[0]
    job = sample(item.model, item.dtype)
    with Pipeline(item.path()) as pipeline:
        error = np.abs(pipeline.run(*job)[0] - expected).max()
        largest = np.abs(expected).max()
        summary = f"largest output {largest:.3g}, largest error {error:.2g}"
        if not error <= (1e-4 if item.dtype == "float32" else 1e-2 * largest):
            raise AssertionError(summary)
        pipeline.check_batch_invariance(job, (2, 7, 32, 64))
    return f"{summary}, same bits in any batch"


def attempt(action: Callable[[Export], str], item: Export) -> bool:
    try:
        print(item.path().stem, action(item), flush=True)
    except Exception:
        print(item.path().stem, "FAILED", traceback.format_exc()[-1000:], flush=True)
        return False
    return True


class Timing(NamedTuple):
    total_us: float  # from inputs in ordinary memory to outputs there
    device_us: float  # from inputs on the GPU to outputs in pinned memory


def measure(run: Callable[[], float]) -> Timing:
    """Medians, after a warm-up. `run` returns the device's time."""
    totals, devices = [], []
    for _ in range(30):
        start = time.perf_counter()
        devices.append(run())
        totals.append((time.perf_counter() - start) * 1e6)
    return Timing(statistics.median(totals[5:]), statistics.median(devices[5:]))


def time_kernq(item: Export, count: int) -> Timing:
    with Pipeline(item.path()) as pipeline:
        batch = pipeline.batch([sample(item.model, item.dtype)] * count)
        return measure(lambda: batch.run() / 1000)


@torch.inference_mode()
def time_pytorch(module: torch.nn.Module, job: list[np.ndarray], count: int) -> Timing:
    arrays = [np.repeat(x, count, axis=0) for x in job]
    staged = [torch.from_numpy(x).pin_memory() for x in arrays]
    inputs = [x.cuda() for x in staged]

    def forward() -> torch.Tensor:
        fast = (x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs)
        return module(*fast)

    for _ in range(3):
        forward()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = forward()
    landed = output.cpu().pin_memory()
    result = landed.numpy().copy()
    started, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def run() -> float:
        for array, pinned, resident in zip(arrays, staged, inputs, strict=True):
            np.copyto(pinned.numpy(), array)
            resident.copy_(pinned, non_blocking=True)
        started.record()
        graph.replay()
        landed.copy_(output, non_blocking=True)
        ended.record()
        ended.synchronize()
        np.copyto(result, landed.numpy())
        return started.elapsed_time(ended) * 1000

    return measure(run)


def compare_speed(folder: Path, models: tuple[str, ...]) -> None:
    torch.backends.cudnn.benchmark = True
    ratios = []
    print("model     batch    total µs: kernq PyTorch ratio   device µs: kernq PyTorch ratio")
    for model in models:
        module = network(model, "float16").cuda().to(memory_format=torch.channels_last)
        for count in (1, 64):
            ours = time_kernq(Export(folder, model, "float16", "dynamo"), count)
            theirs = time_pytorch(module, sample(model, "float16"), count)
            ratios.append(np.divide(ours, theirs))
            cells = (f"{a:18.0f} {b:7.0f} {a / b:5.2f}" for a, b in zip(ours, theirs, strict=True))
            print(f"{model:9} {count:5}", *cells, flush=True)
    print("geometric means", np.exp(np.log(ratios).mean(0)).round(2))


def main(action: str, folder: str, *chosen: str) -> int:
    models = chosen or MODELS
    if action == "time":
        compare_speed(Path(folder), models)
        return 0
    Path(folder).mkdir(exist_ok=True)
    items = [Export(Path(folder), model, *variant) for model in models for variant in VARIANTS]
    actions = itertools.repeat({"export": export, "check": check}[action])
    with ProcessPoolExecutor(len(items), multiprocessing.get_context("spawn")) as pool:
        return 0 if all(list(pool.map(attempt, actions, items))) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
