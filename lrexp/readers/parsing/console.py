"""Makes a table of what any training loop prints, without knowing its format.

The lines with a rate are grouped by their kind: the names of their rates and counters. The largest group is
the run's progress, and the rest are settings and summaries. A counter that the progress lines lack is taken
from the lines around them.
"""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lrexp.readers.parsing import fields
from lrexp.readers.parsing.cells import Column, Numbers
from lrexp.readers.parsing.fields import Count, Measure
from lrexp.readers.parsing.log_table import Counters, LogTable
from lrexp.readers.parsing.names import RATE, VALIDATION, is_metric, is_rate
from lrexp.readers.parsing.scanning import Line, Scanned, Span, pattern_of, scan
from lrexp.trace import Floats, Steps

# Rates without any counter, or on lines like a config's, need this many lines to be a log.
MIN_UNNUMBERED = 5
# A line lists settings if it has three of these, or one and no counter.
SETTINGS = re.compile(r"namespace\(|config|hyperparam|batch_size|num_epoch|num_worker|weight_decay|seed|_dir")
# A line as a script or a YAML file has them: a comment, a command, flags, an assignment or a nested key
CONFIG_LINE = re.compile(
    r"\s*(?:#|(?:echo|python3?|torchrun) |--\w|(?:export )?\w+=\S*\s*(?:#|$))|[\s-]+\w+: \S+\s*(?:#|$)"
)
COUNTERS = Counters("step", "epoch", step_total="of steps", epoch_total="of epochs")


class _RateFields(NamedTuple):
    """The fields of a line that has a rate."""

    rates: tuple[tuple[str, Span], ...]
    step: Count | None
    epoch: Count | None
    # The same for all the lines that one statement prints. None for a line of settings.
    kind: Hashable


class _MetricFields(NamedTuple):
    """The fields of a line that has a metric."""

    metrics: tuple[tuple[str, Measure], ...]
    step: Count | None
    epoch: Count | None


@dataclass(frozen=True)
class _Counts:
    """The steps or the epochs of some lines."""

    # NaN on a line that has none
    values: Floats
    totals: Floats
    has_decimals: NDArray[np.bool_]

    @classmethod
    def of(cls, lines: Scanned[Any], count: Callable[[Any], Count | None]) -> "_Counts":
        return cls(
            lines.numbers(lambda each: (found := count(each)) and found.value),
            lines.numbers(lambda each: (found := count(each)) and found.total),
            lines.have(lambda each: (found := count(each)) and not found.is_whole),
        )

    @classmethod
    def missing(cls, size: int) -> "_Counts":
        return cls(np.broadcast_to(np.nan, size), np.broadcast_to(np.nan, size), np.broadcast_to(False, size))

    def __bool__(self) -> bool:
        return not np.isnan(self.values).all()

    def at(self, rows: Steps) -> "_Counts":
        """The counts at these positions. The position -1 has none."""
        return _Counts(
            np.append(self.values, np.nan)[rows],
            np.append(self.totals, np.nan)[rows],
            np.append(self.has_decimals, False)[rows],
        )

    @property
    def rises(self) -> int:
        return int(np.sum(self.values[1:] > self.values[:-1]))

    @property
    def falls(self) -> int:
        return int(np.sum(self.values[1:] < self.values[:-1]))


def console_table(text: str, column: str | None, with_metrics: bool) -> LogTable | None:
    """The table of the progress lines, or None if there are none. `column` names the rate, if given."""
    rated = _rate_lines(text, column)
    if column is not None and not rated:
        rated = _rate_lines(text, None)
    progress = _largest([group for kind, group in rated.groups(lambda x: x.kind).items() if kind is not None])
    if progress is None:
        return None
    if all(line.lstrip().startswith('{"') for line in progress.lines()):
        return None  # JSON Lines, which have a parser of their own
    if len(progress) < MIN_UNNUMBERED and all(map(CONFIG_LINE.match, progress.lines())):
        return None
    left_out = {"of another form, such as settings": len(rated) - len(progress)}
    if len(progress) > 2 and _is_cut_off(progress):
        progress, left_out["cut off"] = progress[:-1], 1
    steps, epochs = _counters(progress)
    if _is_constant(steps.values) and _is_constant(epochs.values):
        # Without a counter, the same line over and over is the settings of several launches.
        first = next(progress.lines())
        if len(progress) < MIN_UNNUMBERED or all(line == first for line in progress.lines()):
            return None
    counters = COUNTERS if steps else replace(COUNTERS, step=None, step_total=None)
    counters = counters if epochs else replace(counters, epoch=None, epoch_total=None)
    # Beside a fraction of epochs, steps count through the whole run.
    counters = replace(counters, total_may_be_of_epoch=not epochs.has_decimals.any())
    names = list(_names(progress, lambda each: each.rates))
    read = partial(_read_progress, progress, steps, epochs)
    table = LogTable("lines", names, read, counters, left_out=left_out)
    return _with_metrics(table, progress) if with_metrics else table


