"""Reads a sweep's jobs from their folders."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from lrexp.analysis.check import Check
from lrexp.errors import InputError, SettingError, suggest
from lrexp.readers.metrics import MetricLog
from lrexp.store.commands import shown_path
from lrexp.store.records import BOOKKEEPING, Baseline, JobSpec, Result
from lrexp.store.run_folder import ORIGIN, RunFolder
from lrexp.store.sweep_folder import LaunchSpec, is_sweep, jobs_of
from lrexp.sweeps.metric import Metric
from lrexp.trace import RateLog


@dataclass(frozen=True)
class JobRecord:
    """What one job left in its folder."""

    # Its number in the sweep, or its folder's path if several sweeps are joined
    name: str
    folder: RunFolder
    spec: JobSpec
    result: Result
    baselines: list[Baseline]
    # True if lrexp did not train it. Its folder then has none of our files, and `spec` only its setting.
    logged: bool = False
    # The log of such a run, if it could be read, and what `lrexp check` finds in it, if it has rates
    log: RateLog | MetricLog | None = None
    checked: Check | None = None

    @property
    def seed(self) -> object:
        return self.spec.value("seed")

    @property
    def faults(self) -> list[str]:
        """The errors and warnings in its log, as in "jump at step 81"."""
        if self.checked is None:
            return []
        return [
            each.rule if each.step is None else f"{each.rule} at {self.checked.log.unit} {each.step:,}"
            for each in self.checked.findings
            if each.severity != "note"
        ]


@dataclass(frozen=True)
class Sweep:
    """The jobs of one sweep, or of several sweeps and runs that are ranked together."""

    jobs: list[JobRecord]
    # The swept keys, in the order in which they were typed
    keys: list[str]
    metric: Metric
    # How each of the joined sweeps or runs was started
    launches: list[LaunchSpec]
    # The key that holds the peak learning rate. Another project's may be `model.optimizer.lr`.
    peak_key: str = "lr"
    # The folders that it was read from
    paths: Sequence[Path] = ()

    @property
    def is_search(self) -> bool:
        """True if `lr=auto` picked some of its jobs."""
        return any(launch.trials for launch in self.launches)

    @property
    def has_logs(self) -> bool:
        """True if some of its runs were not trained by lrexp."""
        return any(job.logged for job in self.jobs)

    @property
    def program(self) -> list[str]:
        """The command of the program that its jobs ran. Empty for tasks and logs."""
        return next((job.spec.program for job in self.jobs if job.spec.program), [])

    def values(self, job: JobRecord) -> dict[str, Any]:
        """The job's value for each swept key."""
        return {key: job.spec.value(key) for key in self.keys}

    def ranked(self) -> list[JobRecord]:
        """The jobs, the best first and those without a score last."""
        return sorted(self.jobs, key=lambda job: self.metric.cost(self.score(job)))

    def score(self, job: JobRecord) -> float | None:
        """The job's value of the metric. None if it has none, or is a range test."""
        return None if job.spec.range_test else self.metric.value(job.result)

    @cached_property
    def commands(self) -> list[str]:
        """The command lines that repeat the sweep, one for each of `launches`."""
        own_jobs = sum(not job.logged for job in self.jobs)
        single_runs = len(self.launches) == own_jobs and not any(each.swept for each in self.launches)
        return [
            each.command(*([] if single_runs else ["-m"]), *each.flags, *each.overrides)
            for each in self.launches
        ]


def comparable(value: Any) -> Any:
    """A config value in a form whose text is the same for equal numbers, such as 0 and 0.0."""
    return json.loads(json.dumps(value, default=str), parse_float=_as_number)


def _as_number(text: str) -> float:
    return int(float(text)) if float(text).is_integer() and abs(float(text)) < 1e6 else float(text)


