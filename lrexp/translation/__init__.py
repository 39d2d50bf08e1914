"""Writes a schedule as another system's config, and proves it by reading back what it wrote.

`features.py` estimates a curve's numbers. Each file in `targets/` turns such numbers into one system's keys.
`fitter.py` chooses among a system's kinds of schedule, and `search.py` fits the numbers of each.
"""

import html
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lrexp import formats
from lrexp.analysis.causes import Names
from lrexp.analysis.check import Check, check
from lrexp.analysis.compare import Comparison, compare_as
from lrexp.analysis.false_start import without_false_start
from lrexp.analysis.plural import pluralize
from lrexp.curves import values
from lrexp.errors import InputError
from lrexp.trace import RateLog, Trace, TracedConfig, at_rows, shared_rows
from lrexp.translation.fitter import Fitted, fit_keys
from lrexp.translation.search import EXACT
from lrexp.translation.targets import Target, all_targets

NAMES = Names(first="the source", second="the translation")
# A curve that is further from a log than this, as a share of the peak, does not reproduce it.
MAX_GAP = 0.06
# The shapes that can be cut off at any step, so that the log's end may stand in for the run's
OPEN_ENDED = ("constant", "exponential", "inverse_sqrt", "restarts", "step")
# A log that stops before this share of its run may not show how the schedule ends.
MOST_OF_RUN = 0.9


@dataclass(frozen=True, repr=False)
class Translation:
    """A schedule as one system's config.

    Attributes:
        config: The system's keys. For `torch` they are `lr`, `steps`, and the code as `python`.
        text: The config as it is printed, to save or to paste.
        comparison: How the rates of that text compare with the source's. It is true if they match.
    """

    target: Target
    fitted: Fitted
    source: RateLog
    # What `text` gives when it is read as a file, or run
    log: RateLog
    comparison: Comparison

    @property
    def config(self) -> dict[str, Any]:
        return self.target.config(self.fitted.keys)

    @property
    def text(self) -> str:
        return self.target.text(self.config)

    @property
    def states_length(self) -> bool:
        """False if the text does not say how long the run is, so that reading it needs `--steps`."""
        return self.target.length(self.fitted.keys) == self.log.done

    @property
    def exact(self) -> bool:
        """True if every rate of the whole run, in every parameter group, was compared and is the same."""
        trace = self.source.trace
        complete = trace.whole and len(self.source.columns) == len(self.log.columns)
        rounded = trace.rounding is not None and (trace.rounding > EXACT * trace.rates.max()).any()
        return complete and not rounded and self.comparison.match and (self.comparison.max_gap or 0) <= EXACT

    def to_json(self) -> dict[str, Any]:
        """What `lrexp translate --json` prints."""
        fields = {
            "system": self.target.name,
            "config": self.config,
            **self.target.json_extras(self.fitted.keys),
            "comparison": self.comparison.to_json(),
        }
        return formats.TRANSLATE_OUTPUT.with_number(fields)

    def explanation(self) -> list[str]:
        """Lines on how it compares with the source, what was assumed, and how to use it."""
        notes = (f"note: {note}" for note in self._notes())
        return [*self._verdict(), *notes, *self.target.usage(self.fitted.keys)]

    def __repr__(self) -> str:
        outcome = "exact" if self.exact else "matches" if self.comparison.match else "only the nearest"
        gap = "" if self.comparison.match else f", with a gap of {percent(self.comparison.max_gap or 0)}"
        return f"<Translation to {self.target.name}: {outcome}{gap}>"

    def _repr_html_(self) -> str:
        lines = "<br>".join(map(html.escape, self.explanation()))
        return f"<div><pre>{html.escape(self.text)}</pre><p>{lines}</p></div>"

    def _verdict(self) -> Iterator[str]:
        comparison, fault, unit = self.comparison, self.fitted.fault, self.source.unit
        gap = f"{percent(comparison.max_gap or 0)} of the peak"
        if self.exact:
            steps = pluralize(self.log.done, unit)
            yield f"The translation is exact: read back, it has the same rates on all {steps}."
        elif comparison.match:
            yield "The translation matches" + (
                f", to within {gap}." if (comparison.max_gap or 0) > EXACT else "."
            )
        elif fault is not None:
            near = "" if self.fitted.matches else f", to within {percent(self.fitted.gap)} of the peak,"
            yield (
                f"The translation follows the source{near} up to its fault at {unit} {fault:,}, and goes on "
                "without that fault. lrexp check names it."
            )
        else:
            yield (
                f"This is only the nearest that was found for {self.target.name}. It differs from {unit} "
                f"{comparison.first_difference:,} on, and the widest gap is {gap}."
            )
            yield from (f"  {cause.id}: {cause.message}" for cause in comparison.causes)
        count = len(shared_rows(self.source.trace.steps, self.log.trace.steps)[0])
        length = self.source.trace.length or self.log.done
        if not isinstance(self.source, TracedConfig) or count < length:
            yield (
                f"It was compared at the log's {pluralize(count, 'row')}, of the run's "
                f"{pluralize(length, unit)}{', which proves nothing of the others' * (count < length)}."
            )

    def _notes(self) -> Iterator[str]:
        source, unit, done = self.source, self.source.unit, self.log.done
        yield from source.notes
        if unit == "epoch":
            yield "It has a step for each epoch. For one that counts updates, add --set steps_per_epoch=N."
        if self.fitted.late_start is not None:
            yield f"The log begins at {unit} {self.fitted.late_start:,}, and does not show the warm-up."
        if source.done < MOST_OF_RUN * (length := source.trace.length or done):
            yield f"The log stops at {unit} {source.done:,} of {length:,}. What follows is a guess."
        for setting in source.ignored if isinstance(source, TracedConfig) else ():
            yield f"In the source, {setting} It is translated as it runs."
        if len(source.columns) > len(self.log.columns):
            yield f"Only {source.columns[0]} is translated, the highest group. Choose another with --column."
        if source.trace.length is None:
            yield f"It states no length, and is taken to have {pluralize(done, unit)}. Give --steps N if not."
        if not self.states_length:
            yield f"The config does not hold the run's length. To read it again, add --steps {done}."


