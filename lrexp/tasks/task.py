"""The `Task` class: a model, its data and its loss."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from lrexp.curves import values
from lrexp.errors import InputError
from lrexp.tasks.objective import Batch, ComputeLoss, FunctionObjective, Measure, Objective, is_pair
from lrexp.tasks.own_setup import OwnSetup


@dataclass(frozen=True)
class Task:
    """A model and its data, for `python -m lrexp.run` to train. A task option's `_target_` returns one.

    Args:
        model: Any module. A pair's input goes in as `model(input)`, and a mapping as `model(**batch)`.
        train: A dataset of `(input, target)` pairs or of mappings. It has an index, or is iterable.
        val: Likewise, for validation. An iterable one must end.
        loss: Called as `loss(output, target)`, where a mapping's target is `batch["labels"]`. Returns the
            batch's mean. Without it, the output's own `loss` is used.
        param_groups: As for a torch optimizer. A group may carry `lr_scale`, its share of `lr`.
        metrics: Functions like `loss`, by name. Each is reported as `val_<name>`.
        stackable: True promises that nothing changes in training but the model's parameters and buffers, so
            that a sweep may train its jobs as one model. False forbids that. By default lrexp decides.
            True also lets jobs share steps without a check of the task's state.
        collate: Makes a batch of a list of rows, as a `DataLoader`'s `collate_fn` does.
        compute_loss: In place of `loss`, for any other objective. Called as `compute_loss(model, batch)`.
            Returns the loss, or a dict with `loss` and further metrics.

    Example:
        >>> x = torch.randn(500, 8)
        >>> y = x.sum(dim=1, keepdim=True)
        >>> train, val = TensorDataset(x[:400], y[:400]), TensorDataset(x[400:], y[400:])
        >>> task = lrexp.Task(nn.Linear(8, 1), train, val, nn.functional.mse_loss)
    """

    model: nn.Module
    train: Dataset[Any] | Iterable[Any]
    val: Dataset[Any] | Iterable[Any]
    loss: Measure | None = None
    param_groups: Iterable[Mapping[str, Any]] | None = None
    metrics: Mapping[str, Measure] | None = None
    stackable: bool | None = None
    collate: Callable[[list[Any]], Batch] | None = None
    compute_loss: ComputeLoss | Objective | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.model, nn.Module):
            raise _wrong("model", self.model, "an instance of torch.nn.Module")
        if not any(weight.requires_grad for weight in self.model.parameters()):
            raise InputError("The task's model has no parameter to train.")
        rows = [_first_row(name, getattr(self, name), self) for name in ("train", "val")]
        # Kept, because reading a row again may draw random numbers
        is_plain = self.loss is not None and all(map(is_pair, rows))
        object.__setattr__(self, "_first_pair", rows[0] if is_plain else None)
        if not isinstance(self.metrics, Mapping | None):
            raise _wrong("metrics", self.metrics, "a dict from names to functions")
        if not isinstance(self.stackable, bool | None):
            raise _wrong("stackable", self.stackable, "True, False or None")
        if "loss" in (self.metrics or {}):
            raise InputError("The task has a metric named loss, which would hide val_loss. Rename it.")
        _check_functions(self)
        if self.param_groups is not None:
            # As lists, because a generator would serve only the first optimizer.
            object.__setattr__(self, "param_groups", _checked_groups(self.param_groups, self.model))

    @classmethod
    def from_trainer(cls, trainer: Any) -> "Task":
        """The task that a Hugging Face `Trainer` would train. Its settings are the job's defaults.

        Args:
            trainer: Gives the model, the batches, the loss, the validation, the optimizer and the schedule.
                It needs an `eval_dataset`.

        Raises:
            InputError: If something of it changes training and lrexp does not run that, as an EMA callback.

        Example:
            >>> task = lrexp.Task.from_trainer(Trainer(model, args, train_dataset=train, eval_dataset=val))
        """
        from lrexp.tasks.huggingface_trainer import task_arguments

        return cls(**task_arguments(trainer))

    @classmethod
    def from_lightning(cls, module: nn.Module, datamodule: object = None, trainer: object = None) -> "Task":
        """The task of a `LightningModule`: its own steps, loaders, metrics, optimizer and schedule.

        Args:
            module: A module of `lightning` or `pytorch_lightning`. A logged `val/loss` becomes `val_loss`.
            datamodule: A `LightningDataModule`. Leave it out if the module has its own dataloaders.
            trainer: The Lightning `Trainer` whose length, accumulation, clipping and precision are the job's
                defaults. It does not run.

        Raises:
            InputError: If something changes training and lrexp does not run that, as an EMA callback.

        Example:
            >>> task = lrexp.Task.from_lightning(MyModule(), MyDataModule(), trainer=Trainer(max_epochs=5))
        """
        from lrexp.tasks.lightning import task_arguments

        return cls(**task_arguments(module, datamodule, trainer))


def _wrong(name: str, value: object, wanted: str) -> InputError:
    found = f"the class {value.__name__}" if isinstance(value, type) else f"of type {type(value).__name__}"
    return InputError(f"The task's {name} is {found}. Give {wanted}.")


def _first_row(name: str, data: Any, task: Task) -> Any:
    """Checks a dataset. Returns its first row, or None if it is iterable or may have rows of any form."""
    if isinstance(data, DataLoader):
        raise _wrong(name, data, "its .dataset: batch_size and seed decide the batches")
    if isinstance(data, Iterator) and not isinstance(data, IterableDataset):
        raise _wrong(name, data, "an IterableDataset, which can be read again for each epoch and on resuming")
    indexed = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    if isinstance(data, Tensor | str) or not (indexed or is_iterable(data)):
        raise _wrong(name, data, "a dataset, such as TensorDataset(inputs, targets) or a list of dicts")
    if isinstance(data, Mapping) and 0 not in data:
        raise _wrong(name, data, f"a dataset of rows, and not one with the keys {list(data)[:5]}")
    # An iterable is not read here, because that may change what it gives next.
    if is_iterable(data):
        return None
    if not len(data):
        raise InputError(f"The task's {name} is empty.")
    if task.collate is not None or task.compute_loss is not None:
        return None
    row = data[0]
    if not is_pair(row) and not isinstance(row, Mapping):
        raise InputError(
            f"The task's {name}[0] is not a pair or a mapping. Give a dataset of (input, target) or of "
            "dicts, or pass collate or compute_loss."
        )
    return row


def _check_functions(task: Task) -> None:
    if task.loss is not None and task.compute_loss is not None:
        raise InputError("The task has both loss and compute_loss. Keep one of them.")
    optional = {"loss": "(output, target)", "collate": "a list of rows", "compute_loss": "(model, batch)"}
    given = [
        (name, getattr(task, name), of) for name, of in optional.items() if getattr(task, name) is not None
    ]
    given += [(name, metric, "(output, target)") for name, metric in (task.metrics or {}).items()]
    for name, function, of in given:
        if isinstance(function, type) or not (callable(function) or isinstance(function, Objective)):
            raise _wrong(name, function, f"a function of {of}")


def _checked_groups(groups: Any, model: nn.Module) -> list[dict[str, Any]]:
    listed = list(groups) if isinstance(groups, Iterable) else []
    if not listed or not all(isinstance(group, Mapping) and "params" in group for group in listed):
        raise _wrong("param_groups", groups, 'a list of dicts with "params", as for a torch optimizer')
    known = set(model.parameters())
    checked = []
    for index, group in enumerate(listed):
        params = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
        if not all((each[1] if isinstance(each, tuple) else each) in known for each in params):
            raise InputError(f"The task's param_groups[{index}] has a parameter that is not the model's.")
        if "lr" in group and "lr_scale" in group:
            raise InputError(f"The task's param_groups[{index}] has both lr and lr_scale. Keep one of them.")
        if values.as_float(group.get("lr_scale", 1)) < 0 or not isinstance(
            group.get("lr_scale", 1), int | float
        ):
            raise _wrong(f"param_groups[{index}]['lr_scale']", group["lr_scale"], "a number of 0 or more")
        checked.append({**group, "params": params})
    return checked


def is_iterable(data: object) -> bool:
    """True for a dataset that is read from its start, and has no index."""
    indexed = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    return isinstance(data, IterableDataset) or (isinstance(data, Iterable) and not indexed)


def has_plain_pairs(task: Task) -> bool:
    """True if the task has a `loss`, and indexed rows of (input, target) that torch's default collates."""
    return first_pair(task) is not None


