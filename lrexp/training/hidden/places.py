"""The kinds of place that can hold hidden state. Each remembers what it held when it was found."""

import io
import pickle
import random
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from operator import length_hint
from types import BuiltinFunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lrexp.torch_internals import writes_to
from lrexp.training.batches import checksum

SCALARS = (type(None), bool, int, float, complex, str, bytes)
# The value of an attribute, an item or a variable that does not exist
ABSENT = type("Absent", (), {})()
# A larger tensor, such as a dataset's, is not copied. It is known by torch's count of the writes to it.
COPIED_BYTES = 2**20


@dataclass(frozen=True)
class Origin:
    """How a place was reached."""

    # As the user would write it, such as `loss.calls`
    path: str
    # Through a module or a class, so that it outlives the task
    is_global: bool = False
    # Through an object or a module of an installed library, whose insides are not ours to restore
    in_library: bool = False

    def at(self, suffix: str) -> "Origin":
        return Origin(self.path + suffix, self.is_global, self.in_library)


class Place:
    """One value that can change.

    Args:
        get: Returns the value.
        put: Replaces the value. None if that cannot be done.
        mark: Returns what is compared to see a change, if that is not the value itself.
    """

    __slots__ = ("before", "get", "kind", "mark", "origin", "owner", "put")

    def __init__(
        self,
        kind: str,
        origin: Origin,
        owner: object,
        get: Callable[[], Any],
        put: Callable[[Any], object] | None = None,
        mark: Callable[[], Any] | None = None,
    ) -> None:
        self.kind, self.origin, self.owner, self.get, self.put, self.mark = (
            kind,
            origin,
            owner,
            get,
            put,
            mark,
        )
        self.before = (mark or get)()

    def has_changed(self) -> bool:
        try:
            return not same(self.before, (self.mark or self.get)())
        except Exception:  # of somebody else's object, which must not cost a run its checkpoint
            return True

    def undo(self) -> None:
        """Puts back what it held, if that is known."""
        if self.put is not None and self.mark is None:
            self.put(self.before)


def same(old: Any, new: Any) -> bool:
    """True for one object, and for equal scalars, tensors, methods and built-in containers of such."""
    if old is new:
        return True
    kind = type(old)
    if kind is not type(new):
        return False
    if kind in (list, tuple, torch.Size):
        return len(old) == len(new) and all(map(same, old, new))
    if kind is dict:
        return old.keys() == new.keys() and all(same(each, new[key]) for key, each in old.items())
    if kind is np.ndarray or is_dense(old):
        return bool(old.shape == new.shape and old.dtype == new.dtype and crc(old) == crc(new))
    is_value = kind in (*SCALARS, set, MethodType, BuiltinFunctionType, torch.device)
    return (is_value or issubclass(kind, np.generic)) and bool(old == new)


def is_dense(value: Any) -> bool:
    """True for an ordinary tensor, whose values can be read."""
    return type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided and not value.is_meta


def crc(values: Any) -> int:
    """A checksum of a dense tensor or an array."""
    if isinstance(values, Tensor):
        return checksum(values)
    return zlib.crc32(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)


def entry(origin: Origin, table: Any, key: object, mark: Callable[[Any], Any] | None = None) -> Place:
    """An item of a dict, or an attribute in the `__dict__` of an object or a module."""

    def get() -> Any:
        return dict.get(table, key, ABSENT)

    def put(value: Any) -> None:
        table.pop(key, None) if value is ABSENT else table.__setitem__(key, value)

    return Place("entry", origin, table, get, put, None if mark is None else lambda: mark(get()))


def attribute(origin: Origin, owner: Any, name: str) -> Place:
    """An attribute of a class, a slot, or the contents of a closure's cell."""

    def get() -> Any:
        if isinstance(owner, type):
            return vars(owner).get(name, ABSENT)
        try:
            return object.__getattribute__(owner, name)
        except (AttributeError, ValueError):
            return ABSENT

    def put(value: Any) -> None:
        delattr(owner, name) if value is ABSENT else setattr(owner, name, value)

    return Place("entry", origin, owner, get, put)


def new_entries(origin: Origin, table: Any, ignored: Collection[str] = ()) -> Place:
    """The items that a dict has gained, or the attributes that an object has."""
    known = {*dict.keys(table), *ignored}

    def get() -> dict[Any, Any]:
        return {key: each for key, each in dict.items(table) if key not in known}

    def put(entries: Mapping[Any, Any]) -> None:
        for key in get():
            del table[key]
        for key, each in entries.items():
            table[key] = each

    return Place("new entries", origin, table, get, put)


