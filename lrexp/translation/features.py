"""The numbers that a schedule's keys are written from, and a first estimate of them from a checked log."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

import numpy as np

from lrexp.analysis.fitting.fit import Fit
from lrexp.analysis.fitting.piecewise import PiecewiseFit
from lrexp.analysis.landmarks import Landmarks
from lrexp.curves.shapes import SHAPES
from lrexp.trace import Floats, Steps

# A longer list of drops, or of phases, is no use on a command line.
MAX_LISTED = 24
# A rate that changes more often than this, and only at multiples of some number of steps, moves by epochs.
MIN_STAIRS = 12
# The shapes whose decay ends at a floor
FLOORED = ("cosine", "linear", "wsd", "polynomial", "onecycle", "restarts")


@dataclass(frozen=True)
class Phase:
    """One rise, hold or fall of a curve."""

    steps: int
    # The share of the peak at which it ends. None for a hold.
    to: float | None
    shape: str = "linear"


@dataclass(frozen=True)
class Features:
    """A curve in numbers that every system understands. Rates are absolute, and positions are steps.

    Each kind of schedule uses only some of them.
    """

    steps: int
    steps_per_epoch: int | None
    # Whether the rate changes only between epochs
    staircase: bool
    peak: float
    # The rate of the first step, and that at which the decay ends
    start: float
    floor: float
    # The steps at which the warm-up reaches the peak, the decay leaves it, and the decay reaches the floor
    warmup: int
    decay_from: int
    end: int
    # Of a polynomial, and of an inverse square root
    power: float
    timescale: int
    # How often a cosine goes from one extreme to the other
    half_waves: float
    # Of restarts: their number, the first one's length, and the factor of each next length and next peak
    cycles: float
    cycle: int
    cycle_mul: float
    cycle_decay: float
    # Of a rate that falls in drops: their steps, or the steps between them, and each one's factor
    drops: tuple[int, ...]
    every: int
    gamma: float
    # The whole curve, if it has few turns: the share of the peak at which it starts, and its phases
    first_share: float
    phases: tuple[Phase, ...]

    @property
    def start_ratio(self) -> float:
        return tidy(self.start / self.peak)

    @property
    def floor_ratio(self) -> float:
        return tidy(self.floor / self.peak)


def tidy(number: float) -> float:
    """The number without the last digits that a division leaves: 0.1 for 0.09999999999999999."""
    return float(f"{number:.14g}")


def estimate(
    marks: Landmarks, steps: int, per_epoch: int | None, fit: Fit | None, piecewise: PiecewiseFit | None
) -> Features:
    """The features of a run of `steps` updates, from its rows and from what `check` has fitted to them."""
    features = _from_rows(marks, steps, per_epoch)
    if fit is None or piecewise is None:
        return features
    if not marks.whole:
        features = _between_rows(features, marks, fit)
    if fit.shape in FLOORED and fit.floor is not None:
        features = replace(features, floor=fit.floor)
    elif fit.shape == "exponential":
        features = _exponential(features, marks)
    elif fit.shape == "inverse_sqrt":
        features = _inverse_sqrt(features, fit)
    return _restarts(features, piecewise) if fit.shape == "restarts" and not marks.whole else features


def _from_rows(marks: Landmarks, steps: int, per_epoch: int | None) -> Features:
    """The features that the rows show by themselves, which is all of them if there is one for every step."""
    at, rates, peak = marks.steps, marks.rates, marks.peak
    top = int(rates.argmax())
    moves = np.diff(rates)
    changes, falls = np.flatnonzero(moves) + 1, np.flatnonzero(moves < 0) + 1
    falls, rises = falls[falls > top], top + np.flatnonzero(moves[top:] > 0) + 1
    restarts = rises[moves[rises - 1] > 0.05 * peak] if len(rises) < len(falls) / 2 else rises[:0]
    warmup = int(at[top]) if top else 0
    stair = int(np.gcd.reduce(at[changes])) if marks.dense and len(changes) > MIN_STAIRS else 1
    per_epoch = per_epoch or (stair if stair > 1 else None)
    staircase = bool(per_epoch and per_epoch > 1 and len(changes) and not (at[changes] % per_epoch).any())
    # Rounding holds a rate too, but about as long as the one before it.
    held = per_epoch if staircase and per_epoch else 1
    held = 3 * int(at[changes[-1]] - at[changes[-2]]) if len(changes) > 1 and not marks.whole else held
    levels_out = len(falls) and at[-1] - at[changes[-1]] >= held
    edges = [warmup, *at[restarts].tolist(), steps]
    cycle = max(edges[1] - edges[0], 1)
    early = top + (len(at) - top) // 8
    square = min(float(rates[early]) / peak, 1 - 1e-9) ** 2
    timescale = (int(at[early]) - warmup) * square / (1 - square) or warmup
    # Each drop lies after one row, and at or before the next.
    after, by, counts = at[falls - 1], at[falls], np.arange(1, len(falls) + 1)
    first_share, phases = _phases(marks, steps)
    return Features(
        steps=steps,
        steps_per_epoch=per_epoch,
        staircase=staircase,
        peak=peak,
        start=float(rates[0]) if at[0] == 0 and warmup else 0.0,
        floor=float(rates[top:].min()),
        warmup=warmup,
        decay_from=max(int(after[0]) if len(falls) else int(at[-1]), warmup),
        end=int(at[changes[-1]]) if levels_out else steps,
        power=1.0,
        timescale=min(max(round(timescale), 1), 1000 * steps),
        half_waves=2.0 if len(rises) and not len(restarts) else 1.0,
        cycles=max((steps - warmup) / cycle, 1.0),
        cycle=cycle,
        cycle_mul=max((edges[2] - edges[1]) / cycle, 1.0) if len(edges) > 2 else 1.0,
        cycle_decay=min(float(rates[restarts[0]]) / peak, 1.0) if len(restarts) else 1.0,
        drops=tuple(map(_roundest, after, by)) if len(falls) <= MAX_LISTED else (),
        every=max(_roundest(np.max(after / counts), np.min(by / counts)), 1) if len(falls) else steps,
        gamma=float(np.sort(rates[falls] / rates[falls - 1])[(len(falls) - 1) // 2]) if len(falls) else 1.0,
        first_share=first_share,
        phases=phases,
    )


def _between_rows(features: Features, marks: Landmarks, fit: Fit) -> Features:
    """The features with what only a fitted curve shows of a log that is sparse or unfinished."""
    ramp, decay, points = fit.segment.ramp, fit.segment.decay, fit.segment.points
    warmup = features.warmup if fit.warmup is None else fit.warmup
    # Where the log begins after the warm-up, a cosine still shows where it started.
    if fit.warmup is None and fit.shape != "wsd" and decay is not None and decay.start is not None:
        warmup = max(round(decay.start.value), 0)
    start = features.start
    if marks.steps[0] and ramp is not None:
        start = max(ramp.start_rate or 0.0, 0.0) * points.scale
    features = replace(
        features,
        peak=fit.peak or features.peak,
        start=start,
        warmup=warmup,
        decay_from=max(warmup if fit.decay_start is None else fit.decay_start, warmup),
    )
    if decay is not None and fit.shape in FLOORED:
        power = float(decay.match.curve["power"]) if decay.form == "polynomial" else 1.0
        features = replace(features, end=fit.decay_end or features.steps, power=power)
    if (stair := round(points.stair)) > 1 and fit.shape != "step":
        features = replace(features, staircase=True, steps_per_epoch=stair)
    return features


def _exponential(features: Features, marks: Landmarks) -> Features:
    """The features with the floor that the decay's pace leads to."""
    # The last row that is clear of both the floor and the rounding
    clear = np.flatnonzero((marks.rates > 10 * marks.rounding) & (marks.rates > marks.rates[-1]))
    if not len(clear) or marks.steps[clear[-1]] <= features.warmup:
        return features
    pace = math.log(marks.rates[clear[-1]] / features.peak) / (marks.steps[clear[-1]] - features.warmup)
    if features.end < features.steps and features.floor and pace < 0:
        return replace(features, end=features.warmup + round(math.log(features.floor_ratio) / pace))
    floor = features.peak * math.exp(min(pace, 0) * (features.steps - features.warmup))
    return replace(features, floor=floor, end=features.steps)


