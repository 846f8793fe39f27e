"""Many jobs of one shape: `like` with a second frame, and `terse` results."""

import io

import msgpack
import numpy
import pytest
from pipelines import SCALE, TOTAL, floats, identity
from wire import DEADLINE_S, Refused, job, outputs_of

X = {"name": "x", "dtype": "float32", "shape": [2]}
GAIN = {"name": "gain", "dtype": "float32", "shape": []}


def ask(queue, data, op="run", pipeline="scale", **fields):
    head = msgpack.packb({"op": op, "ref": "r", "pipeline": pipeline, **fields})
    queue.wire.socket.send_multipart([head, data.tobytes()])
    return queue.wire.reply("r")


def values(results):
    return [outputs_of(result)["y"].tolist() for result in results]


@pytest.mark.parametrize(
    ("like", "data", "expected"),
    [
        ([X], floats(1, 2, 3, 4), [[2, 4], [18], [6, 8]]),
        ([X, GAIN], floats(1, 2, 10, 3, 4, 100), [[10, 20], [18], [300, 400]]),
        ([GAIN, X], floats(10, 1, 2, 100, 3, 4), [[10, 20], [18], [300, 400]]),
    ],
)
def test_jobs_without_inputs_take_theirs_from_the_second_frame(queue, like, data, expected):
    queue.add(SCALE)
    reply = ask(queue, data, like=like, jobs=[{}, job({"x": floats(9)}), {"seed": 5}])
    assert values(reply["results"]) == expected
    assert reply["results"][2]["seed"] == 5


def test_they_are_padded_like_any_other(queue):
    queue.add({**SCALE, "dims": {"n": 8}, "pad": {"n": 4}})
    reply = ask(queue, floats(1, 2, 3, 4), like=[X], jobs=[{}, {}])
    plain = queue.wire.run("scale", [job({"x": floats(1, 2)}), job({"x": floats(3, 4)})])
    assert values(reply["results"]) == values(plain)


def test_a_key_knows_its_inputs_in_either_form(queue):
    queue.add(SCALE)
    ids = queue.wire.submit("scale", [job({"x": floats(1, 2), "gain": 3}, key="k")])
    again = {"op": "submit", "like": [GAIN, X], "jobs": [{"key": "k"}]}
    assert ask(queue, floats(3, 1, 2), **again)["ids"] == ids
    with pytest.raises(Refused, match="other inputs"):
        ask(queue, floats(3, 1, 7), **again)


@pytest.mark.parametrize(
    ("fields", "size", "words"),
    [
        ({"like": [X]}, 3, "8 bytes.*4 left"),
        ({"like": [X]}, 5, "4 bytes more"),
        ({}, 4, "one frame.*like"),
        ({"like": [{**X, "name": "z"}]}, 4, "z.* is unknown"),
        ({"like": [X, X]}, 8, "comes twice"),
        ({"like": [GAIN]}, 2, "x.* is missing"),
        ({"like": [{**X, "dtype": "int32"}]}, 4, "expected float32, got int32"),
        ({"like": [{**X, "shape": [-2]}]}, 4, "like.0.: shape"),
        ({"like": [{**X, "shape": [1, 2]}]}, 4, "1, 2"),
        ({"op": "status"}, 4, "one frame"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused_whole(broker, fields, size, words):
    broker.add(SCALE)
    with pytest.raises(Refused, match=words):
        ask(broker, numpy.ones(size, "float32"), **{"jobs": [{}, {}], **fields})
    assert not any(broker.status()["jobs"].values())


def test_a_terse_row_stands_for_a_result_like_the_last_full_one(queue):
    queue.add(SCALE)
    inputs = [floats(1, 2), floats(3, 4), floats(5), floats(6)]
    ids = queue.wire.submit("scale", [job({"x": x}) for x in inputs])
    full = queue.wire.wait(ids)
    terse = queue.wire.ask("results", ids=[ids[0], 99, *ids[1:]], terse=True)["results"]

    def row(result):
        digest = int(result["digest"], 16)
        return [result["id"], result["seed"], digest, result["outputs"]["y"]["data"]]

    unknown = {"id": 99, "status": "unknown"}
    assert terse == [full[0], unknown, row(full[1]), full[2], row(full[3])]


@pytest.mark.parametrize("length", [3, 250, 70_000])
def test_rows_may_leave_their_outputs_to_the_frames_that_follow(queue, length):
    queue.add(identity("int32", [length]))
    count = min(2000, 1_500_000 // length)
    data = numpy.arange(count * length, dtype="int32")
    like = [{"name": "x", "dtype": "int32", "shape": [length]}]
    request = {"op": "run", "pipeline": "identity", "like": like, "jobs": [{}] * count}
    socket = queue.wire.socket
    socket.send_multipart([msgpack.packb(request | {"terse": True, "frames": True}), data])
    assert socket.poll(DEADLINE_S * 1000)
    head, *frames = socket.recv_multipart()
    first, *rows = msgpack.unpackb(head)["results"]
    rest = io.BytesIO(b"".join(frames))
    outputs = [row[3] if len(row) == 4 else rest.read(4 * length) for row in rows]
    assert first["outputs"]["y"]["data"] + b"".join(outputs) == data.tobytes()
    assert not rest.read()
    assert bool(frames) == (length > 3)


@pytest.mark.parametrize("length", [250, 70_000, 300_000])
def test_frames_that_the_journal_keeps_by_reference_arrive_and_last(queue, length):
    """Every fifth job of the second request repeats a key, which breaks the run of payloads."""
    queue.add(identity("int32", [length]))
    count = 1_500_000 // length
    data = numpy.arange(2 * count * length, dtype="int32").reshape(2, count, length)
    data[1, 4::5] = data[0, 4::5]
    like = [{"name": "x", "dtype": "int32", "shape": [length]}]
    jobs = [{"key": str(i)} if i % 5 == 4 else {} for i in range(count)]
    ids = [
        id
        for half in data
        for id in ask(queue, half, "submit", "identity", like=like, jobs=jobs)["ids"]
    ]

    def outputs():
        return numpy.stack([outputs_of(result)["y"] for result in queue.wire.wait(ids)])

    assert numpy.array_equal(outputs(), data.reshape(-1, length))
    queue.restart_broker()
    assert numpy.array_equal(outputs(), data.reshape(-1, length))
    assert queue.json("replay")["identical"] == len(set(ids))


def test_states_travel_between_inputs_that_are_kept_by_reference(queue):
    queue.add(TOTAL)
    count = 50_000
    like = [{"name": "x", "dtype": "float32", "shape": []}]
    for stream in range(3):
        queue.wire.ask(
            "set_state", pipeline="total", stream=str(stream), state={"sum": 100 * stream}
        )
    jobs = [{"stream": str(i % 100)} if i % 3 else str(i % 100) for i in range(count)]
    data = (numpy.arange(count) % 7).astype("float32")
    reply = ask(queue, data, pipeline="total", like=like, jobs=jobs)
    expected = data.reshape(-1, 100).cumsum(axis=0)
    expected[:, :3] += [0, 100, 200]
    assert values(reply["results"]) == expected.ravel().tolist()
