"""Defers Ctrl-C and SIGTERM until the update is made and the files are written."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

# A second Ctrl-C stops at once, if it comes this many seconds after the first. A wrapper such as make repeats
# the first one.
REPEAT_SECONDS = 2.0


class Terminated(KeyboardInterrupt):
    """Raised for SIGTERM, so that it is handled as Ctrl-C is."""


def terminate(*_: object) -> None:
    """The handler of SIGTERM."""
    raise Terminated


@dataclass
class StopRequest:
    """The first signal that has come. Calling it tells whether one has."""

    signal: int | None = None
    since: float = 0.0

    def __call__(self) -> bool:
        return self.signal is not None

    def deliver(self) -> None:
        """Gives the signal its usual effect, if one has come."""
        if self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        if self.signal is not None:
            signal.raise_signal(self.signal)

    def handle(self, number: int, _: object) -> None:
        if self.signal is None:
            self.signal, self.since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() > self.since + REPEAT_SECONDS:
            raise KeyboardInterrupt


def _deferrable_signals() -> list[int]:
    if threading.current_thread() is not threading.main_thread():
        return []
    numbers: list[int] = [signal.SIGINT]
    # submitit lets SIGTERM pass, and requeues a job from its handler of SIGUSR2.
    if signal.getsignal(signal.SIGTERM) in (signal.SIG_DFL, terminate):
        numbers.append(signal.SIGTERM)
    if hasattr(signal, "SIGUSR2") and callable(signal.getsignal(signal.SIGUSR2)):
        numbers.append(signal.SIGUSR2)
    return numbers


@contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    """Holds signals back during the block, and gives them their usual effect after it.

    It does so after an error too, which the signal may have caused by ending a data loader's worker.
    """
    stop = StopRequest()
    before: dict[int, Any] = {number: signal.signal(number, stop.handle) for number in _deferrable_signals()}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        stop.deliver()
