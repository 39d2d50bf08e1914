"""The command line, with what `resume=` inherits put in."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra._internal.utils import get_args_parser
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override

from lrexp.app.inheriting import Predecessors, inherit, resume_path
from lrexp.errors import InputError, SettingError
from lrexp.runs.commands import key_of
from lrexp.sweeps.sweep import Launch, is_sweep


@dataclass(frozen=True)
class Command:
    launch: Launch
    predecessors: Predecessors
    # For Hydra
    arguments: list[str]


def _parse(overrides: Iterable[str]) -> list[Override]:
    parsed: list[Override] = OverridesParser.create().parse_overrides(list(overrides))
    return parsed


def swept_keys(overrides: Iterable[str]) -> list[str]:
    """Where a key is given twice, the later one counts."""
    last = {override.key_or_group: override for override in _parse(overrides)}
    return [key for key, override in last.items() if override.is_sweep_override()]


def _typed(key: str, overrides: Sequence[str]) -> str | None:
    found = _parse(override for override in overrides if key_of(override) == key and "=" in override)
    if found and found[-1].is_sweep_override():
        raise InputError(f"{key} cannot be swept. To resume several runs, give the folder of their sweep.")
    return None if not found or found[-1].value() is None else str(found[-1].value())


def read_command(words: Sequence[str]) -> Command:
    given = get_args_parser().parse_intermixed_args(words)
    overrides: list[str] = given.overrides
    switches = [word for word in words if word not in overrides]
    folders = {"--config-dir": given.config_dir, "--config-path": given.config_path}
    flags = {flag: str(Path(path).absolute()) for flag, path in folders.items() if path}
    flags |= {"--config-name": given.config_name} if given.config_name else {}
    predecessors, earlier = Predecessors(), None
    resume = _typed("resume", overrides)
    if resume is not None:
        path = resume_path(resume)
        _refuse_overwriting(resume, path, overrides)
        if is_sweep(path):
            old = Launch.read(path)
            predecessors, earlier = Predecessors.read(path), str(path)
            # Each job finds its own predecessor. The old sweep may itself have branched from a checkpoint.
            typed = [override for override in overrides if key_of(override) != "resume"]
            choices = next((job.origin().choices for job in predecessors.jobs.values()), {})
            old_flags, overrides = old.flags, inherit(old.overrides, typed, choices)
            switches += [] if given.multirun else ["--multirun"]
        else:
            from lrexp.app.resuming import Earlier  # loads torch

            origin = Earlier.open(path).origin
            old_flags, overrides = origin.flags, inherit(origin.overrides, overrides, origin.choices)
            # An experiment would turn its one job into a sweep again.
            if origin.choices.get("experiment") and not given.multirun:
                overrides.append("hydra.mode=RUN")
        flags = dict(zip(old_flags[::2], old_flags[1::2], strict=True)) | flags
    spelt = [word for pair in flags.items() for word in pair]
    launch = Launch(uuid.uuid4().hex, spelt, overrides, [], earlier)
    return Command(launch, predecessors, [*overrides, *switches, *spelt])


def _refuse_overwriting(resume: str, path: Path, overrides: Sequence[str]) -> None:
    old = (path if path.is_dir() else path.parent).resolve()
    for key in ("hydra.run.dir", "hydra.sweep.dir"):
        new = _typed(key, overrides)
        # A sweep writes numbered folders, one of which may be the old run's.
        if new is not None and Path(new).resolve() in (old, old.parent if old.name.isdigit() else old):
            raise SettingError(
                {"resume": resume, key: new}, "would write over the run that is resumed. Name a new folder."
            )
