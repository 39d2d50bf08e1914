"""Prepares rates and losses for a plot."""

import numpy as np

from lrexp.store.records import Notes
from lrexp.trace import Floats, RateLog, Series, Steps, Trace


def plottable(values: Floats) -> Floats:
    """The values, with NaN for those that no axis can show. That leaves a gap in the line."""
    return np.where(np.abs(values) < 1e100, values, np.nan)


def highest_rates(trace: Trace) -> Series:
    """The rates of the parameter group with the highest peak, which is the one that `lr` means."""
    return Series(trace.steps, plottable(trace.rates[highest_group(trace)]))


def highest_group(trace: Trace) -> int:
    """The index of that group."""
    return RateLog("", trace, (), 0).highest_group


def finite_part(series: Series | None) -> Series | None:
    """The rows of a loss that an axis can show, or None if there are none."""
    if series is None:
        return None
    rows = np.isfinite(plottable(series.values))
    return Series(series.steps[rows], series.values[rows]) if rows.any() else None


def validation_curve(notes: Notes) -> Series:
    """The validation loss at each evaluation, by the last update before it, as a log has it."""
    steps = np.array([max(each["step"] - 1, 0) for each in notes.evaluations], np.int64)
    return Series(steps, np.array([each.get("val_loss") for each in notes.evaluations], float))


def moving_average(losses: Floats) -> Floats:
    """The trailing mean of the losses, over a window of a fiftieth of the run."""
    window = max(len(losses) // 50, 1)
    sums = np.cumsum(np.concatenate([[0.0], losses]))
    ends = np.arange(1, len(sums))
    starts = np.maximum(ends - window, 0)
    with np.errstate(invalid="ignore"):
        return np.asarray((sums[ends] - sums[starts]) / (ends - starts))


def rows_to_draw(values: Floats, most: int) -> Steps:
    """The indices of about `most` values: the lowest and highest of each stretch, so that spikes show."""
    if len(values) <= most:
        return np.arange(len(values))
    width = -(-2 * len(values) // most)
    stretches = np.pad(values, (0, -len(values) % width), mode="edge").reshape(-1, width)
    starts = np.arange(len(stretches)) * width
    extremes = [[0, len(values) - 1], starts + stretches.argmin(axis=1), starts + stretches.argmax(axis=1)]
    return np.unique(np.minimum(np.concatenate(extremes), len(values) - 1))
