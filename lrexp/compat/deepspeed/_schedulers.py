"""DeepSpeed's five schedulers. Their signatures declare which parameter belongs to which.

Their settings are attributes under DeepSpeed's names, and every step reads them anew.
"""

import inspect
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor
from torch.optim import Optimizer

from lrexp.curves import deepspeed, values
from lrexp.curves.curve import Floor
from lrexp.curves.shapes import between
from lrexp.errors import IgnoredSetting, InputError, ScheduleWarning, SettingError
from lrexp.stepping.groups import Group, assign, assign_betas, rates_of
from lrexp.stepping.hooks import watch
from lrexp.stepping.rate_check import RateCheck

# One value for all parameter groups, or one for each
PerGroup = float | Sequence[float]
Betas = tuple[float, float]

# None, and the -1 that an untyped flag passes on
UNSET = (None, -1)


def get_torch_optimizer(optimizer: Any) -> Optimizer:
    """The optimizer itself, or the one inside DeepSpeed's fp16 or ZeRO wrapper."""
    inner = optimizer if isinstance(optimizer, Optimizer) else getattr(optimizer, "optimizer", None)
    if not isinstance(inner, Optimizer):
        raise TypeError(f"{type(optimizer).__name__} is not an Optimizer, and wraps none")
    return inner


def update_lr(param_groups: Sequence[Group], lrs: Iterable[float | Tensor]) -> list[float | Tensor]:
    """Set each group's rate, and return the groups' rates."""
    # As in DeepSpeed, a group that was added later keeps its own rate.
    for group, rate in zip(param_groups, lrs, strict=False):
        assign(group, "lr", float(rate))
    return [group["lr"] for group in param_groups]


class Scheduler(ABC):
    """Like DeepSpeed's, no torch LRScheduler: Accelerate would wrap that, and step it once per process."""

    # The private names that older pickles have, and the attributes that replace them
    _RENAMED: ClassVar[Mapping[str, str]] = {}

    def __init__(self, optimizer: Any) -> None:
        self.optimizer = get_torch_optimizer(optimizer)
        self.last_batch_iteration = -1
        self._check_rates()

    def _check_rates(self) -> None:
        self._check = RateCheck(self.optimizer)
        self._check.resumed()  # These schedulers never read initial_lr.
        self._scales_checked = False
        watch(self.optimizer, self)

    def _after_load(self, optimizer: Optimizer) -> None:
        self._check.expect(rates_of(optimizer.param_groups))

    def _check_scales(self) -> None:
        scales = {group.get("lr_scale", 1) for group in self.optimizer.param_groups}
        self._scales_checked = True
        if len(scales) > 1 and len(set(self._last_lr)) == 1:
            warnings.warn(
                "The parameter groups have an lr_scale, which only timm's schedulers apply, and all get one "
                "rate here. Multiply each group's lr by it, and give the scheduler's rates as lists with a "
                "value for each group.",
                ScheduleWarning,
                stacklevel=3,
            )

    @property
    def _next_step(self) -> int:
        """The next update, counted from 0."""
        return self.last_batch_iteration + 1

    @abstractmethod
    def get_lr(self) -> list[float]:
        """Each group's rate for the next update."""

    def get_last_lr(self) -> list[float]:
        """The rates that were last set, which the next update uses."""
        return list(self._last_lr)

    def step(self, last_batch_iteration: int | None = None, *, batch_iteration: int | None = None) -> None:
        """Move on by one update, or to the one after that given. DeepSpeed has both names for it."""
        done = batch_iteration if last_batch_iteration is None else last_batch_iteration
        groups, before, last = self.optimizer.param_groups, self._last_lr, self.last_batch_iteration
        found = self._check.foreign_rates(groups)
        self._go_to(last + 1 if done is None else done)
        if self.last_batch_iteration == last + 1:
            self._check.stepped(groups, found, before)
        if not self._scales_checked and any(self._last_lr):
            self._check_scales()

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

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)
        if self._RENAMED and self._RENAMED.keys() <= state.keys():
            self._upgrade()
            self._last_lr = self.get_lr()
        self._check_rates()

    def _upgrade(self) -> None:
        """Move the settings of an older pickle to DeepSpeed's names."""
        for old, new in self._RENAMED.items():
            setattr(self, new, vars(self).pop(old))

    def _go_to(self, done: int | Tensor) -> None:
        count = done.item() if isinstance(done, Tensor) else done
        self.last_batch_iteration = values.whole("last_batch_iteration", count, least=-1)
        self._last_lr = self.get_lr()
        update_lr(self.optimizer.param_groups, self._last_lr)
        self._check.wrote(self.optimizer.param_groups, self._last_lr)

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

    _RENAMED: ClassVar[Mapping[str, str]] = {
        "_lows": "min_lr",
        "_size": "step_size",
        "_growth": "step_rate",
        "_staircase": "staircase",
    }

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
        self.min_lr = self._per_group("lr_range_test_min_lr", lr_range_test_min_lr)
        self.step_size = values.whole("lr_range_test_step_size", lr_range_test_step_size)
        self.step_rate = values.non_negative("lr_range_test_step_rate", lr_range_test_step_rate)
        self.staircase = _switch("lr_range_test_staircase", lr_range_test_staircase)
        self._go_to(last_batch_iteration)

    def interval_fn(self) -> float:
        """The intervals of `step_size` steps that have passed."""
        return self._next_step // self.step_size if self.staircase else self._next_step / self.step_size

    def get_lr(self) -> list[float]:
        factor = deepspeed.range_test_factor(self.step_size, self.step_rate, self.staircase, self._next_step)
        return [low * factor for low in self.min_lr]


