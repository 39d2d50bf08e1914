"""What every kind of job has: a folder, a spec, and perhaps a counterpart in the sweep that it resumes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lrexp.errors import WriteError
from lrexp.execution import terminal
from lrexp.execution.plan import Facts
from lrexp.execution.resumed_sweep import ResumedSweep
from lrexp.execution.slots import Slot
from lrexp.store.claims import keep_other_run
from lrexp.store.commands import shown_path
from lrexp.store.records import JobSpec, Result
from lrexp.store.run_folder import CHECKPOINT, COMPARISON, RESULT, RunFolder
from lrexp.sweeps.sweep import name_jobs

if TYPE_CHECKING:
    from lrexp.config.job_config import JobConfig

# The fields of a spec that say how the job was asked for. The others are learnt by running it.
AS_ASKED = ("flags", "overrides", "choices", "config", "launch", "job", "given")


@dataclass(eq=False)
class Job(ABC):
    """A single run, or one job of a sweep. A kind of job writes `run`, as `TaskJob` does."""

    config: "JobConfig"
    folder: RunFolder
    spec: JobSpec
    resumed_sweep: ResumedSweep | None = None
    # Where the command was typed, which a job leaves under `hydra.job.chdir`
    cwd: Path = field(default_factory=Path.cwd)
    # Calls a function within the job's working directory, environment and logging. The launcher sets it to
    # `_within_hydra` of `launch/launcher.py`. Hydra offers that context only around a function.
    within: Callable[[Callable[[], None]], object] = lambda action: action()
    # True if those differ from job to job, or the config refers to them
    has_own_context: bool = False
    # Why it shared fewer steps than its rates would allow
    not_shared: str | None = None

    @property
    def number(self) -> int:
        """Its number in its sweep, and 0 for a single run."""
        return self.spec.job or 0

    @cached_property
    def facts(self) -> Facts:
        """What the planner knows of it. As more is learnt, this is replaced."""
        return self.first_facts(Facts(self.number, self.spec.leaves()))

    @abstractmethod
    def first_facts(self, facts: Facts) -> Facts:
        """Adds what its kind and its config say, such as why it cannot be stacked or share steps."""

    @abstractmethod
    def run(self, slot: Slot, stopping: Callable[[], bool]) -> None:
        """Runs the job by itself, and writes its folder. It stops early once `stopping()` is true."""

    def finished_run(self) -> RunFolder | None:
        """The folder of the same job in the resumed sweep, if its results still hold."""
        return self.resumed_sweep.finished_run(self.spec) if self.resumed_sweep else None

    def slots(self) -> list[Slot]:
        """A slot for each job like this one that may run at once."""
        return [Slot()]

    def reset_folder(self) -> None:
        """Backs up and clears the folder, and writes the job's spec, which gives it a row in the summary."""
        if not self.is_requeued():
            keep_other_run(self.folder, self.spec)
            self.folder.clear()
            self.folder.write_spec(self.spec)

    def is_requeued(self) -> bool:
        """True if this job has a checkpoint already, as when a cluster has started it before."""
        return self.folder.has(CHECKPOINT) and self.folder.belongs_to(self.spec)

    def copy_results(self, finished: RunFolder) -> None:
        """Copies the files of the same job in the resumed sweep, in place of running."""
        as_asked = {name: getattr(self.spec, name) for name in AS_ASKED}
        self.folder.write_spec(replace(finished.spec(), **as_asked))
        self.folder.copy_from(finished, finished.outputs())

    def report(self) -> None:
        """Prints a single run's results, and writes its page. A sweep has one report for all its jobs."""
        folder = self.folder
        if self.spec.job is not None or not folder.belongs_to(self.spec):
            return
        try:
            if folder.has(COMPARISON) and folder.has(RESULT):
                from lrexp.report.run_page import write_run_report  # loads matplotlib

                terminal.show_run(folder)
                terminal.show_report(shown_path(write_run_report(folder), self.cwd))
        finally:
            if folder.has(CHECKPOINT) and folder.result().status in ("stopped", "failed"):
                terminal.show_resume(shown_path(folder.path, self.cwd))

    def record_failure(self, error: Exception) -> int:
        """Prints the error and writes it to `result.json`. Returns the exit status that it calls for."""
        status, message = terminal.show_error(error, self.config.explain(error), self.spec.job)
        has_result = self.spec.job is not None or status == terminal.FAILED
        if has_result and self.folder.belongs_to(self.spec) and not self._has_failed():
            with suppress(WriteError):
                self.folder.write_result(Result("failed", error=message))
        return status

    def _has_failed(self) -> bool:
        return self.folder.has(RESULT) and self.folder.result().status == "failed"

    def cost(self) -> float:
        """What a sweeper should minimise: the job's metric, or infinity if it has none."""
        metric = self.config.metric()
        return metric.cost(metric.value(self.folder.result()))


def job_numbers(jobs: Iterable[Job]) -> str:
    """The jobs' numbers, as in "jobs 0-5, 9"."""
    return name_jobs(job.number for job in jobs)
