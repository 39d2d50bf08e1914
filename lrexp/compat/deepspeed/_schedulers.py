"""DeepSpeed's five schedulers. Their signatures declare which parameter belongs to which."""

import inspect
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from lrexp.curves import deepspeed, values
from lrexp.curves.curve import Floor
from lrexp.curves.shapes import between
from lrexp.errors import IgnoredSetting, InputError, ScheduleWarning, SettingError
from lrexp.stepping.groups import assign, assign_betas

# One value for all parameter groups, or one for each
PerGroup = float | Sequence[float]

# None, and the -1 that an untyped flag passes on
UNSET = (None, -1)


class Scheduler(ABC):
    """Like DeepSpeed's, no torch LRScheduler: Accelerate would wrap that, and step it once per process."""

    def __init__(self, optimizer: Any) -> None:
        # DeepSpeed's fp16 and ZeRO wrappers keep the torch optimizer in `.optimizer`.
        inner = optimizer if isinstance(optimizer, Optimizer) else getattr(optimizer, "optimizer", None)
        if not isinstance(inner, Optimizer):
            raise TypeError(f"{type(optimizer).__name__} is not an Optimizer, and wraps none")
        self.optimizer = inner
        self.last_batch_iteration = -1

    @abstractmethod
    def _rates(self, step: int) -> list[float]:
        """Each group's rate for an update, counted from 0."""

    def get_lr(self) -> list[float]:
        """The rates of the next update."""
        return self._rates(self.last_batch_iteration + 1)

    def get_last_lr(self) -> list[float]:
        """The rates that were last set, which the next update uses."""
        return self.get_lr()

    def step(self, last_batch_iteration: int | None = None, *, batch_iteration: int | None = None) -> None:
        """Move on by one update, or to the one after that given. DeepSpeed has both names for it."""
        done = batch_iteration if last_batch_iteration is None else last_batch_iteration
        self._go_to(self.last_batch_iteration + 1 if done is None else done)

    def state_dict(self) -> dict[str, int]:
        return {"last_batch_iteration": self.last_batch_iteration}

    def load_state_dict(self, sd: Mapping[str, Any]) -> None:
        """Go to the saved position, and set the optimizer's rates for it."""
        if not isinstance(sd, Mapping) or "last_batch_iteration" not in sd:
            raise InputError(
                "This is not a DeepSpeed scheduler's state: it has no last_batch_iteration. "
                "Load it with the code that saved it."
            )
        self._go_to(sd["last_batch_iteration"])

    def _go_to(self, done: int | Tensor) -> None:
        count = done.item() if isinstance(done, Tensor) else done
        self.last_batch_iteration = values.whole("last_batch_iteration", count, least=-1)
        # As in DeepSpeed, a group that was added later keeps its own rate.
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=False):
            assign(group, "lr", rate)

    def _per_group(
        self, key: str, value: object, check: Callable[[str, object], float] = values.non_negative
    ) -> list[float]:
        groups = len(self.optimizer.param_groups)
        listed = value if isinstance(value, Sequence) and not isinstance(value, str) else [value] * groups
        if len(listed) != groups:
            raise SettingError(
                {key: value},
                f"does not fit the optimizer's parameter groups: expected {groups}, got {len(listed)}. "
                "Give one value for each group, or a single number.",
            )
        return [check(key, float(item) if isinstance(item, Tensor) else item) for item in listed]

    def _own_rates(self) -> list[float]:
        return self._per_group("lr", [group["lr"] for group in self.optimizer.param_groups])


class LRRangeTest(Scheduler):
    """Rises from the lowest rate, by `step_rate` times that rate every `step_size` steps."""

    def __init__(
        self,
        optimizer: Any,
        lr_range_test_min_lr: PerGroup = 1e-3,
        lr_range_test_step_size: int = 2000,
        lr_range_test_step_rate: float = 1.0,
        lr_range_test_staircase: bool = False,
        last_batch_iteration: int = -1,
    ) -> None:
        super().__init__(optimizer)
        self._lows = self._per_group("lr_range_test_min_lr", lr_range_test_min_lr)
        self._size = values.whole("lr_range_test_step_size", lr_range_test_step_size)
        self._growth = values.non_negative("lr_range_test_step_rate", lr_range_test_step_rate)
        self._staircase = _switch("lr_range_test_staircase", lr_range_test_staircase)
        self._go_to(last_batch_iteration)

    def _rates(self, step: int) -> list[float]:
        factor = deepspeed.range_test_factor(self._size, self._growth, self._staircase, step)
        return [low * factor for low in self._lows]


