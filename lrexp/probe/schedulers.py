"""Finds the program's schedulers, and keeps a short history of how each is stepped."""

from __future__ import annotations

import inspect
import re
from collections import deque
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import torch

from .optimizers import Track

# timm's schedulers have both.
STEP_METHODS = ("step", "step_update")
OPTIMIZER_NAMES = ("optimizer", "_optimizer", "optim", "opt")
CLASS_NAME = re.compile(r"[Ss]ched|LR|Lr|Warm[Uu]p|Cycle|Anneal|Decay|Cosine")
LENGTH_NAME = re.compile(r"T_max|T_0|t_initial|.*(total|max|train|training|decay)_(num_)?(steps|iters)", re.I)
# Schedulers that a healthy program may leave alone for many epochs
STEPPED_LATE = re.compile("Plateau|SWA")


class Unknown:
    """An argument of `step` that cannot be foreseen, such as a metric. Any use of it raises `NeedsMetric`."""

    def _refuse(self, *_: Any) -> Any:
        raise NeedsMetric

    __float__ = __int__ = __bool__ = __lt__ = __gt__ = __le__ = __ge__ = __getattr__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __floordiv__ = _refuse


class NeedsMetric(Exception):
    """A scheduler has used an `Unknown`."""


UNKNOWN = Unknown()


class Calls:
    """The calls of one method between two updates."""

    __slots__ = ("after", "arguments", "count", "order")

    def __init__(self, after: int) -> None:
        # The steps that the training loop had made
        self.after = after
        self.count = 0
        # Of the last call: its place among those of all schedulers, and its arguments by position or name
        self.order = 0
        self.arguments: dict[int | str, Any] = {}


class History:
    """How the program has stepped one scheduler."""

    def __init__(self, reference: Any) -> None:
        self.scheduler = reference
        # Whether the program has ever stepped it, and the process's count of updates when it first did so
        # for an optimizer that was not training
        self.stepped = False
        self.stepped_in_vain: int | None = None
        self.track: Track | None = None
        # Its track's updates when it was built, until a review has seen it
        self.built_at = 0
        self.calls: dict[str, deque[Calls]] = {}
        # The rates as its constructor or its last call left them
        self.left: list[Any] = []

    def add(self, method: str, after: int, order: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if method not in self.calls:
            self.calls[method] = deque(maxlen=16)
        recent = self.calls[method]
        if not recent or recent[-1].after != after:
            recent.append(Calls(after))
        last = recent[-1]
        last.count += 1
        last.order = order
        if args or kwargs or last.arguments:
            given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
            last.arguments = {key: _plain(value) for key, value in given}


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, (bool, str)):
        return value
    return int(value) if isinstance(value, Integral) else float(value) if isinstance(value, Real) else UNKNOWN


def scheduler_classes() -> Iterator[type]:
    """torch's schedulers, and each class that is named like one, takes an optimizer and has a `step`."""
    seen: set[int] = set()
    waiting: list[type] = [object]
    while waiting:
        each = waiting.pop()
        if id(each) not in seen:
            seen.add(id(each))
            waiting += type.__subclasses__(each)
            if CLASS_NAME.search(each.__name__) and _is_scheduler(each):
                yield each


def _is_scheduler(candidate: type) -> bool:
    if torch.optim.Optimizer in candidate.__mro__ or not any("step" in vars(x) for x in candidate.__mro__):
        return False
    constructors = (inspect.unwrap(vars(base).get("__init__", print)) for base in candidate.__mro__)
    codes = [each.__code__ for each in constructors if inspect.isfunction(each)]
    return any(name in OPTIMIZER_NAMES for code in codes for name in code.co_varnames[: code.co_argcount])


def groups_of(scheduler: Any) -> list[dict[str, Any]]:
    """The parameter groups whose rates the scheduler writes."""
    return getattr(optimizer_of(scheduler), "param_groups", [])


def optimizer_of(scheduler: Any) -> Any:
    attributes = getattr(scheduler, "__dict__", {})
    if (
        "scheduler" in attributes and "optimizer" not in attributes
    ):  # Accelerate's wrapper only passes calls on.
        return None
    for name in OPTIMIZER_NAMES:
        if name in attributes:
            return attributes[name]
    return None


def rate_marks(scheduler: Any) -> list[Any]:
    """Values that change whenever a rate does. A tensor's version is read without waiting for its device."""
    rates = [group.get("lr") for group in groups_of(scheduler)]
    return [(id(rate), rate._version) if isinstance(rate, torch.Tensor) else rate for rate in rates]


def parts_of(scheduler: Any) -> list[Any]:
    """The schedulers that this one holds, at any depth, as a `SequentialLR` does."""
    found = [scheduler]
    for each in found:
        for value in list(vars(each).values()):
            for item in value if isinstance(value, (list, tuple)) else (value,):
                if (
                    optimizer_of(item) is not None
                    and hasattr(item, "step")
                    and all(item is not x for x in found)
                ):
                    found.append(item)
    return found[1:]


def own_length(scheduler: Any) -> int:
    """The number of steps that the scheduler was built for, as far as its variables tell. Else 0."""
    variables: list[tuple[str, Any]] = []
    for each in (scheduler, *parts_of(scheduler)):
        variables += vars(each).items()
        for function in getattr(each, "lr_lambdas", ()):
            variables += getattr(function, "keywords", {}).items()
            if inspect.isfunction(function):
                try:
                    outside = inspect.getclosurevars(function)
                except ValueError:  # an empty cell
                    continue
                variables += [*outside.nonlocals.items(), *outside.globals.items()]
    lengths = (value for name, value in variables if LENGTH_NAME.fullmatch(name) and type(value) is int)
    return max(lengths, default=0)
