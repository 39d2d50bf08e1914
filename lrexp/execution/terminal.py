"""What `python -m lrexp.run` prints. Results go to standard output, and all else to standard error."""

import os
import sys
import textwrap
import traceback
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from lrexp.errors import SchedulerFailed, WriteError, is_out_of_memory
from lrexp.report.preview import preview
from lrexp.report.wording import comparisons, outcome, suggestion
from lrexp.store.commands import command_line, resume_override, shown_path
from lrexp.store.records import JobSpec, Result
from lrexp.store.run_folder import RunFolder
from lrexp.sweeps.sweep import name_jobs

# Exit statuses
FAILED = 1
BAD_INPUT = 2


def take_over_errors() -> None:
    """Makes Hydra raise errors unformatted. The user's own `HYDRA_FULL_ERROR` is kept, for workers too."""
    os.environ.setdefault("LREXP_FULL_ERROR", os.environ.get("HYDRA_FULL_ERROR", "0"))
    os.environ["HYDRA_FULL_ERROR"] = "1"


def note(message: str) -> None:
    """Prints a line of progress to standard error."""
    print(message, file=sys.stderr, flush=True)


def note_once(launch_id: str, notes: Iterable[str]) -> None:
    """Prints each note that this process has not yet printed for this launch."""
    for each in notes:
        _note_once(launch_id, each)


@cache
def _note_once(launch_id: str, message: str) -> None:
    note(f"note: {message}")


def _show_problem(kind: str, message: str, jobs: Sequence[int]) -> None:
    note(f"{kind}{f' in {name_jobs(jobs)}' if jobs else ''}: {message}")


def _explain_failure(error: Exception, in_job: bool) -> str | None:
    """The message for an error that is neither bad input nor a bug."""
    if is_out_of_memory(error):
        detail = textwrap.shorten(str(error), 200, placeholder=" ...") or type(error).__name__
        return f"Out of memory ({detail}). Make the model smaller, or lower batch_size and raise accumulate."
    # Outside a job no code of the user's runs, and an OSError is a folder that cannot be written.
    known = (SchedulerFailed, ChildProcessError, WriteError if in_job else OSError)
    return str(error) if isinstance(error, known) else None


def show_error(
    error: Exception, bad_input: str | None, job: int | None = None, in_job: bool = True
) -> tuple[int, str]:
    """Prints an error. Returns the exit status that it calls for, and its message.

    `bad_input` is the message if the error is one of bad input, as `config.hydra_errors.explain` gives it.
    """
    message = bad_input or _explain_failure(error, in_job)
    if os.environ.get("LREXP_FULL_ERROR") == "1" or message is None:
        traceback.print_exception(error)
    message = message or f"{type(error).__name__}: {error}"
    _show_problem("error", message, [] if job is None else [job])
    return FAILED if bad_input is None else BAD_INPUT, message


def show_warning(warning: str, *jobs: int | None) -> None:
    """Prints a warning, with the numbers of the sweep's jobs that it applies to."""
    _show_problem("warning", warning, [job for job in jobs if job is not None])


def show_run(folder: RunFolder) -> None:
    """Prints a single run's result, its comparisons, and a range test's suggestion."""
    spec, result, notes = folder.spec(), folder.result(), folder.notes()
    print(f"{spec.schedule}: {outcome(result, spec)}")
    for line in preview(spec, notes):
        print(f"  {line}")
    for line in comparisons(spec, folder.baselines()):
        print(line)
    if words := suggestion(result, notes):
        print(f"{words}\n  {notes.next_sweep}" if notes.next_sweep else words)


def note_job(spec: JobSpec, result: Result) -> None:
    """Prints the result of a sweep's job, as it ends."""
    note(f"job {spec.job} ({' '.join(spec.overrides)}): {outcome(result, spec)}")


def show_report(page: Path) -> None:
    print(f"Report: {page}")


def show_resume(folder: Path, program: Sequence[str] = ()) -> None:
    """Prints the command that resumes a run or a sweep."""
    print(f"To go on: {command_line(resume_override(shown_path(folder)), program=program)}")
