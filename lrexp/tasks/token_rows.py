"""Tokenizes the texts of `task=hf` a part at a time, and keeps the tokens in flat arrays.

A tokenizer takes some 200 bytes for each byte that it is given at once, and a list of Python ints 10.
"""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import Dataset

# The characters that are tokenized at once
PART = 20_000
# The characters on each side of a cut that can bear on the tokens there
CONTEXT = 200


class TokenRows(Dataset[dict[str, Any]]):
    """Rows of tokens. Without `labels` they are a language model's, whose labels are its tokens."""

    def __init__(self, labels: Sequence[int] | None = None) -> None:
        self._labels = None if labels is None else array("i", labels)
        self._columns: dict[str, array[int]] = {}
        self._ends = array("q", [0])

    def append(self, row: Mapping[str, Sequence[int]]) -> None:
        for name, cells in row.items():
            self._columns.setdefault(name, array("i" if name == "input_ids" else "b")).extend(cells)
        self._ends.append(len(self._columns["input_ids"]))

    def lengths(self) -> Any:
        """The number of tokens in each row."""
        return np.diff(self._ends)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> dict[str, Any]:
        start, end = self._ends[index], self._ends[index + 1]
        row = {name: cells[start:end].tolist() for name, cells in self._columns.items()}
        return {**row, "labels": row["input_ids"] if self._labels is None else self._labels[index]}


def classifier_rows(
    texts: Sequence[str], labels: Sequence[int], tokenizer: Any, max_length: int
) -> TokenRows:
    rows = TokenRows(labels)
    for row in _encoded(texts, tokenizer, max_length, truncation=True, max_length=max_length):
        rows.append(row)
    return rows


def language_rows(texts: Sequence[str], tokenizer: Any, max_length: int) -> TokenRows:
    """A row for each text, with the end token."""
    rows, end = TokenRows(), [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
    for row in _encoded(texts, tokenizer, max_length, verbose=False):
        tokens = row["input_ids"]
        tokens = (tokens if tokens[-1:] == end else tokens + end)[:max_length]
        if len(tokens) > 1:  # A single token leaves nothing to predict.
            rows.append({"input_ids": tokens})
    return rows


def continuous_rows(text: str, tokenizer: Any, max_length: int) -> TokenRows:
    """The tokens of the whole text, cut into rows of this length."""
    rows, waiting = TokenRows(), list[int]()
    for tokens in _tokens_in_parts(text, tokenizer):
        waiting += tokens
        whole = len(waiting) - len(waiting) % max_length
        for start in range(0, whole, max_length):
            rows.append({"input_ids": waiting[start : start + max_length]})
        del waiting[:whole]
    if len(waiting) > 1:
        rows.append({"input_ids": waiting})
    return rows


def _encoded(
    texts: Sequence[str], tokenizer: Any, needed: int, /, **keys: Any
) -> Iterator[dict[str, list[int]]]:
    """What the tokenizer gives for each text. Of a long one, at least the first `needed` tokens are right."""
    start = 0
    while start < len(texts):
        part, size = [], 0
        while start < len(texts) and size < PART:
            part.append(_shortened(texts[start], tokenizer, needed))
            start, size = start + 1, size + len(part[-1]) + 10
        columns = tokenizer(part, **keys)
        yield from (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))


def _shortened(text: str, tokenizer: Any, needed: int) -> str:
    size = PART
    while size < len(text) and tokenizer.truncation_side == "right":
        if len(tokenizer(text[:size], verbose=False)["input_ids"]) > needed + CONTEXT:
            return text[:size]
        size *= 2
    return text


def _tokens_in_parts(text: str, tokenizer: Any) -> Iterator[list[int]]:
    """The tokens that the whole text would get at once."""

    def encode(start: int, end: int, special: bool = False) -> list[int]:
        return list(tokenizer(text[start:end], add_special_tokens=special, verbose=False)["input_ids"])

    def is_boundary(cut: int) -> bool:
        """True if the text after the cut does not change the tokens before it."""
        if text[cut - 1].isspace() or (
            text[cut - 1].isalnum() and text[cut].isalnum() and text[cut].isascii()
        ):
            return False
        before = encode(cut - CONTEXT, cut)
        return encode(cut - CONTEXT, cut + CONTEXT)[: len(before)] == before

    # The special tokens before and after a text
    plain, wrapped = encode(0, PART), encode(0, PART, special=True)
    leading = next((n for n in range(len(wrapped)) if wrapped[n : n + len(plain)] == plain), 0)
    yield wrapped[:leading]
    start = 0
    while start < len(text):
        end = next(filter(is_boundary, range(start + PART, len(text))), len(text))
        # With what precedes it, because a tokenizer may treat the start of a text differently
        first = max(start - CONTEXT, 0)
        yield encode(first, end)[len(encode(first, start)) if start else 0 :]
        start = end
    yield wrapped[leading + len(plain) :]
