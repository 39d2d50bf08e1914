"""Ranks a sweep's settings, and tests which of them are within seed noise of the best.

It sees only the scores, so a grid, a search and a folder of logs are judged alike. A score is modelled as the
sum of the setting's own cost, an effect of the seed, and noise. The test is Tukey's studentized range: one
for each pair would almost always find a winner among 32 equal settings, because the best of many is lucky.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np

from lrexp.sweeps.metric import Metric
from lrexp.sweeps.settings import Setting
from lrexp.sweeps.studentized_range import critical_range

# The confidence level for all the comparisons of one sweep together
CONFIDENCE = 0.95
# A mean that is within this share of the best one is tied with it, however little the seeds vary.
TIE_TOLERANCE = 1e-3
# Added to an error rate before its logarithm is taken, so that a perfect score is not infinitely far ahead
ERROR_RATE_OFFSET = 0.01
# A good peak's cost is within so many deviations of the noise from that of its family's best.
GOOD_WITHIN = 2.0
# In the choice of a family's best peak, the others count with a Gaussian weight of this width in log(peak).
SMOOTHING_WIDTH = 0.8
# A far worse peak counts as only so many deviations of the noise worse. So a steep loss is hardly smoothed.
SMOOTHING_CAP = 6.0

# A setting's cost for each seed, on a scale where noise is about the same for all. Lower is better.
Costs = Mapping[object, float]


class Ranking:
    """The settings in order, with the noise between seeds and the tests that follow from it.

    Attributes:
        settings: All the settings, the best first and those without a mean last.
        families: Each family's settings, in the same order.
        noise: The standard deviation of one job's cost. None if too few seeds ran to measure it.
        is_paired: True if all ranked settings have a seed in common, so that seeds' effects can be taken out.
        is_adjusted: True if they also differ in their seeds. The order is then not that of the plain means.
    """

    def __init__(self, settings: Sequence[Setting], metric: Metric) -> None:
        self.metric = metric
        by_mean = sorted(settings, key=lambda setting: metric.cost(setting.mean))
        scored = [setting for setting in by_mean if setting.mean is not None]
        seeds = {frozenset(setting.scores) for setting in scored}
        self.is_paired = bool(seeds and frozenset.intersection(*seeds))
        self.is_adjusted = self.is_paired and len(seeds) > 1
        self._costs = dict(zip(scored, _as_costs(scored, metric), strict=True))
        self._own = dict(zip(scored, self._fit(scored)[0], strict=True))
        self._repeated = sorted((each for each in scored if len(each.scores) > 1), key=self._own.__getitem__)
        self._pool = self._noise_pool()
        _, squares, self._freedom = self._fit(self._pool)
        self.noise = math.sqrt(squares / self._freedom) if self._freedom > 0 else None
        self.settings = self._adjusted_order(by_mean) if self.is_adjusted else by_mean
        self.families = _by_family(self.settings)

    def is_tied(self, setting: Setting) -> bool:
        """True if the setting cannot be told from the best. If the noise is unknown, only a tiny gap is."""
        if self.noise is None:
            return nearly_equal(self.settings[0], setting)
        return not self.is_behind(setting)

    def is_behind(self, setting: Setting, seeds: int | None = None) -> bool:
        """True if the setting has no mean, or trails the best by more than the noise.

        Another family's best peak must trail by that much even at a peak between those that were tried.
        With `seeds`, it says whether the same gap would be enough, were it measured over so many.
        """
        best = self.settings[0]
        stands_for_family = setting is self.families[setting.family][0]
        allowance = self._gain_between_peaks(setting) if stands_for_family else 0.0
        return setting.mean is None or self.beats(best, setting, allowance, seeds)

    def beats(self, best: Setting, other: Setting, allowance: float = 0.0, seeds: int | None = None) -> bool:
        """True if `best` is ahead of `other` by more than the noise and the allowance. Both have a mean."""
        if self.noise is None or nearly_equal(best, other):
            return False
        counts, freedom = (len(best.scores), len(other.scores)), self._freedom
        if seeds is not None:
            counts, freedom = (seeds, seeds), freedom + len(self._pool) * max(seeds - counts[0], 0)
        # Paired, only the seeds that both have show the gap.
        variance = 1 / min(counts) if self.is_paired else (1 / counts[0] + 1 / counts[1]) / 2
        # The range is over the settings with a second seed, which are those that a search picked among.
        least = critical_range(CONFIDENCE, max(len(self._repeated), 2), freedom) * math.sqrt(variance)
        noise = self.noise
        if self.is_adjusted and other.family != best.family and other is self.families[other.family][0]:
            # These two may be noisier than the rest, and noise is what makes a lucky best among few seeds.
            if counts[0] < 2:
                return False
            _, squares, own_freedom = self._fit([best, other])
            noise = max(noise, math.sqrt(squares / max(own_freedom, 1)))
        return self._gap(other, best) - allowance > least * noise

    def is_good(self, setting: Setting) -> bool:
        """True if its peak is about as good as the best of its family."""
        best = self.families[setting.family][0]
        is_near = self._gap(setting, best) <= GOOD_WITHIN * (self.noise or 0)
        return (is_near and not self.beats(best, setting)) or nearly_equal(best, setting)

    def good_peaks(self, family: str) -> list[Setting]:
        """The family's best peak and the good ones next to it, the lowest first. Empty if none has a mean."""
        best = self.families[family][0]
        tried = sorted((each for each in self.families[family] if each.was_tried), key=lambda x: x.peak or 0)
        runs = (list(run) for good, run in groupby(tried, self.is_good) if good)
        return next((run for run in runs if best in run), [])

    def _noise_pool(self) -> list[Setting]:
        """The settings that the noise is measured on: the better half, in each family and overall.

        A rate that is too high is far noisier than a good one.
        """
        families = _by_family(self._repeated).values()
        better = {each for family in families for each in family[: max(math.ceil(len(family) / 2), 2)]}
        size = min(len(better), math.ceil(len(self._own) / 2))
        # Two settings with two seeds each say little about it.
        least = 2 if self._repeated and max(len(each.scores) for each in better) > 2 else 4
        return sorted(self._repeated, key=lambda each: each not in better)[: max(size, least)]

    def _adjusted_order(self, settings: Sequence[Setting]) -> list[Setting]:
        """Smoothing orders a family's peaks. Families are compared without it, each at its best peak."""
        costs = dict.fromkeys(settings, math.inf)
        for family in _by_family(list(self._own)).values():
            lowest = min(family, key=self._own.__getitem__)
            smoothed = {setting: self._smoothed_cost(setting, family) for setting in family}
            # Good neighbours do not make up for a gap that the seeds have shown.
            if self.beats(lowest, min(family, key=smoothed.__getitem__)):
                smoothed = {setting: self._own[setting] for setting in family}
            best = min(family, key=smoothed.__getitem__)
            costs |= {each: self._cautious_cost(best) + (smoothed[each] - smoothed[best]) for each in family}
        return sorted(settings, key=costs.__getitem__)

    def _smoothed_cost(self, setting: Setting, family: Sequence[Setting]) -> float:
        """The mean cost around its peak plus a standard error, so that luck among bad peaks does not win."""
        if not self.noise:
            return self._own[setting]
        distances = np.log([(each.peak or 1) / (setting.peak or 1) for each in family]) / SMOOTHING_WIDTH
        weights = np.exp(-(distances**2) / 2) * [len(each.scores) for each in family]
        gaps = [min(self._gap(each, setting), SMOOTHING_CAP * self.noise) for each in family]
        error = self.noise / math.sqrt(weights.sum())
        return self._own[setting] + float(np.average(gaps, weights=weights)) + error

    def _cautious_cost(self, setting: Setting) -> float:
        """Its own cost plus a standard error, so that one lucky seed does not beat several good ones."""
        return self._own[setting] + (self.noise or 0) / math.sqrt(len(setting.scores))

    def _gap(self, setting: Setting, best: Setting) -> float:
        """How much more the setting costs than `best`. Infinite if either has no mean."""
        if setting.mean is None or best.mean is None:
            return math.inf
        return self._own[setting] - self._own[best]

    def _gain_between_peaks(self, setting: Setting) -> float:
        """What an untried peak near this one might gain, by a parabola through it and its two neighbours."""
        scored = (each for each in self.families[setting.family] if each.mean is not None and each.peak)
        by_peak = sorted(scored, key=lambda each: each.peak or 0)
        if setting not in by_peak[1:-1]:
            return 0.0
        three = by_peak[by_peak.index(setting) - 1 :][:3]
        x = np.log([each.peak or 0 for each in three])
        parabola = np.polyfit(x - x[1], [self._gap(each, setting) for each in three], deg=2)
        return max(-float(np.polyval(parabola, np.linspace(x[0], x[-1]) - x[1]).min()), 0.0)

    def _fit(self, settings: Sequence[Setting]) -> tuple[list[float], float, int]:
        """Each setting's own cost by least squares, the residuals' sum of squares, and their freedom."""
        if not settings:
            return [], 0.0, 0
        table = [self._costs[setting] for setting in settings]
        cells = [(row, seed, cost) for row, costs in enumerate(table) for seed, cost in costs.items()]
        rows, seeds, costs = zip(*cells, strict=True)
        of_setting = np.equal.outer(rows, range(len(table))).astype(float)
        blocks = dict.fromkeys(seeds) if self.is_paired else ()
        of_seed = np.array([[seed == each for each in blocks] for seed in seeds], dtype=float)
        means = of_setting.T / of_setting.sum(axis=0)[:, None]
        # The seeds' effects are fitted to the differences within settings. Those that nothing shows are 0.
        design, within = (values - of_setting @ (means @ values) for values in (of_seed, np.array(costs)))
        effects, _, rank, _ = np.linalg.lstsq(design, within, rcond=1e-9)
        squares = float(np.sum((within - design @ effects) ** 2))
        return (means @ (costs - of_seed @ effects)).tolist(), squares, len(cells) - len(table) - int(rank)


def nearly_equal(best: Setting, other: Setting) -> bool:
    """True if the two means are tied, however little the seeds vary."""
    if best.mean is None or other.mean is None:
        return False
    return other.mean == best.mean or abs(other.mean - best.mean) < TIE_TOLERANCE * abs(best.mean)


def _as_costs(settings: Sequence[Setting], metric: Metric) -> list[Costs]:
    """Each setting's scores as costs. Noise grows with a loss and an error rate, so those are logarithms."""
    scores = [score for setting in settings for score in setting.scores.values()]
    positive = all(x > 0 for x in scores)
    perfect = metric.perfect if all(0 <= x <= metric.perfect for x in scores) else None

    def cost(score: float) -> float:
        if not metric.maximise:
            return math.log(score) if positive else score
        return math.log(1 - score / perfect + ERROR_RATE_OFFSET) if perfect else -score

    return [{seed: cost(score) for seed, score in setting.scores.items()} for setting in settings]


def _by_family(settings: Sequence[Setting]) -> dict[str, list[Setting]]:
    families = defaultdict(list)
    for setting in settings:
        families[setting.family].append(setting)
    return dict(families)
