"""What an optimizer shows of the run so far, for a scheduler that has not updated or loaded a state yet.

A group whose `lr` is not its `initial_lr` has been given a new peak, or has been loaded from a checkpoint.
The scheduler follows the new peak at once, and goes back if it turns out to resume.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch.optim import Optimizer

from lrexp.curves.resizing import CurveSpec
from lrexp.errors import InputError
from lrexp.stepping.groups import close, default_rate, has_rates, peak_of, rates_of
from lrexp.stepping.peaks import (
    gives_rates,
    is_stateless,
    looks_typed,
    lost_peak_error,
    peaks_under_default,
    updates_made,
    was_loaded,
)
from lrexp.stepping.rate_check import RateCheck


@dataclass(frozen=True)
class Start:
    """The optimizer as the scheduler found it, and the peaks that follow from that."""

    spec: CurveSpec
    # Each group's `lr`, divided by its `lr_scale`
    rates: list[float]
    # Each group's `initial_lr`, or its `lr` if it has none
    initial_peaks: list[float]
    # The optimizer's default `lr`, and its own count of its updates
    default: float
    updates: int | None
    # Whether it was loaded without `initial_lr`, or None if that cannot be told
    peaks_lost: bool | None
    # Whether it has trained with another scheduler in this process
    later_stage: bool
    # The groups' `lr`, if they seem to be new peaks
    new_peaks: Sequence[float] = ()
    # Whether those were typed into a loaded optimizer
    set_by_hand: bool = False
    # Whether it comes from the middle of a run, so that starting at step 0 repeats the schedule
    replays: bool = False

    @classmethod
    def of(cls, optimizer: Optimizer, spec: CurveSpec, check: RateCheck) -> "Start":
        """Call it before the scheduler writes to the groups."""
        groups, range_test = optimizer.param_groups, spec.schedule.is_range_test
        scheduled = "initial_lr" in groups[0]
        # A range test needs only the ratio of the peaks, which the rates have too.
        lost = not scheduled and not range_test and was_loaded(optimizer)
        start = cls(
            spec,
            [rate / (g.get("lr_scale") or 1) for g, rate in zip(groups, rates_of(groups), strict=True)],
            [peak_of(group) for group in groups],
            float(default_rate(optimizer) or 0),
            updates_made(optimizer),
            False if lost is None and not is_stateless(optimizer) else lost,
            check.later_stage,
        )
        loaded, done = scheduled and check.is_first, start.updates or 0
        if loaded and done > 1 and gives_rates(spec.curve, done, start.initial_peaks, start.rates):
            return replace(start, replays=True)
        is_untrained = not (getattr(optimizer, "state", True) or is_stateless(optimizer))
        if loaded and is_untrained and gives_rates(spec.curve, 0, start.initial_peaks, start.rates):
            return start  # saved before the first update, at the start of the warm-up
        if check.may_follow_given:
            typed = loaded and looks_typed(max(check.given_peaks))
            return replace(
                start, new_peaks=check.given_peaks, set_by_hand=typed, replays=loaded and not typed
            )
        trained = done > 1 or (start.updates is None and bool(getattr(optimizer, "state", None)))
        return replace(start, replays=(loaded and trained) or bool(done > 1 and start.saved_peaks(done)))

    def loaded(self, optimizer: Optimizer, own_rates: Sequence[Any], was_active: bool) -> "Start":
        """The start after the optimizer has been loaded under the scheduler, which had set `own_rates`."""
        updates, same = updates_made(optimizer), has_rates(optimizer.param_groups, own_rates)
        if same and updates == self.updates:  # its own state, as Accelerate's `prepare` loads it
            return self
        # torch.distributed.checkpoint makes one update to fill the optimizer's state.
        trained = not same if updates is None else updates > 1
        return replace(
            self, updates=updates, peaks_lost=self.peaks_lost or False, replays=was_active and trained
        )

    def steps_done(self, total: int) -> int:
        """The most steps that the run can have made before."""
        return self.updates or (total if self.replays or self.new_peaks else 0)

    def saved_peaks(self, step: int) -> list[float]:
        """The peaks of the run, if the rates show that it was saved at `step` and hide them. Else empty."""
        if self.new_peaks and gives_rates(self.spec.curve, step, self.initial_peaks, self.rates):
            return self.initial_peaks
        if self.peaks_lost and not any(close(peak, self.default) for peak in self.initial_peaks):
            return peaks_under_default(self.spec.curve, step, self.rates, self.default)
        return []

    def peaks_at(self, step: int, sought: bool = True) -> Sequence[float]:
        """The peaks of a run that goes on at `step` without the scheduler's state, or empty if unchanged.

        Unless the step was `sought`, the scheduler was stepped there, perhaps by updates that fp16 skipped.
        """
        known = self if self.peaks_lost is not None else replace(self, peaks_lost=True)
        # A checkpoint may have been saved before the scheduler's step.
        if peaks := known.saved_peaks(step) or known.saved_peaks(step - 1):
            return peaks
        if self.new_peaks:
            if self.set_by_hand and sought:
                raise InputError(
                    f"The optimizer has lr={max(self.new_peaks):.6g} and initial_lr="
                    f"{max(self.initial_peaks):.6g}. That lr is not this schedule's rate at step {step}, so "
                    "either could be the peak. Set both to the peak before building the scheduler."
                )
            return self.new_peaks if self.later_stage or self.set_by_hand else self.initial_peaks
        if self._may_be_saved_rates(step) and (sought or self.updates == step):
            raise lost_peak_error(max(self.initial_peaks))
        return []

    def _may_be_saved_rates(self, step: int) -> bool:
        peaks = self.initial_peaks
        if self.peaks_lost is False or any(close(peak, self.default) for peak in peaks):
            return False
        at_peak = gives_rates(self.spec.curve, step, peaks, peaks) and any(peaks)
        return not at_peak and (self.peaks_lost or not any(map(looks_typed, peaks)))
