"""Disks that fail, lose what was not synced, dawdle and fill up."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import time

import msgpack
import numpy
import pytest
from harness import KERNQ, Queue, kill, stop, wait_until
from pipelines import SCALE, TOTAL
from wire import DEADLINE_S, Refused, array_of, job, outputs_of

FAULTY_DISK = KERNQ.parent / "tests/e2e/libfaultydisk.so"
needs_faulty_disk = pytest.mark.skipif(not FAULTY_DISK.exists(), reason=f"needs {FAULTY_DISK}")


def has_direct_writes():
    try:
        os.close(os.open("/tmp", os.O_TMPFILE | os.O_WRONLY | os.O_DIRECT))
    except OSError:
        return False
    return True


needs_direct_writes = pytest.mark.skipif(not has_direct_writes(), reason="needs O_DIRECT in /tmp")

LARGE = 140_000  # elements, whose commit goes past the page cache in one write
HUGE = 600_000  # and in several


class BrokerDied(Exception):
    pass


class Trial:
    """One broker on a faulty disk, and all that it acknowledged."""

    def __init__(self, queue, endpoint, segment_bytes=1, **faults):
        self.queue = queue
        self.shadow = queue.scratch / "shadow"
        self.shadow.mkdir()
        queue.dir.mkdir()
        queue.endpoint = endpoint
        settings = {f"FAULTY_DISK_{name.upper()}": str(value) for name, value in faults.items()}
        preload = {"LD_PRELOAD": str(FAULTY_DISK), "FAULTY_DISK_SHADOW": str(self.shadow)}
        options = ("--listen", endpoint, "--heartbeat-ms", 10, "--quiet")
        options += ("--segment-bytes", segment_bytes)
        environment = {**queue.environment, **preload, **settings}
        self.broker = queue.spawn("broker", *options, env=environment, stderr=subprocess.DEVNULL)
        self.wire = queue.connect()
        self.accepted = []
        self.results = {}
        self.gone = {}  # a job that was asked to go, to its status once that was acknowledged

    def ask(self, op, **fields):
        ref = self.wire.send(op, **fields)
        while not self.wire.socket.poll(2):
            if self.broker.poll() is not None:
                raise BrokerDied
        return self.wire.reply(ref)

    def run(self, pipeline, jobs):
        ids = self.ask("submit", pipeline=pipeline, jobs=jobs)["ids"]
        self.accepted += ids
        results = self.ask("results", ids=ids, wait_ms=30_000)["results"]
        self.results.update(zip(ids, results, strict=True))
        return ids

    def remove(self, op, ids, status, /, **fields):
        self.gone.update(dict.fromkeys(ids))
        self.ask(op, **fields)
        self.gone.update(dict.fromkeys(ids, status))

    def play(self, definitions):
        if not self.broker.stdout.readline():
            raise BrokerDied
        for definition in definitions:
            self.ask("add_pipeline", definition=definition)
        old = self.run("scale", [job({"x": numpy.ones(LARGE, "float32")})])
        self.run("total", [job({"x": 1}, stream="s")] * 2)
        self.remove("prune", old, "pruned", age_ms=0)
        secret = self.run("scale", [job({"x": numpy.zeros(2, "float32")})])
        self.remove("erase", secret, "erased", ids=secret)

    @property
    def was_struck(self):
        return (self.shadow / "0.struck").exists()

    def cut_power(self, inode, path):
        """Makes what a power cut would have left of a folder."""
        path.mkdir(mode=0o700)
        names = self.shadow / f"{inode}.names"
        for line in names.read_text().splitlines() if names.exists() else []:
            number, name = line.split(" ", 1)
            data = self.shadow / f"{number}.data"
            if name.endswith("/"):
                self.cut_power(number, path / name)
            else:
                (path / name).touch(0o600)
                (path / name).write_bytes(data.read_bytes() if data.exists() else b"")

    def restart_after_power_cut(self, folder):
        """Gives a connection to a sound broker on what would have been left."""
        folder.dir = folder.scratch / "after"
        self.cut_power(self.queue.dir.stat().st_ino, folder.dir)
        self.queue.close()
        folder.start_broker("--dir", folder.dir, "--listen", self.queue.endpoint)
        return folder.connect(self.queue.endpoint)

    def check_survivor(self, path):
        arguments = ("--dir", path, "--listen", self.queue.endpoint, "--heartbeat-ms", 10)
        broker = self.queue.start_broker(*arguments, "--quiet")
        for result in self.queue.wire.wait(self.accepted):
            if result["id"] not in self.gone:
                assert result == self.results.get(result["id"], {**result, "status": "done"})
            elif self.gone[result["id"]]:
                assert result["status"] == self.gone[result["id"]]
        assert stop(broker) == 0
        self.queue.cli("journal", "verify", "--dir", path)


@needs_faulty_disk
@pytest.mark.parametrize("fault", ["write", "sync", "cut"])
def test_nothing_acknowledged_is_lost_whichever_call_fails(folder, fault):
    endpoint = f"ipc://{folder.scratch}/shared.sock"
    folder.start_worker("--connect", endpoint, "--quiet", device="cpu", wait=False)
    definitions = [json.dumps(SCALE), json.dumps(TOTAL)]
    for number in itertools.count(1):
        scratch = folder.scratch / str(number)
        scratch.mkdir()
        trial = Trial(Queue(scratch), endpoint, fail=f"{fault}:{number}")
        try:
            trial.play(definitions)
        except BrokerDied:
            assert trial.broker.wait() in (1, -signal.SIGKILL)
        except Refused as refusal:  # a rewrite that fails leaves the old files in place
            assert refusal.code == "io"
        kill(trial.broker)
        trial.cut_power(trial.queue.dir.stat().st_ino, scratch / "after")
        try:
            trial.check_survivor(scratch / "after")
            if fault == "write":
                trial.check_survivor(trial.queue.dir)
        finally:
            trial.queue.close()
        if not trial.was_struck:
            break
        shutil.rmtree(scratch)
    assert number > 20 and list(trial.gone.values()) == ["pruned", "erased"]


@needs_faulty_disk
@pytest.mark.parametrize("fault", ["write", "sync", "cut"])
@pytest.mark.parametrize("number", [120, 121])
def test_nothing_acknowledged_is_lost_when_a_lone_commit_fails(folder, fault, number):
    """After a few quick ones, the core's own thread writes them."""
    endpoint = f"ipc://{folder.scratch}/shared.sock"
    trial = Trial(Queue(folder.scratch), endpoint, segment_bytes="1G", fail=f"{fault}:{number}")
    trial.broker.stdout.readline()
    acknowledged = set()
    with pytest.raises(BrokerDied):
        for name in map(str, range(number)):
            trial.ask("set_queue", queue=name, weight=2)
            acknowledged.add(name)
    assert trial.was_struck and len(acknowledged) > 10

    queues = trial.restart_after_power_cut(folder).ask("status")["queues"]
    assert acknowledged <= {queue["name"] for queue in queues}


