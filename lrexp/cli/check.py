"""Say what schedule a log shows, and what is wrong with it."""

import argparse
import sys
from pathlib import Path

from lrexp.analysis.check import Check, check
from lrexp.analysis.expectations import Expected
from lrexp.analysis.fitting.fit import SHAPES
from lrexp.analysis.rules import ROUNDED_TO_ZERO, SEVERITIES
from lrexp.cli import options
from lrexp.cli.output import BAD_INPUT, CLEAN, FOUND, say, say_indented, say_json
from lrexp.cli.report_file import writing_page
from lrexp.readers.sources import load
from lrexp.report import check_wording


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=options.SOURCE_HELP)
    parser.add_argument(
        "--expect",
        action="append",
        default=[],
        metavar="WHAT",
        help=f"fail unless the schedule has this shape ({', '.join(SHAPES)}), peak=RATE, warmup=STEPS or "
        "total=STEPS; join several with commas",
    )
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        choices=SEVERITIES,
        metavar="RULE",
        help="waive a rule, such as duplicate-peak; give it once for each",
    )
    parser.add_argument("--report", type=Path, metavar="FILE", help="write a page, with the faults marked")
    parser.add_argument("--column", metavar="NAME", help="the column, key or tag that holds the rate")
    options.add_partial_option(parser)
    options.add_pattern_option(parser)
    options.add_reading_options(parser)


def run(arguments: argparse.Namespace) -> int:
    """Runs `lrexp check`, and returns its exit status."""
    expected = Expected.parse(arguments.expect)
    log = load(
        arguments.source,
        arguments.column,
        options.supplied(arguments),
        pattern=arguments.pattern,
        with_metrics=arguments.report is not None,
    )
    options.warn_of_unused(arguments, [log])
    per_epoch = options.steps_per_epoch(arguments)
    log = log if per_epoch is None else log.in_steps(per_epoch)
    found = check(log, expected, arguments.ignore, partial=arguments.partial)
    if arguments.report is not None:
        _write_report(arguments.report, arguments.source, found)
    if arguments.json:
        say_json(found.to_json())
        for note in log.notes:
            say(f"note: {note}", sys.stderr)
    else:
        _print_check(arguments.source, found)
        if arguments.report is not None:
            say(f"Report: {arguments.report}")
    if found.clean and found.undecided:
        cause = ROUNDED_TO_ZERO if log.rounded_to_zero else "the log has too few points to confirm --expect."
        say(f"error: {cause}", sys.stderr)
        return BAD_INPUT
    return CLEAN if found.clean else FOUND


def _print_check(name: str, found: Check) -> None:
    say(f"{name}: {check_wording.extent(found.log)}")
    if not options.is_config(found.log):
        say(f"Rows: {check_wording.rows(found.log)}.")
    say(f"Schedule: {check_wording.schedule(found)}")
    for caveat in check_wording.caveats(found):
        say_indented(caveat)
    if command := check_wording.command(found):
        say(f"{command[0]}:")
        say(f"  {command[1]}")
    for finding in found.findings:
        say()
        say(check_wording.heading(finding, found.log.unit))
        say_indented(finding.message)
    say()
    say(check_wording.verdict(found))


def _write_report(path: Path, name: str, found: Check) -> None:
    # Here, because matplotlib takes longer to load than a check takes
    from lrexp.report.check_page import write_check_page

    with writing_page(path):
        write_check_page(path, name, found)
