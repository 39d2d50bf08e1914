"""Takes the jobs of one stack from their first update to their files."""

import textwrap
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import nn

from lrexp.errors import is_out_of_memory
from lrexp.execution.pool import Stopping
from lrexp.execution.slots import Slot
from lrexp.execution.stacked.built_tasks import BuiltTasks
from lrexp.execution.stacked.followers import Followers, Sources
from lrexp.execution.stacked.stack import MAX_CHUNK, Stack
from lrexp.execution.stacked.stackable import NotStackable, probe
from lrexp.execution.state_check import KeepsState
from lrexp.stepping.tracing import is_built_in
from lrexp.store.claims import job_locked
from lrexp.training.batches import checksum
from lrexp.training.loop import READ_EVERY, suitable_threads, train
from lrexp.training.state import model_tensors
from lrexp.training.trainer import Trainer

# The stack checks for signals and divergence, and reports its progress, about this often.
CHUNK_SECONDS = 0.5
# A stack of fewer jobs gains no more from threads than one job does.
FEW_JOBS = 4

# Each seed's model, with copies of its parameters and buffers as they were built
InitialWeights = dict[nn.Module, list[torch.Tensor]]
# The row of a stack that holds each job's weights
Rows = dict[Trainer, int]


@dataclass(frozen=True)
class Failure:
    """Why a stack stopped. It holds text, because not every error can be sent to another process."""

    reason: str
    out_of_memory: bool = False
    # True if the task did what a stack cannot follow. A lack of memory, a full disk or a signal does not.
    discard_weights: bool = False

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, NotStackable | KeepsState):
            return cls(str(error), discard_weights=True)
        summary = textwrap.shorten(str(error), 200, placeholder=" ...")
        out_of_memory = is_out_of_memory(error)
        discard = not (out_of_memory or isinstance(error, OSError))
        return cls(f"stacking failed with {type(error).__name__} ({summary})", out_of_memory, discard)


def run_stack(
    trainers: Sequence[Trainer],
    sources: Sources,
    tasks: BuiltTasks,
    initial: InitialWeights,
    slot: Slot,
    stopping: Stopping,
) -> Iterator[int | Failure]:
    """Trains the jobs as one stack. Yields each step that it reaches, from its first, or a `Failure`."""
    first = trainers[0]
    try:
        # One job's lock is enough to keep another command out of the sweep's folder.
        with job_locked(first.folder, first.spec):
            for step in _train(trainers, Followers(sources), initial, stopping):
                tasks.require_unchanged()
                yield step
            tasks.require_unchanged()
    except (Exception, SystemExit) as error:
        yield Failure.of(error)


def _build_stack(trainers: Sequence[Trainer], rows: Rows, initial: InitialWeights) -> Stack:
    stack = Stack([trainer.state for trainer in rows], probe(trainers[0].state))
    for trainer in trainers:
        model = trainer.state.model
        for tensor, value in zip((*model.parameters(), *model.buffers()), initial[model], strict=True):
            tensor.detach().copy_(value)
        trainer.start(has_hidden_state=False)
        if trainer in rows:
            stack.copy_in(rows[trainer])
    stack.verify()
    return stack


class _TimeShare:
    """Divides the time that passes among the jobs that are training."""

    def __init__(self) -> None:
        self._started = self._last = time.perf_counter()
        self._seconds_each = 0.0

    def so_far(self, jobs: int) -> float:
        """The share of a job that is still training, where so many have trained since the last call."""
        before, self._last = self._last, time.perf_counter()
        self._seconds_each += (self._last - before) / jobs
        return self._seconds_each / (self._last - self._started or 1)


def _train(
    trainers: Sequence[Trainer], followers: Followers, initial: InitialWeights, stopping: Stopping
) -> Iterator[int]:
    stack: Stack | None = None
    time_share = _TimeShare()
    # `StackedAdamW` makes one more pass over the rows from the first to the last with a beta1 of its own.
    rows = _numbered(sorted((each for each in trainers if each not in followers), key=_cycles_momentum))
    while rows:
        with suitable_threads(trainers[0].state) if len(rows) < FEW_JOBS else nullcontext():
            if stack is None:
                stack = _build_stack(trainers, rows, initial)
            else:
                stack = stack.regrouped({trainer.state: row for trainer, row in rows.items()})
            # On a CPU, vmap over one job can take twice as long as the job does without it.
            if len(rows) + len(followers) == 1 and not stack.is_linear and stack.device.type == "cpu":
                (last,) = rows
                stack.copy_out(0, last.state)
                del stack
                yield from _train_alone(last, stopping, time_share)
                return
            rows = yield from _train_until_regrouped(stack, _numbered(rows), followers, stopping, time_share)


