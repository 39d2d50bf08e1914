"""Names the schedule that explains a trace, and gives its peak, warm-up, length and floor."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lrexp.analysis.fitting.data import FitData
from lrexp.analysis.fitting.decay import Decay
from lrexp.analysis.fitting.least_squares import Estimate
from lrexp.analysis.fitting.matching import ROUGH_TOLERANCE
from lrexp.analysis.fitting.piecewise import PiecewiseFit, fit_segments
from lrexp.analysis.fitting.ramp import Ramp
from lrexp.analysis.fitting.segment import Segment
from lrexp.trace import Trace

# The schedules that can be named
SHAPES = (
    "constant", "linear", "cosine", "wsd", "onecycle", "restarts", "polynomial", "inverse_sqrt", "step",
    "exponential",
)  # fmt: skip
# A field is reported only if its uncertainty is below this share of the peak, or of the run.
MAX_UNCERTAINTY = 0.02
# A straight one-cycle starts from at least this share of its peak. A lower start only avoids a rate of 0.
MIN_CYCLE_START = 0.005


@dataclass(frozen=True)
class Fit:
    """The schedule that a log shows. After a fault, it describes the rates before the fault.

    A field is None where the points do not determine it.
    """

    # One of `SHAPES`
    shape: str
    # The highest learning rate
    peak: float | None
    # The steps of the warm-up, and of the whole run
    warmup: int | None
    total: int | None
    # The learning rate at which the decay ends
    floor: float | None
    # The log's first segment, from which the other fields come
    segment: Segment = field(repr=False)
    # The steps at which the decay starts and ends
    decay_start: int | None = field(default=None, repr=False)
    decay_end: int | None = field(default=None, repr=False)

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("shape", "peak", "warmup", "total", "floor")}


def fit_piecewise(trace: Trace) -> PiecewiseFit | None:
    """The segments and breakpoints of the first parameter group. None if it has no rate above 0."""
    points = FitData.of(trace)
    return None if points is None else fit_segments(points, trace.length)


def identify_schedule(piecewise: PiecewiseFit, length: int | None, steps_done: int) -> Fit | None:
    """The schedule that a piecewise fit shows, or None if it is none of `SHAPES`.

    `length` is the run's stated length, if it has one, and `steps_done` is the steps that it is known to have
    made.
    """
    kinds = [each.kind for each in piecewise.breakpoints]
    if "unexplained" in kinds and kinds[0] in ("unexplained", "restart"):
        return None
    if kinds[:1] != ["restart"]:
        return _identify_segment(piecewise.first, length, steps_done, whole_run=not piecewise.breakpoints)
    first = _identify_segment(piecewise.first, None, round(piecewise.first.points.last) + 1, whole_run=False)
    last = piecewise.last.decay
    total = length
    if (
        total is None
        and last is not None
        and last.end.value <= steps_done + piecewise.last.points.spacing + last.end.uncertainty
    ):
        total = (
            max(round(last.end.value), steps_done)
            if last.end.uncertainty < MAX_UNCERTAINTY * steps_done
            else None
        )
    if first is None:
        return Fit("restarts", None, None, total, None, piecewise.first)
    return replace(first, shape="restarts", total=total)


def _identify_segment(segment: Segment, length: int | None, steps_done: int, whole_run: bool) -> Fit | None:
    """The schedule of one segment. `whole_run` says that no other segment follows it."""
    ramp, decay, points = segment.ramp, segment.decay, segment.points
    if segment.kind is None:
        return None
    if segment.kind == "rising":
        # A warm-up alone names the schedule only if it is a cosine, which only one-cycle has.
        match = ramp.match if ramp is not None and ramp.form == "cosine" else None
        # Until it levels out, a rough cosine could be any parabola.
        is_onecycle = (
            match is not None
            and len(points) > 5
            and points.rel_rates[0] < 0.95
            and (not match.lag or match.curve["end"] < 1.5 * points.last)
        )
        return Fit("onecycle", None, None, length, None, segment) if is_onecycle else None
    warmup = _warmup(segment)
    peak = _peak(segment)
    end, floor = (
        (None, None)
        if decay is None
        else _end_and_floor(segment, decay, length if whole_run else None, steps_done)
    )
    if segment.kind == "step" and length is not None and steps_done >= length:
        floor = _simplest_rate(Estimate(points.rel_rates[-1], points.rounding[-1]), 1, points.scale)
    # A cycle with a cosine ramp reaches its floor on its last step.
    ends_on_last_step = ramp is not None and ramp.form == "cosine"
    total = length or (None if end is None else max(end + ends_on_last_step, steps_done))
    if (
        length is None
        and points.spacing > 1
        and end == points.last == steps_done - 1
        and not ends_on_last_step
    ):
        total = end  # a last row after the last update
    run_steps = total or (
        steps_done if decay is None else min(max(decay.end.value, steps_done), 100 * steps_done)
    )
    shape = _shape(segment, warmup, run_steps)
    if shape is None:
        return None
    decay_start = round(segment.plateau[1]) if shape == "wsd" and segment.plateau and decay else warmup
    return Fit(shape, peak, warmup, total, floor, segment, decay_start, end)


def _peak(segment: Segment) -> float | None:
    """The absolute peak, or None if the points do not determine it."""
    points = segment.points
    highest = float(points.rel_rates.max())
    as_logged = float(f"{highest * points.scale:.12g}")
    peak = None if segment.peak is None else _simplest_rate(segment.peak, segment.peak.value, points.scale)
    if peak is None:
        # However coarsely it is printed, a rate that is held was most likely set to that.
        return as_logged if segment.kind in ("constant", "step") and segment.peak is not None else None
    # A ramp may overshoot the decay that it joins.
    return as_logged if peak / points.scale < highest - points.rounding.max() - ROUGH_TOLERANCE else peak


def _warmup(segment: Segment) -> int | None:
    """The steps of the warm-up, or None if the points do not determine them."""
    ramp, plateau, points = segment.ramp, segment.plateau, segment.points
    if ramp is None:
        return 0 if points.first == 0 else None
    start = None if segment.decay is None else segment.decay.start
    # If the decay follows the ramp at once, its fitted start is the better estimate of where they meet.
    if plateau is not None and (start is None or start.uncertainty < 1 + points.step_error):
        gap = plateau[1] - (plateau[0] if ramp.end_step is None else ramp.end_step)
        if abs(gap) < 1.5 * points.stair:
            return round(plateau[1])
    return None if ramp.end_step is None else round(ramp.end_step)


def _plateau_steps(segment: Segment, warmup: int | None, run_steps: float) -> float:
    """A lower bound on the number of steps for which the peak is held."""
    if segment.plateau is None:
        return 0
    first, last = segment.plateau
    steps = last - (first if warmup is None else warmup)
    if first == 0 and steps < min(10, run_steps / 10):  # the updates that fp16 skips at the start
        return 0
    if segment.decay is None or segment.decay.start is None:
        return steps
    # Where no point is on the plateau, skipped updates could explain a short one.
    return steps - segment.decay.start.uncertainty - (10 if first == last else 0)


def _shape(segment: Segment, warmup: int | None, run_steps: float) -> str | None:
    """The segment's name among `SHAPES`, if it has one."""
    kind, ramp = segment.kind, segment.ramp
    if kind in ("constant", "step", "inverse_sqrt"):
        return kind
    long_plateau = max(2 * segment.points.stair, run_steps / 50) + 1e-6
    if _plateau_steps(segment, warmup, run_steps) > long_plateau or (kind == "sqrt" and not ramp):
        return "wsd"
    if ramp is not None and _is_one_cycle(segment, ramp, warmup or 0, run_steps):
        return "onecycle"
    return kind if kind in SHAPES else None


