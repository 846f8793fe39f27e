"""What a worker process needs to load a model. The harness itself never imports PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass

from suite.setup import Setup, require_modules
from suite.works import Array, Work

Model = Callable[[Array], Array]
"""From a row for each job to a flat row for each, which lasts until the next call."""


@dataclass(frozen=True)
class ModelSpec:
    work: Work
    weights: str
    device: str
    batch: int  # the most jobs in one call

    def load(self) -> Model:
        from peers.runner import load_model

        return load_model(self)


def model_spec(setup: Setup, work: Work, batch: int) -> ModelSpec:
    require_modules("torch", "safetensors")
    return ModelSpec(work, str(work.weights(setup)), setup.device, batch)
