"""Trains a group of jobs in stacks that fit into memory, and hands back those that cannot be stacked."""

import gc
import signal
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from tqdm import tqdm

from lrexp.config.targets import group_node
from lrexp.execution.stacked.built_tasks import BuiltTasks
from lrexp.execution.stacked.cores import usable_cores
from lrexp.execution.stacked.dynamo import without_dynamo
from lrexp.execution.stacked.forks import ProcessEnded, run_in_parallel
from lrexp.execution.stacked.probe import SHARED_OPTIMIZER_KEYS, SchedulerNotStackable, probe, signature
from lrexp.execution.stacked.runner import Failure, InitialWeights, run_stack
from lrexp.execution.stacked.sizes import even_share, in_rounds, jobs_at_once, outgrows_caches
from lrexp.launch import terminal
from lrexp.launch.job import Job, job_numbers
from lrexp.launch.prepare import BuildCache
from lrexp.launch.sharing import sharing_much
from lrexp.store.run_folder import RESULT
from lrexp.training.interrupts import deferred_signals
from lrexp.training.loop import is_tiny
from lrexp.training.trainer import Trainer

SHARED = "task, optimizer settings and steps done"
NO_PARTNER = f"no job beside it has the same {SHARED}"
NO_PARTNER_OF_SEED = f"the task draws random numbers, and no job beside it has the same seed, {SHARED}"
OPTIMIZER_KEYS = tuple(f"optimizer.{key}" for key in (*SHARED_OPTIMIZER_KEYS, "betas.1"))
LENGTH_KEYS = ("epochs", "steps", "tokens")


class BuiltJob(NamedTuple):
    """A job, and the Trainer that has been built for it."""

    job: Job
    trainer: Trainer

    def updates_left(self) -> int:
        return self.trainer.end_step - self.trainer.state.step


# Stacks that run in parallel, each as the list of its jobs
Round = list[list[BuiltJob]]


def run_stacked(jobs: Sequence[Job]) -> list[tuple[Job, str]]:
    """Trains the jobs in stacks. Returns those that have to run one by one, each with the reason."""
    with without_dynamo():
        return _Queue(list(jobs)).run()


def _like_jobs_together(jobs: Sequence[Job], levels: Sequence[Sequence[str]]) -> list[Job]:
    """The jobs, grouped by each level's keys in turn, so that a long sweep is not cut between like jobs."""
    if not levels:
        return list(jobs)
    alike: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        alike[repr(list(map(job.spec.value, levels[0])))].append(job)
    return [job for group in alike.values() for job in _like_jobs_together(group, levels[1:])]


