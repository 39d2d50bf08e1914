"""Makes a table of the lines of text that a regular expression matches."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from operator import itemgetter

from lrexp.errors import InputError
from lrexp.readers.parsing.log_table import Counters, LogTable, parse_cells

NUMBER = re.compile(r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")


class NoMatch(InputError):
    """The user's pattern matches no line of the source."""


def pattern_help(text: str) -> str:
    """Shows a line of the text's commonest form, and how to use `--pattern`."""
    lines = [line.strip()[:200] for line in text[: 2**20].split("\n") if line.strip()]
    numeric = [line for line in lines if len(NUMBER.findall(line)) > 1] or lines
    forms = [" ".join(NUMBER.sub("0", line).split()) for line in numeric]
    shown = (
        f"A line of it is {numeric[forms.index(Counter(forms).most_common(1)[0][0])]!r}. " if forms else ""
    )
    return (
        f"{shown}Say where a line has its step and its rate, as in "
        r"--pattern 'update (?P<step>\d+).* eta (?P<lr>[-+.\deE]+)'"
    )


def matched_cells(pattern: str, texts: Iterable[str]) -> dict[str, list[str]]:
    """The text of each named group, in every match. It is empty where the group took no part."""
    compiled = re.compile(pattern, re.MULTILINE)
    matches = [match for text in texts for match in compiled.findall(text)]
    if compiled.groups == 1:
        return dict.fromkeys(compiled.groupindex, matches)
    return {name: list(map(itemgetter(group - 1), matches)) for name, group in compiled.groupindex.items()}


def line_table(cells: Mapping[str, Sequence[str]]) -> LogTable:
    """A table of these columns. `step`, `epoch` and `skipped` are its counters, and `length` is the run's."""
    step, epoch, skipped = (name if name in cells else None for name in ("step", "epoch", "skipped"))
    names = [name for name in cells if name not in (step, epoch, skipped, "length")]
    length = next(filter(str.isdecimal, reversed(cells.get("length", []))), "0")
    read = partial(parse_cells, cells, "progress line")
    return LogTable("lines", names, read, Counters(step, epoch, skipped), length=int(length) or None)
