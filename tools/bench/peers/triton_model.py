"""The model.py of triton_server.py's model, which Triton's Python backend loads."""

import os
import pickle
import sys
from pathlib import Path
from typing import Any

import numpy
import torch
import triton_python_backend_utils as backend
from torch.utils.dlpack import to_dlpack


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        sys.path[:0] = os.environ["PYTHONPATH"].split(os.pathsep)  # the backend ignores it
        spec = pickle.loads(Path(arguments["model_repository"], "spec.pickle").read_bytes())
        self.model = spec.load()

    def execute(self, requests: list[Any]) -> list[Any]:
        """Through DLPack, since the backend's own conversions give wrong data under NumPy 2."""
        inputs = [numpy.from_dlpack(request.inputs()[0]) for request in requests]
        outputs = torch.tensor(self.model(numpy.concatenate(inputs))).split(1)
        tensors = (backend.Tensor.from_dlpack("y", to_dlpack(row)) for row in outputs)
        return [backend.InferenceResponse([tensor]) for tensor in tensors]
