"""`lrexp.watch`: the probe and the watcher in the caller's own process."""

import gc
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lrexp.analysis.check import Check
from lrexp.analysis.plural import pluralize
from lrexp.analysis.rules import Finding
from lrexp.curves import values
from lrexp.errors import InputError
from lrexp.probe import RELEASE
from lrexp.programs import wording
from lrexp.programs.options import Options
from lrexp.programs.printer import Printer
from lrexp.programs.watch_folder import WatchFolder
from lrexp.programs.watcher import Watcher, WatchOutcome
from lrexp.report import check_wording
from lrexp.store.locks import locked
from lrexp.trace import Trace

if TYPE_CHECKING:
    from lrexp.probe.hooks import Probe

POLL_SECONDS = 0.1
# One at a time, since each would take the other's wrappers for the program's own calls
_WATCHING = threading.Lock()


class _Stop(BaseException):
    """Leaves the block, past any `except Exception` of the training loop."""


@dataclass(repr=False)
class WatchedRun:
    """What `lrexp.watch` has seen. It is filled in when the block ends."""

    # The rates of each optimizer. That with the most weights is first.
    traces: Sequence[Trace] = ()
    # The look ahead's curve for that optimizer, if there was one
    preview: Trace | None = None
    check: Check | None = None
    # Whether `stop` or `preview` has ended the block
    stopped: bool = False

    @property
    def trace(self) -> Trace:
        """The rate of every update of the optimizer with the most weights."""
        if not self.traces:
            raise InputError(
                "There is no trace yet. Read it after the `with` block, which must make an update."
            )
        return self.traces[0]

    @property
    def findings(self) -> tuple[Finding, ...]:
        return () if self.check is None else self.check.findings

    def __repr__(self) -> str:
        if self.check is None:
            return "<WatchedRun: no update yet>"
        rules = "".join(f" {each.rule}" for each in self.findings if each.severity != "note")
        updates = pluralize(len(self.trace.steps), "update")
        return f"<WatchedRun: {updates}. {check_wording.verdict(self.check)}{rules}>"


@contextmanager
def watch(
    expect: str | Sequence[str] | None = None,
    *,
    ignore: str | Sequence[str] = (),
    steps: int | None = None,
    stop: bool = False,
    preview: bool = False,
    out: str | os.PathLike[str] | None = None,
) -> Iterator[WatchedRun]:
    """Records the rate of every update that any torch optimizer makes within the block, and names its faults.

    Args:
        expect: As `--expect` of `lrexp watch`, such as `"cosine,warmup=100"`.
        ignore: The rules to waive.
        steps: The run's number of updates, for the look ahead. A running `Trainer` states its own.
        stop: Leave the block at the first warning or error.
        preview: Leave the block after the look ahead.
        out: A folder for the trace and the page. Without it, no file is left.

    Raises:
        InputError: If the block ends without an update.

    Example:
        with lrexp.watch(expect="cosine") as run:
            trainer.train()
        assert not [finding for finding in run.findings if finding.severity != "note"]
    """
    from lrexp.probe.hooks import Probe  # which loads torch

    length = None if steps is None else values.whole("steps", steps)
    options = Options(_words(expect), _words(ignore), stop, preview, length)
    with ExitStack() as stack:
        if not _WATCHING.acquire(blocking=False):
            raise InputError("lrexp.watch is running already. One block sees every optimizer of the process.")
        stack.callback(_WATCHING.release)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out).absolute()
        stack.enter_context(locked(folder))
        printer = Printer()
        WatchFolder(folder).require_usable()
        watcher, run = Watcher(options.prepare_probe(folder), (), options, printer), WatchedRun()
        probe, over = Probe(watcher.probe_folder), threading.Event()
        thread = threading.Thread(target=_poll, args=(watcher, probe, printer, over), daemon=True)
        started, outcome = time.monotonic(), WatchOutcome("failed", 0, how="raised an error")
        try:
            probe.install()
            probe.hook()
            probe.reviewer.adopt(gc.get_objects())
            thread.start()
            yield run
            outcome = WatchOutcome("done", 0)
        except _Stop:
            run.stopped, outcome = True, WatchOutcome("stopped", 0, how="was ended by lrexp")
        finally:
            probe.uninstall()
            over.set()
            if thread.is_alive():
                thread.join()
            outcome = WatchOutcome(outcome.status, time.monotonic() - started, how=outcome.how)
            try:
                run.check = watcher.finish(outcome, write=out is not None)
            finally:
                probe.reviewer.end_look_aheads()
            run.traces = [judge.watched.trace() for judge in watcher.judges]
            run.preview = watcher.judges[0].watched.preview() if run.traces else None
        if run.check is None:
            raise InputError(wording.NO_UPDATE_IN_BLOCK)


def _words(given: str | Sequence[str] | None) -> list[str]:
    return given.replace(",", " ").split() if isinstance(given, str) else list(given or ())


def _poll(watcher: Watcher, probe: "Probe", printer: Printer, over: threading.Event) -> None:
    try:
        while not over.wait(POLL_SECONDS):
            watcher.poll()
            if watcher.should_stop:
                probe.interrupt = _Stop()
                break
    except Exception as error:
        printer.say(f"error: lrexp has stopped watching, and leaves the program alone: {error!r}")
    finally:
        (watcher.probe_folder / RELEASE).touch()
