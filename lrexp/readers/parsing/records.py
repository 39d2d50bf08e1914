"""Makes a table of JSON objects, one for each row, from a list, an object or JSON Lines."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from lrexp.readers.parsing import json_text
from lrexp.readers.parsing.fields import NUMBER
from lrexp.readers.parsing.log_table import LogTable, parse_cells
from lrexp.readers.parsing.names import HasRates, is_counter, is_rate, numbers_rows
from lrexp.readers.parsing.text import text_batches

Record = Mapping[str, Any]
BATCH_ROWS = 2**14
MIN_ROWS_WITHOUT_LOSS = 5
NUMBERED_KEY = re.compile(r"(?P<counter>epoch|step|iter)?[ _-]?(?P<number>\d{1,15})", re.IGNORECASE)


def list_table(values: Iterable[object], has_rates: HasRates, kind: str = "json") -> LogTable:
    """The table of the objects in a parsed JSON list."""
    records, rest = _Records(has_rates), iter(values)
    while batch := list(islice(rest, BATCH_ROWS)):
        records.add(batch)
    return records.table(kind)


def object_table(
    document: Record, has_rates: HasRates, is_wanted: Callable[[str], bool] = is_rate
) -> LogTable:
    """The table of the longest history in a JSON object. Without one, the object is the one row.

    A history has a name that `is_wanted`.
    """
    histories = (rows for rows in _histories(document, is_wanted) if _is_training(rows, is_wanted))
    rows = max(histories, key=len, default=None)
    return list_table([document], has_rates, kind="jsonl") if rows is None else list_table(rows, has_rates)


def json_lines_table(text: str, has_rates: HasRates, least: int = 1) -> LogTable | None:
    """The table of the lines that are JSON objects, or None if there are fewer than `least`.

    A broken line, as where a crash cut one off, is left out with a note.
    """
    records, broken = _Records(has_rates), 0
    for batch in text_batches(text):
        lines = (
            [x.rstrip(", \t") for x in map(str.lstrip, batch.split("\n")) if x.startswith("{")]
            if "{" in batch
            else []
        )
        values = list(_parse_each(lines))
        broken += len(lines) - len(values)
        records.add(values)
    if records.count < least or not records.cells:
        return None
    notes = (f"Lines that are not whole JSON are left out: {broken:,}.",) if broken else ()
    return replace(records.table("jsonl"), notes=notes)


@dataclass
class _Records:
    """Collects the cells of the rates and the counters, so that the records themselves need not be kept."""

    has_rates: HasRates
    count: int = 0
    # Every key so far. The list stays empty for one that is not kept.
    cells: dict[str, list[str]] = field(default_factory=dict)
    kept: list[str] = field(default_factory=list)

    def add(self, values: Sequence[object]) -> None:
        records: list[Record] = [value for value in values if isinstance(value, dict)]
        if any(isinstance(value, dict | list) for record in records[:100] for value in record.values()):
            records = [dict(_flattened(record)) for record in records]
        for keys in dict.fromkeys(map(tuple, records)):
            for key in keys:
                if key not in self.cells:
                    self.cells[key] = []
                    if numbers_rows(key) or self.has_rates([key]):
                        self.kept.append(key)
                        self.cells[key] = [""] * self.count
        for key in self.kept:
            self.cells[key] += map(str, [record.get(key, "") for record in records])
        self.count += len(records)

    def table(self, kind: str) -> LogTable:
        return LogTable(kind, list(self.cells), partial(parse_cells, self.cells, "record"))


def _histories(record: Record, is_wanted: Callable[[str], bool]) -> Iterator[Sequence[object]]:
    """Whatever may be rows, at any depth.

    That is a list of objects, a list for each column as in Keras' `History.history`, or objects under keys
    such as `epoch_1`.
    """
    lists = {key: value for key, value in record.items() if isinstance(value, list)}
    yield from lists.values()
    if count := max((len(value) for key, value in lists.items() if is_wanted(key)), default=0):
        columns = {key: value for key, value in lists.items() if len(value) == count}
        yield [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    objects = {key: value for key, value in record.items() if isinstance(value, dict)}
    keys = filter(None, map(NUMBERED_KEY.fullmatch, objects))
    yield [{key["counter"] or "epoch": key["number"], **objects[key[0]]} for key in keys]
    for value in objects.values():
        yield from _histories(value, is_wanted)


def _is_training(rows: Sequence[object], is_wanted: Callable[[str], bool]) -> bool:
    """True for rows with a rate and a loss or a counter, unlike a config's parameter groups or milestones."""
    cells = [cell for row in rows[:100] if isinstance(row, dict) for cell in _flattened(row)]
    names = {name for name, _ in cells}
    is_loss = (lambda name: "loss" in name.lower()) if is_wanted is is_rate else is_wanted
    # In a grid of settings, `loss` names a function.
    has_loss = len(rows) > 1 and any(is_loss(name) and _is_number(x) for name, x in cells)
    is_counted = len(rows) >= MIN_ROWS_WITHOUT_LOSS and any(map(is_counter, names))
    return any(map(is_wanted, names)) and (has_loss or is_counted)


def _is_number(value: object) -> bool:
    return re.fullmatch(NUMBER, str(value).lower()) is not None


def _flattened(record: Record, prefix: str = "") -> Iterator[tuple[str, object]]:
    """A record's keys and values. `{"train": {"lr": [a, b]}}` has the keys `train/lr_0` and `train/lr_1`."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}/")
        elif isinstance(value, list) and is_rate(key):
            yield from ((f"{prefix}{key}_{group}", rate) for group, rate in enumerate(value[:1000]))
        else:
            yield prefix + key, value


def _parse_each(lines: Iterable[str]) -> Iterator[object]:
    """The value of each line that is valid JSON."""
    for line in lines:
        try:
            yield json_text.parse(line.replace(",}", "}"))
        except json.JSONDecodeError:
            continue
