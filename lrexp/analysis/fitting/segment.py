"""Fits one segment: a warm-up, a plateau at the peak and a decay, any of which may be missing.

In this file, `peak_start` and `peak_end` are the indices of the first and the last point at the highest
logged rate. The true peak may lie between two points.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lrexp.analysis.fitting.data import FitData
from lrexp.analysis.fitting.decay import Decay, fit_decays
from lrexp.analysis.fitting.least_squares import EXACT_TOLERANCE, Estimate
from lrexp.analysis.fitting.matching import ROUGH_TOLERANCE
from lrexp.analysis.fitting.ramp import Ramp, fit_ramp
from lrexp.trace import Floats

# The forms that a few large drops may match by chance
LIKE_STEPS = ("exponential", "inverse_sqrt")
# The share of the peak that a decay may have lost before the first row, for the peak to count as known
MAX_MISSED = 0.02


@dataclass(frozen=True)
class Segment:
    """The fit of a stretch of points in which the rate does not rise again once it has fallen."""

    points: FitData
    # `rising`, `constant`, `step`, `unknown decay` or the decay's form. None if nothing explains the points.
    kind: str | None
    # The warm-up. This and the fields below are None where the points show no such part.
    ramp: Ramp | None = None
    # As a relative rate
    peak: Estimate | None = None
    decay: Decay | None = None
    # The first and the last step at the peak, as far as the points show
    plateau: tuple[float, float] | None = None


def fit_segment(points: FitData, length: int | None = None) -> Segment:
    """Fits points that do not rise again once they have fallen. `length` is the run's, if it is known."""
    falls = np.flatnonzero(points.directions < 0)
    peak_end = int(falls[0]) if len(falls) else len(points) - 1
    peak_start = int(points.level_starts[np.searchsorted(points.level_starts, peak_end, side="right") - 1])
    if peak_start > max(len(points) / 5, 3) and points.level_starts[1] == peak_start:
        return Segment(points, None)  # a rate that was raised by hand, which is no warm-up
    if not len(falls):
        if _has_plateau(points, peak_start):
            return with_plateau(points, peak_start, "constant")
        kind = "rising" if len(points.level_starts) > 1 else None
        return Segment(points, kind, fit_ramp(points, None, np.inf, None))
    step_decay = _step_decay_kind(points[peak_start:])
    if step_decay in ("equal ratios", "round ratios"):
        return with_plateau(points, peak_start, "step")
    # Without a warm-up or a plateau, the run's first rate belongs to the decay.
    falling = points if peak_end == 0 and points.first == 0 else points[peak_end + 1 :]
    # So does the last rate of a plateau, which helps where few points follow it.
    if peak_start < peak_end and peak_end > len(points) - 6 and points.spacing == 1:
        falling = points[peak_end:]
    for decay in fit_decays(falling, length):
        if step_decay and decay.form in LIKE_STEPS:
            break
        if segment := _join_to_decay(points, peak_start, peak_end, decay):
            return segment
    if peak_end == peak_start and len(falling) < 5:
        # The points are too few without the highest one, which may be on the decay too.
        for decay in fit_decays(points[peak_start:], length):
            if step_decay and decay.form in LIKE_STEPS:
                break
            if segment := _join_to_decay(points, peak_start, peak_end, decay):
                return segment
    if points.rel_rates[-1] == 0 and (zeros_start := int(points.level_starts[-1])) > peak_end + 3:
        # Try without the final zeros, which MaxText logs when a run outlasts its schedule.
        segment = fit_segment(points[:zeros_start], None)
        if segment.decay is not None:
            return segment
    if step_decay:
        return with_plateau(points, peak_start, "step")
    after = points[peak_end:]
    if peak_end > peak_start + 1 and 2 < len(after) == len(after.level_starts) < 6:
        # Too few to tell its form, but it is a decay after a plateau.
        return replace(
            with_plateau(points, peak_start, "unknown decay"),
            plateau=(points.steps[peak_start], points.steps[peak_end]),
        )
    return Segment(points, None)


def _has_plateau(points: FitData, peak_start: int) -> bool:
    """Whether the last rate is held for longer than rounding or a skipped update explains."""
    held = len(points) - peak_start - (peak_start > 0 and points.step_error > 0)
    is_long = held > (2 if peak_start and points.spacing == 1 else 1) or (held == 2 and len(points) < 20)
    if peak_start == 0 or points.rounding[peak_start] == 0:
        return is_long
    before = peak_start - int(points.level_starts[-2])
    rise = points.rel_rates[peak_start] - points.rel_rates[peak_start - 1]
    return bool(
        is_long and (held > 2 * before + 1 or (rise > 4 * points.rounding[peak_start] and held > before))
    )