def _is_one_cycle(segment: Segment, ramp: Ramp, warmup: int, run_steps: float) -> bool:
    """Whether the rate rises as it falls: along a whole half cosine, or along a long line from above 0."""
    if ramp.form == "cosine":
        # A parabola, as in YOLOX, matches the first part of a cosine. But it is only a quarter up halfway.
        points = segment.points
        peak_step = points.steps[points.rel_rates.argmax()]
        halfway = np.interp(peak_step / 2, points.steps, points.rel_rates)
        return segment.kind in ("linear", "cosine") and bool(halfway > 0.42)
    return segment.kind == "linear" and (ramp.start_rate or 0) > MIN_CYCLE_START and warmup > run_steps / 5


def _end_and_floor(
    segment: Segment, decay: Decay, length: int | None, steps_done: int
) -> tuple[int | None, float | None]:
    """The step at which the decay ends, and the absolute rate there. Each is None if it is uncertain."""
    points, end = segment.points, decay.end
    reached_floor = (
        len(points.level_starts) < len(points) and points.directions[-1] == 0 and end.value < points.last
    )
    if reached_floor or decay.has_floor:
        floor = Estimate(points.rel_rates[-1], points.rounding[-1]) if reached_floor else decay.floor
        certain = end.uncertainty < max(MAX_UNCERTAINTY * end.value, 1 + points.step_error)
        return round(end.value) if certain else None, _simplest_rate(floor, 1, points.scale)
    if decay.form not in ("linear", "sqrt"):
        return None, None
    # A line does not show where it will stop, so the run's length or the log's end has to show that.
    if length is None:
        return _line_end_from_log(segment, decay, steps_done)
    return _line_end_from_length(segment, decay, length)


