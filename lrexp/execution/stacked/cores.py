"""How many cores a task's stacks may use: one, unless it behaves the same in a forked process."""

import multiprocessing
import sys
import threading
from pathlib import Path

import psutil
import torch
from tqdm import TMonitor

from lrexp.store.locks import LOCK
from lrexp.training.prepared_task import PreparedTask


def _threads_and_files() -> set[object]:
    if sys.platform != "linux":
        return set()
    threads = (thread for thread in threading.enumerate() if not isinstance(thread, TMonitor))
    files = (file for file in psutil.Process().open_files() if Path(file.path).name != LOCK)
    return {*threads, *((file.fd, file.path) for file in files)}


# This module is loaded before the user's are.
_BEFORE_TASKS = _threads_and_files()


def usable_cores(prepared: PreparedTask) -> int:
    """How many stacks of this task may run in parallel."""
    model = prepared.task.model
    forkable = (
        sys.platform == "linux"
        and prepared.device.type == "cpu"
        and not multiprocessing.current_process().daemon
        # Once autograd has started its threads for a GPU, it refuses to run in a fork.
        and not (torch.cuda.is_available() or torch.xpu.is_available())
        # A dataset's own code may read from a connection, which the forks would share.
        and prepared.train.on_device is not None
        and prepared.val.on_device is not None
        # Jobs take turns with the model, so each fork needs a copy of its own.
        and not any(tensor.is_shared() for tensor in (*model.parameters(), *model.buffers()))
        # A fork has no other threads. It shares the positions in files, and never flushes them.
        and _threads_and_files() <= _BEFORE_TASKS
    )
    return torch.get_num_threads() if forkable else 1
