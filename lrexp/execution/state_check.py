"""Whether a task's hidden state, or a scheduler's reach, forbids a stack or shared steps.

`training/hidden/` sees what changes, wherever Python can reach it. Running a batch twice shows the rest.
`replay.py` asks the same of a job that is resumed.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import BuiltinFunctionType, FunctionType
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from lrexp.stepping.tracing import step_scheduler
from lrexp.tasks.task import is_iterable
from lrexp.training import randomness
from lrexp.training.hidden.places import SCALARS, crc, is_dense
from lrexp.training.hidden.state import HiddenState, name_of
from lrexp.training.hidden.walk import Walk, is_users, names_in, with_inner
from lrexp.training.loop import autocast
from lrexp.training.state import TrainState, model_tensors

WAY_OUT = "If it has no effect on the results, pass stackable=True to Task"
# Attributes that mean something else under vmap
AUTOGRAD = {"backward", "data", "grad", "grad_fn", "register_hook", "requires_grad", "requires_grad_"}
# Methods that torch or Python call, but not in training
SET_UP = {
    "__init__",
    "__new__",
    "__post_init__",
    "__setstate__",
    "__repr__",
    "extra_repr",
    "reset_parameters",
}
# The batches that are run twice
REPEATED = 2
MOST_FILES = 2000
# The keys of a parameter group that the planner takes for constant
OTHER_KEYS = {"weight_decay", "eps", "dampening", "nesterov", "maximize", "amsgrad"}


class KeepsState(Exception):
    """A task or a scheduler does more than lrexp can follow. The message continues "because ..."."""


class StateCheck:
    """Requires that a task's hidden state stays as it is now, unless the task has `stackable=True`."""

    def __init__(self, state: TrainState, without: tuple[str, ...] = ()) -> None:
        try:
            self._hidden = None if state.task.stackable else HiddenState(state, without=without)
        except Exception as error:  # of an object that answers for its own attributes
            raise KeepsState(f"the task cannot be inspected ({type(error).__name__}: {error})") from error

    def require_unchanged(self) -> None:
        if self._hidden is not None and (path := self._hidden.first_change()) is not None:
            raise KeepsState(f"{path} may change in training, and is no parameter or buffer. {WAY_OUT}")

    def require_undoable(self) -> None:
        """Refuses a global iterator, which a trial would move on for good."""
        for place in self._hidden.walk.places if self._hidden else ():
            if place.kind == "iterator" and place.origin.is_global and not place.origin.in_library:
                raise KeepsState(f"{name_of(place)} may change in training, and outlives the task. {WAY_OUT}")

    def undo(self) -> None:
        """Leaves no trace of a trial in globals, which the next job would start from."""
        if self._hidden is not None:
            self._hidden.undo()


def require_repeatable(state: TrainState) -> None:
    """Runs the first batches twice in this process, and requires the same losses and the same hidden state.

    It shows state in a worker process and in compiled code. It moves such state, so call it after the job.
    """
    if state.task.stackable:
        return
    before = StateCheck(state)
    try:
        first = _first_losses(state)
        # The first pass has filled the caches of data that only workers had loaded.
        after = StateCheck(state)
        second = _first_losses(state)
        after.require_unchanged()
    except KeepsState:
        raise
    except Exception as error:
        raise KeepsState(f"a batch cannot be run again ({type(error).__name__}: {error})") from error
    finally:
        before.undo()
    if _differ(first, second, state):
        raise KeepsState(
            f"one batch gives another loss each time, as by a library's own generator. {WAY_OUT}"
        )


def has_unsaved_state(state: TrainState) -> bool:
    """True if the losses depend on state that no checkpoint reaches: in compiled code, or in a worker."""
    if state.task.stackable or is_iterable(state.task.train):
        return False
    data = {"train": state.task.train, "collate": state.task.collate} if state.config.workers else {}
    in_workers = {id(place.owner) for place in HiddenState(state, data).walk.places}
    hidden, first = HiddenState(state), _first_losses(state)
    for place in hidden.changed():
        if place.put is None or place.mark is not None:
            return False  # It cannot be put back, so the second pass would show nothing.
        if id(place.owner) not in in_workers:
            place.undo()
    return _differ(first, _first_losses(state), state)


