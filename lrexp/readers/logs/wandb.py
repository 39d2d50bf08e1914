"""The history of a Weights & Biases run."""

from dataclasses import replace

import numpy as np

from lrexp.readers.columns import Layout
from lrexp.readers.logs import Export, LogFormat
from lrexp.readers.numbering import Numbering
from lrexp.readers.parsing.cells import LooseColumn
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.names import is_rate, metric_name
from lrexp.readers.reader import Score
from lrexp.readers.source import Source
from lrexp.trace import Floats

OWN_STEP = "_step"


class WandB(Export):
    """A run's history, which has `_step`, or a chart's CSV, whose columns are named `<run> - <metric>`."""

    name = "wandb"
    title = "Weights & Biases"
    score = Score.EXPORT + 1

    def detect(self, source: Source) -> bool:
        names = [] if source.table is None else source.table.names
        return any(metric_name(name) == OWN_STEP or (" - " in name and is_rate(name)) for name in names)

    def layout(self, original: LogFormat, table: LogTable, column: str | None) -> Layout:
        """Leaves out a `_step` that only counts log calls, where epochs or rows are the better count."""
        layout = original.layout(table, column)
        rate, counters = layout.rates[0], layout.counters
        if counters.step != OWN_STEP or np.any(np.diff(_values(table, OWN_STEP)) != 1):
            return layout
        steps = _values(table, OWN_STEP, beside=rate)
        epochs = np.empty(0) if counters.epoch is None else _values(table, counters.epoch, beside=rate)
        is_epoch = len(epochs) == len(steps) > 1 and np.all(np.diff(epochs) == 1)
        is_uneven = len(np.unique(np.diff(steps))) > 1 and _counts_calls(table)
        return replace(layout, counters=replace(counters, step=None)) if is_epoch or is_uneven else layout

    def numbering(self, original: Numbering, table: LogTable, layout: Layout) -> Numbering:
        step = layout.counters.step or ""
        if OWN_STEP in table.names:
            way_out = "Log the step as a metric, global_step,"
            counts_calls = step == OWN_STEP and _counts_calls(table)
        else:
            way_out = "Export against the trainer's global step"
            counts_calls = metric_name(step) in ("step", OWN_STEP)
        note = f"{step} counts log calls, unless the run passed its own step. {way_out} to count in updates."
        return (
            replace(original, not_updates=note)
            if counts_calls
            else super().numbering(original, table, layout)
        )


def _counts_calls(table: LogTable) -> bool:
    """True if `_step` is 0, 1, 2, ..., as in a run that passes no step of its own."""
    steps = _values(table, OWN_STEP)
    return bool(np.array_equal(steps, np.arange(len(steps))))


def _values(table: LogTable, name: str, beside: str | None = None) -> Floats:
    """A column's numbers, on the rows that also have one in the column `beside`."""
    numbers = table.read([LooseColumn(each) for each in {name, beside or name}])
    return numbers[name].values[numbers[name].present & numbers[beside or name].present]
