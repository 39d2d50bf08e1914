"""Lets a command finish its files, and give its own exit status, when the reader of its output has gone."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


class _Output:
    """A stream that discards what is written once its pipe is broken."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._unless_broken():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._unless_broken():
            self._stream.flush()

    @contextmanager
    def _unless_broken(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


@contextmanager
def ignoring_broken_pipes() -> Iterator[None]:
    """Within the block, output to a closed pipe is discarded, and raises no error."""
    out: Any = _Output(sys.stdout)
    err: Any = _Output(sys.stderr)
    with redirect_stdout(out), redirect_stderr(err):
        try:
            yield
        finally:
            out.flush()
