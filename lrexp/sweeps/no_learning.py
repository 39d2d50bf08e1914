"""Tells whether a setting has learnt nothing. If even the best one has not, a sweep has no winner."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from lrexp.errors import InputError
from lrexp.readers.logs.watch import OUTPUT
from lrexp.readers.sources import load_metrics
from lrexp.sweeps.logged.metrics import first_scores
from lrexp.sweeps.metric import Metric
from lrexp.sweeps.settings import Setting

# A gain on the untrained model counts from this share of its score, or of its error rate.
LEAST_GAIN = 0.01
# A gain on guessing counts from this log-likelihood over all the labels.
LEAST_LOG_LIKELIHOOD = 3.0
ADVICE = "So the ranking shows nothing. Try other peaks or a longer run, and check the labels."


def no_learning(best: Setting, metric: Metric, margin: float = 0.0) -> str | None:
    """A warning if the setting is no better than the untrained model, or than guessing.

    A gain on guessing must also exceed `margin`, as a share of its loss.
    """
    known = best.jobs[0].spec.untrained
    losses = [Metric(name, maximise=False) for name in ("val_loss", "train_loss") if name in known]
    # The losses too, because a metric may be coarse, or be the best of all validations.
    judged = [*losses, *([metric] if metric.name != "train_loss" else [])] if losses else []
    found = [_no_better_than_untrained(best, each) for each in judged]
    warning = found[-1] if found and all(found) else None
    return warning or _no_better_than_guessing(best, margin)


def no_learning_in_output(ranked: Sequence[Setting], metric: Metric) -> str | None:
    """A warning if a program's best setting ends no better than all the settings' jobs began.

    The best one's output is read first, and usually settles it.
    """
    best, warning = ranked[0], None
    for setting in ranked if len(ranked) > 1 and best.jobs[0].spec.program else ():
        try:
            first = first_scores(load_metrics(setting.jobs[0].folder.path / OUTPUT), metric.name)
        except InputError:
            return None
        jobs = [replace(job, spec=replace(job.spec, untrained=first)) for job in best.jobs]
        if (found := no_learning(replace(best, jobs=jobs), metric)) is None:
            return None
        warning = warning or found
    return warning


def _no_better_than_untrained(best: Setting, metric: Metric) -> str | None:
    score = _score(best, metric.name)
    untrained = _mean(job.spec.untrained.get(metric.name) for job in best.jobs)
    if score is None or untrained is None:
        return None
    is_share = metric.maximise and 0 <= untrained <= 1
    if metric.cost(untrained) - metric.cost(score) > LEAST_GAIN * (
        1 - untrained if is_share else abs(untrained)
    ):
        return None
    rival = (
        "the first row of a log"
        if best.jobs[0].logged or best.jobs[0].spec.program
        else "the untrained model"
    )
    return _warning(metric, score, f"{rival} ({metric.show(untrained)})")


def _no_better_than_guessing(best: Setting, margin: float) -> str | None:
    """By the loss where that of guessing is known: on unbalanced labels, accuracy can hide learning."""
    labels, loss, accuracy = (
        _mean(job.spec.guessing.get(name) for job in best.jobs)
        for name in ("labels", "val_loss", "val_accuracy")
    )
    if labels is None or accuracy is None:
        return None
    reached_loss, reached_accuracy = _score(best, "val_loss"), _score(best, "val_accuracy")
    # An overconfident model can have a high loss, and still be right more often than guessing.
    standard_error = math.sqrt(accuracy * (1 - accuracy) / labels)
    if reached_accuracy is not None and reached_accuracy > accuracy + 3 * standard_error:
        return None
    if loss is not None and reached_loss is not None:
        if loss - reached_loss > max(margin * loss, LEAST_LOG_LIKELIHOOD / labels):
            return None
        metric, reached, guessed = Metric("val_loss", maximise=False), reached_loss, loss
    elif reached_accuracy is not None:
        metric, reached, guessed = Metric("val_accuracy", maximise=True), reached_accuracy, accuracy
    else:
        return None
    return _warning(metric, reached, f"guessing from how often each label occurs ({metric.show(guessed)})")


def _warning(metric: Metric, score: float, rival: str) -> str:
    found = f"The best setting's {metric.name}, {metric.show(score)},"
    return f"{found} is not clearly better than that of {rival}. {ADVICE}"


def _score(setting: Setting, name: str) -> float | None:
    return _mean(job.result.metrics.get(name) for job in setting.jobs)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
