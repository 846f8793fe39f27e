"""Who gets in over TCP, and how keys are made and revoked."""

import contextlib
import json
import re
import signal
import stat
import subprocess
import sys

import pytest
import zmq
from harness import DEADLINE_S, ROOT, read_line, stop, wait_until
from links import Relay, free_endpoint
from pipelines import SCALE, floats
from wire import Refused, job, outputs_of
from zmq.utils.monitor import recv_monitor_message


def using(served, key_file):
    return "--connect", served.tcp, "--key-file", key_file


def altered(key_file, **keys):
    path = key_file.with_suffix(".altered")
    path.touch(0o600)
    path.write_text(json.dumps({**json.loads(key_file.read_text()), **keys}))
    return path


def new_pair():
    public_key, secret_key = zmq.curve_keypair()
    return {"public_key": public_key.decode(), "secret_key": secret_key.decode()}


@contextlib.contextmanager
def watching(wire, events):
    """Gives a function that waits for the connection's next event."""

    def next_event():
        assert monitor.poll(DEADLINE_S * 1000)
        return recv_monitor_message(monitor)["event"]

    with wire.socket.get_monitor_socket(events) as monitor:
        try:
            yield next_event
        finally:
            wire.socket.disable_monitor()  # one without a reader would stall all sockets


def test_an_admin_a_worker_and_a_producer_work_over_tcp(served):
    admin = using(served, served.create_key("ops", "admin"))
    served.add(SCALE, *admin)
    served.cli("keys", "create", "gpu-1", "--role", "worker", *admin)
    worker = served.start_worker(*using(served, "gpu-1.key"))
    assert served.worker_status(worker)["key"] == "gpu-1"

    served.environment |= {"KERNQ_KEY": str(served.create_key("web")), "KERNQ_ENDPOINT": served.tcp}
    x = served.save(floats(1, 2))
    assert re.search(
        r"y +float32 +\[2\] +3,? 6", served.cli("run", "scale", f"x={x}", "gain=3").stdout
    )
    assert served.wire.ask("job", id=1)["job"]["owner"] == "web"


def test_the_manuals_python_connects(served):
    page = (ROOT / "docs/hosts.md").read_text()
    [source] = re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)
    settings = {"KERNQ_KEY": str(served.create_key("web")), "KERNQ_ENDPOINT": served.tcp}
    command = [sys.executable, "-c", source]
    output = subprocess.check_output(command, env=served.environment | settings, timeout=DEADLINE_S)
    assert b"'queued': 0" in output


def test_a_req_socket_is_answered_too(served):
    wire = served.connect(served.tcp, kind=zmq.REQ, key_file=served.create_key("web"))
    assert wire.ask("status")["protocol"] == 1


@pytest.mark.parametrize("command", [["status"], ["worker", "--device", "cpu"]])
def test_a_strangers_key_is_refused_by_name(served, command):
    pair = new_pair()
    stranger = altered(served.create_key("ops", "admin"), **pair)
    message = served.error(*command, *using(served, stranger))
    assert f"refuses the key {pair['public_key']}" in message
    assert served.status()["workers"] == []


def test_a_client_without_the_brokers_key_is_told_why(served):
    other = altered(served.create_key("web"), broker_key=new_pair()["public_key"])
    attempts = {
        "for another broker": using(served, other),
        "it needs a key": ("--connect", served.tcp, "--insecure"),
    }
    clients = {
        reason: served.spawn("status", *options, stderr=subprocess.PIPE)
        for reason, options in attempts.items()
    }
    for reason, client in clients.items():
        assert reason in client.communicate(timeout=DEADLINE_S)[1]
        assert client.returncode == 2


def test_plain_tcp_takes_insecure_on_both_sides(folder):
    endpoint = free_endpoint()
    up, _ = folder.start_up("--listen", endpoint, "--insecure")
    assert "needs a key" in folder.error("status", "--connect", endpoint)
    folder.add(SCALE, "--connect", endpoint, "--insecure")
    [result] = folder.connect(endpoint).run("scale", [job({"x": floats(4)})])
    assert outputs_of(result)["y"] == 8
    assert stop(up) == 0


