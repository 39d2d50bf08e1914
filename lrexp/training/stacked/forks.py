"""Runs stacks side by side, each in a forked process with one thread.

Threads that share a stack meet after every operation, so all of them wait for the slowest core, and on a busy
machine for many times longer than they work. Processes never meet, and also write their files at once.
"""

import gc
import multiprocessing
import signal
import sys
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any, TypeVar

import torch

from lrexp.training.trainee import Subject

News = TypeVar("News")
Stopping = Callable[[], bool]

# How long a signal can go unseen
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Died:
    # Negative for a signal
    status: int


def usable_cores(subject: Subject) -> int:
    """How many stacks of this task may run side by side."""
    # Once autograd has started its threads for a GPU, it refuses to run in a fork.
    forkable = sys.platform == "linux" and not (torch.cuda.is_available() or torch.xpu.is_available())
    # A dataset that streams may read from an open file, whose position the forks would share.
    in_memory = subject.train.resident is not None and subject.val.resident is not None
    return torch.get_num_threads() if forkable and in_memory and subject.device.type == "cpu" else 1


def side_by_side(
    works: Sequence[Callable[[Stopping], Iterator[News]]], stopping: Stopping
) -> Generator[tuple[int, News | Died], None, None]:
    """What each work yields, with its index. A lone work stays in this process, with all its threads."""
    if len(works) == 1:
        yield from ((0, news) for news in works[0](stopping))
        return
    context = multiprocessing.get_context("fork")
    # Closing it tells the forks to stop, and so does the death of this process.
    lifeline, held = context.Pipe(duplex=False)

    def serve(index: int, outlet: Any) -> None:
        held.close()
        # A terminal's Ctrl-C reaches every process, and this one's parent answers it.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        # OpenMP's other threads have not come along, and it would wait for them for ever.
        torch.set_num_threads(1)
        # A collection would write to every page that is shared with the parent.
        gc.freeze()
        for news in works[index](lambda: lifeline.poll() or stopping()):
            with suppress(BrokenPipeError):
                outlet.send(news)

    running = {}
    try:
        for index in range(len(works)):
            inlet, outlet = context.Pipe(duplex=False)
            process = context.Process(target=serve, args=(index, outlet))
            with outlet, warnings.catch_warnings():
                # About the threads of OpenMP and the progress bar, which a fork does not use
                warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
                process.start()
            running[inlet] = (index, process)
        while running:
            if stopping():
                held.close()
            ready = wait(list(running), POLL_SECONDS)
            for inlet in [each for each in running if each in ready]:
                index, process = running[inlet]
                try:
                    yield index, inlet.recv()
                except EOFError:
                    process.join()
                    del running[inlet]
                    if process.exitcode:
                        yield index, Died(process.exitcode)
    finally:
        for _, process in running.values():
            process.kill()
            process.join()
        held.close()
        lifeline.close()
