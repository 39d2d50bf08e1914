"""Diffusion-Planner's schedulers. They count their own steps: epochs, or batches where stepped that often."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrexp import migrations
from lrexp.curves import planner, values
from lrexp.curves.curve import Floor
from lrexp.errors import InputError, ScheduleWarning, SettingError
from lrexp.stepping.groups import (
    Group,
    assign,
    close,
    default_rate,
    ensure_initial_lr,
    has_rates,
    is_dummy_update,
    peak_of,
    rates_of,
    set_peak,
)
from lrexp.stepping.hooks import allow_replaced_step, register_hooks
from lrexp.stepping.lr_scale import check_lr_scale
from lrexp.stepping.peaks import is_stateless, lost_peak_error, reloaded, was_loaded
from lrexp.stepping.rate_check import RateCheck

ETA_MIN = 1e-6
# A group's note of the rate that the trainer's step-down gave it. It is saved with the optimizer.
STEPPED_DOWN = "stepped_down_lr"
# The originals, too, start from a stale `initial_lr`, but they keep what another writer sets.
_REFUSES = {"refuses_writers": True, "refuses_stale": False}


def step_down(group: Group, rate: float) -> None:
    """Give a group a rate that `WarmupConstantLR` leaves alone, even in its warm-up."""
    assign(group, "lr", rate)
    group[STEPPED_DOWN] = float(group["lr"])


def warm_up_within(epoch: object, warm_up_epoch: object, names: tuple[str, str]) -> tuple[int, int]:
    """A length and a warm-up that fits into it, under the names that the caller knows them by."""
    length, warmup = values.whole(names[0], epoch), values.whole(names[1], warm_up_epoch, least=0)
    if warmup > length:
        raise SettingError({names[1]: warmup}, f"is longer than the run ({names[0]}={length}). Shorten it.")
    return length, warmup


class Scheduler(LRScheduler):
    """The base of these schedulers. It computes each rate from `last_epoch`, not from the rate before."""

    # Whether the optimizer may have been loaded without `initial_lr`: None where that cannot be told
    _peaks_lost: bool | None = False
    # The peaks that it was built with, where others were found and may yet prove wrong
    _built_peaks: Sequence[float] = ()
    # The rates of an optimizer that was loaded before this scheduler's own state
    _loaded_rates: Sequence[float] = ()
    # Whether a SequentialLR has started it. Until then, other parts may have changed those rates.
    _in_sequence = False

    def __init__(self, optimizer: Optimizer, epoch: int, warm_up_epoch: int, start_factor: float) -> None:
        self._length, self._warmup = warm_up_within(epoch, warm_up_epoch, ("epoch", "warm_up_epoch"))
        self._start = values.fraction("start_factor", start_factor)
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
        check_lr_scale(optimizer)
        self._check = RateCheck(optimizer, **_REFUSES)
        groups = optimizer.param_groups
        self._peaks_lost = "initial_lr" not in groups[0] and was_loaded(optimizer)
        if self._peaks_lost is None and not is_stateless(optimizer):
            self._peaks_lost = False
        if not has_rates(groups, [peak_of(group) for group in groups]):
            self._loaded_rates = rates_of(groups)
        ensure_initial_lr(groups)
        allow_replaced_step(optimizer)
        super().__init__(optimizer)
        register_hooks(optimizer, before_update=self._before_update, after_load=self._after_load)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_check"}

    def __setstate__(self, stored: Mapping[str, Any]) -> None:
        vars(self).update(migrations.pickled_planner_scheduler(stored))
        self._check = RateCheck.of_copy(self.optimizer, self._last_lr, **_REFUSES)
        # A copied or unpickled optimizer comes without its hooks.
        register_hooks(self.optimizer, before_update=self._before_update, after_load=self._after_load)

    def step(self, epoch: int | None = None) -> None:
        # torch's constructor and a SequentialLR start a scheduler from -1.
        if self.last_epoch < 0 and hasattr(self, "_last_lr"):
            self._join_sequence()
        if epoch:
            self._check.resumed()
        self._advance(epoch)

    def _advance(self, epoch: int | None) -> None:
        groups, running = self.optimizer.param_groups, self.last_epoch >= 0
        found, before = (self._check.outside_rates(groups), self._last_lr) if running else (None, [])
        tensors = [(group, group["lr"]) for group in groups if isinstance(group["lr"], Tensor)]
        super().step(epoch)
        for group, rate in tensors:  # older torch replaces them with floats
            group["lr"] = rate.fill_(group["lr"])
        self._note_rates()
        if running:
            self._built_peaks = self._loaded_rates = ()
            self._check.stepped(groups, found, before)

    def _update_lr(self, epoch: int | None = None) -> None:
        # torch's name: SequentialLR calls it at a milestone, after other parts have set the rates.
        if self.last_epoch < 0 and hasattr(self, "_last_lr"):
            self._join_sequence()
        super()._update_lr(epoch)
        self._note_rates()

    def _join_sequence(self) -> None:
        self._in_sequence = True
        self._check.joined_sequence()

    def _note_rates(self) -> None:
        """Tells the rate check what has just been written."""
        groups = self.optimizer.param_groups
        # A tensor is copied and not read, as that would wait for its device.
        rates = [group["lr"] for group in groups]
        self._check.wrote(groups, [rate.clone() if isinstance(rate, Tensor) else rate for rate in rates])

    def _before_update(self, optimizer: Optimizer) -> None:
        if is_dummy_update(optimizer.param_groups, self._last_lr):
            return
        if self.last_epoch < 0:
            self._check.before_turn(optimizer.param_groups)
        else:
            self._check.before_update(optimizer.param_groups)

    def _after_load(self, optimizer: Optimizer) -> None:
        groups = optimizer.param_groups
        if reloaded(groups, self._last_lr):
            return
        # The optimizer is loaded only now, so the rates that the scheduler was built on were meant as peaks.
        self.base_lrs[: len(self._built_peaks)] = self._built_peaks
        self._peaks_lost, self._built_peaks = self._peaks_lost or False, ()
        self._loaded_rates = rates_of(groups)
        self._check.expect(rates_of(groups))

    def _rate(self, peak: float) -> float:
        """The rate at step `last_epoch` of a parameter group with this peak."""
        raise NotImplementedError

    def _keeps_rate(self, group: Group) -> bool:
        """Whether a jump to this position leaves the group's rate as it is."""
        return False

    def _groups(self) -> list[tuple[Group, float]]:
        """Each group with its peak. One that was added since the last step brings its own."""
        groups = self.optimizer.param_groups
        for group in groups[len(self.base_lrs) :]:
            self.base_lrs.append(group.setdefault("initial_lr", float(group["lr"])))
        return [(group, float(peak)) for group, peak in zip(groups, self.base_lrs, strict=True)]

    def get_lr(self) -> list[Any]:
        return [self._rate(peak) for _, peak in self._groups()]

    def state_dict(self) -> dict[str, Any]:
        """The step. The peak and the lengths come from the arguments of the scheduler that loads it."""
        return {"last_epoch": self.last_epoch}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go to the position in our own state or a torch `SequentialLR`'s, and set the rates for it."""
        if not isinstance(state_dict, Mapping) or "last_epoch" not in state_dict:
            raise InputError(
                "This is not a Diffusion-Planner scheduler's state: it has no last_epoch. "
                "Load it with the code that saved it."
            )
        self.last_epoch = values.whole("last_epoch", state_dict["last_epoch"], least=-1)
        self._check.resumed()
        if self.last_epoch < 0:  # a part of a SequentialLR whose turn has not come
            return
        if self._peaks_lost is not False:
            self._find_lost_peaks()
        groups = self.optimizer.param_groups
        kept = self._rates_of_later_scheduler()
        for index, (group, peak) in enumerate(self._groups()):
            if not self._keeps_rate(group):
                assign(group, "lr", kept[index] if index < len(kept) else self._rate(peak))
        self._last_lr = [float(group["lr"]) for group in groups]
        self._peaks_lost, self._loaded_rates = False, ()
        self._note_rates()

    def _rates_of_later_scheduler(self) -> Sequence[float]:
        """The optimizer's saved rates, if SWALR or a later part of a SequentialLR goes on from them."""
        groups = self.optimizer.param_groups
        if "swa_lr" in groups[0]:
            return rates_of(groups) if self._check.outside_rates(groups) else self._loaded_rates
        own = [self._rate(peak_of(group)) for group in groups]
        return () if not self._in_sequence or all(map(close, self._loaded_rates, own)) else self._loaded_rates

    def _find_lost_peaks(self) -> None:
        """Recovers the peaks of an optimizer that was loaded without `initial_lr`, or refuses.

        The state has no peak. The optimizer's default `lr` is one, if it explains a group's rate.
        """
        rates, default = [peak for _, peak in self._groups()], float(default_rate(self.optimizer) or 0)
        # Every curve here is a straight line in its peak.
        floor, slope = self._rate(0), self._rate(1) - self._rate(0)
        if slope > 0 and any(math.isclose(rate, self._rate(default)) for rate in rates):
            self._built_peaks = () if self._peaks_lost else rates
            self.base_lrs = [(rate - floor) / slope for rate in rates]
            for group, peak in self._groups():
                set_peak(group, peak)
        elif self._peaks_lost and slope != 1:
            raise lost_peak_error(max(rates))


