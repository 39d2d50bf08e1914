"""The `TrainingArguments` of transformers, as TRL, LLaMA-Factory, axolotl and launch scripts give them."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from lrexp.curves import shapes, values
from lrexp.errors import IgnoredSetting, InputError, SettingError, suggest
from lrexp.readers.configs import (
    AUTO,
    ConfigSystem,
    Keys,
    Rate,
    Resolved,
    Supplied,
    config_text,
    is_log,
    is_open,
    refuse_open,
    refuse_untraced,
    scalar,
    script_keys,
    whole_document,
)
from lrexp.readers.parsing import shell, yaml_text
from lrexp.readers.parsing.text import read_text
from lrexp.readers.reader import Score
from lrexp.readers.source import Source

TYPE, KWARGS = "lr_scheduler_type", "lr_scheduler_kwargs"
FLOORS = {"num_cycles": 0.5, "min_lr": None, "min_lr_rate": None}
# Each type's `lr_scheduler_kwargs`, with their defaults
TYPES: dict[str, dict[str, Any]] = {
    "linear": {},
    "cosine": {"num_cycles": 0.5},
    "cosine_with_restarts": {"num_cycles": 1},
    "polynomial": {"lr_end": 1e-7, "power": 1},
    "constant": {},
    "constant_with_warmup": {},
    "inverse_sqrt": {"timescale": None},
    "cosine_with_min_lr": FLOORS,
    "cosine_warmup_with_min_lr": {**FLOORS, "warmup_lr_rate": None},
    "warmup_stable_decay": {
        "num_decay_steps": None,
        "num_stable_steps": None,
        "warmup_type": "linear",
        "decay_type": "cosine",
        "min_lr_ratio": 0,
        "num_cycles": 0.5,
    },
}
ALL_KWARGS = {key for kwargs in TYPES.values() for key in kwargs}
# Two that follow a metric, and two of axolotl's own
UNTRACED_TYPES = ("reduce_lr_on_plateau", "greedy", "one_cycle", "rex")
WSD_SHAPES = {"linear": shapes.linear, "cosine": shapes.cosine, "1-sqrt": shapes.sqrt}
AXOLOTL_NAMES = {"lr_scheduler": TYPE, "num_epochs": "num_train_epochs"}
# Among the resolved keys: those of these names that the file uses, for messages
SPELLING = "spelling"
# Keys that a script or a library adds to change the schedule. TRL's `--config` is a file of more keys.
UNTRACED = r"warm_?up|schedul|min_lr|lr_(min|end|decay)|cosine|cooldown|restart_steps|relora_steps|^config$"
# Keys that give some parameters a peak of their own
OTHER_PEAKS = r".+_(lr|learning_rate)(_ratio|_scale)?|lr_groups"


class Transformers(ConfigSystem):
    """`TrainingArguments` keys in YAML or JSON, or as flags. Versions 4 and 5 are both understood."""

    name = "transformers-config"
    title = "transformers"
    # Its JSON may have `train_batch_size`, as DeepSpeed's does.
    score = Score.CONFIG_KEYS + 1
    marks = (TYPE, KWARGS, "warmup_ratio", "num_train_epochs", "per_device_train_batch_size")
    # Many trainers have these, so they count only together with `learning_rate`.
    weak_marks = ("max_steps", "warmup_steps", *AXOLOTL_NAMES)
    defaults: Mapping[str, object] = {
        "learning_rate": 5e-5,
        "max_steps": -1,
        "num_train_epochs": 3,
        TYPE: "linear",
        "warmup_steps": 0,
        "warmup_ratio": 0,
        KWARGS: {},
        "cosine_min_lr_ratio": None,
    }
    length_key, peak_key = "max_steps", "learning_rate"

    def detect(self, source: Source) -> bool:
        if isinstance(document := source.document, dict):
            return self._marked(lambda keys: any(key in document for key in keys))
        return (self._is_yaml(source) or self._is_script(source)) and not is_log(config_text(source))

    def _is_yaml(self, source: Source) -> bool:
        return source.json_error is None and self._marked(partial(yaml_text.has_key, config_text(source)))

    def _marked(self, has_any: Callable[[tuple[str, ...]], bool]) -> bool:
        return has_any(self.marks) or (has_any(("learning_rate",)) and has_any(self.weak_marks))

    def _is_script(self, source: Source) -> bool:
        """True if it has our flags, which `HfArgumentParser` takes with dashes as with underscores."""
        text = config_text(source)
        return self._marked(lambda keys: shell.has_flag(text, [*keys, *(x.replace("_", "-") for x in keys)]))

    def resolve(self, source: Source, supplied: Supplied) -> Resolved:
        config, supplied = self._stated(source, supplied)
        refuse_untraced(config, [*self.defaults, *AXOLOTL_NAMES], UNTRACED, supplied)
        settings = supplied.known_settings([*self.defaults, *AXOLOTL_NAMES, *ALL_KWARGS], config)
        stated = {
            AXOLOTL_NAMES.get(key, key): scalar(value)
            for key, value in [*config.items(), *settings.items()]
            if AXOLOTL_NAMES.get(key, key) in self.defaults and scalar(value) is not None
        }
        notes = [*_notes(config), *_deepspeed_notes(scalar({**config, **settings}.get("deepspeed")), source)]
        if "learning_rate" not in stated:
            stated["learning_rate"] = supplied.run_lr or self.defaults["learning_rate"]
            notes.append(f"It sets no learning_rate, so {stated['learning_rate']:g} stands in for it.")
        keys: Keys = {**self.defaults, **stated}
        if is_open(keys["learning_rate"]) and supplied.run_lr is not None:
            keys["learning_rate"] = supplied.run_lr
        _fill_length(keys, supplied)
        refuse_open(keys, "max_steps")
        keys[KWARGS] = _kwargs(keys[KWARGS]) | {x: settings[x] for x in ALL_KWARGS & settings.keys()}
        keys["max_steps"] = values.whole("max_steps", keys["max_steps"])
        keys[SPELLING] = {key: name for name, key in AXOLOTL_NAMES.items() if name in config}
        if "base_model" in config:
            keys |= _as_axolotl(keys, stated)
        elif "finetuning_type" in config and keys[TYPE] == "warmup_stable_decay":
            rest = keys["max_steps"] - warmup_steps(keys)  # LLaMA-Factory's own defaults
            keys[KWARGS] = {"num_stable_steps": rest // 3, "num_decay_steps": rest - rest // 3} | keys[KWARGS]
        if keys[TYPE] == "cosine" and (ratio := keys["cosine_min_lr_ratio"]):
            keys |= {TYPE: "cosine_with_min_lr", KWARGS: {"min_lr_rate": ratio}, "cosine_min_lr_ratio": None}
        return Resolved(keys, notes=tuple(notes), steps_per_epoch=supplied.steps_per_epoch)

    def _stated(self, source: Source, supplied: Supplied) -> tuple[Keys, Supplied]:
        """The file's keys, and what is supplied apart from a script's variables."""
        # A comment or a value in a YAML file may have flags too.
        if self._is_script(source) and not self._is_yaml(source):
            flags, supplied = script_keys(source, supplied, "learning_rate")
            return {flag.replace("-", "_"): value for flag, value in flags.items()}, supplied
        config = whole_document(source)
        if not self._marked(lambda keys: any(key in config for key in keys)):
            raise InputError(f"it has no rates: the keys of {self.title} are not at its top level")
        return config, supplied

    def rates(self, keys: Keys) -> list[Rate]:
        if keys[TYPE] in UNTRACED_TYPES:
            raise SettingError({TYPE: keys[TYPE]}, "is not traced from a config. Name the run's log instead.")
        kind = values.choice(TYPE, keys[TYPE], TYPES)
        for key, value in keys[KWARGS].items():
            if key not in TYPES[kind] and not kind.startswith("constant"):
                advice = suggest(key, TYPES[kind])
                raise SettingError({f"{KWARGS}.{key}": value}, f"makes {kind} fail. {advice}")
        peak = values.positive("learning_rate", keys["learning_rate"])
        factor = _factor(kind, keys["max_steps"], warmup_steps(keys), peak, TYPES[kind] | keys[KWARGS])
        return [lambda step: peak * factor(step)]

    def ignored(self, keys: Keys) -> Iterator[IgnoredSetting]:
        kind, kwargs, names = keys[TYPE], keys[KWARGS], keys.get(SPELLING, {})
        reasons = {"cosine_min_lr_ratio": f"it is only for cosine, and the type is {kind}"}
        if kind == "constant":
            reason = "the type constant has no warm-up. Use constant_with_warmup"
            reasons |= {"warmup_steps": reason, "warmup_ratio": reason}
        elif keys["warmup_steps"]:
            reasons["warmup_ratio"] = f"warmup_steps={keys['warmup_steps']} wins. Keep one of them"
        if kind.startswith("constant"):
            reasons[KWARGS] = f"{kind} takes none"
        if keys["num_train_epochs"] != self.defaults["num_train_epochs"]:
            reasons["num_train_epochs"] = f"max_steps={keys['max_steps']} wins. Keep one of them"
        yield from (IgnoredSetting(names.get(x, x), keys[x], why) for x, why in reasons.items() if keys[x])
        if kind == "cosine_with_restarts" and kwargs.get("num_cycles", 1) == 1:
            reason = f"with one cycle it never restarts, and is a plain cosine. Set num_cycles in {KWARGS}"
            yield IgnoredSetting(names.get(TYPE, TYPE), kind, reason)
        unused = {}
        if kwargs.get("decay_type", "cosine") != "cosine":
            unused["num_cycles"] = "it is only for decay_type=cosine"
        if not warmup_steps(keys):
            unused |= dict.fromkeys(("warmup_type", "warmup_lr_rate"), "there is no warm-up")
        for key, reason in unused.items():
            if key in TYPES[kind] and kwargs.get(key, TYPES[kind][key]) != TYPES[kind][key]:
                yield IgnoredSetting(f"{KWARGS}.{key}", kwargs[key], reason)


def _fill_length(keys: Keys, supplied: Supplied) -> None:
    """Sets `max_steps`. Unless the file's own `max_steps` overrules the epochs, it resets those."""
    if supplied.steps is None and keys["max_steps"] not in (-1, 0):
        if supplied.run_steps and is_open(keys["max_steps"]):
            keys["max_steps"] = supplied.run_steps
        return
    epochs, keys["num_train_epochs"] = keys["num_train_epochs"], Transformers.defaults["num_train_epochs"]
    if supplied.steps is None and supplied.steps_per_epoch is not None:
        refuse_open({"num_train_epochs": epochs}, "max_steps")
        keys["max_steps"] = math.ceil(values.positive("num_train_epochs", epochs) * supplied.steps_per_epoch)
    elif (steps := supplied.steps or supplied.run_steps) is not None:
        keys["max_steps"] = steps
    else:
        raise InputError(
            "it gives the run's length in epochs, and not the size of the data. "
            "Add --steps N, or --set steps_per_epoch=N, counted in optimizer updates"
        )


