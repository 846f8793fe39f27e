"""What each role may do, and that producers see nothing of each other."""

import signal

import msgpack
import pytest
from faults import signal_worker
from harness import DEADLINE_S
from pipelines import SCALE, TOTAL, floats
from wire import Refused, job, outputs_of

HEARTBEAT_TAG = 0x6B710100  # see common/work.c

PRODUCERS_OPS = {
    *("run", "submit", "results", "cancel", "retry", "part", "jobs", "job", "inputs"),
    *("status", "pipeline", "pipelines", "streams", "stream", "get_state", "set_state"),
    *("reset_stream", "adopt_stream", "close_stream"),
}


@pytest.fixture
def shared(served):
    """With two pipelines, and the producers `ann` and `anna`: one name begins the other."""
    served.add(SCALE)
    served.add(TOTAL)
    served.ann = served.connect(served.tcp, key_file=served.create_key("ann"))
    served.anna = served.connect(served.tcp, key_file=served.create_key("anna"))
    return served


def refusal(wire, op, **fields):
    with pytest.raises(Refused) as caught:
        wire.ask(op, **fields)
    return caught.value


def denied_ops(wire, ops):
    def is_denied(op):
        return refusal(wire, op, no_such_field=1).code == "denied"

    return set(filter(is_denied, ops))


def scaling(value=1, **fields):
    return job({"x": floats(value)}, **fields)


def test_each_role_has_its_ops_and_no_others(served):
    ops = set(refusal(served.wire, "?").message.partition("one of: ")[2].split(", "))
    assert {"add_pipeline", "add_key", "events"} <= ops
    for role, denied in ("admin", set()), ("producer", ops - PRODUCERS_OPS), ("worker", ops):
        wire = served.connect(served.tcp, key_file=served.create_key(role, role))
        assert denied_ops(wire, ops) == denied


def test_a_request_in_parts_is_held_to_the_role(shared):
    whole = b"\x81\xa2op\xa4keys"
    assert refusal(shared.ann, "part", offset=0, total=len(whole), data=whole).code == "denied"


def test_a_producers_key_runs_no_worker(served):
    options = "--device", "cpu", "--connect", served.tcp, "--key-file", served.create_key("web")
    assert "cannot run a worker" in served.error("worker", *options)
    assert served.status()["workers"] == []


def test_no_key_speaks_for_anothers_worker(served):
    key_file = served.create_key("gpu", "worker")
    worker = served.start_worker("--connect", served.tcp, "--key-file", key_file)
    farewell = msgpack.packb(
        [HEARTBEAT_TAG, served.worker_status(worker)["id"], 0, "host", 1, 1, "cpu", 1, False, True]
    )

    def outlasts_farewell_from(key_file):
        wire = served.connect(served.tcp, key_file=key_file)
        wire.socket.send(farewell)
        refusal(wire, "status")  # so the farewell has been read
        return any(entry["state"] == "ready" for entry in served.status()["workers"])

    signal_worker(served, worker, signal.SIGSTOP)  # or it would join again at once
    assert outlasts_farewell_from(served.create_key("other", "worker"))
    assert not outlasts_farewell_from(key_file)


def test_only_an_admin_makes_a_queue(shared):
    request = {"pipeline": "scale", "jobs": [scaling()], "queue": "mine"}
    assert refusal(shared.ann, "submit", **request).code == "denied"
    shared.cli("weight", "mine", 1)
    assert shared.ann.ask("submit", **request)["ids"] == [1]


