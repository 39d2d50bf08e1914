"""Writes a sweep's `summary.csv`."""

import csv
import json
import math
from pathlib import Path
from typing import Any

from lrexp.curves.values import as_float
from lrexp.files import replacing
from lrexp.store.sweep_folder import SUMMARY
from lrexp.sweeps.sweep import Sweep


def write_summary(sweep: Sweep, path: Path) -> None:
    """Writes `summary.csv` into the folder `path`."""
    with replacing(path / SUMMARY) as file:
        csv.writer(file, lineterminator="\n").writerows(map(_cell, row) for row in summary_rows(sweep))


def summary_rows(sweep: Sweep) -> list[list[Any]]:
    """The header, and for each job its swept values, its result, and its comparison with its first baseline.

    If some jobs are logs, a last column has their faults.
    """
    results = [job.result.to_json() for job in sweep.jobs]
    fields = list(dict.fromkeys(field for result in results for field in result))
    names = [f"result.{field}" if field in sweep.keys else field for field in fields]
    rows: list[list[Any]] = [["job", *sweep.keys, *names, "match", "max_gap", *["findings"] * sweep.has_logs]]
    for job, result in zip(sweep.jobs, results, strict=True):
        first = job.baselines[0].comparison if job.baselines else None
        against = (None, None) if first is None else (first.match, first.max_gap)
        row = [job.name, *sweep.values(job).values(), *map(result.get, fields), *against]
        rows.append(row + ["; ".join(job.faults)] * sweep.has_logs)
    return rows


def as_text(value: object) -> str:
    """A config value as compact text. A float loses no digits."""
    if isinstance(value, float) and float(f"{value:g}") == value:
        return f"{value:g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _cell(value: object) -> str:
    """The text of one cell. What a spreadsheet would run as a formula gets a leading apostrophe."""
    text = "" if value is None else as_text(value)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not math.isfinite(as_float(text))
    return f"'{text}" if is_formula else text
