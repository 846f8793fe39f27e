"""The Python client of kernq, a persistent GPU job queue.

with kernq.local() as queue:
    queue.add_pipeline(kernq.EXAMPLES / "option.json")
    print(queue.run("option", {"strike": 110})["price"])
"""

from ._native import VERSION as __version__
from .aio import AsyncClient
from .arrays import Output, bfloat16
from .client import Client, Job
from .command import EXAMPLES
from .connection import Options
from .errors import (
    Closed,
    Conflict,
    Corrupt,
    Denied,
    Error,
    Full,
    Invalid,
    IOFailure,
    JobCancelled,
    JobError,
    JobExpired,
    JobFailed,
    JobMissing,
    NoBroker,
    NotFound,
    Timeout,
    TooLarge,
    Unavailable,
)
from .launch import local
from .results import Result
from .streams import Stream

__all__ = [
    "EXAMPLES",
    "AsyncClient",
    "Client",
    "Closed",
    "Conflict",
    "Corrupt",
    "Denied",
    "Error",
    "Full",
    "IOFailure",
    "Invalid",
    "Job",
    "JobCancelled",
    "JobError",
    "JobExpired",
    "JobFailed",
    "JobMissing",
    "NoBroker",
    "NotFound",
    "Options",
    "Output",
    "Result",
    "Stream",
    "Timeout",
    "TooLarge",
    "Unavailable",
    "__version__",
    "bfloat16",
    "local",
]
