"""Runs pieces of work side by side, each in a forked process that keeps to a slot.

Stacks on a CPU get a thread each. Threads that share a stack synchronise after every operation, so all of
them wait for the slowest core: on a busy machine, for many times longer than they work.
"""

import gc
import multiprocessing
import os
import signal
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any, TypeVar

from lrexp.execution.slots import Slot

Message = TypeVar("Message")
# Returns True once the work should stop
Stopping = Callable[[], bool]
Work = Callable[[Slot, Stopping], Iterator[Message]]

# How long a signal can go unseen
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class ProcessEnded:
    """The last message from a forked process: its exit status."""

    # Negative for a signal
    status: int

    def __str__(self) -> str:
        return str(signal.strsignal(-self.status)) if self.status < 0 else f"status {self.status}"


def run_in_slots(
    works: Sequence[Work[Message]], slots: Sequence[Slot], stopping: Stopping
) -> Generator[tuple[int, Message | ProcessEnded], None, None]:
    """Starts each generator function as soon as a slot is free, and yields its messages with its index.

    Once `stopping()`, or if this process dies, all are told to stop. Those for which no process can be forked
    run here, after the others.
    """
    waiting, free = deque(enumerate(works)), deque(slots)
    running: dict[Any, tuple[int, Slot, Any]] = {}
    # Closing it tells the forks to stop, and so does the death of this process.
    stop_reader, stop_writer = multiprocessing.Pipe(duplex=False)
    try:
        while running or (waiting and free):
            if stopping():
                stop_writer.close()
            while waiting and free:
                slot = free.popleft()
                try:
                    reader, process = _start(waiting[0][1], slot, stop_reader, stop_writer)
                except OSError:  # a limit on processes, files or memory
                    continue
                running[reader] = waiting.popleft()[0], slot, process
            ready: list[Any] = wait(list(running), POLL_SECONDS)
            for reader in ready:
                index, slot, process = running[reader]
                try:
                    yield index, reader.recv()
                except EOFError:
                    process.join()
                    del running[reader]
                    free.append(slot)
                    yield index, ProcessEnded(process.exitcode)
    finally:
        for _, _, process in running.values():
            process.kill()
            process.join()
        stop_writer.close()
        stop_reader.close()
    for index, work in waiting:
        yield from ((index, message) for message in work(Slot(), stopping))


def call_apart(function: Callable[[], Message], slots: Sequence[Slot]) -> Message:
    """The function's value. Where jobs get GPUs of their own, a fork calls it: CUDA must not start here."""

    def work(slot: Slot, stopping: Stopping) -> Iterator[Message]:
        with suppress(Exception):  # The call below raises it.
            yield function()

    for _, value in list(run_in_slots([work], slots, lambda: False)) if slots[0].gpus else ():
        if not isinstance(value, ProcessEnded):
            return value
    return function()


def _start(work: Work[Message], slot: Slot, stop_reader: Any, stop_writer: Any) -> tuple[Any, Any]:
    """Forks a process. Returns the pipe that brings its messages, and the process."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    parent = os.getpid()

    def forward_to_parent(number: int, _: object) -> None:
        if not stop_reader.poll():
            os.kill(parent, number)

    def send_messages() -> None:
        if "torch" in sys.modules and slot.threads:
            sys.modules["torch"].set_num_threads(slot.threads)
        for message in work(slot, stop_reader.poll):
            writer.send(message)

    def child_main() -> None:
        stop_writer.close()
        # The parent answers signals, and a terminal's Ctrl-C reaches it. A program would inherit SIG_IGN.
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, forward_to_parent)
        os.environ.update(slot.environment())
        # A collection would write to every page that is shared with the parent.
        gc.freeze()
        if "torch" not in sys.modules or slot.threads == 1:
            send_messages()
            return
        # OpenMP would wait for ever for this thread's team, which has not come along. Another gets a new one.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(copy_context().run, send_messages).result()

    process = multiprocessing.get_context("fork").Process(target=child_main)
    with writer, warnings.catch_warnings():
        # About the threads of OpenMP and the progress bar, which a fork does not use
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        process.start()
    return reader, process
