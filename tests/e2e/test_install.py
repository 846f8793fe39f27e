"""Each way to install kernq, used from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import KERNQ, ROOT
from test_cli_usage import listed_verbs

BUILD = KERNQ.parent
MAIN_JOB = "kernq run {}/share/kernq/examples/option.json strike=110 --device cpu"
PYTHON_JOB = """
import kernq
with kernq.local(device="cpu") as queue:
    queue.add_pipeline(kernq.EXAMPLES / "option.json")
    print("price", queue.run("option", {"strike": 110})["price"])
print(open("/proc/self/maps").read())
"""

pytestmark = pytest.mark.skipif(not (BUILD / "obj").exists(), reason="needs a build folder")
needs_package = pytest.mark.skipif(sys.version_info < (3, 11), reason="needs Python 3.11")


def make(*arguments):
    environment = {name: value for name, value in os.environ.items() if "MAKE" not in name}
    build = os.path.relpath(BUILD, ROOT)
    subprocess.run(["make", f"BUILD={build}", *arguments], cwd=ROOT, env=environment, check=True)


def shell(folder, prefix, command):
    """Gives its output, warnings included, with that installation first on each path."""
    environment = {
        **folder.environment,
        "PATH": f"{prefix}/bin:/usr/bin:/bin",
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
        "LD_RUN_PATH": f"{prefix}/lib",
    }
    options = {"env": environment, "cwd": folder.scratch, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.check_output(["bash", "-ec", command], **options)


def has_price(output):
    return re.search(r"^price\b.* [56]\.\d+$", output, re.M)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    stage = tmp_path_factory.mktemp("stage")
    make("install", f"DESTDIR={stage}", "PREFIX=/opt/kernq")
    return stage / "opt/kernq"


def test_an_installation_runs_a_job(folder, prefix):
    assert has_price(shell(folder, prefix, MAIN_JOB.format(prefix)))
    version = shell(folder, prefix, "pkg-config --modversion kernq").strip()
    assert shell(folder, prefix, "kernq --version") == f"kernq {version}\n"
    assert (prefix / "lib/libkernq.so").resolve().name == f"libkernq.so.{version}"


@pytest.mark.parametrize("compiler", ["cc -std=c11", "c++ -std=c++11 -xc++"])
def test_the_header_is_strict_c_and_cpp(folder, prefix, compiler):
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"needs {compiler}")
    source = "#include <kernq.h>\nint main(void) { return !kernq_version(); }\n"
    (folder.scratch / "a.c").write_text(source)
    flags = "-pedantic -Wall -Wextra -Werror $(pkg-config --cflags --libs kernq)"
    assert "libkernq.so.0 =>" in shell(
        folder, prefix, f"{compiler} a.c {flags}; ./a.out; ldd a.out"
    )


def test_the_c_producer_gets_the_same_jobs_when_run_again(queue, prefix):
    queue.add("option")
    source = prefix / "share/kernq/examples/producer.c"
    first = shell(queue, prefix, f"cc {source} $(pkg-config --cflags --libs kernq); ./a.out")
    prices = [float(price) for price in re.findall(r": (\S+) ", first)]
    assert len(prices) == 9 and prices == sorted(prices, reverse=True)
    assert shell(queue, prefix, "./a.out") == first


def test_each_verb_has_a_man_page_and_completes(folder, prefix):
    pages = {path.stem for path in prefix.glob("share/man/man1/*.1")}
    assert pages == {"kernq", *(f"kernq-{v.replace(' ', '-')}" for v in listed_verbs(folder))}
    completion = f". {prefix}/share/bash-completion/completions/kernq"
    ask = 'COMP_WORDS=(kernq doc); COMP_CWORD=1; _kernq kernq; echo "$COMPREPLY"'
    assert shell(folder, prefix, f"{completion}; {ask}") == "doctor\n"


@pytest.mark.skipif(not shutil.which("groff"), reason="needs groff")
def test_the_man_pages_format_without_a_warning(folder, prefix):
    pages = prefix / "share/man/man1"
    assert shell(folder, prefix, f"for p in {pages}/*; do groff -man -ww -z -Tutf8 $p; done") == ""
    page = shell(folder, prefix, f"groff -man -Tascii -P-cbou {pages}/kernq-worker.1")
    assert re.search(r"--max-batch N\s+Jobs in one launch", page)


def test_the_archive_runs_a_job(folder):
    make("dist")
    unpacked = folder.scratch / "kernq"
    shell(folder, unpacked, f"tar xf {BUILD}/kernq.tar.gz")
    assert has_price(shell(folder, unpacked, MAIN_JOB.format(unpacked)))


def check_pip_installs(folder, requirement):
    """NumPy and setuptools are the system's, so that no network is needed."""
    venv = folder.scratch / "venv"
    (folder.scratch / "job.py").write_text(PYTHON_JOB)
    shell(folder, venv, f"{sys.executable} -m venv --system-site-packages --without-pip {venv}")
    shell(folder, venv, f"python -m pip install --no-index --no-build-isolation '{requirement}'")
    output = shell(folder, venv, "kernq doctor --device cpu; PATH= venv/bin/python job.py")
    assert has_price(output)
    libraries = set(re.findall(r"\S+/lib(?:zmq|kernq|glib|sodium)\S+", output))
    assert len(libraries) == 4 and all(path.startswith(str(venv)) for path in libraries)


@needs_package
def test_the_wheel_runs_a_job_with_no_compiler_and_its_own_libraries(folder):
    make("wheel")
    check_pip_installs(folder, max(BUILD.glob("kernq-*-abi3-*.whl"), key=os.path.getmtime))


@needs_package
@pytest.mark.skipif(not os.getenv("KERNQ_TEST_LARGE"), reason="builds afresh: KERNQ_TEST_LARGE=1")
def test_a_git_url_runs_a_job(folder):
    check_pip_installs(folder, f"git+file://{ROOT}#subdirectory=client/python")
