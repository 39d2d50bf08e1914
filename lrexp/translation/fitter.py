"""Fits a system's keys to the rates of a checked log or config, for `translate` and for "Reproduce it"."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from lrexp.analysis.causes import TOLERANCE
from lrexp.analysis.check import Check
from lrexp.analysis.landmarks import Landmarks
from lrexp.errors import InputError
from lrexp.readers.configs import Keys, Supplied
from lrexp.readers.sources import FOLDER_CONFIGS, load
from lrexp.trace import Floats, RateLog, Trace, TracedConfig, at_rows
from lrexp.translation.features import FLOORED, Features, estimate
from lrexp.translation.search import FACTORS, POSITIONS, RATES, WORTHWHILE, Search
from lrexp.translation.targets import KeyForm, Target

# The most rows at which a gap is measured
MAX_ROWS = 2000
# The forms whose positions are searched too: those that come nearest without that
THOROUGH_FORMS, THOROUGH_FOR_LOG = 8, 2
# A form at this distance from a log may match it with another peak.
NEARLY = 0.005
# Among the forms of one shape, the plainer wins unless the other is this many times nearer.
PLAINER_WINS = 1.5
# The features that would turn a shape into another
SHAPE_FEATURES = {"linear": ("power", "decay_from"), "cosine": ("decay_from",)}
# A fitted peak that is further above every row than this share of it is not shown by the rows.
PEAK_TOLERANCE = 0.02


@dataclass(frozen=True)
class Fitted:
    """A system's keys for a curve, and how near they come."""

    keys: Keys
    # The run's length
    steps: int
    # The widest gap from the rows beyond their rounding, as a share of the peak
    gap: float
    # The step of the log's first fault, at which the fitted rows end
    fault: int | None = None
    # The step at which the log begins, if it does not show the warm-up
    late_start: int | None = None
    # False if the system cannot have a run of that length
    has_length: bool = True

    @property
    def matches(self) -> bool:
        return self.gap <= TOLERANCE and self.has_length


def fit_keys(found: Check, target: Target) -> Fitted:
    """The target's plainest keys that give the highest group's rates, or else its nearest of that shape.

    A log is fitted up to its first fault. Raises an `InputError` if its rows do not determine a schedule.
    """
    log = found.log
    if log.unit == "epoch" and not target.takes_epochs:
        raise InputError("It counts in epochs. Add --set steps_per_epoch=N.")
    tried: list[Fitted] = []
    for trace, fault in _parts(found):
        for fitted in _attempts(found, trace, target):
            tried.append(replace(fitted, fault=fault))
            if fitted.matches:
                return tried[-1]
    if not tried:
        raise InputError(f"{target.title} has no schedule that comes near this one.")
    return min(tried, key=lambda each: each.gap)


def _parts(found: Check) -> Iterator[tuple[Trace, int | None]]:
    """The rows to fit, and the step of the fault that ends them. A config is first tried whole."""
    trace = found.log.trace
    invalid = ~(np.isfinite(trace.rates[0]) & (trace.rates[0] >= 0))
    faults = trace.steps[invalid][:1].tolist()
    if found.fit is not None and found.piecewise is not None:
        faults += [each.step for each in found.piecewise.breakpoints if each.kind != "restart"]
    before = at_rows(trace, trace.steps < min(faults, default=math.inf))
    if len(before.steps) < 1 + bool(faults) or not before.rates[0].any():
        raise InputError("It has no schedule to translate: its rates are all 0, or some are invalid.")
    if faults and isinstance(found.log, TracedConfig) and not invalid.any():
        yield trace, None
    yield before, min(faults, default=None)


