"""Gathers a sweep's jobs, ranks them, and writes `summary.csv`."""

import csv
import math
from dataclasses import dataclass
from pathlib import Path

from lrexp.curves.values import as_float
from lrexp.runs.files import replacing
from lrexp.runs.folder import ORIGIN, RunFolder
from lrexp.runs.records import Baseline, Origin, Result

SUMMARY = "summary.csv"


@dataclass(frozen=True)
class Job:
    folder: RunFolder
    origin: Origin
    result: Result
    baselines: list[Baseline]

    @property
    def score(self) -> float | None:
        """What ranks it: lower is better. Only a job that is done has one."""
        return self.result.metrics.get("val_loss") if self.result.status == "done" else None


@dataclass(frozen=True)
class Sweep:
    path: Path
    jobs: list[Job]
    # Those that were not the same for all jobs, in the order in which they were typed
    keys: list[str]

    def ranked(self) -> list[Job]:
        """The best first, and then those without a score."""
        return sorted(self.jobs, key=lambda job: math.inf if job.score is None else job.score)

    def setting(self, job: Job) -> dict[str, str]:
        return {key: job.origin.overrides.get(key, "") for key in self.keys}


def read_sweep(path: Path, launch: str) -> Sweep:
    folders = (RunFolder(found.parent) for found in path.rglob(ORIGIN))
    origins = ((folder, folder.origin()) for folder in folders)
    jobs = [Job(f, origin, f.result(), f.baselines()) for f, origin in origins if origin.launch == launch]
    jobs.sort(key=lambda job: job.origin.job or 0)
    typed = dict.fromkeys(key for job in jobs for key in job.origin.overrides)
    return Sweep(
        path, jobs, [key for key in typed if len({job.origin.overrides.get(key) for job in jobs}) > 1]
    )


def write_summary(sweep: Sweep) -> None:
    results = [job.result.to_json() for job in sweep.jobs]
    fields = list(dict.fromkeys(field for result in results for field in result))
    names = [f"result.{field}" if field in sweep.keys else field for field in fields]
    with replacing(sweep.path / SUMMARY) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, ["job", *sweep.keys, *names, "match", "max_gap"]))
        for job, result in zip(sweep.jobs, results, strict=True):
            first = job.baselines[0].comparison if job.baselines else None
            against = (None, None) if first is None else (first.match, first.max_gap)
            row = [job.origin.job, *sweep.setting(job).values(), *map(result.get, fields), *against]
            writer.writerow(map(_cell, row))


def _cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if value is None:
        return ""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not math.isfinite(as_float(text))
    return f"'{text}" if is_formula else text
