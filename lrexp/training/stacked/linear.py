"""The tuned path: linear layers as batched matrix products, with the backward pass written out.

Activations are (job, feature, row), so that a softmax over a few classes still fills the CPU's vectors.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lrexp.training.stacked.weights import Weights
from lrexp.training.trainee import Trainee

aten = torch.ops.aten


@dataclass(frozen=True)
class Activation:
    """Both work in place. `backward` takes the gradient, and the output of `forward`."""

    forward: Callable[[Tensor], object]
    backward: Callable[[Tensor, Tensor], object]


ACTIVATIONS: dict[type, Activation] = {
    nn.ReLU: Activation(Tensor.relu_, lambda g, y: aten.threshold_backward.grad_input(g, y, 0, grad_input=g)),
    nn.Tanh: Activation(Tensor.tanh_, lambda g, y: aten.tanh_backward.grad_input(g, y, grad_input=g)),
    nn.Sigmoid: Activation(
        Tensor.sigmoid_, lambda g, y: aten.sigmoid_backward.grad_input(g, y, grad_input=g)
    ),
}


def is_linear_classifier(trainee: Trainee, weights: Weights) -> bool:
    """A `Sequential` in which linear layers and activations take turns, under the plain cross-entropy."""
    task, data = trainee.subject.task, trainee.subject.train.resident
    if type(task.model) is not nn.Sequential or data is None or not _is_cross_entropy(task.loss):
        return False
    layers, (inputs, targets) = list(task.model), data
    return (
        all(type(layer) is nn.Linear and layer.bias is not None for layer in layers[::2])
        and all(type(layer) in ACTIVATIONS for layer in layers[1::2])
        and len(layers) % 2 == 1
        and len(weights.trained) == len(layers) + 1
        and not any(each._forward_hooks or each._forward_pre_hooks for each in task.model.modules())
        and (inputs.ndim, targets.ndim, targets.dtype) == (2, 1, torch.int64)
        and bool(targets.min() >= 0)
    )


def _is_cross_entropy(loss: object) -> bool:
    if type(loss) is nn.CrossEntropyLoss:
        return (
            loss.weight is None
            and loss.ignore_index < 0
            and (loss.reduction, loss.label_smoothing) == ("mean", 0)
        )
    return loss is nn.functional.cross_entropy


class _Layer:
    def __init__(self, name: str, activation: Activation | None, weights: Weights, rows: int) -> None:
        self.names = f"{name}.weight", f"{name}.bias"
        self.weight, self.bias = weights.trained[self.names[0]], weights.trained[self.names[1]].unsqueeze(2)
        self.activation = activation
        # Kept between updates, because memory of this size comes fresh from the system each time
        self.output = self.weight.new_empty(*self.weight.shape[:2], rows)
        self.error = torch.empty_like(self.output)
        self.gradients = (
            self.weight.new_empty(self.weight.shape),
            self.weight.new_empty(self.weight.shape[:2]),
        )


class LinearPass:
    def __init__(self, model: nn.Module, weights: Weights, rows: int) -> None:
        modules = list(model._modules.items())
        activations = [*(ACTIVATIONS[type(module)] for _, module in modules[1::2]), None]
        named = zip(modules[::2], activations, strict=True)
        self.layers = [_Layer(name, activation, weights, rows) for (name, _), activation in named]
        self.minus_one = self.layers[-1].output.new_full((len(self.layers[-1].output), 1, rows), -1)

    def __call__(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        layers, flowing = self.layers, [inputs.mT]
        for layer in layers:
            flowing.append(torch.bmm(layer.weight, flowing[-1], out=layer.output).add_(layer.bias))
            if layer.activation is not None:
                layer.activation.forward(layer.output)
        log_odds, targets = flowing.pop().log_softmax(dim=1), targets.unsqueeze(1)
        losses = log_odds.gather(1, targets).mean(dim=(1, 2)).neg_()
        torch.exp(log_odds, out=layers[-1].error).scatter_add_(1, targets, self.minus_one).div_(
            targets.shape[2]
        )

        gradients: dict[str, Tensor] = {}
        for layer, below in zip(layers[::-1], [*layers[-2::-1], None], strict=True):
            torch.bmm(layer.error, flowing.pop().mT, out=layer.gradients[0])
            torch.sum(layer.error, dim=2, out=layer.gradients[1])
            gradients.update(zip(layer.names, layer.gradients, strict=True))
            if below is not None and below.activation is not None:
                below.activation.backward(
                    torch.bmm(layer.weight.mT, layer.error, out=below.error), below.output
                )
        return losses, gradients
