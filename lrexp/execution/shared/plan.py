"""What a job will do at each step, and how many steps two jobs have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lrexp.stepping.groups import Group
from lrexp.stepping.tracing import is_built_in, step_scheduler
from lrexp.trace import Floats
from lrexp.training import randomness
from lrexp.training.optimizer_modes import has_modes
from lrexp.training.pauses import Pauses
from lrexp.training.state import TrainState

# Fewer updates than this take less time than saving and loading a snapshot.
LEAST_SHARED = 5


class NotShareable(Exception):
    """A job's steps cannot be shared. The message continues "Not shared: job 3, because ..."."""


@dataclass(frozen=True, eq=False)
class Plan:
    """A job's updates and pauses, before it trains."""

    # The optimizer's keys, which may refer to the length or the schedule
    optimizer: str
    # The rate and both betas, or SGD's momentum, shaped (update, group, 3)
    settings: Floats
    pauses: Pauses
    # True for a schedule-free optimizer, whose weights move after an update if the next has another momentum
    looks_ahead: bool

    @classmethod
    def of(cls, state: TrainState, optimizer: str) -> "Plan":
        """The state's scheduler must do no more than set the rates. One that is not built in is used up."""
        pauses = Pauses.of(state)
        return cls(optimizer, _settings(state, pauses.end), pauses, has_modes(state.optimizer))

    def common_steps(self, other: "Plan") -> int:
        """The number of updates that both jobs start with. 0 if they are too few to be worth sharing."""
        if self.optimizer != other.optimizer:
            return 0
        steps = min(len(self.settings), len(other.settings))
        differs = (self.settings[:steps] != other.settings[:steps]).any(axis=(1, 2))
        common = (int(differs.argmax()) if differs.any() else steps) - self.looks_ahead
        return common if common >= LEAST_SHARED else 0


def saved_updates(plans: Sequence[Plan]) -> int:
    """The updates that the jobs take over, if each does from the earlier job with which it has most."""
    return sum(max(map(plan.common_steps, plans[:index]), default=0) for index, plan in enumerate(plans))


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
    random, rows = randomness.capture(state.device), []
    for _ in range(steps):
        rows.append(list(map(_of_group, optimizer.param_groups)))
        optimizer.step()  # without gradients, for a scheduler that watches it
        step_scheduler(scheduler)
    if not randomness.unchanged(random, state.device):
        raise NotShareable("the scheduler draws random numbers")
    return np.array(rows)
