"""Reads the overrides that Hydra records in the folder of each job of another project."""

import math
from contextlib import suppress
from pathlib import Path

import yaml

from lrexp.errors import InputError
from lrexp.readers.parsing.text import read_text, reading
from lrexp.store.commands import key_of

OVERRIDES = ".hydra/overrides.yaml"
# How far below its job's folder a log may be, as in `0/tensorboard/name/version_0/events`
MAX_DEPTH = 4
WORDS = {"true": True, "false": False, "null": None}


def overrides_above(path: Path) -> dict[str, object] | None:
    """The overrides of the Hydra job that this file or folder belongs to, by key. None if there is no job."""
    path = path.resolve()
    files = (folder / OVERRIDES for folder in (path, *path.parents[:MAX_DEPTH]))
    file = next(filter(Path.is_file, files), None)
    if file is None:
        return None
    with reading(file):
        try:
            root = yaml.compose(read_text(file), yaml.SafeLoader)
        except yaml.YAMLError:
            root = None
        if not isinstance(root, yaml.SequenceNode) or not all(isinstance(x.value, str) for x in root.value):
            raise InputError("it is not a YAML list of overrides, such as `- lr=0.01`")
    return {key_of(node.value): _value(node.value) for node in root.value}


def _value(override: str) -> object:
    return "removed" if override.startswith("~") else typed_value(override.partition("=")[2])


def typed_value(text: str) -> object:
    """A number or one of `WORDS` if the text is that, so that 1e-3 equals 0.001, or else the text."""
    text = text.strip()
    for number in (int, float):
        with suppress(ValueError, OverflowError):
            if math.isfinite(number(text)):
                return number(text)
    return WORDS.get(text.lower(), text.strip("'\""))
