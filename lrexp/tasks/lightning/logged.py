"""What a module passes to `self.log` in an epoch, reduced as Lightning reduces it."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lrexp.errors import InputError

VALIDATION_WORDS = {"val", "valid", "validation", "eval"}


class LogMethod:
    """Replaces a module's `log`. In a copy of the module, as in a worker process, it does nothing."""

    def __init__(self, record: Callable[..., None] | None = None) -> None:
        self._record = record

    def __call__(self, *args: Any, **keys: Any) -> None:
        if self._record is not None:
            self._record(*args, **keys)

    def __reduce__(self) -> tuple[Any, ...]:
        return LogMethod, ()


class EpochLog:
    """The values that have been logged in one training or validation epoch."""

    def __init__(self) -> None:
        self._metrics: dict[str, Any] = {}
        self._values: dict[str, list[tuple[Tensor, int]]] = defaultdict(list)
        self._reductions: dict[str, str] = {}

    def add(self, name: str, value: Any, weight: int, reduce_fx: Any) -> None:
        """`value` is a number, a tensor or a torchmetrics object. `weight` counts in a mean."""
        if isinstance(value, nn.Module):
            self._metrics[name] = value
            return
        number = torch.as_tensor(value).detach()
        if number.numel() != 1:
            raise InputError(f"The module logs {name} with the shape {tuple(number.shape)}. Log one number.")
        self._values[name].append((number.reshape(()).clone(), weight))
        self._reductions[name] = getattr(reduce_fx, "__name__", reduce_fx).lower()

    def reduced(self) -> dict[str, Tensor]:
        """Each name's value for the epoch so far."""
        found = {name: metric.compute() for name, metric in self._metrics.items()}
        for name, logged in self._values.items():
            values = torch.stack([value for value, _ in logged]).cpu().double()
            weights = torch.tensor([weight for _, weight in logged], dtype=values.dtype)
            others = {"sum": torch.sum, "max": torch.max, "min": torch.min}
            reduce: Any = others.get(self._reductions[name])
            found[name] = reduce(values) if reduce else values @ weights / weights.sum()
        return found

    def state_dict(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """What has been logged. `metrics` are the module's torchmetrics objects, by their paths."""
        paths = {id(metric): path for path, metric in metrics.items()}
        logged = {name: paths[id(each)] for name, each in self._metrics.items() if id(each) in paths}
        return {"metrics": logged, "values": dict(self._values), "reductions": self._reductions}

    def load_state_dict(self, state: Mapping[str, Any], metrics: Mapping[str, Any]) -> None:
        self._metrics |= {name: metrics[path] for name, path in state["metrics"].items()}
        self._values = defaultdict(list, state["values"])
        self._reductions = dict(state["reductions"])

    def reset(self) -> None:
        """Starts a new epoch, also for the torchmetrics objects."""
        for metric in self._metrics.values():
            metric.reset()
        self._metrics.clear()
        self._values.clear()


def validation_scores(logged: Mapping[str, Any]) -> dict[str, float]:
    """The values under lrexp's names: `val/loss`, `valid_loss`, `loss/val` and `loss` are all `val_loss`.

    That is the first validation loader's. The second's is `val_1_loss`.
    """
    parts = {name: name.partition("/dataloader_idx_") for name in logged}
    words = {
        name: [*([loader] if loader.strip("0") else []), *re.findall(r"[^\W_]+", own)]
        for name, (own, _, loader) in parts.items()
    }
    scores = {}
    # A name that says that it is validation's wins over one that does not.
    for name in sorted(
        logged, key=lambda name: any(each.lower() in VALIDATION_WORDS for each in words[name])
    ):
        rest = [each for each in words[name] if each.lower() not in VALIDATION_WORDS]
        key = "_".join(["val", *rest]).lower()
        if not isinstance(logged[name], Tensor) or logged[name].numel() != 1:
            raise InputError(f"The module logs {name}, whose compute() is not one number. Log its parts.")
        scores[key] = float(logged[name])
    return scores
