"""Atomic writes, and strict JSON with a format number."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from lrexp.errors import InputError, WriteError

FORMAT = 1

Record = TypeVar("Record")


@contextmanager
def replacing(path: Path, binary: bool = False) -> Iterator[IO[Any]]:
    """A file that is written aside, and takes the place of `path` only once it is whole."""
    aside = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with (
            aside.open("wb")
            if binary
            else aside.open("w", encoding="utf-8", errors="replace", newline="") as file
        ):
            yield file
        aside.replace(path)
    except OSError as error:
        raise WriteError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with suppress(OSError):
            aside.unlink()


def _strict(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return value


def write_json(path: Path, fields: Mapping[str, object]) -> None:
    with replacing(path) as file:
        json.dump(_strict({"format": FORMAT, **fields}), file, indent=2, allow_nan=False)
        file.write("\n")


def read_json(path: Path) -> dict[str, Any]:
    """The file's fields, without its format number."""
    try:
        fields = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path}: it is not JSON ({error}).") from error
    found = fields.pop("format", None) if isinstance(fields, dict) else None
    if found != FORMAT:
        raise InputError(
            f"Cannot read {path}: its format is {found}, and this lrexp reads format {FORMAT}. "
            "If a newer lrexp wrote it, upgrade."
        )
    return dict(fields)


def read_record(path: Path, build: Callable[[dict[str, Any]], Record]) -> Record:
    fields = read_json(path)
    try:
        return build(fields)
    except (KeyError, TypeError) as error:
        raise InputError(f"Cannot read {path}: a field is missing or unknown ({error}).") from error
