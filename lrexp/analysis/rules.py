"""What a rule of `lrexp check` is given and what it finds, and the rules for breaks in a log's curve.

`end_rules.py`, `plan_rules.py` and `config_rules.py` have the others. A message gives the fault, its likely
cause and the fix.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from lrexp.analysis.fitting.data import FitData
from lrexp.analysis.fitting.fit import Fit, fit_piecewise
from lrexp.analysis.fitting.least_squares import COSINE, Candidate, FittedCurve, fit_curve
from lrexp.analysis.fitting.piecewise import Breakpoint, PiecewiseFit
from lrexp.analysis.landmarks import Landmarks
from lrexp.analysis.plural import pluralize
from lrexp.analysis.progress import Progress
from lrexp.trace import Floats, RateLog

Severity = Literal["error", "warning", "note"]
TOO_FEW = "too-few-points"
# Every rule, with its severity. A log that has only notes counts as clean.
SEVERITIES: dict[str, Severity] = {
    "invalid": "error",
    "all-zero": "error",
    "wrong-shape": "error",
    "wrong-peak": "error",
    "wrong-warmup": "error",
    "wrong-total": "error",
    "duplicate-peak": "warning",
    "rebound": "warning",
    "jump": "warning",
    "warmup-replay": "warning",
    "stuck-in-warmup": "warning",
    "ends-early": "warning",
    "collapse": "warning",
    "runaway": "warning",
    "frozen": "warning",
    "cliff": "warning",
    "cut-off": "warning",
    "contradicts-config": "warning",
    "never-stepped": "warning",
    "ranks-differ": "warning",
    "ignored-key": "warning",
    "peak-not-reached": "warning",
    "no-decay": "note",
    "stopped-early": "note",
    "early-drop": "note",
    "own-rate": "note",
    "zero-start": "note",
    TOO_FEW: "note",
}
# The kinds of breakpoint that are faults, each with its message
BREAKPOINT_MESSAGES = {
    "rebound": (
        "The rate reaches its floor of {before:.4g} and climbs back, to {after:.4g}. Most likely the "
        "scheduler's length (T_max) is shorter than the run, or counts epochs while it is stepped on every "
        "update. Give it the run's length, in the unit that it is stepped in."
    ),
    "jump": (
        "The rate jumps from {before:.4g} to {after:.4g}, and no cycle starts there. Most likely the run was "
        "resumed with another length or peak, or without the scheduler's state. Resume with the same "
        "settings and load that state; to extend a run, stretch what is left of the curve."
    ),
    "warmup-replay": (
        "The rate goes from {before:.4g} to {after:.4g} and warms up again. Most likely the run was resumed "
        "with a new scheduler. Save the scheduler's state with the checkpoint, and load it."
    ),
}
ROUNDED_TO_ZERO = (
    "Every rate is printed as 0, which it may be or may be rounded to. Print more digits, as with %.4e."
)
# The points that it takes to judge a log, and to say that no shape explains it
MIN_POINTS, MIN_POINTS_UNEXPLAINED = 5, 8
# In a run that is still going, a fault is reported once it has lasted for this many updates.
LIVE_UPDATES = 50
# fp16 may skip this many updates at the start, and the scheduler's steps with them.
MAX_FIRST_SKIPS = 30
# A cliff is a fall by at least this share of the peak.
MIN_CLIFF = 0.25


@dataclass(frozen=True)
class Finding:
    """A fault or a note that one rule found in a log."""

    # A key of `SEVERITIES`
    rule: str
    # The first step that leaves the healthy curve, or None if the finding is about the whole log
    step: int | None
    message: str
    # Whether it is only a note here, whatever its rule's severity
    harmless: bool = field(default=False, repr=False)

    @property
    def severity(self) -> Severity:
        return "note" if self.harmless else SEVERITIES[self.rule]

    def to_json(self) -> dict[str, object]:
        return {"rule": self.rule, "severity": self.severity, "step": self.step, "message": self.message}


@dataclass(frozen=True)
class FittedRun:
    """A log with its fit, which is all that a rule is given."""

    log: RateLog
    # The curves that were fitted to the rates, or None if none is above 0
    piecewise: PiecewiseFit | None
    # The schedule that they amount to, if any
    fit: Fit | None
    progress: Progress
    # Whether the run may still be going
    partial: bool

    @property
    def points(self) -> FitData | None:
        """The points of the first segment, which are all of them unless the rate rises after a fall."""
        return None if self.piecewise is None else self.piecewise.first.points


def curve_faults(run: FittedRun) -> Iterator[Finding]:
    """The findings of the rules that need nothing but the rates."""
    log, piecewise = run.log, run.piecewise
    yield from _invalid(log)
    if piecewise is None:
        yield from _all_zero(run)
        return
    yield from _zero_start(log, piecewise)
    yield from _duplicate_peak(log, piecewise, run.fit)
    yield from _breakpoint_faults(piecewise)
    yield from _breaks_in_other_groups(log, piecewise)
    yield from _cliff(log, piecewise)
    if all(each.kind != "rebound" for each in piecewise.breakpoints):
        yield from filter(
            None, [rebound_before_log(piecewise.first.points) or _rebound_begun(run, piecewise)]
        )
    yield from _changed_at_resume(log)


def too_few_points(run: FittedRun) -> list[Finding]:
    """A finding if a fault could well hide between the log's points. None can in a whole run."""
    trace, count = run.log.trace, len(run.log.trace.steps)
    if run.log.rounded_to_zero:
        return [Finding(TOO_FEW, None, ROUNDED_TO_ZERO)]
    if trace.whole or count >= (MIN_POINTS_UNEXPLAINED if run.fit is None else MIN_POINTS):
        return []
    message = (
        f"The log has only {pluralize(count, 'point')}, which is too little to judge a schedule by. Log the "
        "rate more often: lower log_every_n_steps in Lightning, or logging_steps in Hugging Face."
    )
    return [Finding(TOO_FEW, None, message)]


