"""lrexp's Hydra sweeper: hands the launcher a grid of jobs, or the rounds of the search of `lr=auto`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig, OmegaConf

from lrexp.config.overrides import grid, with_params
from lrexp.curves import values
from lrexp.curves.registry import SCHEDULES
from lrexp.errors import InputError
from lrexp.execution import terminal
from lrexp.execution.job import Job
from lrexp.execution.pool import call_apart
from lrexp.launch.auto_lr import RANGE_TESTS, is_auto, range_test_error
from lrexp.launch.composing import Composer
from lrexp.launch.launch import Launch
from lrexp.launch.workers import launcher_slots
from lrexp.store.commands import key_of
from lrexp.store.sweep_folder import LaunchSpec, is_sweep
from lrexp.sweeps.rounds import SearchStart, search_rounds
from lrexp.training.config import MAX_SEED, RunConfig


@dataclass
class Batches:
    """Hands jobs to a launcher, and numbers them in the order in which they come."""

    launcher: Launcher
    # Raises the error of a job whose config cannot be composed
    check: Callable[[Sequence[Sequence[str]]], None]
    # The most jobs that the launcher gets at once. None, or Hydra's -1, for no limit.
    size: int | None = None
    started: int = 0

    def run(self, jobs: Sequence[Sequence[str]]) -> list[JobReturn]:
        """Runs a job for each list of overrides."""
        size = self.size if self.size and self.size > 0 else max(len(jobs), 1)
        returns: list[JobReturn] = []
        for start in range(0, len(jobs), size):
            batch = jobs[start : start + size]
            self.check(batch)
            ended = self.launcher.launch(batch, initial_job_idx=self.started)
            self.started += len(batch)
            for job in ended:
                _ = job.return_value  # raises the job's error, if it had one
            returns += ended
        return returns


def run_sweep(launch: Any, config: DictConfig, arguments: Sequence[str], batches: Batches) -> None:
    """Runs the sweep that these overrides ask for. `launch` is Hydra's task function."""
    if not isinstance(launch, Launch):
        raise InputError("This sweeper runs only the jobs of lrexp.run. Use hydra/sweeper=basic.")
    path, overrides = Path(config.hydra.sweep.dir).absolute(), with_params(config, arguments)
    OmegaConf.save(config, path / "multirun.yaml")
    composer = Composer(config, launch)
    program = None
    if launch.program is not None:
        from lrexp.launch.program_sweep import ProgramSweep  # loads the readers, which a task does without

        program = ProgramSweep(launch, composer, path, batches.run)
    if not is_auto(overrides):
        (program.run_grid if program else batches.run)(grid(overrides))
        return
    spec = LaunchSpec.read(path)
    shared = [each for each in overrides if key_of(each) not in ("lr", "trials")]
    seed = [f"seed={spec.seeds[0]}"] if spec.seeds else []
    families = grid([*(each for each in shared if not (seed and key_of(each) == "seed")), *seed])
    jobs: Sequence[Job]
    if program is None:
        jobs = [composer.job(each, 0) for each in families]
        starts = [_start(job, spec, *_first_trial(job, spec)) for job in jobs]
        stored = {_family(job, spec): [x.lr, x.seeds[0]] for job, x in zip(jobs, starts, strict=True)}
        replace(spec, starts=stored).write(path)
    else:
        jobs = of_program = program.jobs(families)
        if not program.run_as_it_is(of_program):
            return
        starts = [_start(job, spec, program.peak(job), job.config.cfg.seed) for job in of_program]
    slots = launcher_slots(config.hydra.launcher) or len(jobs[0].slots())
    for round_ in search_rounds(path, starts, slots, terminal.note):
        if program is None:
            batches.run(round_)
        else:
            program.run_round(round_, slots)


def _first_trial(job: Job, spec: LaunchSpec) -> tuple[float, int]:
    """The peak and the seed that a task's family begins with. `job` has its overrides, and no `lr`."""
    cfg = job.config.cfg
    if OmegaConf.select(cfg, "schedule._target_") in (SCHEDULES[name].target for name in RANGE_TESTS):
        raise range_test_error(spec.flags, spec.overrides, [], [])
    lr = values.positive("lr", OmegaConf.select(cfg, "lr", default=RunConfig.lr))
    seed = OmegaConf.select(cfg, "seed", default=0)
    if not job.spec.program and not (job.spec.is_given("lr") and job.spec.is_given("seed")):
        from lrexp.config.own_settings import search_start  # loads torch

        lr, seed = call_apart(lambda: search_start(cfg, job.spec), job.slots())
    earlier = LaunchSpec.read(Path(spec.earlier)) if spec.earlier and is_sweep(Path(spec.earlier)) else None
    if earlier and (stored := earlier.starts.get(_family(job, spec))):
        return stored[0], seed if "seed" in job.spec.typed else int(stored[1])
    return lr, seed


def _start(job: Job, spec: LaunchSpec, lr: float, seed: int) -> SearchStart:
    seeds = spec.seeds or range(seed, max(seed, MAX_SEED) + 1)
    floor = values.non_negative("schedule.min_lr", OmegaConf.select(job.config.cfg, "schedule.min_lr") or 0)
    return SearchStart([each for each in job.spec.overrides if key_of(each) != "seed"], lr, seeds, floor)


def _family(job: Job, spec: LaunchSpec) -> str:
    """The job's task and its values of the swept keys, which name its family in `sweep.json`."""
    keys = sorted({"task", *spec.swept} - {"lr", "seed"})
    return " ".join(f"{key}={job.spec.value(key)}" for key in keys)
