"""`python -m lrexp`, also installed as `lrexp`."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from lrexp import run
from lrexp.cli import COMMANDS
from lrexp.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand, and returns its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    return _train(words[1:]) if words[:1] == ["run"] else _run_other_command(words)


def _train(words: list[str]) -> int:
    """`python -m lrexp.run` with these arguments, which are Hydra's to parse."""
    # `python -m` finds a user's modules in the current folder. A script has its own folder in that place.
    if Path(sys.path[0]) == Path(sys.argv[0]).resolve().parent:
        sys.path[0] = str(Path.cwd())
    sys.argv[1:] = words
    return run.main()


def _parser(chosen: str | None = None) -> argparse.ArgumentParser:
    """The parser of every command, or only of the `chosen` one, which saves loading the others."""
    parser = argparse.ArgumentParser(
        prog="lrexp",
        description="Sweep, check, compare and translate learning-rate schedules.",
        epilog="Exit status: 0 for clean or equal, 1 for a fault or a difference, 2 for unreadable input.",
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show lrexp's version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    for name in [chosen] if chosen in COMMANDS else COMMANDS:
        if name == "run":  # Its module loads Hydra.
            commands.add_parser(name, help="Train a job or a sweep. The same as python -m lrexp.run.")
        else:
            command = import_module(f"lrexp.cli.{name}")
            command.add_arguments(
                commands.add_parser(name, help=command.__doc__, description=command.__doc__)
            )
    return parser


class _ShowVersion(argparse.Action):
    """argparse's own action needs the version beforehand, and the look-up would slow every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata

        try:
            print(f"lrexp {metadata.version('lrexp')}")
        except metadata.PackageNotFoundError:
            print("lrexp, from a checkout that is not installed")
        parser.exit()


def _run_other_command(words: list[str]) -> int:
    from lrexp.cli.output import BAD_INPUT, INTERRUPTED, say
    from lrexp.cli.pipes import ignoring_broken_pipes

    arguments = _parser(next(iter(words), None)).parse_args(words)
    if arguments.command == "run":  # after "--"
        return _train([])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    try:
        with ignoring_broken_pipes():
            status: int = import_module(f"lrexp.cli.{arguments.command}").run(arguments)
    except InputError as error:
        say(f"error: {error}", sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return status


if __name__ == "__main__":
    sys.exit(main())
