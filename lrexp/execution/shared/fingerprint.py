"""A fingerprint of all the state of a job that a snapshot leaves out, such as a counter in its loss.

If it is the same after the first update and at a later step, then a job that makes its own first update and
loads the snapshot of that step is where it would have been. The first update has filled any lazy caches.
"""

import logging
import pickle
import random
import site
import sys
import sysconfig
import zlib
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lrexp.tasks.objective import Objective
from lrexp.training.batches import checksum
from lrexp.training.state import TrainState, model_tensors

# A value for each place that can be reached from the task or the optimizer, by its path
Fingerprint = dict[str, object]
Parts = Iterable[tuple[str, object]]

SCALARS = (type(None), bool, int, float, complex, str, bytes)
# A larger tensor, such as a dataset's, is known by its address and by torch's count of the writes to it.
CHECKSUM_BYTES = 2**20
# Libraries whose objects hold no state of training: Arrow's tables are immutable, and the rest only report.
IGNORED_LIBRARIES = ("pyarrow", "tqdm", "rich", "loguru")
LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[2]),
)


def fingerprint(state: TrainState) -> Fingerprint:
    """Follows attributes, items, closures, and the globals of code that is not an installed library's."""
    optimizer, objective = state.optimizer, state.prepared.objective
    in_snapshot = {id(each) for each in model_tensors(state).values()}
    skipped = (state.scheduler, optimizer.state, optimizer.param_groups, *objective.untracked())
    # The objects are kept, so that no id is used twice.
    seen: dict[int, tuple[str, object]] = {id(each): ("", each) for each in skipped}
    found: Fingerprint = {}
    waiting: deque[tuple[str, object]] = deque(vars(state.task).items())
    waiting.append(("optimizer", optimizer))
    while waiting:
        path, value = waiting.popleft()
        if type(value) in SCALARS:
            found[path] = repr(value)
        elif id(value) in seen:
            found[path] = seen[id(value)][0]
        else:
            seen[id(value)] = path, value
            own, parts = _open(value, id(value) in in_snapshot, optimizer)
            found[path] = type(value), own
            waiting.extend((path + name, part) for name, part in parts)
    return found


def first_change(before: Fingerprint, now: Fingerprint) -> str | None:
    """The shortest path whose value differs. None if none does."""
    return next((path for path in (*before, *now) if before.get(path) != now.get(path)), None)


