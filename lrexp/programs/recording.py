"""Reads what a program's probes have written so far, and joins it into a trace for each optimizer."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lrexp import probe
from lrexp.trace import Floats, Trace

RECORD = np.dtype([("optimizer", "<i4"), ("following", "<i4"), ("rate", "<f8")])
RECORDS_AT_ONCE = 1 << 20
# How far two ranks' rates may differ, as a share
RANK_TOLERANCE = 1e-6
# A schedule has come to its end once it has fallen to this share of its peak.
ENDED_SHARE = 0.15

Event = dict[str, Any]


class Rates:
    """A growing table with a row for each parameter group. A group has the rate 0 where it does not exist."""

    def __init__(self) -> None:
        self._table = np.zeros((0, 0))
        self.count = 0

    @property
    def values(self) -> Floats:
        return self._table[:, : self.count]

    def extend(self, rates: Floats) -> None:
        if not rates.size:
            return
        end = self.count + rates.shape[1]
        if len(rates) > len(self._table) or end > self._table.shape[1]:
            table = np.zeros((max(len(rates), len(self._table)), end + end // 2))
            table[: len(self._table), : self.count] = self.values
            self._table = table
        self._table[: len(rates), self.count : end] = rates
        self.count = end

    def drop(self, count: int) -> None:
        """Forgets the first updates."""
        self._table, self.count = self.values[:, count:].copy(), self.count - count


@dataclass(frozen=True, eq=False)
class LookAhead:
    """The rates that the program's schedulers will give, from the step `start` on."""

    start: int
    rates: Floats
    # Each scheduler's class, and how many calls it gets after how many steps
    paces: list[tuple[str, float, float]]
    # What the scheduler raises where the rates end
    error: str | None = None


@dataclass(eq=False)
class OptimizerRates:
    """The updates of one set of weights, in one process. Its optimizer may have been rebuilt meanwhile."""

    # Its place among the optimizers of its process, which is the same in every run of a program
    number: int
    # The optimizer's class, and its number of weights
    kind: str
    weights: int
    # The step of its first update, and whether that came after a checkpoint
    start: int
    resumed: bool
    rates: Rates = field(default_factory=Rates)
    schedulers: tuple[str, ...] = ()
    # How it chooses a step size beyond `lr`, as the end of a sentence
    own_rate: str | None = None
    # The steps that a gradient scaler has skipped
    skips: list[int] = field(default_factory=list)
    # The kind of `Trainer` that runs it, and the steps that it states
    trainer: str | None = None
    length: int | None = None
    # Its updates when its state was last saved
    saved_at: int | None = None
    # Fingerprints of its weights: before its first update, and when the model was saved or the program ended
    first_mark: str | None = None
    saved_marks: list[str] = field(default_factory=list)
    # The probe's evidence for `never-stepped`: certain, or if the run ends so
    unstepped: Event | None = None
    idle: Event | None = None
    # If its scheduler is stepped once for each process: their number, the peak, and the typed warm-ups
    by_process: Event | None = None
    # The steps at which a new optimizer or scheduler began a phase, and the events that may yet add one
    phases: list[int] = field(default_factory=list)
    new_schedules: list[Event] = field(default_factory=list)
    look_ahead: LookAhead | None = None
    awaiting_pace: bool = False
    looking_ahead: bool = False
    no_look_ahead: Event | None = None

    @property
    def trace(self) -> Trace:
        return Trace(np.arange(self.start, self.start + self.rates.count), self.rates.values)

    @property
    def size(self) -> tuple[int, bool]:
        """What makes an optimizer the main one."""
        return self.weights, self.rates.count >= probe.TRIAL_UPDATES

    @property
    def peaks(self) -> Floats:
        """Each group's highest rate."""
        peaks: Floats = self.rates.values.max(axis=1)
        return peaks

    def settle_phases(self) -> None:
        """Fills `phases`. A schedule that starts over before its end is replayed, and begins no phase."""
        while self.new_schedules and (after := self.new_schedules[0]["after"]) < self.rates.count:
            before = self.rates.values[:, self.phases[-1] - self.start if self.phases else 0 : after]
            repeats = self.new_schedules.pop(0)["repeats"]
            if before.size and (not repeats or before[:, -1].max() <= ENDED_SHARE * before.max()):
                self.phases.append(self.start + after)


