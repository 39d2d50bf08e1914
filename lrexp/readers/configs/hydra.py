"""A Hydra or LightningCLI config, with a node that names a scheduler of ours or of torch's."""

import json
import re
from collections.abc import Iterator
from dataclasses import fields
from functools import cached_property, partial
from typing import Any

from lrexp import formats
from lrexp.curves import values
from lrexp.curves.curve import Curve, Schedule
from lrexp.curves.durations import RunLength
from lrexp.curves.registry import SCHEDULES
from lrexp.errors import IgnoredSetting, InputError, SettingError, suggest
from lrexp.files import read_json
from lrexp.readers import torch_schedulers
from lrexp.readers.configs import (
    AUTO,
    PREVIEW,
    ConfigSystem,
    Keys,
    Rate,
    Resolved,
    Supplied,
    document,
    is_open,
    refuse_open,
    scalar,
    top_level,
)
from lrexp.readers.parsing import hydra_defaults, yaml_text
from lrexp.readers.parsing.names import is_plain_rate
from lrexp.readers.reader import Score
from lrexp.readers.source import Source
from lrexp.readers.torch_schedulers import TorchScheduler

Path = tuple[str, ...]

EPOCH = "steps_per_epoch"
# What projects call the values that a scheduler gets from outside its node, and the nodes that hold them
NAMES = {
    "lr": ("lr",),  # and any other plain name of a rate
    "steps": (
        *("steps", "max_steps", "total_steps", "num_steps", "train_steps", "num_training_steps"),
        *("max_train_steps", "max_iters", "total_iters"),
    ),
    "tokens": ("tokens",),
    "epochs": ("epochs", "max_epochs", "num_epochs", "n_epochs"),
    EPOCH: (EPOCH,),
}
HOLDERS = ("optimizer", "optim", "trainer", "training", "train")
# A node's keys that are not its scheduler's
HYDRAS_KEYS = ("_target_", "_partial_", "_convert_", "_recursive_", "optimizer")
NOT_KEYS = (*HYDRAS_KEYS, "check_pace", "total_steps", EPOCH)
# The key that says after what one of torch's schedulers is stepped, as Lightning names it
INTERVAL, INTERVALS = "interval", ("step", "epoch")
# The keys of a warm-up that a program's own code would put before one of torch's schedulers
WARMUP = re.compile(r"(?:lr_|num_|use_)?warm_?up(?:_\w+)?")
# What marks a class that LightningCLI builds itself, and by default steps after every epoch
BY_CLI = "_cli_"
BY_TARGET = {
    f"{module}.{kind.__name__}": kind
    for kind in SCHEDULES.values()
    for module in ("lrexp", "lrexp.schedulers")
}
SCHEDULER_TARGET = re.compile(r"^lrexp\.(?:\w+$|schedulers\.)|[sS]chedul|[wW]arm_?[uU]p|custom\.build")