def items(origin: Origin, container: Any) -> Place:
    """The items of a list, a deque or a set."""
    # Not a subclass's own methods, which may read data
    base: Any = next(kind for kind in (list, deque, set) if isinstance(container, kind))

    def put(values: Any) -> None:
        base.clear(container)
        (base.update if base is set else base.extend)(container, values)

    return Place(
        "items", origin, container, lambda: (set if base is set else list)(base.__iter__(container)), put
    )


def values(origin: Origin, data: Any) -> Place:
    """The values of a tensor or an array."""
    if isinstance(data, np.ndarray):
        # The file behind a memmap is not read.
        mark: Any = (lambda: None) if isinstance(data, np.memmap) else lambda: crc(data)
        is_small = data.nbytes <= COPIED_BYTES and type(data) is np.ndarray
        return Place(
            "values", origin, data, data.copy, lambda new: np.copyto(data, new), None if is_small else mark
        )

    def put(new: Tensor) -> None:
        if new.shape == data.shape:
            data.detach().copy_(new)  # in place, for its views
        else:
            data.data = new.to(data.device, copy=True)

    def writes() -> object:
        is_counted = not data.is_inference()
        return (data.data_ptr() if is_dense(data) else 0, writes_to(data)) if is_counted else crc(data)

    is_small = is_dense(data) and data.nbytes <= COPIED_BYTES
    return Place("values", origin, data, lambda: data.detach().clone(), put, None if is_small else writes)


def generator(origin: Origin, value: Any) -> Place | None:
    """The state of a random generator. None for any other object."""
    kind, get, put = type(value), None, None
    if issubclass(kind, np.random.Generator):
        return generator(origin, value.bit_generator)
    if issubclass(kind, np.random.BitGenerator):
        get, put = lambda: value.state, lambda state: setattr(value, "state", state)
    elif issubclass(kind, np.random.RandomState):
        get, put = lambda: value.get_state(legacy=False), value.set_state
    elif issubclass(kind, torch.Generator):
        get, put = value.get_state, value.set_state
    elif issubclass(kind, random.Random) and kind is not random.SystemRandom:
        get, put = value.getstate, value.setstate
    return get and Place("generator", origin, value, get, put)


def compiled(origin: Origin, value: Any) -> Place | None:
    """What an object that is not written in Python holds. It cannot be saved or put back."""
    if isinstance(value, io.IOBase):
        return Place("file", origin, value, lambda: _position(value))
    if type(value) is count:
        return Place("iterator", origin, value, lambda: repr(value))
    if isinstance(value, Iterator | random.SystemRandom):
        # A generator may move on unseen, so it always counts as changed.
        return Place("iterator", origin, value, lambda: length_hint(value, -1) + 1 or object())
    with suppress(Exception):  # A lock or a weak reference has no state to pickle.
        return Place("compiled", origin, value, lambda: zlib.crc32(pickle.dumps(value)))
    return None


def _position(file: Any) -> int | None:
    """Where a file is being read. What is only written to has no effect on training."""
    with suppress(OSError, ValueError):
        return int(file.tell()) if file.readable() else None
    return None


def rows(origin: Origin, container: Any) -> Place | None:
    """A long list or dict of plain values, such as a dataset's rows, as one place. None for any other."""

    def mark() -> object:
        return plain_checksum(container, lambda tensor: (id(tensor), writes_to(tensor)))

    def put(new: Any) -> None:
        container.clear()
        (container.update if type(container) is dict else container.extend)(new)

    if type(container) not in (list, dict, tuple):
        return None
    place = Place("rows", origin, container, lambda: container, put, mark)
    return None if place.before is None else place


def plain_checksum(value: object, of_tensor: Callable[[Tensor], object]) -> int | None:
    """A fast checksum of built-in containers of scalars, arrays and tensors. None for anything else."""
    found = 0

    class Checksum(pickle.Pickler):
        def write(self, data: Any) -> None:
            nonlocal found
            found = zlib.crc32(data, found)

        def reducer_override(self, each: Any) -> Any:
            if each is str:
                return NotImplemented
            if is_dense(each) and not each.is_inference():
                return str, (repr(of_tensor(each)),)
            if isinstance(each, np.ndarray | np.generic) and each.dtype != object:
                return str, (repr(crc(each)),)
            raise ValueError("not plain")

        def __init__(self) -> None:
            super().__init__(self, protocol=4)
            self.fast = True  # The same bytes, whichever strings are one object

    try:
        Checksum().dump(value)
    except (ValueError, RecursionError):
        return None
    return found
