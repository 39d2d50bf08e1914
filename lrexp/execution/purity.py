"""Whether a task and a scheduler are known to keep no state that a stack would share among its jobs.

A stack calls the model and the loss once for all its jobs, and gives each job only its own parameters and
buffers. A trial cannot show that this is enough, because a counter may act at any later step, and a trial
would already move it. So nothing is run here. The code is followed to all that it can reach, and whatever is
not known to be constant counts against it.
"""

import builtins
import dis
import sys
from collections.abc import Collection, Iterator
from functools import cache, partial
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.loss import _Loss
from torch.optim.lr_scheduler import LRScheduler

from lrexp.tasks.task import Task
from lrexp.training.batches import plain_tensors

CONSTANTS = (type(None), bool, int, float, complex, str, bytes, range, torch.dtype, torch.device, torch.Size)
# Python code that is taken on trust, by how its module's name starts
TRUSTED = (
    "torch.nn.modules.", "torch.nn.functional", "torch.functional", "torch._jit_internal",
    "torch.optim.lr_scheduler", "lrexp.schedulers", "lrexp.stepping.", "lrexp.compat.", "lrexp.config.custom",
)  # fmt: skip
# The methods of trusted classes that other code may call. Others, such as train(), change state.
TRUSTED_METHODS = {
    "forward", "parameters", "named_parameters", "children", "modules", "keys", "values", "items",
    "to", "type", "float", "double", "half", "cpu", "cuda", "get_lr", "get_last_lr", "step",
    "append", "extend", "insert", "pop",  # of a local list, and by their names also of a ModuleList
}  # fmt: skip
# The modules of compiled functions that are taken on trust
COMPILED = ("math", "torch", "torch._C._nn", "torch._C._linalg", "torch._C._fft", "torch._C._special")
# Builtins that keep no state
BUILTINS = (
    abs, all, any, bool, dict, divmod, enumerate, float, hasattr, int, isinstance, len, list, map, max, min,
    pow, range, reversed, round, slice, sorted, str, sum, super, tuple, zip, Tensor, torch.no_grad,
)  # fmt: skip
# Methods that are not called in training
SET_UP = {
    "__init__", "__new__", "__post_init__", "__init_subclass__", "__setstate__", "__setattr__", "__delattr__",
    "__repr__", "__str__", "__eq__", "__hash__", "__replace__", "__annotate__", "__annotate_func__",
    "extra_repr", "reset_parameters",
}  # fmt: skip
# Attributes that mean something else under vmap
AUTOGRAD = {"backward", "data", "grad", "grad_fn", "register_hook", "requires_grad", "requires_grad_"}
# Operations that write outside the function. An item may be set:
# any list, dict or tensor that is allowed here is local, or the job's own.
WRITES = {"STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_GLOBAL", "IMPORT_NAME"}


class MayKeepState(Exception):
    """Some code is not known to be free of state. The message names that part."""


def task_constants(task: Task) -> tuple[object, ...]:
    """All that the task's code reads besides its model's tensors and its data. Raises `MayKeepState`."""
    for name, data in (("train", task.train), ("val", task.val)):
        if not _is_plain_list(data) and plain_tensors(data) is None:
            raise MayKeepState(f"{name} is a {type(data).__name__}, and not a TensorDataset or a list")
    for kind in (nn.Module, torch.optim.Optimizer):
        table = vars(sys.modules[kind.__module__])
        if any(name.startswith("_global_") and name.endswith("_hooks") and table[name] for name in table):
            raise MayKeepState("a global hook is registered with torch")
    stacked = (
        _CodeWalker(task.model, AUTOGRAD).constants(name, getattr(task, name)) for name in ("model", "loss")
    )
    # Each job is validated by itself, but those of one seed share their metrics.
    for name, metric in (task.metrics or {}).items():
        _CodeWalker(task.model).constants(name, metric)
    return tuple(stacked)


def check_scheduler(scheduler: object) -> None:
    """Raises `MayKeepState` unless it sets its rates without a look at the model or a change to it."""
    _CodeWalker(None).constants("scheduler", scheduler)


def _is_namedtuple(value: object) -> bool:
    return type(value).__bases__ == (tuple,) and hasattr(value, "_fields")


def _is_plain_list(data: object) -> bool:
    return type(data) in (list, tuple)


def _is_trusted(code: type | FunctionType) -> bool:
    # By its globals, because functools.wraps copies __module__
    module = code.__module__ if isinstance(code, type) else code.__globals__.get("__name__", "")
    return code is object or module.startswith(TRUSTED)


