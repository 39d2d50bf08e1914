"""The colours, axes and plots of every page, which `templates/chart.html` writes as inline SVG.

A `Plot` has lines in the units of their data. Its `Chart` has positions, as percentages of the plot's area
from its top left corner. So a chart takes the width of any window, and its text keeps its size.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from lrexp.report.series import rows_to_draw
from lrexp.report.ticks import linear_ticks, log_ticks
from lrexp.trace import Floats, Steps

# Okabe and Ito's palette, without its yellow, which is faint on white
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# The markers that chart.html defines, for those who cannot tell the colours apart
MARKERS = ("circle", "square", "up", "diamond", "down", "left", "right")
# Lengths of dashes and gaps in pixels, so that a line shows through those that coincide with it
DASHES = ((), (8, 4), (2, 3), (10, 4, 2, 4), (5, 5), (14, 4), (7, 3, 2, 3, 2, 3))
# The percentage at each end of an axis that lies beyond its ticks, so that a line there is not cut in half
PADDING = 2.0
# The markers along a line that has them at intervals
SPACED_MARKERS = 5


@dataclass(frozen=True)
class Style:
    """How a line is drawn. Its width is in pixels."""

    colour: str
    marker: str | None = None
    dashes: tuple[int, ...] = ()
    width: float = 1.7

    @classmethod
    def numbered(cls, index: int, dashed: bool = False) -> "Style":
        """The style of line `index`. Once the colours are used up, they return with other markers."""
        turn, place = divmod(index, len(COLOURS))
        return cls(COLOURS[place], MARKERS[(place + turn) % len(MARKERS)], DASHES[place] if dashed else ())


# A run's own line: a broad pale band, on which lines that coincide with it still show
BAND = Style("#c4c4c4", width=8)


def as_number(value: float) -> str:
    """A tick's label, as in "0.003" or "1e-5"."""
    text = f"{value:.9g}" if abs(value) < 1e6 else f"{value:g}"
    return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def as_count(value: float) -> str:
    """A number of steps in short, as in "1,500" or "20k"."""
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1e4 else f"{value:,g}"


@dataclass(frozen=True)
class Axis:
    """An axis that starts at its first tick and ends at its last."""

    ticks: list[float]
    log: bool = False
    label: Callable[[float], str] = as_number
    # If set, the axis is logarithmic on both sides of 0, and linear within about this distance of it.
    linear_width: float | None = None

    @classmethod
    def covering(
        cls, low: float, high: float, most: int, log: bool = False, label: Callable[[float], str] = as_number
    ) -> "Axis":
        """An axis of at most `most` ticks. It is logarithmic if `log` is set and the values are far apart."""
        log = log and 0 < 3 * low <= high
        return cls((log_ticks if log else linear_ticks)(float(low), float(high), most), log, label)

    @classmethod
    def around(cls, values: Sequence[Floats], most: int, log: bool = False) -> "Axis":
        """An axis that covers the finite values. A logarithmic one ignores those that are not positive."""
        shown = np.concatenate([np.empty(0), *values])
        shown = shown[np.isfinite(shown)]
        if log and (shown > 0).any() and not (shown < 0).any():
            shown = shown[shown > 0]
        low, high = (shown.min(), shown.max()) if len(shown) else (0, 1)
        return cls.covering(low, high, most, log)

    @classmethod
    def of_steps(cls, first: float, last: float, most: int, exact: bool = False) -> "Axis":
        """An axis of whole steps. With `exact`, its labels have every digit."""
        ticks = linear_ticks(float(first), float(max(last, first + 1)), most, least_step=1)
        return cls(ticks, label="{:,.0f}".format if exact else as_count)

    def x(self, values: ArrayLike) -> Floats:
        """The values' positions from the left. A logarithmic axis puts those under 0 far outside."""
        scaled = np.append(np.asarray(values, float), [self.ticks[0], self.ticks[-1]])
        scaled = np.log(np.maximum(scaled, 1e-300)) if self.log else scaled
        scaled = np.arcsinh(scaled / self.linear_width) if self.linear_width else scaled
        shares = (scaled[:-2] - scaled[-2]) / (scaled[-1] - scaled[-2])
        return np.asarray(PADDING + (100 - 2 * PADDING) * np.clip(shares, -50, 50))

    def y(self, values: ArrayLike) -> Floats:
        """The values' positions from the top."""
        return 100 - self.x(values)

    def x_labels(self) -> list[tuple[float, str]]:
        """Each tick's position from the left, and its label."""
        return list(zip(self.x(self.ticks).tolist(), map(self.label, self.ticks), strict=True))

    def y_labels(self) -> list[tuple[float, str]]:
        """Each tick's position from the top, and its label."""
        return [(100 - at, label) for at, label in self.x_labels()]


