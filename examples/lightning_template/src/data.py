"""Random points, with their sums as targets."""

import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset


class PointsDataModule(LightningDataModule):
    def __init__(self, batch_size: int) -> None:
        super().__init__()
        self.batch_size = batch_size
        self.points = torch.randn(256, 8)

    def train_dataloader(self) -> DataLoader[tuple[Tensor, ...]]:
        pairs = TensorDataset(self.points, self.points.sum(1, keepdim=True))
        return DataLoader(pairs, self.batch_size, shuffle=True)
