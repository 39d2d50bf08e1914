"""`optimizer=own` and `schedule=own`: the optimizer and the rates of the user's own trainer.

A job trains with a copy of the real optimizer. The real scheduler is stepped through the job's length before
training, and the job replays its rates. So they can be scaled to `lr`, and serve any other optimizer too.
During training it is stepped again from its start, to see whether it reads what training changes.
"""

import copy
import inspect
import warnings
from array import array
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrexp.errors import InputError, SettingError, suggest
from lrexp.stepping.groups import assign
from lrexp.trace import Floats

# The keys of `optimizer=own`. A scheduler may change them too, as OneCycleLR does.
KEYS = ("weight_decay", "betas", "eps", "momentum")
# What schedulers add to a parameter group. `lr_scale` is part of the group's share of `lr`.
SCHEDULER_KEYS = ("initial_lr", "max_lr", "min_lr", "max_momentum", "base_momentum", "lr_scale")
COMMAND = "lrexp run -m lr=auto -- python train.py"


@dataclass(frozen=True)
class Recording:
    """What the trainer's scheduler sets before each update."""

    name: str
    # Shaped (update, group)
    rates: Floats
    # By key of `KEYS`, for those that it changes: each update's value for each group
    others: Mapping[str, list[list[Any]]] = field(default_factory=dict)


def record(
    name: str, optimizer: Optimizer, schedulers: Sequence[Any], steps: int, step_after: Callable[[int], None]
) -> Recording | str:
    """Steps the real schedulers through a run, and puts them back. If that fails, it says why.

    `step_after(n)` does what the trainer does after n updates.
    """
    groups, rates = optimizer.param_groups, array("d")
    before = [{key: copy.copy(value) for key, value in group.items()} for group in groups]
    others: dict[str, list[list[Any]]] = {key: [] for key in KEYS if all(key in group for group in groups)}
    try:
        with warnings.catch_warnings(), _restored(schedulers):
            warnings.simplefilter("ignore")  # of steps without updates
            for step in range(steps):
                if step:
                    step_after(step)
                rates.extend(float(group["lr"] or 0) for group in groups)
                for key, rows in others.items():
                    row = [group[key] for group in groups]
                    rows.append(rows[-1] if rows and rows[-1] == row else row)
    except Exception as error:
        return f"{name} fails within the job's {steps} steps, with {type(error).__name__}: {error}"
    finally:
        for group, saved in zip(groups, before, strict=True):
            group.update(saved)
    changed = {key: rows for key, rows in others.items() if any(row is not rows[0] for row in rows)}
    return Recording(name, np.array(rates).reshape(steps, len(groups)), changed)


@contextmanager
def _restored(schedulers: Sequence[Any]) -> Iterator[None]:
    """Puts back, in place, the lists, dicts and attributes of the schedulers and of what they hold.

    A copy of their `state_dict` would cut them off from the user's objects that they read.
    """
    saved: dict[int, tuple[Any, Any]] = {}
    level = list(schedulers)
    for _ in range(6):  # deep enough for a scheduler within a SequentialLR within another
        parts = (
            each if isinstance(each, list | tuple | dict) else getattr(each, "__dict__", None)
            for each in level
            if not (isinstance(each, nn.Module | Optimizer | Tensor | type) or inspect.ismodule(each))
        )
        # A longer one is data.
        new = (each for each in parts if each is not None and len(each) < 1000 and id(each) not in saved)
        found = {id(each): (each, dict(each) if isinstance(each, dict) else list(each)) for each in new}
        saved |= found
        level = [each for x, _ in found.values() for each in (x.values() if isinstance(x, dict) else x)]
    try:
        yield
    finally:
        for part, before in saved.values():
            if isinstance(part, list):
                part[:] = before
            elif isinstance(part, dict):
                for key in part.keys() - before.keys():
                    del part[key]
                for key in (key for key in before if key not in part or part[key] is not before[key]):
                    part[key] = before[key]