@dataclass(frozen=True)
class Point:
    """A marker."""

    x: float
    y: float
    style: Style
    # Shown when the pointer rests on it
    tooltip: str = ""
    filled: bool = False
    ringed: bool = False


@dataclass(frozen=True)
class Line:
    """A line, as SVG path data in tenths of a percent."""

    path: str
    style: Style
    dotted: bool = False

    @classmethod
    def through(
        cls, x: ArrayLike, y: ArrayLike, style: Style, dotted: bool = False, most: int = 400
    ) -> "Line":
        """The line through about `most` of these positions, with a gap where one is NaN."""
        points = np.column_stack([np.asarray(x, float), np.asarray(y, float)])
        points = points[rows_to_draw(points[:, 1], most)]
        finite = np.isfinite(points[:, 1])
        pieces = np.split(np.rint(10 * points), np.flatnonzero(np.diff(finite)) + 1)
        drawn = (each.astype(int).ravel().tolist() for each in pieces if np.isfinite(each).all())
        return cls("".join(f"M{' '.join(map(str, each))}" for each in drawn), style, dotted)


@dataclass(frozen=True)
class Mark:
    """A vertical line."""

    x: float
    label: str = ""
    colour: str = "#555555"
    dashed: bool = True


@dataclass
class Chart:
    """One plot. What comes later in `lines` and `points` is drawn on top."""

    title: str
    x_title: str
    # Of the plot's area, in CSS pixels
    height: int
    x_labels: list[tuple[float, str]]
    # A label above 0 or below 100 names a row of points that are off the scale.
    y_labels: list[tuple[float, str]]
    lines: list[Line] = field(default_factory=list)
    # Drawn without being cut off at the edges of the area
    outer_lines: list[Line] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    legend: list[tuple[Style, str]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class DataLine:
    """One line of a plot. It has a gap where `y` is NaN, and is in the legend if it has a label."""

    x: Floats | Steps
    y: Floats
    style: Style
    label: str = ""
    # Where the style's marker is drawn: at intervals, or on every point
    markers: Literal["spaced", "all"] = "spaced"


@dataclass(frozen=True)
class Plot:
    """Lines and marks on two axes. Later lines are drawn on top."""

    title: str
    x_title: str
    # Of the plot's area, in CSS pixels
    height: int
    x_axis: Axis
    y_axis: Axis
    lines: Sequence[DataLine]
    marks: Sequence[Mark] = ()
    # A longer line is thinned to about this many points.
    most_points: int = 1600

    def marked_rows(self, index: int) -> list[int]:
        """The points of line `index` that get a marker. Those of different lines fall between each other."""
        line = self.lines[index]
        if len(line.x) <= 1 or (line.style.marker and line.markers == "all"):
            return list(range(len(line.x)))
        shares = (np.arange(SPACED_MARKERS) + (index + 0.5) / len(self.lines)) / SPACED_MARKERS
        rows = np.searchsorted(line.x, line.x[0] + shares * (line.x[-1] - line.x[0]))
        return np.unique(rows).tolist() if line.style.marker else []

    def chart(self) -> Chart:
        """The plot with positions in place of values."""
        chart = Chart(self.title, self.x_title, self.height, self.x_axis.x_labels(), self.y_axis.y_labels())
        for index, line in enumerate(self.lines):
            x, y = self.x_axis.x(line.x), self.y_axis.y(line.y)
            chart.lines.append(Line.through(x, y, line.style, most=self.most_points))
            style = replace(line.style, marker=line.style.marker or "circle")
            rows = (row for row in self.marked_rows(index) if 0 <= y[row] <= 100)
            chart.points += [Point(x[row], y[row], style, filled=line.markers == "all") for row in rows]
        marks = (replace(mark, x=float(self.x_axis.x(mark.x)[0])) for mark in self.marks)
        chart.marks = [mark for mark in marks if 0 <= mark.x <= 100]
        chart.legend = [(line.style, line.label) for line in self.lines if line.label]
        return chart
