"""Runs stacks in parallel, each in a forked process with one thread.

Threads that share a stack synchronise after every operation, so all of them wait for the slowest core: on a
busy machine, for many times longer than they work. Processes do not, and also write their files in parallel.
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

Message = TypeVar("Message")
# Returns True once the work should stop
Stopping = Callable[[], bool]
Work = Callable[[Stopping], Iterator[Message]]

# How long a signal can go unseen
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class ProcessEnded:
    """The last message from a forked process: its exit status."""

    # Negative for a signal
    status: int


def run_in_parallel(
    works: Sequence[Work[Message]], stopping: Stopping
) -> Generator[tuple[int, Message | ProcessEnded], None, None]:
    """Yields the messages of each generator function in `works`, each with that function's index.

    A single function runs in this process, and so does any for which no process can be forked.
    """
    started = (yield from _in_forks(works, stopping)) if len(works) > 1 else 0
    for index in range(started, len(works)):
        yield from ((index, message) for message in works[index](stopping))


def _in_forks(
    works: Sequence[Work[Message]], stopping: Stopping
) -> Generator[tuple[int, Message | ProcessEnded], None, int]:
    """Yields the processes' messages, and returns how many of them it could start."""
    # Closing it tells the forks to stop, and so does the death of this process.
    stop_reader, stop_writer = multiprocessing.Pipe(duplex=False)
    running: dict[Any, tuple[int, Any]] = {}
    try:
        with suppress(OSError):  # a limit on processes, files or memory
            for index, work in enumerate(works):
                reader, process = _start(work, stop_reader, stop_writer)
                running[reader] = (index, process)
        started = len(running)
        while running:
            if stopping():
                stop_writer.close()
            for reader in wait(list(running), POLL_SECONDS):
                yield _receive(reader, running)
        return started
    finally:
        for _, process in running.values():
            process.kill()
            process.join()
        stop_writer.close()
        stop_reader.close()


def _receive(reader: Any, running: dict[Any, tuple[int, Any]]) -> tuple[int, Any]:
    index, process = running[reader]
    try:
        return index, reader.recv()
    except EOFError:
        process.join()
        del running[reader]
        return index, ProcessEnded(process.exitcode)


def _start(work: Work[Message], stop_reader: Any, stop_writer: Any) -> tuple[Any, Any]:
    """Forks a process. Returns the pipe that brings its messages, and the process."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    parent = os.getpid()

    def forward_to_parent(number: int, _: object) -> None:
        if not stop_reader.poll():
            os.kill(parent, number)

    def child_main() -> None:
        stop_writer.close()
        # The parent answers signals. A terminal's Ctrl-C reaches it by itself.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, forward_to_parent)
        # OpenMP's other threads have not come along, and it would wait for them for ever.
        torch.set_num_threads(1)
        # A collection would write to every page that is shared with the parent.
        gc.freeze()
        for message in work(stop_reader.poll):
            writer.send(message)

    process = multiprocessing.get_context("fork").Process(target=child_main)
    with writer, warnings.catch_warnings():
        # About the threads of OpenMP and the progress bar, which a fork does not use
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        process.start()
    return reader, process