def _inverse_sqrt(features: Features, fit: Fit) -> Features:
    """The features with the fitted timescale."""
    segment = fit.segment
    if segment.ramp is None and segment.plateau and segment.plateau[1] > 1:
        # As T5 holds its peak in place of a warm-up
        features = replace(features, warmup=round(segment.plateau[1]), start=features.peak)
    if segment.decay is None or segment.decay.form != "inverse_sqrt":
        return features
    return replace(features, timescale=max(round(features.warmup - segment.decay.match.curve["start"]), 1))


def _restarts(features: Features, piecewise: PiecewiseFit) -> Features:
    """The features with the cycles of the fitted cosines, which show where they end between two rows."""
    restarts = list(takewhile(lambda each: each.kind == "restart", piecewise.breakpoints))
    first, last = piecewise.first.decay, piecewise.last.decay
    first_end = first.end.value if first is not None and first.form == "cosine" else restarts[0].step
    cycle = max(round(first_end) - features.warmup, 1)
    if len(restarts) > 1:
        second_end = float(restarts[1].step)
    else:
        second_end = last.end.value if last is not None and last.form == "cosine" else first_end + cycle
    growth = max((second_end - first_end) / cycle, 1.0)
    return replace(
        features,
        end=features.steps,
        cycle=cycle,
        cycles=max((features.steps - features.warmup) / cycle, 1.0),
        # A restart's step is uncertain, and the factor is most often round.
        cycle_mul=round(growth * 2) / 2,
        cycle_decay=min(restarts[0].after / features.peak, 1.0),
    )