def _all_zero(run: FittedRun) -> Iterator[Finding]:
    """Every rate is 0, for longer than the start of a warm-up explains."""
    log = run.log
    enough = log.done >= MAX_FIRST_SKIPS or (not run.partial and (run.progress.over or log.done > 2))
    if enough and not log.trace.rates.any() and not log.rounded_to_zero:
        yield Finding(
            "all-zero",
            None,
            "Every rate is 0, so nothing is learnt. Most likely a warm-up from 0 is never stepped, or only "
            "once an epoch, or fp16 skips every update, or the scheduler's length is 0.",
        )


def _invalid(log: RateLog) -> Iterator[Finding]:
    """A rate in any parameter group is negative or not finite."""
    rates = log.trace.rates
    bad = ~np.isfinite(rates) | (rates < 0)
    if bad.any():
        row = int(bad.any(axis=0).argmax())
        group = int(bad[:, row].argmax())
        cause = (
            "Most likely a formula ran past its end. Give the scheduler the run's length, or clamp it at 0."
            if rates[group, row] < 0
            else "Most likely a formula divides by a length of 0. Check the warm-up and the total steps."
        )
        rows = pluralize(int(bad.any(axis=0).sum()), "row")
        message = f"{log.columns[group]} is {rates[group, row]:.4g}, and is invalid in {rows}. {cause}"
        yield Finding("invalid", int(log.trace.steps[row]), message)


def _duplicate_peak(log: RateLog, piecewise: PiecewiseFit, fit: Fit | None) -> Iterator[Finding]:
    """The warm-up reaches the peak one step before the decay starts from it."""
    segment, points = piecewise.first, piecewise.first.points
    if segment.kind in ("step", "constant", "rising") or len(points.level_starts) < 3:
        return
    if points.interval > 1 or log.epoch_ends:
        return
    # A cycle's peak may lie between two steps, whose rates are then rounded alike.
    if fit is not None and fit.shape == "onecycle" and points.rounding.any():
        return
    first, second = points.rel_rates[:2]
    # `(epoch + 1) / W` is how people write a warm-up by epoch. Logged after the step, it starts at 2 / W.
    from_one = min(abs(second - 2 * first), abs(second - 1.5 * first)) <= 3 * points.rounding[1] + 1e-6
    if from_one and (log.may_warm_up_from_one or log.unit == "epoch"):
        return
    # Numbered afresh, because only the points around the peak have to be consecutive
    landmarks = Landmarks(np.arange(len(points)), points.rel_rates, points.rounding, whole=False)
    near = points[max(landmarks.peak_start - 1, 0) : landmarks.peak_start + 3]
    # A skipped update looks the same, so where there are others this is one more.
    if np.any(np.diff(near.steps) > points.stair) or points[points.level_starts[1] :].skips.any():
        return
    if landmarks.duplicate_peak:
        unit = log.unit if points.stair == 1 else f"stair of {points.stair:,.0f} steps"
        yield Finding(
            "duplicate-peak",
            round(points.steps[landmarks.peak_start]),
            f"The warm-up reaches the peak one {unit} early and stays there for two. Most likely its ramp "
            "divides by W - 1; divide by W. DeepSpeed's WarmupDecayLR does this by itself. "
            "On a long run the cost is slight.",
            # Only DeepSpeed warms up along a logarithm, and no setting of its avoids this.
            harmless=segment.ramp is not None and segment.ramp.form == "log",
        )


