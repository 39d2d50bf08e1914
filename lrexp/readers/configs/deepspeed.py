"""A DeepSpeed JSON config. Its own schedulers are traced without DeepSpeed or torch."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from lrexp.curves import deepspeed, values
from lrexp.curves.curve import Floor
from lrexp.curves.shapes import between
from lrexp.errors import IgnoredSetting, InputError, SettingError, suggest
from lrexp.readers.configs import (
    AUTO,
    PREVIEW,
    ConfigSystem,
    Keys,
    Rate,
    Resolved,
    Supplied,
    document,
    refuse_open,
    scalar,
    top_level,
)
from lrexp.readers.source import Source
from lrexp.readers.torch_schedulers import CLASSES, TorchScheduler

WARMUP = {"warmup_num_steps": 1000, "warmup_type": "log"}
# Each type's parameters, with DeepSpeed's defaults. `lr` is the optimizer's.
DEFAULTS: dict[str, dict[str, Any]] = {
    "WarmupLR": {"warmup_min_lr": 0, "warmup_max_lr": None, **WARMUP},
    "WarmupDecayLR": {"total_num_steps": AUTO, "warmup_min_lr": 0, "warmup_max_lr": 0.001, **WARMUP},
    "WarmupCosineLR": {"total_num_steps": AUTO, "warmup_min_ratio": 0, "cos_min_ratio": 0.0001, **WARMUP},
    "LRRangeTest": {
        "lr_range_test_min_lr": 0.001,
        "lr_range_test_step_size": 2000,
        "lr_range_test_step_rate": 1,
        "lr_range_test_staircase": False,
    },
    "OneCycle": {
        "cycle_min_lr": AUTO,
        "cycle_max_lr": AUTO,
        "decay_lr_rate": 0,
        "cycle_first_step_size": 2000,
        "cycle_second_step_size": None,
        "cycle_first_stair_count": 0,
        "cycle_second_stair_count": None,
        "decay_step_size": 0,
    },
}
# OneCycle's parameters that have no effect on the rates
MOMENTUM = ("cycle_momentum", "cycle_min_mom", "cycle_max_mom", "decay_mom_rate")
# The keys that may be a list, with a value for each parameter group
PER_GROUP = ("lr", "warmup_min_lr", "warmup_max_lr", "lr_range_test_min_lr", "cycle_min_lr", "cycle_max_lr")
# The key of each type that holds its peak
PEAKS = {"WarmupCosineLR": "lr", "OneCycle": "cycle_max_lr", "LRRangeTest": None}
# The optimizer's `lr`, where the scheduler has rates of its own
OPTIMIZER_LR = "optimizer.params.lr"
# Among the resolved keys: the scheduler, if it is one of torch's
TORCH = "torch"


class DeepSpeed(ConfigSystem):
    """A whole config, or only its `scheduler` block. Its keys are `type` and that type's parameters."""

    name = "deepspeed-config"
    title = "DeepSpeed"
    marks = ("train_batch_size", "train_micro_batch_size_per_gpu", "zero_optimization")

    def detect(self, source: Source) -> bool:
        is_json = source.document is not None or source.json_error is not None
        config = top_level(source, [*self.marks, "type"]) if is_json else {}
        block = config.get("scheduler", config)
        is_block = isinstance(block, dict) and "type" in block and block.keys() <= {"type", "params"}
        return is_block or any(key in config for key in self.marks)

    def resolve(self, source: Source, supplied: Supplied) -> Resolved:
        keys = scheduler_keys(*document(source, supplied))
        return Resolved(keys, range_test=keys["type"] == "LRRangeTest")

    def rates(self, keys: Keys) -> list[Rate]:
        if TORCH in keys:
            return [group.item for group in keys[TORCH].rates(keys["lr"], keys["steps"])]
        return [_rate(keys["type"], group) for group in each_group(keys)]

    def length(self, keys: Keys, supplied: Supplied) -> int:
        if TORCH in keys:
            return int(keys["steps"])
        stated = keys.get("total_num_steps")
        if keys["type"] == "OneCycle":
            cycle = _cycle(keys)
            stated = supplied.run_steps or cycle.up + cycle.down
        return _length(keys["type"], stated, supplied)

    def peak(self, keys: Keys) -> float | None:
        if TORCH in keys:
            return None if keys[TORCH].is_cyclic else float(keys["lr"])
        key = PEAKS.get(keys["type"], "warmup_max_lr")
        return None if key is None else max(float(group[key]) for group in each_group(keys))

    def warmup(self, keys: Keys) -> int | None:
        return (
            max(int(keys["warmup_num_steps"]), deepspeed.SHORTEST_WARMUP) if "warmup_type" in keys else None
        )

    def ignored(self, keys: Keys) -> Iterator[IgnoredSetting]:
        if TORCH in keys:
            return
        kind = keys["type"]
        own = {key: keys[key] for key in PER_GROUP if key in keys}
        if OPTIMIZER_LR in keys and _as_set(keys[OPTIMIZER_LR]) not in map(_as_set, own.values()):
            rates = " and ".join(f"{key}={value}" for key, value in own.items())
            yield IgnoredSetting(OPTIMIZER_LR, keys[OPTIMIZER_LR], f"{kind} overwrites it, with {rates}")
        if (warmup := keys.get("warmup_num_steps", math.inf)) < deepspeed.SHORTEST_WARMUP:
            reason = f"DeepSpeed warms up for at least {deepspeed.SHORTEST_WARMUP} steps"
            yield IgnoredSetting("warmup_num_steps", warmup, reason)
        if keys.get("decay_lr_rate") and not keys["decay_step_size"]:
            yield IgnoredSetting("decay_lr_rate", keys["decay_lr_rate"], "decay_step_size is 0. Set that too")


