"""A MaxText YAML config, traced without JAX."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from lrexp.compat.maxtext import create_learning_rate_schedule
from lrexp.curves import values
from lrexp.errors import IgnoredSetting, InputError
from lrexp.readers.configs import (
    PREVIEW,
    ConfigSystem,
    Keys,
    Rate,
    Resolved,
    Supplied,
    document,
    refuse_untraced,
    scalar,
)
from lrexp.readers.parsing import yaml_text
from lrexp.readers.parsing.text import read_text, reading
from lrexp.readers.source import Source

OWN_KEYS = (
    "learning_rate_schedule_steps",
    "lr_schedule_type",
    "warmup_steps_fraction",
    "learning_rate_final_fraction",
    "cosine_learning_rate_final_fraction",
    "wsd_decay_steps_fraction",
    "wsd_decay_style",
)
KEYS = ("steps", "learning_rate", *OWN_KEYS)
# The keys of other trainers, some of which have a `base_config` too
UNTRACED = r"^(lr|optimizer_config|(num_)?warm_?up(_steps|_ratio|_iters)?|sched(uler?)?)$|^lr_"
MAX_BASES = 10
# The environment variable that moves MaxText's folder of configs
CONFIGS_DIR = "MAXTEXT_CONFIGS_DIR"
# The file that MaxText's defaults come from
DEFAULT_BASE = "base.yml"
# What that file has as MaxText ships it. Users edit it, so these are only suggested.
BASE_VALUES = {
    "learning_rate": 3e-5,
    "learning_rate_schedule_steps": -1,
    "lr_schedule_type": "cosine",
    "warmup_steps_fraction": 0.1,
    "learning_rate_final_fraction": 0.1,
    "wsd_decay_steps_fraction": 0.1,
    "wsd_decay_style": "linear",
}


class MaxText(ConfigSystem):
    """A config and those that it inherits from. `--set revision=...` picks a version of MaxText's formula."""

    name = "maxtext-config"
    title = "MaxText"
    # Not `steps` or `learning_rate`, which many trainers have
    marks = (*OWN_KEYS, "base_config", "per_device_batch_size")

    def resolve(self, source: Source, supplied: Supplied) -> Resolved:
        config, supplied = document(source, supplied)
        refuse_untraced(config, KEYS, UNTRACED, supplied)
        keys, notes, missing = _with_bases(config, source.path)
        if missing and Path(missing).name != DEFAULT_BASE:
            raise InputError(
                f"its {_not_found(missing)}. Set {CONFIGS_DIR} to the folder that it is relative to"
            )
        keys = _overridden(keys, supplied.known_settings([*KEYS, "revision"]))
        if supplied.steps is not None:
            keys["steps"] = supplied.steps
        if not _stated_lengths(keys):
            if supplied.run_steps is None:
                cause = f", and its {_not_found(missing)}" if missing else ""
                raise InputError(f"it states no steps{cause}. Give the length of the run with --steps N")
            keys["steps"] = supplied.run_steps
        if "learning_rate" not in keys and supplied.run_lr is not None:
            keys["learning_rate"] = supplied.run_lr
        if missing and (inherited := _inherited(keys)):
            settings = " ".join(f"--set {key}={BASE_VALUES[key]}" for key in inherited)
            raise InputError(
                f"its {_not_found(missing)}, and the rates depend on it. Set {CONFIGS_DIR} to its folder. "
                f"If it is as MaxText ships it, you can also add {settings}"
            )
        return Resolved(keys, notes=tuple(notes))

    def rates(self, keys: Keys) -> list[Rate]:
        config = dict(keys)
        revision = str(config.pop("revision", "fixed"))
        return [create_learning_rate_schedule(config, revision)]

    def length(self, keys: Keys, supplied: Supplied) -> int:
        key = _stated_lengths(keys)[0]
        return values.whole(key, keys[key])

    def peak(self, keys: Keys) -> float | None:
        return values.as_float(keys.get("learning_rate", 3e-5))

    def ignored(self, keys: Keys) -> Iterator[IgnoredSetting]:
        # `base.yml` sets every key, so only a value other than the default counts as set.
        for key, default in {"wsd_decay_steps_fraction": 0.1, "wsd_decay_style": "linear"}.items():
            if keys.get("lr_schedule_type") != "wsd" and keys.get(key, default) != default:
                yield IgnoredSetting(key, keys[key], "it is only for lr_schedule_type=wsd")
        share, length = keys.get("warmup_steps_fraction"), keys[_stated_lengths(keys)[-1]]
        if share and share != 0.1 and share * length < 1:
            yield IgnoredSetting("warmup_steps_fraction", share, f"it is less than one step of {length}")


def _inherited(keys: Keys) -> list[str]:
    """The keys that the rates depend on, and that a config leaves to its base."""
    stated = {key.removeprefix("cosine_") for key in keys}
    is_wsd = keys.get("lr_schedule_type") == "wsd"
    return [key for key in BASE_VALUES if key not in stated and (is_wsd or not key.startswith("wsd_"))]


def _stated_lengths(keys: Keys) -> list[str]:
    """Those of the two keys for the length that are set."""
    return [key for key in ("steps", "learning_rate_schedule_steps") if keys.get(key) not in (None, -1)]


def _overridden(keys: Mapping[str, object], by: Mapping[str, object]) -> dict[str, object]:
    """`keys` with the values in `by`. The floor has an old name and a new one, and either replaces both."""
    floor = any(key.endswith("final_fraction") for key in by)
    return {**{key: x for key, x in keys.items() if not (floor and key.endswith("final_fraction"))}, **by}


def _with_bases(config: Mapping[str, object], path: Path) -> tuple[dict[str, object], list[str], str | None]:
    """The keys with those inherited through `base_config`, notes on that, and any base that is not found."""
    keys: dict[str, object] = {}
    notes: list[str] = []
    for _ in range(MAX_BASES):
        if "num_batches" in config:
            raise InputError(f"it is for MaxText's RL trainer, whose own schedule is not traced. {PREVIEW}")
        keys = _overridden({key: scalar(config[key]) for key in KEYS if key in config}, keys)
        if not (base := str(config.get("base_config") or "")) or scalar(base) is None:
            return keys, notes, None
        places = [folder / base for folder in (path.parent, *_config_folders(path))]
        # os.path, because it does not raise on a name that no file could have, or in a closed folder
        found = next(filter(os.path.isfile, places), None)
        if found is None:
            return keys, notes, base
        if found != places[0]:
            notes.append(f"The base_config {base} is read from {found}.")
        path = found
        with reading(path):
            config = yaml_text.nested(read_text(path))
    raise InputError(f"its base_config files are nested deeper than the limit of {MAX_BASES}")


def _config_folders(path: Path) -> list[Path]:
    """Where MaxText's `configs` folder may be, likeliest first."""
    if named := os.environ.get(CONFIGS_DIR):
        return [Path(named)]
    folder = path.parent.resolve()
    above = [folder, *folder.parents]
    # MaxText does not look in the folders between a config and `configs`, so those come later.
    enclosing = [each for each in above if each.name == "configs"]
    return enclosing + [place for each in above for place in (each, each / "configs")]


def _not_found(base: str) -> str:
    """The part of a message that says where a base was looked for."""
    named = os.environ.get(CONFIGS_DIR)
    return f"base_config {base} is not beside it or {f'in {named}' if named else 'in a folder above'}"
