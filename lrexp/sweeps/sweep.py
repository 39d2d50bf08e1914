"""A sweep's jobs, read from their folders."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from lrexp.errors import InputError, SettingError, suggest
from lrexp.runs.commands import command_line, shown_path
from lrexp.runs.files import read_record, write_json
from lrexp.runs.folder import ORIGIN, RunFolder
from lrexp.runs.previous import PREVIOUS
from lrexp.runs.records import BOOKKEEPING, Baseline, Origin, Result
from lrexp.sweeps.metric import Metric

SWEEP = "sweep.json"


@dataclass(frozen=True)
class Launch:
    """What the jobs of one command share. A sweep keeps it in the private `sweep.json`."""

    id: str
    flags: list[str]
    overrides: list[str]
    # The keys that were given several values
    swept: list[str]
    # The sweep that this one resumes
    earlier: str | None = None
    # False where a sweeper picks the values as it goes
    grid: bool = True
    # How many jobs a grid has
    size: int | None = None

    def write(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        write_json(path / SWEEP, asdict(self))

    @classmethod
    def read(cls, path: Path) -> "Launch":
        return read_record(path / SWEEP, lambda stored: cls(**stored))


@dataclass(frozen=True)
class Job:
    # Its number, after its sweep's folder where several are joined
    name: str
    folder: RunFolder
    origin: Origin
    result: Result
    baselines: list[Baseline]


@dataclass(frozen=True)
class Sweep:
    jobs: list[Job]
    # The swept keys, in the order in which they were typed
    keys: list[str]
    metric: Metric
    launches: list[Launch]

    def values(self, job: Job) -> dict[str, Any]:
        return {key: job.origin.value(key) for key in self.keys}

    def ranked(self) -> list[Job]:
        """The best first, and then those without a score."""
        return sorted(self.jobs, key=lambda job: self.metric.cost(self.score(job)))

    def score(self, job: Job) -> float | None:
        return None if job.origin.range_test else self.metric.value(job.result)

    @cached_property
    def commands(self) -> list[str]:
        several = len(self.launches) == len(self.jobs) and not any(each.swept for each in self.launches)
        return [
            command_line(*([] if several else ["-m"]), *each.flags, *each.overrides) for each in self.launches
        ]


def name_jobs(numbers: Iterable[int]) -> str:
    """As in "jobs 0-5, 9"."""
    ordered = sorted(numbers)
    runs = [[n for _, n in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    spans = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"job{'s' if len(ordered) > 1 else ''} {spans}"


def is_sweep(path: Path) -> bool:
    # os.path, because its functions do not raise on a name that no file could have
    return os.path.isfile(path / SWEEP)  # noqa: PTH113


def origins(path: Path, launch: Launch, skip_damaged: bool = False) -> list[tuple[RunFolder, Origin]]:
    """The jobs of this launch in and below a folder, in order."""
    found = []
    for file in path.rglob(ORIGIN):
        if not any(part.startswith(PREVIOUS) for part in file.relative_to(path).parts):
            with suppress(InputError) if skip_damaged else nullcontext():
                found.append((RunFolder(file.parent), RunFolder(file.parent).origin()))
    return sorted((pair for pair in found if pair[1].launch == launch.id), key=lambda pair: pair[1].job or 0)


def _read(path: Path) -> tuple[Launch, list[Job]]:
    if is_sweep(path):
        launch = Launch.read(path)
        found = origins(path, launch)
    elif RunFolder(path).has(ORIGIN):
        origin = RunFolder(path).origin()
        launch, found = Launch(origin.launch, origin.flags, origin.overrides, []), [(RunFolder(path), origin)]
    else:
        raise InputError(
            f"{path} is not the folder of a run or a sweep{'' if path.exists() else ': it does not exist'}."
        )
    return launch, [Job(str(origin.job or 0), f, origin, f.result(), f.baselines()) for f, origin in found]


def read_sweeps(paths: Sequence[Path], metric: str | None = None, mode: str | None = None) -> Sweep:
    """One sweep, or several joined. The metric is the first job's unless one is named."""
    launches, jobs = [], []
    for path in paths:
        launch, found = _read(path)
        launches.append(launch)
        jobs += [replace(j, name=str(shown_path(j.folder.path))) for j in found] if len(paths) > 1 else found
    declared = [key for launch in launches for key in launch.swept]
    typed = dict.fromkeys(key for job in jobs for key in job.origin.typed)
    # An experiment can choose an option that nobody typed.
    typed |= dict.fromkeys(("task", "optimizer", "schedule") if len(paths) > 1 else ())
    typed |= dict.fromkeys(_edited(jobs, typed) if len(paths) > 1 else ())
    keys = [
        key
        for key in typed
        if key in declared
        or (
            key not in (*BOOKKEEPING, "experiment") and len({repr(job.origin.value(key)) for job in jobs}) > 1
        )
    ]
    return Sweep(jobs, keys, _metric(jobs, metric, mode), launches)


def _edited(jobs: Sequence[Job], typed: Collection[str]) -> list[str]:
    """Keys that nobody typed, and that differ under one option: its file was changed between two sweeps."""
    values = defaultdict(set)
    for job in jobs:
        for key, value in job.origin.leaves().items():
            values[key, job.origin.choices.get(key.partition(".")[0])].add(repr(value))
    nested = tuple(f"{key}." for key in typed if "." in key)
    return [key for (key, _), found in values.items() if len(found) > 1 and not key.startswith(nested)]


def _metric(jobs: Sequence[Job], name: str | None, mode: str | None) -> Metric:
    config = jobs[0].origin.config if jobs else {}
    if name is None:
        try:
            return Metric.of(config["metric"], mode or config["metric_mode"])
        except (KeyError, SettingError):  # for which the jobs have failed already
            return Metric.of("val_loss", "auto")
    known = {key for job in jobs for key, value in job.result.metrics.items() if value is not None}
    if name not in known:
        raise SettingError({"metric": name}, f"is in no job's result. {suggest(name, known)}")
    return Metric.of(name, mode or (config["metric_mode"] if name == config["metric"] else "auto"))
