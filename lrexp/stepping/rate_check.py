"""Detects a rate that was set from outside, and that a scheduler would overwrite."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from torch import Tensor
from torch.compiler import is_compiling
from torch.optim import Optimizer

from lrexp.errors import InputError, ScheduleWarning
from lrexp.migrations import old_names
from lrexp.stepping.groups import (
    Group,
    close,
    has_rate,
    has_rates,
    peak_of,
    rates_of,
    same_rate,
)
from lrexp.stepping.hooks import has_had_scheduler, unwrapped


@dataclass
class _History:
    """What all the schedulers of one optimizer share. It outlives them."""

    # The rates that any of them set last
    rates: Sequence[Any] = ()
    # Whether any of them has been stepped
    stepped: bool = False
    # Whether one has been built since the last step
    building: bool = False
    warned: bool = False


_SHARED: "WeakKeyDictionary[Optimizer, _History]" = WeakKeyDictionary()


class RateCheck:
    """Detects another writer of `lr`, and an `lr` that a stale `initial_lr` overrides.

    Build it before the scheduler first sets the rates, and tell it of each later write. Both are refused,
    unless a drop-in's original does the same: then it warns, once.
    """

    def __init__(self, optimizer: Optimizer, *, refuses_writers: bool, refuses_stale: bool) -> None:
        self._refuses_writers, self._refuses_stale = refuses_writers, refuses_stale
        self._shared = _SHARED.setdefault(unwrapped(optimizer), _History())
        self._shared.warned = False
        # Each group's `lr` where none of our schedulers has set that, and else its `initial_lr`
        self.given_peaks = _given_peaks(optimizer.param_groups, self._shared.rates)
        # The message about a stale `initial_lr`, if any. It is held back until training starts, because
        # resuming and a SequentialLR look the same until then.
        self._stale = _stale_initial_lr(optimizer.param_groups, self.given_peaks)
        # Whether no scheduler has been built on this optimizer, so that an `initial_lr` is a checkpoint's
        self.is_first = not has_had_scheduler(optimizer)
        # Whether the scheduler follows `given_peaks` for now, so that nothing is stale
        self.follows_given = False
        # The rates before the scheduler was built, and those that an earlier scheduler of ours set last
        self._found = rates_of(optimizer.param_groups)
        self._left = self._shared.rates
        # torch sets _opt_called once an optimizer that has a scheduler makes an update.
        scheduled = self._shared.stepped or getattr(optimizer, "_opt_called", False)
        # Whether it is the first scheduler to be built after another has been trained with. Only that one
        # finds the rates that the earlier stage of training has left.
        self.later_stage = scheduled and not self._shared.building
        self._shared.building = True
        # Otherwise one of torch's schedulers has set the rates as it was built.
        self.may_follow_given = bool(self._stale and (self.later_stage or self.is_first or self._left))
        # Whether the optimizer has trained, and the scheduler has not moved yet
        self._restarting = self.later_stage or bool(getattr(optimizer, "state", None))
        # The scheduler's own rates, and `_versions` of the groups just after it wrote them as tensors
        self._rates: Sequence[Any] = ()
        self._versions: list[Any] | None = None
        # Rates above the scheduler's that an update used. Their writer may have undone them since.
        self._raised: list[float] | None = None
        # Whether the groups still had outside rates at the last look, so that a step would discard them
        self._outside_now = False

    @classmethod
    def of_copy(cls, optimizer: Optimizer, rates: Sequence[Any], **refuses: bool) -> "RateCheck":
        """The check of a copied or unpickled scheduler, which had set these rates."""
        check = cls(optimizer, **refuses)
        check.resumed()
        check.wrote(optimizer.param_groups, rates)
        check.expect(rates)
        return check

    def expect(self, rates: Sequence[Any]) -> None:
        """Notes the scheduler's rates, in a case where it has not written them."""
        self._rates, self._versions, self._raised = rates, None, None

    def wrote(self, groups: list[Group], rates: Sequence[Any]) -> None:
        """Notes the rates that the scheduler has just written."""
        self._rates = self._shared.rates = rates
        self._versions = None if type(groups[0]["lr"]) is float or is_compiling() else _versions(groups)
        self._raised = None

    def resumed(self) -> None:
        """Notes that the scheduler has resumed, so it is right that `lr` differs from `initial_lr`."""
        self._stale = None

    def joined_sequence(self, set_by_hand: bool = False) -> None:
        """Notes that the scheduler is a part of a SequentialLR.

        Building the other parts changes `lr`, so only one after an earlier stage, or by hand, is suspect.
        """
        if not (self.later_stage or set_by_hand):
            self._stale = None
        self.later_stage = False  # Only an update that is seen can tell.

    def before_turn(self, groups: list[Group]) -> None:
        """Checks before an update that an earlier part of a SequentialLR has set the rates for."""
        if self._stale and self.later_stage:
            # When it was built, that part multiplied `lr` by the factor that it now applies to the peak.
            peaks = [peak_of(group) for group in groups]
            unscaled = [
                found * peak / rate if rate else peak
                for found, peak, rate in zip(self._found, peaks, rates_of(groups), strict=False)
            ]
            if not any(known and all(map(close, unscaled, known)) for known in (peaks, self._left)):
                self._report(self._stale, self._refuses_stale)
        self._stale = None

    def outside_rates(self, groups: list[Group]) -> list[float] | None:
        """The rates that something else has set since the last write, if any."""
        self._outside_now = False
        # This runs at every step, and usually each group still holds the very object that was put there.
        for index, rate in enumerate(self._rates):
            if index == len(groups) or groups[index]["lr"] is not rate:
                break
        else:
            return self._raised
        # Reading a tensor would break a compiled step's graph.
        if is_compiling() or self._versions == _versions(groups) or has_rates(groups, self._rates):
            return self._raised
        self._outside_now = True
        return self._raised or rates_of(groups)

    def set_by_other_scheduler(self, groups: list[Group]) -> bool:
        """Whether the groups have the rates that another of our schedulers has set."""
        return self._shared.rates is not self._rates and has_rates(groups, self._shared.rates)

    def before_update(self, groups: list[Group]) -> None:
        """Checks before an update that this scheduler has set the rates for."""
        if self._stale and not self._restarting and has_rates(groups, self._found):
            self.resumed()  # by stepping to where it was
        if self._stale:
            self._report(self._stale, self._refuses_stale)
        # DeepSpeed's ZeRO shows the optimizer one group at a time.
        found = len(groups) >= len(self._rates) and self.outside_rates(groups)
        if found and any(rate > own for rate, own in zip(found, self._rates, strict=False)):
            self._raised = found

    def stepped(self, groups: list[Group], found: list[float] | None, before: Sequence[Any]) -> None:
        """Checks after a step. `found` is `outside_rates`, and `before` its own rates, from before it."""
        self._shared.stepped, self._shared.building, self._restarting = True, False, False
        if self._stale and self.later_stage and not self.follows_given:  # a compiled update is not seen
            self._report(self._stale, self._refuses_stale)
        if found is None:
            return
        for index, (group, rate, own) in enumerate(zip(groups, found, before, strict=False)):
            if not same_rate(group, rate, own) and not has_rate(group, rate):
                self._report(
                    f"Another writer sets the rate: parameter group {index} had lr={rate:.6g}, where this "
                    f"scheduler had set {float(own):.6g}. It computes each rate from the step alone, so "
                    "the two do not multiply. Remove the other (a part of a ChainedScheduler, "
                    "ReduceLROnPlateau, a callback), run them in turn with SequentialLR, or apply the factor "
                    "in a subclass's get_lr().",
                    self._refuses_writers and self._outside_now,
                )

    def _report(self, message: str, refuse: bool) -> None:
        if refuse:
            raise InputError(message)
        self._stale = None
        if not self._shared.warned:
            self._shared.warned = True
            warnings.warn(message, ScheduleWarning, stacklevel=5)


