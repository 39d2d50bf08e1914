"""A run's result as text, which the terminal and the page share."""

from lrexp.analysis.plural import pluralize
from lrexp.store.records import JobSpec, Notes, Result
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
    return f"{scores} after {steps} ({result.seconds:.1f} s on {result.device})"


def suggestion(result: Result, notes: Notes) -> str | None:
    """The peak that a range test suggests, or why it suggests none. None for any other run."""
    if notes.no_suggestion:
        return f"No peak is suggested. {notes.no_suggestion}"
    rate = result.extras.get("suggested_lr")
    return None if rate is None else f"Suggested peak: lr={rate:.2g}. Sweep around it:"
