"""Builds and saves optimizers without loading torch's compiler, which takes half as long as torch itself."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch.optim import Optimizer

# torch wraps these to hide them from `torch.compile`, and the wrapper imports `torch._dynamo`.
HIDDEN_METHODS = ("add_param_group", "state_dict", "load_state_dict")


@contextmanager
def without_dynamo() -> Iterator[None]:
    """Unwraps those methods for the block, which must not call them from compiled code."""
    with ExitStack() as undo:
        for name in HIDDEN_METHODS:
            method = getattr(Optimizer, name)
            if getattr(method, "__globals__", {}).get("__name__") == "torch._compile":
                undo.callback(setattr, Optimizer, name, method)
                setattr(Optimizer, name, method.__wrapped__)
        yield
