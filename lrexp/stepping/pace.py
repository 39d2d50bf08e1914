"""Detects a loop that does not call `scheduler.step()` once for each `optimizer.step()`."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lrexp.migrations import old_names
from lrexp.stepping.groups import Group, overflowed

# Skipped fp16 updates are sporadic. A fault shows a surplus of steps after most updates.
FAST_UPDATES_TO_WARN = 2
# More than fp16 skips while it finds its scale
STEPS_WITHOUT_UPDATE_TO_WARN = 50
# More than a length that was rounded down leaves over
STEPS_PAST_THE_END_TO_WARN = 10
HOW_TO_SILENCE = "If this is meant, pass check_pace=False."
ACCELERATE = (
    "Accelerate steps once for each process: multiply the lengths by their number, or build it as "
    "Accelerator(step_scheduler_with_optimizer=False)."
)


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
    # The scheduler's steps since the optimizer's last update, or since its start
    idle_steps: int = 0

    def update(self, groups: list[Group], found_inf: Any) -> None:
        """Counts an update. `found_inf` is the tensor by which a fused optimizer skips an fp16 update."""
        # DeepSpeed's ZeRO splits an update into one step() for each part of the weights. The first counts.
        weight = next((id(group["params"][0]) for group in groups if group["params"]), None)
        if self.updates and weight != self.first_weight:
            return
        self.first_weight, self.idle_steps = weight, 0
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
        self.idle_steps += 1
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
        if self.steps > 1 and self.fast_updates >= FAST_UPDATES_TO_WARN and not self.is_accelerates():
            return (
                f"The scheduler is stepped up to {self.most_steps} times an update, so the schedule runs "
                "fast. Under gradient accumulation, call scheduler.step() only after optimizer.step(), and "
                f"count total_steps in updates. {HOW_TO_SILENCE}"
            )
        return None

    def is_accelerates(self) -> bool:
        """True if the scheduler is stepped once for each of Accelerate's processes."""
        state = sys.modules.get("accelerate.state")
        running = self.most_steps > 1 and state is not None and state.is_initialized()
        return bool(running and state and state.AcceleratorState().num_processes == self.most_steps)

    def without_updates(self) -> str:
        """The warning for a scheduler that has taken `idle_steps` alone."""
        return (
            f"The scheduler has taken {self.idle_steps} steps, and its optimizer has made no update. Build "
            "it on the optimizer that trains, and again when that is replaced. To resume, call seek(step). "
            f"{HOW_TO_SILENCE}"
        )

    def past_the_end(self, step: int, total: int, rates: list[Any]) -> str | None:
        """The warning, if any, for an update that uses these rates at a step from `total` on."""
        if self.is_accelerates():
            # Its last update may begin just after the end.
            late, advice = step >= total + self.most_steps, ACCELERATE
        else:
            late = step >= total + STEPS_PAST_THE_END_TO_WARN and not any(rates)
            advice = "Set total_steps to the number of updates in the whole run."
        if not late:
            return None
        return (
            f"The optimizer is still updating at step {step}, past the end of the schedule "
            f"(total_steps={total}), at a rate of {max(rates):.6g}. {advice} {HOW_TO_SILENCE}"
        )


if not TYPE_CHECKING:
    __getattr__ = old_names(__name__)
