"""A scheduler's saved state: a few plain values, which survive JSON."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from lrexp.curves.resizing import Stretch, Timetable
from lrexp.errors import InputError

FORMAT = 1


@dataclass(frozen=True)
class State:
    step: int
    # The highest peak and its rate at `step`, by which a jump is measured
    peak: float
    rate: float
    # False in a SequentialLR, while another part sets the rates
    in_charge: bool
    timetable: Timetable

    def to_dict(self) -> dict[str, Any]:
        own = {"step": self.step, "peak": self.peak, "rate": self.rate, "in_charge": self.in_charge}
        return {"format": FORMAT, **own, **asdict(self.timetable)}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "State":
        found = saved.get("format") if isinstance(saved, Mapping) else None
        if found is None:
            raise InputError(
                "This is not the state of an lrexp scheduler: it has no format. "
                "To go on from another scheduler's position, call seek(step)."
            )
        if found != FORMAT:
            raise InputError(
                f"The scheduler's state has format {found}, and this lrexp reads {FORMAT}. Upgrade lrexp."
            )
        try:
            plain = {
                key.name: _typed(saved, key.name, key.type)
                for key in fields(Timetable)
                if key.name != "stretch"
            }
            stretch = saved["stretch"] and Stretch(**saved["stretch"])
            own = (
                _typed(saved, "step", int),
                _typed(saved, "peak", int | float),
                _typed(saved, "rate", int | float),
                _typed(saved, "in_charge", bool),
            )
            return cls(*own, Timetable(**plain, stretch=stretch))
        except (KeyError, TypeError) as error:
            raise InputError(f"The scheduler's state is damaged: {error} is missing or wrong.") from error


def _typed(saved: Mapping[str, Any], key: str, kind: Any) -> Any:
    if not isinstance(saved[key], kind):
        raise KeyError(key)
    return saved[key]