def test_revoking_cuts_a_connection_and_lasts(served):
    served.add(SCALE)
    key_file = served.create_key("web")
    bystander = served.connect(served.tcp, key_file=served.create_key("other"))
    bystander.ask("status")
    wire = served.connect(served.tcp, key_file=key_file)
    [accepted] = wire.submit("scale", [job({"x": floats(1)})])
    waiting = served.spawn(
        "run",
        "scale",
        f"x={served.save(floats(1))}",
        *using(served, key_file),
        stderr=subprocess.PIPE,
    )
    wait_until(lambda: served.status()["jobs"]["queued"] == 2)

    with watching(wire, zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_FAILED_AUTH) as next_event:
        assert served.json("keys", "revoke", "web")["keys"][0]["role"] == "revoked"
        assert next_event() == zmq.EVENT_DISCONNECTED
        assert next_event() == zmq.EVENT_HANDSHAKE_FAILED_AUTH
    assert "refuses the key" in waiting.communicate(timeout=DEADLINE_S)[1]
    assert bystander.ask("status")["ok"]

    for number in signal.SIGKILL, signal.SIGTERM:  # by a fold, and from a checkpoint
        served.restart_broker(number)
        assert "refuses the key" in served.error("status", *using(served, key_file))
        assert bystander.ask("status")["ok"]
    served.start_worker()
    assert served.wire.wait([accepted])[0]["status"] == "done"


def test_a_connection_that_kept_quiet_while_it_was_revoked_gets_nothing(served):
    served.add(SCALE)
    key_file = served.create_key("web")
    served.broker.send_signal(signal.SIGSTOP)  # so that the monitor sees the handshake
    wire = served.connect(served.tcp, key_file=key_file)
    with watching(wire, zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED) as next_event:
        served.broker.send_signal(signal.SIGCONT)
        assert next_event() == zmq.EVENT_HANDSHAKE_SUCCEEDED
        served.cli("keys", "revoke", "web")
        wire.send("submit", pipeline="scale", jobs=[job({"x": floats(1)})])
        assert next_event() == zmq.EVENT_DISCONNECTED
    assert served.status()["jobs"]["queued"] == 0


def test_a_revoked_worker_is_dropped_and_ends(served):
    key_file = served.create_key("gpu-1", "worker")
    worker = served.start_worker(*using(served, key_file), stderr=subprocess.PIPE)
    served.cli("keys", "revoke", "gpu-1")
    assert served.status()["workers"] == []
    assert "refuses the key" in worker.communicate(timeout=DEADLINE_S)[1]
    assert worker.returncode == 2


def test_a_late_reply_does_not_reach_the_next_holder_of_a_routing_id(served):
    served.add(SCALE)
    first, second = served.create_key("first"), served.create_key("second")
    asker = served.connect(served.tcp, key_file=first, routing_id=b"shared")
    asker.send("run", pipeline="scale", jobs=[job({"x": floats(1)})])
    wait_until(lambda: served.status()["jobs"]["queued"] == 1)
    asker.close()

    def take_over():  # ZeroMQ ignores a peer whose id is still in use
        heir = served.connect(served.tcp, key_file=second, routing_id=b"shared")
        heir.send("status")
        return heir.socket.poll(500) and heir.receive() and heir

    heir = wait_until(take_over)
    served.start_worker()
    served.wire.wait([1])
    heir.ask("status")
    assert heir.early_replies == {}


def test_a_rotated_key_keeps_its_jobs(served):
    served.add(SCALE)
    jobs = [job({"x": floats(1)}, key="once")]
    ids = served.connect(served.tcp, key_file=served.create_key("web")).submit("scale", jobs)
    new_key = served.create_key("web")
    served.cli("keys", "revoke", "web", "--number", 1)
    served.restart_broker()
    wire = served.connect(served.tcp, key_file=new_key)
    assert wire.submit("scale", jobs) == ids
    assert wire.results(ids)[0]["status"] == "queued"
    stop(served.broker)
    assert [key["role"] for key in served.json("keys", "list")["keys"]] == ["revoked", "producer"]


