"""The torch schedulers that `_target_` names: one base class over a curve."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrexp.curves import deepspeed, maxtext, native, planner, values
from lrexp.curves.curve import Option
from lrexp.curves.durations import Clock, Duration
from lrexp.errors import IgnoredSetting, InputError, ScheduleWarning

STATE_FORMAT = 1


def _assign(group: dict[str, Any], key: str, value: float) -> None:
    # In place, because a compiled or captured optimizer holds on to the tensor.
    if isinstance(group[key], Tensor):
        group[key].fill_(value)
    else:
        group[key] = value


def _peak(group: dict[str, Any]) -> float:
    """A group's peak. Once it has been scheduled, torch's convention keeps that in `initial_lr`."""
    return values.non_negative("lr", float(group.get("initial_lr", group["lr"])))


class CurveScheduler(LRScheduler):
    """Sets each group's rate from a curve. `last_epoch` is the step of the next update."""

    _option: ClassVar[type[Option]]

    def __init__(
        self, optimizer: Optimizer, total_steps: int, steps_per_epoch: int | None = None, **keys: Any
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
        self._clock = Clock(
            values.whole("total_steps", total_steps),
            None if steps_per_epoch is None else values.whole("steps_per_epoch", steps_per_epoch),
        )
        self._warmup = str(keys.get("warmup", 0))
        self._peaks = [_peak(group) for group in optimizer.param_groups]
        self._curve = self._option(**keys).curve(self._clock, self._peaks)
        self._momentum_key = self._find_momentum(optimizer)
        problems = list(self._curve.warnings)
        if self._curve.momentum is not None and self._momentum_key is None:
            reason = f"this schedule finds none to cycle in {type(optimizer).__name__}. Set it to null"
            problems.append(IgnoredSetting("momentum", keys.get("momentum", "[low,high]"), reason))
        for problem in problems:
            warnings.warn(problem, stacklevel=3)
        super().__init__(optimizer)

    def _find_momentum(self, optimizer: Optimizer) -> str | None:
        if self._curve.momentum is None:
            return None
        known = ("betas", "momentum") if self._curve.beta2 is None else ("betas",)
        return next((key for key in known if key in optimizer.defaults), None)

    def get_lr(self) -> list[Any]:
        """The rates of the next update."""
        groups = self.optimizer.param_groups
        for group in groups[len(self._peaks) :]:  # added since the last step
            group.setdefault("initial_lr", _peak(group))
            self._peaks.append(_peak(group))
            self.base_lrs.append(_peak(group))
        return [self._curve.rate(self.last_epoch, peak) for peak in self._peaks]

    def step(self, epoch: int | None = None) -> None:
        """Move on by one update, or to the step given. Call it once after each `optimizer.step()`."""
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: int | None = None) -> None:
        # torch's name: SequentialLR calls it at a milestone.
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            _assign(group, "lr", float(rate))
        if self._momentum_key is not None:
            self._set_momentum()

    def _set_momentum(self) -> None:
        assert self._curve.momentum is not None
        momentum = self._curve.momentum(self.last_epoch)
        for group in self.optimizer.param_groups:
            if self._momentum_key == "betas":
                beta2 = group["betas"][1] if self._curve.beta2 is None else self._curve.beta2
                group["betas"] = (momentum, beta2, *group["betas"][2:])
            else:
                _assign(group, "momentum", momentum)

    def state_dict(self) -> dict[str, Any]:
        """The position, and the plan that it was reached under. The peak and the keys come from the build."""
        return {
            "format": STATE_FORMAT,
            "step": self.last_epoch,
            "total_steps": self._clock.total_steps,
            "warmup": self._warmup,
            "warmup_steps": self._curve.warmup_steps,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go to the saved position, and set the optimizer's rates for it."""
        if state_dict.get("format") != STATE_FORMAT or not isinstance(state_dict.get("step"), int):
            raise InputError(
                f"This is not an lrexp scheduler's state in format {STATE_FORMAT} "
                f"(its format is {state_dict.get('format')}). Load it with the code that saved it."
            )
        if state_dict.get("total_steps") != self._clock.total_steps:
            warnings.warn(
                f"The state was saved with total_steps={state_dict.get('total_steps')}, and this one has "
                f"{self._clock.total_steps}. It follows the curve of the new length, so the rate may jump.",
                ScheduleWarning,
                stacklevel=2,
            )
        # SequentialLR saves a part whose turn has not come at step -1. It must not touch the optimizer.
        self.last_epoch = state_dict["step"]
        if self.last_epoch >= 0:
            self._update_lr(self.last_epoch)


class Constant(CurveScheduler):
    """A linear warm-up from `start_factor` times the peak, then the peak.

    Each parameter group's peak is its `lr`. A duration is whole steps, a share ("5%") or epochs ("2ep").
    """

    _option = native.Constant

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        steps_per_epoch: int | None = None,
        *,
        warmup: Duration = "5%",
        start_factor: float = 0.1,
        min_lr: float | None = None,
        min_lr_ratio: float | None = None,
        staircase: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))


