"""Steps each job's scheduler ahead of the updates, and records what it sets."""

from collections.abc import Hashable

import numpy as np

from lrexp.execution.stacked.stackable import NotStackable, shared_settings
from lrexp.stepping.groups import Group
from lrexp.stepping.tracing import is_built_in, settings_ahead
from lrexp.trace import Floats
from lrexp.training.state import TrainState


def _settings(group: Group) -> tuple[float, float, float]:
    momentum = group["betas"][0] if "betas" in group else group["momentum"]
    return float(group["lr"]), float(momentum), float(group["weight_decay"])


def step_ahead(job: TrainState, updates: int, known: dict[Hashable, Floats]) -> Floats:
    """Rate, momentum and weight decay, shaped (update, group, 3). `known` caches them for other seeds."""
    scheduler, optimizer = job.scheduler, job.optimizer
    if not is_built_in(scheduler):
        return _step_through(job, updates)
    table = settings_ahead(scheduler, list(map(_settings, optimizer.param_groups)), updates, known)
    scheduler.seek(scheduler.last_epoch + updates)
    return table


def _step_through(job: TrainState, updates: int) -> Floats:
    optimizer, table = job.optimizer, []
    shared = list(map(shared_settings, optimizer.param_groups))
    for _ in range(updates):
        table.append([_settings(group) for group in optimizer.param_groups])
        optimizer.step()  # without gradients, for a scheduler that watches it
        job.scheduler.step()
        if list(map(shared_settings, optimizer.param_groups)) != shared:
            raise NotStackable(
                "a scheduler changes a setting that all the jobs of a stack share, such as beta2"
            )
    return np.array(table)
