"""Verifying, backing up and salvaging a journal, and opening those of earlier releases."""

import json
import random
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy
import pytest
from harness import DEVICE, stop
from pipelines import SCALE, TOTAL, floats
from wire import Refused, job, outputs_of

FORMATS = sorted(Path(__file__).with_name("formats").glob("*.tar.xz"))


def segments(folder):
    return sorted((folder / "journal").glob("*.mdb"))


def flip_bit_in(folder, pattern, offset=0):
    damaged = bytearray(pattern)
    damaged[offset] ^= 1
    paths = [path for path in segments(folder) if pattern in path.read_bytes()]
    assert paths
    for path in paths:
        path.write_bytes(path.read_bytes().replace(pattern, damaged))


@pytest.fixture
def history(folder):
    """A stopped queue with 30 jobs in several segments, and their results."""
    folder.start_broker("--segment-bytes", "64K")
    worker = folder.start_worker()
    folder.add(SCALE)
    folder.inputs = numpy.random.default_rng(1).normal(size=(30, 1024)).astype("float32")
    jobs = [job({"x": x}, key=f"key of job {i + 1}.") for i, x in enumerate(folder.inputs)]
    folder.results = [folder.wire.run("scale", [each])[0] for each in jobs]
    assert stop(worker) == 0 and stop(folder.broker) == 0
    assert len(segments(folder.dir)) > 3
    return folder


def salvage(queue, *options):
    """Serves the new folder in place of the old, and gives what was left out."""
    report = queue.json("journal", "salvage", queue.scratch / "new", code=1)
    shutil.rmtree(queue.dir)
    (queue.scratch / "new").rename(queue.dir)
    assert queue.json("journal", "verify")["damage"] == []
    queue.start_broker(*options)
    return "\n".join(report["damage"])


def test_a_flipped_bit_is_named_by_job_and_never_served(history):
    flip_bit_in(history.dir, history.results[6]["outputs"]["y"]["data"][:64])
    (finding,) = history.json("journal", "verify", code=1)["damage"]
    assert finding.startswith("the outputs of job 7: journal payload at")
    history.start_broker()
    with pytest.raises(Refused, match="job 7: journal payload") as refusal:
        history.wire.results([7])
    assert refusal.value.code == "corrupt"
    assert history.wire.results([6, 8]) == [history.results[5], history.results[7]]
    assert "damaged" in history.error("journal", "backup", history.scratch / "copy", code=1)


def test_a_damaged_event_stops_a_rebuild_and_salvage_saves_the_rest(history):
    flip_bit_in(history.dir, b"key of job 7.")
    (history.dir / "index.mdb").unlink()
    complaint = history.error("broker", code=1)
    assert "the checksum is wrong" in complaint and "kernq journal salvage" in complaint
    assert "job 7 is left out" in salvage(history)
    results = history.wire.results(list(range(1, 31)))
    assert results.pop(6) == {"id": 7, "status": "pruned"}
    assert results == history.results[:6] + history.results[7:]


@pytest.mark.parametrize("harm", ["delete", "shorten", "empty", "delete last", "lose manifest"])
def test_a_harmed_file_is_named_and_salvage_saves_the_others(history, harm):
    victim = segments(history.dir)[-1 if harm == "delete last" else 2]
    victim = history.dir / "journal/manifest.json" if harm == "lose manifest" else victim
    if harm in ("shorten", "empty"):
        victim.write_bytes(victim.read_bytes()[: 20_000 * (harm == "shorten")])
        (history.dir / "index.mdb").unlink()
    else:
        victim.unlink()
    assert victim.name in history.error("broker", code=1)
    assert victim.name in history.cli("journal", "verify", code=1).stdout
    salvage(history)
    results = history.wire.results(list(range(1, 31)))
    saved = [result for result in results if result["status"] == "done"]
    assert len(saved) >= (30 if harm == "lose manifest" else 20)
    assert all(result == history.results[result["id"] - 1] for result in saved)
    assert history.wire.submit("scale", [job({"x": floats(1)})])[0] > 30


def test_a_new_key_does_not_inherit_the_jobs_of_one_that_salvage_lost(served):
    served.add(SCALE)
    wire = served.connect(served.tcp, key_file=served.create_key("the-lost-one"))
    ids = wire.submit("scale", [job({"x": floats(1)})])
    assert stop(served.broker) == 0
    flip_bit_in(served.dir, b"the-lost-one")
    assert "key 1 is lost" in salvage(served, "--listen", served.tcp)
    wire = served.connect(served.tcp, key_file=served.create_key("newcomer"))
    assert wire.results(ids)[0]["status"] == "unknown"
    assert served.wire.results(ids)[0]["status"] == "queued"


