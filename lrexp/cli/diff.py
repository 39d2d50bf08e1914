"""Compare the learning rates of two sources."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lrexp import formats
from lrexp.analysis.causes import Names
from lrexp.analysis.compare import Comparison, compare_as, with_early_ends
from lrexp.analysis.coverage import Coverage, strictly
from lrexp.analysis.pairing import paired
from lrexp.analysis.plural import pluralize
from lrexp.analysis.rules import ROUNDED_TO_ZERO
from lrexp.cli import options
from lrexp.cli.output import CLEAN, FOUND, say, say_indented, say_json
from lrexp.cli.report_file import writing_page
from lrexp.errors import InputError
from lrexp.readers.configs import Supplied
from lrexp.readers.parsing.lines import NoMatch
from lrexp.readers.parsing.names import UnknownColumn
from lrexp.readers.sources import load
from lrexp.report.check_wording import extent, rows
from lrexp.trace import RateLog, at_rows, shared_rows

NAMES = Names(first="A", second="B")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help=options.SOURCE_HELP)
    parser.add_argument("second", metavar="B", help="another")
    parser.add_argument("--report", type=Path, metavar="FILE", help="write a page that draws both traces")
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="NAME",
        help="the column, key or tag that holds the rate; give it twice for A's and then B's",
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="count steps and parameter groups that one lacks as a difference",
    )
    options.add_partial_option(parser)
    options.add_pattern_option(parser)
    options.add_reading_options(parser)


def run(arguments: argparse.Namespace) -> int:
    """Runs `lrexp diff`, and returns its exit status."""
    paths = arguments.first, arguments.second
    logs = _load(paths, arguments.column, arguments.pattern, options.supplied(arguments))
    options.warn_of_unused(arguments, logs)
    if arguments.partial:
        logs = [replace(x, trace=replace(x.trace, length=None)) if x.length_assumed else x for x in logs]
    first, second = _in_one_unit(paths, logs, options.steps_per_epoch(arguments))
    first, second = paired(first, _numbered_alike(first, second))
    for path, log in zip(paths, (first, second), strict=True):
        if log.rounded_to_zero:
            raise InputError(f"Cannot compare {path}. {ROUNDED_TO_ZERO}")
    try:
        comparison = compare_as(NAMES, first.trace, second.trace)
    except InputError as error:
        about = (
            f"{label} is {path} ({extent(log)})."
            for label, path, log in zip("AB", paths, (first, second), strict=True)
        )
        raise InputError(f"{error} {' '.join(about)}") from error
    if arguments.strict:
        comparison = strictly(comparison, first.trace, second.trace, first.unit)
    if not arguments.partial and not any(cause.id == "missing-steps" for cause in comparison.causes):
        comparison = with_early_ends(comparison, {"A": first, "B": second})
    coverage = Coverage.of(first.trace, second.trace)
    if arguments.report is not None:
        # Here, because matplotlib takes longer to load than a comparison takes
        from lrexp.report.diff_page import write_diff_page

        with writing_page(arguments.report):
            write_diff_page(arguments.report, paths, first, second, comparison)
    if arguments.json:
        say_json(formats.DIFF_OUTPUT.with_number({**comparison.to_json(), "compared": coverage.to_json()}))
    for label, path, log in zip("AB", paths, (first, second), strict=True):
        if arguments.json:
            for note in log.notes:
                say(f"note on {path}: {note}", sys.stderr)
            continue
        say(f"{label} is {path}: {extent(log, groups=False)}")
        if log.left_out:
            say_indented(f"Rows: {rows(log)}.")
        for note in log.notes:
            say_indented(note)
    if not arguments.json:
        _print_comparison(comparison, coverage, first.unit, (first.columns, second.columns))
        if arguments.report is not None:
            say(f"Report: {arguments.report}")
    return CLEAN if comparison.match else FOUND


def _load(
    paths: Sequence[str], columns: Sequence[str], pattern: str | None, supplied: Supplied
) -> list[RateLog]:
    """The two logs. A `--pattern`, or a single `--column`, applies to each of them that it fits."""
    if len(columns) > 2:
        raise InputError("--column is given more than twice. Give it once, or once for A and once for B.")
    if list(paths) == ["-", "-"]:
        raise InputError("Only one of A and B can be standard input. Name a file for the other.")
    logs, unfit = [], set[type]()
    for path, column in zip(paths, [*columns, *columns, None, None], strict=False):
        try:
            logs.append(load(path, column, supplied, pattern=pattern))
        except InputError as error:
            cause = type(error.__cause__)
            shared = cause is NoMatch or (cause is UnknownColumn and len(columns) == 1)
            # Standard input cannot be read twice.
            if not shared or cause in unfit or path == "-":
                raise
            unfit.add(cause)
            logs.append(load(path, column if cause is NoMatch else None, supplied))
    return logs


def _numbered_alike(first: RateLog, second: RateLog) -> RateLog:
    """The second log, moved by a step if only then do the two logs' rows meet.

    A sparse log may not show whether its program counts from 0 or from 1.
    """
    steps = second.trace.steps
    shared = {by: len(shared_rows(first.trace.steps, steps + by)[0]) for by in (0, -1, 1)}
    by = max(shared, key=shared.__getitem__)
    if shared[by] <= max(4 * shared[0], 1):
        return second
    note = f"Its rows are numbered one {'below' if by > 0 else 'above'} A's, and are taken to be A's steps."
    return replace(second, trace=replace(second.trace, steps=steps + by), done=second.done + by).noting(note)


def _with_steps_of(log: RateLog, other: RateLog) -> RateLog:
    """The log, numbered as the other if it has no counter of its own and about as many rows."""
    count = len(other.trace.steps)
    # One more, because a log of next rates has lost its last row
    if not log.steps_assumed or other.steps_assumed or len(log.trace.steps) not in (count, count + 1):
        return log
    if other.trace.dense and other.unit == log.unit:
        return log
    trace = replace(at_rows(log.trace, slice(count)), steps=other.trace.steps)
    return replace(log, trace=trace, unit=other.unit, done=other.done).noting(
        "Here its rows are paired with the other's instead."
    )


def _in_one_unit(paths: Sequence[str], logs: Sequence[RateLog], per_epoch: int | None) -> list[RateLog]:
    """The logs, both in steps or both in epochs."""
    logs = [_with_steps_of(logs[0], logs[1]), _with_steps_of(logs[1], logs[0])]
    if per_epoch is None and logs[0].epoch_size_assumed != logs[1].epoch_size_assumed:
        per_epoch = next(log.steps_per_epoch for log in logs if not log.epoch_size_assumed)
    if per_epoch is None and logs[0].unit != logs[1].unit:
        per_epoch = logs[0].steps_per_epoch or logs[1].steps_per_epoch
        if per_epoch is None:
            epochs, steps = paths if logs[0].unit == "epoch" else paths[::-1]
            raise InputError(f"{epochs} counts in epochs and {steps} in steps. Add --set steps_per_epoch=N.")
    return [log if per_epoch is None else log.in_steps(per_epoch) for log in logs]


def _print_comparison(
    comparison: Comparison, coverage: Coverage, unit: str, columns: Sequence[Sequence[str]]
) -> None:
    both, first, second = coverage.shared, coverage.first, coverage.second
    shared = pluralize(both.points, unit)
    say()
    say(
        f"Compared: {unit}s {both.first_step:,} to {both.last_step:,}, which is {both.points:,} of A's "
        f"{pluralize(first.points, 'point')} and of B's {second.points:,}."
    )
    if first.groups != second.groups:
        groups = pluralize(first.groups, "parameter group")
        say(f"A has {groups} and B has {second.groups}. Those that both have count.")
    if max(first.groups, second.groups) > 1:
        pairs = (f"A's {a} with B's {b}" for a, b in zip(*columns, strict=False))
        say(f"Paired: {', '.join(pairs)}. --column picks others.")
    if comparison.match:
        say(f"They match on the {shared} that both have.")
        if first != second:
            say("With --strict, what either lacks is a difference.")
        return
    say(f"B differs from A from {unit} {comparison.first_difference:,} on ({shared} in common).")
    for cause in comparison.causes:
        say_indented(f"{cause.id}: {cause.message}")
    if [cause.id for cause in comparison.causes] == ["ended-early"]:
        say(f"They match on the {shared} that both have. If the run is still going, add --partial.")
    elif comparison.max_gap and comparison.lr_sum_ratio is not None:
        say(
            f"The widest gap is {comparison.max_gap * 100:.5g}% of A's peak. "
            f"B's rates sum to {comparison.lr_sum_ratio:.6g} times A's."
        )
