"""kernq replay names the job and the step of a planted fault."""

import itertools
import shutil
import subprocess

import numpy
import pytest
from faults import MISBEHAVING_TOTAL, act
from harness import DEADLINE_S, DEVICE, KERNQ
from pipelines import ABORT, FAIL, HANG, NOTHING, OVERRUN, SLEEP, VARY, floats, identity
from replaying import (
    METER,
    SUSPECT_PLUGIN,
    blame,
    counts,
    feed_meters,
    noise,
    reading,
    suspect_kernel,
)
from wire import job, outputs_of

NEGATIVE = job({"x": floats(1, 1, -1, 1)}, stream="s1")


@pytest.fixture
def suspect(broker, plugin):
    """Runs jobs through SUSPECT_PLUGIN, and gives a function that replays them."""

    def record(*jobs):
        broker.start_worker("--plugin", plugin)
        broker.add(SUSPECT_PLUGIN)
        broker.wire.run("suspect", list(jobs))
        return lambda *options, code=0: broker.json(
            "replay", "--plugin", plugin, *options, code=code
        )

    return record


def under(queue, *tool):
    """Replays job 1 in one process under a debugging tool, and gives all that it printed."""
    if not shutil.which(tool[0]):
        pytest.skip(f"needs {tool[0]}")

    def replay(*options):
        return subprocess.run(
            [*tool, KERNQ, "replay", "--in-process", "--job", "1", *options],
            env=queue.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=DEADLINE_S,
        ).stdout

    return replay


def test_a_nan_deep_in_a_stream_is_traced_to_its_job_and_step(queue):
    queue.add(METER)
    feed_meters(queue, streams=3, steps=700)
    [culprit] = queue.wire.run("meter", [NEGATIVE])
    feed_meters(queue, streams=3, steps=100)
    report = queue.json("replay")
    assert counts(report) == [2401, 2401, 0, 0]
    assert blame(report) == (culprit["id"], {"nan": 3})
    text = queue.cli("replay", "--stream", "s1").stdout
    assert f"job {culprit['id']}: step 3 (Log) makes the first NaN, in 1 of the 4 elements" in text
    assert "the state level already holds NaN" in queue.cli("replay", "--job", 2400).stdout


def test_a_nan_that_hides_in_the_state_is_found_with_steps(queue):
    queue.add({**METER, "outputs": ["kept"]})
    results = queue.wire.run("meter", [reading("s1"), NEGATIVE, reading("s1")])
    assert blame(queue.json("replay", "--steps")) == (results[1]["id"], {"nan": 3})


def test_jobs_that_failed_in_a_stream_fail_again_from_the_state_that_they_had(queue):
    queue.add({**METER, "require_finite": True, "on_failure": "skip"})
    before = feed_meters(queue, streams=3, steps=100)
    results = queue.wire.run("meter", [NEGATIVE, reading("s1"), NEGATIVE, reading("s1")])
    report = queue.json("replay")
    assert (report["identical"], report["failed_again"]) == (302, 2)
    assert blame(report) == (301, {"nan": 3})
    assert queue.json("replay", "--status", "failed")["failed_again"] == 2
    for failed, previous in (301, before[-2]), (303, results[1]):
        queue.cli("replay", "--job", failed, "--dump", "out")
        level = numpy.load(queue.scratch / "out/level.npy")
        assert level.tobytes() == outputs_of(previous)["y"].tobytes()


def test_steps_and_dumps_show_what_was_computed(queue):
    queue.add("gru")
    results = queue.wire.run("gru", [job({"x": noise(64)}, stream="s") for _ in range(70)])
    report = queue.json("replay", "--job", 70, "--steps", "--dump", "all")
    assert blame(report) == (70, {})
    saved = {path.stem: numpy.load(path) for path in (queue.scratch / "all").iterdir()}
    assert saved["h"].tobytes() == outputs_of(results[-2])["y"].tobytes()
    assert saved["y"].tobytes() == outputs_of(results[-1])["y"].tobytes()
    assert numpy.array_equal(saved["z_x"], saved["gates_x"][128:256])
    assert numpy.array_equal(saved["kept"], saved["update"] * saved["gap"])
    rows = report["inspection"]["steps"]
    assert len(rows) == len(saved) == 22
    for row in rows:
        array = saved[row["name"]]
        assert row["shape"] == list(array.shape) and ("time_us" in row) == ("step" in row)
        shown = [row["min"], row["max"], row["mean"]]
        assert shown == pytest.approx([array.min(), array.max(), array.mean(dtype="f8")], 1e-6)

    queue.cli("replay", "--job", 70, "--dump", "some", "--only", 1, "--only", "gap")
    assert {path.stem for path in (queue.scratch / "some").iterdir()} == {"x", "h", "from_x", "gap"}
    assert '"gasp"' in queue.error("replay", "--job", 70, "--dump", "some", "--only", "gasp")
    assert blame(queue.json("replay", "--job", 70, "--compare", DEVICE)) == (70, {"agrees": None})


def test_any_name_of_a_tensor_is_dumped_inside_the_folder(queue):
    names = [
        "x",
        "../up/\x1b[2J",
        "/encoder/layer.0/" * 14 + "a",
        "/encoder/layer.0/" * 14 + "b",
        "y",
    ]
    steps = [{"op": "Neg", "in": [a], "out": [b]} for a, b in itertools.pairwise(names)]
    queue.add({**identity("float32", []), "steps": steps})
    queue.wire.run("identity", [job({"x": 1})])
    assert "\x1b" not in queue.cli("replay", "--steps").stdout
    rows = queue.json("replay", "--dump", "out")["inspection"]["steps"]
    assert [numpy.load(queue.scratch / row["file"]) for row in rows] == [1, -1, 1, -1, 1]
    assert len(list((queue.scratch / "out").glob("*.npy"))) == 5


