"""Run a PyTorch program as it is, record the rate of every update, and name its faults early."""

import argparse
from datetime import datetime
from pathlib import Path

from lrexp.curves import values
from lrexp.errors import InputError, WriteError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [--out DIR] [--expect WHAT] [--ignore RULE] [--stop] [--preview] [--steps N] -- COMMAND..."
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="where to write; by default a new folder under outputs/. A program that starts from a "
        "checkpoint continues the trace there",
    )
    parser.add_argument(
        "--expect",
        action="append",
        default=[],
        metavar="WHAT",
        help="as for check: a shape, peak=RATE, warmup=STEPS or total=STEPS; join several with commas",
    )
    parser.add_argument("--ignore", action="append", default=[], metavar="RULE", help="waive a rule")
    parser.add_argument("--stop", action="store_true", help="end the program at the first warning or error")
    parser.add_argument(
        "--preview",
        action="store_true",
        help="end the program once the look ahead has computed its whole curve",
    )
    parser.add_argument(
        "--steps",
        metavar="N",
        help="the run's number of updates, unless a Hugging Face or Lightning Trainer runs",
    )
    parser.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="COMMAND", help="the command, as you would type it"
    )


def run(arguments: argparse.Namespace) -> int:
    """Runs `lrexp watch`, and returns its exit status."""
    from lrexp.programs.options import Options
    from lrexp.programs.starting import watch_command

    steps = None if arguments.steps is None else values.whole("--steps", arguments.steps)
    options = Options(arguments.expect, arguments.ignore, arguments.stop, arguments.preview, steps)
    command = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    folder = arguments.out or Path(f"outputs/{datetime.now():%Y-%m-%d/%H-%M-%S-%f}")
    try:
        return watch_command(command, folder.absolute(), options)
    except WriteError as error:
        raise InputError(str(error)) from error
