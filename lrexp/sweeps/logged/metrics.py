"""Tells from its name what a log's column measures, and gives a run's final scores."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from lrexp.errors import InputError, suggest
from lrexp.readers.metrics import MetricLog
from lrexp.sweeps.metric import Metric, higher_is_better, words_of
from lrexp.trace import RateLog, Series

# A log with its rates, or without
Log = RateLog | MetricLog

# The words that mark a validation metric, the most trusted first. Ultralytics has `metrics/mAP50(B)`.
VALIDATION = ("val", "valid", "validation", "eval", "dev", "test", "metrics", "coco")
# Words that leave a loss the whole loss, and an accuracy the plain one
FILLERS = {
    *VALIDATION, "train", "training", "total", "step", "epoch", "batch", "avg", "mean", "lm", "top1", "1",
}  # fmt: skip
TOP_1 = {"acc", "acc1", "accuracy", "top1"}
# The share of a run, at its end, over which the training loss is averaged
LAST_SHARE = 0.05
# A log shows where its run started if its first row is within this share of it.
EARLY_SHARE = 0.2


def training_loss(log: Log) -> Series | None:
    """The log's training loss, or the sum of its parts if it has only those."""
    loss = _loss(log, validation=False)
    hides_nans = log.source == "huggingface" or "grad_norm" in log.metrics
    return _with_hidden_nans(loss, log) if loss is not None and hides_nans else loss


def validation_loss(log: Log) -> Series | None:
    """The log's validation loss, or the sum of its parts if it has only those."""
    return _loss(log, validation=True)


def final_scores(
    log: Log, also: str | None = None, beside: Sequence[Log] | None = ()
) -> dict[str, float | None]:
    """The last value of each score, and of the column `also`, by the log's own names.

    It adds `train_loss`, `val_loss` and `val_accuracy`, which mean the same in the logs of all programs.
    `beside` are the logs that it is ranked with, which show whether its accuracy is in percent. With None,
    the accuracy stays on the scale of the log.
    """
    scores = {
        name: float(series.values[-1])
        for name, series in log.metrics.items()
        if name == also
        or (higher_is_better(name) is not None and name != "error")  # which is a field of a result
    }
    if (loss := training_loss(log)) is not None:
        # One batch's loss is mostly noise, but an epoch's is a mean already.
        start = loss.steps[-1] * (1 - LAST_SHARE if log.unit == "step" else 1)
        with np.errstate(all="ignore"):
            mean = float(loss.values[loss.steps >= start].mean())
        scores |= dict.fromkeys([_loss_name(log, validation=False) or "train_loss", "train_loss"], mean)
    if (loss := validation_loss(log)) is not None:
        scores["val_loss"] = float(loss.values[-1])
    if name := _accuracy_name(log):
        last = float(log.metrics[name].values[-1])
        scores["val_accuracy"] = (
            last / 100 if beside is not None and _is_in_percent(name, [log, *beside]) else last
        )
    return {name: score if math.isfinite(score) else None for name, score in scores.items()}


def first_scores(log: Log, metric: str) -> dict[str, float]:
    """The first logged value of both losses and of the metric. Empty unless the log has its run's start."""
    training = training_loss(log)
    if training is None or len(training.steps) < 2 or training.steps[0] > EARLY_SHARE * training.steps[-1]:
        return {}
    found = {metric: log.metrics.get(metric), "train_loss": training, "val_loss": validation_loss(log)}
    return {name: float(x.values[0]) for name, x in found.items() if x and math.isfinite(x.values[0])}


def has_diverged(log: Log) -> bool:
    """True if the last training loss is not finite, or in a log without one the last validation loss."""
    loss = training_loss(log) or validation_loss(log)
    return loss is not None and not np.isfinite(loss.values[-1])


