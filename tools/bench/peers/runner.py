"""Runs batches through a PyTorch model; on a GPU, by replaying a CUDA Graph for each power of 2."""

import functools
from collections.abc import Callable

import numpy
import torch
from safetensors.torch import load_file
from torch import Tensor

from peers.model_spec import Model, ModelSpec
from peers.models import MODELS
from suite.works import Array

Forward = Callable[[Tensor], Tensor]


class Graphs:
    """Each graph holds the copies from and to pinned memory too, so a batch is one launch."""

    def __init__(self, forward: Forward, spec: ModelSpec) -> None:
        work = spec.work
        shape = (work.shape[0] + work.output_length,) if work.streams else work.shape
        sizes = [1 << power for power in range((spec.batch - 1).bit_length() + 1)]
        dtype = getattr(torch, work.dtype)
        self.inputs = torch.zeros(sizes[-1], *shape, dtype=dtype, pin_memory=True)
        self.outputs = torch.zeros(sizes[-1], work.output_length, pin_memory=True)
        self.staged: Array = self.inputs.numpy()
        self.landed: Array = self.outputs.numpy()
        self.stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        torch.cuda.set_stream(self.stream)
        self.graphs = [self._capture(forward, size) for size in sizes]

    def _capture(self, forward: Forward, size: int) -> torch.cuda.CUDAGraph:
        def launch() -> None:
            outputs = forward(self.inputs[:size].cuda(non_blocking=True))
            self.outputs[:size].copy_(outputs.reshape(size, -1), non_blocking=True)

        launch()  # libraries make their plans outside a capture
        self.stream.synchronize()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        launch()
        graph.capture_end()
        return graph

    def __call__(self, rows: Array) -> Array:
        count = len(rows)
        self.staged[:count] = rows
        self.graphs[(count - 1).bit_length()].replay()
        self.stream.synchronize()
        return self.landed[:count]


def _run_on_cpu(forward: Forward, rows: Array) -> Array:
    outputs: Array = forward(torch.from_numpy(numpy.array(rows))).reshape(len(rows), -1).numpy()
    return outputs


def load_model(spec: ModelSpec) -> Model:
    torch.set_num_threads(1)  # the workers are processes
    weights = {
        name: tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor
        for name, tensor in load_file(spec.weights, device=spec.device).items()
    }
    model = MODELS[spec.work.name]
    if spec.device == "cpu":  # where float16 is slow
        widened = {name: tensor.float() for name, tensor in weights.items()}
        return functools.partial(_run_on_cpu, functools.partial(model, widened))
    torch.cuda.set_device(spec.device)
    return Graphs(functools.partial(model, weights), spec)
