"""Wraps what `make python-package` builds into a wheel. It needs the whole repository."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parents[2]
BUILD = os.environ.get("KERNQ_BUILD", "build")
VERSION = re.findall(r'#define KERNQ_VERSION "(.*)"', (ROOT / "client/kernq.h").read_text())[0]


class BuildWithMake(build_py):
    def run(self) -> None:
        make = ["make", "python-package", f"BUILD={BUILD}", f"PYTHON={sys.executable}"]
        subprocess.run(make, cwd=ROOT, check=True)
        caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / BUILD / "python/kernq", Path(self.build_lib, "kernq"), ignore=caches)


class BinaryDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


with tempfile.TemporaryDirectory() as scratch:
    setup(
        version=VERSION,
        packages=["kernq"],
        distclass=BinaryDistribution,
        cmdclass={"build_py": BuildWithMake},
        options={
            "bdist_wheel": {"py_limited_api": "cp311"},
            "build": {"build_base": scratch},
            "egg_info": {"egg_base": scratch},
        },
    )