def with_plateau(points: FitData, peak_start: int, kind: str) -> Segment:
    """A segment whose peak is the logged rate at `peak_start`, with a warm-up up to there."""
    peak = Estimate(float(points.rel_rates[peak_start]), float(points.rounding[peak_start]))
    return Segment(points, kind, _ramp_before(points, peak_start, lambda _: peak.value), peak)


def _ramp_before(points: FitData, index: int, following: Callable[[float], float]) -> Ramp | None:
    """The warm-up through the points before `index`, or None if there are none."""
    return fit_ramp(points[:index], following, points.steps[index], None) if index else None


def _step_decay_kind(points: FitData) -> str | None:
    """For a step decay, what marks it as one: "equal ratios", "round ratios" or "large drops"."""
    starts = points.level_starts
    rel_rates, rounding = points.rel_rates[starts], points.rounding[starts]
    held = np.diff(np.append(starts, len(points))) > (0 if points.stair > 1 else 1)
    if not (held[1:-1].mean() >= 0.5 if len(starts) > 2 else held.all()):
        return "round ratios" if held.any() and _has_round_ratios(rel_rates) else None
    if len(starts) > 3 and np.all(-np.diff(rel_rates) < 3 * rounding[1:]):
        return None  # a smooth decay, whose last printed digit counts down
    # Rounding may have flattened the lowest levels.
    clear = max(int(np.sum(rel_rates > 4 * rounding)), 2)
    rel_rates, rounding = rel_rates[:clear], rounding[:clear]
    with np.errstate(all="ignore"):
        ratios = rel_rates[1:] / rel_rates[:-1]
        slack = ratios * 2 * (rounding[1:] / rel_rates[1:] + rounding[:-1] / rel_rates[:-1]) + EXACT_TOLERANCE
    if (
        len(ratios) > 1
        and np.all(np.abs(ratios - ratios[0]) <= slack + slack[0])
        and ratios[0] < 1 - 10 * slack[0]
    ):
        # Many small drops, such as one for each epoch, are an exponential decay.
        gentle = len(ratios) >= 8 and ratios[0] > 0.85 and points.stair >= 20
        return None if gentle else "equal ratios"
    # The last drop may be cut short by a minimum rate.
    large = np.all(ratios[: max(len(ratios) - 1, 1)] <= (0.95 if len(ratios) == 1 else 0.8))
    return "large drops" if large else None


def _has_round_ratios(levels: Floats) -> bool:
    """Whether each level is the one before times the same round factor, such as 0.1 or 0.5."""
    if not levels.all():
        return False
    ratios = levels[1:] / levels[:-1]
    return bool(ratios[0] < 0.85 and np.allclose(ratios, round(ratios[0], 1), rtol=1e-3, atol=0))


def _join_to_decay(points: FitData, peak_start: int, peak_end: int, decay: Decay) -> Segment | None:
    """The segment with this decay, or None if the points up to the peak contradict it."""
    step, rel_rate = float(points.steps[peak_end]), float(points.rel_rates[peak_end])
    on_decay = bool(decay.match.covers(points[peak_end : peak_end + 1])[0])
    # A first point that is a hair below the decay shows an imperfect fit, and no warm-up.
    on_decay = on_decay or (peak_end == 0 and 0 < decay.at(step) - rel_rate < ROUGH_TOLERANCE / 10)
    # Tested a little before the step, because a square root starts so steeply that a fraction decides.
    above_decay = (
        not on_decay and decay.at(step - 0.1) + 2 * points.rounding[peak_end] + ROUGH_TOLERANCE < rel_rate
    )
    # Equal rates that the decay covers are no plateau: rounding keeps a slow decay at its first value.
    has_plateau = peak_end > peak_start and not decay.match.covers(points[peak_start : peak_start + 1])[0]
    if decay.start is not None:
        if above_decay and (peak_end > peak_start or peak_start == 0):
            return None
        return _with_peak_at_decay_start(
            points, peak_start, decay, decay.start, on_ramp=not on_decay and peak_end == peak_start
        )
    # In a sparse log, the last point of the ramp may by chance equal the first of the decay.
    straddles = has_plateau and on_decay and peak_end == peak_start + 1 > 3 and points.interval > 1
    if straddles and _is_exact_ramp(points[:peak_end]):
        return _with_peak_at_crossing(points, _ramp_before(points, peak_end, decay.at), decay, peak_end)
    if above_decay and (has_plateau or peak_start == 0):
        return None
    if not on_decay and not has_plateau:
        ramp = fit_ramp(points[: peak_start + 1], decay.at, points.steps[peak_start + 1], None)
        if (
            above_decay
            or peak_start < 2
            or (
                ramp.match is not None
                and not (ramp.match.lag and peak_start > 3 and _is_exact_ramp(points[:peak_start]))
            )
        ):
            return _with_peak_at_crossing(points, ramp, decay, peak_start + 1)
        # The highest point is on neither the ramp nor the decay, so it is on a plateau between them.
        has_plateau = True
    if has_plateau:
        decay_start = _step_at_rate(decay.at, rel_rate, step - points.spacing, points.steps[peak_end + 1])
        return replace(
            with_plateau(points, peak_start, decay.form),
            decay=decay,
            plateau=(points.steps[peak_start], decay_start),
        )
    return _with_peak_at_crossing(points, _ramp_before(points, peak_start, decay.at), decay, peak_start)


