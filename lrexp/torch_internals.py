"""What tasks, training and stacks need of torch's private modules, attributes and methods."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map as tree_map
from torch.utils._pytree import tree_map_only as tree_map_only

# The base class of every kind of batch norm
BatchNorm = _BatchNorm
# torch wraps these to hide them from `torch.compile`, and the wrapper imports `torch._dynamo`.
HIDDEN_METHODS = ("add_param_group", "state_dict", "load_state_dict")
# What torch notes on an optimizer for its own warnings and its profiler
OPTIMIZER_NOTES = (
    "_opt_called",
    "_step_count",
    "_zero_grad_profile_name",
    "_warned_capturable_if_run_uncaptured",
)


@contextmanager
def without_dynamo() -> Iterator[None]:
    """Within the block, building, saving or loading an optimizer does not import `torch._dynamo`.

    That import takes half as long as importing torch. The block removes torch's wrappers from the
    `HIDDEN_METHODS`, so do not call those from compiled code within it.
    """
    with ExitStack() as undo:
        for name in HIDDEN_METHODS:
            method = getattr(Optimizer, name)
            if getattr(method, "__globals__", {}).get("__name__") == "torch._compile":
                undo.callback(setattr, Optimizer, name, method)
                setattr(Optimizer, name, method.__wrapped__)
        yield


def shut_down_workers(loading: Any) -> None:
    """Ends the worker processes of a `DataLoader`'s iterator."""
    loading._shutdown_workers()


def writes_to(tensor: Tensor) -> int:
    """torch's count of the writes to a tensor."""
    return tensor._version


def has_global_hooks() -> bool:
    tables = (vars(sys.modules[kind.__module__]) for kind in (nn.Module, Optimizer))
    return any(
        hooks for table in tables for name, hooks in table.items()
        if name.startswith("_global_") and name.endswith("_hooks")
    )  # fmt: skip


def has_step_hooks(optimizer: Optimizer) -> bool:
    """True if it has any that are not lrexp's."""
    hooks = (*optimizer._optimizer_step_pre_hooks.values(), *optimizer._optimizer_step_post_hooks.values())
    return not all(getattr(hook, "__module__", "").startswith("lrexp.") for hook in hooks)


def has_gradient_hooks(model: nn.Module) -> bool:
    on_weights = any(each._backward_hooks or each._post_accumulate_grad_hooks for each in model.parameters())
    return on_weights or any(each._backward_hooks or each._backward_pre_hooks for each in model.modules())


def has_own_forward(model: nn.Module) -> bool:
    """True if any module has a forward hook, or a `forward` that is not its class's."""
    return any(
        each._forward_hooks or each._forward_pre_hooks or "forward" in vars(each) for each in model.modules()
    )


def children_by_name(model: nn.Module) -> dict[str, nn.Module | None]:
    """Unlike `named_children`, it lists a module as often as the model uses it."""
    return model._modules
