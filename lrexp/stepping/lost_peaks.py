"""Finds the peaks again where an optimizer was loaded without them.

torch.distributed.checkpoint leaves out `initial_lr` unless a scheduler has been built already. One that is
built afterwards takes the saved rates for its peaks.
"""

from collections.abc import Sequence
from typing import Any

from torch.optim import SGD, Optimizer

from lrexp.curves.curve import Curve
from lrexp.curves.native import RangeOption
from lrexp.curves.resizing import Build
from lrexp.stepping.groups import Group, close, default_rate
from lrexp.stepping.hooks import unwrapped
from lrexp.stepping.state import State


def was_loaded(optimizer: Optimizer) -> bool | None:
    """Whether the groups come from a checkpoint. None if that cannot be told, as for plain SGD."""
    # Loading replaces the objects that the constructor put into the groups.
    given = default_rate(optimizer)
    if any(group.get("initial_lr", group["lr"]) is given for group in optimizer.param_groups):
        return False
    return True if getattr(optimizer, "state", None) else None


def is_stateless(optimizer: Optimizer) -> bool:
    """Whether it has no state even once it is loaded."""
    inner = unwrapped(optimizer)
    return isinstance(inner, SGD) and not any(group["momentum"] for group in inner.param_groups)


def reloaded(groups: list[Group], written: Sequence[Any]) -> bool:
    """Whether the optimizer has only been given its own state again, as Accelerate's `prepare` does."""
    return all(group["lr"] is rate for group, rate in zip(groups, written, strict=False))


def is_saved_rate(build: Build, curve: Curve, step: int, default: float) -> bool:
    """Whether a peak is just the rate that the optimizer's default `lr` has at this step."""
    rate = curve.rate(step, default)
    if isinstance(build.option, RangeOption) or close(rate, default):
        return False
    return any(close(peak, rate) for peak in build.peaks)


def lost_peaks(build: Build, state: State) -> Sequence[float] | None:
    """The saved run's peaks, if the scheduler was built on that run's rates."""
    if isinstance(build.option, RangeOption):  # needs only their ratio, which the rates have too
        return None
    if state.peaks:
        same = len(build.peaks) == len(state.rates) and all(map(close, build.peaks, state.rates))
        return state.peaks if same else None
    if not close(max(build.peaks), state.rate):
        return None
    # Format 1 knows only the highest peak. Every group has fallen by the same share of its way to the floor.
    if min(build.peaks) == max(build.peaks):
        return [state.peak] * len(build.peaks)
    decaying = state.step >= state.timetable.warmup_steps
    floor = float(getattr(build.option, "min_lr", None) or 0) if decaying else 0
    if state.rate <= floor:
        return None
    scale = (state.peak - floor) / (state.rate - floor)
    return [floor + (rate - floor) * scale if rate > floor else rate for rate in build.peaks]
