"""What has changed of a job's hidden state, and the part of a checkpoint that holds it."""

from collections.abc import Collection, Generator, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lrexp.training.hidden.places import ABSENT, SCALARS, Place, is_dense
from lrexp.training.hidden.walk import Walk, is_users
from lrexp.training.state import TrainState, model_tensors

DATA = ("train", "val")
# More than this in a dataset is a cache of its rows, and is not saved.
MOST_BYTES_OF_DATA = 2**22
MAX_DEPTH = 20
CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, dict, torch.Size)}


class HiddenState:
    """The hidden state that can be reached from the job's task and optimizer, as it is now.

    Args:
        roots: By name, if not all the task's parts and the optimizer.
        without: The names of roots to leave out.
    """

    def __init__(
        self, state: TrainState, roots: Mapping[str, object] | None = None, without: Collection[str] = ()
    ) -> None:
        self._device = state.device
        if roots is None:
            roots = {name: each for name, each in vars(state.task).items() if not name.startswith("_")}
            roots = {**roots, "param_groups": None, "optimizer": state.optimizer}
        skipped = [state.scheduler, state.optimizer, *state.prepared.objective.untracked()]
        skipped = [each for each in skipped if not any(each is root for root in roots.values())]
        kept = {name: each for name, each in roots.items() if name not in without}
        self.walk = Walk(kept, model_tensors(state).values(), skipped)

    def changed(self) -> list[Place]:
        return [place for place in self.walk.places if place.has_changed()]

    def first_change(self) -> str | None:
        """The shortest path that has changed. None if none has."""
        return next((name_of(place) for place in self.walk.places if place.has_changed()), None)

    def undo(self) -> None:
        """Resets the changed values that can be set. In installed libraries, only random generators are."""
        for place in self.changed():
            if place.kind == "generator" or not place.origin.in_library:
                place.undo()

    def state_dict(self) -> dict[str, Any]:
        """The `values` that have changed, by path, and the paths of those that are `unsaved` or `lost`.

        What is unsaved may be a cache or a record, which a replay can show. What is lost is neither.
        """
        saved, unsaved = {}, []
        for place in self.changed():
            try:
                saved[place] = self._saved(place)
            except Exception:
                unsaved.append(place)
        # A flag may say that an unsaved attribute beside it has been set up.
        owners = set(map(_owner, unsaved))
        unsaved += [place for place, value in saved.items() if value is True and _owner(place) in owners]
        return {
            "values": {_key(place): value for place, value in saved.items() if place not in unsaved},
            "unsaved": list(map(_key, unsaved)),
            "lost": [name_of(place) for place in unsaved if _is_lost(place)],
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Restores the values. A path that the task's code no longer has is passed over."""
        objects = dict(self.walk.seen.values())
        for place in self.walk.places if saved["values"] else ():
            if place.put is not None and _key(place) in saved["values"]:
                with suppress(KeyError):
                    place.put(self._decoded(saved["values"][_key(place)], objects))

    def forget(self, paths: Collection[str] | None) -> None:
        """Undoes the changes to these `unsaved` paths, or to all, as resuming would."""
        for place in self.changed():
            if paths is None or _key(place) in paths:
                place.undo()

    def _saved(self, place: Place) -> Any:
        """The place's value as a checkpoint can hold it. Raises `TypeError` if it cannot."""
        if place.put is None or (place.origin.in_library and place.kind != "generator"):
            raise TypeError
        budget = [MOST_BYTES_OF_DATA if place.origin.path.startswith(DATA) else np.inf]
        return self._encoded(place.get(), budget, depth=0)

    def _encoded(self, value: Any, budget: list[float], depth: int) -> Any:
        """A scalar, or a list of a kind's name and its contents, which `weights_only=True` loads."""
        kind = type(value)
        budget[0] -= value.nbytes if kind is np.ndarray or is_dense(value) else 8
        if budget[0] < 0 or depth > MAX_DEPTH:
            raise TypeError
        if kind in (type(None), bool, int, float, str):
            return value
        if value is ABSENT:
            return ["absent"]
        # An object that the task has from the start, such as the loss of a later stage
        if id(value) in self.walk.seen and kind not in CONTAINERS.values() and not is_dense(value):
            return ["object", self.walk.seen[id(value)][0]]
        if kind is Tensor and is_dense(value):
            return ["tensor", value.detach().cpu().clone(), value.is_cpu]
        if kind is np.ndarray or issubclass(kind, np.generic):
            if value.dtype.kind in "biuf":
                data = torch.from_numpy(np.ascontiguousarray(value).reshape(-1).view(np.uint8).copy())
                return ["array", data, value.dtype.str, list(value.shape) if kind is np.ndarray else None]
        elif kind in CONTAINERS.values():
            parts = value.items() if kind is dict else value
            return [kind.__name__, [self._encoded(each, budget, depth + 1) for each in parts]]
        raise TypeError

    def _decoded(self, saved: Any, objects: Mapping[str, object]) -> Any:
        match saved:
            case ["absent"]:
                return ABSENT
            case ["object", path]:
                return objects[path]
            case ["tensor", tensor, on_cpu]:
                return tensor.to("cpu" if on_cpu else self._device, copy=True)
            case ["array", data, dtype, shape]:
                flat = data.numpy().view(dtype).copy()
                return flat[0] if shape is None else flat.reshape(shape)
            case [kind, parts]:
                return CONTAINERS[kind]([self._decoded(each, objects) for each in parts])
        return saved


def name_of(place: Place) -> str:
    """The place's path, with the name of the first entry that it has gained."""
    path, key = place.origin.path, next(iter(place.get()), None) if place.kind == "new entries" else None
    if key is None or type(key) not in SCALARS:
        return path
    return f"{path.removesuffix('__dict__')}{key}" if path.endswith(".__dict__") else f"{path}[{key!r}]"


def _owner(place: Place) -> str:
    return place.origin.path.rpartition(".")[0]


def _key(place: Place) -> str:
    return f"{place.kind}: {place.origin.path}"


def _is_lost(place: Place) -> bool:
    """True for an iterator, and for an object of the user's own class that training has made."""
    if place.origin.in_library or place.kind == "iterator":
        return not place.origin.in_library
    if place.kind not in ("entry", "new entries") or place.origin.path.startswith(DATA):
        return False
    made = place.get().values() if place.kind == "new entries" else [place.get()]
    return any(is_users(type(each)) or isinstance(each, Generator | count) for each in made)
