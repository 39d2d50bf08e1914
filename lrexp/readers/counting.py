"""Gives each row of a table one number, from its step, its epoch or both."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lrexp.readers.parsing.cells import Numbers
from lrexp.readers.parsing.log_table import Counters
from lrexp.readers.parsing.runs import overlapping
from lrexp.trace import Floats, Steps

Counted = Literal["steps", "epochs", "rows"]
MAX_CURVES = 4


@dataclass(frozen=True)
class RowNumbers:
    """The number of each row of a table, still counted from 0 or 1 as the program counts."""

    # NaN where a row has none
    values: Floats
    counted: Counted
    # The length of the run as each row states it, in the same unit
    totals: Floats | None = None
    steps_per_epoch: int | None = None
    notes: tuple[str, ...] = ()


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def row_numbers(counters: Counters, numbers: Mapping[str, Numbers], rates: Floats, rows: Steps) -> RowNumbers:
    """The numbers of all the rows. Those that have `rates`, which are `rows`, decide how they count."""
    steps, epochs, step_totals, epoch_totals = (
        None if name is None else numbers[name].values
        for name in (counters.step, counters.epoch, counters.step_total, counters.epoch_total)
    )
    if epochs is None or np.isnan(epochs[rows]).all():
        return _by_row(None, len(rates), rows) if steps is None else _by_step(steps, step_totals, rates, rows)
    logged = epochs[rows]
    whole = not np.any(np.floor(logged) < logged)
    next_epoch, same_epoch = np.diff(logged) > 0, np.diff(logged) == 0
    changes = np.diff(rates[rows]) != 0
    by_epoch = whole and (
        same_epoch.sum() <= len(rows) / 4
        or (changes[next_epoch].sum() > max(next_epoch.sum() / 2, 2) and not changes[same_epoch].any())
    )
    if steps is None:
        # With a row for each of several curves, the rate changes within an epoch too.
        few_rows = whole and len(rows) <= MAX_CURVES * len(np.unique(logged))
        by_epoch = by_epoch or (few_rows and overlapping(logged, rates[rows]) is not None)
        return RowNumbers(epochs, "epochs", epoch_totals) if by_epoch else _by_row(epochs, len(rates), rows)
    if not whole or np.sum(np.diff(steps[rows])[next_epoch] <= 0) <= next_epoch.sum() / 2:
        # Within a first epoch, `10/200` may give the length of the epoch and not of the run.
        of_run = next_epoch.any() or not counters.total_may_be_of_epoch
        return RowNumbers(steps, "steps", step_totals if of_run else None)
    # The steps start again in each epoch. Each run in the file may have epochs of another size.
    again = (np.diff(logged) < 0) | (same_epoch & (np.diff(steps[rows]) < 0))
    starts = np.flatnonzero(again & (logged[1:] == np.nanmin(logged))) + 1
    runs = np.split(rows, starts)
    sizes = [_epoch_size(steps[run], None if step_totals is None else step_totals[run]) for run in runs]
    size = max(zip(map(len, runs), sizes, strict=True))[1]
    if by_epoch:
        return RowNumbers(epochs, "epochs", epoch_totals, None if step_totals is None else size)
    row_sizes = np.array(sizes)[np.searchsorted(rows[starts], np.arange(len(steps)), side="right")]
    values = steps + (epochs - (np.nanmin(epochs) > 0)) * row_sizes
    note = f"Its steps start again in each epoch, which is taken to have {size:,} of them."
    return RowNumbers(
        values, "steps", None if epoch_totals is None else epoch_totals * row_sizes, size, (note,)
    )


def _epoch_size(steps: Floats, totals: Floats | None) -> int:
    """The steps of an epoch: as stated, or else as far as the rows show."""
    steps = np.nan_to_num(steps[np.isfinite(steps)] if np.isfinite(steps).any() else steps)
    highest = steps.max()
    if totals is not None and np.any(totals >= highest):
        size = np.nanmax(totals) + (steps.min() == 0 and highest == np.nanmax(totals))
    else:
        rises = np.diff(steps)
        size = highest - steps.min() + (np.median(rises[rises > 0]) if np.any(rises > 0) else 1)
    return round(size) if 1 <= size < 1e15 else 1


def _by_step(steps: Floats, totals: Floats | None, rates: Floats, rows: Steps) -> RowNumbers:
    """The steps of a table without epochs. If they start again while the rate goes on, those are epochs."""
    ends = np.flatnonzero(np.diff(steps[rows]) < 0)
    last, first = rows[ends], rows[ends + 1]
    if 2 <= len(ends) <= len(rows) / 4 and np.ptp(steps[last]) == np.ptp(steps[first]) == 0:
        goes_on = np.abs(np.log(rates[first] / rates[last])) < 0.3
        size = _epoch_size(steps[rows], None if totals is None else totals[rows])
        if goes_on.mean() >= 0.5 and np.any(rates[first] != rates[rows[0]]):
            note = f"Its steps start again every {size:,}, while the rate goes on, so those are epochs."
            epochs = np.searchsorted(first, np.arange(len(steps)), side="right")
            return RowNumbers(steps + epochs * size, "steps", None, size, (note,))
    return RowNumbers(steps, "steps", totals)


def _by_row(epochs: Floats | None, size: int, rows: Steps) -> RowNumbers:
    """Numbers the rows from 0. Where the epochs go back, as after a restart, so do the numbers."""
    values = np.full(size, np.nan)
    values[rows] = np.arange(len(rows))
    if epochs is not None:
        logged = epochs[rows]
        restarts = np.flatnonzero(np.diff(logged) < 0) + 1
        for restart in restarts[:100]:
            earlier = np.flatnonzero(logged[:restart] < logged[restart])
            values[rows[restart:]] += (values[rows[earlier[-1]]] + 1 if len(earlier) else 0) - values[
                rows[restart]
            ]
    return RowNumbers(values, "rows")
