"""Chooses the curve that a resumed scheduler follows, when its length or keys differ from the saved ones."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from lrexp.curves import values
from lrexp.curves.curve import Curve, Schedule
from lrexp.curves.durations import RunLength, as_text
from lrexp.curves.shapes import between, progress
from lrexp.errors import DecayEnded, InputError, ScheduleWarning, SettingError
from lrexp.migrations import old_names


@dataclass(frozen=True)
class Stretch:
    """A change of length in mid-run. However often a run is resized, one of these describes it.

    At `step`, the run was at `position` of a schedule of `total_steps`. The rest of that schedule is rescaled
    to fill the remaining steps.
    """

    step: int
    position: float
    total_steps: int


@dataclass(frozen=True)
class SavedSchedule:
    """What a scheduler's state says about its curve. The fields are keys of `state_dict()`."""

    # The schedule's class name
    schedule: str
    total_steps: int
    # The two durations as they were given, to tell whether they have been changed
    warmup: str
    decay: str
    warmup_steps: int
    decay_steps: int
    stretch: Stretch | None = None

    @property
    def late_decay_from(self) -> int:
        """The step at which the decay starts, in a schedule that decays over its last steps."""
        start = (self.stretch or self).total_steps - self.decay_steps
        return self.stretch.step if self.stretch and self.stretch.position == start else start


