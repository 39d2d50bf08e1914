"""Carries out the plan: copies the jobs that are reused, trains the stacks, and then runs the other jobs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from lrexp.execution import terminal
from lrexp.execution.job import Job, job_numbers
from lrexp.execution.plan import Plan, make_plan
from lrexp.execution.pool import ProcessEnded, Stopping, run_in_slots
from lrexp.execution.shared.notes import note_savings, note_warmup
from lrexp.execution.slots import Slot
from lrexp.execution.task_job import TaskJob
from lrexp.store.claims import job_locked
from lrexp.store.records import Result
from lrexp.store.run_folder import RESULT, RunFolder
from lrexp.training.interrupts import deferred_signals

# Does something with a group of jobs, within a slot
Run = Callable[[Sequence[Job], Slot, Stopping], None]


def run_job(job: Job, slot: Slot) -> None:
    """Runs a single run, or a job that another launcher has started. A single run that fails exits."""
    if isinstance(job, TaskJob):
        job.worker = slot.worker
    if job.spec.job is not None:
        _run_in_sweep(job, slot, _never)
        return
    try:
        job.run(slot, _never)
    except Exception as error:
        raise SystemExit(job.record_failure(error)) from error


def run_jobs(jobs: Sequence[Job]) -> None:
    """Runs the jobs of a sweep, whose folders have been reset. A job that fails says so in its folder."""
    try:
        slots = min((job.slots() for job in jobs), key=len, default=[Slot()])
        trained = _reuse(jobs, slots)
        single = _run_stacks(trained, slots)
        plan = _plan(single)
        if len(jobs) > 1:
            _note_not_stacked(single, plan)
        _run_one_by_one(single, plan, slots)
    except KeyboardInterrupt:
        for job in jobs:
            if not job.folder.has(RESULT):
                job.folder.write_result(Result("stopped"))
        raise
    note_savings(trained)
    note_warmup(trained)


def _plan(jobs: Sequence[Job]) -> Plan:
    return make_plan([job.facts for job in jobs])


def _never() -> bool:
    return False


def _reuse(jobs: Sequence[Job], slots: Sequence[Slot]) -> list[Job]:
    """Copies the results that the resumed sweep has. Returns the other jobs."""
    # A job with a context of its own is looked at within that, when its turn comes.
    resumed = [job for job in jobs if job.resumed_sweep and not job.has_own_context]
    _apart(_find_finished, [resumed] if resumed else [], slots)
    numbers = _plan(jobs).jobs("reused")
    reused = [job for job in jobs if job.number in numbers]
    for job in reused:
        _copy_finished(job)
    if reused:
        terminal.note(f"Finished already: {job_numbers(reused)}.")
    return [job for job in jobs if job.number not in numbers]


def _copy_finished(job: Job) -> None:
    assert job.facts.finished is not None
    job.copy_results(RunFolder(job.facts.finished))


def _find_finished(jobs: Sequence[Job], slot: Slot, stopping: Stopping) -> None:
    for job in jobs:
        with suppress(Exception):  # It is looked at again when its turn comes.
            if not stopping() and (old := job.finished_run()):
                job.facts = replace(job.facts, finished=old.path)


def _run_stacks(jobs: Sequence[Job], slots: Sequence[Slot]) -> list[Job]:
    """Trains the jobs that can be stacked. Returns the others, whose facts then say why they cannot."""
    plan, tasks = _plan(jobs), {job.number: job for job in jobs if isinstance(job, TaskJob)}
    for job in jobs:
        if (decision := plan.decisions[job.number]).way != "stacked":
            job.facts = replace(job.facts, not_stackable=decision.reason)
    # Until a task is built, its `cores` is 1, so each round has one stack. `queue.py` splits it later.
    groups = [[tasks[number] for number in group] for (group,) in plan.rounds]
    _apart(_train_stacks, groups, slots)
    return [job for job in jobs if job.facts.not_stackable]


def _train_stacks(jobs: Sequence[Job], slot: Slot, stopping: Stopping) -> None:
    from lrexp.execution.stacked.queue import run_stacked  # loads torch

    run_stacked([job for job in jobs if isinstance(job, TaskJob)], stopping)


def _apart(run: Run, groups: Sequence[Sequence[Job]], slots: Sequence[Slot]) -> None:
    """Runs each group here, unless jobs will be forked, which cannot use CUDA once this process has."""
    if len(slots) > 1:
        _side_by_side(run, groups, slots if slots[0].gpus else [Slot()])
    else:
        for group in groups:
            run(group, Slot(), _never)


def _side_by_side(run: Run, groups: Sequence[Sequence[Job]], slots: Sequence[Slot]) -> None:
    """Runs each group of jobs in a process with a slot, and keeps what that has learnt of them."""

    def work(jobs: Sequence[Job], slot: Slot, stopping: Stopping) -> Iterator[list[tuple[Any, ...]]]:
        if not stopping():
            run(jobs, slot, stopping)
        yield [(job.facts.finished, job.facts.not_stackable, job.not_shared) for job in jobs]

    if any(isinstance(job, TaskJob) for jobs in groups for job in jobs):
        import_module("torch")  # once, and not in every fork
    works = [partial(work, jobs) for jobs in groups]
    with deferred_signals() as stopping, closing(run_in_slots(works, slots, stopping)) as messages:
        for index, message in messages:
            if not isinstance(message, ProcessEnded):
                for job, (finished, not_stackable, not_shared) in zip(groups[index], message, strict=True):
                    job.facts = replace(job.facts, finished=finished, not_stackable=not_stackable)
                    job.not_shared = not_shared
            elif message.status:
                for job in (each for each in groups[index] if not each.folder.has(RESULT)):
                    job.record_failure(ChildProcessError(f"The job's process ended ({message})."))


def _note_not_stacked(jobs: Sequence[Job], plan: Plan) -> None:
    by_reason = defaultdict(list)
    for job in jobs:
        if isinstance(job, TaskJob):
            by_reason[plan.decisions[job.number].reason].append(job)
    for reason, each in by_reason.items():
        terminal.note(f"Not stacked: {job_numbers(each)}, because {reason}.")


def _run_one_by_one(jobs: Sequence[Job], plan: Plan, slots: Sequence[Slot]) -> None:
    """Runs the jobs that are branched or alone: in turn, or side by side with a slot for each family."""
    by_number = {job.number: job for job in jobs}
    families = [[by_number[number] for number in family] for family in plan.families]
    if len(slots) > 1:
        _side_by_side(lambda family, *rest: _run_families([family], *rest), families, slots)
    else:
        _run_families(families, Slot(), _never)


def _run_families(families: Sequence[Sequence[Job]], slot: Slot, stopping: Stopping) -> None:
    with ExitStack() as snapshots:
        for jobs in families:
            if len(tasks := [job for job in jobs if isinstance(job, TaskJob)]) > 1:
                from lrexp.execution.shared.family import Family  # loads torch

                family = Family(tasks)
                snapshots.callback(family.close)
                for task in tasks:
                    task.family = family
        for job in _in_turn(families):
            if not stopping():
                job.within(partial(_run_in_sweep, job, slot, stopping))


def _in_turn(families: Sequence[Sequence[Job]]) -> Iterator[Job]:
    """The jobs by their numbers, but a family goes on while it has snapshots, so that few lie on the disk."""
    waiting = {job.number: jobs for jobs in families for job in jobs}
    for number in sorted(waiting):
        for job in (jobs := waiting.get(number, ())):
            family = job.family if isinstance(job, TaskJob) else None
            if job.number in waiting and (job.number == number or (family and family.has_snapshots())):
                del waiting[job.number]
                yield job
                if family and job is jobs[-1]:
                    family.close()


def _finished_run(job: Job) -> RunFolder | None:
    try:
        return job.finished_run()
    except Exception as error:
        # A task that cannot be built today, as when its data is gone, still has its results.
        terminal.show_warning(f"Its results are reused without a check: {error!r}", job.number)
        return Job.finished_run(job)


def _run_in_sweep(job: Job, slot: Slot, stopping: Stopping) -> None:
    """Runs the job. If it fails, its row in the summary says so, and the sweep continues."""
    try:
        with job_locked(job.folder, job.spec):
            job.reset_folder()
            old = _finished_run(job)
            job.facts = replace(job.facts, finished=old.path if old else None)
            if _plan([job]).jobs("reused"):
                _copy_finished(job)
            else:
                job.run(slot, stopping)
    except Exception as error:
        if not job.folder.belongs_to(job.spec):
            raise  # It has no row in the summary.
        job.record_failure(error)
    result = job.folder.result()
    # Only the saved spec has the run's length, which is all that a dry run reports.
    terminal.note_job(job.folder.spec() if result.status == "dry_run" else job.spec, result)
