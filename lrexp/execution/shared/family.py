"""Runs the jobs of a family in turn, each from the last step that it shares with an earlier one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lrexp.execution.plan import Plan, make_plan
from lrexp.execution.shared.branch import Branch, Handover
from lrexp.execution.task_job import TaskJob
from lrexp.execution.tracing import learn_updates
from lrexp.training.trainer import Trainer


class Family:
    """Jobs that differ only in their schedule, length and bookkeeping, and their snapshots."""

    def __init__(self, jobs: Sequence[TaskJob]) -> None:
        self._jobs = jobs
        # None until the first job has built the task, which sets the lengths
        self._plan: Plan | None = None
        # Of the jobs that have still to run
        self._waiting: dict[int, Branch] = {}

    @contextmanager
    def handover(self, job: TaskJob, trainer: Trainer) -> Iterator[Handover | None]:
        """Gives what `Trainer.run` needs to share this job's steps. Run the job within the block."""
        if self._plan is None:
            jobs = [each for each in self._jobs if each.number >= job.number]
            learn_updates(jobs, {job.number: trainer.state})
            self._plan = make_plan([each.facts for each in jobs])
            self._waiting = {each.number: Branch(each.facts.updates) for each in jobs if each.facts.updates}
        own = self._waiting.pop(job.number, None)
        if own is None or trainer.resume_point is not None:
            yield None
            return
        later = {
            branch: self._plan.steps_from(number).get(job.number, 0)
            for number, branch in self._waiting.items()
        }
        handover = Handover(trainer, own, later)
        try:
            yield handover
        except Exception:
            handover.close()
            raise
        handover.close()
        job.not_shared = handover.obstacle

    def has_snapshots(self) -> bool:
        """True if any wait for a job."""
        return any(branch.snapshots for branch in self._waiting.values())

    def close(self) -> None:
        """Frees the snapshots of jobs that have not run, or failed before they could use them."""
        self._waiting = {}
