"""A class for each way in which a call can fail, and for each outcome of a job but done."""


class Error(Exception):
    in_doubt: bool = False
    """The call may have taken effect. If false, it changed nothing and is safe to repeat."""
    index: int | None = None
    """The place among the inputs of the job at fault."""
    job_id: int | None = None
    """The job, if it is known to be accepted."""


class Invalid(Error, ValueError):
    """The input is wrong."""


class NotFound(Error, LookupError):
    """No such pipeline, job or stream."""


class Conflict(Error):
    """It contradicts something recorded, such as the job of the same key."""


class TooLarge(Error, ValueError):
    """It is past one of the broker's limits."""


class Full(Error):
    """The queue had no room for as long as the call could wait."""


class Denied(Error, PermissionError):
    """The user or the key is not allowed to."""


class Unavailable(Error):
    """Something that it needs was missing for as long as the call could wait."""


class Corrupt(Error):
    """Stored data is damaged."""


class IOFailure(Error, OSError):
    """A system call failed, here or in the broker."""


class NoBroker(Error, ConnectionError):
    """Nothing listens at the endpoint."""


class Timeout(Error, TimeoutError):
    """The time was up. A job that was accepted still runs."""


class Closed(Error):
    """The client was closed first."""


class JobError(Error):
    """The call worked, and the job has no outputs."""


class JobFailed(JobError):
    """Its attempts failed; the message has their causes."""


class JobCancelled(JobError):
    """Somebody cancelled it."""


class JobExpired(JobError):
    """It had not started by its deadline."""


class JobMissing(JobError, LookupError):
    """It was pruned or erased, or there never was such a job."""


BY_CODE: dict[str, type[Error]] = {
    "invalid": Invalid,
    "not_found": NotFound,
    "conflict": Conflict,
    "too_large": TooLarge,
    "full": Full,
    "denied": Denied,
    "unavailable": Unavailable,
    "corrupt": Corrupt,
    "io": IOFailure,
    "no_broker": NoBroker,
    "timeout": Timeout,
    "closed": Closed,
}

BY_STATUS: dict[str, type[Error]] = {
    "queued": Timeout,
    "running": Timeout,
    "failed": JobFailed,
    "cancelled": JobCancelled,
    "expired": JobExpired,
    "unknown": JobMissing,
    "pruned": JobMissing,
    "erased": JobMissing,
}


def from_library(code: str, message: str, index: int, in_doubt: bool, job_id: int) -> Error:
    """The extension calls this with a kernq_error."""
    error = BY_CODE[code](message)
    error.in_doubt = in_doubt
    error.index = index if index >= 0 else None
    error.job_id = job_id or None
    return error
