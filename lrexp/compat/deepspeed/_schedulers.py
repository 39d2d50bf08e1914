"""DeepSpeed's five schedulers. Their signatures declare which parameter belongs to which.

Their settings are attributes under DeepSpeed's names, and every step reads them anew.
"""

import inspect
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from lrexp import migrations
from lrexp.curves import deepspeed, values
from lrexp.curves.curve import Floor
from lrexp.curves.shapes import between
from lrexp.errors import IgnoredSetting, InputError, ScheduleWarning, SettingError
from lrexp.stepping.groups import Group, assign, assign_betas, rates_of
from lrexp.stepping.hooks import register_hooks
from lrexp.stepping.lr_scale import check_lr_scale_in_rates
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
    """The base of the five schedulers.

    Like DeepSpeed's, they are not torch LRSchedulers: Accelerate would wrap one of those, and step it once
    for each process.
    """

    def __init__(self, optimizer: Any) -> None:
        self.optimizer = get_torch_optimizer(optimizer)
        self.last_batch_iteration = -1
        self._last_lr: list[float] = []
        self._start_checks()

    def _start_checks(self) -> None:
        """Starts watching for other writers of `lr`, and for an `lr_scale`."""
        self._check = RateCheck(self.optimizer, refuses_writers=False, refuses_stale=False)
        self._check.resumed()  # These schedulers never read initial_lr.
        self._scales_checked = False
        register_hooks(self.optimizer, after_load=self._after_load)

    def _after_load(self, optimizer: Optimizer) -> None:
        self._check.expect(rates_of(optimizer.param_groups))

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
        found = self._check.outside_rates(groups)
        self._go_to(last + 1 if done is None else done)
        if self.last_batch_iteration == last + 1:
            self._check.stepped(groups, found, before)
        if not self._scales_checked and any(self._last_lr):
            self._scales_checked = True
            check_lr_scale_in_rates(self.optimizer, self._last_lr)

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

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_check"}

    def __setstate__(self, stored: Mapping[str, Any]) -> None:
        vars(self).update(migrations.pickled_deepspeed_scheduler(stored))
        self._last_lr = self.get_lr()
        self._start_checks()

    def _go_to(self, done: int | Tensor) -> None:
        """Sets the optimizer's rates for the update after `done`."""
        count = done.item() if isinstance(done, Tensor) else done
        self.last_batch_iteration = values.whole("last_batch_iteration", count, least=-1)
        self._last_lr = self.get_lr()
        update_lr(self.optimizer.param_groups, self._last_lr)
        self._check.wrote(self.optimizer.param_groups, self._last_lr)

    def _per_group(
        self, key: str, value: object, check: Callable[[str, object], float] = values.non_negative
    ) -> list[float]:
        """A checked value for each parameter group, from a single value or a list."""
        groups = len(self.optimizer.param_groups)
        listed = value if isinstance(value, Sequence) and not isinstance(value, str) else [value] * groups
        if len(listed) != groups:
            raise SettingError(
                {key: value},
                f"does not fit the optimizer's parameter groups: expected {groups}, got {len(listed)}. "
                "Give one value for each group, or a single number.",
            )
        return [check(key, float(item) if isinstance(item, Tensor) else item) for item in listed]

    def _optimizer_rates(self) -> list[float]:
        return self._per_group("lr", [group["lr"] for group in self.optimizer.param_groups])


