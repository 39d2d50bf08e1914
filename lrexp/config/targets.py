"""What a `_target_` accepts, and calling one without Hydra's wrapping of its errors."""

import copy
import inspect
import traceback
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields
from functools import partial
from typing import Any

import hydra.utils
from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf

from lrexp.config.hydra_internals import bind_target
from lrexp.curves.durations import RunLength
from lrexp.curves.registry import schedule_of
from lrexp.errors import InputError, SettingError, spell, suggest

# A node of the config as plain values, with its interpolations resolved
Node = Mapping[str, Any]

HYDRA_KEYS = ("_target_", "_partial_", "_recursive_", "_convert_", "_args_")


def resolved(cfg: DictConfig, key: str) -> Any:
    """A top-level key's value as plain Python, with its interpolations resolved."""
    value = cfg[key]
    if OmegaConf.is_config(value):
        return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    return value


def group_node(cfg: DictConfig, group: str) -> Node:
    """The resolved node of a config group, such as `schedule`."""
    node = resolved(cfg, group)
    if not isinstance(node, Mapping):
        raise SettingError({group: node}, f"is not an option. --help lists those of {group}.")
    return node


def with_length(cfg: DictConfig, length: RunLength) -> DictConfig:
    """A copy of the config with the run's length, to which the optimizer and the schedule may refer."""
    cfg = cfg.copy()
    cfg.steps, cfg.steps_per_epoch = length.total_steps, length.steps_per_epoch
    return cfg


def node_for_length(cfg: DictConfig, group: str, length: RunLength) -> Node:
    """The group's node, resolved for a run of this length."""
    # Copying a config takes milliseconds, and a sweep builds hundreds of these.
    needs_length = OmegaConf.is_interpolation(cfg, group) or needs_resolving(cfg[group])
    return group_node(with_length(cfg, length) if needs_length else cfg, group)


def needs_resolving(value: object) -> bool:
    """True if the value, or one within it, may be an interpolation or missing."""
    text = str(value)
    return "${" in text or "???" in text


def own_keys(node: Node) -> dict[str, Any]:
    """The node's keys, without Hydra's."""
    return {key: value for key, value in node.items() if key not in HYDRA_KEYS}


def refuse_unknown(settings: Node, known: Iterable[str], prefix: str = "", within: str = "") -> None:
    """Refuses a key that is not known. A `+` gets one past the schema, and nothing would read it."""
    names = set(known)
    for key, value in settings.items():
        if key not in names:
            advice = suggest(f"{within}{prefix}{key}", (within + prefix + name for name in names))
            raise SettingError({f"{prefix}{key}": value}, f"sets an unknown key. {advice}")


def parameters(group: str, node: object) -> tuple[list[str], bool]:
    """The keywords that the node's target takes, and whether it takes any other."""
    if not isinstance(node, Mapping) or not isinstance(node.get("_target_"), str):
        raise SettingError({group: node}, f"has no _target_. Set {group}._target_ to a class or a function.")
    if option := schedule_of(node["_target_"]):
        return [
            "optimizer",
            "total_steps",
            "steps_per_epoch",
            "check_pace",
            *(key.name for key in fields(option)),
        ], False
    try:
        found = inspect.signature(hydra.utils.get_object(node["_target_"])).parameters.values()
    except (ImportError, InstantiationException, TypeError, ValueError) as error:
        if _fails_inside(error.__cause__, node["_target_"]):
            raise
        raise SettingError(
            {f"{group}._target_": node["_target_"]},
            f"cannot be loaded ({_cause(error.__cause__ or error)}). "
            "Check its spelling, and that Python can import it.",
        ) from error
    named = [p.name for p in found if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return named, any(p.kind == p.VAR_KEYWORD for p in found)


def _fails_inside(cause: BaseException | None, target: str) -> bool:
    """True if the target's module exists, and a mistake in it stopped the import."""
    if isinstance(cause, ModuleNotFoundError):
        return not f"{target}.".startswith(f"{cause.name}.")
    frames = traceback.extract_tb(cause.__traceback__) if cause else []
    return isinstance(cause, SyntaxError) or any(frame.name == "<module>" for frame in frames)


def check_keys(group: str, node: Node, supplied: Collection[str] = (), within: str = "") -> list[str]:
    """Refuses what the target does not take, or what lrexp passes to it itself. Returns its keywords.

    `within` is the group that a caller further up will put in front of the error's key.
    """
    names, takes_any = parameters(group, node)
    for key in supplied:
        if key in node:
            way_out = "Set lr instead." if key == "lr" else "Remove it."
            raise SettingError({f"{group}.{key}": node[key]}, f"would be overwritten by lrexp. {way_out}")
    if not takes_any:
        refuse_unknown(own_keys(node), set(names) - set(supplied), f"{group}.", within)
    return names


def call(group: str, node: Node, *args: object, **kwargs: object) -> Any:
    """Calls the node's target. Errors become `InputError`s, except those of a task's own code."""
    try:
        # In two steps, so that Hydra neither copies the arguments nor wraps the call's errors
        keys = {key: value for key, value in node.items() if key not in kwargs}
        target = _with_keys(keys)
        if group == "task":
            _check_call(group, node, target)
        return target(*args, **kwargs)
    except Exception as error:
        cause = (error.__cause__ or error) if isinstance(error, InstantiationException) else error
        if isinstance(cause, SettingError):
            raise cause.under(group) from error
        if isinstance(cause, InputError) or (group == "task" and cause is error):
            raise cause from cause.__cause__
        given = ", ".join(spell(key, value) for key, value in own_keys(node).items() if value is not None)
        raise InputError(
            f"{group} ({node['_target_']}) cannot be built: {_cause(cause)}. "
            f"Check its keys: {given or 'none are set'}."
        ) from cause


def _with_keys(node: Node) -> Any:
    """The node's target, with its keys bound to it."""
    keys, target = own_keys(node), str(node.get("_target_"))
    values = (each for value in keys.values() for each in (value if isinstance(value, list) else [value]))
    is_plain = node.keys() - keys.keys() <= {"_target_", "_partial_"} and all(map(_is_literal, values))
    # Hydra takes milliseconds to make a config of the node, and a sweep builds hundreds of these.
    if is_plain and (schedule_of(target) or target.startswith("torch.optim.")):
        return partial(hydra.utils.get_object(target), **copy.deepcopy(keys))
    return bind_target(node)


def _is_literal(value: object) -> bool:
    """True for a scalar that Hydra would pass on as it is."""
    if isinstance(value, str):
        return not needs_resolving(value)
    return value is None or isinstance(value, int | float)


def _check_call(group: str, node: Node, target: Any) -> None:
    try:
        inspect.signature(target).bind()
    except TypeError as error:
        raise InputError(f"{group} ({node['_target_']}) is {error}. Set it in the option's file.") from error


def _cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}"
