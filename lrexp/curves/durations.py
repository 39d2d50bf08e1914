"""Durations: whole steps, a share of the run, epochs or tokens."""

import math
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral
from typing import TYPE_CHECKING

from lrexp.curves.values import as_float, plain, positive, switch
from lrexp.errors import SettingError
from lrexp.migrations import old_names

Duration = int | float | str

# The letters that may follow a number of tokens, as in 500Mtok
MAGNITUDES = {"k": 10**3, "K": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}


def round_half_up(value: Fraction | int) -> int:
    return math.floor(value + Fraction(1, 2))


def parse(key: str, duration: Duration) -> tuple[Fraction, str]:
    """The amount and its unit: "%", "ep", "tok", or "" for steps. Equal durations give equal pairs."""
    text = str(plain(duration)).strip()
    unit = next((suffix for suffix in ("%", "ep", "tok") if text.endswith(suffix)), "")
    digits, magnitude = text.removesuffix(unit), 1
    if unit == "tok" and digits[-1:] in MAGNITUDES:
        digits, magnitude = digits[:-1], MAGNITUDES[digits[-1]]
    number = as_float(digits)
    if not 0 <= number < math.inf or (not unit and number > 1 and not number.is_integer()):
        raise SettingError(
            {key: duration},
            "is not a duration. Give whole steps (500), a share of the run (0.05 or 5%), epochs (2ep) "
            "or tokens (500Mtok).",
        )
    # Through the decimal text: as floats, 0.29 * 100 is 28.999...
    amount = Fraction(repr(number)) * magnitude
    if not unit and amount == 1 and not (isinstance(duration, Integral) or text.isdigit()):
        raise SettingError({key: duration}, "could be one step or the whole run. Write 1 or 100%.")
    return (amount * 100, "%") if not unit and 0 < amount < 1 else (amount, unit if amount else "")


def as_text(key: str, duration: Duration | None) -> str:
    """Text that is equal for equal durations. Empty for None."""
    return "" if duration is None else "".join(map(str, parse(key, duration)))


def is_share(key: str, duration: Duration) -> bool:
    """True if the duration depends on the run's length."""
    return parse(key, duration)[1] == "%"


def checked_tokens_per_step(value: object, key: str = "tokens_per_step") -> float | None:
    return None if value is None else positive(key, value, example="524288")


@dataclass(frozen=True)
class RunLength:
    """The length of a run, against which durations are measured."""

    total_steps: int
    steps_per_epoch: int | None = None
    tokens_per_step: float | None = None

    def epoch_length(self, key: str, value: object) -> int:
        """The steps in an epoch. If they are unknown, the error names the setting that needs them."""
        if self.steps_per_epoch is None:
            raise SettingError({key: value}, "counts in epochs. Pass steps_per_epoch as well.")
        return self.steps_per_epoch

    def stair_length(self, staircase: bool) -> int:
        """The number of steps that share one rate: an epoch with `staircase`, and otherwise one."""
        return self.epoch_length("staircase", staircase) if switch("staircase", staircase) else 1

    def steps(self, key: str, duration: Duration) -> int:
        """A duration that fits into the run, in steps."""
        steps = self.any_steps(key, duration)
        if steps > self.total_steps:
            raise SettingError(
                {key: duration},
                f"is longer than the run ({self.total_steps} steps). Shorten it, or give a share such as 5%.",
            )
        return steps

    def period(self, key: str, duration: Duration) -> int:
        """A duration of at least one step, in steps. It may be longer than the run."""
        steps = self.any_steps(key, duration)
        if not steps:
            raise SettingError({key: duration}, "is no time at all. Give at least one step.")
        return steps

    def any_steps(self, key: str, duration: Duration) -> int:
        """A duration of any length, in steps."""
        return round_half_up(self.exact_steps(key, duration))

    def exact_steps(self, key: str, duration: Duration) -> Fraction:
        """A duration in steps, before it is rounded."""
        amount, unit = parse(key, duration)
        if unit == "%":
            return amount * self.total_steps / 100
        if unit == "tok":
            if self.tokens_per_step is None:
                raise SettingError(
                    {key: duration}, "counts in tokens. Give the schedule's tokens_per_step as well."
                )
            return amount / Fraction(str(self.tokens_per_step))
        return amount * self.epoch_length(key, duration) if unit == "ep" else amount


if not TYPE_CHECKING:
    __getattr__ = old_names(__name__)