class LRRangeTest(Scheduler):
    """A range test: the rate rises from its lowest value without end.

    Args:
        optimizer: a torch optimizer, or DeepSpeed's wrapper of one
        lr_range_test_min_lr: the first rate, for all parameter groups or as a list with one for each
        lr_range_test_step_size: the steps in one interval
        lr_range_test_step_rate: the rise in each interval, as a multiple of the first rate
        lr_range_test_staircase: rise once an interval, and not at every step
        last_batch_iteration: the last update that has been made, to resume from

    Example:
        scheduler = LRRangeTest(optimizer, lr_range_test_min_lr=1e-5, lr_range_test_step_size=100)
    """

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
    """Straight up to the highest rate and down again, with beta1 the other way, and then a decay.

    Args:
        optimizer: a torch optimizer, or DeepSpeed's wrapper of one
        cycle_min_lr, cycle_max_lr: the range of the rate, for all parameter groups or as lists
        decay_lr_rate, decay_mom_rate: how fast the rate falls and beta1 rises after the cycle
        cycle_first_step_size, cycle_second_step_size: the steps up and down; by default equal
        cycle_first_stair_count, cycle_second_stair_count: the stairs up and down; 0 is smooth
        decay_step_size: the steps in one unit of the decay; with 0 nothing decays
        cycle_momentum: whether to cycle beta1
        cycle_min_mom, cycle_max_mom: the range of beta1
        last_batch_iteration: the last update that has been made, to resume from

    Example:
        scheduler = OneCycle(optimizer, cycle_min_lr=1e-4, cycle_max_lr=1e-3, cycle_first_step_size=500)
    """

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
        up = down = _checked_length("cycle_first_step_size", cycle_first_step_size, least=1)
        if cycle_second_step_size not in UNSET:
            down = _checked_length("cycle_second_step_size", cycle_second_step_size, least=0)
        self.first_step_size, self.second_step_size = up, down
        up_stairs = down_stairs = _stairs("cycle_first_stair_count", cycle_first_stair_count)
        if cycle_second_stair_count not in UNSET:
            down_stairs = _stairs("cycle_second_stair_count", cycle_second_stair_count)
        self.first_stair_count, self.second_stair_count = up_stairs, down_stairs
        self.decay_step_size = _checked_length("decay_step_size", decay_step_size, least=0)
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


class _Warmup(Scheduler):
    """A scheduler that starts with a logarithmic or linear warm-up."""

    warmup_num_steps: int
    warmup_type: str
    # Only those that decay have it.
    total_num_steps: float

    @property
    def inverse_log_warm_up(self) -> float:
        return 1 / math.log(self.warmup_num_steps)


class WarmupLR(_Warmup):
    """Warms up from the lowest rate to the highest, and stays there.

    Args:
        optimizer: a torch optimizer, or DeepSpeed's wrapper of one
        warmup_min_lr: the first rate, for all parameter groups or as a list with one for each
        warmup_max_lr: the peak, likewise; None is each group's `lr`
        warmup_num_steps: the length of the warm-up; at least 2 are used
        warmup_type: the shape of the warm-up, log or linear
        last_batch_iteration: the last update that has been made, to resume from

    Example:
        scheduler = WarmupLR(optimizer, warmup_max_lr=1e-3, warmup_num_steps=100)
    """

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
            self._optimizer_rates()
            if warmup_max_lr is None
            else self._per_group("warmup_max_lr", warmup_max_lr)
        )
        self.warmup_num_steps, self.warmup_type = _checked_warmup(warmup_num_steps, warmup_type)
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
    """Warms up like `WarmupLR`, and falls in a straight line back to the lowest rate.

    Args:
        optimizer: a torch optimizer, or DeepSpeed's wrapper of one
        total_num_steps: the length of the run
        warmup_min_lr: the first rate, for all parameter groups or as a list with one for each
        warmup_max_lr: the peak, likewise; None is each group's `lr`
        warmup_num_steps: the length of the warm-up; at least 2 are used
        warmup_type: the shape of the warm-up, log or linear
        last_batch_iteration: the last update that has been made, to resume from

    Example:
        scheduler = WarmupDecayLR(optimizer, total_num_steps=1000, warmup_num_steps=100)
    """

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
        self.total_num_steps = _checked_total(
            total_num_steps, _checked_warmup(warmup_num_steps, warmup_type)[0]
        )
        super().__init__(
            optimizer, warmup_min_lr, warmup_max_lr, warmup_num_steps, warmup_type, last_batch_iteration
        )

    def _height(self, step: int) -> float:
        return deepspeed.warmup_decay_height(
            self.total_num_steps, self.warmup_num_steps, self.warmup_type, step
        )


