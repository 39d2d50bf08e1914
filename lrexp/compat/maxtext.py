"""MaxText's `create_learning_rate_schedule`, without JAX or torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsFloat

from lrexp.compat._keys import read_keys
from lrexp.curves import maxtext, values
from lrexp.curves.curve import Floor, Rate
from lrexp.curves.shapes import SHAPES
from lrexp.errors import SettingError
from lrexp.migrations import old_names

__all__ = ["create_learning_rate_schedule"]

# Either length may be -1, which stands for the other.
_DEFAULTS = {
    "steps": -1,
    "learning_rate_schedule_steps": -1,
    "learning_rate": 3e-5,
    "lr_schedule_type": "cosine",
    "warmup_steps_fraction": 0.1,
    "learning_rate_final_fraction": 0.1,
    "wsd_decay_steps_fraction": 0.1,
    "wsd_decay_style": "linear",
}
_FLOOR = "learning_rate_final_fraction"
# Its name before MaxText had `wsd`
_OLD_FLOOR = "cosine_learning_rate_final_fraction"


def create_learning_rate_schedule(
    config: object, revision: str = "fixed"
) -> Callable[[SupportsFloat], float]:
    """MaxText's learning rate as a function of the step.

    Args:
        config: any object or mapping with MaxText's keys
        revision: `fixed`, `original` or `duplicate_peak`

    Example:
        schedule = create_learning_rate_schedule({"steps": 1000, "learning_rate": 3e-4})
        schedule(100)  # 0.0003
    """
    values.choice("revision", revision, maxtext.REVISIONS)
    given = read_keys(config, [*_DEFAULTS, _OLD_FLOOR])
    keys = {**_DEFAULTS, **given}
    steps, length = _lengths(keys)
    warmup = _share_of(length, keys, "warmup_steps_fraction")
    decay, style = length - warmup, "cosine"
    if values.choice("lr_schedule_type", keys["lr_schedule_type"], ("cosine", "wsd")) == "wsd":
        if revision == "original":
            raise SettingError(
                {"lr_schedule_type": "wsd", "revision": revision},
                "do not go together: that revision has only the cosine. Use the revision fixed.",
            )
        decay = _share_of(length, keys, "wsd_decay_steps_fraction")
        style = values.choice("wsd_decay_style", keys["wsd_decay_style"], ("linear", "cosine"))
        if warmup + decay > length:
            raise SettingError(
                {key: keys[key] for key in ("warmup_steps_fraction", "wsd_decay_steps_fraction")},
                "overlap: together they are more than 1. Lower one of them.",
            )
    rate = partial(maxtext.schedule, revision, steps, length, warmup, decay, SHAPES[style], _floor(given))
    return _Schedule(rate, values.non_negative("learning_rate", keys["learning_rate"]), (given, revision))


def _lengths(keys: dict[str, Any]) -> tuple[int, int]:
    """The run's steps and the schedule's."""
    lengths = {key: keys[key] for key in ("steps", "learning_rate_schedule_steps")}
    known = [values.whole(key, value) for key, value in lengths.items() if value not in (-1, None)]
    if not known:
        raise SettingError(lengths, "leave the schedule without a length. Set one of them.")
    return known[0], known[-1]


def _share_of(length: int, keys: dict[str, Any], key: str) -> int:
    # Cut off as a float, as MaxText does: 0.29 of 100 steps is 28.
    return int(length * values.fraction(key, keys[key]))


def _floor(given: dict[str, Any]) -> Floor:
    floors = {key: values.fraction(key, given[key]) for key in (_FLOOR, _OLD_FLOOR) if key in given}
    if len(set(floors.values())) > 1:
        raise SettingError(floors, "are the new and the old name of one key. Keep one of them.")
    return Floor(ratio=next(iter(floors.values()), values.as_float(_DEFAULTS[_FLOOR])))


@dataclass(frozen=True, eq=False)
class _Schedule:
    """A function of the step, which is pickled as the call that made it."""

    rate: Rate
    peak: float
    arguments: tuple[dict[str, Any], str]

    def __call__(self, step: SupportsFloat) -> float:
        # Through float, so that the count may be a scalar of NumPy, JAX or torch.
        return self.rate(values.whole("step", float(step), least=0), self.peak)

    def __reduce__(self) -> tuple[Any, ...]:
        return create_learning_rate_schedule, self.arguments


if not TYPE_CHECKING:
    __getattr__ = old_names(__name__)
