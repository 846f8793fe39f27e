import sys
import tempfile
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "e2e"))


@pytest.fixture
def running():
    """A queue with a broker and a worker."""
    from harness import Queue

    with tempfile.TemporaryDirectory(prefix="kq-", dir="/tmp") as scratch:
        queue = Queue(scratch)
        try:
            queue.start_broker()
            queue.start_worker()
            yield queue
        finally:
            queue.close()
