"""A trace, with what else its source knows."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lrexp.traces.trace import Trace


def at_rows(trace: Trace, rows: slice | NDArray[np.bool_]) -> Trace:
    rounding = None if trace.rounding is None else trace.rounding[:, rows]
    return replace(trace, steps=trace.steps[rows], rates=trace.rates[:, rows], rounding=rounding)


@dataclass(frozen=True)
class Log:
    # The kind of source, such as `huggingface`
    source: str
    trace: Trace
    # The source's name for each parameter group
    columns: tuple[str, ...]
    # The steps that the run is known to have made, which a sparse trace does not show
    done: int
    unit: Literal["step", "epoch"] = "step"
    # Whether an epoch's rate is that of its last update
    epoch_ends: bool = False
    steps_per_epoch: int | None = None
    # A range test rises to its end by design.
    range_test: bool = False
    # Whether the trace's length is only that of the file, which is one of ours
    length_assumed: bool = False
    # What the reader assumed or left out
    notes: tuple[str, ...] = ()
    # Those of the notes that `read` warns of, because a bare trace cannot carry them
    warnings: tuple[str, ...] = ()

    def noting(self, *notes: str) -> "Log":
        return replace(self, notes=(*self.notes, *notes))

    def warning(self, note: str) -> "Log":
        return replace(self.noting(note), warnings=(*self.warnings, note))

    def in_steps(self, steps_per_epoch: int) -> "Log":
        """The same log, with epochs turned into steps."""
        if self.unit == "step":
            return self
        steps = self.trace.steps * steps_per_epoch + (steps_per_epoch - 1 if self.epoch_ends else 0)
        return replace(
            self,
            trace=replace(self.trace, steps=steps),
            done=self.done * steps_per_epoch,
            unit="step",
            steps_per_epoch=steps_per_epoch,
        )
