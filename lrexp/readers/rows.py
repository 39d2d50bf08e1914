"""Reads a table's rows, and keeps one for each step, in order."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lrexp.errors import InputError
from lrexp.readers.columns import Layout
from lrexp.readers.counting import Counted, RowNumbers, row_numbers
from lrexp.readers.parsing.cells import Column, LooseColumn, Numbers, PhaseColumn, RateColumn, StepColumn
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.names import VALIDATION
from lrexp.readers.parsing.runs import choose_run, is_shuffled, overlapping
from lrexp.readers.parsing.text import NoRates
from lrexp.trace import Floats, Series, Steps, Trace, last_of_each

MAX_STEP = 10**15


@dataclass(frozen=True)
class Rows:
    """The rows of a table that count, still numbered as the program that wrote them numbers them."""

    trace: Trace
    # The column of each of the trace's parameter groups
    groups: tuple[str, ...]
    # What the trace's steps count
    counted: Counted
    # Known where the steps start again in each epoch
    steps_per_epoch: int | None
    # The layout's metrics and counters on these rows, by column. NaN where a row has none.
    values: Mapping[str, Floats]
    # What was assumed
    notes: tuple[str, ...]
    # The number of the other rows with a rate, by the reason
    left_out: Mapping[str, int]
    # The layout's metrics, on all the rows that have them
    metrics: Mapping[str, Series]


def read_rows(table: LogTable, layout: Layout) -> Rows:
    """The training rows that have a rate and a number, of the longest run in the table."""
    counters = layout.counters
    kinds: dict[str | None, type[Column]] = {counters.step: StepColumn, counters.phase: PhaseColumn}
    beside = [*counters.names, *layout.metrics]
    numbers = table.read([*map(RateColumn, layout.rates), *(kinds.get(x, LooseColumn)(x) for x in beside)])
    rates = _without_renaming({name: numbers[name] for name in layout.rates})
    name, first = next(iter(rates.items()))
    _refuse_empty(first, name)
    validation = (
        np.zeros_like(first.present) if counters.phase is None else numbers[counters.phase].values == 1
    )
    if not np.any(first.present & ~validation):
        validation = np.zeros_like(validation)
    rated = np.flatnonzero(first.present & ~validation)
    counts = row_numbers(counters, numbers, first.values, rated)
    numbered = _numbered(counts.values, rated)
    overlap = _overlap_notes(counts, first.values, numbered)
    run = choose_run(counts.values[numbered])
    rows = numbered[run.rows]
    left_out = {
        "of validation": int(np.sum(first.present & validation)),
        "without a step": len(rated) - len(numbered),
        **run.left_out,
    }
    # A group that joins later, as in fine-tuning, has no rate on the first rows.
    groups = {name: group for name, group in rates.items() if group.present[rows].all()}
    notes = [
        *counts.notes,
        *overlap,
        *(f"{x} has no rate on some rows, and is left out." for x in rates if x not in groups),
    ]
    stated = np.nan if counts.totals is None else counts.totals[rows[-1]]
    length = table.length or (int(stated) if counts.values[rows[-1]] <= stated <= MAX_STEP else None)
    trace = _trace(counts.values[rows].astype(np.int64), list(groups.values()), rows, length)
    metrics = {}
    if layout.metrics:
        steps = _metric_steps(counts.values, numbered, run.foreign)
        metrics = metric_series(steps, {name: numbers[name] for name in layout.metrics}, validation)
    values = {name: numbers[name].values[rows] for name in beside if name != counters.step}
    return Rows(
        trace,
        tuple(groups),
        counts.counted,
        counts.steps_per_epoch,
        values,
        (*notes, *run.notes),
        left_out,
        metrics,
    )


def _without_renaming(rates: dict[str, Numbers]) -> dict[str, Numbers]:
    """The groups' rates. If the second column takes over from the first, they are joined.

    Lightning renames `lr-AdamW` to `lr-AdamW/pg1` when a second group is unfrozen.
    """
    if len(rates) < 2:
        return rates
    (_, old), (name, new), *rest = rates.items()
    if not (old.present.any() and new.present.any()) or old.present[new.present.argmax() :].any():
        return rates
    old_rounding, new_rounding = (0.0 if x.rounding is None else x.rounding for x in (old, new))
    rounding = np.where(old.present, old_rounding, new_rounding)
    values = np.where(old.present, old.values, new.values)
    return {
        name: Numbers(values, old.present | new.present, rounding if rounding.any() else None),
        **dict(rest),
    }


def _refuse_empty(rates: Numbers, name: str) -> None:
    if not rates.present.any():
        raise (NoRates if len(rates.values) else InputError)(
            f"it has no rates: its column {name} is empty"
            if len(rates.values)
            else "it has a header but no rows"
        )


def _overlap_notes(counts: RowNumbers, rates: Floats, rows: Steps) -> list[str]:
    """A note if each step has the rates of several curves, in one order. Refuses any other mix of curves."""
    overlap = overlapping(counts.values[rows], rates[rows])
    unit = counts.counted.removesuffix("s")
    if overlap is None:
        return []
    if overlap.in_step:
        return [f"Each {unit} has {overlap.in_step} rates, as of several groups or runs. The last counts."]
    raise InputError(
        f"several runs wrote to it at the same time: {unit} {overlap.number:,.0f} has the rates "
        f"{overlap.low:g} and {overlap.high:g}, and their rows take turns. Pick the lines of one run, as in "
        "`grep NAME FILE | lrexp check -`, or give each run a file of its own"
    )


def _numbered(numbers: Floats, rows: Steps) -> Steps:
    """Those of the rows that have a number. Refuses a number that can be no step."""
    if np.isnan(numbers[rows]).any():
        rows = rows[~np.isnan(numbers[rows])]
    if not len(rows):
        raise InputError("no row has both a step and a rate")
    steps = numbers[rows]
    bad = (steps < 0) | (steps > MAX_STEP) | (steps != np.floor(steps))
    if bad.any():
        raise InputError(
            f"it has the step {steps[bad.argmax()]:g}, and steps are whole numbers from 0 to 1e15"
        )
    return rows


def _trace(steps: Steps, groups: list[Numbers], rows: Steps, length: int | None) -> Trace:
    rounding = None
    if any(group.rounding is not None for group in groups):
        rounding = np.stack([np.zeros(len(rows)) if x.rounding is None else x.rounding[rows] for x in groups])
    return Trace(steps, np.stack([group.values[rows] for group in groups]), length, rounding)


def _metric_steps(numbers: Floats, rated: Steps, foreign: Steps) -> Floats:
    """The step of each row's metrics, or NaN on the rows of another run.

    A row keeps its own number if that lies between those of the `rated` rows around it. Otherwise, as where
    validation has a counter of its own, it takes the number of the one before.
    """
    if is_shuffled(numbers[rated]):
        return numbers
    places = np.searchsorted(rated, np.arange(len(numbers)), side="right")
    bounds = np.concatenate([[0], numbers[rated], [MAX_STEP]])
    before, after = bounds[places], bounds[places + 1]
    steps = np.where((before <= numbers) & (numbers <= after), numbers, before)
    steps[np.isin(places - 1, foreign)] = np.nan
    return steps


def metric_series(
    steps: Floats, columns: Mapping[str, Numbers], validation: NDArray[np.bool_]
) -> dict[str, Series]:
    """Each column that has numbers, by step. On the rows of validation, `loss` is named `val/loss`."""
    metrics = {}
    for name, column in columns.items():
        usable = column.present & ~np.isnan(steps)
        is_apart = np.any(usable & ~validation) and not VALIDATION.search(name.lower())
        parts = (
            {name: usable & ~validation, f"val/{name}": usable & validation} if is_apart else {name: usable}
        )
        for key, mask in parts.items():
            if len(rows := np.flatnonzero(mask)):
                if is_shuffled(steps[rows]) and len(rows) > 2:
                    rows = rows[np.argsort(steps[rows], kind="stable")]
                rows = rows[last_of_each(steps[rows])]
                metrics[key] = Series(steps[rows].astype(np.int64), column.values[rows])
    return metrics
