"""Chooses the next jobs of `lr=auto` for one family: the settings that differ only in their peak.

The choice depends only on the results so far. So the same seed gives the same jobs, and a resumed search asks
for its finished jobs again, in their order.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lrexp.sweeps.no_learning import no_learning
from lrexp.sweeps.ranking import Ranking, nearly_equal
from lrexp.sweeps.settings import Setting

# Peaks are these numbers times a power of ten, about 1.5 times apart. A peak's index counts them from 1.0.
DIGITS = (1, 1.5, 2, 3, 5, 7)
# Steps between indices: about 4.6 times, and about 2.2 times
WIDE, NARROW = 4, 2
# The indices of 1e-9 and 1e3
LOWEST, HIGHEST = -54, 18
# So many of a family's best peaks get another seed in each round.
CONTENDERS = 2
# Where nothing is learnt, the search widens until it has tried so many peaks.
PEAKS_WITHOUT_LEARNING = 6
# It also widens while the best loss is within this share of that of guessing.
CLEAR_GAIN = 0.02

# A family's settings by their peak's index, the best first
Tried = dict[int, Setting]


def peak_at(index: int) -> float:
    """The peak that has this index."""
    decade, place = divmod(index, len(DIGITS))
    return float(f"{DIGITS[place]}e{decade}")


def index_of(peak: float) -> int:
    """The index of the nearest peak that a search tries."""
    return round(math.log10(peak) * len(DIGITS))


class Trial(NamedTuple):
    """A job that the search asks for."""

    peak: float
    seed: int
    # What it is for: "bracket", "narrow" or "seeds", or "current" for a seed of the program as it is
    stage: str


class Wishes(NamedTuple):
    """The jobs that a family needs next, and those with which it would fill idle slots, in that order."""

    needed: list[Trial]
    spare: list[Trial]


@dataclass(frozen=True)
class PeakSearch:
    """The search for one family's best peak.

    Args:
        start: The peak to begin around.
        seeds: The seeds to draw on, in order.
        floor: The rate at which the schedule ends. Only peaks above it are tried.
        exact: Whether to try `start` itself, and not the nearest round number.
    """

    start: float
    seeds: Sequence[int]
    floor: float = 0.0
    exact: bool = False

    def first_trials(self, start_has_run: bool = False) -> Wishes:
        """The first round: the start, and a peak on either side of it."""
        middle = max(index_of(self.start), self._lowest + WIDE)
        tried = [index_of(self.start)] * start_has_run
        needed = self._new_peaks([middle - WIDE, middle, middle + WIDE], tried, "bracket")
        return Wishes(needed, self._new_peaks([middle + 2 * WIDE, middle - 2 * WIDE], tried, "bracket"))

    def next_trials(self, family: str, ranking: Ranking) -> Wishes:
        """Any later round. It needs nothing once its search has ended."""
        ranked = ranking.families[family]
        if all(job.result.status == "failed" for setting in ranked for job in setting.jobs):
            return Wishes([], [])
        tried = {index_of(setting.peak or 1): setting for setting in ranked}
        outward = _outward(tried, ranking)
        bracket = self._new_peaks(outward, tried, "bracket")
        narrow = self._new_peaks(_between(tried, NARROW), tried, "narrow")
        nearer = self._new_peaks(_between(tried, 1), tried, "narrow")
        scored = [setting for setting in ranked if setting.mean is not None]
        again = self.further_seeds(scored[:CONTENDERS], ranking)
        needed = bracket or narrow or _among_contenders(scored, again, nearer, ranking)
        # Half steps outward, and a double one only downward: far too high a peak can be lucky once.
        best = next(iter(tried))
        beyond = [each - NARROW if each > best else each + NARROW for each in outward]
        beyond += [each - WIDE for each in outward if each < best]
        spare = [
            *self._new_peaks(beyond if bracket else (), tried, "bracket"),
            *narrow,
            *again,
            *self.further_seeds(scored[CONTENDERS : CONTENDERS + 1], ranking),
            *self.further_seeds(scored[:CONTENDERS], ranking, skip=1),
            *nearer,
            *self._new_peaks((best + step for step in (-1, 1, -2, 2, -3, 3)), tried, "narrow"),
        ]
        return Wishes(needed, spare)

    def further_seeds(self, settings: Sequence[Setting], ranking: Ranking, skip: int = 0) -> list[Trial]:
        """The next seed of each setting, or a later one. None at all where seeds have given equal runs."""
        if any(setting.has_equal_runs for setting in ranking.settings):
            return []
        return [
            Trial(setting.peak or 1, self.seeds[len(setting.jobs) + skip], "seeds")
            for setting in settings
            if len(setting.jobs) + skip < len(self.seeds)
        ]

    @property
    def _lowest(self) -> int:
        """The index of the lowest peak that may be tried."""
        return next((index for index in range(LOWEST, HIGHEST) if peak_at(index) > self.floor), HIGHEST)

    def _new_peaks(self, indices: Iterable[int], tried: Iterable[int], stage: str) -> list[Trial]:
        """The untried peaks up to the highest. The lowest stands in for any that are below it."""
        lowest, known = self._lowest, set(tried)
        raised = dict.fromkeys(max(index, lowest) for index in indices)
        exact = {index_of(self.start): self.start} if self.exact and self.start > self.floor else {}
        return [
            Trial(exact.get(index, peak_at(index)), self.seeds[0], stage)
            for index in raised
            if index <= HIGHEST and index not in known
        ]


def _among_contenders(
    scored: Sequence[Setting], again: list[Trial], nearer: list[Trial], ranking: Ranking
) -> list[Trial]:
    """Another seed for the best peaks, or a peak next to the best if that has no close rival."""
    if not scored or ranking.is_behind(scored[0]):
        return []
    is_measured = ranking.noise is not None and len(scored[0].scores) > 1
    if nearer and is_measured and not any(map(ranking.is_good, scored[1:])):
        return nearer[:1]
    return again or nearer[:1]


def _outward(tried: Tried, ranking: Ranking) -> list[int]:
    """The indices to try beyond each end that is not yet worse than the best peak."""
    best, lowest, highest = next(iter(tried.values())), min(tried), max(tried)
    if best.mean is None:
        return [lowest - WIDE, lowest - 2 * WIDE]
    # Among peaks that learn nothing the best is chance, and far more often all are too high than too low.
    if len(tried) < PEAKS_WITHOUT_LEARNING and no_learning(best, ranking.metric, CLEAR_GAIN):
        return [lowest - WIDE, lowest - 2 * WIDE, *([] if tried[highest].mean is None else [highest + WIDE])]
    return [end + step for end, step in ((lowest, -WIDE), (highest, WIDE)) if nearly_equal(best, tried[end])]


def _between(tried: Tried, step: int) -> list[int]:
    """The indices halfway to the best peak's neighbours that are over `step` away, the better one first."""
    best = next(iter(tried))
    if tried[best].mean is None:
        return []
    below, above = (i for i in tried if i < best), (i for i in tried if i > best)
    neighbours = max(below, default=best), min(above, default=best)
    return [(best + index) // 2 for index in tried if index in neighbours and abs(index - best) > step]
