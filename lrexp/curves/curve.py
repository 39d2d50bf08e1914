"""The base classes of a schedule, and the `Curve` that a schedule computes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from lrexp.curves import values
from lrexp.curves.durations import Duration, RunLength, as_text, checked_tokens_per_step
from lrexp.curves.keys import key
from lrexp.errors import IgnoredSetting, ScheduleWarning, SettingError

# (step, a parameter group's peak) -> the learning rate that this update uses
Rate = Callable[[int, float], float]
# A step of the run -> the position at which the formula is read. In a resized run that is a float.
Position = Callable[[int], Any]

# The schedulers that the package itself exports, as `lrexp.NAME`
_SHORT_TARGETS = (
    "Constant", "Cosine", "Exponential", "InverseSqrt", "Linear", "OneCycle", "Phases", "Polynomial",
    "RangeTest", "Restarts", "Step", "WSD",
)  # fmt: skip


@dataclass(frozen=True)
class Curve:
    """The learning rate and the momentum as pure functions of the step, for one length of run."""

    rate: Rate
    warmup_steps: int = 0
    # The step at which the decay starts, and its length. A resize stretches only a curve that gives them.
    decay_from: int | None = None
    decay_steps: int = 0
    # True if the decay reaches its floor on the run's last step. Most reach it on the step after.
    ends_on_last_step: bool = False
    # SGD's momentum, or Adam's beta1
    momentum: Callable[[int], float] | None = None
    # With this set, the scheduler writes both of Adam's betas, and never SGD's momentum.
    beta2: float | None = None
    # The scheduler issues these when it is built.
    warnings: Sequence[ScheduleWarning] = ()


@dataclass(frozen=True)
class Warmup:
    """A linear warm-up, from `start_factor` times the peak at step 0 to the peak at step `steps`."""

    steps: int
    start_factor: float

    def rate(self, step: float, peak: float) -> float:
        return peak * (self.start_factor + (1 - self.start_factor) * step / self.steps)


@dataclass(frozen=True)
class Floor:
    """The rate at which a decay ends: absolute, or a share of the peak. At most one is above 0."""

    absolute: float = 0.0
    ratio: float = 0.0

    def under(self, peak: float) -> float:
        """The floor of a parameter group with this peak. It is never above the peak."""
        return min(self.absolute + self.ratio * peak, peak)


@dataclass(kw_only=True)
class Schedule(ABC):
    """A schedule: a dataclass of its config keys, with a formula.

    A subclass in this package that sets `name` becomes the option `schedule=NAME`, and a torch scheduler of
    the same class name in `lrexp.schedulers`. Saved states hold that class name, so it must not change.
    Resuming reads the keys `warmup` and `decay` as durations, so use those names for nothing else.
    """

    name: ClassVar[str]
    # The schedules that `baselines=auto` compares it with
    baselines: ClassVar[tuple[str, ...]] = ()
    # The `_target_` of its scheduler, which follows from the class name
    target: ClassVar[str]
    # True if `decay` and `shape` describe the run's last steps, rather than what follows the warm-up
    decays_last: ClassVar[bool] = False
    # True if its keys give the rates, and the peaks give only the ratio between parameter groups
    is_range_test: ClassVar[bool] = False

    tokens_per_step: int | float | None = key(None, "the tokens in an update, for durations such as 500Mtok")

    def __init_subclass__(cls) -> None:
        module = "lrexp" if cls.__name__ in _SHORT_TARGETS else "lrexp.schedulers"
        cls.target = f"{module}.{cls.__name__}"

    @abstractmethod
    def formula(self, length: RunLength, peaks: Sequence[float]) -> Curve:
        """Checks the keys, and returns their curve for this run and these parameter groups' peaks."""

    def curve(self, length: RunLength, peaks: Sequence[float]) -> Curve:
        """The curve that a scheduler follows: the formula, with whatever a base class adds to it."""
        return self.apply(self.formula(self.with_tokens(length), peaks), length, float)

    def with_tokens(self, length: RunLength) -> RunLength:
        """The length with this schedule's `tokens_per_step`, which is how `formula` must get it."""
        return replace(length, tokens_per_step=checked_tokens_per_step(self.tokens_per_step))

    def decay_text(self) -> str:
        """The keys that time what follows the warm-up, as text. Resuming does not stretch if it changes."""
        return as_text("decay", getattr(self, "decay", None))

    def apply(self, formula: Curve, length: RunLength, position: Position) -> Curve:
        """The curve of a run that follows this formula. A legacy schedule uses it as it is."""
        return formula

    def stair_length(self, length: RunLength) -> int:
        """The number of steps for which `apply` holds each rate."""
        return 1

    def stretches_on_resize(self) -> bool:
        """True if a run that is resumed with another length stretches the rest of its old curve."""
        return False


