"""Results in words, the same in the terminal and on a page."""

from lrexp.runs.records import Result
from lrexp.sweeps.summary import Sweep
from lrexp.traces.causes import counted

METRICS = ("val_loss", "val_accuracy", "train_loss")


def metric(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.1%}" if name == "val_accuracy" else f"{value:.4g}"


def outcome(result: Result, total_steps: int | None = None) -> str:
    steps = counted(result.steps, "step")
    if result.status == "dry_run":
        return f"dry run of {counted(total_steps, 'step')}" if total_steps else "dry run"
    if result.status != "done":
        return f"{result.status} after {steps}" if result.steps else result.status
    scores = ", ".join(f"{name} {metric(name, result.metrics.get(name))}" for name in METRICS)
    return f"{scores} after {steps} ({result.seconds:.1f} s on {result.device})"


def ranking_table(sweep: Sweep) -> list[list[str]]:
    """A header, then the jobs from the lowest validation loss on."""
    rows = [["rank", "job", *sweep.keys, "status", *METRICS]]
    for rank, job in enumerate(sweep.ranked(), start=1):
        scores = (metric(name, job.result.metrics.get(name)) for name in METRICS)
        place = "-" if job.score is None else str(rank)
        rows.append([place, str(job.origin.job), *sweep.setting(job).values(), job.result.status, *scores])
    return rows
