"""Reads a job's scores from what its program printed, and from the logs that it wrote."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from lrexp.errors import InputError
from lrexp.readers.metrics import line_metrics
from lrexp.readers.sources import find_logs, load_metrics
from lrexp.sweeps.logged.metrics import final_scores, has_diverged
from lrexp.sweeps.metric import words_of

# With one of these words, a loss is infinite before the first validation, or is no loss at all.
NOT_A_LOSS = {"best", "min", "lowest", "prev", "previous", "scale", "scaler", "threshold", "max"}


@dataclass(frozen=True)
class Scores:
    # The last value of the metric, and of each other number whose name says which way is better
    values: dict[str, float | None]
    # Of all numbers
    names: list[str]
    diverged: bool


def shows_divergence(line: str) -> bool:
    """True if a line of output has a loss that is not finite."""
    lower = line.lower()
    if "loss" not in lower or not ("nan" in lower or "inf" in lower):
        return False
    names = (name for name, value in line_metrics(line).items() if not math.isfinite(value))
    return any("loss" in words_of(name) and not _is_other_loss(name) for name in names)


def _is_other_loss(name: str) -> bool:
    return "loss" in words_of(name) and not NOT_A_LOSS.isdisjoint(words_of(name))


def read_scores(output: Path, folder: Path, metric: str) -> Scores:
    """The scores in the program's output and below its folder.

    What it printed counts first, and then the newest log. An older one can only add digits.
    """
    logs: list[Path] = []
    with suppress(InputError):
        logs = find_logs(folder, need_rates=False) if folder.is_dir() else []
    values: dict[str, float | None] = {}
    names: dict[str, None] = {}
    diverged = is_named = False
    for path in (output, *sorted(logs, key=_written_at, reverse=True)):
        try:
            log = load_metrics(path)
        except InputError:
            continue
        # "test accuracy" is typed as test_accuracy.
        own = next((name for name in log.metrics if _as_typed(name).lower() == metric.lower()), None)
        own = metric if metric in log.metrics else own
        names |= dict.fromkeys(map(_as_typed, log.metrics))
        plain = {name: each for name, each in log.metrics.items() if not _is_other_loss(name)}
        scores = final_scores(replace(log, metrics=plain), beside=None)
        if own:
            last = float(log.metrics[own].values[-1])
            scores[metric] = scores.pop(own, last if math.isfinite(last) else None)
            if not is_named:  # It wins over another loss that stood in for it, such as a test loss.
                values.pop(metric, None)
            is_named = True
        scores = {name if name == metric else _as_typed(name): score for name, score in scores.items()}
        values |= {name: score for name, score in scores.items() if _adds_to(values, name, score)}
        names |= dict.fromkeys(scores)
        diverged = diverged or has_diverged(replace(log, metrics=plain))
    return Scores(values, list(names), diverged)


def _as_typed(name: str) -> str:
    return "_".join(name.split())


def _written_at(path: Path) -> int:
    return next(each for each in (path, *path.parents) if each.exists()).stat().st_mtime_ns


def _adds_to(values: dict[str, float | None], name: str, score: float | None) -> bool:
    """True if the score is the first of its name, or is that one with more digits."""
    if name not in values:
        return True
    known = values[name]
    if known is None or score is None:
        return False
    digits = -int(Decimal(repr(known)).as_tuple().exponent)
    return round(score, digits) == known and math.isclose(score, known, rel_tol=5e-3)
