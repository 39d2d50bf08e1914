"""The order in which a run sees its data."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import TensorDataset


def epoch_order(rows: int, seed: int, epoch: int) -> Tensor:
    """A function of the seed and the epoch alone: the same on every device and for every schedule."""
    return torch.from_numpy(np.random.RandomState([seed, epoch]).permutation(rows))


def batches(
    data: TensorDataset, batch_size: int, seed: int, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches without end, from data that stays on the device. An epoch drops its last partial batch."""
    inputs, targets = (tensor.to(device) for tensor in data.tensors)
    used = len(data) - len(data) % batch_size
    for epoch in count():
        order = epoch_order(len(data), seed, epoch)[:used].to(device)
        yield from zip(inputs[order].split(batch_size), targets[order].split(batch_size), strict=True)
