"""Checks that the tasks of a stack, one for each seed, are independent and keep no state."""

from collections.abc import Hashable

from lrexp.execution.purity import MayKeepState, task_constants
from lrexp.execution.stacked.probe import NotStackable
from lrexp.tasks.task import Task, has_plain_pairs
from lrexp.training.batches import checksum, plain_tensors
from lrexp.training.prepared_task import PreparedTask


class BuiltTasks:
    """Records each task as it was built. A stack builds all before it trains, and one may change another."""

    def __init__(self) -> None:
        self._as_built: dict[PreparedTask, tuple[Hashable, int]] = {}

    def constants(self, prepared: PreparedTask) -> Hashable:
        """The constants that the task's code reads, equal throughout a stack. Call it after each build."""
        if prepared not in self._as_built:
            self._as_built[prepared] = _describe(prepared.task)
        return self._as_built[prepared][0]

    def check(self) -> None:
        """Raises `NotStackable` if the tasks share weights, or one has changed since it was built."""
        trained = [w for each in self._as_built for w in each.task.model.parameters() if w.requires_grad]
        if len(set(trained)) < len(trained):
            raise NotStackable("the task returns the same model for several seeds")
        if any(_describe(each.task) != before for each, before in list(self._as_built.items())[:-1]):
            raise NotStackable("building the task for one seed changes it for another")


def _describe(task: Task) -> tuple[Hashable, int]:
    """The constants that its code reads, and a checksum of its weights and data."""
    if task.stackable is False:
        raise NotStackable("the task has stackable=False")
    if not has_plain_pairs(task):
        raise NotStackable("a stack takes only indexed rows of (input, target), with a loss and no collate")
    try:
        constants = None if task.stackable else task_constants(task)
    except MayKeepState as doubt:
        raise NotStackable(
            f"the task may keep state of its own ({doubt}). If it keeps none, pass stackable=True to Task"
        ) from doubt
    data = [plain_tensors(each) or each for each in (task.train, task.val)]
    return constants, checksum([*task.model.parameters(), *task.model.buffers(), data])
