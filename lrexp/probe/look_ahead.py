"""Steps the program's own schedulers to the end of the run, in a forked copy of the process.

A schedule may be any code: it may count its calls in a closure, draw random numbers or print. In a fork
none of that reaches the program, which also need not wait.
"""

from __future__ import annotations

import gc
import os
import signal
import warnings
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .pace import Pace
from .schedulers import NeedsMetric, groups_of, parts_of

STEPS_AT_ONCE = 10_000


class StepsOptimizer(Exception):
    """A scheduler has called `optimizer.step()`, as wrappers of the "Noam" kind do."""


def fork_look_ahead(
    paces: Sequence[Pace],
    steps: range,
    path: Path,
    unwatch: Callable[[], None],
    report: Callable[..., None],
    kept: int,
) -> int:
    """Starts a process that writes the rates which follow each of `steps` to `path`, and returns its id.

    That process first calls `unwatch`, and at last `report`: with nothing if all went well, with `why` if
    the rates cannot be foreseen, or with the `error` that the scheduler raised. Of the open files, it
    has only the descriptor `kept`.
    """
    on_host = _rates_on_host([each for pace in paces for each in (pace.scheduler, *parts_of(pace.scheduler))])
    # The program's handlers, which may save a checkpoint, must never run in the copy.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    pid = -1
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a fork in a process with threads
            pid = os.fork()
    finally:
        if pid:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    if pid:
        return pid
    try:
        _detach(kept)
        unwatch()
        register_optimizer_step_pre_hook(_refuse_step)
        for holder, key, _, copy in on_host:
            holder[key] = copy
        report(**_step_through(paces, steps, path))
    finally:
        os._exit(0)


def _detach(kept: int) -> None:
    gc.disable()  # No finalizer may remove the program's temporary files.
    warnings.simplefilter("ignore")
    nowhere = os.open(os.devnull, os.O_RDWR)
    # It must write to none of the program's files, nor hold its pipes, ports and locks.
    for descriptor in set(map(int, os.listdir("/dev/fd"))) - {kept}:  # noqa: PTH208
        with suppress(OSError):
            os.dup2(nowhere, descriptor)
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    torch.set_num_threads(1)


def _refuse_step(*_: Any) -> None:
    raise StepsOptimizer


def _step_through(paces: Sequence[Pace], steps: range, path: Path) -> dict[str, str]:
    groups, rates = groups_of(paces[0].scheduler), array("d")
    with path.open("wb") as file:
        try:
            for step in steps:
                try:
                    for pace in paces:
                        pace.catch_up(step)
                    rates.extend([float(group["lr"]) for group in groups])
                except NeedsMetric:
                    return {"why": "metric"}
                except StepsOptimizer:
                    return {"why": "by-hand"}
                except Exception as error:
                    return {"error": f"{type(error).__name__}: {error}"}
                if step % STEPS_AT_ONCE == 0:
                    if not path.exists():  # lrexp has finished
                        break
                    rates.tofile(file)
                    del rates[:]
        finally:
            rates.tofile(file)
    return {}


def _rates_on_host(schedulers: Sequence[Any]) -> list[tuple[Any, Any, Any, Any]]:
    """The place and a copy of each rate that is on an accelerator, which a fork cannot use."""
    holders: list[Any] = [*groups_of(schedulers[0]), *map(vars, schedulers)]
    holders += [value for each in schedulers for value in vars(each).values() if isinstance(value, list)]
    return [
        (holder, key, value, value.detach().cpu())
        for holder in holders
        for key, value in (holder.items() if isinstance(holder, dict) else enumerate(holder))
        if isinstance(value, torch.Tensor) and value.device.type != "cpu" and value.numel() == 1
    ]
