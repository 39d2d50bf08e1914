"""Learning-rate schedules for PyTorch that can be declared, swept and compared."""

import os
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from lrexp import migrations

migrations.make_old_names_importable()

__all__ = [
    "WSD",
    "Constant",
    "Cosine",
    "Exponential",
    "InverseSqrt",
    "Linear",
    "OneCycle",
    "Phases",
    "Polynomial",
    "RangeTest",
    "Restarts",
    "Step",
    "Task",
    "Trace",
    "check",
    "compare",
    "for_lightning",
    "plot",
    "read",
    "record",
    "register",
    "sweep",
    "translate",
    "watch",
]

if TYPE_CHECKING:
    from lrexp.analysis.compare import compare
    from lrexp.api import check, sweep, translate
    from lrexp.config.lightning import for_lightning
    from lrexp.config.register import register
    from lrexp.programs.in_process import watch
    from lrexp.report.figures import plot
    from lrexp.schedulers import (
        WSD,
        Constant,
        Cosine,
        Exponential,
        InverseSqrt,
        Linear,
        OneCycle,
        Phases,
        Polynomial,
        RangeTest,
        Restarts,
        Step,
    )
    from lrexp.stepping.recording import record
    from lrexp.tasks.task import Task
    from lrexp.trace import Trace
else:
    _HOMES = {
        **dict.fromkeys(("Constant", "Cosine", "Exponential", "InverseSqrt", "Linear", "WSD"), "schedulers"),
        **dict.fromkeys(("OneCycle", "Phases", "Polynomial", "RangeTest", "Restarts", "Step"), "schedulers"),
        "Task": "tasks.task",
        "Trace": "trace",
        "check": "api",
        "compare": "analysis.compare",
        "for_lightning": "config.lightning",
        "plot": "report.figures",
        "sweep": "api",
        "translate": "api",
        "record": "stepping.recording",
        "register": "config.register",
        "watch": "programs.in_process",
    }

    def __getattr__(name: str) -> object:
        # On first use, so that `import lrexp` does not load torch.
        if name in _HOMES:
            return getattr(import_module(f"lrexp.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'lrexp' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def read(
    path: str | os.PathLike[str],
    *,
    column: str | None = None,
    pattern: str | None = None,
    steps: int | None = None,
    settings: Mapping[str, object] | None = None,
    steps_per_epoch: int | None = None,
) -> "Trace":
    """The learning rate that each update used.

    Args:
        path: A run's folder, a training log or a trainer's config. Its kind is told from its content.
        column: As `--column` of `lrexp check`: the column, key or tag that holds the rate.
        pattern: As `--pattern`: a regular expression with the groups `lr` and `step`.
        steps: As `--steps`: the length of the run to trace a config for.
        settings: As `--set`: values that replace a config's own, or fill those that it leaves open.
        steps_per_epoch: The updates in an epoch, for a log or a config that counts in epochs.

    Example:
        >>> trace = lrexp.read("checkpoint-500/trainer_state.json")
        >>> trace.steps, trace.rates[0]
        >>> planned = lrexp.read("pretrain.sh", steps=5000, settings={"LR": 3e-4})
    """
    from lrexp.readers import sources

    return sources.read(
        path, column=column, pattern=pattern, steps=steps, settings=settings, steps_per_epoch=steps_per_epoch
    )
