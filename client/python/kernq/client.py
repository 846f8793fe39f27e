"""The blocking client."""

import itertools
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Self, Unpack

from . import command, errors
from .arrays import Inputs, Output
from .connection import (
    Address,
    Connection,
    Options,
    cancelling,
    fetching,
    job_fields,
    one_job,
    only,
    to_ms,
)
from .results import Answers, Result
from .streams import Stream
from .window import Progress, Source, Window

PathLike = str | os.PathLike[str]


class Job(Future[Result]):
    """A job that is on disk, and the future of its result."""

    def __init__(self, connection: Connection, job_id: int) -> None:
        super().__init__()
        self.id = job_id
        self._connection = connection
        self.set_running_or_notify_cancel()
        connection.start(fetching(job_id, None)).add_done_callback(self._settle)

    def _settle(self, call: Future[Answers]) -> None:
        try:
            result = only(call.result(), check=True)
        except Exception as error:
            self.set_exception(error)
        else:
            self.set_result(result)

    def result(self, timeout: float | None = None) -> Result:
        if not self.done():
            self._connection.check_process()
        return super().result(timeout)

    def cancel(self) -> bool:
        """Cancels it in the queue, unless it is final. `result` then raises JobCancelled."""
        self._connection.check_process()
        return self._connection.ask(cancelling(self.id), check=False).status == "cancelled"

    def output(self, name: str) -> Output:
        """That output, as an input of a later job."""
        return Output(self.id, name)


class Client:
    """A connection to a broker, for any number of threads. After a fork it connects afresh.

    The broker is at the first of `endpoint`, the socket in `dir`, $KERNQ_ENDPOINT and the socket in
    the default folder. TCP needs `key_file` or $KERNQ_KEY. A call waits `connect_timeout` seconds
    for the first connection, and `patience` for a broker that went away. With `chained`, calls are
    accepted in order, and none after one that was refused.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        dir: PathLike | None = None,
        key_file: PathLike | None = None,
        insecure: bool = False,
        connect_timeout: float | None = None,
        patience: float | None = None,
        chained: bool = False,
    ) -> None:
        self._address = Address(
            endpoint,
            None if dir is None else os.path.abspath(dir),
            None if key_file is None else os.path.abspath(key_file),
            insecure,
            0 if connect_timeout is None else to_ms("connect_timeout", connect_timeout),
            0 if patience is None else to_ms("patience", patience),
            chained,
        )
        self._latest = Connection(self._address)
        self._is_closed = False
        self.endpoint = self._latest.endpoint

    def _connection(self) -> Connection:
        if self._is_closed:
            raise errors.Closed("the client is closed")
        if self._latest.pid != os.getpid():
            self._latest = Connection(self._address._replace(endpoint=self.endpoint))
        return self._latest

    def close(self) -> None:
        """Calls that still wait raise Closed. Jobs that were accepted still run."""
        self._is_closed = True
        self._latest.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(
        self, pipeline: str, inputs: Inputs | None = None, **options: Unpack[Options]
    ) -> Result:
        """Runs one job to its end, and raises unless it is done."""
        return self._connection().ask(one_job(pipeline, inputs, options, wait=True), check=True)

    def submit(
        self, pipeline: str, inputs: Inputs | None = None, **options: Unpack[Options]
    ) -> Job:
        """Returns once the job is on disk."""
        connection = self._connection()
        accepted = connection.ask(one_job(pipeline, inputs, options, wait=False), check=False)
        return Job(connection, accepted.id)

    def map(
        self,
        pipeline: str,
        inputs: Source,
        *,
        window: int | None = None,
        progress: Progress = False,
        check: bool = True,
        **options: Unpack[Options],
    ) -> Iterator[Result]:
        """Runs many jobs as it is read, and gives their results in order.

        `inputs` is an iterable with a dict for each job, or one dict whose arrays have a row for
        each. At most `window` jobs are sent and unread. `progress` is True for a line on standard
        error, or is called with each number of jobs read. Unless `check` is false, the first job
        that is not done raises.
        """
        calls = Window(self._connection(), inputs, job_fields(pipeline, options), window, progress)
        return itertools.chain.from_iterable(call.result().results(check) for call in calls)

    def result(self, job_id: int, *, timeout: float | None = None, check: bool = True) -> Result:
        """Waits for any job, however old. With `check` false, gives it as it then stands."""
        return self._connection().ask(fetching(job_id, timeout), check=check)

    def cancel(self, job_id: int) -> Result:
        """Gives the job as it stands afterwards; one that was final keeps its outcome."""
        return self._connection().ask(cancelling(job_id), check=False)

    def stream(self, pipeline: str, name: str) -> Stream:
        return Stream(self, pipeline, name)

    def add_pipeline(
        self,
        pipeline: PathLike | Mapping[str, Any],
        *,
        name: str | None = None,
        dims: Mapping[str, int] | None = None,
        activate: bool = True,
        options: Sequence[str] = (),
    ) -> str:
        """Adds a file, or a definition whose paths are absolute. Gives "NAME@VERSION".

        `options` go to `kernq pipeline add`.
        """
        flags = [*options, *(f"--dim={dim}={size}" for dim, size in (dims or {}).items())]
        flags += [f"--name={name}"] if name else []
        flags += [] if activate else ["--no-activate"]
        if isinstance(pipeline, Mapping):
            with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
                json.dump(dict(pipeline), file)
                file.flush()
                return self.add_pipeline(file.name, options=flags)
        added = self.command("pipeline", "add", os.path.abspath(pipeline), *flags)
        return f"{added['name']}@{added['version']}"

    def command(self, *arguments: object) -> Any:
        """Runs `kernq ARGUMENTS --json` against this broker, and gives what it prints."""
        address = self._address
        options = [f"--connect={self.endpoint}"]
        options += [f"--dir={address.dir}"] if address.dir else []
        options += [f"--key-file={address.key_file}"] if address.key_file else []
        options += ["--insecure"] if address.insecure else []
        return command.run(*options, *arguments)
