"""Results in words, the same in the terminal and on a page."""

from lrexp.runs.records import Notes, Origin, Result
from lrexp.sweeps.metric import show_score
from lrexp.traces.causes import counted


def outcome(result: Result, origin: Origin) -> str:
    steps = counted(result.steps, "step")
    if result.status == "dry_run":
        return f"dry run of {counted(origin.total_steps or 0, 'step')}"
    if result.status == "diverged" and origin.range_test:
        return f"diverged after {steps}, which ends a range test"
    if result.status != "done":
        return f"{result.status} after {steps}" if result.steps else result.status
    measured = sorted(result.metrics.items(), key=lambda item: item[0] == "train_loss")
    scores = ", ".join(f"{name} {show_score(name, value)}" for name, value in measured if value is not None)
    return f"{scores} after {steps} ({result.seconds:.1f} s on {result.device})"


def suggestion(result: Result, notes: Notes) -> str | None:
    if notes.no_suggestion:
        return f"No peak is suggested. {notes.no_suggestion}"
    rate = result.extras.get("suggested_lr")
    return None if rate is None else f"Suggested peak: lr={rate:.2g}. Sweep around it:"
