"""The commands as functions, for notebooks and tests: `lrexp.check`, `lrexp.translate` and `lrexp.sweep`."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lrexp.errors import InputError
from lrexp.trace import RateLog, Trace

if TYPE_CHECKING:
    from lrexp.report.notebook import CheckResult
    from lrexp.report.sweep_result import SweepResult
    from lrexp.tasks.task import Task
    from lrexp.translation import Translation


def check(
    source: str | os.PathLike[str] | Trace,
    expect: str | None = None,
    *,
    ignore: Collection[str] = (),
    partial: bool = False,
    column: str | None = None,
    pattern: str | None = None,
    steps: int | None = None,
    settings: Mapping[str, object] | None = None,
    steps_per_epoch: int | None = None,
) -> "CheckResult":
    """The schedule that a source shows, as `.fit`, and its faults and notes, as `.findings`.

    Args:
        source: A path that `lrexp.read` takes, or a trace.
        expect, ignore, partial: As the options of `lrexp check`.
        column, pattern, steps, settings, steps_per_epoch: As for `lrexp.read`.

    Example:
        >>> result = lrexp.check("train.log", "cosine,peak=3e-4")
        >>> assert result, result.findings
    """
    from lrexp.analysis import check as checking
    from lrexp.analysis.expectations import Expected
    from lrexp.analysis.rules import SEVERITIES
    from lrexp.curves import values
    from lrexp.report.notebook import CheckResult

    if not isinstance(expect, str | None):
        raise InputError('Give expect as text, as for --expect: "cosine,peak=3e-4".')
    expected = Expected.parse([expect or ""])
    rules = [
        values.choice("ignore", x, SEVERITIES) for x in ([ignore] if isinstance(ignore, str) else ignore)
    ]
    log = _log_of(source, column, pattern, steps, settings, steps_per_epoch, with_metrics=True)
    if steps_per_epoch is not None:
        log = log.in_steps(values.whole("steps_per_epoch", steps_per_epoch))
    return CheckResult(**vars(checking.check(log, expected, rules, partial=partial)))


def translate(
    source: str | os.PathLike[str] | Trace,
    to: str,
    *,
    column: str | None = None,
    pattern: str | None = None,
    steps: int | None = None,
    settings: Mapping[str, object] | None = None,
    steps_per_epoch: int | None = None,
) -> "Translation":
    """Another system's config of a schedule, as `.config`, and its `.comparison` with the source.

    Args:
        source: A path that `lrexp.read` takes, or a trace.
        to: The system, as `--to` of `lrexp translate` names it: "transformers", "torch", "lrexp", ...
        column, pattern, steps, settings, steps_per_epoch: As for `lrexp.read`.

    Example:
        >>> result = lrexp.translate("pretrain.sh", "transformers")
        >>> assert result.comparison.match
    """
    from lrexp import translation

    log = _log_of(source, column, pattern, steps, settings, steps_per_epoch)
    return translation.translate(log, to, steps=steps, steps_per_epoch=steps_per_epoch)


def _log_of(
    source: object,
    column: str | None,
    pattern: str | None,
    steps: int | None,
    settings: Mapping[str, object] | None,
    steps_per_epoch: int | None,
    with_metrics: bool = False,
) -> RateLog:
    from lrexp.readers.configs import Supplied
    from lrexp.readers.sources import load

    if isinstance(source, str | os.PathLike):
        supplied = Supplied(steps, settings or {}, steps_per_epoch=steps_per_epoch)
        return load(source, column, supplied, pattern=pattern, with_metrics=with_metrics)
    if not isinstance(source, Trace):
        raise InputError(
            f"The source is a path, or a trace as from lrexp.record; got a {type(source).__name__}."
        )
    if not source.rates.size:
        raise InputError("The trace has no steps.")
    return RateLog.of(source)


def sweep(task: "Callable[..., Task] | Sequence[str | os.PathLike[str]]", *overrides: str) -> "SweepResult":
    """Runs a sweep in this process, and returns its `.best` setting, its summary's `.rows` and its `.folder`.

    Args:
        task: A function that returns a `lrexp.Task`, or a program's command as a list of words.
        overrides: What would follow `lrexp run -m`, one word each.

    Raises:
        InputError: For bad input, and if every job has failed.

    Example:
        >>> lrexp.sweep(build_task, "schedule=cosine,wsd", "lr=auto").best
        >>> lrexp.sweep(["python", "train.py", "--seed", "{seed}"], "schedule=own,cosine", "lr=auto")
    """
    from lrexp.cli.run import sweep_in_process
    from lrexp.report.sweep_result import SweepResult

    if not all(isinstance(each, str) for each in overrides):
        raise InputError('Give each override as a string of its own: sweep(task, "lr=auto", "seed=0,1").')
    if callable(task):
        with _importable(task) as target:
            folder = sweep_in_process(["task=function", f"task._target_={target}", *overrides])
    elif isinstance(task, list | tuple) and task:
        folder = sweep_in_process([*overrides, "--", *map(str, task)])
    else:
        raise InputError(
            f"sweep got a {type(task).__name__} as its task. Give a function that returns a new lrexp.Task "
            'for each job, or a command as a list, such as ["python", "train.py"].'
        )
    return SweepResult.read(folder)


@contextmanager
def _importable(function: Callable[..., object]) -> Iterator[str]:
    """The function's `_target_`. One that cannot be imported, such as a lambda, is lent to `__main__`."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__name__", "function")
    if getattr(sys.modules.get(module), name, None) is function and name.isascii():
        yield f"{module}.{name}"
        return
    name = f"_task_{re.sub('[^0-9A-Za-z_]', '', name)}"
    setattr(sys.modules["__main__"], name, function)
    try:
        yield f"__main__.{name}"
    finally:
        delattr(sys.modules["__main__"], name)