class WarmupConstantLR(Scheduler):
    """The legacy curve: a linear warm-up that reaches the peak at `warm_up_epoch - 1`, then no change.

    Args:
        optimizer: the optimizer to schedule. Each parameter group's `lr` is its peak.
        epoch: the length of the run, in scheduler steps
        warm_up_epoch: the length of the warm-up, in scheduler steps
        start_factor: the first rate, as a share of the peak

    Example:
        scheduler = WarmupConstantLR(optimizer, epoch=100, warm_up_epoch=5)
    """

    def __init__(
        self, optimizer: Optimizer, epoch: int, warm_up_epoch: int, start_factor: float = 0.1
    ) -> None:
        for group in getattr(optimizer, "param_groups", ()):
            group.pop(STEPPED_DOWN, None)
        super().__init__(optimizer, epoch, warm_up_epoch, start_factor)
        if self._warmup == 1 and self._start < 1:
            warnings.warn(
                f"With warm_up_epoch=1, Diffusion-Planner's constant schedule stays at {self._start:g} times "
                "the peak and never reaches it. Give 0, or 2 or more.",
                ScheduleWarning,
                stacklevel=2,
            )

    def _rate(self, peak: float) -> float:
        return planner.warmup_constant(self._warmup, self._start, self.last_epoch, peak)

    def _keeps_rate(self, group: Group) -> bool:
        return group.get(STEPPED_DOWN) == float(group["lr"])

    def get_lr(self) -> list[Any]:
        # Trainers rely on it that a rate which they set after the warm-up stays.
        warm = self.last_epoch >= max(self._warmup, 1)
        return [
            float(group["lr"]) if warm or self._keeps_rate(group) else self._rate(peak)
            for group, peak in self._groups()
        ]

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if isinstance(state_dict, Mapping) and "_last_lr" in state_dict:
            self._note_old_step_down(state_dict)
        super().load_state_dict(state_dict)

    def _note_old_step_down(self, old: Mapping[str, Any]) -> None:
        """Sets `STEPPED_DOWN` for a checkpoint of Diffusion-Planner's own scheduler, which lacks it.

        There, a rate that differs from the peak after the warm-up was set by the trainer.
        """
        if old.get("last_epoch", 0) < self._warmup:
            return
        for group, saved in zip(self.optimizer.param_groups, map(float, old["_last_lr"]), strict=False):
            if saved == float(group["lr"]) and not math.isclose(saved, group.get("initial_lr", saved)):
                step_down(group, saved)


