"""Works out from their digits how far a column of printed rates may be from the true ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lrexp.trace import Floats

# With this many digits a float64 comes back unchanged.
FULL_DIGITS = 17
SAMPLE = 200


@dataclass
class Precision:
    """Collects how a column is printed, a batch of numbers at a time.

    Writers drop trailing zeros, so the places come from the column as a whole: its most significant digits
    or its most decimals, whichever is coarser. A spreadsheet rounds its two notations differently.
    """

    # Whether a number has shown all the digits of a float64
    full: bool = False
    # For each batch, which numbers have an exponent
    scientific: list[NDArray[np.bool_]] = field(default_factory=list)
    # Some of the numbers without an exponent, and some with one
    samples: tuple[set[str], set[str]] = field(default_factory=lambda: (set(), set()))

    def add(self, texts: Sequence[str], values: Floats) -> None:
        """Samples the next batch, given as it was printed and as numbers."""
        if self.full:
            return
        scientific = np.array(["e" in text or "E" in text for text in texts], dtype=bool)
        self.scientific.append(scientific)
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        for notation, samples in enumerate(self.samples):
            rows = np.flatnonzero((scientific == notation) & np.isfinite(values))
            if len(rows) > SAMPLE:
                # The longest have the most digits, and the smallest the most decimals.
                sizes = np.where(values[rows] == 0, np.inf, np.abs(values[rows]))
                extremes = [rows[np.argpartition(key, 20)[:20]] for key in (-lengths[rows], sizes)]
                rows = np.concatenate([rows[:: len(rows) // SAMPLE], *extremes])
            new = {texts[row].strip().lower() for row in rows.tolist()} - samples
            samples |= new
            self.full = self.full or any(len(_digits(text)) >= FULL_DIGITS for text in new)

    def rounding(self, values: Floats) -> Floats:
        """Half a unit of each number's last place, or 0 where nothing shows that it was rounded."""
        rounding = np.zeros(len(values))
        if self.full or not any(map(_look_rounded, self.samples)):
            return rounding
        scientific = np.concatenate(self.scientific)
        with np.errstate(divide="ignore", invalid="ignore"):
            leading = np.floor(np.log10(np.abs(values)) + 1e-12)
        for notation, samples in enumerate(self.samples):
            if notation and not any(map(float, samples | self.samples[0])):
                continue  # only an exact 0 is printed as 0.000e+00
            # A stray short number among those of the other notation says nothing of its own.
            pool = samples if _look_rounded(samples) else self.samples[0] | self.samples[1]
            digits = max(len(_digits(text)) for text in pool)
            last_place = min(_last_place(text) for text in ([t for t in pool if float(t)] or pool))
            rows = (scientific == notation) & np.isfinite(values)
            rounding[rows] = 0.5 * 10.0 ** np.maximum(leading[rows] - digits + 1, last_place)
        return rounding


def _digits(text: str) -> str:
    """A number's significant digits."""
    return text.partition("e")[0].replace(".", "").lstrip("+-0")


def _last_place(text: str) -> int:
    """The power of ten of a number's last digit."""
    mantissa, _, exponent = text.partition("e")
    return int(min(max(float(exponent or 0), -400), 300)) - len(mantissa.partition(".")[2])


def _look_rounded(texts: set[str]) -> bool:
    """True if the numbers were likely rounded. A few short ones, such as 0.003 and 0.0003, may be exact."""
    decimals = [text.partition("e")[0].partition(".")[2] for text in texts]
    if any(len(part) > 1 and part.endswith("0") for part in decimals):  # padded to a fixed format
        return True
    digits = max(map(len, map(_digits, texts)), default=0)
    return len(texts) >= (5 if digits >= 3 else 20)
