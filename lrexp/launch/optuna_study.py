"""Brings the earlier trials of a stored Optuna study into the sweep that continues it."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from math import isfinite
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from lrexp.errors import InputError
from lrexp.launch.composing import Composer
from lrexp.launch.launch import Launch
from lrexp.store.previous import PREVIOUS
from lrexp.store.records import JobSpec, Result
from lrexp.store.run_folder import RunFolder
from lrexp.store.sweep_folder import jobs_of

# The study's user attribute with the folder and the id of each sweep that has added to it
SWEEPS = "lrexp_sweeps"


def is_stored_study(sweeper: DictConfig) -> bool:
    return bool("optuna" in sweeper._target_.lower() and sweeper.get("storage"))


def check_storage() -> None:
    """Refuses versions with which Optuna's storage would end in an empty `AssertionError`."""
    if version("optuna").startswith("2.") and not version("sqlalchemy").startswith("1."):
        raise InputError(
            f"hydra.sweeper.storage cannot work: Optuna {version('optuna')} needs SQLAlchemy 1, and this is "
            f"{version('sqlalchemy')}. Run: pip install 'lrexp[optuna]'"
        )


def copy_earlier_trials(config: DictConfig, launch: Launch, path: Path) -> None:
    """Makes each finished trial a job of the sweep in `path`, numbered after those that it will run.

    A trial whose folder is gone has only the score that the study holds.
    """
    import optuna

    sweeper = config.hydra.sweeper
    if sweeper.study_name is None:  # Optuna then makes up a new one.
        return
    given = sweeper.direction if OmegaConf.is_list(sweeper.direction) else [sweeper.direction]
    directions = [getattr(each, "name", each) for each in given]
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(logging.WARNING)
    study = optuna.create_study(
        storage=sweeper.storage, study_name=sweeper.study_name, directions=directions, load_if_exists=True
    )
    optuna.logging.set_verbosity(verbosity)
    sweeps = study.user_attrs.get(SWEEPS, [])
    folders = {frozenset(spec.overrides): folder for sweep in sweeps for folder, spec in _jobs(*sweep)}
    composer = Composer(config, launch)
    finished = [trial for trial in study.trials if trial.state == optuna.trial.TrialState.COMPLETE]
    for number, trial in enumerate(finished, start=sweeper.n_trials):
        # As the sweeper writes them
        overrides = [f"{key}={value}" for key, value in (trial.params | trial.user_attrs).items()]
        folder = RunFolder(path / f"trial-{trial.number}")
        folder.path.mkdir(exist_ok=True)
        if old := folders.get(frozenset(overrides)):
            folder.copy_from(old, old.outputs())
            spec = old.spec()
        else:
            job = composer.job(overrides, number)
            spec, metric, (cost, *_) = job.spec, job.config.metric(), trial.values
            score = {metric.name: -cost if metric.maximise else cost} if isfinite(cost) else {}
            folder.write_result(Result("done" if score else "diverged", metrics=score))
        folder.write_spec(replace(spec, launch=launch.spec.id, job=number))
    study.set_user_attr(SWEEPS, [*sweeps, [str(path), launch.spec.id]])


def _jobs(folder: str, launch_id: str) -> Iterator[tuple[RunFolder, JobSpec]]:
    """The jobs of an earlier sweep, also where its folder has been used again since."""
    for each in (Path(folder), *Path(folder).glob(f"{PREVIOUS}*")):
        with suppress(InputError):
            yield from jobs_of(each, launch_id, skip_damaged=True)
