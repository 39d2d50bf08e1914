"""The search and the verdict on simulated losses, whose best peaks are known.

The logarithm of a loss is a parabola in that of the peak, three times as steep above the best peak as below
it, and noisier there too. Each schedule has a best peak of its own, between 3e-4 and 0.05.
"""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lrexp.store.records import JobSpec, Result
from lrexp.store.run_folder import RunFolder
from lrexp.store.sweep_folder import LaunchSpec
from lrexp.sweeps.metric import Metric
from lrexp.sweeps.rounds import SearchStart, rounds_of
from lrexp.sweeps.search import index_of
from lrexp.sweeps.sweep import JobRecord, Sweep
from lrexp.sweeps.verdict import judge

GRID = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3)
# The schedules, the noise of one job, and how much worse the schedule `b` is
CASES = [
    ("a", 0.1, 0),
    ("a", 0.01, 0),
    ("ab", 0.1, 0),
    ("ab", 0.003, 0),
    ("abcd", 0.02, 0),
    ("ab", 0.02, 0.1),
]
# The slots of each search. The grid has 3 seeds.
METHODS = {"1 slot": 1, "4 slots": 4, "grid": 0}
MOST_FALSE_WINNERS, MOST_TIME = 0.1, 1.25


class Simulation:
    """One sweep. The same job has the same loss in all simulations with that `repeat`."""

    def __init__(self, repeat: int, schedules: str, noise: float, gap: float) -> None:
        random = np.random.default_rng([repeat, len(schedules)])
        self.repeat, self.noise, self.gap = repeat, noise, gap
        self.best = {name: 10 ** random.uniform(-3.5, -1.3) for name in schedules}
        self.seed_effects = random.normal(0, noise, 100)
        launch = LaunchSpec("id", [], [], ["schedule"], trials=12)
        self.sweep = Sweep([], ["schedule", "lr", "seed"], Metric("val_loss", maximise=False), [launch])
        self.rounds: list[int] = []

    def excess(self, schedule: str, peak: float) -> float:
        """How far the logarithm of the true loss is above that at the schedule's best peak."""
        decades = math.log10(peak / self.best[schedule])
        return 0.15 * decades**2 * (3 if decades > 0 else 1)

    def run(self, jobs: Sequence[Sequence[str]]) -> None:
        self.rounds.append(len(jobs))
        for overrides in jobs:
            name, lr, number = (each.partition("=")[2] for each in overrides)
            peak, seed = float(lr), int(number)
            chance = np.random.default_rng([self.repeat, ord(name), index_of(peak) + 99, seed]).normal()
            chance *= self.noise * (1 + 3 * max(math.log10(peak / self.best[name]), 0) ** 2)
            log = self.excess(name, peak) + self.gap * (name == "b") + self.seed_effects[seed] + chance
            spec = JobSpec([], list(overrides), {"schedule": name}, {"lr": peak, "seed": seed}, "id")
            result = Result("done", 1, {"val_loss": 2 * math.exp(min(log, 3))})
            self.sweep.jobs.append(JobRecord(str(len(self.sweep.jobs)), RunFolder(Path()), spec, result, []))

    def outcome(self, slots: int) -> tuple[float, bool, float]:
        """The pick's excess loss, whether schedules were told apart, and the time over that of full slots."""
        if slots:
            starts = [SearchStart([f"schedule={name}"], 3e-3, range(100)) for name in self.best]
            for jobs in rounds_of(lambda: self.sweep, starts, slots, note=lambda line: None):
                self.run(jobs)
        else:
            cells = ((name, lr, seed) for name in self.best for lr in GRID for seed in range(3))
            self.run([[f"schedule={name}", f"lr={lr}", f"seed={seed}"] for name, lr, seed in cells])
        verdict, slots = judge(self.sweep), slots or 1
        assert verdict.best is not None and verdict.best.peak is not None
        parted = len({each.family for each in (verdict.best, *verdict.tied)}) < len(self.best)
        time = sum(math.ceil(size / slots) for size in self.rounds) * slots / sum(self.rounds)
        return self.excess(verdict.best.values["schedule"], verdict.best.peak), parted, time


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100)
    repeats, met = parser.parse_args().repeats, True
    for schedules, noise, gap in CASES:
        print(f"{len(schedules)} schedules, noise {noise:.1%}, true gap {gap:.0%}:")
        for method, slots in METHODS.items():
            found = [Simulation(repeat, schedules, noise, gap).outcome(slots) for repeat in range(repeats)]
            excess, parted, time = np.array(found).T
            met &= time.max() <= MOST_TIME and (gap > 0 or parted.mean() <= MOST_FALSE_WINNERS)
            print(
                f"  {method}: {excess.mean():.2%} ± {excess.std() / math.sqrt(repeats):.2%} more loss, "
                f"told apart in {parted.sum():.0f} of {repeats}, {time.max():.2f} times the least time",
                flush=True,
            )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
