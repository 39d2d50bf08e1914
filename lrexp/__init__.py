"""Learning-rate schedules for PyTorch that can be declared, swept and compared."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "WSD",
    "Constant",
    "Cosine",
    "Linear",
    "OneCycle",
    "RangeTest",
    "Task",
    "Trace",
    "compare",
    "read",
    "record",
    "register",
]

if TYPE_CHECKING:
    from lrexp.app.register import register
    from lrexp.schedulers import WSD, Constant, Cosine, Linear, OneCycle, RangeTest
    from lrexp.traces.compare import compare
    from lrexp.traces.trace import Trace
    from lrexp.training.recording import record
    from lrexp.training.task import Task
else:
    _HOMES = {
        **dict.fromkeys(("WSD", "Constant", "Cosine", "Linear", "OneCycle", "RangeTest"), "schedulers"),
        "Task": "training.task",
        "Trace": "traces.trace",
        "compare": "traces.compare",
        "record": "training.recording",
        "register": "app.register",
    }

    def __getattr__(name: str) -> object:
        # On first use, so that `import lrexp` does not load torch.
        if name in _HOMES:
            return getattr(import_module(f"lrexp.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'lrexp' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def read(path: str | os.PathLike[str]) -> "Trace":
    """The rates that a run used, from its folder, a training log or a config."""
    from lrexp.traces import sources

    return sources.read(path)