def _kwargs(given: object) -> Keys:
    """`lr_scheduler_kwargs`, which a flag gives as JSON."""
    kwargs = yaml_text.nested(re.sub(r'":(?! )', '": ', given)) if isinstance(given, str) else given
    if not isinstance(kwargs, dict):
        raise SettingError({KWARGS: given}, 'is not a mapping. Write it as {"num_cycles": 3}.')
    return {key: scalar(value) for key, value in kwargs.items() if scalar(value) is not None}


def _as_axolotl(keys: Keys, stated: Keys) -> Keys:
    """The keys that axolotl hands on: it has other defaults, rounds a ratio down, and turns 1 step into 2."""
    steps, ratio = keys["max_steps"], values.fraction("warmup_ratio", keys["warmup_ratio"])
    warmup = int(ratio * steps) if "warmup_ratio" in stated else min(int(0.03 * steps), 100)
    warmup = stated.get("warmup_steps", warmup)
    handed = {TYPE: stated.get(TYPE, "cosine"), "warmup_steps": 2 if warmup == 1 else warmup}
    if handed[TYPE] == "constant":  # Only what the file sets can be reported as ignored.
        return {}
    return handed if "warmup_steps" in stated and warmup else handed | {"warmup_ratio": 0}


def _notes(config: Keys) -> Iterator[str]:
    others = [key for key, value in config.items() if re.fullmatch(OTHER_PEAKS, key) and scalar(value)]
    if others:
        yield f"Only learning_rate is traced, and not the parameters that {' and '.join(others)} is for."


