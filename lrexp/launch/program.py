"""The command after `--`: what it must go with, and the values that a job gives its placeholders."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from lrexp.config.overrides import parse_overrides
from lrexp.config.program import ProgramConfig
from lrexp.config.schemas import PROGRAM_KEYS
from lrexp.errors import IgnoredSetting, InputError, SettingError, suggest
from lrexp.execution import terminal
from lrexp.execution.resumed_sweep import ResumedSweep
from lrexp.programs.placeholders import placeholders
from lrexp.programs.running import require_command
from lrexp.programs.secrets import masked
from lrexp.store.commands import command_line, key_of
from lrexp.store.program_record import Reference
from lrexp.store.records import JobSpec
from lrexp.store.run_folder import RunFolder
from lrexp.training.config import RunConfig

if TYPE_CHECKING:
    from lrexp.execution.program_job import ProgramJob

# Holds a command that has secrets, which a launcher would otherwise pickle into the sweep's folder
COMMAND_VARIABLE = "LREXP_COMMAND"


@dataclass(frozen=True)
class Program:
    """The program of one launch, which makes its jobs."""

    # Its command, with the secrets masked
    shown: list[str]
    # For each key, its values as they were typed, by their `repr`. To a program, True may differ from true.
    spellings: dict[str, dict[str, str]]
    # The folder of the single run that is resumed
    resumed: Path | None = None
    # What the first jobs have shown, by `ProgramJob.variant`. The sweeper adds to it.
    references: dict[str, Reference] = field(default_factory=dict)

    @classmethod
    def of(cls, command: Sequence[str], overrides: Sequence[str], resumed: Path | None) -> "Program":
        os.environ.pop(COMMAND_VARIABLE, None)
        if (shown := masked(command)) != list(command):
            os.environ[COMMAND_VARIABLE] = json.dumps(command)
        return cls(list(shown), {key_of(each): _spellings(each) for each in overrides}, resumed)

    @property
    def sets_own_rate(self) -> bool:
        return "lr" in placeholders(self.shown)

    def job(
        self, cfg: DictConfig, folder: RunFolder, spec: JobSpec, sweep: ResumedSweep | None, cwd: Path
    ) -> "ProgramJob":
        """The job of a composed config. Raises `InputError` for keys that do not go with the command."""
        from lrexp.execution.program_job import ProgramJob  # loads the readers, which a task does without

        names, config = placeholders(self.shown), ProgramConfig(cfg)
        added = [key for key in spec.leaves() if key.partition(".")[0] not in (*PROGRAM_KEYS, "schedule")]
        self._check(config, spec, added, names)
        used = [
            key
            for key in (*added, "seed", *(key for key in spec.typed if key in PROGRAM_KEYS))
            if key in names
        ]
        values = {key: self._as_typed(key, OmegaConf.select(cfg, key)) for key in used}
        command = json.loads(os.environ[COMMAND_VARIABLE]) if COMMAND_VARIABLE in os.environ else self.shown
        job = ProgramJob(config, folder, spec, sweep, cwd, command=command, values=values)
        job.reference, job.resumed = (
            self.references.get(job.variant),
            RunFolder(self.resumed) if self.resumed else None,
        )
        return job

    def _check(self, config: ProgramConfig, spec: JobSpec, added: Sequence[str], names: set[str]) -> None:
        for key in added:
            if key not in names or key == "dir":
                way_out = "Give it another name." if key == "dir" else f"Put {{{key}}} into the command."
                raise SettingError({f"+{key}": spec.value(key)}, f"would not reach the program. {way_out}")
        keys = config.run_config()
        config.check_schedule()
        if self.sets_own_rate and not config.is_own:
            raise SettingError(
                {"schedule": spec.schedule},
                "cannot be set for a program that sets its own rate through {lr}. Leave out one of the two.",
            )
        if (keys.parallel or 1) > 1 and "dir" not in names:
            raise SettingError(
                {"parallel": keys.parallel},
                "would let jobs write over each other's files. Give each a folder, as in --out {dir}.",
            )
        if keys.device not in ("auto", "cuda", "cpu") and "device" not in names:
            raise SettingError(
                {"device": keys.device},
                "would not reach the program. Put {device} into the command, or set CUDA_VISIBLE_DEVICES.",
            )
        if config.is_own and keys.steps and "steps" not in names:
            reason = "the program keeps its own length. To pass it on, put {steps} into the command"
            terminal.note_once(spec.launch, [str(IgnoredSetting("steps", keys.steps, reason))])

    def _as_typed(self, key: str, value: Any) -> str:
        value = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        if isinstance(value, str):
            return value
        return self.spellings.get(key, {}).get(repr(value)) or json.dumps(value, separators=(",", ":"))


def _spellings(override: str) -> dict[str, str]:
    """The numbers, booleans and nulls that an override lists, by the `repr` of what Hydra makes of them."""
    found = {}
    for text in map(str.strip, override.partition("=")[2].split(",")):
        if re.fullmatch(r"[\w.+-]+", text):
            with suppress(HydraException):
                found[repr(parse_overrides([f"key={text}"])[0].value())] = text
    return found


def split_command(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """lrexp's own arguments, and the command after the first `--`."""
    if "--" not in words:
        return list(words), []
    at = words.index("--")
    if not words[at + 1 :]:
        raise InputError("No command follows --. Give your program, as in: lrexp run -- python train.py")
    return list(words[:at]), list(words[at + 1 :])


def check_command(command: Sequence[str], overrides: Sequence[str]) -> None:
    """Refuses a program that does not exist, and the keys that only a task has."""
    known = [*PROGRAM_KEYS, "schedule", "experiment", "hydra"]
    for override in overrides:
        key, value = key_of(override), override.partition("=")[2]
        if not override.startswith(("+", "~")) and re.split(r"[./]", key)[0] not in known:
            advice = f"To pass it on, write +{override}, and put {{{key}}} into the command."
            if key in ("task", "optimizer"):
                advice = f"The program has its own {key}. Leave it out."
            elif key == "dry_run":
                advice = "lrexp watch --preview shows its rates without training to the end."
            elif key not in vars(RunConfig) and key not in placeholders(command):
                advice = f"{suggest(key, PROGRAM_KEYS)} {advice}"
            raise SettingError({key: value}, f"is no key of a program's run. {advice}")
    runs_here = not any(key_of(each) == "hydra/launcher" and "slurm" in each for each in overrides)
    if runs_here and not placeholders(command[:1]):
        require_command(command)


def require_same(command: Sequence[str], stored: Sequence[str], resume: str) -> None:
    """Refuses to resume with another command than the `stored` one. `resume` is the override."""
    if list(masked(command)) == list(stored):
        return
    if not stored:
        raise InputError(f"{resume} trained a task, and takes no command. Leave out all from --.")
    cause = "ran another command" if command else "ran a program, and needs its command again"
    raise InputError(f"{resume} {cause}:\n  {command_line(resume, program=stored)}")
