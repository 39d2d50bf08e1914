"""Tells a callback or a hook that only logs or saves, which lrexp may leave out, from one that may do more.

It reads the source. Code only logs if it assigns to nothing of the model, the optimizer or the trainer, and
hands them to nothing but functions whose names say that they read. In doubt, it does more.
"""

import ast
import inspect
import re
import sysconfig
import textwrap
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import repeat
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import Sampler

# The arguments of a hook through which it cannot change training
HARMLESS = {"logs", "metrics", "outputs", "batch_idx", "dataloader_idx", "stage", "checkpoint", "exception"}
# Functions and methods that only read what they are given
READERS = re.compile(
    r"_?(.*_)?(print|log|save|write|dump|plot|report|push)(_.*|s)?|(get|is|named)_.*|(grad_|vector_)?norm"
    r"|add_(scalars?|histogram|images?|text|figure)|len|int|float|str|repr|bool|round|min|max|sum|abs|any|all"
    r"|list|tuple|dict|set|sorted|enumerate|zip|range|next|iter|isinstance|type|getattr|hasattr|format|join"
    r"|get|items|keys|values|copy|deepcopy|info|debug|warn|warning|Path|open|makedirs|mkdir|state_dict"
    r"|parameters|modules|buffers|optimizers|lr_schedulers|item|tolist|numpy|detach|cpu|clone|mean|std|sqrt"
    r"|pow|square|exp|numel|size|stack|cat|flatten|isnan|isfinite|argmax|compute|generate|(batch_)?decode"
    r"|startswith|endswith|evaluate|predict|set_(description|postfix)(_str)?|add_data|make_grid|Table|Image"
)
# Methods that change a model or an optimizer, besides those that end in an underscore
WRITERS = ("step", "backward", "zero_grad", "load_state_dict", "add_param_group", "setattr", "apply")
# Attributes through which nothing can be changed
PLAIN = ("device", "dtype", "shape", "output_dir", "logging_dir", "log_dir", "default_root_dir")
INSTALLED = tuple(sysconfig.get_path(each) for each in ("stdlib", "purelib", "platlib"))
# What a Hugging Face callback may set in its `control`
REQUESTS = ("should_log", "should_save", "should_evaluate")


def callback_only_logs(callback: object, libraries: Iterable[str], parts: Iterable[object] = ()) -> bool:
    """True if all that the callback's class adds to the classes of these packages only logs or saves.

    `parts` are further objects that training depends on, such as its dataset.
    """
    ids = {id(each) for each in parts if each is not None}
    own = [each for each in type(callback).__mro__[:-1] if each.__module__.partition(".")[0] not in libraries]
    members = {name: each for kind in reversed(own) for name, each in vars(kind).items()}
    functions = {
        name: found
        for name, each in (members | vars(callback)).items()
        if inspect.isfunction(found := getattr(each, "__func__", each)) and name != "__init__"
    }
    held = {f"self.{name}" for name, each in vars(callback).items() if _holds_model(each, ids)}
    return _only_log(functions, held, parts=ids)


def hook_only_logs(owner: object, name: str) -> bool:
    """True if this method of a module or a trainer only logs, and passes its arguments on unchanged."""
    method = getattr(owner, name)
    held = {f"self.{key}" for key, each in vars(owner).items() if type(each) in (list, dict) and not each}
    return _only_log({name: getattr(method, "__func__", method)}, {"self"}, held)


def _holds_model(value: object, parts: Container[int], depth: int = 2) -> bool:
    if isinstance(value, nn.Module | Optimizer | Tensor | Sampler) or id(value) in parts:
        return True
    if not depth or inspect.ismodule(value) or isinstance(value, type):
        return False
    if not isinstance(value, Mapping | list | tuple):
        value = getattr(value, "__dict__", {})
    return any(_holds_model(each, parts, depth - 1) for each in getattr(value, "values", lambda: value)())


def _only_log(
    functions: Mapping[str, Callable[..., Any]],
    held: set[str],
    records: Iterable[str] = (),
    parts: Container[int] = (),
) -> bool:
    """`held` has the names that lead to the model, and `records` lists and dicts that only collect values."""
    nodes, given = list[ast.AST](), set(held)
    for function in map(inspect.unwrap, functions.values()):
        if (source := _source(function)) is None or _helper_writes(source[1].values(), {function}):
            return False
        nodes += source[0]
        given |= {name for name, each in source[1].items() if _holds_model(each, parts)}
        given |= {name for name, each in source[1].items() if _replaces_item(source[0], name, each)}
        given |= set(inspect.signature(function).parameters) - HARMLESS - {"self"}
    code = _Code(nodes, given, set(records), set(functions))
    return not any(map(code.changes, nodes))


