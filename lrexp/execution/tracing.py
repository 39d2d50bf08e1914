"""Traces the updates of the jobs that may have steps in common, for the planner."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from lrexp.execution.plan import Facts, families
from lrexp.execution.purity import MayKeepState, check_scheduler
from lrexp.execution.task_job import TaskJob
from lrexp.execution.updates import NotShareable, Updates
from lrexp.stepping.groups import Group
from lrexp.stepping.tracing import is_built_in, step_scheduler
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
    for family in families([job.facts for job in by_number.values()]):
        for job in (by_number[each.number] for each in family if len(family) > 1):
            job.facts = _with_updates(job, built)


def _with_updates(job: TaskJob, built: Mapping[int, TrainState]) -> Facts:
    state = built.get(job.number)
    try:
        # Tracing uses up any scheduler that is not built in.
        if state is None or state.step or not is_built_in(state.scheduler):
            state = job.config.state_without_weights(job.spec, (state or next(iter(built.values()))).prepared)
        if state.range_test:  # which ends by its losses
            return job.facts
        pauses = Pauses.of(state)
        optimizer = job.config.optimizer_keys(state)
        updates = Updates(_settings(state, pauses.end), pauses, optimizer, has_modes(state.optimizer))
        return replace(job.facts, updates=updates)
    except NotShareable as obstacle:
        job.not_shared = str(obstacle)
        return replace(job.facts, not_shareable=str(obstacle))
    except Exception:  # which running the job will report
        return job.facts


def _of_group(group: Group) -> tuple[float, float, float]:
    betas = [*(group.get("betas") or [group.get("momentum")]), None]
    return float(group["lr"]), float(betas[0] or 0), float(betas[1] or 0)


def _settings(state: TrainState, steps: int) -> Floats:
    scheduler, optimizer = state.scheduler, state.optimizer
    if is_built_in(scheduler):
        table = np.tile(list(map(_of_group, optimizer.param_groups)), (steps, 1, 1))
        table[:, :, 0] = scheduler.rates_ahead(steps).T
        if (momenta := scheduler.momenta_ahead(steps)) is not None:
            table[:, :, 1] = momenta[:, None]
        return table
    try:
        check_scheduler(scheduler)
    except MayKeepState as doubt:
        raise NotShareable(f"the scheduler may do more than set the rates ({doubt})") from doubt
    random, rows = randomness.capture(state.device), []
    for _ in range(steps):
        rows.append(list(map(_of_group, optimizer.param_groups)))
        optimizer.step()  # without gradients, for a scheduler that watches it
        step_scheduler(scheduler)
    if not randomness.unchanged(random, state.device):
        raise NotShareable("the scheduler draws random numbers")
    return np.array(rows)
