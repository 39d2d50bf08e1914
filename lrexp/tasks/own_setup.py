"""How the user's own trainer would train: its settings, its batches, its optimizer and its schedule."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from lrexp.errors import InputError, SettingError
from lrexp.tasks.own_optimizer import COMMAND, OwnOptimizer, users_hooks

RUN_AS_PROGRAM = (
    f"Remove that for the sweep, or sweep your own script, which trains as it does now: {COMMAND}"
)


@dataclass(frozen=True)
class OwnBatches:
    """The training batches of a trainer's `DataLoader`."""

    # What gives each batch's indices. None for an iterable dataset.
    batch_sampler: Iterable[Sequence[Any]] | None
    batch_size: int
    accumulate: int
    drop_last: bool
    # The batches in an epoch. None for an iterable dataset without a length.
    count: int | None
    generator: torch.Generator | None
    worker_init_fn: Callable[[int], None] | None
    # True if the trainer calls the dataset's `set_epoch`
    sets_dataset_epoch: bool = False
    # The validation loaders that the trainer starts between two epochs, each of which draws a seed
    loaders_between_epochs: int = 0
    # What in the user's code acts at an epoch's end, which cannot be found in data without a length
    needs_epochs: str | None = None

    @classmethod
    def of(cls, loader: Any, batch_size: int | None, accumulate: int, **fields: Any) -> "OwnBatches":
        """The loader's batches, at another size if one is given."""
        if getattr(loader, "batch_sampler", None) is None:
            raise InputError(
                "The training loader is no DataLoader, or has batch_size=None, and lrexp's batch_size counts "
                f"rows. {RUN_AS_PROGRAM}"
            )
        size = batch_size or batch_size_of(loader)
        batches = _batch_sampler(loader, "batch_size", size)
        drop_last, is_iterable = getattr(batches, "drop_last", False), _is_iterable(loader)
        if is_iterable:
            rows = len(loader.dataset) if hasattr(loader.dataset, "__len__") else None
            count = None if rows is None else rows // size if drop_last else -(-rows // size)
        else:
            try:
                count = len(batches)
            except TypeError as error:
                raise InputError(
                    "The training loader's sampler has no length, so lrexp cannot count an epoch. Give it a "
                    "__len__."
                ) from error
        if count == 0:
            raise SettingError(
                {"batch_size": size}, "leaves the training loader without a batch. Give a smaller one."
            )
        sampler = None if is_iterable else batches
        return cls(
            sampler, size, accumulate, drop_last, count, loader.generator, loader.worker_init_fn, **fields
        )

    @property
    def steps_per_epoch(self) -> int | None:
        """The last update of an epoch takes the batches that are left."""
        return self.count and -(-self.count // self.accumulate)

    @property
    def rows_per_epoch(self) -> int | None:
        """The rows of an epoch if all its updates were full. A job counts its position in them."""
        return self.steps_per_epoch and self.steps_per_epoch * self.accumulate * self.batch_size


@dataclass(frozen=True)
class OwnSetup:
    """What `from_trainer` or `from_lightning` has read from the user's trainer."""

    # Starts the name of one of its parts, as in "the Trainer's"
    whose: str
    # Its values of lrexp's top-level keys, which are the job's defaults
    settings: dict[str, Any]
    # None under `follow_trainer=false`, and then `settings` is empty
    batches: OwnBatches | None
    optimizer: OwnOptimizer | None
    # The batches of its first validation loader, each with its number of rows
    val_batches: Callable[[], Iterator[tuple[Any, int]]]
    # Sentences on what of it the job leaves out, whatever its keys are
    left_out: Sequence[str] = ()


def refuse_or_name(whose: str, parts: Sequence[str], follows_trainer: bool) -> list[str]:
    """Refuses the parts that change training, and that lrexp does not run. Without following, names them."""
    if parts and follows_trainer:
        raise InputError(
            f"lrexp's loop would train something else, because it does not run {whose} {', '.join(parts)}. "
            + RUN_AS_PROGRAM
        )
    return [] if follows_trainer else [
        f"follow_trainer=false replaces {whose} settings, optimizer, schedule and sampler with lrexp's"
        + (f", and leaves out its {', '.join(parts)}." if parts else ".")
    ]  # fmt: skip


def step_hooks(optimizer: Any) -> list[str]:
    """Names the optimizer's step hooks as such a part, if it has any."""
    hooks = (users_hooks(optimizer, f"_optimizer_step_{when}_hooks") for when in ("pre", "post"))
    return ["optimizer's step hooks"] if any(hooks) else []


def follows_metric(scheduler: str) -> str:
    """Why the rates of a scheduler such as ReduceLROnPlateau are not known before training."""
    return f"{scheduler} follows a metric, which it can only in your own script: {COMMAND}"


def batch_size_of(loader: Any) -> int:
    """The rows in the loader's batches. Where a batch sampler varies them, its first has as many."""
    batches = loader.batch_sampler
    size = 1 if batches is None else getattr(batches, "batch_size", None)
    if isinstance(size, int):
        return size
    if isinstance(batches, Sequence) and batches:
        return len(batches[0])
    # Iterating would move a sampler that keeps a generator on, so this is the mean.
    return -(-len(loader.dataset) // max(len(batches), 1)) if hasattr(batches, "__len__") else 1


def resized(loader: Any, size: int | None) -> Any:
    """A validation loader with batches of this size, and with every row. None keeps it as it is."""
    if size is None or size == batch_size_of(loader) or loader.batch_sampler is None:
        return loader
    keys = {name: getattr(loader, name) for name in ("collate_fn", "num_workers", "worker_init_fn")}
    if _is_iterable(loader):
        return DataLoader(loader.dataset, size, **keys)
    sampler = _batch_sampler(loader, "val_batch_size", size).sampler
    return DataLoader(loader.dataset, size, sampler=sampler, **keys)


def draw_seeds(count: int, generator: torch.Generator | None = None) -> None:
    """Draws what so many `DataLoader`s draw as they start, so that the next numbers are the trainer's."""
    for _ in range(count):
        torch.empty((), dtype=torch.int64).random_(generator=generator)


def _is_iterable(loader: Any) -> bool:
    return isinstance(loader.dataset, IterableDataset)


def _batch_sampler(loader: Any, key: str, size: int) -> Any:
    batches = loader.batch_sampler
    if size == batch_size_of(loader):
        return batches
    if type(batches) is not BatchSampler:
        raise SettingError(
            {key: size},
            f"cannot replace the batches that the loader's batch_sampler, a {type(batches).__name__}, makes. "
            "Leave it out, and make their size a key of your task.",
        )
    return BatchSampler(batches.sampler, size, batches.drop_last)