def _is_compiled(kind: type) -> bool:
    slots = (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType)
    return kind not in (object, SimpleNamespace) and any(isinstance(v, slots) for v in vars(kind).values())


@cache
def _instructions(code: CodeType) -> list[tuple[str, Any, list[str]]]:
    """Each operation, its argument, and the attributes that are read after it. Inner functions' follow."""
    found: list[tuple[str, Any, list[str]]] = []
    for each in dis.get_instructions(code):
        reads_attribute = each.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
        # Where two branches meet, as in `(a if b else c).d`, the attribute is not the last value's alone.
        if each.is_jump_target or not reads_attribute:
            found.append((each.opname, each.argval, []))
        if reads_attribute:
            found[-1][2].append(each.argval)
    inner = (each for const in code.co_consts if isinstance(const, CodeType) for each in _instructions(const))
    return [*found, *inner]


class _CodeWalker:
    """Follows code to the values that it can read. An attribute counts on any object if any code names it."""

    def __init__(self, model: nn.Module | None, forbidden: Collection[str] = ()) -> None:
        self._forbidden = forbidden
        self._in_model = set() if model is None else set(map(id, model.modules()))
        self._names = {"forward", "get_lr", "step"} if model is None else {"forward"}
        self._found: list[object] = []
        # By their ids, each with its place in the order in which they were met
        self._visited: dict[int, tuple[int, object]] = {}
        # Attributes that no code has named yet: the owner, name and value, and whether it is a trusted method
        self._unnamed: list[tuple[str, str, object, bool]] = []

    def constants(self, path: str, root: object) -> tuple[object, ...]:
        """The constants and code that can be reached from `root`, which messages call `path`."""
        self._visit(path, root)
        while named := [each for each in self._unnamed if each[1] in self._names]:
            self._unnamed = [each for each in self._unnamed if each[1] not in self._names]
            for owner, name, value, is_trusted_method in named:
                if is_trusted_method and name not in TRUSTED_METHODS:
                    raise MayKeepState(f"its code may call {owner}.{name}")
                self._visit(f"{owner}.{name}", value)
        return tuple(self._found)

    def _visit(self, path: str, value: Any) -> None:
        if type(value) in CONSTANTS or isinstance(value, np.number | np.ufunc):
            self._found.append(repr(value))
        elif type(value) in (tuple, frozenset):
            self._visit_all(path, value)
        elif _is_namedtuple(value):
            self._visit_all(path, value)
            self._note_attributes(
                path, {k: v for k, v in vars(type(value)).items() if k not in value._fields}
            )
        elif id(value) in self._visited:
            self._found.append(self._visited[id(value)][0])
        else:
            self._visited[id(value)] = len(self._visited), value
            self._visit_object(path, value)

    def _visit_all(self, path: str, values: Any) -> None:
        for value in values:
            self._visit(path, value)

    def _visit_object(self, path: str, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._visit_function(value)
        elif kind is MethodType:
            self._visit(path, value.__self__)
            self._names.add(value.__name__)
            self._visit(path, value.__func__)
        elif kind in (staticmethod, classmethod):
            self._visit(path, value.__func__)
        elif kind is property:
            self._visit(path, value.fget)
        elif kind is partial:
            self._visit_all(path, (value.func, *value.args, *value.keywords.items()))
        elif kind is ModuleType:
            self._note_attributes(value.__name__, vars(value))
        elif isinstance(value, torch.optim.Optimizer):
            raise MayKeepState("it reads its optimizer")
        elif kind in (Tensor, nn.Parameter):
            raise MayKeepState(
                f"{path} is a tensor, and is not reached as a parameter or buffer of the model"
            )
        elif any(value is each for each in BUILTINS) or (
            kind is BuiltinFunctionType and value.__module__ in COMPILED
        ):
            self._found.append(value)
        elif isinstance(value, type) and issubclass(value, Exception):
            pass
        elif isinstance(value, type) and not any(map(_is_compiled, value.__mro__)):
            self._visit_class(value)
            self._visit(f"{path}.__init__", value.__init__)  # type: ignore[misc]
        elif hasattr(value, "__dict__") and not any(map(_is_compiled, kind.__mro__)):
            self._visit_instance(path, value)
        else:
            raise MayKeepState(f"{path} is a {kind.__name__}" if not callable(value) else f"it calls {path}")

    def _note_attributes(self, owner: str, attributes: Any, of_trusted_class: bool = False) -> None:
        """Notes attributes, which are followed once some code names them."""
        self._unnamed += [
            (owner, name, value, of_trusted_class and isinstance(value, FunctionType) and _is_trusted(value))
            for name, value in attributes.items()
        ]

    def _visit_function(self, function: FunctionType) -> None:
        self._found.append(function.__code__)
        if _is_trusted(function):
            return
        if function.__globals__.get("__name__") == "torch.utils._contextlib":  # as under @torch.no_grad()
            self._visit(function.__qualname__, vars(function)["__wrapped__"])
            return
        name, free = function.__qualname__, function.__code__.co_freevars
        for operation, argument, attributes in _instructions(function.__code__):
            if operation in WRITES or (operation == "STORE_DEREF" and argument in free):
                raise MayKeepState(f"{name} {'imports' if operation == 'IMPORT_NAME' else 'sets'} {argument}")
            if operation == "LOAD_GLOBAL":
                value = function.__globals__.get(argument, getattr(builtins, argument, None))
                # As in torch.nn.functional.relu, which reaches nothing else in those modules
                while attributes and type(value) is ModuleType:
                    argument, value = f"{argument}.{attributes[0]}", getattr(value, attributes[0], None)
                    attributes = attributes[1:]
                self._visit(argument, value)
            for attribute in attributes:
                if attribute in self._forbidden or attribute.startswith("__"):
                    raise MayKeepState(f"{name} uses .{attribute}")
                self._names.add(attribute)
        for variable, cell in zip(free, function.__closure__ or (), strict=True):
            self._visit(variable, cell.cell_contents)
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        self._visit_all(f"a default argument of {name}", defaults)
        self._note_attributes(name, vars(function))

    def _visit_class(self, kind: type) -> None:
        self._found.append(kind.__qualname__)
        # Their own methods name these classes, for super().
        for base in kind.__mro__:
            self._visited.setdefault(id(base), (len(self._visited), base))
        trusted = [base for base in kind.__mro__ if _is_trusted(base)]
        for base in kind.__mro__[:-1]:
            self._note_attributes(base.__name__, vars(base), base in trusted)
            for name, value in vars(base).items() if base not in trusted else ():
                # Python and torch call these without any code of the task's naming them.
                implicit = name.startswith("__") or any(hasattr(each, name) for each in trusted)
                if isinstance(value, property) or (callable(value) and implicit and name not in SET_UP):
                    self._visit(f"{base.__name__}.{name}", value)

    def _visit_instance(self, path: str, instance: object) -> None:
        kind, attributes = type(instance), dict(vars(instance))
        if kind is not SimpleNamespace and id(kind) not in self._visited:
            self._visit_class(kind)
        if isinstance(instance, nn.Module):
            self._visit_module(path, instance)
        if isinstance(instance, LRScheduler):
            attributes["base_lrs"] = tuple(map(float, attributes.get("base_lrs", ())))
        self._note_attributes(path, attributes)
        if any(map(_is_trusted, kind.__mro__[:-1])):
            self._visit_settings(path, attributes)

    def _visit_settings(self, path: str, attributes: dict[str, Any]) -> None:
        """What trusted code may read or call: a layer's activation, or the functions of a LambdaLR."""
        for name, value in attributes.items():
            for each in value if type(value) in (list, tuple) else [value]:
                is_scheduler = hasattr(each, "step") and not isinstance(each, torch.optim.Optimizer)
                if callable(each) or is_scheduler or type(each) in (*CONSTANTS, Tensor):
                    self._visit(f"{path}.{name}", each)

    def _visit_module(self, path: str, module: nn.Module) -> None:
        if any(name.endswith("_hooks") and hooks for name, hooks in vars(module).items()):
            raise MayKeepState(f"{path} has hooks")
        for name, tensor in _own_tensors(module):
            if id(module) in self._in_model and type(tensor) in (Tensor, nn.Parameter):
                self._note_attributes(f"{path}.{name}", vars(tensor))
            elif isinstance(module, _Loss) and _is_trusted(type(module)) and not tensor.requires_grad:
                self._found.append(repr(tensor.tolist()))  # a loss's class weights
                self._note_attributes(path, {name: tensor})
            else:
                self._visit(f"{path}.{name}", tensor)
        for name, child in module._modules.items():
            self._visit(f"{path}.{name}", child)


def _own_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from module.named_parameters(recurse=False)
    yield from module.named_buffers(recurse=False)