def name_jobs(numbers: Iterable[int]) -> str:
    """Job numbers in words, as in "jobs 0-5, 9"."""
    ordered = sorted(numbers)
    runs = [[n for _, n in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    spans = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"job{'s' if len(ordered) > 1 else ''} {spans}"


def _read_folder(path: Path) -> tuple[LaunchSpec, list[JobRecord]]:
    """The spec and the jobs of a sweep's folder. A run's folder counts as a sweep of one job."""
    if is_sweep(path):
        sweep_spec = LaunchSpec.read(path)
        found = jobs_of(path, sweep_spec.id)
    elif RunFolder(path).has(ORIGIN):
        spec = RunFolder(path).spec()
        sweep_spec, found = (
            LaunchSpec(spec.launch, spec.flags, spec.overrides, [], program=spec.program),
            [(RunFolder(path), spec)],
        )
    else:
        raise InputError(
            f"{path} is not the folder of a run or a sweep{'' if path.exists() else ': it does not exist'}."
        )
    jobs = [JobRecord(str(spec.job or 0), f, spec, f.result(), f.baselines()) for f, spec in found]
    return sweep_spec, jobs


def read_sweeps(paths: Sequence[Path], metric: str | None = None, mode: str | None = None) -> Sweep:
    """Reads the folders of sweeps or runs, and joins them into one sweep.

    `metric` and `mode` replace the `metric` and `metric_mode` of the first job's config.
    """
    paths, launches, jobs = _whole_sweeps(paths), [], []
    for path in paths:
        sweep_spec, found = _read_folder(path)
        launches.append(sweep_spec)
        jobs += [replace(j, name=str(shown_path(j.folder.path))) for j in found] if len(paths) > 1 else found
    # The keys to show are those that were swept, and those that differ between the joined folders.
    declared = [key for sweep_spec in launches for key in sweep_spec.swept]
    typed = dict.fromkeys(key for job in jobs for key in job.spec.typed)
    # An experiment can choose an option that nobody typed.
    typed |= dict.fromkeys(("task", "optimizer", "schedule") if len(paths) > 1 else ())
    typed |= dict.fromkeys(_edited_keys(jobs, typed) if len(paths) > 1 else ())
    keys = [
        key
        for key in typed
        if key in declared or (key not in (*BOOKKEEPING, "experiment") and _differs(key, jobs))
    ]
    chosen = _choose_metric(jobs, metric, mode).on_scale_of(job.result for job in jobs)
    return Sweep(jobs, keys, chosen, launches, launches[0].peak_key if launches else "lr", paths)


def _whole_sweeps(paths: Sequence[Path]) -> list[Path]:
    """The paths, with a sweep's folder in place of its jobs' if all of those are named, or it is too."""
    named = {path.resolve() for path in paths}
    sweeps = set()
    for parent in filter(is_sweep, {path.parent for path in named}):
        jobs = {folder.path for folder, _ in jobs_of(parent, LaunchSpec.read(parent).id)}
        if parent in named or (len(jobs) > 1 and jobs <= named):
            sweeps.add(parent)
    found = (path.resolve().parent if path.resolve().parent in sweeps else path for path in paths)
    return list({path.resolve(): path for path in found}.values())


def _differs(key: str, jobs: Sequence[JobRecord]) -> bool:
    return len({repr(comparable(job.spec.value(key))) for job in jobs}) > 1


def _edited_keys(jobs: Sequence[JobRecord], typed: Collection[str]) -> list[str]:
    """The keys that nobody typed, but that differ between jobs with the same config option.

    That means that the option's file was edited between two sweeps.
    """
    values = defaultdict(set)
    for job in jobs:
        for key, value in job.spec.leaves().items():
            values[key, job.spec.choices.get(key.partition(".")[0])].add(repr(comparable(value)))
    nested = tuple(f"{key}." for key in typed if "." in key)
    return [key for (key, _), found in values.items() if len(found) > 1 and not key.startswith(nested)]


def _choose_metric(jobs: Sequence[JobRecord], name: str | None, mode: str | None) -> Metric:
    """The metric that is named, which some job must have measured, or else that of the first job."""
    config = jobs[0].spec.config if jobs else {}
    if name is None:
        try:
            return Metric.of(config["metric"], mode or config["metric_mode"])
        except (KeyError, SettingError):
            if "metric" in config and any(job.result.status == "done" for job in jobs):
                raise
            # The jobs have failed for it already.
            return Metric.of("val_loss", "auto")
    known = {key for job in jobs for key, value in job.result.metrics.items() if value is not None}
    if name not in known:
        raise SettingError({"metric": name}, f"is in no job's result. {suggest(name, known)}")
    return Metric.of(name, mode or (config["metric_mode"] if name == config["metric"] else "auto"))
