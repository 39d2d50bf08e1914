"""The rules for how a log's rates end: at 0, next to 0, frozen on the way down, or growing without bound."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from lrexp.analysis.fitting.segment import fit_segment
from lrexp.analysis.landmarks import Landmarks
from lrexp.analysis.rules import LIVE_UPDATES, Finding, FittedRun

# A peak of fewer units of the last printed digit does not show where a decay reaches 0.
MIN_PEAK_UNITS = 50
# A rate has collapsed if it stays under a share of the peak for a share of the run. These are such pairs.
COLLAPSES = ((0.99e-4, 0.25), (1e-9, 0.1))
# A cosine that stops above this share of its peak was not stopped by a minimum rate.
MAX_MINIMUM = 0.3
# A cosine that has ended for this share of the run is too short for it.
MAX_ON_FLOOR = 0.45
# A range test starts at or below the first of these rates, and stops by the second.
RANGE_TEST_RATES = (1.13e-3, 100.0)


def end_faults(run: FittedRun) -> Iterator[Finding]:
    """The first that applies of `ends-early`, `collapse`, `frozen` and `runaway`."""
    if run.piecewise and (found := _ends_early(run) or _collapse(run) or _frozen(run) or _runaway(run)):
        yield found


def _ends_early(run: FittedRun) -> Finding | None:
    """The rate is 0 for the last tenth of the run or more."""
    log, step = run.log, _first_step_at_zero(run)
    if step is None:
        return None
    steps = max(log.done, log.trace.length or 0)
    if run.partial and log.trace.length is None:
        if log.done - step < LIVE_UPDATES:
            return None
        where = "from here on"
    elif steps - step < steps / 10:
        return None
    else:
        where = f"for the last {(steps - step) / steps:.0%} of the run"
    return Finding(
        "ends-early",
        step,
        f"The rate is 0 {where}, in which nothing is learnt. "
        "Most likely the scheduler is stepped too often (on each micro-batch, or by each process), or "
        "its length is shorter than the run. Step it once per update, and give it the run's length.",
    )


def _first_step_at_zero(run: FittedRun) -> int | None:
    """The step from which the rate stays 0, or None. It takes two rows of 0 that rounding cannot explain."""
    log, landmarks = run.log, Landmarks.of(run.log.trace, 0)
    first = int(np.flatnonzero(landmarks.rates)[-1]) + 1
    if first > len(landmarks.rates) - 2 or run.piecewise is None:
        return None
    step, resolution = int(landmarks.steps[first]), 2 * float(landmarks.rounding[first])
    last, segment = float(landmarks.rates[first - 1]), run.piecewise.last
    # A few levels do not show that they are rounded, but the last of 0.001, 0.0001 and 0.0 may be.
    if segment.kind == "step" and len(segment.points.level_starts) > 2 and float(f"{last:.0e}") == last:
        return None
    end = None if segment.decay is None else segment.decay.end
    if 0 < last <= 10 * resolution:
        # The rate sank below what the log can print, and only the curve says when it reached 0.
        if end is None or landmarks.rates.max() < MIN_PEAK_UNITS * resolution:
            return None
        return None if end.value + end.uncertainty > 0.9 * log.done else max(step, round(end.value))
    if end is not None and landmarks.steps[first - 1] < end.value < step:
        return math.ceil(end.value - min(end.uncertainty, 0.5))
    return step


def _collapse(run: FittedRun) -> Finding | None:
    """The rate ends so far below its peak, and for so long, that the weights no longer move."""
    log, landmarks = run.log, Landmarks.of(run.log.trace, 0)
    rates = np.nan_to_num(landmarks.rates, nan=0, posinf=0)
    # A few levels do not show that they are rounded, so a 0 after them may be the next level.
    if rates[-1] == 0 and not landmarks.rounding[-1] and rates[rates > 0][-1] > 1e-4 * rates.max():
        return None
    peak, steps = float(rates.max()), max(log.done, log.trace.length or 0)
    for depth, share in COLLAPSES:
        first = int(np.flatnonzero(rates + landmarks.rounding >= depth * peak)[-1]) + 1
        if first <= len(rates) - 3 and log.done - landmarks.steps[first] >= share * steps:
            step = int(landmarks.steps[first])
            return Finding(
                "collapse",
                step,
                f"The rate falls from {peak:.4g} to {rates[-1]:.4g}, and is under {depth:.0e} of its peak "
                f"for the last {1 - step / log.done:.0%} of the log, in which next to nothing is learnt. "
                "Most likely a decay that counts epochs is stepped on every update, or a plateau scheduler "
                "has no minimum rate. Step it by epoch, set min_lr, or stop the run sooner.",
            )
    return None


def _frozen(run: FittedRun) -> Finding | None:
    """A smooth decay stops on its way down, or ends long before the run, and its last rate is held."""
    log, piecewise, points = run.log, run.piecewise, run.points
    if piecewise is None or points is None or piecewise.breakpoints or piecewise.first.kind == "step":
        return None
    start, level = int(points.level_starts[-1]), float(points.rel_rates[-1])
    held, steps = points.last - points.steps[start], max(log.done, log.trace.length or 0)
    has_far_to_go = run.partial and points.steps[start] < 0.9 * (log.trace.length or math.inf)
    is_long = held >= steps / 10 or (has_far_to_go and held >= LIVE_UPDATES)
    falls = np.flatnonzero(points.directions < 0)
    if not is_long or len(points) - start < 4 or len(falls) < 6 or level <= 10 * points.rounding[-1]:
        return None
    # Rounding holds the levels of a slow decay too.
    if held < 4 * np.diff(points.steps[points.level_starts[-4:]]).max():
        return None
    decay = fit_segment(points[:start]).decay
    if decay is None or decay.form not in ("cosine", "linear", "polynomial"):
        return None
    rate, step = level * points.scale, round(points.steps[start])
    left = level - decay.floor.value - decay.floor.uncertainty
    if left > 0.02 and decay.end.value - decay.end.uncertainty > step + 2 * points.spacing:
        error = 2 * float(points.rounding[-1]) / level + 1e-6
        # A minimum rate is a round number, or a round share of the peak.
        peak = (run.fit and run.fit.peak) or points.scale
        is_minimum = any(math.isclose(x, float(f"{x:.1e}"), rel_tol=error) for x in (rate, rate / peak))
        ends_with_run = abs(decay.end.value - steps) < steps / 50 + points.spacing
        if is_minimum and (level <= MAX_MINIMUM or (decay.form != "cosine" and not ends_with_run)):
            return None
        # A line does not show its end, so until it is well over it may have reached its floor.
        if decay.form != "cosine" and level <= MAX_MINIMUM and not ends_with_run:
            return None
        return Finding(
            "frozen",
            step,
            f"The rate stops falling at {rate:.4g}, and stays there. Its {decay.form} decay would have gone "
            f"on until {log.unit} {decay.end.value:,.0f}. Most likely the scheduler is no longer stepped, or "
            "steps an optimizer that was replaced, as after a resume.",
        )
    if decay.form == "cosine" and held >= MAX_ON_FLOOR * steps:
        return Finding(
            "frozen",
            step,
            f"The cosine ends at {log.unit} {step:,}, and the rate stays at its floor of {rate:.4g} for the "
            f"last {held / log.done:.0%} of the log. Most likely the scheduler is stepped too often, or its "
            "length is shorter than the run. Step it once per update, and give it the run's length.",
        )
    return None


def growth_of(run: FittedRun) -> Literal["range test", "runaway"] | None:
    """What it is if the log ends in a rise by a steady factor. None for any other, such as a warm-up."""
    if run.points is None:
        return None
    trace, rounding = run.log.trace, Landmarks.of(run.log.trace, 0).rounding
    valid = np.isfinite(trace.rates[0]) & (trace.rates[0] > 10 * rounding)
    rates, steps, rounding = trace.rates[0][valid], trace.steps[valid], rounding[valid]
    # The first row of each level since the last fall
    rows = np.flatnonzero(np.diff(rates, prepend=0))
    falls = np.flatnonzero(np.diff(rates[rows]) < 0)
    rows = rows[falls[-1] + 1 :] if len(falls) else rows
    if len(rows) < 5 or rates[-1] < max(3 * rates[rows[0]], rates.max()):
        return None
    if rates[-1] > RANGE_TEST_RATES[1] * 1.01:
        return "runaway"
    decades, at = np.log10(rates[rows[1:]]), steps[rows[1:]]
    error = float(np.max(rounding[rows[1:]] / rates[rows[1:]]) / np.ptp(decades))
    if np.abs(decades - np.interp(at, at[[0, -1]], decades[[0, -1]])).max() > (0.02 + error) * np.ptp(
        decades
    ):
        return None
    from_start = rows[0] == 0 and steps[rows[1]] - steps[0] <= 2 * np.diff(at).max()
    # A short one is written as `1e-4 * 10 ** (epoch / 10)`.
    per_decade = float(np.ptp(at) / np.ptp(decades))
    by_formula = (
        per_decade > 3.5
        and abs(per_decade / round(per_decade) - 1) < 0.005 + error
        and len(rows) == len(rates)
    )
    is_wide = len(rows) >= 15 and rates[-1] >= 80 * rates[0]
    if from_start and rates[0] <= RANGE_TEST_RATES[0] and (is_wide or (by_formula and per_decade < 50.5)):
        return "range test"
    # A small rate may still be on an exponential warm-up.
    grown = rates[-1] >= 10 * rates[rows[0]]
    return "runaway" if grown and (not from_start or run.progress.over or rates[-1] > 2) else None


def _runaway(run: FittedRun) -> Finding | None:
    """The rate grows without bound."""
    if run.log.range_test or run.points is None or growth_of(run) != "runaway":
        return None
    return Finding(
        "runaway",
        None,
        f"The rate keeps growing, up to {run.points.scale:.4g}. Most likely a decay's factor (gamma) is "
        "above 1, or a formula multiplies the current rate where it should multiply the initial one.",
    )