def first_pair(task: Task) -> Any:
    """The first training row of a task that `has_plain_pairs`. None for any other."""
    return vars(task)["_first_pair"]


def objective_of(task: Task) -> Objective:
    """The task's loss and validation."""
    if isinstance(task.compute_loss, Objective):
        return task.compute_loss
    return FunctionObjective(task.loss, task.metrics or {}, task.compute_loss)


def own_setup(task: Task) -> OwnSetup | None:
    """What `from_trainer` or `from_lightning` has read from the user's trainer. None for any other task."""
    return task.compute_loss.own if isinstance(task.compute_loss, Objective) else None


def measure_modules(task: Task) -> dict[str, nn.Module]:
    """Those of the task's loss and metrics that are modules, and so may hold tensors, by name."""
    functions = {"loss": task.compute_loss if task.loss is None else task.loss, **(task.metrics or {})}
    return {name: each for name, each in functions.items() if isinstance(each, nn.Module)}


def optimizer_groups(task: Task, lr: float) -> list[dict[str, Any]]:
    """The task's parameter groups, each with its peak learning rate as `lr`."""
    groups = [dict(group) for group in task.param_groups or [{"params": list(task.model.parameters())}]]
    for group in groups:
        group.setdefault("lr", lr * group.pop("lr_scale", 1))
    return groups
