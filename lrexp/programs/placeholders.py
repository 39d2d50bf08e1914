"""Placeholders such as `{seed}` in the words of a command."""

import re
from collections.abc import Mapping, Sequence

_PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")


def placeholders(command: Sequence[str]) -> set[str]:
    """The names that stand in braces."""
    return {name for word in command for name in _PLACEHOLDER.findall(word)}


def filled(command: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """The command with these values for their names. A value stays within its word, and other braces stay."""
    return [_PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), word) for word in command]
