"""Tables of delimited text, also after a spreadsheet or an editor has saved them."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

from lrexp.errors import InputError
from lrexp.traces.readers.cells import Column, Numbers
from lrexp.traces.readers.columns import is_counter, is_named, is_rate, is_tensorboard_export
from lrexp.traces.readers.text import line_batches

# The header may have a title above it.
HEADER_WITHIN = 50
DELIMITERS = ",;\t| "
NUMBER = re.compile(r"\s*'?[-+]?(nan|inf|[\d.,]+(e[-+]?\d+)?)\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    delimiter: str
    # Its line's number, and where the next line starts
    line: int
    end: int
    has_rates: bool


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(_reader([line], delimiter), [])]
    except csv.Error:
        return []


def _reader(lines: Sequence[str], delimiter: str) -> "csv._reader":
    stripped = map(str.strip, lines) if delimiter == " " else lines
    return csv.reader(stripped, delimiter=delimiter, skipinitialspace=True)


def find_header(text: str, column: str | None = None) -> Header | None:
    """The likeliest line of names that has numbers below it."""
    lines = text[: 2**20].split("\n", 2 * HEADER_WITHIN)[: 2 * HEADER_WITHIN]
    found: list[tuple[tuple[bool, bool, bool], Header]] = []
    end = 0
    for number, line in enumerate(lines[:HEADER_WITHIN], start=1):
        end += len(line) + 1
        for delimiter in DELIMITERS:
            names = _cells(line.lstrip("# ") if delimiter == " " else line, delimiter)
            if not any(names) or any(map(NUMBER.fullmatch, names)):
                continue
            counted = any(map(is_counter, names))
            rated = is_tensorboard_export(names) or any(is_rate(n) or is_named(n, column) for n in names)
            below = (_cells(each, delimiter) for each in lines[number:] if not each.startswith("#"))
            row = next((cells for cells in below if any(any(map(str.isalnum, c)) for c in cells)), None)
            fits = row is not None and not any(row[len(names) :]) and any(map(NUMBER.fullmatch, row))
            if fits or (rated and counted and delimiter != " " and (row is None or len(row) > 1)):
                found.append(((rated, counted, fits), Header(tuple(names), delimiter, number, end, rated)))
        if any(all(score) for score, _ in found):
            break
    return max(found, key=itemgetter(0))[1] if found else None


def read_columns(text: str, header: Header, columns: Sequence[Column]) -> dict[str, Numbers]:
    places = [header.names.index(column.name) for column in columns]
    width, line = len(header.names), header.line
    for lines in line_batches(text, header.end, _whole_rows_end(text, header, places)):
        if not lines[-1]:
            lines.pop()
        try:
            rows = list(_reader(lines, header.delimiter))
        except csv.Error as error:
            raise InputError(f"it is not a well-formed table after line {line}: {error}") from error
        where = partial(_where, lines, header.delimiter, line)
        firsts = set(map(itemgetter(0), rows)) if set(map(len, rows)) == {width} else None
        # Whole batches of plain rows take the quick way.
        if firsts is None or any(x.strip() == header.names[0] for x in firsts) or "#" in "".join(firsts):
            rows = [_regular(row, header, partial(where, index)) for index, row in enumerate(rows)]
        for column, place in zip(columns, places, strict=True):
            column.add(list(map(itemgetter(place), rows)), where)
        line += len(lines)
    return {column.name: column.numbers() for column in columns}


def _where(lines: Sequence[str], delimiter: str, before: int, row: int) -> str:
    reader = _reader(lines, delimiter)
    for _ in range(row + 1):
        next(reader)
    return f"line {before + reader.line_num}"


def _regular(row: list[str], header: Header, where: "partial[str]") -> list[str]:
    """The row with a cell for each name. A comment is blank, and so is the header that a resumed run adds."""
    width = len(header.names)
    if not row or row[0].startswith("#") or tuple(map(str.strip, row)) == header.names:
        return [""] * width
    if len(row) > width and "".join(row[width:]).strip():
        raise InputError(f"{where()} has {len(row)} cells, and the header has {width}")
    return row + [""] * (width - len(row))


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
    return start if _is_cut(last[place], above[-5:]) else len(text)


def _cells_above(text: str, delimiter: str, place: int) -> Iterator[str]:
    for line in text.split("\n")[-50:]:
        cells = _cells(line, delimiter)
        if len(cells) > place and math.isfinite(_value(cells[place])):
            yield cells[place]


def _value(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _is_cut(cell: str, above: Sequence[str]) -> bool:
    """Part of a number is often a number too: 1.25e-05 becomes 1.25, and 0.000125 becomes 0.0."""
    if cell and not NUMBER.fullmatch(cell):
        return True
    value, before = _value(cell), [_value(each) for each in above]
    if len(above) < 2 or not math.isfinite(value):
        return False
    if "e" in above[-1].lower() and not re.search(r"e[-+]\d\d", cell, re.IGNORECASE):
        return value > 10 * max(before)
    if len(cell) >= min(map(len, above)):
        return False
    change = before[-1] - before[-2]
    on_course = abs(value - before[-1] - change) <= abs(change)
    digits = len(re.sub(r"e.*|\D", "", cell.lower()).lstrip("0"))
    return not (on_course and (digits <= 3 or digits >= 15))
