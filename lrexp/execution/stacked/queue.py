"""Trains a group of jobs in stacks that fit into memory, and notes in their facts why some cannot be."""

import gc
import signal
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from tqdm import tqdm

from lrexp.errors import SchedulerFailed
from lrexp.execution import terminal
from lrexp.execution.job import job_numbers
from lrexp.execution.plan import Plan, make_plan, stacking_order
from lrexp.execution.pool import ProcessEnded, Stopping, Work, run_in_slots
from lrexp.execution.slots import Slot
from lrexp.execution.stacked.built_tasks import BuiltTasks
from lrexp.execution.stacked.cores import usable_cores
from lrexp.execution.stacked.runner import Failure, InitialWeights, run_stack
from lrexp.execution.stacked.sizes import even_share, jobs_at_once, outgrows_caches
from lrexp.execution.stacked.stackable import batch_at, probe, signature
from lrexp.execution.state_check import KeepsState
from lrexp.execution.task_job import BAD_SET_UP, TaskJob
from lrexp.execution.tracing import learn_updates, require_plain_scheduler
from lrexp.store.run_folder import RESULT
from lrexp.torch_internals import without_dynamo
from lrexp.training.interrupts import deferred_signals
from lrexp.training.loop import is_tiny
from lrexp.training.state import TrainState
from lrexp.training.trainer import Trainer

if TYPE_CHECKING:
    from lrexp.config.prepare import BuildCache


class BuiltJob(NamedTuple):
    """A job, and the Trainer that has been built for it."""

    job: TaskJob
    trainer: Trainer


# Stacks that run in parallel, each as the list of its jobs
Round = list[list[BuiltJob]]


def run_stacked(jobs: Sequence[TaskJob], stopping: Stopping) -> None:
    """Trains the jobs in stacks. Those that have to run one by one get the fact `not_stackable`."""
    with without_dynamo():
        _Queue(list(jobs), stopping).run()


