"""Checksums of a task's data that are the same in every process. No code of the user's runs for them."""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from torch.utils.data import Dataset

from lrexp.training.hidden.places import crc, is_dense, plain_checksum
from lrexp.training.hidden.walk import is_users
from lrexp.training.prepared_task import PreparedTask

# Of anything larger, evenly spaced parts of this size in all are read.
MOST_BYTES = 2**28
MAX_DEPTH = 6
# A shorter list is no data, unless it holds some.
LEAST_ROWS = 4

_KNOWN: WeakKeyDictionary[PreparedTask, list[int]] = WeakKeyDictionary()


def data_checksums(prepared: PreparedTask) -> list[int]:
    """One for each tensor, array, table, list of rows and file that the datasets held when first asked."""
    if prepared not in _KNOWN:
        found: set[int] = set()
        for start, data in enumerate((prepared.task.train, prepared.task.val)):
            found.update(zlib.crc32(str(each).encode(), start) for each in _parts(data, 0, set()))
        _KNOWN[prepared] = sorted(found)
    return _KNOWN[prepared]


def _parts(value: Any, depth: int, seen: set[int]) -> Iterator[int]:
    kind, library = type(value), str(type(value).__module__).partition(".")[0]
    if depth > MAX_DEPTH or id(value) in seen:
        return
    seen.add(id(value))
    inner: Any = ()
    if is_dense(value) or (issubclass(kind, np.ndarray) and value.dtype != object):
        yield crc(value[:: value.nbytes // MOST_BYTES + 1] if value.ndim else value)
    elif issubclass(kind, str | Path):
        yield from _of_file(value)
    elif library == "pandas" and hasattr(value, "to_numpy"):
        yield from _parts(value.to_numpy(), depth, set())
    elif issubclass(kind, np.ndarray):
        yield from _parts(value.tolist(), depth, set())
    elif hasattr(kind, "_get_cache_file_path"):  # a Hugging Face Dataset, or a subclass
        for table in filter(None, (value.data, value._indices)):
            yield from _of_arrow(table.table)
    elif kind in (list, tuple, dict):
        if len(value) >= LEAST_ROWS and (whole := plain_checksum(value, crc)) is not None:
            yield whole
        else:
            inner = list(value.values() if kind is dict else value)[: LEAST_ROWS * 4]
    elif (is_users(kind) and not callable(value)) or issubclass(kind, Dataset):
        inner = list(getattr(value, "__dict__", {}).values())
    for each in inner:
        yield from _parts(each, depth + 1, seen)


def _of_file(path: str | Path) -> Iterator[int]:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):  # noqa: PTH113
            with Path(path).open("rb") as file:
                found = os.fstat(file.fileno()).st_size % 2**32
                for _ in range(MOST_BYTES // 2**20):
                    found = zlib.crc32(file.read(2**20), found)
            yield found


def _of_arrow(table: Any) -> Iterator[int]:
    """One for each column, whichever chunks it lies in."""
    every = table.nbytes // (MOST_BYTES // 32) + 1
    sample = table if every == 1 else table.take(np.arange(0, len(table), every))
    for column in sample.columns:
        yield plain_checksum(column.to_pylist(), crc) or 0
