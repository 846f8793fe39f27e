"""docs/protocol.md, as a client in another language meets it."""

import json
import re

import msgpack
import numpy
import pytest
import zmq
from harness import ROOT
from pipelines import SCALE, floats
from wire import Refused, job, outputs_of, tensor

GOOD = job({"x": floats(1, 2)})


def run_request(*jobs, **fields):
    return msgpack.packb({"op": "run", "pipeline": "scale", "jobs": [GOOD, *jobs], **fields})


def with_x(**changes):
    return run_request({"inputs": {"x": {**tensor(floats(1, 2)), **changes}}})


def add_request(**changes):
    return msgpack.packb({"op": "add_pipeline", "definition": json.dumps({**SCALE, **changes})})


BAD_REQUESTS = {
    "empty": (b"", "invalid", ["msgpack"]),
    "text": (b'{"op": "status"}', "invalid", ["msgpack"]),
    "cut short": (run_request()[:-3], "invalid", ["msgpack"]),
    "boastful": (b"\xdd\xff\xff\xff\xff", "invalid", ["msgpack"]),
    "not a map": (msgpack.packb([1]), "invalid", ["map", "array"]),
    "no op": (msgpack.packb({}), "invalid", ["op"]),
    "unknown op": (msgpack.packb({"op": "dance"}), "invalid", ["dance", "submit"]),
    "unknown field": (run_request(colour=1), "invalid", ["colour", "queue"]),
    "unknown job field": (run_request({**GOOD, "sead": 1}), "invalid", ["sead", "seed"]),
    "ill-typed field": (run_request({**GOOD, "seed": "1"}), "invalid", ["seed", "string"]),
    "unknown pipeline": (run_request(pipeline="scael"), "not_found", ["scael"]),
    "unknown input": (run_request(job({"x": floats(1), "z": 1})), "invalid", ["z"]),
    "missing input": (run_request(job()), "invalid", ["x"]),
    "wrong dtype": (with_x(dtype="int32"), "invalid", ["x", "float32", "int32"]),
    "unknown dtype": (with_x(dtype="float"), "invalid", ["x", '"float"']),
    "wrong shape": (with_x(shape=[1, 2]), "invalid", ["x", "[1, 2]"]),
    "wrong size": (with_x(shape=[3]), "invalid", ["x", "12", "8"]),
    "long key": (run_request({**GOOD, "key": "k" * 256}), "too_large", ["key", "255", "256"]),
    "unknown step op": (
        add_request(steps=[{"op": "Mull", "in": ["x", "gain"], "out": ["y"]}]),
        "invalid",
        ["step 1", "Mull"],
    ),
    "unknown pipeline field": (add_request(stepz=[]), "invalid", ["stepz"]),
}


def test_the_example_in_the_document_runs(queue, capsys):
    queue.add("score")
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/protocol.md").read_text(), re.S)[1]
    names = {"endpoint": queue.endpoint}
    exec(example, names)
    names["socket"].close()
    (result,) = names["reply"]["results"]
    assert outputs_of(result)["y"].sum() == pytest.approx(1)
    assert capsys.readouterr().out.startswith("y [")


@pytest.mark.parametrize("kind", [zmq.DEALER, zmq.REQ], ids=["dealer", "req"])
def test_a_client_adds_a_pipeline_and_runs_jobs(queue, kind):
    wire = queue.connect(kind=kind)
    version = wire.ask("add_pipeline", definition=json.dumps(SCALE))["version"]
    first, second = wire.run("scale", [GOOD, job({"x": floats(3), "gain": 0.5}, seed=7)])
    assert list(outputs_of(first)["y"]) == [2, 4]
    assert list(outputs_of(second)["y"]) == [1.5]
    assert (second["version"], second["seed"], second["attempts"]) == (version, 7, 1)
    assert wire.results([second["id"], 99]) == [second, {"id": 99, "status": "unknown"}]


def test_bad_requests_are_explained_and_change_nothing(queue):
    queue.add(SCALE)
    for name, (request, code, words) in BAD_REQUESTS.items():
        queue.wire.socket.send(request)
        error = queue.wire.receive()["error"]
        assert (name, error["code"], error["retryable"]) == (name, code, False)
        assert all(word in error["message"] for word in words), (name, error)
    assert len(queue.wire.ask("pipelines")["pipelines"]) == 1
    assert outputs_of(queue.wire.run("scale", [GOOD])[0])["y"].size == 2
    queue.restart_broker()
    assert sum(queue.status()["jobs"].values()) == 1


def test_a_refusal_names_the_job_at_fault(broker):
    broker.add(SCALE)
    with pytest.raises(Refused) as refusal:
        broker.wire.submit("scale", [GOOD, GOOD, job({"x": numpy.zeros(2)})])
    assert refusal.value.error["job"] == 2


def test_a_resend_after_a_restart_adds_no_job(broker):
    broker.add(SCALE)
    ids = broker.wire.submit("scale", [GOOD, GOOD], producer=5, seq=1)
    broker.restart_broker()
    assert broker.wire.submit("scale", [GOOD, GOOD], producer=5, seq=1) == ids
    with pytest.raises(Refused) as refusal:
        broker.wire.submit("scale", [GOOD], producer=5, seq=3, follows=2)
    assert (refusal.value.code, refusal.value.error["retryable"]) == ("unavailable", True)
    assert broker.status()["jobs"]["queued"] == 2


def test_a_brief_listing_is_a_part_of_the_full_one(broker):
    broker.add(SCALE)
    cancelled, _ = broker.wire.submit("scale", [GOOD | {"key": "first"}, GOOD])
    broker.wire.ask("cancel", ids=[cancelled])
    broker.wire.ask("retry", ids=[cancelled])
    kept = {"id", "pipeline", "key", "retried_as"}
    brief = broker.wire.ask("jobs", brief=True)["jobs"]
    full = broker.wire.ask("jobs")["jobs"]
    assert brief == [{name: job[name] for name in kept & job.keys()} for job in full]
    assert brief[-1].keys() == kept


def test_a_request_may_come_in_parts(queue):
    queue.add(SCALE)
    whole = run_request(ref="big")
    for offset in range(0, len(whole), 20):
        part = {"offset": offset, "total": len(whole), "data": whole[offset : offset + 20]}
        queue.wire.socket.send(msgpack.packb({"op": "part", "ref": "big", **part}))
    assert list(outputs_of(queue.wire.reply("big")["results"][0])["y"]) == [2, 4]
