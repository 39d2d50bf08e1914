"""Sets the rates for the length of one `optimizer.step()`, so that the program only ever sees its own."""

from __future__ import annotations

from array import array
from pathlib import Path
from typing import Any

import torch

from . import CURVE
from .optimizers import Track

# A parameter group, the rate that was put into it, and the program's own
Change = tuple[dict[str, Any], Any, Any]


class RateSetter:
    """Scales the program's own rates by a factor, or replaces them by each group's share of a curve."""

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self._factor: float | None = settings.get("factor")
        self._shares: dict[str, list[float]] = settings.get("shares", {})
        self._timing: dict[str, list[float]] = settings.get("timing", {})
        self._curve = array("d", b"" if self._factor is not None else (folder / CURVE).read_bytes())

    def set(self, optimizer: Any, track: Track, outer: list[Change]) -> list[Change]:
        """Sets the rates of the next update. `outer` are the changes of the steps that this one is within."""
        changes: list[Change] = []
        shares = self._shares.get(str(track.number))
        if self._factor is None and shares is None:
            return changes
        for index, group in enumerate(optimizer.param_groups):
            own = group.get("lr")
            # A wrapper may have copied the rate that it was given, and groups may share one tensor.
            if own is None or (outer and any(own is change[1] for change in outer)):
                continue
            if isinstance(own, torch.Tensor) and any(own is change[1] for change in changes):
                continue
            if shares is None:
                rate = own * self._factor
            else:
                if index == len(shares):
                    shares.append(shares[0] * _ratio(group, optimizer.param_groups[0]))
                start, pace = self._timing.get(str(track.number), (0, 1))
                step = max(int((track.start + track.updates - start) * pace), 0)
                rate = self._curve[min(step, len(self._curve) - 1)] * shares[index]
            if isinstance(own, torch.Tensor):  # in place, because compiled code holds this tensor
                changes.append((group, own, own.detach().clone()))
                own.detach().fill_(rate if shares is not None else rate.reshape(()))
            else:
                changes.append((group, rate, own))
                group["lr"] = rate
        return changes


def restore(changes: list[Change]) -> None:
    """Puts the program's own rates back, except where the step itself has written a new one."""
    for group, given, own in changes:
        if isinstance(given, torch.Tensor):
            given.detach().copy_(own)
        elif group.get("lr") is given:
            group["lr"] = own
    changes.clear()


def _ratio(group: dict[str, Any], first: dict[str, Any]) -> float:
    own, reference = (float(each.get("initial_lr", each["lr"])) for each in (group, first))
    return own / reference if reference else 1.0
