"""From the calls that a scheduler has had, those that it will have."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from .schedulers import UNKNOWN, Calls

# How many steps must pass without a second call before the first is taken for the end of an epoch
QUIET_STEPS = 5


class Pace:
    """A method of a scheduler that is called `count` times after every `period` steps."""

    def __init__(self, scheduler: Any, method: str, calls: Sequence[Calls], period: Fraction) -> None:
        self.scheduler = scheduler
        self.method = method
        self.period = period
        self.count = Fraction(sum(each.count for each in calls), len(calls))
        self.last = calls[-1]
        self._arguments = {key: _trend(key, calls) for key in self.last.arguments}
        self._made = 0

    def has_ended(self, now: int) -> bool:
        """True if the calls have stopped, as those of a warm-up's own scheduler do."""
        return now - self.last.after > self.period + 1

    def catch_up(self, now: int) -> None:
        """Makes the calls that are due once `now` steps are done."""
        periods = (now - self.last.after) * self.period.denominator // self.period.numerator
        due = periods * self.count.numerator // self.count.denominator
        while self._made < due:
            self._made += 1
            values = {key: trend(self._made) for key, trend in self._arguments.items()}
            positional = [values.pop(key) for key in list(values) if isinstance(key, int)]
            getattr(self.scheduler, self.method)(*positional, **values)  # type: ignore[arg-type]


def find_pace(
    scheduler: Any, method: str, recent: Sequence[Calls], origin: int | None, now: int
) -> Pace | None:
    """The pace of the recent calls, or None if it does not show yet.

    `origin` is the step at which the scheduler began, and None if that may be in the middle of an epoch.
    """
    calls = list(recent)
    if len(calls) == 1:
        if origin is None or calls[0].after <= origin or now < calls[0].after + QUIET_STEPS:
            return None
        return Pace(scheduler, method, calls, Fraction(calls[0].after - origin))
    # Epochs differ by one update where the batches do not divide by those that are accumulated.
    gaps = [calls[index].after - calls[index - 1].after for index in range(1, len(calls))]
    steady = 1
    while steady < len(gaps) and max(gaps[-steady - 1 :]) - min(gaps[-steady - 1 :]) <= (gaps[-1] > 1):
        steady += 1
    if steady < min(len(gaps), 3):
        return None
    return Pace(scheduler, method, calls[-steady - 1 :], Fraction(sum(gaps[-steady:]), steady))


def _trend(key: int | str, calls: Sequence[Calls]) -> Any:
    """An argument's value as a function of the number of further calls: a count, a constant, or unknown."""
    values = [each.arguments.get(key, UNKNOWN) for each in calls]
    last = values[-1]
    if last is None or isinstance(last, (bool, str)):
        return lambda _: last
    if any(type(value) not in (int, float) for value in values) or "metric" in str(key):
        return lambda _: UNKNOWN
    if len(values) == 1:  # an epoch's number
        return lambda further: last + further if type(last) is int else UNKNOWN
    rises = [(values[index] - values[index - 1]) / calls[index].count for index in range(1, len(values))]
    if type(last) is float and len(rises) < 2:
        return lambda _: UNKNOWN
    if not all(abs(rise - rises[0]) <= 1e-9 * abs(rises[0]) for rise in rises):
        return lambda _: UNKNOWN
    # As fractions, so that `epoch + batch / batches` meets each whole number exactly
    start, rise = (Fraction(value).limit_denominator(10**6) for value in (last, rises[0]))
    kind = type(last)
    return lambda further: kind(start + further * rise)
