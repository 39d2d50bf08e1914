"""Copies what a program prints to a file, and on to lrexp's own output."""

import os
import re
import select
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from lrexp.programs.secrets import OutputMask

STDOUT, STDERR = 1, 2
# A progress bar ends its lines with a carriage return.
LINE_END = re.compile(rb"[\r\n]+")
MAX_LINE = 1 << 20


class Output:
    """The program's standard output and error. Where lrexp's own is a terminal, the program's is one too."""

    def __init__(
        self, path: Path, command: Sequence[str], echo: bool, on_line: Callable[[str], None] | None
    ) -> None:
        self._path, self._file = path, path.open("ab", buffering=0)
        self._command = command
        self._on_line = on_line
        self._lock = threading.Lock()
        # Why the file is incomplete
        self.error: OSError | None = None
        self._mid_line = False
        self._passing_on = 0
        # One channel for both keeps their order.
        targets = [None] if not echo else [STDERR] if _same_file(STDOUT, STDERR) else [STDOUT, STDERR]
        self._channels = [(*_channel(target), target) for target in targets]
        self.stdout, self.stderr = self._channels[0][1], self._channels[-1][1]
        self._threads = [
            threading.Thread(target=self._copy, args=(source, target), daemon=True)
            for source, _, target in self._channels
        ]
        self.resize()

    def start(self) -> None:
        """Starts to copy. The program has its ends of the channels by now."""
        for (_, sink, _), thread in zip(self._channels, self._threads, strict=True):
            os.close(sink)
            thread.start()

    def resize(self) -> None:
        """Gives the program's terminals the size of lrexp's."""
        for (source, _, target), thread in zip(self._channels, self._threads, strict=True):
            if target is not None and (thread.ident is None or thread.is_alive()) and os.isatty(source):
                import fcntl
                import termios

                with suppress(OSError):
                    fcntl.ioctl(source, termios.TIOCSWINSZ, fcntl.ioctl(target, termios.TIOCGWINSZ, bytes(8)))

    def take_open_line(self) -> bool:
        """True, once, if the program has left a line on standard error unfinished, such as a progress bar."""
        mid_line, self._mid_line = self._mid_line, False
        return mid_line

    def move_to(self, path: Path) -> None:
        """Moves what has been written so far to the end of another file, and goes on there."""
        with self._lock:
            if path == self._path:
                return
            closed = self._file.closed
            first, self._file = self._file, path.open("ab", buffering=0)
            first.close()
            self._keep(self._path.read_bytes())
            if self.error is None:
                self._path.unlink()
            self._path = path
            if closed:
                self._file.close()

    def finish(self, seconds: float) -> None:
        """Waits for the rest of the output. A daemon that the program has left may never close it."""
        for thread in self._threads:
            thread.join(seconds)
            while thread.is_alive() and self._passing_on:  # A slow reader, such as a pager, loses nothing.
                thread.join(seconds)
        with self._lock:
            self._file.close()

    def _copy(self, source: int, target: int | None) -> None:
        mask, rest = OutputMask(self._command), b""
        while True:
            try:
                chunk = os.read(source, 1 << 16)
            except OSError:  # how a terminal tells that its other end is closed
                chunk = b""
            with self._lock:
                self._keep(mask(chunk))
                if self._on_line is not None:
                    *lines, rest = LINE_END.split(rest[-MAX_LINE:] + (chunk or b"\n"))
                    for line in filter(None, lines):
                        self._on_line(line.decode(errors="replace"))
            if not chunk:
                break
            if target is not None:
                self._pass_on(chunk, target)
        os.close(source)

    def _keep(self, text: bytes) -> None:
        try:
            while text and self.error is None and not self._file.closed:
                text = text[self._file.write(text) :]
        except OSError as error:
            self.error = error

    def _pass_on(self, chunk: bytes, target: int) -> None:
        if target == STDERR:
            self._mid_line = not chunk.endswith(b"\n")
        self._passing_on += 1
        with suppress(OSError):  # The reader has gone, as under `| head`.
            while chunk:
                try:
                    chunk = chunk[os.write(target, chunk) :]
                except BlockingIOError:
                    select.select([], [target], [])
        self._passing_on -= 1


def _same_file(first: int, second: int) -> bool:
    with suppress(OSError):
        return sys.platform != "win32" and os.path.sameopenfile(first, second)
    return False


def _channel(target: int | None) -> tuple[int, int]:
    """The ends to read and to write: of a pseudo-terminal for a terminal, and else of a pipe."""
    if target is None or sys.platform == "win32" or not os.isatty(target):
        return os.pipe()
    import termios

    source, sink = os.openpty()
    modes = termios.tcgetattr(sink)
    modes[1] &= ~termios.OPOST  # The real terminal turns "\n" into "\r\n".
    termios.tcsetattr(sink, termios.TCSANOW, modes)
    return source, sink
