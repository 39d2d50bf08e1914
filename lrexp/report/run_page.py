"""A run's `lr.png` and `report.html`."""

from pathlib import Path

from lrexp.report.drawing import drawing, style
from lrexp.report.pages import write_page
from lrexp.report.run_plots import close_ups, loss_plot, rate_plot
from lrexp.report.wording import outcome
from lrexp.runs.files import replacing
from lrexp.runs.folder import PLOT, REPORT, RunFolder


def write_run_report(folder: RunFolder) -> Path:
    origin, result, table = folder.origin(), folder.result(), folder.table()
    baselines = folder.traced_baselines()
    with drawing():
        rates = rate_plot(origin.schedule, table.trace, baselines)
        details = [close_ups(table.trace, each, style(i, len(baselines))) for i, each in enumerate(baselines)]
        losses = loss_plot(table.trace, table.losses)
    with replacing(folder.path / PLOT, binary=True) as file:
        file.write(rates)
    return write_page(
        folder.path / REPORT,
        "run.html",
        origin=origin,
        result=result,
        outcome=outcome(result, origin.total_steps),
        rates=rates,
        losses=losses,
        baselines=list(zip(baselines, details, strict=True)),
    )
