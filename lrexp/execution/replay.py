"""Whether a stored job is still what its config gives: the same data, the same losses, and no state lost.

It is judged by behaviour, so a changed comment or a mended crash is no change. The stored config is built
anew, apart from the job that is to train, and must repeat the stored losses.
"""

import gc
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any
from warnings import catch_warnings

from lrexp.errors import InputError
from lrexp.execution.state_check import WAY_OUT, has_unsaved_state
from lrexp.store.records import JobSpec
from lrexp.training.checkpoint import ResumePoint, mismatch
from lrexp.training.hidden.places import Place
from lrexp.training.loop import suitable_threads, train
from lrexp.training.trainer import Trainer

# The first updates are replayed, up to this number or this time.
MOST_UPDATES = 200
SECONDS = 2.0
# Keys that can change in mid-run and leave the first loss as it was
AFTER_FIRST_LOSS = {"lr", "steps", "tokens", "epochs", "schedule", "optimizer", "clip_norm"}
# Rounding errors grow from one update to the next, but by less than this factor.
MOST_GROWTH = 300
CHANGED = "the task's data or code has changed"


@dataclass(frozen=True)
class StoredJob:
    """A job that is to be reused or continued."""

    spec: JobSpec
    losses: Sequence[float]
    # None for a job that diverged before its first checkpoint
    point: ResumePoint | None
    # Builds its config with today's code, to start from step 0 or from this checkpoint
    build: Callable[[ResumePoint | None], Trainer]

    @property
    def first_losses(self) -> list[float]:
        """Those that a replay can repeat. Where the loss has grown much, so have the rounding errors."""
        first = self.losses[: 1 if self.spec.changed_at else MOST_UPDATES]
        return list(takewhile(lambda loss: abs(loss) <= 2 * abs(first[0]) + 1, first)) or list(first[:1])


def why_stale(job: StoredJob, is_continued: bool, replayed: int) -> str | None:
    """How today's task differs from the job's, or what resuming would lose. None if nothing is seen.

    `replayed` is the number of updates that a job like this one has repeated, which need no second replay.
    An error of the task's is raised.
    """
    hidden = job.point.checkpoint["hidden"] if job.point else None
    if is_continued and hidden and hidden["lost"]:
        return f"{hidden['lost'][0]} changes in training, and a checkpoint cannot hold it. {WAY_OUT}"
    builds = _Builds(job)
    try:
        with catch_warnings(record=True):  # The job itself shows them.
            cause = _other_validation(job, builds, every_metric=not is_continued)
            if cause is None and (not replayed or len(job.first_losses) > replayed):
                cause = _other_losses(job, builds, is_continued)
            return cause
    except _Differs as error:
        return str(error)
    finally:
        builds.undo()


class _Differs(Exception):
    """The data or the model's shapes are not the stored ones."""


class _Builds:
    """Builds the stored job, one copy at a time, and undoes what the copies do to globals."""

    def __init__(self, job: StoredJob) -> None:
        self._job = job
        # Put back only in the end, so that one which no build seeds gives each copy other numbers
        self._generators: list[Place] = []

    @contextmanager
    def started(self, point: ResumePoint | None) -> Iterator[Trainer]:
        gc.collect()  # frees the copy before
        trainer = self._job.build(point)
        if self._job.point and (cause := mismatch(self._job.point.checkpoint, trainer.state)):
            raise _Differs(cause)
        if _has_other_data(self._job.spec, spec := trainer.spec):
            del trainer
            trainer = self._job.build(point)
            # Data that is drawn anew for every run is no change.
            if trainer.spec.data_checksums == spec.data_checksums:
                raise _Differs("the task's data has changed")
        trainer.load()
        try:
            with suitable_threads(trainer.state), closing(trainer.state):
                yield trainer
        finally:
            for place in trainer.hidden.changed() if trainer.hidden else ():
                if place.kind == "generator":
                    self._generators.append(place)
                elif place.origin.is_global and not place.origin.in_library:
                    place.undo()

    def undo(self) -> None:
        for place in reversed(self._generators):
            place.undo()


def _has_other_data(old: JobSpec, new: JobSpec) -> bool:
    if old.data_checksums is not None:
        # A new attribute of a dataset is no new data.
        return not set(old.data_checksums) <= set(new.data_checksums or ())
    return None not in (old.val_checksum, new.val_checksum) and old.val_checksum != new.val_checksum


def _tolerance(trainer: Trainer, training: bool) -> float:
    """How far a loss may be from the stored one, as a share of it, on another machine or in a stack."""
    if training and trainer.state.config.precision != "fp32":
        return 2e-2
    return 1e-4 if trainer.state.device.type == "cpu" else 5e-3