def scheduler_keys(config: Keys, supplied: Supplied) -> Keys:
    """The `type` of a config's scheduler, and the parameters that its rates depend on."""
    block = config.get("scheduler", config)
    if not isinstance(block, dict) or "type" not in block:
        raise InputError(
            "it has no rates: it is a config without a DeepSpeed scheduler block, so the trainer brings its "
            f"own scheduler. Name the trainer's config or the run's log. {PREVIEW}"
        )
    kind = values.choice("scheduler.type", block["type"], [*DEFAULTS, *CLASSES])
    lr = params(config.get("optimizer")).get("lr", AUTO)
    if kind in CLASSES:
        return _torch_keys(kind, params(block), lr, supplied)
    keys = _keys(kind, params(block), lr, supplied)
    if "lr" not in keys and lr not in (AUTO, None) and not supplied.settings:
        keys[OPTIMIZER_LR] = lr
    return {"type": kind, **keys}


def _torch_keys(kind: str, stated: Keys, lr: object, supplied: Supplied) -> Keys:
    """The keys of one of torch's schedulers, which the engine steps after every update."""
    arguments = stated | {key.rpartition(".")[2]: scalar(value) for key, value in supplied.settings.items()}
    lr = arguments.pop("lr", lr)
    scheduler = TorchScheduler(kind, arguments)
    if lr in (AUTO, None):
        lr = 1.0 if scheduler.is_cyclic else supplied.run_lr or AUTO
    refuse_open({**arguments, "lr": lr}, "")
    steps = _length(kind, scheduler.length, supplied)
    return {"type": kind, TORCH: scheduler, "lr": values.positive("lr", lr), "steps": steps}


def _length(kind: str, stated: float | None, supplied: Supplied) -> int:
    steps = supplied.steps or (supplied.run_steps if stated is None else math.ceil(stated))
    if steps is None:
        raise InputError(f"{kind} has no length. Give that of the run with --steps N")
    return steps


def _as_set(value: object) -> set[str]:
    """The values of a key that may have one for each parameter group."""
    return set(map(str, value if isinstance(value, list) else [value]))


def params(block: object) -> Keys:
    """The `params` of a scheduler's or an optimizer's block."""
    stated = block.get("params") if isinstance(block, dict) else None
    if stated is not None and not isinstance(stated, dict):
        raise InputError("its params are not an object. Give each parameter by its name")
    return {key: scalar(value) for key, value in (stated or {}).items()}


