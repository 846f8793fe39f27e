"""The client for asyncio."""

from asyncio import wrap_future
from collections.abc import AsyncIterator
from typing import Self, Unpack

from .arrays import Inputs
from .client import Client
from .connection import Options, job_fields, only
from .results import Result
from .window import Progress, Source, Window


class AsyncClient:
    """The calls of `client`, or of a default Client, as coroutines for any event loop.

    Cancelling a task ends its wait, and not its job.
    """

    def __init__(self, client: Client | None = None) -> None:
        self.client = client or Client()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.client.close()

    async def run(
        self, pipeline: str, inputs: Inputs | None = None, **options: Unpack[Options]
    ) -> Result:
        call = self.client._send(pipeline, inputs, options, wait=True)
        return only(await wrap_future(call), check=True)

    async def submit(
        self, pipeline: str, inputs: Inputs | None = None, **options: Unpack[Options]
    ) -> int:
        """Gives the job's id, once it is on disk."""
        call = self.client._send(pipeline, inputs, options, wait=False)
        return only(await wrap_future(call), check=False).id

    async def result(
        self, job_id: int, *, timeout: float | None = None, check: bool = True
    ) -> Result:
        call = self.client._connection().fetch(job_id, timeout)
        return only(await wrap_future(call), check=check)

    async def cancel(self, job_id: int) -> Result:
        return only(await wrap_future(self.client._connection().cancel(job_id)), check=False)

    async def map(
        self,
        pipeline: str,
        inputs: Source,
        *,
        window: int | None = None,
        progress: Progress = False,
        check: bool = True,
        **options: Unpack[Options],
    ) -> AsyncIterator[Result]:
        fields = job_fields(pipeline, options)
        for call in Window(self.client._connection(), inputs, fields, window, progress):
            for result in (await wrap_future(call)).results(check):
                yield result