def _error(stored: float, now: float) -> float:
    """Their difference, as a share of the stored value. Near 0, rounding is not in proportion."""
    if not (math.isfinite(stored) and math.isfinite(now)):
        return 0.0 if math.isfinite(stored) == math.isfinite(now) else math.inf
    return abs(now - stored) / max(abs(stored), 1e-2)


def _other_validation(job: StoredJob, builds: _Builds, every_metric: bool) -> str | None:
    """Validates the checkpoint's weights, if the job did so at that step."""
    checkpoint = job.point.checkpoint if job.point else {}
    stored: dict[str, Any] = (checkpoint.get("evaluations") or [{}])[-1]
    if not stored or stored["step"] != checkpoint["step"]:
        return None
    names = [name for name in stored if name == "val_loss" or (every_metric and name != "step")]

    def differing(first: Mapping[str, float], second: Mapping[str, float], limit: float) -> str | None:
        both = (name for name in names if name in first and name in second)
        return next((name for name in both if _error(first[name], second[name]) > limit), None)

    try:
        with builds.started(job.point) as trainer:
            scores, tolerance = trainer.scores(), _tolerance(trainer, training=False)
            # A validation that changes the model, or draws numbers of its own, cannot be repeated.
            name = differing(stored, scores, tolerance)
            if name is None or differing(scores, trainer.scores(), tolerance / 100):
                return None
        del trainer
        with builds.started(job.point) as trainer:
            if differing(scores, trainer.scores(), tolerance / 100):
                return None
    except InputError:  # The checkpoint does not fit, which a build without it explains.
        with builds.started(None):
            return None
    return f"{CHANGED}: the saved weights had a {name} of {stored[name]:.6g}, and now have {scores[name]:.6g}"


def _other_losses(job: StoredJob, builds: _Builds, is_continued: bool) -> str | None:
    """Replays the first updates: as they were, and as if resumed at each, without what is not saved."""
    checkpoint = job.point.checkpoint if job.point else {}
    changed = job.spec.changed_at
    if (changed is None and checkpoint.get("resumes")) or not set(changed or ()) <= AFTER_FIRST_LOSS:
        with builds.started(None):  # for its data
            return None
    stored = job.first_losses
    with builds.started(None) as trainer:
        losses, departs = _replay(job, trainer, stored, ())
        path, is_unsaved = trainer.hidden and trainer.hidden.first_change(), False
        with suppress(Exception):
            is_unsaved = is_continued and bool(losses) and not departs and has_unsaved_state(trainer.state)
    del trainer
    if departs or is_unsaved:
        with builds.started(None) as trainer:
            again = _replay(job, trainer, losses, ())[0]
        # Of a task that draws other numbers in every run, a replay says nothing.
        if max(map(_error, losses, again), default=1) > 1e-6:
            return None
        if is_unsaved:
            return f"the loss depends on state in a worker or in compiled code, which is not saved. {WAY_OUT}"
        step = len(losses) - 1
        return f"{CHANGED}: the loss at step {step} was {stored[step]:.6g}, and is now {losses[step]:.6g}"
    # None stands for all the hidden state.
    unsaved = checkpoint["hidden"]["unsaved"] if checkpoint else None
    if is_continued and path and unsaved != []:
        # A task may fail where only a part of its state is put back.
        with suppress(Exception), builds.started(None) as trainer:
            if _replay(job, trainer, losses, unsaved)[1]:
                name = unsaved[0].partition(": ")[2] if unsaved else path
                return f"{name} changes in training and affects the loss, and the checkpoint does not hold it"
    return None


def _replay(
    job: StoredJob, trainer: Trainer, stored: Sequence[float], forgotten: Collection[str] | None
) -> tuple[list[float], bool]:
    """Returns the losses, and whether the last departs from the stored one.

    Before each update, the hidden state of the `forgotten` paths is put back as it was built, or else all.
    """
    state, losses, most = trainer.state, list[float](), 0.0
    tolerance, started = _tolerance(trainer, training=True), time.monotonic()
    # Another kind of device draws other random numbers.
    random = job.point.checkpoint["random"] if job.point else {}
    if random and next((kind for kind in ("cuda", "mps") if kind in random), "cpu") != state.device.type:
        return losses, False
    for loss in stored:
        if trainer.hidden is not None and forgotten != ():
            trainer.hidden.forget(forgotten)
        # fp16 skips an update that overflows.
        while state.step == len(losses) and not state.diverged:
            train(state, 1, lambda: False)
        if state.step == len(losses):
            break
        losses.append(state.history.losses[-1])
        if (error := _error(loss, losses[-1])) > max(tolerance, MOST_GROWTH * most):
            return losses, True
        most = max(most, error)
        if most > tolerance or time.monotonic() > started + SECONDS:
            break
    return losses, False