def _keys(kind: str, stated: Keys, lr: object, supplied: Supplied) -> Keys:
    """The parameters that the rates depend on, with none left open."""
    known = DEFAULTS[kind]
    if stated.pop("last_batch_iteration", -1) != -1:
        raise InputError("it sets last_batch_iteration, so it starts in mid-run. Remove that key")
    for key, value in stated.items():
        if key not in known and not (kind == "OneCycle" and key in MOMENTUM):
            raise SettingError({key: value}, f"is no parameter of {kind}. {suggest(key, known)}")
    settings = supplied.known_settings([*known, "lr"])
    keys = {"lr": lr, **{key: stated.get(key, default) for key, default in known.items()}, **settings}
    if keys["lr"] in (AUTO, None):
        keys["lr"] = supplied.run_lr or AUTO
    # As Hugging Face's Trainer fills in an "auto"
    filled = {"warmup_min_lr": 0, "total_num_steps": supplied.steps or supplied.run_steps or AUTO}
    keys.update({key: value for key, value in filled.items() if keys.get(key) == AUTO})
    if keys.get("warmup_max_lr", 0) in (AUTO, None):
        keys["warmup_max_lr"] = keys["lr"]
    elif "lr" in settings and kind != "WarmupCosineLR":
        raise SettingError(
            {"lr": settings["lr"]}, f"has no effect: {kind} has its own rates here. Set those."
        )
    if kind != "WarmupCosineLR":
        del keys["lr"]
    refuse_open(keys, "total_num_steps")
    if "total_num_steps" in keys:
        keys["total_num_steps"] = values.positive("total_num_steps", keys["total_num_steps"])
    return keys


def each_group(keys: Keys) -> list[Keys]:
    """The keys of each parameter group, with its own value from every list."""
    lists = {key: keys[key] for key in PER_GROUP if isinstance(keys.get(key), list)}
    sizes = set(map(len, lists.values())) or {1}
    if len(sizes) > 1 or 0 in sizes:
        raise SettingError(lists, "must have one value for each parameter group.")
    groups = [{**keys, **{key: each[group] for key, each in lists.items()}} for group in range(min(sizes))]
    return [{**x, **{key: values.non_negative(key, x[key]) for key in PER_GROUP if key in x}} for x in groups]


def _cycle(keys: Keys) -> deepspeed.Cycle:
    """The lengths and stairs of OneCycle's two halves."""

    def size(key: str, unset: float) -> float:
        return unset if keys[key] in (None, -1) else values.non_negative(key, keys[key])

    up = values.positive("cycle_first_step_size", keys["cycle_first_step_size"])
    stairs = int(size("cycle_first_stair_count", 0))
    down, down_stairs = size("cycle_second_step_size", up), int(size("cycle_second_stair_count", stairs))
    return deepspeed.Cycle(up, down, stairs, down_stairs, size("decay_step_size", 0))


def _rate(kind: str, keys: Keys) -> Rate:
    """The formula of a scheduler type, for one parameter group."""

    def checked(check: Callable[[str, object], Any], key: str) -> Any:
        return check(key, keys[key])

    if kind == "OneCycle":
        decay = checked(values.non_negative, "decay_lr_rate")
        return partial(_cycle(keys).rate, keys["cycle_min_lr"], keys["cycle_max_lr"], decay)
    if kind == "LRRangeTest":
        factor = partial(
            deepspeed.range_test_factor,
            checked(values.whole, "lr_range_test_step_size"),
            checked(values.non_negative, "lr_range_test_step_rate"),
            checked(values.switch, "lr_range_test_staircase"),
        )
        return lambda step: float(keys["lr_range_test_min_lr"] * factor(step))
    warmup = max(
        values.whole("warmup_num_steps", keys["warmup_num_steps"], least=0), deepspeed.SHORTEST_WARMUP
    )
    ramp = warmup, values.choice("warmup_type", keys["warmup_type"], deepspeed.WARMUP_TYPES)
    if kind == "WarmupCosineLR":
        start, floor = (checked(values.fraction, key) for key in ("warmup_min_ratio", "cos_min_ratio"))
        cosine = partial(deepspeed.warmup_cosine, keys["total_num_steps"], *ramp, start, Floor(ratio=floor))
        return partial(cosine, peak=keys["lr"])
    height = partial(deepspeed.warmup_height, *ramp)
    if kind == "WarmupDecayLR":
        height = partial(deepspeed.warmup_decay_height, keys["total_num_steps"], *ramp)
    return lambda step: between(keys["warmup_min_lr"], keys["warmup_max_lr"], height(step))
