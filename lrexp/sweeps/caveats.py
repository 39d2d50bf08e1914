"""What makes a sweep's comparison unfair, and warnings that it may not compare like with like.

Each private check returns its warning, or nothing if it does not apply.
"""

from collections import defaultdict
from collections.abc import Sequence

from lrexp.store.program_record import ProgramRecord
from lrexp.store.run_folder import PROGRAM
from lrexp.store.source_changes import SourceChanges
from lrexp.sweeps.logged.arguments import differing_data
from lrexp.sweeps.ranking import Ranking
from lrexp.sweeps.settings import Setting
from lrexp.sweeps.sweep import JobRecord, Sweep, name_jobs

# The most items that one message lists
MAX_LISTED = 3
# The keys that decide what a score is measured on. A model brings its own tokenizer.
TASK_KEYS = [
    f"task.{key}"
    for key in ("_target_", "path", "model", "data", "val_data", "text_column", "label_column", "max_length")
]


def unfair_comparisons(sweep: Sweep, ranked: Sequence[Setting]) -> dict[str, str]:
    """The reasons why none of these settings can be called the winner, by their warning's id."""
    jobs = [job for setting in ranked for job in setting.jobs if job.result.status == "done"]
    metric = sweep.metric.name
    found = {"different-tasks": _different_data(jobs, metric) or _different_stated_data(jobs, metric)}
    if len(ranked) > 1 and len({bool(job.spec.changed_at) for job in jobs}) > 1:
        found["changed-mid-run"] = _changed_mid_run(jobs)
    if _edited_files(sweep, only_used=True):
        found["changed-program"] = _changed_program(sweep)
    return {name: message for name, message in found.items() if message}


def ranking_caveats(sweep: Sweep, ranking: Ranking) -> dict[str, str]:
    """The message of each warning that applies, by the warning's id."""
    settings = ranking.settings
    ranked = [setting for setting in settings if setting.mean is not None]
    jobs = [job for setting in ranked for job in setting.jobs if job.result.status == "done"]
    found = {
        "incomplete": _incomplete(sweep, settings),
        "unreadable": _unreadable(sweep),
        "no-validation": _no_validation(sweep, jobs),
        "unequal-seeds": _unequal_seeds(sweep, ranking),
        "unequal-budget": _unequal_budget(jobs),
        "different-tasks": _different_tasks(jobs, sweep.metric.name),
        "changed-mid-run": _changed_mid_run(jobs) or _resumed_unrecorded(jobs),
        "changed-program": _changed_program(sweep) if jobs else None,
        "job-warning": _job_warnings(jobs),
    }
    return {name: message for name, message in found.items() if message}


def first_few(items: Sequence[str]) -> str:
    """The first `MAX_LISTED` items, and how many more there are: "a; b; c; and 2 more"."""
    more = [f"and {len(items) - MAX_LISTED} more"] if len(items) > MAX_LISTED else []
    return "; ".join([*items[:MAX_LISTED], *more])


def _job_names(jobs: Sequence[JobRecord]) -> str:
    """As in "jobs 0-5, 9". The jobs of joined sweeps are named by their folders."""
    if all(job.name.isdigit() for job in jobs):
        return name_jobs(int(job.name) for job in jobs)
    return first_few([job.name for job in jobs])


def _incomplete(sweep: Sweep, settings: Sequence[Setting]) -> str:
    """Some settings have a seed without a score, or some jobs were never started."""
    sentences = []
    if found := [f"{setting.label} ({setting.why_unranked})" for setting in settings if setting.unscored]:
        metric = sweep.metric.name
        sentences.append(
            f"Not ranked, because not every seed ended with a finite {metric}: {first_few(found)}."
        )
    if any(job.logged and job.result.status == "stopped" for each in settings for job in each.unscored):
        sentences.append("If runs were stopped early on purpose, add --rank-stopped.")
    # Of joined sweeps, one may have run what another did not.
    size = max((sweep_spec.size or 0 for sweep_spec in sweep.launches), default=0)
    if len(sweep.jobs) < size:
        sentences.append(f"Only {len(sweep.jobs)} of the {size} jobs were started.")
    if all(launch.is_unfinished_search for launch in sweep.launches) and sweep.is_search:
        sentences.append("The search did not run to its end.")
    return " ".join(sentences)


def _unreadable(sweep: Sweep) -> str | None:
    """Some of the paths that were named have no log that can be read."""
    names = [job.name for job in sweep.jobs if job.logged and job.log is None]
    return f"No log could be read in: {first_few(names)}. The report says why." if names else None


def _no_validation(sweep: Sweep, jobs: Sequence[JobRecord]) -> str | None:
    """Logs are ranked by their training loss, and have no validation loss or accuracy."""
    validated = any(job.result.metrics.keys() & {"val_loss", "val_accuracy"} for job in jobs)
    if validated or not jobs or not sweep.has_logs or sweep.metric.name != "train_loss":
        return None
    return "No validation metric was found, so this ranks the training loss, which cannot show overfitting."


def _unequal_seeds(sweep: Sweep, ranking: Ranking) -> str | None:
    """The settings have no seed in common, so the ranking cannot take out the luck of a seed."""
    if ranking.is_paired or (sweep.has_logs and "seed" not in sweep.keys):
        return None
    if sum(setting.mean is not None for setting in ranking.settings) < 2:
        return None
    return "The settings have no seed in common, so a seed's luck counts as noise. The same seeds show more."


