"""Lets the probe see calls of methods for which torch has no hook."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

Listener = Callable[..., Any]


class Patches:
    """The methods that the probe has wrapped. `shield` makes a listener safe to call from the program."""

    def __init__(self, shield: Callable[[Listener], Listener]) -> None:
        self._shield = shield
        self._originals: dict[tuple[type, str], FunctionType] = {}

    def listen(self, owner: type, name: str, after: Listener, before: Listener | None = None) -> None:
        """Calls `after(instance, args, kwargs, result)` whenever the class's own method returns."""
        method = vars(owner).get(name)
        if (owner, name) in self._originals or not isinstance(method, FunctionType):
            return
        tell_after, tell_before = self._shield(after), before and self._shield(before)

        @functools.wraps(method)
        def watched(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
            if tell_before is not None:
                tell_before(instance)
            result = method(instance, *args, **kwargs)
            tell_after(instance, args, kwargs, result)
            return result

        self._originals[owner, name] = method
        setattr(owner, name, watched)

    def undo(self) -> None:
        for (owner, name), method in self._originals.items():
            setattr(owner, name, method)
        self._originals.clear()


def watched_instances(skip: int = 0) -> list[Any]:
    """The objects whose wrapped methods are running, from the innermost on, but for the first `skip`."""
    found, frame = [], sys._getframe(1)
    while frame.f_back is not None:
        frame = frame.f_back
        if frame.f_code.co_filename == _THIS_FILE:
            if skip <= 0:
                found.append(frame.f_locals.get("instance"))
            skip -= 1
    return found


_THIS_FILE = watched_instances.__code__.co_filename
