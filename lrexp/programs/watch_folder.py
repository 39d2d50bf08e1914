"""Reads and writes the folder of `lrexp watch`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lrexp import formats
from lrexp.analysis.check import Check, check
from lrexp.analysis.expectations import Expected
from lrexp.errors import InputError, WriteError
from lrexp.files import read_json, replacing, strict_json, write_json
from lrexp.programs.running import OUTPUT
from lrexp.programs.traces import WatchedTrace
from lrexp.readers.logs.watch import TABLE, WATCH, with_printed_metrics
from lrexp.readers.sources import load
from lrexp.readers.table import read_table
from lrexp.store.commands import shown_path
from lrexp.store.previous import keep_previous
from lrexp.store.records import Result
from lrexp.store.run_folder import ORIGIN, REPORT, RESULT, TRACE, RunFolder
from lrexp.store.sweep_folder import is_sweep
from lrexp.trace import RateLog, Trace, rate_column

CHECK = "check.json"
PREVIEW = "preview.csv"
ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class TraceSpec:
    """What `watch.json` says of one trace."""

    file: str
    # The optimizer's number in its process, its class, its schedulers' classes and its number of weights
    number: int
    optimizer: str
    schedulers: Sequence[str] = field(hash=False)
    weights: int
    # The updates that the run is to have, if that is known, and whether it has come to its end
    length: int | None
    ended: bool
    resumed_at: Sequence[int] = field(hash=False)
    # The findings that the rates alone do not show, each as its rule, step and message
    observed: Sequence[tuple[str, int | None, str]] = field(hash=False)
    # The steps at which a new optimizer or scheduler began a phase
    phases: Sequence[int] = field(default=(), hash=False)


@dataclass(frozen=True)
class WatchSpec:
    """`watch.json`."""

    # With its secrets masked. Empty for `lrexp.watch`.
    command: Sequence[str]
    # The words of `--expect`, and the rules of `--ignore`
    expect: Sequence[str]
    ignore: Sequence[str]
    traces: Sequence[TraceSpec]
    # The lines at the top of the page
    summary: Sequence[str] = field(default_factory=list)


def numbered(name: str, index: int) -> str:
    """`trace.csv`, `trace-1.csv` and so on."""
    return name.replace(".", f"-{index}.") if index else name


class WatchFolder:
    """The folder. Its traces grow while the program runs, so that they survive a kill of lrexp."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # By file: whose updates it holds, with how many groups, and up to which step
        self._written: dict[str, tuple[WatchedTrace, int, int]] = {}

    def files(self) -> list[Path]:
        """Those that a watch writes, and those of a run of `lrexp run`."""
        own = (WATCH, CHECK, OUTPUT, RESULT, REPORT)
        found = {each for each in self.path.iterdir() if each.name in own or TABLE.fullmatch(each.name)}
        # Without an origin, a `checkpoint.pt` is the program's own.
        return sorted(found.union(RunFolder(self.path).files() if (self.path / ORIGIN).is_file() else ()))

    def require_usable(self) -> None:
        """Refuses a folder whose files could not be kept."""
        names = {each.name for each in self.files()} - {OUTPUT}
        if is_sweep(self.path):
            raise InputError(f"{shown_path(self.path)} holds a sweep. Name another folder with --out.")
        if names and names.isdisjoint((TRACE, RESULT, REPORT, WATCH, ORIGIN)):
            raise InputError(
                f"--out {shown_path(self.path)} would write over {min(names)}. Name another folder."
            )

    def keep_earlier_run(self) -> bool:
        """Copies an earlier run to `.previous`. False if there is none."""
        return keep_previous(self.path, self.files())

    def holds_a_run(self) -> bool:
        return any(file.name != OUTPUT for file in self.files())

    def clear(self, keep_traces: bool, keep_output: bool) -> None:
        """Removes the files of an earlier launch."""
        for file in self.files():
            is_trace = file.name == WATCH or file.name.startswith("trace")
            if not (keep_output if file.name == OUTPUT else keep_traces and is_trace):
                file.unlink()

    def spec(self) -> WatchSpec:
        return read_json(
            self.path / WATCH,
            formats.WATCH,
            lambda stored: WatchSpec(
                **{**stored, "traces": [TraceSpec(**each) for each in stored["traces"]]}
            ),
        )

    def write_spec(self, spec: WatchSpec) -> None:
        write_json(self.path / WATCH, formats.WATCH, asdict(spec))

    def trace(self, name: str) -> Trace:
        return read_table(self.path / name).trace

    def write_trace(self, name: str, watched: WatchedTrace) -> None:
        """Appends the new updates, or writes the file anew if it held another optimizer or fewer groups."""
        held, groups, step = self._written.pop(name, (None, 0, 0))
        if held is not watched or groups != watched.groups:
            self.write_table(name, watched.trace())
        elif step < watched.done:
            try:
                with (self.path / name).open("a", encoding="utf-8", newline="") as file:
                    file.writelines(_rows(watched.since(step)))
            except OSError as error:
                raise WriteError(error.errno, error.strerror, str(self.path / name)) from error
        self._written[name] = watched, watched.groups, watched.done

    def write_table(self, name: str, trace: Trace) -> None:
        with replacing(self.path / name) as file:
            file.write(",".join(["step", "epoch", *map(rate_column, range(len(trace.rates))), "loss"]) + "\n")
            file.writelines(_rows(trace))

    def write_check(self, found: Check) -> None:
        with replacing(self.path / CHECK) as file:
            file.write(strict_json(found.to_json()) + "\n")

    def with_metrics(self, log: RateLog) -> RateLog:
        return with_printed_metrics(log, self.path)

    def write_page(self, found: Check, preview: Trace | None) -> Path:
        from lrexp.report.check_page import write_check_page

        name, summary = str(shown_path(self.path)), self.spec().summary
        return write_check_page(self.path / REPORT, name, found, preview=preview, summary=summary)

    def rewrite_page(self) -> Path:
        """Makes the page from the other files, as after a kill of lrexp."""
        spec, log = self.spec(), load(self.path / TRACE, with_metrics=True)
        found = check(log, Expected.parse(spec.expect), spec.ignore, partial=not log.stated.ended)
        return self.write_page(found, self.trace(PREVIEW) if (self.path / PREVIEW).is_file() else None)

    def write_result(self, result: Result, exit_status: int | None) -> None:
        write_json(self.path / RESULT, formats.RESULT, {**result.to_json(), "exit_status": exit_status})


def _rows(trace: Trace) -> Iterator[str]:
    """The lines of a run's `trace.csv`. An optimizer knows neither the epoch nor the loss."""
    row = "%d,," + "%r," * len(trace.rates) + "\n"
    for start in range(0, len(trace.steps), ROWS_AT_ONCE):
        cells = (column[start : start + ROWS_AT_ONCE].tolist() for column in (trace.steps, *trace.rates))
        yield "".join(map(row.__mod__, zip(*cells, strict=True)))
