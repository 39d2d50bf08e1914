"""The rates that a run's updates used."""

import csv
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lrexp.errors import InputError
from lrexp.runs.files import replacing

Floats = NDArray[np.float64]
Steps = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Trace:
    """`rates[g, i]` is the rate that update `steps[i]` used in parameter group `g`. The steps rise."""

    steps: Steps
    rates: Floats
    # The steps that the run was to have, where the source states it. One that ended early has fewer.
    length: int | None = None
    # How far each rate may be from the true one, where the source rounded them
    rounding: Floats | None = None

    @classmethod
    def from_start(cls, rates: Floats, length: int | None) -> "Trace":
        """A trace of every update from the first, at full precision."""
        return cls(np.arange(rates.shape[1], dtype=np.int64), rates, length)

    @property
    def dense(self) -> bool:
        """Whether it has every update from the first to its last."""
        return int(self.steps[-1]) == len(self.steps) - 1

    @property
    def whole(self) -> bool:
        return self.dense and len(self.steps) == self.length

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a CSV file with the columns `step`, `lr`, `lr_1`, ..., which `lrexp.read` reads back."""
        from lrexp.traces.table import rate_column  # which imports this module

        # A reader judges precision by the digits, so exact rates get all 17 and rounded ones no more.
        spell = "{:.16e}".format if self.rounding is None else repr
        try:
            with replacing(Path(path)) as file:
                writer = csv.writer(file, lineterminator="\n")
                writer.writerow(["step", *map(rate_column, range(len(self.rates)))])
                columns = (map(spell, map(float, group)) for group in self.rates)
                writer.writerows(zip(map(int, self.steps), *columns, strict=True))
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def shared_rows(first: Steps, second: Steps) -> tuple[Steps, Steps]:
    """The positions, in each of two rising arrays, of the steps that both have."""
    found = np.minimum(np.searchsorted(second, first), len(second) - 1)
    shared = second[found] == first
    return np.flatnonzero(shared), found[shared]
