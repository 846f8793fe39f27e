"""The client for asyncio."""

from asyncio import wrap_future
from collections.abc import AsyncIterator
from typing import Self, Unpack

from .arrays import Inputs
from .client import Client
from .connection import Options, Question, cancelling, fetching, job_fields, one_job, only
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

    async def _ask(self, question: Question, *, check: bool) -> Result:
        return only(await wrap_future(self.client._connection().start(question)), check=check)

    async def run(
        self, pipeline: str, inputs: Inputs | None = None, **options: Unpack[Options]
    ) -> Result:
        return await self._ask(one_job(pipeline, inputs, options, wait=True), check=True)

    async def submit(
        self, pipeline: str, inputs: Inputs | None = None, **options: Unpack[Options]
    ) -> int:
        """Gives the job's id, once it is on disk."""
        return (await self._ask(one_job(pipeline, inputs, options, wait=False), check=False)).id

    async def result(
        self, job_id: int, *, timeout: float | None = None, check: bool = True
    ) -> Result:
        return await self._ask(fetching(job_id, timeout), check=check)

    async def cancel(self, job_id: int) -> Result:
        return await self._ask(cancelling(job_id), check=False)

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
