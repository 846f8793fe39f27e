"""Pruning and erasure, and what must outlive them."""

import contextlib
import os
import random

import msgpack
import numpy
import pytest
from harness import stop, wait_until
from pipelines import SCALE, TOTAL, floats, identity
from wire import Refused, job, outputs_of

YEAR_MS = 365 * 86_400_000
FINITE = {**SCALE, "require_finite": True}


def statuses(queue, ids):
    return [result["status"] for result in queue.wire.results(ids)]


def prune_all(queue):
    return queue.json("journal", "prune", "--retain", "0s")


def rebuild_index(queue):
    """The journal alone must give the same queue."""
    before = queue.status()["jobs"]
    assert stop(queue.broker) == 0
    (queue.dir / "index.mdb").unlink()
    queue.start_broker("--heartbeat-ms", 50)
    assert queue.status()["jobs"] == before
    queue.cli("journal", "verify")


def folder_bytes(queue):
    while True:
        with contextlib.suppress(FileNotFoundError):  # pruning took a file meanwhile
            return sum(path.stat().st_size for path in (queue.dir / "journal").iterdir())


def test_a_few_old_jobs_do_not_pin_the_journal(folder):
    folder.start_broker("--retain", "8M")
    worker = folder.start_worker()
    folder.add(FINITE)
    folder.add(TOTAL)
    (failed,) = folder.wire.run("scale", [job({"x": floats(numpy.inf)})])
    delayed = folder.wire.submit("scale", [job({"x": floats(3)}, delay_ms=YEAR_MS)])
    folder.wire.run("total", [job({"x": 1}, stream="idle")] * 150)
    (first,) = folder.wire.run("scale", [job({"x": floats(1)}, key="k")])
    for _ in range(60):
        folder.wire.run("scale", [job({"x": numpy.ones(1 << 14, "float32")})] * 8)  # 1 MiB
    wait_until(lambda: folder.status()["journal_bytes"] < 12 << 20)
    wait_until(lambda: folder_bytes(folder) < 16 << 20)

    folder.kill_executor(worker)
    rebuild_index(folder)
    assert statuses(folder, [failed["id"], *delayed, first["id"], 9999]) == [
        *("failed", "queued", "pruned", "unknown")
    ]
    assert folder.status()["first_id"] > first["id"]
    assert outputs_of(folder.wire.run("total", [job({"x": 1}, stream="idle")])[0])["y"] == 151
    assert folder.wire.submit("scale", [job({"x": floats(2)}, key="k")]) != [first["id"]]
    folder.wire.ask("cancel", ids=delayed)
    retries = folder.wire.ask("retry", ids=[failed["id"], *delayed])["ids"]
    again, woken = folder.wire.wait(retries)
    assert again["status"] == "failed" and outputs_of(woken)["y"] == 6
    report = folder.json("replay")
    assert report["identical"] > 8 and report["different"] == 0


def test_a_quiet_queue_is_pruned_by_age(folder):
    folder.start_broker("--retain", "0.5s")
    folder.start_worker()
    folder.add(SCALE)
    ids = folder.wire.submit("scale", [job({"x": floats(1)})])
    wait_until(lambda: statuses(folder, ids) == ["pruned"])
    assert "was pruned" in folder.error("show", *ids)
    assert folder.json("jobs")["jobs"] == []
    rebuild_index(folder)
    assert folder.wire.submit("scale", [job({"x": floats(1)})]) == [ids[0] + 1]


def test_nothing_is_pruned_unasked_or_by_a_guess(queue):
    assert "say how much to keep" in queue.error("journal", "prune")
    assert "expected an age" in queue.error("journal", "prune", "--retain", "30")
    queue.add(SCALE)
    (result,) = queue.wire.run("scale", [job({"x": floats(1)})])
    assert queue.json("journal", "prune", "--retain", "1h")["freed_bytes"] == 0
    assert statuses(queue, [result["id"]]) == ["done"]


def test_a_parent_stays_for_as_long_as_a_child_needs_it(queue):
    queue.add(SCALE)
    (parent,) = queue.wire.run("scale", [job({"x": floats(5)})])
    queue.cli("pause", "default")
    ids = queue.wire.submit("scale", [job({"x": {"job": parent["id"], "output": "y"}})])
    prune_all(queue)
    rebuild_index(queue)
    queue.cli("resume", "default")
    assert outputs_of(queue.wire.wait(ids)[0])["y"] == 20
    prune_all(queue)
    assert statuses(queue, [parent["id"], *ids]) == ["pruned", "pruned"]
    with pytest.raises(Refused, match="was pruned"):
        queue.wire.submit("scale", [job({"x": floats(1)}, after=ids)])


