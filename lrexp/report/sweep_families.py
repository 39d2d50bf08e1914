"""A sweep's families of settings as its page shows them, each with its own colour and marker."""

from dataclasses import dataclass
from typing import Any

from lrexp.report.charts import Style
from lrexp.store.run_folder import TRACE
from lrexp.sweeps.settings import Setting
from lrexp.sweeps.summary import as_text
from lrexp.sweeps.sweep import JobRecord, Sweep
from lrexp.sweeps.verdict import Verdict


@dataclass(frozen=True, eq=False)
class StyledFamily:
    """The settings that differ only in their peak."""

    # Such as "cosine, warmup=5%". Empty if the peak is the only swept key.
    name: str
    style: Style
    # The best first
    settings: list[Setting]

    @property
    def best(self) -> Setting:
        return self.settings[0]

    @property
    def by_peak(self) -> list[Setting]:
        return sorted(self.settings, key=lambda setting: setting.peak or 0)


def families_of(sweep: Sweep, verdict: Verdict) -> list[StyledFamily]:
    """The families, the best first. Each range test follows as a family of its own, without a score."""
    grouped: dict[str, list[Setting]] = {best.family: [best] for best in verdict.best_per_family}
    for setting in verdict.settings:
        if setting is not grouped[setting.family][0]:
            grouped[setting.family].append(setting)
    named = [(short_label(each[0].family_values), each) for each in grouped.values()]
    for job in sweep.jobs:
        if job.spec.range_test and job.folder.has(TRACE):
            named.append((short_label(sweep.values(job)) or f"job {job.name}", [Setting({}, [job], {}, [])]))
    return [StyledFamily(name, Style.numbered(index), each) for index, (name, each) in enumerate(named)]


def short_label(values: dict[str, Any]) -> str:
    """A setting's values in short, as in "cosine, lr=0.01". A config group's option needs no key."""
    groups = ("schedule", "task", "optimizer")
    ends = [key.rpartition(".")[2] for key in values]
    return ", ".join(
        as_text(value) if key in groups else f"{end if ends.count(end) == 1 else key}={as_text(value)}"
        for (key, value), end in zip(values.items(), ends, strict=True)
    )


def outcome(setting: Setting, verdict: Verdict) -> str:
    """How a setting did, as in "val_loss 0.08 over 3 seeds" or "1 diverged"."""
    if setting.mean is None:
        return "a range test" if setting.jobs[0].spec.range_test else setting.why_unranked
    seeds = f" over {len(setting.scores)} seeds" if len(setting.scores) > 1 else ""
    return f"{verdict.metric.name} {verdict.metric.show(setting.mean)}{seeds}"


def peak_label(setting: Setting) -> str:
    """Its peak, as in "lr=0.01". Empty if the peak is not swept."""
    return short_label({key: value for key, value in setting.values.items() if key == setting.peak_key})


def job_to_draw(setting: Setting) -> JobRecord | None:
    """The job whose curves stand for a setting: one that diverged, else the longest, else the first."""
    traced = (job for job in setting.jobs if (job.log if job.logged else job.folder.has(TRACE)))
    return max(traced, key=lambda job: (job.result.status == "diverged", job.result.steps), default=None)
