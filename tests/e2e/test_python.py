"""The Python package's calls."""

import asyncio
import concurrent.futures
import itertools
import re

import numpy
import pytest
from harness import DEADLINE_S, DEVICE, ROOT, read_line, stop
from package import ADD, kernq
from pipelines import SCALE, floats

HEADER = (ROOT / "client/kernq.h").read_text()
ONE = {"x": numpy.zeros(1, "float32")}


def names_in(type_name):
    """The constants or the fields of one of kernq.h's types."""
    body = re.search(rf"\{{([^{{}}]*)\}} {type_name};", HEADER)[1]
    return re.findall(r"(\w+)(?:\[\w+\])?[,;]", re.sub(r"/\*.*?\*/", "", body, flags=re.S))


def constants_of(enumeration):
    return {name.removeprefix("KERNQ_").lower() for name in names_in(enumeration)}


def column(count):
    return numpy.arange(count, dtype="float32").reshape(count, 1)


@pytest.fixture
def client(queue):
    with kernq.Client(dir=queue.dir) as client:
        client.add_pipeline(ADD)
        yield client


def test_the_binding_covers_the_header():
    """The compiler checks what it uses, and this that nothing is left out."""
    assert set(kernq.errors.BY_CODE) == constants_of("kernq_code") - {"ok"}
    assert set(kernq.errors.BY_STATUS) == constants_of("kernq_status") - {"done"}
    source = "".join(path.read_text() for path in ROOT.glob("client/python/native/*.c"))
    for struct in ("error", "options", "tensor", "input", "job", "batch", "result"):
        for field in names_in(f"kernq_{struct}"):
            assert re.search(rf"(\.|->){field}\b", source), f"kernq_{struct}.{field} is not bound"
    for kind in names_in("kernq_input_kind") + re.findall(r"(kernq_\w+_async)\(", HEADER):
        assert kind in source


def test_every_dtype_of_the_header_comes_back_as_it_went(client):
    names = sorted(constants_of("kernq_dtype"))
    client.add_pipeline(
        {
            "name": "echo",
            "inputs": {name: {"dtype": name, "shape": [2, 3]} for name in names},
            "steps": [{"op": "Identity", "in": [name], "out": [f"{name}_out"]} for name in names],
            "outputs": [f"{name}_out" for name in names],
        }
    )
    values = numpy.arange(6).reshape(2, 3)
    inputs = {name: values.astype(kernq.arrays.dtype_named(name)) for name in names}
    result = client.run("echo", inputs)
    for name, array in inputs.items():
        assert result[f"{name}_out"].dtype == array.dtype
        assert result[f"{name}_out"].tolist() == array.tolist()


def test_arrays_may_be_strided_or_big_endian_and_numbers_plain(client):
    x = numpy.arange(8, dtype="float32")
    for given, step in [(x[::-2], 2), (x.astype(">f4"), 0.5), (x, numpy.float32(3))]:
        assert client.run("add", {"x": given, "step": step})["y"].tolist() == list(given + step)


def test_torch_tensors_are_inputs(client):
    torch = pytest.importorskip("torch")
    x = torch.arange(6.0, requires_grad=True).reshape(2, 3).T
    assert client.run("add", {"x": x[0]})["y"].tolist() == [1, 4]
    assert [r["y"].tolist() for r in client.map("add", {"x": x})] == (x + 1).tolist()
    assert kernq.arrays.to_array("x", x[0].bfloat16()).tolist() == [(0,), (0x4040,)]
    with pytest.raises(TypeError, match="on meta"):
        client.run("add", {"x": x[0].to("meta")})


def test_options_reach_the_journal(client):
    first = client.submit("add", ONE)
    options = {"key": "k", "group": "g", "seed": 2**63 + 1, "priority": -2, "max_attempts": 5}
    result = client.run("add", ONE, queue="q", run_limit=1.5, after=[first.id], **options)
    job = client.command("show", result.id)
    assert {name: str(job[name]) for name in options} == {k: str(v) for k, v in options.items()}
    assert (job["queue"], job["timeout_ms"], job["after"]) == ("q", 1500, [first.id])
    assert (result.status, result.seed, result.attempts) == ("done", options["seed"], 1)


@pytest.mark.parametrize(
    "pipeline, inputs, options, error, words",
    [
        ("nothing", ONE, {}, kernq.NotFound, "nothing"),
        ("add", {"x": numpy.zeros(1)}, {}, kernq.Invalid, "float32"),
        ("add", {"x": "text"}, {}, TypeError, "input x"),
        ("add", {"x": None}, {}, TypeError, "input x"),
        ("add", ONE["x"], {}, TypeError, "dict by name"),
        ("add", ONE, {"step": 2}, TypeError, "unknown option 'step'"),
        ("add", ONE, {"delay": -1}, kernq.Invalid, "delay"),
        ("add", {**ONE, "step": float("inf")}, {}, kernq.JobFailed, "job 1 is failed"),
        ("add", ONE, {"delay": 60, "timeout": 0.05}, kernq.Timeout, "job 1 is queued"),
    ],
)
def test_a_failure_has_a_type_and_a_cause(client, pipeline, inputs, options, error, words):
    with pytest.raises(error, match=words):
        client.run(pipeline, inputs, **options)


def test_a_missing_broker_and_a_closed_client_are_errors(folder):
    with kernq.Client(dir=folder.dir, connect_timeout=0.01) as client:
        with pytest.raises(kernq.NoBroker, match="kernq up") as caught:
            client.run("add", ONE)
        assert not caught.value.in_doubt
    with pytest.raises(kernq.Closed):
        client.run("add", ONE)


