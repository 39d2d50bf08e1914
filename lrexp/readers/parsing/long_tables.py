"""Gives a long table, whose rows are `key,value,step`, a column for each key."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lrexp.errors import InputError
from lrexp.readers.parsing.cells import Column, LooseColumn, Numbers, Where
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.names import is_counter, is_rate, numbers_rows, short_name
from lrexp.trace import Steps

# Where a table has several, the first of these wins.
KEY_NAMES = ("key", "tag", "metric", "metric_name", "metric_key", "variable", "name")
VALUE_NAMES = ("value", "metric_value")
RUN_NAMES = ("run_id", "run_uuid", "run", "run_name", "dir_name", "experiment", "model")


def is_long(names: Sequence[str]) -> bool:
    """True for the columns of a long table."""
    return bool(_column(names, KEY_NAMES) and _column(names, VALUE_NAMES) and any(map(is_counter, names)))


def is_part(name: str) -> bool:
    """True if a long table may need a column of this name."""
    return short_name(name) in KEY_NAMES + VALUE_NAMES + RUN_NAMES


def run_tables(table: LogTable) -> dict[str, LogTable]:
    """The table of each run in a long table, by its name. If it names no runs, the one name is empty."""
    key, value = (_column(table.names, each) or "" for each in (KEY_NAMES, VALUE_NAMES))
    counters = list(filter(numbers_rows, table.names))
    # Two runs may share a name, and two models an experiment.
    runs = [name for each in RUN_NAMES if (name := _column(table.names, [each]))]
    columns = {name: _TextColumn(name) for name in (key, value, *counters, *runs)}
    table.read(list(columns.values()))
    cells = {name: np.array(column.cells, dtype=object) for name, column in columns.items()}
    if any(map(is_rate, table.names)) and not any(map(is_rate, set(cells[key]))):
        return {}  # a column of rates, beside one that happens to be named `value`
    used = np.flatnonzero(cells[key] != "")
    if not len(used):
        raise InputError(f"it has no rows with a {key}")
    varied = [name for name in runs if len(set(cells[name][used])) > 1]
    ids = [name for name in varied if short_name(name) in RUN_NAMES[:2]][:1] or varied or runs[:1]
    names = list(map("-".join, zip(*(cells[name][used] for name in ids), strict=True))) or [""] * len(used)
    return {
        run: _wide(
            table, cells[key][used[rows]], {x: cells[x][used[rows]] for x in (value, *counters)}, value
        )
        for run, rows in _rows_by_name(names).items()
    }


@dataclass
class _TextColumn(Column):
    """A column whose cells stay text."""

    cells: list[str] = field(default_factory=list)

    def add(self, cells: Sequence[str], where: Where) -> None:
        self.cells += map(str.strip, cells)


def _wide(table: LogTable, keys: np.ndarray, cells: dict[str, np.ndarray], value: str) -> LogTable:
    """A row for each of the long table's, with its value in the column of its key."""
    # A step that was never given is 0 on every row.
    counters = [
        name for name in cells if name != value and (len(set(cells[name])) > 1 or not is_counter(name))
    ]

    def read(columns: Sequence[Column]) -> dict[str, Numbers]:
        order = _logging_order(
            keys, [_parsed(LooseColumn(x), cells[x], keys) for x in _coarse_first(counters)]
        )
        own_keys = keys[order]
        return {
            x.name: _parsed(
                x,
                cells[x.name][order]
                if x.name in counters
                else np.where(own_keys == x.name, cells[value][order], ""),
                own_keys,
            )
            for x in columns
        }

    # A counter may also have been logged as a metric, on rows of its own.
    names = [name for name in dict.fromkeys(keys) if not numbers_rows(name)]
    return replace(table, kind="long", names=[*counters, *names], read=read)


def _parsed(column: Column, cells: np.ndarray, keys: np.ndarray) -> Numbers:
    column.add(cells.tolist(), lambda row: f"a row of {keys[row]}")
    return column.numbers()


def _coarse_first(counters: Sequence[str]) -> list[str]:
    return sorted(filter(is_counter, counters), key=lambda name: "epoch" not in short_name(name))


def _logging_order(keys: np.ndarray, counters: Sequence[Numbers]) -> Steps:
    """The rows as they were logged. An export may have all the rows of one key before those of the next."""
    rows = _rows_by_name(keys.tolist())
    if np.sum(keys[1:] != keys[:-1]) >= len(rows):
        return np.arange(len(keys))
    ranks = np.unique(
        np.nan_to_num([np.zeros(len(keys)), *(x.values for x in counters)]), axis=1, return_inverse=True
    )[1].ravel()
    launches, places = np.zeros(len(keys), dtype=int), np.zeros(len(keys), dtype=int)
    for own in rows.values():
        backs = np.diff(ranks[own]) < 0
        # Rows that mostly go back were sorted, and are no restarts.
        launches[own[1:]] = np.cumsum(backs) * (backs.sum() <= len(own) / 4)
        places[own] = np.arange(len(own))
    return np.lexsort((places, ranks, launches))


def _rows_by_name(names: Sequence[str]) -> dict[str, Steps]:
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        rows.setdefault(name, []).append(row)
    return {name: np.array(each) for name, each in rows.items()}


def _column(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    return next((name for each in wanted for name in names if short_name(name) == each), None)
