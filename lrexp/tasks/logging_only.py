"""Tells a callback or a hook that only logs or saves, which lrexp may leave out, from one that may do more.

It reads the source. Code only logs if it assigns to nothing of the model, the optimizer or the trainer, and
hands them to nothing but functions whose names say that they read. In doubt, it does more.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import repeat
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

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
    r"|startswith|endswith"
)
# What a Hugging Face callback may set in its `control`
REQUESTS = ("should_log", "should_save", "should_evaluate")


def callback_only_logs(callback: object, libraries: Iterable[str]) -> bool:
    """True if all that the callback's class adds to the classes of these packages only logs or saves."""
    own = [each for each in type(callback).__mro__[:-1] if each.__module__.partition(".")[0] not in libraries]
    members = {name: each for kind in reversed(own) for name, each in vars(kind).items()}
    functions = {
        name: found
        for name, each in (members | vars(callback)).items()
        if inspect.isfunction(found := getattr(each, "__func__", each)) and name != "__init__"
    }
    held = {f"self.{name}" for name, each in vars(callback).items() if _holds_model(each)}
    return _only_log(functions, held)


def hook_only_logs(owner: object, name: str) -> bool:
    """True if this method of a module or a trainer only logs, and passes its arguments on unchanged."""
    method = getattr(owner, name)
    held = {f"self.{key}" for key, each in vars(owner).items() if type(each) in (list, dict) and not each}
    return _only_log({name: getattr(method, "__func__", method)}, {"self"}, held)


def _holds_model(value: object, depth: int = 2) -> bool:
    if isinstance(value, nn.Module | Optimizer | Tensor):
        return True
    if not depth or inspect.ismodule(value) or isinstance(value, type):
        return False
    if not isinstance(value, Mapping | list | tuple):
        value = getattr(value, "__dict__", {})
    return any(_holds_model(each, depth - 1) for each in getattr(value, "values", lambda: value)())


def _only_log(
    functions: Mapping[str, Callable[..., Any]], held: set[str], records: Iterable[str] = ()
) -> bool:
    """`held` has the names that lead to the model, and `records` lists and dicts that only collect values."""
    nodes, given = list[ast.AST](), set(held)
    for function in map(inspect.unwrap, functions.values()):
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
            outside = inspect.getclosurevars(function)
        except (OSError, TypeError, SyntaxError, ValueError):
            return False
        if not isinstance(tree, ast.FunctionDef):
            return False
        nodes += ast.walk(tree)
        given |= {
            name for name, each in {**outside.globals, **outside.nonlocals}.items() if _holds_model(each)
        }
        given |= set(inspect.signature(function).parameters) - HARMLESS - {"self"}
    code = _Code(nodes, given, set(records), set(functions))
    return not any(map(code.changes, nodes))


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
        return any(
            ast.unparse(each) in self._leading for each in ast.walk(node) if isinstance(each, ast.expr)
        )

    def _is_foreign(self, node: ast.AST) -> bool:
        """True for an object that the code must not write into."""
        name = ast.unparse(node)
        is_own_attribute = re.fullmatch(r"self\.\w+", name) and not {name, "self"} & self._given
        return self._touches(node) and name not in self._own and not is_own_attribute

    def changes(self, node: ast.AST) -> bool:
        """True if the node may change training."""
        if isinstance(node, ast.Call):
            return self._call_changes(node)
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
        if (name.endswith("_") and not name.endswith("__")) or "seed" in name:
            return True
        if name in ("append", "extend") and isinstance(call.func, ast.Attribute):
            return self._is_foreign(call.func.value)
        # As for samples: model.eval(), model(inputs), model.train()
        model = owner if name in ("eval", "train") else name
        is_sample = model in self._given and {f"{model}.eval", f"{model}.train"} <= self._calls
        is_own = name in self._methods and owner in ("self", "super()")
        return self._touches(call) and not (is_own or is_sample or READERS.fullmatch(name))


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
