"""How far a run got, by what its log states: a length, an ETA or its arguments."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from lrexp.analysis.plural import pluralize
from lrexp.curves import values
from lrexp.trace import RateLog

# The arguments that state a run's length
STEP_KEYS = (
    "max_iter", "max_iters", "max_steps", "max_train_steps", "max_update", "num_training_steps",
    "total_iters", "total_optimization_steps", "total_steps", "train_iters", "train_steps",
)  # fmt: skip
EPOCH_KEYS = (
    "epochs", "max_epoch", "max_epochs", "n_epochs", "num_epochs", "num_train_epochs", "total_epochs",
)  # fmt: skip
# A section with one of these words states the length of something else than the run.
OTHER_SECTIONS = ("sched", "warm", "policy", "hook", "eval", "test", "model", "env")


@dataclass(frozen=True)
class Progress:
    """What a log states of its run's end."""

    # Whether the run reached its planned length. None if the log states none.
    complete: bool | None = None
    # The share of that length that it did
    share: float | None = None
    # How far it got, as in "step 30 of its stated 1,000"
    words: str = ""
    # Whether it is known to be over, because it is complete or because the log says so
    over: bool = False

    @property
    def short(self) -> bool:
        """True if the log ends before the planned length."""
        return self.complete is False


def progress(log: RateLog) -> Progress:
    """How far the run got. Its rows' own count is trusted most, then its ETA, then its arguments."""
    interval, stated = row_interval(log), log.stated

    def of(done: float, length: float, slack: float, words: str) -> Progress:
        complete = done + slack > length
        return Progress(complete, 1.0 if complete else done / length, words, complete or stated.ended)

    if length := log.trace.length:
        return of(log.done, length, interval, f"{log.done:,} of its stated {pluralize(length, log.unit)}")
    if stated.rows_left is not None:
        rows = log.done / interval
        share = f"about {rows / (rows + stated.rows_left):.0%}" if stated.rows_left < 100 * rows else "a part"
        words = f"{share} of the run, by its last ETA"
        return of(rows, rows + stated.rows_left, 1.5, words)
    # The arguments of a file with several runs may be another's.
    arguments = {} if log.holds_other_runs else stated.arguments
    found = []
    steps, epochs = _stated_length(arguments, STEP_KEYS), _stated_length(arguments, EPOCH_KEYS)
    if steps and log.unit == "step" and not log.steps_assumed and log.done <= steps[1] + interval:
        found.append(of(log.done, steps[1], interval, f"{pluralize(log.done, 'step')} of {steps[0]}"))
    done = _epochs_done(log)
    if epochs and done is not None and done[0] <= epochs[1] + 1:
        found.append(of(done[0], epochs[1], done[1], f"{done[0]:g} epochs of {epochs[0]}"))
    # Whichever limit comes first ends the run.
    return max(found, key=lambda each: each.share or 0, default=Progress(over=stated.ended))


def row_interval(log: RateLog) -> float:
    """The steps that may follow the last row without another being logged."""
    gaps = np.diff(log.trace.steps[-101:])
    return float(np.percentile(gaps, 80, method="lower")) if len(gaps) else float(log.trace.steps[0] + 1)


def _stated_length(arguments: Mapping[str, str], names: Collection[str]) -> tuple[str, float] | None:
    """The argument with one of the names, as `key=value` and as a number. None if there are several."""
    found = {}
    for key, text in arguments.items():
        section, _, name = key.lower().replace("-", "_").rpartition(".")
        if name in names and not any(word in section for word in OTHER_SECTIONS):
            found[values.as_float(text.replace(",", ""))] = f"its {key}={text}"
    found = {value: words for value, words in found.items() if 0 < value < 1e15}
    return next(((words, value) for value, words in found.items()), None) if len(found) == 1 else None


def _epochs_done(log: RateLog) -> tuple[float, float] | None:
    """The epochs that the run made, and how many more may have followed its last row."""
    if log.unit == "epoch":
        return log.done, row_interval(log)
    if log.steps_per_epoch:
        return round(log.done / log.steps_per_epoch, 2), row_interval(log) / log.steps_per_epoch + 0.01
    if (epoch := log.stated.epoch) is None:
        return None
    # A whole number does not say how much of that epoch is done, or whether the first is 0.
    return (epoch, 1.01) if epoch.is_integer() and epoch > 4 else (epoch, epoch / len(log.trace.steps) + 0.01)
