"""Reads and writes the files in a run's folder."""

import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from lrexp import formats
from lrexp.analysis.compare import Comparison
from lrexp.errors import InputError
from lrexp.files import read_json, replacing, write_json
from lrexp.readers.table import Table, read_table
from lrexp.store.records import Baseline, JobSpec, Notes, Result
from lrexp.trace import Floats, Steps, Trace, rate_column

TRACE = "trace.csv"
RESULT = "result.json"
COMPARISON = "comparison.json"
REPORT = "report.html"
PLOT = "lr.png"
ORIGIN = "origin.json"
BASELINE_NOTES = "baselines.json"
BASELINE_TRACES = "baselines.npz"
NOTES = "notes.json"
PROGRAM = "program.json"
CHECKPOINT = "checkpoint.pt"
STABLE = "stable.pt"
# The result is last, because a folder that has one is taken for finished.
OUTPUTS = (
    TRACE,
    COMPARISON,
    REPORT,
    PLOT,
    BASELINE_NOTES,
    BASELINE_TRACES,
    NOTES,
    PROGRAM,
    CHECKPOINT,
    STABLE,
    RESULT,
)

EVENTS = "events.out.tfevents.*"
# Tells our event files from those that a task or another program writes
EVENTS_SUFFIX = ".lrexp"

ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class RunFolder:
    """The folder of a single run, or of one job of a sweep."""

    path: Path

    def outputs(self) -> list[str]:
        """The names of the files that a run has written here, the result last."""
        return [*sorted(file.name for file in self.path.glob(EVENTS)), *filter(self.has, OUTPUTS)]

    def files(self, with_record: bool = True) -> list[Path]:
        """The outputs, the job's spec, and Hydra's record of the config."""
        record = self.path.glob(".hydra/*") if with_record else ()
        return list(
            filter(Path.is_file, [*(self.path / name for name in (ORIGIN, *self.outputs())), *record])
        )

    def writer(self) -> tuple[str, int | None] | None:
        """The launch id and the number of the job that last wrote here, if that can be read."""
        with suppress(InputError):
            spec = self.spec()
            return spec.launch, spec.job
        return None

    def belongs_to(self, spec: JobSpec) -> bool:
        """True if this job of this launch has started here before."""
        return self.writer() == (spec.launch, spec.job)

    def clear(self, keep: Collection[str] = ()) -> None:
        """Removes an earlier run's files, so that a reused folder never mixes two runs."""
        for name in reversed(self.outputs()):
            if name not in keep and (name in OUTPUTS or name.endswith(EVENTS_SUFFIX)):
                (self.path / name).unlink(missing_ok=True)

    def copy_from(self, other: "RunFolder", names: Sequence[str]) -> None:
        for name in filter(other.has, names):
            with (other.path / name).open("rb") as source, replacing(self.path / name, binary=True) as file:
                shutil.copyfileobj(source, file)

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def write_spec(self, spec: JobSpec) -> None:
        write_json(self.path / ORIGIN, formats.JOB_SPEC, asdict(spec))

    def spec(self) -> JobSpec:
        return read_json(self.path / ORIGIN, formats.JOB_SPEC, JobSpec.from_stored)

    def write_notes(self, notes: Notes) -> None:
        write_json(self.path / NOTES, formats.NOTES, asdict(notes))

    def notes(self) -> Notes:
        if not self.has(NOTES):
            return Notes()
        return read_json(self.path / NOTES, formats.NOTES, lambda stored: Notes(**stored))

    def write_result(self, result: Result) -> None:
        write_json(self.path / RESULT, formats.RESULT, result.to_json())

    def result(self) -> Result:
        """The run's result. One that left none was killed, and counts as failed."""
        if not self.has(RESULT):
            return Result("failed", error="The job ended without writing a result.")
        return read_json(self.path / RESULT, formats.RESULT, Result.from_json)

    def write_trace(self, trace: Trace, epochs: Steps, losses: Floats | None) -> None:
        header = ["step", "epoch", *map(rate_column, range(len(trace.rates))), "loss"]
        columns = [trace.steps, epochs, *trace.rates, *([] if losses is None else [losses])]
        row = ",".join(["%r"] * len(columns)) + (",\n" if losses is None else "\n")
        with replacing(self.path / TRACE) as file:
            file.write(",".join(header) + "\n")
            for start in range(0, len(epochs), ROWS_AT_ONCE):
                cells = (column[start : start + ROWS_AT_ONCE].tolist() for column in columns)
                file.writelines(map(row.__mod__, zip(*cells, strict=True)))

    def table(self) -> Table:
        """The trace, with the length that was planned: a run that diverged has fewer rows."""
        table = read_table(self.path / TRACE)
        if not self.has(ORIGIN):
            return table
        return replace(table, trace=replace(table.trace, length=self.spec().total_steps))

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
        write_json(self.path / BASELINE_NOTES, formats.BASELINE_NOTES, {"baselines": notes})
        comparisons = [{"name": baseline.name, **baseline.comparison.to_json()} for baseline in baselines]
        write_json(self.path / COMPARISON, formats.COMPARISON, {"baselines": comparisons})

    def baselines(self) -> list[Baseline]:
        """The comparisons and their notes, without the traces."""
        if not self.has(COMPARISON):
            return []
        comparisons = read_json(self.path / COMPARISON, formats.COMPARISON, itemgetter("baselines"))
        notes = read_json(self.path / BASELINE_NOTES, formats.BASELINE_NOTES, itemgetter("baselines"))
        return [
            Baseline(
                entry["name"], None, tuple(more["skipped"]), tuple(more["notes"]), Comparison.from_json(entry)
            )
            for entry, more in zip(comparisons, notes, strict=True)
        ]

    def traced_baselines(self) -> list[Baseline]:
        """The comparisons and their notes, with the baselines' traces."""
        baselines = self.baselines()
        try:
            with (self.path / BASELINE_TRACES).open("rb") as file:
                arrays = dict(np.load(file))
        except (OSError, EOFError, ValueError, BadZipFile) as error:
            raise InputError(
                f"Cannot read {self.path / BASELINE_TRACES}: it is missing or damaged."
            ) from error
        for index, baseline in enumerate(baselines):
            if f"rates_{index}" in arrays:
                trace = Trace.from_start(arrays[f"rates_{index}"], None)
                trace = replace(trace, steps=arrays.get(f"steps_{index}", trace.steps))
                baselines[index] = replace(baseline, trace=trace)
        return baselines