def _roundest(after: float, by: float) -> int:
    """The whole number in (after, by] that ends in the most zeros, or else `by`, rounded down."""
    multiples = (int(by // unit * unit) for power in range(8, -1, -1) for unit in (5 * 10**power, 10**power))
    return next((each for each in multiples if each > after), int(by))


def _phases(marks: Landmarks, steps: int) -> tuple[float, tuple[Phase, ...]]:
    """The first share of the peak, and each rise, hold and fall. None if they are many, or start late."""
    at, shares = marks.steps, marks.rel_rates
    directions = np.sign(np.diff(shares))
    turns = np.flatnonzero(np.diff(directions)) + 1
    if len(turns) > MAX_LISTED or len(at) < 2 or at[0] > at[1] - at[0]:
        return 0.0, ()
    first_share = np.clip(shares[0] - (shares[1] - shares[0]) / (at[1] - at[0]) * at[0], 0, 1)
    phases = []
    for first, last in pairwise([0, *turns.tolist(), len(at) - 1]):
        length, rows = int(at[last] - (at[first] if first else 0)), slice(first, last + 1)
        moves = (tidy(shares[last]), _nearest_shape(at[rows], shares[rows])) if directions[first] else (None,)
        phases.append(Phase(length, *moves))
    # The last rate holds to the end of the run.
    moving = phases if directions[-1] else phases[:-1]
    return tidy(first_share), (*moving, Phase(steps - sum(phase.steps for phase in moving), None))


def _nearest_shape(steps: Steps, rates: Floats) -> str:
    """The shape that is nearest to one rise or fall."""
    every = max(len(steps) // 50, 1)
    progress = ((steps - steps[0]) / (steps[-1] - steps[0]))[::every]
    heights = ((rates - rates[-1]) / (rates[0] - rates[-1]))[::every]
    return min(SHAPES, key=lambda name: round(np.abs(list(map(SHAPES[name], progress)) - heights).max(), 9))