@dataclass
class _Queue:
    """The jobs that wait for a stack. Only as many as fit into memory are built at a time."""

    waiting: list[Job]
    # The jobs that cannot be stacked, by their numbers, each with the reason
    single: dict[int, tuple[Job, str]] = field(default_factory=dict)
    # The most jobs that train at once, once it has been measured
    capacity: int | None = None
    # True if the task draws random numbers in training. A stack's jobs share them, so each seed has its own.
    by_seed: bool = False

    def run(self) -> list[tuple[Job, str]]:
        while self.waiting:
            if self.capacity is None:
                self._measure_capacity()
            elif self.capacity < 2:
                self._leave_out(self.waiting, "two of them do not fit into the memory that is free")
            else:
                count = even_share(len(self.waiting), self.capacity)
                jobs, self.waiting = self.waiting[:count], self.waiting[count:]
                self._train(jobs)
        return list(self.single.values())

    def _measure_capacity(self) -> None:
        for ((_, trainer),) in self._build(self.waiting[:1], BuildCache()):
            state = trainer.state
            try:
                probed = probe(state)
                self.capacity = jobs_at_once(probed.bytes_per_job, state.device, usable_cores(state.prepared))
            except Exception as error:
                self._leave_out(self.waiting, Failure.of(error).reason)
            else:
                self.by_seed = probed.draws_random
                levels = OPTIMIZER_KEYS, ["seed"] if self.by_seed else [], LENGTH_KEYS
                self.waiting = _like_jobs_together(self.waiting, levels)
                if outgrows_caches(probed.bytes_per_job, state.device):
                    self._leave_out(sharing_much(self.waiting, state.prepared), "sharing steps saves more")

    def _train(self, jobs: Sequence[Job]) -> None:
        cache = BuildCache()
        if not (compatible := self._build(jobs, cache)):
            return
        models = (prepared.task.model for prepared in cache.tasks.values())
        initial = {m: [each.detach().clone() for each in (*m.parameters(), *m.buffers())] for m in models}
        cores = min(map(usable_cores, cache.tasks.values()))
        groups = []
        for whole in compatible:
            for group in _by_progress(whole):
                # Stacks that ran in parallel stop at different steps, and may have one job left each.
                if len(whole if cores > 1 else group) > 1:
                    groups.append(group)
                else:
                    self._leave_out([group[0].job], NO_PARTNER_OF_SEED if self.by_seed else NO_PARTNER)
        tiny = all(is_tiny(group[0].trainer.state) for group in groups)
        for stacks in in_rounds(groups, cores, tiny, BuiltJob.updates_left):
            self._run_round(stacks, initial)

    def _build(self, jobs: Sequence[Job], cache: BuildCache) -> list[list[BuiltJob]]:
        """Builds the jobs, and returns those that can be stacked, in groups that can share a stack."""
        compatible: dict[Hashable, list[BuiltJob]] = defaultdict(list)
        tasks = BuiltTasks()
        try:
            for job in jobs:
                try:
                    trainer = job.build_trainer(cache)
                    # Resolved, because a task's key may refer to one that is swept
                    task = repr(group_node(job.cfg, "task"))
                except Exception:  # which running it alone will report
                    self._leave_out([job], "of an error in the set-up")
                    continue
                constants = tasks.constants(trainer.state.prepared)
                seed = trainer.state.config.seed if self.by_seed else None
                try:
                    key = task, seed, constants, signature(trainer.state)
                except SchedulerNotStackable as error:
                    self._leave_out([job], str(error))
                else:
                    compatible[key].append(BuiltJob(job, trainer))
            tasks.check()
        except Exception as error:
            # All at once, so that a large task is not built a second time for each of its jobs
            self._leave_out([*jobs, *self.waiting], Failure.of(error).reason)
            return []
        return list(compatible.values())

    def _run_round(self, stacks: Round, initial: InitialWeights) -> None:
        """Runs the stacks in parallel. The jobs of one that runs out of memory wait for a smaller stack."""
        works = [partial(run_stack, [built.trainer for built in stack], initial) for stack in stacks]
        at_once, again = sum(map(len, stacks)), []
        with deferred_signals() as stopping, closing(run_in_parallel(works, stopping)) as messages:
            failures = _show_progress(stacks, messages)
            for index, failure in sorted(failures.items()):
                for job, _ in stacks[index] if failure.discard_weights else ():
                    job.folder.clear()
                # They resume from their last checkpoints, or else from where the stack started.
                unfinished = [job for job, _ in stacks[index] if not job.folder.has(RESULT)]
                if failure.out_of_memory:
                    again += unfinished
                else:
                    self._leave_out(unfinished, failure.reason)
        if failures:
            gc.collect()
        if again:
            self.capacity, self.waiting = at_once // 2, again + self.waiting
            terminal.note(f"Out of memory, or killed, with {at_once} jobs at once. Halving that.")

    def _leave_out(self, jobs: Sequence[Job], reason: str) -> None:
        for job in jobs:
            self.single.setdefault(job.number, (job, reason))
        self.waiting = [job for job in self.waiting if job.number not in self.single]


def _by_progress(jobs: Sequence[BuiltJob]) -> list[list[BuiltJob]]:
    """The jobs, grouped by their step and their place in the data."""
    groups: dict[Hashable, list[BuiltJob]] = defaultdict(list)
    for built in jobs:
        groups[built.trainer.state.step, built.trainer.state.position].append(built)
    return list(groups.values())


def _show_progress(
    stacks: Round, messages: Iterator[tuple[int, int | Failure | ProcessEnded]]
) -> dict[int, Failure]:
    """Shows a progress bar until the stacks have ended. Returns the failures, by the stack's index."""
    started: set[int] = set()
    # Of the stacks that are still running
    steps: dict[int, int] = {}
    failures: dict[int, Failure] = {}

    def receive(index: int, message: int | Failure | ProcessEnded) -> None:
        steps.pop(index, None)
        if isinstance(message, int):
            started.add(index)
            steps[index] = message
        elif isinstance(message, Failure):
            failures[index] = message
        elif status := message.status:
            how = signal.strsignal(-status) if status < 0 else f"status {status}"
            # Linux kills a process rather than refuse it memory.
            failures[index] = Failure(f"their process ended ({how})", status == -signal.SIGKILL)

    for message in messages:
        receive(*message)
        if len(started | failures.keys()) == len(stacks):
            break
    if started:
        _show_start([stacks[index] for index in sorted(started)])
    end = max(built.trainer.end_step for stack in stacks for built in stack)
    start = min(steps.values(), default=0)
    with tqdm(total=end, initial=start, unit="step", leave=False, disable=None if steps else True) as bar:
        for message in messages:
            receive(*message)
            bar.update(min(steps.values(), default=bar.n) - bar.n)
    return failures


def _show_start(stacks: Round) -> None:
    """Says which jobs are stacked, and prints each of their warnings once."""
    jobs = [built for stack in stacks for built in stack]
    how = f", as {len(stacks)} stacks side by side" if len(stacks) > 1 else ""
    terminal.note(
        f"Stacked: {job_numbers([job for job, _ in jobs])}, on {jobs[0].trainer.state.device}{how}."
    )
    warned = defaultdict(list)
    for job, trainer in jobs:
        for warning in job.warnings(trainer):
            warned[warning].append(job.number)
    for warning, numbers in warned.items():
        terminal.show_warning(warning, *numbers)
