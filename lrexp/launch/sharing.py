"""Finds the jobs of a sweep that may share steps, runs them in turn, and says what that saved."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from operator import itemgetter
from typing import TYPE_CHECKING

from lrexp.config.overrides import LENGTHS
from lrexp.config.run_config import read_run_config
from lrexp.config.targets import group_node
from lrexp.curves.durations import RunLength, is_share
from lrexp.errors import InputError
from lrexp.launch import terminal
from lrexp.launch.job import Job, job_numbers
from lrexp.store.records import BOOKKEEPING

if TYPE_CHECKING:
    from lrexp.execution.shared.branch import Branch, Handover
    from lrexp.execution.shared.plan import Plan
    from lrexp.training.prepared_task import PreparedTask
    from lrexp.training.trainer import Trainer

# The top-level keys in which the jobs of a family may differ. The other two can change the random numbers.
MAY_DIFFER = {*LENGTHS, *BOOKKEEPING} - {"device", "workers"}
# A stack of a model such as `text` is at most 1.2 times as fast. Saving this share of the updates beats that.
MORE_THAN_STACK = 0.2


def families(jobs: Sequence[Job], may_share: Callable[[Job], bool] = lambda job: True) -> list[list[Job]]:
    """The jobs, in groups that differ only in their schedule, length and bookkeeping."""
    groups: dict[str | int, list[Job]] = defaultdict(list)
    for job in jobs:
        groups[(may_share(job) and _family_key(job)) or job.number].append(job)
    return list(groups.values())


def _family_key(job: Job) -> str | None:
    with suppress(Exception):  # which running the job will report
        config = read_run_config(job.cfg)
        if config.share_steps and not config.dry_run and job.starts_anew():
            keys = {key: value for key, value in asdict(config).items() if key not in MAY_DIFFER}
            # The task is resolved, because it may refer to the length. A plan has the resolved optimizer.
            return json.dumps([keys, group_node(job.cfg, "task"), job.spec.config["optimizer"]], default=str)
    return None


def _plans_of(jobs: Sequence[Job], prepared: "PreparedTask") -> tuple[dict[int, "Plan"], dict[int, str]]:
    """By their numbers, the plans of a family's jobs, and the reasons of those that cannot share."""
    from lrexp.execution.shared.plan import NotShareable
    from lrexp.launch.prepare import build_plan  # loads torch

    plans, reasons = {}, {}
    for job in jobs:
        try:
            if plan := build_plan(job.cfg, prepared):
                plans[job.number] = plan
        except NotShareable as obstacle:
            reasons[job.number] = str(obstacle)
        except Exception:  # which running the job will report
            continue
    return plans, reasons


def sharing_much(jobs: Sequence[Job], prepared: "PreparedTask") -> list[Job]:
    """The jobs of those families that save more by sharing than a stack of large models would save them."""
    from lrexp.execution.shared.plan import saved_updates

    found = []
    for family in families(sorted(jobs, key=lambda job: job.number)):
        plans = list(_plans_of(family, prepared)[0].values()) if len(family) > 1 else []
        if saved_updates(plans) > MORE_THAN_STACK * sum(plan.pauses.end for plan in plans):
            found += family
    return found


@dataclass
class Family:
    """Jobs that run one by one, each from the last step that it shares with an earlier one."""

    jobs: Sequence[Job]
    # Why a job shared less than its rates would allow, by its number
    obstacles: dict[int, str] = field(default_factory=dict)
    # Of the jobs that have still to run. None until the first has built the task, which sets the lengths.
    _waiting: dict[int, "Branch"] | None = None

    @contextmanager
    def handover(self, number: int, trainer: "Trainer") -> Iterator["Handover | None"]:
        """Gives what `Trainer.run` needs to share this job's steps. Run the job within the block."""
        from lrexp.execution.shared.branch import Branch, Handover

        if self._waiting is None:
            jobs = [job for job in self.jobs if job.number >= number]
            plans, self.obstacles = _plans_of(jobs, trainer.state.prepared)
            self._waiting = {each: Branch(plan) for each, plan in plans.items()}
        own = self._waiting.pop(number, None)
        if own is None or trainer.resume_point is not None:
            yield None
            return
        handover = Handover(trainer, own, list(self._waiting.values()))
        try:
            yield handover
        except Exception:
            handover.close()
            raise
        handover.close()
        if handover.obstacle is not None:
            self.obstacles[number] = handover.obstacle

    def has_snapshots(self) -> bool:
        """True if any wait for a job."""
        return any(branch.snapshots for branch in (self._waiting or {}).values())

    def close(self) -> None:
        """Frees the snapshots of jobs that have not run, or failed before they could use them."""
        self._waiting = {}


