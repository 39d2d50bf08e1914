"""The metric by which a sweep's jobs are ranked, and which way a metric is better."""

import math
import re
from dataclasses import dataclass

from lrexp.curves import values
from lrexp.errors import SettingError
from lrexp.store.records import Result

ACCURACIES = ("_accuracy", "_acc", "/acc")

# Each of these matches one word of a name.
LOSS = re.compile(r"(log)?loss(es)?")
LOWER_IS_BETTER = re.compile(
    r"nll|entropy|xent|ppl|perplexity|bp[bcd]|err(ors?)?\d*|[wce]er|mae|s?mape|r?msl?e|brier|ece|fid|lpips"
)
HIGHER_IS_BETTER = re.compile(
    r"(m?acc|accuracy|m?ap|(sacre)?bleu|rouge|ndcg|hits)\d*|rougel(sum)?|f1|(roc)?auc|auroc|auprc|m?iou|m?dice"
    r"|psnr|ssim|precision|recall|r2|mcc|matthews|pearsonr?|spearmanr?|mrr|exact|likelihood"
)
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


@dataclass(frozen=True)
class Metric:
    """A field of a job's result, such as `val_loss`, and whether higher is better."""

    name: str
    maximise: bool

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

    def value(self, result: Result) -> float | None:
        """The job's score. None if the job did not finish, or its score is missing or not finite."""
        value = result.metrics.get(self.name) if result.status == "done" else None
        return value if value is not None and math.isfinite(value) else None

    def cost(self, value: float | None) -> float:
        """A sort key for a score: lower is better, and a missing score is infinite."""
        return math.inf if value is None else -value if self.maximise else value

    def show(self, value: float | None) -> str:
        """The score, formatted for a table."""
        return show_score(self.name, value)


def show_score(name: str, value: float | None) -> str:
    """An accuracy as a percentage, any other score to four digits, and a missing one as "-"."""
    if value is None:
        return "-"
    return f"{value:.1%}" if name.endswith(ACCURACIES) and value <= 1 else f"{value:.4g}"
