"""One command of `python -m lrexp.run`, which makes a `Job` of each config that Hydra composes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from lrexp.config.job_config import JobConfig
from lrexp.config.origins import Origins, plain
from lrexp.execution import terminal
from lrexp.execution.job import Job
from lrexp.execution.resumed_sweep import ResumedSweep
from lrexp.execution.run import run_job
from lrexp.execution.slots import Slot
from lrexp.execution.task_job import TaskJob
from lrexp.launch.program import Program
from lrexp.launch.workers import worker_slot
from lrexp.store.commands import key_of
from lrexp.store.records import JobSpec
from lrexp.store.run_folder import RunFolder
from lrexp.store.sweep_folder import LaunchSpec


@dataclass(frozen=True)
class Launch:
    """What the jobs of one command share. It is Hydra's task function, which launchers send to workers."""

    # Its id, flags and overrides. A single run has them too, but writes no sweep.json.
    spec: LaunchSpec
    hydra_arguments: list[str]
    # The user's folders of options
    config_dirs: list[str]
    # The folders that it reads checkpoints from, and so must not write to
    resumed_folders: list[Path]
    resumed_sweep: ResumedSweep | None
    origins: Origins
    # What follows `--`, in place of a task
    program: Program | None = None
    # Where the command was typed
    cwd: Path = field(default_factory=Path.cwd)

    @property
    def files_may_set_mode(self) -> bool:
        """False if the config is made of files that are known not to set `hydra.mode`."""
        keys = set(map(key_of, self.hydra_arguments))
        return bool(self.spec.flags or keys & {"experiment", "hydra.mode", "hydra.searchpath", "hydra"})

    def __call__(self, cfg: DictConfig) -> float:
        """Runs one job by itself, and returns what a sweeper should minimise."""
        hydra = HydraConfig.get()
        number = hydra.job.num if hydra.mode == RunMode.MULTIRUN else None
        # Unresolved: `${steps}` has no value yet, and may get another when the run is resumed.
        overrides = cast(list[str], OmegaConf.to_container(hydra.overrides.task))
        job = self.job(cfg, Path(hydra.runtime.output_dir), overrides, hydra.runtime.choices, number)
        record_config(job, cfg)
        run_job(job, Slot() if number is None else worker_slot(hydra.launcher, number, bool(self.program)))
        return job.cost()

    def job(
        self,
        cfg: DictConfig,
        folder: Path,
        overrides: Sequence[str],
        choices: Mapping[str, str],
        number: int | None,
    ) -> Job:
        """The job of a composed config. `choices` has each group's option, and `number` is for a sweep."""
        cfg, spec, notes = self.origins.settle(cfg, self.job_spec(overrides, choices, number))
        terminal.note_once(self.spec.id, notes)
        if self.program is not None:
            return self.program.job(cfg, RunFolder(folder), spec, self.resumed_sweep, self.cwd)
        return TaskJob(JobConfig(cfg), RunFolder(folder), spec, self.resumed_sweep, self.cwd)

    def job_spec(self, overrides: Sequence[str], choices: Mapping[str, str], number: int | None) -> JobSpec:
        """How a job was asked for, without its config."""
        groups = {group: option for group, option in choices.items() if not group.startswith("hydra/")}
        spec = self.spec
        return JobSpec(spec.flags, list(overrides), groups, {}, spec.id, number, program=spec.program)


def record_config(job: Job, composed: DictConfig) -> None:
    """Corrects the `config.yaml` that Hydra has written, if the job's values are not those `composed`."""
    subdir = HydraConfig.get().output_subdir
    if subdir is not None and plain(job.config.cfg) != plain(composed):
        OmegaConf.save(job.config.cfg, job.folder.path / subdir / "config.yaml")
