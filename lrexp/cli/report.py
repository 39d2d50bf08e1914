"""Rebuild a sweep's summary, verdict and page from its files, join sweeps, or rank any training logs."""

import argparse
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from lrexp.cli import options
from lrexp.cli.output import CLEAN, say
from lrexp.cli.report_file import writing_page
from lrexp.errors import InputError
from lrexp.readers.logs.watch import is_watch
from lrexp.readers.sources import load
from lrexp.store.commands import shown_path
from lrexp.store.locks import locked
from lrexp.store.run_folder import COMPARISON, ORIGIN, REPORT, RunFolder
from lrexp.store.sweep_folder import SUMMARY, VERDICT, is_sweep
from lrexp.sweeps.logged.finding import find_runs, is_report
from lrexp.sweeps.logged.joining import join_runs
from lrexp.sweeps.sweep import Sweep, read_sweeps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the arguments of `lrexp report`."""
    parser.add_argument(
        "folders",
        metavar="PATH",
        nargs="+",
        type=Path,
        help="a sweep, a run, a training log, or a folder of logs",
    )
    parser.add_argument(
        "--out",
        type=Path,
        help="where to write; by default a lone folder of lrexp's itself, or a new one under outputs/",
    )
    parser.add_argument(
        "--metric", help="the field or column that ranks; by default the first sweep's, or a validation loss"
    )
    parser.add_argument("--metric-mode", choices=("auto", "min", "max"))
    parser.add_argument(
        "--rank-stopped",
        action="store_true",
        help="rank logs that end before their schedule, as after early stopping",
    )
    parser.add_argument("--column", metavar="NAME", help="the column, key or tag that holds the rate in logs")
    options.add_pattern_option(parser)


def run(arguments: argparse.Namespace) -> int:
    """Rebuilds one run's or sweep's report in place, or writes a joint one to a new folder.

    Returns the exit status.
    """
    # Only here, because check and diff have no need of matplotlib
    from lrexp.report.run_page import write_run_report
    from lrexp.report.sweep_results import write_sweep_results

    folders = list(dict.fromkeys(folder.resolve() for folder in arguments.folders))
    if len(folders) == 1 and is_watch(folders[0]) and (arguments.out or folders[0]).resolve() == folders[0]:
        return _rewrite_watch_page(folders[0])
    sweep = _read(folders, arguments)
    if not sweep.jobs:
        raise InputError(f"{' and '.join(map(str, arguments.folders))} holds no job: none was started.")
    lone = len(folders) == 1 and not sweep.has_logs and list(sweep.paths) == folders
    in_place = lone and (arguments.out is None or arguments.out.resolve() == folders[0])
    out = folders[0] if in_place else arguments.out or Path(f"outputs/{datetime.now():%Y-%m-%d/%H-%M-%S-%f}")
    if not in_place and (is_sweep(out) or RunFolder(out).has(ORIGIN)):
        raise InputError(f"--out {out} would write over the report of another run. Name a new folder.")
    if sweep.has_logs:
        _refuse_to_overwrite(out, sweep)
    try:
        with locked(out):
            if not in_place or is_sweep(out):
                write_sweep_results(sweep, out)
            elif RunFolder(out).has(COMPARISON):
                say(f"Report: {shown_path(write_run_report(RunFolder(out)))}")
            else:
                raise InputError(f"{out} holds no trace to report on: its run was cut off, or never trained.")
    except OSError as error:
        raise InputError(str(error)) from error
    return CLEAN


def _rewrite_watch_page(folder: Path) -> int:
    """Needs no lock, so that it also shows a run that is still going."""
    from lrexp.programs.watch_folder import WatchFolder

    with writing_page(folder / REPORT):
        say(f"Report: {shown_path(WatchFolder(folder).rewrite_page())}")
    return CLEAN


def _read(paths: Sequence[Path], arguments: argparse.Namespace) -> Sweep:
    """The sweep of all the runs in and below the paths."""
    own, runs = find_runs(
        paths, partial(load, column=arguments.column, pattern=arguments.pattern, with_metrics=True)
    )
    if arguments.out is not None:  # which a glob matches too, once it has been made
        runs = [run for run in runs if run.log or run.path != arguments.out.resolve()]
    if not runs:
        return read_sweeps(own or paths, arguments.metric, arguments.metric_mode)
    if not own and not any(run.log for run in runs):
        raise InputError(f"There is no run, sweep or log to report on. {runs[0].error}")
    return join_runs(own, runs, arguments.metric, arguments.metric_mode, arguments.rank_stopped)


def _refuse_to_overwrite(out: Path, sweep: Sweep) -> None:
    """Refuses a folder that belongs to a run, or that has files of our names. timm writes a `summary.csv`."""
    if any(out.resolve() == job.folder.path for job in sweep.jobs if job.log):
        raise InputError(f"--out {out} belongs to one of the runs, and is left alone. Name a new folder.")
    for name in () if is_report(out) else (SUMMARY, VERDICT, REPORT):
        if (out / name).exists():
            raise InputError(f"--out {out} would write over {out / name}. Name a new folder.")
