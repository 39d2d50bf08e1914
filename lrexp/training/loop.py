"""The training loop."""

from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrexp.training.divergence import Divergence
from lrexp.training.task import Task

# Reading a loss makes the host wait for the device, so they are read this many at a time.
READ_EVERY = 50


@dataclass
class History:
    """The updates so far. The caller owns it, and so keeps them if training is interrupted."""

    # Every group's rate for the first update, then for the second, and so on
    rates: "array[float]" = field(default_factory=lambda: array("d"))
    losses: "array[float]" = field(default_factory=lambda: array("d"))
    diverged: bool = False


def used_rates(optimizer: Optimizer) -> list[float]:
    return [float(group["lr"]) for group in optimizer.param_groups]


def train(
    task: Task,
    batches: Iterator[tuple[Tensor, Tensor]],
    optimizer: Optimizer,
    scheduler: LRScheduler,
    steps: int,
    divergence: Divergence,
    history: History,
    on_progress: Callable[[History], None],
) -> None:
    """Train for `steps` updates. The history of a run that diverges ends with the update that did."""
    task.model.train()
    while len(history.losses) < steps and not history.diverged:
        pending: list[tuple[list[float], Tensor]] = []
        try:
            for inputs, targets in islice(batches, min(READ_EVERY, steps - len(history.losses))):
                optimizer.zero_grad()
                loss = task.loss(task.model(inputs), targets)
                loss.backward()
                rates = used_rates(optimizer)
                optimizer.step()
                pending.append((rates, loss.detach()))
                scheduler.step()
        finally:
            _read(pending, divergence, history)
        on_progress(history)


def _read(pending: list[tuple[list[float], Tensor]], divergence: Divergence, history: History) -> None:
    losses = torch.stack([loss for _, loss in pending]).tolist() if pending else []
    for (rates, _), loss in zip(pending, losses, strict=True):
        history.rates.extend(rates)
        history.losses.append(loss)
        if divergence.reached_by(loss):
            history.diverged = True
            return


@torch.no_grad()
def evaluate(task: Task, device: torch.device) -> dict[str, float]:
    """The model's loss and metrics on the validation data."""
    task.model.eval()
    inputs, targets = (tensor.to(device) for tensor in task.val.tensors)
    output = task.model(inputs)
    measures = {"loss": task.loss, **task.metrics}
    return {f"val_{name}": float(measure(output, targets)) for name, measure in measures.items()}
