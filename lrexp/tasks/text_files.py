"""Reads the texts and labels of `task=hf` from a file."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from lrexp.errors import InputError, SettingError
from lrexp.tasks.plain_text import read_text

DELIMITERS = ",;\t|"
TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
# The most lines above a header, such as a title
TITLE_LINES = 20
# What a spreadsheet shows in place of a value
CELL_ERROR = re.compile(r"#(N/A|NV|REF!|VALUE!|DIV/0!|NAME\?|NULL!|NUM!|ERROR!|SPILL!|CALC!)", re.IGNORECASE)
# What programs write for a label that is missing
MISSING = ("n/a", "na", "nan", "null", "<na>", "\\n")

# The names of the columns, and each row's cells with its number in the file
Table = tuple[Sequence[str], Iterable[tuple[int, Sequence[Any]]]]


@dataclass(frozen=True)
class Texts:
    """A file's texts. `labels` has one for each, or is None for a language model's."""

    texts: list[str]
    labels: list[str] | None = None
    # True for a plain text file, whose one text is to be cut into sequences
    is_continuous: bool = False


def read_texts(
    key: str, path: str, text_column: str, label_column: str | None, encoding: str | None = None
) -> Texts:
    """The texts in the file that the setting `key` names. Its suffix says whether it is a table."""
    suffix = Path(path).suffix.lower()
    try:
        if suffix == ".parquet":
            return _texts(_parquet(path), {key: path}, text_column, label_column)
        text = read_text(key, path, encoding)
        if not text or text.isspace():
            raise ValueError("it is empty. Give another")
        if suffix not in TABLES:
            return Texts([text], is_continuous=True)
        is_delimited, default = suffix in (".csv", ".tsv"), "\t" if suffix == ".tsv" else ","
        table = _delimited(text, text_column, default) if is_delimited else _json(text)
        return _texts(table, {key: path}, text_column, label_column)
    except OSError as error:
        advice = "Give a CSV, JSON Lines, Parquet or text file."
        raise SettingError({key: path}, f"cannot be read: {error.strerror or error}. {advice}") from error
    except InputError:
        raise
    except ValueError as error:
        raise SettingError(
            {key: path}, f"cannot be read: {' '.join(str(error).split()).rstrip('.')}."
        ) from error


def _lines(text: str) -> Iterator[str]:
    """With their ends, and without a copy of the whole text."""
    return (line[0] for line in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _parquet(path: str) -> Table:
    import pandas as pd

    table = pd.read_parquet(Path(path).expanduser())
    cells = table.astype(object).where(table.notna(), None).itertuples(index=False, name=None)
    return list(map(str, table.columns)), enumerate(cells, 1)


def _json(text: str) -> Table:
    """A JSON list of objects, or JSON Lines."""

    def parsed(number: int, line: str) -> Any:
        try:
            return json.loads(line.strip().lstrip("\ufeff") or "{}")
        except json.JSONDecodeError as error:
            raise ValueError(
                f"line {number + error.lineno - 1} is not JSON ({error.msg}). Correct it"
            ) from error

    whole = parsed(1, text) if re.match(r"\s*\[", text) else None

    def records() -> Iterator[dict[str, Any]]:
        lines = (parsed(number, line) for number, line in enumerate(_lines(text), 1))
        for record in lines if whole is None else whole:
            if not isinstance(record, dict):
                raise ValueError('its rows are not objects. Give such as {"text": "...", "label": "..."}')
            yield record

    names = list(dict.fromkeys(name for record in records() for name in record))
    return names, ((number, list(map(record.get, names))) for number, record in enumerate(records(), 1))


def _delimited(text: str, text_column: str, default: str) -> Table:
    """A CSV or TSV file. Its quotes are CSV's, or where that cannot be, part of its texts."""
    csv.field_size_limit(2**31 - 1)
    above, delimiter = _find_header(list(islice(_lines(text), TITLE_LINES)), text_column, default)

    def rows(quoted: bool) -> Iterator[tuple[int, list[str]]]:
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        lines = islice(_lines(text), above, None)
        reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
        number = above + 1
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield number, cells
                number = above + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"a quote in line {number} is not closed at the end of its cell. Put that text in quotes, "
                "and double each quote in it"
            ) from error

    found = rows(quoted='"' not in text or _has_csv_quotes(rows, delimiter))
    header = next(found, (0, []))[1]

    def checked() -> Iterator[tuple[int, list[str]]]:
        names = list(map(_plain, header))
        for number, cells in found:
            if "".join(cells[len(header) :]).strip():
                raise ValueError(
                    f"line {number} has {len(cells)} cells, and the header {len(header)}. Quote each text "
                    "that holds the delimiter"
                )
            # Files that were joined repeat the header.
            if _plain(cells[0]) not in names or sorted(filter(None, map(_plain, cells))) != sorted(
                filter(None, names)
            ):
                yield number, cells
            elif list(filter(None, map(_plain, cells))) != list(filter(None, names)):
                raise ValueError(
                    f"line {number} repeats the header in another order. Give the rows one order"
                )

    return header, checked()


