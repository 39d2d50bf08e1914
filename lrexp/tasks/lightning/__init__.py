"""A `Task`'s arguments from a `LightningModule` and its data, for `lightning` and `pytorch_lightning`.

`settings`, `loaders` and `optimizers` read the user's set-up. `objective` calls the module's steps and hooks,
with `logged` behind its `self.log`, and `trainer` behind its `self.trainer`.
"""

import inspect
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from lrexp.errors import InputError
from lrexp.tasks.building import TaskRequest, current_request
from lrexp.tasks.lightning.loaders import Collate, Collated, limited, read_loaders, sampled_rows
from lrexp.tasks.lightning.objective import LightningObjective
from lrexp.tasks.lightning.optimizers import configure_optimizers, read_optimizer
from lrexp.tasks.lightning.settings import other_training, trainer_settings, validation_interval
from lrexp.tasks.lightning.trainer import RunReport, attach_trainer, inherits, overrides
from lrexp.tasks.own_setup import (
    RUN_AS_PROGRAM,
    OwnBatches,
    OwnSetup,
    batch_size_of,
    refuse_or_name,
    resized,
    step_hooks,
)

WHOSE = "Lightning's"


def task_arguments(module: Any, datamodule: Any, users: Any) -> dict[str, Any]:
    """Sets up the module and its data as `Trainer.fit` would, and returns the keywords of their `Task`.

    Args:
        users: The user's own `Trainer`, or None.
    """
    _check(module, datamodule, users)
    request = current_request()
    follows, owners = request.follows_trainer, [module] if datamodule is None else [datamodule, module]
    settings = trainer_settings(users if follows else None)
    epochs = {**request.keys, **settings, **request.given}["epochs"]
    left_out = refuse_or_name(WHOSE, other_training(module, datamodule, users, epochs), follows)
    trainer = attach_trainer(module, datamodule)
    _show_job(trainer, owners, users if follows else None, settings, request)

    for owner in owners:
        owner.prepare_data()
    for owner in owners:
        owner.setup(stage="fit")
    if hasattr(module, "configure_model"):  # from Lightning 2.1 on
        module.configure_model()
    objective = LightningObjective(module, owners, trainer)
    module.to(request.device or module.device)
    configure_optimizers(module, trainer)
    module.on_fit_start()
    if sanity_steps := getattr(users, "num_sanity_val_steps", 2):
        trainer.show_stage("sanity_check")
    else:
        trainer.load_batches()
    val = read_loaders(owners, "val_dataloader")
    settings["val_batch_size"] = batch_size_of(val[0])
    _set_validation(objective, trainer, val, users if follows else None, request)
    if sanity_steps:
        objective.check_sanity(None if sanity_steps == float("inf") else sanity_steps)

    batches, loader = trainer.load_batches(), trainer.train_dataloader
    optimizer = read_optimizer(module, trainer, follows)
    if batches is not None:
        refuse_or_name(WHOSE, step_hooks(optimizer and optimizer.real), follows)
        settings |= _settings_of_data(trainer, users, batches, request)
        settings |= {"lr": optimizer.lr} if optimizer else {}
        validates = settings["eval_every"] == "1ep"
        batches = replace(
            batches,
            loaders_between_epochs=sum(each.generator is None for each in val) * validates,
            needs_epochs=_needs_epochs(module, trainer),
        )

    def val_batches() -> Iterator[tuple[Collated, int]]:
        return ((Collated(batch), 1) for batch in islice(*objective.val_loaders[0]))

    own_optimizer = optimizer if follows else None
    objective.own = OwnSetup(
        WHOSE, settings if follows else {}, batches, own_optimizer, val_batches, left_out
    )
    return {
        "model": module,
        "train": loader.dataset if follows else sampled_rows(loader),
        "val": sampled_rows(val[0]),
        "param_groups": optimizer and optimizer.task_groups(),
        "collate": Collate(loader.collate_fn),
        "compute_loss": objective,
        "stackable": False,
    }


def _show_job(
    trainer: RunReport, owners: Sequence[Any], users: Any, settings: dict[str, Any], request: TaskRequest
) -> None:
    """Tells the module's trainer the job's length, which a hook may read from `setup` on."""
    keys = {**request.keys, **settings, **request.given} if request.follows_trainer else request.keys
    length = "steps" if keys["steps"] else "epochs"
    if users is not None and keys[length] == settings[length]:
        limits = {"max_steps": settings["steps"], "max_epochs": settings["epochs"]}
        trainer.limits = {name: limit for name, limit in limits.items() if limit}
    trainer.keys, trainer.accumulate_grad_batches = keys, keys["accumulate"]

    def read_loader() -> tuple[Any, OwnBatches | None]:
        (loader,) = read_loaders(owners, "train_dataloader")
        if not request.follows_trainer:
            return loader, None
        batches = OwnBatches.of(loader, request.given.get("batch_size"), keys["accumulate"])
        count = limited(batches.count, getattr(users, "limit_train_batches", 1.0))
        if count == 0:
            raise InputError("The Trainer's limit_train_batches leaves no batch to train on. Raise it.")
        return loader, replace(batches, count=count)

    trainer.read_loader = read_loader


