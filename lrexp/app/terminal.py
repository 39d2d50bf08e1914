"""What `python -m lrexp.run` prints. Results go to standard output, and all else to standard error."""

import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from lrexp.app.hydra_errors import explain
from lrexp.errors import WriteError
from lrexp.report.wording import outcome, suggestion
from lrexp.runs.commands import command_line, resume_override, shown_path
from lrexp.runs.folder import RunFolder
from lrexp.runs.records import Origin, Result

FAILED = 1
BAD_INPUT = 2


def take_over_errors() -> None:
    """Makes Hydra hand its errors over unformatted, and keeps the user's own wish, for workers too."""
    os.environ.setdefault("LREXP_FULL_ERROR", os.environ.get("HYDRA_FULL_ERROR", "0"))
    os.environ["HYDRA_FULL_ERROR"] = "1"


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _complain(kind: str, message: str, job: int | None) -> None:
    note(f"{kind}{'' if job is None else f' in job {job}'}: {message}")


def show_error(error: Exception, job: int | None = None, in_job: bool = True) -> tuple[int, str]:
    """Returns the exit status that the error calls for, and its message."""
    message = explain(error)
    # Outside a job no code of the user's runs, and an OSError is a folder that cannot be written.
    no_bug = message is not None or isinstance(error, WriteError if in_job else OSError)
    if os.environ.get("LREXP_FULL_ERROR") == "1" or not no_bug:
        traceback.print_exception(error)
    status = FAILED if message is None else BAD_INPUT
    message = message or (str(error) if no_bug else f"{type(error).__name__}: {error}")
    _complain("error", message, job)
    return status, message


def show_warnings(warnings: Iterable[str], job: int | None) -> None:
    for warning in warnings:
        _complain("warning", warning, job)


def show_run(folder: RunFolder) -> None:
    origin, result, notes = folder.origin(), folder.result(), folder.notes()
    print(f"{origin.schedule}: {outcome(result, origin)}")
    for baseline in folder.baselines():
        print(f"{baseline.name}: {baseline.comparison.in_words()}")
        for line in baseline.notes:
            print(f"  note: {line}")
    if words := suggestion(result, notes):
        print(f"{words}\n  {notes.next_sweep}" if notes.next_sweep else words)


def note_job(origin: Origin, result: Result) -> None:
    note(f"job {origin.job} ({' '.join(origin.overrides)}): {outcome(result, origin)}")


def show_report(page: Path) -> None:
    print(f"Report: {shown_path(page)}")


def show_resume(folder: Path) -> None:
    print(f"To go on: {command_line(resume_override(folder))}")
