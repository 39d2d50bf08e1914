"""Reads the losses and scores of a log, which need not have any learning rate."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from lrexp.errors import InputError
from lrexp.readers.columns import find_counters
from lrexp.readers.parsing import console, records
from lrexp.readers.parsing.cells import LooseColumn, PhaseColumn
from lrexp.readers.parsing.console import line_metrics
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.names import is_metric, is_rate, numbers_rows
from lrexp.readers.rows import MAX_STEP, metric_series
from lrexp.readers.source import Source
from lrexp.trace import Floats, Series, Stated

__all__ = ["MetricLog", "line_metrics", "metric_source", "read_metrics", "table_metrics"]


@dataclass(frozen=True)
class MetricLog:
    """The metrics in a log, with what else it says of its run."""

    # How they are stored, such as `csv` or `console`
    source: str
    # By the log's own names, and at its own steps. The last value of each is the last that was logged.
    metrics: Mapping[str, Series]
    # What the steps count. Without a counter, they number the rows that have a metric.
    unit: Literal["step", "epoch", "row"]
    # How many of those the run has made, and how many it planned
    done: int
    length: int | None = None
    notes: tuple[str, ...] = ()
    stated: Stated = field(default_factory=Stated)


def metric_source(path: Path) -> Source:
    """The file as a source in which a metric's name marks a table's header, as a rate's does."""

    def has_metrics(names: Sequence[str]) -> bool:
        return any(is_metric(name) and "=" not in name and ":" not in name for name in names)

    return Source(
        path, None, lambda names: any(map(is_rate, names)), with_metrics=True, has_metrics=has_metrics
    )


def read_metrics(source: Source) -> MetricLog:
    """The metrics in the source's table or in its printed lines, whichever has more."""
    logs = list(_readings(source))
    if not any(log.metrics for log in logs):
        raise InputError("it has no metrics")
    return max(logs, key=_size)


def _readings(source: Source) -> Iterator[MetricLog]:
    document = source.document or source.truncated_document
    if isinstance(document, dict):
        log = table_metrics(records.object_table(document, source.keeps, is_metric))
        stated = str(document.get("max_steps"))  # as in `trainer_state.json`
        yield replace(log, length=int(stated) if stated.isdecimal() and log.unit == "step" else None)
    elif source.table is not None and (document is not None or source.stored is not None):
        yield (log := table_metrics(source.table))
        if not any(map(is_metric, log.metrics)):
            yield table_metrics(console.metric_table(source.table.printed))
    else:
        # A line of a program's output may look like a table's header.
        with suppress(InputError):
            yield from map(table_metrics, filter(None, [source.table]))
        yield replace(table_metrics(console.metric_table(source.free_text)), source="console")


def _size(log: MetricLog) -> tuple[int, int]:
    return sum(len(x.values) for name, x in log.metrics.items() if is_metric(name)), len(log.metrics)


def table_metrics(table: LogTable) -> MetricLog:
    """The table's columns of numbers, but for its rates and its counters."""
    if table.series:
        done = max(int(each.steps[-1]) + int(each.steps[0] == 0) for each in table.series.values())
        return MetricLog(table.kind, table.series, "step", done, notes=table.notes)
    counters = table.counters or find_counters(table.names, [])
    names = [x for x in dict.fromkeys(table.names) if x and not (is_rate(x) or numbers_rows(x))]
    if not names or table.kind in ("events", "mlflow"):
        return MetricLog(table.kind, {}, "row", 0)
    kinds = {counters.phase: PhaseColumn}
    numbers = table.read([kinds.get(name, LooseColumn)(name) for name in (*names, *counters.names)])
    size = len(numbers[names[0]].values)
    validation = np.zeros(size, bool) if counters.phase is None else numbers[counters.phase].values == 1
    steps, epochs = (
        np.full(size, np.nan) if name is None else _filled(numbers[name].values, validation)
        for name in (counters.step, counters.epoch)
    )
    log, total = MetricLog(table.kind, {}, "row", 0, notes=table.notes), None
    counts = np.arange(size, dtype=np.float64)
    # Steps that go back may start again in each epoch.
    if _are_whole(steps) and not (_are_whole(epochs) and np.any(np.diff(steps) < 0)):
        log, counts, total = replace(log, unit="step"), steps, counters.step_total
    elif _are_whole(epochs):
        log, counts, total = replace(log, unit="epoch"), epochs, counters.epoch_total
    metrics = metric_series(counts, {name: numbers[name] for name in names}, validation)
    if not metrics:
        return log
    stated = np.empty(0) if total is None else numbers[total].values[numbers[total].present][-1:]
    length = next((int(x) for x in stated if counts[-1] <= x <= MAX_STEP), None)
    done = int(counts[-1]) + int(counts[0] == 0 and counts[-1] != length)
    return replace(log, metrics=metrics, done=done, length=length)


def _filled(counts: Floats, validation: np.ndarray) -> Floats:
    """The counts, where a row of validation or without a count has that of the row before."""
    rows = np.flatnonzero(~np.isnan(counts) & ~validation)
    if not len(rows):
        return counts
    return counts[rows[np.maximum(np.searchsorted(rows, np.arange(len(counts)), side="right") - 1, 0)]]


def _are_whole(counts: Floats) -> bool:
    return bool(np.all((counts >= 0) & (counts <= MAX_STEP) & (counts == np.floor(counts))))
