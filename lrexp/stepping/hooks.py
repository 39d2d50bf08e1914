"""Lets a scheduler see what its optimizer does, without keeping the scheduler alive."""

import weakref
from typing import Any

from torch.compiler import is_compiling
from torch.optim import Optimizer


def unwrapped(optimizer: Optimizer) -> Optimizer:
    """Accelerate's and Lightning's wrappers have no hooks of their own."""
    while isinstance(inner := getattr(optimizer, "optimizer", None), Optimizer):
        optimizer = inner
    return optimizer


def watch(optimizer: Optimizer, watcher: object) -> None:
    """Call the watcher before and after each update and each load, where it has the method for that."""
    optimizer = unwrapped(optimizer)
    found = weakref.ref(watcher)

    def calling(method: str) -> Any:
        def hook(optimizer: Optimizer, *_: object) -> None:
            # A compiled step would be guarded on the counts, and compiled again each time.
            if not is_compiling() and (alive := found()) is not None:
                getattr(alive, method)(optimizer)

        return hook

    for register, method in (
        (optimizer.register_step_pre_hook, "_before_update"),
        (optimizer.register_step_post_hook, "_after_update"),
        (optimizer.register_load_state_dict_pre_hook, "_before_load"),
        (optimizer.register_load_state_dict_post_hook, "_after_load"),
    ):
        if not hasattr(watcher, method):
            continue
        try:
            handle = register(calling(method))
        except AttributeError:  # a subclass that leaves out Optimizer's constructor
            return
        weakref.finalize(watcher, handle.remove)
