"""kernq streams"""

import numpy
from pipelines import TOTAL
from wire import job


def add_to(queue, stream, x):
    return queue.json("run", "total", f"x={x}", "--stream", stream)["outputs"]["y"]["values"]


def test_state_can_be_read_set_reset_and_closed(queue):
    queue.add(TOTAL)
    assert [add_to(queue, "a", 2), add_to(queue, "a", 3)] == [2, 5]
    state = queue.json("streams", "get", "total", "a")
    assert (state["position"], state["state"]["sum"]["values"]) == (2, 5)

    queue.cli("streams", "get", "total", "a", "--out", "state")
    assert numpy.load(queue.scratch / "state/sum.npy") == 5
    copy = queue.json("streams", "set", "total", "b", "sum=state/sum.npy")
    assert copy["digest"] == state["digest"]
    assert add_to(queue, "b", 1) == 6
    queue.cli("streams", "set", "total", "b", "sum=100")
    assert add_to(queue, "b", 1) == 101

    queue.cli("streams", "reset", "total", "a")
    assert add_to(queue, "a", 7) == 7
    assert queue.json("streams", "adopt", "total", "a")["stream"] == "a"
    assert add_to(queue, "a", 1) == 8
    queue.cli("streams", "close", "total", "b")
    assert [entry["stream"] for entry in queue.json("streams")["streams"]] == ["a"]
    assert add_to(queue, "b", 1) == 1
    assert queue.json("replay")["identical"] == 7


def test_the_list_is_fetched_page_by_page(broker):
    broker.add(TOTAL)
    broker.add(TOTAL, "--name", "other")
    assert broker.cli("streams").stdout == "no streams\n"
    names = [f"user-{number}" for number in range(2500)]
    broker.wire.submit("total", [job({"x": 1}, stream=name) for name in names])
    listed = broker.json("streams", "total", "--limit", 5000)
    assert sorted(entry["stream"] for entry in listed["streams"]) == sorted(names)
    assert not listed["more"]
    assert broker.json("streams", "other")["streams"] == []

    cut = broker.cli("streams", "--limit", 3)
    assert len(cut.stdout.splitlines()) == 4
    assert "--limit" in cut.stderr


def test_a_blocked_stream_says_why(queue):
    queue.add(TOTAL)
    queue.cli("run", "total", "x=nan", "--stream", "s", "--max-attempts", 1, code=1)
    queue.cli("submit", "total", "x=1", "--stream", "s")
    stream = queue.json("streams", "show", "total", "s")
    assert stream["lag"] == 1
    assert stream["reason"] in queue.cli("streams").stdout
    assert "unfinished" in queue.error("streams", "close", "total", "s")


def test_mistakes_are_explained(broker):
    broker.add(TOTAL)
    assert "stream" in broker.error("submit", "total", "x=1")
    assert "nobody" in broker.error("streams", "show", "total", "nobody")
    assert "sun" in broker.error("streams", "set", "total", "s", "sun=1")
    wide = broker.save(numpy.float64(1))
    assert "float32" in broker.error("streams", "set", "total", "s", f"sum={wide}")
