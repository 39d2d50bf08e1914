"""Starts the command of `lrexp watch`. It imports little, so that the program need not wait for it."""

from collections.abc import Sequence
from pathlib import Path

from lrexp.programs.options import Options
from lrexp.programs.running import OUTPUT, RunningProgram, require_command
from lrexp.programs.signals import Relay
from lrexp.store.locks import LOCK, locked

# What the program prints until its first update shows whether it continues the folder's run
NEW_OUTPUT = "output.new.log"


def watch_command(command: Sequence[str], folder: Path, options: Options) -> int:
    """Runs the command, and returns the exit status of `lrexp watch`."""
    require_command(command)
    with locked(folder):
        log = folder / (NEW_OUTPUT if _holds_a_run(folder) else OUTPUT)
        probe_folder, relay = options.prepare_probe(folder), Relay()
        with relay.catching():
            program = RunningProgram(command, log, probe_folder, echo=True)
            from lrexp.programs.watching import WatchedCommand

            watched = WatchedCommand(command, program, probe_folder, options, relay)
            watched.follow()
        return watched.conclude()


def _holds_a_run(folder: Path) -> bool:
    """True if an earlier run has left files there. Raises `InputError` if those could not be kept."""
    if all(each.name == LOCK for each in folder.iterdir()):
        return False
    from lrexp.programs.watch_folder import WatchFolder

    WatchFolder(folder).require_usable()
    return WatchFolder(folder).holds_a_run()