class Hydra(ConfigSystem):
    """A config that names its scheduler. The keys are `lr`, the run's length, and `schedule` or `torch`."""

    name = "hydra-config"
    title = "Hydra"
    # A project's config may also have another system's keys, or a node named `scheduler`.
    score = Score.CONFIG_KEYS + 3

    def detect(self, source: Source) -> bool:
        config = _with_targets(top_level(source, ("_target_", "class_path")))
        # Another library's scheduler is detected only to say why it is not traced.
        return any(re.search(r"(?i)lr_?sched|optim.*sched", x) or _is_ours(x) for _, x in _nodes(config))

    def resolve(self, source: Source, supplied: Supplied) -> Resolved:
        config, supplied = document(source, supplied)
        node = _Node(_with_targets(config), dict(supplied.settings))
        keys = _our_keys(node, source, supplied) if node.target in BY_TARGET else _torch_keys(node, supplied)
        return Resolved(
            keys,
            range_test="schedule" in keys and keys["schedule"].is_range_test,
            notes=tuple(dict.fromkeys(node.notes)),
            steps_per_epoch=keys[EPOCH],
            in_epochs=keys.get(INTERVAL) == "epoch" and keys[EPOCH] is None,
        )

    def length(self, keys: Keys, supplied: Supplied) -> int:
        return int(keys["steps"])

    def rates(self, keys: Keys) -> list[Rate]:
        if "schedule" in keys:
            curve, peak = _curve(keys), keys["lr"]
            return [lambda step: curve.rate(step, peak)]
        held = keys[EPOCH] or 1 if keys[INTERVAL] == "epoch" else 1
        groups = keys["torch"].rates(keys["lr"], -(-keys["steps"] // held))
        return [partial(lambda rates, step: rates[step // held], rates) for rates in groups.tolist()]

    def peak(self, keys: Keys) -> float | None:
        has_own = keys["schedule"].is_range_test if "schedule" in keys else keys["torch"].is_cyclic
        return None if has_own else float(keys["lr"])

    def ignored(self, keys: Keys) -> Iterator[IgnoredSetting]:
        if "schedule" not in keys:
            return
        curve, schedule = _curve(keys), keys["schedule"]
        yield from (each for each in curve.warnings if isinstance(each, IgnoredSetting))
        # Some legacy schedules warm up or end at that factor whatever `warmup` says.
        at_peak = getattr(schedule, "warmup", None) == 0 and curve.rate(0, 1.0) == 1.0 and not curve.warnings
        if at_peak and schedule.start_factor not in (type(schedule).start_factor, 1):
            yield IgnoredSetting("start_factor", schedule.start_factor, "there is no warm-up")


class HydraDefaults(Hydra):
    """A config whose scheduler may come from its `defaults` list, and that has no other system's keys."""

    score = Score.CONFIG_KEYS - 1

    def detect(self, source: Source) -> bool:
        config = top_level(source, ("defaults", "_target_", "class_path"))
        return hydra_defaults.has_defaults(config) or any(_nodes(_with_targets(config)))


class _Node:
    """A config's scheduler, with the values in and around it. It writes each `--set` into the config."""

    def __init__(self, config: Keys, settings: Keys) -> None:
        self.config = config
        self.place = _schedule_place(config, settings.pop("node", None))
        self.written: Keys = _at(config, self.place)
        self.target: str = self.written["_target_"]
        self.notes: list[str] = []
        # The settings for values from outside the node
        self.outer = {key: scalar(value) for key, value in settings.items() if key in (*NAMES, INTERVAL)}
        for key, value in settings.items():
            self._apply(key.replace(".init_args", ""), value)

    def _apply(self, key: str, given: Any) -> None:
        value = yaml_text.nested(f"x: {re.sub(r':(?! )', ': ', given)}")["x"] if _is_list(given) else given
        path = tuple(key.split("."))
        if self.target in BY_TARGET:
            own = [*(each.name for each in fields(BY_TARGET[self.target])), "total_steps"]
        else:  # torch's class refuses a key that it does not have.
            own = [*self.written, *([path[-1]] if key not in (*self.outer, *self.config) else [])]
        path = (*self.place, key) if key in own else path
        parent = _at(self.config, path[:-1])
        if isinstance(parent, dict) and (path[-1] in parent or (path[:-1] == self.place and path[-1] in own)):
            parent[path[-1]] = value
        elif key not in self.outer:
            raise SettingError(
                {key: given}, f"is no key of this config. {suggest(key, {*own, *NAMES} - {path[-1]})}"
            )

    @cached_property
    def _interpolating(self) -> Any:
        """The config in OmegaConf, which resolves `${a.b}`. It never calls a resolver."""
        from omegaconf import OmegaConf
        from omegaconf.errors import GrammarParseError

        try:
            return OmegaConf.create(hydra_defaults.without_resolvers(self.config))
        except GrammarParseError as error:
            raise InputError(f"it has a ${{...}} that is not valid, at {error.full_key}") from error

    def value(self, path: Path) -> Any:
        """The resolved value at a path, or `AUTO` if it is missing or only a resolver knows it."""
        written = _at(self.config, path)
        if isinstance(written, dict):
            return {key: self.value((*path, key)) for key in written}
        if isinstance(written, list):
            return [self.value((*path, str(index))) for index in range(len(written))]
        if "${" not in str(written):
            return AUTO if written == "???" else scalar(written)
        from omegaconf import OmegaConf
        from omegaconf.errors import OmegaConfBaseException

        try:
            node = OmegaConf.select(self._interpolating, ".".join(path), throw_on_missing=True)
            if OmegaConf.is_config(node):
                node = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
        except OmegaConfBaseException:
            return AUTO
        return scalar(node)

    def find(self, name: str) -> Any:
        """A value from outside the node: from `--set`, or else from the nearest key of such a name."""
        if name in self.outer:
            return self.outer[name]
        inside = {"steps": "total_steps", EPOCH: EPOCH}.get(name) if self.target in BY_TARGET else None
        is_named = is_plain_rate if name == "lr" else NAMES[name].__contains__
        named = [path for path in _paths(self.config) if is_named(path[-1])]
        near = [[path for path in named if path[:-1] in holders] for holders in _holders(self.place)]
        # Too many things have `steps` to take those from just anywhere.
        anywhere = named if name in ("lr", "epochs") else []
        for paths in [[(*self.place, inside)] if inside else [], *near, anywhere]:
            found = {".".join(x): self.value(x) for x in paths if _at(self.config, x) is not None}
            found = {key: each for key, each in found.items() if each not in (None, -1)}
            known = {key: each for key, each in found.items() if each != AUTO}
            if len({str(each) for each in known.values()}) > 1:
                raise SettingError(known, f"disagree. Say which counts with --set {name}=VALUE.")
            for key, each in known.items():
                self.notes.extend([f"It takes {name} from {key}."] if key != name else [])
                return each
            if found and name == "lr":  # A rate further out is another optimizer's.
                return None
        return None


def _our_keys(node: _Node, source: Source, supplied: Supplied) -> Keys:
    """The keys of one of lrexp's schedules."""
    kind = BY_TARGET[node.target]
    own = [key.name for key in fields(kind)]
    for key in node.written.keys() - {*own, *NOT_KEYS, BY_CLI}:
        if (key, node.value((*node.place, key))) != ("last_epoch", -1):
            raise SettingError({key: node.written[key]}, f"is no key of {kind.target}. {suggest(key, own)}")
    keys = {key: node.value((*node.place, key)) for key in own if key in node.written}
    refuse_open({".".join((*node.place, key)): each for key, each in keys.items()}, "")
    per_epoch = supplied.steps_per_epoch or node.find(EPOCH)
    steps = supplied.steps or node.find("steps")
    if steps is None and (tokens := node.find("tokens")) and keys.get("tokens_per_step"):
        length = RunLength(0, None, values.positive("tokens_per_step", keys["tokens_per_step"]))
        steps = length.any_steps("tokens", f"{str(tokens).removesuffix('tok')}tok")
    if steps is None and per_epoch is not None and (epochs := node.find("epochs")):
        steps = values.whole("epochs", epochs) * values.whole(EPOCH, per_epoch)
    if steps is None and (steps := _job_length(source)) and isinstance(epochs := node.find("epochs"), int):
        per_epoch = per_epoch or (steps // epochs if epochs > 0 and not steps % epochs else None)
    if (steps := steps or supplied.run_steps) is None:
        raise InputError(f"it states no steps. Add --steps N, or --set {EPOCH}=N if it states epochs")
    per_epoch = per_epoch or supplied.run_steps_per_epoch
    lr = node.find("lr") or supplied.run_lr or (1.0 if kind.is_range_test else AUTO)
    refuse_open({"lr": lr}, "")
    return {
        "schedule": kind(**keys),
        "lr": values.positive("lr", lr),
        "steps": values.whole("steps", steps),
        EPOCH: None if per_epoch is None else values.whole(EPOCH, per_epoch),
    }


def _torch_keys(node: _Node, supplied: Supplied) -> Keys:
    """The keys of one of torch's schedulers. `steps` counts epochs where their size is unknown."""
    written = node.value(node.place)
    lengths = {"steps": supplied.steps or node.find("steps"), "epochs": node.find("epochs")}
    lengths[EPOCH] = supplied.steps_per_epoch or node.find(EPOCH) or supplied.run_steps_per_epoch
    steps, epochs, per_epoch = (None if x is None else values.whole(key, x) for key, x in lengths.items())
    if per_epoch is None and epochs and supplied.steps and not supplied.steps % epochs:
        per_epoch = supplied.steps // epochs
    if steps is None and epochs and per_epoch:
        steps = epochs * per_epoch
    if node.target.endswith(".OneCycleLR"):
        written = _with_cycle_length(written, steps or supplied.run_steps, per_epoch)
    scheduler = _torch_scheduler(written, node.place)
    _refuse_own_warmup(node)
    interval = _interval(node, scheduler, steps if epochs is None else node.find("steps"), epochs)
    if interval == "epoch" and per_epoch is None:
        if epochs is None or supplied.steps or node.find("steps"):
            raise InputError(
                f"its scheduler is stepped once an epoch. Add --set {f'{EPOCH}=N' if steps else 'epochs=N'}"
            )
        steps = epochs
    if (steps := steps or (scheduler.length if interval == "step" else None) or supplied.run_steps) is None:
        raise InputError(f"it states no steps. Add --steps N, or --set {EPOCH}=N if it states epochs")
    lr = 1.0 if scheduler.is_cyclic else node.find("lr") or supplied.run_lr or AUTO
    refuse_open({"lr": lr}, "")
    return {
        "torch": scheduler,
        "lr": values.positive("lr", lr),
        "steps": steps,
        EPOCH: per_epoch,
        INTERVAL: interval,
    }


def _with_cycle_length(written: Keys, steps: int | None, per_epoch: int | None) -> Keys:
    """The node of a `OneCycleLR`, with the run's length where the config leaves that to the code."""
    lengths = ("total_steps", "epochs", EPOCH)
    node = {key: x for key, x in written.items() if key not in lengths or x not in (None, -1, AUTO)}
    if "total_steps" in node or {"epochs", EPOCH} <= node.keys():
        return node
    if "epochs" in node and per_epoch:
        return node | {EPOCH: per_epoch}
    if steps is None:
        raise InputError(
            f"its OneCycleLR has no length. Add --steps N, or --set {EPOCH}=N if it states epochs"
        )
    return {key: x for key, x in node.items() if key not in lengths} | {"total_steps": steps}


def _torch_scheduler(node: Any, place: Path) -> TorchScheduler:
    """The scheduler of a resolved node, with those that are nested in it."""
    target = node.get("_target_") if isinstance(node, dict) else node
    if not _is_torchs(str(target)):
        raise SettingError({".".join(place): target}, f"is not one of torch's schedulers. {PREVIEW}.")
    arguments = {key: x for key, x in node.items() if key not in (*HYDRAS_KEYS, BY_CLI, INTERVAL)}
    if isinstance(nested := arguments.get("schedulers"), list):
        inner = (_torch_scheduler(x, (*place, "schedulers", str(index))) for index, x in enumerate(nested))
        arguments["schedulers"] = list(inner)
    scheduler = TorchScheduler(str(target).rpartition(".")[2], arguments)
    is_unset = (key for key, x in arguments.items() if any(map(is_open, x if isinstance(x, list) else [x])))
    refuse_open({".".join((*place, key)): AUTO for key in is_unset}, "")
    return scheduler


def _refuse_own_warmup(node: _Node) -> None:
    """Refuses a warm-up or a `frequency` near the scheduler that only the program's own code can apply."""
    mentioned = json.dumps(node.written)
    beside = {holder for holders in _holders(node.place) for holder in holders}
    for path in _paths(node.config):
        if path[:-1] in beside and path != node.place[: len(path)] and f"{path[-1]}}}" not in mentioned:
            is_frequency = path == (*node.place[:-1], "frequency") and node.value(path) != 1
            if (WARMUP.fullmatch(path[-1]) or is_frequency) and (value := node.value(path)):
                shown = {".".join(path): "..." if isinstance(value, dict) else value}
                raise SettingError(
                    shown, f"is applied by the program's own code, and is not traced. {PREVIEW}."
                )


def _interval(node: _Node, scheduler: TorchScheduler, steps: int | None, epochs: int | None) -> str:
    """After what the program steps its scheduler: each "step" or each "epoch". Raises unless that shows."""
    if INTERVAL in node.outer:
        return values.choice(INTERVAL, node.outer[INTERVAL], INTERVALS)
    keys = (x for x in _paths(node.config) if re.fullmatch(rf"(?:(?:lr|sched\w*|step)_)*{INTERVAL}", x[-1]))
    if len(stated := {value for value in map(node.value, keys) if value in INTERVALS}) == 1:
        return str(stated.pop())
    span, likely = scheduler.span, []
    counts_updates = scheduler.is_cyclic or (span is not None and span == steps != epochs)
    if node.written.get(BY_CLI):
        # Where the numbers are those of updates, either the config is at fault or the app steps it itself.
        if not counts_updates and not (epochs and span and span > 3 * epochs):
            return "epoch"
    elif counts_updates:
        likely = ["step"]
    elif span is not None and span == epochs != steps:
        likely = ["epoch"]
    else:
        likely += ["epoch"] * bool(epochs and (span is None or span <= 3 * epochs))
        likely += ["step"] * bool(steps and span is not None and span >= steps / 20)
    if len(likely) != 1:
        cli = "LightningCLI's own is each epoch. " if node.written.get(BY_CLI) else ""
        raise InputError(
            f"it does not show whether its {scheduler.name} is stepped after each update or each epoch. "
            f"{cli}Add --set {INTERVAL}=step or --set {INTERVAL}=epoch"
            + ("" if steps or epochs else ", and --steps N or --set epochs=N")
        )
    other = INTERVALS[likely == ["step"]]
    node.notes.append(
        f"Its numbers fit a scheduler that steps each {likely[0]}. If not, add --set {INTERVAL}={other}."
    )
    return likely[0]


def _curve(keys: Keys) -> Curve:
    schedule: Schedule = keys["schedule"]
    try:
        return schedule.curve(RunLength(keys["steps"], keys[EPOCH]), [keys["lr"]])
    except SettingError as error:
        if EPOCH in error.problem:
            raise SettingError(error.settings, f"counts in epochs. Add --set {EPOCH}=N.") from error
        raise


def _with_targets(node: Any, is_top: bool = True) -> Any:
    """A copy of a config in which LightningCLI's `class_path` and `init_args` are written as Hydra's are."""
    if isinstance(node, list):
        return [_with_targets(each, False) for each in node]
    if not isinstance(node, dict):
        return node.replace(".init_args.", ".") if isinstance(node, str) and "${" in node else node
    copy = {str(key): _with_targets(each, False) for key, each in node.items()}
    if is_top and isinstance(own := node.get("lr_scheduler"), dict) and "class_path" in own:
        copy["lr_scheduler"][BY_CLI] = True
    if not isinstance(name := copy.get("class_path"), str):
        return copy
    # LightningCLI knows torch's classes by their short names, and has a `ReduceLROnPlateau` of its own.
    short = name.rpartition(".cli.")[2]
    del copy["class_path"]
    arguments = [x for key in ("init_args", "dict_kwargs") if isinstance(x := copy.pop(key, None), dict)]
    target = f"{torch_schedulers.MODULE}.{short}" if short in torch_schedulers.CLASSES else name
    return {"_target_": target, **copy, **{key: x for each in arguments for key, x in each.items()}}


def _is_ours(target: str) -> bool:
    return target.startswith("lrexp.") and SCHEDULER_TARGET.search(target) is not None


def _is_torchs(target: str) -> bool:
    return target.rpartition(".")[0] == torch_schedulers.MODULE


def _paths(node: object, path: Path = ()) -> Iterator[Path]:
    """The path of every value below a node."""
    for key, child in (
        node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    ):
        yield (*path, str(key))
        yield from _paths(child, (*path, str(key)))


def _nodes(config: Keys) -> Iterator[tuple[Path, str]]:
    """The path and the `_target_` of every node that has one."""
    targets = ((path[:-1], _at(config, path)) for path in _paths(config) if path[-1] == "_target_")
    return ((path, target) for path, target in targets if isinstance(target, str))


def _at(node: Any, path: Path) -> Any:
    """The value at a path, as it is written. None if there is none."""
    for key in path:
        node = dict(zip(map(str, range(len(node))), node, strict=True)) if isinstance(node, list) else node
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _schedule_place(config: Keys, chosen: object) -> Path:
    """The path of the node to trace. `chosen` is that of `--set node=PATH`."""
    nodes = {path: target for path, target in _nodes(config) if SCHEDULER_TARGET.search(target)}
    traced = [path for path, target in nodes.items() if target in BY_TARGET or _is_torchs(target)]
    outermost = {".".join(x): x for x in traced if not any(y == x[: len(y)] != x for y in traced)}
    if not outermost:
        for path, target in nodes.items():
            if _is_ours(target) and "custom" not in target:
                raise SettingError({"_target_": target}, f"is unknown. {suggest(target, BY_TARGET)}")
            named = {".".join((*path, "_target_")): target}
            raise SettingError(named, f"is neither lrexp's nor torch's, so it cannot be traced. {PREVIEW}.")
        raise InputError(
            "it has no rates: it is a config that names no scheduler of lrexp's or of torch's, so lrexp "
            f"cannot trace it. {PREVIEW}"
        )
    if chosen is None and len(outermost) > 1:
        raise InputError(f"it has several schedules: {', '.join(outermost)}. Choose one with --set node=PATH")
    place = outermost[next(iter(outermost)) if chosen is None else values.choice("node", chosen, outermost)]
    for path, target in nodes.items():
        if path == place[: len(path)] != place:
            raise InputError(f"its schedule is inside {target}, which is not traced. {PREVIEW}")
    for _, target in _nodes(config):
        if target.endswith("StochasticWeightAveraging"):
            raise InputError(f"its callback {target} replaces the scheduler in mid-run. {PREVIEW}")
    return place


def _is_list(value: object) -> bool:
    return isinstance(value, str) and value.startswith("[")


def _holders(place: Path) -> Iterator[list[Path]]:
    """The nodes that may hold a value for the scheduler: those beside it first, and then further out."""
    for depth in reversed(range(max(len(place), 1))):
        yield [(*place[:depth], *holder) for holder in [(), *zip(HOLDERS)]]


def _job_length(source: Source) -> int | None:
    """The length of the run, if this is the config in one of our runs' folders."""
    folder = source.path.resolve().parent
    spec = folder.parent / "origin.json"
    is_ours = folder.name == ".hydra" and spec.is_file()
    return read_json(spec, formats.JOB_SPEC, dict).get("total_steps") if is_ours else None
