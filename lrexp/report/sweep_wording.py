"""A sweep's verdict and tables as text, which the terminal and the page share."""

from datetime import datetime
from statistics import stdev

from lrexp.analysis.plural import pluralize
from lrexp.report.wording import task_name
from lrexp.store.run_folder import ORIGIN
from lrexp.sweeps.caveats import first_few
from lrexp.sweeps.metric import show_scores
from lrexp.sweeps.settings import Setting
from lrexp.sweeps.summary import as_text
from lrexp.sweeps.sweep import Sweep
from lrexp.sweeps.verdict import Verdict

# Rows of cells. The first row is the header.
Table = list[list[str]]


def headline(sweep: Sweep, verdict: Verdict) -> str:
    """The result in a sentence or two: the best setting, its score, and what is tied with it."""
    best, metric = verdict.best, verdict.metric
    if not verdict.settings:
        found = sorted(filter(None, (job.result.extras.get("suggested_lr") for job in sweep.jobs)))
        peaks = " to ".join(dict.fromkeys(f"{rate:.2g}" for rate in found[:1] + found[-1:]))
        return f"Range tests are not ranked. They suggest {f'a peak of {peaks}' if found else 'no peak'}."
    if not verdict.has_scores:
        return f"Nothing can be ranked: no setting has a {metric.name} for all of its seeds."
    if best is None:
        unlearnt = "no-learning" in verdict.warnings
        return f"No winner: {'nothing was learnt' if unlearnt else 'the jobs cannot be compared'}."
    seeds = f" over {len(best.scores)} seeds" if len(best.scores) > 1 else ""
    opening = f"Best: {best.label}, with {metric.name} {metric.show(best.mean)}{seeds}"
    is_measured = verdict.ranking.noise is not None
    if (
        is_measured
        and not verdict.tied
        and not has_families(verdict)
        and verdict.settings[1].mean is not None
    ):
        others = "ranked setting" if any(each.unscored for each in verdict.settings) else "setting"
        return f"{opening}, ahead of every other {others} by more than the noise.{_against_current(verdict)}"
    rivals = [each for each in verdict.best_per_family[1:] if each.mean is not None]
    # Several families are each named at their best peak, and the winner's own peaks by their range.
    lowest, highest = verdict.good_peaks.get(best.family, (0, 0)) if has_families(verdict) else (0, 0)
    tied = [each for each in verdict.tied if each in rivals]
    tied = tied if tied or lowest < highest else verdict.tied
    behind = [each.family for each in rivals if each not in tied and has_families(verdict)]
    trailing = "Behind by more than the noise" if is_measured else "Behind, perhaps by chance"
    sentences = [
        f"{opening}.",
        lowest < highest and f"Peaks from {lowest:g} to {highest:g} are about as good.",
        tied and f"Tied with it: {first_few([setting.label for setting in tied])}.",
        tied and is_measured and len(best.scores) == 2 and "Two seeds tie even large gaps: add a third.",
        behind and f"{trailing}: {first_few(behind)}.",
    ]
    return " ".join(each for each in sentences if isinstance(each, str)) + _against_current(verdict)


def _against_current(verdict: Verdict) -> str:
    if verdict.current is None:
        return ""
    if verdict.current is verdict.best:
        return " That is the program as it is."
    if verdict.beats_current is None:
        return " Whether it beats the program as it is by more than the noise is unknown."
    verb = "beats" if verdict.beats_current else "does not beat"
    return f" It {verb} the program as it is by more than the noise."


def origin(sweep: Sweep) -> str:
    """What a sweep trained and when, as in "task=digits, started 2026-03-01 14:05"."""
    tasks = list(dict.fromkeys(task_name(job.spec) for job in sweep.jobs if not job.logged))
    if logs := sum(job.logged and job.result.status != "unreadable" for job in sweep.jobs):
        tasks.append(f"{pluralize(logs, 'run')} of other trainers")
    dates = [launch.started for launch in sweep.launches if launch.started]
    if len(dates) == len(sweep.launches) and not sweep.has_logs:
        return f"{first_few(tasks)}, started {_span(dates)}"
    paths = (job.folder.path if job.logged else job.folder.path / ORIGIN for job in sweep.jobs)
    dates = [f"{datetime.fromtimestamp(path.stat().st_mtime):%Y-%m-%d}" for path in paths if path.exists()]
    return first_few(tasks) + (f", from files of {_span(dates)}" if dates else "")


def _span(dates: list[str]) -> str:
    return " to ".join(dict.fromkeys([min(dates), max(dates)]))


