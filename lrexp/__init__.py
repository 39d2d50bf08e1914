"""Learning-rate schedules for PyTorch that can be declared, swept and compared."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["WSD", "Constant", "Cosine", "Linear", "OneCycle", "RangeTest"]

if TYPE_CHECKING:
    from lrexp.schedulers import WSD, Constant, Cosine, Linear, OneCycle, RangeTest
else:

    def __getattr__(name: str) -> object:
        # On first use, so that `import lrexp` does not load torch.
        if name in __all__:
            return getattr(import_module("lrexp.schedulers"), name)
        raise AttributeError(f"module 'lrexp' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