def _deepspeed_notes(named: object, source: Source) -> Iterator[str]:
    """Refuses a DeepSpeed config with a scheduler, which replaces the trainer's. Notes one that is absent."""
    if isinstance(named, str):
        places = [folder / named for folder in (*source.path.resolve().parents, Path())]
        # os.path, because it does not raise on a name that no file could have
        if (found := next(filter(os.path.isfile, places), None)) is None:
            name = "" if "$" in named or named == AUTO else f" {named}"
            yield f"Its DeepSpeed config{name} was not found. A scheduler block there would replace this one."
            return
        replaced = re.search(r'"scheduler"\s*:\s*\{\s*"', read_text(found)) is not None
    else:
        found, replaced = source.path, isinstance(named, dict) and bool(named.get("scheduler"))
    if replaced:
        raise InputError(
            f"its deepspeed config, in {found}, has a scheduler block, which replaces {TYPE}. "
            "Name that config instead, or add --set deepspeed=null to trace these keys without it"
        )


def warmup_steps(keys: Keys) -> int:
    """The steps of the warm-up. A `warmup_steps` below 1 is a share of the run, and is rounded up."""
    given = values.non_negative("warmup_steps", keys["warmup_steps"])
    share = given or values.fraction("warmup_ratio", keys["warmup_ratio"])
    return int(given) if given >= 1 else math.ceil(keys["max_steps"] * share)


