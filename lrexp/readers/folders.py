"""Finds the logs of the runs in a folder and below it."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from lrexp.readers.containers import runs_in
from lrexp.readers.parsing import mlflow_runs, wandb_runs
from lrexp.readers.parsing.events import is_event_file

MAX_DEPTH = 6
# The files that are tried as logs where none has a known name
LOG_SUFFIXES = (".log", ".out", ".txt", ".csv", ".tsv", ".json", ".jsonl", ".gz")
# Hugging Face's checkpoints, each with the log so far
CHECKPOINT = re.compile(r"checkpoint-(\d+)")
# The folders in which one run keeps its copies of a log, one for each logger
LOGGER_FOLDERS = {"csv", "tensorboard", "tb", "tb_logs", "tf_logs", "runs", "vis_data", "wandb"}
# What stands for a W&B run whose `.wandb` file is missing, in its folder or in `files/`. The first wins.
WANDB_FILES = ("wandb-history.jsonl", "output.log", "wandb-summary.json")


def find_logs(folder: Path, file_names: Sequence[str], is_log: Callable[[Path], bool]) -> list[Path]:
    """The log of each run in or below a folder.

    Files with one of `file_names`, of which the first wins, and folders of event files are looked for first.
    Only if there are none is `is_log` asked about other files, and last about notebooks. A tracker usually
    has copies of the same runs, so its runs count instead if they are more, or as many and several.
    """

    def known(place: Path) -> list[Path]:
        named = next(filter(Path.is_file, map(place.joinpath, file_names)), None)
        if named is not None:
            return runs_in(named) if named.suffix == ".csv" else [named]
        if checkpoints := [x for x in place.iterdir() if CHECKPOINT.fullmatch(x.name) and x.is_dir()]:
            latest_first = sorted(checkpoints, key=_natural_order, reverse=True)
            if found := next(filter(None, map(known, latest_first)), None):
                return found
        return [place] if any(map(is_event_file, place.iterdir())) else []

    def others(suffixes: Collection[str], place: Path) -> list[Path]:
        files = (x for x in _sorted(place) if x.suffix.lower() in suffixes and x.is_file())
        return [run for file in files for run in runs_in(file) if is_log(run)]

    def tracked(place: Path) -> list[Path]:
        if mlflow_runs.is_run_folder(place):
            return [place] * (place == folder or mlflow_runs.is_listed(place))
        if wandb_runs.is_run_folder(place):
            if files := wandb_runs.launches(place):
                return [place] * (place == folder or files[-1].stat().st_size > 0)
            files = [each / name for name in WANDB_FILES for each in (place, place / "files")]
            return next(([x] for x in files if x.is_file() and is_log(x)), [])
        stores = (x for x in _sorted(place) if x.suffix == ".wandb" or mlflow_runs.DATABASE.fullmatch(x.name))
        return [run for file in stores if file.is_file() for run in runs_in(file)]

    def unless_tracked(logs_in: Callable[[Path], list[Path]]) -> list[Path]:
        return [] if is_tracked(folder) else list(_search(folder, logs_in, MAX_DEPTH, skip=is_tracked))

    tiers = known, partial(others, LOG_SUFFIXES), partial(others, [".ipynb"])
    stored = wandb_runs.latest_launches(list(_search(folder, tracked, MAX_DEPTH, skip=lambda place: False)))
    files = next(filter(None, map(unless_tracked, tiers[: 2 if stored else 3])), [])
    return stored if len(stored) >= max(len(files), 2 if files else 1) else files


def is_tracked(place: Path) -> bool:
    """True for the folder of a run of MLflow or W&B."""
    return mlflow_runs.is_run_folder(place) or wandb_runs.is_run_folder(place)


def _search(
    folder: Path, logs_in: Callable[[Path], list[Path]], depth: int, skip: Callable[[Path], bool]
) -> Iterator[Path]:
    """The logs in the folder or, if it has none, in each of the folders below it that is not to `skip`."""
    if found := logs_in(folder):
        yield from found
    elif depth:
        # W&B's `latest-run` is a link to one of the folders beside it.
        below = (x for x in _sorted(folder) if x.is_dir() and not x.name.startswith((".", "latest-run")))
        copy_found = False
        for each in (x for x in below if not skip(x)):
            is_copy = each.name in LOGGER_FOLDERS
            for log in () if is_copy and copy_found else _search(each, logs_in, depth - 1, skip):
                copy_found = copy_found or is_copy
                yield log


def _sorted(folder: Path) -> list[Path]:
    return sorted(folder.iterdir(), key=_natural_order)


def _natural_order(path: Path) -> list[str]:
    """A key under which `version_10` follows `version_9`."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]
