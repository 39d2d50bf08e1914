"""The batches of a stack, with a leading dimension for the job."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lrexp.tasks.objective import Batch
from lrexp.torch_internals import tree_map
from lrexp.training.order import DataPosition
from lrexp.training.state import TrainState


class StackedBatches:
    """Makes each job's own batches. Jobs with the same seed have the same task, and see the same rows."""

    def __init__(self, jobs: Sequence[TrainState]) -> None:
        by_seed = {job.config.seed: job for job in jobs}
        self.one_per_seed = list(by_seed.values())
        # For each job, the index of its seed
        self.seed_index = [list(by_seed).index(job.config.seed) for job in jobs]
        self.config = jobs[0].config
        self.on_device: list[Tensor] | None = None
        # A seed may have data of its own. All that differs is laid end to end, and each seed has its offset.
        distinct: list[tuple[Tensor, ...]] = []
        self.offsets = []
        for source in self.one_per_seed:
            data = source.prepared.train.on_device
            if data is None:
                return
            same = (index for index, known in enumerate(distinct) if all(map(torch.equal, known, data)))
            index = next(same, len(distinct))
            distinct[index:] = distinct[index:] or [data]
            self.offsets.append(index * source.order.rows)
        self.on_device = [
            torch.cat(parts) if len(parts) > 1 else parts[0] for parts in zip(*distinct, strict=True)
        ]

    def rows(self, position: DataPosition, updates: int) -> Tensor:
        """For data on the device: the next row indices, shaped (update, batch of the update, seed, row)."""
        drawn = [
            s.order.next_rows(position, updates) + at
            for s, at in zip(self.one_per_seed, self.offsets, strict=True)
        ]
        by_seed = (
            np.stack(drawn).reshape(len(drawn), updates, self.config.accumulate, -1).transpose(1, 2, 0, 3)
        )
        return torch.from_numpy(np.ascontiguousarray(by_seed))

    def gather(self, rows: Tensor, seed_index: Tensor) -> Iterator[Batch]:
        """One update's batches, from its part of `rows()`. `seed_index` is the attribute, on the device."""
        assert self.on_device is not None
        for batch in rows:
            # For each seed first, because a whole batch is copied much faster than its rows one by one
            by_seed = (
                each.index_select(0, batch.view(-1)).unflatten(0, batch.shape) for each in self.on_device
            )
            inputs, targets = (each.index_select(0, seed_index) for each in by_seed)
            yield inputs, targets

    def stream(self, position: DataPosition, updates: int) -> Iterator[Batch]:
        """The batches of the next updates, from each seed's own loader."""

        def stacked(*parts: Any) -> Tensor:
            return torch.stack([parts[source] for source in self.seed_index])

        size = self.config.batch_size
        streams = (
            s.prepared.train.batches(s.order.next_rows(position, updates), size) for s in self.one_per_seed
        )
        for batches in zip(*streams, strict=True):
            yield tree_map(stacked, *batches)
