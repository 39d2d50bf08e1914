"""A sweep's `report.html`, which overlays its jobs."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lrexp.report import drawing
from lrexp.report.pages import write_page
from lrexp.report.wording import metric, ranking_table
from lrexp.runs.folder import REPORT, TRACE
from lrexp.sweeps.summary import Job, Sweep

# So many of the best jobs get a style and a name of their own. The rest are grey.
NAMED = 12


def write_sweep_report(sweep: Sweep, command: str) -> Path:
    ranked = sweep.ranked()
    with drawing.drawing():
        overlay = _overlay(sweep, [job for job in ranked if job.folder.has(TRACE)])
    best = ranked[0]
    return write_page(
        sweep.path / REPORT,
        "sweep.html",
        best=None if best.score is None else (_label(sweep, best), metric("val_loss", best.score)),
        table=ranking_table(sweep),
        overlay=overlay,
        jobs=[(_label(sweep, job), job) for job in sweep.jobs],
        command=command,
    )


def _label(sweep: Sweep, job: Job) -> str:
    setting = " ".join(f"{key}={value}" for key, value in sweep.setting(job).items())
    return f"job {job.origin.job}: {setting}" if setting else f"job {job.origin.job}"


def _overlay(sweep: Sweep, jobs: list[Job]) -> bytes | None:
    if not jobs:
        return None
    labels = [
        f"{job.origin.job}: {', '.join(sweep.setting(job).values())}".rstrip(": ") for job in jobs[:NAMED]
    ]
    labels += [f"{len(jobs) - NAMED} more"] if len(jobs) > NAMED else []
    trained = any(job.result.steps for job in jobs)
    legend = drawing.legend_size(labels)[1]
    height = legend + (7.4 if trained else 3.9)
    figure = Figure(figsize=(9, height))
    grid = figure.add_gridspec(
        1 + trained,
        1,
        left=0.095,
        right=0.975,
        bottom=0.5 / height,
        top=1 - (legend + 0.3) / height,
        hspace=0.25,
    )
    rate_axes = figure.add_subplot(grid[0])
    loss_axes = figure.add_subplot(grid[1]) if trained else None

    lines, peaks, first_losses = [], [], []
    for index, job in enumerate(jobs):
        table = job.folder.table()
        grey = {"color": "#cccccc", "linewidth": 0.7, "zorder": 1.5}
        look = drawing.style(index, min(len(jobs), NAMED)) if index < NAMED else grey
        rates = table.trace.rates[0]
        lines.append(drawing.draw(rate_axes, table.trace.steps, rates, **look))
        peaks.append(rates[np.isfinite(rates)].max(initial=0))
        if loss_axes is not None and np.isfinite(table.losses[0]):
            drawing.draw(loss_axes, table.trace.steps, drawing.smoothed(table.losses), **look)
            first_losses.append(table.losses[0])

    # Peaks that are decades apart need a logarithmic axis, and a decay to 0 must not stretch it.
    spread = min(peaks) > 0 and max(peaks) > 5 * min(peaks)
    drawing.label_axes(rate_axes, "Learning rate", log=spread)
    if spread:
        rate_axes.set_ylim(max(rate_axes.get_ylim()[0], min(peaks) / 1000), 2 * max(peaks))
    if loss_axes is not None:
        drawing.label_axes(loss_axes, "Training loss, moving average", log=min(first_losses, default=0) > 0)
        # Nor must a job that blows up flatten the others.
        if min(first_losses, default=0) > 0 and loss_axes.get_ylim()[1] > 10 * max(first_losses):
            loss_axes.set_ylim(min(loss_axes.dataLim.minposy, *first_losses) / 1.5, 10 * max(first_losses))
    drawing.add_legend(figure, lines[: len(labels)], labels)
    return drawing.as_png(figure)