class OwnOptimizer:
    """The trainer's real optimizer, which never steps, and its schedule.

    Args:
        recorded: The rates of so many first updates, or a sentence that says why there are none.
        steps: The job's length.
        decays: Each group's weight decay, where the optimizer's own do not show which groups get one.
        peaks_are_stated: True if the groups' rates are their peaks, even where the run ends in its warm-up.
    """

    def __init__(
        self,
        real: Optimizer,
        model: nn.Module,
        recorded: Callable[[int], Recording | str],
        steps: int,
        decays: Sequence[float] | None = None,
        peaks_are_stated: bool = False,
    ) -> None:
        self.real, self._recorded, self._model = real, recorded, model
        self.schedule = schedule = recorded(steps)
        self.name = f"{type(real).__module__}.{type(real).__name__}"
        groups = real.param_groups
        self._used = [index for index, group in enumerate(groups) if group["params"]]
        self._decays = decays or [group.get("weight_decay", 0) for group in groups]
        self._peaks = _stated_peaks(groups)
        if isinstance(schedule, Recording) and len(schedule.rates) and not peaks_are_stated:
            self._peaks = _reached_peaks(self._peaks, schedule.rates.max(axis=0).tolist())
        self.lr = max(self._peaks[index] for index in self._used)
        self._scheduled = set(schedule.others) if isinstance(schedule, Recording) else set()
        if "max_momentum" in groups[0]:
            self._scheduled |= {"betas", "momentum"}
        self.keys = {key: self._value(key) for key in KEYS}

    def _value(self, key: str) -> Any:
        """The highest weight decay. Of any other key, the value that all groups have, or else the default."""
        found: list[Any] = [self.real.param_groups[index].get(key) for index in self._used]
        if key == "weight_decay" and None not in found:
            return max(found)
        is_shared = key not in self._scheduled and all(each == found[0] for each in found)
        value = found[0] if is_shared else self.real.defaults.get(key)
        return list(value) if isinstance(value, tuple) else value

    def task_groups(self) -> list[dict[str, Any]]:
        """The `param_groups` of the task: each with its share of `lr`, and its decay if that is lower."""
        groups, most = [], max(self._decays)
        for index in self._used:
            real, peak = self.real.param_groups[index], self._peaks[index]
            keys = {"lr_scale": peak / self.lr} if peak != self.lr else {}
            keys |= {"weight_decay": real["weight_decay"]} if self._decays[index] != most else {}
            groups.append({"params": list(real["params"]), **keys})
        return groups

    def add_keys_of_groups(self, groups: Sequence[dict[str, Any]], keys: Mapping[str, Any]) -> None:
        """Gives the task's groups their own betas, eps and momentum, if an optimizer with `keys` has such."""
        for group, index in zip(groups, self._used, strict=True):
            real = self.real.param_groups[index]
            for key in (real.keys() & keys.keys() & set(KEYS[1:])) - self._scheduled:
                if np.shape(real[key]) == np.shape(keys[key]) and not np.array_equal(
                    real[key], self.keys[key]
                ):
                    group[key] = real[key]

    def copy(self, groups: Sequence[Mapping[str, Any]], keys: Mapping[str, Any]) -> Optimizer:
        """A copy on the same weights. Each group gets the `keys`, and then its own from `groups`."""
        real = self.real
        closure = inspect.signature(type(real).step).parameters.get("closure")
        if closure is not None and closure.default is closure.empty:
            raise InputError(
                f"{self.name} needs a closure, which lrexp's loop has not. Give optimizer=adamw."
            )
        for key, value in keys.items():
            if key not in real.defaults:
                known = (f"optimizer.{each}" for each in real.defaults if each != "lr")
                raise SettingError(
                    {f"optimizer.{key}": value}, f"is no key of {self.name}. {suggest(key, known)}"
                )
        shared = {id(each): each for each in (*self._model.modules(), *self._model.parameters())}
        # Not copy.deepcopy(real), which drops a subclass's attributes. A scheduler has wrapped `step`.
        made = object.__new__(type(real))
        shared[id(real)] = made
        vars(made).update(copy.deepcopy({k: v for k, v in vars(real).items() if k != "step"}, shared))
        for name in [
            name for name in vars(made) if name.startswith("_optimizer_") and name.endswith("_hooks")
        ]:
            vars(made)[name] = users_hooks(made, name)
        made.param_groups[:] = [made.param_groups[index] for index in self._used]
        keys = {key: tuple(value) if isinstance(value, list) else value for key, value in keys.items()}
        for group, own in zip(made.param_groups, groups, strict=True):
            for key in SCHEDULER_KEYS:
                if key not in real.defaults:
                    group.pop(key, None)
            group.update(keys | {key: value for key, value in own.items() if key != "params"})
        if made.state:  # as Adagrad's, which goes to the weights' device in this way
            made.load_state_dict(made.state_dict())
        return made

    def check_schedule(self, updates: int) -> None:
        """Raises if the real scheduler, after these updates, gives other rates than it did before training.

        It looks after 1, 2, 4, ... updates and at the end, which costs three passes through the schedule.
        """
        first = self.schedule
        if isinstance(first, str) or not (updates.bit_count() == 1 or updates == len(first.rates)):
            return
        rates = first.rates[: updates + 1]
        again = self._recorded(len(rates))
        if isinstance(again, str) or not np.array_equal(again.rates, rates, equal_nan=True):
            raise InputError(
                f"The trainer's schedule ({first.name}) depends on a value that training changes, which "
                "lrexp's loop cannot follow. Give another, such as schedule=cosine, or sweep your own "
                f"script: {COMMAND}"
            )

    def lend_schedule(self, optimizer: Optimizer) -> None:
        """Lets an `OwnSchedule` be built on an optimizer of the task's groups."""
        vars(optimizer)["_own_schedule"] = self.schedule, self._used, self._peaks


