"""Whether a job can be stacked, with which others, and what memory it takes."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW

from lrexp.tasks.task import Task
from lrexp.torch_internals import has_global_hooks, has_gradient_hooks, has_step_hooks, writes_to
from lrexp.training import randomness
from lrexp.training.order import DataPosition
from lrexp.training.state import TrainState

# What one update shares among its jobs. Their rates, momenta and weight decays are their own.
SHARED_OPTIMIZER_KEYS = ("eps", "amsgrad", "maximize", "nesterov")
# Weights, gradients twice, two moments and the update
COPIES_OF_WEIGHTS = 6
DRAWS_RANDOM = "the task draws random numbers in training, as dropout and augmentation do"


class NotStackable(Exception):
    """The jobs cannot be stacked. The message continues "Not stacked: jobs 0-3, because ..."."""


@dataclass(frozen=True)
class StackProbe:
    """The loss, the gradients and the memory of one ordinary forward and backward pass."""

    loss: float
    # By the parameter's name, for those that get one
    gradients: dict[str, Tensor]
    bytes_per_job: int
    # The generators' states after the pass. None if it drew no random number.
    random_after: randomness.RandomState | None

    @property
    def draws_random(self) -> bool:
        return self.random_after is not None


def shared_settings(group: dict[str, Any]) -> Hashable:
    """The settings of a parameter group that must be equal for all jobs of a stack."""
    return (*map(group.get, SHARED_OPTIMIZER_KEYS), float(group["betas"][1]) if "betas" in group else None)


def signature(job: TrainState) -> Hashable:
    """A value that is equal for jobs that can share a stack, if at the same step. Raises `NotStackable`."""
    _check_parts(job)
    model, groups = job.model, job.optimizer.param_groups
    shapes = tuple((name, value.shape) for name, value in (*model.named_parameters(), *model.named_buffers()))
    settings = tuple((len(group["params"]), shared_settings(group)) for group in groups)
    update = job.config.batch_size, job.config.accumulate, job.config.precision, job.config.clip_norm
    return update, job.order.rows, shapes, settings


def batch_at(job: TrainState, position: DataPosition) -> Any:
    return next(job.prepared.train.batches(job.order.next_rows(position, 1), job.config.batch_size))


def _check_parts(job: TrainState) -> None:
    model = job.model
    if job.prepared.is_streamed(job.prepared.train, job.config.workers):
        raise NotStackable("a stack has no workers to load its data")
    if job.config.accumulate > 1 and job.prepared.has_unequal_batches:
        raise NotStackable("accumulated batches may have unequal numbers of labelled tokens")
    if type(job.optimizer) not in (AdamW, SGD):
        raise NotStackable(f"only AdamW and SGD can be stacked, and not {type(job.optimizer).__name__}")
    optimizer = job.optimizer
    if has_step_hooks(optimizer):
        raise NotStackable("the optimizer has hooks")
    if not all(group.get("decoupled_weight_decay", True) for group in optimizer.param_groups):
        raise NotStackable("a parameter group has Adam's weight decay, and not AdamW's")
    if has_global_hooks():
        raise NotStackable("a global hook is registered with torch")
    if any(weight.dtype != torch.float32 for weight in model.parameters()):
        raise NotStackable("the model has weights that are not float32")
    tensors = [
        each for each in (*model.parameters(), *model.buffers()) if each.numel() and not each.is_sparse
    ]
    if len({each.untyped_storage().data_ptr() for each in tensors}) < len(tensors):
        raise NotStackable("some of the model's tensors are views of others")
    if has_gradient_hooks(model):
        raise NotStackable("the model has hooks on its gradients")
    for each in model.modules():
        special = isinstance(each, nn.Embedding) and (each.max_norm or each.scale_grad_by_freq)
        if (
            special
            or getattr(each, "sparse", False) is True
            or getattr(each, "padding_idx", None) is not None
        ):
            raise NotStackable("vmap does not honour an embedding's padding_idx and other options")


def _identities(task: Task) -> list[int]:
    """Numbers that change when a weight is written to or a buffer is replaced."""
    return [*map(writes_to, task.model.parameters()), *map(id, task.model.buffers())]


def probe(
    job: TrainState, position: DataPosition | None = None, after_pass: Callable[[], None] = lambda: None
) -> StackProbe:
    """Runs one batch without an update, and restores the buffers and generators. Raises `NotStackable`."""
    task, device = job.task, job.device
    saved: dict[int, int] = {}

    def note_size(tensor: Tensor) -> Tensor:
        saved[tensor.data_ptr()] = tensor.nbytes
        return tensor

    random, identities = randomness.capture(device), _identities(task)
    buffers = [(buffer, buffer.clone()) for buffer in task.model.buffers()]
    weights = {name: weight for name, weight in task.model.named_parameters() if weight.requires_grad}
    losses = []
    # Twice, to catch the plainest state in a task with stackable=True
    for _ in range(2):
        saved.clear()
        with torch.autograd.graph.saved_tensors_hooks(note_size, lambda tensor: tensor):
            loss = job.prepared.objective.loss(task.model, batch_at(job, position or job.position))
        found = torch.autograd.grad(loss, list(weights.values()), allow_unused=True)
        losses.append(loss.item())
        after_pass()
        for buffer, before in buffers:
            buffer.detach().copy_(before)
        after = None if randomness.unchanged(random, device) else randomness.capture(device)
        randomness.restore(random, device)
    # A GPU's fused dropout draws other masks than the one that vmap uses.
    if after is not None and device.type != "cpu":
        raise NotStackable(f"{DRAWS_RANDOM}, and only a stack on the CPU draws the same ones")
    if _identities(task) != identities:
        raise NotStackable("the model changes its own weights, or replaces a buffer")
    if losses[0] != losses[1]:
        raise NotStackable("the task keeps state of its own, such as a counter or a random generator")
    gradients = {name: each for name, each in zip(weights, found, strict=True) if each is not None}
    weight_bytes = sum(weight.nbytes for weight in task.model.parameters())
    # Twice what is saved for the backward pass, for the gradients that flow through it
    bytes_per_job = COPIES_OF_WEIGHTS * weight_bytes + 2 * sum(saved.values())
    return StackProbe(losses[0], gradients, bytes_per_job, after)