class OneCycle(Scheduler):
    """Straight up to the highest rate and down again, with beta1 the other way, and then a decay."""

    _RENAMED: ClassVar[Mapping[str, str]] = {
        "_lows": "min_lrs",
        "_highs": "max_lrs",
        "_rate_decay": "decay_lr_rate",
        "_momentum_decay": "decay_mom_rate",
    }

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
        self.first_step_size, self.second_step_size = up, down
        up_stairs = down_stairs = _stairs("cycle_first_stair_count", cycle_first_stair_count)
        if cycle_second_stair_count not in UNSET:
            down_stairs = _stairs("cycle_second_stair_count", cycle_second_stair_count)
        self.first_stair_count, self.second_stair_count = up_stairs, down_stairs
        self.decay_step_size = _length("decay_step_size", decay_step_size, least=0)
        self.min_lrs = self._per_group("cycle_min_lr", cycle_min_lr)
        self.max_lrs = self._per_group("cycle_max_lr", cycle_max_lr)
        self.decay_lr_rate = values.non_negative("decay_lr_rate", decay_lr_rate)
        self.decay_mom_rate = values.as_float(decay_mom_rate)
        if not math.isfinite(self.decay_mom_rate):
            raise SettingError({"decay_mom_rate": decay_mom_rate}, "is not a finite number. Give one, or 0.")
        self.min_moms = _betas(self._per_group("cycle_min_mom", cycle_min_mom, values.fraction))
        self.max_moms = _betas(self._per_group("cycle_max_mom", cycle_max_mom, values.fraction))
        self.cycle_momentum = _switch("cycle_momentum", cycle_momentum)
        if self.cycle_momentum and "betas" not in self.optimizer.defaults:
            reason = f"{type(self.optimizer).__name__} has no betas to cycle. Set it to false"
            warnings.warn(IgnoredSetting("cycle_momentum", True, reason), stacklevel=2)
            self.cycle_momentum = False
        self._go_to(last_batch_iteration)

    @property
    def total_size(self) -> float:
        """The steps of both legs."""
        return self.first_step_size + self.second_step_size

    @property
    def step_ratio(self) -> float:
        """The first leg's share of the cycle."""
        return self.first_step_size / self.total_size

    @property
    def skip_lr_decay(self) -> bool:
        """True if the rate is constant after the cycle."""
        return not (self.decay_step_size and self.decay_lr_rate)

    @property
    def skip_mom_decay(self) -> bool:
        """True if nothing decays, or if momentum is cycled and has no decay."""
        return not self.decay_step_size or (self.cycle_momentum and not self.decay_mom_rate)

    def get_lr(self) -> list[float]:
        cycle, ranges = self._current_cycle(), zip(self.min_lrs, self.max_lrs, strict=True)
        return [cycle.rate(low, high, self.decay_lr_rate, self._next_step) for low, high in ranges]

    def get_mom(self) -> list[Betas] | None:
        """Each group's betas at this point of the cycle, or None if momentum is not cycled."""
        if not self.cycle_momentum:
            return None
        if self._next_step == 0:
            return list(self.max_moms)
        cycle = self._current_cycle()
        return [
            (cycle.momentum(low, high, self.decay_mom_rate, self._next_step), beta2)
            for (low, beta2), (high, _) in zip(self.min_moms, self.max_moms, strict=True)
        ]

    def _current_cycle(self) -> deepspeed.Cycle:
        stairs = max(self.first_stair_count, 0), max(self.second_stair_count, 0)
        return deepspeed.Cycle(self.first_step_size, self.second_step_size, *stairs, self.decay_step_size)

    def _go_to(self, done: int | Tensor) -> None:
        super()._go_to(done)
        if betas := self.get_mom():
            # DeepSpeed gives the first update the low end, although its get_mom() reports the high one.
            used = betas if self._next_step else self.min_moms
            for group, pair in zip(self.optimizer.param_groups, used, strict=False):
                assign_betas(group, *pair)

    def _upgrade(self) -> None:
        super()._upgrade()
        cycle, momenta = vars(self).pop("_cycle"), vars(self).pop("_momenta")
        self.first_step_size, self.second_step_size = cycle.up, cycle.down
        self.first_stair_count, self.second_stair_count = cycle.up_stairs, cycle.down_stairs
        self.decay_step_size = _int_if_whole(cycle.decay_size)
        self.cycle_momentum = bool(momenta)
        self.min_moms = _betas(low for low, _ in momenta)
        self.max_moms = _betas(high for _, high in momenta)


