"""Compares a job with the checkpoint that it resumes from: what may change, and what has."""

from pathlib import Path

import numpy as np
from hydra.utils import to_absolute_path

from lrexp.config import defaults
from lrexp.config.build import schedule_warnings
from lrexp.config.overrides import LENGTHS
from lrexp.curves.resizing import jump
from lrexp.errors import DecayEnded, InputError, NothingToTrain, SettingError, spell
from lrexp.stepping.tracing import as_trace, is_built_in, used_rates
from lrexp.store.commands import resume_override, shell_word, shown_path
from lrexp.store.records import JobSpec
from lrexp.store.run_folder import STABLE
from lrexp.tasks.task import is_iterable
from lrexp.trace import Trace
from lrexp.training import checkpoint
from lrexp.training.checkpoint import ResumePoint
from lrexp.training.state import TrainState

# Keys that bear on training only through the rates
RATE_KEYS = {"lr", "steps", "tokens", "epochs", "schedule"}


def resume(point: ResumePoint, state: TrainState, spec: JobSpec) -> list[str]:
    """Checks that the job can resume from the checkpoint, and restores its progress. Returns the warnings."""
    changes = defaults.changes(point.spec, spec)
    if cause := _other_kind(point.spec, spec) or checkpoint.mismatch(point.checkpoint, state):
        raise InputError(f"Cannot resume from {point.path}: {cause}. Undo that, or start a new run.")
    had_workers = point.spec.value("workers") or 0
    if is_iterable(state.task.train) and bool(had_workers) != bool(state.config.workers):
        raise SettingError(
            {"workers": state.config.workers},
            "could repeat some rows and skip others, because an iterable dataset may shuffle differently "
            f"in a worker process. To resume, keep workers={had_workers}.",
        )
    _check_length(point, spec, state.length.total_steps, changes)
    try:
        with schedule_warnings() as caught:
            checkpoint.restore_progress(point.checkpoint, state)
    except NothingToTrain as error:
        raise InputError(_decay_ended(point, state.length.total_steps)) from error
    if any(isinstance(warning, DecayEnded) for warning in caught):
        raise InputError(_decay_ended(point, state.length.total_steps))
    warnings = list(map(str, caught))
    if not checkpoint.loads_scheduler(point.checkpoint, state) and "lr" not in changes:
        warnings += _rate_jump(point, state)
    if "task" in changes:
        warnings.append(
            "The task's keys have changed. The saved weights fit, and training goes on from them."
        )
    return warnings


def changed_at(point: ResumePoint, state: TrainState, spec: JobSpec, from_start: Trace) -> dict[str, int]:
    """The keys that changed in mid-run, each with its step. `from_start` has the new config's rates."""
    step, keys = state.step, defaults.changes(point.spec, spec)
    rates = as_trace(state.history.rates, state.optimizer, step).rates
    # A user's scheduler was replayed from step 0, so its remaining rates already match.
    if is_built_in(state.scheduler):
        rates = np.hstack([rates, state.scheduler.rates_ahead(len(from_start.steps) - step)])
    same_rates = np.allclose(rates, from_start.rates[:, : rates.shape[1]], rtol=1e-6, atol=0)
    found = (point.spec.changed_at or {}) | {key: step for key in keys if step and key != "dry_run"}
    if same_rates:
        return {key: at for key, at in found.items() if key not in RATE_KEYS}
    return found if found.keys() & RATE_KEYS else found | {"schedule": step}


def _other_kind(old: JobSpec, new: JobSpec) -> str | None:
    """Says so if the task or the optimizer has another `_target_`."""
    for group, part in (("task", "model"), ("optimizer", "optimizer")):
        if old.value(f"{group}._target_") != new.value(f"{group}._target_"):
            before, after = (each.value(f"{group}._target_") for each in (old, new))
            return (
                f"the {part} has changed: {spell(group, old.value(group))} was {before}, and is now {after}"
            )
    return None


def _check_length(point: ResumePoint, spec: JobSpec, total: int, changes: list[str]) -> None:
    """Refuses a length below the steps done, and new keys for a run that has no step left."""
    step = point.checkpoint["step"]
    if total < step:
        key = next(key for key in LENGTHS if spec.value(key))
        length = {key: total if key == "steps" else spec.value(key)}
        raise SettingError(length, f"ends the run at step {total}, and {step} are done already. Give more.")
    if total == step and (unused := [key for key in changes if key not in (*LENGTHS, "dry_run")]):
        raise InputError(
            f"The run in {point.path.parent} has done all its {step} steps, so a new {' or '.join(unused)} "
            "would change nothing. Give more steps as well, or start a new run."
        )


def _rate_jump(point: ResumePoint, state: TrainState) -> list[str]:
    """A warning if a scheduler that was stepped to its place gives another rate than the saved one."""
    before = float(point.checkpoint["optimizer"]["param_groups"][0]["lr"])
    after = used_rates(state.optimizer)[0]
    if state.step < state.length.total_steps and not np.isclose(before, after, rtol=1e-9, atol=0):
        return [f"The schedule is not the one that was saved. {jump(state.step, before, after)}"]
    return []


def _decay_ended(point: ResumePoint, total: int) -> str:
    """The message for a longer run whose schedule has no decay left to stretch."""
    stable = point.path.with_name(STABLE)
    from_stable = "a new run with schedule=wsd can be extended later, from its stable.pt"
    if stable.is_file():
        as_typed = shown_path(stable, Path(to_absolute_path(".")))
        from_stable = f"{shell_word(resume_override(as_typed))} goes on from where the decay began"
    return (
        f"The schedule had reached its end by step {point.checkpoint['step']}, so going on to step {total} "
        f"would train at the final rate. The ways on: schedule.on_resize=recompute jumps to the curve of "
        f"the new length, and {from_stable}."
    )
