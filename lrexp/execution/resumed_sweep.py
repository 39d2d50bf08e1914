"""Matches the jobs of a new sweep with those of the sweep that it resumes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lrexp.errors import InputError
from lrexp.execution.plan import TO_RESUME, TO_REUSE, alike
from lrexp.store.records import JobSpec
from lrexp.store.run_folder import CHECKPOINT, TRACE, RunFolder
from lrexp.store.source_changes import SourceChanges
from lrexp.store.sweep_folder import LaunchSpec, is_sweep, jobs_of


@dataclass(frozen=True)
class ResumedSweep:
    """The jobs of the sweep that `resume=` names, and of any that this one resumed in turn."""

    swept_keys: Sequence[str]
    # Fills in the keys that a config lacks, so that a key at its default is no difference
    with_defaults: Callable[[JobSpec], JobSpec]
    is_search: bool = False
    # The folders of the jobs that have a checkpoint or have ended, by `_key`
    folders: dict[str, RunFolder] = field(default_factory=dict)
    # Of all its jobs
    specs: list[JobSpec] = field(default_factory=list)
    # Those of its jobs that have ended, in their order, by the id of their launch
    ended: dict[str, list[RunFolder]] = field(default_factory=dict)
    _changes: dict[str, SourceChanges] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, with_defaults: Callable[[JobSpec], JobSpec]) -> "ResumedSweep":
        sweep = LaunchSpec.read(path)
        if not sweep.can_resume:
            raise InputError(
                f"Cannot resume {path}: its sweeper picked values as it went. Resume one of its jobs, or run "
                "a new sweep and join the two with python -m lrexp report."
            )
        found, seen = cls(sweep.swept, with_defaults, sweep.trials is not None), set()
        # A resumed sweep may itself have been stopped before it came to a job.
        while is_sweep(path) and path not in seen:
            seen.add(path)
            sweep = LaunchSpec.read(path)
            for folder, spec in jobs_of(path, sweep.id, skip_damaged=True):
                found.specs.append(spec)
                if has_ended := _has_ended(folder):
                    found.ended.setdefault(spec.launch, []).append(folder)
                if has_ended or folder.has(CHECKPOINT):
                    found.folders.setdefault(found._key(spec), folder)
            path = Path(sweep.earlier or path)
        return found

    def folder_of(self, spec: JobSpec) -> RunFolder | None:
        """The folder of the old job with the same settings as this new one."""
        return self.folders.get(self._key(spec)) if self.folders else None

    def finished_run(self, spec: JobSpec) -> RunFolder | None:
        """That folder, if its job had the same length too, has finished, and its files can be read."""
        old = self.folder_of(spec)
        try:
            if old is None or old.result().status not in ("done", "diverged"):
                return None
            keys = {alike(self.with_defaults(each).leaves(), TO_REUSE) for each in (old.spec(), spec)}
            if old.has(TRACE) or not spec.program:  # A program that is not PyTorch leaves no trace.
                old.table(), old.notes(), old.traced_baselines()
        except InputError:
            return None
        return old if len(keys) == 1 else None

    def source_changes(self, old: RunFolder) -> SourceChanges:
        """How a program's files changed during the launch of this finished job."""
        if (launch := old.spec().launch) not in self._changes:
            self._changes[launch] = SourceChanges.read(self.ended[launch])
        return self._changes[launch]

    def why_no_checkpoint(self, spec: JobSpec) -> str | None:
        """A sentence that names the keys in which a new job differs from the old one most like it.

        None for a search's next job, which is expected to be new.
        """
        new = self._settings(spec)
        differing = ([key for key in old | new if old.get(key) != new.get(key)] for old in self._old_settings)
        keys = min(differing, key=len, default=[])
        if not keys:
            return "The resumed sweep has no checkpoint for these settings."
        if self.is_search and set(keys) <= {"lr", "seed"}:
            return None
        # Another option changes many keys at once.
        groups = {key.removesuffix("._target_") for key in keys if key.endswith("._target_")}
        names = dict.fromkeys(group if (group := key.partition(".")[0]) in groups else key for key in keys)
        return f"No job of the resumed sweep has the same {' and '.join(names)}."

    def _key(self, spec: JobSpec) -> str:
        return alike(self._settings(spec), ())

    def _settings(self, spec: JobSpec) -> dict[str, Any]:
        """The values in which a new job must equal an old one to resume from it."""
        spec = self.with_defaults(spec)
        kept = {key: value for key, value in spec.leaves().items() if key not in TO_RESUME}
        return dict(sorted((kept | {key: spec.value(key) for key in self.swept_keys}).items()))

    @cached_property
    def _old_settings(self) -> list[dict[str, Any]]:
        return list(map(self._settings, self.specs))


def _has_ended(folder: RunFolder) -> bool:
    with suppress(InputError):
        return folder.result().status in ("done", "diverged")
    return False
