"""Keeps torch's threads from spinning on a machine whose cores are taken. It imports no torch.

A thread that has finished its part of an operation spins until the others have, which is fastest on idle
cores. On busy ones it takes the time that the others need. Sleeping changes no result, unlike fewer threads.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

# Other processes take so many of the cores that torch would use, or more.
BUSY_CORES = 0.5
# The system counts time in ticks of up to 10 ms.
LEAST_SECONDS = 0.1


def _idle_seconds() -> tuple[float, int]:
    """How long the cores that this process may use have been idle or its own, and their number."""
    cores = psutil.cpu_times(percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(cores))
    own = [each.idle + getattr(each, "iowait", 0) for index, each in enumerate(cores) if index in allowed]
    return sum(own) + time.process_time(), len(own)


@contextmanager
def measuring_load() -> Iterator[None]:
    """Sets `OMP_WAIT_POLICY` if too few cores were free during the block. Load torch after it."""
    started, (before, cores) = time.monotonic(), _idle_seconds()
    yield
    seconds, given = time.monotonic() - started, os.environ.get("OMP_NUM_THREADS", "")
    threads = int(given) if given.isdecimal() else min(psutil.cpu_count(logical=False) or cores, cores)
    if seconds > LEAST_SECONDS and (_idle_seconds()[0] - before) / seconds < threads - BUSY_CORES:
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
