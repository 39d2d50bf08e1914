"""Shares a machine's cores and GPUs among the workers of the joblib and submitit launchers."""

import multiprocessing
import re
from typing import Any

from lrexp.execution.slots import Slot


def launcher_slots(launcher: Any) -> int | None:
    """How many jobs the joblib or the submitit launcher runs at once. None for any other launcher."""
    if "n_jobs" in launcher:
        import joblib

        return int(joblib.effective_n_jobs(launcher.n_jobs))
    return max(int(launcher.array_parallelism), 1) if launcher.get("array_parallelism") else None


def worker_slot(launcher: Any, job: int, is_program: bool) -> Slot:
    """The slot of a job that this launcher has started. For a task, it also limits torch to its cores."""
    target = str(launcher.get("_target_"))
    if "joblib" in target:
        import joblib

        threads = joblib.cpu_count() // joblib.effective_n_jobs(launcher.n_jobs)
        # By its worker, because jobs do not end in the order in which they start
        worker = re.search(r"\d+$", multiprocessing.current_process().name)
        slot = int(worker[0]) - 1 if worker else 0
    elif "submitit" in target:
        threads, slot = launcher.cpus_per_task or 1, job
    else:
        return Slot()
    if is_program:  # SLURM has given it its GPUs already.
        return Slot(threads=max(threads, 1), worker=None if "Slurm" in target else slot)
    import torch

    torch.set_num_threads(max(threads, 1))
    return Slot(worker=slot)