class OneCycle(Scheduler):
    """Straight up to the highest rate and down again, with beta1 the other way, and then a decay."""

    def __init__(
        self,
        optimizer: Any,
        cycle_min_lr: PerGroup,
        cycle_max_lr: PerGroup,
        decay_lr_rate: float = 0.0,
        cycle_first_step_size: float = 2000,
        cycle_second_step_size: float | None = None,
        cycle_first_stair_count: int = 0,
        cycle_second_stair_count: int | None = None,
        decay_step_size: float = 0,
        cycle_momentum: bool = True,
        cycle_min_mom: PerGroup = 0.8,
        cycle_max_mom: PerGroup = 0.9,
        decay_mom_rate: float = 0.0,
        last_batch_iteration: int = -1,
    ) -> None:
        super().__init__(optimizer)
        up = down = _length("cycle_first_step_size", cycle_first_step_size, least=1)
        if cycle_second_step_size not in UNSET:
            down = _length("cycle_second_step_size", cycle_second_step_size, least=0)
        up_stairs = _stairs("cycle_first_stair_count", cycle_first_stair_count, unset=0)
        down_stairs = _stairs("cycle_second_stair_count", cycle_second_stair_count, unset=up_stairs)
        decay_size = _length("decay_step_size", decay_step_size, least=0)
        self._cycle = deepspeed.Cycle(up, down, up_stairs, down_stairs, decay_size)
        self._lows = self._per_group("cycle_min_lr", cycle_min_lr)
        self._highs = self._per_group("cycle_max_lr", cycle_max_lr)
        self._rate_decay = values.non_negative("decay_lr_rate", decay_lr_rate)
        self._momentum_decay = values.as_float(decay_mom_rate)
        if not math.isfinite(self._momentum_decay):
            raise SettingError({"decay_mom_rate": decay_mom_rate}, "is not a finite number. Give one, or 0.")
        lows = self._per_group("cycle_min_mom", cycle_min_mom, values.fraction)
        highs = self._per_group("cycle_max_mom", cycle_max_mom, values.fraction)
        self._momenta: list[tuple[float, float]] = []
        if _switch("cycle_momentum", cycle_momentum):
            if "betas" in self.optimizer.defaults:
                self._momenta = list(zip(lows, highs, strict=True))
            else:
                reason = f"{type(self.optimizer).__name__} has no betas to cycle. Set it to false"
                warnings.warn(IgnoredSetting("cycle_momentum", True, reason), stacklevel=2)
        self._go_to(last_batch_iteration)

    def _rates(self, step: int) -> list[float]:
        ranges = zip(self._lows, self._highs, strict=True)
        return [self._cycle.rate(low, high, self._rate_decay, step) for low, high in ranges]

    def _go_to(self, done: int | Tensor) -> None:
        super()._go_to(done)
        for group, (low, high) in zip(self.optimizer.param_groups, self._momenta, strict=False):
            beta1 = self._cycle.momentum(low, high, self._momentum_decay, self.last_batch_iteration + 1)
            assign_betas(group, beta1, deepspeed.BETA2)


class WarmupLR(Scheduler):
    """Warms up from the lowest rate to the highest, by default each group's own, and stays there."""

    def __init__(
        self,
        optimizer: Any,
        warmup_min_lr: PerGroup = 0.0,
        warmup_max_lr: PerGroup | None = None,
        warmup_num_steps: int = 1000,
        warmup_type: str = "log",
        last_batch_iteration: int = -1,
    ) -> None:
        super().__init__(optimizer)
        self._lows = self._per_group("warmup_min_lr", warmup_min_lr)
        self._highs = (
            self._own_rates() if warmup_max_lr is None else self._per_group("warmup_max_lr", warmup_max_lr)
        )
        self._warmup, self._kind = _ramp(warmup_num_steps, warmup_type)
        self._go_to(last_batch_iteration)

    def _height(self, step: int) -> float:
        return deepspeed.warmup_height(self._warmup, self._kind, step)

    def _rates(self, step: int) -> list[float]:
        height = self._height(step)
        return [between(low, high, height) for low, high in zip(self._lows, self._highs, strict=True)]