@dataclass(kw_only=True)
class NativeSchedule(Schedule):
    """The base of lrexp's own schedules. Adds stairs, resizing, and a final rate that holds past the end.

    In a resized run, the formula is also read between two whole steps.
    """

    staircase: bool = key(False, "hold the rate of each epoch's first step for the whole epoch")
    on_resize: str = key("smooth", "on resuming with a new length: smooth (stretch the rest) or recompute")

    def curve(self, length: RunLength, peaks: Sequence[float]) -> Curve:
        values.choice("on_resize", self.on_resize, ("smooth", "recompute"))
        return super().curve(length, peaks)

    def apply(self, formula: Curve, length: RunLength, position: Position) -> Curve:
        total, stair = length.total_steps, self.stair_length(length)
        rate_at, momentum_at = formula.rate, formula.momentum

        def rate(step: int, peak: float) -> float:
            if step < total:
                return rate_at(position(step - step % stair), peak)
            # Past the end a decay takes its last step, to the floor. An unfinished warm-up does not rise.
            return min(rate(total - 1, peak), rate_at(position(total), peak))

        if momentum_at is None:
            return replace(formula, rate=rate)

        def momentum(step: int) -> float:
            step = step if step < total else total - 1
            return momentum_at(position(step - step % stair))

        return replace(formula, rate=rate, momentum=momentum)

    def stair_length(self, length: RunLength) -> int:
        return length.stair_length(self.staircase)

    def stretches_on_resize(self) -> bool:
        return self.on_resize == "smooth"


@dataclass(kw_only=True)
class WarmupSchedule(Schedule):
    """The keys of the warm-up and the floor. Every schedule with a peak has them, so a sweep can mix them."""

    warmup: Duration = key("5%", "the length of the warm-up: 500 (steps), 5%, 2ep or 1Btok")
    start_factor: float = key(0.1, "the first rate of the warm-up, as a share of the peak")
    min_lr: float | None = key(None, "the rate at which the decay ends; give this or min_lr_ratio")
    min_lr_ratio: float | None = key(None, "the rate at which the decay ends, as a share of the peak")

    def checked_warmup(self, length: RunLength) -> Warmup:
        """The warm-up that `warmup` and `start_factor` describe."""
        return Warmup(length.steps("warmup", self.warmup), values.fraction("start_factor", self.start_factor))

    def checked_floor(self, peaks: Sequence[float], default_ratio: float = 0.0) -> Floor:
        """The floor that `min_lr` or `min_lr_ratio` describes."""
        if self.min_lr is not None and self.min_lr_ratio is not None:
            raise SettingError(
                {"min_lr": self.min_lr, "min_lr_ratio": self.min_lr_ratio},
                "are two floors. Keep one of them, and set the other to null.",
            )
        if self.min_lr is not None:
            absolute = values.non_negative("min_lr", self.min_lr)
            if absolute > max(peaks):
                raise SettingError(
                    {"min_lr": self.min_lr}, f"is above the peak (lr={max(peaks):g}). Lower it, or raise lr."
                )
            return Floor(absolute=absolute)
        if self.min_lr_ratio is None:
            return Floor(ratio=default_ratio)
        if values.as_float(self.min_lr_ratio) > 1:
            raise SettingError(
                {"min_lr_ratio": self.min_lr_ratio}, "puts the floor above the peak. Give at most 1."
            )
        return Floor(ratio=values.fraction("min_lr_ratio", self.min_lr_ratio))

    def ignored_floor(self, peaks: Sequence[float], reason: str) -> list[ScheduleWarning]:
        """For a schedule that cannot honour a floor: checks it, and returns a warning if one was set."""
        self.checked_floor(peaks)
        floors = {"min_lr": self.min_lr, "min_lr_ratio": self.min_lr_ratio}
        return [IgnoredSetting(key, value, reason) for key, value in floors.items() if value is not None]
