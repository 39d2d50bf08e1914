"""Loads batches of (input, target) pairs onto the device. `streams` loads all other data."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Subset, TensorDataset

from lrexp.tasks.objective import Batch
from lrexp.torch_internals import tree_leaves
from lrexp.training.devices import free_memory, upload
from lrexp.training.order import Rows
from lrexp.training.streams import collate_rows

# Data stays on the device if it takes at most this share of the memory that is free there.
RESIDENT_SHARE = 0.25


def plain_tensors(data: Any) -> tuple[Tensor, ...] | None:
    """The inputs and targets of a `TensorDataset`, or of a `Subset` of one.

    None for any other dataset: reading its rows may run code of the user's, such as an augmentation.
    """
    reads = getattr(type(data), "__getitem__", None)
    if reads is TensorDataset.__getitem__:
        return tuple(data.tensors)
    whole = plain_tensors(data.dataset) if reads is Subset.__getitem__ else None
    return whole and tuple(tensor[torch.as_tensor(data.indices)] for tensor in whole)


def checksum(tree: Any) -> int:
    """A CRC-32 of the values of the dense tensors in nested lists, tuples and dicts."""
    found = 0
    for leaf in tree_leaves(tree):
        if isinstance(leaf, Tensor) and leaf.layout == torch.strided and leaf.numel():
            flat = leaf.detach().cpu().resolve_conj().resolve_neg().contiguous().view(-1)
            flat = flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)
            found = zlib.crc32(flat.view(torch.uint8).numpy().data, found)
    return found


def to_device(value: Any, device: torch.device) -> Any:
    """A batch with its tensors on the device. torch's `tree_map` would skip a `UserDict`."""
    if isinstance(value, Tensor):
        return upload(value, device)
    if isinstance(value, Mapping):
        return {key: to_device(item, device) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [to_device(item, device) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


class BatchLoader:
    """Makes batches of given rows: from tensors on the device if they fit there, else by a DataLoader."""

    def __init__(self, data: Any, device: torch.device, plain_pairs: bool = True) -> None:
        self.data, self.device = data, device
        tensors = plain_tensors(data) if plain_pairs else None
        size = sum(tensor.nbytes for tensor in tensors or ())
        fits = device.type == "cpu" or size <= RESIDENT_SHARE * free_memory(device)
        # The inputs and targets, or None where they are streamed
        self.on_device = tuple(tensor.to(device) for tensor in tensors) if tensors and fits else None

    def batches(self, rows: Rows, batch_size: int) -> Iterator[Batch]:
        indices = torch.from_numpy(rows)
        if self.on_device is not None:
            inputs, targets = self.on_device
            for batch in upload(indices, self.device).split(batch_size):
                yield inputs.index_select(0, batch), targets.index_select(0, batch)
            return
        # No workers and a generator of its own: the dataset's random numbers then come from the state that a
        # checkpoint holds, and the loader takes none of them.
        sampler = [batch.tolist() for batch in indices.split(batch_size)]
        loader = DataLoader(
            self.data, batch_sampler=sampler, collate_fn=collate_rows, generator=torch.Generator()
        )
        for inputs, targets in loader:
            yield to_device(inputs, self.device), to_device(targets, self.device)
