"""Plots of rates: of some traces, and of one trace against its baselines."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lrexp.analysis.causes import TOLERANCE
from lrexp.analysis.landmarks import Landmarks
from lrexp.report.charts import BAND, Axis, DataLine, Mark, Plot, Style
from lrexp.report.series import highest_group, highest_rates
from lrexp.store.records import Baseline
from lrexp.trace import Floats, Trace, shared_rows

# The points on either side of the step that a close-up is about
CLOSE_UP_POINTS = 4


def rate_line(trace: Trace, style: Style, label: str = "") -> DataLine:
    """The line of a trace's highest parameter group."""
    return DataLine(trace.steps, highest_rates(trace).values, style, label)


def rate_plot(lines: Sequence[DataLine], unit: str = "step", marks: Sequence[Mark] = ()) -> Plot:
    """A plot of whole runs' rates. Its axis starts at 0, or is logarithmic for a range test."""
    log = _rises_by_decades(lines[0].y)
    y_axis = Axis.around([*(line.y for line in lines), np.zeros(1)], 8 if log else 6, log)
    first, last = min(line.x[0] for line in lines), max(line.x[-1] for line in lines)
    return Plot(
        "Learning rate", unit, 260, Axis.of_steps(first, last, 9, first > last / 2), y_axis, lines, marks
    )


def traces_plot(traces: Sequence[tuple[str, Trace]], unit: str = "step") -> Plot:
    """A plot with a line for each named trace."""
    styles = (Style.numbered(index, dashed=True) for index in range(len(traces)))
    return rate_plot(
        [rate_line(x, style, name) for (name, x), style in zip(traces, styles, strict=True)], unit
    )


def resume_marks(steps: Sequence[int]) -> list[Mark]:
    """Marks for the steps at which a run was resumed."""
    return [Mark(step, "resumed") for step in steps]


def comparison_plots(
    label: str,
    trace: Trace,
    baselines: Sequence[Baseline],
    gaps_title: str,
    marks: Sequence[Mark] = (),
    unit: str = "step",
) -> list[list[Plot]]:
    """Rows of plots: a trace and its baselines, and if any differ, the first difference and the gaps."""
    own = rate_line(trace, BAND if baselines else Style.numbered(1), label if baselines else "")
    own = replace(own, style=replace(own.style, marker=None))
    others = [
        rate_line(each.trace, Style.numbered(index, dashed=True), each.name)
        for index, each in enumerate(baselines)
        if each.trace
    ]
    rows = [[rate_plot([own, *others], unit, marks)]]
    starts = [b.comparison.first_difference for b in baselines if b.comparison.first_difference is not None]
    if starts and others:
        title = f"Close-up of the first difference, at {unit} {min(starts):,}"
        first = close_up(title, Mark(min(starts)), [own, *others], unit, height=200)
        rows.append([first, _gaps_plot(gaps_title, own, others, unit)])
    return rows


def close_ups(trace: Trace, baseline: Baseline, index: int) -> list[Plot]:
    """Plots of baseline `index` against the run, step by step. Empty if they do not differ.

    They show the first difference, and the widest gap or the duplicate peak.
    """
    other, first = baseline.trace, baseline.comparison.first_difference
    if other is None or first is None:
        return []
    lines = [rate_line(trace, BAND), rate_line(other, Style.numbered(index, dashed=True))]
    rows, other_rows = shared_rows(trace.steps, other.steps)
    gaps = np.nan_to_num(np.abs(lines[1].y[other_rows] - lines[0].y[rows]))
    title, step = "Widest gap", int(trace.steps[rows[gaps.argmax()]])
    if any(cause.id == "duplicate-peak" for cause in baseline.comparison.causes):
        title, step = "The peak", int(trace.steps[Landmarks.of(trace, highest_group(trace)).peak_start])
    shown = {first: "First difference"} | ({step: title} if step != first and gaps.any() else {})
    return [close_up(f"{name}, at step {at:,}", Mark(at), lines) for at, name in shown.items()]


def close_up(
    title: str,
    mark: Mark,
    lines: Sequence[DataLine],
    unit: str = "step",
    height: int = 130,
    reach: int = CLOSE_UP_POINTS,
) -> Plot:
    """A plot of the lines for `reach` points on either side of a mark."""
    near = []
    for line in lines:
        at = int(np.searchsorted(line.x, mark.x))
        rows = slice(max(at - reach, 0), at + reach + 1)
        near.append(DataLine(line.x[rows], line.y[rows], line.style, markers="all"))
    x_axis = Axis.of_steps(min(each.x[0] for each in near), max(each.x[-1] for each in near), 6, exact=True)
    return Plot(title, unit, height, x_axis, Axis.around([each.y for each in near], 6), near, [mark])


def _rises_by_decades(rates: Floats) -> bool:
    """True for the rates of a range test, most of which a linear axis would show as 0."""
    return bool(rates[0] > 0 and rates[-1] > 1000 * rates[0] and np.median(rates) < rates[-1] / 10)


def _gaps_plot(title: str, own: DataLine, others: Sequence[DataLine], unit: str) -> Plot:
    """A plot of each baseline's rates minus the run's, as a share of the peak.

    The axis is logarithmic on both sides of 0, so that a gap of a millionth shows beside one of the whole
    peak.
    """
    peak, lines = float(np.abs(np.nan_to_num(own.y)).max()) or 1.0, []
    for other in others:
        rows, other_rows = shared_rows(own.x.astype(np.int64), other.x.astype(np.int64))
        lines.append(DataLine(own.x[rows], (other.y[other_rows] - own.y[rows]) / peak, other.style))
    top = int(np.ceil(np.log10(max(np.abs(np.nan_to_num(line.y)).max(initial=1) for line in lines))))
    decades = (10.0 ** np.arange(top, -5, -max(2, (top + 5) // 3))).tolist()
    ticks = sorted([*(-each for each in decades), 0, *decades])
    y_axis = Axis(ticks, label=lambda gap: f"{gap * 100:+g}%" if gap else "0", linear_width=10 * TOLERANCE)
    return Plot(title, unit, 200, Axis.of_steps(own.x[0], own.x[-1], 6), y_axis, lines)