def _attempts(found: Check, trace: Trace, target: Target) -> Iterator[Fitted]:
    """Keys for these rows, the likeliest first, each with its measured gap."""
    log, fit = found.log, found.fit
    ignoring = []
    for own in _own_configs(log, target):
        fitted = _measured(target, dict(own.keys or {}), trace, own.done)
        if own.ignored:
            ignoring.append(fitted)
        elif fitted.matches:
            yield fitted
    for rows, steps in _readings(found, trace):
        marks = Landmarks.of(rows, 0)
        first = estimate(
            marks, steps, log.steps_per_epoch if log.unit == "step" else None, fit, found.piecewise
        )
        for form, features in _candidates(target, marks, first, found):
            try:
                fitted = _measured(target, form.keys(features), trace, steps)
            except InputError:
                continue
            begins = int(trace.steps[0])
            is_late = begins >= max(features.warmup, 1) and (fit is None or fit.warmup is None)
            if (
                is_late
                and not (fit and fit.peak)
                and marks.peak < (1 - PEAK_TOLERANCE) * _top(features, marks)
            ):
                raise InputError(
                    f"It begins at {log.unit} {begins:,}, in its decay, and so shows neither the peak nor "
                    "the warm-up. Name a log of the run's start, or its config."
                )
            yield replace(fitted, late_start=begins if is_late else None)
    if isinstance(log, TracedConfig) and trace.whole and (keys := target.listing(trace)):
        yield _measured(target, keys, trace, log.done)
    # A config with keys that have no effect is kept only if no other matches.
    yield from (each for each in ignoring if each.matches)


def _top(features: Features, marks: Landmarks) -> float:
    """The peak that a log may have had before its first row: the fitted one, or where its slope leads."""
    if len(marks.steps) < 2:
        return features.peak
    slope = (marks.rates[0] - marks.rates[1]) / (marks.steps[1] - marks.steps[0])
    return max(features.peak, float(marks.rates[0] + slope * marks.steps[0]))


def _own_configs(log: RateLog, target: Target) -> Iterator[TracedConfig]:
    """The source itself and the config in its run's folder, where they are the target's."""
    configs = [log]
    if target.system is not None and log.path is not None and log.unit == "step":
        for path in filter(lambda each: each.is_file(), map(log.path.parent.joinpath, FOLDER_CONFIGS)):
            with suppress(InputError):
                configs.append(load(path, None, Supplied(run_steps_per_epoch=log.steps_per_epoch)))
    return (x for x in configs if isinstance(x, TracedConfig) and x.unit == log.unit and target.can_write(x))


