"""The records of the jobs of a user's own Hydra app.

They are kept apart from the app's folders, in `.lrexp/LAUNCH/JOB` of the sweep's, and are never overwritten.
"""

import math
import os
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import TaskFunction
from omegaconf import DictConfig, OmegaConf

from lrexp import formats
from lrexp.errors import InputError
from lrexp.execution import terminal
from lrexp.files import read_json, write_json
from lrexp.programs.sources import Sources, are_unchanged
from lrexp.store.records import JobSpec, Result
from lrexp.store.run_folder import RunFolder
from lrexp.store.sweep_folder import jobs_of

# The name of what the app returns
SCORE = "score"
SOURCES = "sources.json"
CONFIG_CHANGED = "The app's config was changed during the search, so its jobs could no longer be compared."

Finished = list[tuple[JobSpec, Result]]


@dataclass(frozen=True)
class RecordedApp:
    """The app's function, which also writes each job's result as that ends, on whichever machine."""

    app: TaskFunction
    folder: Path

    def __call__(self, cfg: DictConfig) -> Any:
        hydra, started = HydraConfig.get(), time.monotonic()
        record = RunFolder(self.folder / str(hydra.job.num))
        output = os.path.relpath(hydra.runtime.output_dir, record.path)
        record.write_spec(replace(record.spec(), app_folder=output))
        try:
            if config_digest(cfg) != record.spec().config["digest"]:
                raise InputError(CONFIG_CHANGED)
            returned = self.app(cfg)
        except Exception as error:
            traceback.print_exception(error)
            record.write_result(Result("failed", error=f"{type(error).__name__}: {error}"))
            raise
        record.write_result(replace(_result_of(returned), seconds=time.monotonic() - started))
        return returned


def config_digest(cfg: DictConfig) -> str:
    """Equal for equal configs of the app."""
    own = OmegaConf.masked_copy(cfg, [str(key) for key in cfg if key != "hydra"])
    return sha256(OmegaConf.to_yaml(own, sort_keys=True).encode()).hexdigest()[:16]


def _result_of(returned: Any) -> Result:
    try:
        score = float(returned[0] if isinstance(returned, list | tuple) and len(returned) == 1 else returned)
    except (TypeError, ValueError):
        got = "None" if returned is None else f"a {type(returned).__name__}"
        return Result("failed", error=f"The app's function returned {got}. Return its score, as one number.")
    return Result("done", metrics={SCORE: score}) if math.isfinite(score) else Result("diverged")


class AppRecords:
    """The records of one launch, and the finished jobs of earlier launches in the same sweep."""

    def __init__(self, sweep: Path, launch_id: str) -> None:
        self.folder = sweep / ".lrexp" / launch_id
        # Those of launches whose code and data are as they are now, and of each other launch
        self._valid: Finished = []
        self._doubtful: list[Finished] = []
        # The numbers that new jobs must not take, because a folder of the app has them
        self.finished_numbers: set[int] = set()
        # Until a job has run
        self._sources: Sources | None = None

    def start(self, words: Sequence[str]) -> None:
        """Reads the earlier launches, and records the app's code and data. `words` may name paths."""
        for file in sorted(self.folder.parent.glob(f"*/{SOURCES}")):
            digests = read_json(file, formats.APP_SOURCES, lambda stored: stored["files"])
            finished = _finished(file.parent)
            self.finished_numbers |= {spec.job or 0 for spec, _ in finished}
            if are_unchanged(digests, Path.cwd()):
                self._valid += finished
            else:
                self._doubtful.append(finished)
        self.folder.mkdir(parents=True)
        self._sources = Sources(words, Path.cwd())
        write_json(self.folder / SOURCES, formats.APP_SOURCES, {"files": self._sources.digests})

    def leave_out_outputs(self) -> None:
        """Call it after jobs have run. What the first of them have written is no source of the app."""
        if self._sources is not None:
            write_json(self.folder / SOURCES, formats.APP_SOURCES, {"files": self._sources.inputs()})
            self._sources = None

    def compare_with_earlier(self) -> None:
        """Accepts each launch from before a change of the files, if the first job's score is the same."""
        now = [(_identity(spec), result.metrics) for spec, result in _finished(self.folder)]
        for finished in self._doubtful:
            if any((_identity(spec), result.metrics) in now for spec, result in finished):
                self._valid += finished
        if self._doubtful and not self._valid:
            terminal.note("note: The app has changed, and so has its score. All jobs run again.")

    def keep_finished(self, wanted: JobSpec) -> int | None:
        """Takes over a finished job with the same config and seed, and returns its number, or None."""
        for spec, result in self._valid:
            if _identity(spec) == _identity(wanted) and not (self.folder / str(spec.job)).exists():
                self.add(replace(wanted, job=spec.job, app_folder=spec.app_folder), result)
                return spec.job
        return None

    def add(self, spec: JobSpec, result: Result | None = None) -> None:
        """Records a job, which counts as stopped until it has a result."""
        record = RunFolder(self.folder / str(spec.job))
        record.path.mkdir()
        record.write_result(result or Result("stopped"))
        record.write_spec(spec)

    def fail(self, number: int) -> None:
        record = RunFolder(self.folder / str(number))
        if record.result().status == "stopped":
            record.write_result(Result("failed", error="The launcher could not run it."))


def _finished(launch: Path) -> Finished:
    ended = ((spec, folder.result()) for folder, spec in jobs_of(launch, launch.name, skip_damaged=True))
    return [(spec, result) for spec, result in ended if result.status in ("done", "diverged")]


def _identity(spec: JobSpec) -> tuple[object, object]:
    return spec.config["digest"], spec.config["seed"]
