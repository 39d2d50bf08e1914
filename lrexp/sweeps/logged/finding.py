"""Finds the runs among the files and folders that were named, and checks the log of each."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

from lrexp.analysis.check import Check, check
from lrexp.errors import InputError
from lrexp.readers.folders import is_tracked
from lrexp.readers.parsing.names import is_metric
from lrexp.readers.parsing.text import NoRates, reading
from lrexp.readers.sources import CONFIG_SYSTEMS, exists, find_logs, load_metrics
from lrexp.store.commands import shown_path
from lrexp.store.run_folder import ORIGIN, RunFolder
from lrexp.store.sweep_folder import SUMMARY, VERDICT, is_sweep
from lrexp.sweeps.logged.metrics import Log
from lrexp.sweeps.logged.overrides import OVERRIDES, overrides_above
from lrexp.trace import RateLog

# What Hydra writes beside the folders of a multirun's jobs
MULTIRUN = "multirun.yaml"


@dataclass(frozen=True, eq=False)
class LoggedRun:
    """A run that lrexp did not train, or a path that was taken for one."""

    # Its own folder, or its log if it shares a folder with others
    path: Path
    # None if it has no log that can be read, and `error` then says why
    log: Log | None
    # What `check` finds in it. None too if it has no rates.
    checked: Check | None = None
    error: str | None = None
    # None unless it is a Hydra job
    overrides: Mapping[str, object] | None = None

    @property
    def name(self) -> str:
        return str(shown_path(self.path))


def is_own(path: Path) -> bool:
    """True for the folder of a run or a sweep of lrexp."""
    return is_sweep(path) or RunFolder(path).has(ORIGIN)


def is_report(path: Path) -> bool:
    """True for a folder that `lrexp report` has written a verdict to."""
    return (path / VERDICT).is_file() and (path / SUMMARY).is_file()


def find_runs(paths: Sequence[Path], load: Callable[[Path], RateLog]) -> tuple[list[Path], list[LoggedRun]]:
    """The folders of lrexp's own runs and sweeps, and all other runs, in and below the paths."""
    own: dict[Path, None] = {}
    others: dict[Path, LoggedRun] = {}
    for path in paths:
        with reading(shown_path(path)):
            if not exists(path):
                raise InputError("it does not exist")
            logs = [path] if is_own(path) else _logs_below(path) if path.is_dir() else find_logs(path)
        for log, folder in _own_folders(path, logs).items():
            if found := next(filter(is_own, (log, log.parent)), None):
                own[found.parent if found != path and is_sweep(found.parent) else found] = None
            elif log.resolve() not in others and not _is_byproduct(log):
                others[log.resolve()] = _read_run(folder, log, load)
    return list(own), list(others.values())


def _is_byproduct(path: Path) -> bool:
    """True for what Hydra or an earlier report has left among the runs."""
    return path.name == MULTIRUN or is_report(path.parent if path.name == SUMMARY else path)


def _logs_below(folder: Path) -> list[Path]:
    """The log of each run in or below a folder. A Hydra job without one stands for itself."""
    logs = _logs_in(folder)
    jobs = sorted(file.parents[1] for depth in range(4) for file in folder.glob("*/" * depth + OVERRIDES))
    # Runs side by side may have different kinds of log, of which one search finds only the best.
    beside = sorted(filter(Path.is_dir, folder.glob("[!.]*"))) if len(logs) > 1 else []
    # Of a tracker's folders, the search has left out deleted runs and launches that were resumed.
    for place in (*jobs, *filterfalse(is_tracked, beside)):
        if not any(log.is_relative_to(place) for log in logs):
            logs += _logs_in(place) or [place] * (place in jobs)
    return logs or [folder]


def _logs_in(folder: Path) -> list[Path]:
    """The logs with rates or, if there are none, those with metrics."""
    return find_logs(folder) or find_logs(folder, need_rates=False)


def _own_folders(top: Path, logs: Sequence[Path]) -> dict[Path, Path]:
    """For each log, the highest folder up to `top` that holds no other, or else the log itself."""
    chains = {log: [each for each in (log, *log.parents) if each.is_relative_to(top)] for log in logs}
    counts = Counter(each for chain in chains.values() for each in chain)
    return {log: next((x for x in reversed(chain) if counts[x] == 1), log) for log, chain in chains.items()}


def _read_run(folder: Path, log_path: Path, load: Callable[[Path], RateLog]) -> LoggedRun:
    overrides = None
    try:
        overrides = overrides_above(log_path)
        log = _load_any(shown_path(log_path), load)
        if any(log.source == system.name for system in CONFIG_SYSTEMS):
            raise InputError(f"{shown_path(log_path)} is a config, and not the log of a run.")
    except InputError as error:
        # A stray file in a job's folder is no failed job.
        return LoggedRun(
            folder, None, None, str(error), overrides if (folder / OVERRIDES).is_file() else None
        )
    return LoggedRun(folder, log, check(log) if isinstance(log, RateLog) else None, None, overrides)


def _load_any(path: Path, load: Callable[[Path], RateLog]) -> Log:
    """The log with its rates, or else with its metrics alone if a loss or a score is among them."""
    try:
        return load(path)
    except NoRates:
        with suppress(InputError):
            if any(map(is_metric, (log := load_metrics(path)).metrics)):
                return log
        raise