class _WarmupThenDecay(CurveScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        steps_per_epoch: int | None = None,
        *,
        warmup: Duration = "5%",
        start_factor: float = 0.1,
        min_lr: float | None = None,
        min_lr_ratio: float | None = None,
        decay: Duration | None = None,
        staircase: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))


class Cosine(_WarmupThenDecay):
    """A linear warm-up, then half a cosine down to the floor over `decay`, by default the rest of the run.

    Each parameter group's peak is its `lr`. A duration is whole steps, a share ("5%") or epochs ("2ep").
    """

    _option = native.Cosine


class Linear(_WarmupThenDecay):
    """A linear warm-up, then a straight line down to the floor over `decay`, as in `Cosine`."""

    _option = native.Linear


class WSD(CurveScheduler):
    """Warm-up, stable, decay: holds the peak, and falls to the floor by `shape` over the last `decay`."""

    _option = native.WSD

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        steps_per_epoch: int | None = None,
        *,
        warmup: Duration = "5%",
        start_factor: float = 0.1,
        min_lr: float | None = None,
        min_lr_ratio: float | None = None,
        decay: Duration = "20%",
        shape: str = "linear",
        staircase: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))


class OneCycle(CurveScheduler):
    """Up to the peak at step `warmup` and down to the floor at the last, with momentum the other way."""

    _option = native.OneCycle

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        steps_per_epoch: int | None = None,
        *,
        warmup: Duration = "30%",
        start_factor: float = 0.04,
        min_lr: float | None = None,
        min_lr_ratio: float | None = None,
        momentum: Sequence[float] | None = (0.85, 0.95),
        shape: str = "cosine",
        staircase: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))


class RangeTest(CurveScheduler):
    """From `start_lr` at the first step to `end_lr` at the last. Groups keep their ratio to the first."""

    _option = native.RangeTest

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        steps_per_epoch: int | None = None,
        *,
        start_lr: float = 1e-6,
        end_lr: float = 10.0,
        staircase: bool = False,
        mode: str = "exp",
    ) -> None:
        super().__init__(**_arguments(locals()))


def _arguments(scope: dict[str, Any]) -> dict[str, Any]:
    """A constructor's own arguments, taken whole so that none can be parsed and then dropped."""
    return {name: value for name, value in scope.items() if name not in ("self", "__class__")}


class PlannerLegacy(CurveScheduler):
    _option = planner.PlannerLegacy


class PlannerCosine(CurveScheduler):
    _option = planner.PlannerCosine


class MaxText(CurveScheduler):
    _option = maxtext.MaxText


class MaxTextOriginal(CurveScheduler):
    _option = maxtext.MaxTextOriginal


class MaxTextDuplicatePeak(CurveScheduler):
    _option = maxtext.MaxTextDuplicatePeak


class MaxTextWSD(CurveScheduler):
    _option = maxtext.MaxTextWSD


class DeepSpeedCosine(CurveScheduler):
    _option = deepspeed.DeepSpeedCosine


class DeepSpeedWarmup(CurveScheduler):
    _option = deepspeed.DeepSpeedWarmup


class DeepSpeedDecay(CurveScheduler):
    _option = deepspeed.DeepSpeedDecay


class DeepSpeedOneCycle(CurveScheduler):
    _option = deepspeed.DeepSpeedOneCycle


class DeepSpeedRangeTest(CurveScheduler):
    _option = deepspeed.DeepSpeedRangeTest


class EpochPaced(LRScheduler):
    """Is stepped after each update, and steps another scheduler after each epoch."""

    def __init__(self, scheduler: Any, optimizer: Optimizer, steps_per_epoch: int) -> None:
        # As in torch's SequentialLR, the base class's constructor is left out: it would set the rates.
        self.optimizer = optimizer
        self.last_epoch = 0
        self._scheduler = scheduler
        self._steps_per_epoch = steps_per_epoch

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch += 1
        if self.last_epoch % self._steps_per_epoch == 0:
            self._scheduler.step()

    def get_last_lr(self) -> list[Any]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {"format": STATE_FORMAT, "step": self.last_epoch, "scheduler": self._scheduler.state_dict()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.last_epoch = state_dict["step"]
        self._scheduler.load_state_dict(state_dict["scheduler"])
