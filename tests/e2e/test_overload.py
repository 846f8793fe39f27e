"""More than the broker can take, and clients that do not keep up."""

import numpy
from harness import private_bytes, wait_until
from pipelines import SCALE, floats
from wire import Refused, job, outputs_of

MIB = 1 << 20


def test_at_ten_times_capacity_jobs_are_refused_and_memory_stays_flat(folder):
    folder.start_broker("--max-jobs", 10_000)
    folder.add(SCALE)
    jobs = [job({"x": numpy.ones(256, "float32")})] * 1000
    ids = [id for _ in range(10) for id in folder.wire.submit("scale", jobs)]
    full_bytes = private_bytes(folder.broker.pid)
    refusals = []
    for _ in range(90):
        try:
            folder.wire.submit("scale", jobs)
        except Refused as refusal:
            refusals.append((refusal.code, refusal.error["retryable"]))
    assert refusals == [("full", True)] * 90
    assert private_bytes(folder.broker.pid) < full_bytes + 16 * MIB  # of the 90 MiB that came
    assert folder.json("status")["jobs"]["queued"] == 10_000

    patient = folder.spawn("submit", "scale", f"x={folder.save(floats(1))}")
    wait_until(lambda: folder.wire.ask("meters")["refusals"] > 90)
    folder.wire.ask("cancel", ids=ids[:1])
    assert patient.stdout.read() == "10001\n"


def test_the_limit_on_bytes_is_a_retryable_refusal_too(folder):
    folder.start_broker("--max-bytes", "1M")
    folder.add(SCALE)
    large = f"x={folder.save(numpy.ones(150_000, 'float32'))}"
    folder.cli("submit", "scale", large)
    patient = folder.spawn("submit", "scale", large)
    wait_until(lambda: folder.wire.ask("meters")["refusals"] > 0)
    folder.start_worker()
    assert patient.stdout.read() == "2\n"


def test_a_reader_that_stops_costs_little_and_loses_nothing(queue):
    queue.add(SCALE)
    x = numpy.arange(MIB // 4, dtype="float32")
    ids = [result["id"] for result in queue.wire.run("scale", [job({"x": x})])]
    idle_bytes = private_bytes(queue.broker.pid)
    slow = queue.connect(read_ahead=1)
    refs = [slow.send("results", ids=ids) for _ in range(600)]
    slow.send("set_queue", queue="all heard")
    wait_until(lambda: len(queue.status()["queues"]) == 2)

    assert outputs_of(queue.wire.run("scale", [job({"x": floats(4)})])[0])["y"] == 8
    assert private_bytes(queue.broker.pid) < idle_bytes + 200 * MIB  # of the 600 MiB that it owes
    for ref in refs:
        assert slow.reply(ref)["results"][0]["outputs"]["y"]["data"][-4:] == (x[-1:] * 2).tobytes()