def users_hooks(optimizer: object, name: str) -> "OrderedDict[int, Any]":
    """The optimizer's hooks in the attribute of this name, without those of lrexp's own schedulers."""
    hooks = getattr(optimizer, name, {}).items()
    return OrderedDict(each for each in hooks if not getattr(each[1], "__module__", "").startswith("lrexp."))


def _stated_peaks(groups: Sequence[Mapping[str, Any]]) -> list[float]:
    """A scheduler has already lowered `lr` to the start of its warm-up."""
    peaks = [float(group.get("max_lr", group.get("initial_lr", group.get("lr"))) or 0) for group in groups]
    if len(set(peaks)) == 1:  # so timm's lr_scale has not been applied yet
        return [peak * group.get("lr_scale", 1) for peak, group in zip(peaks, groups, strict=True)]
    return peaks


def _reached_peaks(stated: list[float], reached: list[float]) -> list[float]:
    """The groups' highest rates, as under a function for each group, or under Noam's with a base rate of 1.

    A schedule may miss its stated peak a little, as OneCycleLR does between two steps. That peak then stands.
    """
    if not max(reached):
        return stated
    ratio = max(stated) / max(reached)
    if not 1 <= ratio <= 2:
        return reached
    scaled = [each * ratio for each in reached]
    return stated if np.allclose(scaled, stated, rtol=1e-9, atol=0) else scaled


def own_optimizer(params: Sequence[Mapping[str, Any]], lr: float, own: Any = None, **keys: Any) -> Optimizer:
    """The `_target_` of `optimizer=own`. A key that is None keeps the trainer's value."""
    if own is None:
        raise InputError(
            "optimizer=own is the optimizer of Task.from_trainer or Task.from_lightning, and this task has "
            "none. Give another, such as optimizer=adamw."
        )
    optimizer: OwnOptimizer = own
    given = {key: value for key, value in keys.items() if value is not None and key != "name"}
    return optimizer.copy(params, given)


class OwnSchedule(LRScheduler):
    """The `_target_` of `schedule=own`. Replays the trainer's rates, scaled to each group's `lr`."""

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        name: str | None = None,
        tokens_per_step: float | None = None,
    ) -> None:
        # As in torch's SequentialLR, the base class's constructor is left out: it would step.
        why = "Only a program, Task.from_trainer and Task.from_lightning have a schedule of their own."
        schedule, used, peaks = vars(optimizer).get("_own_schedule", (why, (), ()))
        if isinstance(schedule, Recording) and len(schedule.rates) != total_steps:
            schedule = f"The trainer makes {len(schedule.rates)} updates, and the job {total_steps}."
        if isinstance(schedule, str):
            raise InputError(
                f"schedule=own cannot be used, so give another, such as schedule=cosine. {schedule}"
            )
        self.optimizer, self.last_epoch, self._recording, self._used = optimizer, 0, schedule, used
        self._scales = [
            float(group["lr"]) / peaks[index] if peaks[index] else 0.0
            for group, index in zip(optimizer.param_groups, used, strict=True)
        ]
        self._set_groups()

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch += 1
        self._set_groups()

    def _set_groups(self) -> None:
        step = min(self.last_epoch, len(self._recording.rates) - 1)
        for group, index, scale in zip(self.optimizer.param_groups, self._used, self._scales, strict=True):
            assign(group, "lr", float(self._recording.rates[step, index]) * scale)
            for key, rows in self._recording.others.items():
                if key in group:
                    group[key] = rows[step][index]

    def get_last_lr(self) -> list[Any]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]
