"""Where a log's warm-up starts from 0 and where its decay ends, which shows how its rows are numbered.

Both follow in closed form from a few rows, and count only if the other rows lie on the same curve.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lrexp.trace import Floats, Trace

# A step that the rates' digits leave less certain than this proves nothing.
MAX_UNCERTAINTY = 0.3
# Given a few steps and their rates: the step and the rate at which the curve ends, then its rates at `steps`
Curve = Callable[[Floats, Floats, Floats], Floats]


@dataclass(frozen=True)
class End:
    """Where a line reaches a rate of 0, or a cosine its lowest rate."""

    step: int
    is_cosine: bool
    above_zero: bool


def warmup_origin(trace: Trace) -> int | None:
    """The step at which a linear warm-up has a rate of 0, if the first rows show one."""
    points = _points(trace)
    top = _first_peak(points[1])
    # Updates that fp16 skips at the start repeat the first rate.
    first = int(np.sum(points[1, :top] == points[1, 0])) - 1
    if first < 0:
        return None
    steps, rates, errors = points[:, first : first + 2]
    if rates[0] == 0 and steps[1] == steps[0] + 1 and rates[1] > 4 * errors[0]:
        return int(steps[0])
    # The highest row may be past the warm-up, and a skipped update shifts all later rows.
    for end in (top, min(top, first + 3), top + 1):
        if end - first > 1 and (found := _end(_line, points[:, first:end], [0, -1])):
            return found.step
    return None


def warmup_rows(trace: Trace) -> int:
    """The number of rows before the first peak."""
    return _first_peak(trace.rates[0])


def decay_end(trace: Trace) -> End | None:
    """The end of a linear or a cosine decay that follows the first peak without a plateau."""
    points = _points(trace)
    points = points[:, _first_peak(points[1]) + 1 :]
    points = points[:, : _first_peak(-points[1]) + 1]
    size = points.shape[1]
    if size > 1 and (line := _end(_line, points, [0, -1])):
        return line
    # The last row may be closer to the one before than the others are.
    for last in (size - 1, size - 2):
        rows = [last - part * (last // 3) for part in (3, 2, 1, 0)]
        if last >= 3 and np.ptp(np.diff(points[0, rows])) == 0:
            return _end(_cosine, points, rows)
    return None


def _points(trace: Trace) -> Floats:
    """The first group's steps, its rates, and how far each rate may be from the true one."""
    rates = np.where(np.abs(trace.rates[0]) < 1e30, trace.rates[0], 0)
    in_float32 = np.array_equal(rates, rates.astype(np.float32))
    errors = in_float32 * 1e-7 * np.abs(rates) + 1e-14 * np.abs(rates).max()
    return np.stack([trace.steps, rates, errors if trace.rounding is None else errors + trace.rounding[0]])


def _first_peak(rates: Floats) -> int:
    """The first row with the highest rate that is reached before any fall."""
    falls = np.append(rates[1:] < rates[:-1], True)
    return int(rates[: falls.argmax() + 1].argmax()) if len(rates) else 0


@np.errstate(all="ignore")
def _end(curve: Curve, points: Floats, rows: list[int]) -> End | None:
    """The end of the curve through these `rows`, if it is a whole step and the other points lie on it."""
    steps, rates, errors = points[:, rows]
    others = points[:, :: points.shape[1] // 200 + 1]
    found = curve(steps, rates, others[0])
    # What each rate's error can change
    slack = sum(np.abs(curve(steps, rates + error, others[0]) - found) for error in np.diag(errors))
    step_slack, floor_slack, *_ = slack = 1.1 * np.asarray(slack)
    is_whole = abs(found[0] - np.round(found[0])) <= step_slack + 1e-6 < MAX_UNCERTAINTY
    if not (is_whole and np.all(np.abs(found[2:] - others[1]) <= slack[2:] + others[2])):
        return None
    return End(round(found[0]), curve is _cosine, bool(found[1] > floor_slack))


def _line(steps: Floats, rates: Floats, at: Floats) -> Floats:
    slope = (rates[1] - rates[0]) / (steps[1] - steps[0])
    return np.array([steps[0] - rates[0] / slope, 0, *(rates[0] + slope * (at - steps[0]))])


def _cosine(steps: Floats, rates: Floats, at: Floats) -> Floats:
    """For four evenly spaced points, whose three falls are proportional to the sine of their phase."""
    before, middle, after = -np.diff(rates)
    angle = np.arccos((before + after) / (2 * middle))
    speed = angle / (steps[1] - steps[0])
    end = steps[1:3].mean() + np.arctan2(2 * middle * np.sin(angle), before - after) / speed
    first, last = np.sin(speed * (end - steps[[0, -1]]) / 2) ** 2
    size = (rates[0] - rates[-1]) / (first - last)
    floor = rates[-1] - size * last
    return np.array([end, floor, *(floor + size * np.sin(speed * (end - at) / 2) ** 2)])
