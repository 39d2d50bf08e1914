"""The log formats, one file for each program, and the classes that they are made from.

Every subclass that a file here defines is found by itself. Use `LogFormat` for a table (CSV, JSON, JSON Lines
or event files), `LineFormat` for printed lines, and `Export` for a dashboard's copy of another program's log.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lrexp.readers.columns import Layout, choose_layout, group_number
from lrexp.readers.numbering import Numbering, read_log
from lrexp.readers.parsing.lines import line_table, matched_cells
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.names import is_named, is_rate, metric_name
from lrexp.readers.parsing.text import NoRates, text_batches
from lrexp.readers.reader import Reader, Score
from lrexp.readers.source import Source
from lrexp.trace import RateLog


class LogFormat(Reader):
    """One program's log. Most set only `name`, `title`, `rate_name` and `numbering`.

    `read` calls `table`, `layout`, `numbering_of` and `annotate`. Override the one that differs.
    """

    score: int = Score.COLUMN_NAMES
    # What the log is usually called, so that its folder can stand for it
    file_names: tuple[str, ...] = ()
    # Where a folder has the logs of several formats, the lowest is read.
    file_order = 100
    # A regular expression for the whole name, in lower case, that only this program gives to its rates
    rate_name: str | None = None
    # The same for its steps, where they have none of the usual names, such as `step` or `iteration`
    step_name: str | None = None
    numbering = Numbering()

    def detect(self, source: Source) -> bool:
        """True if `rate_name` matches the column of rates that is to be read."""
        if self.rate_name is None or source.table is None:
            return False
        names = source.table.names
        rates = (
            self.rate_columns(names)
            if source.column is None
            else [x for x in names if is_named(x, source.column)]
        )
        return bool(rates and re.fullmatch(self.rate_name, metric_name(min(rates, key=group_number))))

    def read(self, source: Source) -> RateLog:
        """The rates in a source that this format has detected."""
        table = replace(self.table(source), with_metrics=source.with_metrics)
        log = read_log(self.name, table, self.layout(table, source.column), self.numbering_of(source))
        return self.annotate(log, source)

    def table(self, source: Source) -> LogTable:
        """The source's rows and columns."""
        if source.table is None:
            raise NoRates("it has no rates, because it is no table")
        return source.table

    def rate_columns(self, names: Sequence[str]) -> list[str]:
        """Those of the names that may hold rates."""
        return [name for name in names if is_rate(name, self.rate_name)]

    def step_column(self, names: Sequence[str]) -> str | None:
        """The first of the names that `step_name` matches."""
        pattern = self.step_name
        return next((name for name in names if pattern and re.fullmatch(pattern, metric_name(name))), None)

    def layout(self, table: LogTable, column: str | None) -> Layout:
        """The columns to read. `column` is the one that the user named for the rates."""
        return choose_layout(table, self.rate_columns(table.names), column, self.step_column(table.names))

    def numbering_of(self, source: Source) -> Numbering:
        """How the source's rows are numbered, where that depends on the release of its program."""
        return self.numbering

    def annotate(self, log: RateLog, source: Source) -> RateLog:
        """The log with what else this format knows of it, such as a note or the length of the run."""
        return log


class LineFormat(LogFormat):
    """The lines that a program prints as it trains. Other lines may stand between them."""

    score: int = Score.LINES
    # A regular expression with the named groups `lr` and `step` or `epoch`, and any of `length` (of the run)
    # and `skipped` (updates). Let it end after the rate, so that a line that was cut off does not match.
    pattern: str
    # Whether to match the text in lower case, which is many times faster than a search that ignores case
    lower_case = False

    def detect(self, source: Source) -> bool:
        return any(re.search(self.pattern, each, re.MULTILINE) for each in self._batches(source))

    def table(self, source: Source) -> LogTable:
        return line_table(self.columns(matched_cells(self.pattern, self._batches(source))))

    def columns(self, groups: dict[str, list[str]]) -> dict[str, list[str]]:
        """The table's columns, given the text of each of the pattern's groups on every line."""
        return groups

    def _batches(self, source: Source) -> Iterator[str]:
        batches = text_batches(source.free_text)
        return map(str.lower, batches) if self.lower_case else batches


class Export(Reader):
    """A dashboard's copy of a table. The format of the program that logged it still says how to read it."""

    score: int = Score.EXPORT

    def read(self, source: Source, original: LogFormat) -> RateLog:
        """The rates in a source that this export has detected. `original` is the best other format."""
        table = replace(original.table(source), with_metrics=source.with_metrics)
        column = self.rate_column(table.names) if source.column is None else source.column
        layout = self.layout(original, table, column)
        log = read_log(self.name, table, layout, self.numbering(original.numbering_of(source), table, layout))
        return original.annotate(log, source)

    def rate_column(self, names: Sequence[str]) -> str | None:
        """The column of the rates, if the export has given it a name of its own."""
        return None

    def layout(self, original: LogFormat, table: LogTable, column: str | None) -> Layout:
        """The columns to read."""
        return original.layout(table, column)

    def numbering(self, original: Numbering, table: LogTable, layout: Layout) -> Numbering:
        """How the exported rows are numbered."""
        return replace(original, exported=True)
