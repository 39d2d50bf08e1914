"""Traces the updates of the jobs that may have steps in common, for the planner."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from lrexp.execution.plan import Facts, families
from lrexp.execution.state_check import KeepsState, scheduler_steps, stand_in, weights_unread
from lrexp.execution.task_job import TaskJob
from lrexp.execution.updates import Updates
from lrexp.stepping.groups import Group
from lrexp.stepping.tracing import is_built_in, settings_ahead
from lrexp.trace import Floats
from lrexp.training import randomness
from lrexp.training.optimizer_modes import has_modes
from lrexp.training.pauses import Pauses
from lrexp.training.state import TrainState


def learn_updates(jobs: Iterable[TaskJob], built: Mapping[int, TrainState]) -> None:
    """Adds their `updates` to the facts of the jobs that have a family, or else `not_shareable`.

    `built` has the states of the jobs that have been built, by number. One is enough, for its task's size.
    """
    by_number = {job.number: job for job in jobs}
    known: dict[Hashable, Floats] = {}
    for family in families([job.facts for job in by_number.values()]):
        for job in (by_number[each.number] for each in family if len(family) > 1):
            job.facts = _with_updates(job, built, known)


def _with_updates(job: TaskJob, built: Mapping[int, TrainState], known: dict[Hashable, Floats]) -> Facts:
    try:
        if (state := built.get(job.number)) is None or state.step or not is_built_in(state.scheduler):
            state = _copy_of(job, state or next(iter(built.values())))
        if state.range_test:  # which ends by its losses
            return job.facts
        pauses = Pauses.of(state)
        optimizer = job.config.optimizer_keys(state)
        updates = Updates(_settings(state, pauses.end, known), pauses, optimizer, has_modes(state.optimizer))
        return replace(job.facts, updates=updates)
    except KeepsState as obstacle:
        job.not_shared = str(obstacle)
        return replace(job.facts, not_shareable=str(obstacle))
    except Exception:  # which running the job will report
        return job.facts


def require_plain_scheduler(job: TaskJob, state: TrainState) -> None:
    """Raises `KeepsState` if the job's scheduler does more than set the rates, at any step of the run."""
    if not is_built_in(state.scheduler):
        _settings(_copy_of(job, state), state.length.total_steps, {})


def _copy_of(job: TaskJob, state: TrainState) -> TrainState:
    """The job's state for this one's task, with a scheduler that may be used up, and no weights."""
    with weights_unread():
        return job.config.state_without_weights(job.spec, state.prepared, stand_in)


def _of_group(group: Group) -> tuple[float, float, float]:
    betas = [*(group.get("betas") or [group.get("momentum")]), None]
    return float(group["lr"]), float(betas[0] or 0), float(betas[1] or 0)


def _settings(state: TrainState, steps: int, known: dict[Hashable, Floats]) -> Floats:
    """The rate and the betas, shaped (update, group, 3)."""
    scheduler, optimizer = state.scheduler, state.optimizer
    if is_built_in(scheduler):
        return settings_ahead(scheduler, list(map(_of_group, optimizer.param_groups)), steps, known)
    random, rows = randomness.capture(state.device), []
    with scheduler_steps(state) as step:
        for _ in range(steps):
            rows.append(list(map(_of_group, optimizer.param_groups)))
            step()
    if not randomness.unchanged(random, state.device):
        raise KeepsState("a scheduler draws random numbers")
    return np.array(rows)
