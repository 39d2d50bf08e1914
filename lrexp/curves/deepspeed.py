"""DeepSpeed 0.20.3's schedules. Its counter starts at -1, so a warm-up sees `k = step - 1`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from lrexp.curves import shapes, values
from lrexp.curves.curve import Curve, Floor, Rate, WarmupSchedule
from lrexp.curves.durations import RunLength
from lrexp.curves.keys import key
from lrexp.curves.onecycle import CycleSchedule
from lrexp.curves.rangetest import RangeSchedule
from lrexp.curves.shapes import between
from lrexp.errors import IgnoredSetting, ScheduleWarning
from lrexp.migrations import old_names

SHORTEST_WARMUP = 2
WARMUP_TYPES = ("log", "linear")
BETA2 = 0.99


def _rise(warmup: int, kind: str, k: int) -> float:
    """The share of the warm-up's rise that DeepSpeed's counter `k` has reached."""
    return math.log(k + 1) / math.log(warmup) if kind == "log" else k / warmup


def warmup_height(warmup: int, kind: str, step: int) -> float:
    """`WarmupLR`, as a share of the way from its lowest rate to its highest."""
    k = max(step - 1, 0)
    return _rise(warmup, kind, k) if k < warmup else 1.0


def warmup_decay_height(total: float, warmup: int, kind: str, step: int) -> float:
    """`WarmupDecayLR`, as a share of the way from its lowest rate to its highest. It ends at the lowest."""
    k = step - 1
    return warmup_height(warmup, kind, step) if k < warmup else max(0.0, (total - k) / max(1, total - warmup))


def warmup_cosine(
    total: float, warmup: int, kind: str, start: float, floor: Floor, step: int, peak: float
) -> float:
    """`WarmupCosineLR`. Its first update uses 0, whatever the start."""
    k = step - 1
    if k < 0:
        return 0.0
    if k < warmup:
        return between(start * peak, peak, _rise(warmup, kind, k))
    x = min(1.0, (k - warmup + 1) / max(1, total - warmup))
    return between(floor.under(peak), peak, shapes.cosine(x))


def range_test_factor(size: int, growth: float, staircase: bool, step: int) -> float:
    """`LRRangeTest`, as a multiple of its first rate."""
    return 1 + growth * (step // size if staircase else step / size)


@dataclass(frozen=True)
class Cycle:
    """`OneCycle`: a leg up and a leg down, each smooth or in stairs, and then a decay without end."""

    # DeepSpeed does not round the legs, and callers pass such lengths as `0.3 * total`.
    up: float
    down: float
    up_stairs: int = 0
    down_stairs: int = 0
    # The steps in one unit of the decay. With 0 nothing decays.
    decay_size: float = 0

    def height(self, step: int) -> float:
        """The share of the way from the lowest rate to the highest."""
        length = self.up + self.down
        if step == length or step - 1 >= length:
            return 0.0
        position = step % length
        if position <= self.up and self.up:
            done, leg, stairs = position, self.up, self.up_stairs
        else:
            done, leg, stairs = length - position, self.down, self.down_stairs
        return math.floor(done * stairs / leg) / stairs if stairs else done / leg

    def _growth(self, rate: float, step: int) -> float:
        """The factor by which the decay after the cycle divides the rate and multiplies the momentum."""
        past = step - self.up - self.down
        return 1 + rate * past / self.decay_size if self.decay_size and past >= 1 else 1.0

    def rate(self, low: float, high: float, decay_rate: float, step: int) -> float:
        return between(low, high, self.height(step)) / self._growth(decay_rate, step)

    def momentum(self, low: float, high: float, decay_rate: float, step: int) -> float:
        """beta1. The first update gets the low end, and the second starts from the high one."""
        if step == 0:
            return low
        return between(low, high, 1 - self.height(step)) * self._growth(decay_rate, step)


def _from_start_factor(start: float, height: Callable[[int], float]) -> Rate:
    """The rate that is `start` times the peak at a height of 0, and the peak at a height of 1."""
    return lambda step, peak: between(start * peak, peak, height(step))


@dataclass(kw_only=True)
class DeepSpeedWarmupSchedule(WarmupSchedule):
    """The keys of DeepSpeed's three schedules with a warm-up."""

    warmup_type: str = key("log", "the shape of the warm-up: log or linear")

    def deepspeed_warmup(self, length: RunLength) -> tuple[int, str, float, list[ScheduleWarning]]:
        """The warm-up's steps, its type and its start factor, and a warning if it had to be lengthened."""
        warmup = self.checked_warmup(length)
        warnings: list[ScheduleWarning] = []
        if warmup.steps < SHORTEST_WARMUP:
            reason = f"DeepSpeed warms up for at least {SHORTEST_WARMUP} steps"
            warnings.append(IgnoredSetting("warmup", self.warmup, reason))
        kind = values.choice("warmup_type", self.warmup_type, WARMUP_TYPES)
        return max(warmup.steps, SHORTEST_WARMUP), kind, warmup.start_factor, warnings


