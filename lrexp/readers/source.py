"""The file that is being read, with each way of parsing it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from lrexp.readers.parsing import console, delimited, json_text, long_tables, records
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.names import HasRates
from lrexp.readers.parsing.text import CUT_OFF, CutOffGzip, read_text
from lrexp.trace import Stated


@dataclass(frozen=True)
class Source:
    """A log or a config. Each property is parsed on first use, and only once."""

    path: Path
    # The column of rates that the user named
    column: str | None
    # Tells the parsers which line is a header and which keys to keep
    has_rates: HasRates
    # Whether to read the losses and other numbers too
    with_metrics: bool = False
    # The user's regular expression for a line with a rate
    pattern: str | None = None
    # Says whether some format takes one of these keys for its steps
    has_steps: Callable[[Sequence[str]], bool] = lambda names: False
    # Where no rates are needed, says whether one of these names makes a line a header
    has_metrics: HasRates = lambda names: False
    # What `containers.opened` has found in the file, in place of its own text and table
    printed: str | None = None
    stored: LogTable | None = None
    stated: Stated = field(default_factory=Stated)
    notes: tuple[str, ...] = ()

    def keeps(self, names: Sequence[str]) -> bool:
        """True if the values of one of these keys are needed."""
        return (
            self.with_metrics
            or self.has_rates(names)
            or self.has_steps(names)
            or any(map(long_tables.is_part, names))
        )

    @property
    def stored_as(self) -> str | None:
        """The kind of its table, if a tracker or a long table held that."""
        return None if self.stored is None else self.stored.kind

    @property
    def text(self) -> str:
        """Its text. Empty for a tracker's files."""
        return self._text[0]

    @property
    def is_cut_off_gzip(self) -> bool:
        return self._text[1]

    @cached_property
    def _text(self) -> tuple[str, bool]:
        try:
            return read_text(self.path) if self.printed is None else self.printed, False
        except CutOffGzip as cut:
            return cut.text, True

    @property
    def document(self) -> object:
        """Its value if it is one JSON document, with the numbers as text. Otherwise None."""
        return self._json[0]

    @property
    def json_error(self) -> str | None:
        """What is wrong with it, if it starts like a JSON document and is not valid."""
        return None if self._json[1] is None else str(self._json[1])

    @cached_property
    def truncated_document(self) -> object:
        """What is left of its value, if it is a JSON document whose end is cut off. Otherwise None."""
        error = self._json[1]
        return json_text.parse_cut_off(self.text) if error and json_text.is_cut_off(error) else None

    @property
    def free_text(self) -> str:
        """Its text, unless it is a JSON document or a CSV table of rates, which may be long to search."""
        is_table = self._header is not None and self._header.is_certain
        return "" if self.document is not None or is_table or self._cut_off_table else self.text

    @cached_property
    def table(self) -> LogTable | None:
        """Its table, if it is CSV, JSON, JSON Lines or a tracker's run."""
        if table := self.stored or self._table_of(self.document) or self._cut_off_table:
            return table
        # One line of a broken document may be a whole object.
        text = "" if self._header and self._header.has_rates else self.free_text
        lines = records.json_lines_table(text, self.keeps, least=2 if self.json_error else 1)
        if lines is None and self._header is not None:
            return delimited.csv_table(self.text, self._header)
        return lines

    @cached_property
    def console_table(self) -> LogTable | None:
        """The table of its progress lines, if it is what a training loop printed."""
        text = self.free_text
        if not text or text.count('\n{"') > 0.9 * text.count("\n") - 2 > 0:  # JSON Lines
            return None
        return console.console_table(text, self.column, self.with_metrics)

    def _table_of(self, document: object) -> LogTable | None:
        if isinstance(document, list):
            return records.list_table(document, self.keeps)
        return records.object_table(document, self.keeps) if isinstance(document, dict) else None

    @cached_property
    def _cut_off_table(self) -> LogTable | None:
        """The rows before the cut in a JSON document. A config that is cut off has none."""
        table = self._table_of(self.truncated_document)
        has_rows = table is not None and table.kind == "json" and self._is_wanted(table.names)
        return replace(table, notes=(CUT_OFF,)) if table is not None and has_rows else None

    @cached_property
    def _json(self) -> tuple[object, json.JSONDecodeError | None]:
        if not json_text.starts_like_document(self.text):
            return None, None
        try:
            return json_text.parse(self.text), None
        except json.JSONDecodeError as error:
            return None, error

    @cached_property
    def _header(self) -> delimited.Header | None:
        is_json = self.document is not None or self.json_error is not None
        return None if is_json else delimited.find_header(self.text, self._is_wanted)

    def _is_wanted(self, names: Sequence[str]) -> bool:
        return self.has_rates(names) or self.has_metrics(names) or long_tables.is_long(names)