def translate(
    source: RateLog | Trace, to: str, *, steps: int | None = None, steps_per_epoch: int | None = None
) -> Translation:
    """The plainest config of the system `to` that matches the source, or else its nearest of that shape.

    `steps` is the run's length, for a log that states none, and `steps_per_epoch` the updates in an epoch.
    """
    target = all_targets()[values.choice("to", to, all_targets())]
    source = RateLog.of(source) if isinstance(source, Trace) else source
    own_epoch = source.steps_per_epoch if source.unit == "epoch" and not target.takes_epochs else None
    if per_epoch := steps_per_epoch or own_epoch:
        source = replace(source.in_steps(per_epoch), steps_per_epoch=per_epoch)
    if steps is not None and (source.trace.length is None or source.length_assumed):
        if steps <= source.trace.steps[-1]:
            raise InputError(f"--steps {steps} is shorter than the log. Give the whole run's length.")
        source = replace(source, trace=replace(source.trace, length=steps), length_assumed=False)
    fitted = fit_keys(check(source), target)
    log = target.read_back(fitted.keys, fitted.steps).highest_first()
    # `check` does not take a saved trace's rows for the run's length.
    length = source.trace.length if not source.length_assumed or source.trace.length == log.done else None
    # The proof is against the rates as they were read, which `check` may have smoothed.
    source = without_false_start(source.highest_first())
    source = replace(source, trace=replace(source.trace, length=length))
    trace = at_rows(source.trace, np.flatnonzero(np.isfinite(source.trace.rates).all(axis=0)))
    # A log may go on past the end of a translation that states no other length.
    trace = trace if log.done > trace.steps[-1] else replace(trace, length=fitted.steps)
    comparison = compare_as(NAMES, trace, log.trace)
    if comparison.match and fitted.fault is not None:
        comparison = replace(comparison, match=False, first_difference=fitted.fault)
    return Translation(target, fitted, source, log, comparison)


def reproduction(found: Check) -> Fitted | None:
    """The keys that `translate --to lrexp` prints, if the rows determine them and they come close."""
    fit = found.fit
    if fit is None or (fit.total is None and fit.shape not in OPEN_ENDED):
        return None
    try:
        fitted = fit_keys(found, all_targets()["lrexp"])
    except InputError:
        return None
    return fitted if fitted.gap <= MAX_GAP else None


def percent(share: float) -> str:
    """A share in percent, with two digits or as a whole number: 0.053%, 5.5%, 100%."""
    return f"{share:.0%}" if share >= 0.0995 else f"{share * 100:.2g}%"
