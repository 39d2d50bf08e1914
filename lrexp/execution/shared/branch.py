"""A job that takes over its first steps from earlier jobs, and leaves snapshots for later ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lrexp.execution.shared.snapshot import Snapshot
from lrexp.execution.state_check import KeepsState, StateCheck, file_stamps, require_repeatable
from lrexp.execution.updates import Updates
from lrexp.training.batches import checksum
from lrexp.training.prepared_task import Scores
from lrexp.training.state import TrainState, model_tensors
from lrexp.training.trainer import Trainer


@dataclass(eq=False)
class Branch:
    """A job's updates, and what earlier jobs have left for it, by step."""

    updates: Updates
    snapshots: dict[int, Snapshot] = field(default_factory=dict)
    evaluations: dict[int, dict[str, Any]] = field(default_factory=dict)
    # The scores of the untrained model, which is the same in jobs that share steps
    untrained: tuple[Scores, Scores] | None = None

    def stops_until(self, step: int) -> list[int]:
        """The steps whose snapshots it needs to reach `step` with its own validations and checkpoints."""
        pauses = self.updates.pauses
        unscored = (at for at in pauses.validations_before(step) if at not in self.evaluations)
        stops = {*unscored, pauses.stable or 0, pauses.last_checkpoint(step), step}
        return sorted(at for at in stops if 0 < at <= step)

    def route(self) -> list[int]:
        """The steps of the snapshots to load in turn, to skip as far as the stored ones allow."""
        routes = map(self.stops_until, sorted(self.snapshots, reverse=True))
        return next((stops for stops in routes if self.snapshots.keys() >= set(stops)), [])

    def receive(self, snapshot: Snapshot, state: TrainState) -> None:
        """Stores an earlier job's snapshot and validations, and drops the snapshots no longer needed."""
        self.snapshots[state.step] = snapshot
        self.evaluations |= {each["step"]: each for each in state.history.evaluations}
        if (route := self.route()) and route[-1] == state.step:
            self.snapshots = {step: self.snapshots[step] for step in route}

    def restore(self, step: int, state: TrainState) -> None:
        """Loads the snapshot of `step` into the state, and adds the validations of the steps skipped."""
        due = (at for at in self.updates.pauses.validations_before(step) if at >= state.step)
        done = {each["step"] for each in state.history.evaluations}
        state.history.evaluations += [self.evaluations[at] for at in due if at not in done]
        self.snapshots.pop(step).restore(state)


class Handover:
    """Trains one job's `Branch`. Give it to `Trainer.run`.

    The job makes its first update itself, which must give the loss that the snapshots started with.

    Args:
        later: The jobs that have still to run, each with the number of steps that it has from this one.
    """

    def __init__(self, trainer: Trainer, own: Branch, later: Mapping[Branch, int]) -> None:
        self._trainer, self._state, self._own = trainer, trainer.state, own
        self._built_groups = [dict(group) for group in self._state.optimizer.param_groups]
        # The later jobs that get a snapshot, by its step
        self._offers: dict[int, list[Branch]] = {}
        for branch, common in later.items():
            self._plan_offers(branch, common)
        self._served: set[Branch] = set()
        # From the first update on, which has filled any lazy caches
        self._check: StateCheck | None = None
        # The data as it is before training
        self._data = (
            (trainer.spec.data_checksums, file_stamps(self._state)) if self._offers or own.snapshots else None
        )
        self._last_step = 0
        # Why it took over or left less than was planned
        self.obstacle: str | None = None

    def _plan_offers(self, branch: Branch, common: int) -> None:
        reached = max(branch.route(), default=0)
        if common > reached:
            pauses, saves = self._own.updates.pauses, branch.updates.pauses
            needed = (common, saves.stable, saves.last_checkpoint(common))
            for step in branch.stops_until(common):
                # This job's scores will stand for the other's.
                if step > reached and (step in needed or not pauses.validates_at(step)):
                    self._offers.setdefault(step, []).append(branch)

    def next_stop(self, step: int) -> int:
        """The first later step at which `pause` has work to do."""
        if not step and (self._offers or self._own.snapshots):
            return 1
        return min((at for at in self._offers if at > step), default=self._trainer.end_step)

    def pause(self, stopping: Callable[[], bool]) -> None:
        """Takes over or leaves a snapshot, and validates the job, if that is due at this step."""
        state = self._state
        # Under fp16 an update may have been skipped.
        if state.diverged or state.step == self._last_step or not (self._offers or self._own.snapshots):
            return
        try:
            if state.step == 1:
                self._check = StateCheck(state)
                self._take_over(stopping)
            self._leave_snapshot()
            if self._offers:
                self._validate()
        except KeepsState as obstacle:
            self.obstacle = str(obstacle)
            self._offers.clear()
        self._own.snapshots.clear()
        self._last_step = state.step

    def _take_over(self, stopping: Callable[[], bool]) -> None:
        state, own, route = self._state, self._own, self._own.route()
        if any(own.snapshots[step].first_loss != state.history.losses[0] for step in route):
            raise KeepsState("the task gives another first loss in each job")
        if any(own.snapshots[step].data != self._data for step in route):
            raise KeepsState("the task's data has changed since an earlier job read it")
        for step in route:
            self._check_state()
            own.restore(step, state)
            self._trainer.took_over()
            state.prepared.untrained = state.prepared.untrained or own.untrained
            if step == route[-1] or stopping():
                break
            self._validate()
            if self._trainer.pause_is_due():
                self._trainer.validate_and_save()
        self._offers = {step: branches for step, branches in self._offers.items() if step >= state.step}

    def _leave_snapshot(self) -> None:
        state = self._state
        if not (branches := self._offers.pop(state.step, None)):
            return
        self._check_state()
        if not np.array_equal(state.history.rates, self._own.updates.settings[: state.step, :, 0].ravel()):
            raise KeepsState("something besides the scheduler sets the rates")
        try:
            snapshot = Snapshot(state, self._built_groups, self._data, self._trainer.folder.path)
        except OSError as error:
            raise KeepsState(f"a snapshot cannot be kept ({error.strerror})") from error
        for branch in branches:
            branch.receive(snapshot, state)
        self._served.update(branches)

    def _validate(self) -> None:
        """Runs a validation that is due. One that changes the model ends the sharing."""
        state = self._state
        if self._trainer.pause_is_due() and self._own.updates.pauses.validates_at(state.step):
            before = checksum([model_tensors(state), state.prepared.objective.progress()])
            self._trainer.validate()
            if checksum([model_tensors(state), state.prepared.objective.progress()]) != before:
                raise KeepsState("validating changes the model")

    def _check_state(self) -> None:
        if read := self._state.prepared.objective.read_of_run():
            raise KeepsState(f"the task reads {read}, in which the jobs may differ")
        if self._check is not None:
            self._check.require_unchanged()

    def close(self) -> None:
        """Passes on the untrained model's scores, and checks the snapshots. Call it after the job's end."""
        for branch in self._served:
            branch.untrained = self._state.prepared.untrained
        try:
            if self._served:
                require_repeatable(self._state)
        except KeepsState as obstacle:
            self.obstacle = str(obstacle)
            for branch in self._served:
                branch.snapshots.clear()
