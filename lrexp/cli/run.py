"""`lrexp run`: runs Hydra, with plain errors, and reports on a sweep when it ends."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from tqdm import tqdm

from lrexp.cli.completion import complete, completion_request
from lrexp.cli.pipes import ignoring_broken_pipes
from lrexp.config.help import register_help_resolvers
from lrexp.config.hydra_errors import explain
from lrexp.config.hydra_internals import run_app
from lrexp.config.schemas import store_schemas
from lrexp.config.search_path import config_folder, options_first
from lrexp.errors import InputError
from lrexp.execution import terminal
from lrexp.launch.callback import claiming_folder
from lrexp.launch.command_line import read_command_line
from lrexp.launch.launch import Launch
from lrexp.sweeps.sweep import read_sweeps
from lrexp.training.interrupts import Terminated, terminate


def main() -> int:
    """Runs the command in `sys.argv`, and returns its exit status."""
    # From Python 3.14, tqdm's own lock needs a helper process, which warns of a leak when a run is killed.
    tqdm.set_lock(threading.RLock())
    register_help_resolvers()
    terminal.take_over_errors()
    before = signal.signal(signal.SIGTERM, terminate)
    try:
        with ignoring_broken_pipes():
            return _exit_status(_run_command)
    finally:
        signal.signal(signal.SIGTERM, before)


def sweep_in_process(words: Sequence[str]) -> Path:
    """Runs and reports a sweep with these arguments, and returns its folder. Errors are raised."""
    register_help_resolvers()
    with _own_process_state(), claiming_folder(launch := read_command_line(["--multirun", *words])) as claim:
        try:
            _run_hydra(launch)
        except Exception as error:
            if (message := explain(error)) is None:
                raise
            raise InputError(message) from None
        finally:
            if claim.sweep_folder is not None:
                _report_sweep(claim.sweep_folder)
    if claim.sweep_folder is None:
        raise InputError(f"{' '.join(words)} starts no sweep. Give overrides, such as lr=auto.")
    return claim.sweep_folder


@contextmanager
def _own_process_state() -> Iterator[None]:
    """Sets aside the caller's arguments, Hydra app and way of showing errors, and gives them back."""
    app, config = GlobalHydra.instance(), HydraConfig.instance()
    before = list(sys.argv), app.hydra, config.cfg
    variables = {name: os.environ.get(name) for name in ("HYDRA_FULL_ERROR", "LREXP_FULL_ERROR")}
    app.hydra = config.cfg = None
    terminal.take_over_errors()
    try:
        yield
    finally:
        sys.argv[:], GlobalHydra.instance().hydra, HydraConfig.instance().cfg = before
        for name, value in variables.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


def _run_command() -> int:
    if (request := completion_request(sys.argv[1:])) is not None:
        complete(request, lambda words: _run_hydra(read_command_line(words)))
        return 0
    launch = read_command_line(sys.argv[1:])
    with claiming_folder(launch) as claim:
        status = _exit_status(partial(_run_hydra, launch))
        if claim.sweep_folder is None:
            return status
        return max(status, _exit_status(partial(_report_sweep, claim.sweep_folder)))


def _run_hydra(launch: Launch) -> None:
    store_schemas(launch.config_dirs)
    sys.argv[1:] = launch.hydra_arguments
    with options_first(launch.config_dirs):
        run_app(launch, config_folder(), launch.origins.config_name, launch.files_may_set_mode)


def _report_sweep(path: Path) -> int:
    """Writes and prints the summary and the verdict, however the sweep ended. Returns the exit status."""
    sweep = read_sweeps([path])
    if not sweep.jobs:
        return 0
    from lrexp.report.sweep_results import write_sweep_results  # a single run has no need of it

    write_sweep_results(sweep, path)
    statuses = {job.result.status for job in sweep.jobs}
    (spec,) = sweep.launches
    if ("stopped" in statuses and spec.can_resume) or (
        spec.is_unfinished_search and "dry_run" not in statuses
    ):
        terminal.show_resume(path, spec.program)
    return terminal.FAILED if "failed" in statuses else 0


def _exit_status(action: Callable[[], int | None]) -> int:
    """Calls the action, and prints any error that it raises."""
    try:
        return int(action() or 0)
    except KeyboardInterrupt as stop:
        return 128 + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT)
    except Exception as error:
        return terminal.show_error(error, explain(error), in_job=False)[0]
