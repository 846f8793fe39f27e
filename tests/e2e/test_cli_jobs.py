"""kernq run, submit, result, cancel, retry and status"""

import json

import numpy
import pytest
from harness import DEVICE, wait_until
from pipelines import SCALE, TOTAL, floats, identity

HOSTILE = 'a\x1b[2J\n"b"\u202e\u00e9'


def values_of(result, name="y"):
    return result["outputs"][name]["values"]


def test_run_prints_or_saves_the_result(queue):
    queue.add(SCALE)
    x = f"x={queue.save(floats(1, 2.5))}"
    assert queue.cli("run", "scale", x).stdout.splitlines() == [
        "job 1 is done",
        "NAME  DTYPE    SHAPE  VALUES",
        "y     float32  [2]    2 5",
    ]
    assert values_of(queue.json("run", "scale", x, "gain=-1e1")) == [-10, -25]
    assert values_of(queue.json("run", "scale", x, "gain=inf")) == ["Infinity"] * 2
    saved = queue.json("run", "scale", x, "--out", "new/folder")["outputs"]["y"]["file"]
    assert list(numpy.load(queue.scratch / saved)) == [2, 5]


def test_run_needs_no_broker_and_leaves_none(folder):
    path = folder.write_pipeline(TOTAL)
    options = ["--stream", "s", "--device", DEVICE]
    assert values_of(folder.json("run", path, "x=1", *options)) == 1
    runs = [folder.spawn("run", "total", "x=1", "--json", *options) for _ in range(3)]
    assert sorted(values_of(json.load(run.stdout)) for run in runs) == [2, 3, 4]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert not folder.json("status")["live"]


def test_running_a_file_leaves_the_active_version_alone(queue):
    active = queue.add(SCALE)
    other = queue.write_pipeline({**SCALE, "dims": {"n": 3}})
    assert queue.json("run", other, f"x={queue.save(floats(1))}")["version"] != active
    assert queue.json("pipeline", "show", "scale")["version"] == active


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float32", "float64"])
def test_npy_files_of_every_form_mean_the_same(queue, dtype):
    array = (numpy.arange(24).reshape(2, 3, 4) % 7).astype(dtype)
    queue.add(identity(dtype, array.shape))
    for version, order, layout in [(1, "<", "C"), (2, ">", "C"), (3, "<", "F"), (1, ">", "F")]:
        with open(queue.scratch / "in.npy", "wb") as file:
            variant = array.astype(array.dtype.newbyteorder(order), order=layout)
            numpy.lib.format.write_array(file, variant, version=(version, 0))
        assert values_of(queue.json("run", "identity", "x=in.npy")) == array.tolist()
    queue.cli("result", 1, "--out", ".")
    saved = numpy.load(queue.scratch / "y.npy")
    assert saved.dtype == array.dtype and numpy.array_equal(saved, array)


@pytest.mark.parametrize(
    "dtype, text, value",
    [
        ("int64", "-9007199254740993", -9007199254740993),
        ("uint64", "18446744073709551615", "18446744073709551615"),
        ("bool", "True", True),
        ("float64", ".1", 0.1),
        ("float32", "nan", "NaN"),
    ],
)
def test_numbers_arrive_exactly(queue, dtype, text, value):
    queue.add(identity(dtype, []))
    assert values_of(queue.json("run", "identity", f"x={text}")) == value


def test_wrong_inputs_are_explained(broker):
    broker.add(SCALE)
    numpy.savez(broker.scratch / "many.npz", x=floats(1))
    (broker.scratch / "table.csv").write_text("1,2\n")
    for argument, words in {
        f"x={broker.save(numpy.ones(2))}": ["float64", 'astype("float32")'],
        f"x={broker.save(floats(1, 2).reshape(1, 2))}": ["x", "[1, 2]"],
        f"x={broker.save(numpy.ones(2, complex))}": ["c16", "astype"],
        f"z={broker.save(floats(1))}": ["z"],
        "x=many.npz": ["many.npz", "numpy.save"],
        "x=table.csv": ["table.csv", "expected a .npy file"],
        "x=gone.npy": ["gone.npy"],
        "x=.": [".npy", "convert it"],
    }.items():
        message = broker.error("submit", "scale", argument)
        assert all(word in message for word in words), message
    assert "scael" in broker.error("submit", "scael")
    assert sum(broker.status()["jobs"].values()) == 0


def test_a_job_larger_than_a_frame_goes_through(queue):
    queue.add(SCALE)
    x = numpy.arange(17 << 20, dtype="float32")
    queue.cli("run", "scale", f"x={queue.save(x)}", "--out", ".")
    assert numpy.array_equal(numpy.load(queue.scratch / "y.npy"), 2 * x)


