"""One command of `python -m lrexp.run`, which makes a `Job` of each config that Hydra composes."""

import gc
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from lrexp.launch import terminal
from lrexp.launch.job import Job, Share
from lrexp.launch.resumed_sweep import ResumedSweep
from lrexp.launch.workers import share_machine
from lrexp.store.claims import job_locked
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
    # Set by lrexp's launcher, for jobs that may have steps in common
    share: Share | None = None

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
        if number is None:
            _run_single(job)
        else:
            _run_in_sweep(job, hydra.launcher, self.share)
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
        return Job(cfg, RunFolder(folder), spec, self.resumed_sweep)


def _run_single(job: Job) -> None:
    """Runs the job. If it fails, the command exits."""
    try:
        job.run()
    except Exception as error:
        raise SystemExit(job.record_failure(error)) from error


def _run_in_sweep(job: Job, launcher: DictConfig, share: Share | None) -> None:
    """Runs the job. If it fails, its row in the summary says so, and the sweep continues."""
    try:
        with job_locked(job.folder, job.spec):
            job.reset_folder()
            if old := job.finished_run():
                job.copy_results(old)
            else:
                gc.collect()  # frees the model of the job before, which reference cycles keep alive
                job.run(share_machine(launcher, job.number), share)
    except Exception as error:
        if not job.folder.belongs_to(job.spec):
            raise  # It has no row in the summary.
        job.record_failure(error)
    result = job.folder.result()
    # Only the saved spec has the run's length, which is all that a dry run reports.
    terminal.note_job(job.folder.spec() if result.status == "dry_run" else job.spec, result)