def _first_losses(state: TrainState) -> list[float]:
    """The losses of the run's first batches at these weights. All that a snapshot holds is left as it was."""
    objective, config = state.prepared.objective, replace(state.config, workers=0)
    random, progress = randomness.capture(state.device), objective.progress()
    buffers = [(buffer, buffer.clone()) for buffer in state.model.buffers()]
    fresh = TrainState(config, state.prepared, state.optimizer, state.scheduler)
    try:
        with closing(fresh), autocast(state):
            batches = islice(fresh.batches(REPEATED), REPEATED)
            return [_loss(state, batch) for batch in batches]
    finally:
        randomness.restore(random, state.device)
        objective.skip_to(state.step, progress)
        for buffer, before in buffers:
            buffer.detach().copy_(before)


def _loss(state: TrainState, batch: object) -> float:
    with suppress(RuntimeError), torch.no_grad():
        return state.prepared.objective.loss(state.model, batch).item()
    # Some losses take gradients themselves.
    return state.prepared.objective.loss(state.model, batch).item()


def _differ(first: list[float], second: list[float], state: TrainState) -> bool:
    # A GPU may sum in another order each time.
    return not np.allclose(first, second, 0 if state.device.type == "cpu" else 1e-3, 0, equal_nan=True)


def file_stamps(state: TrainState) -> dict[str, object]:
    """The size and the time of the files that the data's code and attributes name, also by their folder."""
    task = state.task
    walk = Walk(
        {"train": task.train, "val": task.val, "collate": task.collate}, model_tensors(state).values()
    )
    found: list[Any] = [each for _, each in walk.seen.values()]
    for place in (each for each in walk.places if not each.origin.in_library):
        if place.kind in ("entry", "items", "rows"):
            rows = [place.before] if place.kind == "entry" else islice(place.get(), MOST_FILES)
            found += [each for row in rows for each in (row if type(row) is tuple else [row])]
    found += [each for f, _ in walk.functions for code in with_inner(f.__code__) for each in code.co_consts]
    stamps: dict[str, object] = {}
    for name in {str(each) for each in found if issubclass(type(each), str | Path)} - {"", ".", "..", "/"}:
        with suppress(OSError, ValueError):
            files = islice(Path(name).iterdir(), MOST_FILES) if Path(name).is_dir() else [Path(name)]
            for file in filter(Path.is_file, files):
                stamps[str(file)] = (status := os.stat(file)).st_size, status.st_mtime_ns  # noqa: PTH116
    return stamps


def constants(state: TrainState) -> Hashable:
    """All that the model and the loss can read besides the model's tensors. It is equal throughout a stack.

    Raises `KeepsState` for code that would do something else in a stack.
    """
    task = state.task
    if task.stackable:
        return None
    walk = Walk({"model": task.model, "loss": task.loss}, model_tensors(state).values())
    named = _names_in_training(walk)
    if used := sorted(named.keys() & AUTOGRAD):
        raise KeepsState(
            f"{named[used[0]]} uses .{used[0]}, which means something else in a stack. {WAY_OUT}"
        )
    # An attribute that only the user's set-up names, such as a seed, cannot affect training.
    unread = {name for function, _ in walk.functions for name in names_in(function.__code__)} - named.keys()
    found = []
    for place in walk.places:
        if place.kind in ("entry", "items", "values", "rows") and unread.isdisjoint(
            place.origin.path.split(".")
        ):
            # A large tensor is marked by its address.
            value = place.get() if place.kind in ("values", "rows") else place.before
            found.append((place.origin.path, _constant(value)))
    return tuple(found)


def _constant(value: Any) -> Hashable:
    if type(value) in (list, tuple):
        return tuple(map(_constant, value))
    if is_dense(value) or type(value) is np.ndarray:
        return crc(value)
    if type(value) in (FunctionType, BuiltinFunctionType):
        return getattr(value, "__code__", value.__name__)  # type: ignore[no-any-return]
    is_value = type(value) in (*SCALARS, torch.dtype) or isinstance(value, np.generic)
    return repr(value) if is_value else type(value).__qualname__


