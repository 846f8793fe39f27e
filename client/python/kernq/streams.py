"""A stream's jobs and its state."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy

from .arrays import Array, Inputs, to_array
from .connection import Options
from .results import Result
from .window import Source

if TYPE_CHECKING:
    from .client import Client, Job


class Stream:
    """Its jobs run in the order of the calls, and each moves its state once."""

    def __init__(self, client: "Client", pipeline: str, name: str) -> None:
        self.client = client
        self.pipeline = pipeline
        self.name = name

    def _within(self, options: Options) -> Options:
        return {**options, "stream": self.name}

    def _command(self, verb: str, *arguments: str, options: tuple[str, ...] = ()) -> Any:
        pipeline = self.pipeline.partition("@")[0]
        return self.client.command("streams", verb, *options, "--", pipeline, self.name, *arguments)

    def run(self, inputs: Inputs | None = None, **options: Unpack[Options]) -> Result:
        return self.client.run(self.pipeline, inputs, **self._within(options))

    def submit(self, inputs: Inputs | None = None, **options: Unpack[Options]) -> "Job":
        return self.client.submit(self.pipeline, inputs, **self._within(options))

    def map(
        self, inputs: Source, *, window: int | None = None, **options: Unpack[Options]
    ) -> Iterator[Result]:
        return self.client.map(self.pipeline, inputs, window=window, **self._within(options))

    def state(self) -> dict[str, Array]:
        """Empty while the stream is at its initial state."""
        with tempfile.TemporaryDirectory() as folder:
            self._command("get", options=(f"--out={folder}",))
            return {path.stem: numpy.load(path) for path in Path(folder).glob("*.npy")}

    def set_state(self, state: Inputs) -> None:
        with tempfile.TemporaryDirectory() as folder:
            paths = {name: f"{folder}/{number}.npy" for number, name in enumerate(state)}
            for name, path in paths.items():
                numpy.save(path, to_array(name, state[name]))
            self._command("set", *(f"{name}={path}" for name, path in paths.items()))

    def reset(self) -> None:
        self._command("reset")

    def close(self) -> None:
        """Has the broker forget the stream, which must have no unfinished jobs."""
        self._command("close")
