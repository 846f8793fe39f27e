"""Streams keep their state, exactly, through eviction, crashes, moves and damage."""

import os
import random
import signal

import numpy
import pytest
from faults import (
    MISBEHAVING_TOTAL,
    QUICK_HEARTBEAT,
    Tally,
    act,
    replace_executor,
    signal_worker,
    summary,
)
from harness import kill, stop, wait_until
from pipelines import ABORT, NOTHING, TOTAL, VARY
from wire import Refused, array_of, job, outputs_of, tensor


def add(amount, stream="s", **fields):
    return job({"x": amount}, stream=stream, **fields)


def describe(queue, pipeline, stream="s"):
    return queue.wire.ask("stream", pipeline=pipeline, stream=stream)


def total_after(queue, *jobs):
    return outputs_of(queue.wire.run("total", list(jobs))[-1])["y"]


def test_a_counter_reads_exactly_n_through_capture_eviction_and_padded_batches(broker):
    broker.start_worker("--max-streams", 5, "--cache-bytes", "1")
    broker.add(TOTAL)
    counts = [0] * 11
    for width in [1, 1, 1, 3, 3, 3, 11, 11, 7, 2, 11, 1] * 5:
        results = broker.wire.run("total", [add(1, str(i)) for i in range(width)] * 2)
        counts[:width] = [count + 2 for count in counts[:width]]
        assert [outputs_of(result)["y"] for result in results[width:]] == counts[:width]


def test_two_hundred_streams_on_room_for_two_each_equal_their_solo_run(broker):
    worker = broker.start_worker("--max-streams", 2)
    broker.add("gru")
    dice = numpy.random.default_rng(1)
    inputs = dice.normal(size=(6, 200, 64)).astype("float32")
    inputs[2, 13, 5] = numpy.nan
    ids = []
    for step in inputs:
        ids.append(broker.wire.submit("gru", [add(x, str(i)) for i, x in enumerate(step)]))
        broker.wire.ask("cancel", ids=dice.choice(ids[-1][14:], 20).tolist())
    assert broker.wire.wait([ids[2][13]])[0]["status"] == "failed"
    broker.wire.ask("cancel", ids=[ids[2][13]])
    steps = [broker.wire.wait(row) for row in ids]
    assert {result["status"] for step in steps for result in step} > {"done", "failed"}
    wait_until(lambda: broker.worker_status(worker)["streams"] <= 2)
    for i in range(200):
        done = [step for step in range(6) if steps[step][i]["status"] == "done"]
        solo = broker.wire.run("gru", [add(inputs[step, i], f"solo {i}") for step in done])
        assert [steps[step][i]["digest"] for step in done] == [result["digest"] for result in solo]


def test_a_sweep_over_cold_streams_does_not_push_out_a_used_one(broker):
    def snapshot_position(stream):
        return describe(broker, "total", stream)["snapshot_position"]

    worker = broker.start_worker("--max-streams", 10)
    broker.add(TOTAL)
    for name in ["used", *(f"cold {i}" for i in range(40))]:
        total_after(broker, add(1, name))
    assert broker.worker_status(worker)["streams"] == 9
    assert (snapshot_position("used"), snapshot_position("cold 39")) == (0, 1)
    assert [total_after(broker, add(1, "cold 39")) for _ in range(3)] == [2, 3, 4]
    assert snapshot_position("cold 39") == 1  # it has come back soon, and so stays


def test_a_slow_worker_gives_back_no_more_streams_than_a_quick_one(broker):
    worker = broker.start_worker("--max-streams", 10)
    broker.add(TOTAL)
    names = [f"old {i}" for i in range(9)]
    for name in [*names, "new"]:
        total_after(broker, add(1, name))
    pids = signal_worker(broker, worker, signal.SIGSTOP)
    ids = broker.wire.submit("total", [add(1, "new")])
    for _ in names:  # each request is another chance to evict
        assert broker.worker_status(worker)["streams"] == 10
    for pid in pids:
        os.kill(pid, signal.SIGCONT)
    broker.wire.wait(ids)
    wait_until(lambda: broker.worker_status(worker)["streams"] <= 8)
    saved = [name for name in names if describe(broker, "total", name)["snapshot_position"]]
    assert saved == names[:2]
    assert broker.worker_status(worker)["streams"] == 8


def test_streams_that_fit_all_stay_though_they_take_turns(broker):
    worker = broker.start_worker("--max-streams", 20)
    broker.add(TOTAL)
    names = [f"turn {i}" for i in range(18)]
    for name in names * 3:
        total_after(broker, add(1, name))
    assert broker.worker_status(worker)["streams"] == len(names)
    assert {describe(broker, "total", name)["snapshot_position"] for name in names} == {0}


