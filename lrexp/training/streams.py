"""Batches of any dataset, with random numbers of their own, so that they are the same for any `workers`.

A batch's augmentation and collating are seeded by its place in the run. An iterable dataset has one random
stream, and is read again from its start when a run is resumed. Neither takes from the model's random numbers.
"""

import multiprocessing
import signal
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count, islice
from numbers import Number
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from lrexp.errors import InputError
from lrexp.tasks.objective import Batch
from lrexp.tasks.task import is_iterable
from lrexp.torch_internals import shut_down_workers, tree_leaves
from lrexp.training import randomness
from lrexp.training.order import DataPosition, RowOrder

Collate = Callable[[list[Any]], Batch]
# Each batch, with its number of rows
Stream = Generator[tuple[Batch, int], None, None]
# The numbers that seed a batch, and its rows or their indices
BatchSpec = tuple[tuple[int, ...], list[Any]]


def collate_rows(rows: list[Any]) -> Batch:
    """torch's default collating, with a plain error. A mapping's lists of numbers become tensors first."""
    try:
        if isinstance(rows[0], Mapping):
            rows = [{key: _as_tensor(value) for key, value in row.items()} for row in rows]
        return default_collate(rows)
    except (RuntimeError, TypeError, ValueError, KeyError) as error:
        raise InputError(
            f"The task's rows cannot be put into one batch ({type(error).__name__}: {error}). Pad them to "
            "one length, or pass Task a collate function that does, such as a Hugging Face data collator."
        ) from error


def _as_tensor(value: Any) -> Any:
    # torch would make a list of tensors, one for each position.
    is_numbers = isinstance(value, list) and all(isinstance(leaf, Number) for leaf in tree_leaves(value))
    return torch.tensor(value) if is_numbers else value


def training_stream(
    data: Any, collate: Collate, order: RowOrder, start: DataPosition, batch_size: int, workers: int
) -> Stream:
    """The run's batches from `start` on, without end."""
    if is_iterable(data):
        return load(_IterableBatches(data, collate, batch_size, order, start.row), None, min(workers, 1))

    def specs() -> Iterator[BatchSpec]:
        position = start
        while True:
            rows, position = order.next_rows(position, 1).tolist(), order.after(position, 1)
            for first in range(0, len(rows), batch_size):
                yield (order.seed, *position, first), rows[first : first + batch_size]

    return load(IndexedBatches(data, collate), specs(), workers)


def validation_stream(data: Any, collate: Collate, batch_size: int, workers: int) -> Stream:
    """Every row once, in order. The batches are the same for every job and at every validation."""
    if is_iterable(data):
        return load(_IterableBatches(data, collate, batch_size), None, min(workers, 1))
    specs = (((rows[0],), rows) for rows in chunks(range(len(data)), batch_size))
    return load(IndexedBatches(data, collate), specs, workers)


class IndexedBatches(Dataset[tuple[Batch, int]]):
    """A dataset whose index is a `BatchSpec`, and whose item is that batch."""

    def __init__(self, data: Any, collate: Collate) -> None:
        self._data, self._collate = data, collate

    def __getitem__(self, spec: BatchSpec) -> tuple[Batch, int]:
        seed, indices = spec
        with randomness.seeded(seed):
            # As in torch's DataLoader
            read_many = getattr(self._data, "__getitems__", None)
            rows = read_many(indices) if read_many else [self._data[index] for index in indices]
            return self._collate(rows), len(indices)


class _IterableBatches(IterableDataset[tuple[Batch, int]]):
    """An iterable dataset in batches: epoch after epoch if it has an `order`, and else one pass."""

    def __init__(
        self, data: Any, collate: Collate, batch_size: int, order: RowOrder | None = None, rows_done: int = 0
    ) -> None:
        self._data, self._collate, self._batch_size = data, collate, batch_size
        self._order, self._rows_done = order, rows_done

    def __iter__(self) -> Iterator[tuple[Batch, int]]:
        seed = 0 if self._order is None else self._order.seed
        row_lists = chunks(self._data, self._batch_size) if self._order is None else self._epochs(self._order)
        numbered = enumerate(randomness.with_own_generators(row_lists, (seed,)))
        for index, rows in islice(numbered, -(-self._rows_done // self._batch_size), None):
            with randomness.seeded((seed, index, 1)):
                batch = self._collate(rows)
            yield batch, len(rows)

    def _epochs(self, order: RowOrder) -> Iterator[list[Any]]:
        """Each batch's rows. An epoch drops the rows that fill no update."""
        for epoch in count():
            if hasattr(self._data, "set_epoch"):  # by which a Hugging Face dataset shuffles anew
                self._data.set_epoch(epoch)
            whole = None
            for rows in chunks(self._data, order.per_update):
                if len(rows) == order.per_update:
                    whole = rows
                    yield from chunks(rows, self._batch_size)
            if whole is None:
                advice = "Make its __iter__ start again, or give fewer steps" if epoch else "Lower batch_size"
                raise InputError(
                    f"The task's train gives fewer than the {order.per_update} rows of one update in epoch "
                    f"{epoch}. {advice}."
                )


def chunks(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """The items in lists of this size. The last may be shorter."""
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def load(
    batches: Dataset[tuple[Batch, int]],
    specs: Iterator[BatchSpec] | None,
    workers: int,
    worker_init_fn: Callable[[int], None] | None = None,
) -> Stream:
    """The dataset's items, made in this process or by so many workers."""
    # joblib's workers set a start method that torch cannot use. The first of the list is the platform's.
    in_joblib = workers and multiprocessing.get_start_method(allow_none=True) == "loky"
    # A generator of its own, so that the loader takes none of the model's random numbers
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=specs,
        collate_fn=_unchanged,
        num_workers=workers,
        worker_init_fn=partial(_start_worker, worker_init_fn),
        multiprocessing_context=multiprocessing.get_all_start_methods()[0] if in_joblib else None,
        generator=torch.Generator(),
    )
    loading = iter(loader)
    try:
        yield from loading
    finally:
        if workers:
            # Now, and not once an error's traceback lets go of it: Python's exit would wait for the workers.
            shut_down_workers(loading)


def _unchanged(batch: Sequence[Any]) -> Sequence[Any]:
    return batch


def _start_worker(users: Callable[[int], None] | None, worker: int) -> None:
    """The main process answers signals, and needs its workers until it has saved. They end when it does."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    if users is not None:
        users(worker)