def _factor(kind: str, steps: int, warmup: int, peak: float, kwargs: Keys) -> Rate:
    """A type's formula, as a share of the peak."""
    span = max(1, steps - warmup)

    def number(key: str, check: Callable[[str, object], float] = values.non_negative) -> float:
        return check(f"{KWARGS}.{key}", kwargs[key])

    def warmed(decay: Callable[[float], float]) -> Rate:
        return lambda step: step / warmup if step < warmup else max(0.0, decay((step - warmup) / span))

    if kind.startswith("constant"):
        return (lambda step: 1.0) if kind == "constant" else warmed(lambda x: 1.0)
    if kind == "linear":
        return warmed(shapes.linear)
    if kind == "polynomial":
        end, power = number("lr_end") / peak, number("power")
        if end >= 1:
            raise SettingError({f"{KWARGS}.lr_end": kwargs["lr_end"]}, "is not below the peak. Lower it.")
        return warmed(lambda x: end + (1 - end) * max(1 - x, 0) ** power)
    if kind == "inverse_sqrt":
        scale = warmup or 10_000 if kwargs["timescale"] is None else number("timescale", values.positive)
        return warmed(lambda x: math.sqrt(scale / (x * span + scale)))
    cycles = number("num_cycles")
    if kind == "cosine_with_restarts":
        return warmed(lambda x: shapes.cosine(cycles * x % 1))
    if kind == "warmup_stable_decay":
        return _warmup_stable_decay(steps, warmup, cycles, kwargs)
    floor = 0.0
    if kind != "cosine":
        floors = {f"{KWARGS}.{key}": kwargs[key] for key in ("min_lr", "min_lr_rate")}
        if sum(value is not None for value in floors.values()) != 1:
            raise SettingError(floors, f"make {kind} fail. Set exactly one of them.")
        floor = number("min_lr_rate") if kwargs["min_lr"] is None else number("min_lr") / peak
    cosine = warmed(lambda x: floor + (1 - floor) * shapes.cosine(2 * cycles * x))
    if kind != "cosine_warmup_with_min_lr":
        return cosine
    # This type runs one step ahead.
    start = None if kwargs["warmup_lr_rate"] is None else number("warmup_lr_rate")
    return lambda step: (
        cosine(step + 1)
        if start is None or step >= warmup
        else start + (1 - start) * step / max(1, warmup - 1)
    )


def _warmup_stable_decay(steps: int, warmup: int, cycles: float, kwargs: Keys) -> Rate:
    """That type's formula. Its warm-up starts from the floor."""
    decay = values.non_negative(f"{KWARGS}.num_decay_steps", kwargs["num_decay_steps"])
    stable = kwargs["num_stable_steps"]
    start = steps - decay if stable is None else warmup + values.non_negative("num_stable_steps", stable)
    floor = values.non_negative(f"{KWARGS}.min_lr_ratio", kwargs["min_lr_ratio"])
    rise, fall = (
        WSD_SHAPES[values.choice(f"{KWARGS}.{key}", kwargs[key], WSD_SHAPES)]
        for key in ("warmup_type", "decay_type")
    )
    waves = 2 * cycles if fall is shapes.cosine else 1

    def height(step: int) -> float:
        if step < warmup:
            return rise(1 - step / warmup)
        if step < start:
            return 1.0
        return fall(waves * (step - start) / max(1, decay)) if step < start + decay else 0.0

    return lambda step: floor + (1 - floor) * height(step)
