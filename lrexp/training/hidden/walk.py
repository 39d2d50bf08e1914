"""Finds the places that code can reach: attributes, items, closures, and the globals that it names."""

import random
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import Dataset

from lrexp.tasks.objective import Objective
from lrexp.training.hidden import places
from lrexp.training.hidden.places import SCALARS, Origin, Place
from lrexp.training.torch_internals import OPTIMIZER_NOTES

# Libraries whose objects hold no state of training: Arrow's tables are immutable, and the rest only report
# or pass messages.
IGNORED = (
    "pyarrow", "tqdm", "rich", "loguru", "logging", "tensorboard", "tensorboardX", "wandb", "mlflow",
    "threading", "queue", "multiprocessing", "concurrent", "pathlib", "omegaconf",
)  # fmt: skip
# Libraries whose globals hold none, besides the generators that every checkpoint has
WITHOUT_GLOBALS = {*IGNORED, *sys.stdlib_module_names, "torch", "numpy", "lrexp", "hydra"}
LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[2]),
)
# A container with more items is taken for data, and gets one checksum if it can.
MANY = 200
# How many attributes deep an installed library's generator or counter is looked for in its modules
LIBRARY_DEPTH = 3
# The classes of libraries whose attributes are the task's own
OPEN_CLASSES = (nn.Module, Optimizer, Dataset, SimpleNamespace, Tensor, dict, list, tuple, deque, set)
MODULE_HOOKS = {
    name for name, each in vars(nn.Module()).items() if "hooks" in name and isinstance(each, dict)
}


