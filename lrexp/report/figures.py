"""Draws the plots of `charts.py` with matplotlib, for `lr.png` and `lrexp.plot`."""

import io
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from lrexp.errors import InputError
from lrexp.readers.configs import Supplied
from lrexp.readers.sources import load
from lrexp.report.charts import COLOURS, MARKERS, PADDING, Plot
from lrexp.report.run_plots import traces_plot
from lrexp.report.series import highest_group, rows_to_draw
from lrexp.trace import Trace, rate_column

DPI = 120
# A line's width and dashes are given in CSS pixels, and matplotlib takes points.
POINTS_PER_PIXEL = 0.75
MARKER_CODES = dict(zip(MARKERS, "os^Dv<>", strict=True))
# A longer line is thinned to about this many points.
MAX_POINTS = 20_000
# The most characters of a label in a legend
LABEL_WIDTH = 40

# What differs from matplotlib's defaults
RC_PARAMS = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9e9e9",
    "legend.frameon": False,
    "legend.handlelength": 3.5,
    # Labels hold users' names, in which $ is only a dollar.
    "text.parse_math": False,
}


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook, also where pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        with plot_settings():
            self.savefig(buffer, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
        return buffer.getvalue()


def plot(*sources: Any, steps: int | None = None) -> Figure:
    """A matplotlib figure of the learning rate at each step, with a line for each source.

    Of several sources it draws each one's highest parameter group, and of a single one every distinct group.

    Args:
        sources: Paths that `lrexp.read` takes, traces, or schedulers, which stay as they are. One of lrexp's
            is drawn over its whole run, and any other from the step that it is at.
        steps: The length of the run, for a config or a scheduler that states none.

    Example:
        lrexp.plot("outputs/run", lrexp.WSD(optimizer, total_steps=1000)).savefig("rates.png")
    """
    if not sources:
        raise InputError("plot needs at least one path, trace or scheduler.")
    named = [_named_trace(source, number, steps) for number, source in enumerate(sources, start=1)]
    if len(units := {unit for _, _, unit in named}) > 1:
        raise InputError(
            "Some of these count epochs, and others steps. Use lrexp.read(path, steps_per_epoch=N)."
        )
    traces = [(name, trace) for name, trace, _ in named]
    if len(traces) == 1:
        traces = _distinct_groups(*traces[0])
    return as_figure([[traces_plot(traces, units.pop())]])


def as_png(rows: Sequence[Sequence[Plot]]) -> bytes:
    """A picture of rows of plots."""
    return as_figure(rows)._repr_png_()


def as_figure(rows: Sequence[Sequence[Plot]]) -> NotebookFigure:
    """A figure of rows of plots, under the legend of the first.

    Its margins are fixed, because a layout engine would draw everything twice.
    """
    labels = [line.label for line in rows[0][0].lines if line.label]
    columns = 3 if max(map(len, labels), default=0) <= 30 else 2
    legend, heights = 0.2 * -(-len(labels) // columns) + 0.1, [row[0].height for row in rows]
    height = legend + sum(heights) / 90 + 0.8 * len(rows)
    with plot_settings():
        figure = NotebookFigure(figsize=(9, height))
        margins = {"left": 0.095, "right": 0.975, "bottom": 0.5 / height, "top": 1 - (legend + 0.3) / height}
        grid = figure.add_gridspec(len(rows), 1, hspace=0.33, height_ratios=heights, **margins)
        for place, row in enumerate(rows):
            cells = grid[place].subgridspec(1, len(row), wspace=0.22)
            for column, each in enumerate(row):
                _draw(figure.add_subplot(cells[column]), each)
        drawn = zip(figure.axes[0].lines, rows[0][0].lines, strict=False)
        short = [label if len(label) <= LABEL_WIDTH else f"…{label[1 - LABEL_WIDTH :]}" for label in labels]
        if labels:  # A leading space, because matplotlib hides a label that starts with an underscore
            handles = [handle for handle, line in drawn if line.label]
            figure.legend(handles, [f" {label}" for label in short], loc="upper center", ncols=columns)
    return figure


@contextmanager
def plot_settings() -> Iterator[None]:
    """A context in which matplotlib uses `RC_PARAMS`, and ignores the user's matplotlibrc."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(RC_PARAMS)  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _draw(axes: Axes, shown: Plot) -> None:
    for index, line in enumerate(shown.lines):
        rows, style = rows_to_draw(line.y, MAX_POINTS), line.style
        marked = rows.searchsorted(shown.marked_rows(index)).tolist()
        axes.plot(
            line.x[rows], line.y[rows], label=line.label, color=style.colour,
            linewidth=POINTS_PER_PIXEL * style.width, solid_capstyle="round",
            linestyle=(0, [each / style.width for each in style.dashes]) if style.dashes else "-",
            marker=MARKER_CODES.get(style.marker or "", "o") if marked else None,
            markevery=marked or None, markersize=5, markerfacecolor="white",
        )  # fmt: skip
    for mark in shown.marks:
        axes.axvline(mark.x, color=mark.colour, linewidth=0.8, linestyle="--" if mark.dashed else "-")
        axes.text(mark.x, 0.98, f" {mark.label}", va="top", transform=axes.get_xaxis_transform())
    axes.set(title=shown.title, xlabel=shown.x_title)
    for name, ours in (("x", shown.x_axis), ("y", shown.y_axis)):
        theirs, low, high = getattr(axes, f"{name}axis"), ours.ticks[0], ours.ticks[-1]
        if ours.log or ours.linear_width:
            scale = {"value": "log"} if ours.log else {"value": "asinh", "linear_width": ours.linear_width}
            getattr(axes, f"set_{name}scale")(**scale)
            theirs.set_ticks(ours.ticks)
            limits = (low / 1.2 if ours.log else low * 1.5, high * 1.2)
        else:
            # matplotlib's choice among the same round numbers, which follows a user's zoom
            theirs.set_major_locator(MaxNLocator(len(ours.ticks), steps=[1, 2, 5, 10], integer=name == "x"))
            limits = (low - (high - low) * PADDING / 100, high + (high - low) * PADDING / 100)
        getattr(axes, f"set_{name}lim")(limits)
        theirs.set_major_formatter(FuncFormatter(lambda value, _, label=ours.label: label(value)))
    axes.minorticks_off()


def _named_trace(source: Any, number: int, steps: int | None) -> tuple[str, Trace, str]:
    """A source's name in the legend, its trace, and what its steps count."""
    if isinstance(source, Trace):
        return f"trace {number}", source, "step"
    if isinstance(source, str | os.PathLike):
        log = load(source, None, Supplied(None, {}, steps))
        return os.fspath(source), log.trace, log.unit
    if not (callable(source) or hasattr(source, "step") or hasattr(source, "scheduler")):
        raise InputError(f"plot takes paths, traces and schedulers, but got {type(source).__name__}.")
    # Only here, because they load torch
    from lrexp.stepping.recording import record
    from lrexp.stepping.tracing import is_built_in

    name = getattr(source, "__name__", type(source).__name__)
    if is_built_in(source) and (whole := steps or source.built_spec().length.total_steps):
        return name, Trace.from_start(source.rates_ahead(whole, start=0), whole), "step"
    done = max(getattr(source, "last_epoch", 0), 0)
    length = steps or getattr(source, "total_steps", None) or getattr(source, "T_max", None)
    if not length or length <= done:
        raise InputError(f"{name} does not say how long its run goes on. Give plot(..., steps=N).")
    ahead = record(source, length - done)
    return name, Trace(ahead.steps + done, ahead.rates, length), "step"


def _distinct_groups(name: str, trace: Trace) -> list[tuple[str, Trace]]:
    """A named trace for each parameter group with rates of its own, the highest first."""
    groups: dict[bytes, int] = {}
    for group in (highest_group(trace), *range(len(trace.rates))):
        groups.setdefault(trace.rates[group].tobytes(), group)
    return [
        (
            f"{name}: {rate_column(group)}" if len(groups) > 1 else name,
            Trace(trace.steps, trace.rates[[group]]),
        )
        for group in list(groups.values())[: len(COLOURS)]
    ]
