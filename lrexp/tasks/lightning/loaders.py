"""The loaders of a module or a datamodule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, Subset, SubsetRandomSampler

from lrexp.errors import InputError
from lrexp.tasks.lightning.trainer import overrides
from lrexp.tasks.own_setup import RUN_AS_PROGRAM


@dataclass
class Collated:
    """A batch that lrexp leaves as it is, because the module's hooks move it to the device."""

    batch: Any


@dataclass
class Collate:
    """A loader's collate function, whose batches are `Collated`."""

    function: Callable[[list[Any]], Any]

    def __call__(self, rows: list[Any]) -> Collated:
        return Collated(self.function(rows))


def read_loaders(owners: Sequence[Any], hook: str) -> list[DataLoader[Any]]:
    """What the hook returns, of the first of the datamodule and the module that has it."""
    owner = next((each for each in owners if overrides(each, hook)), None)
    if owner is None:
        names = " or ".join(type(each).__name__ for each in owners)
        way_out = "Add one" if len(owners) > 1 else "Add one, or pass from_lightning a datamodule"
        raise InputError(f"There is no {hook} in {names}, and a job needs it. {way_out}.")
    returned = getattr(owner, hook)()
    loaders = [returned]
    if hook == "val_dataloader" and isinstance(returned, list | tuple | dict):
        loaders = list(returned.values() if isinstance(returned, dict) else returned)
    if not loaders or not all(isinstance(each, DataLoader) for each in loaders):
        raise InputError(
            f"{hook} returns a {type(returned).__name__}, and lrexp's loop takes a DataLoader, and several "
            f"loaders only for validation. {RUN_AS_PROGRAM}"
        )
    return loaders


def limited(batches: int | None, limit: float) -> int | None:
    """How many of a loader's batches `limit_train_batches` or `limit_val_batches` leaves. None is all."""
    if isinstance(limit, int):
        return min(limit, batches or limit)
    return batches and int(batches * limit)


def sampled_rows(loader: DataLoader[Any]) -> Any:
    """The loader's dataset, or the part of it that a `SubsetRandomSampler` or a list of indices takes."""
    sampler = loader.sampler
    indices = sampler.indices if type(sampler) is SubsetRandomSampler else sampler
    is_part = indices is not sampler or isinstance(sampler, list | tuple | range)
    return Subset(loader.dataset, list(map(int, indices))) if is_part else loader.dataset
