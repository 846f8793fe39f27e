"""Python processes that start side by side, forked from one that has imported PyTorch."""

import contextlib
import multiprocessing
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from suite.setup import Failed

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["__main__", "peers.runner", "celery.apps.worker"])


def replies(pipes: list[Connection]) -> list[Any]:
    try:
        return [pipe.recv() for pipe in pipes]
    except EOFError:
        raise Failed("one of its processes ended; see standard error") from None


@contextlib.contextmanager
def start_crew(
    count: int, target: Callable[..., None], *arguments: object
) -> Iterator[list[Connection]]:
    """Each runs `target(pipe, index, *arguments)`, which sends something once it is ready."""
    with contextlib.ExitStack() as endings, contextlib.ExitStack() as kills:
        pipes = []
        for index in range(count):
            ours, theirs = _context.Pipe()
            process = _context.Process(target=target, args=(theirs, index, *arguments))
            process.start()
            theirs.close()
            kills.callback(process.kill)
            endings.callback(process.join)
            pipes.append(endings.enter_context(ours))
        replies(pipes)
        yield pipes
