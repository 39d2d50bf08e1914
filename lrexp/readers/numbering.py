"""Turns a program's own row numbers into ours, where step `s` has the rate that update `s` used, from 0."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lrexp.readers.columns import Layout, metric_columns
from lrexp.readers.extrapolation import warmup_origin
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.rows import read_rows
from lrexp.trace import Floats, RateLog, Steps, at_rows, last_of_each


@dataclass(frozen=True)
class Numbering:
    """How a program numbers the rows of its log. Subclass it for what the fields cannot say."""

    # The number that it gives to the first update. If None, the log's own warm-up decides.
    first_step: Literal[0, 1] | None = None
    # Whether it logs after `scheduler.step()`, so that row N, counted from 1, has the next update's rate
    next_rate: bool = False
    # Whether its numbers are epochs even in a column named `step`. A table of only epochs needs no flag.
    counts_epochs: bool = False
    # Whether an epoch's rate is that of its last update, and not of its first
    epoch_ends: bool = False
    # Whether the numbers are those of an unknown trainer, as in a dashboard's export, and so may start at 1
    exported: bool = False
    # Where the steps do not count updates, the note that says so. They are then left as they are.
    not_updates: str | None = None

    def to_steps(self, log: RateLog, done: int | None = None) -> RateLog:
        """The log under our numbers. `done` is the number of updates, where the file states it."""
        first, last = int(log.trace.steps[0]), int(log.trace.steps[-1])
        if self.next_rate:
            return from_next_rates(log, last)
        if first == 0 or self.first_step == 0:
            return log
        # `1/500` is the first of 500 updates, and none that is counted from 0 is the 500th.
        if self.first_step == 1 or (
            log.trace.length is not None and (first == 1 or last == log.trace.length)
        ):
            return from_one(log)
        if first > 1 and not self.exported:
            return log
        start = warmup_origin(log.trace)
        if start == 1 or (first == 1 and start != 0):
            return from_one(log).noting("It numbers the first update 1, which is step 0 here.")
        return log

    def from_rows(self, log: RateLog) -> RateLog:
        """Like `to_steps`, for a log without a counter, whose rows are numbered from 0."""
        return log.noting("It has no column of steps, so each row is taken for one step.")

    def without_skipped(self, log: RateLog, skipped: Floats) -> RateLog:
        """Like `to_steps`, where the numbers include the updates that were `skipped` up to each row."""
        steps = np.maximum(log.trace.steps - np.minimum(skipped, log.trace.steps).astype(np.int64), 0)
        trace = at_rows(replace(log.trace, steps=steps), last_of_each(steps))
        logged = log.trace.steps
        log = log.with_metric_steps(lambda x: x - np.interp(x, logged, logged - steps).astype(np.int64))
        log = self.to_steps(replace(log.with_rows(trace, "of skipped updates"), done=int(steps[-1]) + 1))
        note = f"Its steps leave out the {skipped[-1]:,.0f} updates that were skipped after an overflow."
        return log.noting(note) if skipped[-1] else log


def read_log(name: str, table: LogTable, layout: Layout, numbering: Numbering) -> RateLog:
    """The rates in a table, under our numbers. `name` becomes the log's `source`."""
    if table.with_metrics:
        layout = replace(layout, metrics=metric_columns(table, layout))
    rows, counters = read_rows(table, layout), layout.counters
    log = RateLog(name, rows.trace, rows.groups, int(rows.trace.steps[-1]) + 1, notes=rows.notes)
    log = replace(
        log,
        metrics={**rows.metrics, **table.series},
        left_out={reason: count for reason, count in {**table.left_out, **rows.left_out}.items() if count},
        steps_assumed=rows.counted == "rows",
        steps_per_epoch=rows.steps_per_epoch,
        epoch_size_assumed=rows.steps_per_epoch is not None and counters.step_total is None,
    )
    if rows.counted == "epochs" or numbering.counts_epochs:
        log = from_one(log) if log.trace.steps[0] == 1 else log
        log = replace(log, unit="epoch", epoch_ends=numbering.epoch_ends)
    elif numbering.not_updates is not None:
        log = log.noting(numbering.not_updates)
    elif rows.counted == "rows":
        log = numbering.from_rows(log)
    else:
        if counters.epoch is not None and log.steps_per_epoch is None:
            log = replace(log, steps_per_epoch=_steps_per_epoch(log.trace.steps, rows.values[counters.epoch]))
        if counters.skipped is None:
            log = numbering.to_steps(log, table.done)
        else:
            log = numbering.without_skipped(log, np.nan_to_num(rows.values[counters.skipped]))
    return log.noting(*table.notes)


def from_one(log: RateLog) -> RateLog:
    """A log that counts from 1, counted from 0."""
    log = log.with_metric_steps(lambda steps: steps - 1)
    return replace(log, trace=replace(log.trace, steps=log.trace.steps - 1), done=log.done - 1)


def from_next_rates(log: RateLog, done: int) -> RateLog:
    """A log of next rates, without the row of the last of its `done` updates, whose rate none used.

    Its numbers are ours already: the row of update N, counted from 1, holds the rate of step N.
    """
    log = log.with_metric_steps(lambda steps: steps - 1)
    kept = max(int(np.searchsorted(log.trace.steps, done)), 1)
    trace = at_rows(log.trace, slice(kept))
    log = log.with_rows(trace, "with a rate that no update used")
    return replace(log, done=max(done, int(trace.steps[-1]) + 1))


def _steps_per_epoch(steps: Steps, epochs: Floats) -> int | None:
    """The length of an epoch, if the epoch of every step is logged as a whole number."""
    second = np.flatnonzero(epochs == 1)
    size = int(steps[second[0]]) if len(second) else 0
    return size if size and np.array_equal(steps // size, epochs) else None
