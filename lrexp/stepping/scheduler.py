"""`CurveScheduler`, the torch scheduler that sets an optimizer's learning rates from a curve.

Stepping is simple. Most of the code makes resuming independent of the order in which the optimizer and the
scheduler are built and loaded, also beside other schedulers. The scheduler is "active" while it is the one
that sets the rates, and not while SWALR or another part of a SequentialLR does.
"""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import repeat
from operator import mul
from typing import Any, ClassVar

import numpy as np
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrexp import migrations
from lrexp.curves import values
from lrexp.curves.curve import Schedule
from lrexp.curves.durations import RunLength
from lrexp.curves.resizing import CurveSpec, SavedSchedule, Stretch, describe, followed_spec, resume
from lrexp.errors import DecayEnded, IgnoredSetting, NothingToTrain, ScheduleWarning
from lrexp.stepping.groups import (
    Group,
    assign,
    assign_betas,
    close,
    copy_settings,
    ensure_initial_lr,
    has_rates,
    is_dummy_update,
    peak_of,
    rates_of,
    restore_settings,
    set_peak,
)
from lrexp.stepping.hooks import CompiledUpdates, allow_replaced_step, register_hooks
from lrexp.stepping.lr_scale import lr_scales
from lrexp.stepping.pace import STEPS_WITHOUT_UPDATE_TO_WARN, PaceCheck
from lrexp.stepping.peaks import lost_peaks, reloaded, was_loaded
from lrexp.stepping.rate_check import RateCheck
from lrexp.stepping.start import Start
from lrexp.stepping.state import SchedulerState
from lrexp.trace import Floats

# The attributes that a pickle leaves out
_PRIVATE = {
    *("_built_on_checkpoint", "_built_spec", "_check", "_compiled", "_in_sequence", "_inactive"),
    *("_initial_settings", "_loaded_at", "_loaded_settings", "_momentum_key", "_pace", "_peaks"),
    *("_replaced_peaks", "_saved_schedule", "_scales", "_spec", "_start", "_updating", "_was_active"),
}


