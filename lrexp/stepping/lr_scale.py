"""timm's `lr_scale`, by which a parameter group's scheduled rate is multiplied."""

import math
import warnings
from collections.abc import Sequence

from torch.optim import Optimizer

from lrexp.errors import ScheduleWarning
from lrexp.stepping.groups import default_rate, peak_of

_FOUND = "The parameter groups have an lr_scale, which this drop-in ignores, as the original does"


def lr_scales(optimizer: Optimizer, peaks: Sequence[float]) -> list[float]:
    """Each group's `lr_scale`. Empty if there is none, or if the peaks have been multiplied by it already."""
    groups = optimizer.param_groups[: len(peaks)]
    scales = [1.0 if group.get("lr_scale") is None else float(group["lr_scale"]) for group in groups]
    if set(scales) == {1}:
        return []
    pairs = list(zip(peaks, scales, strict=False))
    if len(set(scales)) == 1:  # Only the optimizer's default lr shows what an unscaled peak would be.
        pairs = [(max(peaks), scales[0]), (float(default_rate(optimizer) or 0), 1)]
    top_peak, top_scale = max(pairs, key=lambda pair: pair[1])
    in_ratio = all(math.isclose(peak * top_scale, top_peak * scale, rel_tol=1e-2) for peak, scale in pairs)
    return [] if in_ratio else scales


def check_lr_scale(optimizer: Optimizer) -> None:
    """For Diffusion-Planner's schedulers, whose peaks are the groups' `lr`."""
    if lr_scales(optimizer, [peak_of(group) for group in optimizer.param_groups]):
        warnings.warn(
            f"{_FOUND}. Before building the scheduler, run "
            'group["lr"] = group["lr"] * group.pop("lr_scale", 1) for each group.',
            ScheduleWarning,
            stacklevel=4,
        )


def check_lr_scale_in_rates(optimizer: Optimizer, rates: Sequence[float]) -> None:
    """For DeepSpeed's schedulers, whose rates are arguments. Quiet if the groups' rates differ."""
    scales = {group.get("lr_scale", 1) for group in optimizer.param_groups}
    if len(scales) > 1 and len(set(rates)) == 1:
        warnings.warn(
            f"{_FOUND}, so all get one rate. Multiply each group's lr by it, and give the scheduler's "
            "rates as lists with a value for each group.",
            ScheduleWarning,
            stacklevel=3,
        )
