"""Tells whether a setting has learnt nothing. If even the best one has not, a sweep has no winner."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from statistics import fmean

from lrexp.errors import InputError
from lrexp.readers.logs.watch import OUTPUT
from lrexp.readers.sources import load_metrics
from lrexp.sweeps.logged.metrics import first_scores
from lrexp.sweeps.metric import Metric
from lrexp.sweeps.ranking import Ranking
from lrexp.sweeps.settings import Setting

# A gain on the untrained model counts from this share of its score, or of its error rate.
LEAST_GAIN = 0.01
# A gain on guessing counts from this log-likelihood over all the labels.
LEAST_LOG_LIKELIHOOD = 3.0
# Where the untrained score is unknown: a model that learns tells apart two peaks with this ratio.
WIDE = 20
# A gap that is within the noise between seeds counts from so many times `LEAST_GAIN`.
NOISY = 5
# An accuracy that may be the same at every peak because the task is solved
SURELY_LEARNT = 0.95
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


def no_learning_in_sweep(ranking: Ranking) -> str | None:
    """A warning if the best setting has learnt nothing, by the most direct evidence that the jobs have."""
    ranked, metric = [each for each in ranking.settings if each.mean is not None], ranking.metric
    best = ranked[0]
    spec = best.jobs[0].spec
    if spec.untrained or not (spec.program or best.jobs[0].logged or spec.total_steps is None):
        return no_learning(best, metric)
    if len(ranked) < 2:
        return None
    # The best one's output is read first, and usually settles it.
    warning = None
    for setting in ranked:
        if not (first := _first_printed(setting, metric)):
            return _peaks_score_alike(ranking)
        jobs = [replace(job, spec=replace(job.spec, untrained=first)) for job in best.jobs]
        if (found := no_learning(replace(best, jobs=jobs), metric)) is None:
            return None
        warning = warning or found
    return warning


def _first_printed(setting: Setting, metric: Metric) -> dict[str, float]:
    """The first scores in a program's output. Empty for any other job, or if it has printed none."""
    job = setting.jobs[0]
    with suppress(InputError):
        return first_scores(load_metrics(job.folder.path / OUTPUT), metric.name) if job.spec.program else {}
    return {}


def _peaks_score_alike(ranking: Ranking) -> str | None:
    """Without a first score: a warning if every family's lowest peaks are as good as the best setting."""
    best, metric = ranking.settings[0], ranking.metric
    assert best.mean is not None
    is_share = metric.maximise and 0 <= best.mean <= metric.perfect
    least_gain = LEAST_GAIN * (metric.perfect - best.mean if is_share else abs(best.mean))
    if is_share and best.mean > SURELY_LEARNT * metric.perfect:
        return None

    def is_alike(setting: Setting) -> bool:
        gap = metric.cost(setting.mean) - metric.cost(best.mean)
        return gap <= least_gain * (NOISY if ranking.is_tied(setting) else 1)

    spans = []
    for family in ranking.families.values():
        scored = sorted((x for x in family if x.mean is not None and x.peak), key=lambda x: x.peak or 0)
        alike = [each.peak or 0 for each in takewhile(is_alike, scored)]
        if scored and not alike:
            return None
        is_flat = len(alike) > 1 and all(each.mean == best.mean for each in scored)
        spans += [alike] if is_flat or (len(alike) > 2 and alike[-1] >= WIDE * alike[0]) else []
    if not spans:
        return None
    return (
        f"Every peak from {spans[0][0]:g} to {spans[0][-1]:g} scores about the best {metric.name}, "
        f"{metric.show(best.mean)}, as where nothing is learnt or the rate is not used. {ADVICE}"
    )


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
