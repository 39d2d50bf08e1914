"""Tells from the program's data loaders when its first epoch has ended."""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import Any


class Epochs:
    """Follows the passes over data loaders. A pass trains if it yields batches between two updates."""

    def __init__(self) -> None:
        # Passes that are yet to show whether they train: the iterator, and its batches at the last update
        self.untold: list[tuple[Any, int | None]] = []
        self._training: list[Any] = []
        self._lengths: set[int] = set()
        # The batches of a pass that trains. 0 if its loader has no length, and None if there is no such pass.
        self.batches: int | None = None
        # Whether all passes that trained have ended, and one has begun again
        self.repeated = False

    def begin(self, iterator: Any) -> None:
        if hasattr(iterator, "_num_yielded") and not self.repeated:
            alive = [entry for entry in self.untold if entry[0]() not in (None, iterator)]
            self.untold = [*alive, (weakref.ref(iterator), None)]

    def after_update(self) -> None:
        untold, self.untold = self.untold, []
        for reference, before in untold:
            iterator = reference()
            if iterator is None:
                continue
            if before is None:
                self.untold.append((reference, iterator._num_yielded))
            elif iterator._num_yielded > before:
                # A loader with persistent workers uses one iterator for every pass.
                running = [each for each in self._training if each() not in (None, iterator)]
                running = [each for each in running if each()._num_yielded != _length(each())]
                self.batches = _length(iterator)
                # By its length, since a program may build its loader anew for each epoch
                self.repeated = self.batches in self._lengths and not running
                self._lengths.add(self.batches)
                self._training = [*running, reference]


def _length(iterator: Any) -> int:
    with suppress(TypeError, NotImplementedError):
        return len(iterator)
    return 0