def _readings(found: Check, trace: Trace) -> Iterator[tuple[Trace, int]]:
    """The curves that the rows may stand for, the likeliest first, each with the length of its run."""
    log, epoch = found.log, found.log.steps_per_epoch or 1
    done = max(log.done, int(log.trace.steps[-1]) + 1)
    steps = trace.length or (found.fit and found.fit.total) or done
    rows = np.arange(len(trace.steps))
    if epoch > 1 and log.unit == "step" and np.array_equal(trace.steps // epoch, rows):
        # One row for each epoch, whose rate may have held from its first step to its last
        ends = (rows.repeat(2) * epoch + np.tile([0, epoch - 1], len(rows))).astype(np.int64)
        held = replace(at_rows(trace, rows.repeat(2)), steps=ends)
        length = trace.length or len(rows) * epoch
        yield at_rows(held, held.steps < length), length
    # Some schedules end a step late.
    if trace.length is None and trace.dense and steps - len(rows) in (0, 1):
        yield replace(trace, length=done), done
        if steps == done:
            return
    yield trace, steps


def _measured(target: Target, keys: Keys, trace: Trace, steps: int) -> Fitted:
    """The keys with their gap, at evenly spread rows and around the largest changes, such as drops."""
    marks = Landmarks.of(trace, 0)
    if (count := len(marks.steps)) > MAX_ROWS:
        largest = np.argpartition(np.abs(np.diff(marks.rates)), -100)[-100:]
        spread = np.linspace(0, count - 1, MAX_ROWS).astype(np.int64)
        marks = marks.select(np.unique(np.concatenate([spread, np.arange(5), largest, largest + 1])))
    rates = max((np.array(list(map(rate, marks.steps.tolist()))) for rate in target.rates(keys)), key=np.max)
    gap = max(float(np.max(np.abs(rates - marks.rates) - marks.rounding)), 0.0) / marks.peak
    return Fitted(keys, steps, gap, has_length=trace.length in (None, target.length(keys, steps)))


def _candidates(
    target: Target, marks: Landmarks, first: Features, found: Check
) -> Iterator[tuple[KeyForm, Features]]:
    """Each form that matches a sample of the rows, with its features, and then the nearest form."""
    forms, fit = target.forms(first), found.fit
    alike = [form for form in forms if fit is not None and fit.shape in form.shapes]
    searches = {form: Search(partial(_rates, target, form), marks, first) for form in forms}

    def matching(form: KeyForm, features: Features, names: list[str]) -> Iterator[tuple[KeyForm, Features]]:
        search = searches[form]
        # Another peak than the source's is taken only if it makes the rates match.
        if not search.matches(features) and (is_open or search.distance(features) < NEARLY):
            features = search.fitted(features, names)
        if search.is_close(features) and search.matches(features := search.simplified(features, names)):
            yield form, features

    # Whether to search the forms of other shapes, one of which may give a whole run's rates exactly
    is_open = not alike or (
        marks.whole and (isinstance(found.log, TracedConfig) or not target.has_every_shape)
    )
    for group in (alike, [form for form in forms if form not in alike]) if is_open else (alike,):
        for each in _fitted(group, searches, first, ["peak"], THOROUGH_FORMS if is_open else 0):
            yield from matching(*each)

    # What the nearest has in common with the source, even where another value would narrow the gap
    kept = ["peak"]
    if fit is not None:
        kept += ["floor"] * (fit.shape in FLOORED and fit.floor is not None)
        kept += ["half_waves", *SHAPE_FEATURES.get(fit.shape, ())] if alike else ["warmup"]
    nearest = {}
    for each in _fitted(
        alike or forms, searches, first, kept, THOROUGH_FORMS if is_open else THOROUGH_FOR_LOG
    ):
        nearest[each[0]] = each[1]
        yield from () if is_open else matching(*each)
    distances = {form: searches[form].distance(features) for form, features in nearest.items()}
    limit = max(min(distances.values()) * (PLAINER_WINS if alike else WORTHWHILE), TOLERANCE)
    form = next(form for form, distance in distances.items() if distance <= limit)
    names = [name for name in _used(form, first) if name not in kept or name == "peak"]
    features = searches[form].simplified(nearest[form], names)
    # A floor that is kept needs no more digits than the gap leaves meaning to.
    yield form, features if is_open else replace(features, floor=float(f"{features.floor:.3g}"))


def _fitted(
    forms: Sequence[KeyForm],
    searches: dict[KeyForm, Search],
    first: Features,
    kept: Sequence[str],
    count: int,
) -> Iterator[tuple[KeyForm, Features, list[str]]]:
    """Each form with its rates and factors fitted, and then the `count` nearest with their positions too.

    The features in `kept` stay. With each form come the names of the features of that kind that it uses.
    """
    nearest: dict[KeyForm, Features] = {}
    for form in forms:
        smooth = [name for name in _used(form, first) if name not in POSITIONS]
        nearest[form] = searches[form].fitted(first, [name for name in smooth if name not in kept])
        yield form, nearest[form], smooth
    best = sorted(forms, key=lambda form: round(searches[form].distance(nearest[form]), 12))[:count]
    for form in filter(best.__contains__, forms):
        used = _used(form, first)
        names = [name for name in used if name not in kept]
        yield form, searches[form].fitted(nearest[form], names, settle=True), used


@lru_cache(maxsize=256)
def _used(form: KeyForm, features: Features) -> list[str]:
    """The features that a form's keys may depend on."""
    # With a warm-up and a decay, so that their own features show
    epoch = features.steps_per_epoch or 1
    probe = replace(features, steps=40 * epoch, warmup=8 * epoch, decay_from=20 * epoch, end=30 * epoch)

    def keys(features: Features) -> Keys | None:
        with suppress(InputError):
            return form.keys(features)
        return None

    def moved(name: str) -> Features:
        change: dict[str, Any] = {name: getattr(probe, name) + (epoch if name in POSITIONS else 1)}
        return replace(probe, **change)

    unmoved = keys(probe)
    return [name for name in (*POSITIONS, *RATES, *FACTORS) if keys(moved(name)) != unmoved]


def _rates(target: Target, form: KeyForm, features: Features, steps: list[int]) -> Floats:
    return np.fromiter(map(target.rates(form.keys(features))[0], steps), np.float64, len(steps))