@dataclass(frozen=True)
class CurveSpec:
    """All that determines a curve."""

    schedule: Schedule
    length: RunLength
    peaks: Sequence[float]
    stretch: Stretch | None = None

    @cached_property
    def curve(self) -> Curve:
        if self.stretch is None:
            return self.schedule.curve(self.length, self.peaks)
        formula = self.formula(self.stretch.total_steps)
        position = partial(_position, formula, self.stretch, self.length.total_steps)
        return self.schedule.apply(formula, self.length, position)

    def formula(self, total_steps: int) -> Curve:
        """The schedule's formula for a run of another length."""
        length = self.schedule.with_tokens(replace(self.length, total_steps=total_steps))
        return self.schedule.formula(length, self.peaks)

    def with_keys(self, **keys: Any) -> "CurveSpec":
        """A copy with new values for those of the keys that the schedule has."""
        known = {key.name: keys[key.name] for key in fields(self.schedule) if key.name in keys}
        return replace(self, schedule=replace(self.schedule, **known))

    def with_peaks(self, peaks: Sequence[float]) -> "CurveSpec":
        """A copy for other peaks, which is valid even if they are all below `min_lr`."""
        floor = getattr(self.schedule, "min_lr", None)
        return replace(self, peaks=tuple(peaks) if floor is None else (*peaks, values.as_float(floor)))

    def warmup_text(self) -> str:
        """The key `warmup` as text that is equal for equal durations. Empty if the schedule has none."""
        return as_text("warmup", getattr(self.schedule, "warmup", None))

    def __getstate__(self) -> dict[str, Any]:
        """Without the cached curve, whose functions cannot be pickled."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def describe(built: CurveSpec, followed: CurveSpec) -> SavedSchedule:
    """What to save of a scheduler that was built with one spec, and follows another since it was loaded."""
    return SavedSchedule(
        type(built.schedule).__name__,
        built.length.total_steps,
        built.warmup_text(),
        built.schedule.decay_text(),
        followed.curve.warmup_steps,
        followed.curve.decay_steps,
        followed.stretch,
    )


def followed_spec(built: CurveSpec, saved: SavedSchedule) -> CurveSpec:
    """The inverse of `describe`."""
    # A legacy schedule may have rounded its warm-up up, past the end of the run.
    spec = built.with_keys(warmup=min(saved.warmup_steps, saved.total_steps))
    if saved.stretch:
        spec = replace(spec.with_keys(decay=saved.decay_steps), stretch=saved.stretch)
    # The floor has passed its check once, and a peak that was lost in loading may lie below it.
    return spec.with_peaks(spec.peaks)


def resume(
    built: CurveSpec, saved: SavedSchedule, step: int, old_peak: float, old_rate: float
) -> tuple[CurveSpec, list[ScheduleWarning]]:
    """The curve that a scheduler follows after loading a state at `step`, and warnings about it.

    `old_rate` is the rate that the saved scheduler had set for `step`, under its highest peak `old_peak`.
    """
    total = built.length.total_steps
    if total < min(step, saved.total_steps):
        raise InputError(
            f"The new length ({total} steps) is below the {step} steps already done. Give at least {step}."
        )
    spec = built
    if saved.warmup == built.warmup_text():
        if saved.warmup_steps > total != saved.total_steps:
            raise _no_room_for_warmup(saved, total)
        spec = built.with_keys(warmup=saved.warmup_steps)
    # Under the old peak, so that a new one is no jump. A range test's rates do not follow its peak.
    peak = max(built.peaks) if built.schedule.is_range_test else old_peak
    try:
        spec, warnings = _stretched(built, spec, saved, step) or (spec, [])
        rate = spec.curve.rate(step, peak)
    except SettingError as error:
        raise _no_room_for_warmup(saved, total) from error
    if step < total and abs(rate - old_rate) > 1e-9 * max(rate, old_rate):
        change = f"{saved.total_steps} steps to {total}" if total != saved.total_steps else "the saved one"
        scale = max(built.peaks) / peak if peak else 1
        warnings.append(
            ScheduleWarning(
                f"The schedule has changed from {change}. {jump(step, old_rate * scale, rate * scale)}"
            )
        )
    return spec, warnings


def jump(step: int, before: float, after: float) -> str:
    """A sentence that tells the user how far the rate jumps at this step."""
    times = f" ({after / before:.3g} times)" if before else ""
    return f"At step {step} the rate jumps from {before:.4g} to {after:.4g}{times}."


def _no_room_for_warmup(saved: SavedSchedule, total: int) -> InputError:
    return InputError(
        f"A new length keeps the old warm-up's {saved.warmup_steps} steps, and {total} steps have no room "
        "for them. Give a longer run, or set a new warmup."
    )


def _stretched(
    built: CurveSpec, new: CurveSpec, saved: SavedSchedule, step: int
) -> tuple[CurveSpec, list[ScheduleWarning]] | None:
    """The saved curve, stretched to the new length, and warnings. None if `new` is the curve to follow."""
    schedule, total = built.schedule, built.length.total_steps
    if saved.schedule != type(schedule).__name__:
        return None
    same_warmup = saved.warmup == built.warmup_text()
    same_decay = saved.decay == built.schedule.decay_text()
    old = built.with_keys(warmup=saved.warmup_steps, decay=saved.decay_steps)
    if total == saved.total_steps:  # An earlier resize still holds, unless a duration has changed.
        holds = saved.stretch and same_warmup and same_decay
        return (replace(old, stretch=saved.stretch), []) if holds else None
    if not schedule.stretches_on_resize() or not (same_decay or schedule.decays_last):
        return None

    old_total = (saved.stretch or saved).total_steps
    formula = old.formula(old_total)
    if formula.decay_from is None or saved.warmup_steps >= old_total - formula.ends_on_last_step:
        return None
    position = partial(_position, formula, saved.stretch, saved.total_steps)
    # The stretch starts where the current stair does, and never inside the warm-up.
    start = max(step - step % schedule.stair_length(built.length), saved.warmup_steps)

    if schedule.decays_last and position(start) <= formula.decay_from:
        new_decay_from = total - new.formula(total).decay_steps
        if start <= new_decay_from:
            return None
        # At the new length the decay should have begun, so it takes the steps that are left.
        return replace(new.with_keys(decay=total - start), stretch=Stretch(start, start, total)), []
    if not same_decay or (not same_warmup and step <= max(saved.warmup_steps, built.curve.warmup_steps)):
        return None
    if position(start) < formula.decay_from + formula.decay_steps and step < saved.total_steps:
        return replace(old, stretch=Stretch(start, position(start), old_total)), []
    ended = DecayEnded(
        f"The curve had reached its end by step {step}, so nothing is left to stretch over {total} steps, "
        "and the rate stays where it is. on_resize=recompute would follow the curve of the new length."
    )
    spec = replace(old, stretch=Stretch(start, position(step), old_total))
    return spec, [ended] if total > saved.total_steps else []


def _position(formula: Curve, stretch: Stretch | None, total: int, step: int) -> float:
    """Where a step of a run of `total` steps falls in the formula, which has the stretch's length."""
    if stretch is None or step < formula.warmup_steps:
        return step
    if step < stretch.step:
        # Exact after one resize. After several, the steps gone by are spread evenly.
        if stretch.position == stretch.step:
            return step
        done = progress(step - formula.warmup_steps, stretch.step - formula.warmup_steps)
        return between(formula.warmup_steps, stretch.position, done)
    end, old_end = total - formula.ends_on_last_step, stretch.total_steps - formula.ends_on_last_step
    return between(stretch.position, old_end, progress(step - stretch.step, end - stretch.step))


if not TYPE_CHECKING:
    __getattr__ = old_names(__name__)
