"""The batches of each update where a job follows the user's own trainer: from its sampler, in its order."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import count, islice
from typing import Any

import torch
from torch.utils.data import IterableDataset

from lrexp.errors import InputError
from lrexp.tasks.objective import Batch
from lrexp.tasks.own_setup import RUN_AS_PROGRAM, OwnBatches, draw_seeds
from lrexp.training import randomness
from lrexp.training.order import DataPosition, RowOrder
from lrexp.training.streams import Collate, IndexedBatches, chunks, load


class EpochSampler:
    """Runs the trainer's sampler, epoch after epoch. A resumed run repeats the epochs that it has done.

    The sampler draws from a copy of the global generators, which starts at `random`. So its order is the
    trainer's unless the model draws too, and does not depend on where a run was stopped.
    """

    def __init__(self, own: OwnBatches, random: randomness.RandomState) -> None:
        self.own, self._first = own, random
        self._samplers: list[Any] = [own.batch_sampler, getattr(own.batch_sampler, "sampler", None)]
        generators = (own.generator, *(getattr(each, "generator", None) for each in self._samplers))
        self._generators = [
            (each, each.get_state()) for each in generators if isinstance(each, torch.Generator)
        ]
        self._epoch, self._random = -1, random
        self._batches: list[list[Any]] = []

    def batches(self, epoch: int) -> list[list[Any]]:
        """The indices of each batch of the epoch."""
        if epoch < self._epoch:
            self._epoch, self._random = -1, self._first
            for generator, state in self._generators:
                generator.set_state(state)
        while self._epoch < epoch:
            self._epoch += 1
            with randomness.seeded([0]):
                randomness.restore(self._random, randomness.HOST)
                self._batches = self._sample(self._epoch)
                self._random = randomness.capture(randomness.HOST)
        return self._batches

    def _sample(self, epoch: int) -> list[list[Any]]:
        own = self.own
        for sampler in self._samplers:
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
        draw_seeds(own.loaders_between_epochs if epoch else 0)
        draw_seeds(1, own.generator)
        batches = list(map(list, islice(own.batch_sampler or (), own.count)))
        if len(batches) != own.count:
            raise InputError(
                f"The training loader's sampler gives {len(batches)} batches in epoch {epoch}, and its "
                f"length says {own.count}, by which lrexp counts the steps. {RUN_AS_PROGRAM}"
            )
        return batches


def own_updates(
    data: Any, collate: Collate, sampler: EpochSampler, order: RowOrder, start: DataPosition, workers: int
) -> Generator[list[Batch], None, None]:
    """The batches of each update from `start` on, without end."""
    own, done = sampler.own, -(-start.row // order.per_update)
    if own.batch_sampler is None:
        updates = _IterableUpdates(data, collate, own, order.seed, done)
        with closing(load(updates, None, min(workers, 1), own.worker_init_fn)) as stream:
            yield from (batches for batches, _ in stream)
    # As in the trainer, each epoch has new workers, which see what a hook has changed in the dataset.
    for epoch in count(start.epoch):
        if own.sets_dataset_epoch and hasattr(data, "set_epoch"):
            data.set_epoch(epoch)
        left = islice(enumerate(sampler.batches(epoch)), done * own.accumulate, None)
        specs = (((order.seed, epoch, index), rows) for index, rows in left)
        with closing(load(IndexedBatches(data, collate), specs, workers, own.worker_init_fn)) as stream:
            yield from chunks((batch for batch, _ in stream), own.accumulate)
        done = 0


class _IterableUpdates(IterableDataset[tuple[Batch, int]]):
    """An iterable dataset, epoch after epoch. Each item has the batches of one update, and their number."""

    def __init__(self, data: Any, collate: Collate, own: OwnBatches, seed: int, done: int) -> None:
        self._data, self._collate, self._own, self._seed, self._done = data, collate, own, seed, done

    def __iter__(self) -> Iterator[tuple[list[Batch], int]]:
        numbered = enumerate(randomness.with_own_generators(self._rows(), (self._seed,)))
        for index, update in islice(numbered, self._done, None):
            with randomness.seeded((self._seed, index, 1)):
                batches = list(map(self._collate, update))
            yield batches, len(batches)

    def _rows(self) -> Iterator[list[list[Any]]]:
        own = self._own
        for epoch in count():
            if epoch and own.count is None and own.needs_epochs:
                raise InputError(
                    f"The training data has ended, and lrexp cannot run {own.needs_epochs} there, because "
                    "the dataset has no length. Give it a __len__, or give fewer steps."
                )
            if own.sets_dataset_epoch and hasattr(self._data, "set_epoch"):
                self._data.set_epoch(epoch)
            batches = chunks(self._data, own.batch_size)
            kept = (rows for rows in batches if len(rows) == own.batch_size or not own.drop_last)
            update = None
            for update in chunks(islice(kept, own.count), own.accumulate):
                yield update
            if update is None:
                advice = "Make its __iter__ start again, or give fewer steps" if epoch else "Lower batch_size"
                raise InputError(f"The task's train gives no batch in epoch {epoch}. {advice}.")
