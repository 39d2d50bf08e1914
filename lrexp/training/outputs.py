"""Writes a run's trace, its comparisons with the baselines, and its result."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from lrexp.analysis.outline import outline
from lrexp.analysis.range_test import Suggestion, suggest_rate
from lrexp.curves.spelling import constructor_call
from lrexp.stepping.tracing import as_trace, is_built_in, step_through, used_rates
from lrexp.store.commands import command_line, key_of
from lrexp.store.records import Baseline, JobSpec, Notes, Result
from lrexp.store.run_folder import RunFolder
from lrexp.trace import Floats, Steps, Trace
from lrexp.training.state import TrainState


def write_outputs(
    folder: RunFolder, spec: JobSpec, state: TrainState, baselines: Sequence[Baseline], result: Result
) -> None:
    """Writes the files of a run that has trained, however it ended."""
    # A second Ctrl-C can fall between recording a step's rates and its loss.
    rates = state.history.rates[: state.step * len(state.optimizer.param_groups)]
    trace = as_trace(rates, state.optimizer, state.length.total_steps)
    losses, notes = np.array(state.history.losses), Notes(state.history.evaluations)
    if is_built_in(state.scheduler):
        built = state.scheduler.built_spec()
        notes = replace(notes, constructor=constructor_call(built.schedule, built.length), lr=state.config.lr)
    if state.range_test and result.status in ("done", "diverged"):
        # transformers records the name that a model was loaded by.
        pretrained = any(getattr(module, "name_or_path", None) for module in state.model.modules())
        found = suggest_rate(_values_of_lr(state, trace), losses, result.status == "diverged", pretrained)
        result = replace(result, extras={"suggested_lr": found.rate})
        notes = replace(notes, no_suggestion=found.why_not, next_sweep=_next_sweep(found, pretrained, spec))
    _write_trace(folder, state, trace, losses, notes, baselines)
    folder.write_result(result)


def write_dry_run(
    folder: RunFolder, state: TrainState, baselines: Sequence[Baseline], started: float
) -> None:
    """Steps the scheduler to the run's end, and writes its rates. `started` is a `time.perf_counter()`."""
    total = state.length.total_steps
    rates = state.history.rates + step_through(state.scheduler, state.optimizer, total - state.step)
    result = Result("dry_run", seconds=time.perf_counter() - started)
    trace = as_trace(rates, state.optimizer, total)
    group = int(trace.rates.max(axis=1).argmax())
    curve = outline(trace.rates[group], used_rates(state.optimizer)[group])
    notes = Notes(
        outline=None if curve is None else asdict(curve), steps_per_epoch=state.length.steps_per_epoch
    )
    _write_trace(folder, state, trace, None, notes, baselines)
    folder.write_result(result)


def _write_trace(
    folder: RunFolder,
    state: TrainState,
    trace: Trace,
    losses: Floats | None,
    notes: Notes,
    baselines: Sequence[Baseline],
) -> None:
    if len(trace.steps):
        folder.write_trace(trace, _epochs(state, trace.steps), losses)
        folder.write_notes(replace(notes, resumed_at=[resume["step"] for resume in state.history.resumes]))
        folder.write_baselines([baseline.compared_with(trace) for baseline in baselines])


def _epochs(state: TrainState, steps: Steps) -> Steps:
    """Each step's epoch. Steps before a resume with another batch size keep the epochs that they had."""
    ends = [(resume["step"], resume["steps_per_epoch"]) for resume in state.history.resumes]
    epochs, start, passed = np.empty_like(steps), 0, 0.0
    for end, length in [*ends, (len(steps), state.steps_per_epoch)]:
        epochs[start:end] = np.floor(passed + (steps[start:end] - start) / length + 1e-9)
        start, passed = end, passed + (end - start) / length
    return epochs


def _values_of_lr(state: TrainState, trace: Trace) -> Floats:
    """For each step, the value of the key `lr` that gives its rates: a group's rate over its `lr_scale`."""
    scales = [group.get("lr_scale", 1) for group in state.task.param_groups or [{}]]
    group = int(np.argmax(scales))
    rates: Floats = trace.rates[group] / scales[group]
    return rates


def _next_sweep(found: Suggestion, pretrained: bool, spec: JobSpec) -> str | None:
    """The command of the sweep to run after a range test. A fine-tune's is short, as its jobs are slow."""
    if found.rate is not None:
        peaks = [found.rate * factor for factor in ((0.3, 1, 3) if pretrained else (0.3, 1, 3, 10))]
    elif found.ceiling is not None:
        peaks = [found.ceiling * factor for factor in (0.01, 0.03, 0.1, 0.3)]
    else:
        return None
    dropped = ("schedule", "lr", "seed", "resume", "stop_after", "baselines", "experiment")
    kept = [each for each in spec.overrides if key_of(each).split(".")[0] not in dropped]
    kept += [each for each in spec.overrides if key_of(each) == "schedule.tokens_per_step"]
    schedule = "schedule=cosine" if pretrained else "schedule=cosine,wsd"
    lr = ",".join(f"{peak:.2g}" for peak in peaks)
    return command_line("-m", *spec.flags, *kept, schedule, f"lr={lr}", "seed=0,1,2")