CosineAnnealingWarmUpRestarts = WarmupConstantLR


class LegacyPolicy(WarmupConstantLR):
    """The legacy curve with its trainer's step-down built in, for a scheduler stepped `per_epoch` times."""

    def __init__(
        self, optimizer: Optimizer, epoch: int, warm_up_epoch: int, start_factor: float, per_epoch: int
    ) -> None:
        self._per_epoch = per_epoch
        super().__init__(optimizer, epoch, warm_up_epoch, start_factor)

    def _rate(self, peak: float) -> float:
        epochs = self._length // self._per_epoch
        return planner.legacy_policy(
            epochs, self._warmup, self._start, self.last_epoch, peak, self._per_epoch
        )

    # The step-down is part of this curve, so there is no rate of the trainer's to preserve.
    _keeps_rate = Scheduler._keeps_rate
    get_lr = Scheduler.get_lr


class WarmupCosineAnnealingLR(Scheduler):
    """The warm-up of `WarmupConstantLR`, then half a cosine down to `eta_min`.

    Args:
        optimizer: the optimizer to schedule. Each parameter group's `lr` is its peak.
        epoch: the length of the run, in scheduler steps
        warm_up_epoch: the length of the warm-up, in scheduler steps
        start_factor: the first rate, as a share of the peak
        eta_min: the rate at which the cosine ends
        cosine_t_max: the length of the cosine, which then climbs again; by default the rest of the run

    Example:
        scheduler = WarmupCosineAnnealingLR(optimizer, epoch=100, warm_up_epoch=5, eta_min=1e-6)
    """

    def __init__(
        self,
        optimizer: Optimizer,
        epoch: int,
        warm_up_epoch: int,
        start_factor: float = 0.1,
        eta_min: float = ETA_MIN,
        cosine_t_max: int | None = None,
    ) -> None:
        length, warmup = warm_up_within(epoch, warm_up_epoch, ("epoch", "warm_up_epoch"))
        self._decay = (
            max(length - warmup, 1) if cosine_t_max is None else values.whole("cosine_t_max", cosine_t_max)
        )
        self._eta_min = values.non_negative("eta_min", eta_min)
        self._warned = False
        super().__init__(optimizer, epoch, warm_up_epoch, start_factor)
        if warmup + self._decay < length - 1:
            self._warn_that_it_climbs(
                f"The run has {length}. Leave cosine_t_max unset to end it with the run."
            )
        if any(0 < peak < self._eta_min for _, peak in self._groups()):
            warnings.warn(
                f"eta_min={eta_min} is above a parameter group's peak, so that group's rate rises. Lower it.",
                ScheduleWarning,
                stacklevel=2,
            )

    def _rate(self, peak: float) -> float:
        # The step after a run's last epoch goes to `_length`, and no update uses that rate.
        if self.last_epoch > max(self._warmup + self._decay, self._length) and not self._warned:
            self._warn_that_it_climbs(
                f"It has now taken {self.last_epoch}. If it is stepped after each batch, "
                "give its lengths in batches, or set lr_scheduler_interval=batch."
            )
        return planner.warmup_cosine(
            self._warmup, self._start, self._decay, Floor(absolute=self._eta_min), self.last_epoch, peak
        )

    def _warn_that_it_climbs(self, advice: str) -> None:
        self._warned = True
        warnings.warn(
            f"Diffusion-Planner's cosine reaches its floor after {self._warmup + self._decay} scheduler "
            f"steps, and then climbs again. {advice}",
            ScheduleWarning,
            stacklevel=3,
        )