def default_metric(logs: Sequence[Log], scores: Sequence[Collection[str]]) -> str:
    """The name of the score to rank by. `scores` are the names of each run's finite scores.

    It is the validation score that most runs have, a loss before an accuracy, or else the training loss.
    """
    candidates = [_loss_name(log, validation=True) for log in logs]
    candidates += ["val_loss"] * any(candidates)
    candidates += [_accuracy_name(log) for log in logs]
    candidates += ["val_accuracy"]
    # Of `mAP50` and `mAP50-95`, the later is the one that people quote.
    others = [name for log in logs for name in log.metrics if _is_validation(name) and higher_is_better(name)]
    candidates += [*sorted(others, key=lambda name: not _words(name) & {"95", "map"}), "val_loss"]
    counts = {name: sum(name in each for each in scores) for name in candidates if name}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else "train_loss"


def metric_named(name: str, mode: str | None, known: Collection[str]) -> Metric:
    """The metric of that name, which must be among `known`. Without a mode, the name says what is better."""
    if name not in known:
        raise InputError(f"--metric {name} is in no run's log. {suggest(name, known)}")
    maximise = mode == "max" if mode in ("min", "max") else higher_is_better(name)
    if maximise is None:
        raise InputError(
            f"It is not known whether a higher {name} is better. Add --metric-mode min or --metric-mode max."
        )
    return Metric(name, maximise)


def _words(name: str) -> set[str]:
    return set(words_of(name))


def _is_validation(name: str) -> bool:
    words = _words(name)
    return not words.isdisjoint(VALIDATION) and words.isdisjoint(("train", "training"))


def _preferred(log: Log, names: Sequence[str]) -> str | None:
    """Of names for one thing, the one with the most trusted word of `VALIDATION`, and then the most rows."""

    def rank(name: str) -> tuple[int, int]:
        trust = next((index for index, word in enumerate(VALIDATION) if word in _words(name)), 0)
        return trust, -len(log.metrics[name].steps)

    return min(names, key=rank, default=None)


def _is_in_percent(name: str, logs: Sequence[Log]) -> bool:
    """True if the accuracy of that name is over 1 in any log. A top-1 accuracy follows any other's scale."""
    is_top_1 = bool(_words(name) & {"acc1", "top1"})
    columns = (
        log.metrics.get(name) or log.metrics.get((is_top_1 and _accuracy_name(log)) or "") for log in logs
    )
    return any(column is not None and (column.values > 1).any() for column in columns)


def _accuracy_name(log: Log) -> str | None:
    plain = (name for name in log.metrics if _words(name) & TOP_1 and _words(name) <= TOP_1 | FILLERS)
    return _preferred(log, list(filter(_is_validation, plain)))


def _loss_name(log: Log, validation: bool) -> str | None:
    """The column with the whole training or validation loss."""
    whole = (name for name in log.metrics if _words(name) - FILLERS == {"loss"})
    return _preferred(log, [name for name in whole if _is_validation(name) == validation])


def _with_hidden_nans(loss: Series, log: Log) -> Series:
    """The loss, with NaN for the zeros that Hugging Face logs in its place once a run has diverged."""
    nonzero = np.flatnonzero(loss.values)
    start = nonzero[-1] + 1 if len(nonzero) else 0
    if start == len(loss.values):
        return loss
    witnesses = [each for name, each in log.metrics.items() if name.endswith(("grad_norm", "eval_loss"))]
    later = [each.values[-1] for each in witnesses if each.steps[-1] >= loss.steps[start]]
    # Without such a column, only its size tells a sudden 0 from a loss that was rounded to it.
    diverged = not np.isfinite(later).all() if later else start > 0 and loss.values[start - 1] > 0.01
    return (
        Series(loss.steps, np.where(loss.steps < loss.steps[start], loss.values, np.nan))
        if diverged
        else loss
    )


def _loss(log: Log, validation: bool) -> Series | None:
    if name := _loss_name(log, validation):
        return log.metrics[name]
    parts = [
        series
        for name, series in log.metrics.items()
        if "loss" in _words(name) and "scale" not in _words(name) and _is_validation(name) == validation
    ]
    if not parts or not all(np.array_equal(part.steps, parts[0].steps) for part in parts):
        return None
    with np.errstate(all="ignore"):
        return Series(parts[0].steps, np.sum([part.values for part in parts], axis=0))
