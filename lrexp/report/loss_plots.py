"""Plots of a run's losses."""

from collections.abc import Sequence

import numpy as np

from lrexp.analysis.range_test import smooth_by_rate
from lrexp.report.charts import COLOURS, Axis, DataLine, Mark, Plot, Style
from lrexp.report.series import finite_part, highest_rates, moving_average, plottable
from lrexp.trace import Floats, Series, Trace

EACH_BATCH, AVERAGE = Style("#c4c4c4", width=1), Style(COLOURS[1])
# Up to so many validations get a marker each.
MAX_MARKED = 60


def loss_plots(
    training: Series | None, validation: Series | None, rates: Plot, marks: Sequence[Mark] = ()
) -> list[Plot]:
    """A plot of the losses on the steps of `rates`, marked where one stops being finite. Empty if none."""
    losses = [each for each in (training, validation) if each is not None and len(each.steps)]
    if not losses:
        return []
    lines = []
    if (shown := finite_part(training)) is not None:
        lines.append(DataLine(shown.steps, shown.values, EACH_BATCH, "training"))
        lines.append(DataLine(shown.steps, moving_average(shown.values), AVERAGE, "moving average"))
    if (shown := finite_part(validation)) is not None:
        style = Style(COLOURS[2], "circle" if len(shown.steps) <= MAX_MARKED else None)
        lines.append(DataLine(shown.steps, shown.values, style, "validation", markers="all"))
    if broken := [step for each in losses for step in each.steps[~np.isfinite(each.values)][:1]]:
        marks = [Mark(min(broken), "not finite"), *marks]
    y_axis = Axis.around([line.y for line in lines], 8, log=True)
    first, last = min(each.steps[0] for each in losses), max(each.steps[-1] for each in losses)
    x_axis = rates.x_axis
    if first < x_axis.ticks[0] or last > x_axis.ticks[-1]:
        x_axis = Axis.of_steps(first, last, 9)
    return [Plot("Loss", rates.x_title, 220, x_axis, y_axis, lines, marks)]


def range_plots(trace: Trace, losses: Floats, suggested: float | None) -> list[Plot]:
    """A plot of a range test's loss against the rate, with the suggested peak. Empty without points."""
    rates = highest_rates(trace).values
    usable = np.isfinite(plottable(losses)) & (rates > 0)
    if usable.sum() < 2:
        return []
    rates, losses = rates[usable], losses[usable]
    average, _ = smooth_by_rate(rates, losses)
    low, high = losses.min(), losses.max()
    if low > 0:  # Neither the blow-up nor one easy batch must flatten the rest.
        low, high = max(low, average.min() / 3), min(high, 3 * average[0])
    lines = [DataLine(rates, losses, EACH_BATCH, "each batch"), DataLine(rates, average, AVERAGE, "smoothed")]
    marks = [] if suggested is None else [Mark(suggested, f"suggested: {suggested:.2g}")]
    axes = Axis.around([rates], 11, log=True), Axis.covering(low, high, 8, log=True)
    return [Plot("Loss against the learning rate", "learning rate", 260, *axes, lines, marks)]