class WarmupDecayLR(WarmupLR):
    """Warms up like `WarmupLR`, and falls straight back to the lowest rate."""

    def __init__(
        self,
        optimizer: Any,
        total_num_steps: float,
        warmup_min_lr: PerGroup = 0.0,
        warmup_max_lr: PerGroup | None = 0.001,
        warmup_num_steps: int = 1000,
        warmup_type: str = "log",
        last_batch_iteration: int = -1,
    ) -> None:
        self._total = _total(total_num_steps, _ramp(warmup_num_steps, warmup_type)[0])
        super().__init__(
            optimizer, warmup_min_lr, warmup_max_lr, warmup_num_steps, warmup_type, last_batch_iteration
        )

    def _height(self, step: int) -> float:
        return deepspeed.warmup_decay_height(self._total, self._warmup, self._kind, step)


class WarmupCosineLR(Scheduler):
    """Warms up to each group's own rate, then falls along half a cosine. Both ends are ratios of it."""

    def __init__(
        self,
        optimizer: Any,
        total_num_steps: float,
        warmup_min_ratio: float = 0.0,
        warmup_num_steps: int = 1000,
        cos_min_ratio: float = 0.0001,
        warmup_type: str = "log",
        last_batch_iteration: int = -1,
    ) -> None:
        super().__init__(optimizer)
        self._peaks = self._own_rates()
        self._warmup, self._kind = _ramp(warmup_num_steps, warmup_type)
        self._start = values.fraction("warmup_min_ratio", warmup_min_ratio)
        self._floor = Floor(ratio=values.fraction("cos_min_ratio", cos_min_ratio))
        self._total = _total(total_num_steps, self._warmup)
        if not any(self._peaks):
            warnings.warn(
                "WarmupCosineLR scales the optimizer's lr, which is 0, so every rate will be 0. "
                "Set lr, and build it before any other scheduler changes that.",
                ScheduleWarning,
                stacklevel=2,
            )
        self._go_to(last_batch_iteration)

    def _rates(self, step: int) -> list[float]:
        plan = self._total, self._warmup, self._kind, self._start, self._floor
        return [deepspeed.warmup_cosine(*plan, step, peak) for peak in self._peaks]


SCHEDULERS: dict[str, Callable[..., Scheduler]] = {
    kind.__name__: kind for kind in (LRRangeTest, OneCycle, WarmupLR, WarmupDecayLR, WarmupCosineLR)
}


def parameters(schedule: str) -> dict[str, inspect.Parameter]:
    """What a config's `params` may hold for this type."""
    declared = inspect.signature(SCHEDULERS[schedule]).parameters
    return {name: parameter for name, parameter in declared.items() if name != "optimizer"}


def _ramp(steps: object, kind: object) -> tuple[int, str]:
    return (
        max(values.whole("warmup_num_steps", steps), deepspeed.SHORTEST_WARMUP),
        values.choice("warmup_type", kind, deepspeed.WARMUP_TYPES),
    )


def _total(total_num_steps: object, warmup: int) -> float:
    total = _length("total_num_steps", total_num_steps, least=1)
    if total < warmup:
        warnings.warn(
            f"total_num_steps={total_num_steps} ends the run within its warm-up of {warmup} steps, "
            "so the rate never reaches its peak. Lower warmup_num_steps.",
            ScheduleWarning,
            stacklevel=3,
        )
    return total


def _length(key: str, value: object, least: int) -> float:
    """A number of steps that DeepSpeed does not require to be whole."""
    steps = values.as_float(value)
    if not least <= steps < math.inf:
        raise SettingError({key: value}, f"is not a length. Give a number of steps, at least {least}.")
    return steps


def _stairs(key: str, value: object, unset: int) -> int:
    return unset if value in UNSET else values.whole(key, value, least=0)


def _switch(key: str, value: object) -> bool:
    return values.switch(key, bool(value) if value in (0, 1) else value)
