"""The printed lines of a program that has no format of its own here."""

import re
from dataclasses import replace

from lrexp.errors import InputError
from lrexp.readers.columns import Layout, main_rates, one_optimizer
from lrexp.readers.logs import LogFormat
from lrexp.readers.numbering import Numbering
from lrexp.readers.parsing.lines import NoMatch, line_table, matched_cells, pattern_help
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.names import listed
from lrexp.readers.reader import Score
from lrexp.readers.source import Source
from lrexp.trace import RateLog


class Console(LogFormat):
    """Lines that have a rate, with a step or an epoch on them or near them."""

    name = "console"
    title = "any training loop"
    # A config's comments can look like progress. No system detects a log that only starts with its config.
    score = Score.CONFIG_KEYS - 2
    numbering = Numbering(exported=True)

    def detect(self, source: Source) -> bool:
        return source.console_table is not None

    def table(self, source: Source) -> LogTable:
        return source.console_table or super().table(source)

    def layout(self, table: LogTable, column: str | None) -> Layout:
        """Where a line has the rates of several optimizers, takes the first."""
        rates = main_rates(table, self.rate_columns(table.names))
        return super().layout(table, column if column or one_optimizer(rates) else rates[0])

    def annotate(self, log: RateLog, source: Source) -> RateLog:
        table = self.table(source)
        others = [x for x in main_rates(table, self.rate_columns(table.names)) if x not in log.columns]
        if others and source.column is None and not one_optimizer([*log.columns, *others]):
            log = log.noting(f"Its lines also have {listed(others)}, which --column reads instead.")
        return replace(log, may_warm_up_from_one=True)


class UserPattern(LogFormat):
    """The lines that the user's `--pattern` matches."""

    name = "pattern"
    title = "--pattern"
    score = Score.OWN_FILE + 10

    def detect(self, source: Source) -> bool:
        return source.pattern is not None

    def table(self, source: Source) -> LogTable:
        pattern = source.pattern or ""
        try:
            groups = re.compile(pattern).groupindex
        except re.error as error:
            raise InputError(f"--pattern is no regular expression: {error}") from error
        if "lr" not in groups:
            raise InputError(f"--pattern has no group (?P<lr>...). {pattern_help(source.text)}")
        cells = matched_cells(pattern, [source.text])
        if not any(cells["lr"]):
            raise NoMatch(f"--pattern matches no line. {pattern_help(source.text)}")
        return line_table(cells)

    def layout(self, table: LogTable, column: str | None) -> Layout:
        return super().layout(table, column or "lr")
