"""A least-squares search for the features with which one kind of schedule comes nearest to a trace."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lrexp.analysis.causes import TOLERANCE
from lrexp.analysis.landmarks import Landmarks
from lrexp.errors import InputError
from lrexp.trace import Floats, Steps
from lrexp.translation.features import Features, tidy

# A gap below this share of the peak is the error of floating point.
EXACT = 1e-12
# Simpler numbers, or a simpler schedule, win unless the others are this many times nearer.
WORTHWHILE = 1.05
# The same for the trace's own warm-up and corners, which people expect to find in a translation
WORTH_MOVING = 1.25
MAX_ITERATIONS = 25
# The features that are searched, with their bounds. Those of a rate are shares of the peak.
RATES = {"peak": (0.1, 10.0), "start": (0.0, 1.0), "floor": (0.0, 1.0)}
FACTORS = {
    "power": (0.05, 20.0),
    "half_waves": (0.01, 100.0),
    "cycles": (1.0, 1000.0),
    "cycle_mul": (1.0, 10.0),
    "cycle_decay": (0.01, 1.0),
    "gamma": (0.0, 1.0),
}
POSITIONS = {"warmup": 0, "decay_from": 0, "end": 1, "timescale": 1, "cycle": 1, "every": 1}

# The rates that a schedule has at the given steps. It raises an `InputError` for features that it refuses.
Model = Callable[[Features, list[int]], Floats]


class Search:
    """A least-squares search for one model, on a sample of the trace's rows."""

    def __init__(self, model: Model, marks: Landmarks, first: Features) -> None:
        self._model, self._first = model, first
        rows = _sample(marks, first)
        self._marks = marks.select(rows)
        # Each row stands for those around it.
        self._weights = np.sqrt(np.gradient([rows[0] - 1, *rows, rows[-1] + 1])[1:-1] / len(marks.steps))
        self._steps: list[int] = self._marks.steps.tolist()
        self._rounding = float(self._marks.rounding.max()) / first.peak
        self._tolerance = TOLERANCE / 10 if self._rounding else EXACT
        self._seen: dict[Features, Floats] = {}

    def distance(self, features: Features) -> float:
        """The root mean square of the gaps plus a tenth of the widest, as a share of the peak."""
        gaps = np.abs(self._gaps(features)) / self._weights - self._marks.rounding / self._first.peak
        gaps = np.maximum(gaps, 0)
        return float(np.linalg.norm(gaps * self._weights) + gaps.max() / 10)

    def matches(self, features: Features) -> bool:
        """True if no gap is left in the sample, beyond the trace's rounding."""
        return self.distance(features) <= self._tolerance

    def is_close(self, features: Features) -> bool:
        """True if they match, or may once their numbers are rounded."""
        return self.distance(features) <= max(self._tolerance, self._rounding)

    def fitted(self, features: Features, names: Sequence[str], settle: bool = False) -> Features:
        """The features with these of them fitted. `settle` also tries each position's two neighbours."""
        if self.matches(features):
            return features
        best = self._descend(features, names)
        smooth = [name for name in names if name not in POSITIONS]
        for _ in range(MAX_ITERATIONS if settle else 0):
            if self.matches(best):
                break
            moved = (self._descend(each, smooth, 4) for each in self._neighbours(best, names))
            nearest = min(moved, key=self._cost, default=best)
            if not self._cost(nearest) < 0.98 * self._cost(best):
                break
            best = self._descend(nearest, names)
        return best

    def simplified(self, features: Features, names: Sequence[str]) -> Features:
        """The features with each number as short as it can be without moving the curve noticeably."""
        close = self.is_close(features)
        smooth = [name for name in names if name not in POSITIONS]
        for name in names:
            value = getattr(features, name)
            slack = 1 if close else WORTH_MOVING if name in POSITIONS else WORTHWHILE
            allowed = max(self.distance(features) * slack, self._tolerance / 4)
            if name in POSITIONS:
                options = [getattr(self._first, name)]
            else:
                smooth.remove(name)
                # Most systems take the first rate as a share of the peak.
                shares = _shortened(value / features.peak, 3) if name == "start" else []
                options = [0.0] * (name != "peak") + [tidy(share * features.peak) for share in shares]
                options += _shortened(value, 15)
            for option in dict.fromkeys(options):
                tried = self._with(features, {name: option})
                # Within a log's rounding, the other numbers can make up for this one.
                if self.distance(tried) > allowed and close and self._rounding:
                    tried = self._descend(tried, smooth, 4)
                if self.distance(tried) <= allowed:
                    features = tried
                    break
        return features

    def _gaps(self, features: Features) -> Floats:
        """The gap at each row of the sample, as a share of the peak, times the row's weight."""
        if features not in self._seen:
            try:
                rates = self._model(features, self._steps)
            except InputError:
                rates = np.full(len(self._steps), math.inf)
            self._seen[features] = self._weights * (rates - self._marks.rates) / self._first.peak
        return self._seen[features]

    def _cost(self, features: Features) -> float:
        return float(np.sum(self._gaps(features) ** 2))

    def _scale(self, name: str) -> float:
        return self._first.peak if name in RATES else 1.0

    def _with(self, features: Features, values: dict[str, float]) -> Features:
        """The features with these values, rounded and within their bounds."""
        changed: dict[str, Any] = {}
        for name, value in values.items():
            if name in POSITIONS:
                changed[name] = min(max(round(value), POSITIONS[name]), 1000 * features.steps + 10_000)
            else:
                low, high = (bound * self._scale(name) for bound in (RATES | FACTORS)[name])
                changed[name] = float(min(max(value, low), high))
        return replace(features, **changed)

    def _neighbours(self, features: Features, names: Sequence[str]) -> Iterator[Features]:
        for name in filter(POSITIONS.__contains__, names):
            for sign in (1, -1):
                if (moved := self._nudged(features, name, sign)) is not None:
                    yield moved

    def _nudged(self, features: Features, name: str, sign: int) -> Features | None:
        """The features with one of them moved just enough to change the rates. None if it cannot move."""
        sizes = (1, features.steps_per_epoch or 1) if name in POSITIONS else (1e-7 * self._scale(name),)
        for size in sizes:
            moved = self._with(features, {name: getattr(features, name) + sign * size})
            if math.isfinite(self._cost(moved)) and (self._gaps(moved) != self._gaps(features)).any():
                return moved
        return None

    def _descend(
        self, features: Features, names: Sequence[str], iterations: int = MAX_ITERATIONS
    ) -> Features:
        """Gauss-Newton steps. scipy's solvers have no whole numbers, and cannot step round a refusal."""
        for _ in range(iterations):
            cost = self._cost(features)
            if not EXACT**2 / 1e4 < cost < math.inf:
                break
            tried = (self._with(features, values) for values in self._steps_downhill(features, names))
            better = next((each for each in tried if self._cost(each) < cost), features)
            features = better
            if self._cost(better) > 0.99 * cost:
                break
        return features

    def _steps_downhill(self, features: Features, names: Sequence[str]) -> Iterator[dict[str, float]]:
        """The values that a linear model of the gaps suggests, and then those part of the way there."""
        gaps, columns, sizes = self._gaps(features), {}, {}
        for name in names:
            up, down = self._nudged(features, name, 1), None
            moved = up or (down := self._nudged(features, name, -1))
            if moved is None:
                continue
            change = self._gaps(moved) - gaps
            # At a bound, and pressed against it
            if change @ gaps > 0 and (down or self._with(features, {name: -1.0}) == features):
                continue
            norm = float(np.linalg.norm(change))
            if norm > 0:
                columns[name] = change / norm
                sizes[name] = (getattr(moved, name) - getattr(features, name)) / norm
        if columns:
            solution = np.linalg.lstsq(np.stack(list(columns.values()), axis=1), -gaps, rcond=1e-6)[0]
            for share in (1, 1 / 2, 1 / 4, 1 / 16):
                yield {
                    name: getattr(features, name) + share * amount * sizes[name]
                    for name, amount in zip(columns, solution, strict=True)
                }


def _shortened(number: float, digits: int) -> list[float]:
    """The number with one significant digit, with two, and so on."""
    return [float(f"{number:.{each}e}") for each in range(digits)]


def _sample(marks: Landmarks, features: Features) -> Steps:
    """Some rows from all over the trace, some of the warm-up, and those around each corner of the curve."""
    count = len(marks.steps)
    corners = [0, features.warmup, features.decay_from, features.end, features.warmup + features.cycle]
    places = np.searchsorted(marks.steps, [*corners, *features.drops, *np.linspace(0, features.warmup, 5)])
    around = (places[:, None] + np.arange(-1, 2)).ravel()
    return np.unique(np.clip([*np.linspace(0, count - 1, 100).astype(int), *around], 0, count - 1))
