"""Writes a sweep's `report.html`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lrexp.report import check_wording
from lrexp.report.charts import COLOURS, Chart, Style
from lrexp.report.pages import render, write_page
from lrexp.report.sweep_curves import Curves, overlaid, read_curves, side_by_side
from lrexp.report.sweep_families import StyledFamily, families_of, job_to_draw, outcome, peak_label
from lrexp.report.sweep_plots import peak_chart
from lrexp.report.sweep_wording import (
    families_table,
    has_families,
    has_seeds,
    headline,
    jobs_table,
    origin,
    replaced,
    settings_table,
)
from lrexp.report.winner import ways_to_use
from lrexp.store.commands import shown_path
from lrexp.store.run_folder import REPORT
from lrexp.sweeps.settings import Setting, as_overrides
from lrexp.sweeps.sweep import JobRecord, Sweep
from lrexp.sweeps.verdict import Verdict

# The most settings whose curves are drawn
MAX_DRAWN = 64


@dataclass(frozen=True)
class Figure:
    """Charts under one legend, of as many families as there are colours."""

    # The ranks of its first and last family
    first: int
    last: int
    # Each family's style, its name, and how its best peak did
    legend: list[tuple[Style, str, str]]
    charts: list[Chart]


@dataclass(frozen=True)
class Card:
    """The small charts of one of a family's peaks."""

    setting: Setting
    peak: str
    outcome: str
    charts: list[Chart]


def write_sweep_report(sweep: Sweep, verdict: Verdict, path: Path) -> Path:
    """Writes the page into the folder `path`, and returns the page's path."""
    families = families_of(sweep, verdict)
    styles = {id(job): each.style for each in families for setting in each.settings for job in setting.jobs}
    # Every family's best peak comes before any family's second best.
    order = sorted(
        ((n, each) for f in families for n, each in enumerate(f.settings)), key=lambda pair: pair[0]
    )
    traced = [(setting, job) for _, setting in order if (job := job_to_draw(setting))]
    curves = {setting: read_curves(job) for setting, job in traced[:MAX_DRAWN]}

    by_peak, by_step = [], []
    for start in range(0, len(families), len(COLOURS)):
        group = families[start : start + len(COLOURS)]
        ranks = (start + 1, start + len(group))
        if chart := peak_chart(group, verdict):
            ranked = [each for each in group if not each.best.jobs[0].spec.range_test]
            by_peak.append(Figure(*ranks, _legend(ranked, verdict), [chart]))
        if drawn := [each for each in group if each.best in curves]:
            charts = overlaid([(curves[each.best], each.style) for each in drawn])
            by_step += [Figure(*ranks, _legend(drawn, verdict), charts)] if charts else []

    return write_page(
        path / REPORT,
        "sweep.html",
        origin=origin(sweep),
        replaced=replaced(sweep),
        is_adjusted=verdict.ranking.is_adjusted,
        headline=headline(sweep, verdict),
        warnings=verdict.warnings.values(),
        more_trials=verdict.more_trials,
        next_sweep=verdict.next_sweep,
        ways_to_use=ways_to_use(verdict, path),
        by_peak=by_peak,
        by_step=by_step,
        every_peak=[(each, cards) for each in families if (cards := _cards(each, curves, verdict))],
        not_drawn=len(traced) - len(curves),
        best_per_family=has_families(verdict) and families_table(verdict),
        family_styles=[styles[id(each.jobs[0])] for each in verdict.best_per_family],
        settings=has_seeds(verdict) and settings_table(verdict, verdict.settings),
        setting_styles=[styles[id(each.jobs[0])] for each in verdict.settings],
        ranking=jobs_table(sweep),
        job_styles=[styles.get(id(job)) for job in sweep.ranked()],
        jobs=[(_label(sweep, job), job) for job in sweep.jobs],
        check_wording=check_wording,
        commands=sweep.commands,
    )


def notebook_html(sweep: Sweep, verdict: Verdict, path: Path) -> str:
    """The verdict, the first plot and the best settings of the sweep in the folder `path`."""
    families = families_of(sweep, verdict)[: len(COLOURS)]
    return render(
        "sweep_inline.html",
        headline=headline(sweep, verdict),
        warnings=verdict.warnings.values(),
        legend=_legend(families, verdict),
        chart=peak_chart(families, verdict),
        table=families_table(verdict) if has_families(verdict) else settings_table(verdict, verdict.settings),
        page=shown_path(path / REPORT),
    )


def _legend(families: Sequence[StyledFamily], verdict: Verdict) -> list[tuple[Style, str, str]]:
    return [
        (each.style, each.name, ": ".join(filter(None, [peak_label(each.best), outcome(each.best, verdict)])))
        for each in families
    ]


def _cards(family: StyledFamily, curves: Mapping[Setting, Curves], verdict: Verdict) -> list[Card]:
    """A card for each of the family's peaks, the lowest first. Empty if only its best one is drawn."""
    drawn = [setting for setting in family.by_peak if setting in curves]
    if drawn in ([], [family.best]):
        return []
    best = None if family.best.mean is None else curves.get(family.best)
    charts = side_by_side([curves[setting] for setting in drawn], best, family.style)
    return [
        Card(setting, peak_label(setting), outcome(setting, verdict), each)
        for setting, each in zip(drawn, charts, strict=True)
    ]


def _label(sweep: Sweep, job: JobRecord) -> str:
    """A job's name with its swept values, as in "job 3: lr=0.01 seed=1"."""
    name = job.name if job.logged else f"job {job.name}"
    has_values = sweep.keys and job.result.status != "unreadable"
    return f"{name}: {as_overrides(sweep.values(job))}" if has_values else name
