"""What a column's name says about it. A JSON key and a TensorBoard tag count as columns."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from lrexp.errors import InputError

# Where a table has several, the first of these wins. A plain `step` may count log calls and not updates.
STEP_NAMES = (
    "global_step", "globalstep", "num_updates", "current_steps", "step", "steps", "iteration", "iter",
    "update", "updates", "batch",
)  # fmt: skip
EPOCH_NAMES = ("epoch", "epochs")
# The columns that state what the steps and the epochs count up to
STEP_TOTAL_NAMES = ("total_steps", "max_steps", "max_iters")
EPOCH_TOTAL_NAMES = ("total_epochs", "max_epochs")
# The columns that say whether a row is of training or of validation
PHASE_NAMES = ("mode", "phase", "split")
VALIDATION = re.compile(r"(?<![a-z])(?:val|valid|validation|eval|evaluation|test|dev)(?![a-z])")
# Each of these matches one word of a metric's name.
LOSS = re.compile(r"(log)?loss(es)?")
LOWER_IS_BETTER = re.compile(
    r"nll|entropy|xent|ppl|perplexity|bp[bcd]|err(ors?)?\d*|[wce]er|mae|s?mape|r?msl?e|brier|ece|fid|lpips"
)
HIGHER_IS_BETTER = re.compile(
    r"(m?acc|accuracy|m?ap|(sacre)?bleu|rouge|ndcg|hits)\d*|rougel(sum)?|f1|(roc)?auc|auroc|auprc|m?iou|m?dice"
    r"|psnr|ssim|precision|recall|r2|mcc|matthews|pearsonr?|spearmanr?|mrr|exact|likelihood"
)
# What is commonly measured: those, also within a word, and what has no known direction
METRIC = re.compile(
    r"loss|acc|prec|top.?\d|ppl|perplexity|bleu|rouge|map|iou|dice|f1|auc|psnr|ssim|recall"
    rf"|(?<![a-z])(?:{LOWER_IS_BETTER.pattern}|{HIGHER_IS_BETTER.pattern}|reward|score)(?![a-z])"
    rf"|^(?:train|{VALIDATION.pattern})$"
)

# A rate's name has this word, in a table, in a printed line and in a config.
RATE_WORD = r"(?:lrs?|learning[ _./-]?rates?)(?![a-z])"
RATE = re.compile(rf"(?<![a-z]){RATE_WORD}")
# Beside it, these words name a setting of the schedule, such as `base_lr` and `train_min_lr`.
PEAK_WORDS = "base|max|peak|init|initial"
SETTING_WORDS = f"{PEAK_WORDS}|min|final|warmup"
# What is only named after a rate, such as `lr_scale`, `lr-SGD-momentum` and `learning-rate vs samples`
NOT_A_RATE = re.compile(
    r"(?:momentum|-weight_decay|__min|__max|type|scheduler|steps|vs samples|vs tokens)$|[=:]"
    r"|(?:mult|multiplier|scaler?|scaling|factor|gamma|drop|ratio|(?<!/)(?<!no_)decay)(?![a-z])"
)
# The user's name for a parameter group in Lightning's `lr-AdamW/no_decay`, which may be any word
GROUP_NAME = re.compile(r"^(lr-[^/]+)/.*?(-momentum|-weight_decay|__min|__max|)$")

MAX_LISTED = 20

# Given the names of some columns, says whether one of them may hold the rates
HasRates = Callable[[Sequence[str]], bool]


class UnknownColumn(InputError):
    """The source lacks the column that was asked for."""


@lru_cache(maxsize=4096)
def metric_name(name: str) -> str:
    """A column's name in lower case, without the `<run> - ` that a table of several runs puts before it."""
    return name.rpartition(" - ")[2].strip().lower()


def run_name(name: str) -> str:
    """The `<run>` of a column named `<run> - <metric>`, or an empty string."""
    return name.rpartition(" - ")[0]


@lru_cache(maxsize=4096)
def short_name(name: str) -> str:
    """The last part of a column's name, in snake case: `train/Global Step` gives `global_step`."""
    return re.sub(r"[\s.-]+", "_", metric_name(name).rpartition("/")[2]).strip("_#")


@lru_cache(maxsize=4096)
def is_rate(name: str, also: str | None = None) -> bool:
    """True for a usual name of a learning rate, or one that the regular expression `also` matches in full."""
    name = metric_name(name)
    has_word = RATE.search(name) or (also and re.fullmatch(also, name))
    return bool(has_word) and not NOT_A_RATE.search(GROUP_NAME.sub(r"\1\2", name))


def is_plain_rate(name: str) -> bool:
    """True for `lr` or `learning_rate` without any other word."""
    return RATE.fullmatch(metric_name(name)) is not None


def is_rate_setting(name: str) -> bool:
    """True if a rate's name has a word of a setting, as `min_lr` and `lr/base` do."""
    name = GROUP_NAME.sub(r"\1", metric_name(name))
    return re.search(rf"(?<![a-z])(?:{SETTING_WORDS})(?![a-z])", name) is not None


def is_peak_key(key: str) -> bool:
    """True for a usual key of the peak rate among a run's arguments, such as `optim.base_lr` or `lr0`."""
    return re.fullmatch(rf"(?:.*[./])?(?:(?:{PEAK_WORDS})[_-])?{RATE_WORD}0?", key.lower()) is not None


@lru_cache(maxsize=4096)
def is_metric(name: str) -> bool:
    """True for a usual name of a loss or a score."""
    return METRIC.search(metric_name(name)) is not None


def is_counter(name: str) -> bool:
    """True for a usual name of a column of steps or epochs."""
    return short_name(name) in STEP_NAMES + EPOCH_NAMES


def numbers_rows(name: str) -> bool:
    """True for a counter, and for a column that says how to read one."""
    return is_counter(name) or short_name(name) in STEP_TOTAL_NAMES + EPOCH_TOTAL_NAMES + PHASE_NAMES


def is_named(name: str, column: str | None) -> bool:
    """True if `name` is the column that the user asked for, whatever its case."""
    return column is not None and name.strip().lower() == column.strip().lower()


def listed(names: Sequence[str], count: int | None = None) -> str:
    """The first few names, for a message. `count` is the number of all, if only some are given."""
    more = (count or len(names)) - MAX_LISTED
    return ", ".join(repr(name[:80]) for name in names[:MAX_LISTED]) + (
        f" and {more} more" if more > 0 else ""
    )


def pick(names: Sequence[str], column: str) -> str:
    """The name that `column` stands for. An exact match wins over one in another case."""
    found = [name for name in names if name == column] or [name for name in names if is_named(name, column)]
    if not found:
        raise UnknownColumn(f"it has no column {column!r}. Its columns are {listed(names)}")
    return found[0]
