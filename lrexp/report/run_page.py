"""Writes a run's `lr.png` and `report.html`."""

from pathlib import Path

import numpy as np

from lrexp.files import replacing
from lrexp.report.figures import as_png
from lrexp.report.loss_plots import loss_plots, range_plots
from lrexp.report.pages import write_page
from lrexp.report.preview import preview
from lrexp.report.printed_losses import printed_losses
from lrexp.report.run_plots import close_ups, comparison_plots, resume_marks
from lrexp.report.series import validation_curve
from lrexp.report.wording import folds_baselines, outcome, suggestion, task_name
from lrexp.store.run_folder import PLOT, REPORT, RunFolder
from lrexp.trace import Series

GAPS_TITLE = "Baseline minus this run, as a share of the peak"


def write_run_report(folder: RunFolder) -> Path:
    """Writes both into the run's folder, from the files there. Returns the path of the page."""
    spec, result, table = folder.spec(), folder.result(), folder.table()
    trace, baselines, notes = table.trace, folder.traced_baselines(), folder.notes()
    label, marks, folds = f"{spec.schedule} (this run)", resume_marks(notes.resumed_at), folds_baselines(spec)
    compared = comparison_plots(label, trace, baselines, GAPS_TITLE, marks)
    rates = comparison_plots(label, trace, [], GAPS_TITLE, marks) if folds else compared
    training = Series(trace.steps, table.losses) if np.isfinite(table.losses).any() else None
    curves = printed_losses(folder, trace) if spec.program else (training, validation_curve(notes))
    losses = loss_plots(*curves, rates[0][0], marks)
    by_rate = range_plots(trace, table.losses, result.extras.get("suggested_lr")) if spec.range_test else []
    with replacing(folder.path / PLOT, binary=True) as file:
        file.write(as_png(rates))
    return write_page(
        folder.path / REPORT,
        "run.html",
        spec=spec,
        task=task_name(spec),
        result=result,
        outcome=outcome(result, spec),
        notes=notes,
        preview=preview(spec, notes),
        suggestion=suggestion(result, notes),
        leading=[by_rate, losses if folds else [], *rates],
        folded=compared if folds else [],
        losses=[] if folds else losses,
        baselines=[(each, close_ups(trace, each, index)) for index, each in enumerate(baselines)],
    )
