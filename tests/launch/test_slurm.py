"""Searches under `submitit_slurm`, on a real SLURM of one node that listens on loopback."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

CONF = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
# A requeued job waits until its credential has expired.
AuthInfo=socket={home}/munge.socket,cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=debug Nodes=ALL Default=YES State=UP
"""
LAUNCHER = [
    "hydra/launcher=submitit_slurm",
    "hydra.launcher.partition=debug",
    "hydra.launcher.timeout_min=10",
    "hydra.launcher.max_num_timeout=3",
    "hydra.launcher.array_parallelism=2",
]
# Job 2 is warned of its end once, as by a time limit or a preemption.
PROGRAM = """
import os, subprocess, sys, time
import torch

weight = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.01)
with open(os.path.join(sys.argv[1], "restarts"), "w") as file:
    file.write(os.environ.get("SLURM_RESTART_COUNT", "0"))
for step in range(20):
    if step == 9 and "/2/" in sys.argv[1] and "SLURM_RESTART_COUNT" not in os.environ:
        subprocess.run(["scancel", "--signal=USR2", os.environ["SLURM_JOB_ID"]], check=True)
        time.sleep(120)
    optimizer.zero_grad()
    (loss := (weight - 1).square().sum()).backward()
    optimizer.step()
print("val_loss", (weight - 1).square().item())
"""


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def wait_until(is_ready, home):
    deadline = time.monotonic() + 90
    while not is_ready():
        assert time.monotonic() < deadline, (home / "log").read_text()
        time.sleep(0.2)


@pytest.fixture(scope="module")
def slurm():
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    if not all(shutil.which(name, path=path) for name in ("munged", "slurmctld", "slurmd", "sbatch")):
        assert not os.environ.get("LREXP_NEEDS_SLURM"), "SLURM is not installed"
        pytest.skip("needs slurmctld, slurmd, slurm-client and munge")
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    with ExitStack() as stack:
        # A socket's path must be short.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        patch, log = (
            stack.enter_context(pytest.MonkeyPatch.context()),
            stack.enter_context((home / "log").open("w")),
        )
        (home / "slurm.conf").write_text(CONF.format(home=home, user=getpass.getuser(), ports=free_ports()))
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o600)
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        patch.setenv("PATH", path)

        def start(*words):
            daemon = subprocess.Popen(words, stdout=log, stderr=log)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)

        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        start(
            "munged", "--foreground", "--force", *(f"--{flag}={home}/munge.{x}" for flag, x in files.items())
        )
        wait_until((home / "munge.socket").exists, home)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        stack.callback(subprocess.run, ["scancel", "--partition=debug"])
        wait_until(lambda: b"idle " in subprocess.run(["sinfo"], capture_output=True).stdout, home)
        yield


def test_a_search_of_a_task_goes_on_from_its_checkpoints_after_requeuing(slurm, spawn, run, mine):
    words = (*mine(layer="dropout", at=9, send="SIGUSR2"), "steps=24")
    sweep = spawn("-m", *words, "lr=auto", "trials=3", *LAUNCHER)
    rows = sweep.rows("summary.csv")
    assert [row["status"] for row in rows] == ["done"] * 3
    resumed = [sweep.job(job).json("notes.json")["resumed_at"] for job in range(3)]
    job = resumed.index([9])  # Only the first job to get there signals.
    unbroken = run(*mine(layer="dropout"), "steps=24", f"lr={rows[job]['lr']}")
    assert sweep.job(job).rows() == unbroken.rows()


def test_a_search_of_a_program_runs_a_requeued_job_from_its_start(slurm, python, tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    words = ["-m", "lr=auto", "trials=4", "hydra.sweep.dir=sweep", *LAUNCHER]
    process = python("-m", "lrexp.run", *words, "--", sys.executable, "train.py", "{dir}")
    _, err = process.communicate()
    assert process.returncode == 0, err
    assert (tmp_path / "sweep/2/out/restarts").read_text() == "1"
    peaks = []
    for job in range(4):
        peaks.append(json.loads((tmp_path / f"sweep/{job}/origin.json").read_text())["config"]["lr"])
        result = json.loads((tmp_path / f"sweep/{job}/result.json").read_text())
        # Each update multiplies the error by 1 - 2 lr.
        assert result["val_loss"] == pytest.approx((1 - 2 * peaks[-1]) ** 40, rel=1e-3, abs=1e-9)
    assert json.loads((tmp_path / "sweep/verdict.json").read_text())["best"]["lr"] == max(peaks)
