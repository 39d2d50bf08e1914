"""Makes a table of series with steps of their own, as TensorBoard's tags and MLflow's metrics do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from lrexp.readers.parsing.cells import Column, LooseColumn, Numbers
from lrexp.readers.parsing.log_table import Counters, LogTable
from lrexp.readers.parsing.names import HasRates, is_counter
from lrexp.readers.parsing.runs import choose_run
from lrexp.trace import Floats, Series

# The name of the column of steps. No series has a line end in its name.
COUNTER = "\nstep"


@dataclass(frozen=True)
class Points:
    """What was logged under one name, in the order of logging."""

    steps: list[float] = field(default_factory=list)
    # Numbers, or text whose digits show how it was rounded
    values: list[Any] = field(default_factory=list)

    def add(self, step: float, value: float | str) -> None:
        self.steps.append(step)
        self.values.append(value)

    @property
    def has_steps(self) -> bool:
        """False if it was logged without steps, so that all its points have the same."""
        return len(self.steps) < 2 or min(self.steps) < max(self.steps)

    def counts(self) -> Floats:
        """Its steps, or without them 0, 1, 2, ..."""
        return np.array(self.steps if self.has_steps else range(len(self.steps)), dtype=np.float64)

    def read(self, column: Column) -> Numbers:
        if not self.values or not isinstance(self.values[0], str):
            return Numbers.exact(self.values)
        column.add(self.values, lambda row: f"step {self.steps[row]:g}")
        return column.numbers()


def series_table(
    kind: str, points: Mapping[str, Points], has_rates: HasRates, with_metrics: bool
) -> LogTable:
    """One table with a column for each series."""
    rates = [name for name in points if has_rates([name])]
    counters = Counters(step=COUNTER)
    if rates and not any(points[name].has_steps for name in rates):
        counters = Counters()
    others = [name for name in points if with_metrics and name not in rates and not is_counter(name)]
    series = {name: each for name in others if len((each := _series(name, points[name])).steps)}
    return LogTable(kind, list(points), partial(_read_columns, points), counters, series=series)


def _series(name: str, points: Points) -> Series:
    steps, numbers = points.counts(), points.read(LooseColumn(name))
    rows = np.flatnonzero(numbers.present & (np.abs(steps) < 1e15))
    rows = rows[choose_run(steps[rows]).rows]
    return Series(steps[rows].astype(np.int64), numbers.values[rows])


def _read_columns(points: Mapping[str, Points], columns: Sequence[Column]) -> dict[str, Numbers]:
    """The first series' points are the rows. The others give their last value at each of those steps."""
    first, *others = (column for column in columns if column.name != COUNTER)
    steps = points[first.name].counts()
    numbers = {COUNTER: Numbers(steps, ~np.isnan(steps)), first.name: points[first.name].read(first)}
    for column in others:
        own = points[column.name].read(column)
        places = {step: row for row, step in enumerate(points[column.name].counts().tolist())}
        rows = np.array([places.get(step, -1) for step in steps.tolist()], dtype=np.int64)
        rounding = None if own.rounding is None else np.append(own.rounding, 0)[rows]
        numbers[column.name] = Numbers(
            np.append(own.values, np.nan)[rows], np.append(own.present, False)[rows], rounding
        )
    return numbers
