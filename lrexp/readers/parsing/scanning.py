"""Finds fields in every line of a long text, at the cost of parsing each form of line once.

A line's pattern is the line in lower case with 0 for every digit. A million lines of a log have few patterns.
The function that parses a line sees only its pattern, and returns where the fields are. If it needs a digit,
it asks the `Line`, and its result is reused only for lines that give the same answers.
"""

import string
from array import array
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from lrexp.readers.parsing.text import text_batches
from lrexp.trace import Floats, Steps

# Where a field starts and ends in its line
Span = tuple[int, int]
Fields = TypeVar("Fields", bound=Hashable)
Answer = TypeVar("Answer", bound=Hashable)

TO_PATTERN = bytes.maketrans(
    (string.ascii_uppercase + string.digits).encode(), (string.ascii_lowercase + "0" * 10).encode()
)
MAX_PATTERNS = 100_000
BATCH_ROWS = 2**15
NO_FIELDS = -1


def pattern_of(text: str) -> str:
    """The text with its ASCII letters in lower case, and 0 for every digit. It is as long as the text."""
    return text.encode(errors="replace").translate(TO_PATTERN).decode()


@dataclass
class _Question:
    """What was asked about the digits of a line, given where the line starts."""

    ask: Callable[[int], Hashable]
    # For each answer, the next question or the number of the line's fields
    after: dict[Hashable, Any] = field(default_factory=dict)


class Line:
    """One line of a text, as the function that parses it sees it."""

    def __init__(self, text: str, start: int, pattern: str) -> None:
        self.pattern = pattern
        self.asked: list[tuple[_Question, Hashable]] = []
        self._text, self._start = text, start

    def name(self, span: Span) -> str:
        """A part of the line in lower case, with its digits."""
        text, (first, end) = self._text, span
        if "0" not in self.pattern[first:end]:
            return self.pattern[first:end].lower()
        return self._answer(lambda start: text[start + first : start + end]).lower()

    def is_at_most(self, count: Span, limit: Span) -> bool:
        """True if one whole number in the line has fewer digits than another, or is no larger."""
        text, (a, b), (c, d) = self._text, count, limit
        return b - a < d - c or self._answer(
            lambda start: int(text[start + a : start + b]) <= int(text[start + c : start + d])
        )

    def _answer(self, ask: Callable[[int], Answer]) -> Answer:
        answer = ask(self._start)
        self.asked.append((_Question(ask), answer))
        return answer


@dataclass(frozen=True)
class Scanned(Generic[Fields]):
    """Some lines of a text, with their fields. Indexing with a slice, positions or a mask gives those."""

    text: str
    # Where each line starts in the text
    starts: Steps
    # The position of each line's fields in `fields`, which has no two alike
    forms: Steps
    fields: Sequence[Fields]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> "Scanned[Fields]":
        return Scanned(self.text, self.starts[rows], self.forms[rows], self.fields)

    def each(self, of: Callable[[Fields], object], dtype: type) -> Any:
        """An array with what `of` gives for the fields of each line."""
        used = np.flatnonzero(np.bincount(self.forms)).tolist()
        found: Any = np.array([of(self.fields[form]) for form in used], dtype=dtype)
        table: Any = np.zeros((len(self.fields), *found.shape[1:]), dtype=dtype)
        table[used] = found
        return table[self.forms]

    def have(self, of: Callable[[Fields], object]) -> NDArray[np.bool_]:
        """True for each line for whose fields `of` gives something."""
        return np.asarray(self.each(lambda fields: bool(of(fields)), bool))

    def groups(self, key: Callable[[Fields], Hashable]) -> dict[Hashable, "Scanned[Fields]"]:
        """The lines by what `key` gives for their fields."""
        numbers: dict[Hashable, int] = {}
        labels = self.each(lambda fields: numbers.setdefault(key(fields), len(numbers)), np.int32)
        if len(numbers) == 1:
            return dict.fromkeys(numbers, self)
        rows = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
        return {name: self[rows[number]] for name, number in numbers.items()}

    def cells(self, span: Callable[[Fields], Span | None]) -> Iterator[list[str]]:
        """The text of one field on each line, a batch at a time. It is empty on a line without that field."""
        text, spans = self.text, self.each(lambda fields: span(fields) or (0, 0), np.int32)
        for row in range(0, len(self), BATCH_ROWS):
            rows = slice(row, row + BATCH_ROWS)
            firsts, ends = (spans[rows].T + self.starts[rows]).tolist()
            yield [text[first:end] for first, end in zip(firsts, ends, strict=True)]

    def numbers(self, span: Callable[[Fields], Span | None]) -> Floats:
        """The number in one field on each line, or NaN. It may have commas between its thousands."""
        values, has_field = np.full(len(self), np.nan), self.have(span)
        if has_field.any():
            batches = (self if has_field.all() else self[has_field]).cells(span)
            values[has_field] = np.concatenate(
                [[float(x.replace(",", "")) for x in each] for each in batches]
            )
        return values

    def lines(self) -> Iterator[str]:
        """The text of each line."""
        for start in self.starts:
            end = self.text.find("\n", start)
            yield self.text[start : None if end < 0 else end]


def scan(text: str, parse: Callable[[Line], Fields | None]) -> Scanned[Fields]:
    """The lines of the text in which `parse` finds fields."""
    known: dict[Hashable, Any] = {}
    numbers: dict[Fields, int] = {}

    def parse_new(line: Line) -> int:
        fields = parse(line)
        form = NO_FIELDS if fields is None else numbers.setdefault(fields, len(numbers))
        place: dict[Hashable, Any] = known
        key: Hashable = line.pattern
        for question, answer in line.asked:
            place, key = place.setdefault(key, question).after, answer
        place[key] = form
        return form

    starts, forms, start = array("q"), array("i"), 0
    for batch in text_batches(text):
        if len(known) > MAX_PATTERNS:
            known.clear()
        for pattern in pattern_of(batch).split("\n"):
            form = known.get(pattern)
            while type(form) is _Question:
                form = form.after.get(form.ask(start))
            if form is None:
                form = parse_new(Line(text, start, pattern))
            if form != NO_FIELDS:
                starts.append(start)
                forms.append(form)
            start += len(pattern) + 1
    return Scanned(text, np.asarray(starts), np.asarray(forms), list(numbers))
