from collections.abc import Callable, Mapping
from typing import Any, NewType

Connection = NewType("Connection", object)
Answers = NewType("Answers", object)

VERSION: str

def open(
    endpoint: str | None,
    dir: str | None,
    key_file: str | None,
    insecure: bool,
    connect_ms: int,
    patience_ms: int,
    chained: bool,
    /,
) -> tuple[Connection, str]:
    """Gives the endpoint too."""

def close(connection: Connection, /) -> None: ...
def start_jobs(
    connection: Connection,
    tag: object,
    wants_outcome: bool,
    rows: list[Mapping[str, Any]],
    stacked: int,
    options: dict[str, Any],
    to_array: Callable[[str, Any], object],
    /,
) -> Answers | None:
    """Runs or submits. If `stacked` is not 0, the one row has that many jobs on its first axis.

    Without a tag it waits, and gives the answers. With one, `collect` gives them.
    """

def start_ids(
    connection: Connection, tag: object, wants_outcome: bool, ids: list[int], wait_ms: int, /
) -> Answers | None:
    """Likewise fetches or cancels at least one job."""

def collect(connection: Connection, /) -> tuple[Any, Answers] | None:
    """Waits for a finished call and gives its tag too. None once it is closed and none is left."""

def has_problem(answers: Answers, /) -> bool:
    """Whether any job is not done."""

def outcome(
    answers: Answers, index: int, /
) -> tuple[int, str, int, int, str | None, int, str | None, str | None]:
    """Raises if the call failed for that job."""

def outputs(
    answers: Answers, first: int, count: int, /
) -> list[tuple[str, str, tuple[int, ...], bytearray]] | None:
    """Each output's name, dtype, shape and stacked bytes. None if the jobs' shapes differ."""
