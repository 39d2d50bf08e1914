"""Finds a program's processes. Run as a script, it kills them once lrexp is gone, even by SIGKILL."""

import os
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil


def processes(variable: str, value: str, root: int | None) -> "list[psutil.Process]":
    """The process `root`, those whose environment has the value, and all below them.

    The environment finds those that have left their parent and their session, as a daemon does.
    """
    import psutil

    children: dict[int, list[psutil.Process]] = {}
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.status() != psutil.STATUS_ZOMBIE:
                children.setdefault(process.ppid(), []).append(process)
                if process.pid == root or process.environ().get(variable) == value:
                    found.append(process)
    for process in found:
        found += [child for child in children.pop(process.pid, []) if child not in found]
    return found


def kill_all(variable: str, value: str, root: int | None) -> None:
    """Kills those processes, and any that they start meanwhile."""
    import psutil

    killed: set[psutil.Process] = set()
    while left := set(processes(variable, value, root)) - killed:
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        killed |= left


def main() -> None:
    """Reads the program's process id, and then a second line if lrexp ends in order."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):  # SLURM signals a job's every process.
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    lines = sys.stdin.read().split()
    if len(lines) < 2:
        kill_all(sys.argv[1], sys.argv[2], int(lines[0]) if lines else None)


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]  # noqa: PTH120
    main()
