"""Reads a `trace.csv`, also after a spreadsheet or an editor has saved it."""

import csv
import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

import charset_normalizer
import numpy as np

from lrexp.errors import InputError
from lrexp.traces.rounding import FULL_DIGITS, printed_rounding
from lrexp.traces.trace import Floats, Trace

MAX_BYTES = 2**30
# The header may have a title above it.
HEADER_WITHIN = 50


@dataclass(frozen=True)
class Table:
    trace: Trace
    # NaN where a row has none
    losses: Floats


def rate_column(group: int) -> str:
    return f"lr_{group}" if group else "lr"


def read_table(path: Path) -> Table:
    """A file with every update from step 0 is taken for a whole run, and so states its length."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError("it is larger than the limit of 1 GiB")
        text = charset_normalizer.from_path(path).best()
        if text is None:
            raise InputError("it is not text")
        return _parse(str(text))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (InputError, csv.Error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


def _rows(text: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The header, and each later row that is not empty with its line number."""
    lines = text.splitlines()
    for skipped, line in enumerate(lines[:HEADER_WITHIN], start=1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [cell.strip().lower() for cell in cells]
            if "step" in header and "lr" in header:
                body = lines[skipped:]
                if body and text[-1] not in "\r\n" and body[-1].count(delimiter) < len(header) - 1:
                    body.pop()  # cut off by a crash
                reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
                return header, ((skipped + reader.line_num, row) for row in reader if "".join(row).strip())
    raise InputError("it has no header with the columns step and lr" if text.strip() else "it is empty")


def _number(text: str, column: str, line: int) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"line {line} has {text[:40]!r} for {column}, which is not a number") from None


def _parse(text: str) -> Table:
    header, rows = _rows(text)
    names = list(takewhile(header.__contains__, map(rate_column, count())))
    for name in ("step", *names):
        if header.count(name) > 1:
            raise InputError(f"it has two columns named {name}")
    step_at, rates_at = header.index("step"), [header.index(name) for name in names]
    loss_at = header.index("loss") if "loss" in header else None
    steps, rates, losses = array("q"), array("d"), array("d")
    # The rates as printed, until one shows that they were written in full
    printed: list[str] | None = []
    for line, row in rows:
        if "".join(row[len(header) :]).strip() or len(row) <= max(step_at, *rates_at):
            raise InputError(f"line {line} has {len(row)} cells, and the header has {len(header)}")
        steps.append(_step(row[step_at].strip(), line, steps[-1] if steps else -1))
        for name, at in zip(names, rates_at, strict=True):
            cell = row[at].strip().replace(",", ".")
            rates.append(_number(cell, name, line))
            if printed is not None:
                printed.append(cell if math.isfinite(rates[-1]) else "0")
                if len(re.sub(r"^[0.]+|\.|[eE].*", "", cell)) >= FULL_DIGITS:
                    printed = None
        losses.append(_loss(row[loss_at]) if loss_at is not None and loss_at < len(row) else math.nan)
    if not steps:
        raise InputError("it has a header but no rows")
    rounding = None if printed is None else printed_rounding(printed).reshape(-1, len(names)).T
    length = len(steps) if steps[-1] == len(steps) - 1 else None
    trace = Trace(np.array(steps), np.array(rates).reshape(-1, len(names)).T, length, rounding)
    return Table(trace, np.array(losses))


def _step(text: str, line: int, previous: int) -> int:
    if re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", text) and text[-4] == ".":
        raise InputError(f"line {line} has the step {text}, which is ambiguous. Save it without separators")
    step = _number(re.sub(r"[,\s'](?=\d{3}\b)", "", text).replace(",", "."), "step", line)
    if not step.is_integer() or not previous < step < 2**53:
        raise InputError(f"line {line} has the step {text}, and steps must be whole numbers that rise from 0")
    return int(step)


def _loss(text: str) -> float:
    # Only plots use it, so a cell that is no number is a gap and not an error.
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan
