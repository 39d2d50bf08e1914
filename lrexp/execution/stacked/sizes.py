"""How many jobs train at once."""

import math

import torch

from lrexp.training.devices import free_memory

# A core gains nothing from a stack that has outgrown its caches, nor a GPU from more jobs than this.
CPU_BYTES = 24 * 2**20
MAX_JOBS = 1024
# A core gets this many jobs however large they are, to spread the cost of vmap.
LEAST_ON_CPU = 4


def jobs_at_once(bytes_per_job: int, device: torch.device, cores: int) -> int:
    """How many jobs of this size fit into half of the free memory and, on a CPU, into the caches."""
    fit = min(free_memory(device) // 2 // bytes_per_job, MAX_JOBS)
    cached = max(CPU_BYTES // bytes_per_job, LEAST_ON_CPU)
    return min(fit, cached * cores) if device.type == "cpu" else fit


def outgrows_caches(bytes_per_job: int, device: torch.device) -> bool:
    """True if even the smallest stack of such jobs is too large for a CPU's caches, and so gains little."""
    return device.type == "cpu" and bytes_per_job * LEAST_ON_CPU > CPU_BYTES


def even_share(waiting: int, most: int) -> int:
    """How many jobs to train next, so that the stacks are of equal size and no job is left alone."""
    count = math.ceil(waiting / math.ceil(waiting / most))
    return count + (waiting - count == 1)
