"""Reads the command line into a `Launch`, with the overrides and flags that `resume=` inherits."""

import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from omegaconf import DictConfig, OmegaConf

from lrexp.config.defaults import with_defaults
from lrexp.config.hydra_internals import argument_parser
from lrexp.config.job_config import resume_path
from lrexp.config.origins import Origins
from lrexp.config.overrides import inherit, parse_overrides, with_params
from lrexp.config.search_path import CONFIG_GROUPS
from lrexp.errors import InputError, SettingError
from lrexp.execution.resumed_sweep import ResumedSweep
from lrexp.launch import auto_lr
from lrexp.launch.launch import Launch
from lrexp.launch.program import Program, check_command, require_same, split_command
from lrexp.store.claims import HYDRA_SWEEP
from lrexp.store.commands import key_of, resume_override, shown_path
from lrexp.store.records import JobSpec
from lrexp.store.run_folder import RunFolder
from lrexp.store.sweep_folder import LaunchSpec, is_sweep

# As in conf/config.yaml
NEW_FOLDER = "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}"


def read_command_line(words: Sequence[str]) -> Launch:
    """The launch that these arguments ask for. It comes before Hydra, which must see what is inherited."""
    words, command = split_command(words)
    given = argument_parser().parse_intermixed_args(words)
    switches = [word for word in words if word not in given.overrides]
    overrides = list(map(_with_folder_as_text, given.overrides))
    folders = {"--config-dir": given.config_dir, "--config-path": given.config_path}
    flags = {flag: str(Path(path).absolute()) for flag, path in folders.items() if path}
    flags |= {"--config-name": given.config_name} if given.config_name else {}

    resumed_sweep, sweep_path, resumed_folders, for_resuming = None, None, [], []
    resumed: list[JobSpec] = []
    if (resume := _typed_value("resume", overrides)) is not None:
        path = resume_path(resume)
        resumed_folders = [path if path.is_dir() else path.parent]
        # A folder that a config file names would be the old run's again.
        typed_keys = set(map(key_of, overrides))
        for_resuming = [
            f"{key}={NEW_FOLDER}" for key in ("hydra.run.dir", "hydra.sweep.dir") if key not in typed_keys
        ]
        if command and not os.path.exists(path):  # noqa: PTH110
            raise InputError(f"Cannot resume from {path}: it does not exist.")
        require_same(command, _program_in(path), resume_override(shown_path(path)))
        if is_sweep(path) and LaunchSpec.read(path).is_app:
            raise InputError(
                f"{resume} is the sweep of a Hydra app. Give its command again, with that hydra.sweep.dir."
            )
        if is_sweep(path):
            resumed_sweep, sweep_path = ResumedSweep.read(path, with_defaults), str(path)
            resumed_folders += [folder.path for folder in resumed_sweep.folders.values()]
            resumed = resumed_sweep.specs
            keeps_params = (path / HYDRA_SWEEP).is_file() and _keeps_params(overrides, LaunchSpec.read(path))
            for_resuming += ["++hydra.sweeper.params=null"] if keeps_params else []
            old_flags, overrides = _inherit_from_sweep(path, resumed_sweep, overrides, keeps_params)
            switches += [] if given.multirun else ["--multirun"]
        else:
            resumed = [RunFolder(path).spec() if command else _resumed_run(path)]
            old_flags, overrides = resumed[0].flags, _inherit_from_run(resumed[0], overrides, given.multirun)
        flags = dict(zip(old_flags[::2], old_flags[1::2], strict=True)) | flags

    overrides = [override for override in overrides if override != "experiment=null"]
    _check_options(overrides)
    program = None
    if command:
        check_command(command, overrides)
        program = Program.of(
            command, overrides, resumed_folders[0] if resumed and not resumed_sweep else None
        )
    shown, config_name = program.shown if program else [], "program" if program else "config"
    flag_words = [word for pair in flags.items() for word in pair]
    for_hydra = overrides
    if auto_lr.is_auto(overrides):
        for_hydra = [override for override in overrides if key_of(override) != "lr"]
        if not (given.help or given.hydra_help or given.cfg or given.info or given.shell_completion):
            # An experiment is most often a sweep, and needs no -m.
            implied = resumed_sweep is not None or bool(
                {"experiment", "hydra.mode"} & set(map(key_of, overrides))
            )
            auto_lr.check_command(flag_words, overrides, shown, given.multirun or implied)
            for_hydra.append(auto_lr.FOR_SWEEPER)
            switches.append("--multirun")
    for_hydra = [*(_first_swept_schedule(overrides) if program else ()), *for_hydra]
    spec = LaunchSpec(uuid.uuid4().hex, flag_words, overrides, [], sweep_path, program=shown)
    search_path = tuple(each for each in overrides if key_of(each) == "hydra.searchpath")
    return Launch(
        spec=spec,
        hydra_arguments=[*for_hydra, *for_resuming, *switches, *flag_words],
        config_dirs=_config_dirs(flags, overrides),
        resumed_folders=[folder.resolve() for folder in resumed_folders],
        resumed_sweep=resumed_sweep,
        origins=Origins(spec.id, flags.get("--config-name", config_name), search_path, resumed),
        program=program,
    )


