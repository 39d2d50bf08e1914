"""Draws a learning-rate curve in a few lines of text."""

import numpy as np

from lrexp.trace import Floats, Steps

ROWS = 6
# The bit of each dot of a Braille character, by row and column
DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
BLANK = 0x2800


def terminal_plot(steps: Steps, rates: Floats, columns: int = 60, braille: bool = True) -> list[str]:
    """The lines of the plot, with its axes. A column spans all of its rates, so that no spike is lost."""
    across, down = (2, 4) if braille else (1, 1)
    width, height = columns * across, ROWS * down
    finite = np.where(np.isfinite(rates), rates, 0)
    low, high = min(float(finite.min()), 0), float(finite.max())
    edges = np.searchsorted(steps, np.linspace(steps[0], steps[-1], width + 1), side="right") - 1
    dots = np.zeros((height, width), bool)
    for column in range(width):
        part = finite[edges[column] : edges[column + 1] + 1]
        top, bottom = (round((high - x) / (high - low or 1) * (height - 1)) for x in (part.max(), part.min()))
        dots[top : bottom + 1, column] = True
    if braille:
        codes = (dots.reshape(ROWS, down, columns, across) * DOTS[None, :, None, :]).sum(axis=(1, 3))
        rows = ["".join(chr(BLANK + code) if code else " " for code in row) for row in codes.tolist()]
    else:
        rows = ["".join("*" if dot else " " for dot in row) for row in dots.tolist()]
    labels = [f"{high:.3g}", *[""] * (ROWS - 2), f"{low:.3g}"]
    margin, axis = max(map(len, labels)), "│" if braille else "|"
    first, last = f"{steps[0]:,}", f"{steps[-1] + 1:,}"
    return [
        *(f"{label:>{margin}} {axis}{row}".rstrip() for label, row in zip(labels, rows, strict=True)),
        f"{'':{margin + 2}}{first}{last:>{columns - len(first)}}",
    ]