def test_thousands_of_steps_can_be_shown(queue):
    steps = [{"op": "Add", "in": [f"t{i}", "t0"], "out": [f"t{i + 1}"]} for i in range(3000)]
    inputs = {"t0": {"dtype": "int32", "shape": []}}
    queue.add({"name": "long", "inputs": inputs, "steps": steps, "outputs": ["t3000"]})
    queue.wire.run("long", [job({"t0": 1})])
    rows = queue.json("replay", "--steps")["inspection"]["steps"]
    assert [row["max"] for row in rows] == list(range(1, 3002))


def test_a_plugin_that_is_not_deterministic_is_named(suspect):
    replay = suspect(*map(act, [NOTHING, NOTHING, VARY, NOTHING, VARY]))
    report = replay(code=1)
    assert counts(report) == [5, 3, 2, 0]
    first = report["first_difference"]
    assert (first["job"], first["output"], first["element"]) == (3, "y", 1) and first["error"] > 0
    assert blame(report) == (3, {"varies": 2})


def test_failures_crashes_and_hangs_are_pinned_to_their_step(suspect):
    once = {"max_attempts": 1}
    replay = suspect(act(NOTHING), act(FAIL), act(ABORT, **once), act(HANG, timeout_ms=200, **once))
    report = replay()
    assert (report["identical"], report["failed_again"], report["skipped"]) == (1, 1, 2)
    assert blame(report) == (2, {"failure": 2})
    assert replay("--status", "failed")["failed_again"] == 3
    for chosen, words in (3, "signal 6"), (4, "run limit of 200 ms"):
        report = replay("--job", chosen, "--steps")
        assert blame(report) == (chosen, {"crash": 2})
        assert words in report["first_failure"]["message"]
        assert [row["name"] for row in report["inspection"]["steps"]] == ["x", "a"]


def test_a_crash_in_a_batch_is_one_jobs_and_the_rest_are_judged(suspect):
    replay = suspect(*[act(SLEEP, 800 * (i == 20)) for i in range(50)])
    report = replay("--timeout-ms", 150, code=1)
    assert counts(report) == [50, 49, 1, 0]
    assert blame(report) == (21, {"crash": 2})


def test_a_crash_in_a_stream_skips_only_what_depends_on_it(broker, plugin):
    broker.start_worker("--plugin", plugin)
    broker.add(MISBEHAVING_TOTAL)
    broker.add(METER)
    feed_meters(broker, streams=2, steps=5)
    broker.wire.run("misbehave", [act(NOTHING, stream="s")] * 3)
    feed_meters(broker, streams=2, steps=5)
    broker.environment["KERNQ_TEST_BROKEN"] = "1"
    report = broker.json("replay", "--plugin", plugin, code=1)
    assert (counts(report), report["skipped"]) == ([21, 20, 1, 0], 2)
    assert blame(report) == (11, {"crash": 1})


def test_a_write_past_the_end_of_an_output_is_named(suspect):
    if DEVICE != "cpu":
        pytest.skip("the plugin does this only on the CPU")
    replay = suspect(act(OVERRUN, 7))
    assert blame(replay("--steps")) == (1, {"overrun": 2})


def test_gdb_stops_in_a_plugin_that_crashes(broker, suspect, plugin):
    replay = under(broker, "gdb", "-batch", "-ex", "run", "-ex", "backtrace", "--args")
    suspect(act(ABORT, max_attempts=1))
    output = replay("--plugin", plugin)
    assert "SIGABRT" in output and "plugin.c:" in output


def test_a_kernel_that_adds_floats_with_atomics_is_named(gpu, queue):
    queue.add(suspect_kernel("atomicAdd(b, a[i]);", 1 << 16))
    queue.wire.run("suspect", [job({"x": x}) for x in [0 * noise(1 << 16), noise(1 << 16) ** 5]])
    assert blame(queue.json("replay", "--steps", code=1)) == (2, {"varies": 2})


OUT_OF_BOUNDS = suspect_kernel("b[i + (long long)a[0]] = a[i];", 64)
FAR = job({"x": numpy.full(64, 1e13, "float32")}, max_attempts=1)


def test_a_kernel_that_writes_out_of_bounds_is_named(gpu, queue):
    queue.add(OUT_OF_BOUNDS)
    for x in 0, 1:
        queue.wire.run("suspect", [job({"x": numpy.full(64, x, "float32")})])
    queue.wire.run("suspect", [FAR])
    assert blame(queue.json("replay", "--job", 2, "--steps")) == (2, {"overrun": 2})
    report = queue.json("replay", "--status", "failed")
    assert blame(report) == (3, {"crash": 2})
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in report["inspection"]["findings"][0]["message"]


def test_nvidias_tools_give_the_line_of_a_users_kernel(gpu, queue):
    sanitize = under(queue, "compute-sanitizer")
    debug = under(queue, "cuda-gdb", "-batch", "-ex", "run", "-ex", "backtrace", "--args")
    queue.add(OUT_OF_BOUNDS)
    queue.wire.run("suspect", [FAR])
    assert "suspect.cu:3" in sanitize()
    assert "suspect.cu:" in debug()
