"""The records of the jobs of a user's own Hydra app.

They are kept apart from the app's folders, in `.lrexp/LAUNCH/JOB` of the sweep's, and are never overwritten.
"""

import math
import os
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.hydra_config import HydraConfig
from hydra.types import TaskFunction
from omegaconf import DictConfig, OmegaConf

from lrexp import probe
from lrexp.errors import InputError
from lrexp.execution import terminal
from lrexp.probe import reads
from lrexp.programs.sources import Sources, are_unchanged
from lrexp.store.program_record import UNKNOWN, ProgramRecord
from lrexp.store.records import JobSpec, Result
from lrexp.store.run_folder import PROGRAM, RunFolder
from lrexp.store.source_changes import CODE, SourceChanges
from lrexp.store.sweep_folder import jobs_of

# The name of what the app returns
SCORE = "score"
SCORE_CHANGED = "The app has changed, and so has its score. Earlier jobs run again."
CONFIG_CHANGED = "The app's config was changed during the search, so its jobs could no longer be compared."


class Finished(NamedTuple):
    """A job that is done or has diverged."""

    spec: JobSpec
    result: Result
    record: ProgramRecord


@dataclass(frozen=True)
class RecordedApp:
    """The app's function, which also writes each job's result as that ends, on whichever machine."""

    app: TaskFunction
    folder: Path
    sweeper_pid: int = field(default_factory=os.getpid)

    def __call__(self, cfg: DictConfig) -> Any:
        hydra, started = HydraConfig.get(), time.monotonic()
        record = RunFolder(self.folder / str(hydra.job.num))
        output = os.path.relpath(hydra.runtime.output_dir, record.path)
        record.write_spec(replace(record.spec(), app_folder=output))
        try:
            if config_digest(cfg) != record.spec().config["digest"]:
                raise InputError(CONFIG_CHANGED)
            with self._noting_reads(record.path):
                returned = self.app(cfg)
        except Exception as error:
            traceback.print_exception(error)
            record.write_result(Result("failed", error=f"{type(error).__name__}: {error}"))
            raise
        record.write_result(replace(_result_of(returned), seconds=time.monotonic() - started))
        return returned

    @contextmanager
    def _noting_reads(self, folder: Path) -> Iterator[None]:
        log = str(folder / probe.READ)
        reads.note_reads(reads.listed(str(folder / probe.SOURCES)), log)
        # A worker imports the app's modules anew, as it unpickles the app.
        if os.getpid() != self.sweeper_pid:
            reads.note_imported()
        try:
            yield
        finally:
            reads.note_reads([], log)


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

    def __init__(self, sweep: Path, launch_id: str, words: Sequence[str]) -> None:
        """`words` are the app's command, and the values of its config that may be paths."""
        self.folder, self._words = sweep / ".lrexp" / launch_id, words
        # Those whose files are as they are now
        self._valid: list[Finished] = []
        # The others, by launch and family. They hold if one of them still gives the same score.
        self._doubtful: list[list[Finished]] = []
        # The numbers that new jobs must not take, because a folder of the app has them
        self.finished_numbers: set[int] = set()
        self._at_start = Sources(words, Path.cwd())

    def start(self) -> None:
        """Reads the earlier launches."""
        for launch in sorted(self.folder.parent.glob("*/")):
            finished = _finished(launch)
            self.finished_numbers |= {job.spec.job or 0 for job in finished}
            changes = SourceChanges([job.record for job in finished])
            doubtful = defaultdict(list)
            for job in finished:
                has_same_paths = job.record.named == self._data_paths(self._at_start.named)
                if has_same_paths and are_unchanged(changes.inputs(job.record), Path.cwd()):
                    self._valid.append(job)
                elif not changes.edited(job.record):
                    # A job's overrides end in its peak and its seed.
                    doubtful[tuple(job.spec.overrides[:-2])].append(job)
            self._doubtful += doubtful.values()
        self.folder.mkdir(parents=True)

    def compare_with_earlier(self) -> None:
        """Accepts a family's jobs from before a change of the files, once one has given the same score again.

        Another family may use other code or data, and so needs a job of its own.
        """
        now = {_identity(job.spec): job.result for job in _finished(self.folder)}
        doubtful, self._doubtful = self._doubtful, []
        for family in doubtful:
            pairs = [(job.result, now[key]) for job in family if (key := _identity(job.spec)) in now]
            # Jobs that diverge agree whatever has changed.
            if any(old.metrics != new.metrics for old, new in pairs):
                terminal.note_once(self.folder.name, [SCORE_CHANGED])
            elif any(old.metrics for old, _ in pairs):
                self._valid += family
            else:
                self._doubtful.append(family)

    @contextmanager
    def running(self, numbers: Sequence[int]) -> Iterator[None]:
        """Records the app's files for the jobs that run in the block: first too, in case it is killed."""
        sources = Sources(self._words, Path.cwd())
        self._write_sources(numbers, sources.record([], None, is_done=False))
        folders = [self.folder / str(number) for number in numbers]
        for folder in folders:
            reads.append(sources.files, str(folder / probe.SOURCES))
        yield
        record = sources.record([], None, is_done=True, several=len(numbers) > 1)
        for number, folder in zip(numbers, folders, strict=True):
            read = sources.names_of(reads.listed(str(folder / probe.READ)))
            self._write_sources([number], replace(record, seen_read=read))

    def _write_sources(self, numbers: Sequence[int], record: ProgramRecord) -> None:
        # Whether a job has code that was edited since the launch depends on when its process imported it.
        at_start = {name: digest for name, digest in self._at_start.digests.items() if name.endswith(CODE)}
        edited = {name: UNKNOWN for name, digest in at_start.items() if record.sources.get(name) != digest}
        record = replace(record, sources=record.sources | edited, named=self._data_paths(record.named))
        for number in numbers:
            record.write(RunFolder(self.folder / str(number)))

    @staticmethod
    def _data_paths(named: Sequence[str]) -> list[str]:
        """Without the script, which has been read before any job starts."""
        return [name for name in named if not name.endswith(CODE)]

    def keep_finished(self, wanted: JobSpec) -> int | None:
        """Takes over a finished job with the same config and seed, and returns its number, or None."""
        for spec, result, record in self._valid:
            if _identity(spec) == _identity(wanted) and not (self.folder / str(spec.job)).exists():
                self.add(replace(wanted, job=spec.job, app_folder=spec.app_folder), result)
                # It stands for a job of the app as that is now.
                now = self._at_start
                self._write_sources([spec.job or 0], replace(record, sources=now.digests, named=now.named))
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


def _finished(launch: Path) -> list[Finished]:
    # Where a job has no record of its files, the whole working directory counts as changed.
    unknown = ProgramRecord({os.curdir: "unrecorded"}, [], None)
    return [
        Finished(spec, folder.result(), ProgramRecord.read(folder) if folder.has(PROGRAM) else unknown)
        for folder, spec in jobs_of(launch, launch.name, skip_damaged=True)
        if folder.result().status in ("done", "diverged")
    ]


def _identity(spec: JobSpec) -> tuple[object, object]:
    return spec.config["digest"], spec.config["seed"]
