"""Writes the page of `lrexp check --report` and of `lrexp watch`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lrexp.analysis.check import Check, check
from lrexp.analysis.compare import compare
from lrexp.analysis.rules import Finding
from lrexp.errors import InputError
from lrexp.report import check_wording
from lrexp.report.charts import BAND, COLOURS, DASHES, DataLine, Mark, Plot, Style
from lrexp.report.loss_plots import loss_plots
from lrexp.report.pages import write_page
from lrexp.report.run_plots import close_up, rate_line, rate_plot
from lrexp.report.series import plottable
from lrexp.sweeps.logged.metrics import training_loss, validation_loss
from lrexp.trace import RateLog, Trace

# The points on either side of a finding in its close-up
CLOSE_UP_POINTS = 6
# A log of up to so many rows gets a dot for each.
MAX_DOTTED = 150
# The colour of the line that marks a finding
SEVERITY_COLOURS = {"error": COLOURS[0], "warning": COLOURS[0], "note": "#777777"}


def write_check_page(
    path: Path, name: str, found: Check, preview: Trace | None = None, summary: Sequence[str] = ()
) -> Path:
    """Writes the page to the file `path`, and returns that.

    Args:
        name: What the page calls the log.
        preview: The rates that a look ahead computed, which are drawn beside the used ones.
        summary: Further lines for the top of the page.
    """
    unfinished = preview if preview is not None and preview.steps[-1] > found.log.trace.steps[-1] else None
    return write_page(
        path,
        "check.html",
        name=name,
        file_name=Path(name).name or name,
        extent=check_wording.extent(found.log),
        rows=found.log.left_out and check_wording.rows(found.log),
        verdict=check_wording.verdict(found),
        summary=summary,
        schedule=check_wording.schedule(found),
        so_far=unfinished is not None,
        caveats=check_wording.caveats(found),
        command=check_wording.command(found if unfinished is None else _foreseen(found, unfinished)),
        plots=check_plots(found, preview),
        findings=[
            (each, check_wording.heading(each, found.log.unit), _close_up(found, each, preview))
            for each in found.findings
        ],
    )


def _foreseen(found: Check, preview: Trace) -> Check:
    """The check of the look ahead, which shows more of the schedule. `found` if the run has left it."""
    used = found.log
    log = RateLog.of(replace(preview, length=used.trace.length), used.source)
    ahead = check(replace(log, phases=used.phases, resumed_at=used.resumed_at), partial=True)
    try:
        return ahead if compare(ahead.log.trace, used.trace, partial=True) else found
    except InputError:  # A rate is not finite.
        return found


def check_plots(found: Check, preview: Trace | None = None) -> list[list[Plot]]:
    """Rows of plots: the rates with the fitted decay and a mark at each finding, and any losses below."""
    log = found.log
    lines = [DataLine(log.trace.steps, plottable(log.trace.rates[0]), BAND, log.columns[0])]
    if len(log.trace.steps) <= MAX_DOTTED:
        lines.append(DataLine(lines[0].x, lines[0].y, Style("#555555", "dot", width=0), markers="all"))
    if preview is not None:
        lines.append(rate_line(preview, Style(COLOURS[2], dashes=DASHES[2], width=2), "look ahead"))
    located = [each for each in found.findings if each.step is not None]
    rates = rate_plot([*lines, *_fitted_decay(found)], log.unit, list(map(_mark, located)))
    faults = [replace(_mark(each), label="") for each in located if each.severity != "note"]
    return [[rates], loss_plots(training_loss(log), validation_loss(log), rates, faults)]


def _fitted_decay(found: Check) -> list[DataLine]:
    """The line of the fitted decay, if there is one. It goes on past a fault, as the rate should have."""
    if found.fit is None or (decay := found.fit.segment.decay) is None:
        return []
    points, start = found.fit.segment.points, found.fit.decay_start
    start = points.steps[points.rel_rates.argmax()] if start is None else start
    end = points.last if found.fit.shape == "restarts" else found.log.trace.steps[-1]
    at = np.linspace(max(start, points.first), end, 300).round().astype(np.int64)
    fitted = plottable(decay.match.curve(at) * points.scale)
    return [DataLine(at, fitted, Style(COLOURS[1], dashes=DASHES[1]), f"fitted {decay.form} decay")]


def _close_up(found: Check, finding: Finding, preview: Trace | None) -> Plot | None:
    """A plot of the rates around a finding. None for a note, or a finding without a step."""
    if finding.step is None or finding.severity == "note":
        return None
    # Under a staircase, the stairs around it
    points = found.piecewise.first.points if found.piecewise else None
    stair = round(points.stair / points.interval) if points else 1
    style, trace = Style(COLOURS[1], "circle" if stair <= 1 else None), found.log.trace
    line = DataLine(trace.steps, plottable(trace.rates[0]), style)
    if preview is not None and finding.step > trace.steps[-1]:
        line = rate_line(preview, replace(style, colour=COLOURS[2]))
    title, mark = f"Close-up of {found.log.unit} {finding.step:,}", replace(_mark(finding), label="")
    return close_up(title, mark, [line], found.log.unit, reach=CLOSE_UP_POINTS * max(stair // 2, 1))


def _mark(finding: Finding) -> Mark:
    return Mark(
        finding.step or 0, finding.rule, SEVERITY_COLOURS[finding.severity], finding.severity == "note"
    )
