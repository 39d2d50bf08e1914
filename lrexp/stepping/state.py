"""A scheduler's saved state: a few plain values, which survive JSON.

torch.distributed.checkpoint reads only the keys that the loading scheduler's own state has, and fails on one
that was not saved. So the keys never change, not even between formats, and no value is a dict.
"""

from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass, fields
from typing import Any

from lrexp.curves.resizing import SavedSchedule, Stretch
from lrexp.errors import InputError
from lrexp.formats import SCHEDULER_STATE


@dataclass(frozen=True)
class SchedulerState:
    """What `CurveScheduler.state_dict()` holds."""

    step: int
    # The highest peak and its rate at `step`, by which a jump is measured
    peak: float
    rate: float
    # False while something else sets the rates, such as SWALR or another part of a SequentialLR
    active: bool
    schedule: SavedSchedule
    # Each group's peak, and the rate that the optimizer had. They are stored in pairs under "peak".
    # Both are empty where they are unknown.
    peaks: tuple[float, ...] = ()
    rates: tuple[float, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        stretch = self.schedule.stretch
        return {
            "format": SCHEDULER_STATE.number,
            "step": self.step,
            "peak": [list(pair) for pair in zip(self.peaks, self.rates, strict=False)],
            "rate": self.rate,
            "in_charge": self.active,
            **asdict(self.schedule),
            "stretch": stretch and list(astuple(stretch)),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "SchedulerState":
        """Reads a state of any known format, or raises an `InputError` that says what is wrong."""
        found = saved.get("format") if isinstance(saved, Mapping) else None
        if found is None:
            raise InputError(
                "This is not the state of an lrexp scheduler: it has no format. "
                "To go on from another scheduler's position, call seek(step)."
            )
        if not SCHEDULER_STATE.reads(found):
            known = " and ".join(str(number + 1) for number in range(SCHEDULER_STATE.number))
            raise InputError(
                f"The scheduler's state has format {found}, and this lrexp reads {known}. Upgrade lrexp."
            )
        try:
            saved = SCHEDULER_STATE.upgrade(saved)
            plain = {
                key.name: _typed(saved, key.name, key.type)
                for key in fields(SavedSchedule)
                if key.name != "stretch"
            }
            highest_peak, peaks, rates = _peaks_and_rates(saved)
            stretch = None if saved["stretch"] is None else Stretch(*_typed(saved, "stretch", list))
            return cls(
                _typed(saved, "step", int),
                highest_peak,
                _typed(saved, "rate", int | float),
                _typed(saved, "in_charge", bool),
                SavedSchedule(**plain, stretch=stretch),
                peaks,
                rates,
            )
        except (KeyError, TypeError) as error:
            raise InputError(f"The scheduler's state is damaged: {error} is missing or wrong.") from error


def _peaks_and_rates(saved: Mapping[str, Any]) -> tuple[float, tuple[float, ...], tuple[float, ...]]:
    """The highest peak, each group's peak, and each group's rate."""
    match saved["peak"]:
        case [[int() | float() as highest, None]]:  # only the highest is known
            return highest, (), ()
    try:
        peaks, rates = zip(*((float(peak), float(rate)) for peak, rate in saved["peak"]), strict=True)
    except (TypeError, ValueError) as error:
        raise KeyError("peak") from error
    return max(peaks), peaks, rates


def _typed(saved: Mapping[str, Any], key: str, kind: Any) -> Any:
    """The value of a key. One of another type counts as missing."""
    if not isinstance(saved[key], kind):
        raise KeyError(key)
    return saved[key]