def test_anothers_job_looks_like_none_however_it_is_named(shared):
    shared.start_worker()
    [done] = [result["id"] for result in shared.ann.run("scale", [scaling()])]
    queued, cancelled = shared.ann.submit("scale", [scaling(delay_ms=3_600_000)] * 2)
    shared.ann.ask("cancel", ids=[cancelled])
    [operators] = shared.wire.submit("scale", [scaling()])

    def answers(id):
        requests = [
            ("retry", {"ids": [id]}),
            ("job", {"id": id}),
            ("inputs", {"id": id}),
            ("submit", {"pipeline": "scale", "jobs": [scaling(after=[id])]}),
            ("submit", {"pipeline": "scale", "jobs": [job({"x": {"job": id, "output": "y"}})]}),
        ]
        seen = [refusal(shared.anna, op, **fields).error for op, fields in requests]
        seen += shared.anna.results([id], wait_ms=2000 * DEADLINE_S)
        seen += shared.anna.ask("cancel", ids=[id])["results"]
        return str(seen).replace(f"job {id}", "job N").replace(f"'id': {id}", "'id': N")

    for id in done, queued, cancelled, operators:
        assert answers(id) == answers(999)
    assert shared.anna.ask("jobs")["jobs"] == []
    assert shared.ann.ask("jobs", ids_only=True)["ids"] == [cancelled, queued, done]
    assert shared.ann.results([queued])[0]["status"] == "queued"


def test_an_id_that_was_free_when_asked_for_stays_hidden(shared):
    [own] = shared.anna.submit("scale", [scaling(delay_ms=3_600_000)])
    waiting = shared.anna.send("results", ids=[own + 1, own], wait_ms=1000 * DEADLINE_S)
    shared.anna.ask("status")
    assert shared.ann.submit("scale", [scaling()]) == [own + 1]
    shared.anna.ask("cancel", ids=[own])
    assert shared.anna.reply(waiting)["results"][0] == {"id": own + 1, "status": "unknown"}


def test_a_retry_stays_its_owners(shared):
    ids = shared.ann.submit("scale", [scaling()])
    shared.wire.ask("cancel", ids=ids)
    retried = shared.wire.ask("retry", ids=ids)["ids"]
    assert shared.ann.results(retried)[0]["status"] == "queued"
    assert shared.anna.results(retried)[0]["status"] == "unknown"


def test_equal_keys_groups_and_sequence_numbers_do_not_meet(shared):
    wires = shared.ann, shared.anna, shared.wire

    def submit_all():
        keyed = [wire.submit("scale", [scaling(key="k", group="g")]) for wire in wires]
        return keyed + [wire.submit("scale", [scaling()], producer=1, seq=1) for wire in wires]

    assert submit_all() == submit_all() == [[id] for id in range(1, 7)]
    assert shared.anna.submit("scale", [scaling(key="@ann/k")]) == [7]
    [listed] = shared.anna.ask("jobs", group="g")["jobs"]
    assert (listed["id"], listed["key"], listed["group"]) == (2, "k", "g")
    assert shared.wire.ask("jobs", group="@anna/g", ids_only=True)["ids"] == [2]
    error = refusal(shared.ann, "submit", pipeline="scale", jobs=[scaling(key="k" * 251)])
    assert "251 bytes; the limit for this key is 250" in error.message


def test_streams_of_one_name_are_apart(shared):
    shared.start_worker()
    for wire, amount in (shared.ann, 1), (shared.anna, 10), (shared.wire, 100):
        results = wire.run("total", [job({"x": amount}, stream="s")] * 2)
        assert outputs_of(results[1])["y"] == 2 * amount
    for op in "stream", "get_state", "reset_stream", "adopt_stream", "close_stream":
        assert refusal(shared.anna, op, pipeline="total", stream="@ann/s").code == "not_found"
    shared.anna.ask("set_state", pipeline="total", stream="s", state={"sum": 0})
    state = shared.wire.ask("get_state", pipeline="total", stream="@ann/s")["state"]
    assert state["sum"]["data"] == floats(2).tobytes()
    assert shared.json("replay")["identical"] == 6


def test_a_producer_pages_through_its_own_streams_only(shared):
    for wire in shared.ann, shared.anna, shared.wire:
        wire.submit("total", [job({"x": 1}, stream=name) for name in "ab"])
        wire.submit("scale", [scaling(stream=name) for name in "cde"])
    for limit in 1, 2, 3, 5:
        names, page = [], {"cursor": b"\0"}
        while "cursor" in page:
            page = shared.ann.ask("streams", limit=limit, cursor=page["cursor"])
            names += [stream["stream"] for stream in page["streams"]]
        assert names == list("cdeab")
    assert len(shared.ann.ask("streams", pipeline="total")["streams"]) == 2
    assert len(shared.wire.ask("streams")["streams"]) == 15
