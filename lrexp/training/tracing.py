"""The rates that a scheduler gives, without training."""

from array import array

import numpy as np
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrexp.schedulers import CurveScheduler
from lrexp.traces.trace import Trace
from lrexp.training.loop import used_rates


def as_trace(rates: "array[float]", optimizer: Optimizer, length: int) -> Trace:
    return Trace.from_start(np.array(rates).reshape(-1, len(optimizer.param_groups)).T, length)


def trace_scheduler(scheduler: LRScheduler, optimizer: Optimizer, steps: int) -> Trace:
    """Step through a run, reading the optimizer as training does. Its parameters must have no gradients."""
    # Other people's schedulers may watch their optimizer. Ours do not, and its step is the slow part.
    watches_optimizer = not isinstance(scheduler, CurveScheduler)
    rates = array("d")
    for _ in range(steps):
        rates.extend(used_rates(optimizer))
        if watches_optimizer:
            optimizer.step()
        scheduler.step()
    return as_trace(rates, optimizer, steps)
