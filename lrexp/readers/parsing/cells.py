"""Turns the cells of a column into numbers, a batch at a time."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lrexp.errors import InputError
from lrexp.readers.parsing.names import VALIDATION
from lrexp.readers.parsing.rounding import Precision
from lrexp.trace import Floats

BLANKS = {"", "null", "none", "na", "n/a", "#n/a", "-"}

# A cell's place in its batch -> its place in the file, such as "line 12"
Where = Callable[[int], str]


@dataclass(frozen=True)
class Numbers:
    """A column's numbers. A blank is NaN, but so can a rate be, so `present` tells them apart."""

    values: Floats
    present: NDArray[np.bool_]
    # How far each value may be from the true one, if they were rounded
    rounding: Floats | None = None

    @classmethod
    def exact(cls, values: Sequence[float] | Floats) -> "Numbers":
        """A column without blanks or rounding."""
        return cls(np.array(values, dtype=np.float64), np.ones(len(values), dtype=bool))


@dataclass
class Column:
    """Collects a column's cells as numbers. A cell that is neither a number nor blank is an error."""

    name: str
    values: list[Floats] = field(default_factory=lambda: [np.empty(0)])
    present: list[NDArray[np.bool_]] = field(default_factory=lambda: [np.empty(0, dtype=bool)])

    def add(self, cells: Sequence[str], where: Where) -> None:
        """Parses the next batch of cells."""
        present = np.fromiter(map(bool, cells), bool, len(cells))
        texts = cells if present.all() else list(filter(None, cells))
        try:
            numbers = self.parse_plain(texts)
        except ValueError:
            plain = [self.normalize(cell, where, row) for row, cell in enumerate(cells)]
            present = np.fromiter(map(bool, plain), bool, len(cells))
            texts = list(filter(None, plain))
            numbers = Column.parse_plain(self, texts)
        self.note_digits(texts, numbers)
        values = np.full(len(cells), np.nan)
        values[present] = numbers
        self.values.append(values)
        self.present.append(present)

    def parse_plain(self, texts: Sequence[str]) -> Floats:
        """The fast path. Raises ValueError if a cell needs `normalize` first."""
        return np.fromiter(map(float, texts), np.float64, len(texts))

    def normalize(self, cell: str, where: Where, row: int) -> str:
        """The cell as Python writes a number, or an empty string for a blank."""
        text = (
            unicodedata.normalize("NFKC", cell)
            .strip()
            .lstrip("'")
            .replace(",", ".")
            .replace("\N{MINUS SIGN}", "-")
        )
        try:
            float(text)
        except ValueError:
            if text.lower() in BLANKS:
                return ""
            return self.non_number(cell, where(row))
        return text

    def non_number(self, cell: str, place: str) -> str:
        """What stands in for a cell that is no number."""
        raise InputError(f"{place} has {cell.strip()[:40]!r} for {self.name}, which is not a number")

    def note_digits(self, texts: Sequence[str], numbers: Floats) -> None:
        """Called with each batch's numbers, and their text as it was printed."""

    def numbers(self) -> Numbers:
        """All the batches so far, joined."""
        return Numbers(np.concatenate(self.values), np.concatenate(self.present))


@dataclass
class RateColumn(Column):
    """A column of rates, which also works out how they were rounded."""

    precision: Precision = field(default_factory=Precision)

    def note_digits(self, texts: Sequence[str], numbers: Floats) -> None:
        self.precision.add(texts, numbers)

    def numbers(self) -> Numbers:
        column = super().numbers()
        if self.precision.full or not column.present.any():
            return column
        rounding = np.zeros(len(column.values))
        rounding[column.present] = self.precision.rounding(column.values[column.present])
        return Numbers(column.values, column.present, rounding)


class StepColumn(Column):
    """A column of steps, which may have separators of thousands."""

    def parse_plain(self, texts: Sequence[str]) -> Floats:
        if re.search(r"\.\d{3}(?!\d)", " ".join(texts)):
            raise ValueError("It may be a separator of thousands.")
        return super().parse_plain(texts)

    def normalize(self, cell: str, where: Where, row: int) -> str:
        if re.fullmatch(r"\s*[1-9]\d{0,2}(\.\d{3})+\s*", cell):
            raise InputError(
                f"{where(row)} has the step {cell.strip()}, which is ambiguous. Save it without separators"
            )
        return super().normalize(re.sub(r"(?<=\d)[,\s'](?=\d{3}\b)", "", cell), where, row)


class LooseColumn(Column):
    """A column that no rate depends on, such as the loss. A cell that is no number counts as blank."""

    def normalize(self, cell: str, where: Where, row: int) -> str:
        return super().normalize(re.sub(r"%|tensor\(|, device=.*|, grad_fn=.*|\)", "", cell), where, row)

    def non_number(self, cell: str, place: str) -> str:
        return ""


class PhaseColumn(Column):
    """A column such as `mode`. It is 1 on the rows of validation, and 0 on the others."""

    def parse_plain(self, texts: Sequence[str]) -> Floats:
        is_validation = {text: bool(VALIDATION.search(text.lower())) for text in set(texts)}
        return np.fromiter(map(is_validation.__getitem__, texts), np.float64, len(texts))
