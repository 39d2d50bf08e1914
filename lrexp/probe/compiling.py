"""Keeps the probe and `torch.compile` out of each other's way."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch

from .patches import Listener


def uncompiled(function: Listener, give_up: Callable[[Exception], None]) -> Listener:
    """The function, hidden from the compiler: its counters would have the step compiled again and again.

    `fullgraph=True` allows no such call. There it is left out, and `give_up` is told.
    """
    if (
        "torch._dynamo" not in sys.modules
    ):  # which is slow to load, and which this loads only when it is called
        return torch._disable_dynamo(function)  # type: ignore[attr-defined]
    hidden: Listener = torch._dynamo.disable(function)
    is_traced = getattr(torch.compiler, "is_dynamo_compiling", None)
    compiler = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", None)
    if is_traced is None or compiler is None:
        return hidden

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def is_in_one_graph() -> bool:
        translator = torch._dynamo.symbolic_convert.InstructionTranslator.current_tx()
        if translator.one_graph:
            give_up(RuntimeError("a step is compiled with fullgraph=True, in which no hook can run"))
        return bool(translator.one_graph)

    def call(*args: Any) -> Any:
        if is_traced():
            return None if is_in_one_graph() else hidden(*args)
        # Hiding takes as long as the hook itself, and is needed only within compiled code.
        return hidden(*args) if compiler() else function(*args)

    return call


def keep_hooks_under_compile() -> None:
    """Loads the compiler, whose first use takes the hooks off every optimizer in torch 2.1."""
    patcher = getattr(import_module("torch._dynamo.eval_frame"), "TorchPatcher", None)
    patch = getattr(getattr(patcher, "patch", None), "__wrapped__", None)
    if patcher is None or patch is None or "hooked" not in patch.__code__.co_names:
        return
    patcher.patch()  # It runs only once.
    for each in vars(torch.optim).values():
        if isinstance(each, type) and issubclass(each, torch.optim.Optimizer) and "step" in vars(each):
            step: Any = each.step
            if "profile_name" not in step.__code__.co_varnames:
                each.step = each.profile_hook_step(step)  # type: ignore[method-assign,assignment]
