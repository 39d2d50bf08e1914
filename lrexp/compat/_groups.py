"""Writing to an optimizer's parameter groups."""

from typing import Any

from torch import Tensor


def set_rate(group: dict[str, Any], rate: float) -> None:
    # A compiled or captured optimizer holds on to a tensor rate, so it must not be replaced.
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(rate)
    else:
        group["lr"] = rate
