"""The files of tools/deploy, each before the tool that reads it."""

import json
import re
import shutil
import socket
import subprocess

import pytest
from harness import DEADLINE_S, DEVICE, KERNQ, ROOT, stop, wait_until
from island import Island, need

DEPLOY = ROOT / "tools/deploy"


@pytest.mark.parametrize("verb", ["up", "broker", "worker"])
@pytest.mark.parametrize("kind", ["", "@"])
def test_a_service_says_once_that_it_is_ready(folder, verb, kind):
    path = f"{kind}{folder.scratch}/notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path.replace("@", "\0"))
        manager.settimeout(DEADLINE_S)
        options = [] if verb == "broker" else ["--device", DEVICE]
        service = folder.spawn(verb, *options, env={**folder.environment, "NOTIFY_SOCKET": path})
        assert manager.recv(100) == b"READY=1"
        if verb != "worker":
            assert folder.json("status")["healthy"] == (verb == "up")
        assert stop(service) == 0
        manager.setblocking(False)
        with pytest.raises(BlockingIOError):
            manager.recv(100)


def test_systemd_accepts_the_units_and_finds_them_hardened(folder):
    need("systemd-analyze")
    units = shutil.copytree(DEPLOY / "systemd", folder.scratch / "units")
    for unit in units.glob("*.service"):
        unit.write_text(unit.read_text().replace("ExecStart=kernq", f"ExecStart={KERNQ}"))
    names = [units / "kernq-broker.service", units / "kernq-worker@cpu.service"]
    for check in (["verify", "--man=no"], ["security", "--offline=yes", "--threshold=25"]):
        command = ["systemd-analyze", *check, *names]
        process = subprocess.run(command, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
        assert "kernq" not in process.stderr


def test_the_alerts_name_real_metrics_and_sections_of_the_runbook():
    rules = (DEPLOY / "prometheus/alerts.yml").read_text()
    metrics = (ROOT / "tools/monitor/metrics.c").read_text()
    for metric in re.findall(r"\bkernq_(\w+)", rules):
        assert f'"{metric}"' in metrics
    for section in re.findall(r"runbook: (.*)", rules):
        assert f"## {section}\n" in (ROOT / "docs/runbook.md").read_text()


def test_promtool_accepts_the_alerts_and_sees_them_fire():
    need("promtool")
    subprocess.run(["promtool", "check", "rules", DEPLOY / "prometheus/alerts.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", ROOT / "tests/e2e/alerts_test.yml"], check=True)


def test_the_manifests_pass_only_options_that_exist(folder):
    manifests = "".join(path.read_text() for path in DEPLOY.glob("kubernetes/*.yaml"))
    commands = re.findall(r"(?:args: \[|command: \[kernq, )(\w+)(.*)\]", manifests)
    assert len(commands) == 3
    for verb, options in commands:
        for option in re.findall(r"--[\w-]+=", options):
            assert option in folder.cli(verb, "--help").stdout


def start_api_server(island):
    """Gives the command that talks to it."""
    scratch = island.folder.scratch
    (scratch / "tokens").write_text("secret,tester,1,system:masters\n")
    island.run("openssl", "genrsa", "-out", "accounts.key")
    island.start("etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--log-level=error")
    server = island.start(
        "kube-apiserver",
        *("--etcd-servers=http://127.0.0.1:2379", "--cert-dir=certificates"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
        *("--endpoint-reconciler-type=none", "--token-auth-file=tokens"),
        *("--service-account-key-file=accounts.key", "--service-account-issuer=test"),
        "--service-account-signing-key-file=accounts.key",
    )
    island.callback(server.kill)
    kubectl = ["kubectl", "--server=https://127.0.0.1:6443", "--token=secret"]
    kubectl += ["--kubeconfig=/dev/null", "--cache-dir=cache", "--insecure-skip-tls-verify"]
    wait_until(lambda: island.attempt(*kubectl, "get", "--raw=/readyz").returncode == 0, 120)
    return kubectl


def test_kubernetes_accepts_the_manifests_as_restricted_pods(folder):
    need("kube-apiserver", "etcd", "kubectl", "openssl")
    with Island(folder) as island:
        kubectl = start_api_server(island)
        island.run(*kubectl, "create", "namespace", "kernq")
        island.run(*kubectl, "label", "ns/kernq", "pod-security.kubernetes.io/warn=restricted")
        kubectl += ["--namespace=kernq", "--warnings-as-errors"]
        island.run(*kubectl, "apply", "--validate=strict", "-k", DEPLOY / "kubernetes")
        stored = json.loads(island.run(*kubectl, "get", "svc,sts,deploy", "--output=json"))
    assert [item["kind"] for item in stored["items"]] == ["Service", "StatefulSet", "Deployment"]
    image = stored["items"][2]["spec"]["template"]["spec"]["containers"][0]["image"]
    assert image == folder.cli("--version").stdout.strip().replace(" ", ":")
