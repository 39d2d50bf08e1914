"""Whether a job can be stacked, with which others, and how many fit."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW

from lrexp.training import randomness
from lrexp.training.devices import free_memory
from lrexp.training.task import batch_loss
from lrexp.training.trainee import Trainee

# What one update shares among its jobs. Their rates, momenta and weight decays are their own.
SHARED_KEYS = ("eps", "amsgrad", "maximize", "nesterov")
# A CPU gains nothing from a stack that has outgrown its caches, and a GPU nothing from one this tall.
CPU_BYTES = 24 * 2**20
TALLEST = 1024
# Fewer than these do not repay the cost of vmap.
LEAST_ON_CPU = 4
# Weights, gradients twice, two moments and the update
COPIES_OF_WEIGHTS = 6


class NotStackable(Exception):
    """Its message continues "These jobs run one by one, because ..."."""


@dataclass(frozen=True)
class Survey:
    """What one ordinary pass over a batch shows."""

    loss: float
    # By the parameter's name, for those that get one
    gradients: dict[str, Tensor]
    bytes_per_job: int


def shared_settings(group: dict[str, Any]) -> Hashable:
    return (*map(group.get, SHARED_KEYS), float(group["betas"][1]) if "betas" in group else None)


def signature(trainee: Trainee) -> Hashable:
    """Jobs can share a stack where this is equal."""
    model, groups = trainee.subject.task.model, trainee.optimizer.param_groups
    shapes = tuple((name, value.shape) for name, value in (*model.named_parameters(), *model.named_buffers()))
    settings = tuple((len(group["params"]), shared_settings(group)) for group in groups)
    return trainee.step, trainee.position, trainee.order.rows, shapes, settings


def first_batch(trainee: Trainee) -> tuple[Any, Any]:
    rows = trainee.order.draw(trainee.position, 1)
    return next(trainee.subject.train.batches(rows, trainee.recipe.batch_size))


def _attributes(model: nn.Module) -> list[object]:
    """A tensor by its identity and by how often it was written."""
    found = (value for module in model.modules() for value in vars(module).values())
    kept = (value for value in found if isinstance(value, int | float | Tensor))
    return [(id(value), value._version) if isinstance(value, Tensor) else value for value in kept]


def survey(trainee: Trainee) -> Survey:
    """Leaves the model's buffers as one batch has changed them."""
    subject, model = trainee.subject, trainee.subject.task.model
    if type(trainee.optimizer) not in (AdamW, SGD):
        raise NotStackable(f"only AdamW and SGD can be stacked, and not {type(trainee.optimizer).__name__}")
    if any(weight.dtype != torch.float32 for weight in model.parameters()):
        raise NotStackable("the model has weights that are not float32")
    saved: dict[int, int] = {}

    def weigh(tensor: Tensor) -> Tensor:
        saved[tensor.data_ptr()] = tensor.nbytes
        return tensor

    model.train()
    random, attributes = randomness.capture(subject.device), _attributes(model)
    buffers = list(model.buffers())
    with torch.autograd.graph.saved_tensors_hooks(weigh, lambda tensor: tensor):
        loss = batch_loss(subject.task, *first_batch(trainee))
    if not randomness.unchanged(random, subject.device):
        raise NotStackable("the task draws random numbers in training, as dropout and augmentation do")
    if _attributes(model) != attributes or list(map(id, buffers)) != list(map(id, model.buffers())):
        raise NotStackable("the model changes its own attributes in training")
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    found = zip(weights, torch.autograd.grad(loss, list(weights.values()), allow_unused=True), strict=True)
    gradients = {name: gradient for name, gradient in found if gradient is not None}
    if any(gradient.is_sparse for gradient in gradients.values()):
        raise NotStackable("the model has sparse gradients")
    weight_bytes = sum(weight.nbytes for weight in model.parameters())
    # Twice what is saved for the backward pass, for the gradients that flow through it
    return Survey(loss.item(), gradients, COPIES_OF_WEIGHTS * weight_bytes + 2 * sum(saved.values()))


def height(bytes_per_job: int, device: torch.device) -> int:
    """The most jobs that one stack should hold."""
    fit = min(free_memory(device) // 2 // bytes_per_job, TALLEST)
    return min(fit, max(CPU_BYTES // bytes_per_job, LEAST_ON_CPU)) if device.type == "cpu" else fit