def metric_table(text: str) -> LogTable:
    """The table of every number that the lines give a name, whether or not they have rates."""
    lines = scan(text, _metric_fields)
    steps = _nearby(text, lines.starts, [fields.STEP, fields.FRACTION], least_rises=1)
    epochs = _nearby(text, lines.starts, [fields.EPOCH], least_rises=1)
    counters = Counters()
    is_epoch = np.array_equal(steps.values, epochs.values, equal_nan=True)  # the `3/10` of `Epoch 3/10`
    if steps and not (steps.falls or is_epoch) and steps.rises >= epochs.rises:
        counters = Counters(step=COUNTERS.step, step_total=COUNTERS.step_total)
    elif epochs:
        counters = Counters(epoch=COUNTERS.epoch, epoch_total=COUNTERS.epoch_total)

    def read(columns: Sequence[Column]) -> dict[str, Numbers]:
        counted = _counter_columns(steps, epochs)
        return {x.name: counted[x.name] if x.name in counted else _measured(lines, x.name) for x in columns}

    return LogTable("lines", list(_names(lines, lambda each: each.metrics)), read, counters)


def line_metrics(line: str) -> dict[str, float]:
    """The numbers that one printed line gives a name."""
    lines = scan(line.replace("\n", " "), _metric_fields)
    return {name: float(_measured(lines, name).values[0]) for name in _names(lines, lambda x: x.metrics)}


def _rate_lines(text: str, column: str | None) -> Scanned[_RateFields]:
    """The lines that have a rate, or a number named `column`."""
    wanted = None if column is None else column.strip().lower()
    word = RATE if column is None else re.compile(re.escape(pattern_of(column.strip())))
    pattern = fields.rate_pattern() if column is None else fields.rate_pattern(word.pattern)

    def is_wanted(name: str) -> bool:
        return is_rate(name) if wanted is None else wanted in (name, name.rpartition("_")[0])

    def parse(line: Line) -> _RateFields | None:
        found = fields.rates(line, pattern) if word.search(line.pattern) else {}
        rates = tuple((name, span) for name, span in found.items() if is_wanted(name))
        if not rates:
            return None
        step, epoch = fields.counts(line)
        if len(set(SETTINGS.findall(line.pattern))) >= (3 if step or epoch else 1):
            return _RateFields((), None, None, None)
        if epoch and "{'loss': " in line.pattern:  # Hugging Face's epoch is a fraction, even as `1`.
            epoch = epoch._replace(is_whole=False)
        name = rates[0][0]
        before = line.pattern[: line.pattern.find(pattern_of(name))]
        # Without a counter, only the word before the rate tells a progress line from a setting.
        context = bool(VALIDATION.search(before)) if step or epoch else fields.last_word(before)
        return _RateFields(rates, step, epoch, (name, step and step.name, epoch and epoch.name, context))

    return scan(text, parse)


