"""Which trace an optimizer's updates belong to, and at which step that trace starts."""

from __future__ import annotations

import json
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

# Keys of a parameter group that mark an optimizer whose `lr` is not the whole story
OWN_RATE_KEYS = {
    "weight_lr_power": "is schedule-free: it warms up and averages its weights by itself",
    "d": "multiplies lr by a step size that it estimates",
    "relative_step": "computes its own step size",
    "scale_parameter": "scales lr by the size of each weight",
    "line_search_fn": "searches for its step size",
}


class Track:
    """The updates of one set of weights. It outlives an optimizer that is rebuilt or replaced."""

    def __init__(self, number: int, born: int) -> None:
        self.number = number
        # The process's count of updates when it began, and at its latest
        self.born = self.last_update = born
        self.optimizer: Any = lambda: None
        self.weights = 0
        # The step of its first update, which is above 0 after a checkpoint
        self.start = 0
        self.resumed = False
        # The fingerprint of its weights before its first update
        self.first_mark: str | None = None
        self.updates = 0
        # Its updates and those that a gradient scaler skipped, which is what a training loop counts
        self.attempts = 0
        # Whether two optimizers have taken turns on these weights, so that a new one replaces none
        self.contested = False
        self.next_review = 0


class Watched:
    """What the probe knows of one optimizer object."""

    def __init__(self, born: int) -> None:
        self.born = born
        self.track: Track | None = None
        self.groups = 0
        # Whether it has made an update itself, and not only through another optimizer
        self.announced = False
        # Updates that were skipped before its first
        self.skipped = 0
        # By id, whether each optimizer in whose `step` it was stepped has the same weights
        self.wrappers: dict[int, bool] = {}


class Tracks:
    """The optimizers of a process. It keeps neither them nor their weights alive."""

    def __init__(self) -> None:
        self.all: list[Track] = []
        self.updates = 0
        self.watched: dict[int, Watched] = {}
        self._owners: dict[tuple[int, Any], Track] = {}

    def of(self, optimizer: Any, new: bool = False) -> Watched:
        """What is known of an optimizer. One that is not `new` counts as built before the first update."""
        key = id(optimizer)
        if key not in self.watched:
            self.watched[key] = Watched(self.updates if new else 0)
            weakref.finalize(optimizer, self.watched.pop, key, None).atexit = False
        return self.watched[key]

    def assign(self, optimizer: Any) -> Track:
        """Gives the optimizer the track of the one that it replaces, or a new one."""
        watched, keys = self.of(optimizer), [_identity(weight) for weight in weights_of(optimizer)]
        track = watched.track
        if track is None:
            track = next((self._owners[key] for key in keys if key in self._owners), None)
            if track is not None and (
                track.contested or not track.updates or (track.optimizer() and watched.born <= track.born)
            ):
                track = None
        if track is None:
            track = Track(len(self.all), self.updates)
            self.all.append(track)
        track.optimizer = weakref.ref(optimizer)
        track.weights = max(track.weights, sum(weight.numel() for weight in weights_of(optimizer)))
        self._owners.update(dict.fromkeys(keys, track))
        watched.track, watched.groups = track, len(optimizer.param_groups)
        return track

    def take_back(self, optimizer: Any, track: Track) -> None:
        """An optimizer that seemed replaced trains on, so the newer one needs a track of its own."""
        newer = track.optimizer()
        track.optimizer, track.contested = weakref.ref(optimizer), True
        if newer is not None:
            self.watched[id(newer)] = Watched(self.updates)


def weights_of(optimizer: Any) -> list[Any]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def share_weights(first: Any, second: Any) -> bool:
    return not set(map(id, weights_of(first))).isdisjoint(map(id, weights_of(second)))


def _identity(weight: Any) -> tuple[int, Any]:
    """A key that no later weight can have. A weak reference to a tensor would break `swap_tensors`."""
    with suppress(RuntimeError):  # a sparse tensor has no storage
        return id(weight), StorageWeakRef(weight.untyped_storage())
    return id(weight), None


def counted_steps(optimizer: Any) -> int | None:
    """The updates that the optimizer's own state has counted. None if it counts none, as SGD does."""
    holders = [*optimizer.param_groups, *optimizer.state.values()]
    counts = [
        holder[key]
        for holder in holders
        if isinstance(holder, dict)
        for key in ("step", "k")
        if key in holder
    ]
    return max((int(count) for count in counts if _is_number(count)), default=None)


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) or (type(value) is torch.Tensor and value.numel() == 1)


def fingerprint(optimizer: Any) -> str | None:
    """A few values of the weights, by which a later process knows the checkpoint that it has loaded."""
    # Reading a sharded tensor could start a collective that the other ranks do not join.
    plain = [
        weight
        for weight in weights_of(optimizer)
        if type(weight) in (torch.nn.Parameter, torch.Tensor)
        and weight.requires_grad
        and weight.layout == torch.strided
        and weight.device.type in ("cpu", "cuda", "mps")
    ]
    if not plain:
        return None
    return repr([weight.detach().reshape(-1)[-4:].tolist() for weight in (plain[0], plain[-1])])


def find_start(optimizer: Any, mark: str | None, saves_file: str | None) -> tuple[int, bool]:
    """The step at which a new track starts, and whether the optimizer comes from a checkpoint."""
    counted = counted_steps(optimizer)
    if saves_file and mark is not None and counted != 0:
        with suppress(OSError, ValueError):
            saves = map(json.loads, Path(saves_file).read_text().splitlines())
            # Weights that are as they were at a save of this optimizer, whose state need not count steps
            step = max((step for known, count, step in saves if (known, count) == (mark, counted)), default=0)
            if step:
                return step, True
    if counted is not None:
        return counted, counted > 0
    buffers = (state.get("momentum_buffer") for state in optimizer.state.values() if isinstance(state, dict))
    return 0, any(type(buffer) is torch.Tensor and bool(buffer.any()) for buffer in buffers)


def note_save(optimizer: Any, track: Track, saves_file: str) -> None:
    """Records the step at which the optimizer's state is saved, for `find_start` in a later process."""
    mark = fingerprint(optimizer)
    if mark != track.first_mark:  # or a run that starts anew with the same seed would match it
        with Path(saves_file).open("a") as file:
            file.write(json.dumps([mark, counted_steps(optimizer), track.start + track.updates]) + "\n")


def own_rate(optimizer: Any) -> str | None:
    """How the optimizer chooses its step size beyond `lr`, as the end of a sentence. None if it does not."""
    group = optimizer.param_groups[0]
    if "lr" not in group:
        return "has no lr"
    # torch's Adafactor also has a `d`, which clips its updates.
    found = (key for key in OWN_RATE_KEYS if group.get(key) and (key != "d" or "d0" in group or "k" in group))
    return OWN_RATE_KEYS.get(next(found, ""))
