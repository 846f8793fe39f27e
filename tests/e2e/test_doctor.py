"""`kernq doctor`."""

import os
import re

import pytest
from harness import DEVICE


def findings(folder, *options, code=0):
    report = folder.json("doctor", *options, code=code)
    return {finding["check"]: finding for finding in report["findings"]}


def test_a_sound_host_passes_and_is_left_as_it_was(folder):
    found = findings(folder)
    assert {"driver", "gpus", "libraries", "folder", "file system", "space"} <= set(found)
    assert re.match(r"\d+\.\d+ ms", found["fsync"]["found"])
    assert all(("advice" in each) == (each["verdict"] != "ok") for each in found.values())
    assert "self-test" in findings(folder, "--device", DEVICE)[DEVICE]["found"]
    assert list(folder.scratch.iterdir()) == []


def test_a_device_that_does_not_open_is_a_problem(folder):
    assert findings(folder, "--device", "cuda:99", code=1)["cuda:99"]["verdict"] == "problem"
    output = folder.cli("doctor", "--device=cpu", "--plugin=missing.so", code=1).stdout
    assert re.search(r"^problem +cpu .*missing\.so.*\n +-> check the plugins", output, re.M)


def test_a_folder_that_the_broker_would_refuse_is_a_problem(folder):
    folder.dir.mkdir()
    folder.dir.chmod(0o777)
    (folder.dir / "notes").touch()
    for path, words in [("data", "other users"), ("data/notes/x", "not a folder"), ("x" * 120, "")]:
        finding = findings(folder, "--device=cpu", "--dir", path, code=1)["folder"]
        assert finding["verdict"] == "problem" and words in finding["found"]


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs /dev/shm")
def test_a_folder_in_memory_gets_a_warning(folder):
    found = findings(folder, "--device=cpu", "--dir", f"/dev/shm/{folder.scratch.name}")
    assert "reboot" in found["file system"]["found"]
