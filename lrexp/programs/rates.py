"""The two ways in which the probe can set a program's rates. Either holds only during `optimizer.step()`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from lrexp.probe import CURVE

if TYPE_CHECKING:
    from lrexp.programs.recording import Recording
    from lrexp.trace import Floats


@dataclass(frozen=True)
class Scaled:
    """Every update uses `factor` times the rate that the program has set."""

    factor: float

    def settings(self, folder: Path) -> dict[str, object]:
        return {"factor": float(self.factor)}


@dataclass(frozen=True, eq=False)
class Driven:
    """Update `i` uses `curve[i] * shares[optimizer][group]`, and the curve's last value past its end.

    An optimizer without shares keeps its own rates. A group without one keeps its ratio to the first.
    """

    curve: "Floats"
    # By `OptimizerRates.number`
    shares: Mapping[int, Sequence[float]]
    # Likewise: the optimizer's step at the curve's start, and the curve's steps for each of its updates
    timing: Mapping[int, Sequence[float]] = field(default_factory=dict)

    @classmethod
    def like(cls, recording: "Recording", curve: "Floats") -> "Driven":
        """The curve for the highest group of a recorded run. Every other keeps its share of that peak."""
        peak = recording.peak
        return cls(curve, {each.number: (each.peaks / peak).tolist() for each in recording.optimizers})

    def settings(self, folder: Path) -> dict[str, object]:
        self.curve.astype(float).tofile(folder / CURVE)
        tables = {"shares": self.shares, "timing": self.timing}
        return {key: {str(n): list(map(float, x)) for n, x in rows.items()} for key, rows in tables.items()}