def _source(function: Callable[..., Any]) -> tuple[list[ast.AST], dict[str, Any]] | None:
    """The function's nodes, and the objects from outside that it names. None if they cannot be read."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        outside = inspect.getclosurevars(function)
    except (OSError, TypeError, SyntaxError, ValueError):
        return None
    nodes = list(ast.walk(tree))
    # getclosurevars also finds the globals that are named like an attribute.
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    named = {name: each for name, each in {**outside.globals, **outside.nonlocals}.items() if name in names}
    return (nodes, named) if isinstance(tree, ast.FunctionDef) else None


def _replaces_item(nodes: Iterable[ast.AST], name: str, value: object) -> bool:
    """True if the nodes replace an item of this dict, which may hold the settings of the loss."""
    stores = (x for x in nodes if isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Store))
    keys = (getattr(each.slice, "value", None) for each in stores if ast.unparse(each.value) == name)
    return isinstance(value, Mapping) and any(isinstance(key, str) and key in value for key in keys)


def _helper_writes(named: Iterable[object], seen: set[object]) -> bool:
    """True if one of the user's own functions among these, or one that it calls, writes into a model."""
    for each in filter(inspect.isfunction, named):
        helper = inspect.unwrap(each)
        if helper in seen or each.__module__.startswith("lrexp.") or not (source := _source(helper)):
            continue
        if helper.__code__.co_filename.startswith(INSTALLED):
            continue
        seen.add(helper)
        nodes, outside = source
        held = {name for name, value in outside.items() if _holds_model(value, ())}
        code = _Code(nodes, held | set(inspect.signature(helper).parameters) - HARMLESS, set(), set())
        if any(map(code.writes, nodes)) or _helper_writes(outside.values(), seen):
            return True
    return False


class _Code:
    """The nodes of some methods, and which of their names lead to the model, the optimizer or the trainer."""

    def __init__(self, nodes: list[ast.AST], given: set[str], records: set[str], methods: set[str]) -> None:
        self._given, self._methods, self._leading = given, methods, set(given)
        self._calls = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
        assigned = [pair for node in nodes for pair in _assignments(node)]
        # New numbers, lists and dicts, which the code may change as it likes
        new = (ast.Constant, ast.Dict, ast.List, ast.DictComp, ast.ListComp)
        self._own = records | {name for name, source in assigned if isinstance(source, new)} - given
        while more := {name for name, source in assigned if self._touches(source)} - self._leading:
            self._leading |= more

    def _touches(self, node: ast.AST) -> bool:
        if isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Attribute) and node.attr in PLAIN):
            return False
        is_leading = isinstance(node, ast.expr) and ast.unparse(node) in self._leading
        return is_leading or any(map(self._touches, ast.iter_child_nodes(node)))

    def _is_foreign(self, node: ast.AST) -> bool:
        """True for an object that the code must not write into."""
        name = ast.unparse(node)
        is_own_attribute = re.fullmatch(r"self\.\w+", name) and not {name, "self"} & self._given
        return self._touches(node) and name not in self._own and not is_own_attribute

    def changes(self, node: ast.AST) -> bool:
        """True if the node may change training."""
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            # Any other object may be a collator, a dataset or the settings of the loss.
            is_own = ast.unparse(node.value) == "self" and "self" not in self._given
            return not is_own and node.attr not in REQUESTS
        if isinstance(node, ast.Call):
            return self._call_changes(node)
        return isinstance(node, ast.Global | ast.Nonlocal) or self.writes(node)

    def writes(self, node: ast.AST) -> bool:
        """True if the node itself writes into the model, the optimizer or the trainer."""
        if isinstance(node, ast.Call):
            name = ast.unparse(node.func).rpartition(".")[2]
            return _is_in_place(name) or (name in WRITERS and self._touches(node))
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):  # in place, for a tensor
            return self._is_foreign(node.target)
        if not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            return False
        if isinstance(node, ast.Name):  # an argument that a hook may pass on
            return node.id in self._given and "self" in self._given
        if isinstance(node, ast.Attribute):
            return node.attr not in REQUESTS and self._touches(node.value)
        return isinstance(node, ast.Subscript) and self._is_foreign(node.value)

    def _call_changes(self, call: ast.Call) -> bool:
        owner, _, name = ast.unparse(call.func).rpartition(".")
        if _is_in_place(name):
            return True
        if name == "update" and owner.endswith(("bar", "progress")):
            return False
        if name in ("append", "extend") and isinstance(call.func, ast.Attribute):
            return self._is_foreign(call.func.value)
        # As for samples: model.eval(), model(inputs), model.train()
        model = owner if name in ("eval", "train") else name
        is_sample = model in self._given and {f"{model}.eval", f"{model}.train"} <= self._calls
        is_own = name in self._methods and owner in ("self", "super()")
        return self._touches(call) and not (is_own or is_sample or READERS.fullmatch(name))


def _is_in_place(name: str) -> bool:
    return (name.endswith("_") and not name.endswith("__")) or "seed" in name


def _assignments(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """The variables and the attributes of `self` that the node writes into, each with what it gets."""
    pairs: list[tuple[ast.AST, ast.AST]] = []
    if isinstance(node, ast.For | ast.comprehension):
        pairs = [(node.target, ast.Starred(node.iter))]  # not the list, but its items
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value is not None:
        pairs = [
            (each, node.value) for each in (node.targets if isinstance(node, ast.Assign) else [node.target])
        ]
    for target, source in pairs:
        if isinstance(target, ast.Tuple | ast.List):
            is_paired = isinstance(source, ast.Tuple) and len(source.elts) == len(target.elts)
            pairs += zip(
                target.elts, getattr(source, "elts", ()) if is_paired else repeat(source), strict=False
            )
        elif isinstance(target, ast.Subscript):
            pairs.append((target.value, ast.Starred(source)))  # type: ignore[arg-type]
        else:
            yield ast.unparse(target), source
