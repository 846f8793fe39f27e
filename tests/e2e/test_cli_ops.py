"""The commands for whoever is on call."""

import hashlib
import json
import os
import pty
import re
import signal
import subprocess
import time

import numpy
import pytest
from harness import KERNQ, kill, read_line, stop, wait_until
from pipelines import SCALE, TOTAL, floats
from wire import job

HOSTILE = 'a"b\\c\n\x1b[2J\u202e%s'
NAN = float("nan")


def scalings(count, **fields):
    return [job({"x": floats(number)}, **fields) for number in range(count)]


def listed(queue, *filters):
    return [row["id"] for row in queue.json("jobs", *filters)["jobs"]]


def test_jobs_are_filtered_and_paged(broker):
    broker.add(SCALE)
    broker.add(TOTAL)
    broker.wire.submit("scale", scalings(3, group="g"), queue="night")
    broker.wire.submit("total", [job({"x": 1}, stream="s")] * 2)
    broker.cli("cancel", 2)
    assert listed(broker) == [5, 4, 3, 2, 1]
    assert listed(broker, "--queue", "night", "--status", "queued") == [3, 1]
    assert listed(broker, "--pipeline", "total", "--stream", "s", "--oldest-first") == [4, 5]
    assert listed(broker, "--group", "g", "--status", "done, cancelled", "--since", "1h") == [2]
    assert listed(broker, "--until", "1h") == []
    page = broker.cli("jobs", "--limit", 2)
    assert "--from 3" in page.stderr and "no worker is ready" in page.stdout
    assert listed(broker, "--from", 3, "--limit", 2) == [3, 2]


def test_show_tells_a_jobs_story_and_gives_its_inputs_back(queue):
    queue.add(TOTAL)
    queue.wire.run("total", [job({"x": NAN}, stream="s")])
    queue.wire.submit("total", [job({"x": 1}, stream="s")] * 2)
    worker = queue.worker_status(queue.worker)["id"]
    failed = queue.cli("show", 1).stdout
    assert re.search(rf"accepted\n.* leased +{worker} +1 .*s\n.* failed ", failed)
    waiting = queue.cli("show", 3).stdout
    assert "job 1 failed and blocks the stream" in waiting and "1 go first" in waiting
    queue.cli("show", 1, "--out", "kept")
    assert numpy.isnan(numpy.load(queue.scratch / "kept/x.npy"))
    assert "there is no job 9" in queue.error("show", 9)


def test_an_input_that_is_another_jobs_output_is_left_out_of_the_inputs(queue):
    queue.add(SCALE)
    queue.wire.run("scale", scalings(1))
    queue.cli("submit", "scale", "x=@1:y", "gain=7")
    inputs = queue.json("show", 2, "--inputs")["inputs"]
    assert inputs == {"gain": {"dtype": "float32", "shape": [], "values": 7}}


def test_bulk_cancel_says_how_many_and_needs_a_yes(broker):
    broker.add(SCALE)
    broker.wire.submit("scale", scalings(5000), queue="night")
    broker.wire.submit("scale", scalings(1, after=[1]), queue="night")
    broker.wire.submit("scale", scalings(1))
    refusal = broker.cli("cancel", "--queue", "night", code=2, stdin=subprocess.DEVNULL).stderr
    assert "would cancel 5001 jobs; add --yes" in refusal
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\ny\n")
    assert "5002 jobs" in broker.cli("cancel", "--all", code=2, stdin=terminal).stderr
    assert broker.status()["jobs"]["cancelled"] == 0
    assert "cancelled 5001 jobs" in broker.cli("cancel", "--queue", "night", stdin=terminal).stdout
    os.close(keyboard)
    os.close(terminal)
    broker.restart_broker()
    assert listed(broker, "--status", "queued,failed") == [5002]
    assert "either the ids" in broker.error("cancel", 1, "--all")


def test_bulk_retry_takes_each_failed_job_once(broker):
    broker.add(SCALE)
    broker.wire.submit("scale", scalings(1))
    broker.wire.submit("scale", scalings(3, after=[1]))
    broker.cli("cancel", 1)
    assert broker.json("retry", "--status", "cancelled,failed", "--yes")["ids"] == [5, 6, 7, 8]
    assert broker.json("retry", "--all", "--yes")["ids"] == []
    broker.start_worker()
    assert {result["status"] for result in broker.wire.wait([5, 6, 7, 8])} == {"done"}


def test_pause_resume_weight_and_drain(queue):
    queue.add(SCALE)
    queue.cli("pause", "nightly")
    ids = queue.wire.submit("scale", scalings(2), queue="nightly")
    assert re.search(r"nightly +2 +2 +0 .* is paused", queue.cli("status").stdout)
    assert queue.json("weight", "nightly", 7)["queues"][0].items() >= {"paused": True}.items()
    assert "did you mean nightly?" in queue.error("pause", "nigthly")
    queue.cli("resume")
    queue.wire.wait(ids)
    (worker,) = queue.json("workers")["workers"]
    assert re.search(rf"{worker['id']} +{queue.worker.pid} ", queue.cli("workers").stdout)
    assert "has left" in queue.cli("drain", worker["id"], "--wait").stdout
    assert queue.worker.wait() == 0


