"""Registers a scheduler's methods as hooks of its optimizer, without keeping the scheduler alive."""

import weakref
from collections.abc import Callable
from typing import Any

from torch.compiler import is_compiling
from torch.optim import Optimizer

Hook = Callable[[Optimizer], None]


def unwrapped(optimizer: Optimizer) -> Optimizer:
    """The optimizer inside Accelerate's or Lightning's wrapper, which has no hooks of its own."""
    while isinstance(inner := getattr(optimizer, "optimizer", None), Optimizer):
        optimizer = inner
    return optimizer


class CompiledUpdates:
    """Records that the optimizer has updated inside `torch.compile`, where the methods are not called."""

    seen = False


def allow_replaced_step(optimizer: Optimizer) -> None:
    """Keeps torch's scheduler from wrapping an `optimizer.step` that is no method, as a compiled one is."""
    step: Any = optimizer.step
    if not hasattr(step, "__func__"):
        step._wrapped_by_lr_sched = step._with_counter = True  # torch's marks, since 2.4 and before


def has_had_scheduler(optimizer: Optimizer) -> bool:
    """True if a torch scheduler has been built on this very optimizer."""
    return hasattr(optimizer.step, "_wrapped_by_lr_sched") or hasattr(optimizer.step, "_with_counter")


def register_hooks(
    optimizer: Optimizer,
    *,
    before_update: Hook | None = None,
    after_update: Hook | None = None,
    before_load: Hook | None = None,
    after_load: Hook | None = None,
) -> CompiledUpdates:
    """Calls these bound methods around the optimizer's `step()` and `load_state_dict()`."""
    optimizer, compiled = unwrapped(optimizer), CompiledUpdates()
    for register, method in (
        (optimizer.register_step_pre_hook, before_update),
        (optimizer.register_step_post_hook, after_update),
        (optimizer.register_load_state_dict_pre_hook, before_load),
        (optimizer.register_load_state_dict_post_hook, after_load),
    ):
        if method is not None:
            _register_weakly(register, method, compiled)
    return compiled


def _register_weakly(register: Callable[[Any], Any], method: Any, compiled: CompiledUpdates) -> None:
    """The hook is removed when the method's object is garbage-collected."""
    owner, function = weakref.ref(method.__self__), method.__func__

    def hook(optimizer: Optimizer, *_: object) -> None:
        if is_compiling():  # It would be guarded on the counts, and compiled again each time.
            compiled.seen = True
        elif (alive := owner()) is not None:
            function(alive, optimizer)

    try:
        handle = register(hook)
    except AttributeError:  # a subclass that leaves out Optimizer's constructor
        return
    weakref.finalize(method.__self__, handle.remove)
