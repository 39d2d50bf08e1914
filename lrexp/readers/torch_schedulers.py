"""Traces the classes of `torch.optim.lr_scheduler` that a config names, by running them.

No other name is imported or called. torch is loaded only when a config has such a class.
"""

import warnings
from array import array
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lrexp.errors import InputError, SettingError, suggest
from lrexp.trace import Floats

MODULE = "torch.optim.lr_scheduler"
# Listed here, because telling whose config a file is loads no torch
CLASSES = (
    "ChainedScheduler", "ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "CyclicLR",
    "ExponentialLR", "LambdaLR", "LinearLR", "MultiStepLR", "MultiplicativeLR", "OneCycleLR", "PolynomialLR",
    "ReduceLROnPlateau", "SequentialLR", "StepLR",
)  # fmt: skip
# Those whose rates a config cannot determine, with the reason
UNTRACEABLE = {
    "LambdaLR": "takes a function, and lrexp runs none that a file names",
    "MultiplicativeLR": "takes a function, and lrexp runs none that a file names",
    "ReduceLROnPlateau": "follows a metric",
}
# Those that are made to be stepped after every update, and that set their own rates
CYCLIC = ("CyclicLR", "OneCycleLR")
# The arguments that say for how many of its own steps a scheduler does something
SPANS = ("T_max", "T_0", "total_iters", "total_steps", "step_size", "milestones")
MAX_STEPS = 5_000_000


@dataclass(frozen=True)
class TorchScheduler:
    """One of torch's classes with its arguments. `schedulers` may hold further ones."""

    name: str
    arguments: Mapping[str, Any]

    def __post_init__(self) -> None:
        if self.name not in CLASSES:
            raise InputError(f"{MODULE} has no {self.name}. {suggest(self.name, CLASSES)}")
        if self.name in UNTRACEABLE:
            raise InputError(
                f"its scheduler {self.name} {UNTRACEABLE[self.name]}, so only a run shows its rates. "
                "Name the run's log, or run it under lrexp watch -- COMMAND"
            )
        if (start := self.arguments.get("last_epoch", -1)) != -1:
            raise SettingError({"last_epoch": start}, "starts it in mid-run. Name the run's log instead.")

    def nested(self) -> Iterator["TorchScheduler"]:
        """Itself, and every scheduler inside it."""
        yield self
        for each in self._inner():
            yield from each.nested()

    @property
    def is_cyclic(self) -> bool:
        """True if it is made to be stepped after every update, and has rates of its own."""
        return self.name in CYCLIC

    @property
    def length(self) -> int | None:
        """The steps after which it cannot go on, which only `OneCycleLR` has."""
        total, epochs, per_epoch = map(self.arguments.get, ("total_steps", "epochs", "steps_per_epoch"))
        if self.name != "OneCycleLR":
            return None
        counted = epochs * per_epoch if isinstance(epochs, int) and isinstance(per_epoch, int) else None
        return total if isinstance(total, int) else counted

    @property
    def span(self) -> float | None:
        """The longest duration among its arguments, which hints at whether it counts epochs or updates."""
        spans: list[object] = [self.length]
        for each in self.nested():
            for value in map(each.arguments.get, SPANS):
                spans += value if isinstance(value, list) else [value]
            if each.name == "ExponentialLR" and isinstance(gamma := each.arguments.get("gamma"), float):
                spans.append(0.1 / abs(1 - gamma) if gamma != 1 else None)  # in which it moves by a tenth
        return max((each for each in spans if isinstance(each, int | float)), default=None)

    def build(self, optimizer: Any) -> Any:
        """The real scheduler."""
        from torch.optim import lr_scheduler

        # `verbose` only printed, and newer versions do not have it.
        arguments = {key: value for key, value in self.arguments.items() if key != "verbose"}
        if inner := self._inner():
            arguments["schedulers"] = [each.build(optimizer) for each in inner]
        positional = () if self.name == "ChainedScheduler" else (optimizer,)
        return getattr(lr_scheduler, self.name)(*positional, **arguments)

    def rates(self, lr: float, steps: int) -> Floats:
        """The rates of its first steps, with a row for each parameter group."""
        lists = (x.arguments.get(key) for x in self.nested() for key in ("max_lr", "base_lr"))
        groups = max((len(each) for each in lists if isinstance(each, list)), default=1)
        return stepped_rates(self.build, lr, steps, groups)

    def _inner(self) -> list["TorchScheduler"]:
        listed = self.arguments.get("schedulers")
        return [x for x in listed if isinstance(x, TorchScheduler)] if isinstance(listed, list) else []


def stepped_rates(build: Callable[[Any], Any], lr: float, steps: int, groups: int = 1) -> Floats:
    """The rates of the scheduler that `build` makes for an optimizer with this `lr`, a row for each group."""
    if steps > MAX_STEPS:
        raise InputError(f"its {steps:,} steps are past the limit of {MAX_STEPS:,} for torch's schedulers")
    import torch

    # It has a momentum, for the schedulers that cycle one.
    optimizer = torch.optim.SGD([{"params": [torch.zeros(1)]} for _ in range(groups)], lr=lr, momentum=0.9)
    rates = array("d")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the optimizer is not stepped
            scheduler = build(optimizer)
            for step in range(steps):
                if step:
                    scheduler.step()
                rates.extend(group["lr"] for group in optimizer.param_groups)
    # Whatever torch makes of arguments that do not fit, the real run would stop on it too.
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        when = f"at step {len(rates) // groups:,}" if rates else "as it is built"
        advice = ". If the program passes that, add --set KEY=VALUE" if "missing" in str(error) else ""
        cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
        raise InputError(f"torch's scheduler fails {when}, with {cause}{advice}") from error
    return np.array(rates).reshape(steps, groups).T
