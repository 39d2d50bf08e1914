"""Groups a sweep's jobs into settings: those that differ only in their seed are one."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import fmean
from typing import Any

from lrexp.sweeps.summary import as_text
from lrexp.sweeps.sweep import JobRecord, Sweep, comparable


@dataclass(frozen=True, eq=False)
class Setting:
    """One combination of values of the swept keys other than `seed`, with the jobs that ran it."""

    # Such as {"schedule": "cosine", "lr": 0.01}
    values: dict[str, Any]
    jobs: list[JobRecord]
    # The score of each seed that has one
    scores: dict[object, float]
    # The jobs that ended without a finite score, and those that stopped or failed unless another job finished
    # their seed
    unscored: list[JobRecord]
    # The key of `values` that holds the peak
    peak_key: str = "lr"
    # True if some of its seeds gave equal runs, which `scores` has as one
    has_equal_runs: bool = False

    @cached_property
    def diverged(self) -> int:
        """The number of its jobs that diverged."""
        return sum(job.result.status == "diverged" for job in self.jobs)

    @cached_property
    def mean(self) -> float | None:
        """The mean score over seeds, or None if it cannot be ranked because a seed has no score.

        The mean of only the seeds that went well would flatter a setting.
        """
        return fmean(self.scores.values()) if self.scores and not (self.diverged or self.unscored) else None

    @property
    def was_tried(self) -> bool:
        """Whether its peak is known to be good or bad. A job that stopped or failed shows neither."""
        return (
            self.mean is not None
            or self.diverged > 0
            or any(j.result.status == "done" for j in self.unscored)
        )

    @property
    def why_unranked(self) -> str:
        """Why it has no mean, as in "1 diverged, 2 failed"."""
        statuses = ["diverged"] * self.diverged + [job.result.status for job in self.unscored]
        counts = Counter("without a score" if status == "done" else status for status in statuses)
        return ", ".join(f"{count} {what}" for what, count in counts.items()) or "not trained"

    @property
    def peak(self) -> float | None:
        """Its peak learning rate, `lr`, if that is a single number."""
        lr = self.jobs[0].spec.value(self.peak_key)
        return float(lr) if type(lr) in (int, float) else None

    @property
    def family_values(self) -> dict[str, Any]:
        """Its values other than the peak."""
        return {key: value for key, value in self.values.items() if key != self.peak_key}

    @cached_property
    def family(self) -> str:
        """Its values other than `lr`, as text. Settings that differ only in `lr` are one family."""
        return as_overrides(comparable(self._without_unused(self.family_values)))

    @property
    def label(self) -> str:
        """Its name in messages, as in "schedule=cosine lr=0.01"."""
        return as_overrides(self._without_unused(self.values)) or "the only setting"

    def _without_unused(self, values: dict[str, Any]) -> dict[str, Any]:
        """Without the keys that a program's own schedule lacks, which are swept for the other schedules."""
        spec = self.jobs[0].spec
        if not (spec.program and spec.schedule == "own"):
            return values
        unused = {key for key in values if key.startswith("schedule.") or key == "steps"}
        return {key: value for key, value in values.items() if value is not None or key not in unused}


def as_overrides(values: dict[str, Any]) -> str:
    """The values as they are typed on a command line: "schedule=cosine lr=0.01"."""
    return " ".join(f"{key}={as_text(value)}" for key, value in values.items())


def current_setting(settings: Sequence[Setting]) -> Setting | None:
    """The setting of the first job that ran a program as it is."""
    found = [(job.spec.job or 0, each) for each in settings for job in each.jobs if job.spec.current]
    return min(found, key=lambda pair: pair[0])[1] if found else None


def settings_of(sweep: Sweep) -> list[Setting]:
    """The sweep's settings, in the order of their first jobs. Range tests are left out."""
    grouped: dict[str, list[JobRecord]] = defaultdict(list)
    for job in sweep.jobs:
        if not job.spec.range_test and job.result.status != "unreadable":
            grouped[json.dumps(comparable(_setting_values(sweep, job)), sort_keys=True)].append(job)
    same_as = _equal_seeds(sweep, list(grouped.values()))
    settings = []
    for jobs in grouped.values():
        # The same seed in two joined sweeps is not a second sample.
        by_seed, finished = defaultdict(list), set()
        for job in jobs:
            if (score := sweep.score(job)) is not None:
                by_seed[same_as.get(job.seed, job.seed)].append(score)
                finished.add(job.seed)
        unscored = [
            job
            for job in jobs
            if (job.result.status == "done" and sweep.score(job) is None)
            or (job.result.status in ("stopped", "failed") and job.seed not in finished)
        ]
        scores = {seed: fmean(each) for seed, each in by_seed.items()}
        values = _setting_values(sweep, jobs[0])
        settings.append(Setting(values, jobs, scores, unscored, sweep.peak_key, len(scores) < len(finished)))
    return settings


def _setting_values(sweep: Sweep, job: JobRecord) -> dict[str, Any]:
    return {key: value for key, value in sweep.values(job).items() if key != "seed"}


def _equal_seeds(sweep: Sweep, settings: Sequence[Sequence[JobRecord]]) -> dict[object, object]:
    """For each seed that changed nothing, the earlier one whose runs it repeats.

    That takes equal runs in every setting that has both, because a coarse metric may agree by chance.
    """
    equal: dict[tuple[object, object], bool] = {}
    for jobs in settings:
        outcomes = {job.seed: _outcome(job, sweep) for job in jobs if sweep.score(job) is not None}
        for pair in combinations(sorted(outcomes, key=str), 2):
            equal[pair] = equal.get(pair, True) and outcomes[pair[0]] == outcomes[pair[1]]
    same_as: dict[object, object] = {}
    for (first, second), is_equal in equal.items():
        if is_equal:
            same_as.setdefault(second, same_as.get(first, first))
    return same_as


def _outcome(job: JobRecord, sweep: Sweep) -> tuple[Mapping[str, float | None], bytes | None]:
    """All that a job measured. A log's last value may be rounded, so its whole column counts."""
    column = job.log.metrics.get(sweep.metric.name) if job.log else None
    return job.result.metrics, None if column is None else column.values.tobytes()
