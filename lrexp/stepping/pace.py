"""Detects a loop that does not call `scheduler.step()` once for each `optimizer.step()`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lrexp.migrations import old_names
from lrexp.stepping.groups import Group, overflowed

# Skipped fp16 updates are sporadic. A fault shows a surplus of steps after most updates.
FAST_UPDATES_TO_WARN = 2
HOW_TO_SILENCE = "If this is meant, pass check_pace=False."


@dataclass
class PaceCheck:
    """Counts an optimizer's updates and its scheduler's steps, and says when they do not alternate."""

    # The updates since the scheduler's last step
    updates: int = 0
    # How many of those a fused optimizer skipped. A tensor, which is read only if there seem to be too many.
    skipped: Any = 0
    # Whether the scheduler's last step followed too many updates
    behind: bool = False
    # The scheduler's steps since the optimizer's last update. None before the first update.
    steps: int | None = None
    # Goes up after each update that several steps followed, and down after each other
    fast_updates: int = 0
    # The most steps that followed one of those updates
    most_steps: int = 0
    # The id of the first weight of the first update since the scheduler's last step
    first_weight: int | None = None

    def update(self, groups: list[Group], found_inf: Any) -> None:
        """Counts an update. `found_inf` is the tensor by which a fused optimizer skips an fp16 update."""
        # DeepSpeed's ZeRO splits an update into one step() for each part of the weights. The first counts.
        weight = next((id(group["params"][0]) for group in groups if group["params"]), None)
        if self.updates and weight != self.first_weight:
            return
        self.first_weight = weight
        self.updates += 1
        if found_inf is not None:
            self.skipped = self.skipped + found_inf
        if self.steps is not None:
            self.fast_updates = self.fast_updates + 1 if self.steps > 1 else max(self.fast_updates - 1, 0)
            self.most_steps = max(self.steps, self.most_steps) if self.fast_updates else 0
        self.steps = 0

    def step(self, moved: int, groups: list[Group]) -> str | None:
        """Counts a call that moved the scheduler by `moved` steps. Returns a warning's text, or None."""
        updates = self.updates - int(self.skipped) if self.updates > moved else self.updates
        # One update too many, once, is usually a trial step before the loop.
        slow = updates > moved + (not self.behind)
        self.updates, self.skipped, self.behind = 0, 0, updates > moved
        if slow:
            return (
                f"The optimizer made {updates} updates while the scheduler moved on by {moved}, so the "
                "schedule runs slow. Call scheduler.step() after every optimizer.step(), not once an epoch. "
                f'In Lightning, return the scheduler with "interval": "step". {HOW_TO_SILENCE}'
            )
        if self.steps is None or (not updates and self.fast_updates and overflowed(groups)):
            self.steps, self.fast_updates = None, 0
            return None
        self.steps += 1
        if self.steps > 1 and self.fast_updates >= FAST_UPDATES_TO_WARN:
            return (
                f"The scheduler is stepped up to {self.most_steps} times an update, so the schedule runs "
                "fast. Under gradient accumulation, call scheduler.step() only after optimizer.step(), and "
                "count total_steps in updates. Accelerate steps once for each process, unless it is built as "
                f"Accelerator(step_scheduler_with_optimizer=False). {HOW_TO_SILENCE}"
            )
        return None


if not TYPE_CHECKING:
    __getattr__ = old_names(__name__)
