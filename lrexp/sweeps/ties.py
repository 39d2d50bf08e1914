"""Which settings the seeds cannot tell from the best: Tukey's studentized range, blocked by seed.

A test for each pair would part 32 equal settings almost every time, because the best of many is lucky.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

CONFIDENCE = 0.95

# A setting's cost for each seed, on a scale where noise is about the same for all. Lower is better.
Costs = Mapping[object, float]


@cache
def _critical_range(settings: int, freedom: int) -> float:
    from scipy.stats import studentized_range  # takes a second to load

    return float(studentized_range.ppf(CONFIDENCE, settings, freedom))


def _noise(pool: Sequence[Costs], blocked: bool) -> tuple[float, int]:
    """The sum of squares that neither the setting nor the seed explains, and its degrees of freedom."""
    if blocked:
        table = np.array([[costs[seed] for seed in pool[0]] for costs in pool])
        rest = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
        return float(np.sum(rest**2)), (table.shape[0] - 1) * (table.shape[1] - 1)
    squares = sum(np.var(list(costs.values())) * len(costs) for costs in pool)
    return float(squares), sum(len(costs) - 1 for costs in pool)


def indistinguishable(ranked: Sequence[Costs]) -> list[bool] | None:
    """For each setting, whether it is within noise of the first. None where no setting has a second seed."""
    repeated = [costs for costs in ranked if len(costs) > 1]
    if not repeated:
        return None
    if len(ranked) == 1:
        return [True]
    blocked = all(costs.keys() == ranked[0].keys() for costs in ranked)
    # The worse half is left out: a rate that is too high is far noisier than a good one.
    # With two seeds, though, two settings would say next to nothing of the noise.
    pool = repeated[: max(math.ceil(len(repeated) / 2), 2 if len(repeated[0]) > 2 else 4)]
    squares, freedom = _noise(pool, blocked)
    spread = _critical_range(len(ranked), freedom) * math.sqrt(squares / freedom)
    means = [np.mean(list(costs.values())) for costs in ranked]
    return [
        bool(mean - means[0] <= spread * math.sqrt((1 / len(costs) + 1 / len(ranked[0])) / 2))
        for mean, costs in zip(means, ranked, strict=True)
    ]
