"""A job that runs the user's own program, as it is or with its rates set by the probe."""

import json
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from lrexp.curves.durations import RunLength
from lrexp.errors import InputError, WriteError
from lrexp.execution import terminal
from lrexp.execution.job import Job
from lrexp.execution.plan import TO_REUSE, Facts, alike
from lrexp.execution.slots import Slot, can_fork, make_slots, visible_gpus
from lrexp.programs.outcome import Outcome, judge_run
from lrexp.programs.placeholders import filled, placeholders
from lrexp.programs.rates import Driven, Scaled
from lrexp.programs.running import OUTPUT, run_program
from lrexp.programs.saved_weights import SavedWeights
from lrexp.programs.scores import read_scores, shows_divergence
from lrexp.programs.signals import SPREAD_SECONDS
from lrexp.programs.sources import Sources, are_unchanged, digests_now
from lrexp.report.wording import outcome as describe
from lrexp.store.commands import key_of, shown_path
from lrexp.store.program_record import ProgramRecord, Reference
from lrexp.store.records import Baseline, JobSpec, Notes
from lrexp.store.run_folder import COMPARISON, PROGRAM, TRACE, RunFolder
from lrexp.store.source_changes import SourceChanges
from lrexp.training.interrupts import deferred_signals

if TYPE_CHECKING:
    from lrexp.config.program import ProgramConfig

# In a job's folder: what `{dir}` stands for, a single run's job of the program as it is, and the run at a low
# rate that shows the length and the peak of a program that diverges as it is
DIR, CURRENT, LOW_RATE = "out", "current", "low-rate"
LOW_FACTOR = 1e-3
IS_PROGRAM = "it is a program"

Stopping = Callable[[], bool]