@dataclass(kw_only=True)
class DeepSpeedCosine(DeepSpeedWarmupSchedule):
    """DeepSpeed's WarmupCosineLR."""

    name = "deepspeed_cosine"
    baselines = ("cosine",)

    def formula(self, length: RunLength, peaks: Sequence[float]) -> Curve:
        warmup, kind, start, warnings = self.deepspeed_warmup(length)
        rate = partial(warmup_cosine, length.total_steps, warmup, kind, start, self.checked_floor(peaks))
        return Curve(rate, warmup, warnings=warnings)


@dataclass(kw_only=True)
class DeepSpeedWarmup(DeepSpeedWarmupSchedule):
    """DeepSpeed's WarmupLR."""

    name = "deepspeed_warmup"
    baselines = ("constant",)

    def formula(self, length: RunLength, peaks: Sequence[float]) -> Curve:
        warmup, kind, start, warnings = self.deepspeed_warmup(length)
        warnings += self.ignored_floor(peaks, "DeepSpeed's WarmupLR never decays")
        height = partial(warmup_height, warmup, kind)
        return Curve(_from_start_factor(start, height), warmup, warnings=warnings)


@dataclass(kw_only=True)
class DeepSpeedDecay(DeepSpeedWarmupSchedule):
    """DeepSpeed's WarmupDecayLR."""

    name = "deepspeed_decay"
    baselines = ("linear",)

    def formula(self, length: RunLength, peaks: Sequence[float]) -> Curve:
        warmup, kind, start, warnings = self.deepspeed_warmup(length)
        warnings += self.ignored_floor(peaks, "DeepSpeed's WarmupDecayLR ends at start_factor times the peak")
        height = partial(warmup_decay_height, length.total_steps, warmup, kind)
        return Curve(_from_start_factor(start, height), warmup, warnings=warnings)


@dataclass(kw_only=True)
class DeepSpeedOneCycle(CycleSchedule):
    """DeepSpeed's OneCycle."""

    name = "deepspeed_onecycle"
    baselines = ("onecycle",)

    def formula(self, length: RunLength, peaks: Sequence[float]) -> Curve:
        warmup = self.checked_warmup(length)
        cycle = Cycle(warmup.steps, length.total_steps - warmup.steps)
        warnings = self.ignored_floor(peaks, "DeepSpeed's OneCycle ends at start_factor times the peak")
        rate = _from_start_factor(warmup.start_factor, cycle.height)
        if self.momentum is None:
            return Curve(rate, warmup.steps, warnings=warnings)
        momentum = partial(cycle.momentum, *self.checked_momentum(), 0.0)
        return Curve(rate, warmup.steps, momentum=momentum, beta2=BETA2, warnings=warnings)


@dataclass(kw_only=True)
class DeepSpeedRangeTest(RangeSchedule):
    """DeepSpeed's LRRangeTest."""

    name = "deepspeed_rangetest"
    baselines = ("rangetest",)

    staircase: bool = key(False, "raise the rate once an epoch, and not at every step")

    def formula(self, length: RunLength, peaks: Sequence[float]) -> Curve:
        start, end, first_peak = self.checked_range(peaks)
        size, staircase = length.stair_length(self.staircase), self.staircase
        growth = (end / start - 1) * size / max(length.total_steps - 1, 1)

        def rate(step: int, peak: float) -> float:
            return start * range_test_factor(size, growth, staircase, step) * (peak / first_peak)

        return Curve(rate)


if not TYPE_CHECKING:
    __getattr__ = old_names(__name__)