class Walk:
    """The places that can be reached from some roots, the nearest first.

    Args:
        weights: The model's parameters and buffers, whose values are no hidden state.
        skipped: Objects that are not entered.
    """

    def __init__(
        self, roots: Mapping[str, object], weights: Iterable[Tensor] = (), skipped: Iterable[object] = ()
    ) -> None:
        self.places: list[Place] = []
        # The user's own functions, each with the class of which it is a method
        self.functions: list[tuple[FunctionType, type | None]] = []
        # By id, with their paths. The objects are kept, so that no id is used twice.
        self.seen: dict[int, tuple[str, object]] = {}
        self._weights = set(map(id, weights))
        self._skipped = [
            *skipped,
            vars(np.random.mtrand)["_rand"],
            vars(random)["_inst"],
            sys.stdout,
            sys.stderr,
        ]
        self._done: set[object] = set(map(id, self._skipped))
        self._classes: dict[int, type] = {}
        self._libraries: set[str] = set()
        self._waiting = deque((Origin(name), each) for name, each in roots.items())
        while self._waiting:
            origin, value = self._waiting.popleft()
            if type(value) not in SCALARS and id(value) not in self._done:
                self._done.add(id(value))
                self.seen[id(value)] = origin.path, value
                self._enter(origin, value)
        libraries = self._libraries - WITHOUT_GLOBALS
        for name, module in list(sys.modules.items()) if libraries else ():
            if name.partition(".")[0] in libraries and isinstance(module, ModuleType):
                self._enter_library(
                    Origin(name, True, True), vars(module), name.partition(".")[0], LIBRARY_DEPTH
                )

    def _add(self, place: Place | None) -> None:
        if place is not None:
            self.places.append(place)

    def _follow(self, place: Place) -> None:
        self.places.append(place)
        if type(value := place.get()) not in SCALARS and value is not places.ABSENT:
            self._waiting.append((place.origin, value))

    def _enter(self, origin: Origin, value: Any) -> None:
        # By its type, because isinstance asks a proxy what it stands for
        kind = type(value)
        if _package(kind) in IGNORED or str(kind.__module__).startswith("torch.utils.tensorboard"):
            return
        if issubclass(kind, type | ModuleType):
            self._enter_code(origin, value)
        elif kind is FunctionType:
            self._enter_function(origin, value)
        elif kind in (MethodType, BuiltinFunctionType, partial, staticmethod, classmethod, property):
            names = ("__self__", "__func__", "func", "args", "keywords", "fget")
            self._waiting += [(origin.at(f".{name}"), getattr(value, name, None)) for name in names]
        elif generator := places.generator(origin, value):
            self._add(generator)
        elif issubclass(kind, Objective):
            self._enter_objective(origin, value)
        else:
            is_open = issubclass(kind, OPEN_CLASSES) or kind.__name__ == "Namespace"
            in_library = not is_users(kind) and (origin.in_library or not is_open)
            self._enter_contents(origin, value)
            self._enter_attributes(Origin(origin.path, origin.is_global, in_library), value)
            if kind.__module__ != "builtins":
                self._waiting.append((origin.at(".__class__"), kind))

    def _enter_contents(self, origin: Origin, value: Any) -> None:
        """What an object holds besides its attributes."""
        kind = type(value)
        if id(value) in self._weights:
            self._follow(places.attribute(origin.at(".requires_grad"), value, "requires_grad"))
        elif issubclass(kind, Tensor) or (issubclass(kind, np.ndarray) and value.dtype != object):
            self._add(places.values(origin, value))
        elif kind in (list, dict, tuple) and len(value) > MANY and (rows := places.rows(origin, value)):
            self._add(rows)
        elif issubclass(kind, dict):
            for index, key in enumerate(dict.keys(value)):
                # A hook's number counts all the hooks of the process.
                is_name = type(key) in SCALARS and "_hooks" not in origin.path.rpartition(".")[2]
                name = f"[{key!r}]" if is_name else f"[key {index}]"
                self._follow(self._entry(origin.at(name), value, key))
            self._add(places.new_entries(origin, value))
        elif issubclass(kind, list | deque | set | tuple | np.ndarray):
            if issubclass(kind, list | deque | set):
                self._add(places.items(origin, value))
            base: Any = next((each for each in (list, tuple) if issubclass(kind, each)), kind)
            self._waiting += [(origin.at(f"[{at}]"), each) for at, each in enumerate(base.__iter__(value))]
        elif _is_compiled(value):
            self._add(places.compiled(origin, value))

    def _entry(self, origin: Origin, table: Any, key: object) -> Place:
        # A buffer may be replaced by one of its shape, whose values are then no hidden state either.
        is_weight = id(dict.get(table, key)) in self._weights
        return places.entry(origin, table, key, _shape if is_weight else None)

    def _enter_attributes(self, origin: Origin, value: Any, ignored: Sequence[str] = ()) -> None:
        if issubclass(type(value), Optimizer):
            ignored = ("state", "param_groups", *OPTIMIZER_NOTES)
        for table in _attributes(value):
            is_module, no_hooks = issubclass(type(value), nn.Module), []
            for name, each in table.items():
                if is_module and name in MODULE_HOOKS and not each:
                    no_hooks.append(each)
                elif is_module and name == "_modules":
                    for child in each:
                        self._follow(places.entry(origin.at(f".{child}"), each, child))
                    self._add(places.new_entries(origin.at("._modules"), each))
                elif name not in ignored:
                    self._follow(places.entry(origin.at(f".{name}"), table, name))
            if no_hooks:  # as one place, because every module has a dozen such tables
                self._add(Place("hooks", origin.at(".hooks"), value, partial(any, no_hooks)))
            self._add(places.new_entries(origin.at(".__dict__"), table, ignored))
        for name in _slots(type(value)):
            self._follow(places.attribute(origin.at(f".{name}"), value, name))

    def _enter_objective(self, origin: Origin, objective: Objective) -> None:
        for name, (part, ignored) in objective.tracked().items():
            if ignored:
                self._enter_attributes(origin.at(f".{name}"), part, ignored)
                self._waiting.append((origin.at(f".{name}.__class__"), type(part)))
            else:
                self._waiting.append((origin.at(f".{name}"), part))

    def _enter_code(self, origin: Origin, owner: Any) -> None:
        """The attributes of a user's class or module."""
        is_class, origin = isinstance(owner, type), Origin(origin.path, is_global=True)
        if not is_users(owner):
            self._libraries.add(_package(owner))
            return
        for name, each in list(vars(owner).items()):
            if type(each) is FunctionType or not name.startswith(("__", "_abc_")):
                at = origin.at(f".{name}")
                if is_class:
                    self._classes.setdefault(id(each), owner)
                    self._follow(places.attribute(at, owner, name))
                else:
                    self._follow_global(at, vars(owner), name)
        if is_class:
            self._waiting += [(origin.at(f".{base.__name__}"), base) for base in owner.__bases__]

    def _follow_global(self, origin: Origin, table: dict[str, Any], name: str) -> None:
        if (id(table), name) not in self._done:
            self._done.add((id(table), name))
            self._follow(places.entry(Origin(origin.path, is_global=True), table, name))

    def _enter_function(self, origin: Origin, function: FunctionType) -> None:
        code = function.__code__
        if is_own := _is_users_file(code.co_filename):
            origin = Origin(origin.path, origin.is_global)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._follow(places.attribute(origin.at(f".{name}"), cell, "cell_contents"))
        self._enter_attributes(origin, function)
        if not is_own:
            self._libraries.add(str(function.__globals__.get("__name__")).partition(".")[0])
            return
        self.functions.append((function, self._classes.get(id(function))))
        for name in ("__defaults__", "__kwdefaults__"):
            self._waiting.append((origin.at(f".{name}"), getattr(function, name)))
        for name in names_in(code):
            if name in function.__globals__:
                self._follow_global(origin.at(f".{name}"), function.__globals__, name)
            elif name in sys.modules:  # imported within the function
                self._waiting.append((origin.at(f".{name}"), sys.modules[name]))

    def _enter_library(self, origin: Origin, table: dict[Any, Any], package: str, depth: int) -> None:
        """The generators and the counters among an installed library's globals."""
        for name, value in list(table.items()):
            kind = type(value)
            if kind is int:
                self._add(places.entry(origin.at(f".{name}"), table, name))
            elif kind in SCALARS or kind is FunctionType or id(value) in self._done or str(name)[:2] == "__":
                continue
            elif generator := places.generator(at := origin.at(f".{name}"), value):
                self._done.add(id(value))
                self._add(generator)
            elif depth and not issubclass(kind, type | ModuleType):
                is_small = kind is dict and len(value) < 10
                for inner in [value] if is_small else _attributes(value) if _package(kind) == package else ():
                    self._done.add(id(value))
                    self._enter_library(at, inner, package, depth - 1)


