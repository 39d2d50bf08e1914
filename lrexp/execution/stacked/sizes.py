"""How many jobs train at once, and in which stacks."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from lrexp.training.devices import free_memory

T = TypeVar("T")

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


def in_rounds(
    groups: Sequence[list[T]], cores: int, tiny: bool, updates: Callable[[T], int]
) -> list[list[list[T]]]:
    """Splits groups of jobs into stacks for the cores. The stacks of one round run in parallel.

    `updates` gives the number that a job has still to make.
    """
    total, stacks = sum(map(len, groups)), []
    for group in groups:
        count = max(min(cores * len(group) // total, len(group) // 2), 1)
        stacks += _split_evenly(group, count, updates)
    # Threads make better use of cores that would mostly stand idle, unless the model is too small for them.
    if 2 * len(stacks) <= cores and not tiny:
        return [[group] for group in groups]
    return [stacks[at : at + cores] for at in range(0, len(stacks), cores)]


def _split_evenly(jobs: list[T], count: int, updates: Callable[[T], int]) -> list[list[T]]:
    """So many stacks, with about equal numbers of updates."""
    stacks: list[list[T]] = [[] for _ in range(count)]
    loads = [0] * count
    for job in sorted(jobs, key=updates, reverse=True):
        least = loads.index(min(loads))
        stacks[least].append(job)
        loads[least] += max(updates(job), 1)
    return stacks
