"""A module that gets its optimizer and its scheduler as partials."""

import math
from collections.abc import Callable

from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler


class RegressionModule(LightningModule):
    def __init__(self, optimizer: Callable[..., Optimizer], scheduler: Callable[..., LRScheduler]) -> None:
        super().__init__()
        self.build_optimizer = optimizer
        self.build_scheduler = scheduler
        self.net = nn.Linear(8, 1)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        inputs, targets = batch
        loss = nn.functional.mse_loss(self.net(inputs), targets)
        self.log("train/loss", loss)
        return loss

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = self.build_optimizer(params=self.parameters())
        # Updates, not batches: Lightning allows for accumulation and for the number of devices.
        total_steps = int(self.trainer.estimated_stepping_batches)
        per_epoch = math.ceil(self.trainer.num_training_batches / self.trainer.accumulate_grad_batches)
        scheduler = self.build_scheduler(
            optimizer=optimizer, total_steps=total_steps, steps_per_epoch=per_epoch
        )
        # Lightning's default interval is "epoch", with which a warm-up counted in steps never ends.
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