def _is_compiled(value: object) -> bool:
    """True if the object holds more than its attributes show, as an open file or `itertools.count` does."""
    kind = type(value)
    if hasattr(kind, "__next__") or kind is random.SystemRandom:
        return type(getattr(kind, "__next__", None)) is not FunctionType
    return not (_attributes(value) or _slots(kind))


def _shape(tensor: object) -> object:
    return getattr(tensor, "shape", None)


def _attributes(value: object) -> list[Any]:
    """A list of the object's `__dict__`, or an empty one."""
    try:
        table = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return []
    return [table] if isinstance(table, dict) else []


def _slots(kind: type) -> list[str]:
    declared = (vars(base).items() for base in kind.__mro__ if "__slots__" in vars(base))
    return [name for entries in declared for name, each in entries if type(each) is MemberDescriptorType]


def _package(owner: Any) -> str:
    return str(owner.__module__ if isinstance(owner, type) else vars(owner).get("__name__")).partition(".")[0]


def is_users(owner: type | ModuleType) -> bool:
    """True for a class or a module that is not Python's, lrexp's or an installed library's."""
    module = sys.modules.get(owner.__module__) if isinstance(owner, type) else owner
    # A notebook's classes have no file.
    return module is None or module.__name__ == "__main__" or _is_users_file(vars(module).get("__file__"))


@cache
def _is_users_file(file: str | None) -> bool:
    is_file = file is not None and not file.startswith("<frozen")
    return is_file and not any(map(Path(str(file)).is_relative_to, LIBRARY_FOLDERS))


def names_in(code: CodeType) -> list[str]:
    """The globals and the attributes that the code and its inner functions name."""
    return list(dict.fromkeys(name for each in with_inner(code) for name in each.co_names))


def with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from with_inner(each)
