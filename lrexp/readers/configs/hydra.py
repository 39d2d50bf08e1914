"""A Hydra config, ours or another project's, with a node whose `_target_` is one of our schedules."""

import re
from collections.abc import Iterator
from dataclasses import fields
from functools import partial
from typing import Any

from lrexp import formats
from lrexp.curves import values
from lrexp.curves.curve import Curve, Schedule
from lrexp.curves.durations import RunLength
from lrexp.curves.registry import SCHEDULES
from lrexp.errors import IgnoredSetting, InputError, SettingError, suggest
from lrexp.files import read_json
from lrexp.readers.configs import (
    AUTO,
    ConfigSystem,
    Keys,
    Rate,
    Resolved,
    Supplied,
    config_text,
    is_log,
    refuse_open,
    scalar,
    whole_document,
)
from lrexp.readers.parsing import yaml_text
from lrexp.readers.reader import Score
from lrexp.readers.source import Source

Path = tuple[str, ...]

EPOCH = "steps_per_epoch"
# What projects call the values that a scheduler gets from outside its node, and the nodes that hold them
NAMES = {
    "lr": ("lr", "learning_rate"),
    "steps": ("steps", "max_steps", "total_steps", "num_steps", "train_steps", "num_training_steps"),
    "tokens": ("tokens",),
    "epochs": ("epochs", "max_epochs", "num_epochs"),
    EPOCH: (EPOCH,),
}
HOLDERS = ("optimizer", "optim", "trainer", "training", "train")
# A node's keys that are not its schedule's
NOT_KEYS = (
    "_target_",
    "_partial_",
    "_convert_",
    "_recursive_",
    "optimizer",
    "check_pace",
    "total_steps",
    EPOCH,
)
BY_TARGET = {
    f"{module}.{kind.__name__}": kind
    for kind in SCHEDULES.values()
    for module in ("lrexp", "lrexp.schedulers")
}
COMPOSE = "Name a job's .hydra/config.yaml, or a file with what your app prints under --cfg job."
OUR_TARGET = re.compile(r"""_target_["']?[ \t]*:[ \t]*["']?lrexp\.""")


