"""What there is to train."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from torch import Tensor, nn
from torch.utils.data import TensorDataset

# (output, target) -> a batch's mean
Measure = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Task:
    model: nn.Module
    train: TensorDataset
    val: TensorDataset
    loss: Measure
    metrics: Mapping[str, Measure] = field(default_factory=dict, kw_only=True)
