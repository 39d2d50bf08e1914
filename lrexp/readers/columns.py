"""Chooses the columns of a table that hold the rates, the step and the epoch."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lrexp.errors import InputError
from lrexp.readers.parsing.cells import LooseColumn
from lrexp.readers.parsing.log_table import Counters, LogTable
from lrexp.readers.parsing.names import (
    EPOCH_NAMES,
    EPOCH_TOTAL_NAMES,
    PHASE_NAMES,
    RATE_WORD,
    STEP_NAMES,
    STEP_TOTAL_NAMES,
    is_plain_rate,
    is_rate,
    is_rate_setting,
    listed,
    metric_name,
    numbers_rows,
    pick,
    run_name,
    short_name,
)
from lrexp.readers.parsing.text import NoRates

# The parameter groups of one optimizer share what these match.
GROUPED = re.compile(
    rf"(lr)(?:_\d+)?|(lr-[^/]+)(?:/.*)?|(.*[/_]?lr)[/_]?(?:pg|group|param_group)?_?\d+|(.*{RATE_WORD})/.+"
)


@dataclass(frozen=True)
class Layout:
    """The names of the columns to read from a table."""

    # One for each parameter group
    rates: tuple[str, ...]
    counters: Counters
    # Those to read beside the rates, such as the loss
    metrics: tuple[str, ...] = ()


def choose_layout(
    table: LogTable, candidates: Sequence[str], column: str | None, step: str | None = None
) -> Layout:
    """The layout whose rates are in `column`, or else in `candidates`, which must be of one optimizer.

    `step` is the column of the steps, if it is not to be found by its name.
    """
    names = [name for name in table.names if name]
    rates = _groups(table, main_rates(table, candidates)) if column is None else [pick(names, column)]
    counters = table.counters or find_counters(_without_idle_steps(table, names, rates[0]), rates)
    counters = replace(counters, step=step or counters.step)
    counts = Counter(name.lower() for name in names)
    for name in (*rates, counters.step):
        if name is not None and counts[name.lower()] > 1:
            raise InputError(f"it has two columns named {name}")
    return Layout(tuple(rates), counters)


def find_counters(names: Sequence[str], rates: Sequence[str]) -> Counters:
    """The columns of steps and of epochs, by their names."""
    # In an export of several runs, a counter is the table's own or that of the rate's run.
    runs = "", *map(run_name, rates[:1])
    others = [name for name in names if name not in rates and run_name(name) in runs]
    return Counters(
        step=_first_of(STEP_NAMES, others),
        epoch=_first_of(EPOCH_NAMES, others),
        step_total=_first_of(STEP_TOTAL_NAMES, others),
        epoch_total=_first_of(EPOCH_TOTAL_NAMES, others),
        phase=_first_of(PHASE_NAMES, others),
    )


def main_rates(table: LogTable, names: Sequence[str]) -> list[str]:
    """The names of rates without those of settings, unless there are no others."""
    rates = [name for name in names if not is_rate_setting(name)]
    if not 0 < len(rates) < len(names) or not one_optimizer(names):
        return rates or list(names)
    # Beside `lr/head`, `lr/base` is a parameter group, unless it alone is constant.
    columns = {name: table.read([LooseColumn(name)])[name] for name in names}
    changing = [name for name, x in columns.items() if len(np.unique(x.values[x.present])) > 1]
    return [name for name in names if name in rates or name in changing or not changing]


def one_optimizer(rates: Sequence[str]) -> bool:
    """True if the columns are named as the parameter groups of one optimizer are."""
    return len({(run_name(name), _optimizer(metric_name(name))) for name in rates}) <= 1


def metric_columns(table: LogTable, layout: Layout) -> tuple[str, ...]:
    """The columns that are neither rates nor counters, of the run whose rates are read."""
    return tuple(
        name
        for name in dict.fromkeys(table.names)
        if name
        and name not in (*layout.rates, layout.counters.step, *table.series)
        and not (is_rate(name) or numbers_rows(name) or name.lower().endswith(("__min", "__max")))
        and run_name(name) in ("", run_name(layout.rates[0]))
    )


def group_number(name: str) -> int:
    """The number at the end of a column's name, or 0. Sorted by it, `pg10` follows `pg9`."""
    return int("0" + re.split(r"\D", name)[-1][:9])


def _without_idle_steps(table: LogTable, names: Sequence[str], rate: str) -> list[str]:
    """The names without the columns of steps that are blank beside every rate, if another is not."""
    steps = [name for name in dict.fromkeys(names) if short_name(name) in STEP_NAMES and name != rate]
    if len(steps) < 2:
        return list(names)
    numbers = table.read([LooseColumn(name) for name in (rate, *steps)])
    idle = [name for name in steps if not np.any(numbers[name].present & numbers[rate].present)]
    return [name for name in names if name not in idle or idle == steps]


def _first_of(wanted: Sequence[str], names: Sequence[str]) -> str | None:
    """The column whose short name comes first in `wanted`."""
    found = [name for name in names if short_name(name) in wanted]
    # W&B's own `_step` may count log calls.
    return min(
        found, key=lambda x: (metric_name(x) == "_step", wanted.index(short_name(x)), len(x)), default=None
    )


def _groups(table: LogTable, rates: Sequence[str]) -> list[str]:
    """The rates in the order of their parameter groups. Refuses none, and those of several optimizers."""
    if not rates:
        names = [name for name in table.names if name]
        raise NoRates(f"it has no rates. If one of {listed(names)} holds them, name it with --column")
    if one_optimizer(rates):
        return sorted(rates, key=group_number)
    if len(set(map(run_name, rates))) == 1:
        plain = list(filter(is_plain_rate, rates))
        if len(plain) == 1:
            return plain
        if _are_copies(table, rates):
            return [rates[0]]
    raise InputError(f"several columns could be the rate: {listed(rates)}. Name one with --column")


def _are_copies(table: LogTable, names: Sequence[str]) -> bool:
    """True if the columns have the same numbers, as where two callbacks log one rate."""
    first, *others = (table.read([LooseColumn(name)])[name] for name in names)
    values = first.values[first.present]
    return len(values) > 1 and all(
        x.present.sum() == len(values) and np.allclose(x.values[x.present], values, 1e-6, 0) for x in others
    )


def _optimizer(name: str) -> str:
    """The part of a rate's name that is the same for every parameter group."""
    grouped = GROUPED.fullmatch(name)
    return name if grouped is None else next(filter(None, grouped.groups()))