def test_recovery_runs_few_steps_again_however_old_the_stream(broker, plugin):
    tally = Tally(broker)
    worker = broker.start_worker("--plugin", plugin)
    broker.add(MISBEHAVING_TOTAL)
    broker.wire.run("misbehave", [act(NOTHING, 1, stream="s")] * 5000)
    replace_executor(broker, worker)
    (result,) = broker.wire.run("misbehave", [act(NOTHING, 1, stream="s")])
    assert outputs_of(result)["total"][1] == 5001
    assert 5001 < tally.count(NOTHING) <= 5001 + 64


def test_a_drained_worker_leaves_snapshots_and_nothing_to_run_again(broker, plugin):
    tally = Tally(broker)
    worker = broker.start_worker("--plugin", plugin)
    broker.add(MISBEHAVING_TOTAL)
    jobs = [act(NOTHING, 1, stream=str(i)) for i in range(50)]
    broker.wire.run("misbehave", jobs * 3)
    assert stop(worker) == 0
    streams = broker.wire.ask("streams")["streams"]
    assert [(entry["position"], entry["snapshot_position"]) for entry in streams] == [(3, 3)] * 50
    broker.start_worker("--plugin", plugin)
    assert {outputs_of(result)["total"][1] for result in broker.wire.run("misbehave", jobs)} == {4}
    assert tally.count(NOTHING) == 200


def test_a_step_that_crashes_blocks_its_stream_until_it_is_given_up(broker, plugin):
    broker.start_worker("--plugin", plugin)
    broker.add(MISBEHAVING_TOTAL)
    jobs = [act(ABORT if i == 3 else NOTHING, 1, stream="s", max_attempts=1) for i in range(6)]
    ids = broker.wire.submit("misbehave", jobs + [act(NOTHING, 7, stream="other")])
    assert summary(broker.wire.wait(ids[:3] + ids[6:])) == {("done", 1)}
    assert summary(broker.wire.wait(ids[3:4])) == {("failed", 1)}
    assert f"job {ids[3]} failed" in broker.wire.results(ids[4:5])[0]["reason"]
    (retry,) = broker.wire.ask("retry", ids=ids[3:4])["ids"]
    assert summary(broker.wire.wait([retry])) == {("failed", 1)}
    broker.restart_broker()
    broker.wire.ask("cancel", ids=[retry])
    assert outputs_of(broker.wire.wait(ids[5:6])[0])["total"].tolist() == [0, 5]


def test_a_failed_step_can_be_skipped_and_leaves_the_state_untouched(queue):
    queue.add({**TOTAL, "on_failure": "skip"})
    results = queue.wire.run("total", [add(x) for x in (numpy.inf, 1, numpy.nan, 2, numpy.inf, 4)])
    assert [result["status"] for result in results] == ["failed", "done"] * 3
    assert [outputs_of(result)["y"] for result in results[1::2]] == [1, 3, 7]


def test_a_rebuild_that_gives_other_bits_blocks_the_stream_until_it_is_adopted(broker, plugin):
    worker = broker.start_worker("--plugin", plugin)
    broker.add(MISBEHAVING_TOTAL)
    (fickle,) = broker.wire.run("misbehave", [act(VARY, stream="s")])
    replace_executor(broker, worker)
    ids = broker.wire.submit("misbehave", [act(NOTHING, stream="s"), act(NOTHING, stream="t")])
    reason = wait_until(lambda: describe(broker, "misbehave").get("reason"))
    assert f"job {fickle['id']} at position 1 gave another state" in reason
    assert summary(broker.wire.wait(ids[1:])) == {("done", 1)}
    assert broker.wire.results(ids[:1])[0]["reason"] == reason
    broker.cli("streams", "adopt", "misbehave", "s")
    assert outputs_of(broker.wire.wait(ids[:1])[0])["total"][0] == VARY


@pytest.mark.parametrize("planned", [True, False])
def test_another_platform_takes_over_after_a_planned_move_or_an_operators_word(
    folder, plugin, planned
):
    folder.start_broker(*QUICK_HEARTBEAT)
    worker = folder.start_worker("--plugin", plugin)
    folder.add(MISBEHAVING_TOTAL)
    folder.wire.run("misbehave", [act(NOTHING, 5, stream="s")])
    rebuilt = folder.scratch / "rebuilt.so"
    rebuilt.write_bytes(plugin.read_bytes() + b"\0")
    stop(worker, signal.SIGTERM if planned else signal.SIGKILL)
    wait_until(lambda: not folder.status()["workers"])
    successor = folder.start_worker("--plugin", rebuilt)
    ids = folder.wire.submit("misbehave", [act(NOTHING, 2, stream="s")])
    if not planned:
        assert "no worker has the platform" in folder.wire.results(ids, 200)[0]["reason"]
        folder.cli("streams", "adopt", "misbehave", "s")
    assert outputs_of(folder.wire.wait(ids)[0])["total"][1] == 7
    replace_executor(folder, successor)  # a rebuild now starts after the change
    (result,) = folder.wire.run("misbehave", [act(NOTHING, 1, stream="s")])
    assert outputs_of(result)["total"][1] == 8


