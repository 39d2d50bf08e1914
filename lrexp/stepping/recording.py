"""`lrexp.record`: the rates that any scheduler would give, found by stepping a copy of it."""

import copy
import gc
import warnings
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lrexp.curves import values
from lrexp.errors import InputError
from lrexp.stepping.tracing import has_plain_step, used_rates
from lrexp.trace import Trace


def record(scheduler: Any, steps: int) -> Trace:
    """The rates that the next `steps` updates would use, with one `scheduler.step()` after each.

    The scheduler and its optimizer stay as they were.

    Args:
        scheduler: any scheduler whose `step()` needs no argument, or a function from a step to a rate
        steps: the number of updates to record

    Example:
        trace = lrexp.record(CosineAnnealingLR(optimizer, T_max=1000), steps=1000)
    """
    steps = values.whole("steps", steps)
    # Accelerate and Lightning keep the scheduler itself in a wrapper.
    if not hasattr(scheduler, "optimizer"):
        scheduler = getattr(scheduler, "scheduler", scheduler)
    if callable(scheduler) and not hasattr(scheduler, "step"):
        return Trace.from_start(np.array([[float(scheduler(step)) for step in range(steps)]]), steps)
    _require_plain_step(scheduler)
    copied, recorder = _copy(scheduler)
    rates = np.empty((len(recorder.param_groups), steps))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The optimizer is still updating")  # Nothing is trained.
        for step in range(steps):
            recorder.step()
            copied.step()
            # Read last, because some schedulers set the rate and then step the optimizer themselves.
            rates[:, step] = recorder.used
    return Trace.from_start(rates, steps)


class _RecordingOptimizer(Optimizer):
    """Has a copy of an optimizer's groups, and none of its state or hooks. A step only notes the rates."""

    def __init__(self, original: Any, memo: dict[int, Any]) -> None:
        super().__init__([{"params": []}], {"lr": 0.0})
        # torch's schedulers warn of an optimizer that no scheduler was built on.
        LambdaLR(self, lambda _: 1.0)
        self.used: list[float] = []
        for group in original.param_groups:
            memo.update((id(parameter), parameter) for parameter in group.get("params", ()))
        self.defaults = copy.deepcopy(getattr(original, "defaults", {}), memo)
        self.param_groups = copy.deepcopy(original.param_groups, memo)
        memo[id(original)] = self
        # A scheduler may hold on to the state or, through a hook's handle, to the table of hooks.
        for name, table in vars(self).items():
            if isinstance(table, dict) and name in vars(original):
                memo[id(vars(original)[name])] = table

    def step(self, closure: Any = None) -> Any:
        self.used = used_rates(self)


def _require_plain_step(scheduler: Any) -> None:
    if not has_plain_step(scheduler):
        raise InputError(
            f"{type(scheduler).__name__} cannot be recorded: it has no step() that works without arguments. "
            "Pass a scheduler whose rates depend on the step alone, or a function of the step."
        )
    if isinstance(scheduler, Optimizer):
        raise InputError(f"{type(scheduler).__name__} is an optimizer. Pass its scheduler.")
    # A function is not copied, so one that replaced the method would step the original.
    if isinstance(getattr(scheduler, "__dict__", {}).get("step"), FunctionType):
        raise InputError(
            f"{type(scheduler).__name__} cannot be recorded: its step() was replaced by a function, "
            "which a copy would share. Record it before replacing that."
        )


def _copy(scheduler: Any) -> tuple[Any, _RecordingOptimizer]:
    """A copy of the scheduler, and the optimizer that records it. The copy shares the original's models."""
    held = list(_optimizers_and_models(scheduler))
    optimizers = [part for part in held if isinstance(part, Optimizer)]
    own = getattr(scheduler, "optimizer", optimizers[0] if len(optimizers) == 1 else None)
    if not hasattr(own, "param_groups"):
        raise InputError(
            f"{type(scheduler).__name__} cannot be recorded: it has no optimizer. Keep that in .optimizer."
        )
    memo: dict[int, Any] = {id(part): part for part in held if isinstance(part, nn.Module)}
    recorder = _RecordingOptimizer(own, memo)
    for other in optimizers:
        if other is not own:
            _RecordingOptimizer(other, memo)
    try:
        return copy.deepcopy(scheduler, memo), recorder
    except (TypeError, RuntimeError, copy.Error) as error:
        raise InputError(
            f"{type(scheduler).__name__} cannot be recorded, because it cannot be copied ({error})."
        ) from error


def _optimizers_and_models(scheduler: object) -> Iterator[Optimizer | nn.Module]:
    """The optimizers and models that a deep copy would reach, as through `LambdaLR(o, model.method)`."""
    seen, waiting = {id(scheduler)}, [scheduler]
    while waiting:
        part = waiting.pop()
        if isinstance(part, Optimizer | nn.Module):
            yield part
        elif not isinstance(part, type | ModuleType | FunctionType | Tensor):
            found = {id(other): other for other in gc.get_referents(part) if id(other) not in seen}
            seen.update(found)
            waiting.extend(found.values())
