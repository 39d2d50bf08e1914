"""A job that trains a `Task` in lrexp's own loop."""

import gc
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from lrexp.errors import InputError, SettingError, WriteError
from lrexp.execution import terminal
from lrexp.execution.job import Job
from lrexp.execution.plan import TO_STACK, Facts, alike
from lrexp.execution.slots import Slot, can_fork, make_slots, visible_gpus
from lrexp.store.records import JobSpec, Result
from lrexp.store.run_folder import CHECKPOINT, TRACE, RunFolder
from lrexp.training.interrupts import StopRequest, deferred_signals

if TYPE_CHECKING:
    from lrexp.config.prepare import BuildCache
    from lrexp.training.checkpoint import ResumePoint
    from lrexp.training.trainer import Sharing, Trainer

BAD_SET_UP = "of an error in the set-up"
# For each kind of stored job, how many updates a launch has replayed and found the same
_REPLAYED: dict[tuple[object, ...], int] = {}


class SharesSteps(Protocol):
    """Jobs that may have steps in common: `shared/family.py`."""

    def handover(self, job: "TaskJob", trainer: "Trainer") -> AbstractContextManager["Sharing | None"]: ...

    def has_snapshots(self) -> bool: ...

    def close(self) -> None: ...


@dataclass(eq=False)
class TaskJob(Job):
    """Builds a `Trainer` from its config, and runs it. In a stack, `stacked/queue.py` does the second."""

    # Set by `run.py`, for a job that may have steps in common with others
    family: SharesSteps | None = None
    # Why it starts from step 0 although its sweep is resumed
    _why_anew: str | None = None
    # The number of a launcher's parallel worker, which picks its GPU
    worker: int | None = None
    # Why each stored job that it has looked at is stale, by its path and whether it is continued
    _stale: dict[tuple[Path, bool], str | None] = field(default_factory=dict)

    def first_facts(self, facts: Facts) -> Facts:
        old = self.resumed_sweep.folder_of(self.spec) if self.resumed_sweep else None
        has_checkpoint = self.spec.value("resume") is not None or bool(old and old.has(CHECKPOINT))
        facts = replace(facts, has_checkpoint=has_checkpoint or self.is_requeued())
        if self.spec.value("dry_run"):
            reason = "a dry run does not train"
        elif self.has_own_context:
            reason = "Hydra is set to give each job its own directory, environment, log, callbacks or values"
        else:
            try:
                facts = replace(facts, settings=self.config.settings(self.spec))
            except Exception:  # which running the job will report
                reason = BAD_SET_UP
            else:
                is_fp32 = facts.settings["precision"] == "fp32"
                return facts if is_fp32 else replace(facts, not_stackable="a stack trains in fp32 only")
        return replace(facts, not_stackable=reason, not_shareable=reason)

    def slots(self) -> list[Slot]:
        settings = self.facts.settings
        if settings.get("dry_run") or not can_fork():
            return [Slot()]
        gpus = visible_gpus() if settings.get("device") in ("auto", "cuda") else []
        parallel = settings.get("parallel")
        return make_slots(parallel if isinstance(parallel, int) else None, 1, gpus)

    def finished_run(self) -> RunFolder | None:
        old = super().finished_run()
        if old is None or self.spec.value("dry_run"):
            return old
        from lrexp.training.checkpoint import ResumePoint  # loads torch

        point = None
        with suppress(InputError):
            point = ResumePoint.open(old.path)
        losses = old.table().losses.tolist() if old.has(TRACE) else []
        cause = self._why_stale(old.path, old.spec(), losses, point, is_continued=False)
        if cause and not old.has(CHECKPOINT):
            self._why_anew = f"Its old results are not used: {cause}."
        return None if cause else old

    def _why_stale(
        self, path: Path, spec: JobSpec, losses: list[float], point: "ResumePoint | None", is_continued: bool
    ) -> str | None:
        """How a stored job differs from what today's task gives. Of like jobs, only one is replayed."""
        from lrexp.execution.replay import StoredJob, why_stale

        if (path, is_continued) not in self._stale:
            kind = self.spec.launch, spec.launch, alike(spec.leaves(), TO_STACK), is_continued

            def build(start: "ResumePoint | None") -> "Trainer":
                return self.config.build_stored(self.folder, spec, start, self.worker)

            stored, replayed = StoredJob(spec, losses, point, build), _REPLAYED.get(kind, 0)
            self._stale[path, is_continued] = cause = why_stale(stored, is_continued, replayed)
            if cause is None:
                _REPLAYED[kind] = max(replayed, len(stored.first_losses))
        return self._stale[path, is_continued]

    def run(self, slot: Slot, stopping: Callable[[], bool]) -> None:
        if self.spec.job is not None:
            gc.collect()  # frees the model of the job before, which reference cycles keep alive
        try:
            trainer = self.build_trainer()
        except KeyboardInterrupt:
            if self.spec.job is not None:
                self.folder.write_result(Result("stopped"))
            raise
        terminal.note_once(
            self.spec.launch, [*trainer.state.prepared.objective.notes, *trainer.spec.replaced]
        )
        terminal.note_once(self.spec.launch, getattr(trainer.state.optimizer, "notes", ()))
        for warning in self.warnings(trainer):
            terminal.show_warning(warning, self.spec.job)
        # A dry run has no update to finish.
        with nullcontext(StopRequest()) if trainer.state.config.dry_run else deferred_signals() as signalled:
            try:
                with self.family.handover(self, trainer) if self.family else nullcontext() as sharing:
                    trainer.run(lambda: signalled() or stopping(), slot.is_only, sharing)
            except BaseException:
                with suppress(WriteError):  # the first error is the one to report
                    self.report()
                raise
            self.report()

    def build_trainer(self, cache: "BuildCache | None" = None) -> "Trainer":
        """Checks the config, and builds all that training needs. Bad input raises `InputError` here."""
        # First: torch takes seconds to load, and most bad input is refused without it.
        self.config.run_config()
        return self.config.build_trainer(self.folder, self.spec, self._resume_point(), cache, self.worker)

    def warnings(self, trainer: "Trainer") -> list[str]:
        """What to warn of before training starts."""
        anew = [f"{self._why_anew} Training starts anew."] if self._why_anew else []
        return [*anew, *trainer.spec.warnings]

    def _resume_point(self) -> "ResumePoint | None":
        """The job's own checkpoint, or else its job's in the resumed sweep, or else that of `resume`."""
        old = self.resumed_sweep.folder_of(self.spec) if self.resumed_sweep else None
        try:
            for folder in (self.folder if self.is_requeued() else None, old):
                if folder is not None and folder.has(CHECKPOINT):
                    return self._open(folder.path)
            if self.resumed_sweep is not None:
                self._why_anew = self._why_anew or self.resumed_sweep.why_no_checkpoint(self.spec)
        except InputError as error:
            self._why_anew = str(error)
        path = self.config.resume_path()
        if path is not None and "resume" not in self.spec.typed:
            raise SettingError(
                {"resume": self.spec.value("resume")},
                "is set in a file. Type it, so that its settings are inherited.",
            )
        return None if path is None else self._open(path, " Undo that, or start a new run.")

    def _open(self, path: Path, way_out: str = "") -> "ResumePoint":
        """Reads a checkpoint. Raises `InputError` if going on from it would not give the unbroken run."""
        from lrexp.training.checkpoint import ResumePoint

        point, cause = ResumePoint.open(path), None
        # Whoever gives the task other keys asks for other data or code.
        tasks = [self.config.with_defaults(each).config.get("task") for each in (point.spec, self.spec)]
        if tasks[0] == tasks[1] and not self.spec.value("dry_run"):
            losses = point.checkpoint["losses"].tolist()
            with suppress(Exception):  # which the job will report, if it has it too
                cause = self._why_stale(point.path, point.spec, losses, point, is_continued=True)
        if cause is not None:
            # Without the path, a sweep's jobs have one warning.
            source = point.path if way_out else "its checkpoint"
            raise InputError(f"Cannot resume from {source}: {cause}.{way_out}")
        return point