def test_a_submitted_job_waits_for_a_worker(broker):
    broker.add("option")
    job = broker.cli("submit", "option", "--seed", 2**64 - 1, "--priority", -5).stdout.strip()
    assert broker.cli("result", job).stdout.startswith(f"job {job} is queued: ")
    assert "is queued" in broker.error("result", job, "--wait-ms", 20, code=1)
    assert "is queued" in broker.error("result", job, "--out", "out", code=1)
    assert broker.json("result", 99, code=2) == {"id": 99, "status": "unknown"}

    waiter = broker.spawn("result", job, "--wait", "--json")
    broker.restart_broker()
    broker.start_worker()
    result = json.load(waiter.stdout)
    assert result["seed"] == str(2**64 - 1)
    assert values_of(result, "price") == pytest.approx(10.45, abs=0.3)


def test_a_key_gives_the_original_job(broker):
    broker.add("option")
    first = broker.json("submit", "option", "--key", "k", "--group", "g")
    assert broker.json("submit", "option", "--key", "k") == first
    assert "key" in broker.error("submit", "option", "--key", "k", "strike=1")


def test_jobs_wait_for_other_jobs_and_take_their_outputs(broker):
    broker.add(SCALE)
    x = f"x={broker.save(floats(1, 2))}"
    first = broker.json("submit", "scale", x)["id"]
    held = broker.json("submit", "scale", x, "--delay-ms", 3_600_000)["id"]
    linked = broker.json("submit", "scale", f"x=@{first}:y", "gain=10")["id"]
    later = broker.json("submit", "scale", x, "--after", first, "--after", held)["id"]
    broker.start_worker()
    assert values_of(broker.json("result", linked, "--wait")) == [20, 40]
    assert broker.json("result", later)["status"] == "queued"
    broker.cli("cancel", held)
    assert f"job {later} is failed" in broker.error("result", later, "--wait", code=1)
    assert broker.json("replay")["identical"] == 2


def test_cancelled_and_expired_jobs_can_be_retried(broker):
    broker.add("option")
    cancelled = broker.json("submit", "option", "--seed", 0)["id"]
    expired = broker.json("submit", "option", "--deadline-ms", 1, "--max-attempts", 1)["id"]
    assert "is expired" in broker.error("result", expired, "--wait", code=1)
    assert broker.cli("cancel", cancelled, expired).stdout.split() == [
        *["JOB", "STATUS"],
        *[str(cancelled), "cancelled"],
        *[str(expired), "expired"],
    ]
    assert "job 99 is unknown" in broker.error("cancel", 99)

    broker.start_worker()
    again = int(broker.cli("retry", cancelled).stdout)
    assert broker.json("retry", cancelled) == {"ids": [again]}
    assert broker.json("result", again, "--wait")["seed"] == 0
    assert "done" in broker.error("retry", again)


def test_a_failed_job_is_exit_code_1(queue):
    queue.add(TOTAL)
    options = ["--stream", "s", "--timeout-ms", 60_000, "--max-attempts", 1]
    result = queue.json("run", "total", "x=inf", *options, code=1)
    assert result["status"] == "failed"
    assert result["error"] in queue.error("result", result["id"], code=1)


def test_a_full_queue_is_waited_out(folder):
    folder.start_broker("--max-jobs", 1)
    folder.add("option")
    folder.cli("submit", "option")
    second = folder.spawn("submit", "option")
    folder.start_worker()
    assert (second.stdout.read(), second.wait()) == ("2\n", 0)


def test_status_shows_jobs_queues_and_workers(queue):
    queue.add("option")
    queue.cli("run", "option")
    queue.cli("submit", "option", "--queue", "night", "--delay-ms", 3_600_000)
    wait_until(lambda: queue.json("status")["workers"][0]["done"] == 1)
    text = queue.cli("status").stdout
    rows = [line.split() for line in text.splitlines()]
    assert "1 queued, 0 running, 1 done, 0 failed" in text
    assert ["night", "1", "0", "0", "1", "0", "ms"] in rows
    assert rows[-1][1:4] == [str(queue.worker.pid), DEVICE, "ready"]


def test_users_text_stays_text(broker):
    broker.add(TOTAL)
    broker.cli("submit", "total", "x=1", "--stream", HOSTILE)
    assert broker.json("streams")["streams"][0]["stream"] == HOSTILE
    assert broker.cli("streams", "--json").stdout.isascii()
    assert 'a\\u001b[2J\\u000a"b"\\u202e\u00e9' in broker.cli("streams").stdout
    assert "\x1b" not in broker.error("submit", HOSTILE)
