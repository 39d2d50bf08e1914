"""Follows the command of `lrexp watch` to its end with a `Watcher`, and gives the exit status."""

import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from lrexp import probe
from lrexp.analysis.check import Check
from lrexp.programs import wording
from lrexp.programs.options import Options
from lrexp.programs.printer import Printer
from lrexp.programs.running import OUTPUT, RunningProgram
from lrexp.programs.secrets import masked
from lrexp.programs.signals import Relay
from lrexp.programs.watcher import Watcher, WatchOutcome
from lrexp.store.commands import shown_path
from lrexp.store.run_folder import REPORT

POLL_SECONDS = 0.1
CLEAN, FOUND, NO_ANSWER = 0, 1, 2


class WatchedCommand:
    """One launch, whose program has started. No error of lrexp's ends it."""

    def __init__(
        self,
        command: Sequence[str],
        program: RunningProgram,
        probe_folder: Path,
        options: Options,
        relay: Relay,
    ) -> None:
        self._program, self._folder, self._options, self._relay = program, probe_folder.parent, options, relay
        self._printer = Printer()
        self._printer.take_open_line = program.output.take_open_line
        self._watcher = Watcher(probe_folder, masked(command), options, self._printer)
        self._watcher.on_folder_taken = lambda: program.output.move_to(self._folder / OUTPUT)
        self._broken = self._stopped = False

    def follow(self) -> None:
        """Returns when the program has ended."""
        with self._relay.pass_on(self._send):
            self._wait()
        if not self._watcher.recording.main:  # The earlier run stays, and can still be continued.
            with suppress(OSError):
                self._program.output.move_to(self._folder / OUTPUT)
        self._program.close()

    def conclude(self) -> int:
        """Completes the folder, and returns the exit status."""
        program, found = self._program, None
        outcome = self._outcome(time.monotonic() - program.started)
        try:
            found = None if self._broken else self._watcher.finish(outcome)
        except Exception as error:
            self._break(error)
        if program.output.error is not None:
            self._printer.say(
                f"{shown_path(self._folder / OUTPUT)} is incomplete: {program.output.error.strerror}."
            )
        return self._last_words(outcome, found)

    def _wait(self) -> None:
        """Polls until the command has ended, and every process that trains, which may outlive it."""
        process, orphans_told = self._program.process, False
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
            exited = process.returncode is not None
            self._program.output.resize()
            self._poll()
            trainers = self._living_trainers() if exited else []
            if exited and not trainers:
                return
            if not self._broken and self._watcher.should_stop:
                self._stopped = True
                self._program.end(after_signal=self._release)
                return
            if self._broken:
                self._release()
            if exited:
                if self._relay.passed_on and not orphans_told and process.returncode < 0:
                    orphans_told = True
                    self._send(self._relay.passed_on)
                time.sleep(POLL_SECONDS)

    def _poll(self) -> None:
        try:
            if not self._broken:
                self._watcher.poll()
        except Exception as error:
            self._break(error)

    def _break(self, error: Exception) -> None:
        self._broken = True
        self._printer.say(f"error: lrexp has stopped watching, and leaves the program alone: {error!r}")

    def _release(self) -> None:
        with suppress(OSError):
            (self._watcher.probe_folder / probe.RELEASE).touch()

    def _living_trainers(self) -> list[psutil.Process]:
        here = {each.pid for each in self._watcher.recording.processes if each.host == socket.gethostname()}
        # Among the command's own, since a process id may have been given out again
        return [each for each in self._program.processes() if each.pid in here] if here else []

    def _send(self, number: int) -> None:
        if self._program.process.poll() is None:
            self._program.process.send_signal(number)
            return
        for process in self._living_trainers():
            with suppress(psutil.Error):
                process.send_signal(number)

    def _outcome(self, seconds: float) -> WatchOutcome:
        code = self._program.process.returncode
        status = code if code >= 0 else 128 - code
        if self._stopped:
            return WatchOutcome("stopped", seconds, status, "was ended by lrexp")
        if self._relay.received:
            return WatchOutcome("stopped", seconds, status, f"ended after {_name(self._relay.received[-1])}")
        if code:
            how = f"exited with status {code}" if code > 0 else f"was killed by {_name(-code)}"
            return WatchOutcome("failed", seconds, status, how)
        return WatchOutcome("done", seconds, 0)

    def _last_words(self, outcome: WatchOutcome, found: Check | None) -> int:
        """Prints the last lines, and returns the exit status."""
        options, own = self._options, 0 if self._stopped else outcome.exit_status
        is_gate = bool(options.expect or options.stop or options.preview)
        if self._broken:
            return own or (NO_ANSWER if is_gate else CLEAN)
        if found is None:
            self._printer.say(f"{'' if own else 'error: '}{wording.no_update(outcome.how if own else None)}")
            return own or NO_ANSWER
        main, page = self._watcher.judges[0], self._folder / REPORT
        unanswered = (
            options.preview and main.ahead is None and main.watched.optimizer.no_look_ahead is not None
        )
        self._printer.say(
            wording.conclusion(outcome.how, main.watched, found, main.has_ended(outcome.status == "done"))
        )
        if page.is_file():
            self._printer.say(f"Report: {shown_path(page)}")
        if own or not is_gate:
            return own or CLEAN
        return (
            FOUND
            if not found.clean
            else NO_ANSWER
            if unanswered or self._watcher.recording.failures
            else CLEAN
        )


def _name(number: int) -> str:
    with suppress(ValueError):
        return signal.Signals(number).name
    return f"signal {number}"
