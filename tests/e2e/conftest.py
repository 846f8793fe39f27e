import tempfile

import pytest
from harness import DEVICE, PLUGIN, Queue
from links import free_endpoint


@pytest.fixture
def folder():
    """A queue with nothing running. Its path is short, as a socket's must be."""
    with tempfile.TemporaryDirectory(prefix="kq-", dir="/tmp") as scratch:
        queue = Queue(scratch)
        yield queue
        queue.close()


@pytest.fixture
def broker(folder):
    """A queue with a broker and no worker."""
    folder.start_broker()
    return folder


@pytest.fixture
def queue(broker):
    """A queue with a broker and one ready worker, `queue.worker`."""
    broker.worker = broker.start_worker()
    return broker


@pytest.fixture
def served(folder):
    """A queue with no worker, whose broker also listens on the loopback endpoint `served.tcp`."""
    folder.tcp = free_endpoint()
    folder.start_broker("--listen", folder.tcp, "--heartbeat-ms", 200)
    return folder


@pytest.fixture
def gpu():
    if DEVICE == "cpu":
        pytest.skip("needs a GPU: set KERNQ_TEST_DEVICE=cuda:0")
    return DEVICE


@pytest.fixture
def plugin():
    if not PLUGIN.exists():
        pytest.skip(f"needs the test plugin at {PLUGIN}")
    return PLUGIN
