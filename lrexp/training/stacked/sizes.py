"""How many jobs train at once, and in which stacks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

from lrexp.training.devices import free_memory
from lrexp.training.trainee import Subject

T = TypeVar("T")

# A core gains nothing from a stack that has outgrown its caches, and a GPU nothing from one this tall.
CPU_BYTES = 24 * 2**20
TALLEST = 1024
# A core gets this many jobs however large they are, to spread the cost of vmap.
LEAST_ON_CPU = 4


def jobs_at_once(bytes_per_job: int, subject: Subject, cores: int) -> int:
    fit = min(free_memory(subject.device) // 2 // bytes_per_job, TALLEST)
    cached = max(CPU_BYTES // bytes_per_job, LEAST_ON_CPU)
    return min(fit, cached * cores) if subject.device.type == "cpu" else fit


def in_waves(groups: Sequence[list[T]], cores: int, tiny: bool) -> list[list[list[T]]]:
    """Cuts groups of like jobs into stacks for the cores. The stacks of one wave run side by side."""
    total, stacks = sum(map(len, groups)), []
    for group in groups:
        count = max(min(cores * len(group) // total, len(group) // 2), 1)
        stacks += [group[a:b] for a, b in pairwise(len(group) * n // count for n in range(count + 1))]
    # Threads make better use of cores that would mostly stand idle, unless the model is too small for them.
    if 2 * len(stacks) <= cores and not tiny:
        return [[group] for group in groups]
    return [stacks[at : at + cores] for at in range(0, len(stacks), cores)]
