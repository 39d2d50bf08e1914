"""The file that is being read, with each way of parsing it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from lrexp.readers.parsing import console, delimited, events, json_text, records
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.names import HasRates
from lrexp.readers.parsing.text import read_text
from lrexp.trace import Stated


@dataclass(frozen=True)
class Source:
    """A log, a config or a folder of event files. Each property is parsed on first use, and only once."""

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
    # What the run printed, where the file only holds that, as a notebook does
    printed: str | None = None
    stated: Stated = field(default_factory=Stated)

    def keeps(self, names: Sequence[str]) -> bool:
        """True if the values of one of these keys are needed."""
        return self.with_metrics or self.has_rates(names) or self.has_steps(names)

    @cached_property
    def event_files(self) -> list[Path]:
        """The TensorBoard event files that it is or holds. Their names sort by the time of each launch."""
        return sorted(
            filter(events.is_event_file, self.path.iterdir() if self.path.is_dir() else [self.path])
        )

    @cached_property
    def text(self) -> str:
        """Its text. Empty for event files."""
        if self.printed is not None:
            return self.printed
        return "" if self.event_files else read_text(self.path)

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
        return "" if self.document is not None or (self._header and self._header.is_certain) else self.text

    @cached_property
    def table(self) -> LogTable | None:
        """Its table, if it is CSV, JSON, JSON Lines or event files."""
        if self.event_files:
            return events.event_table(self.event_files, self.has_rates, self.with_metrics)
        if isinstance(self.document, list):
            return records.list_table(self.document, self.keeps)
        if isinstance(self.document, dict):
            return records.object_table(self.document, self.keeps)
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

    @cached_property
    def _json(self) -> tuple[object, json.JSONDecodeError | None]:
        if not json_text.starts_like_document(self.text):
            return None, None
        try:
            document = json_text.parse_document(self.text)
        except json.JSONDecodeError as error:
            return None, error
        return document, None

    @cached_property
    def _header(self) -> delimited.Header | None:
        is_json = self.document is not None or self.json_error is not None
        return (
            None
            if is_json
            else delimited.find_header(self.text, lambda x: self.has_rates(x) or self.has_metrics(x))
        )
