"""Prints lrexp's lines between those of the program."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Sequence
from contextlib import suppress

from lrexp.store.commands import printable


class Printer:
    """Writes paragraphs to standard error, each at once. It never fails, since the program must go on."""

    def __init__(self) -> None:
        # True if the program has left a line unfinished, such as a progress bar
        self.take_open_line: Callable[[], bool] = lambda: False
        self._said: set[str] = set()

    def say(self, heading: str, text: str = "", picture: Sequence[str] = ()) -> None:
        """Prints the heading, and the rest indented. Text is wrapped only on a terminal."""
        with suppress(OSError, ValueError, AttributeError):
            width = min(shutil.get_terminal_size().columns, 110) if sys.stderr.isatty() else sys.maxsize
            body = textwrap.wrap(text, max(width - 2, 20), break_on_hyphens=False, break_long_words=False)
            lines = [f"lrexp: {heading}", *(f"  {line}" for line in (*body, *picture))]
            sys.stderr.write("\n" * self.take_open_line() + "".join(f"{printable(x)}\n" for x in lines))
            sys.stderr.flush()

    def say_once(self, heading: str) -> None:
        if heading not in self._said:
            self._said.add(heading)
            self.say(heading)
