"""What `lrexp.sweep` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lrexp.errors import InputError
from lrexp.report.sweep_page import notebook_html
from lrexp.sweeps.settings import as_overrides
from lrexp.sweeps.summary import summary_rows
from lrexp.sweeps.sweep import Sweep, read_sweeps
from lrexp.sweeps.verdict import Verdict, judge


@dataclass(frozen=True, repr=False)
class SweepResult:
    """A sweep that has ended."""

    # The winning values of the swept keys, as in `verdict.json`. None if there is no winner.
    best: dict[str, Any] | None
    # A dict for each job, with the columns of `summary.csv`
    rows: list[dict[str, Any]]
    folder: Path
    _sweep: Sweep
    _verdict: Verdict

    @classmethod
    def read(cls, folder: Path) -> "SweepResult":
        sweep = read_sweeps([folder])
        if sweep.jobs and all(job.result.status == "failed" for job in sweep.jobs):
            raise InputError(f"Every job of {folder} has failed: {sweep.jobs[0].result.error}")
        verdict = judge(sweep)
        header, *rows = summary_rows(sweep)
        by_name = [dict(zip(header, row, strict=True)) for row in rows]
        return cls(dict(verdict.best.values) if verdict.best else None, by_name, folder, sweep, verdict)

    def __repr__(self) -> str:
        best = "no winner" if self.best is None else f"best {as_overrides(self.best) or 'of one setting'}"
        return f"<Sweep of {len(self.rows)} jobs: {best}>"

    def _repr_html_(self) -> str:
        return notebook_html(self._sweep, self._verdict, self.folder)