def _find_header(lines: Sequence[str], text_column: str, default: str) -> tuple[int, str]:
    """The number of lines above the header, and the delimiter. Prose is too full of commas to show that."""
    delimiters, first, widest = default + DELIMITERS, None, dict.fromkeys(DELIMITERS, 0)
    for number, line in enumerate(lines):
        if stated := re.fullmatch(r'"?sep=([,;\t|])"?[,;\t]*\n', line, re.IGNORECASE):  # Excel's
            delimiters = stated[1]
            continue
        for each in sorted(delimiters, key=lambda each: each not in line):
            cells = [_plain(cell) for cell in next(csv.reader([line], delimiter=each), []) if cell.strip()]
            # A title has fewer cells than the header.
            if _plain(text_column) in cells and (
                len(cells) > widest[each] or line[:1] == "#" or first is None
            ):
                return number, each
            if not line.startswith("#"):
                widest[each] = max(widest[each], len(cells))
        first = number if first is None and line.strip(DELIMITERS + " \n") else first
    return first or 0, max(delimiters, key=lines[first or 0].count)


def _has_csv_quotes(rows: Any, delimiter: str) -> bool:
    """False where a quote is plain text, as in most TSV files. Raises `ValueError` where it may be either."""
    header = next(rows(False))[1]
    if any(cell.startswith('"') for cell in header) or any(
        len(cells) != len(header) for _, cells in rows(False)
    ):
        return True
    try:
        if any(len(cells) != len(header) for _, cells in rows(True)):
            return False
    except ValueError:
        return False
    # Both ways give full rows. CSV's quotes may hide whole lines in one cell.
    spanning, cell = next(((n, cell) for n, cells in rows(True) for cell in cells if "\n" in cell), (0, ""))
    # In prose a comma has a space after it.
    if spanning and (delimiter == "\t" or f"{delimiter} " not in cell.partition("\n")[0]):
        if delimiter == "\t" and len(header) > 1:
            return False
        if len(header) > 1 or delimiter == "\t":
            raise ValueError(
                f"the quote in line {spanning} may start a text of several lines, or be part of a text. Put "
                "all texts in quotes, the header's too, and double each quote in them"
            )
    if delimiter != "\t":
        return True
    # A program that writes TSV quotes each cell with a quote or a comma, and no other unless it quotes all.
    cells = (cell.strip() for _, row in rows(False) for cell in row if '"' in cell)
    return all(re.fullmatch(r'".*[",].*"', cell) for cell in cells)


def _texts(table: Table, file: dict[str, str], text_column: str, label_column: str | None) -> Texts:
    names, rows = table
    columns = {text_column: _column(names, file, "text_column", text_column)}
    # Spreadsheets save empty columns, and pandas an index without a name.
    if label_column is not None and sum(bool(name.strip()) for name in names) > 1:
        columns[label_column] = _column(names, file, "label_column", label_column)
    found: dict[str, list[str]] = {name: [] for name in columns}
    # The numbers of the rows in which each column has no value
    empty: dict[str, list[int]] = {name: [] for name in columns}
    for number, cells in rows:
        if all(each is None or (isinstance(each, str) and not each.strip()) for each in cells):
            continue
        for name, index in columns.items():
            cell = cells[index] if index < len(cells) else None
            if not isinstance(cell, str) and hasattr(cell, "__len__"):
                problem = (
                    f"has a list or an object as the {name} of row {number}. Give each row one plain value."
                )
                raise SettingError(file, problem)
            value, is_label = "" if cell is None else str(cell).strip(), name == label_column
            if CELL_ERROR.fullmatch(value) or (is_label and value.casefold() in MISSING):
                raise SettingError(
                    file,
                    f"has {value} as the {name} of row {number}, which stands for a missing value. Fill in "
                    "or remove such rows, or give that class another name.",
                )
            found[name].append(sys.intern(value) if is_label else value)
            empty[name] += [] if value else [number]
    if not found[text_column]:
        raise SettingError(file, "has no rows. Give a file with a row for each text.")
    for name, numbers in empty.items():
        if numbers:
            more = f" and {len(numbers) - 1} more" if numbers[1:] else ""
            raise SettingError(file, f"has no {name} in row {numbers[0]}{more}. Fill in or remove such rows.")
    return Texts(*found.values())  # type: ignore[arg-type]


def _plain(name: str) -> str:
    return name.strip().lstrip("\ufeff").strip('"').casefold()


def _column(names: Sequence[str], file: dict[str, str], key: str, name: str) -> int:
    """The index of the column that the setting `key` names."""
    found = [index for index, each in enumerate(names) if each == name] or [
        index for index, each in enumerate(names) if _plain(each) == _plain(name)
    ]
    if len(found) > 1:
        raise SettingError(file, f"has {len(found)} columns named {name}. Rename all but one.")
    if not found:
        listed = ", ".join(repr(each[:40]) for each in names[:12])
        or_none = ", or to null to train a language model" if key == "label_column" else ""
        raise SettingError(
            file, f"has no column {name}. Its header has {listed}. Set task.{key} to one of them{or_none}."
        )
    return found[0]
