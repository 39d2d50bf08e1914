"""Tells a parameter group's peak from a rate that a checkpoint or an earlier scheduler left in it.

torch.distributed.checkpoint leaves out `initial_lr` unless a scheduler has been built already. One that is
built afterwards takes the saved rates for its peaks, and has to find the true ones again.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch.optim import SGD, Optimizer

from lrexp.curves.curve import Curve
from lrexp.curves.resizing import CurveSpec
from lrexp.errors import InputError
from lrexp.stepping.groups import Group, close, default_rate
from lrexp.stepping.hooks import unwrapped
from lrexp.stepping.state import SchedulerState


def was_loaded(optimizer: Optimizer) -> bool | None:
    """Whether the groups come from a checkpoint. None if that cannot be told, as for plain SGD."""
    # Loading replaces the objects that the constructor put into the groups.
    given = default_rate(optimizer)
    if any(group.get("initial_lr", group["lr"]) is given for group in optimizer.param_groups):
        return False
    return True if getattr(optimizer, "state", None) else None


def is_stateless(optimizer: Optimizer) -> bool:
    """True if the optimizer has no state even once it is loaded: SGD without momentum."""
    inner = unwrapped(optimizer)
    return isinstance(inner, SGD) and not any(group["momentum"] for group in inner.param_groups)


def reloaded(groups: list[Group], written: Sequence[Any]) -> bool:
    """Whether the optimizer has only been given its own state again, as Accelerate's `prepare` does."""
    return all(group["lr"] is rate for group, rate in zip(groups, written, strict=False))


def updates_made(optimizer: Optimizer) -> int | None:
    """The optimizer's own count of its updates, or None if it keeps none, as SGD does."""
    states = getattr(optimizer, "state", {}).values()
    count = next((state["step"] for state in states if isinstance(state, dict) and "step" in state), None)
    return None if count is None or getattr(count, "is_meta", False) else int(count)


def looks_typed(rate: float) -> bool:
    """True if the rate has few digits, as one that was set by hand has and a schedule's seldom has."""
    return math.isclose(rate, float(f"{rate:.3g}"), rel_tol=1e-7)


def gives_rates(curve: Curve, step: int, peaks: Sequence[float], rates: Sequence[float]) -> bool:
    """True if the curve has these rates at `step` under these peaks."""
    return all(close(curve.rate(step, peak), rate) for peak, rate in zip(peaks, rates, strict=False))


def peaks_under_default(curve: Curve, step: int, rates: Sequence[float], default: float) -> list[float]:
    """The peaks under which the curve has these rates at `step`, if one is the optimizer's default `lr`.

    Empty otherwise: nothing then shows that the rates are this curve's.
    """
    known = curve.rate(step, default)
    if not default or not any(close(known, rate) for rate in rates):
        return []
    # A rate is a straight line in its peak, except that a peak below the floor is its own rate.
    slope = (curve.rate(step, 2 * default) - known) / default
    peaks = []
    for rate in rates:
        guesses = (default, default + (rate - known) / slope if slope else rate, rate)
        peaks += [peak for peak in guesses if peak >= 0 and close(curve.rate(step, peak), rate)][:1]
    return peaks if len(peaks) == len(rates) else []


def lost_peak_error(rate: float) -> InputError:
    return InputError(
        f"The optimizer was loaded without initial_lr, so its lr={rate:.6g} may be a saved rate and not the "
        "peak. Build the scheduler before torch.distributed.checkpoint loads the optimizer, or first set "
        'group["initial_lr"] to the peak in each parameter group.'
    )


def lost_peaks(built: CurveSpec, state: SchedulerState) -> Sequence[float] | None:
    """The saved run's peaks, if the scheduler has taken that run's last rates for its own. Or else None."""
    if built.schedule.is_range_test:  # needs only their ratio, which the rates have too
        return None
    if state.peaks:
        same = len(built.peaks) == len(state.rates) and all(map(close, built.peaks, state.rates))
        return state.peaks if same else None
    if not close(max(built.peaks), state.rate):
        return None
    # This state has only the highest peak. Every group has fallen by the same share of its way down.
    if min(built.peaks) == max(built.peaks):
        return [state.peak] * len(built.peaks)
    decaying = state.step >= state.schedule.warmup_steps
    floor = float(getattr(built.schedule, "min_lr", None) or 0) if decaying else 0
    if state.rate <= floor:
        return None
    scale = (state.peak - floor) / (state.rate - floor)
    return [floor + (rate - floor) * scale if rate > floor else rate for rate in built.peaks]
