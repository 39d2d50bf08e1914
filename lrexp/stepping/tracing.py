"""The rates that a scheduler gives, without training."""

import inspect
import traceback
from array import array
from collections.abc import Hashable, Sequence
from typing import Any, TypeGuard

import numpy as np
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrexp.errors import SchedulerFailed
from lrexp.stepping.scheduler import CurveScheduler
from lrexp.trace import Floats, Trace


def used_rates(optimizer: Optimizer) -> list[float]:
    """Each parameter group's rate for the next update."""
    return [float(group["lr"]) for group in optimizer.param_groups]


def has_plain_step(scheduler: Any) -> bool:
    """Whether its `step()` works without arguments."""
    try:
        inspect.signature(scheduler.step).bind()
    except (AttributeError, TypeError):
        return False
    return True


def is_built_in(scheduler: object) -> TypeGuard[CurveScheduler]:
    """True for an unmodified scheduler of lrexp's, whose rates can be read from its curve.

    A user's subclass, or an instance with a replaced method, may set other rates.
    """
    patched = any(
        callable(getattr(type(scheduler), name, None)) for name in getattr(scheduler, "__dict__", ())
    )
    ours = isinstance(scheduler, CurveScheduler) and type(scheduler).__module__.startswith("lrexp.")
    return ours and not patched


def settings_ahead(
    scheduler: CurveScheduler, now: Sequence[tuple[float, ...]], steps: int, known: dict[Hashable, Floats]
) -> Floats:
    """Each group's settings in the next `steps` updates, shaped (update, group, setting).

    `now` has each group's rate, its momentum, and any settings that stay. `known` caches the result for the
    jobs of other seeds.
    """
    key = (scheduler.curve_key(), scheduler.last_epoch, steps, *now)
    if key not in known:
        known[key] = table = np.tile(now, (steps, 1, 1))
        table[:, :, 0] = scheduler.rates_ahead(steps).T
        if (momenta := scheduler.momenta_ahead(steps)) is not None:
            table[:, :, 1] = momenta[:, None]
    return known[key]


def step_scheduler(scheduler: LRScheduler) -> None:
    """Calls `scheduler.step()`, and turns any error into a `SchedulerFailed` that names its place."""
    try:
        scheduler.step()
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise SchedulerFailed(
            f"The scheduler {type(scheduler).__name__} raised {type(error).__name__}: "
            f"{str(error).rstrip('.')} ({frame.filename}, line {frame.lineno}). "
            "Check that it is set up for the run's whole length. HYDRA_FULL_ERROR=1 adds the traceback."
        ) from error


def as_trace(rates: "array[float]", optimizer: Optimizer, length: int) -> Trace:
    """A trace of a run of `length` steps, from rates that are listed by update and then by group."""
    return Trace.from_start(np.array(rates).reshape(-1, len(optimizer.param_groups)).T, length)


def step_through(scheduler: LRScheduler, optimizer: Optimizer, steps: int) -> "array[float]":
    """Steps the scheduler, and returns the rates by update and then by group.

    The optimizer may be stepped too, so its parameters must have no gradients.
    """
    # Other people's schedulers may watch their optimizer. Ours need not, and its step is the slow part.
    built_in = scheduler if is_built_in(scheduler) else None
    rates = array("d")
    for _ in range(steps):
        rates.extend(used_rates(optimizer))
        if built_in:
            built_in.seek(built_in.last_epoch + 1)
        else:
            optimizer.step()
            step_scheduler(scheduler)
    return rates


def trace_scheduler(scheduler: LRScheduler, optimizer: Optimizer, steps: int) -> Trace:
    """The rates of the next `steps` updates. A scheduler that is not built in is used up by this."""
    if is_built_in(scheduler):
        return Trace.from_start(scheduler.rates_ahead(steps), steps)
    return as_trace(step_through(scheduler, optimizer, steps), optimizer, steps)
