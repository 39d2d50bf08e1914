"""Checks that the tasks of a stack, one for each seed, are independent and keep no hidden state."""

from collections.abc import Hashable

from lrexp.execution.stacked.stackable import NotStackable
from lrexp.execution.state_check import KeepsState, StateCheck, constants
from lrexp.tasks.task import has_plain_pairs
from lrexp.training.batches import checksum
from lrexp.training.prepared_task import PreparedTask
from lrexp.training.state import TrainState, model_tensors


class BuiltTasks:
    """Records each task as it was built. A stack builds all before it trains, and one may change another."""

    def __init__(self) -> None:
        self._constants: dict[PreparedTask, Hashable] = {}
        self._weights: dict[TrainState, int] = {}
        self._checks: list[StateCheck] = []

    def constants(self, state: TrainState) -> Hashable:
        """The constants that the task's code reads, equal throughout a stack. Call it after each build."""
        if state.task.stackable is False:
            raise NotStackable("the task has stackable=False")
        if not has_plain_pairs(state.task):
            raise NotStackable(
                "a stack takes only indexed rows of (input, target), with a loss and no collate"
            )
        if state.prepared not in self._constants:
            self._checks.append(StateCheck(state, without=("optimizer",)))
            self._checks[-1].require_undoable()
            self._constants[state.prepared] = constants(state)
            self._weights[state] = checksum(model_tensors(state))
        return self._constants[state.prepared]

    def require_independent(self) -> None:
        """Raises `NotStackable` if the tasks share weights, or one has changed since it was built."""
        trained = [w for each in self._weights for w in each.model.parameters() if w.requires_grad]
        if len(set(trained)) < len(trained):
            raise NotStackable("the task returns the same model for several seeds")
        try:
            for check in self._checks[:-1]:
                check.require_unchanged()
            if any(checksum(model_tensors(each)) != before for each, before in self._weights.items()):
                raise KeepsState
        except KeepsState:
            raise NotStackable("building the task for one seed changes it for another") from None

    def require_unchanged(self) -> None:
        """Raises `KeepsState` if any hidden state has changed, and then puts back what outlives the tasks."""
        try:
            for check in self._checks:
                check.require_unchanged()
        except KeepsState:
            self.undo()
            raise

    def undo(self) -> None:
        for check in self._checks:
            check.undo()