def _breakpoint_faults(piecewise: PiecewiseFit) -> Iterator[Finding]:
    """The first rebound, the first jump and the first replayed warm-up."""
    for rule, message in BREAKPOINT_MESSAGES.items():
        breakpoints: list[Breakpoint] = [each for each in piecewise.breakpoints if each.kind == rule]
        if breakpoints:
            again = (
                f" It happens {pluralize(len(breakpoints) - 1, 'more time')}." if len(breakpoints) > 1 else ""
            )
            yield Finding(
                rule,
                breakpoints[0].step,
                message.format(before=breakpoints[0].before, after=breakpoints[0].after) + again,
            )


def _breaks_in_other_groups(log: RateLog, piecewise: PiecewiseFit) -> Iterator[Finding]:
    """The faulty breakpoints of groups whose rate rises after a fall where the first one's does not."""
    trace = log.trace
    if piecewise.breakpoints or log.warms_up_within_epochs:
        return
    for name, rates in zip(log.columns[1:], trace.rates[1:], strict=True):
        # Not the first fall of a group that starts high and joins the warm-up
        rates = np.where(np.arange(len(rates)) < trace.rates[0].argmax(), np.nan, rates)
        if np.any(rates > 1.05 * np.fmin.accumulate(rates)) and not _keeps_ratio(rates, trace.rates[0]):
            fitted = fit_piecewise(replace(trace, rates=rates[None], rounding=None))
            found = [] if fitted is None else list(_breakpoint_faults(fitted))
            yield from (replace(each, message=f"In {name}: {each.message}") for each in found)
            if found:
                return


def _keeps_ratio(rates: Floats, first: Floats) -> bool:
    known = ~np.isnan(rates)
    return np.allclose(rates[known] * first.max(), first[known] * rates[known][0], rtol=0.05, atol=0)


def _cliff(log: RateLog, piecewise: PiecewiseFit) -> Iterator[Finding]:
    """The rate falls steeply as soon as the warm-up ends, or even before."""
    points = piecewise.first.points
    falls = np.flatnonzero(points.directions < 0)
    if not len(falls) or (top := int(falls[0])) + 2 >= len(points) or np.sum(points.directions[:top]) < 3:
        return
    steps, (before, after, later) = points.steps, points.rel_rates[top : top + 3]
    reached = steps[points.level_starts[np.searchsorted(points.level_starts, top, side="right") - 1]]
    # Between two rows that are far apart, the peak may have been held.
    at_once = steps[top + 1] - reached <= max(steps[top] / 4 if reached == steps[top] else reached / 20, 1)
    if not at_once or before - after < MIN_CLIFF * before + 2 * points.rounding[top] or after == 0:
        return
    step, change = round(steps[top + 1]), f"from {before * points.scale:.4g} to {after * points.scale:.4g}"
    following = points.directions[top + 1 :]
    if following[np.abs(following).argmax()] > 0:
        if not piecewise.breakpoints:
            message = (
                f"A step decay drops the rate {change} while it is still warming up, so it never reaches the "
                "peak that it was given. Shorten the warm-up, or move the milestones."
            )
            yield Finding("early-drop", step, message)
    elif after - later <= (before - after) / 5 and not log.range_test:
        yield Finding(
            "cliff",
            step,
            f"The rate falls {change} as soon as the warm-up ends, so the peak is hardly used. Most likely "
            "the decay counts from step 0, or its first milestone is the warm-up's end. Start it after the "
            "warm-up (in timm, warmup_prefix: true), or shorten the warm-up.",
        )


