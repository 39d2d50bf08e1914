"""Writes one process's events and rates."""

from __future__ import annotations

import json
import os
import socket
import struct
import sys
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

from . import EVENTS, RATES, RECORD

pack = struct.Struct(RECORD).pack
# If so many updates take under so many seconds each, a write for each would show in the program's time.
DIRECT_UPDATES, FAST_SECONDS = 300, 0.01
FLUSH_SECONDS = 0.1


class Writer:
    """Appends each update at once, or those of a very fast loop ten times a second."""

    def __init__(self, folder: Path) -> None:
        # lrexp reads the processes in the order of these names.
        self.stem = folder / f"{time.time_ns()}-{os.getpid()}"
        self.rank = _rank()
        self._events = Path(f"{self.stem}{EVENTS}").open("ab", buffering=0)  # noqa: SIM115
        self._rates = Path(f"{self.stem}{RATES}").open("ab", buffering=0)  # noqa: SIM115
        self._buffer: deque[tuple[int, list[float]]] = deque()
        self._buffering = False
        self._updates, self._began = 0, time.monotonic()
        # Reentrant, since a signal handler that saves a checkpoint may interrupt a flush
        self._lock = threading.RLock()
        self._error: OSError | None = None
        self.event("process", pid=os.getpid(), host=socket.gethostname(), rank=self.rank)

    @property
    def first_on_its_machine(self) -> bool:
        return not self.rank or os.environ.get("LOCAL_RANK") == "0"

    @property
    def events_descriptor(self) -> int:
        return self._events.fileno()

    def event(self, event: str, **fields: Any) -> None:
        _write(self._events, json.dumps({"event": event, **fields}).encode() + b"\n")

    def rates(self, optimizer: int, rates: list[float]) -> None:
        self._buffer.append((optimizer, rates))
        if self._buffering:
            return
        self.flush()
        self._updates += 1
        if self._updates == DIRECT_UPDATES and time.monotonic() < self._began + DIRECT_UPDATES * FAST_SECONDS:
            self._start_buffering()

    def _start_buffering(self) -> None:
        self._buffering = True
        threading.Thread(target=self._flush_regularly, name="lrexp", daemon=True).start()
        if "multiprocessing.util" in sys.modules:  # whose processes end without `atexit`
            sys.modules["multiprocessing.util"].Finalize(None, self._flush_quietly, exitpriority=0)

    def _flush_regularly(self) -> None:
        while self._buffering:
            time.sleep(FLUSH_SECONDS)
            self._flush_quietly()

    def _flush_quietly(self) -> None:
        try:
            self.flush()
        except Exception:  # The next update raises it again, where it can be reported.
            self._buffering = False

    def flush(self) -> None:
        with self._lock:
            if self._error is not None:
                raise self._error
            updates = [self._buffer.popleft() for _ in range(len(self._buffer))]
            records = [
                pack(optimizer, len(rates) - 1 - group, rate)
                for optimizer, rates in updates
                for group, rate in enumerate(rates)
            ]
            try:
                _write(self._rates, b"".join(records))
            except OSError as error:
                self._error = error
                raise

    def close(self) -> None:
        self._buffering = False
        with self._lock:
            self._events.close()
            self._rates.close()


def _write(file: Any, content: bytes) -> None:
    while content:  # A disk that fills up takes a part, and raises its error for the rest.
        content = content[file.write(content) :]


def _rank() -> int | None:
    """This process's rank in distributed training, or None."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else None
