"""Checks one watched trace and its look ahead, and prints each fault once."""

import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace

from lrexp.analysis.check import Check, check
from lrexp.analysis.expectations import Expected
from lrexp.analysis.rules import Finding
from lrexp.programs import wording
from lrexp.programs.options import Options
from lrexp.programs.printer import Printer
from lrexp.programs.recording import LookAhead, Recording
from lrexp.programs.traces import WatchedTrace
from lrexp.programs.watch_folder import numbered
from lrexp.readers.logs.watch import SOURCE
from lrexp.report import check_wording
from lrexp.report.terminal_plot import terminal_plot
from lrexp.store.run_folder import TRACE
from lrexp.trace import RateLog, Trace

# Between two checks of a trace lie at least so many seconds, and so many times what the last one took.
CHECK_SECONDS, CHECK_PAUSE = 0.1, 50
# The updates at the end of a long trace that are checked more often than the whole
RECENT = 10_000
# While the program runs, a longer trace is checked at evenly spaced updates.
MAX_POINTS = 500_000


class Pacer:
    """Spaces checks by what they cost, so that they take a small share of a core."""

    def __init__(self) -> None:
        self.updates, self._next = 0, 0.0

    def is_due(self, updates: int) -> bool:
        return updates != self.updates and time.monotonic() >= self._next

    @contextmanager
    def timing(self, updates: int, rivals: int) -> Iterator[None]:
        started = time.thread_time()
        yield
        pause = max(CHECK_SECONDS, (time.thread_time() - started) * CHECK_PAUSE * rivals)
        self.updates, self._next = updates, time.monotonic() + pause


