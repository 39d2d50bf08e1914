"""The rates that a scheduler gives, without training."""

import inspect
from array import array
from typing import Any

import numpy as np
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrexp.stepping.scheduler import CurveScheduler
from lrexp.traces.trace import Trace


def used_rates(optimizer: Optimizer) -> list[float]:
    return [float(group["lr"]) for group in optimizer.param_groups]


def has_plain_step(scheduler: Any) -> bool:
    """Whether its `step()` works without arguments."""
    try:
        inspect.signature(scheduler.step).bind()
    except (AttributeError, TypeError):
        return False
    return True


def as_trace(rates: "array[float]", optimizer: Optimizer, length: int) -> Trace:
    return Trace.from_start(np.array(rates).reshape(-1, len(optimizer.param_groups)).T, length)


def step_through(scheduler: LRScheduler, optimizer: Optimizer, steps: int) -> "array[float]":
    """Reads the optimizer as training does. Its parameters must have no gradients."""
    # Other people's schedulers may watch their optimizer. Ours need not, and its step is the slow part.
    watches_optimizer = not isinstance(scheduler, CurveScheduler)
    rates = array("d")
    for _ in range(steps):
        rates.extend(used_rates(optimizer))
        if watches_optimizer:
            optimizer.step()
        scheduler.step()
    return rates


def trace_scheduler(scheduler: LRScheduler, optimizer: Optimizer, steps: int) -> Trace:
    if isinstance(scheduler, CurveScheduler):
        return Trace.from_start(scheduler._rates_ahead(steps), steps)
    return as_trace(step_through(scheduler, optimizer, steps), optimizer, steps)
