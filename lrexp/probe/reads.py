"""Notes which of its own files a program reads, so that lrexp can tell whether an edit of one matters.

It sees what Python opens or imports, and not what a compiled library opens by itself. It is loaded at the
start of each Python of a job, so it imports nothing of the probe.
"""

# ruff: noqa: PTH100, PTH118, PTH120, PTH123

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import Any

# For each path that has not been read yet, with and without its links: the path to note, and the log
_waiting: dict[str, tuple[str, str]] = {}
_is_hooked = False


def note_reads(paths: Iterable[str], log: str) -> None:
    """Appends each of these absolute paths to `log` when it is first read. It replaces an earlier call."""
    global _is_hooked
    _waiting.clear()
    for path in paths:
        _waiting[path] = _waiting[os.path.realpath(path)] = path, log
    if not _is_hooked:  # Python cannot remove such a hook.
        _is_hooked = True
        sys.addaudithook(_audit)


def note_imported() -> None:
    """Notes the modules that were imported before `note_reads`."""
    for module in list(sys.modules.values()):
        _note(getattr(module, "__dict__", {}).get("__file__"))


def listed(file: str) -> list[str]:
    """The paths in a log, without repeats."""
    try:
        with open(file, "rb") as opened:
            return sorted(set(map(os.fsdecode, opened.read().split(b"\0")[:-1])))
    except FileNotFoundError:
        return []


def append(paths: Iterable[str], file: str) -> None:
    with open(file, "ab") as opened:
        opened.write(b"".join(os.fsencode(path) + b"\0" for path in paths))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _waiting:
        _note(arguments[0], arguments[2])


def _note(file: Any, flags: int = 0) -> None:
    try:
        if flags & (os.O_WRONLY | os.O_TRUNC):
            return
        path = os.path.abspath(os.fsdecode(file))
        folder, name = os.path.split(path)
        if folder.endswith("__pycache__"):
            path = os.path.join(os.path.dirname(folder), name.partition(".")[0] + ".py")
        if found := _waiting.pop(path, None):
            append([found[0]], found[1])
    # An error would fail the program's own call. `file` may be a descriptor, or Python may be shutting down.
    except (OSError, ValueError, TypeError, AttributeError, NameError):
        return