def _versions(groups: list[Group]) -> list[Any]:
    """Values that change whenever a rate does. A rate on a GPU is not read: that would wait for it."""
    rates = [group["lr"] for group in groups]
    return [(id(lr), lr._version) if isinstance(lr, Tensor) and not lr.is_cpu else float(lr) for lr in rates]


def _given_peaks(groups: list[Group], left: Sequence[Any]) -> list[float]:
    """Each group's `lr`, or its `initial_lr` where `lr` is what one of our schedulers has `left` there."""
    peaks = [peak_of(group) for group in groups]
    if not any(rates_of(groups)):  # the end of a decay, or the start of a warm-up
        return peaks
    for index, group in enumerate(groups):
        rate = group["lr"]
        ours = index < len(left) and (
            has_rate(group, left[index]) if isinstance(rate, Tensor) else rate is left[index]
        )
        if not ours and not has_rate(group, peaks[index]):
            peaks[index] = float(rate)
    return peaks


def _stale_initial_lr(groups: list[Group], given: Sequence[float]) -> str | None:
    """A message, if a group's `initial_lr` is not its given peak."""
    for index, (peak, rate) in enumerate(zip(map(peak_of, groups), given, strict=True)):
        if peak != rate:
            return (
                f"Parameter group {index} had lr={rate:.6g} when this scheduler was built, and "
                f"initial_lr={peak:.6g}, which another scheduler left in it. Either could be the peak. Set "
                'lr to the peak and call group.pop("initial_lr") before building. To resume, load the '
                "scheduler's state. If another writer sets the rate, such as a chained scheduler, remove it."
            )
    return None


if not TYPE_CHECKING:
    __getattr__ = old_names(__name__)