class CurveScheduler(LRScheduler):
    """Sets each parameter group's rate from a curve. `lrexp.schedulers` has a subclass for each schedule.

    The attribute `last_epoch` is the step of the next update. As in torch, the argument `last_epoch` is the
    step of the last update that has been made.
    """

    _schedule_class: ClassVar[type[Schedule]]

    # The rates and momenta that the groups had before the scheduler was built
    _initial_settings: Sequence[Group] = ()
    # Whether the optimizer had been loaded from a checkpoint by then, or None if that is not known yet
    _built_on_checkpoint: bool | None = False
    # What the optimizer showed when the scheduler was built. None once the run is known to start or resume.
    _start: Start | None = None
    # The peaks that the scheduler was built with, from when a loaded state replaces them to the next step
    _replaced_peaks: Sequence[float] = ()

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        steps_per_epoch: int | None = None,
        last_epoch: int = -1,
        *,
        check_pace: bool = True,
        **keys: Any,
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
        length = RunLength(
            values.run_length("total_steps", total_steps),
            None if steps_per_epoch is None else values.whole("steps_per_epoch", steps_per_epoch),
        )
        first_step = values.whole("last_epoch", last_epoch, least=-1) + 1
        self._peaks = [peak_of(group) for group in optimizer.param_groups]
        self._built_spec = CurveSpec(self._schedule_class(**keys), length, tuple(self._peaks))
        self._built_on_checkpoint = was_loaded(optimizer)
        # The curve that it follows. Loading a state can make that another than the one it was built with.
        self._spec = self._built_spec
        if self._built_on_checkpoint and "initial_lr" not in optimizer.param_groups[0]:
            self._spec = self._spec.with_peaks(self._peaks)  # A saved rate may be below min_lr.
        curve = self._spec.curve
        self._saved_schedule = describe(self._built_spec, self._spec)
        self._pace = PaceCheck() if values.switch("check_pace", check_pace) else None
        # True between the hooks before and after an update of the optimizer
        self._updating = False
        # True from loading a state that was saved while inactive, until it next sets the rates
        self._inactive = False
        # Whether it was active just before the optimizer was last loaded
        self._was_active = False
        # Whether it is a part of a SequentialLR
        self._in_sequence = False
        # The rates and momenta of a loaded optimizer that it overwrote, and `_step_count` at that time. They
        # are put back if the scheduler's own state is loaded next, and says that it was inactive.
        self._loaded_settings: list[Group] = []
        self._loaded_at = 0
        self._momentum_key = self._find_momentum_key(optimizer)
        problems = list(curve.warnings)
        if curve.momentum is not None and self._momentum_key is None:
            reason = f"this schedule finds none to cycle in {type(optimizer).__name__}. Set it to null"
            default = getattr(self._spec.schedule, "momentum", None)
            shown = tuple(default) if isinstance(default, list) and curve.beta2 is None else "[low,high]"
            problems.append(IgnoredSetting("momentum", keys.get("momentum", shown), reason))
        for problem in problems:
            warnings.warn(problem, stacklevel=3)
        self._initial_settings = copy_settings(optimizer.param_groups, self._momentum_key)
        self._check = RateCheck(optimizer, refuses_writers=True, refuses_stale=True)
        self._scales = lr_scales(optimizer, self._peaks)
        start = Start.of(optimizer, self._spec, self._check)
        ensure_initial_lr(optimizer.param_groups)
        allow_replaced_step(optimizer)
        super().__init__(optimizer)
        self._start, self._compiled = start, CompiledUpdates()
        if start.replays and not start.new_peaks:
            self._check.resumed()  # The rates are those of a checkpoint.
        if start.new_peaks:
            self._follow_peaks(start.new_peaks)
            self._check.follows_given = True
            self._set_rates()
        if first_step:
            self.seek(first_step)
        self._register_hooks()

    def __getstate__(self) -> dict[str, Any]:
        """What a pickle or a copy holds: the keys and the state as plain values, and torch's attributes."""
        length, schedule = self._built_spec.length, self._built_spec.schedule
        counts = {"total_steps": length.total_steps, "steps_per_epoch": length.steps_per_epoch}
        waits = self._start is not None and self.last_epoch < 0  # in a SequentialLR
        peaks = self._start.initial_peaks if self._start and waits else ()
        return {
            "keys": {**counts, "check_pace": self._pace is not None, **vars(schedule)},
            "curve": asdict(self._saved_schedule),
            "built_peaks": list(peaks or self._built_spec.peaks),
            "peaks": list(peaks or self._peaks),
            "lr_scales": list(self._scales),
            "inactive": self._inactive,
            "in_sequence": self._in_sequence,
            "attributes": {name: value for name, value in vars(self).items() if name not in _PRIVATE},
        }

    def __setstate__(self, stored: Mapping[str, Any]) -> None:
        stored = migrations.pickled_scheduler(stored)
        vars(self).update(stored["attributes"])
        keys, curve = dict(stored["keys"]), stored["curve"]
        length = RunLength(keys.pop("total_steps"), keys.pop("steps_per_epoch"))
        self._pace = PaceCheck() if keys.pop("check_pace") else None
        self._built_spec = CurveSpec(self._schedule_class(**keys), length, tuple(stored["built_peaks"]))
        stretch = curve["stretch"] and Stretch(**curve["stretch"])
        self._saved_schedule = SavedSchedule(**{**curve, "stretch": stretch})
        self._spec = followed_spec(self._built_spec, self._saved_schedule)
        self._peaks, self._scales = list(stored["peaks"]), list(stored["lr_scales"])
        self._inactive, self._in_sequence = stored["inactive"], stored["in_sequence"]
        self._updating, self._was_active, self._loaded_settings, self._loaded_at = False, False, [], 0
        self._momentum_key = self._find_momentum_key(self.optimizer)
        self._check = RateCheck.of_copy(
            self.optimizer, self._last_lr, refuses_writers=True, refuses_stale=True
        )
        self._register_hooks()  # A copied or unpickled optimizer comes without its hooks.

    def _register_hooks(self) -> None:
        self._compiled = register_hooks(
            self.optimizer,
            before_update=self._before_update,
            after_update=self._after_update,
            before_load=self._before_load,
            after_load=self._after_load,
        )

    def _find_momentum_key(self, optimizer: Optimizer) -> str | None:
        """The key of the parameter groups that the curve's momentum goes to. None if there is none."""
        if self._spec.curve.momentum is None:
            return None
        known = ("betas", "momentum") if self._spec.curve.beta2 is None else ("betas",)
        return next((key for key in known if key in optimizer.defaults), None)

    def get_lr(self) -> list[Any]:
        """The rates of the next update."""
        if len(self.optimizer.param_groups) > len(self._peaks):
            self._add_new_groups()
        rate, step = self._spec.curve.rate, self.last_epoch if self.last_epoch > 0 else 0
        rates = [rate(step, peak) for peak in self._peaks]
        return list(map(mul, rates, self._scales)) if self._scales else rates

    def rates_ahead(self, steps: int, start: int | None = None) -> Floats:
        """The rates of `steps` updates from the next or from `start`, by group. Quicker than stepping."""
        start = self.last_epoch if start is None else start
        ahead = range(start, start + steps)
        rates = [np.fromiter(map(self._spec.curve.rate, ahead, repeat(peak)), float) for peak in self._peaks]
        return np.array(list(map(mul, rates, self._scales)) if self._scales else rates)

    def momenta_ahead(self, steps: int) -> Floats | None:
        """The momentum of the next `steps` updates, or None if the scheduler does not set it."""
        if self._momentum_key is None or self._spec.curve.momentum is None:
            return None
        return np.fromiter(
            map(self._spec.curve.momentum, range(self.last_epoch, self.last_epoch + steps)), float
        )

    def built_spec(self) -> CurveSpec:
        """The schedule, the length and the peaks that it was built with."""
        return self._built_spec

    def saved_schedule(self) -> SavedSchedule:
        """The lengths of the schedule that it follows, which a loaded state may have changed."""
        return self._saved_schedule

    def decay_start(self) -> int | None:
        """The step at which a native schedule that decays last, such as WSD, leaves its peak, or None."""
        if self._spec.schedule.decays_last and self._spec.curve.decay_from is not None:
            return self._saved_schedule.late_decay_from
        return None

    def curve_key(self) -> Hashable:
        """A value that is equal for two schedulers that follow the same curve."""
        return repr(self._built_spec), self._saved_schedule, tuple(self._scales)

    def step(self, epoch: int | None = None) -> None:
        """Move on by one update, or to the step given. Call it once after each `optimizer.step()`."""
        self._step_count += 1
        step = self.last_epoch + 1 if epoch is None else values.whole("epoch", epoch, least=0)
        if step <= self.last_epoch or not step:  # as when an older SequentialLR starts a part
            self._jump(step)
            return
        problem = self._pace and self._check_pace(self._pace, step)
        self._advance(step)
        if problem:
            self._pace = None
            warnings.warn(problem, ScheduleWarning, stacklevel=2)

    def _check_pace(self, pace: PaceCheck, step: int) -> str | None:
        """Counts the move to `step`, and returns a warning's text or None."""
        total, updated = self._built_spec.length.total_steps, pace.updates
        if problem := pace.step(step - self.last_epoch, self.optimizer.param_groups):
            return problem
        if updated:
            late = self.last_epoch >= total
            return (
                pace.past_the_end(self.last_epoch, total, list(map(float, self._last_lr))) if late else None
            )
        # A loop may resume by stepping to where its optimizer was.
        idle = pace.idle_steps - (self._start.steps_done(total) if self._start else 0)
        if idle == STEPS_WITHOUT_UPDATE_TO_WARN and not self._compiled.seen:
            return pace.without_updates()
        return None

    def seek(self, step: int) -> None:
        """Go to any step at once. The next update uses that step's rate."""
        step = values.whole("step", step, least=0)
        if start := self._start:
            # A loop that seeks in place of stepping may have made an update that no hook saw.
            resumes = step > 0 and not self._compiled.seen
            self._settle(start.peaks_at(step) if resumes else start.new_peaks)
        if 0 < step == self.last_epoch + 1:  # a loop that seeks in place of stepping
            self._pace = self._pace and PaceCheck()
            self._advance(step)
        else:
            self._jump(step)

    def _update_lr(self, epoch: int | None = None) -> None:
        # torch's name: SequentialLR calls it at a milestone.
        self._jump(self.last_epoch + 1 if epoch is None else epoch)

    def _advance(self, step: int) -> None:
        """Moves forward as training does, and checks whether something else has set the rates."""
        groups, before = self.optimizer.param_groups, self._last_lr
        found = self._check.outside_rates(groups)
        if start := self._start:
            if self._compiled.seen:
                self._first_update(start, set_rates=False)
            elif peaks := start.saved_peaks(step):  # a loop that resumes by stepping
                self._settle(peaks)
        self.last_epoch, self._replaced_peaks = step, ()
        self._set_rates()
        self._check.stepped(groups, found, before)

    def _jump(self, step: int) -> None:
        """Moves to any step, without the checks that assume a training loop."""
        # A SequentialLR sets its parts back to -1 before it starts them. So does torch's constructor.
        if self.last_epoch < 0 and hasattr(self, "_last_lr"):
            self._in_sequence = True
            self._check.joined_sequence(self._start is not None and self._start.set_by_hand)
            self._keep_initial_peaks()
        self.last_epoch = step
        self._pace = self._pace and PaceCheck()
        self._set_rates()

    def _set_rates(self) -> None:
        """Writes the rates and the momentum of step `last_epoch` into the optimizer."""
        self._inactive = False
        self._last_lr = rates = self.get_lr()
        groups = self.optimizer.param_groups
        for index, group in enumerate(groups):
            if type(group["lr"]) is float:  # the usual case, and the quickest
                group["lr"] = rates[index]
            else:
                assign(group, "lr", rates[index])
        self._check.wrote(groups, rates)
        if self._momentum_key is None or (curve := self._spec.curve).momentum is None:
            return
        momentum = curve.momentum(self.last_epoch)
        for group in groups:
            if self._momentum_key == "momentum":
                assign(group, "momentum", momentum)
            else:
                assign_betas(group, momentum, curve.beta2)

    def state_dict(self) -> dict[str, Any]:
        """The step, and the lengths that it was reached under, as plain values that survive JSON.

        The peaks and the keys are not restored from it. They come from the arguments of the scheduler
        that loads it.
        """
        peak = max(self._peaks)
        rate = self._spec.curve.rate(max(self.last_epoch, 0), peak)
        peaks, rates = tuple(self._peaks), tuple(rates_of(self.optimizer.param_groups))
        active = self._is_active()
        state = SchedulerState(self.last_epoch, peak, rate, active, self._saved_schedule, peaks, rates)
        return state.to_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go to the saved position, and set the optimizer's rates for it."""
        state = SchedulerState.from_dict(state_dict)
        # An lr that is not the saved one was set by hand, between loading the optimizer and building.
        resumed = not state.rates or has_rates(list(self._initial_settings), state.rates)
        if self._in_sequence or self.last_epoch < 0 or resumed:
            self._keep_initial_peaks()
            self._check.resumed()
        elif self._start and self._start.new_peaks:
            self._settle(self._start.new_peaks)
        self._start = None
        if self._built_on_checkpoint is not False and (peaks := lost_peaks(self._built_spec, state)):
            self._replaced_peaks = self._replaced_peaks or self._built_spec.peaks
            self._set_peaks(peaks)
        step = max(state.step, 0)  # SequentialLR keeps a part whose turn has not come at -1
        spec, problems = resume(self._built_spec, state.schedule, step, state.peak, state.rate)
        for problem in problems:
            if isinstance(problem, DecayEnded) and not spec.curve.rate(step, max(self._peaks)):
                raise NothingToTrain(f"The rest of the run would have a rate of 0. {problem}")
        self._spec = spec
        self._saved_schedule = describe(self._built_spec, self._spec)
        self._in_sequence = self._in_sequence or self.last_epoch < 0
        self.last_epoch = state.step
        self._pace = self._pace and PaceCheck()
        if state.active:
            self._set_rates_and_peaks()
        else:
            self._load_as_inactive(state)
        self._loaded_settings = []
        for problem in problems:
            warnings.warn(problem, stacklevel=2)

    def _load_as_inactive(self, state: SchedulerState) -> None:
        """Gives the optimizer the rates that it was saved with. Another scheduler goes on from those."""
        groups, initial = self.optimizer.param_groups, list(self._initial_settings)
        # An earlier part of the sequence may have been loaded already, perhaps under new settings.
        set_by_earlier_part = state.step < 0 and self._check.set_by_other_scheduler(groups)
        if self._loaded_settings and self._step_count == self._loaded_at:
            restore_settings(groups, self._loaded_settings)  # The optimizer was loaded just before.
        elif not has_rates(groups, state.rates):
            if state.step >= 0 and has_rates(initial, state.rates):
                restore_settings(groups, initial)  # The optimizer was loaded before the scheduler was built.
            elif state.step >= 0 and not self._in_sequence:
                self._set_rates()  # The optimizer has not been loaded, and may never be.
            elif all(map(close, self._peaks, state.peaks)) and not set_by_earlier_part:
                # Building a SequentialLR resets the rates, and loading torch's parts does not set them.
                restore_settings(groups, [{"lr": rate} for rate in state.rates])
        self._last_lr, self._inactive = self.get_lr(), True
        self._check.expect(self._last_lr)

    def _is_active(self) -> bool:
        """True if the optimizer has the rates that this scheduler set."""
        ours = has_rates(self.optimizer.param_groups, self._last_lr)
        return ours and self.last_epoch >= 0 and not self._inactive

    def _set_rates_and_peaks(self) -> None:
        """Overwrites both `lr` and `initial_lr`, which a loaded optimizer brings from the old run."""
        self._set_rates()
        for group, peak in zip(self.optimizer.param_groups, self._peaks, strict=False):
            set_peak(group, peak)

    def _follow_peaks(self, peaks: Sequence[float]) -> None:
        """Replaces the peaks that the scheduler was built with, and leaves the groups' `initial_lr`."""
        self._built_spec = replace(self._built_spec, peaks=tuple(peaks))
        self._spec = self._spec.with_peaks(peaks)
        self._peaks[: len(peaks)] = self.base_lrs[: len(peaks)] = peaks
        self._scales = lr_scales(self.optimizer, self._peaks)

    def _set_peaks(self, peaks: Sequence[float]) -> None:
        """Replaces the peaks, also in the groups."""
        self._follow_peaks(peaks)
        for group, peak in zip(self.optimizer.param_groups, peaks, strict=False):
            set_peak(group, peak)

    def _settle(self, peaks: Sequence[float]) -> None:
        """Ends the doubt about the peaks. Empty `peaks` keeps those that it has."""
        self._start = None
        self._check.resumed()
        if peaks:
            self._set_peaks(peaks)
            _ = self._built_spec.curve  # refuses a min_lr above them

    def _keep_initial_peaks(self) -> None:
        """Goes back to the groups' `initial_lr`, since the `lr` that it found was no new peak."""
        if self._start and self._start.new_peaks:
            self._follow_peaks(self._start.initial_peaks)
        self._start, self._check.follows_given = None, False

    def _first_update(self, start: Start, set_rates: bool) -> None:
        """Settles the peaks of a scheduler that has loaded no state, and warns if it should have."""
        # One step may come before each update, and fp16 may skip the first few.
        peaks = start.peaks_at(self.last_epoch, sought=False) if self.last_epoch > 1 else start.new_peaks
        self._start = None
        if peaks:
            self._settle(peaks)
            if set_rates:
                self._set_rates()
        if start.replays and self.last_epoch <= 1 and self._is_active():
            warnings.warn(
                "The optimizer was loaded from the middle of a run, but this scheduler is at its start, so "
                "the schedule begins again. Load the scheduler's state too, or call seek(step). To begin a "
                "new schedule, call seek(0).",
                ScheduleWarning,
                stacklevel=5,
            )

    def _add_new_groups(self) -> None:
        """Schedules the parameter groups that were added in mid-run, each with its `lr` as its peak."""
        added = self.optimizer.param_groups[len(self._peaks) :]
        if not added:
            return
        for group in added:
            # A tensor among the optimizer's defaults is shared, and has been decayed in place.
            for other, peak in zip(self.optimizer.param_groups, self._peaks, strict=False):
                if group["lr"] is other["lr"] and not isinstance(group["lr"], float):
                    group["lr"] = group["lr"].clone().fill_(peak)
        ensure_initial_lr(added)
        peaks = [peak_of(group) for group in added]
        self._peaks = [*self._peaks, *peaks]
        self.base_lrs = [*self.base_lrs, *peaks]
        if self._scales or any("lr_scale" in group for group in added):
            scales = lr_scales(self.optimizer, self._peaks)[-len(added) :] or [1.0] * len(added)
            self._scales = [*(self._scales or [1.0] * (len(self._peaks) - len(added))), *scales]

    # The optimizer's hooks

    def _before_update(self, optimizer: Optimizer) -> None:
        groups = optimizer.param_groups
        self._updating = not is_dummy_update(groups, self._last_lr)
        if not self._updating:
            return
        if self.last_epoch < 0:
            self._keep_initial_peaks()
            self._check.before_turn(groups)
            return
        if self._start:
            self._first_update(self._start, set_rates=self._is_active())
        if len(groups) > len(self._peaks) and self._is_active():
            self._set_rates()
        self._check.before_update(groups)

    def _after_update(self, optimizer: Optimizer) -> None:
        # A step() that calls its base class's runs the hooks twice.
        if self._updating and self._pace:
            self._pace.update(optimizer.param_groups, getattr(optimizer, "found_inf", None))
        self._updating = False

    def _before_load(self, optimizer: Optimizer) -> None:
        self._add_new_groups()
        self._was_active = self._is_active()

    def _after_load(self, optimizer: Optimizer) -> None:
        if self._built_on_checkpoint is None and not reloaded(optimizer.param_groups, self._last_lr):
            # The optimizer is loaded only now, so a peak that equals the saved rate was meant.
            self._built_on_checkpoint = False
            if self._replaced_peaks:
                self._set_peaks(self._replaced_peaks)
        if self._start:
            self._start = self._start.loaded(optimizer, self._last_lr, self._was_active)
        # Lightning resumes weight averaging without loading the scheduler that SWALR took over from.
        averaging = self.last_epoch == 0 and "swa_lr" in optimizer.param_groups[0]
        # The optimizer's state brings the old rates and the old peaks with it.
        if self._was_active and not averaging:
            self._loaded_at = self._step_count
            self._loaded_settings = copy_settings(optimizer.param_groups, self._momentum_key)
            self._set_rates_and_peaks()
