"""kernq export and kernq trace"""

import json
import shutil

from faults import act
from pipelines import ABORT, NOTHING, SCALE, floats
from replaying import (
    METER,
    SUSPECT_PLUGIN,
    blame,
    counts,
    feed_meters,
    noise,
    shut_down,
    suspect_kernel,
)
from wire import job


def test_a_bundle_replays_without_its_folder(queue):
    queue.add(METER)
    queue.add("score")
    feed_meters(queue, streams=2, steps=100)
    queue.wire.run("meter", [job({"x": floats(1, -1, 1, 1)}, stream="s0")])
    queue.wire.run("score", [job({"x": noise(256)})] * 3)
    assert "weights and kernel code" in queue.cli("export", "one.kqb", "--job", 201).stderr
    assert queue.json("export", "all.kqb")["jobs"] == 204
    assert "nobody" in queue.error("export", "none.kqb", "--stream", "nobody")
    assert not list(queue.scratch.glob("none*"))
    shut_down(queue)
    shutil.rmtree(queue.dir)

    report = queue.json("replay", "one.kqb")
    assert (counts(report), blame(report)) == ([1, 1, 0, 0], (201, {"nan": 3}))
    assert counts(queue.json("replay", "all.kqb")) == [204, 204, 0, 0]
    for selection, count in (["--job", 150], 1), (["--stream", "s1"], 100):
        assert counts(queue.json("replay", "all.kqb", *selection)) == [count, count, 0, 0]
    assert "with the id 7" in queue.error("replay", "one.kqb", "--job", 7)

    whole = (queue.scratch / "one.kqb").read_bytes()
    for data, words in [
        (whole[:-5], "cut short"),
        (whole[:99] + bytes([whole[99] ^ 1]) + whole[100:], "checksum"),
        (b"{}", "not a bundle"),
    ]:
        (queue.scratch / "bad.kqb").write_bytes(data)
        assert words in queue.error("replay", "bad.kqb")


def test_a_bundles_kernel_runs_only_when_it_is_trusted(gpu, queue):
    queue.add(suspect_kernel("b[i] = a[i];", 64))
    queue.wire.run("suspect", [job({"x": noise(64)})])
    assert "--trust-kernels" in queue.cli("export", "bug.kqb").stderr
    assert "--trust-kernels" in queue.error("replay", "bug.kqb")
    assert queue.json("replay", "bug.kqb", "--trust-kernels")["identical"] == 1


def test_a_trace_has_every_job_inside_its_batch(broker, plugin):
    broker.start_worker("--plugin", plugin, "--max-batch", 16)
    broker.add(SCALE)
    broker.add(SUSPECT_PLUGIN)
    broker.wire.run("scale", [job({"x": noise(3)}, stream='a"\n<b>')] * 100)
    broker.wire.run("suspect", [act(ABORT, max_attempts=1), act(NOTHING)])
    summary = broker.json("trace", "trace.json")
    events = json.loads((broker.scratch / "trace.json").read_text())["traceEvents"]

    batches = {event["args"]["batch"]: event for event in events if event["ph"] == "X"}
    begun = [event for event in events if event["ph"] == "b"]
    jobs = {event["args"]["job"]: event["args"] for event in begun if "job" in event["args"]}
    assert (summary["jobs"], summary["batches"], summary["workers"]) == (102, len(batches), 1)
    assert sorted(jobs) == list(range(1, 103))
    assert jobs[1]["stream"] == 'a"\n<b>' and jobs[101]["status"] == "failed"
    assert len(begun) == sum(event["ph"] == "e" for event in events)
    runs = [event for event in begun if event["name"] == "running"]
    assert len(runs) == 101 and any(event["name"] == "returned" for event in begun)
    assert all(run["ts"] == batches[run["args"]["batch"]]["ts"] for run in runs)

    ends = {}
    for batch in sorted(batches.values(), key=lambda batch: batch["ts"]):
        assert batch["ts"] >= ends.get(batch["tid"], 0), "batches overlap in one lane"
        ends[batch["tid"]] = batch["ts"] + batch["dur"]
    assert broker.json("trace", "part.json", "--job", "5-9")["jobs"] == 5
