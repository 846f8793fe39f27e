"""The sizes of docs/limits.md: the large work, and the too large are refused with both numbers."""

import json
import mmap
import os
import struct

import msgpack
import numpy
import pytest
from harness import stop
from links import Relay
from pipelines import SCALE, floats, identity
from wire import Refused, job, outputs_of

MIB = 1 << 20
GIB = 1 << 30

OUTER_SUM = {
    "name": "outer",
    "dims": {"n": 20000},
    "inputs": {"x": {"dtype": "float32", "shape": ["n", 1]}},
    "steps": [
        {"op": "Transpose", "in": ["x"], "out": ["row"]},
        {"op": "Add", "in": ["x", "row"], "out": ["y"]},
    ],
    "outputs": ["y"],
}

large = pytest.mark.skipif(
    not os.environ.get("KERNQ_TEST_LARGE"), reason="needs 16 GiB of memory: set KERNQ_TEST_LARGE=1"
)


def remote(served, name, role, endpoint=None):
    return "--connect", endpoint or served.tcp, "--key-file", served.create_key(name, role)


def restart_with_default_heartbeat(served):
    stop(served.broker)
    served.start_broker("--listen", served.tcp)


def echo(served, size_bytes, *connection):
    """Runs a job of that size, whose output is its input, and checks that it was leased once."""
    x = numpy.arange(size_bytes // 4, dtype="int32")
    served.add(identity("int32", x.shape))
    id = served.json("run", "identity", f"x={served.save(x)}", "--out", "out", *connection)["id"]
    assert numpy.array_equal(numpy.load(served.scratch / "out/y.npy", mmap_mode="r"), x)
    timeline = served.json("show", id)["timeline"]
    assert [event["type"] for event in timeline] == ["accepted", "leased", "finished"]


def add_weighty(served, side, *connection):
    """Adds y = x @ w, where w is square and has the number of its row everywhere in that row."""
    table = {"w": {"dtype": "F32", "shape": [side, side], "data_offsets": [0, 4 * side * side]}}
    header = json.dumps(table).encode()
    with (served.scratch / "w.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.writelines(numpy.full(side, row, "<f4").tobytes() for row in range(side))
    definition = {
        **identity("float32", [1, side]),
        "name": "weighty",
        "weights": "w.safetensors",
        "steps": [{"op": "MatMul", "in": ["x", "w"], "out": ["y"]}],
    }
    served.add(definition, *connection)


def check_weighty(served, side):
    x = numpy.zeros((1, side), "float32")
    x[0, [1, side // 2, side - 1]] = 1
    [result] = served.wire.run("weighty", [job({"x": x})])
    assert (outputs_of(result)["y"] == side + side // 2).all()
    assert result["attempts"] == 1


def test_a_job_of_256_mib_over_a_slow_link_loses_no_lease(served):
    """Each crossing takes longer than the 2 s of silence that lose a worker."""
    with Relay(served.tcp, 100 * MIB) as link:
        served.start_worker(*remote(served, "gpu", "worker", link.endpoint))
        echo(served, 256 * MIB, *remote(served, "web", "producer"))
        assert 512 * MIB < sum(link.sizes) < 513 * MIB


def test_weights_cross_a_slow_link_once(served):
    side = 4096
    add_weighty(served, side)
    with Relay(served.tcp, 50 * MIB) as link:
        served.start_worker(*remote(served, "gpu", "worker", link.endpoint))
        check_weighty(served, side)
        check_weighty(served, side)
        assert 64 * MIB < sum(link.sizes) < 65 * MIB


@large
def test_2_gib_of_weights_work_over_tcp(served):
    side = 23171
    restart_with_default_heartbeat(served)
    worker = served.start_worker(*remote(served, "gpu", "worker"))
    add_weighty(served, side, *remote(served, "ops", "admin"))
    assert served.json("pipeline", "list")["pipelines"][0]["weights_bytes"] >= 2 * GIB
    check_weighty(served, side)
    assert served.worker_status(worker)["done"] == 1


@large
def test_the_largest_job_works_over_tcp(served):
    restart_with_default_heartbeat(served)
    served.start_worker(*remote(served, "gpu", "worker"))
    echo(served, GIB, *remote(served, "web", "producer"))


def test_excesses_are_refused_at_once_with_both_numbers(served):
    served.add(SCALE)
    wire = served.connect(served.tcp, key_file=served.create_key("ops", "admin"))
    limits = wire.ask("status")["limits"]

    def scaling(**fields):
        return {"pipeline": "scale", "jobs": [job({"x": floats(1)}, **fields)]}

    excesses = [
        ("job_bytes", 1_600_000_000, "add_pipeline", {"definition": json.dumps(OUTER_SUM)}),
        ("request_bytes", 4 * GIB, "part", {"offset": 0, "total": 4 * GIB, "data": b"x"}),
        ("request_jobs", 65537, "submit", {"pipeline": "scale", "jobs": [{}] * 65537}),
        ("request_jobs", 65537, "results", {"ids": [1] * 65537}),
        ("name_bytes", 65, "submit", {**scaling(), "queue": "q" * 65}),
        ("label_bytes", 256, "submit", scaling(stream="s" * 256)),
        ("parents", 1025, "submit", scaling(after=[1] * 1025)),
    ]
    for limit, size, op, fields in excesses:
        with pytest.raises(Refused) as caught:
            wire.ask(op, **fields)
        assert caught.value.code == "too_large", limit
        assert str(size) in caught.value.message and str(limits[limit]) in caught.value.message

    wire.socket.send(b"\x91" * 40 + msgpack.packb(1))
    assert "more than 32 deep" in wire.receive()["error"]["message"]
    assert not any(wire.ask("status")["jobs"].values())


def test_one_frame_past_the_request_limit_is_refused_on_a_connection_that_lives_on(served):
    head = msgpack.packb({"op": "submit", "ref": 7, "jobs": None})[:-1]
    head += struct.pack(">BI", 0xC6, 3 * GIB)
    frame = mmap.mmap(-1, len(head) + 3 * GIB, flags=mmap.MAP_PRIVATE)
    frame.write(head)
    served.wire.socket.send(frame, copy=False)
    reply = served.wire.receive()
    assert (reply["ref"], reply["error"]["code"]) == (7, "too_large")
    assert f"{len(frame)} bytes; the limit is {3 * GIB}" in reply["error"]["message"]
    assert not any(served.wire.ask("status")["jobs"].values())


def test_an_input_past_its_pipelines_maximum_is_refused_though_it_comes_in_parts(served):
    served.add(SCALE, "--dim", "n=1000")
    x = served.save(numpy.zeros(17 * MIB, "float32"))
    message = served.error("run", "scale", f"x={x}", *remote(served, "web", "producer"))
    assert str(17 * MIB) in message and "1000" in message
