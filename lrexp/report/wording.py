"""A run's result as text, which the terminal and the page share."""

from collections.abc import Sequence

from lrexp.analysis.plural import pluralize
from lrexp.store.commands import shell_word
from lrexp.store.records import Baseline, JobSpec, Notes, Result
from lrexp.sweeps.metric import show_scores


def outcome(result: Result, spec: JobSpec) -> str:
    """How the run ended, as in "val_loss 0.08 after 660 steps (1.2 s on cpu)"."""
    steps = pluralize(result.steps, "step")
    if result.status == "dry_run":
        return f"dry run of {pluralize(spec.total_steps or 0, 'step')}"
    if result.status == "diverged" and spec.range_test:
        return f"diverged after {steps}, which ends a range test"
    if result.status != "done":
        return f"{result.status} after {steps}" if result.steps else result.status
    measured = sorted(result.metrics.items(), key=lambda item: item[0] == "train_loss")
    scores = ", ".join(f"{name} {show_scores(name, [result])[0]}" for name, x in measured if x is not None)
    # Of a program, the device is unknown, and so are the steps unless it is PyTorch.
    after, on = f" after {steps}" * bool(result.steps), f" on {result.device}" * bool(result.device)
    return f"{scores or 'done'}{after} ({result.seconds:.1f} s{on})"


def task_name(spec: JobSpec) -> str:
    """What a job trained, as in "task=hf (gpt2, news.csv)", or its program's command."""
    if spec.program:
        return " ".join(map(shell_word, spec.program))
    keys = ["task._target_"] * (not spec.has_built_in_task) + ["task.model", "task.data", "task.path"]
    details = ", ".join(value for value in map(spec.value, keys) if isinstance(value, str))
    return f"task={spec.value('task')}" + (f" ({details})" if details else "")


def folds_baselines(spec: JobSpec) -> bool:
    """True for a run of the user's own task, if nobody asked for its baselines."""
    asked = "baselines" in (spec.typed if spec.given is None else spec.given)
    return not (spec.program or spec.has_built_in_task or asked) and spec.value("baselines") == "auto"


def comparisons(spec: JobSpec, baselines: Sequence[Baseline]) -> list[str]:
    """The terminal's lines on a run's baselines. None of those that its page folds away."""
    lines = []
    for baseline in () if folds_baselines(spec) else baselines:
        lines.append(f"{baseline.name}: {baseline.comparison.in_words()}")
        lines += [f"  note: {note}" for note in baseline.notes]
    return lines


def suggestion(result: Result, notes: Notes) -> str | None:
    """The peak that a range test suggests, or why it suggests none. None for any other run."""
    if notes.no_suggestion:
        return f"No peak is suggested. {notes.no_suggestion}"
    rate = result.extras.get("suggested_lr")
    return None if rate is None else f"Suggested peak: lr={rate:.2g}. Sweep around it:"
