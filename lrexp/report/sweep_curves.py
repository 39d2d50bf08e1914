"""Charts of the rates and losses of a sweep's jobs, by step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lrexp.report.charts import Axis, Chart, DataLine, Plot, Style
from lrexp.report.printed_losses import printed_losses
from lrexp.report.series import finite_part, highest_rates, moving_average, validation_curve
from lrexp.sweeps.logged.metrics import training_loss, validation_loss
from lrexp.sweeps.sweep import JobRecord
from lrexp.trace import Series

RATE, TRAINING, VALIDATION = "Learning rate", "Training loss, moving average", "Validation loss"
# The colour of a family's best peak, where it is drawn behind another for comparison
GREY = Style("#b5b5b5")
# The share of a run in which a loss may lie above its axis
EARLY = 0.05


@dataclass(frozen=True)
class Curves:
    """What is drawn of one job."""

    # Its rates and its losses, as far as it has them, by the title of their chart
    series: dict[str, Series]
    # What their steps count
    unit: str

    @property
    def end(self) -> int:
        return int(max((each.steps[-1] for each in self.series.values()), default=0))


def read_curves(job: JobRecord) -> Curves:
    """The curves of a job that has a trace or a log."""
    if (log := job.log) is not None:
        trace = job.checked.log.trace if job.checked else None
        unit, training, validation = log.unit, training_loss(log), validation_loss(log)
    else:
        table, validation = job.folder.table(), validation_curve(job.folder.notes())
        trace, unit, training = table.trace, "step", Series(table.trace.steps, table.losses)
        if job.spec.program:
            training, validation = printed_losses(job.folder, table.trace)
    series = {} if trace is None else {RATE: highest_rates(trace)}
    if (training := finite_part(training)) is not None:
        series[TRAINING] = Series(training.steps, moving_average(training.values))
    if (validation := finite_part(validation)) is not None:
        series[VALIDATION] = validation
    return Curves(series, unit)


def overlaid(jobs: Sequence[tuple[Curves, Style]]) -> list[Chart]:
    """Charts of the rates and the losses, each with a line for every job. The first job is drawn on top."""
    curves = [each for each, _ in jobs]
    x_axis, unit = _step_axis(curves, 8)
    charts = []
    for title in _titles(curves):
        y_axis = _rate_axis(curves, 6) if title == RATE else _loss_axis(curves, title, 8)
        lines = [_line(each, title, style, unit) for each, style in reversed(jobs) if title in each.series]
        height = 150 if title == RATE else 230
        charts.append(Plot(title, unit, height, x_axis, y_axis, lines, most_points=800).chart())
    return charts


def side_by_side(curves: Sequence[Curves], best: Curves | None, style: Style) -> list[list[Chart]]:
    """Small charts for each job, with the losses of `best` in grey behind its own.

    All the jobs' losses share their axes.
    """
    x_axis, unit = _step_axis(curves, 5)
    loss_axes = {title: _loss_axis(curves, title, 6) for title in _titles(curves) if title != RATE}
    cards: list[list[Chart]] = []
    for each in curves:
        cards.append([])
        rate_axis = {RATE: _rate_axis([each], 3)} if RATE in each.series else {}
        for title, y_axis in (rate_axis | loss_axes).items():
            drawn = [(best, GREY)] if best is not None and best is not each and title != RATE else []
            drawn.append((each, Style(style.colour)))
            lines = [_line(job, title, own, unit) for job, own in drawn if title in job.series]
            height = 50 if title == RATE else 110
            cards[-1].append(Plot(title, unit, height, x_axis, y_axis, lines, most_points=200).chart())
    return cards


def _titles(curves: Sequence[Curves]) -> list[str]:
    """The charts that have something to show. A validation loss at the end alone is in the tables."""
    return [
        title
        for title, least in ((RATE, 1), (TRAINING, 1), (VALIDATION, 2))
        if any(title in each.series and len(each.series[title].steps) >= least for each in curves)
    ]


def _line(curves: Curves, title: str, style: Style, unit: str) -> DataLine:
    series = curves.series[title]
    scale = 1 if unit == curves.unit else 100 / max(curves.end, 1)
    return DataLine(np.multiply(series.steps, scale), series.values, style)


def _step_axis(curves: Sequence[Curves], most: int) -> tuple[Axis, str]:
    """The x-axis and its title. Steps and epochs share an axis only as a share of the run."""
    if len({each.unit for each in curves}) > 1:
        return Axis.covering(0, 100, most), "% of the run"
    return Axis.of_steps(0, max(each.end for each in curves), most), curves[0].unit


def _rate_axis(curves: Sequence[Curves], most: int) -> Axis:
    """From 0, or logarithmic if the peaks are far apart. A decay to 0 does not stretch that."""
    rates = [each.series[RATE].values for each in curves if RATE in each.series]
    peaks = [each[np.isfinite(each)].max(initial=0) for each in rates]
    if 0 < 12 * min(peaks) < max(peaks):
        return Axis.covering(min(peaks) / 10, max(peaks), most, log=True)
    return Axis.covering(min(each[np.isfinite(each)].min(initial=0) for each in rates), max(peaks), most)


def _loss_axis(curves: Sequence[Curves], title: str, most: int) -> Axis:
    """An axis that neither the first steps' high loss nor a job that diverges stretches."""
    losses = [each.series[title] for each in curves if title in each.series]
    low = min(each.values.min() for each in losses)
    high = max(each.values[each.steps >= EARLY * each.steps[-1]].max() for each in losses)
    # A first validation can come after the loss has blown up, so the training loss says where it started.
    first = [each.series.get(TRAINING, each.series[title]) for each in curves if title in each.series]
    usual = max(*(each.values[0] for each in first), min(np.median(each.values) for each in losses))
    high = min(high, 2 * usual) if usual > 0 else high
    return Axis.covering(max(low, high / 1e6) if low > 0 else low, high, most, log=True)