class _Warmup(Scheduler):
    """A scheduler that starts with a logarithmic or linear warm-up."""

    _RENAMED: ClassVar[Mapping[str, str]] = {"_warmup": "warmup_num_steps", "_kind": "warmup_type"}

    warmup_num_steps: int
    warmup_type: str
    # Only those that decay have it.
    total_num_steps: float

    @property
    def inverse_log_warm_up(self) -> float:
        return 1 / math.log(self.warmup_num_steps)

    def _upgrade(self) -> None:
        super()._upgrade()
        if "_total" in vars(self):
            self.total_num_steps = _int_if_whole(vars(self).pop("_total"))


class WarmupLR(_Warmup):
    """Warms up from the lowest rate to the highest, by default each group's own, and stays there."""

    _RENAMED: ClassVar[Mapping[str, str]] = {**_Warmup._RENAMED, "_lows": "min_lrs", "_highs": "max_lrs"}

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
        self.min_lrs = self._per_group("warmup_min_lr", warmup_min_lr)
        self.max_lrs = (
            self._own_rates() if warmup_max_lr is None else self._per_group("warmup_max_lr", warmup_max_lr)
        )
        self.warmup_num_steps, self.warmup_type = _ramp(warmup_num_steps, warmup_type)
        self._go_to(last_batch_iteration)

    @property
    def delta_lrs(self) -> list[float]:
        """Each group's highest rate minus its lowest."""
        return [high - low for low, high in zip(self.min_lrs, self.max_lrs, strict=True)]

    def get_lr(self) -> list[float]:
        height = self._height(self._next_step)
        return [between(low, high, height) for low, high in zip(self.min_lrs, self.max_lrs, strict=True)]

    def _height(self, step: int) -> float:
        return deepspeed.warmup_height(self.warmup_num_steps, self.warmup_type, step)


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
        self.total_num_steps = _total(total_num_steps, _ramp(warmup_num_steps, warmup_type)[0])
        super().__init__(
            optimizer, warmup_min_lr, warmup_max_lr, warmup_num_steps, warmup_type, last_batch_iteration
        )

    def _height(self, step: int) -> float:
        return deepspeed.warmup_decay_height(
            self.total_num_steps, self.warmup_num_steps, self.warmup_type, step
        )


class WarmupCosineLR(_Warmup):
    """Warms up to each group's own rate, then falls along half a cosine. Both ends are ratios of it."""

    _RENAMED: ClassVar[Mapping[str, str]] = {
        **_Warmup._RENAMED,
        "_peaks": "org_lrs",
        "_start": "warmup_min_ratio",
    }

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
        self.org_lrs = self._own_rates()
        self.warmup_num_steps, self.warmup_type = _ramp(warmup_num_steps, warmup_type)
        self.warmup_min_ratio = values.fraction("warmup_min_ratio", warmup_min_ratio)
        self.cos_min_ratio = values.fraction("cos_min_ratio", cos_min_ratio)
        self.total_num_steps = _total(total_num_steps, self.warmup_num_steps)
        if not any(self.org_lrs):
            warnings.warn(
                "WarmupCosineLR scales the optimizer's lr, which is 0, so every rate will be 0. "
                "Set lr, and build it before any other scheduler changes that.",
                ScheduleWarning,
                stacklevel=2,
            )
        self._go_to(last_batch_iteration)

    def get_lr_ratio(self) -> float:
        """The next update's rate, as a share of the peak."""
        plan = self.total_num_steps, self.warmup_num_steps, self.warmup_type, self.warmup_min_ratio
        return deepspeed.warmup_cosine(*plan, Floor(ratio=self.cos_min_ratio), self._next_step, peak=1.0)

    def get_lr(self) -> list[float]:
        ratio = self.get_lr_ratio()
        return [peak * ratio for peak in self.org_lrs]

    def _upgrade(self) -> None:
        super()._upgrade()
        self.cos_min_ratio = vars(self).pop("_floor").ratio


SCHEDULERS: dict[str, Callable[..., Scheduler]] = {
    kind.__name__: kind for kind in (LRRangeTest, OneCycle, WarmupLR, WarmupDecayLR, WarmupCosineLR)
}


def parameters(schedule: str | Callable[..., object]) -> dict[str, inspect.Parameter]:
    """What a config's `params` may hold for a class, or for one of DeepSpeed's by name."""
    declared = inspect.signature(SCHEDULERS[schedule] if isinstance(schedule, str) else schedule).parameters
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
    return _int_if_whole(steps)


def _int_if_whole(steps: float) -> float:
    """So that a length can be passed to `range`, as DeepSpeed's can."""
    return int(steps) if float(steps).is_integer() else steps


def _stairs(key: str, value: object) -> int:
    """0 and -1 both mean no stairs."""
    return 0 if value is None else values.whole(key, value, least=-1)


def _betas(momenta: Iterable[float]) -> list[Betas]:
    return [(beta1, deepspeed.BETA2) for beta1 in momenta]


def _switch(key: str, value: object) -> bool:
    return values.switch(key, bool(value) if value in (0, 1) else value)
