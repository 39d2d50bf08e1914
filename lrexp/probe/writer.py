"""Writes one process's events and rates."""

from __future__ import annotations

import json
import os
import socket
import struct
import sys
import time
from pathlib import Path
from typing import Any

from . import EVENTS, RATES, RECORD

pack = struct.Struct(RECORD).pack


class Writer:
    """Appends without a buffer, so that a crash loses nothing and a fork repeats nothing."""

    def __init__(self, folder: Path) -> None:
        # lrexp reads the processes in the order of these names.
        self.stem = folder / f"{time.time_ns()}-{os.getpid()}"
        self.rank = _rank()
        self._events = Path(f"{self.stem}{EVENTS}").open("ab", buffering=0)  # noqa: SIM115
        self._rates = Path(f"{self.stem}{RATES}").open("ab", buffering=0)  # noqa: SIM115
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
        records, following = b"", len(rates)
        for rate in rates:
            following -= 1
            records += pack(optimizer, following, rate)
        if (written := self._rates.write(records)) < len(records):
            _write(self._rates, records[written:])

    def close(self) -> None:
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
