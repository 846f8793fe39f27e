"""Workers as jobs of a real Slurm with one node."""

import os
import signal

import numpy
import pytest
from harness import KERNQ, ROOT, wait_until
from island import Island, need
from package import kernq

ENDPOINT = "tcp://127.0.0.1:7447"
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket={scratch}/munge.sock
StateSaveLocation={scratch}/state
SlurmdSpoolDir={scratch}/spool
SlurmctldPidFile={scratch}/slurmctld.pid
SlurmdPidFile={scratch}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=localhost Default=YES
"""


@pytest.fixture
def slurm(folder):
    need("munged", "slurmctld", "slurmd", "sbatch")
    scratch = folder.scratch
    scratch.chmod(0o711)
    (scratch / "munge.key").touch(0o600)
    (scratch / "munge.key").write_bytes(os.urandom(128))
    (scratch / "slurm.conf").write_text(CONFIGURATION.format(scratch=scratch))
    with Island(folder) as island:
        island.environment["SLURM_CONF"] = str(scratch / "slurm.conf")
        files = [f"--{kind}-file={scratch}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        island.start("munged", "--foreground", f"--socket={scratch}/munge.sock", *files)
        wait_until((scratch / "munge.sock").exists)
        island.start("slurmctld", "-D")
        island.start("slurmd", "-D")
        wait_until(lambda: island.attempt("sinfo", "-h", "-o%T").stdout == "idle\n")
        yield island
        island.run("scancel", "--me")
        wait_until(lambda: island.run("squeue", "-h") == "")


def start_workers(slurm, count):
    """Gives the array's task by each worker's pid."""
    queue = slurm.folder
    slurm.environment |= {
        "PATH": f"{KERNQ.parent}:{os.environ['PATH']}",
        "KERNQ_ENDPOINT": ENDPOINT,
        "KERNQ_KEY": str(queue.create_key("slurm", "worker")),
        "KERNQ_DEVICE": "cpu",
    }
    script = ROOT / "tools/deploy/slurm/worker.sbatch"
    slurm.run("sbatch", f"--array=1-{count}", "--gres=none", script, "--max-batch=16")
    wait_until(lambda: [w["state"] for w in queue.status()["workers"]] == ["ready"] * count)
    rows = [line.split() for line in slurm.run("scontrol", "listpids").splitlines()[1:]]
    tasks = dict(line.split() for line in slurm.run("squeue", "-h", "-o%A %i").splitlines())
    return {int(pid): tasks[job] for pid, job, *_ in rows}


def test_cancelling_the_worker_of_a_busy_stream_loses_nothing(slurm):
    queue, steps = slurm.folder, 30000
    queue.start_broker("--listen", ENDPOINT, under=slurm.prefix)
    queue.add("detector")
    jobs = start_workers(slurm, 3)
    endings = {1000: [], 15000: ["--full", f"--signal={signal.SIGKILL:d}"]}

    with kernq.Client(dir=queue.dir) as client:
        readings = {"x": numpy.arange(steps, dtype="float32")}
        for step, result in enumerate(client.stream("detector", "s").map(readings, window=8192), 1):
            assert (result["count"], result["mean"]) == (step, (step - 1) / 2)
            if step in endings:
                owner = queue.wire.ask("stream", pipeline="detector", stream="s")["owner"]
                pid = next(w["pid"] for w in queue.status()["workers"] if w["id"] == owner)
                slurm.run("scancel", *endings[step], jobs[pid])

    assert queue.status()["jobs"]["done"] == steps
    assert sum(worker["state"] == "ready" for worker in queue.status()["workers"]) == 1
    assert queue.json("replay", "--device=cpu")["identical"] == steps