def _open(value: Any, in_snapshot: bool, optimizer: Optimizer) -> tuple[Hashable, Parts]:
    """A digest of what the object holds itself, and the objects that it refers to."""
    kind = type(value)
    if str(kind.__module__).partition(".")[0] in IGNORED_LIBRARIES or _only_reports(value):
        return None, ()
    if isinstance(value, Tensor):
        return (value.shape, value.requires_grad, in_snapshot or _values(value)), _attributes(value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        is_file = isinstance(value, np.memmap)
        return (value.shape, is_file or zlib.crc32(value.ravel("K").view(np.uint8).data)), ()
    if isinstance(value, dict | list | tuple | set | frozenset | deque | np.ndarray):
        return _open_container(value)
    if isinstance(value, type | ModuleType):
        return value.__name__, _code_parts(value)
    if kind is FunctionType:
        return value.__code__, _function_parts(value)
    if kind in (MethodType, BuiltinFunctionType, partial, staticmethod, classmethod, property):
        names = ("__self__", "__func__", "func", "args", "keywords", "fget")
        return None, [(f".{name}", getattr(value, name, None)) for name in names]
    if isinstance(value, Objective):
        return None, [(f".{name}", each) for name, each in value.tracked().items()]
    attributes = dict(_attributes(value))
    # A part of the job's optimizer, as in Muon, gets its settings from that at each step.
    if isinstance(value, Optimizer) and value.state is optimizer.state:
        attributes.pop(".param_groups", None)
    return _compiled_state(value), [*attributes.items(), (".__class__", kind)]


def _only_reports(value: object) -> bool:
    return isinstance(value, logging.Logger) or value is sys.stdout or value is sys.stderr


def _values(tensor: Tensor) -> Hashable:
    if type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided and not tensor.is_meta:
        if tensor.nbytes <= CHECKSUM_BYTES or tensor.is_inference():
            return checksum(tensor)
        return tensor.data_ptr(), tensor._version
    return id(tensor), tensor._version


class _PlainChecksum(pickle.Pickler):
    """A checksum of nested built-in containers of scalars, such as rows of tokens, at the speed of C."""

    def __init__(self) -> None:
        self.value = 0
        super().__init__(self)
        self.fast = True  # The same bytes, whichever strings are one object

    def write(self, data: Any) -> None:
        self.value = zlib.crc32(data, self.value)

    def reducer_override(self, _: object) -> Any:
        raise ValueError("not plain")


def _open_container(container: Any) -> tuple[Hashable, Parts]:
    with suppress(ValueError, RecursionError):
        plain = _PlainChecksum()
        plain.dump(container)
        return plain.value, ()
    if isinstance(container, dict):
        items = [
            (f"[{key!r}]" if type(key) in SCALARS else f"[key {index}]", each)
            for index, (key, each) in enumerate(dict.items(container))
        ]
    else:
        # Not a subclass's own __iter__, which may read data
        base = next((kind for kind in (list, tuple) if isinstance(container, kind)), type(container))
        items = [(f"[{index}]", each) for index, each in enumerate(base.__iter__(container))]
    return len(items), [*items, *_attributes(container)]


def _attributes(value: object) -> Iterator[tuple[str, object]]:
    for name, each in getattr(value, "__dict__", {}).items():
        if isinstance(value, nn.Module) and name == "_modules":
            yield from ((f".{child}", module) for child, module in each.items())
        else:
            yield f".{name}", each
    for name, slot in _slots(type(value)):  # type: ignore[arg-type]
        with suppress(AttributeError):
            yield f".{name}", slot.__get__(value)


@cache
def _slots(kind: type) -> list[tuple[str, Any]]:
    declared = (vars(base).items() for base in kind.__mro__ if "__slots__" in vars(base))
    return [(name, each) for items in declared for name, each in items if type(each) is MemberDescriptorType]


def _compiled_state(value: Any) -> Hashable:
    """What an object holds besides its attributes. Unequal to all else if it may move on unseen."""
    if isinstance(value, torch.Generator):
        return checksum(value.get_state())
    if type(value) is random.SystemRandom:
        return object()
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, Iterator) and not isinstance(type(value).__next__, FunctionType):
        return object()  # a generator, an open file, or itertools.count
    if hasattr(value, "__dict__"):
        return None
    with suppress(Exception):  # A lock or a weak reference has no state to pickle.
        return zlib.crc32(pickle.dumps(value))
    return None


@cache
def _is_users(file: str | None) -> bool:
    is_file = file is not None and not file.startswith("<frozen")
    return is_file and not any(map(Path(str(file)).is_relative_to, LIBRARY_FOLDERS))


def _code_parts(owner: type | ModuleType) -> Parts:
    """The attributes of a user's class or module."""
    module = sys.modules.get(owner.__module__) if isinstance(owner, type) else owner
    if module is not None and not _is_users(vars(module).get("__file__")):
        return ()
    own = {
        f".{name}": each
        for name, each in vars(owner).items()
        if isinstance(each, FunctionType) or not name.startswith(("__", "_abc_"))
    }
    return (own | ({".__bases__": owner.__bases__} if isinstance(owner, type) else {})).items()


def _function_parts(function: FunctionType) -> Iterator[tuple[str, object]]:
    cells: Iterable[CellType] = function.__closure__ or ()
    for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
        with suppress(ValueError):  # not assigned yet
            yield f".{name}", cell.cell_contents
    yield from _attributes(function)
    if _is_users(function.__code__.co_filename):
        yield ".__defaults__", function.__defaults__
        yield ".__kwdefaults__", function.__kwdefaults__
        for name in _names(function.__code__):
            if name in function.__globals__:
                yield f".{name}", function.__globals__[name]
            elif name in sys.modules:  # imported within the function
                yield f".{name}", sys.modules[name]


def _names(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return list(dict.fromkeys((*code.co_names, *inner)))
