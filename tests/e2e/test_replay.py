"""kernq replay: choosing jobs, and comparing them with their record."""

import datetime
import hashlib
import os
import pty
import signal

import numpy
import pytest
from harness import stop
from pipelines import MISBEHAVE, NOTHING, SCALE, SLEEP, TOTAL, floats
from replaying import METER, counts, damage, feed_meters, noise, reading, shut_down
from wire import job, tensor


def feed_streams(queue, streams, steps):
    jobs = [
        job({"x": noise(64)}, stream=f"s{number % streams}") for number in range(streams * steps)
    ]
    return [result["id"] for result in queue.wire.run("gru", jobs)]


def file_digests(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "lock" not in path.name)
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def test_mixed_work_replays_bit_for_bit_and_the_folder_stays_as_it_was(queue):
    assert "no done jobs" in queue.cli("replay").stdout
    for example in "score", "logmel", "option", "gru":
        queue.add(example)
    queue.wire.run("score", [job({"x": noise(256)}) for _ in range(1100)])
    queue.wire.run("logmel", [job({"audio": noise(800 + number % 70)}) for number in range(100)])
    queue.wire.run("option", [job()] * 10)
    feed_streams(queue, streams=7, steps=100)
    assert counts(queue.json("replay")) == [1910, 1910, 0, 0]

    shut_down(queue)
    before = file_digests(queue.dir)
    assert "1910 identical, 0 different" in queue.cli("replay", "--no-graphs").stdout
    assert file_digests(queue.dir) == before


def test_a_job_or_stream_can_be_chosen(queue):
    queue.add("gru")
    ids = feed_streams(queue, streams=3, steps=5)
    assert stop(queue.worker) == 0  # which saves a snapshot of each stream
    queue.start_worker()
    ids += feed_streams(queue, streams=3, steps=5)
    for chosen in ids[0], ids[10], ids[15], ids[-1]:
        assert counts(queue.json("replay", "--job", chosen)) == [1, 1, 0, 0]
    assert counts(queue.json("replay", "--stream", "s1")) == [10, 10, 0, 0]
    assert counts(queue.json("replay", "--max-streams", 2)) == [30, 30, 0, 0]

    waiting = queue.wire.submit("gru", [job({"x": noise(64)}, stream="s0", delay_ms=3_600_000)])
    assert "is queued" in queue.error("replay", "--job", *waiting)
    assert "is unknown" in queue.error("replay", "--job", 999)
    assert "nobody" in queue.error("replay", "--stream", "nobody")


def test_streams_are_followed_through_many_versions_and_restarts(queue):
    for step in range(70):
        inputs = {"x": {"dtype": "float32", "shape": [], "default": step}}
        queue.add({**TOTAL, "inputs": inputs, "state_version": step // 15})
        queue.wire.run("total", [job(stream="s")] * 2)
        if step % 16 == 7:
            queue.restart_broker(signal.SIGKILL)
    assert counts(queue.json("replay")) == [140, 140, 0, 0]
    assert counts(queue.json("replay", "--job", 140)) == [1, 1, 0, 0]


def test_a_launch_that_does_not_fit_is_split(queue):
    queue.add(SCALE)
    queue.wire.run("scale", [job({"x": noise(1 << 15)}) for _ in range(60)])
    assert counts(queue.json("replay", "--memory-bytes", "8M")) == [60, 60, 0, 0]


def test_jobs_are_chosen_by_range_pipeline_status_and_time(queue):
    queue.add(METER)
    first_version = queue.add(SCALE)
    queue.wire.run("scale", [job({"x": noise(3)})] * 5)
    feed_meters(queue, streams=2, steps=10)
    middle = datetime.datetime.now(datetime.UTC).isoformat()
    queue.add({**SCALE, "dims": {"n": 8}})
    queue.wire.run("scale", [job({"x": noise(3)})] * 7)
    feed_meters(queue, streams=2, steps=3)
    for selection, count in [
        (["--job", "4-12"], 9),
        (["--job", "30-999"], 9),
        (["--pipeline", "scale"], 12),
        (["--pipeline", f"scale@{first_version[:8]}"], 5),
        (["--since", middle], 13),
        (["--until", middle, "--stream", "s1"], 10),
        (["--status", "done", "--in-process"], 38),
    ]:
        assert counts(queue.json("replay", *selection)) == [count, count, 0, 0], selection
    assert "no failed job" in queue.error("replay", "--status", "failed")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--job", "9-3"], "from 9"),
        (["--status", "fine"], "expected done, failed"),
        (["--status", "expired"], "only done and failed"),
        (["--atol", "-1"], "--atol"),
        (["--only", "y"], "needs --dump"),
        (["--with", "missing.json"], "missing.json"),
        (["missing.kqb"], "missing.kqb"),
    ],
)
def test_bad_usage_names_its_cause(folder, arguments, words):
    assert words in folder.error("replay", *arguments)


