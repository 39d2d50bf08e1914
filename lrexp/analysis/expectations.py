"""What `--expect` asks of a log's schedule, and the findings where the fit is otherwise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lrexp.analysis.fitting.fit import SHAPES
from lrexp.analysis.plural import pluralize
from lrexp.analysis.progress import row_interval
from lrexp.analysis.rules import Finding, FittedRun
from lrexp.curves import values
from lrexp.errors import InputError
from lrexp.trace import RateLog

# How far a fitted number may be from the expected one, as a share of that
TOLERANCE = 0.01
# The shapes that the first part of each may be taken for
BEGINS_LIKE = {
    "restarts": SHAPES,
    "onecycle": ("linear", "cosine"),
    "linear": ("onecycle", "polynomial"),
    "polynomial": ("linear",),
    "step": ("exponential",),
}
# An unfinished decay shows its form once it has fallen by this share of the peak, over this many levels.
CLEAR_FALL, CLEAR_LEVELS = 0.02, 20


@dataclass(frozen=True)
class Expected:
    """The schedule that a log should show. None stands for any value."""

    shape: str | None = None
    peak: float | None = None
    # In the log's unit, which is steps or epochs
    warmup: int | None = None
    total: int | None = None

    @classmethod
    def parse(cls, words: Sequence[str]) -> "Expected":
        """From words such as `cosine` and `peak=3e-4`. Commas or spaces join several in one word."""
        given: dict[str, Any] = {}
        for word in " ".join(words).replace(",", " ").split():
            key, _, value = word.partition("=") if "=" in word else ("shape", "", word)
            if key in given:
                raise InputError(f"--expect is given two values for the {key}. Keep one.")
            if key == "peak":
                given[key] = values.positive("--expect peak", value)
            elif key in ("warmup", "total"):
                given[key] = 0 if (key, value) == ("warmup", "0") else values.whole(f"--expect {key}", value)
            elif key == "shape" and value in SHAPES:
                given[key] = value
            else:
                raise InputError(
                    f"--expect {word} is not known. Give peak=RATE, warmup=STEPS, total=STEPS "
                    f"or one of the shapes {', '.join(SHAPES)}."
                )
        return cls(**given)


def unmet(expected: Expected, run: FittedRun) -> Iterator[Finding]:
    """A finding for each expectation that a log contradicts or cannot confirm. Any asks for a whole run."""
    log, fit = run.log, run.fit
    if expected.shape is not None and (fit is None or fit.shape != expected.shape):
        yield _wrong_shape(expected.shape, None if fit is None else fit.shape)
    if expected.peak is not None:
        yield from _wrong_peak(expected.peak, None if fit is None else fit.peak)
    if expected.warmup is not None:
        yield from _wrong_steps("warmup", expected.warmup, None if fit is None else fit.warmup, log)
    wrong_total = []
    if expected.total is not None:
        # Without a stated length or the end of a decay, a run is as long as its log, to within a row.
        reached = log.done <= expected.total < log.done + row_interval(log) + 1
        total = log.trace.length or (fit and fit.total) or (expected.total if reached else log.done)
        wrong_total = list(_wrong_steps("total", expected.total, total, log))
    if wrong_total or expected == Expected():
        yield from wrong_total
    elif run.progress.short:
        yield _ended_early(run.progress.words)
    elif expected.total and log.done + row_interval(log) < (1 - TOLERANCE) * expected.total:
        yield _ended_early(f"{log.done:,} of the expected {pluralize(expected.total, log.unit)}")


def contradicted(expected: Expected, run: FittedRun) -> Iterator[Finding]:
    """A finding for each expectation that a run can no longer meet, however it goes on."""
    log, fit, points = run.log, run.fit, run.points
    if run.progress.complete:
        yield from unmet(expected, run)
        return
    if expected.total is not None and not log.steps_assumed:
        decay = None if fit is None or fit.shape != "cosine" else fit.segment.decay
        end = 0 if decay is None or not decay.exact else decay.end.value - decay.end.uncertainty
        total = log.trace.length or max(log.done, round(end), expected.total)
        yield from _wrong_steps("total", expected.total, total, log)
    if points is None:
        return
    starts, falls = points.level_starts, np.flatnonzero(points.directions < 0)
    rises = np.flatnonzero(points.directions > 0)
    held = points.last - points.steps[starts[-1]]
    # A rate that is held may be one stair of a warm-up that rises once an epoch.
    levelled = len(starts) > 5 and held > CLEAR_LEVELS * np.diff(points.steps[starts]).max()
    warmed_up = fit is not None and (len(falls) > 0 or levelled)
    if expected.peak is not None:
        too_high = points.scale * (1 - points.rounding.max()) > (1 + TOLERANCE) * expected.peak
        if too_high or (warmed_up and fit is not None and fit.peak is not None):
            yield from _wrong_peak(expected.peak, (warmed_up and fit and fit.peak) or points.scale)
    if expected.warmup is not None and not log.steps_assumed:
        last_rise = round(points.steps[rises[-1]]) if len(rises) else 0
        if warmed_up and fit is not None and fit.warmup is not None:
            yield from _wrong_steps("warmup", expected.warmup, fit.warmup, log)
        elif last_rise > expected.warmup:
            yield from _wrong_steps("warmup", expected.warmup, last_rise, log, "at least ")
    if expected.shape is not None and fit is not None and _shows_other_shape(expected, run, len(falls)):
        yield _wrong_shape(expected.shape, fit.shape)


def _shows_other_shape(expected: Expected, run: FittedRun, falls: int) -> bool:
    """Whether no schedule of the expected shape begins as this run does."""
    fit, points, total = run.fit, run.points, run.log.trace.length or expected.total
    if (
        fit is None
        or points is None
        or fit.shape in (expected.shape, *BEGINS_LIKE.get(expected.shape or "", ()))
    ):
        return False
    if fit.shape == "constant":
        held = points.last - points.steps[points.level_starts[-1]]
        return expected.shape not in ("wsd", "step") and total is not None and held > total / 2
    if expected.shape == "constant" or fit.shape == "restarts":
        return falls > 0
    decay = fit.segment.decay
    clear = falls >= CLEAR_LEVELS and 1 - points.rel_rates[-1] >= CLEAR_FALL + 20 * points.rounding.max()
    return bool(clear and decay is not None and decay.exact and not decay.alternatives)


def _wrong_shape(expected: str, shape: str | None) -> Finding:
    found = "no known shape explains the rates" if shape is None else f"the rates follow the shape {shape}"
    message = f"Expected {expected}, but {found}. Check which scheduler the trainer really builds and steps."
    if (shape, expected) == ("constant", "wsd"):
        message += " Until its decay begins, wsd cannot be told from constant."
    return Finding("wrong-shape", None, message)


def _wrong_peak(wanted: float, peak: float | None) -> Iterator[Finding]:
    if peak is None or abs(peak - wanted) > TOLERANCE * wanted:
        shown = "does not show its peak" if peak is None else f"peaks at {peak:.6g}"
        message = f"Expected a peak of {wanted:.6g}, but the log {shown}."
        yield Finding("wrong-peak", None, f"{message} Check the rate that the trainer is given.")


def _wrong_steps(
    key: str, wanted: int, found: int | None, log: RateLog, bound: str = ""
) -> Iterator[Finding]:
    """A finding unless the two numbers agree. A step is allowed, as programs count from 0 or from 1."""
    noun = "warm-up" if key == "warmup" else "length"
    if log.steps_assumed:
        shown = "has no steps to count in"
    elif found is None:
        shown = f"does not show its {noun}"
    elif abs(found - wanted) > max(TOLERANCE * wanted, log.unit == "step"):
        shown = f"shows {bound}{found:,}"
    else:
        return
    message = f"Expected a {noun} of {pluralize(wanted, log.unit)}, but the log {shown}."
    yield Finding(f"wrong-{key}", None, f"{message} Check what the scheduler is given, and in which unit.")


def _ended_early(words: str) -> Finding:
    message = f"Expected a whole run, but the log ends after {words}. If it is still going, add --partial."
    return Finding("wrong-total", None, message)
