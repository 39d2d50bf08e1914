"""Reads YAML without acting on its tags, so that none runs code. Each scalar stays as it is written."""

import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

import yaml

from lrexp.errors import InputError

MAX_CHARACTERS = 2**20
MAX_VALUES = 200_000


class _TextLoader(yaml.SafeLoader):
    """Builds only mappings, lists and text. Unlike `BaseLoader`, it merges `<<`."""

    yaml_constructors = {}  # noqa: RUF012


def has_key(text: str, keys: Collection[str], indent: str = r"[ \t]*") -> bool:
    """True if a line starts with one of the keys and a colon. The text need not be valid YAML."""
    line = rf"^{indent}[\"']?({'|'.join(map(re.escape, keys))})[\"']?[ \t]*:"
    return bool(keys and re.search(line, text[: 2 * MAX_CHARACTERS], re.MULTILINE))


def nested(text: str) -> dict[str, Any]:
    """The whole document. Empty unless it is a mapping."""
    if len(text) > MAX_CHARACTERS:
        raise InputError("it is larger than the limit of 1 MiB for a YAML config")
    try:
        document = yaml.load(text, _TextLoader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"it is not valid YAML: {' '.join(str(error).split())[:300]}") from error
    if any(islice(_values(document), MAX_VALUES, None)):
        raise InputError(f"with its aliases expanded, it is past the limit of {MAX_VALUES:,} values")
    return document if isinstance(document, dict) else {}


def _values(node: object) -> Iterator[bool]:
    """Yields once for the node, and once for each value below it."""
    yield True
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _values(child)
