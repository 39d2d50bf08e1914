"""Starts the search of `lr=auto` from Hydra's config."""

from collections.abc import Callable, Sequence
from pathlib import Path

from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from lrexp.config.overrides import grid
from lrexp.curves import values
from lrexp.curves.registry import SCHEDULES
from lrexp.execution import terminal
from lrexp.launch.auto_lr import RANGE_TESTS, range_test_error
from lrexp.store.commands import key_of
from lrexp.store.sweep_folder import LaunchSpec
from lrexp.sweeps import rounds
from lrexp.training.config import MAX_SEED, RunConfig

# Runs a job for each list of overrides, numbered from the second argument
RunJobs = Callable[[list[list[str]], int], None]


def run_search(context: HydraContext, config: DictConfig, overrides: Sequence[str], run: RunJobs) -> None:
    """Runs rounds until no family asks for a job, or a job does not run to its end."""
    path, started = Path(config.hydra.sweep.dir).absolute(), 0

    def run_round(jobs: list[list[str]]) -> None:
        nonlocal started
        run(jobs, started)
        started += len(jobs)

    starts = _starts(context, config, overrides, LaunchSpec.read(path))
    rounds.run_search(path, starts, run_round, launcher_slots(config.hydra.launcher), terminal.note)


def launcher_slots(launcher: DictConfig) -> int:
    """How many jobs one of Hydra's launchers runs at once."""
    if "n_jobs" in launcher:
        from joblib import effective_n_jobs

        return int(effective_n_jobs(launcher.n_jobs))
    return max(int(launcher.get("array_parallelism") or 1), 1)


def _starts(
    context: HydraContext, config: DictConfig, overrides: Sequence[str], spec: LaunchSpec
) -> list[rounds.Start]:
    """The families of the grid. Each starts around the `lr` that its config has."""
    shared = [each for each in overrides if key_of(each) not in ("lr", "trials")]
    shared = [each for each in shared if not (spec.seeds and key_of(each) == "seed")]
    starts = []
    for own in dict.fromkeys(map(tuple, grid(shared))):
        cfg = context.config_loader.load_sweep_config(config, list(own))
        if OmegaConf.select(cfg, "schedule._target_") in (SCHEDULES[name].target for name in RANGE_TESTS):
            raise range_test_error(spec.flags, spec.overrides, [])
        start = values.positive("lr", OmegaConf.select(cfg, "lr", default=RunConfig.lr))
        first_seed = OmegaConf.select(cfg, "seed", default=0)
        seeds = spec.seeds or range(first_seed, max(first_seed, MAX_SEED) + 1)
        floor = values.non_negative("schedule.min_lr", OmegaConf.select(cfg, "schedule.min_lr") or 0)
        starts.append(rounds.Start([each for each in own if key_of(each) != "seed"], start, seeds, floor))
    return starts
