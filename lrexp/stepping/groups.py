"""Reads and writes an optimizer's parameter groups, whose values may be floats or tensors."""

import math
from typing import Any

import torch
from torch import Tensor

from lrexp.curves import values

Group = dict[str, Any]


def peak_of(group: Group) -> float:
    """Once a group has been scheduled, torch's convention keeps its peak in `initial_lr`."""
    return values.non_negative("lr", float(group["initial_lr" if "initial_lr" in group else "lr"]))


def assign(group: Group, key: str, value: float) -> None:
    # In place, because a compiled or captured optimizer holds on to the tensor.
    if type(group[key]) is not float and isinstance(group[key], Tensor):
        group[key].fill_(value)
    else:
        group[key] = value


def assign_betas(group: Group, beta1: float, beta2: float | None) -> None:
    rate, betas = group["lr"], group["betas"]
    if (
        type(rate) is float and type(betas[0]) is float and len(betas) == 2
    ):  # the usual case, and the quickest
        group["betas"] = (beta1, betas[1] if beta2 is None else beta2)
        return
    # A tensor rate is there to avoid recompiling, which a float that changes would undo.
    if isinstance(betas[0], float) and isinstance(rate, Tensor) and _takes_tensor_betas(group):
        kind = torch.float64 if rate.is_cpu else rate.dtype
        betas = group["betas"] = tuple(torch.tensor(beta, dtype=kind, device=rate.device) for beta in betas)
    if isinstance(betas[0], Tensor):
        betas[0].fill_(beta1)
        if beta2 is not None:
            betas[1].fill_(beta2)
    else:
        group["betas"] = (beta1, betas[1] if beta2 is None else beta2, *betas[2:])


def _takes_tensor_betas(group: Group) -> bool:
    """Adam and AdamW do, and only their groups have amsgrad."""
    return "amsgrad" in group and not group.get("fused") and torch.__version__ >= "2.7"


def has_rate(group: Group, rate: float | Tensor) -> bool:
    """A tensor may have rounded it."""
    return math.isclose(group["lr"], rate, rel_tol=1e-2 if isinstance(group["lr"], Tensor) else 0)


def overflowed(groups: list[Group]) -> bool:
    gradients = (weight.grad for group in groups for weight in group["params"])
    return any(not gradient.sum().isfinite() for gradient in gradients if gradient is not None)
