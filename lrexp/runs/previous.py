"""Keeps what a folder held when a new run is sent to it."""

import shutil
from pathlib import Path

from lrexp.runs.folder import CHECKPOINT, ORIGIN, OUTPUTS, TRACE, RunFolder

PREVIOUS = ".previous"


def keep_previous(path: Path, runs: list[RunFolder], more: tuple[str, ...]) -> bool:
    """Copies the files of these runs, and `more` of the folder's own, if any of them holds work."""
    if not any(run.has(TRACE) or run.has(CHECKPOINT) for run in runs):
        return False
    files = [path / name for name in more]
    for run in runs:
        files += [*(run.path / name for name in (ORIGIN, *OUTPUTS)), *run.path.glob(".hydra/*")]
    shutil.rmtree(path / PREVIOUS, ignore_errors=True)
    for file in filter(Path.is_file, files):
        copy = path / PREVIOUS / file.relative_to(path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return True