def test_blocked_unblocked_and_closed_streams_stay_so(queue):
    queue.add(TOTAL)
    failed = {}
    for name in ("blocked", "unblocked", "retried", "closed"):
        steps = [job({"x": 1}, stream=name)] * 200 + [job({"x": numpy.inf}, stream=name)]
        failed[name] = queue.wire.run("total", steps)[-1]["id"]
    queue.wire.ask("cancel", ids=[failed["unblocked"]])
    queue.wire.ask("close_stream", pipeline="total", stream="closed")
    assert stop(queue.worker) == 0
    behind = queue.wire.submit("total", [job({"x": 1}, stream="retried")])
    retry = queue.wire.ask("retry", ids=[failed["retried"]])["ids"]
    before = queue.wire.ask("streams")["streams"]
    prune_all(queue)
    assert queue.status()["jobs"]["done"] <= 3 * 64
    rebuild_index(queue)
    assert queue.wire.ask("streams")["streams"] == before
    queue.start_worker()
    assert queue.wire.wait(retry)[0]["status"] == "failed"
    assert statuses(queue, behind) == ["queued"]


def test_weights_go_with_the_last_job_of_a_version_that_is_not_active(queue):
    old = queue.add("score")
    queue.wire.run("score", [job({"x": numpy.ones(256, "float32")})])
    queue.add({**SCALE, "name": "score"})
    assert prune_all(queue)["freed_bytes"] > 4 << 20
    rebuild_index(queue)
    assert old not in [entry["version"] for entry in queue.wire.ask("pipelines")["pipelines"]]
    assert queue.add("score") == old
    prune_all(queue)
    queue.kill_executor(queue.worker)
    assert queue.wire.run("score", [job({"x": numpy.ones(256, "f4")})])[0]["status"] == "done"


def test_a_resend_from_before_the_horizon_is_not_taken_for_new(queue):
    queue.add(SCALE)
    request = {"pipeline": "scale", "jobs": [job({"x": floats(1)})], "producer": 5}
    queue.wire.ask("run", **request, seq=1)
    prune_all(queue)
    with pytest.raises(Refused, match="outcome is unknown"):
        queue.wire.ask("submit", **request, seq=1)
    assert queue.wire.ask("submit", **request, seq=2, follows=1)["ids"] == [2]


def test_any_history_rebuilds_to_the_same_queue_after_any_pruning(folder):
    dice = random.Random(5)
    folder.start_broker("--heartbeat-ms", 50, "--segment-bytes", "32K")
    worker = folder.start_worker("--max-streams", 2)
    folder.add(FINITE)
    folder.add({**TOTAL, "on_failure": "skip"})
    totals = dict.fromkeys("abcd", 0)
    recent = []
    for _ in range(150):
        name = dice.choice("abcd")
        amounts = [dice.choice([1] * 20 + [numpy.inf]) for _ in range(dice.randrange(1, 90))]
        totals[name] += amounts.count(1) + 1
        results = folder.wire.run("total", [job({"x": x}, stream=name) for x in [*amounts, 1]])
        assert outputs_of(results[-1])["y"] == totals[name]
        source = {"job": recent[-1], "output": "y"} if recent else floats(0)
        recent = [folder.wire.run("scale", [job({"x": source, "gain": 1})])[0]["id"]]
        mishap = dice.randrange(20)
        if mishap < 4:
            folder.wire.ask("prune", bytes=dice.randrange(1, 400_000))
            recent = []
        elif mishap == 4:
            folder.kill_executor(worker)
        elif mishap == 5:
            rebuild_index(folder)
        elif mishap == 6:
            folder.wire.ask("close_stream", pipeline="total", stream=name)
            totals[name] = 0
        elif mishap == 7:
            folder.wire.ask("erase", pipeline="total", stream=name)
            totals[name] = 0
    assert folder.status()["first_id"] > 1000
    assert folder.json("replay")["different"] == 0


def files_with(queue, *secrets):
    paths = [path for path in queue.dir.rglob("*") if path.is_file() and path.name != "reserve"]
    return {path.name for path in paths if any(s in path.read_bytes() for s in secrets)}