def test_salvage_never_lets_a_passed_step_run_again(queue):
    queue.add(TOTAL)
    results = queue.wire.run("total", [job({"x": 1}, stream="s")] * 5)
    assert stop(queue.worker) == 0 and stop(queue.broker) == 0
    flip_bit_in(queue.dir, bytes.fromhex(results[2]["digest"]))
    assert "job 3 is left out: its outcome is lost" in salvage(queue)
    queue.start_worker()
    assert outputs_of(queue.wire.run("total", [job({"x": 1}, stream="s")])[0])["y"] == 6


def test_no_flipped_bit_crashes_a_reader_or_changes_a_result(history):
    dice = random.Random(1)
    paths = [*segments(history.dir)[1:3], history.dir / "index.mdb"]
    pristine = shutil.copytree(
        history.dir, history.scratch / "pristine", ignore=lambda *_: ["reserve"]
    )
    found = 0
    for _ in range(150):
        path = dice.choice(paths)
        content = bytearray(path.read_bytes())
        page = dice.randrange(len(content.rstrip(b"\0")) // 4096) * 4096
        content[page + dice.choice([dice.randrange(160), dice.randrange(4096)])] ^= (
            1 << dice.randrange(8)
        )
        path.write_bytes(content)
        command = ("jobs", "--json") if path.name == "index.mdb" else ("journal", "verify")
        process = history.spawn(*command, stderr=subprocess.DEVNULL)
        output = process.communicate()[0]
        assert process.returncode in (0, 1)
        if process.returncode == 0 and command[0] == "jobs":
            assert [entry["status"] for entry in json.loads(output)["jobs"]] == ["done"] * 30
        found += process.returncode
        shutil.copy(pristine / path.relative_to(history.dir), path)
    assert found > 30


def test_a_damaged_index_is_rebuilt(history):
    index = history.dir / "index.mdb"
    index.write_bytes(index.read_bytes()[:9000])
    history.start_broker()
    assert history.wire.results(list(range(1, 31))) == history.results


def test_a_backup_under_load_is_whole_and_copies_only_what_is_new(folder):
    copy = folder.scratch / "copy"
    folder.start_broker("--segment-bytes", "256K")
    folder.start_worker()
    folder.add(TOTAL)
    steps = [job({"x": 1}, stream="s")] * 1000
    reports = []
    for _ in range(3):
        done = folder.wire.run("total", steps * 3)[-1]
        refs = [folder.wire.send("submit", pipeline="total", jobs=steps) for _ in range(10)]
        reports.append(folder.json("journal", "backup", copy))
        folder.wire.wait(folder.wire.reply(refs[-1])["ids"])
    assert reports[0]["kept_files"] == 0 < reports[1]["kept_files"] < reports[2]["kept_files"]
    assert folder.json("replay", "--dir", copy)["identical"] >= done["id"]

    folder.json("journal", "prune", "--retain", "0s")
    folder.json("journal", "backup", copy)
    assert [path.name for path in segments(copy)] == [path.name for path in segments(folder.dir)]
    answer = folder.json("run", "total", "x=1", "--stream", "s", "--dir", copy, "--device", DEVICE)
    assert answer["outputs"]["y"]["values"] in (39_001, [39_001])
    assert "no longer a backup" in folder.error("journal", "backup", copy)


@pytest.mark.parametrize("archive", FORMATS, ids=lambda path: path.name)
def test_a_journal_of_each_format_opens_whole(folder, archive):
    """formats/write.py made these, with what they must give."""
    with tarfile.open(archive) as files:
        files.extractall(folder.dir)
    expected = json.loads((folder.dir / "expected.json").read_text())
    (folder.dir / "expected.json").unlink()
    folder.cli("journal", "verify")
    folder.start_broker()
    for job_id, result in expected["results"].items():
        (got,) = folder.wire.results([int(job_id)])
        assert {name: got[name] for name in result} == result
    assert folder.status()["jobs"] == expected["jobs"]
    folder.start_worker()
    assert outputs_of(folder.wire.run("total", [job({"x": 1}, stream="s")])[0])["y"] == 101