@needs_faulty_disk
@pytest.mark.parametrize(
    "fault",
    [f"cut:{number}" for number in range(38, 54, 3)]
    + [pytest.param(f"short:{number}", marks=needs_direct_writes) for number in (30, 33)],
)
def test_large_commits_that_are_written_as_one_survive_a_power_cut(folder, fault):
    """Slow syncs let the requests, each a commit of its own, queue up."""
    endpoint = f"ipc://{folder.scratch}/shared.sock"
    trial = Trial(Queue(folder.scratch), endpoint, delay_ms=10, fail=fault)
    trial.broker.stdout.readline()
    trial.ask("add_pipeline", definition=json.dumps(SCALE))
    inputs = numpy.arange(128 * 10 * 60_000, dtype="float32").reshape(128, 10, -1)
    like = [{"name": "x", "dtype": "float32", "shape": [inputs.shape[2]]}]
    for ref, data in enumerate(inputs):
        head = {"op": "submit", "ref": ref, "pipeline": "scale", "like": like, "jobs": [{}] * 10}
        trial.wire.socket.send_multipart([msgpack.packb(head), data])
    assert trial.broker.wait(DEADLINE_S) == (-signal.SIGKILL if "cut" in fault else 1)
    accepted = {}
    while trial.wire.socket.poll(100):
        reply = trial.wire.receive()
        accepted.update(zip(reply["ids"], inputs[reply["ref"]], strict=True))
    assert 0 < len(accepted) < 1280

    wire = trial.restart_after_power_cut(folder)
    for id, x in accepted.items():
        assert numpy.array_equal(array_of(wire.ask("inputs", id=id)["inputs"]["x"]), x)


