"""A task on its device, with its batches and its validation."""

import math
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from lrexp.errors import InputError
from lrexp.tasks.objective import Batch, eval_mode
from lrexp.tasks.task import Task, first_pair, has_plain_pairs, measure_modules, objective_of
from lrexp.training import randomness
from lrexp.training.batches import BatchLoader, checksum, plain_tensors, to_device
from lrexp.training.frozen import frozen_fingerprints
from lrexp.training.own_batches import EpochSampler
from lrexp.training.streams import collate_rows, validation_stream

Scores = dict[str, float]


class PreparedTask:
    """A task whose model and data have been moved to a device. Create it right after the task is built.

    In a stack, all jobs with the same seed share one, and take turns with its model.
    """

    def __init__(self, task: Task, device: torch.device) -> None:
        self.task, self.device, self.objective = task, device, objective_of(task)
        self.plain_pairs, self.collate = has_plain_pairs(task), task.collate or collate_rows
        for module in (task.model, *measure_modules(task).values()):
            module.to(device)
        self.train = BatchLoader(task.train, device, self.plain_pairs)
        self.val = BatchLoader(task.val, device, self.plain_pairs)
        # None for an iterable dataset without a length
        self.train_rows = len(self.train.data) if hasattr(task.train, "__len__") else None
        if (own := self.objective.own) and own.batches:
            self.train_rows = own.batches.rows_per_epoch
        if any(map(nn.parameter.is_lazy, task.model.parameters())):
            self._initialise_lazy_layers()
        self.objective.prepare(task.model)
        self.frozen = frozen_fingerprints(task.model)
        # What the random generators hold when a new run starts to train
        self.random_state = randomness.capture(device)
        # The batches of the user's own trainer, where the job follows it
        self.own_sampler = EpochSampler(own.batches, self.random_state) if own and own.batches else None
        # The keys that it was built with, as text. Whoever builds it may set that.
        self.origin = ""
        self._initial: list[tuple[torch.Tensor, torch.Tensor]] = []
        # What `untrained_scores` returns, once that is known
        self.untrained: tuple[Scores, Scores] | None = None

    @torch.no_grad()
    def _initialise_lazy_layers(self) -> None:
        model = self.task.model
        with eval_mode(model):
            if self.plain_pairs:
                model(next(self.train.batches(np.arange(1), 1))[0])
            else:
                self.objective.evaluate(model, [next(self._val_batches(2, workers=0))])

    def is_streamed(self, data: BatchLoader, workers: int) -> bool:
        """True if the data's batches come from `streams`, with random numbers of their own."""
        return not self.plain_pairs or (workers > 0 and data.on_device is None)

    @cached_property
    def has_unequal_batches(self) -> bool:
        """True if its batches may differ in their number of labelled tokens."""
        if not self.plain_pairs:
            return True
        data: Any = self.task.train
        tensors = plain_tensors(data)
        if tensors is None and type(data) in (list, tuple):
            targets = (row[1] for row in data)
        elif tensors is None:
            target = first_pair(self.task)[1]
            return isinstance(target, torch.Tensor) and target.ndim > 0 and not target.is_floating_point()
        else:
            targets = (each for each in tensors[1:])
        ignored = self.objective.ignore_index
        return any(isinstance(each, torch.Tensor) and bool((each == ignored).any()) for each in targets)

    @cached_property
    def val_checksum(self) -> int | None:
        """A checksum of the validation data. None where reading it would run the user's code."""
        tensors = plain_tensors(self.task.val)
        return None if tensors is None else checksum(tensors)

    def evaluate(self, batch_size: int, workers: int = 0) -> Scores:
        """`val_loss` and the other metrics, in full precision."""
        with closing(self._val_batches(batch_size, workers)) as batches:
            return self._evaluate(batches)

    def keep_initial_weights(self) -> None:
        """Copies what training can change to the host, for `untrained_scores`. Call it before training."""
        if self.untrained is None and not self._initial:
            trained = (weight for weight in self.task.model.parameters() if weight.requires_grad)
            self._initial = [
                (each, each.detach().to("cpu", copy=True)) for each in (*trained, *self._buffers())
            ]

    def untrained_scores(self, batch_size: int, workers: int = 0) -> tuple[Scores, Scores]:
        """The scores of the model as it was built, and those that guessing could reach.

        After training, this overwrites the model's weights with those of `keep_initial_weights`.
        """
        if self.untrained is None:
            while self._initial:
                tensor, initial = self._initial.pop()
                tensor.detach().copy_(initial)
            counts: Counter[int] = Counter()

            def counting_labels(batches: Iterable[tuple[Batch, int]]) -> Iterator[tuple[Batch, int]]:
                for batch, rows in batches:
                    if (labels := self.objective.labels(batch)) is not None:
                        classes, numbers = labels[labels != self.objective.ignore_index].unique(
                            return_counts=True
                        )
                        counts.update(dict(zip(classes.tolist(), numbers.tolist(), strict=True)))
                    yield batch, rows

            buffers = [(buffer, buffer.clone()) for buffer in self._buffers()]
            with closing(self._val_batches(batch_size, workers)) as batches:
                counted = counting_labels(batches)
                scores = self._evaluate(counted)
                with randomness.seeded([0]):
                    deque(counted, maxlen=0)  # those that an objective with its own loader has not read
            for buffer, before in buffers:
                buffer.detach().copy_(before)
            self.untrained = scores, _guessing(list(counts.values()), self.objective.is_cross_entropy)
        return self.untrained

    def _buffers(self) -> Iterator[torch.Tensor]:
        for module in (self.task.model, *measure_modules(self.task).values()):
            yield from module.buffers()

    @torch.no_grad()
    def _evaluate(self, batches: Iterable[tuple[Batch, int]]) -> Scores:
        """Leaves the random generators as they were, so that validating does not change training."""
        model, random = self.task.model, randomness.capture(self.device)
        if not self.plain_pairs:
            # A loss that draws noise, as in diffusion, gets the same noise in every job and validation.
            randomness.seed_all(0)
        with eval_mode(model):
            scores = self.objective.evaluate(model, batches)
        randomness.restore(random, self.device)
        if not scores:
            raise InputError("The task's val is empty, or has no labelled token.")
        return scores

    def _val_batches(self, batch_size: int, workers: int) -> Generator[tuple[Batch, int], None, None]:
        if self.objective.own is not None:
            for batch, rows in self.objective.own.val_batches():
                yield to_device(batch, self.device), rows
        elif self.is_streamed(self.val, workers):
            with closing(validation_stream(self.task.val, self.collate, batch_size, workers)) as stream:
                for batch, rows in stream:
                    yield to_device(batch, self.device), rows
        else:
            total = len(self.val.data)
            for index, batch in enumerate(self.val.batches(np.arange(total), batch_size)):
                yield batch, min(total - index * batch_size, batch_size)


def _guessing(counts: list[int], is_cross_entropy: bool) -> Scores:
    """The best scores of a model that ignores its input, from how often each label occurs."""
    labels = sum(counts)
    if len(counts) < 2:
        return {}
    entropy = -sum(count / labels * math.log(count / labels) for count in counts)
    loss = {"val_loss": entropy} if is_cross_entropy else {}
    return {"labels": labels, "val_accuracy": max(counts) / labels, **loss}
