"""Follows what the probes write: keeps the folder current, and has each trace judged."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from lrexp.analysis.check import Check
from lrexp.analysis.rules import Finding
from lrexp.errors import InputError
from lrexp.programs import wording
from lrexp.programs.judge import Judge
from lrexp.programs.options import Options
from lrexp.programs.printer import Printer
from lrexp.programs.recording import LookAhead, OptimizerRates, Recording
from lrexp.programs.traces import WatchedTrace
from lrexp.programs.watch_folder import PREVIEW, TraceSpec, WatchFolder, WatchSpec, numbered
from lrexp.readers.logs.watch import WATCH
from lrexp.store.commands import shown_path
from lrexp.store.previous import PREVIOUS
from lrexp.store.records import Result, Status
from lrexp.store.run_folder import RESULT, TRACE, RunFolder
from lrexp.sweeps.logged.metrics import final_scores, has_diverged
from lrexp.trace import Trace

# A program may have an optimizer for each layer, or for each batch.
MAX_TRACES = 16
# How long a finished run waits for a look ahead that is still being computed
LOOK_AHEAD_SECONDS = 2.0


@dataclass(frozen=True)
class WatchOutcome:
    """How the program ended."""

    status: Status
    seconds: float
    exit_status: int | None = None
    # As the end of a sentence about the program, such as "exited with status 3"
    how: str = "ended"


class Watcher:
    """Turns the probes' files into those of a folder, which the caller locks, and into lines for the user."""

    def __init__(
        self, probe_folder: Path, command: Sequence[str], options: Options, printer: Printer
    ) -> None:
        self.probe_folder, self.folder = probe_folder, WatchFolder(probe_folder.parent)
        self._command, self._options, self._printer = command, options, printer
        self.recording = Recording(self.probe_folder)
        # Is called once an earlier run in the folder has been continued or set aside
        self.on_folder_taken: Callable[[], None] = lambda: None
        self._judges: list[Judge] = []
        self._known: set[OptimizerRates] = set()
        # The traces of the launch before, which optimizers from a checkpoint continue
        self._earlier: dict[TraceSpec, Trace] = {}
        self._spec: WatchSpec | None = None
        self._previews: dict[int, LookAhead] = {}
        self._writable = True

    @property
    def judges(self) -> list[Judge]:
        """That of the optimizer with the most weights first, and then the others as they began."""
        main = max(self._judges, key=lambda each: each.watched.optimizer.size, default=None)
        return sorted(self._judges, key=lambda each: each is not main)[:MAX_TRACES]

    @property
    def should_stop(self) -> bool:
        """True once `--stop` or `--preview` has its answer."""
        previewed = any(process.previewed for process in self.recording.leaders)
        faults = any(each.faults for each in self._judges)
        return (self._options.stop and faults) or (self._options.preview and previewed)

    def poll(self) -> None:
        """Takes in the new updates, and says what they show."""
        self._read()
        for judge in (judges := self.judges):
            judge.check_updates(len(judges))
        self._write_traces(False, [each.observed(exited=False) for each in judges])

    def _read(self) -> None:
        self.recording.read()
        self.recording.compare_ranks()
        for failure in self.recording.failures:
            self._printer.say_once(f"The trace ends here, and the program goes on. {failure}")
        for optimizer in self.recording.optimizers:
            if optimizer not in self._known:
                self._known.add(optimizer)
                self._follow(optimizer)
        for index, judge in enumerate(self.judges):
            judge.index = index
            judge.check_look_ahead()

    def _follow(self, optimizer: OptimizerRates) -> None:
        """Starts a trace, or continues that of an earlier process or launch."""
        if len(self._known) == 1:
            self._take_folder(optimizer)
        for judge in reversed(self._judges):
            old = judge.watched
            same = (old.optimizer.number, old.optimizer.weights) == (optimizer.number, optimizer.weights)
            if same and old.first < optimizer.start:
                judge.watched = WatchedTrace.continuing(optimizer, old.trace(), old.resumed_at, old.phases)
                return
        watched = WatchedTrace(optimizer)
        if spec := self._earlier_spec(optimizer):
            watched = WatchedTrace.continuing(
                optimizer, self._earlier.pop(spec), spec.resumed_at, spec.phases
            )
        self._judges.append(Judge(watched, self.recording, self._options, self._printer))
        if len(self._judges) > MAX_TRACES:
            self._printer.say_once(f"The program has over {MAX_TRACES} optimizers. The others are left out.")

    def _earlier_spec(self, optimizer: OptimizerRates) -> TraceSpec | None:
        """Of the trace in the launch before whose checkpoint the optimizer has: one of as many weights."""
        alike = [
            spec
            for spec, trace in self._earlier.items()
            if spec.weights == optimizer.weights and trace.steps[0] < optimizer.start
        ]
        return min(alike, key=lambda spec: spec.number != optimizer.number, default=None)

    def _take_folder(self, first: OptimizerRates) -> None:
        """Continues the folder's run if the first optimizer has its checkpoint, and else sets it aside."""
        finished = False
        if first.start and (self.folder.path / WATCH).is_file():
            try:
                self._earlier = {each: self.folder.trace(each.file) for each in self.folder.spec().traces}
                finished = RunFolder(self.folder.path).result().status == "done"
            except InputError as error:
                self._printer.say(f"The earlier run cannot be read. {error}")
        spec = self._earlier_spec(first)
        continued = spec is not None
        # To go back into a run that had come to its end is to give up that end.
        rewound = spec is not None and finished and self._earlier[spec].steps[-1] >= first.start
        if continued:
            self._printer.say(
                f"The program starts from a checkpoint, so its trace goes on at step {first.start:,}."
            )
        else:
            self._earlier = {}
        with self._writing():
            copied = (rewound or not continued) and self.folder.keep_earlier_run()
            if copied:
                copy = shown_path(self.folder.path / PREVIOUS)
                self._printer.say(f"The folder holds an earlier run. A copy of it is now in {copy}.")
            self.folder.clear(keep_traces=continued, keep_output=continued or not copied)
            self.on_folder_taken()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """After a failure, as on a full disk, findings are still printed."""
        try:
            yield
        except OSError as error:
            self._writable = False
            self._printer.say_once(f"{error} The folder stays incomplete.")

    def _write_traces(
        self, exited: bool, observed: Sequence[Sequence[Finding]], summary: Sequence[str] = ()
    ) -> None:
        if not self._writable or not self._judges:
            return
        with self._writing():
            specs = []
            for judge, findings in zip(self.judges, observed, strict=True):
                watched, optimizer, name = (
                    judge.watched,
                    judge.watched.optimizer,
                    numbered(TRACE, judge.index),
                )
                self.folder.write_trace(name, watched)
                if (
                    judge.ahead
                    and self._previews.get(judge.index) is not judge.ahead
                    and (ahead := watched.preview())
                ):
                    self.folder.write_table(numbered(PREVIEW, judge.index), ahead)
                    self._previews[judge.index] = judge.ahead
                ended = judge.has_ended(exited)
                whose = optimizer.number, optimizer.kind, optimizer.schedulers, optimizer.weights
                state = judge.length(ended), ended, watched.resumed_at, list(map(astuple, findings))
                specs.append(TraceSpec(name, *whose, *state, watched.phases))
            spec = WatchSpec(self._command, self._options.expect, self._options.ignore, specs, summary)
            if spec != self._spec:
                self.folder.write_spec(spec)
                self._spec = spec

    def finish(self, outcome: WatchOutcome, write: bool = True) -> Check | None:
        """Judges the whole run, and completes the folder. Returns None if there was no update."""
        deadline = time.monotonic() + LOOK_AHEAD_SECONDS * (outcome.status == "done")
        self._read()
        while any(each.looking_ahead for each in self.recording.optimizers) and time.monotonic() < deadline:
            time.sleep(0.05)
            self._read()
        shutil.rmtree(self.probe_folder, ignore_errors=True)
        if not self._judges:
            if write and not self.folder.holds_a_run():
                with self._writing():
                    self.folder.write_result(
                        Result("failed", error=wording.no_update(outcome.how)), outcome.exit_status
                    )
            return None
        exited = outcome.status == "done" and not self.recording.failures
        main, *others = self.judges
        observed = [each.observed(exited) for each in self.judges]
        main.report((own := main.check_at_end(exited, observed[0])).findings)
        for judge in others:
            findings = judge.check_at_end(exited, observed[judge.index]).findings
            judge.report(findings)
            observed[0] += [
                replace(x, message=judge.prefix + x.message) for x in findings if x.severity != "note"
            ]
        if (
            outcome.status == "stopped" and self._options.stop
        ):  # What has ended the run is among its findings.
            observed[0] += [
                x for x in main.faults if all(x.rule != y.rule for y in (*own.findings, *observed[0]))
            ]
        found = main.check_at_end(exited, observed[0]) if others or self._options.stop else own
        if write:
            self._write_results(outcome, exited, observed, found)
        return found

    def _write_results(
        self, outcome: WatchOutcome, exited: bool, observed: list[list[Finding]], found: Check
    ) -> None:
        main = self.judges[0]
        log = self.folder.with_metrics(found.log)
        status = "diverged" if outcome.status == "done" and has_diverged(log) else outcome.status
        error = f"The program {outcome.how}." if status == "failed" else None
        result = Result(status, main.watched.done, final_scores(log), seconds=outcome.seconds, error=error)
        self._write_traces(
            exited, observed, wording.summary(self._command, outcome.how, result, main.watched, main.foreseen)
        )
        if self._writable:
            with self._writing():
                # Under --preview, the few updates that were made have no shape to speak of.
                previewed = self._options.preview and not exited and main.foreseen
                self.folder.write_check(replace(previewed, findings=found.findings) if previewed else found)
                if (self.folder.path / RESULT).exists():
                    self._printer.say(f"The program has written a {RESULT} of its own, so lrexp writes none.")
                else:
                    self.folder.write_result(result, outcome.exit_status)
                self.folder.write_page(replace(found, log=log), main.watched.preview())
