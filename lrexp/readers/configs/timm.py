"""The `args.yaml` that timm's `train.py` writes, and reads with `--config`."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lrexp.curves import shapes, values
from lrexp.errors import IgnoredSetting, InputError, SettingError
from lrexp.readers.configs import (
    AUTO,
    ConfigSystem,
    Keys,
    Rate,
    Resolved,
    Supplied,
    document,
    refuse_open,
    refuse_untraced,
    scalar,
)
from lrexp.readers.source import Source

# Not timm's own key. `train.py` takes it from the data, and lets a config have keys that it does not know.
EPOCH = "steps_per_epoch"
WARMUP = ("warmup_epochs", "warmup_lr", "warmup_prefix")
CYCLES = ("min_lr", "cooldown_epochs", "lr_cycle_limit", "lr_cycle_mul", "lr_cycle_decay")
LATE_DECAY = ("min_lr", "cooldown_epochs", "decay_epochs", "lr_decay_fn")
# The keys that each `sched` reads
SCHEDULES = {
    "cosine": (*WARMUP, *CYCLES, "lr_k_decay"),
    "poly": (*WARMUP, *CYCLES, "lr_k_decay", "decay_rate"),
    "tanh": (*WARMUP, *CYCLES),
    "step": (*WARMUP, "decay_epochs", "decay_rate"),
    "multistep": (*WARMUP, "decay_milestones", "decay_rate"),
    "constant": WARMUP,
    "wsd": (*WARMUP, *LATE_DECAY),
    "rsqrt": (*WARMUP, *LATE_DECAY, "lr_stable_timescale"),
    "none": (),
}
# An older timm takes these for no scheduler at all, without a word.
NEWER_SCHEDULES = ("constant", "wsd", "rsqrt")
ALWAYS = ("sched", "sched_on_updates", "lr", "epochs", EPOCH)
DECAY_SHAPES: dict[str, shapes.Shape] = {
    "linear": shapes.linear,
    "cosine": shapes.cosine,
    "1-sqrt": shapes.sqrt,
    "power": shapes.sqrt,
    "exp": lambda x: (0.1**x - 0.1) / 0.9,
}
# Random noise, and the keys of forks
UNTRACED = r"^lr_noise$|^(lr_)?(warmup|sched)"
# The keys whose defaults were others before timm 0.8, or are others in scripts such as DeiT's
VARYING = (
    "sched",
    "epochs",
    "warmup_epochs",
    "warmup_lr",
    "min_lr",
    "cooldown_epochs",
    "decay_epochs",
    "decay_milestones",
)
SINCE_0_8 = ("sched_on_updates", "warmup_prefix", "lr_base")
# `args.yaml` lists every key, so a value that is or was timm's default does not count as set.
OLD_DEFAULTS: dict[str, tuple[Any, ...]] = {"decay_epochs": (90,)}
DEFAULTS_BEFORE_0_8: dict[str, tuple[Any, ...]] = {
    "decay_epochs": (30, 100),
    "decay_milestones": ([30, 60],),
    "min_lr": (1e-5, 1e-6),
    "cooldown_epochs": (10,),
}


class Timm(ConfigSystem):
    """timm's keys. A schedule that moves once an epoch is traced in epochs, unless their steps are given."""

    name = "timm-config"
    title = "timm"
    # Not `warmup_epochs`, which Ultralytics' `args.yaml` has too
    marks = ("sched", "sched_on_updates", "lr_cycle_mul")
    defaults: Mapping[str, object] = {
        "sched": "cosine",
        "sched_on_updates": False,
        "lr": AUTO,
        "epochs": 300,
        "warmup_epochs": 5,
        "warmup_lr": 1e-5,
        "warmup_prefix": False,
        "min_lr": 0,
        "cooldown_epochs": 0,
        "decay_epochs": None,
        "decay_milestones": [90, 180, 270],
        "decay_rate": 0.1,
        "lr_cycle_mul": 1,
        "lr_cycle_decay": 0.5,
        "lr_cycle_limit": 1,
        "lr_k_decay": 1,
        "lr_decay_fn": None,
        "lr_stable_timescale": None,
        EPOCH: None,
    }
    length_key, peak_key = "epochs", "lr"

    def resolve(self, source: Source, supplied: Supplied) -> Resolved:
        config, supplied = document(source, supplied)
        refuse_untraced(config, self.defaults, UNTRACED, supplied)
        stated = config | supplied.known_settings(self.defaults, config)
        keys: Keys = dict(self.defaults)
        keys |= {key: scalar(stated[key]) for key in keys if scalar(stated.get(key)) is not None}
        if scalar(stated.get("sched", "")) is None and "sched" in stated:
            keys["sched"] = "none" if stated["sched"] == "none" else AUTO
        if keys["sched"] == "plateau":
            raise SettingError({"sched": "plateau"}, "follows a metric. Name the run's summary.csv instead.")
        refuse_open({"sched": keys["sched"]}, "")
        used = SCHEDULES[values.choice("sched", keys["sched"], SCHEDULES)]
        old = DEFAULTS_BEFORE_0_8 if "lr_noise_pct" in config and "sched_on_updates" not in config else {}
        for key, defaults in (OLD_DEFAULTS | old).items():
            if key not in used and keys[key] in defaults:
                keys[key] = self.defaults[key]
        if keys["lr"] in (AUTO, 0):
            if supplied.run_lr is None:
                raise InputError(
                    "it sets no lr, so timm scales lr_base by the batch size of all processes together. "
                    "Add --set lr=VALUE, which is in the run's output"
                )
            keys["lr"] = supplied.run_lr
        refuse_open(keys, "")
        keys[EPOCH] = _steps_per_epoch(keys, supplied)
        notes = _defaults_taken(keys, stated)
        if keys["sched"] in NEWER_SCHEDULES:
            notes += (version_needed(keys["sched"]),)
        return Resolved(keys, notes=notes, steps_per_epoch=keys[EPOCH], in_epochs=keys[EPOCH] is None)

    def length(self, keys: Keys, supplied: Supplied) -> int:
        return _epochs(keys) * int(keys[EPOCH] or 1)

    def rates(self, keys: Keys) -> list[Rate]:
        per_epoch = keys[EPOCH] or 1
        if values.switch("sched_on_updates", keys["sched_on_updates"]):
            return [_formula(keys, per_epoch)]
        rate = _formula(keys, 1)
        return [lambda step: rate(step // per_epoch)]

    def warmup(self, keys: Keys) -> int | None:
        if keys["sched"] == "none":
            return None
        return round(float(keys["warmup_epochs"] * (keys[EPOCH] or 1)))

    def ignored(self, keys: Keys) -> Iterator[IgnoredSetting]:
        kind = keys["sched"]
        reasons = {
            key: f"sched={kind} does not use it" for key in keys if key not in ALWAYS + SCHEDULES[kind]
        }
        if kind == "none":
            del reasons["warmup_epochs"], reasons["warmup_lr"]
            reasons |= {"warmup_epochs": "sched=none has no warm-up"} if keys["warmup_epochs"] else {}
        if not keys["warmup_epochs"]:
            reasons |= dict.fromkeys(WARMUP[1:], "there is no warm-up")
        if keys["lr_cycle_limit"] == 1 and not keys["cooldown_epochs"] and "lr_cycle_mul" not in reasons:
            reasons["lr_cycle_mul"] = "lr_cycle_limit=1 allows only one cycle"
        if keys["lr_cycle_limit"] == 1 and keys["lr_cycle_decay"] != 1:
            reasons.setdefault("lr_cycle_decay", "lr_cycle_limit=1 allows only one cycle")
        if kind == "step" and (keys["decay_epochs"] or 90) >= _epochs(keys):
            reasons["decay_rate"] = (
                f"the run ends before the first drop, at epoch {keys['decay_epochs'] or 90}"
            )
        if kind == "multistep" and min(_milestones(keys), default=math.inf) > _epochs(keys):
            reasons["decay_milestones"] = "the run ends before the first of them"
        for key, reason in reasons.items():
            if keys[key] != self.defaults[key]:
                yield IgnoredSetting(key, keys[key], reason)


def version_needed(sched: str) -> str:
    """The sentence on one of `NEWER_SCHEDULES`."""
    return f"sched: {sched} needs timm 1.0.31 or later. An older one silently keeps a constant rate."


def _defaults_taken(keys: Keys, stated: Keys) -> tuple[str, ...]:
    """A note on the defaults that are used. They are refused unless the file shows a recent timm."""
    used = {"sched", "epochs", *SCHEDULES[keys["sched"]]} - (
        set() if keys["warmup_epochs"] else {"warmup_lr"}
    )
    values_now = keys | {"decay_epochs": 90 if keys["sched"] == "step" else None}
    left_out = [key for key in VARYING if key in used and key not in stated and values_now[key] is not None]
    unset = [f"{key}={values_now[key]}".replace(" ", "") for key in left_out]
    if unset and keys["sched"] not in NEWER_SCHEDULES and not any(key in stated for key in SINCE_0_8):
        raise InputError(
            f"it leaves out {', '.join(left_out)}, and the defaults differ between timm's versions and the "
            f"scripts built on it. For train.py of timm 1.0, add --set {' --set '.join(unset)}"
        )
    return (f"timm's defaults stand in for what it leaves out: {', '.join(unset)}.",) if unset else ()


def _steps_per_epoch(keys: Keys, supplied: Supplied) -> int | None:
    """The updates in an epoch, or None if they are neither known nor needed."""
    given = supplied.steps_per_epoch or keys[EPOCH] or supplied.run_steps_per_epoch
    if supplied.steps is not None:
        epochs = _epochs(keys)
        if supplied.steps % epochs or supplied.steps_per_epoch not in (None, supplied.steps // epochs):
            raise SettingError(
                {"steps": supplied.steps}, f"does not fit its {epochs} epochs. Give only --set {EPOCH}=N."
            )
        return supplied.steps // epochs
    if given is None and keys["sched_on_updates"]:
        raise InputError(f"it moves on every update, and the size of the data is open. Add --set {EPOCH}=N")
    return None if given is None else values.whole(EPOCH, given)


def _epochs(keys: Keys) -> int:
    """The epochs that the run lasts. The prefix, further cycles and the cool-down add to `epochs`."""
    used, epochs = SCHEDULES[keys["sched"]], values.whole("epochs", keys["epochs"])
    total: float = epochs
    if "lr_cycle_limit" in used:
        cycles = max(values.whole("lr_cycle_limit", keys["lr_cycle_limit"], least=0), 1)
        growth = values.positive("lr_cycle_mul", keys["lr_cycle_mul"])
        if cycles * math.log(growth) > 100:
            raise SettingError({"lr_cycle_limit": cycles}, "makes the run too long to trace. Lower it.")
        total = epochs * cycles if growth == 1 else math.floor(epochs * (growth**cycles - 1) / (growth - 1))
    if "cooldown_epochs" in used:
        total += values.whole("cooldown_epochs", keys["cooldown_epochs"], least=0)
    if values.switch("warmup_prefix", keys["warmup_prefix"]):
        total += values.whole("warmup_epochs", keys["warmup_epochs"], least=0)
    return int(total)


def _milestones(keys: Keys) -> list[float]:
    given = keys["decay_milestones"]
    return [
        values.non_negative("decay_milestones", x) for x in (given if isinstance(given, list) else [given])
    ]


def _formula(keys: Keys, scale: int) -> Rate:
    """The rate as a function of timm's clock, which ticks `scale` times in an epoch."""
    kind, peak = keys["sched"], values.positive("lr", keys["lr"])
    start = values.non_negative("warmup_lr", keys["warmup_lr"])
    warmup = 0 if kind == "none" else values.non_negative("warmup_epochs", keys["warmup_epochs"]) * scale
    # Without the prefix, the decay has been running during the warm-up.
    offset = warmup if keys["warmup_prefix"] or kind in ("wsd", "rsqrt") else 0
    if kind in ("cosine", "poly", "tanh"):
        decay = _cycles(keys, scale, peak)
    elif kind in ("wsd", "rsqrt"):
        decay = _late_decay(keys, scale, peak, warmup)
    else:
        decay = _drops(keys, scale, peak)
    top = decay(warmup - offset) if kind == "tanh" and not keys["warmup_prefix"] else peak
    # Without a warm-up, nothing changes the optimizer's rate before the scheduler's first step.
    return lambda t: start + t * (top - start) / warmup if t < warmup else decay(t - offset) if t else peak


def _drops(keys: Keys, scale: int, peak: float) -> Callable[[float], float]:
    """`step`, `multistep`, and the two that never decay."""
    if keys["sched"] in ("constant", "none"):
        return lambda t: peak
    gamma = values.fraction("decay_rate", keys["decay_rate"])
    if keys["sched"] == "multistep":
        milestones = [epoch * scale for epoch in _milestones(keys)]
        return lambda t: peak * gamma ** bisect_right(milestones, t + 1)
    every = values.positive("decay_epochs", 90 if keys["decay_epochs"] is None else keys["decay_epochs"])
    return lambda t: float(peak * gamma ** (t // (every * scale)))


def _cycles(keys: Keys, scale: int, peak: float) -> Callable[[float], float]:
    """`cosine`, `poly` and `tanh`."""
    first, floor = (
        values.whole("epochs", keys["epochs"]) * scale,
        values.non_negative("min_lr", keys["min_lr"]),
    )
    growth, k = (values.positive(key, keys[key]) for key in ("lr_cycle_mul", "lr_k_decay"))
    shrink = values.fraction("lr_cycle_decay", keys["lr_cycle_decay"])
    limit = values.whole("lr_cycle_limit", keys["lr_cycle_limit"], least=0)
    power = values.non_negative("decay_rate", keys["decay_rate"])
    heights: dict[str, shapes.Shape] = {
        "cosine": lambda x: shapes.cosine(x**k),
        "poly": lambda x: max(1 - x**k, 0) ** power,
        "tanh": lambda x: (1 - math.tanh(10 * x - 7)) / 2,
    }
    height = heights[keys["sched"]]

    def rate(t: float) -> float:
        if growth == 1:
            cycle, begin = t // first, t // first * first
        elif (stretch := 1 - t / first * (1 - growth)) > 0:
            cycle = math.floor(math.log(stretch, growth))
            begin = (1 - growth**cycle) / (1 - growth) * first
        else:
            return floor
        if cycle >= limit:
            return floor
        return float(
            floor + (peak * shrink**cycle - floor) * height(max(t - begin, 0) / first / growth**cycle)
        )

    return rate


def _late_decay(keys: Keys, scale: int, peak: float, warmup: float) -> Callable[[float], float]:
    """`wsd` and `rsqrt`, counted from the end of the warm-up."""
    span = values.whole("epochs", keys["epochs"]) * scale - (0 if keys["warmup_prefix"] else warmup)
    given = values.positive("decay_epochs", 0.2 if keys["decay_epochs"] is None else keys["decay_epochs"])
    last = round(given * (span if given < 1 else scale))
    if not 0 < last <= span:
        raise SettingError({"decay_epochs": given}, "does not fit after the warm-up, which timm refuses.")
    rsqrt, floor = keys["sched"] == "rsqrt", values.non_negative("min_lr", keys["min_lr"])
    shape = keys["lr_decay_fn"] or ("linear" if rsqrt else "1-sqrt")
    fall = DECAY_SHAPES[values.choice("lr_decay_fn", shape, DECAY_SHAPES)]
    timescale = math.inf
    if rsqrt:
        stated = keys["lr_stable_timescale"]
        timescale = (
            warmup if stated is None and warmup else values.positive("lr_stable_timescale", stated) * scale
        )

    def rate(t: float) -> float:
        stable = max(peak / math.sqrt(1 + t / timescale), floor)
        return floor + (stable - floor) * fall(shapes.progress(t - (span - last), last))

    return rate
