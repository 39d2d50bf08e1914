"""A MaxText YAML config, traced without JAX."""

import re
from collections.abc import Mapping
from pathlib import Path

import yaml

from lrexp.compat.maxtext import create_learning_rate_schedule
from lrexp.curves import values
from lrexp.errors import InputError
from lrexp.traces.log import Log
from lrexp.traces.readers.configs import Supplied, scalar, traced
from lrexp.traces.readers.json_text import MAX_DEPTH, too_deep
from lrexp.traces.readers.text import read_text, reading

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
# Many trainers have `steps` and `learning_rate`, so it takes one of these to tell MaxText's config.
MARKS = frozenset({*OWN_KEYS, "base_config", "per_device_batch_size"})
MAX_CHARACTERS = 2**20
MAX_BASES = 10


def looks_like_maxtext(text: str) -> bool:
    return bool(
        re.search(rf"^[ \t]*[\"']?({'|'.join(MARKS)})[\"']?[ \t]*:", text[: 2 * MAX_CHARACTERS], re.M)
    )


def yaml_keys(text: str) -> dict[str, object]:
    """The top-level keys. Nothing is constructed, so no tag runs code and no alias is expanded."""
    if len(text) > MAX_CHARACTERS:
        raise InputError("it is larger than the limit of 1 MiB for a YAML config")
    try:
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise too_deep()
        root = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"it is not valid YAML: {' '.join(str(error).split())[:300]}") from error
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    return {
        key.value: value.value if isinstance(value, yaml.ScalarNode) else "(a list or a mapping)"
        for key, value in pairs
        if isinstance(key, yaml.ScalarNode)
    }


def read_maxtext(config: Mapping[str, object], path: Path, column: str | None, supplied: Supplied) -> Log:
    if not MARKS & config.keys():
        raise InputError("it has no rates: MaxText's keys are not at its top level")
    keys, notes = _with_bases(config, path)
    settings = supplied.known_settings([*KEYS, "revision"])
    revision = str(settings.pop("revision", "fixed"))
    keys = _overridden(keys, settings)
    if supplied.steps is not None:
        keys["steps"] = supplied.steps
    stated = [key for key in ("steps", "learning_rate_schedule_steps") if keys.get(key) not in (None, -1)]
    if not stated:
        if supplied.run_steps is None:
            raise InputError("it states no steps. Give the length of the run with --steps N")
        keys["steps"], stated = supplied.run_steps, ["steps"]
    if "learning_rate" not in keys and supplied.run_lr is not None:
        keys["learning_rate"] = supplied.run_lr
    rate = create_learning_rate_schedule(keys, revision)
    return traced("maxtext-config", [rate], values.whole(stated[0], keys[stated[0]]), column).noting(*notes)


def _overridden(keys: Mapping[str, object], by: Mapping[str, object]) -> dict[str, object]:
    # The floor has an old name and a new one, and either replaces both.
    floor = any(key.endswith("final_fraction") for key in by)
    return {**{key: x for key, x in keys.items() if not (floor and key.endswith("final_fraction"))}, **by}


def _with_bases(config: Mapping[str, object], path: Path) -> tuple[dict[str, object], list[str]]:
    """As in MaxText, `base_config` names a file beside this one, whose keys it inherits."""
    keys: dict[str, object] = {}
    for _ in range(MAX_BASES):
        keys = _overridden({key: scalar(config[key]) for key in KEYS if key in config}, keys)
        if not (base := config.get("base_config")):
            return keys, []
        path = path.parent / str(base)
        if "\0" in str(path) or not path.is_file():
            return keys, [
                f"Its base_config {base} is not beside it, so MaxText's defaults stand in for that."
            ]
        with reading(path):
            config = yaml_keys(read_text(path))
    raise InputError(f"its base_config files are nested deeper than the limit of {MAX_BASES}")