@needs_faulty_disk
def test_no_reply_comes_before_a_slow_sync_has_ended(folder):
    trial = Trial(folder, folder.endpoint, delay_ms=60)
    trial.broker.stdout.readline()
    start = time.monotonic()
    trial.ask("set_queue", queue="q", weight=2)
    assert time.monotonic() - start >= 2 * 0.060  # a commit is two flushes


@needs_faulty_disk
@needs_direct_writes
def test_a_disk_that_refuses_direct_writes_loses_nothing(folder):
    trial = Trial(folder, folder.endpoint, fail="direct:1")
    folder.start_worker("--quiet", device="cpu", wait=False)
    trial.play([json.dumps(SCALE), json.dumps(TOTAL)])
    kill(trial.broker)
    assert trial.was_struck
    trial.check_survivor(folder.dir)


@needs_faulty_disk
@needs_direct_writes
@pytest.mark.parametrize("fault", ["direct:1", "queue:1", "submit:1", "submit:2", "interrupted:2"])
def test_a_direct_write_that_is_refused_or_interrupted_loses_nothing(folder, fault):
    trial = Trial(Queue(folder.scratch), f"ipc://{folder.scratch}/shared.sock", fail=fault)
    trial.broker.stdout.readline()
    trial.ask("add_pipeline", definition=json.dumps(SCALE))
    x = numpy.arange(LARGE if fault == "direct:1" else HUGE, dtype="float32")
    (id,) = trial.ask("submit", pipeline="scale", jobs=[job({"x": x})])["ids"]
    kill(trial.broker)
    assert trial.was_struck

    wire = trial.restart_after_power_cut(folder)
    assert numpy.array_equal(array_of(wire.ask("inputs", id=id)["inputs"]["x"]), x)


@pytest.fixture
def small_disk(folder):
    """A queue whose folder is on a disk of 128 MiB."""
    disk = folder.scratch / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128M", "none", disk]).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    queue = Queue(disk)
    yield queue
    queue.close()
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill_up(path):
    with open(path, "ab", buffering=0) as file, pytest.raises(OSError):
        while True:
            file.write(bytes(1 << 16))


def test_on_a_full_disk_accepted_jobs_finish_and_pruning_makes_room(small_disk):
    queue = small_disk
    queue.start_broker()
    queue.add(SCALE)
    large = job({"x": numpy.ones(1 << 18, "float32")})
    ids = []
    with pytest.raises(Refused, match="disk is full") as refusal:
        while True:
            ids += queue.wire.submit("scale", [large])
    assert refusal.value.error["retryable"] and len(ids) > 20
    fill_up(queue.scratch / "someone else's")

    queue.restart_broker()
    queue.start_worker()
    assert {outputs_of(result)["y"][-1] for result in queue.wire.wait(ids)} == {2}
    with pytest.raises(Refused, match="disk is full"):
        queue.wire.submit("scale", [large])
    fill_up(queue.scratch / "someone else's")
    queue.restart_broker()
    assert queue.json("journal", "prune", "--retain", "0s")["freed_bytes"] > len(ids) << 20

    def is_accepted():
        try:
            return queue.wire.run("scale", [large])
        except Refused:
            return None

    assert wait_until(is_accepted)[0]["status"] == "done"


def test_stopped_and_killed_readers_bloat_nothing_and_lock_nobody_out(broker):
    broker.add(SCALE)
    small = job({"x": numpy.ones(4, "float32")})
    broker.wire.submit("scale", [small] * 20_000)
    readers = []
    for number in range(200):
        readers.append(broker.spawn("journal", "verify", stdout=subprocess.DEVNULL))
        time.sleep(0.004 + number % 8 / 1000)
        os.kill(readers[-1].pid, signal.SIGSTOP if number < 20 else signal.SIGKILL)
    before = broker.status()["journal_bytes"]
    for _ in range(300):
        broker.wire.submit("scale", [small])
    assert broker.status()["journal_bytes"] - before < 300 * 32768
    assert broker.json("journal", "verify")["damage"] == []
