"""kernq pipeline"""

import json
import shutil

import pytest
from harness import DEVICE, EXAMPLES
from pipelines import SCALE, TOTAL, floats


def active_versions(queue):
    listed = queue.json("pipeline", "list")["pipelines"]
    return [entry["version"] for entry in listed if entry["active"]]


def test_versions_are_added_listed_and_chosen(broker):
    assert "no pipelines" in broker.cli("pipeline", "list").stdout
    first = broker.add(SCALE)
    second = broker.add(SCALE, "--dim", "n=4", "--no-activate")
    assert first != second
    assert active_versions(broker) == [first]

    assert broker.cli("pipeline", "use", f"scale@{second[:8]}").stdout == f"scale@{second[:12]}\n"
    assert active_versions(broker) == [second]
    assert "4" in broker.error("submit", "scale", f"x={broker.save(floats(1, 2, 3, 4, 5))}")
    assert broker.add(SCALE) == first
    assert active_versions(broker) == [first]
    assert broker.cli("pipeline", "list").stdout.split()[:3] == ["NAME", "VERSION", "ACTIVE"]


def test_show_gives_what_a_pipeline_takes(broker):
    version = broker.add(TOTAL, "--name", "sums")
    shown = broker.json("pipeline", "show", "sums")
    assert (shown["version"], shown["definition"]["inputs"]) == (version, TOTAL["inputs"])
    lines = [line.split() for line in broker.cli("pipeline", "show", "sums").stdout.splitlines()]
    assert ["x", "float32", "[]"] in lines
    assert ["sum", "float32", "[]", "y"] in lines
    assert "total" in broker.error("pipeline", "show", "total")


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"steps": [{"op": "Mull", "in": ["x", "x"], "out": ["y"]}]}, ["step 1", "Mull"]),
        ({"steps": [{"op": "Mul", "in": ["x", "w"], "out": ["y"]}]}, ["step 1", "w"]),
        ({"colour": 1}, ["colour"]),
        ({"weights": "gone.safetensors"}, ["gone.safetensors"]),
    ],
)
def test_a_bad_pipeline_is_explained_and_not_added(broker, changes, words):
    path = broker.write_pipeline({**SCALE, **changes})
    message = broker.error("pipeline", "add", path)
    assert all(word in message for word in [path.name, *words])
    assert broker.json("pipeline", "list") == {"pipelines": []}


def test_a_kernel_that_does_not_compile_is_refused_in_the_compilers_words(broker):
    if "left for the workers" in broker.cli("pipeline", "add", EXAMPLES / "sobel.json").stderr:
        pytest.skip("needs NVRTC")
    shutil.copy(EXAMPLES / "sobel.json", broker.scratch)
    source = (EXAMPLES / "sobel.cu").read_text()
    (broker.scratch / "sobel.cu").write_text(f"{source}\n__device__ int bad = no_such_name;\n")
    message = broker.error("pipeline", "add", "sobel.json")
    assert "step 1" in message and "no_such_name" in message
    assert len(broker.json("pipeline", "list")["pipelines"]) == 1


def test_run_does_not_wait_for_a_gpu_that_will_not_come(folder):
    image = folder.save(floats(*range(9)).reshape(3, 3))
    arguments = ["run", EXAMPLES / "sobel.json", f"image={image}", "--device"]
    assert "needs a GPU" in folder.error(*arguments, "cpu")
    if DEVICE != "cpu":
        assert folder.json(*arguments, DEVICE)["outputs"]["edges"]["shape"] == [1, 1]


def test_a_pipeline_saved_with_a_bom_or_crlf_is_the_same_pipeline(broker):
    text = json.dumps(SCALE, indent=2)
    path = broker.scratch / "saved.json"
    for saved in "\ufeff" + text, text.replace("\n", "\r\n") + "\r\n":
        path.write_bytes(saved.encode())
        assert broker.json("pipeline", "add", path)["version"] == broker.add(SCALE)


def test_a_trailing_comma_is_placed_by_line_and_column(broker):
    path = broker.scratch / "saved.json"
    path.write_bytes('\ufeff{\r\n  "name": "scale",\r\n  "outputs": ["y",]\r\n}'.encode())
    assert "line 3, column 19" in broker.error("pipeline", "add", path)
