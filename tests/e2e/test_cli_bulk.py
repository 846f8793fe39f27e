"""Many jobs from one command, sound files, and a group's results."""

import json
import os
import pty
import wave

import numpy
import pytest
from harness import kill, wait_until
from pipelines import SCALE, TOTAL, floats, identity

ROWS = numpy.arange(15000, dtype="float32").reshape(5000, 3)


def collected(queue, group):
    queue.cli("result", "--group", group, "--wait", "--out", "out")
    return numpy.load(queue.scratch / "out/y.npy")


def write_wav(path, samples, rate=16000):
    with wave.open(str(path), "wb") as file:
        file.setparams((samples[0].size, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return path


def test_rows_become_jobs_and_come_back_stacked_in_order(queue):
    queue.add(SCALE)
    gains = numpy.arange(5000, dtype="float32")
    rows = ["--rows", f"x={queue.save(numpy.asfortranarray(ROWS))}"]
    group = queue.cli("submit", "scale", *rows, "--rows", f"gain={queue.save(gains)}").stdout
    assert numpy.array_equal(collected(queue, group.strip()), ROWS * gains[:, None])
    assert "has 5000 jobs, but" in queue.error(
        "submit", "scale", *rows, "--rows", f"gain={queue.save(gains[1:])}"
    )


def test_an_interrupted_submit_is_run_again_and_adds_no_job_twice(folder):
    folder.start_broker("--max-jobs", 1000)
    folder.add(SCALE)
    command = ["submit", "scale", "--rows", f"x={folder.save(ROWS)}", "gain=3"]
    first = folder.spawn(*command)
    wait_until(lambda: folder.status()["jobs"]["queued"] == 1000)
    kill(first)
    folder.restart_broker()
    screen, terminal = pty.openpty()
    second = folder.spawn(*command, "--json", stderr=terminal)
    wait_until(lambda: folder.wire.ask("meters")["refusals"] >= 6)  # long enough for a bar
    folder.start_worker()
    summary = json.load(second.stdout)
    assert (summary["jobs"], summary["added"]) == (5000, 4000)
    assert b"/5000 jobs" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert numpy.array_equal(collected(folder, summary["group"]), ROWS * 3)
    assert folder.status()["jobs"]["done"] == 5000


@pytest.mark.parametrize("bad_line", ['{"x": [[1]]}', '{"x": [1'])
def test_no_row_is_queued_after_a_bad_one_so_the_mended_file_keeps_its_order(queue, bad_line):
    queue.add(SCALE)
    good = [json.dumps({"x": [row]}) for row in range(20000)]
    command = ["submit", "scale", "--jsonl", "j", "gain=1", "--group", "g"]
    (queue.scratch / "j").write_text("\n".join([*good[:5000], bad_line, *good[5001:]]))
    message = queue.error(*command)
    assert "j, line 5001: " in message and "the first 4096 jobs are queued" in message
    assert sum(queue.status()["jobs"].values()) == 4096
    (queue.scratch / "j").write_text("\n".join(good))
    queue.cli(*command)
    assert numpy.array_equal(collected(queue, "g")[:, 0], numpy.arange(20000))


def test_a_folder_goes_in_natural_order_and_may_grow(queue):
    queue.add(SCALE)
    inputs = queue.scratch / "in"
    inputs.mkdir()
    for name in (".DS_Store", "._a1.npy", "notes.txt"):
        (inputs / name).write_text("junk")
    for number in (10, 9):
        numpy.save(inputs / f"a{number}.npy", floats(number))
    assert "left out 1" in queue.cli("submit", "scale", "x=in", "--group", "g").stderr
    assert collected(queue, "g").tolist() == [[18], [20]]

    numpy.save(inputs / "a1.npy", floats(1, 2))
    assert queue.json("submit", "scale", "x=in/", "--group", "g")["added"] == 1
    assert "do not stack" in queue.error("result", "--group", "g", "--wait", "--out", "o")
    queue.cli("result", "--group", "g", "--out", "o", "--split")
    assert sorted(os.listdir(queue.scratch / "o")) == ["a1.npy", "a10.npy", "a9.npy"]
    assert numpy.load(queue.scratch / "o/a1.npy/y.npy").tolist() == [2, 4]

    numpy.save(inputs / "a9.npy", floats(0))
    message = queue.error("submit", "scale", "x=in", "--group", "g")
    assert "in/a9.npy" in message and "another --group" in message


def test_json_lines_as_people_save_them(queue):
    queue.add(SCALE)
    lines = [
        {"x": [1, 2.5]},
        {"inputs": {"x": queue.save(floats(3, 4)).name, "gain": 1}, "key": "k", "priority": -2},
        {"x": [5, 6], "gain": None},
    ]
    text = "\ufeff" + " \r\n\r\n".join(map(json.dumps, lines))
    (queue.scratch / "jobs.jsonl").write_bytes(text.encode())
    group = queue.json("submit", "scale", "--jsonl", "jobs.jsonl", "gain=10")["group"]
    assert collected(queue, group).tolist() == [[10, 25], [3, 4], [50, 60]]
    assert queue.json("show", 2).items() >= {"key": "k", "priority": -2}.items()


@pytest.mark.parametrize(
    "line, words",
    [
        ('{"x": [1,', "one JSON object on each line"),
        ('{"x": [1],}', "column 11: "),
        ("[1]", "expected an object"),
        ('{"x": [[1], [2, 3]]}', "x: its lists differ"),
        ('{"x": [1, "2"]}', "expected only numbers"),
        ('{"x": [1], "gian": 2}', "did you mean gain?"),
        ('{"x": "gone.npy"}', "gone.npy"),
        ('{"inputs": {"x": [1]}, "seed": "1"}', "seed: expected an integer"),
        ('{"inputs": {"x": [1]}, "sed": 1}', 'unknown field "sed"'),
        ('{"x": [[1]]}', "shape"),
    ],
)
def test_a_bad_line_is_named(broker, line, words):
    broker.add(SCALE)
    (broker.scratch / "j").write_text('{"x": [1]}\n\n' + line)
    message = broker.error("submit", "scale", "--jsonl", "j")
    assert "j, line 3: " in message and words in message


def test_a_group_is_whole_only_once_its_failures_are_retried(broker):
    broker.add(SCALE)
    broker.cli("submit", "scale", "--rows", f"x={broker.save(ROWS[:3])}", "--group", "g")
    broker.cli("cancel", 1)
    broker.start_worker()
    message = broker.error("result", "--group", "g", "--wait", "--out", "out", code=1)
    assert "1 of 3 jobs are not done" in message and not list(broker.scratch.glob("out/*"))
    broker.cli("retry", 1)
    assert numpy.array_equal(collected(broker, "g"), ROWS[:3] * 2)
    shown = broker.cli("result", "--group", "g", "--json").stdout.splitlines()
    assert [json.loads(line)["id"] for line in shown] == [4, 2, 3]
    broker.add(TOTAL)
    broker.cli("submit", "total", "x=1", "--stream", "s", "--group", "g")
    assert "--pipeline" in broker.error("result", "--group", "g")
    assert "no job has the group" in broker.error("result", "--group", "h")


def test_a_wav_file_gives_what_its_samples_give(queue):
    queue.add("logmel")
    samples = (numpy.sin(numpy.arange(8000) / 7) * 20000).astype("int16")
    plain = queue.save(samples.astype("float32") / 32768)
    sound = write_wav(queue.scratch / "a.WAV", samples)
    digests = {queue.json("run", "logmel", f"audio={path}")["digest"] for path in (plain, sound)}
    assert len(digests) == 1
    fast = write_wav(queue.scratch / "fast.wav", samples, 44100)
    assert "sample rate of 16000 Hz, got 44100" in queue.error("submit", "logmel", f"audio={fast}")
    stereo = write_wav(queue.scratch / "stereo.wav", samples.reshape(-1, 2))
    assert "one channel, got 2" in queue.error("submit", "logmel", f"audio={stereo}")


@pytest.mark.parametrize("shape", [(3, 2), (2, 3)])
def test_channels_take_the_axis_that_the_pipeline_gives_them(queue, shape):
    queue.add(identity("int16", shape))
    samples = numpy.array([[1, -32768], [2, 32767], [3, 0]])
    result = queue.json("run", "identity", f"x={write_wav(queue.scratch / 's.wav', samples)}")
    assert result["outputs"]["y"]["values"] == (samples if shape[0] == 3 else samples.T).tolist()
