"""Print a schedule as another trainer's config, and prove that the rates are the same."""

import argparse
import sys

from lrexp.cli import options
from lrexp.cli.output import CLEAN, FOUND, say, say_json
from lrexp.errors import InputError
from lrexp.readers.sources import load
from lrexp.report.check_wording import extent, rows
from lrexp.trace import TracedConfig
from lrexp.translation import translate
from lrexp.translation.targets import all_targets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    targets = list(all_targets())
    parser.add_argument("source", metavar="SOURCE", help=options.SOURCE_HELP)
    parser.add_argument("--to", required=True, choices=targets, metavar="SYSTEM", help=", ".join(targets))
    parser.add_argument("--column", metavar="NAME", help="the column, key or tag that holds the rate")
    options.add_pattern_option(parser)
    options.add_reading_options(parser)


def run(arguments: argparse.Namespace) -> int:
    """Runs `lrexp translate`, and returns its exit status."""
    supplied = options.supplied(arguments)
    log = load(arguments.source, arguments.column, supplied, pattern=arguments.pattern)
    options.warn_unless_config([f"--set {key}" for key in supplied.settings], [log])
    try:
        found = translate(log, arguments.to, steps=supplied.steps, steps_per_epoch=supplied.steps_per_epoch)
    except InputError as error:
        raise InputError(f"Cannot translate {arguments.source}. {error}") from error
    length = found.source.trace.length
    if supplied.steps not in (None, length) and not isinstance(log, TracedConfig):
        say(f"warning: --steps has no effect: the log states a length of {length:,}.", sys.stderr)
    if arguments.json:
        say_json(found.to_json())
    else:
        print(found.text, end="", flush=True)
    say(f"{arguments.source}: {extent(found.source)}", sys.stderr)
    if found.source.left_out:
        say(f"Rows: {rows(found.source)}.", sys.stderr)
    for line in found.explanation():
        say(line, sys.stderr)
    return CLEAN if found.comparison.match else FOUND
