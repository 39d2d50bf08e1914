"""Makes a table of CSV or other delimited text, also after a spreadsheet or an editor has saved it."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

from lrexp.errors import InputError
from lrexp.readers.parsing.cells import Column, Numbers, Where
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.names import HasRates, is_counter
from lrexp.readers.parsing.text import text_batches

# The header may have a title above it.
HEADER_WITHIN = 50
DELIMITERS = ",;\t| "
NUMBER = re.compile(r"\s*'?[-+]?(nan|inf|[\d.,]+(e[-+]?\d+)?)\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """The line that names a table's columns."""

    names: tuple[str, ...]
    delimiter: str
    # Its line's number, and where the next line starts
    line: int
    end: int
    has_rates: bool

    @property
    def is_certain(self) -> bool:
        """True if it cannot be a line of prose or of settings that happens to name a rate."""
        return self.has_rates and self.delimiter != " " and any(map(is_counter, self.names))


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(_reader([line], delimiter), [])]
    except csv.Error:
        return []


def _reader(lines: Sequence[str], delimiter: str) -> Any:
    stripped = map(str.strip, lines) if delimiter == " " else lines
    return csv.reader(stripped, delimiter=delimiter, skipinitialspace=True)


def find_header(text: str, has_rates: HasRates) -> Header | None:
    """The likeliest line of names with numbers below it. One with a rate wins, then one with a counter."""
    lines = text[: 2**20].split("\n", 2 * HEADER_WITHIN)[: 2 * HEADER_WITHIN]
    found: list[tuple[tuple[bool, bool, bool], Header]] = []
    end = 0
    for number, line in enumerate(lines[:HEADER_WITHIN], start=1):
        end += len(line) + 1
        for delimiter in DELIMITERS:
            names = _cells(line.lstrip("# ") if delimiter == " " else line, delimiter)
            if not any(names) or any(map(NUMBER.fullmatch, names)):
                continue
            if delimiter == " " and (names[0].endswith(":") or " --" in f" {line}"):  # a setting, or flags
                continue
            counted = any(map(is_counter, names))
            rated = has_rates(names)
            below = (_cells(each, delimiter) for each in lines[number:] if not each.startswith("#"))
            row = next((cells for cells in below if any(any(map(str.isalnum, c)) for c in cells)), None)
            fits = row is not None and not any(row[len(names) :]) and any(map(NUMBER.fullmatch, row))
            table = row is not None and len(row) == len(names) > 1 and delimiter != " "
            if (fits and (rated or table)) or (
                rated and counted and delimiter != " " and (row is None or len(row) > 1)
            ):
                found.append(((rated, counted, fits), Header(tuple(names), delimiter, number, end, rated)))
        if any(all(score) for score, _ in found):
            break
    return max(found, key=itemgetter(0))[1] if found else None


def csv_table(text: str, header: Header) -> LogTable:
    """The table below the header."""
    return LogTable("csv", header.names, partial(_read_columns, text, header))


def _read_columns(text: str, header: Header, columns: Sequence[Column]) -> dict[str, Numbers]:
    places = [header.names.index(column.name) for column in columns]
    width, line = len(header.names), header.line
    for batch in text_batches(text, header.end, _whole_rows_end(text, header, places)):
        lines = batch.removesuffix("\n").split("\n")
        where = partial(_where, lines, header.delimiter, line)
        cells: list[str] = []
        try:
            for row in _reader(lines, header.delimiter):
                is_plain = len(row) == width and row[0][:1].isdigit()
                cells += row if is_plain else _padded(row, header, where, len(cells) // width)
        except csv.Error as error:
            raise InputError(f"it is not a well-formed table after line {line}: {error}") from error
        for column, place in zip(columns, places, strict=True):
            column.add(cells[place::width], where)
        line += len(lines)
    return {column.name: column.numbers() for column in columns}


def _where(lines: Sequence[str], delimiter: str, before: int, row: int) -> str:
    """The line of the file on which a row of this batch ends."""
    reader = _reader(lines, delimiter)
    for _ in range(row + 1):
        next(reader)
    return f"line {before + reader.line_num}"


def _padded(row: list[str], header: Header, where: Where, index: int) -> list[str]:
    """The row with a cell for each name. A comment, a ruled line and a resumed run's header are blank."""
    width = len(header.names)
    comment = bool(row) and row[0].startswith("# " if len(row) == width else "#")
    is_header = bool(row) and row[0].strip() == header.names[0] and tuple(map(str.strip, row)) == header.names
    if comment or is_header or not "".join(row).strip("-=+: "):
        return [""] * width
    if len(row) > width and "".join(row[width:]).strip():
        raise InputError(f"{where(index)} has {len(row)} cells, and the header has {width}")
    return row[:width] + [""] * (width - len(row))


def _whole_rows_end(text: str, header: Header, places: Sequence[int]) -> int:
    """Where the text ends, without a last line that a crash has cut off."""
    start = text.rfind("\n") + 1
    if start == len(text) or start < header.end:
        return len(text)
    last = _cells(text[start:], header.delimiter)
    if len(last) < len(header.names):
        return start
    place = len(header.names) - 1
    if place not in places:
        return len(text)
    above = list(_cells_above(text[max(header.end, start - 2**14) : start], header.delimiter, place))
    return start if _is_truncated(last[place], above[-5:]) else len(text)


def _cells_above(text: str, delimiter: str, place: int) -> Iterator[str]:
    """The last few numbers in one column of the text."""
    for line in text.split("\n")[-50:]:
        cells = _cells(line, delimiter)
        if len(cells) > place and math.isfinite(_value(cells[place])):
            yield cells[place]


def _value(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _is_truncated(cell: str, above: Sequence[str]) -> bool:
    """True if a file's last cell looks cut off, judged by the cells above it.

    Part of a number is often a number too: 1.25e-05 becomes 1.25, and 0.000125 becomes 0.0.
    """
    if cell and not NUMBER.fullmatch(cell):
        return True
    value, before = _value(cell), [_value(each) for each in above]
    if len(above) < 2 or not math.isfinite(value):
        return False
    if "e" in above[-1].lower() and not re.search(r"e[-+]\d\d", cell, re.IGNORECASE):
        return value > 10 * max(before)
    if len(cell) >= min(map(len, above)):
        return False
    if len(set(map(len, above))) == 1 and len(above[0]) >= 8:  # a fixed format
        return True
    change = before[-1] - before[-2]
    follows_trend = abs(value - before[-1] - change) <= abs(change)
    digits = len(re.sub(r"e.*|\D", "", cell.lower()).lstrip("0"))
    return not (follows_trend and (digits <= 3 or digits >= 15))
