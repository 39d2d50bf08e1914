"""Tells when a scheduler is stepped at another pace than its optimizer."""

from dataclasses import dataclass
from typing import Any

from lrexp.stepping.groups import Group, overflowed

# Skipped fp16 updates are sporadic. A fault shows a surplus of steps after most updates.
ENOUGH = 2
SILENCE = "If this is meant, pass check_pace=False."


@dataclass
class Pace:
    # Since the scheduler's last step
    updates: int = 0
    # How many of those a fused optimizer skipped. A tensor, which is read only in case of doubt.
    skipped: Any = 0
    behind: bool = False
    # Since the optimizer's last update. None before the first.
    steps: int | None = None
    # Goes up after each update that several steps followed, and down after each other
    doubt: int = 0
    usual: int = 0
    # The id of the first weight of the first update since the scheduler's last step
    first_weight: int | None = None

    def update(self, groups: list[Group], found_inf: Any) -> None:
        # DeepSpeed's ZeRO splits an update into one step() for each part of the weights. The first counts.
        weight = next((id(group["params"][0]) for group in groups if group["params"]), None)
        if self.updates and weight != self.first_weight:
            return
        self.first_weight = weight
        self.updates += 1
        if found_inf is not None:
            self.skipped = self.skipped + found_inf
        if self.steps is not None:
            self.doubt = self.doubt + 1 if self.steps > 1 else max(self.doubt - 1, 0)
            self.usual = max(self.steps, self.usual) if self.doubt else 0
        self.steps = 0

    def step(self, moved: int, groups: list[Group]) -> str | None:
        """What is wrong, now that the scheduler has moved on by so many steps."""
        updates = self.updates - int(self.skipped) if self.updates > moved else self.updates
        # One update too many, once, is usually a trial step before the loop.
        slow = updates > moved + (not self.behind)
        self.updates, self.skipped, self.behind = 0, 0, updates > moved
        if slow:
            return (
                f"The optimizer made {updates} updates while the scheduler moved on by {moved}, so the "
                "schedule runs slow. Call scheduler.step() after every optimizer.step(), not once an epoch. "
                f'In Lightning, return the scheduler with "interval": "step". {SILENCE}'
            )
        if self.steps is None or (not updates and self.doubt and overflowed(groups)):
            self.steps, self.doubt = None, 0
            return None
        self.steps += 1
        if self.steps > 1 and self.doubt >= ENOUGH:
            return (
                f"The scheduler is stepped up to {self.usual} times an update, so the schedule runs fast. "
                "Under gradient accumulation, call scheduler.step() only after optimizer.step(), and count "
                "total_steps in updates. Accelerate steps once for each process, unless it is built as "
                f"Accelerator(step_scheduler_with_optimizer=False). {SILENCE}"
            )
        return None