def in_turn(found: Sequence[Family]) -> Iterator[tuple[Job, Family]]:
    """The jobs by their numbers, but a family goes on while it has snapshots, so that few lie on the disk."""
    waiting = {job.number: family for family in found for job in family.jobs}
    for number in sorted(waiting):
        if (family := waiting.get(number)) is None:
            continue
        for job in family.jobs:
            if job.number in waiting and (job.number == number or family.has_snapshots()):
                del waiting[job.number]
                yield job, family
        if family.jobs[-1].number not in waiting:
            family.close()


def note_savings(jobs: Sequence[Job], obstacles: dict[int, str]) -> None:
    """Prints how many of the updates of these ended jobs were taken over, and what prevented more."""
    results = [(job, job.folder.result()) for job in jobs]
    if saved := sum(result.shared_steps for _, result in results):
        total = sum(result.steps for _, result in results)
        takers = job_numbers([job for job, result in results if result.shared_steps])
        terminal.note(
            f"Shared: {takers} took over {saved:,} steps from other jobs, "
            f"which saved {saved / total:.0%} of the {total:,} updates."
        )
    for reason in dict.fromkeys(obstacles.values()):
        numbers = job_numbers([job for job in jobs if obstacles.get(job.number) == reason])
        terminal.note(f"Not shared: the steps of {numbers}, because {reason}.")


def note_warmup(jobs: Sequence[Job]) -> None:
    """Says so if a warm-up that is a share of the run has kept jobs of different lengths from sharing."""
    if len({repr(list(map(job.spec.value, LENGTHS))) for job in jobs}) < 2:
        return
    # The jobs whose warm-ups differ in nothing but their steps, each with those
    alike: dict[str, list[tuple[int, Job]]] = defaultdict(list)
    for job in jobs:
        if (steps := _warmup_as_share(job)) is not None:
            leaves = job.spec.leaves()
            keys = [key for key in leaves if key not in MAY_DIFFER and not key.startswith("schedule.")]
            values = [leaves.get(key) for key in (*keys, "schedule.warmup", "schedule.start_factor")]
            alike[repr(values)].append((steps, job))
    if apart := [
        each for group in alike.values() if len({steps for steps, _ in group}) > 1 for each in group
    ]:
        steps, job = min(apart, key=itemgetter(0))
        message = (
            f"schedule.warmup={job.spec.value('schedule.warmup')} is a share of the run, so jobs of "
            "different lengths have no steps in common. With a warm-up in steps, as in "
            f"schedule.warmup={steps}, they can share those before their decay."
        )
        terminal.note_once(job.spec.launch, [message])


def _warmup_as_share(job: Job) -> int | None:
    """The steps of the warm-up, if it is a share, and with the steps at the peak long enough to be shared."""
    warmup = job.spec.value("schedule.warmup")
    if warmup is None or not job.spec.value("share_steps") or job.spec.value("dry_run"):
        return None
    with suppress(InputError):  # which running the job has reported
        if is_share("warmup", warmup) and (total := job.folder.spec().total_steps):
            from lrexp.execution.shared.plan import LEAST_SHARED

            steps = RunLength(total).steps("warmup", warmup)
            if steps >= LEAST_SHARED or len(set(job.folder.table().trace.rates[0, steps:LEAST_SHARED])) == 1:
                return steps
    return None