def _set_validation(
    objective: LightningObjective, trainer: RunReport, loaders: list[Any], users: Any, request: TaskRequest
) -> None:
    """Gives the objective the validation loaders, at the job's `val_batch_size`."""
    size = request.given.get("val_batch_size")
    if not request.follows_trainer:
        size = size or request.keys["batch_size"]
    if size != batch_size_of(loaders[0]):
        loaders = [resized(each, size) for each in loaders]
    limit = getattr(users, "limit_val_batches", 1.0)
    objective.val_loaders = [(each, limited(_length(each), limit)) for each in loaders]
    objective.val_precision = trainer.keys["precision"] if request.follows_trainer else "fp32"
    trainer.val_dataloaders = loaders if loaders[1:] else loaders[0]
    trainer.num_val_batches = [count or float("inf") for _, count in objective.val_loaders]


def _settings_of_data(
    trainer: RunReport, users: Any, batches: OwnBatches, request: TaskRequest
) -> dict[str, Any]:
    """The keys that are known once the training loader is."""
    loader, per_epoch = trainer.train_dataloader, batches.steps_per_epoch
    settings = {
        "batch_size": batch_size_of(loader),
        "workers": loader.num_workers,
        "eval_every": validation_interval(users, per_epoch, batches.accumulate, trainer.total_steps() or 0),
        # The user's code may have seeded, as with seed_everything(42).
        "seed": request.given.get("seed", torch.initial_seed()),
    }
    if settings["seed"] != torch.initial_seed():  # which would make all seeds one
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(settings["seed"])
    steps, epochs = map(trainer_settings(users).get, ("steps", "epochs"))
    if steps and epochs:
        settings["steps" if per_epoch and per_epoch * epochs <= steps else "epochs"] = None
    return settings


def _length(loader: Any) -> int | None:
    try:
        return len(loader)
    except TypeError:
        return None


def _needs_epochs(module: Any, trainer: RunReport) -> str | None:
    """What of the module acts between two epochs."""
    parts = [name for name in ("on_train_epoch_start", "on_train_epoch_end") if overrides(module, name)]
    parts += ["scheduler" for each in trainer.own_schedulers if each.interval == "epoch"]
    return f"the module's {parts[0]}" if parts and not trainer.keys["steps_per_epoch"] else None


def _check(module: Any, datamodule: Any, trainer: Any) -> None:
    def found(value: object) -> str:
        return f"the class {value.__name__}" if isinstance(value, type) else f"a {type(value).__name__}"

    if inherits(getattr(module, "_orig_mod", None), "LightningModule"):
        raise InputError(
            "from_lightning's module is the result of torch.compile. Give the module itself, and compile the "
            "network inside it."
        )
    if not inherits(module, "LightningModule"):
        raise InputError(f"from_lightning's module is {found(module)}. Give a LightningModule's instance.")
    if datamodule is not None and not inherits(datamodule, "LightningDataModule"):
        raise InputError(
            f"from_lightning's datamodule is {found(datamodule)}. Give a LightningDataModule's instance, "
            "such as LightningDataModule.from_datasets(train, val)."
        )
    if trainer is not None and not inherits(trainer, "Trainer"):
        raise InputError(
            f"from_lightning's trainer is {found(trainer)}. Give a Lightning Trainer's instance."
        )
    name = type(module).__name__
    if not module.automatic_optimization:
        raise InputError(
            f"{name} uses manual optimization (automatic_optimization=False), and lrexp's loop makes the "
            f"updates itself. {RUN_AS_PROGRAM}"
        )
    for step in ("training_step", "validation_step"):
        if not overrides(module, step):
            raise InputError(f"{name} has no {step}, which a job needs. Add one that returns the loss.")
        if "dataloader_iter" in inspect.signature(getattr(module, step)).parameters:
            raise InputError(
                f"{name}.{step} takes dataloader_iter, and lrexp gives batches. {RUN_AS_PROGRAM}"
            )
    for old in ("training_epoch_end", "validation_epoch_end"):
        if hasattr(module, old):
            new = f"on_{old.replace('training', 'train')}"
            raise InputError(f"{name} has {old}, which Lightning 2 has removed. Move its code to {new}.")
