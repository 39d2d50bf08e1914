"""The optimizer and the schedule of a module's `configure_optimizers`."""

import warnings
from functools import partial
from typing import Any

from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves

from lrexp.errors import InputError, ScheduleWarning
from lrexp.tasks.lightning.trainer import RunReport, overrides
from lrexp.tasks.own_optimizer import OwnOptimizer, Recording, record
from lrexp.tasks.own_setup import RUN_AS_PROGRAM, follows_metric


def configure_optimizers(module: Any, trainer: RunReport) -> None:
    """Calls the module's hook, and gives the trainer its optimizer and its schedulers."""
    with trainer.unwatched(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ScheduleWarning)  # of a scheduler that may not be used
        returned = module.configure_optimizers() if overrides(module, "configure_optimizers") else None
        trainer.optimizers = found = list(
            dict.fromkeys(p for p in tree_leaves(returned) if isinstance(p, Optimizer))
        )
        if len(found) > 1:
            raise InputError(
                f"configure_optimizers returns {len(found)} optimizers, and lrexp's loop steps one. "
                + RUN_AS_PROGRAM
            )
        if found:
            parser = trainer.load("core.optimizer")
            configs = parser._configure_schedulers_automatic_opt(*parser._configure_optimizers(returned)[1:])
            trainer.strategy.lr_scheduler_configs = trainer.own_schedulers = configs


def read_optimizer(module: Any, trainer: RunReport, follows_trainer: bool) -> OwnOptimizer | None:
    """The module's optimizer, with its rates over the job's length. None if it has none."""
    with trainer.unwatched():
        if not trainer.optimizers:
            return None
        optimizer = trainer.optimizers[0]
        recorded = partial(_recorded, module, trainer, optimizer, follows_trainer)
        return OwnOptimizer(optimizer, module, recorded, trainer.total_steps() or 0)


def _recorded(
    module: Any, trainer: RunReport, optimizer: Optimizer, follows_trainer: bool, steps: int
) -> Recording | str:
    """Steps the schedulers as Lightning would: by their `interval` and `frequency`."""
    if not follows_trainer:
        return "It needs follow_trainer=true."
    configs = trainer.own_schedulers
    name = " and ".join(type(each.scheduler).__name__ for each in configs) or "constant rate"
    if any(each.reduce_on_plateau for each in configs):
        return follows_metric(name)
    per_epoch = trainer.steps_per_epoch()
    accumulate, batches = trainer.keys["accumulate"], trainer.num_training_batches

    def step_after(updates: int) -> None:
        epoch, update = divmod(updates - 1, per_epoch or steps)
        trainer.global_step, trainer.current_epoch = updates, epoch
        counts = {"step": min((update + 1) * accumulate, batches)}
        counts |= {"epoch": epoch + 1} if update + 1 == per_epoch else {}
        for interval, count in counts.items():
            for config in configs:
                if config.interval == interval and count % config.frequency == 0:
                    module.lr_scheduler_step(config.scheduler, None)

    with trainer.before_training(optimizer):
        return record(name, optimizer, [each.scheduler for each in configs], steps, step_after)