def _is_exact_ramp(rising: FitData) -> bool:
    """Whether some warm-up matches the points exactly."""
    match = fit_ramp(rising, None, np.inf, None).match
    return match is not None and not match.lag


def _step_at_rate(decay: Callable[[float], float], rel_rate: float, low: float, high: float) -> float:
    """The step from `low` to `high` at which the decay passes a relative rate."""
    steps = np.linspace(low, high, 1001)
    return float(np.interp(-rel_rate, [-decay(step) for step in steps[::50]], steps[::50]))


def _with_peak_at_crossing(points: FitData, ramp: Ramp | None, decay: Decay, peak_start: int) -> Segment:
    """A segment with no plateau. Its peak is where ramp and decay cross, before the point `peak_start`."""
    if ramp is not None and ramp.end_step is not None:
        peak = decay.estimate_at(ramp.end_step)
        slope = decay.at(ramp.end_step) - decay.at(ramp.end_step + 1)
        rough = ramp.match is not None and (ramp.match.lag or points.step_error)
        peak = Estimate(peak.value, peak.uncertainty + (slope * max(points.step_error, 2) if rough else 0))
    elif ramp is not None:
        high, low = decay.at(points.steps[peak_start - 1]), decay.at(points.steps[peak_start])
        peak = Estimate((high + low) / 2, (high - low) / 2)
    elif points.first == 0 or _determines_peak(points, decay):
        peak = decay.estimate_at(0)
    else:
        return Segment(points, decay.form, None, None, decay)
    return Segment(points, decay.form, ramp, peak, decay)


def _determines_peak(points: FitData, decay: Decay) -> bool:
    """For a log that begins in the decay: whether the peak can be extrapolated to step 0.

    The log must begin early, and either miss little of the decay or lead back to a round rate. Otherwise
    a warm-up before its first row may have ended at any rate in between.
    """
    start = decay.estimate_at(0)
    rate = start.value * points.scale
    # A sparse log's rows may be numbered a step off.
    near = (float(f"{rate:.1e}") / points.scale - decay.at(step) for step in (-1, 0, 1))
    is_round = any(abs(gap) <= start.uncertainty + 1e-9 < 1e-3 * start.value for gap in near)
    misses_little = decay.at(points.first) > (1 - MAX_MISSED) * start.value
    return points.first <= 1.5 * points.spacing and (is_round or misses_little)


def _with_peak_at_decay_start(
    points: FitData, peak_start: int, decay: Decay, start: Estimate, on_ramp: bool
) -> Segment:
    """A segment whose decay shows the step `start` at which it left the peak.

    `on_ramp` says whether the highest point belongs to the warm-up.
    """
    peak = decay.estimate_at(start.value - start.uncertainty)
    rising = points[: peak_start + on_ramp]
    on_plateau = not on_ramp and points.steps[peak_start] < start.value
    if on_plateau or (not on_ramp and abs(points.steps[peak_start] - start.value) < 1e-3):
        peak = Estimate(
            float(points.rel_rates[peak_start]),
            max(float(points.rounding[peak_start]), min(peak.uncertainty, 1e-4)),
        )
    ramp = None
    if len(rising):
        ramp = fit_ramp(rising, decay.at, points.steps[len(rising)], (start.value, peak.value))
        # timm's cosine starts at step 0, and its ramp joins it on the way down.
        if ramp.end_step is not None and ramp.end_step > start.value + start.uncertainty + 2 * points.stair:
            return _with_peak_at_crossing(points, ramp, decay, len(rising))
    plateau = (points.steps[peak_start] if on_plateau else start.value, start.value)
    return Segment(points, decay.form, ramp, peak, decay, plateau)
