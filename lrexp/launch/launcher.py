"""lrexp's Hydra launcher: composes all jobs of a sweep, and hands them to `execution/run.py`."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.core.utils import run_job as hydra_run_job
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict

from lrexp.errors import InputError
from lrexp.execution import run
from lrexp.execution.job import Job
from lrexp.launch.composing import Composer
from lrexp.launch.launch import Launch, record_config
from lrexp.store.claims import SHARED_FOLDER, job_locked


def launch_jobs(
    context: HydraContext, launch: Any, sweep: DictConfig, overrides: Sequence[Sequence[str]], first: int
) -> list[JobReturn]:
    """Runs a job for each list of overrides, numbered from `first`. `launch` is Hydra's task function."""
    if not isinstance(launch, Launch):
        raise InputError("lrexp's launcher runs only the jobs of lrexp.run. Use hydra/launcher=basic.")
    composer = Composer(sweep, launch)
    # All of them first, so that a mistake in the last stops the sweep before it trains.
    jobs = [composer.job(each, number) for number, each in enumerate(overrides, start=first)]
    if len({job.folder for job in jobs}) < len(jobs):
        raise InputError(SHARED_FOLDER)
    for job in jobs:
        with job_locked(job.folder, job.spec):
            job.reset_folder()
            composer.write_hydra_files(job)
        job.has_own_context = _has_own_context(job, composer.hydra_settings(job))
        # A task's code may ask Hydra for its config. A program cannot, and composing it again takes 0.2 s.
        if job.has_own_context or launch.program is None:
            job.within = partial(_within_hydra, job, composer, context)
    run.run_jobs(jobs)
    return [
        JobReturn(
            overrides=job.spec.overrides,
            cfg=job.config.cfg,
            status=JobStatus.COMPLETED,
            _return_value=job.cost(),
        )
        for job in jobs
    ]


def _has_own_context(job: Job, hydra: Mapping[str, Any]) -> bool:
    """True if Hydra gives the job something that the config of another job would not show."""
    own_context = hydra["job"]["chdir"] or hydra["job"]["env_set"] or set(hydra["callbacks"]) - {"start"}
    return bool(own_context or hydra["job_logging"].get("root") or "${hydra:" in json.dumps(job.spec.config))


def _within_hydra(job: Job, composer: Composer, context: HydraContext, action: Callable[[], None]) -> None:
    """Calls the action in the directory, environment, logging and callbacks that Hydra gives the job."""

    def task_function(cfg: DictConfig) -> float:
        record_config(job, cfg)
        action()
        return job.cost()

    config = composer.compose(job.spec.overrides)
    with open_dict(config):
        config.hydra.job.id, config.hydra.job.num = str(job.number), job.number
    # Reading the value raises the job's error, if it had one.
    _ = hydra_run_job(task_function, config, "hydra.sweep.dir", "hydra.sweep.subdir", context).return_value