def _line_end_from_length(segment: Segment, decay: Decay, length: int) -> tuple[int, float | None]:
    """The end and the floor of a linear or square-root decay, in a run of known length."""
    points, end = segment.points, decay.end
    lag = 0 if points.spacing == 1 and points.directions.all() else min(20, length / 10)
    if end.value < length - 1 or (end.is_integer and end.value <= length + lag + end.uncertainty):
        return min(round(end.value), length), 0.0
    # Some schedules reach the floor on their last step and some after it. Take the rate with fewer digits.
    floors = {
        step: _rate_after_skips(segment, decay, step) for step in (length, length - 1) if step < end.value
    }
    step = min(floors, key=lambda step: len(f"{floors[step] or math.pi:.12e}".partition("e")[0].rstrip("0")))
    return step, floors[step]


def _line_end_from_log(segment: Segment, decay: Decay, steps_done: int) -> tuple[int | None, float | None]:
    """The end and the floor of such a decay in a run of unknown length, if it ends near the log's end."""
    points, end = segment.points, decay.end
    log_end = points.last + points.spacing
    # DeepSpeed's cycle ends where it began.
    start_rate = (
        segment.ramp.start_rate
        if segment.ramp is not None and (segment.ramp.end_step or 0) > steps_done / 5
        else None
    )
    if (
        start_rate
        and decay.form == "linear"
        and points.rel_rates[-1] >= start_rate - 1e-9
        and start_rate >= decay.after_skips(log_end) - 1e-9 > 0
    ):
        back_at_start = end.value - (end.value - points.last) * start_rate / points.rel_rates[-1]
        return round(back_at_start), _simplest_rate(Estimate(start_rate, 1e-9), 1, points.scale)
    if end.value > log_end + min(2 + points.spacing / 4, points.last / 15) + end.uncertainty:
        return None, None
    if end.is_integer:
        return round(end.value), 0.0
    return (None, None) if points.spacing > 1 else _line_end_from_length(segment, decay, steps_done)


def _rate_after_skips(segment: Segment, decay: Decay, step: int) -> float | None:
    """The decay's absolute rate at a step near its end, or None if it is too uncertain."""
    return _simplest_rate(
        Estimate(decay.after_skips(step), decay.estimate_at(step).uncertainty), 1, segment.points.scale
    )


def _simplest_rate(estimate: Estimate, reference: float, scale: float) -> float | None:
    """A relative rate as an absolute one, with the fewest digits that its uncertainty allows.

    None if the uncertainty is over `MAX_UNCERTAINTY` times `reference`, which is a relative rate too.
    """
    uncertainty = max(estimate.uncertainty, 1e-8 * estimate.value, 1e-11) * scale
    if uncertainty > MAX_UNCERTAINTY * reference * scale:
        return None
    rate = float(estimate.value * scale)
    shorter = (0.0, *(float(f"{rate:.{digits}e}") for digits in range(17)))
    return next(each for each in shorter if abs(each - rate) <= uncertainty)