def test_one_job_is_found_whatever_the_order_of_outcomes(broker):
    """Hundreds of commits, a backlog that runs backwards, and a pipeline that is added late."""
    broker.add(SCALE)
    for priority in range(60):
        broker.wire.submit("scale", [job({"x": noise(3)}, priority=priority)])
    broker.start_worker("--max-batch", 1)
    broker.wire.wait(list(range(1, 61)))
    broker.add(METER)
    for _ in range(140):
        broker.wire.run("meter", [reading("s")])
    for chosen in 1, 30, 60, 61, 124, 125, 126, 200:
        assert counts(broker.json("replay", "--job", chosen)) == [1, 1, 0, 0]


def test_an_operators_state_is_followed_and_a_damaged_snapshot_is_passed_over(queue):
    queue.add({**METER, "outputs": ["kept"]})
    feed_meters(queue, streams=1, steps=3)
    given = floats(5, 6, 7, 8)
    queue.cli("streams", "set", "meter", "s0", f"level={queue.save(given)}")
    feed_meters(queue, streams=1, steps=10)
    queue.cli("streams", "get", "meter", "s0", "--out", ".")  # which saves a snapshot
    last = feed_meters(queue, streams=1, steps=2)[-1]["id"]
    shut_down(queue)
    assert queue.cli("replay", "--job", last).stderr == ""

    damage(queue, numpy.load(queue.scratch / "level.npy").tobytes())
    for selection, words in [(["--job", last], "1 identical"), ([], "15 identical")]:
        run = queue.cli("replay", *selection)
        assert words in run.stdout and "position 13 is damaged" in run.stderr
    damage(queue, given.tobytes())
    assert "no steps lead to that" in queue.error("replay", "--job", last, code=1)


def test_a_job_that_reads_another_jobs_output_replays_done_or_failed(queue):
    queue.add({**SCALE, "require_finite": True})
    [parent] = queue.wire.submit("scale", [job({"x": noise(3)})])
    link = {"job": parent, "output": "y"}
    gains = [3, tensor("inf", "float32")]
    results = queue.wire.run("scale", [job({"x": link, "gain": gain}) for gain in gains])
    [doomed] = queue.wire.run("scale", [job({"x": {**link, "job": results[1]["id"]}})])
    report = queue.json("replay")
    assert (report["replayed"], report["identical"], report["failed_again"]) == (3, 2, 1)
    assert "no run to replay" in queue.error("replay", "--job", doomed["id"])


def test_another_platform_is_never_called_identical(broker, plugin):
    broker.start_worker("--plugin", plugin)
    broker.add(MISBEHAVE)
    broker.wire.run("misbehave", [job({"x": floats(NOTHING, 1)})])
    rebuilt = broker.scratch / "rebuilt.so"
    rebuilt.write_bytes(plugin.read_bytes() + b"\0")
    report = broker.json("replay", "--plugin", rebuilt)
    assert counts(report) == [1, 0, 0, 1]
    assert (report["other_platform"]["jobs"], report["largest_error"]) == (1, 0)
    text = broker.cli("replay", "--plugin", rebuilt).stdout
    assert "another platform" in text and "identical" not in text

    report = broker.json("replay", code=2)
    assert (report["replayed"], report["skipped"]) == (0, 1)
    assert "plugin" in report["first_skipped"]["message"]


def test_a_gpus_journal_is_close_on_the_cpu(gpu, queue):
    for example in "score", "logmel", "option", "gru":
        queue.add(example)
    queue.wire.run("score", [job({"x": noise(256)}) for _ in range(500)])
    queue.wire.run("logmel", [job({"audio": noise(16000)}) for _ in range(10)])
    queue.wire.run("option", [job()] * 10)
    feed_streams(queue, streams=4, steps=120)
    assert counts(queue.json("replay", "--device", "cpu")) == [1000, 0, 0, 1000]
    assert queue.json("replay", "--device", "cpu", "--atol", 0, code=1)["different"] > 0

    inspection = queue.json("replay", "--job", 1, "--compare", "cpu")["inspection"]
    [finding] = inspection["findings"]
    assert (finding["kind"], finding["step"]) == ("parts", 1)
    assert 0 < max(row.get("error", 0) for row in inspection["steps"]) < 1e-4


def test_a_long_replay_shows_its_progress_on_a_terminal(broker, plugin):
    broker.start_worker("--plugin", plugin)
    broker.add(MISBEHAVE)
    broker.wire.run("misbehave", [job({"x": floats(NOTHING, 0)})])
    broker.wire.run("misbehave", [job({"x": floats(SLEEP, 300)})])
    screen, terminal = pty.openpty()
    assert broker.spawn("replay", "--plugin", plugin, stderr=terminal).wait() == 0
    os.close(terminal)
    assert b"] 2/2 jobs" in os.read(screen, 65536)
    os.close(screen)


def test_damage_is_exit_code_1_and_names_the_job(queue):
    queue.add(SCALE)
    x = noise(100)
    queue.wire.run("scale", [job({"x": x})])
    shut_down(queue)
    damage(queue, x.tobytes())
    message = queue.error("replay", code=1)
    assert "job 1" in message and "checksum" in message
