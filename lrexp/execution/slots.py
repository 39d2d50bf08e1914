"""Shares a machine's GPUs and cores among the jobs that run at once."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path

import psutil

from lrexp.errors import SettingError


@dataclass(frozen=True)
class Slot:
    """The GPUs and the cores of one running job. By default, that is the whole machine."""

    # As CUDA_VISIBLE_DEVICES names them
    gpus: tuple[str, ...] | None = None
    threads: int | None = None
    # The number of a joblib or submitit worker, by which it picks one of the GPUs that it sees
    worker: int | None = None

    @property
    def is_only(self) -> bool:
        """True if no other job runs beside it."""
        return self.threads is None and self.worker is None

    def environment(self) -> dict[str, str]:
        """The variables that keep a process to this slot."""
        gpus = {} if self.gpus is None else {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)}
        return gpus | ({} if self.threads is None else {"OMP_NUM_THREADS": str(self.threads)})


def visible_gpus() -> list[str]:
    """The GPUs that a job may use. It does not start CUDA, which a forked process could then not use."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA ignores all from the first entry that names no GPU, such as -1.
        names = (name.strip() for name in listed.split(","))
        return list(takewhile(lambda name: name.isdecimal() or name.startswith(("GPU-", "MIG-")), names))
    return list(map(str, range(_installed_gpus())))


@cache
def _installed_gpus() -> int:
    if program := shutil.which("nvidia-smi"):
        with suppress(OSError, subprocess.SubprocessError):
            listed = subprocess.run([program, "-L"], capture_output=True, text=True, timeout=30, check=True)
            return sum(line.startswith("GPU ") for line in listed.stdout.splitlines())
    return 0


def can_fork() -> bool:
    """True if a forked process can use torch: on Linux, until this process has started CUDA's driver."""
    if sys.platform != "linux":
        return False
    return not any(os.path.realpath(file) == "/dev/nvidia-uvm" for file in Path("/proc/self/fd").iterdir())


def _cores() -> int:
    given = os.environ.get("OMP_NUM_THREADS", "")
    if given.isdecimal() and int(given):
        return int(given)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(psutil.cpu_count(logical=False) or allowed, allowed)


def make_slots(parallel: int | None, gpus_per_job: int, gpus: list[str]) -> list[Slot]:
    """So many slots, or by default one for each `gpus_per_job` of the GPUs. Further slots share GPUs."""
    if gpus and gpus_per_job > len(gpus):
        raise SettingError(
            {"gpus_per_job": gpus_per_job}, f"is more than the {len(gpus)} visible GPUs. Give fewer."
        )
    starts = range(0, len(gpus) - gpus_per_job + 1, gpus_per_job)
    shares = [tuple(gpus[start : start + gpus_per_job]) for start in starts]
    count = parallel or len(shares)
    if count <= 1:
        return [Slot()]
    threads = max(_cores() // count, 1)
    return [Slot(shares[index % len(shares)] if shares else None, threads) for index in range(count)]
