"""The options of `check` and `diff` that say how to read a source."""

import argparse
import sys
from collections.abc import Sequence

from lrexp.cli.output import say
from lrexp.curves import values
from lrexp.errors import InputError
from lrexp.readers.configs import Supplied
from lrexp.readers.sources import CONFIG_SYSTEMS, titles
from lrexp.trace import RateLog, TracedConfig

SOURCE_HELP = f"a run folder, a training log (- for standard input), or a {titles(CONFIG_SYSTEMS)} config"
# The one key of --set that is for logs too
STEPS_PER_EPOCH = "steps_per_epoch"


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Adds `--steps`, `--set` and `--json`."""
    parser.add_argument("--steps", metavar="N", help="the length of the run to trace a config for")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help=f'a value for a config, as for an "auto"; or {STEPS_PER_EPOCH}, for what counts in epochs',
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_pattern_option(parser: argparse.ArgumentParser) -> None:
    """Adds `--pattern`."""
    parser.add_argument(
        "--pattern",
        metavar="REGEX",
        help="for printed lines that are not recognised: a regular expression with the groups lr and step",
    )


def add_partial_option(parser: argparse.ArgumentParser) -> None:
    """Adds `--partial`."""
    parser.add_argument("--partial", action="store_true", help="accept a run that is still going")


def is_config(log: RateLog) -> bool:
    """True if the rates were computed from a config."""
    return isinstance(log, TracedConfig)


def _settings(arguments: argparse.Namespace) -> dict[str, str]:
    """The keys and values of every `--set`."""
    for word in arguments.set:
        if not word.partition("=")[0].strip() or "=" not in word:
            raise InputError(f"--set {word} is not a setting. Write key=value, such as warmup_num_steps=500.")
    return {key.strip(): value.strip() for key, _, value in (word.partition("=") for word in arguments.set)}


def supplied(arguments: argparse.Namespace) -> Supplied:
    """What `--steps` and `--set` give to a config."""
    steps = None if arguments.steps is None else values.whole("--steps", arguments.steps)
    settings = {key: value for key, value in _settings(arguments).items() if key != STEPS_PER_EPOCH}
    return Supplied(steps, settings, steps_per_epoch=steps_per_epoch(arguments))


def steps_per_epoch(arguments: argparse.Namespace) -> int | None:
    """The value of `--set steps_per_epoch`, if it was given."""
    given = _settings(arguments).get(STEPS_PER_EPOCH)
    return None if given is None else values.whole(STEPS_PER_EPOCH, given)


def warn_of_unused(arguments: argparse.Namespace, logs: Sequence[RateLog]) -> None:
    """Prints a warning for each option that applies to none of the logs."""
    given = supplied(arguments)
    warn_unless_config(["--steps"] * (given.steps is not None) + [f"--set {x}" for x in given.settings], logs)
    in_epochs = any(
        log.unit == "epoch" or log.epoch_size_assumed or (is_config(log) and log.steps_per_epoch)
        for log in logs
    )
    if steps_per_epoch(arguments) is not None and not in_epochs:
        say(f"warning: --set {STEPS_PER_EPOCH} has no effect: nothing here counts in epochs.", sys.stderr)


def warn_unless_config(given: Sequence[str], logs: Sequence[RateLog]) -> None:
    """Prints a warning for each of these options, which are for configs, if none of the logs is one."""
    for option in () if any(map(is_config, logs)) else given:
        say(f"warning: {option} has no effect: it is for a config, and this is a log.", sys.stderr)