def test_a_damaged_snapshot_gives_way_to_an_earlier_one(queue):
    queue.add(
        {
            **TOTAL,
            "state": {"sum": {"dtype": "float32", "shape": [4], "next": "next"}},
            "steps": [
                {"op": "Add", "in": ["sum", "x"], "out": ["next"]},
                {"op": "ReduceMax", "in": ["next"], "out": ["y"], "attrs": {"keepdims": 0}},
            ],
        }
    )
    assert total_after(queue, *[add(1.5)] * 150) == 225
    assert stop(queue.worker) == 0 and stop(queue.broker) == 0
    (segment,) = (queue.dir / "journal").glob("*.mdb")
    snapshot = numpy.full(4, 225, "float32").tobytes()
    assert snapshot in segment.read_bytes()
    segment.write_bytes(segment.read_bytes().replace(snapshot, snapshot[:-1] + b"\x42"))
    queue.start_broker()
    queue.start_worker()
    assert total_after(queue, add(1)) == 226


def test_a_new_version_continues_a_stream_and_a_new_state_version_restarts_it(queue):
    queue.add(TOTAL)
    assert total_after(queue, add(3), add(4)) == 7
    queue.add({**TOTAL, "steps": [{"op": "Mul", "in": ["sum", "x"], "out": ["y"]}]})
    assert total_after(queue, add(2)) == 14
    wider = {**TOTAL, "state": {"sum": {"dtype": "float32", "shape": [2], "next": "y"}}}
    assert "state_version" in queue.error("pipeline", "add", queue.write_pipeline(wider))
    queue.add({**wider, "state_version": 1})
    assert total_after(queue, add(5)).tolist() == [5, 5]


def test_state_that_an_operator_sets_survives_a_crash(queue):
    queue.add(TOTAL)
    queue.wire.ask("set_state", pipeline="total", stream="s", state={"sum": tensor(100, "f4")})
    assert total_after(queue, add(1)) == 101
    queue.kill_executor(queue.worker)
    queue.restart_broker()
    state = queue.wire.ask("get_state", pipeline="total", stream="s", wait_ms=50_000)
    assert (state["position"], array_of(state["state"]["sum"])) == (1, 101)
    queue.wire.submit("total", [add(1, delay_ms=60_000)])
    with pytest.raises(Refused, match="1 unfinished"):
        queue.wire.ask("close_stream", pipeline="total", stream="s")


def test_a_thousand_streams_end_byte_identical_after_a_hundred_kills(folder):
    streams, kills = 1000, 100
    dice = random.Random(3)
    noise = numpy.random.default_rng(3).normal(size=(2 * kills + streams, 64)).astype("float32")

    def submit_round(prefix, number):
        jobs = [add(noise[number + i], f"{prefix}{i}") for i in range(streams)]
        return folder.wire.submit("gru", jobs)

    def kill_something():
        victim = dice.choice(["executor", "worker", "broker"])
        if victim == "broker":
            folder.restart_broker()
            return
        worker = dice.choice(workers)
        if victim == "executor":
            os.kill(folder.wait_ready(worker)["executor_pid"], signal.SIGKILL)
        else:
            kill(worker)
            workers[workers.index(worker)] = folder.start_worker(wait=False)

    folder.start_broker("--heartbeat-ms", 50)
    workers = [folder.start_worker() for _ in range(2)]
    folder.add("gru")
    shaken = []
    for number in range(0, 2 * kills, 2):
        ids = submit_round("shaken", number) + submit_round("shaken", number + 1)
        shaken += ids
        folder.wire.wait([dice.choice(ids[:streams])])
        kill_something()
    results = [
        r for at in range(0, len(shaken), 50_000) for r in folder.wire.wait(shaken[at:][:50_000])
    ]
    for number in range(2 * kills):
        calm = folder.wire.wait(submit_round("calm", number))
        expected = [result["outputs"] for result in calm]
        assert [result["outputs"] for result in results[number * streams :][:streams]] == expected
    assert folder.status()["jobs"]["done"] == 2 * len(shaken)
