"""Lets a signal wait until the update is made and the files are written."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

# A wrapper such as make passes on the Ctrl-C that its child has had already, so only a later one counts.
SECOND_THOUGHTS = 2.0


class Terminated(KeyboardInterrupt):
    """SIGTERM, unwinding as Ctrl-C does."""


def terminate(*_: object) -> None:
    raise Terminated


@dataclass
class Stop:
    signal: int | None = None
    since: float = 0.0

    def __call__(self) -> bool:
        return self.signal is not None

    def note(self, number: int, _: object) -> None:
        if self.signal is None:
            self.signal, self.since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() > self.since + SECOND_THOUGHTS:
            raise KeyboardInterrupt


def _ours_to_defer() -> list[int]:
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
def deferred_signals() -> Iterator[Stop]:
    """A signal that came during the block has its usual effect after it."""
    stop = Stop()
    before: dict[int, Any] = {number: signal.signal(number, stop.note) for number in _ours_to_defer()}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if stop.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if stop.signal is not None:
        signal.raise_signal(stop.signal)