def test_erasure_leaves_no_trace_in_any_file_and_the_rest_replays(folder):
    folder.start_broker("--segment-bytes", "64K")
    folder.start_worker()
    folder.add(SCALE)
    folder.add("gru")
    noise = numpy.random.default_rng(1).normal(size=(300, 64)).astype("float32")
    private, others = [], []
    for x, y in zip(noise[:140], noise[140:], strict=False):
        pair = [job({"x": x}, stream="alice-smith"), job({"x": y}, stream="bob")]
        results = folder.wire.run("gru", pair)
        private.append(results[0])
        others.append(results[1])
    fields = {"key": "order-of-alice", "group": "group-of-alice"}
    jobs = [job({"x": noise[-1]}, **fields), job({"x": noise[-2]}, key="order-of-bob")]
    single, neighbour = folder.wire.run("scale", jobs)
    folder.restart_broker(15)  # the index now holds the names too

    secrets = [b"alice", noise[0].tobytes(), noise[139].tobytes(), noise[-1].tobytes()]
    for result in (private[63], private[-1], single):
        secrets += [result["outputs"]["y"]["data"], bytes.fromhex(result["digest"])]
    assert all(files_with(folder, secret) for secret in secrets)
    assert "erased whole" in folder.error("erase", private[0]["id"])
    assert "140 jobs" in folder.error("erase", "--pipeline", "gru", "--stream", "alice-smith")
    assert folder.json("erase", single["id"])["jobs"] == 1
    stream = ("--pipeline", "gru", "--stream", "alice-smith", "--yes")
    assert folder.json("erase", *stream)["jobs"] == 140
    assert files_with(folder, *secrets) == set()

    rebuild_index(folder)
    assert set(statuses(folder, [result["id"] for result in (*private, single)])) == {"erased"}
    assert folder.wire.results([r["id"] for r in (*others, neighbour)]) == [*others, neighbour]
    assert folder.json("replay")["identical"] == 141
    assert [entry["stream"] for entry in folder.wire.ask("streams")["streams"]] == ["bob"]


def test_erasure_takes_one_job_out_of_a_frame_that_the_journal_keeps_by_reference(queue):
    queue.add(identity("int32", [256]))
    data = numpy.random.default_rng(2).integers(2**31, size=(1000, 256), dtype="int32")
    like = [{"name": "x", "dtype": "int32", "shape": [256]}]
    head = {"op": "submit", "ref": "r", "pipeline": "identity", "like": like}
    jobs = [{}] * 500 + [{"delay_ms": 1000}] * 500
    queue.wire.socket.send_multipart([msgpack.packb(head | {"jobs": jobs}), data.tobytes()])
    ids = queue.wire.reply("r")["ids"]
    queue.wire.wait(ids[:500])

    private = ids.pop(250)
    assert files_with(queue, data[250].tobytes())
    queue.cli("erase", private)
    assert files_with(queue, data[250].tobytes()) == set()
    assert statuses(queue, [private]) == ["erased"]
    outputs = [outputs_of(result)["y"] for result in queue.wire.wait(ids)]
    assert numpy.array_equal(outputs, numpy.delete(data, 250, axis=0))
    rebuild_index(queue)
    assert queue.json("replay")["identical"] == len(ids)


def test_erasure_takes_retries_along_and_refuses_what_others_need(queue):
    queue.add(FINITE)
    (failed,) = queue.wire.run("scale", [job({"x": floats(numpy.nan)})])
    retry = queue.wire.wait(queue.wire.ask("retry", ids=[failed["id"]])["ids"])[0]
    (parent,) = queue.wire.run("scale", [job({"x": floats(1)})])
    (child,) = queue.wire.run("scale", [job({"x": {"job": parent["id"], "output": "y"}})])
    waiting = queue.wire.submit("scale", [job({"x": floats(1)}, delay_ms=YEAR_MS)])
    assert "cancel it first" in queue.error("erase", *waiting)
    assert f"job {child['id']}" in queue.error("erase", parent["id"])
    assert "no job 99" in queue.error("erase", 99)
    assert stop(queue.broker) == 0  # the command starts one of its own
    assert queue.json("erase", retry["id"], parent["id"], child["id"])["jobs"] == 4
    assert os.path.exists(queue.dir / "index.mdb")
    queue.start_broker()
    assert statuses(queue, [1, 2, 3, 4, 5]) == ["erased"] * 4 + ["queued"]
