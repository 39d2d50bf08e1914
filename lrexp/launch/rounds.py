"""Runs the search of `lr=auto`: each round's jobs go to the launcher, and their results decide the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from lrexp.config.overrides import grid
from lrexp.curves import values
from lrexp.curves.registry import SCHEDULES
from lrexp.execution import terminal
from lrexp.launch.auto_lr import RANGE_TESTS, range_test_error
from lrexp.store.commands import key_of, printable
from lrexp.store.sweep_folder import LaunchSpec
from lrexp.sweeps.metric import Metric
from lrexp.sweeps.search import PeakSearch, Trial
from lrexp.sweeps.settings import ranked_settings
from lrexp.sweeps.standings import Standings
from lrexp.sweeps.sweep import name_jobs, read_sweeps
from lrexp.training.config import MAX_SEED, RunConfig

# Runs a job for each list of overrides, numbered from the second argument
RunJobs = Callable[[list[list[str]], int], None]


@dataclass
class Family:
    """One combination of the swept keys other than `lr` and `seed`, and the state of its search."""

    overrides: list[str]
    # Those that are swept, as the start of its lines in the terminal
    label: str
    search: PeakSearch
    # Its jobs in the next round
    trials: list[Trial]
    first_job: int = 0


def run_search(context: HydraContext, config: DictConfig, overrides: Sequence[str], run: RunJobs) -> None:
    """Runs rounds until no family asks for a job, or a job does not run to its end."""
    path = Path(config.hydra.sweep.dir).absolute()
    spec = LaunchSpec.read(path)
    families, started = _families(context, config, overrides, spec), 0
    for number in count(1):
        jobs: list[list[str]] = []
        for family in families:
            family.first_job = len(jobs) if number == 1 else family.first_job
            jobs += [[*family.overrides, f"lr={each.peak}", f"seed={each.seed}"] for each in family.trials]
        if not jobs:
            replace(spec, size=started).write(path)
            return
        terminal.note(f"Round {number}: {name_jobs(range(started, started + len(jobs)))}")
        for family in families:
            if family.trials:
                terminal.note(f"  {family.label}{_in_words(family.trials)}")
        run(jobs, started)
        started += len(jobs)
        if not _plan_round(families, path, started):
            return


def _families(
    context: HydraContext, config: DictConfig, overrides: Sequence[str], spec: LaunchSpec
) -> list[Family]:
    """The families of the grid, each with its first jobs: around the `lr` that its config has."""
    assert spec.trials is not None
    shared = [each for each in overrides if key_of(each) not in ("lr", "trials")]
    shared = [each for each in shared if not (spec.seeds and key_of(each) == "seed")]
    families = []
    for own in dict.fromkeys(map(tuple, grid(shared))):
        cfg = context.config_loader.load_sweep_config(config, list(own))
        if OmegaConf.select(cfg, "schedule._target_") in (SCHEDULES[name].target for name in RANGE_TESTS):
            raise range_test_error(spec.flags, spec.overrides, [])
        start = values.positive("lr", OmegaConf.select(cfg, "lr", default=RunConfig.lr))
        first_seed = OmegaConf.select(cfg, "seed", default=0)
        seeds = spec.seeds or range(first_seed, max(first_seed, MAX_SEED) + 1)
        floor = values.non_negative("schedule.min_lr", OmegaConf.select(cfg, "schedule.min_lr") or 0)
        search = PeakSearch(start, seeds, spec.trials, floor)
        kept = [each for each in own if key_of(each) != "seed"]
        label = printable(" ".join(each for each in kept if key_of(each) in spec.swept))
        families.append(Family(kept, label and f"{label}: ", search, search.first_trials()))
    return families


def _plan_round(families: Sequence[Family], path: Path, started: int) -> bool:
    """Gives each family its next jobs, and prints its best so far. False if the search has to pause."""
    sweep = read_sweeps([path])
    if len(sweep.jobs) < started or any(job.result.status in ("stopped", "dry_run") for job in sweep.jobs):
        return False
    standings = Standings(ranked_settings(sweep), sweep.metric)
    names = {job.spec.job: setting.family for setting in standings.ranked for job in setting.jobs}
    for family in families:
        name, has_run = names[family.first_job], bool(family.trials)
        family.trials = family.search.next_trials(name, standings, sweep.metric)
        if has_run:
            terminal.note(f"  {family.label}{_progress(family, name, standings, sweep.metric)}")
    return True


def _in_words(trials: Sequence[Trial]) -> str:
    """A family's jobs in one round, as in "lr=0.01,0.05, to narrow the peak"."""
    if trials[0].stage == "seeds":
        return ", ".join(f"lr={each.peak:g} with seed {each.seed}" for each in trials)
    return f"lr={','.join(f'{each.peak:g}' for each in trials)}, to {trials[0].stage} the peak"


def _progress(family: Family, name: str, standings: Standings, metric: Metric) -> str:
    best = standings.families[name][0]
    if best.mean is None:
        return f"no job has a {metric.name} so far"
    behind = ", clearly behind" if not family.trials and standings.is_behind(name) else ""
    return f"best so far lr={best.peak:g}, with {metric.name} {metric.show(best.mean)}{behind}"