@dataclass(frozen=True)
class RankDifference:
    """The first update at which two processes used different rates."""

    optimizer: OptimizerRates
    step: int
    ranks: tuple[int, int]
    rates: tuple[float, float]


class Process:
    """The files of one process that trains."""

    def __init__(self, events: Path) -> None:
        self._events, self._rates = events, events.with_suffix(probe.RATES)
        self._events_read = self._rates_read = 0
        self.pid: int | None = None
        self.host = ""
        self.rank: int | None = None
        self.optimizers: dict[int, OptimizerRates] = {}
        self.failure: str | None = None
        self.previewed = False

    def read(self) -> None:
        # The size first, since an optimizer's event is written before its rates
        size = self._rates.stat().st_size
        if self._events.stat().st_size > self._events_read:
            with self._events.open("rb") as file:
                file.seek(self._events_read)
                for line in file.read().split(b"\n")[:-1]:
                    self._events_read += len(line) + 1
                    self._apply(json.loads(line))
        if self.failure is None and self._events.with_suffix(probe.FAILED).exists():
            self.failure = "The probe cannot write its files, as on a full disk."
        while count := min((size - self._rates_read) // RECORD.itemsize, RECORDS_AT_ONCE):
            records = np.fromfile(self._rates, RECORD, count, offset=self._rates_read)
            ends = np.flatnonzero(records["following"] == 0)
            # A network file system may show the rates before the event.
            if not len(ends) or not np.isin(records["optimizer"], list(self.optimizers)).all():
                break
            self._rates_read += (int(ends[-1]) + 1) * RECORD.itemsize
            self._add(records[: ends[-1] + 1])

    def _add(self, records: Any) -> None:
        for number in np.unique(records["optimizer"]).tolist():
            own = records[records["optimizer"] == number]
            groups = np.diff(np.flatnonzero(own["following"] == 0), prepend=-1)
            table = np.zeros((len(groups), groups.max()))
            table[np.arange(groups.max()) < groups[:, None]] = own["rate"]
            self.optimizers[number].rates.extend(table.T)
            self.optimizers[number].settle_phases()

    def _apply(self, event: Event) -> None:
        name = event["event"]
        if name == "process":
            self.pid, self.host, self.rank = event["pid"], event["host"], event["rank"]
        elif name == "failed":
            self.failure = event["message"]
        elif name == "previewed":
            self.previewed = True
        elif name == "optimizer":
            new = OptimizerRates(
                *(event[key] for key in ("optimizer", "kind", "weights", "start", "resumed"))
            )
            optimizer = self.optimizers.setdefault(new.number, new)
            optimizer.kind, optimizer.weights, optimizer.own_rate = new.kind, new.weights, event["own_rate"]
            optimizer.idle, optimizer.first_mark = None, event.get("mark")
        else:
            self._apply_to(self.optimizers[event["optimizer"]], name, event)

    def _apply_to(self, optimizer: OptimizerRates, name: str, event: Event) -> None:
        match name:
            case "schedulers":
                optimizer.schedulers = tuple(event["names"]) or optimizer.schedulers
            case "trainer":
                optimizer.trainer, optimizer.length = event["kind"], event["length"]
            case "skipped":
                optimizer.skips += [optimizer.start + event["after"] + len(optimizer.skips)] * event["count"]
            case "saved":
                optimizer.saved_at = event["updates"]
            case "weights":
                optimizer.saved_marks.append(event["mark"])
            case "unstepped":
                optimizer.unstepped = event
            case "idle":
                optimizer.idle = event
            case "by-process":
                optimizer.by_process = event
            case "phase":
                optimizer.new_schedules.append(event)
            case "stepped":
                optimizer.unstepped = optimizer.idle = None
            case "awaiting-pace":
                optimizer.awaiting_pace = True
            case "looking-ahead":
                optimizer.looking_ahead = True
            case "no-look-ahead" | "looked-ahead" if "why" in event:
                optimizer.no_look_ahead, optimizer.looking_ahead = event, False
            case "looked-ahead":
                rates = np.fromfile(self._events.with_name(event["file"])).reshape(-1, event["groups"]).T
                start, error = optimizer.start + event["after"], event.get("error")
                optimizer.look_ahead = LookAhead(start, rates, list(map(tuple, event["paces"])), error)
                optimizer.no_look_ahead, optimizer.looking_ahead = None, False


class Recording:
    """The rates of all processes of a command. Those of the lowest rank are kept, and the others compared."""

    def __init__(self, probe_folder: Path) -> None:
        self._folder = probe_folder
        self._processes: dict[str, Process] = {}
        # For each optimizer of another rank, the updates that have been compared and dropped
        self._compared: dict[OptimizerRates, int] = {}
        self.difference: RankDifference | None = None

    def read(self) -> None:
        """Takes in what has been written since the last call."""
        for path in sorted(self._folder.glob(f"*{probe.RATES}")):
            if path.stem not in self._processes:
                self._processes[path.stem] = Process(path.with_suffix(probe.EVENTS))
            self._processes[path.stem].read()

    @property
    def processes(self) -> list[Process]:
        """In the order of their first updates."""
        return [process for _, process in sorted(self._processes.items()) if process.pid is not None]

    @property
    def leaders(self) -> list[Process]:
        """The processes of the lowest rank: several if the command trains, or starts again, several times."""
        lowest = min((process.rank or 0 for process in self.processes), default=0)
        return [process for process in self.processes if (process.rank or 0) == lowest]

    @property
    def optimizers(self) -> list[OptimizerRates]:
        """Those of the lowest rank that have made an update, by process and number."""
        every = (each for process in self.leaders for _, each in sorted(process.optimizers.items()))
        return [each for each in every if each.rates.count]

    @property
    def main(self) -> OptimizerRates | None:
        """The optimizer with the most weights, and the first of equals. None if there was no update."""
        return max(self.optimizers, key=lambda each: each.size, default=None)

    @property
    def peak(self) -> float:
        """The highest rate of any group of any optimizer."""
        return max(float(each.peaks.max()) for each in self.optimizers)

    @property
    def trainer(self) -> str | None:
        """`huggingface` or `lightning`, if such a `Trainer` ran."""
        return next((each.trainer for each in self.optimizers if each.trainer), None)

    @property
    def failures(self) -> list[str]:
        """The errors after which a probe has stopped to record and to set rates."""
        return list(dict.fromkeys(process.failure for process in self.processes if process.failure))

    def compare_ranks(self) -> None:
        """Sets `difference`, and frees the rates that it has compared with those of rank 0."""
        for leader, other in self._rank_pairs():
            for number, theirs in other.optimizers.items():
                if (ours := leader.optimizers.get(number)) is None:
                    continue
                done = self._compared.get(theirs, 0)
                count = min(theirs.rates.count, ours.rates.count - done)
                first, second = ours.rates.values[:, done : done + count], theirs.rates.values[:, :count]
                # Pipeline stages may have other groups.
                if count and self.difference is None and first.shape == second.shape:
                    apart = np.argwhere(~np.isclose(first, second, RANK_TOLERANCE, 0, equal_nan=True).T)
                    if len(apart):
                        at, group = apart[0].tolist()
                        rates = float(first[group, at]), float(second[group, at])
                        self.difference = RankDifference(
                            ours, ours.start + done + at, (0, other.rank or 0), rates
                        )
                theirs.rates.drop(count)
                self._compared[theirs] = done + count

    def _rank_pairs(self) -> Iterator[tuple[Process, Process]]:
        """Each process of another rank, with that of rank 0 in the same start of the job."""
        by_rank: dict[int | None, list[Process]] = {}
        for process in self.processes:
            by_rank.setdefault(process.rank, []).append(process)
        for rank, processes in by_rank.items():
            if rank:
                yield from zip(by_rank.get(0, []), processes, strict=False)
