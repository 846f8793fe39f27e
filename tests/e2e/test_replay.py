"""kernq replay"""

import hashlib
import signal

import numpy
from harness import stop
from pipelines import MISBEHAVE, NOTHING, SCALE, TOTAL, VARY, floats
from wire import job

RANDOM = numpy.random.default_rng(1)


def noise(length):
    return RANDOM.standard_normal(length, "float32")


def counts(report):
    return [report[key] for key in ("replayed", "identical", "different", "not_comparable")]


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

    assert stop(queue.worker) == stop(queue.broker) == 0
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
    for step in range(40):
        inputs = {"x": {"dtype": "float32", "shape": [], "default": step}}
        queue.add({**TOTAL, "inputs": inputs, "state_version": step // 15})
        queue.wire.run("total", [job(stream="s")] * 2)
        if step % 16 == 7:
            queue.restart_broker(signal.SIGKILL)
    assert counts(queue.json("replay")) == [80, 80, 0, 0]
    assert counts(queue.json("replay", "--job", 80)) == [1, 1, 0, 0]


def test_a_launch_that_does_not_fit_is_split(queue):
    queue.add(SCALE)
    queue.wire.run("scale", [job({"x": noise(1 << 15)}) for _ in range(60)])
    assert counts(queue.json("replay", "--memory-bytes", "8M")) == [60, 60, 0, 0]


def test_code_that_is_not_deterministic_is_caught(broker, plugin):
    broker.start_worker("--plugin", plugin)
    broker.add(MISBEHAVE)
    actions = [NOTHING, NOTHING, VARY, NOTHING, VARY]
    results = broker.wire.run("misbehave", [job({"x": floats(action, 0)}) for action in actions])
    report = broker.json("replay", "--plugin", plugin, code=1)
    assert counts(report) == [5, 3, 2, 0]
    first = report["first_difference"]
    assert (first["job"], first["output"]) == (results[2]["id"], "y")
    message = broker.error("replay", "--plugin", plugin, code=1)
    assert f"job {first['job']} is the first to differ: element 1 of output y" in message

    report = broker.json("replay", code=2)
    assert (report["replayed"], report["skipped"]) == (0, 5)
    assert "plugin" in report["skip_reason"]


def test_another_platform_is_never_called_identical(broker, plugin):
    broker.start_worker("--plugin", plugin)
    broker.add(MISBEHAVE)
    broker.wire.run("misbehave", [job({"x": floats(NOTHING, 1)})])
    rebuilt = broker.scratch / "rebuilt.so"
    rebuilt.write_bytes(plugin.read_bytes() + b"\0")
    report = broker.json("replay", "--plugin", rebuilt)
    assert counts(report) == [1, 0, 0, 1]
    assert report["other_platform"]["largest_error"] == 0
    text = broker.cli("replay", "--plugin", rebuilt).stdout
    assert "another platform" in text and "identical" not in text


def test_a_gpus_journal_is_close_on_the_cpu(gpu, queue):
    queue.add("score")
    queue.wire.run("score", [job({"x": noise(256)}) for _ in range(50)])
    report = queue.json("replay", "--device", "cpu")
    assert counts(report) == [50, 0, 0, 50]
    assert report["other_platform"]["largest_error"] < 1e-5


def test_damage_is_exit_code_1_and_names_the_job(queue):
    queue.add(SCALE)
    x = noise(100)
    queue.wire.run("scale", [job({"x": x})])
    assert stop(queue.worker) == stop(queue.broker) == 0
    for path in filter(lambda path: path.is_file(), queue.dir.rglob("*")):
        with open(path, "r+b") as file:
            if (offset := file.read().find(x.tobytes())) >= 0:
                file.seek(offset)
                file.write(floats(12345).tobytes())
    message = queue.error("replay", code=1)
    assert "job 1" in message and "checksum" in message
