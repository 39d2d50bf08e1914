"""How the result of `lrexp.check`, a trace and a comparison show themselves in a notebook."""

from dataclasses import dataclass

from lrexp.analysis.check import Check
from lrexp.analysis.compare import Comparison
from lrexp.report import check_wording
from lrexp.report.check_page import check_plots
from lrexp.report.pages import render
from lrexp.report.run_plots import comparison_plots, traces_plot
from lrexp.store.records import Baseline
from lrexp.trace import Trace


@dataclass(frozen=True, repr=False, eq=False)
class CheckResult(Check):
    """What `lrexp.check` returns. It is true only if there is no warning or error, so it can be asserted.

    Attributes:
        fit: The schedule's `shape`, `peak`, `warmup`, `total` and `floor`. None if no shape fits.
        findings: Each has a `rule`, a `severity`, a `step` and a `message`. The most severe come first.
    """

    def __bool__(self) -> bool:
        return self.clean and not self.undecided

    def __repr__(self) -> str:
        faults = (check_wording.heading(x, self.log.unit) for x in self.findings if x.severity != "note")
        return f"<Check: {check_wording.schedule(self)} {'; '.join(faults) or check_wording.verdict(self)}>"

    def _repr_html_(self) -> str:
        return render(
            "notebook.html",
            title=check_wording.verdict(self),
            lines=[f"Schedule: {check_wording.schedule(self)}", *check_wording.caveats(self)],
            items=[(check_wording.heading(each, self.log.unit), each.message) for each in self.findings],
            rows=check_plots(self),
        )


def trace_html(trace: Trace) -> str:
    """A trace's plot, under a line on what it holds."""
    rows = [[traces_plot([("", trace)])]] if len(trace.steps) else []
    return render("notebook.html", title=repr(trace).strip("<>"), lines=[], items=[], rows=rows)


def comparison_html(comparison: Comparison) -> str:
    """A comparison's causes, with a plot of the two traces if it has them."""
    rows = []
    if comparison.traces is not None:
        first, second = comparison.traces
        other = Baseline("the other", second, comparison=comparison)
        rows = comparison_plots(
            "this run", first, [other], "The other minus this run, as a share of the peak"
        )
    differ = f"The traces differ from step {comparison.first_difference or 0:,} on."
    title = comparison.error or ("The traces match." if comparison.match else differ)
    items = [(cause.id, cause.message) for cause in comparison.causes]
    return render("notebook.html", title=title, lines=[], items=items, rows=rows)
