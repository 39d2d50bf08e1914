"""Makes one `Sweep` of logged runs, and of any runs and sweeps of lrexp's own that are named with them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lrexp.analysis.check import Check
from lrexp.readers.metrics import MetricLog
from lrexp.store.commands import shown_path
from lrexp.store.records import JobSpec, Result, Status
from lrexp.store.run_folder import RunFolder
from lrexp.sweeps.logged import metrics
from lrexp.sweeps.logged.arguments import Values
from lrexp.sweeps.logged.finding import LoggedRun
from lrexp.sweeps.logged.keys import Keys, find_keys
from lrexp.sweeps.logged.rates import MAX_MISSING, group_by_rates, row_interval
from lrexp.sweeps.metric import Metric
from lrexp.sweeps.sweep import JobRecord, Sweep, read_sweeps

# The key that keeps lrexp's own runs apart from others with the same schedule and peak
TRAINER = "trained_by"


def join_runs(
    own: Sequence[Path],
    runs: Sequence[LoggedRun],
    metric: str | None = None,
    mode: str | None = None,
    rank_stopped: bool = False,
) -> Sweep:
    """A sweep with a job for each logged run, and those of lrexp's `own` folders.

    With `rank_stopped`, a logged run that ended before its schedule did counts as done.
    """
    checks = [run.checked for run in runs if run.checked]
    ours = read_sweeps(own)
    groups = group_by_rates(checks)
    stopped = {id(run) for group in groups for run in group.stopped}
    keys = find_keys(runs, groups, with_fit=bool(own))
    lengths = _lengths(checks, stopped)
    ended_early = {run for run in runs if id(run.checked) in stopped} | _cut_short_without_rates(runs, keys)
    logs = [run.log for run in runs if run.log]
    jobs = [
        _job(
            run,
            keys.values[run],
            _result(run, metric, run in ended_early and not rank_stopped, logs),
            lengths,
        )
        for run in runs
    ]
    names = keys.names
    if own and logs:
        jobs = [_with_trainer(job, "lrexp") for job in ours.jobs] + [_with_trainer(x, "other") for x in jobs]
        names = sorted(dict.fromkeys([*names, *ours.keys, TRAINER]), key=lambda key: key == "seed")
    elif own:
        jobs, names = [*ours.jobs, *jobs], ours.keys

    scores = [job.result.metrics for job in jobs]
    known = {name for each in (*scores, *(log.metrics for log in logs)) for name in each}
    finite = [{name for name, score in each.items() if score is not None} for each in scores]
    name = metric or (metrics.default_metric(logs, finite) if logs else ours.metric.name)
    if own and name == ours.metric.name and mode is None:
        chosen = ours.metric
    else:
        # Logs without any loss still get their rows and findings.
        chosen = metrics.metric_named(name, mode, known if metric else {name})
    jobs = _with_first_scores(jobs, chosen)
    return Sweep(jobs, names, chosen.on_scale_of(job.result for job in jobs), ours.launches, keys.peak)


def _lengths(runs: Sequence[Check], stopped: set[int]) -> dict[int, int]:
    """The steps that each run made, by its `id`. Logs that end within a row of each other agree."""
    lengths: dict[int, int] = {}
    for run in sorted(runs, key=lambda run: (run.log.trace.length is None, -run.log.done)):
        stated = None if id(run) in stopped else run.log.trace.length
        near = (each for each in lengths.values() if abs(each - run.log.done) < row_interval(run))
        lengths[id(run)] = stated or next(near, run.log.done)
    return lengths


def _cut_short_without_rates(runs: Sequence[LoggedRun], keys: Keys) -> set[LoggedRun]:
    """The runs without rates that ended before their stated length, or before another seed of theirs."""
    logs = {run: run.log for run in runs if isinstance(run.log, MetricLog)}
    setting = {
        run: [log.unit, *(keys.values[run].get(x) for x in keys.names if x != "seed")]
        for run, log in logs.items()
    }
    found = set()
    for run, log in logs.items():
        length = log.length or max(
            other.done for each, other in logs.items() if setting[each] == setting[run]
        )
        if log.done < length * (1 - MAX_MISSING):
            found.add(run)
    return found


def _result(run: LoggedRun, metric: str | None, stopped: bool, logs: Sequence[metrics.Log]) -> Result:
    if run.log is None:
        return Result("unreadable" if run.overrides is None else "failed", error=run.error)
    status: Status = "diverged" if metrics.has_diverged(run.log) else "stopped" if stopped else "done"
    return Result(status, run.log.done, metrics.final_scores(run.log, metric, logs))


def _job(run: LoggedRun, values: Values, result: Result, lengths: dict[int, int]) -> JobRecord:
    length = (
        (run.log.length or run.log.done) if isinstance(run.log, MetricLog) else lengths.get(id(run.checked))
    )
    spec = JobSpec([], [], {}, values, launch="", total_steps=length, changed_at={})
    return JobRecord(run.name, RunFolder(run.path), spec, result, [], True, run.log, run.checked)


def _with_first_scores(jobs: Sequence[JobRecord], metric: Metric) -> list[JobRecord]:
    """The jobs, where the worst first value of any log stands for the score of the untrained model."""
    firsts = [metrics.first_scores(job.log, metric.name) for job in jobs if job.log]
    if len(firsts) < 2 or not all(firsts):
        return list(jobs)
    worst = {
        name: (min if name == metric.name and metric.maximise else max)(x[name] for x in firsts if name in x)
        for name in {name for each in firsts for name in each}
    }
    return [replace(job, spec=replace(job.spec, untrained=worst)) if job.log else job for job in jobs]


def _with_trainer(job: JobRecord, trainer: str) -> JobRecord:
    """The job under its folder's name, with a value for `TRAINER` unless it is no run."""
    if job.result.status == "unreadable":
        return job
    spec = replace(job.spec, config={TRAINER: trainer, **job.spec.config})
    return replace(job, name=str(shown_path(job.folder.path)), spec=spec)
