"""Tells a callback or a hook that only logs or saves, which lrexp may leave out, from one that may do more.

It reads the source. Code only logs if it assigns to nothing of the model, the optimizer or the trainer, and
hands them to nothing but functions whose names say that they read. In doubt, it does more.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

# The arguments of a hook through which it cannot change training
HARMLESS = {"logs", "metrics", "outputs", "batch_idx", "dataloader_idx", "stage", "checkpoint", "exception"}
# Functions and methods that only read what they are given
READERS = re.compile(
    r"_?(.*_)?(print|log|save|write|dump|plot|norm|report|push)(_.*|s)?|(add|get|is|named|to)_.*(?<!group)"
    r"|len|int|float|str|repr|bool|round|min|max|sum|abs|any|all|list|tuple|dict|set|sorted|enumerate|zip|range"
    r"|next|iter|isinstance|type|getattr|hasattr|format|join|append|extend|get|items|keys|values|copy|deepcopy"
    r"|info|debug|warn|warning|Path|open|makedirs|mkdir|state_dict|parameters|modules|buffers|optimizers"
    r"|lr_schedulers|item|tolist|numpy|detach|cpu|clone|mean|std|sqrt|pow|square|exp|numel|size|stack|cat"
    r"|flatten|isnan|isfinite|argmax|compute|generate|decode|batch_decode|startswith|endswith"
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
    trees, reaches = [], set(held)
    for function in map(inspect.unwrap, functions.values()):
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
            outside = inspect.getclosurevars(function)
        except (OSError, TypeError, SyntaxError, ValueError):
            return False
        if not isinstance(tree, ast.FunctionDef):
            return False
        trees.append(tree)
        reaches |= {
            name for name, each in {**outside.globals, **outside.nonlocals}.items() if _holds_model(each)
        }
        reaches |= set(inspect.signature(function).parameters) - HARMLESS - {"self"}
    nodes = [node for tree in trees for node in ast.walk(tree)]

    def touches(node: ast.AST) -> bool:
        return any(ast.unparse(each) in reaches for each in ast.walk(node) if isinstance(each, ast.expr))

    # Whatever is assigned from them leads there too, unless it is a new list, dict or text.
    arguments, containers, known = set(reaches), set(records), -1
    while known < (known := len(reaches)):
        for node in nodes:
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr | ast.For | ast.comprehension):
                source = node.iter if isinstance(node, ast.For | ast.comprehension) else node.value
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                names = {_root(each) for target in targets for each in getattr(target, "elts", [target])}
                if isinstance(source, ast.Dict | ast.List | ast.DictComp | ast.ListComp):
                    containers |= names - arguments
                if source is not None and touches(source) and not isinstance(source, ast.JoinedStr):
                    reaches |= names

    def changes(node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            name = getattr(node.func, "attr", getattr(node.func, "id", ""))
            is_own = name in functions and ast.unparse(node.func).startswith(("self.", "super()"))
            in_place = name.endswith("_") and not name.endswith("__")
            return (
                in_place or "seed" in name or (touches(node) and not is_own and not READERS.fullmatch(name))
            )
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            return False if node.target.id not in reaches else not _starts_as_number(node.target.id, nodes)
        if not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            return False
        if isinstance(node, ast.Name):
            return node.id in arguments and "self" in held
        if not isinstance(node, ast.Attribute | ast.Subscript) or getattr(node, "attr", "") in REQUESTS:
            return False
        owner = ast.unparse(node.value)
        return owner not in containers and touches(node.value) and not _is_own_record(node, arguments)

    return not any(map(changes, nodes))


def _root(target: ast.AST) -> str:
    """The variable, or the attribute of `self`, that an assignment writes into."""
    return re.split(r"(?<!^self)[.\[]", ast.unparse(target))[0]


def _starts_as_number(name: str, nodes: Iterable[ast.AST]) -> bool:
    """True for a running total, unlike a weight that `+=` changes in place."""
    assigned = (
        node for node in nodes if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
    )
    return any(name in map(ast.unparse, node.targets) for node in assigned)


def _is_own_record(node: ast.Attribute | ast.Subscript, arguments: set[str]) -> bool:
    """True for `self.values[key] = ...` in a callback."""
    owner = ast.unparse(node.value)
    is_own = re.fullmatch(r"self\.\w+", owner) and not {owner, "self"} & arguments
    return bool(is_own) and isinstance(node, ast.Subscript)
