"""The torch schedulers that `_target_` names: one base class over a curve."""

from collections.abc import Sequence
from typing import Any

from torch.optim import Optimizer

from lrexp.curves import deepspeed, maxtext, native, planner
from lrexp.curves.durations import Duration
from lrexp.stepping.scheduler import CurveScheduler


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
        last_epoch: int = -1,
        *,
        warmup: Duration = "5%",
        start_factor: float = 0.1,
        min_lr: float | None = None,
        min_lr_ratio: float | None = None,
        staircase: bool = False,
        on_resize: str = "smooth",
        check_pace: bool = True,
    ) -> None:
        super().__init__(**_arguments(locals()))


class _WarmupThenDecay(CurveScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        steps_per_epoch: int | None = None,
        last_epoch: int = -1,
        *,
        warmup: Duration = "5%",
        start_factor: float = 0.1,
        min_lr: float | None = None,
        min_lr_ratio: float | None = None,
        decay: Duration | None = None,
        staircase: bool = False,
        on_resize: str = "smooth",
        check_pace: bool = True,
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
        last_epoch: int = -1,
        *,
        warmup: Duration = "5%",
        start_factor: float = 0.1,
        min_lr: float | None = None,
        min_lr_ratio: float | None = None,
        decay: Duration = "20%",
        shape: str = "linear",
        staircase: bool = False,
        on_resize: str = "smooth",
        check_pace: bool = True,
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
        last_epoch: int = -1,
        *,
        warmup: Duration = "30%",
        start_factor: float = 0.04,
        min_lr: float | None = None,
        min_lr_ratio: float | None = None,
        momentum: Sequence[float] | None = (0.85, 0.95),
        shape: str = "cosine",
        staircase: bool = False,
        on_resize: str = "smooth",
        check_pace: bool = True,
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
        last_epoch: int = -1,
        *,
        start_lr: float = 1e-6,
        end_lr: float = 10.0,
        staircase: bool = False,
        mode: str = "exp",
        on_resize: str = "smooth",
        check_pace: bool = True,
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
