"""A run's folder."""

import csv
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from lrexp.errors import InputError
from lrexp.runs.files import read_json, replacing, write_json
from lrexp.runs.records import Baseline, Origin, Result
from lrexp.traces.compare import Comparison
from lrexp.traces.table import Table, rate_column, read_table
from lrexp.traces.trace import Floats, Trace

TRACE = "trace.csv"
RESULT = "result.json"
COMPARISON = "comparison.json"
REPORT = "report.html"
PLOT = "lr.png"
ORIGIN = "origin.json"
BASELINE_NOTES = "baselines.json"
BASELINE_TRACES = "baselines.npz"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def clear(self) -> None:
        """Remove an earlier run's files, so that a reused folder never mixes two runs."""
        for name in (RESULT, TRACE, COMPARISON, REPORT, PLOT, BASELINE_NOTES, BASELINE_TRACES):
            (self.path / name).unlink(missing_ok=True)

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def write_origin(self, origin: Origin) -> None:
        write_json(self.path / ORIGIN, asdict(origin))

    def origin(self) -> Origin:
        stored = read_json(self.path / ORIGIN)
        try:
            return Origin(**{field.name: stored[field.name] for field in fields(Origin)})
        except KeyError as error:
            raise InputError(f"Cannot read {self.path / ORIGIN}: it lacks the field {error}.") from error

    def write_result(self, result: Result) -> None:
        write_json(self.path / RESULT, result.to_json())

    def result(self) -> Result:
        """A run that left no result was killed."""
        if not self.has(RESULT):
            return Result("failed", error="The job ended without writing a result.")
        return Result.from_json(read_json(self.path / RESULT))

    def write_trace(self, trace: Trace, steps_per_epoch: int, losses: Floats | None) -> None:
        with replacing(self.path / TRACE) as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["step", "epoch", *map(rate_column, range(len(trace.rates))), "loss"])
            steps = (map(int, trace.steps), map(int, trace.steps // steps_per_epoch))
            rates = (map(float, group) for group in trace.rates)
            loss = repeat("") if losses is None else map(float, losses)
            writer.writerows(zip(*steps, *rates, loss, strict=False))

    def table(self) -> Table:
        """The trace, with the length that was planned: a run that diverged has fewer rows."""
        table = read_table(self.path / TRACE)
        if not self.has(ORIGIN):
            return table
        return replace(table, trace=replace(table.trace, length=self.origin().total_steps))

    def write_baselines(self, baselines: Sequence[Baseline]) -> None:
        arrays: dict[str, Any] = {}
        for index, baseline in enumerate(baselines):
            if baseline.trace is not None:
                arrays[f"rates_{index}"] = baseline.trace.rates
                if not baseline.trace.dense:
                    arrays[f"steps_{index}"] = baseline.trace.steps
        with replacing(self.path / BASELINE_TRACES, binary=True) as file:
            np.savez(file, **arrays)
        notes = [{"skipped": baseline.skipped, "notes": baseline.notes} for baseline in baselines]
        write_json(self.path / BASELINE_NOTES, {"baselines": notes})
        comparisons = [{"name": baseline.name, **baseline.comparison.to_json()} for baseline in baselines]
        write_json(self.path / COMPARISON, {"baselines": comparisons})

    def baselines(self) -> list[Baseline]:
        """The comparisons and their notes, without the traces."""
        if not self.has(COMPARISON):
            return []
        stored = (read_json(self.path / name)["baselines"] for name in (COMPARISON, BASELINE_NOTES))
        return [
            Baseline(
                entry["name"], None, tuple(more["skipped"]), tuple(more["notes"]), Comparison.from_json(entry)
            )
            for entry, more in zip(*stored, strict=True)
        ]

    def traced_baselines(self) -> list[Baseline]:
        baselines = self.baselines()
        with np.load(self.path / BASELINE_TRACES) as arrays:
            for index, baseline in enumerate(baselines):
                if f"rates_{index}" in arrays:
                    trace = Trace.from_start(arrays[f"rates_{index}"], None)
                    trace = replace(trace, steps=arrays.get(f"steps_{index}", trace.steps))
                    baselines[index] = replace(baseline, trace=trace)
        return baselines


def read_trace(path: Path) -> Trace:
    """The trace of a run folder, or of a CSV file."""
    if path.is_file():
        return (RunFolder(path.parent).table() if path.name == TRACE else read_table(path)).trace
    if not RunFolder(path).has(TRACE):
        raise InputError(f"{path} holds no {TRACE}. Name the folder of a run, or of one job in a sweep.")
    return RunFolder(path).table().trace
