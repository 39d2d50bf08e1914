"""A watched optimizer's trace, which may span several launches of the program."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lrexp.programs.recording import LookAhead, OptimizerRates
from lrexp.trace import Floats, Trace, at_rows

# How far a rate may be from the look ahead's, as a share of its peak. The last batches of an epoch can shift
# a schedule by a step.
DEPARTURE = 0.01


@dataclass(eq=False)
class WatchedTrace:
    """The updates of an optimizer in the running process, after those that led to its checkpoint."""

    optimizer: OptimizerRates
    earlier: Trace | None = None
    resumed_at: tuple[int, ...] = ()
    earlier_phases: tuple[int, ...] = ()
    # The first step at which the run has left the look ahead, and the largest gap before that, as a share
    departed_at: int | None = None
    gap: float = 0.0
    # The look ahead that those are of, its peak, and the step up to which it has been compared
    _compared: tuple[LookAhead, float, int] | None = field(default=None, repr=False)

    @classmethod
    def continuing(
        cls, optimizer: OptimizerRates, trace: Trace, resumed_at: Sequence[int], phases: Sequence[int]
    ) -> "WatchedTrace":
        """Continues an earlier trace at the step of the optimizer's checkpoint."""
        resumes = (*(step for step in resumed_at if step < optimizer.start), optimizer.start)
        kept = tuple(step for step in phases if step <= optimizer.start)
        return cls(optimizer, _before(trace, optimizer.start), resumes, kept)

    @property
    def phases(self) -> tuple[int, ...]:
        """The steps at which a new optimizer or scheduler began a phase."""
        return (*self.earlier_phases, *self.optimizer.phases)

    @property
    def first(self) -> int:
        return self.optimizer.start if self.earlier is None else int(self.earlier.steps[0])

    @property
    def done(self) -> int:
        return self.optimizer.start + self.optimizer.rates.count

    @property
    def groups(self) -> int:
        return max(len(self.optimizer.rates.values), 0 if self.earlier is None else len(self.earlier.rates))

    def trace(self, max_points: int | None = None) -> Trace:
        """All updates, or of a longer trace than `max_points` every second, third or so, up to the last."""
        every = 1 if max_points is None else -(-(self.done - self.first) // max_points)
        start, skipped = self.optimizer.start, (self.optimizer.rates.count - 1) % every
        own = Trace(
            np.arange(start + skipped, self.done, every), self.optimizer.rates.values[:, skipped::every]
        )
        if self.earlier is None:
            return own
        return _joined(at_rows(self.earlier, (self.done - 1 - self.earlier.steps) % every == 0), own)

    def since(self, step: int) -> Trace:
        """The updates of the running process from a step on."""
        rates = self.optimizer.rates.values[:, step - self.optimizer.start :]
        return Trace(np.arange(step, self.done), _with_groups(rates, self.groups))

    def preview(self) -> Trace | None:
        """The rates that were used until the look ahead, and then those that it computed."""
        ahead = self.optimizer.look_ahead
        if ahead is None:
            return None
        end, used = ahead.start + ahead.rates.shape[1], self.trace()
        whole = _joined(_before(used, ahead.start), Trace(np.arange(ahead.start, end), ahead.rates))
        return Trace(whole.steps, whole.rates, end)

    @property
    def follows_look_ahead(self) -> bool:
        """True if every update so far is one that the look ahead has foreseen, to the last digits."""
        ahead = self.optimizer.look_ahead
        within = ahead is not None and self.done <= ahead.start + ahead.rates.shape[1]
        return within and self.departed_at is None and self.gap < 1e-6

    def compare_with_look_ahead(self) -> None:
        """Sets `departed_at` and `gap` from the new updates."""
        ahead = self.optimizer.look_ahead
        if ahead is None or not ahead.rates.size:
            return
        if self._compared is None or self._compared[0] is not ahead:
            peak = max(float(np.abs(ahead.rates).max()), float(self.optimizer.peaks.max())) or 1.0
            self._compared, self.departed_at, self.gap = (ahead, peak, ahead.start), None, 0.0
        _, peak, start = self._compared
        end = min(self.done, ahead.start + ahead.rates.shape[1])
        if self.departed_at is None and end > start:
            used = self.since(start).rates[: len(ahead.rates), : end - start]
            gaps = np.abs(used - ahead.rates[: len(used), start - ahead.start : end - ahead.start]).max(
                axis=0
            )
            gaps = np.nan_to_num(gaps / peak)
            self.gap = max(self.gap, float(gaps.max()))
            if self.gap > DEPARTURE:
                self.departed_at = start + int(np.argmax(gaps > DEPARTURE))
            self._compared = ahead, peak, end


def _before(trace: Trace, step: int) -> Trace:
    """The trace up to a step, without that step."""
    return at_rows(trace, slice(int(np.searchsorted(trace.steps, step))))


def _joined(first: Trace, second: Trace) -> Trace:
    groups = max(len(first.rates), len(second.rates))
    rates = np.hstack([_with_groups(each.rates, groups) for each in (first, second)])
    return Trace(np.concatenate([first.steps, second.steps]), rates)


def _with_groups(rates: Floats, groups: int) -> Floats:
    return rates if len(rates) == groups else np.pad(rates, ((0, groups - len(rates)), (0, 0)))