@dataclass(eq=False)
class ProgramJob(Job):
    """A job that runs the command after `--`.

    The first job runs the program unchanged, and records its length and its peak as a `Reference`. Later jobs
    use that to scale the program's rates, or to replace them with a schedule's.
    """

    config: "ProgramConfig"
    # With its secrets, so it is never stored
    command: list[str] = field(default_factory=list)
    # Of the placeholders, other than `{dir}` and `{lr}`
    values: Mapping[str, str] = field(default_factory=dict)
    # None for the first job of its variant
    reference: Reference | None = None
    # The single run that it resumes
    resumed: RunFolder | None = None

    @property
    def sets_own_rate(self) -> bool:
        return "lr" in placeholders(self.command)

    @property
    def variant(self) -> str:
        """Equal for jobs that share a first job. A placeholder's value may change the length or the peak."""
        return json.dumps({} if self.sets_own_rate else self._own_values, sort_keys=True)

    @property
    def _own_values(self) -> dict[str, str]:
        return {name: value for name, value in self.values.items() if name not in ("seed", "lr")}

    def first_facts(self, facts: Facts) -> Facts:
        return replace(facts, not_stackable=IS_PROGRAM, not_shareable=IS_PROGRAM)

    def finished_run(self) -> RunFolder | None:
        old = super().finished_run()
        if old is None or self.resumed_sweep is None:
            return None
        return old if self._is_fresh(old, self.resumed_sweep.source_changes(old)) else None

    def _is_fresh(self, old: RunFolder, changes: SourceChanges) -> bool:
        """True if the program has not changed since the job in `old` ran. `changes` are those of its launch.

        Either its files are the same, or running it as it is gave the same outcome then and now.
        """
        with suppress(InputError):
            record = ProgramRecord.read(old)
            if record.reference is None:
                return False
            unchecked = None
            if self.reference and self.reference.vouches_for(record.reference, self._own_values):
                unchecked = changes.beyond_first_job(record)
            return are_unchanged(changes.inputs(record) if unchecked is None else unchecked, self.cwd)
        return False

    @cached_property
    def _changes_of_resumed_run(self) -> SourceChanges:
        return SourceChanges.read(
            [RunFolder(self.resumed.path / CURRENT), self.resumed] if self.resumed else []
        )

    def slots(self) -> list[Slot]:
        keys = self.config.run_config()
        if "dir" not in placeholders(self.command) or not can_fork():
            return [Slot()]
        return make_slots(keys.parallel, keys.gpus_per_job, self._gpus())

    def _gpus(self) -> list[str]:
        return [] if self.config.run_config().device == "cpu" else visible_gpus()

    def _environment(self, slot: Slot) -> dict[str, str]:
        """The variables of its slot. A job that runs alone gets the same as the others of its sweep."""
        keys = self.config.run_config()
        if slot.worker is not None:
            shares = make_slots(None, keys.gpus_per_job, self._gpus())
            slot = replace(slot, gpus=shares[slot.worker % len(shares)].gpus)
        elif slot.is_only and self.spec.job is not None:
            slot = self.slots()[0]
        if slot.gpus is None and "gpus_per_job" in self.spec.typed:
            slot = replace(slot, gpus=make_slots(2, keys.gpus_per_job, self._gpus())[0].gpus)
        return slot.environment() | ({"CUDA_VISIBLE_DEVICES": ""} if keys.device == "cpu" else {})

    def run(self, slot: Slot, stopping: Stopping) -> None:
        with deferred_signals() as signalled:
            try:
                self._run(self._environment(slot), lambda: signalled() or stopping())
            except BaseException:
                with suppress(WriteError):  # the first error is the one to report
                    self.report()
                raise
            self.report()

    def _run(self, env: Mapping[str, str], stopping: Stopping) -> None:
        if self.spec.job is None:
            self.folder.clear()
            self.folder.write_spec(self.spec)
            if self._reuses_resumed_run():
                return
            if not (self.sets_own_rate or (self.config.is_own and self.config.lr is None)):
                self._run_current(env, stopping)
                if self.reference is None:
                    return
        if self.reference is None or self.sets_own_rate:
            outcome = self._run_first(self.folder, self.spec, env, stopping)
        else:
            outcome = self._run_with_rates(self.reference, env, stopping)
        if outcome.result.error:
            raise ChildProcessError(outcome.result.error)

    def _run_current(self, env: Mapping[str, str], stopping: Stopping) -> None:
        """Gives a single run its reference, from a job of the program as it is in a folder of its own."""
        folder = RunFolder(self.folder.path / CURRENT)
        _set_aside(folder.path)
        old = self._resumed_reference()
        if old is not None:
            shutil.copytree(
                old.path, folder.path, ignore=shutil.ignore_patterns(DIR + "*", CURRENT + "*", ".*")
            )
        else:
            terminal.note("First, the program runs as it is, to show its length and its peak.")
            folder.path.mkdir()
            kept = [
                each
                for each in self.spec.overrides
                if key_of(each).partition(".")[0] not in ("schedule", "lr")
            ]
            choices, config = {**self.spec.choices, "schedule": "own"}, {**self.spec.config, "schedule": {}}
            spec = replace(self.spec, overrides=kept, choices=choices, config=config)
            result = self._run_first(folder, spec, env, stopping).result
            if result.status in ("stopped", "failed"):
                self.folder.write_result(replace(result, steps=0, metrics={}))
            if result.error:
                raise ChildProcessError(result.error)
            if result.status == "stopped":
                return
        self.reference = ProgramRecord.read(folder).reference
        terminal.note(f"As it is: {describe(folder.result(), folder.spec())}")
        if self.reference is None and not stopping():
            raise ChildProcessError(self.no_reference(folder))

    def _resumed_reference(self) -> RunFolder | None:
        """The resumed run's job of the program as it is, if that had the same placeholders and files."""
        for old in (self.resumed, RunFolder(self.resumed.path / CURRENT)) if self.resumed else ():
            if self._is_fresh(old, self._changes_of_resumed_run) and old.spec().current:
                same = (old.spec().value(name) == self.spec.value(name) for name in self.values)
                return old if all(same) else None
        return None

    def _reuses_resumed_run(self) -> bool:
        old = self.resumed
        if old is None or not self._is_fresh(old, self._changes_of_resumed_run):
            return False
        if old.result().status not in ("done", "diverged"):
            return False
        if alike(old.spec().leaves(), TO_REUSE) != alike(self.spec.leaves(), TO_REUSE):
            return False
        self.copy_results(old)
        if (old.path / CURRENT).is_dir():
            _link(self.folder.path / CURRENT, old.path / CURRENT)
        terminal.note("Finished already.")
        return True

    @staticmethod
    def no_reference(folder: RunFolder) -> str:
        """The message for a first job from which no other can take its rates."""
        return (
            f"The program diverges as it is, and also at {LOW_FACTOR:g} times its rates, so its length "
            f"and its peak are unknown. See {shown_path(folder.path / OUTPUT)}."
        )

    def _run_first(
        self, folder: RunFolder, spec: JobSpec, env: Mapping[str, str], stopping: Stopping
    ) -> Outcome:
        """Runs the program without setting its rates, and records what the other jobs need to know of it."""
        sources = Sources(filled(self.command, self.values), self.cwd)
        outcome = measured = self._execute(folder, None, sources, env, stopping)
        factor = 1.0
        if outcome.result.status == "diverged" and outcome.was_cut_short and not self.sets_own_rate:
            terminal.note(f"The program diverges as it is. It runs again at {LOW_FACTOR:g} times its rates.")
            low, factor = RunFolder(folder.path / LOW_RATE), LOW_FACTOR
            low.path.mkdir(exist_ok=True)
            measured = self._execute(low, Scaled(factor), sources, env, stopping)
        if self.sets_own_rate:
            reference = self.reference or outcome.reference_of_scores()
            spec = self._with_lr(spec, self.config.run_config().lr)
        else:
            reference = measured.reference(factor)
            peak = reference.peak if reference else outcome.peak
            spec = replace(self._with_lr(spec, peak) if peak else spec, current=True)
            if spec.job is not None and peak:
                kept = [each for each in spec.overrides if key_of(each) != "lr"]
                spec = replace(spec, overrides=[*kept, f"lr={peak}"])
        spec = replace(spec, total_steps=reference.updates if reference and reference.peak else None)
        if reference is not None and reference is not self.reference:
            reference = replace(reference, values=self._own_values)
        self._write(folder, spec, outcome, Notes(lr=spec.value("lr")), sources, reference, [])
        # Only now, so that a mistake in a baseline's name does not cost the run its result
        if folder == self.folder and reference and (trace := outcome.trace) is not None:
            length = RunLength(reference.updates, self.config.run_config().steps_per_epoch)
            baselines = self._baselines(spec.value("lr"), length, with_current=False)
            folder.write_baselines([each.compared_with(trace) for each in baselines])
        return outcome

    def _run_with_rates(self, reference: Reference, env: Mapping[str, str], stopping: Stopping) -> Outcome:
        keys, notes, warnings = self.config.run_config(), Notes(), []
        rates: Scaled | Driven | None = None
        assert reference.peak is not None
        lr = self.config.lr or reference.peak
        length = RunLength(keys.steps or reference.updates, keys.steps_per_epoch)
        if not self.config.is_own:
            curve = self.config.curve(lr, length, reference.updates)
            shares, timing = (
                {int(n): x for n, x in each.items()} for each in (reference.shares, reference.timing)
            )
            rates = Driven(curve.rates, shares, timing)
            notes, warnings = Notes(constructor=curve.constructor), curve.warnings
        elif lr != reference.peak:
            rates = Scaled(lr / reference.peak)
        baselines = self._baselines(lr, length, with_current=self.spec.job is None)
        sources = Sources(filled(self.command, self.values), self.cwd)
        outcome = self._execute(self.folder, rates, sources, env, stopping)
        if (
            isinstance(rates, Driven)
            and outcome.result.status == "done"
            and outcome.result.steps < length.total_steps
        ):
            warnings.append(
                f"The program ended after {outcome.result.steps:,} updates, and the schedule is for "
                f"{length.total_steps:,}."
            )
        for warning in warnings:
            terminal.show_warning(warning, self.spec.job)
        spec = replace(
            self._with_lr(self.spec, lr),
            current=rates is None,
            total_steps=length.total_steps if isinstance(rates, Driven) else reference.updates,
            warnings=warnings,
        )
        self._write(self.folder, spec, outcome, replace(notes, lr=lr), sources, reference, baselines)
        return outcome

    def _baselines(self, lr: float, length: RunLength, with_current: bool) -> list[Baseline]:
        """Those that `baselines` names. With `with_current`, `auto` is the program as it is."""
        names, current = self.config.run_config().baseline_names(), RunFolder(self.folder.path / CURRENT)
        others = [name for name in names if name != "auto"]
        found = self.config.baselines(others, lr, length) if others else []
        if "auto" in names and with_current and current.has(TRACE):
            found.insert(0, Baseline(CURRENT, current.table().trace))
        return found

    def _execute(
        self,
        folder: RunFolder,
        rates: Scaled | Driven | None,
        sources: Sources,
        env: Mapping[str, str],
        stopping: Stopping,
    ) -> Outcome:
        """Runs the command once, with its output and its `{dir}` in the folder."""
        out, keys = folder.path / DIR, self.config.run_config()
        for path in (out, folder.path / OUTPUT):
            _set_aside(path)
        if "dir" in placeholders(self.command):
            out.mkdir()
        command = filled(self.command, {**self.values, "lr": repr(keys.lr), "dir": str(out)})
        stop, diverged, last_lines = threading.Event(), threading.Event(), deque[str](maxlen=20)

        def read_line(line: str) -> None:
            last_lines.append(line)
            if shows_divergence(line):
                diverged.set()
                stop.set()

        def pass_on_stopping() -> None:
            while not stop.wait(0.05):
                if stopping():
                    stop.set()

        started, waiter = time.perf_counter(), threading.Thread(target=pass_on_stopping)
        waiter.start()
        try:
            echo = self.spec.job is None
            ended = run_program(
                command,
                folder.path,
                env=env,
                cwd=self.cwd,
                rates=rates,
                on_line=read_line,
                echo=echo,
                stop=stop,
                sources=list(sources.files),
            )
            # SLURM signals all of a job's processes, and the program may end of that before lrexp ends it.
            if ended.status:
                stop.wait(SPREAD_SECONDS)
            ended = replace(ended, stopped=ended.stopped or stopping())
        finally:
            stop.set()
            waiter.join()
        shared = self.folder.path if self.spec.job is None else self.folder.path.parent
        return judge_run(
            ended,
            read_scores(folder.path / OUTPUT, out, keys.metric),
            seconds=time.perf_counter() - started,
            diverged=diverged.is_set(),
            reference=self.reference,
            sets_own_rate=self.sets_own_rate,
            saved=SavedWeights(shared, self.spec.launch),
            output=shown_path(folder.path / OUTPUT, self.cwd),
            last_line=next((line.strip() for line in reversed(last_lines) if line.strip()), ""),
        )

    def _write(
        self,
        folder: RunFolder,
        spec: JobSpec,
        outcome: Outcome,
        notes: Notes,
        sources: Sources,
        reference: Reference | None,
        baselines: list[Baseline],
    ) -> None:
        record = sources.record(outcome.names, reference, outcome.result.status == "done", outcome.read)
        folder.write_spec(spec)
        if folder == self.folder:
            self.spec = spec
        record.write(folder)
        if (trace := outcome.trace) is not None:
            epochs = trace.steps // (self.config.run_config().steps_per_epoch or len(trace.steps))
            folder.write_trace(trace, epochs, None)
            folder.write_baselines([each.compared_with(trace) for each in baselines])
        folder.write_notes(notes)
        folder.write_result(outcome.result)

    @staticmethod
    def _with_lr(spec: JobSpec, lr: float) -> JobSpec:
        return replace(spec, config={**spec.config, "lr": lr})

    def copy_results(self, finished: RunFolder) -> None:
        """Also links to what the program wrote, and reads the metric from it if that is a new one."""
        if (finished.path / DIR).is_dir():
            _link(self.folder.path / DIR, finished.path / DIR)
        self.folder.copy_from(finished, [OUTPUT, PROGRAM])
        super().copy_results(finished)
        # It stands for a job of the program as that is now.
        record = ProgramRecord.read(finished)
        sources = digests_now(record.sources, self.cwd)
        replace(record, sources=sources, reference=self.reference or record.reference).write(self.folder)
        result, metric = self.folder.result(), self.config.run_config().metric
        if result.metrics.get(metric) is None:
            scores = read_scores(self.folder.path / OUTPUT, finished.path / DIR, metric).values
            self.folder.write_result(replace(result, metrics={**result.metrics, **scores}))

    def report(self) -> None:
        super().report()
        folder = self.folder
        if self.spec.job is None and folder.has(PROGRAM) and not folder.has(COMPARISON):
            print(describe(folder.result(), self.spec))


def _set_aside(path: Path) -> None:
    """Renames what an earlier start has left at the path, as `out` to `out-1`."""
    if path.is_symlink() or path.exists():
        numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(1))
        path.rename(next(each for each in numbered if not each.is_symlink() and not each.exists()))


def _link(path: Path, target: Path) -> None:
    _set_aside(path)
    with suppress(OSError):  # Windows allows links only to some users.
        path.symlink_to(target.resolve(), target_is_directory=True)