def test_workers_report_their_gpu(queue, gpu):
    figures = wait_until(lambda: queue.json("workers")["workers"][0]["gpu"])
    assert 0 < figures["memory_used_bytes"] < figures["memory_total_bytes"]
    assert 0 <= figures["use_percent"] <= 100
    assert "GiB" in queue.cli("workers").stdout


def test_the_log_is_followed_across_a_restart_with_no_gap_or_repeat(broker):
    broker.add(SCALE)
    follower = broker.spawn("log", "--follow", "--json")
    lines = [read_line(follower)]
    broker.wire.submit("scale", scalings(2500))
    broker.restart_broker()
    broker.wire.submit("scale", scalings(1))
    while json.loads(lines[-1]).get("job") != 2501:
        lines.append(follower.stdout.readline())
    assert "".join(lines) == broker.cli("log", "--from", 0, "--json").stdout
    assert "".join(lines[-7:]) == broker.cli("log", "--limit", 7, "--json").stdout
    assert len(lines) == 2501 + 5  # two starts, the pipeline, its activation and the queue


def digests(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "lock" not in path.name)
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


@pytest.mark.parametrize("ending", ["stopped", "killed", "index damaged", "index missing"])
def test_a_folder_is_read_without_its_broker_and_left_as_it_is(queue, ending):
    queue.add(SCALE)
    queue.add(TOTAL)
    queue.wire.run("total", [job({"x": 5}, stream="s")])
    stop(queue.worker)
    queue.wire.submit("scale", scalings(1))
    queue.wire.submit("scale", scalings(1, after=[2]))
    commands = [("show", 1), ("result", 1), ("log",), ("pipeline", "list"), ("streams",)]
    live = [queue.cli(*command).stdout for command in commands]
    counts = queue.status()["jobs"]
    stop(queue.broker, signal.SIGKILL if ending == "killed" else signal.SIGTERM)
    if ending == "index damaged":
        (queue.dir / "index.mdb").write_bytes(b"junk" * 4096)
    if ending == "index missing":
        (queue.dir / "index.mdb").unlink()

    before = digests(queue.dir)
    assert [queue.cli(*command).stdout for command in commands] == live
    assert queue.json("status").items() >= {"live": False, "jobs": counts}.items()
    assert "read from the folder" in queue.cli("status").stderr
    assert queue.json("jobs")["jobs"][0]["reason"] == "it waits for 1 other job"
    assert queue.json("result", 2)["status"] == "queued"
    assert digests(queue.dir) == before


def test_the_queue_is_shown_as_it_was(queue):
    queue.add(SCALE)
    queue.cli("pause")
    ids = queue.wire.submit("scale", scalings(3))
    paused = queue.status()
    time.sleep(0.003)  # so that what follows has a later millisecond
    queue.cli("resume")
    queue.wire.wait(ids)
    lease = queue.json("show", 1)["timeline"][1]["event"]
    moment = numpy.datetime64(paused["at_ms"] + 1, "ms")
    for _ in ("beside the broker", "past a checkpoint"):
        for at in (paused["event"], f"{moment}Z"):
            then = queue.json("status", "--at", at)
            assert then["jobs"] == paused["jobs"] and then["queues"][0]["paused"]
        assert queue.json("show", 1, "--at", lease)["status"] == "running"
        assert queue.json("status", "--at", "0s")["jobs"]["done"] == 3
        assert sum(queue.json("status", "--at", "2001-01-01")["jobs"].values()) == 0
        kill(queue.worker)
        stop(queue.broker)
    assert "expected a time such as" in queue.error("status", "--at", "01/02/2027")
    assert "no event's number" in queue.error("status", "--at", 10)


def test_users_text_stays_text(broker):
    broker.add(SCALE)
    labels = {"key": HOSTILE, "stream": HOSTILE, "group": HOSTILE}
    broker.wire.submit("scale", scalings(1, **labels), queue=HOSTILE)
    for command in (["status"], ["jobs"], ["show", 1], ["log"], ["pause"], ["streams"]):
        text = broker.cli(*command).stdout
        assert "[2J" in text and text.replace("\n", "").isprintable()
    assert broker.json("show", 1).items() >= labels.items()
    assert broker.cli("complete", "--", "resume", "").stdout == ""


@pytest.mark.parametrize(
    "line, expected",
    [
        ("sta", "status"),
        ("pipeline l", "list"),
        ("jobs --ol", "--oldest-first"),
        ("jobs --status fa", "failed"),
        ("submit sc", "scale"),
        ("resume n", "night"),
    ],
)
def test_bash_completes_commands_options_and_names(broker, line, expected):
    broker.add(SCALE)
    broker.cli("pause", "night")
    script = broker.cli("completion", "bash").stdout
    script += f"COMP_WORDS=(kernq {line}); COMP_CWORD={len(line.split())}\n"
    script += '_kernq "$0"; echo "${COMPREPLY[@]}"'
    offered = subprocess.check_output(["bash", "-c", script, KERNQ], env=broker.environment)
    assert offered.decode().split() == [expected]
