"""One command of `python -m lrexp.run`, which makes a `Job` of each config that Hydra composes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from lrexp.config.job_config import JobConfig
from lrexp.execution.job import Job
from lrexp.execution.resumed_sweep import ResumedSweep
from lrexp.execution.run import run_job
from lrexp.execution.slots import Slot
from lrexp.execution.task_job import TaskJob
from lrexp.launch.workers import share_machine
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
    # Where the command was typed
    cwd: Path = field(default_factory=Path.cwd)

    def __call__(self, cfg: DictConfig) -> float:
        """Runs one job by itself, and returns what a sweeper should minimise."""
        hydra = HydraConfig.get()
        number = hydra.job.num if hydra.mode == RunMode.MULTIRUN else None
        # Unresolved: `${steps}` has no value yet, and may get another when the run is resumed.
        overrides = cast(list[str], OmegaConf.to_container(hydra.overrides.task))
        job = self.job(cfg, Path(hydra.runtime.output_dir), overrides, hydra.runtime.choices, number)
        run_job(job, Slot(worker=None if number is None else share_machine(hydra.launcher, number)))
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
        # Through JSON, so that it equals what is read back from a file
        config = json.loads(json.dumps(OmegaConf.to_container(cfg), default=str), parse_constant=str)
        if str(config.get("lr")).startswith("${lrexp."):  # a task's default, by which sweeps are joined
            config["lr"] = cfg.lr
        groups = {group: option for group, option in choices.items() if not group.startswith("hydra/")}
        spec = JobSpec(self.spec.flags, list(overrides), groups, config, self.spec.id, number)
        return TaskJob(JobConfig(cfg), RunFolder(folder), spec, self.resumed_sweep, self.cwd)
