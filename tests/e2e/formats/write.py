"""Writes the fixture for the current format: run it by name with pytest, once for each format."""

import json
import tarfile
from pathlib import Path

import numpy
from harness import stop
from pipelines import SCALE, TOTAL, floats
from wire import job


def test_write_a_journal_with_every_kind_of_event(queue):
    wire = queue.wire
    queue.add({**SCALE, "batch": False})
    wire.run("scale", [job({"x": floats(1)})])
    queue.add({**SCALE, "require_finite": True})
    queue.add(TOTAL)
    wire.ask("set_state", pipeline="total", stream="s", state={"sum": 98})
    wire.run("total", [job({"x": 1}, stream="s"), job({"x": 1}, stream="closed")])
    wire.ask("close_stream", pipeline="total", stream="closed")
    wire.ask("prune", age_ms=0)
    jobs = [job({"x": floats(2, 3)}, key="k", group="g"), job({"x": floats(numpy.nan)})]
    done, failed = wire.run("scale", jobs, queue="other", producer=7, seq=1)
    wire.wait(wire.ask("retry", ids=[failed["id"]])["ids"])
    wire.run("scale", [job({"x": {"job": done["id"], "output": "y"}}, priority=-1)])
    wire.ask("erase", ids=[wire.run("scale", [job({"x": floats(4)})])[0]["id"]])
    wire.run("total", [job({"x": 1}, stream="s")])
    wire.ask("cancel", ids=wire.submit("scale", [job({"x": floats(5)}, delay_ms=60_000)]))
    wire.ask("set_queue", queue="paused", paused=True)
    (last,) = wire.submit("scale", [job({"x": floats(6)})], queue="paused")
    assert stop(queue.worker) == 0

    names = ("status", "attempts", "version", "seed", "digest", "error")
    results = wire.results(list(range(1, last + 1)))
    kept = {result["id"]: {n: result[n] for n in names if n in result} for result in results}
    expected = queue.scratch / "expected.json"
    expected.write_text(json.dumps({"results": kept, "jobs": queue.status()["jobs"]}))
    assert stop(queue.broker) == 0
    number = json.loads((queue.dir / "journal/manifest.json").read_text())["format"]
    with tarfile.open(Path(__file__).with_name(f"{number}.tar.xz"), "x:xz") as archive:
        archive.add(expected, expected.name)
        archive.add(queue.dir / "journal", "journal", filter=without_locks)


def without_locks(member):
    return None if member.name.endswith("-lock") else member