def _largest(groups: Sequence[Scanned[_RateFields]]) -> Scanned[_RateFields] | None:
    """The group with the most lines.

    Each launch prints its settings again. So where some lines count their own progress, a rate without a
    counter counts only once, however often it is repeated.
    """

    def counts_progress(group: Scanned[_RateFields]) -> bool:
        some = group[:: len(group) // 1000 + 1]
        counts = np.stack([_Counts.of(some, count).values for count in (_step, _epoch)], axis=1)
        return len(np.unique(np.nan_to_num(counts), axis=0)) >= MIN_UNNUMBERED

    def size(group: Scanned[_RateFields]) -> tuple[int, bool]:
        first = group.fields[group.forms[0]]
        once = any_counts and not (first.step or first.epoch)
        return len(np.unique(group.numbers(_first_rate))) if once else len(group), first.step is not None

    any_counts = any(counts_progress(group) for group in groups if len(group) >= MIN_UNNUMBERED)
    return max(groups, key=size, default=None)


def _is_cut_off(progress: Scanned[_RateFields]) -> bool:
    """True if the text ends in a rate that is shorter than the two before it, as after a crash."""
    spans = progress[-3:].each(_first_rate, int)
    *before, last = spans[:, 1] - spans[:, 0]
    return bool(progress.starts[-1] + spans[-1, 1] == len(progress.text) and last < min(before))


def _is_constant(values: Floats) -> bool:
    return bool(np.isnan(values).all() or (values == values[0]).all())


def _counters(progress: Scanned[_RateFields]) -> tuple[_Counts, _Counts]:
    """The step and the epoch of each progress line: its own, or else those of the lines around it."""
    first, missing = progress.fields[progress.forms[0]], _Counts.missing(len(progress))
    nearby = partial(_nearby, progress.text, progress.starts)
    steps = _Counts.of(progress, _step) if first.step else missing
    epochs = _Counts.of(progress, _epoch) if first.epoch else nearby([fields.EPOCH], least_rises=1)
    usually = 0.7 * (len(progress) - 1)
    # Whole epochs that rise from line to line need no step, even if they start again with another run.
    whole = len(np.unique(epochs.values[~(np.isnan(epochs.values) | epochs.has_decimals)]))
    by_epoch = whole >= len(progress) / 2 or (whole >= MIN_UNNUMBERED and epochs.rises >= usually)
    if first.step is None:
        return missing if by_epoch else nearby([fields.STEP, fields.FRACTION], usually), epochs
    is_score = not first.step.name and by_epoch and epochs.rises >= usually and _is_score(steps, epochs)
    return missing if is_score else steps, epochs


def _is_score(fractions: _Counts, epochs: _Counts) -> bool:
    """True for a bare fraction such as `accuracy 9812/10000`, or early stopping's `patience 3/25`.

    A count of batches changes by the same amount with each epoch, and these do not.
    """
    passed = np.diff(epochs.values)
    return len(np.unique(np.diff(fractions.values)[passed > 0] / passed[passed > 0])) > 1


def _nearby(text: str, starts: Steps, patterns: Sequence[re.Pattern[str]], least_rises: float) -> _Counts:
    """For each of the lines at `starts`, a count from that line or another.

    A log has many counters, such as a bar for training and one for validation. This is the one that rises
    most often from one of these lines to the next, if it does so `least_rises` times and seldom falls.
    """
    choices = (
        choice
        for pattern in patterns
        for lines in scan(text, partial(_count_fields, pattern)).groups(lambda each: each[0]).values()
        if len(lines) > least_rises and len(starts)
        for choice in _before_and_after(starts, lines)
    )
    best = max((x for x in choices if x.rises > 2 * x.falls), key=lambda x: x.rises, default=None)
    return best if best is not None and best.rises >= least_rises else _Counts.missing(len(starts))


def _count_fields(pattern: re.Pattern[str], line: Line) -> tuple[Hashable, Count] | None:
    """The line's first count of this pattern, after what tells its counter from the log's others."""
    match = pattern.search(line.pattern) if pattern is not fields.EPOCH or "ep" in line.pattern else None
    if match is None:
        return None
    count = Count.of(match)
    # Each of several runs may put its own name before `epoch 3/100`.
    if count.total and (not count.name or pattern is fields.EPOCH):
        return line.name(count.total), count
    return count.name and (count.name, fields.last_word(line.pattern[: match.start()])), count


def _before_and_after(starts: Steps, lines: Scanned[tuple[Hashable, Count]]) -> Iterator[_Counts]:
    """Yields the count before each of the lines, or the one after it where that may be the line's."""
    counts = _Counts.of(lines, lambda each: each[1])
    places = np.searchsorted(lines.starts, starts, side="right")
    some = slice(None, None, len(starts) // 20 + 1)
    pairs = zip(starts[some], np.append(lines.starts, 0)[places[some]], strict=True)
    is_redrawn = np.mean([_is_redrawn(lines.text, *pair) for pair in pairs]) > 0.5
    if not is_redrawn:
        yield counts.at(places - 1)
    if is_redrawn or (places[0] == 0 and places[-1] < len(lines)):
        yield counts.at(places)


def _is_redrawn(text: str, start: int, bar: int) -> bool:
    """True if tqdm has wiped its bar for the line at `start`, and drawn it anew at `bar`, right below.

    The bar above may be stale, because tqdm draws it at most ten times a second.
    """
    below = text[start : min(bar, start + 10_000)].partition("\n")
    return (
        text.endswith("  \n", 0, start)
        and bool(below[1])
        and not below[2].strip()
        and text.find("%|", bar, bar + 200) > 0
    )


def _read_progress(
    progress: Scanned[_RateFields], steps: _Counts, epochs: _Counts, columns: Sequence[Column]
) -> dict[str, Numbers]:
    """`LogTable.read` for the rates and the counters of the progress lines."""
    counted = _counter_columns(steps, epochs)

    def rates(column: Column) -> Numbers:
        for cells in progress.cells(lambda each: dict(each.rates).get(column.name)):
            column.add(cells, lambda row: "a progress line")
        return column.numbers()

    return {x.name: counted[x.name] if x.name in counted else rates(x) for x in columns}


def _counter_columns(steps: _Counts, epochs: _Counts) -> dict[str, Numbers]:
    values = steps.values, epochs.values, steps.totals, epochs.totals
    return {name: Numbers(x, ~np.isnan(x)) for name, x in zip(COUNTERS.names, values, strict=True)}


def _with_metrics(table: LogTable, progress: Scanned[_RateFields]) -> LogTable:
    """The table with the other numbers of its lines, and with rows for later lines that have a metric."""
    lines = scan(progress.text, partial(_metric_fields, beside_rates=True))
    is_progress = np.isin(lines.starts, progress.starts)
    has_metric = lines.have(lambda each: any(is_metric(name) for name, _ in each.metrics))
    own, others = lines[is_progress], lines[~is_progress & has_metric & (lines.starts > progress.starts[0])]
    starts = np.union1d(progress.starts, others.starts)
    found = chain(_names(own, lambda x: x.metrics), filter(is_metric, _names(others, lambda x: x.metrics)))
    names = [name for name in dict.fromkeys(found) if name not in table.names]

    def parts(column: Column) -> Iterator[tuple[Scanned[Any], Numbers]]:
        if column.name in names:
            yield own, _measured(own, column.name)
            if is_metric(column.name):
                yield others, _measured(others, column.name)
            return
        yield progress, table.read([column])[column.name]
        if column.name in COUNTERS.names:
            yield others, _counter_columns(_Counts.of(others, _step), _Counts.of(others, _epoch))[column.name]

    def joined(column: Column) -> Numbers:
        values, present, rounding = np.full(len(starts), np.nan), np.zeros(len(starts), dtype=bool), None
        for part, numbers in parts(column):
            rows = np.searchsorted(starts, part.starts)
            values[rows], present[rows] = numbers.values, numbers.present
            if numbers.rounding is not None:
                rounding = np.zeros(len(starts))
                rounding[rows] = numbers.rounding
        return Numbers(values, present, rounding)

    return replace(
        table, names=[*table.names, *names], read=lambda x: {each.name: joined(each) for each in x}
    )


def _metric_fields(line: Line, beside_rates: bool = False) -> _MetricFields | None:
    """The fields of a line with named numbers, unless they are settings."""
    metrics = fields.metrics(line, of_training=beside_rates and RATE.search(line.pattern) is not None)
    settings = set(SETTINGS.findall(line.pattern))
    if not metrics or "namespace(" in settings or len(settings) >= 3:
        return None
    return _MetricFields(tuple(metrics.items()), *(fields.counts(line) if beside_rates else (None, None)))


def _measured(lines: Scanned[_MetricFields], name: str) -> Numbers:
    """One metric's numbers."""

    def measure(each: _MetricFields) -> Measure | None:
        return dict(each.metrics).get(name)

    values = lines.numbers(lambda each: (found := measure(each)) and found.value)
    totals = lines.numbers(lambda each: (found := measure(each)) and found.total)
    values[lines.have(lambda each: (found := measure(each)) and found.in_percent)] *= 100
    np.divide(values, totals, out=values, where=totals > 0)
    return Numbers(values, lines.have(measure) & (totals != 0))


def _names(lines: Scanned[Any], named: Callable[[Any], Sequence[tuple[str, object]]]) -> dict[str, None]:
    """The names of the lines' rates or metrics, in the order in which they first appear."""
    forms = np.flatnonzero(np.bincount(lines.forms)).tolist()
    return dict.fromkeys(name for form in forms for name, _ in named(lines.fields[form]))


def _step(each: _RateFields | _MetricFields) -> Count | None:
    return each.step


def _epoch(each: _RateFields | _MetricFields) -> Count | None:
    return each.epoch


def _first_rate(each: _RateFields) -> Span:
    return each.rates[0][1]
