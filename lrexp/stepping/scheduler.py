"""The base class of lrexp's schedulers."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from itertools import repeat
from typing import Any, ClassVar

import numpy as np
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrexp.curves import values
from lrexp.curves.curve import Option
from lrexp.curves.durations import Clock
from lrexp.curves.resizing import Build, go_on
from lrexp.errors import IgnoredSetting, ScheduleWarning
from lrexp.stepping.groups import assign, assign_betas, has_rate, peak_of
from lrexp.stepping.hooks import watch
from lrexp.stepping.pace import Pace
from lrexp.stepping.state import State
from lrexp.traces.trace import Floats


class CurveScheduler(LRScheduler):
    """Sets each group's rate from a curve. `last_epoch` is the step of the next update."""

    _option: ClassVar[type[Option]]

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        steps_per_epoch: int | None = None,
        *,
        check_pace: bool = True,
        **keys: Any,
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
        clock = Clock(
            values.whole("total_steps", total_steps),
            None if steps_per_epoch is None else values.whole("steps_per_epoch", steps_per_epoch),
        )
        self._peaks = [peak_of(group) for group in optimizer.param_groups]
        self._build = Build(self._option(**keys), clock, tuple(self._peaks))
        self._curve = self._build.option.curve(clock, self._peaks)
        self._timetable = self._build.timetable(self._curve)
        self._pace = Pace() if values.switch("check_pace", check_pace) else None
        self._updating = self._was_in_charge = self._resting = self._in_sequence = False
        # What a loaded optimizer brought, in case the scheduler's own state then says that its turn is over
        self._displaced: list[dict[str, Any]] = []
        self._displaced_at = 0
        self._momentum_key = self._find_momentum(optimizer)
        problems = list(self._curve.warnings)
        if self._curve.momentum is not None and self._momentum_key is None:
            reason = f"this schedule finds none to cycle in {type(optimizer).__name__}. Set it to null"
            problems.append(IgnoredSetting("momentum", keys.get("momentum", "[low,high]"), reason))
        for problem in problems:
            warnings.warn(problem, stacklevel=3)
        super().__init__(optimizer)
        self._in_sequence = False
        watch(optimizer, self)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        # A copied or unpickled optimizer comes without its hooks.
        self.__dict__.update(attributes)
        self._pace = self._pace and replace(self._pace)
        watch(self.optimizer, self)

    def _find_momentum(self, optimizer: Optimizer) -> str | None:
        if self._curve.momentum is None:
            return None
        known = ("betas", "momentum") if self._curve.beta2 is None else ("betas",)
        return next((key for key in known if key in optimizer.defaults), None)

    def get_lr(self) -> list[Any]:
        """The rates of the next update."""
        if len(self.optimizer.param_groups) > len(self._peaks):
            self._adopt_groups()
        rate, step = self._curve.rate, self.last_epoch if self.last_epoch > 0 else 0
        return [rate(step, peak) for peak in self._peaks]

    def _rates_ahead(self, steps: int) -> Floats:
        """Each group's rates for the next so many updates. Several times as quick as stepping."""
        ahead = range(self.last_epoch, self.last_epoch + steps)
        return np.array(
            [np.fromiter(map(self._curve.rate, ahead, repeat(peak)), float) for peak in self._peaks]
        )

    def _momenta_ahead(self, steps: int) -> Floats | None:
        if self._momentum_key is None or self._curve.momentum is None:
            return None
        return np.fromiter(map(self._curve.momentum, range(self.last_epoch, self.last_epoch + steps)), float)

    def step(self, epoch: int | None = None) -> None:
        """Move on by one update, or to the step given. Call it once after each `optimizer.step()`."""
        self._step_count += 1
        step = self.last_epoch + 1 if epoch is None else values.whole("epoch", epoch, least=0)
        if step <= self.last_epoch or not step:  # as when an older SequentialLR starts a part
            self.seek(step)
            return
        fault = self._pace and self._pace.step(step - self.last_epoch, self.optimizer.param_groups)
        self.last_epoch = step
        self._write()
        if fault:
            self._pace = None
            warnings.warn(fault, ScheduleWarning, stacklevel=2)

    def seek(self, step: int) -> None:
        """Go to any step at once. The next update uses that step's rate."""
        # A SequentialLR sets its parts back to -1 before it starts them.
        self._in_sequence = self._in_sequence or self.last_epoch < 0
        self.last_epoch = values.whole("step", step, least=0)
        self._pace = self._pace and Pace()
        self._write()

    def _update_lr(self, epoch: int | None = None) -> None:
        # torch's name: SequentialLR calls it at a milestone.
        self.seek(self.last_epoch + 1 if epoch is None else epoch)

    def _write(self) -> None:
        self._resting = False
        self._last_lr = rates = self.get_lr()
        groups = self.optimizer.param_groups
        for index, group in enumerate(groups):
            assign(group, "lr", rates[index])
        if self._momentum_key is None or self._curve.momentum is None:
            return
        momentum = self._curve.momentum(self.last_epoch)
        for group in groups:
            if self._momentum_key == "momentum":
                assign(group, "momentum", momentum)
            else:
                assign_betas(group, momentum, self._curve.beta2)

    def state_dict(self) -> dict[str, Any]:
        """The position, and the plan that it was reached under. The peak and the keys come from the build."""
        peak = max(self._build.peaks)
        rate = self._curve.rate(max(self.last_epoch, 0), peak)
        in_charge = self._in_charge() or not (self._in_sequence or self.last_epoch < 0)
        return State(self.last_epoch, peak, rate, in_charge, self._timetable).to_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go to the saved position, and set the optimizer's rates for it."""
        state = State.from_dict(state_dict)
        step = max(state.step, 0)  # SequentialLR keeps a part whose turn has not come at -1
        self._curve, self._timetable, problems = go_on(
            self._build, state.timetable, step, state.peak, state.rate
        )
        self._in_sequence = self._in_sequence or self.last_epoch < 0
        self.last_epoch = state.step
        self._pace = self._pace and Pace()
        self._last_lr, self._resting = self.get_lr(), True
        if state.in_charge:
            self._take_charge()
        elif self._step_count == self._displaced_at:
            for group, loaded in zip(self.optimizer.param_groups, self._displaced, strict=False):
                group.update(loaded)
        self._displaced = []
        for problem in problems:
            warnings.warn(problem, stacklevel=2)

    def _in_charge(self) -> bool:
        """Whether the optimizer has the rates that were set here."""
        ours = any(map(has_rate, self.optimizer.param_groups, self._last_lr))
        return ours and self.last_epoch >= 0 and not self._resting

    def _take_charge(self) -> None:
        self._write()
        for group, peak in zip(self.optimizer.param_groups, self._peaks, strict=False):
            group["initial_lr"] = peak

    def _adopt_groups(self) -> None:
        """Those that were added in mid-run join the curve where it is, with their own rate as the peak."""
        added = self.optimizer.param_groups[len(self._peaks) :]
        for group in added:
            # A tensor among the optimizer's defaults is shared, and has been decayed in place.
            for other, peak in zip(self.optimizer.param_groups, self._peaks, strict=False):
                if group["lr"] is other["lr"] and not isinstance(group["lr"], float):
                    group["lr"] = group["lr"].clone().fill_(peak)
        peaks = [group.setdefault("initial_lr", peak_of(group)) for group in added]
        self._peaks = [*self._peaks, *map(float, peaks)]
        self.base_lrs = [*self.base_lrs, *peaks]

    def _before_update(self, optimizer: Optimizer) -> None:
        self._updating = True
        if len(optimizer.param_groups) > len(self._peaks) and self._in_charge():
            self._write()

    def _after_update(self, optimizer: Optimizer) -> None:
        # A step() that calls its base class's runs the hooks twice.
        if self._updating and self._pace:
            self._pace.update(getattr(optimizer, "found_inf", None))
        self._updating = False

    def _before_load(self, optimizer: Optimizer) -> None:
        self._adopt_groups()
        self._was_in_charge = self._in_charge()

    def _after_load(self, optimizer: Optimizer) -> None:
        # The optimizer's state brings the old rates and the old peaks with it.
        if self._was_in_charge:
            self._displaced_at = self._step_count
            keys = ("lr", self._momentum_key or "lr")
            self._displaced = [
                {key: deepcopy(group[key]) for key in keys} for group in optimizer.param_groups
            ]
            self._take_charge()
