"""Sees to it that a signal for lrexp reaches the program exactly once."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from queue import Empty, SimpleQueue

NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
# How long a signal for a whole job may take to reach each of its processes
SPREAD_SECONDS = 0.25
# Writes a byte for each signal that it gets. They are blocked from its start, so it misses none.
WITNESS = """
import os, signal, sys, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0))).start()
while True:
    os.write(1, bytes([signal.sigwait(list(map(int, sys.argv[1:])))]))
"""


class Relay:
    """Passes on the signals that were sent to lrexp alone.

    Ctrl-C goes to the whole process group, and SLURM's SIGTERM to every process of the job, so the program
    has those already. A second child tells the two kinds apart: it gets a signal only if everyone does.
    """

    def __init__(self) -> None:
        # One that is ignored, as under nohup, stays so for the program.
        every = [getattr(signal, name) for name in NAMES if hasattr(signal, name)]
        self._numbers = [number for number in every if signal.getsignal(number) != signal.SIG_IGN]
        self._queue: SimpleQueue[int] = SimpleQueue()
        # The signals that lrexp has had, and the last of them that the program had only through lrexp
        self.received: list[int] = []
        self.passed_on: int | None = None
        self._witness: subprocess.Popen[bytes] | None = None

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Within the block, signals do not end lrexp. They wait for `pass_on`."""
        main = threading.current_thread() is threading.main_thread()
        handlers = {number: signal.signal(number, self._catch) for number in self._numbers if main}
        try:
            with self._start_witness() as self._witness:
                yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _catch(self, number: int, _: object) -> None:
        self.received.append(number)
        self._queue.put(number)

    def _start_witness(self) -> AbstractContextManager[subprocess.Popen[bytes] | None]:
        if sys.platform == "win32":  # where every process of the console gets Ctrl-C
            return nullcontext()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._numbers)
        try:
            command = [sys.executable, "-I", "-S", "-c", WITNESS, *(str(int(x)) for x in self._numbers)]
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    @contextmanager
    def pass_on(self, send: Callable[[int], None]) -> Iterator[None]:
        """Within the block, `send` is called with each signal that the program has not had."""
        if self._witness is None or self._witness.stdout is None:
            yield
            return
        thread = threading.Thread(target=self._relay, args=(self._witness.stdout.fileno(), send), daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._queue.put(0)
            thread.join()

    def _relay(self, witnessed: int, send: Callable[[int], None]) -> None:
        while first := self._queue.get():
            time.sleep(SPREAD_SECONDS)
            # `timeout` signals its child and then the group, which is one signal.
            numbers = {first: None}
            try:
                while True:
                    numbers[self._queue.get_nowait()] = None
            except Empty:
                pass
            seen = os.read(witnessed, 256) if select.select([witnessed], [], [], 0)[0] else b""
            for number in numbers:
                if not number:
                    return
                if number not in seen:
                    self.passed_on = number
                    send(number)
