"""Runs stacks side by side, each in a forked process with one thread.

Threads that share a stack meet after every operation, so all of them wait for the slowest core, and on a busy
machine for many times longer than they work. Processes never meet, and also write their files at once.
"""

import gc
import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any, TypeVar

import torch

News = TypeVar("News")
Stopping = Callable[[], bool]
Work = Callable[[Stopping], Iterator[News]]

# How long a signal can go unseen
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Ended:
    """A fork's last news."""

    # Negative for a signal
    status: int


def side_by_side(
    works: Sequence[Work[News]], stopping: Stopping
) -> Generator[tuple[int, News | Ended], None, None]:
    """What each work yields, with its index. One that is alone, or gets no fork, runs in this process."""
    started = (yield from _in_forks(works, stopping)) if len(works) > 1 else 0
    for index in range(started, len(works)):
        yield from ((index, news) for news in works[index](stopping))


def _in_forks(
    works: Sequence[Work[News]], stopping: Stopping
) -> Generator[tuple[int, News | Ended], None, int]:
    """Returns how many of the works it could start."""
    # Closing it tells the forks to stop, and so does the death of this process.
    lifeline, held = multiprocessing.Pipe(duplex=False)
    running: dict[Any, tuple[int, Any]] = {}
    try:
        with suppress(OSError):  # a limit on processes, files or memory
            for index, work in enumerate(works):
                inlet, process = _start(work, lifeline, held)
                running[inlet] = (index, process)
        started = len(running)
        while running:
            if stopping():
                held.close()
            for inlet in wait(list(running), POLL_SECONDS):
                yield _receive(inlet, running)
        return started
    finally:
        for _, process in running.values():
            process.kill()
            process.join()
        held.close()
        lifeline.close()


def _receive(inlet: Any, running: dict[Any, tuple[int, Any]]) -> tuple[int, Any]:
    index, process = running[inlet]
    try:
        return index, inlet.recv()
    except EOFError:
        process.join()
        del running[inlet]
        return index, Ended(process.exitcode)


def _start(work: Work[News], lifeline: Any, held: Any) -> tuple[Any, Any]:
    """Returns the pipe that brings its news, and the process."""
    inlet, outlet = multiprocessing.Pipe(duplex=False)
    parent = os.getpid()

    def pass_on(number: int, _: object) -> None:
        if not lifeline.poll():
            os.kill(parent, number)

    def serve() -> None:
        held.close()
        # The parent answers signals. A terminal's Ctrl-C reaches it by itself.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, pass_on)
        # OpenMP's other threads have not come along, and it would wait for them for ever.
        torch.set_num_threads(1)
        # A collection would write to every page that is shared with the parent.
        gc.freeze()
        for news in work(lifeline.poll):
            outlet.send(news)

    process = multiprocessing.get_context("fork").Process(target=serve)
    with outlet, warnings.catch_warnings():
        # About the threads of OpenMP and the progress bar, which a fork does not use
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        process.start()
    return inlet, process