def replaced(sweep: Sweep) -> list[str]:
    """What the jobs replaced of the user's set-up, in sentences."""
    sentences = [sentence for job in sweep.jobs for sentence in job.spec.replaced]
    schedules = (job.spec.choices.get("schedule") for job in sweep.jobs if job.spec.program)
    if names := [name for name in dict.fromkeys(schedules) if name not in (None, "own")]:
        sentences.append(f"schedule={','.join(map(str, names))} sets the rates in place of the program.")
    return list(dict.fromkeys(sentences))


def has_families(verdict: Verdict) -> bool:
    """True if several families are ranked, and some of them at several peaks."""
    return verdict.has_scores and 1 < len(verdict.best_per_family) < len(verdict.settings)


def has_seeds(verdict: Verdict) -> bool:
    """True if settings are ranked, and some of them by several jobs."""
    return verdict.has_scores and any(len(setting.jobs) > 1 for setting in verdict.settings)


def families_table(verdict: Verdict) -> Table:
    """A row for each family's best setting, with its good peaks and its number of jobs."""
    header, *rows = settings_table(verdict, verdict.best_per_family)
    header[-1:-1] = ["good peaks", "jobs"]
    for row, best in zip(rows, verdict.best_per_family, strict=True):
        peaks = dict.fromkeys(f"{peak:g}" for peak in verdict.good_peaks.get(best.family, ()))
        jobs = sum(len(each.jobs) for each in verdict.ranking.families[best.family])
        row[-1:-1] = [" to ".join(peaks) or "-", str(jobs)]
    return [header, *rows]


def settings_table(verdict: Verdict, settings: list[Setting]) -> Table:
    """A row for each of these ranked settings, with its mean and standard deviation over seeds."""
    rows = [["rank", *settings[0].values, verdict.metric.name, "spread", "seeds", ""]]
    for rank, setting in enumerate(settings, start=1):
        scores, show = list(setting.scores.values()), verdict.metric.show
        spread = f"± {show(stdev(scores))}" if setting.mean is not None and len(scores) > 1 else "-"
        cells = [show(setting.mean), spread, str(len(scores)), _remarks(verdict, setting)]
        rows.append(
            ["-" if setting.mean is None else str(rank), *map(as_text, setting.values.values()), *cells]
        )
    return rows


def _remarks(verdict: Verdict, setting: Setting) -> str:
    """A setting's last cell: whether it is best, tied or unranked, and whether it is at the grid's edge."""
    edge = verdict.edge(setting) if setting in verdict.best_per_family else None
    parts = [
        "best" if setting is verdict.best else "tied" if setting in verdict.tied else "",
        "as it is" if setting is verdict.current else "",
        setting.why_unranked if setting.mean is None else "",
        f"its {edge} peak" if edge else "",
    ]
    return ", ".join(filter(None, parts))


def jobs_table(sweep: Sweep) -> Table:
    """A row for each job, the best first, with its status and its metrics."""
    measured = (name for job in sweep.jobs for name, value in job.result.metrics.items() if value is not None)
    names = sorted(dict.fromkeys([sweep.metric.name, *measured]), key=lambda name: name == "train_loss")
    if sweep.has_logs or sweep.program:
        names = _main_metrics(sweep)
    extras = list(dict.fromkeys(name for job in sweep.jobs for name in job.result.extras))
    rows = [["rank", "job", *sweep.keys, "status", *names, *extras, *["findings"] * sweep.has_logs]]
    jobs = sweep.ranked()
    columns = [show_scores(name, (job.result for job in jobs)) for name in (*names, *extras)]
    for rank, (job, *scores) in enumerate(zip(jobs, *columns, strict=True), start=1):
        place = "-" if sweep.score(job) is None else str(rank)
        values = ("-" if x is None and job.logged else as_text(x) for x in sweep.values(job).values())
        findings = [", ".join(job.faults)] * sweep.has_logs
        rows.append([place, job.name, *values, job.result.status, *scores, *findings])
    return rows


def _main_metrics(sweep: Sweep) -> list[str]:
    """The metric that ranks, and the usual three unless they are empty or repeat it. Logs have dozens."""
    columns = {
        name: [job.result.metrics.get(name) for job in sweep.jobs]
        for name in (sweep.metric.name, "val_loss", "val_accuracy", "train_loss")
    }
    ranking = columns.pop(sweep.metric.name)
    return [
        sweep.metric.name,
        *(name for name, column in columns.items() if any(column) and column != ranking),
    ]
