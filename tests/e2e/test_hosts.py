"""A broker, three workers and two producers, each on a host of its own, on a failing network."""

import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import network
import pytest
from harness import DEADLINE_S, kill, wait_until
from pipelines import TOTAL
from wire import outputs_of

STREAMS = 6
STEPS_PER_ROUND = 10
MAX_ROUNDS = 2000
PAUSE_S = 0.05

pytestmark = pytest.mark.skipif(
    not network.is_available(), reason="needs root, network namespaces, iproute2 and nftables"
)


class Cluster:
    def __init__(self, queue, hosts):
        self.queue = queue
        self.hosts = hosts
        self.hub = hosts.add_host()
        self.endpoint = f"tcp://{self.hub.address}:7447"
        queue.start_broker("--listen", self.endpoint, "--heartbeat-ms", 100, under=self.hub.under)
        queue.add(TOTAL)

    def join(self, name, role):
        host = self.hosts.add_host()
        host.name = name
        host.options = "--connect", self.endpoint, "--key-file", self.queue.create_key(name, role)
        if role == "worker":
            self.start_worker(host)
        return host

    def start_worker(self, host):
        host.worker = self.queue.start_worker(*host.options, "--quiet", under=host.under)

    def is_ready(self, host):
        return self.queue.worker_status(host.worker).get("state") == "ready"

    def await_progress(self):
        goal = self.queue.status()["jobs"]["done"] + 2 * STREAMS * STEPS_PER_ROUND
        wait_until(lambda: self.queue.status()["jobs"]["done"] >= goal)


@pytest.fixture
def cluster(folder):
    with network.Network() as hosts:
        yield Cluster(folder, hosts)
        folder.close()


def produce(queue, host, finished):
    """Each job adds 1 to its stream. No command is repeated, and none may fail."""
    path = queue.scratch / f"{host.name}.jsonl"
    lines = [{"inputs": {"x": 1}, "stream": f"s{number}"} for number in range(STREAMS)]
    path.write_text("\n".join(map(json.dumps, lines * STEPS_PER_ROUND)))
    rounds = 0
    while rounds < MAX_ROUNDS and not finished.wait(PAUSE_S):
        rounds += 1
        options = "--jsonl", path, "--group", rounds, *host.options
        process = queue.spawn("submit", "total", *options, under=host.under, stderr=subprocess.PIPE)
        error = process.communicate(timeout=DEADLINE_S)[1]
        assert process.returncode == 0, error
    return rounds


def disturb(cluster, workers, producers):
    queue, hub = cluster.queue, cluster.hub
    cluster.await_progress()

    for host in hub, *workers, *producers:
        host.lose(5)
    workers[2].throttle("2mbit")
    cluster.await_progress()
    queue.restart_broker()
    cluster.await_progress()
    for host in hub, *workers, *producers:
        host.heal()

    for worker in workers:  # each in turn is lost with its streams, and comes back
        wait_until(lambda host=worker: cluster.is_ready(host))
        hub.cut_off(worker)
        wait_until(lambda host=worker: not queue.worker_status(host.worker))
        cluster.await_progress()
        hub.heal()
        worker.heal()

    # The producers hear nothing while a worker and the broker crash.
    for producer in producers:
        producer.lose(100)
    time.sleep(0.3)
    kill(workers[0].worker)
    queue.restart_broker()
    for producer in producers:
        producer.heal()
    cluster.start_worker(workers[0])
    cluster.await_progress()
    wait_until(lambda: all(map(cluster.is_ready, workers)))


def test_nothing_is_lost_or_applied_twice(cluster):
    queue = cluster.queue
    workers = [cluster.join(f"gpu{number}", "worker") for number in range(3)]
    producers = [cluster.join(f"web{number}", "producer") for number in range(2)]
    finished = threading.Event()
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(produce, queue, host, finished) for host in producers]
        try:
            disturb(cluster, workers, producers)
        finally:
            finished.set()
    steps = [future.result() * STEPS_PER_ROUND for future in futures]

    total = sum(steps) * STREAMS
    wait_until(lambda: queue.status()["jobs"]["done"] >= total)
    assert sum(queue.status()["jobs"].values()) == total
    for host, count in zip(producers, steps, strict=True):
        for number in range(STREAMS):
            query = {"stream": f"@{host.name}/s{number}", "oldest_first": True, "limit": 65536}
            results = queue.wire.results(queue.wire.ask("jobs", ids_only=True, **query)["ids"])
            assert [outputs_of(result)["y"] for result in results] == list(range(1, count + 1))
    assert queue.json("replay")["identical"] == total


def test_a_request_whose_reply_is_lost_with_the_broker_is_accepted_once(cluster):
    """No reset reaches the client, which must find out by itself that its connection is dead."""
    queue = cluster.queue
    producer = cluster.join("web", "producer")
    options = "total", "x=1", "--stream", "s", "--json", *producer.options
    client = queue.spawn("run", *options, under=producer.under)
    wait_until(lambda: queue.status()["jobs"]["queued"] == 1)
    cluster.hub.cut_off(producer)
    queue.restart_broker()
    cluster.join("gpu", "worker")
    wait_until(lambda: not producer.connections(), timeout_s=15)

    cluster.hub.heal()
    producer.heal()
    result = json.loads(client.communicate(timeout=DEADLINE_S)[0])
    assert (result["id"], result["status"]) == (1, "done")
    assert sum(queue.status()["jobs"].values()) == 1
