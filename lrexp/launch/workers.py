"""Shares a machine's cores and GPUs among the workers of the joblib and submitit launchers."""

import multiprocessing
import re
from typing import Any


def launcher_slots(launcher: Any) -> int | None:
    """How many jobs the joblib or the submitit launcher runs at once. None for any other launcher."""
    if "n_jobs" in launcher:
        import joblib

        return int(joblib.effective_n_jobs(launcher.n_jobs))
    return max(int(launcher.array_parallelism), 1) if launcher.get("array_parallelism") else None


def share_machine(launcher: Any, job: int) -> int | None:
    """Limits torch to this job's cores. Returns its slot among the GPUs, or None if it runs alone."""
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
        return None
    import torch

    torch.set_num_threads(max(threads, 1))
    return slot