def _train_alone(trainer: Trainer, stopping: Stopping, time_share: _TimeShare) -> Iterator[int]:
    """Takes a stack's last job to its end, in the ordinary training loop."""
    state = trainer.state
    yield state.step
    while not trainer.has_ended and not stopping():
        if trainer.pause_is_due():
            trainer.validate_and_save()
        train(state, min(READ_EVERY, trainer.next_pause(state.step) - state.step), stopping)
        trainer.log_events()
        yield state.step
    # A later stack may step an optimizer of this model, for a scheduler's sake.
    state.model.zero_grad()
    trainer.finish(time_share.so_far(1))
    state.optimizer.state.clear()


def _cycles_momentum(trainer: Trainer) -> bool:
    scheduler = trainer.state.scheduler
    return is_built_in(scheduler) and scheduler.momenta_ahead(0) is not None


def _numbered(trainers: Iterable[Trainer]) -> Rows:
    return {trainer: row for row, trainer in enumerate(trainers)}


def _train_until_regrouped(
    stack: Stack, rows: Rows, followers: Followers, stopping: Stopping, time_share: _TimeShare
) -> Generator[int, None, Rows]:
    """Trains until a follower needs a row, or a pause at which jobs have ended. Returns those that go on."""
    step, chunk, at_pause = stack.first_job.step, 1, True
    while True:
        yield step
        followers.catch_up()
        leaders = followers.leaders()
        if parting := followers.parting():
            for trainer in parting:
                followers.remove(trainer)
            # They go first: a stack takes its step from its first job, and one that has diverged is behind.
            return {trainer: rows[leaders[trainer]] for trainer in parting} | rows
        stop, share = stopping(), time_share.so_far(len(rows) + len(followers))
        # Before their leaders, whose rows are cleared when they end
        for trainer, leader in leaders.items():
            _pause_or_finish(stack, rows[leader], trainer, stop, share, is_shared=True)
            if stop or trainer.has_ended:
                followers.remove(trainer)
        for trainer, row in rows.items():
            _pause_or_finish(stack, row, trainer, stop, share, is_shared=trainer in leaders.values())
        rows = {trainer: row for trainer, row in rows.items() if row in stack.active}
        # Only at a pause: a stack's size can change its rounding, and the other chunks end by the clock.
        if not rows or (at_pause and len(rows) < len(stack.jobs)):
            return rows
        pauses = {row: trainer.next_pause(step) for trainer, row in rows.items()}
        updates = min(chunk, min([*pauses.values(), *followers.next_pause(step)]) - step)
        started = time.perf_counter()
        stack.train(updates)
        seconds_per_update = (time.perf_counter() - started) / updates
        chunk = max(min(int(CHUNK_SECONDS / seconds_per_update), 4 * chunk, MAX_CHUNK), 1)
        step += updates
        at_pause = any(pauses[row] == step and not job.diverged for row, job in stack.active.items())


def _pause_or_finish(
    stack: Stack, row: int, trainer: Trainer, stop: bool, time_share: float, is_shared: bool
) -> None:
    """Lets a job validate, save or finish, if that is due. A follower does so with its leader's row."""
    owns_row = stack.jobs[row] is trainer.state
    if stop or trainer.has_ended:
        stack.copy_out(row, trainer.state)
        trainer.finish(time_share)
        if owns_row:
            stack.freeze(row)
    elif trainer.pause_is_due():
        stack.copy_out(row, trainer.state)
        before = is_shared and checksum(model_tensors(trainer.state))
        trainer.validate_and_save()
        if is_shared and checksum(model_tensors(trainer.state)) != before:
            raise NotStackable("validating changes the model, which jobs with steps in common share")
        if owns_row:
            stack.weights.copy_in(row, trainer.state)  # validation may have changed a buffer
    trainer.state.optimizer.state.clear()
    trainer.log_events()
