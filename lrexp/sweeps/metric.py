"""The metric by which a sweep's jobs are ranked, and which way a metric is better."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from lrexp.curves import values
from lrexp.errors import SettingError
from lrexp.readers.parsing.names import HIGHER_IS_BETTER, LOSS, LOWER_IS_BETTER
from lrexp.store.records import Result

ACCURACY = re.compile(r"acc\d*|accuracy|top\d+")
# It names an accuracy unless another word says more, as in `top1_error`.
TOP_K = re.compile(r"top\d*")
# After a metric's word, these make it another quantity: `loss_scale`, `acc_std`, `acc_at_best_loss`.
DERIVED = re.compile(
    r"scale|weight|coeff?|std|stderr|var|gap|drop|diff|delta|gain|change|decrease|reduction|improvement|best"
)
NEGATION = re.compile(r"neg|negative|negated|minus|inverse")
# Where "neg" is a sign, as in scikit-learn's scorers. In `neg_loss` it may mean the negative examples.
NEGATED = re.compile(r"\bneg\w* (log ?loss|log likelihood|brier|r?mse|mae|(root|mean|median) .*error)\b")


def words_of(name: str) -> list[str]:
    """The words of a metric's name, in lower case: `val/box_loss` and `valBoxLoss` have val, box and loss."""
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})", " ", name).lower())


@cache
def higher_is_better(name: str) -> bool | None:
    """Whether a higher value of the metric is better. None if its name leaves that in doubt."""
    words = words_of(name)
    lower, higher = (
        [index for index, word in enumerate(words) if any(each.fullmatch(word) for each in patterns)]
        for patterns in ((LOSS, LOWER_IS_BETTER), (HIGHER_IS_BETTER,))
    )
    if "entropy" in words and "cross" not in words:  # A policy's entropy is no loss.
        lower.remove(words.index("entropy"))
    if not lower and not higher:
        higher = [index for index, word in enumerate(words) if TOP_K.fullmatch(word)]
    known = lower + higher
    ends_in_loss = bool(words and LOSS.fullmatch(words[-1])) and "best" not in words[1:]
    if not known or (not ends_in_loss and any(map(DERIVED.fullmatch, words[min(known) :]))):
        return None
    if any(map(NEGATION.fullmatch, words)):
        return bool(lower) if NEGATED.search(" ".join(words)) else None
    if lower and higher:  # `dice_loss` and `loss_iou` are losses.
        return False if any(map(LOSS.fullmatch, words)) else None
    return bool(higher)


def is_accuracy(name: str) -> bool:
    """True for a name such as `val_accuracy`, `val/acc1` or `eval_top5`."""
    return bool(higher_is_better(name)) and any(map(ACCURACY.fullmatch, words_of(name)))


@dataclass(frozen=True)
class Metric:
    """A field of a job's result, such as `val_loss`, and whether higher is better."""

    name: str
    maximise: bool
    # The score of a perfect model, if the metric is a share: 100 for an accuracy in percent
    perfect: float = 1.0

    @classmethod
    def of(cls, name: str, mode: str) -> "Metric":
        """The metric for `metric` and `metric_mode`. The mode `auto` raises if the name does not say."""
        chosen = values.choice("metric_mode", mode, ("auto", "min", "max"))
        maximise = higher_is_better(name) if chosen == "auto" else chosen == "max"
        if maximise is None:
            raise SettingError(
                {"metric": name},
                "does not say whether higher or lower is better. Add metric_mode=min or metric_mode=max.",
            )
        return cls(name, maximise)

    def on_scale_of(self, results: Iterable[Result]) -> "Metric":
        """The metric on one scale for all these results. An accuracy over 1 shows that all are in percent."""
        in_percent = is_accuracy(self.name) and any((x.metrics.get(self.name) or 0) > 1 for x in results)
        return replace(self, perfect=100.0 if in_percent else 1.0)

    @property
    def is_share(self) -> bool:
        """True for an accuracy from 0 to 1, which is shown as a percentage."""
        return is_accuracy(self.name) and self.perfect == 1

    def value(self, result: Result) -> float | None:
        """The job's score. None if the job did not finish, or its score is missing or not finite."""
        value = result.metrics.get(self.name) if result.status == "done" else None
        return value if value is not None and math.isfinite(value) else None

    def cost(self, value: float | None) -> float:
        """A sort key for a score: lower is better, and a missing score is infinite."""
        return math.inf if value is None else -value if self.maximise else value

    def show(self, value: float | None) -> str:
        """An accuracy as a percentage, any other score to four digits, and a missing one as "-"."""
        if value is None:
            return "-"
        return f"{value:.1%}" if self.is_share and value <= 1 else f"{value:.4g}"


def show_scores(name: str, results: Iterable[Result]) -> list[str]:
    """Each result's value of a metric as text, all on one scale."""
    results = list(results)
    metric = Metric(name, maximise=False).on_scale_of(results)
    return [metric.show({**each.metrics, **each.extras}.get(name)) for each in results]
