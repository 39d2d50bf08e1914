"""Any table with a column of rates, from a program that is not known."""

from dataclasses import replace

from lrexp.readers.logs import LogFormat
from lrexp.readers.numbering import read_log
from lrexp.readers.parsing.text import NoRates
from lrexp.readers.reader import Score
from lrexp.readers.source import Source
from lrexp.trace import RateLog


class PlainTable(LogFormat):
    """Its log is named after how the table is stored: csv, json, jsonl or long."""

    name = "table"
    title = "a plain table"
    score = Score.ANY_TABLE

    def detect(self, source: Source) -> bool:
        return source.table is not None

    def read(self, source: Source) -> RateLog:
        table = replace(self.table(source), with_metrics=source.with_metrics)
        if not table.names:
            raise NoRates(
                f"it has no rates, because it has {'no history' if source.stored else 'no records with keys'}"
            )
        return read_log(table.kind, table, self.layout(table, source.column), self.numbering)
