"""Schedulers that wrap somebody else's, for `schedule=custom`."""

from collections.abc import Mapping
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrexp import formats, migrations
from lrexp.curves.curve import Warmup
from lrexp.stepping.groups import assign, rates_of


class EpochPaced(LRScheduler):
    """A scheduler that is stepped after each update, and steps the one that it wraps after each epoch."""

    __module__ = "lrexp.schedulers"

    def __init__(self, scheduler: Any, optimizer: Optimizer, steps_per_epoch: int) -> None:
        # As in torch's SequentialLR, the base class's constructor is left out: it would set the rates.
        self.optimizer = optimizer
        self.last_epoch = 0
        self._scheduler = scheduler
        self._steps_per_epoch = steps_per_epoch

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch += 1
        if self.last_epoch % self._steps_per_epoch == 0:
            self._scheduler.step()

    def get_last_lr(self) -> list[Any]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        fields = {"step": self.last_epoch, "scheduler": self._scheduler.state_dict()}
        return formats.EPOCH_PACED_STATE.with_number(fields)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        fields = formats.EPOCH_PACED_STATE.upgrade(state_dict)
        self.last_epoch = fields["step"]
        self._scheduler.load_state_dict(fields["scheduler"])


class WarmedUp(LRScheduler):
    """A linear warm-up to the first rates of the scheduler that it wraps, which then runs from its step 0."""

    __module__ = "lrexp.schedulers"

    def __init__(self, scheduler: Any, optimizer: Optimizer, warmup: Warmup) -> None:
        self.optimizer = optimizer
        self.last_epoch = 0
        self._scheduler = scheduler
        self._warmup_steps, self._start_factor = warmup.steps, warmup.start_factor
        self._first_rates = rates_of(optimizer.param_groups)
        self._warm_up()

    def __setstate__(self, stored: Mapping[str, Any]) -> None:
        vars(self).update(migrations.pickled_warmed_up(stored))

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch += 1
        if self.last_epoch > self._warmup_steps:
            self._scheduler.step()
        else:
            self._warm_up()

    def _warm_up(self) -> None:
        """Sets the rates of a step of the warm-up, or of the step after it."""
        step, warmup = self.last_epoch, Warmup(self._warmup_steps, self._start_factor)
        for group, rate in zip(self.optimizer.param_groups, self._first_rates, strict=False):
            assign(group, "lr", warmup.rate(step, rate) if step < warmup.steps else rate)

    def get_last_lr(self) -> list[Any]:
        return rates_of(self.optimizer.param_groups)

    def state_dict(self) -> dict[str, Any]:
        return formats.WARMED_UP_STATE.with_number(
            {
                "step": self.last_epoch,
                "first_rates": self._first_rates,
                "rates": rates_of(self.optimizer.param_groups),
                "scheduler": self._scheduler.state_dict(),
            }
        )

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        fields = formats.WARMED_UP_STATE.upgrade(state_dict)
        self.last_epoch, self._first_rates = fields["step"], list(fields["first_rates"])
        self._scheduler.load_state_dict(fields["scheduler"])
        # Building this scheduler has overwritten the rates of an optimizer that was loaded before.
        for group, rate in zip(self.optimizer.param_groups, fields["rates"], strict=False):
            assign(group, "lr", rate)
