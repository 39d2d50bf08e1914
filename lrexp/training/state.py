"""All that changes as a job trains, and that a checkpoint saves."""

import sys
from array import array
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrexp.tasks.objective import Batch
from lrexp.tasks.task import is_iterable
from lrexp.training.batches import to_device
from lrexp.training.config import MAX_STEPS, RunConfig
from lrexp.training.divergence import DivergenceCheck
from lrexp.training.order import DataPosition, RowOrder
from lrexp.training.own_batches import own_updates
from lrexp.training.prepared_task import PreparedTask
from lrexp.training.streams import training_stream


@dataclass
class History:
    """The rates, losses and validation scores of the updates so far."""

    # Every parameter group's rate for the first update, then for the second, and so on
    rates: "array[float]" = field(default_factory=lambda: array("d"))
    losses: "array[float]" = field(default_factory=lambda: array("d"))
    # Each has the `step` and the validation scores after so many updates.
    evaluations: list[dict[str, Any]] = field(default_factory=list)
    # Each has the `step` at which the run was resumed, and the `steps_per_epoch` until then.
    resumes: list[dict[str, int]] = field(default_factory=list)


class TrainState:
    """A job's model, optimizer and scheduler, its place in the data, and its history.

    Args:
        range_test: Whether the run also ends where its loss has grown to several times its best.
    """

    def __init__(
        self,
        config: RunConfig,
        prepared: PreparedTask,
        optimizer: Optimizer,
        scheduler: LRScheduler,
        range_test: bool = False,
    ) -> None:
        self.config, self.prepared = config, prepared
        self.task, self.model, self.device = prepared.task, prepared.task.model, prepared.device
        self.optimizer, self.scheduler = optimizer, scheduler
        self.scaler = torch.amp.GradScaler(self.device.type) if config.precision == "fp16" else None
        self.length = config.length(prepared.train_rows)
        # An iterable dataset has an order of its own, so its position only counts the rows.
        rows = sys.maxsize if is_iterable(self.task.train) else prepared.train_rows or 0
        self.order = RowOrder(rows, config.batch_size * config.accumulate, config.seed)
        self.position = DataPosition()
        self.history = History()
        self.range_test = range_test
        self.divergence = DivergenceCheck(range_test)
        self.diverged = False
        self._stream: Generator[Any, None, None] | None = None

    @property
    def step(self) -> int:
        """The number of updates made, which is also the step of the next one."""
        return len(self.history.losses)

    @property
    def steps_per_epoch(self) -> int:
        """An iterable dataset without a length counts as one epoch, longer than any run."""
        return self.length.steps_per_epoch or MAX_STEPS

    def batches(self, updates: int) -> Iterator[Batch]:
        """The batches from `position` on, for at least so many updates. Move `position` past those taken."""
        config, prepared = self.config, self.prepared
        if prepared.own_sampler is not None:
            return chain.from_iterable(self.updates(updates))
        if not prepared.is_streamed(prepared.train, config.workers):
            return prepared.train.batches(self.order.next_rows(self.position, updates), config.batch_size)
        if self._stream is None:
            self._stream = training_stream(
                self.task.train,
                prepared.collate,
                self.order,
                self.position,
                config.batch_size,
                config.workers,
            )
        return (to_device(batch, self.device) for batch, _ in self._stream)

    def updates(self, count: int) -> Iterator[Iterable[Batch]]:
        """As `batches`, grouped by update. In a job that follows its trainer, some may be short."""
        prepared = self.prepared
        if prepared.own_sampler is None:
            return (islice(batches, self.config.accumulate) for batches in repeat(self.batches(count)))
        if self._stream is None:
            self._stream = own_updates(
                self.task.train,
                prepared.collate,
                prepared.own_sampler,
                self.order,
                self.position,
                self.config.workers,
            )
        return (to_device(batches, self.device) for batches in self._stream)

    def close(self) -> None:
        """Stops the data's worker processes."""
        if self._stream is not None:
            self._stream.close()
            self._stream = None

    def record(self, rates: Sequence[float], losses: Sequence[float]) -> None:
        """Adds updates to the history. If one of them diverged, those after it are dropped."""
        last = self.divergence.first_in(losses)
        kept = len(losses) if last is None else last + 1
        self.history.rates.extend(rates[: kept * len(self.optimizer.param_groups)])
        self.history.losses.extend(losses[:kept])
        self.diverged |= last is not None


def model_tensors(job: TrainState) -> dict[str, torch.Tensor]:
    """The model's parameters and buffers, by name."""
    model = job.model
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}