def _names_in_training(walk: Walk) -> dict[str, str]:
    """The names in the user's code that training may run, each with its function's."""
    named: dict[str, str] = {}
    waiting = list(walk.functions)

    # A function that only a global holds runs if other code names it.
    held = [place for place in walk.places if place.kind == "entry" and type(place.before) is FunctionType]
    by_name = {place.before: place.origin.path.rpartition(".")[2] for place in held if place.origin.is_global}
    by_name = {each: name for each, name in by_name.items() if walk.seen[id(each)][0].endswith(f".{name}")}

    def may_run(function: FunctionType, owner: type | None) -> bool:
        name = by_name.get(function)
        if name is None or name in named:
            return True
        # Python and torch call these methods without any code of the user's naming them.
        inherited = owner is not None and any(
            hasattr(base, name) for base in owner.__mro__ if not is_users(base)
        )
        return owner is not None and (name.startswith("__") or inherited) and name not in SET_UP

    while running := [each for each in waiting if may_run(*each)]:
        waiting = [each for each in waiting if each not in running]
        for function, _ in running:
            named = dict.fromkeys(names_in(function.__code__), function.__qualname__) | named
    return named


class _Watched(Tensor):
    """Stands in for a weight, and counts its uses."""

    uses: ClassVar[int] = 0

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        _Watched.uses += 1
        return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]


class _WatchedState(defaultdict[Any, Any]):
    """Stands in for an optimizer's state, and counts its uses likewise."""

    def __getattribute__(self, name: str) -> Any:
        _Watched.uses += 1
        return super().__getattribute__(name)

    def __missing__(self, weight: Any) -> Any:
        _Watched.uses += 1
        return {}


def stand_in(weight: Tensor) -> Tensor:
    """A tensor of the weight's shape without values, for the optimizer of `scheduler_steps`."""
    return torch.empty(weight.shape, device="meta").as_subclass(_Watched)


def _doubt(what: str) -> KeepsState:
    return KeepsState(f"the scheduler may do more than set the rates ({what})")


@contextmanager
def weights_unread() -> Iterator[None]:
    """Turns the failure of a scheduler that is being built into `KeepsState`, if it has used a weight."""
    uses = _Watched.uses
    try:
        yield
    except Exception as error:
        if _Watched.uses != uses:
            raise _doubt("it reads its optimizer") from error
        raise


@contextmanager
def scheduler_steps(state: TrainState) -> Iterator[Callable[[], None]]:
    """Gives a function that steps a user's scheduler, and raises `KeepsState` if it does more than set rates.

    The optimizer's weights must be of `stand_in`.
    """
    optimizer, reach = state.optimizer, HiddenState(state, {"scheduler": state.scheduler})
    task = HiddenState(state, without=("optimizer", "train", "val"))
    if any(id(each) in reach.walk.seen for each in model_tensors(state).values()):
        raise _doubt("it refers to the model")

    def others() -> str:
        return repr([{key: each[key] for key in each.keys() & OTHER_KEYS} for each in optimizer.param_groups])

    def step() -> None:
        optimizer.step()  # without gradients, for a scheduler that watches it
        uses, own_state, optimizer.state = _Watched.uses, optimizer.state, _WatchedState()
        try:
            step_scheduler(state.scheduler)
        finally:
            is_untouched = _Watched.uses == uses and type(optimizer.state) is _WatchedState
            optimizer.state = own_state
            if not is_untouched:
                raise _doubt("it reads its optimizer")
        if others() != as_built:
            raise _doubt("it changes the optimizer's other keys")

    as_built = others()
    try:
        yield step
        shared = (place for place in reach.changed() if place.origin.is_global)
        if path := task.first_change() or next(map(name_of, shared), None):
            raise _doubt(f"it changes {path}")
    finally:
        task.undo()
        reach.undo()
