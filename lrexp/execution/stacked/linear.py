"""A fast path for linear classifiers: layers as batched matrix products, with the backward pass written out.

Activations are (job, feature, row), so that a softmax over a few classes still fills the CPU's vectors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lrexp.execution.stacked.products import Product, by_numpy, by_torch, numpy_is_quicker
from lrexp.execution.stacked.weights import StackedWeights
from lrexp.tasks.objective import is_plain_cross_entropy
from lrexp.torch_internals import children_by_name, has_own_forward
from lrexp.training.config import RunConfig
from lrexp.training.state import TrainState

aten = torch.ops.aten


@dataclass(frozen=True)
class Activation:
    """An in-place activation. `backward` takes the gradient, and the output of `forward`."""

    forward: Callable[[Tensor], object]
    backward: Callable[[Tensor, Tensor], object]


ACTIVATIONS: dict[type, Activation] = {
    nn.ReLU: Activation(Tensor.relu_, lambda g, y: aten.threshold_backward.grad_input(g, y, 0, grad_input=g)),
    nn.Tanh: Activation(Tensor.tanh_, lambda g, y: aten.tanh_backward.grad_input(g, y, grad_input=g)),
    nn.Sigmoid: Activation(
        Tensor.sigmoid_, lambda g, y: aten.sigmoid_backward.grad_input(g, y, grad_input=g)
    ),
}


def is_linear_classifier(job: TrainState, weights: StackedWeights) -> bool:
    """True for a `Sequential` of alternating linear layers and activations, under plain cross-entropy.

    An activation may be followed by dropout.
    """
    task, data = job.task, job.prepared.train.on_device
    if type(task.model) is not nn.Sequential or data is None or not _is_cross_entropy(task.loss):
        return False
    layers, (inputs, targets) = [module for _, module, _ in _with_dropout(task.model)], data
    return (
        all(type(layer) is nn.Linear and layer.bias is not None for layer in layers[::2])
        and all(type(layer) in ACTIVATIONS for layer in layers[1::2])
        and len(layers) % 2 == 1
        and len(weights.trained) == len(layers) + 1
        and not has_own_forward(task.model)
        and (inputs.ndim, targets.ndim, targets.dtype) == (2, 1, torch.int64)
        and bool(targets.min() >= 0)
    )


def _with_dropout(model: nn.Module) -> list[tuple[str, Any, float]]:
    """Each module's name, the module, and its dropout: that of an `nn.Dropout` that follows an activation."""
    found: list[tuple[str, Any, float]] = []
    children = children_by_name(model)
    for before, (name, module) in zip([None, *children.values()], children.items(), strict=False):
        if type(before) in ACTIVATIONS and type(module) is nn.Dropout and module.p < 1:
            found[-1] = (*found[-1][:2], module.p if module.training else 0)
        else:
            found.append((name, module, 0))
    return found


def _is_cross_entropy(loss: object) -> bool:
    return is_plain_cross_entropy(loss) and getattr(loss, "ignore_index", -1) < 0


class _Layer:
    """One linear layer of all jobs, with buffers for its output and that output's gradient."""

    # Set for all but the last layer, whose output gradient comes from the loss
    compute_output_gradient: Product

    def __init__(
        self,
        name: str,
        activation: Activation | None,
        dropout: float,
        weights: StackedWeights,
        into: dict[str, Tensor],
        rows: int,
    ) -> None:
        self.weight, self.bias = weights.trained[f"{name}.weight"], weights.trained[f"{name}.bias"][..., None]
        self.weight_gradient, self.bias_gradient = into[f"{name}.weight"], into[f"{name}.bias"]
        self.activation = activation
        # Kept between updates, because memory of this size comes fresh from the system each time
        self.output = self.weight.new_empty(*self.weight.shape[:2], rows)
        self.output_gradient = torch.empty_like(self.output)
        self.dropout, self.mask = dropout, self.weight.new_empty(self.output.shape[1:])
        # What the next layer reads. The activation's backward pass needs the output as it was.
        self.after_dropout = torch.empty_like(self.output) if dropout else self.output

    def drop(self) -> None:
        """Draws one mask for all jobs, in the (row, feature) order in which a lone job draws it."""
        kept = 1 - self.dropout
        torch.div(self.mask.new_empty(self.mask.T.shape).bernoulli_(kept).T, kept, out=self.mask)
        torch.mul(self.output, self.mask, out=self.after_dropout)

    def connect(self, inputs: Tensor, product: Callable[..., Product]) -> None:
        """Binds the layer's matrix products to the tensor that holds its input."""
        self.compute_output = product(self.weight, inputs, self.output)
        self.compute_weight_gradient = product(self.output_gradient, inputs.mT, self.weight_gradient)


class LinearPass:
    """Called with a stacked batch, returns each job's loss and gradients, without autograd."""

    def __init__(self, model: nn.Module, weights: StackedWeights, config: RunConfig) -> None:
        rows, matrices = config.batch_size, [each for each in weights.trained.values() if each.ndim == 3]
        shapes = [(*each.shape[1:], rows) for each in matrices]
        self.product = by_numpy if numpy_is_quicker(matrices[0].device, shapes) else by_torch
        # Straight into the flat buffer, unless torch would be slow there or a later pass would overwrite it
        self.gradients = (
            weights.gradients
            if self.product is by_numpy and config.accumulate == 1
            else {name: each.new_empty(each.shape) for name, each in weights.trained.items()}
        )
        modules = _with_dropout(model)
        after = [*((ACTIVATIONS[type(module)], dropout) for _, module, dropout in modules[1::2]), (None, 0)]
        self.layers = [
            _Layer(name, activation, dropout, weights, self.gradients, rows)
            for (name, _, _), (activation, dropout) in zip(modules[::2], after, strict=True)
        ]
        for below, layer in pairwise(self.layers):
            layer.connect(below.after_dropout, self.product)
            below.compute_output_gradient = self.product(
                layer.weight.mT, layer.output_gradient, below.output_gradient
            )
        self.minus_one = matrices[0].new_full((len(matrices[0]), 1, rows), -1)

    def __call__(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        self.layers[0].connect(inputs.mT, self.product)
        # numpy would warn of a job that diverges.
        with np.errstate(all="ignore"):
            losses = self._forward(targets.unsqueeze(1))
            self._backward()
        return losses, self.gradients

    def _forward(self, targets: Tensor) -> Tensor:
        """Returns the losses, and sets the gradient of the last layer's output."""
        for layer in self.layers:
            layer.compute_output()
            layer.output.add_(layer.bias)
            if layer.activation is not None:
                layer.activation.forward(layer.output)
            if layer.dropout:
                layer.drop()
        last = self.layers[-1]
        log_odds = last.output.log_softmax(dim=1)
        torch.exp(log_odds, out=last.output_gradient).scatter_add_(1, targets, self.minus_one).div_(
            targets.shape[2]
        )
        return log_odds.gather(1, targets).mean(dim=(1, 2)).neg_()

    def _backward(self) -> None:
        for layer in reversed(self.layers):
            if layer.activation is not None:
                layer.compute_output_gradient()
                if layer.dropout:
                    layer.output_gradient.mul_(layer.mask)
                layer.activation.backward(layer.output_gradient, layer.output)
            layer.compute_weight_gradient()
            torch.sum(layer.output_gradient, dim=2, out=layer.bias_gradient)
