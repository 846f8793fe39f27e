"""kernq replay --with and --set"""

import json
import shutil
import struct

import numpy
import pytest
from harness import EXAMPLES
from pipelines import SCALE, TOTAL, floats
from replaying import METER, blame, counts, feed_meters, noise
from wire import job, outputs_of


def score_with_changed_weight(queue, name, change):
    weights = bytearray((EXAMPLES / "score.safetensors").read_bytes())
    [header_bytes] = struct.unpack_from("<Q", weights)
    start = json.loads(weights[8 : 8 + header_bytes])[name]["data_offsets"][0]
    numpy.frombuffer(weights, "float32", 1, 8 + header_bytes + start)[0] += change
    (queue.scratch / "score.safetensors").write_bytes(weights)
    return shutil.copy(EXAMPLES / "score.json", queue.scratch)


def test_a_changed_weight_is_measured_and_traced_to_its_step(queue):
    queue.add("score")
    queue.add(SCALE)
    queue.wire.run("scale", [job({"x": noise(3)})])
    jobs = [job({"x": noise(256)}) for _ in range(200)]
    before = queue.wire.run("score", jobs)
    assert counts(queue.json("replay", "--with", EXAMPLES / "score.json")) == [200, 200, 0, 0]

    changed = score_with_changed_weight(queue, "b2", 0.01)
    report = queue.json("replay", "--with", changed, code=1)
    assert blame(report) == (before[0]["id"], {"parts": 5})

    queue.cli("pipeline", "add", changed)
    after = queue.wire.run("score", jobs)
    was, now = (numpy.array([outputs_of(r)["y"] for r in rs], "f8") for rs in (before, after))
    errors = numpy.abs(now - was)
    assert report["changed"] == report["different"] == errors.any(axis=1).sum()
    assert report["largest_error"] == pytest.approx(errors.max(), 1e-6)
    assert report["largest_relative_error"] == pytest.approx((errors / was).max(), 1e-6)
    worst = numpy.argsort(-errors.max(axis=1), kind="stable")[:5]
    assert [row["job"] for row in report["worst"]] == [before[i]["id"] for i in worst]

    tolerant = ["replay", "--with", changed, "--job", "2-201", "--atol"]
    assert queue.json(*tolerant, errors.max() * 1.01)["close"] == report["changed"]
    assert queue.json(*tolerant, errors.max() * 0.99, code=1)["different"] >= 1


def test_streams_evolve_their_own_state_past_snapshots(queue):
    queue.add(TOTAL)
    queue.wire.run("total", [job({"x": 1}, stream=str(i % 2)) for i in range(600)])
    steps = [{"op": "Add", "in": ["x", "x"], "out": ["twice"]}]
    steps += [{"op": "Add", "in": ["sum", "twice"], "out": ["y"]}]
    doubled = queue.write_pipeline({**TOTAL, "steps": steps})
    queue.cli("export", "all.kqb")
    for source in [], ["all.kqb"]:
        replay = ["replay", *source, "--with", doubled]
        assert queue.json(*replay, code=1)["largest_error"] == 300
        assert queue.json(*replay, "--job", "401-600", code=1)["largest_error"] == 100


def test_a_changed_pipeline_may_have_other_inputs_state_and_outputs(queue):
    queue.add(METER)
    feed_meters(queue, streams=2, steps=80)
    inputs = {"more": {"dtype": "float32", "shape": [], "default": 1}, **METER["inputs"]}
    state = {**METER["state"], "last": {"dtype": "float32", "shape": [], "next": "more"}}
    grown = {**METER, "inputs": inputs, "state": state, "outputs": ["kept", "y"]}
    assert queue.json("replay", "--with", queue.write_pipeline(grown))["identical"] == 160
    shrunk = queue.write_pipeline({**METER, "outputs": ["kept"]})
    assert "y is gone" in queue.error("replay", "--with", shrunk, code=1)


def test_another_input_can_be_tried(queue):
    queue.add(SCALE)
    queue.wire.run("scale", [job({"x": floats(1, 2)})])
    report = queue.json("replay", "--job", 1, "--set", "gain=5", code=1)
    assert (report["largest_error"], blame(report)) == (6, (1, {"parts": 1}))
    longer = f"x={queue.save(floats(1, 2, 3))}"
    queue.cli("replay", "--job", 1, "--set", longer, "--dump", "out", code=1)
    assert list(numpy.load(queue.scratch / "out/y.npy")) == [2, 4, 6]
    assert 'no input "gian"' in queue.error("replay", "--set", "gian=5")
    assert "expected float32" in queue.error("replay", "--set", f"x={queue.save(numpy.ones(2))}")
