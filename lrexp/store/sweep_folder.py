"""A sweep's folder: its `sweep.json`, and the folders of its jobs."""

import os
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path

from lrexp import formats
from lrexp.errors import InputError
from lrexp.files import read_json, write_json
from lrexp.store.commands import command_line, shell_word
from lrexp.store.previous import PREVIOUS
from lrexp.store.records import JobSpec
from lrexp.store.run_folder import ORIGIN, RunFolder

SWEEP = "sweep.json"
SUMMARY = "summary.csv"
VERDICT = "verdict.json"


@dataclass(frozen=True)
class LaunchSpec:
    """The command that started some jobs. A sweep stores it as `sweep.json`, whose keys are its fields."""

    # The launch's id, which each of its jobs also stores
    id: str
    flags: list[str]
    overrides: list[str]
    # The keys that were given several values
    swept: list[str]
    # The folder of the sweep that this one resumes
    earlier: str | None = None
    # False where a sweeper picks the values as it goes
    grid: bool = True
    # How many jobs a grid has, or a search had when it ended
    size: int | None = None
    # For lr=auto: the most jobs for each setting of the other keys, and the seeds if they were listed
    trials: int | None = None
    seeds: list[int] | None = None
    # For lr=auto: the peak and the seed that each family began with, by the family's settings
    starts: dict[str, list[float]] = field(default_factory=dict)
    # The command after `--`, with its secrets masked. Empty for a sweep of a task.
    program: list[str] = field(default_factory=list)
    # True if `program` is the user's own Hydra app, which got the overrides itself
    is_app: bool = False
    # The jobs that a search plans to run at once
    slots: int = 1
    # The key that holds the peak learning rate. In a user's own Hydra app it may be `model.lr`.
    peak_key: str = "lr"
    # When the file was first written, in local time: "2026-03-01 14:05"
    started: str | None = None

    @property
    def can_resume(self) -> bool:
        """True if the same command asks for the same jobs again."""
        return self.grid or self.trials is not None

    @property
    def is_unfinished_search(self) -> bool:
        return self.trials is not None and self.size is None

    def command(self, *words: str) -> str:
        """The command line that starts this sweep's task, program or app with these arguments."""
        if self.is_app:
            return " ".join(map(shell_word, [*self.program, *words]))
        return command_line(*words, program=self.program)

    def write(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        started = self.started or f"{datetime.now():%Y-%m-%d %H:%M}"
        write_json(path / SWEEP, formats.SWEEP_SPEC, asdict(self) | {"started": started})

    @classmethod
    def read(cls, path: Path) -> "LaunchSpec":
        return read_json(path / SWEEP, formats.SWEEP_SPEC, lambda stored: cls(**stored))


def is_sweep(path: Path) -> bool:
    # os.path, because its functions do not raise on a name that no file could have
    return os.path.isfile(path / SWEEP)  # noqa: PTH113


def jobs_of(path: Path, launch_id: str, skip_damaged: bool = False) -> list[tuple[RunFolder, JobSpec]]:
    """The jobs that one launch started in and below a folder, in the order of their numbers."""
    found = []
    for file in path.rglob(ORIGIN):
        if not any(part.startswith(PREVIOUS) for part in file.relative_to(path).parts):
            with suppress(InputError) if skip_damaged else nullcontext():
                found.append((RunFolder(file.parent), RunFolder(file.parent).spec()))
    return sorted((pair for pair in found if pair[1].launch == launch_id), key=lambda pair: pair[1].job or 0)
