"""Writes the page of `lrexp diff --report`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lrexp.analysis.compare import Comparison, compare
from lrexp.analysis.plural import pluralize
from lrexp.report.charts import Plot
from lrexp.report.check_wording import extent
from lrexp.report.pages import write_page
from lrexp.report.run_plots import comparison_plots
from lrexp.store.records import Baseline
from lrexp.trace import RateLog, Trace, shared_rows

# The most parameter groups that are drawn
MAX_GROUPS = 4


def write_diff_page(
    path: Path, names: Sequence[str], first: RateLog, second: RateLog, comparison: Comparison
) -> Path:
    """Writes the page to the file `path`, and returns that. `names` are what it calls the two logs."""
    return write_page(
        path,
        "diff.html",
        sources=[
            (label, name, extent(log, groups=False), log.notes)
            for label, name, log in zip("AB", names, (first, second), strict=True)
        ],
        comparison=comparison,
        unit=first.unit,
        shared=pluralize(len(shared_rows(first.trace.steps, second.trace.steps)[0]), first.unit),
        groups=(len(first.columns), len(second.columns)),
        plots=_group_plots(first, second),
    )


def _group_plots(first: RateLog, second: RateLog) -> list[tuple[str, list[list[Plot]]]]:
    """Plots of the highest parameter group and of the others that differ, each with the group's name."""
    plots: list[tuple[str, list[list[Plot]]]] = []
    groups = enumerate(zip(first.columns, second.columns, strict=False))
    for group, columns in sorted(groups, key=lambda each: each[0] != first.highest_group):
        trace, other = _one_group(first.trace, group), _one_group(second.trace, group)
        comparison = compare(trace, other, partial=True)
        if len(plots) < MAX_GROUPS and (not plots or not comparison.match):
            second_line = Baseline("B", other, comparison=comparison)
            rows = comparison_plots(
                "A", trace, [second_line], "B minus A, as a share of A's peak", unit=first.unit
            )
            plots.append((" and ".join(dict.fromkeys(columns)), rows))
    return plots


def _one_group(trace: Trace, group: int) -> Trace:
    """One group's rates, without the run's length: a close-up can show only a difference of rates."""
    rounding = None if trace.rounding is None else trace.rounding[[group]]
    return replace(trace, rates=trace.rates[[group]], rounding=rounding, length=None)
