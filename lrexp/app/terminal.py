"""What `python -m lrexp.run` prints. Results go to standard output, warnings and errors to standard error."""

import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from lrexp.app.hydra_errors import explain
from lrexp.report.wording import outcome, ranking_table
from lrexp.runs.folder import RunFolder
from lrexp.runs.records import Origin, Result
from lrexp.sweeps.summary import Sweep

FAILED = 1
BAD_INPUT = 2
# Read now, because the entry point sets it to get Hydra's errors unformatted
FULL_ERRORS = os.environ.get("HYDRA_FULL_ERROR") == "1"


def _complain(kind: str, message: str, job: int | None) -> None:
    print(f"{kind}{'' if job is None else f' in job {job}'}: {message}", file=sys.stderr)


def show_error(error: Exception, job: int | None = None) -> tuple[int, str]:
    """Returns the exit status that the error calls for, and its message."""
    message = explain(error)
    # A full disk or a folder that cannot be written is no fault in any code.
    if FULL_ERRORS or (message is None and not isinstance(error, OSError)):
        traceback.print_exception(error)
    status = FAILED if message is None else BAD_INPUT
    message = message or f"{type(error).__name__}: {error}"
    _complain("error", message, job)
    return status, message


def show_warnings(warnings: Iterable[str], job: int | None) -> None:
    for warning in warnings:
        _complain("warning", warning, job)


def show_run(folder: RunFolder) -> None:
    origin = folder.origin()
    print(f"{origin.schedule}: {outcome(folder.result(), origin.total_steps)}")
    for baseline in folder.baselines():
        print(f"{baseline.name}: {baseline.comparison.in_words()}")
        for note in baseline.notes:
            print(f"  note: {note}")


def show_job(origin: Origin, result: Result) -> None:
    overrides = " ".join(f"{key}={value}" for key, value in origin.overrides.items())
    print(f"job {origin.job} ({overrides}): {outcome(result)}", flush=True)


def show_sweep(sweep: Sweep) -> None:
    rows = ranking_table(sweep)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    print()


def show_report(page: Path) -> None:
    print(f"Report: {page.relative_to(Path.cwd()) if page.is_relative_to(Path.cwd()) else page}")
