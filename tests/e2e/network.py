"""Hosts in network namespaces, joined by a bridge in one more. Nothing leads out of them."""

import contextlib
import os
import shutil
import subprocess

TOOLS = ("ip", "nft", "tc", "ss")


def is_available():
    probe = ["unshare", "--net", "nft", "add", "table", "inet", "probe"]
    return (
        all(map(shutil.which, (*TOOLS, "unshare")))
        and os.geteuid() == 0
        and subprocess.run(probe, capture_output=True).returncode == 0
    )


class Host:
    def __init__(self, namespace, address):
        self.namespace = namespace
        self.address = address
        self.under = ("ip", "netns", "exec", namespace)

    def run(self, command):
        return subprocess.check_output([*self.under, "sh", "-ec", command], text=True)

    def lose(self, percent):
        """Drops that share of the packets that come to it."""
        self._drop(f"numgen random mod 100 '>=' {100 - percent}")

    def cut_off(self, other):
        """Drops all packets between the two, so that neither hears of a reset."""
        self._drop(f"ip saddr {other.address}")
        other._drop(f"ip saddr {self.address}")

    def throttle(self, rate):
        self.run(f"tc qdisc add dev eth0 root tbf rate {rate} burst 32k latency 100ms")

    def heal(self):
        self.run("nft flush chain inet faults input")

    def connections(self):
        return self.run("ss --tcp --no-header --numeric state established").splitlines()

    def _drop(self, match):
        self.run(f"nft add rule inet faults input {match} drop")


class Network(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self._count = 0

    def __enter__(self):
        self._switch = self._make_namespace()
        self._switch.run("ip link add name switch up type bridge")
        return self

    def add_host(self):
        host = self._make_namespace()
        port = f"port{self._count}"
        self._switch.run(
            f"ip link add name {port} up master switch type veth"
            f" peer name eth0 netns {host.namespace}"
        )
        host.run(
            f"ip address add {host.address}/24 dev eth0; ip link set eth0 up;"
            "nft add table inet faults;"
            "nft add chain inet faults input '{ type filter hook input priority 0; }'"
        )
        return host

    def _make_namespace(self):
        self._count += 1
        namespace = f"kernq-{os.getpid()}-{self._count}"
        subprocess.run(["ip", "netns", "add", namespace], check=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", namespace], check=True)
        return Host(namespace, f"192.0.2.{self._count}")  # a range for documentation and tests
