"""The order in which a run sees its rows: the same on every device, for every schedule and in a stack."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]


class Position(NamedTuple):
    epoch: int = 0
    row: int = 0


@dataclass
class Order:
    """An epoch's shuffle depends on the seed and the epoch alone. It drops what fills no update."""

    rows: int
    per_update: int
    seed: int
    _shuffled: dict[int, Rows] = field(default_factory=dict)

    def _stretches(self, start: Position, updates: int) -> list[tuple[int, int, int]]:
        """The epoch, the first row and the end of each part of so many updates."""
        (epoch, row), stretches = start, []
        while updates:
            taken = min(updates, (self.rows - row) // self.per_update)
            if taken > 0:
                stretches.append((epoch, row, row + taken * self.per_update))
                updates -= taken
            epoch, row = epoch + 1, 0
        return stretches

    def after(self, start: Position, updates: int) -> Position:
        if not updates:
            return start
        epoch, _, end = self._stretches(start, updates)[-1]
        return Position(epoch, end)

    def draw(self, start: Position, updates: int) -> Rows:
        """The rows of so many updates, one after another."""
        parts = []
        for epoch, first, end in self._stretches(start, updates):
            if epoch not in self._shuffled:
                # RandomState, because its stream never changes between versions of numpy
                self._shuffled = {epoch: np.random.RandomState([self.seed, epoch]).permutation(self.rows)}
            parts.append(self._shuffled[epoch][first:end])
        return np.concatenate(parts)