class WarmupCosineLR(_Warmup):
    """Warms up to each parameter group's `lr`, then falls along half a cosine.

    Args:
        optimizer: a torch optimizer, or DeepSpeed's wrapper of one
        total_num_steps: the length of the run
        warmup_min_ratio: the start of the warm-up, as a share of the peak
        cos_min_ratio: the end of the cosine, as a share of the peak
        warmup_num_steps: the length of the warm-up; at least 2 are used
        warmup_type: the shape of the warm-up, log or linear
        last_batch_iteration: the last update that has been made, to resume from

    Example:
        scheduler = WarmupCosineLR(optimizer, total_num_steps=1000, warmup_num_steps=100)
    """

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
        self.org_lrs = self._optimizer_rates()
        self.warmup_num_steps, self.warmup_type = _checked_warmup(warmup_num_steps, warmup_type)
        self.warmup_min_ratio = values.fraction("warmup_min_ratio", warmup_min_ratio)
        self.cos_min_ratio = values.fraction("cos_min_ratio", cos_min_ratio)
        self.total_num_steps = _checked_total(total_num_steps, self.warmup_num_steps)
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
        settings = self.total_num_steps, self.warmup_num_steps, self.warmup_type, self.warmup_min_ratio
        return deepspeed.warmup_cosine(*settings, Floor(ratio=self.cos_min_ratio), self._next_step, peak=1.0)

    def get_lr(self) -> list[float]:
        ratio = self.get_lr_ratio()
        return [peak * ratio for peak in self.org_lrs]


SCHEDULERS: dict[str, Callable[..., Scheduler]] = {
    kind.__name__: kind for kind in (LRRangeTest, OneCycle, WarmupLR, WarmupDecayLR, WarmupCosineLR)
}


def parameters(schedule: str | Callable[..., object]) -> dict[str, inspect.Parameter]:
    """What a config's `params` may hold for a class, or for one of DeepSpeed's by name."""
    declared = inspect.signature(SCHEDULERS[schedule] if isinstance(schedule, str) else schedule).parameters
    return {name: parameter for name, parameter in declared.items() if name != "optimizer"}


def _checked_warmup(steps: object, kind: object) -> tuple[int, str]:
    return (
        max(values.whole("warmup_num_steps", steps), deepspeed.SHORTEST_WARMUP),
        values.choice("warmup_type", kind, deepspeed.WARMUP_TYPES),
    )


def _checked_total(total_num_steps: object, warmup: int) -> float:
    total = _checked_length("total_num_steps", total_num_steps, least=1)
    if total < warmup:
        warnings.warn(
            f"total_num_steps={total_num_steps} ends the run within its warm-up of {warmup} steps, "
            "so the rate never reaches its peak. Lower warmup_num_steps.",
            ScheduleWarning,
            stacklevel=3,
        )
    return total


def _checked_length(key: str, value: object, least: int) -> float:
    """A number of steps that DeepSpeed does not require to be whole."""
    steps = values.as_float(value)
    if not least <= steps < math.inf:
        raise SettingError({key: value}, f"is not a length. Give a number of steps, at least {least}.")
    return _int_if_whole(steps)


def _int_if_whole(steps: float) -> float:
    """An int where possible, so that a length can be passed to `range`, as DeepSpeed's can."""
    return int(steps) if float(steps).is_integer() else steps


def _stairs(key: str, value: object) -> int:
    """A checked number of stairs. 0 and -1 both mean none."""
    return 0 if value is None else values.whole(key, value, least=-1)


def _betas(momenta: Iterable[float]) -> list[Betas]:
    return [(beta1, deepspeed.BETA2) for beta1 in momenta]


def _switch(key: str, value: object) -> bool:
    """A checked bool. DeepSpeed's configs also write 0 and 1."""
    return values.switch(key, bool(value) if value in (0, 1) else value)
