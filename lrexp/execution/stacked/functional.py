"""The losses and gradients of a stack of any model that `torch.func.vmap` supports."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.overrides import TorchFunctionMode

from lrexp.execution.stacked.stackable import NotStackable
from lrexp.execution.stacked.weights import StackedWeights
from lrexp.tasks.task import Task, objective_of


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """torch's dropout on a CPU, which draws its mask in the order in which the input lies in memory."""
    if not (training and 0 < p < 1) or input.is_contiguous():
        return nn.functional.dropout(input, p, training, inplace)
    like_input = torch.empty_strided(input.shape, input.stride(), dtype=input.dtype)
    mask = torch.empty_like(like_input).bernoulli_(1 - p).div_(1 - p)
    return input.mul_(mask) if inplace else input * mask


class _DropoutAsAlone(TorchFunctionMode):
    """Replaces vmap's dropout, which gives a transposed input another mask than it gets without vmap."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return (_dropout if func is nn.functional.dropout else func)(*args, **(kwargs or {}))


class _WithLoss(nn.Module):
    """The model and its loss as one module, so that a penalty on the weights sees each job's own."""

    def __init__(self, task: Task, draws_random: bool) -> None:
        super().__init__()
        self.mode = _DropoutAsAlone if draws_random else nullcontext
        self.model, self.objective = task.model, objective_of(task)

    def forward(self, inputs: Any, targets: Any) -> Tensor:
        with self.mode():
            return self.objective.loss(self.model, (inputs, targets))


class FunctionalPass:
    """Called with a stacked batch, returns each job's loss and gradients, by `vmap` and autograd."""

    def __init__(self, task: Task, weights: StackedWeights, draws_random: bool) -> None:
        self.whole = _WithLoss(task, draws_random)
        # With "same", a draw has the shape that it has in one job, and all jobs get it.
        self.randomness = "same" if draws_random else "error"
        self.originals = [weight for weight in task.model.parameters() if weight.requires_grad]
        self.leaves = {name: view.detach().requires_grad_() for name, view in weights.trained.items()}
        # The weights that the first batch did not use, and that the stack therefore does not update
        self.unused = {name: weights.others[name].detach().requires_grad_() for name in weights.unused}
        named = self.leaves | weights.others | self.unused
        self.tensors = {f"model.{name}": each for name, each in named.items()}

    def _loss(self, tensors: dict[str, Tensor], inputs: Any, targets: Any) -> Tensor:
        loss: Tensor = functional_call(self.whole, tensors, (inputs, targets))
        return loss

    def __call__(self, inputs: Any, targets: Any) -> tuple[Tensor, dict[str, Tensor]]:
        losses = vmap(self._loss, randomness=self.randomness)(self.tensors, inputs, targets)
        # The jobs share no weight, so the gradient of the sum holds that of each.
        wanted = [*self.leaves.values(), *self.unused.values(), *self.originals]
        gradients = torch.autograd.grad(losses.sum(), wanted, allow_unused=True)
        used = [each is not None for each in gradients]
        if any(used[-len(self.originals) :]):
            raise NotStackable("the task keeps its own references to the model's weights")
        if not all(used[: len(self.leaves)]) or any(used[len(self.leaves) :]):
            raise NotStackable("the model does not use the same weights in every batch")
        return losses.detach(), dict(zip(self.leaves, gradients, strict=False))