def _keeps_params(typed: Sequence[str], old: LaunchSpec) -> bool:
    """False if the command line gives a resumed sweep another experiment, or other `hydra.sweeper.params`."""
    new = (key_of(each) for each in typed if each not in old.overrides)
    return not any(key == "experiment" or key.startswith("hydra.sweeper.params") for key in new)


def _inherit_from_sweep(
    path: Path, sweep: ResumedSweep, typed: list[str], keeps_params: bool
) -> tuple[list[str], list[str]]:
    """The old sweep's flags, and its overrides merged with the typed ones.

    With `keeps_params`, its `hydra.sweeper.params` become overrides, as their file may have changed since.
    """
    old = LaunchSpec.read(path)
    overrides = old.overrides
    # Each job finds its own checkpoint. The old sweep may itself have branched from one, with resume=.
    typed = [override for override in typed if key_of(override) != "resume"]
    if keeps_params:
        params = with_params(cast(DictConfig, OmegaConf.load(path / HYDRA_SWEEP)), [])
        overrides = [*(each for each in params if key_of(each) not in map(key_of, overrides)), *overrides]
    merged = inherit(overrides, typed, next(iter(sweep.specs), None))
    return old.flags, [
        each for each in merged if not (keeps_params and "hydra.sweeper.params" in key_of(each))
    ]


def _first_swept_schedule(overrides: Sequence[str]) -> list[str]:
    """An override for the sweep's own config, whose default `own` has none of the other schedules' keys."""
    return [f"schedule={name}" for name in auto_lr.swept_schedules(overrides) if name != "own"][:1]


def _program_in(path: Path) -> list[str]:
    """The command of a run or a sweep. It is empty for a task, and for what is neither."""
    if is_sweep(path):
        return LaunchSpec.read(path).program
    with suppress(InputError, OSError):
        return RunFolder(path).spec().program
    return []


def _resumed_run(path: Path) -> JobSpec:
    from lrexp.training.checkpoint import ResumePoint  # loads torch

    return ResumePoint.open(path).spec


def _inherit_from_run(old: JobSpec, typed: list[str], multirun: bool) -> list[str]:
    """The old run's overrides, merged with the typed ones."""
    overrides = inherit(old.overrides, typed, old)
    # An experiment would turn its one job into a sweep again.
    if old.choices.get("experiment") and not multirun:
        overrides.append("hydra.mode=RUN")
    return overrides


def _typed_value(key: str, overrides: Sequence[str]) -> str | None:
    """The text that the overrides give to a key that cannot be swept."""
    found = parse_overrides(each for each in overrides if key_of(each) == key and "=" in each)
    if found and found[-1].is_sweep_override():
        raise InputError(f"{key} cannot be swept. To resume several runs, give the folder of their sweep.")
    if not found or found[-1].value() is None:
        return None
    # Through OmegaConf, which resolves references and escapes as it will in the job
    return str(OmegaConf.create({key: found[-1].value()})[key])


def _with_folder_as_text(override: str) -> str:
    """The override, quoted if it is one like `resume=3e-4`, which Hydra would read as the number 0.0003."""
    key, _, text = override.partition("=")
    if key != "resume" or not text:
        return override
    (parsed,) = parse_overrides([override])
    is_number = not parsed.is_sweep_override() and isinstance(parsed.value(), int | float)
    return resume_override(Path(text.strip())) if is_number else override


def _config_dirs(flags: dict[str, str], overrides: Sequence[str]) -> list[str]:
    """The user's folders of options, from `--config-dir` and `hydra.searchpath`."""
    typed = parse_overrides(each for each in overrides if key_of(each) == "hydra.searchpath" and "=" in each)
    listed = typed[-1].value() if typed else None
    folders = [str(each).removeprefix("file://") for each in listed] if isinstance(listed, list) else []
    return [each for each in (flags.get("--config-dir"), *folders) if each and Path(each).is_dir()]


def _check_options(overrides: Sequence[str]) -> None:
    """Refuses an option's name that is not text, for which Hydra would raise a bare error."""
    chosen = (each for each in overrides if "=" in each and each.partition("=")[0] in CONFIG_GROUPS)
    for override in parse_overrides(chosen):
        if not override.is_sweep_override() and not isinstance(override.value(), str):
            raise SettingError({override.key_or_group: override.value()}, "is no option. --help lists them.")
