"""What the README and docs/client.md tell a newcomer to type."""

import re
import shutil
import subprocess
import sys

import pytest
from harness import DEADLINE_S, EXAMPLES, KERNQ, ROOT, locate

LIBRARY = locate("KERNQ_LIBRARY", "libkernq.so", "../lib/libkernq.so")


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def test_the_commands_of_the_readme_work(folder):
    build = folder.scratch / "build"
    build.mkdir()
    (build / "kernq").symlink_to(KERNQ)
    (build / "examples").symlink_to(EXAMPLES)
    lines = "".join(code_blocks("README.md", "sh")).splitlines()
    script = [line for line in lines if not line.startswith("make")]
    prelude = [f'python3() {{ {sys.executable} "$@"; }}', "trap 'jobs -p | xargs -r kill' EXIT"]
    output = subprocess.check_output(
        ["bash", "-e", "-c", "\n".join([*prelude, *script])],
        cwd=folder.scratch,
        env=folder.environment,
        text=True,
        timeout=DEADLINE_S,
    )
    assert re.search(r"^price +float32 +\[\] +[56]\.\d+", output, re.M)
    assert re.search(r"^[1-9] identical, 0 different", output, re.M)


def test_the_links_of_the_manual_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^):#]+)[^):]*\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_c_examples_compile_and_run(queue):
    queue.add("score")
    queue.add("detector")
    outputs = []
    for source in code_blocks("docs/client.md", "c"):
        program = queue.scratch / "example"
        flags = ["-std=c11", "-Wall", "-Werror", f"-I{ROOT}/client", f"-Wl,-rpath,{LIBRARY.parent}"]
        command = ["cc", *flags, "-o", program, "-xc", "-", f"-L{LIBRARY.parent}", "-lkernq"]
        subprocess.run(command, input=source, text=True, check=True)
        outputs.append(subprocess.check_output(program, env=queue.environment, text=True))
    assert re.fullmatch(r"job 1: class 0 has the probability 0\.\d+\n", outputs[0])
    assert outputs[1] == "alarm at reading 900\n"


@pytest.mark.skipif(not shutil.which("nm"), reason="needs nm")
def test_the_library_exports_its_header_and_nothing_else():
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", LIBRARY], text=True)
    declared = re.findall(r"^KERNQ_API .*?(\w+)\(", (ROOT / "client/kernq.h").read_text(), re.M)
    assert sorted(line.split()[-1] for line in symbols.splitlines()) == sorted(declared)
