"""Trains a group of like jobs in stacks of the size that fits."""

import gc
import math
import textwrap
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import torch
from torch import nn
from tqdm import tqdm

from lrexp.app import terminal
from lrexp.app.execution import Execution
from lrexp.app.job import Job, job_numbers
from lrexp.app.plan import Shelf
from lrexp.app.settings import group_node
from lrexp.runs.folder import RESULT
from lrexp.training.interrupts import deferred_signals
from lrexp.training.stacked.stack import LONGEST_STRETCH, Stack
from lrexp.training.stacked.survey import NotStackable, height, signature, survey

# The stack comes up for signals, progress and divergence about this often.
STRETCH_SECONDS = 0.25

Pair = tuple[Job, Execution]
# Each seed's model, and its state before any job took its turn with it
Initial = dict[nn.Module, list[torch.Tensor]]


def run_stacked(jobs: Sequence[Job]) -> list[tuple[Job, str]]:
    """Returns the jobs that have to run alone, each with the reason."""
    return _Group(list(jobs)).run()


def _out_of_memory(error: Exception) -> bool:
    # The CPU's allocator raises a plain RuntimeError.
    return isinstance(error, MemoryError | torch.cuda.OutOfMemoryError) or any(
        words in str(error) for words in ("out of memory", "can't allocate memory", "not enough memory")
    )


def _reason(error: Exception) -> str:
    if isinstance(error, NotStackable):
        return str(error)
    gist = textwrap.shorten(str(error), 200, placeholder=" ...")
    return f"stacking failed with {type(error).__name__} ({gist})"


@dataclass
class _Group:
    waiting: list[Job]
    alone: list[tuple[Job, str]] = field(default_factory=list)
    size: int | None = None

    def run(self) -> list[tuple[Job, str]]:
        while self.waiting:
            if self.size is None:
                self._measure()
            elif self.size < 2:
                self._give_up(self.waiting, "two of them do not fit into the memory that is free")
            else:
                # Stacks of even height, and no job left over
                count = math.ceil(len(self.waiting) / math.ceil(len(self.waiting) / self.size))
                count += len(self.waiting) - count == 1
                jobs, self.waiting = self.waiting[:count], self.waiting[count:]
                self._run(jobs)
        return self.alone

    def _run(self, jobs: Sequence[Job]) -> None:
        shelf = Shelf()
        alike = self._prepare(jobs, shelf)
        models = (subject.task.model for subject in shelf.subjects.values())
        initial = {m: [each.detach().clone() for each in (*m.parameters(), *m.buffers())] for m in models}
        for pairs in alike:
            self._attempt(pairs, initial)

    def _give_up(self, jobs: Sequence[Job], reason: str) -> None:
        self.alone += [(job, reason) for job in jobs]
        numbers = {job.origin.job for job in jobs}
        self.waiting = [job for job in self.waiting if job.origin.job not in numbers]

    def _measure(self) -> None:
        for ((_, execution),) in self._prepare(self.waiting[:1], Shelf()):
            try:
                self.size = height(survey(execution.trainee).bytes_per_job, execution.trainee.subject.device)
            except Exception as error:
                self._give_up(self.waiting, _reason(error))

    def _prepare(self, jobs: Sequence[Job], shelf: Shelf) -> list[list[Pair]]:
        alike: dict[Hashable, list[Pair]] = defaultdict(list)
        for job in jobs:
            try:
                execution = job.prepare(shelf)
                # Resolved, because a task's key may refer to one that is swept
                task = repr(group_node(job.cfg, "task"))
            except Exception:  # which running it alone will report
                self._give_up([job], "of an error in the set-up")
            else:
                alike[task, execution.plan.clock, signature(execution.trainee)].append((job, execution))
        return list(alike.values())

    def _attempt(self, pairs: list[Pair], initial: Initial) -> None:
        jobs = [job for job, _ in pairs]
        if len(pairs) == 1:
            self._give_up(jobs, "no job beside it has the same task, optimizer settings and steps done")
            return
        try:
            with deferred_signals() as stopping:
                _train(pairs, initial, stopping)
            return
        except Exception as error:
            reason = None if _out_of_memory(error) else _reason(error)
        # They go on from their last checkpoints.
        left = [job for job in jobs if not job.folder.has(RESULT)]
        pairs.clear()
        gc.collect()
        if reason is None:
            self.size, self.waiting = len(jobs) // 2, left + self.waiting
            terminal.note(f"Out of memory with {len(jobs)} jobs in a stack. Halving it.")
        else:
            self._give_up(left, reason)


def _fill(executions: Sequence[Execution], initial: Initial) -> Stack:
    trainees = [execution.trainee for execution in executions]
    stack = Stack(trainees, survey(trainees[0]))
    for row, execution in enumerate(executions):
        model = execution.trainee.subject.task.model
        for tensor, value in zip((*model.parameters(), *model.buffers()), initial[model], strict=True):
            tensor.detach().copy_(value)
        execution.load()
        execution.begin()
        stack.take(row)
    stack.verify()
    return stack


def _train(pairs: Sequence[Pair], initial: Initial, stopping: Callable[[], bool]) -> None:
    executions = [execution for _, execution in pairs]
    stack = _fill(executions, initial)
    terminal.note(f"Stacked: {job_numbers([job for job, _ in pairs])}, on {stack.device}.")
    for job, execution in pairs:
        terminal.show_warnings(execution.plan.warnings, job.origin.job)
    step, stretch = executions[0].trainee.step, 1
    end = max(execution.plan.pauses.end for execution in executions)
    with tqdm(total=end, initial=step, unit="step", leave=False, disable=None) as bar:
        while True:
            stop = stopping()
            for row in list(stack.live):
                _attend(stack, row, executions[row], stop)
            if not stack.live:
                return
            updates = min(
                stretch, min(executions[row].plan.pauses.next_after(step) for row in stack.live) - step
            )
            started = time.perf_counter()
            stack.train(updates)
            pace = (time.perf_counter() - started) / updates
            stretch = max(min(int(STRETCH_SECONDS / pace), 4 * stretch, LONGEST_STRETCH), 1)
            step += updates
            bar.update(updates)


def _attend(stack: Stack, row: int, execution: Execution, stop: bool) -> None:
    if stop or execution.over:
        stack.give(row)
        execution.finish(share=1 / len(stack.trainees))
        stack.freeze(row)
    elif execution.due():
        stack.give(row)
        execution.pause()
    execution.trainee.optimizer.state.clear()
    execution.show_progress()
