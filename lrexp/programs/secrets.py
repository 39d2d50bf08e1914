"""Masks the values of a command's options that are named like a token, key, secret or password."""

import re
from collections.abc import Sequence

MASK = "***"
# The end of such a name, as in `--hf_token`, `wandb.api_key`. Not `--tokenizer` or `max_tokens`.
_NAME = r"(?:(?i:token|secret|passw(?:or)?d|passphrase|(?<![a-z])(?:api|access|secret)?key(?:[-_]id)?)|Key)"
_VALUE = r"""("[^"]*"|'[^']*'|[^\s"',}]+)"""
_OPTION = re.compile(rf"-[\w.-]*?{_NAME}")
_ASSIGNMENT = re.compile(rf"[\w.+~@/-]*?{_NAME}=(.+)", re.DOTALL)
# Within a word that is a script for a shell, JSON or a URL
_WITHIN = re.compile(
    rf"""(?:{_NAME}["']?(?:=|: ?)|(?<!\S)-[\w.-]*?{_NAME}\s+(?!--)){_VALUE}|://[^/\s:@]*:([^/\s@]+)@"""
)
# Shorter values are no secrets, and masking them would garble the program's numbers.
MIN_MASKED_LENGTH = 6


def masked(words: Sequence[str]) -> list[str]:
    """The command with `***` for each secret."""
    shown = list(words)
    for index, start, end in reversed(_places(words)):
        shown[index] = shown[index][:start] + MASK + shown[index][end:]
    return shown


def _places(words: Sequence[str]) -> list[tuple[int, int, int]]:
    """The word, start and end of each secret."""
    places = []
    for index, word in enumerate(words):
        if index and _OPTION.fullmatch(words[index - 1]) and not word.startswith("--"):
            places.append((index, 0, len(word)))
        elif found := _ASSIGNMENT.fullmatch(word):
            places.append((index, *found.span(1)))
        else:
            places += [(index, *each.span(each.lastindex or 0)) for each in _WITHIN.finditer(word)]
    return places


class OutputMask:
    """Masks a command's secrets in what it prints, also where one is split between two reads."""

    def __init__(self, words: Sequence[str]) -> None:
        values = {words[index][start:end].strip("\"'") for index, start, end in _places(words)}
        long = (value.encode(errors="replace") for value in values if len(value) >= MIN_MASKED_LENGTH)
        self._secrets = sorted(long, key=len, reverse=True)
        self._held = b""

    def __call__(self, chunk: bytes) -> bytes:
        """The text that is safe to write so far. An empty chunk ends the output."""
        text = self._held + chunk
        for secret in self._secrets:
            text = text.replace(secret, MASK.encode())
        starts = (size for x in self._secrets for size in range(1, len(x)) if text.endswith(x[:size]))
        safe = len(text) - (max(starts, default=0) if chunk else 0)
        self._held = text[safe:]
        return text[:safe]