@dataclass
class _Queue:
    """The jobs that wait for a stack. Only as many as fit into memory are built at a time."""

    waiting: list[TaskJob]
    stopping: Stopping
    # The most jobs that train at once, once it has been measured
    capacity: int | None = None

    def run(self) -> None:
        while self.waiting and not self.stopping():
            if self.capacity is None:
                self._measure_capacity()
            elif self.capacity < 2:
                self._leave_out(self.waiting, "two of them do not fit into the memory that is free")
            else:
                count = even_share(len(self.waiting), self.capacity)
                jobs, self.waiting = self.waiting[:count], self.waiting[count:]
                self._train(jobs)

    def _measure_capacity(self) -> None:
        """Runs one batch of the first job. What that shows of its task holds for them all."""
        tasks = BuiltTasks()
        for _, trainer in self._build(self.waiting[:1], self.waiting[0].config.new_cache(), tasks):
            state = trainer.state
            try:
                probed = probe(state, after_pass=tasks.require_unchanged)
                _validate_one_batch(state)
                tasks.require_unchanged()
                self.capacity = jobs_at_once(probed.bytes_per_job, state.device, usable_cores(state.prepared))
            except Exception as error:
                tasks.undo()
                self._leave_out(self.waiting, Failure.of(error).reason)
                return
            is_large = outgrows_caches(probed.bytes_per_job, state.device)
            size = "large" if is_large else "tiny" if is_tiny(state) else "medium"
            for job in self.waiting:
                _learn(job, signature=None, progress=None, draws_random=probed.draws_random, size=size)
            if is_large:
                learn_updates(self.waiting, {self.waiting[0].number: state})
            self._plan(self.waiting)
            by_number = {job.number: job for job in self.waiting}
            self.waiting = [by_number[each] for each in stacking_order([job.facts for job in self.waiting])]

    def _train(self, jobs: Sequence[TaskJob]) -> None:
        cache, tasks = jobs[0].config.new_cache(), BuiltTasks()
        if not (built := {each.job.number: each for each in self._build(jobs, cache, tasks)}):
            return
        jobs, cores = [job for job, _ in built.values()], min(map(usable_cores, cache.tasks.values()))
        for job in jobs:
            _learn(job, cores=cores)
        learn_updates(jobs, {number: each.trainer.state for number, each in built.items()})
        models = (prepared.task.model for prepared in cache.tasks.values())
        initial = {m: [each.detach().clone() for each in (*m.parameters(), *m.buffers())] for m in models}
        plan = self._plan(jobs)
        for stacks in plan.rounds:
            self._run_round([[built[number] for number in stack] for stack in stacks], plan, tasks, initial)

    def _plan(self, jobs: Sequence[TaskJob]) -> Plan:
        """Plans by what is known now, and leaves out the jobs that are no longer to be stacked."""
        plan = make_plan([job.facts for job in jobs])
        for job in jobs:
            if (decision := plan.decisions[job.number]).way != "stacked":
                self._leave_out([job], decision.reason)
        return plan

    def _build(self, jobs: Sequence[TaskJob], cache: "BuildCache", tasks: BuiltTasks) -> list[BuiltJob]:
        """Builds the jobs, and returns those that can be stacked."""
        built = []
        try:
            for job in jobs:
                try:
                    trainer = job.build_trainer(cache)
                except Exception:  # which running it alone will report
                    self._leave_out([job], BAD_SET_UP)
                    continue
                state = trainer.state
                key = tasks.constants(state), signature(state)
                _learn(job, signature=key, on_cpu=state.device.type == "cpu")
                try:
                    require_plain_scheduler(job, state)
                    if trainer.resume_point and trainer.resume_point.checkpoint["hidden"]["values"]:
                        raise KeepsState("its checkpoint holds state that is no parameter or buffer")
                except (KeepsState, SchedulerFailed) as error:
                    self._leave_out([job], str(error))
                    continue
                _learn(job, progress=(state.step, state.position), updates_left=trainer.end_step - state.step)
                _learn(job, has_checkpoint=trainer.resume_point is not None)
                built.append(BuiltJob(job, trainer))
            tasks.require_independent()
        except Exception as error:
            # All at once, so that a large task is not built a second time for each of its jobs
            self._leave_out([*jobs, *self.waiting], Failure.of(error).reason)
            return []
        return built

    def _run_round(self, stacks: Round, plan: Plan, tasks: BuiltTasks, initial: InitialWeights) -> None:
        """Runs the stacks in parallel. The jobs of one that runs out of memory wait for a smaller stack."""
        works: list[Work[int | Failure]] = []
        for stack in stacks:
            trainers = {job.number: trainer for job, trainer in stack}
            decisions = ((trainers[number], plan.decisions[number]) for number in trainers)
            sources = {
                trainer: (trainers[decision.source], decision.shared_steps)
                for trainer, decision in decisions
                if decision.source is not None
            }
            works.append(partial(run_stack, list(trainers.values()), sources, tasks, initial))
        at_once, again = sum(map(len, stacks)), []
        with deferred_signals() as signalled:
            with closing(side_by_side(works, lambda: signalled() or self.stopping())) as messages:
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

    def _leave_out(self, jobs: Sequence[TaskJob], reason: str) -> None:
        for job in jobs:
            _learn(job, not_stackable=job.facts.not_stackable or reason)
        self.waiting = [job for job in self.waiting if not job.facts.not_stackable]


def side_by_side(
    works: Sequence[Work[int | Failure]], stopping: Stopping
) -> Generator[tuple[int, int | Failure | ProcessEnded], None, None]:
    """Runs each stack in a process with one thread, but a single one here."""
    return run_in_slots(works, [Slot(threads=1)] * len(works) if len(works) > 1 else [], stopping)


@torch.no_grad()
def _validate_one_batch(state: TrainState) -> None:
    """Runs the metrics, whose hidden state the jobs of one seed would share."""
    modes = {module: module.training for module in state.model.modules()}
    state.prepared.objective.scores(state.model.eval(), batch_at(state, state.position))
    for module, training in modes.items():
        module.train(training)


def _learn(job: TaskJob, **facts: Any) -> None:
    job.facts = replace(job.facts, **facts)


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
        elif message.status:
            # Linux kills a process rather than refuse it memory.
            failures[index] = Failure(f"their process ended ({message})", message.status == -signal.SIGKILL)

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
