"""A network and a host name of their own for other projects' daemons, with nothing but loopback."""

import contextlib
import os
import shutil
import subprocess

import pytest
from harness import DEADLINE_S, read_line

# The second address is for resolvers, which take a host with only 127.0.0.1 to have no IPv4.
SETUP = "ip link set lo up; ip address add 127.0.0.2/8 dev lo; hostname localhost; echo; exec cat"


def need(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    if missing:
        pytest.skip(f"needs {', '.join(missing)}")


class Island(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        need("unshare", "nsenter", "ip")
        unshare = ["unshare", "--net", "--uts"]
        if os.geteuid() != 0 or subprocess.call([*unshare, "true"]) != 0:
            pytest.skip("needs root and namespaces")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = self.enter_context(subprocess.Popen([*unshare, "sh", "-ec", SETUP], **pipes))
        read_line(holder)
        self.prefix = ["nsenter", f"--target={holder.pid}", "--net", "--uts"]
        self.folder = folder
        self.environment = dict(folder.environment)

    def _call(self, function, command, **options):
        command = [*self.prefix, *map(str, command)]
        return function(command, env=self.environment, cwd=self.folder.scratch, **options)

    def start(self, *command):
        daemon = self._call(subprocess.Popen, command)
        self.callback(daemon.wait, DEADLINE_S)
        self.callback(daemon.terminate)
        return daemon

    def attempt(self, *command, **options):
        options = {"capture_output": True, "text": True, "timeout": DEADLINE_S, **options}
        return self._call(subprocess.run, command, **options)

    def run(self, *command, **options):
        """Gives its output. It must succeed."""
        process = self.attempt(*command, **options)
        assert process.returncode == 0, process.stderr
        return process.stdout
