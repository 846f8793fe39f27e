"""The command line itself: help, bad usage, and finding the broker."""

import re

import pytest
from harness import ROOT


def listed_verbs(folder):
    return re.findall(r"^  ([a-z]+(?: [a-z]+)?) +[A-Z]", folder.cli("--help").stdout, re.M)


def test_every_verb_has_help_with_an_example_and_is_in_the_manual(folder):
    manual = (ROOT / "docs/cli.md").read_text()
    verbs = listed_verbs(folder)
    assert {"up", "pipeline add", "streams", "replay"} <= set(verbs)
    for verb in verbs:
        text = folder.cli(*verb.split(), "--help").stdout
        assert f"Example:\n  kernq {verb}" in text
        assert f"kernq {verb}" in manual
        for option in set(re.findall(r"^  (--[a-z-]+)", text, re.M)):
            assert re.search(rf"{option}[^a-z-]", manual), f"{option} is not in docs/cli.md"


def test_the_version_is_the_changelogs(folder):
    version = folder.cli("--version").stdout.split()[1]
    assert f"## {version}" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.parametrize(
    "arguments, words",
    [
        ([], "Usage: kernq COMMAND"),
        (["dance"], 'unknown command "dance"'),
        (["stauts"], "did you mean status?"),
        (["jobs", "--pipelin=x"], "did you mean --pipeline?"),
        (["broker", "--http", "web"], "expected PORT or HOST:PORT"),
        (["pipeline"], "kernq pipeline add FILE"),
        (["status", "--colour"], "--colour"),
        (["status", "now"], "usage: kernq status"),
        (["status", "--dir="], "--dir: the value is empty"),
        (["result"], "usage: kernq result ID"),
        (["result", "one"], 'job id: expected a whole number from 1, got "one"'),
        (["submit", "p", "x"], "expected NAME=FILE.npy or NAME=NUMBER"),
        (["submit", "p", "x=1,5"], 'x: "1,5" is neither a number'),
        (["submit", "p", "x=1e999"], "is neither a number"),
        (["submit", "p", "x=@3"], "expected @JOB:OUTPUT"),
        (["submit", "p", "--seed", "-1"], "--seed: expected a whole number from 0"),
        (["worker", "--max-batch", "5000"], "from 1 to 4096"),
        (["broker", "--max-bytes", "1.5G"], "--max-bytes: expected a size"),
        (["up", "--device", "gpu"], "expected auto, cpu or cuda:N"),
        (["bench", "speed"], "expected one of: score"),
        (["run", "missing.json"], "missing.json"),
        (["replay"], "data"),
    ],
)
def test_bad_usage_is_explained_and_touches_nothing(folder, arguments, words):
    assert words in folder.error(*arguments)
    assert not folder.dir.exists()


def test_no_broker_is_exit_code_3(folder):
    assert f"no broker at {folder.endpoint}" in folder.error("status", code=3)
    elsewhere = f"ipc://{folder.scratch}/other.sock"
    assert elsewhere in folder.error("run", "option", "--connect", elsewhere, code=3)


def test_options_and_variables_say_where_the_broker_is(folder):
    endpoint = f"ipc://{folder.scratch}/other.sock"
    folder.endpoint = endpoint
    folder.start_broker("--listen", endpoint)
    assert endpoint in folder.cli("--connect", endpoint, "status").stdout
    folder.environment["KERNQ_ENDPOINT"] = endpoint
    assert endpoint in folder.cli("status").stdout
    assert "data/broker.sock" in folder.error("pause", "--dir", folder.dir, code=3)


def test_the_default_folder_is_under_xdg_state_home(folder):
    del folder.environment["KERNQ_DIR"]
    folder.environment["XDG_STATE_HOME"] = str(folder.scratch)
    folder.endpoint = f"ipc://{folder.scratch}/kernq/broker.sock"
    folder.start_broker()
    assert folder.endpoint in folder.cli("status").stdout


def test_output_that_cannot_be_written_is_an_error(broker):
    with open("/dev/full", "w") as full:
        assert "write the output" in broker.cli("status", code=1, stdout=full).stderr