def _unequal_budget(jobs: Sequence[JobRecord]) -> str | None:
    """The jobs differ in their number of steps or their batch size."""
    budgets: dict[str, set[object]] = {
        "length": {job.spec.total_steps for job in jobs},
        "batch size": {
            (x.spec.value("batch_size"), x.spec.value("accumulate")) for x in jobs if not x.logged
        },
    }
    if unequal := [name for name, values in budgets.items() if len(values) > 1]:
        return f"The jobs differ in {' and in '.join(unequal)}, so the winner may only have trained on more."
    return None


def _different_data(jobs: Sequence[JobRecord], metric: str) -> str | None:
    """The jobs of one seed were validated on different data, and not on one set of labelled rows."""
    by_seed = defaultdict(list)
    for job in jobs:
        if job.spec.val_checksum:
            by_seed[job.seed].append(job.spec)
    for specs in by_seed.values():
        # Another tokenizer or image size changes the inputs, but leaves the question the same.
        same_labels = all(spec.guessing and spec.guessing == specs[0].guessing for spec in specs)
        if len({spec.val_checksum for spec in specs}) > 1 and not same_labels:
            return (
                f"The jobs were validated on different data, so their {metric} cannot be compared. "
                "Give them the same validation data, or rank the jobs of each by naming only their folders."
            )
    return None


def _different_tasks(jobs: Sequence[JobRecord], metric: str) -> str | None:
    """The jobs differ in their task or their validation data."""
    if len({job.logged for job in jobs}) > 1:
        return (
            f"A log does not say what was trained, so its {metric} may not be comparable with lrexp's runs."
        )
    tasks = {repr([job.spec.value(key) for key in TASK_KEYS]) for job in jobs}
    # A seed may have data of its own, which all settings then share.
    data = {(job.spec.value("seed"), job.spec.val_checksum) for job in jobs if job.spec.val_checksum}
    if len(tasks) < 2 and len(data) == len(dict(data)):
        return None
    return f"The jobs differ in their task or its validation data, so their {metric} may not be comparable."


def _different_stated_data(jobs: Sequence[JobRecord], metric: str) -> str | None:
    """Logged runs state that their scores are of different data."""
    stated = [{**job.log.stated.arguments, **job.spec.config} for job in jobs if job.log]
    if (key := differing_data(stated, is_validated=metric != "train_loss")) is None:
        return None
    return (
        f"The runs state different data, in {key}, so their {metric} cannot be compared. Rank the runs of "
        "each by naming only their folders. If they share one validation set, name it as val_data in an "
        "args.yaml beside each log."
    )


def _changed_mid_run(jobs: Sequence[JobRecord]) -> str | None:
    """Some jobs were resumed with other settings than they started with."""
    changed = [job for job in jobs if job.spec.changed_at]
    if not changed:
        return None
    keys = dict.fromkeys(key for job in changed for key in job.spec.changed_at or ())
    unlike = ", unlike the others" if len(changed) < len(jobs) else ""
    warmup = (
        " A new length keeps the old warm-up's steps." if keys.keys() & {"steps", "tokens", "epochs"} else ""
    )
    return (
        f"Resuming changed {' and '.join(keys)} in mid-run, in {_job_names(changed)}. "
        f"Such jobs do not follow their settings from step 0{unlike}.{warmup} "
        "A sweep without resume= may name another winner."
    )


def _edited_files(sweep: Sweep, only_used: bool = False) -> dict[str, list[JobRecord]]:
    """Each file of a program that was edited during its sweep, with the jobs that ran then or later."""
    by_launch, found = defaultdict(list), defaultdict(list)
    for job in sorted(sweep.jobs, key=lambda job: job.spec.job or 0):
        # A job that has diverged counts against its setting, and an edit may be why it did.
        if job.result.status in ("done", "diverged") and job.folder.has(PROGRAM):
            by_launch[job.spec.launch].append(job)
    for those in by_launch.values():
        changes = SourceChanges([ProgramRecord.read(job.folder) for job in those])
        for job, record in zip(those, changes.records, strict=True):
            for name in changes.edited(record):
                if record.depends_on(name) or not only_used:
                    found[name].append(job)
    return found


def _changed_program(sweep: Sweep) -> str | None:
    """The program's code, configs or data were changed while the sweep ran."""
    if not (edited := _edited_files(sweep)):
        return None
    files = first_few([f"{name} (for {_job_names(later)})" for name, later in edited.items()])
    return (
        f"Files were changed during the sweep: {files}. If the program reads them, resume the sweep, which "
        "repeats the jobs that had other files than it has now. If it writes them, give each job its own."
    )


def _resumed_unrecorded(jobs: Sequence[JobRecord]) -> str | None:
    """Some jobs were resumed by a release that did not record what changed."""
    resumed = [job for job in jobs if job.spec.changed_at is None and job.folder.notes().resumed_at]
    if not resumed:
        return None
    return (
        f"An older lrexp resumed {_job_names(resumed)}, and did not record what changed then. If the length "
        "or the peak did, a sweep without resume= may name another winner."
    )


def _job_warnings(jobs: Sequence[JobRecord]) -> str:
    """The warnings that the jobs themselves gave."""
    warned = defaultdict(list)
    for job in jobs:
        for warning in job.spec.warnings:
            warned[warning].append(job)
        if job.faults:
            warned[f"{', '.join(job.faults)}."].append(job)
    lines = [f"In {_job_names(those)}: {warning}" for warning, those in warned.items()]
    more = [f"The report has {len(lines) - MAX_LISTED} more."] if len(lines) > MAX_LISTED else []
    return " ".join([*lines[:MAX_LISTED], *more])