class Hydra(ConfigSystem):
    """One file, as it is: `defaults` are not composed. The keys are `schedule`, `lr` and the run's length."""

    name = "hydra-config"
    title = "Hydra"
    # A project's config may also have another system's keys, or a node named `scheduler`.
    score = Score.CONFIG_KEYS + 3

    def detect(self, source: Source) -> bool:
        text = (source.text if isinstance(source.document, dict) else config_text(source))[: 2**21]
        # Another library's scheduler, or a group that names ours, is detected only to say why it is not read.
        others = r"(?m)^[ \t]*(_target_:.*[sS]chedul|- .*\bschedule?r?(@\w+)?: \w|- .*lrexp/schedule)"
        is_hydra = OUR_TARGET.search(text) or (
            re.search(others, text) and yaml_text.has_key(text, ("_target_", "defaults"))
        )
        return bool(is_hydra) and not is_log(config_text(source))

    def resolve(self, source: Source, supplied: Supplied) -> Resolved:
        config, settings = whole_document(source), dict(supplied.settings)
        place = _schedule_place(config, settings.pop("node", None))
        node = _at(config, place)
        kind = BY_TARGET[node["_target_"]]
        own = [key.name for key in fields(kind)]
        outer = _apply(settings, config, place, own)
        value = partial(_value, _interpolating(config))
        for key in node.keys() - {*own, *NOT_KEYS}:
            if (key, value((*place, key))) != ("last_epoch", -1):
                advice = COMPOSE if key == "defaults" else suggest(key, own)
                raise SettingError({key: node[key]}, f"is no key of {kind.target}. {advice}")
        keys = {key: value((*place, key)) for key in own if key in node}
        refuse_open({".".join((*place, key)): each for key, each in keys.items()}, "")
        notes = ["Its defaults list is not composed, so only this file's keys count."] * (
            "defaults" in config
        )

        def find(name: str) -> Any:
            """A value from outside the node: from `--set`, or else from the nearest key of such a name."""
            if name in outer:
                return outer[name]
            inside = {"steps": "total_steps", EPOCH: EPOCH}.get(name)
            for paths in [[(*place, inside)] if inside else [], *_places(place, NAMES[name])]:
                found = {".".join(x): value(x) for x in paths if _at(config, x) is not None}
                found = {key: each for key, each in found.items() if each not in (None, -1, AUTO)}
                if len({str(each) for each in found.values()}) > 1:
                    raise SettingError(found, f"disagree. Say which counts with --set {name}=VALUE.")
                for key, each in found.items():
                    notes.extend([f"Its {name} is taken from {key}."] if key != name else [])
                    return each
            return None

        per_epoch = supplied.steps_per_epoch or find(EPOCH)
        steps = supplied.steps or find("steps")
        if steps is None and (tokens := find("tokens")) and keys.get("tokens_per_step"):
            length = RunLength(0, None, values.positive("tokens_per_step", keys["tokens_per_step"]))
            steps = length.any_steps("tokens", f"{str(tokens).removesuffix('tok')}tok")
        if steps is None and per_epoch is not None and (epochs := find("epochs")):
            steps = values.whole("epochs", epochs) * values.whole(EPOCH, per_epoch)
        if steps is None and (steps := _job_length(source)) and isinstance(epochs := find("epochs"), int):
            per_epoch = per_epoch or (steps // epochs if epochs > 0 and not steps % epochs else None)
        if (steps := steps or supplied.run_steps) is None:
            raise InputError(f"it states no steps. Add --steps N, or --set {EPOCH}=N if it states epochs")
        per_epoch = per_epoch or supplied.run_steps_per_epoch
        lr = find("lr") or supplied.run_lr or (1.0 if kind.is_range_test else AUTO)
        refuse_open({"lr": lr}, "")
        resolved: Keys = {
            "schedule": kind(**keys),
            "lr": values.positive("lr", lr),
            "steps": values.whole("steps", steps),
            EPOCH: None if per_epoch is None else values.whole(EPOCH, per_epoch),
        }
        return Resolved(resolved, kind.is_range_test, tuple(dict.fromkeys(notes)), (), resolved[EPOCH])

    def length(self, keys: Keys, supplied: Supplied) -> int:
        return int(keys["steps"])

    def rates(self, keys: Keys) -> list[Rate]:
        curve, peak = _curve(keys), keys["lr"]
        return [lambda step: curve.rate(step, peak)]

    def peak(self, keys: Keys) -> float | None:
        return None if keys["schedule"].is_range_test else float(keys["lr"])

    def ignored(self, keys: Keys) -> Iterator[IgnoredSetting]:
        curve, schedule = _curve(keys), keys["schedule"]
        yield from (each for each in curve.warnings if isinstance(each, IgnoredSetting))
        # Some legacy schedules warm up or end at that factor whatever `warmup` says.
        at_peak = getattr(schedule, "warmup", None) == 0 and curve.rate(0, 1.0) == 1.0 and not curve.warnings
        if at_peak and schedule.start_factor not in (type(schedule).start_factor, 1):
            yield IgnoredSetting("start_factor", schedule.start_factor, "there is no warm-up")


def _curve(keys: Keys) -> Curve:
    schedule: Schedule = keys["schedule"]
    try:
        return schedule.curve(RunLength(keys["steps"], keys[EPOCH]), [keys["lr"]])
    except SettingError as error:
        if EPOCH in error.problem:
            raise SettingError(error.settings, f"counts in epochs. Add --set {EPOCH}=N.") from error
        raise


def _nodes(node: object, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """The path and the `_target_` of every node that has one."""
    if isinstance(node, dict) and isinstance(node.get("_target_"), str):
        yield path, node["_target_"]
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield from _nodes(child, (*path, str(key)))


def _at(node: Any, path: Path) -> Any:
    """The value at a path, as it is written. None if there is none."""
    for key in path:
        node = dict(zip(map(str, range(len(node))), node, strict=True)) if isinstance(node, list) else node
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _schedule_place(config: Keys, chosen: object) -> Path:
    """The path of the node to trace. `chosen` is that of `--set node=PATH`."""
    nodes = dict(_nodes(config))
    ours = {".".join(path): path for path, target in nodes.items() if target in BY_TARGET}
    if not ours:
        for path, target in nodes.items():
            if target.startswith("lrexp.") and target.count(".") == 1:
                raise SettingError({"_target_": target}, f"is unknown. {suggest(target, BY_TARGET)}")
            if re.search(r"[sS]chedul|custom\.build", target):
                raise SettingError(
                    {".".join((*path, "_target_")): target},
                    "is not one of lrexp's schedules, so it is not traced. Name the run's log instead.",
                )
        raise InputError(f"no _target_ in it is a schedule, and its defaults are not composed. {COMPOSE}")
    if chosen is None and len(ours) > 1:
        raise InputError(f"it has several schedules: {', '.join(ours)}. Choose one with --set node=PATH")
    place = ours[next(iter(ours)) if chosen is None else values.choice("node", chosen, ours)]
    for path, target in nodes.items():
        if path == place[: len(path)] != place and re.search(r"lr_scheduler\.|custom\.build", target):
            raise InputError(f"its schedule is inside {target}, which is not traced. Name the run's log")
    return place


def _apply(settings: Keys, config: Keys, place: Path, own: list[str]) -> Keys:
    """Writes each `--set` into the config, as an override would. Returns those among `NAMES`."""
    outer = {}
    for key, given in settings.items():
        value = yaml_text.nested(f"x: {re.sub(r':(?! )', ': ', given)}")["x"] if _is_list(given) else given
        path = (*place, key) if key in (*own, "total_steps") else tuple(key.split("."))
        parent = _at(config, path[:-1])
        if key in NAMES:
            outer[key] = scalar(value)
        in_node = path[:-1] == place and path[-1] in (*own, "total_steps")
        if isinstance(parent, dict) and (path[-1] in parent or in_node):
            parent[path[-1]] = value
        elif key not in NAMES:
            raise SettingError({key: given}, f"is no key of this config. {suggest(key, [*own, *NAMES])}")
    return outer


def _is_list(value: object) -> bool:
    return isinstance(value, str) and value.startswith("[")


def _places(place: Path, names: tuple[str, ...]) -> Iterator[list[Path]]:
    """Where a value of one of these names may be: beside the node first, and then further out."""
    for depth in reversed(range(max(len(place), 1))):
        yield [(*place[:depth], *holder, name) for holder in [(), *zip(HOLDERS)] for name in names]


def _interpolating(config: Keys) -> Any:
    """The config in OmegaConf, which resolves `${a.b}`. A call of a resolver counts as a missing value."""
    from omegaconf import OmegaConf
    from omegaconf.errors import GrammarParseError

    def without_resolvers(node: object) -> object:
        if isinstance(node, dict):
            return {key: without_resolvers(each) for key, each in node.items()}
        if isinstance(node, list):
            return [without_resolvers(each) for each in node]
        return "???" if re.search(r"(?s)\$\{.*:", str(node)) else node

    try:
        return OmegaConf.create(without_resolvers(config))  # type: ignore[call-overload]
    except GrammarParseError as error:
        raise InputError(f"it has a ${{...}} that is not valid, at {error.full_key}") from error


def _value(config: Any, path: Path) -> Any:
    """The resolved value at a path, or `AUTO` if it is missing or only a resolver knows it."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        node = OmegaConf.select(config, ".".join(path), throw_on_missing=True)
        if OmegaConf.is_config(node):
            node = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException:
        return AUTO
    return scalar(node)


def _job_length(source: Source) -> int | None:
    """The length of the run, if this is the config in one of our runs' folders."""
    folder = source.path.resolve().parent
    spec = folder.parent / "origin.json"
    is_ours = folder.name == ".hydra" and spec.is_file()
    return read_json(spec, formats.JOB_SPEC, dict).get("total_steps") if is_ours else None