def test_keys_outlast_pruning_and_fit_a_backup(folder):
    stop(folder.start_broker())
    kept, revoked = folder.create_key("web"), folder.create_key("web")  # with no broker running
    folder.cli("keys", "revoke", "web", "--number", 2)
    folder.tcp = free_endpoint()
    folder.start_up("--segment-bytes", "1M")
    folder.add(SCALE)
    for _ in range(4):
        folder.wire.run("scale", [job({"x": floats(*range(1 << 18))})])
    assert folder.json("journal", "prune", "--retain", "0s")["freed_bytes"] > 0
    folder.cli("journal", "backup", "copy")
    read_line(folder.spawn("broker", "--dir", "copy", "--listen", folder.tcp))
    assert folder.json("status", *using(folder, kept))["live"]
    assert "refuses the key" in folder.error("status", *using(folder, revoked))


def test_secrets_stay_in_their_files_and_payloads_are_encrypted(folder):
    endpoint = free_endpoint()
    broker = folder.spawn("broker", "--listen", endpoint, stderr=subprocess.STDOUT)
    folder.wire = folder.connect()
    folder.status()
    folder.add(SCALE)
    created = folder.cli("keys", "create", "web", "--json")
    key_file = folder.scratch / "web.key"
    with Relay(endpoint, 1e9, record=True) as relay:
        wire = folder.connect(relay.endpoint, key_file=key_file)
        wire.submit("scale", [job({"x": floats(1)}, key="a confidential label")])
    assert relay.recording and b"confidential" not in relay.recording

    stop(broker)
    files = [key_file, folder.dir / "broker.key"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in files] == [0o600, 0o600]
    said = [broker.stdout.read(), created.stdout, created.stderr, folder.cli("log").stdout]
    stored = [path for path in folder.dir.rglob("*") if path.is_file() and path not in files]
    for secret in (json.loads(path.read_text())["secret_key"] for path in files):
        assert not [text for text in said if secret in text]
        assert not [path for path in stored if secret.encode() in path.read_bytes()]


def test_a_bad_key_file_is_named_but_not_quoted(served):
    key_file = served.create_key("web")
    text = key_file.read_text()
    secret = json.loads(text)["secret_key"]

    def error(path):
        message = served.error("status", "--connect", served.tcp, f"--key-file={path}")
        assert secret[:20] not in message
        return message

    assert "No such file" in error("absent.key")
    assert "not the key itself" in error(text)
    assert "not the key itself" in error(secret)
    assert "not a pair" in error(altered(key_file, public_key=new_pair()["public_key"]))
    assert "broker_key: expected a key of 40" in error(altered(key_file, broker_key="short"))
    key_file.write_text(text.replace('"secret_key":', '"secret_key"'))
    assert "line 3 is not valid JSON" in error(key_file)
    key_file.chmod(0o640)
    assert "chmod 600" in error(key_file)


def test_mistakes_with_keys_and_endpoints_are_explained(served):
    admin = served.create_key("ops", "admin")
    assert "exists" in served.error("keys", "create", "ops", "--out", admin)
    assert "producer, worker or admin" in served.error("keys", "create", "a", "--role", "root")
    assert "letters, digits" in served.error("keys", "create", "a/b")
    assert list(served.scratch.glob("*.key")) == [admin]
    assert "no key named" in served.error("keys", "revoke", "nobody")
    assert "cannot revoke itself" in served.error("keys", "revoke", "ops", *using(served, admin))
    assert "HOST:PORT" in served.error(
        "status", "--connect", "tcp://127.0.0.1", "--key-file", admin
    )
    assert "in use" in served.error("broker", "--dir", "second", "--listen", served.tcp)
    assert "ADDRESS:PORT" in served.error(
        "broker", "--dir", "second", "--listen", "tcp://127.0.0.1"
    )

    public_key = json.loads(admin.read_text())["public_key"]
    assert (
        served.wire.ask("add_key", name="ops", role="admin", public_key=public_key)["number"] == 1
    )
    with pytest.raises(Refused, match="already key 1"):
        served.wire.ask("add_key", name="ops", role="worker", public_key=public_key)