class Judge:
    """What has been found and said of one trace."""

    def __init__(
        self, watched: WatchedTrace, recording: Recording, options: Options, printer: Printer
    ) -> None:
        self.watched = watched
        self._recording, self._options, self._printer = recording, options, printer
        # The trace's place among those of the program. `--expect` and `--steps` are about the first.
        self.index = 0
        # The last look ahead, and the check of its curve
        self.ahead: LookAhead | None = None
        self.foreseen: Check | None = None
        # The warnings and errors that have been printed
        self.faults: list[Finding] = []
        self._said: set[str] = set()
        self._whole, self._recent = Pacer(), Pacer()
        # The rules that the recent updates broke when they were last looked at
        self._suspected: set[str] = set()

    @property
    def prefix(self) -> str:
        """What a line about this trace begins with."""
        return f"{numbered(TRACE, self.index)} ({self.watched.optimizer.kind}): " if self.index else ""

    def length(self, ended: bool) -> int | None:
        """The updates that the run is to have."""
        optimizer = self.watched.optimizer
        stated = (None if self.index else self._options.steps) or optimizer.length
        if stated is not None:
            return max(stated - len(optimizer.skips), self.watched.done)
        return self.watched.done if ended else None

    def has_ended(self, exited: bool) -> bool:
        """True if the program has `exited` in order, and not at a checkpoint from which it may be resumed."""
        optimizer, length = self.watched.optimizer, self.length(ended=False)
        may_go_on = not self._options.expect if length is None else self.watched.done < length
        return exited and not (may_go_on and optimizer.saved_at == optimizer.rates.count)

    def observed(self, exited: bool) -> list[Finding]:
        """The findings that the rates so far do not show: the probe's, and those of the look ahead."""
        found, difference = wording.observed(self.watched.optimizer, exited), self._recording.difference
        if self.index or self._options.expected.warmup is None:
            found += wording.divided_warmup(self.watched.optimizer)
        if difference is not None and difference.optimizer is self.watched.optimizer:
            found.append(wording.ranks_differ(difference))
        if self.foreseen is not None and self.watched.departed_at is None and not self.has_ended(exited):
            ahead = (*self.foreseen.findings, *self.foreseen.ignored)
            found += [each for each in ahead if each.severity != "note"]
        return found

    def check_look_ahead(self) -> None:
        """Shows and checks a new look ahead, or says why there is none."""
        watched, optimizer = self.watched, self.watched.optimizer
        watched.compare_with_look_ahead()
        if optimizer.look_ahead is not self.ahead:
            self.ahead, self.foreseen, preview = optimizer.look_ahead, None, watched.preview()
            if self.ahead is not None and preview is not None:
                self._show(self.ahead, preview)
        if self.ahead is None and not optimizer.unstepped:
            if optimizer.no_look_ahead and (self.index == 0 or self._options.preview):
                self._printer.say_once(self.prefix + wording.no_look_ahead(optimizer.no_look_ahead))
            elif optimizer.awaiting_pace and self._options.preview:
                self._printer.say_once(self.prefix + wording.AWAITING_PACE)
        if watched.departed_at is not None:
            self._printer.say_once(self.prefix + wording.DEPARTED.format(step=watched.departed_at))

    def _show(self, ahead: LookAhead, preview: Trace) -> None:
        cut_short = ahead.error is not None
        log = self._log(preview, not cut_short, wording.scheduler_error(ahead))
        found = self.foreseen = self._check(log, partial=cut_short)
        typed = (self.watched.optimizer.by_process or {}).get("typed")
        hurried = None if typed or found.fit is None else wording.hurried(ahead, found.fit.warmup)
        columns = max(min(shutil.get_terminal_size().columns - 16, 60), 20)
        braille = "utf" in (getattr(sys.stderr, "encoding", None) or "utf-8").lower()
        self._printer.say(
            self.prefix + wording.look_ahead(ahead, found),
            " ".join(filter(None, [wording.paces(ahead), hurried])),
            terminal_plot(preview.steps, found.log.trace.rates[0], columns, braille),
        )
        if self.watched.departed_at is None:
            self.report(found.findings, foreseen_from=ahead.start)

    def check_updates(self, rivals: int) -> None:
        """Checks the run so far, if that is due. `rivals` traces share the time for it."""
        watched = self.watched
        self.report(self.observed(exited=False))
        if watched.follows_look_ahead and self._whole.updates:  # Once, for the length that a Trainer states
            return
        suspected = self._new_in_recent_updates(rivals) if watched.optimizer.rates.count > 2 * RECENT else {}
        if suspected or self._whole.is_due(watched.done):
            with self._whole.timing(watched.done, rivals):
                trace = replace(watched.trace(MAX_POINTS), length=self.length(ended=False))
                findings = self._check(self._log(trace, False, ()), partial=True).findings
                self.report([suspected.get(each.rule, each) for each in findings])

    def _new_in_recent_updates(self, rivals: int) -> dict[str, Finding]:
        """The new faults at the end of a long trace, by rule. Only the whole trace can confirm one."""
        done = self.watched.done
        if not self._recent.is_due(done):
            return {}
        with self._recent.timing(done, rivals):
            found = check(self._log(self.watched.since(done - RECENT), False, ()), partial=True)
        rules = {each.rule for each in found.findings if each.severity != "note"}
        new, self._suspected = rules - self._suspected - self._said - set(self._options.ignore), rules
        return {each.rule: each for each in found.findings if each.rule in new}

    def check_at_end(self, exited: bool, observed: Sequence[Finding]) -> Check:
        ended = self.has_ended(exited)
        trace = replace(self.watched.trace(), length=self.length(ended))
        return self._check(self._log(trace, ended, observed), partial=not ended)

    def _log(self, trace: Trace, ended: bool, observed: Sequence[Finding]) -> RateLog:
        log = replace(RateLog.of(trace, SOURCE, ended=ended), phases=self.watched.phases)
        return replace(log, resumed_at=self.watched.resumed_at, observed=tuple(map(astuple, observed)))

    def _check(self, log: RateLog, partial: bool) -> Check:
        expected, ignore = Expected() if self.index else self._options.expected, self._options.ignore
        skips = self.watched.optimizer.skips
        if self.watched.optimizer.own_rate and not log.trace.rates.any():  # Its `lr` is None.
            ignore = [*ignore, "all-zero"]
        # `--expect` counts the loop's steps, among which are those that a gradient scaler has skipped.
        if skips and expected.total and self.watched.done + len(skips) <= expected.total:
            expected = replace(expected, total=expected.total - len(skips))
        found = check(log, expected, ignore, partial=partial)
        if skips and expected.warmup and any(each.rule == "wrong-warmup" for each in found.findings):
            shorter = expected.warmup - sum(step < expected.warmup for step in skips)
            again = check(log, replace(expected, warmup=shorter), ignore, partial=partial)
            return again if len(again.findings) < len(found.findings) else found
        return found

    def report(self, findings: Sequence[Finding], foreseen_from: int | None = None) -> None:
        """Prints the warnings and errors that are new, and the note that `lr` is not the whole story."""
        for finding in findings:
            is_fault = finding.severity != "note"
            if (is_fault or finding.rule == "own-rate") and finding.rule not in {
                *self._said,
                *self._options.ignore,
            }:
                self._said.add(finding.rule)
                self.faults += [finding] * is_fault
                to_come = foreseen_from is not None and (
                    finding.step is None or finding.step >= foreseen_from
                )
                heading = check_wording.heading(finding, "step") + " (looking ahead)" * to_come
                self._printer.say(self.prefix + heading, finding.message)