def test_jobs_are_futures_that_chain_and_cancel(client):
    first = client.submit("add", ONE)
    second = client.submit("add", {"x": first.output("y")})
    late = client.submit("add", ONE, delay=60)
    assert not concurrent.futures.wait([first, second], DEADLINE_S).not_done
    assert second.result()["y"].tolist() == [2]
    assert late.cancel() and not first.cancel()
    assert isinstance(late.exception(DEADLINE_S), kernq.JobCancelled)
    assert client.result(first.id).digest == first.result().digest
    with pytest.raises(kernq.JobMissing):
        client.result(99)

    abandoned = client.submit("add", ONE, delay=60)
    client.close()
    assert isinstance(abandoned.exception(DEADLINE_S), kernq.Closed)


def test_map_keeps_the_order_through_a_brokers_crash(queue, client):
    counts, seen = [], []
    for result in client.map("add", {"x": column(5000), "step": 2}, progress=counts.append):
        seen.append(result["y"][0])
        if len(seen) == 1:
            queue.restart_broker()
    assert seen == list(range(2, 5002))
    assert sum(counts) == queue.status()["jobs"]["done"] == 5000


def test_requests_that_a_full_queue_splits_keep_their_inputs(queue, client):
    queue.add(SCALE)
    stop(queue.broker)
    queue.start_broker("--max-jobs", 40)
    inputs = [floats(i) if i % 9 == 8 else floats(i, -i) for i in range(500)]
    results = client.map("scale", [{"x": x} for x in inputs], window=240)
    assert [result["y"].tolist() for result in results] == [(2 * x).tolist() for x in inputs]


def test_map_reads_no_further_than_its_window(client):
    numbers = itertools.count()
    endless = ({"x": numpy.full(1 + n % 3, n, "float32")} for n in numbers)
    results = itertools.islice(client.map("add", endless, window=32), 100)
    assert [r["y"].tolist() for r in results] == [[n + 1] * (1 + n % 3) for n in range(100)]
    assert 100 < next(numbers) <= 100 + 32
    assert list(client.map("add", [])) == list(client.map("add", {"x": column(0)})) == []


def test_map_names_the_input_at_fault(client):
    x = column(50)
    x[37] = numpy.nan
    results = list(client.map("add", {"x": x}, check=False))
    assert [i for i, result in enumerate(results) if result.status != "done"] == [37]
    assert results[38]["y"].tolist() == [39]
    for inputs, error in [({"x": x}, kernq.JobFailed), ([ONE] * 37 + [{}], kernq.Invalid)]:
        with pytest.raises(error) as caught:
            list(client.map("add", inputs, window=32))
        assert caught.value.index == 37
    with pytest.raises(kernq.Invalid, match="one row for each job"):
        client.map("add", {"x": x, "step": numpy.zeros(3, "float32")})


def test_a_chained_client_adds_no_job_after_a_refusal(client, queue):
    with kernq.Client(dir=queue.dir, chained=True) as chained:
        first = chained.run("add", ONE)
        for inputs in {"x": numpy.zeros(1, "int8")}, ONE:
            with pytest.raises(kernq.Invalid, match="int8"):
                chained.run("add", inputs)
    assert client.run("add", ONE).id == first.id + 1


def test_keys_make_a_map_safe_to_repeat(client, capsys):
    def ids():
        keys = map(str, itertools.count())
        return [r.id for r in client.map("add", {"x": column(20)}, key=keys, progress=True)]

    assert ids() == ids() == list(range(1, 21))
    assert capsys.readouterr().err.endswith("20 of 20 jobs\n")


def test_a_stream_keeps_its_state(client):
    client.add_pipeline(kernq.EXAMPLES / "detector.json")
    stream = client.stream("detector", "-boiler")
    assert [r["count"] for r in stream.map({"x": column(3000)[:, 0]})] == list(range(1, 3001))
    state = stream.state()
    assert state["seen"] == 3000
    stream.reset()
    assert stream.run({"x": 1})["count"] == 1
    stream.set_state(state)
    assert stream.submit({"x": 1}).result()["count"] == 3001
    stream.close()
    assert client.command("streams")["streams"] == []


def test_threads_share_a_client(client):
    def run(number):
        return client.run("add", {**ONE, "step": number})["y"][0]

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        assert list(pool.map(run, range(500))) == list(range(500))


def test_coroutines_wait_together_and_can_be_cancelled(client):
    async def main(queue):
        late = await queue.submit("add", ONE, delay=60)
        waiting = asyncio.create_task(queue.result(late))
        results = await asyncio.gather(*(queue.run("add", {**ONE, "step": n}) for n in range(200)))
        assert [result["y"][0] for result in results] == list(range(200))
        waiting.cancel()
        assert (await queue.cancel(late)).status == "cancelled"
        return [result["y"][0] async for result in queue.map("add", {"x": column(2000)})]

    assert asyncio.run(main(kernq.AsyncClient(client))) == list(range(1, 2001))


def test_a_key_file_opens_tcp(folder):
    endpoint = read_line(folder.spawn("broker", "--listen", "tcp://127.0.0.1:*")).split()[-1]
    folder.spawn("worker", "--device", DEVICE)
    with kernq.Client(endpoint, key_file=folder.create_key("ops", "admin")) as client:
        client.add_pipeline(ADD)
        assert client.run("add", ONE)["y"].tolist() == [1]
        folder.cli("keys", "revoke", "ops")
        with pytest.raises(kernq.Denied):
            client.run("add", ONE)