def rebound_before_log(points: FitData) -> Finding | None:
    """The rebound in a log that begins at a cosine's floor, or on the way back up from it."""
    rising = points[: int(points.rel_rates.argmax()) + 1].sample()
    if points.first <= 2 * points.spacing or (curve := _cosine_rise(rising)) is None:
        return None
    # A cosine that fell from step 0 turns up after 1, 3, 5, ... times as long as it then rises.
    start, half = curve["start"], curve["end"] - curve["start"]
    if not (start > half / 2 > 0 and abs(start % (2 * half) - half) < 0.1 * half + 2 * points.stair):
        return None
    return _rebound(round(start + points.stair), max(curve.at(start), 0) * points.scale, points.scale)


def _rebound_begun(run: FittedRun, piecewise: PiecewiseFit) -> Finding | None:
    """A rebound that the fit leaves out as slight, which is harmless only at the end of a run."""
    trace, points = run.log.trace, piecewise.first.points
    rates, bottom = trace.rates[0], round(points.last)
    climbs = trace.steps[-1] - bottom >= LIVE_UPDATES and rates[-1] > rates[-2]
    ends_soon = not run.partial or (trace.length is not None and bottom > 0.95 * trace.length)
    if not climbs or ends_soon or piecewise.breakpoints or piecewise.first.kind != "cosine":
        return None
    return _rebound(bottom + 1, points.rel_rates[-1] * points.scale, rates[-1])


def _rebound(step: int, floor: float, highest: float) -> Finding:
    return Finding("rebound", step, BREAKPOINT_MESSAGES["rebound"].format(before=floor, after=highest))


def _cosine_rise(rising: FitData) -> FittedCurve | None:
    """The half cosine that comes close to some rising points, if no straight line does."""
    depth = float(np.ptp(rising.rel_rates))
    line = np.interp(rising.steps, rising.steps[[0, -1]], rising.rel_rates[[0, -1]])
    if len(rising.level_starts) < 8 or np.abs(line - rising.rel_rates).max() < depth / 20:
        return None
    slack = rising.rounding + depth / 50
    curve = fit_curve(Candidate(COSINE), rising, slack)
    return curve if curve and np.all(np.abs(curve(rising.steps) - rising.rel_rates) <= slack) else None


def _changed_at_resume(log: RateLog) -> Iterator[Finding]:
    """A decay that was under way when the run was resumed drops there, or starts again from its last rate."""
    steps, rates = log.trace.steps, log.trace.rates[0]
    for step in log.resumed_at:
        row = int(np.searchsorted(steps, step))
        drops = -np.diff(rates[max(row - 9, 0) : row + 8])
        if len(drops) < 16 or drops[:8].min() <= 0 or drops[8:].min() < 0 or rates[row] <= 0:
            continue
        # A decay that is levelling out at its floor slows down by itself.
        usual = drops[7]
        if drops[8:10].max() > 4 * max(usual, drops[10:].max()):
            what = f"drops from {rates[row - 1]:.6g} to {rates[row + 1]:.6g}"
        elif usual > 0.8 * drops[:8].max() and drops[9:12].max() < usual / 4:
            what = f"stops falling, at {rates[row]:.6g},"
        else:
            continue
        yield Finding(
            "jump",
            step,
            f"The rate {what} where the run was resumed. Most likely the scheduler's state was not loaded, "
            "or its length has changed. Resume with the same settings, and load that state.",
        )
        return


def _zero_start(log: RateLog, piecewise: PiecewiseFit) -> Iterator[Finding]:
    """The first update uses a rate of 0."""
    landmarks = Landmarks.of(log.trace, 0)
    if log.epoch_ends:
        return
    ramp = piecewise.first.ramp
    if landmarks.steps[0] == 0:
        # A printed 0 may be a small start, if the next rates are as small.
        later = landmarks.rates[1:3].max(initial=0)
        zero = landmarks.rates[0] == 0 and (not landmarks.rounding[0] or later > 10 * landmarks.rounding[0])
    else:
        zero = ramp is not None and ramp.zero_step is not None and ramp.zero_step >= 0
    if zero:
        yield Finding(
            "zero-start",
            0,
            "The first update uses a rate of 0 and so changes nothing, because the warm-up starts from 0. "
            "That is harmless; start the ramp above 0 to make use of it.",
        )
