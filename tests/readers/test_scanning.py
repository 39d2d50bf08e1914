"""Parsing each pattern of line once gives what parsing every line gives."""

from pathlib import Path

import numpy as np
import pytest

from lrexp.readers.parsing import console, scanning, text
from lrexp.readers.parsing.cells import RateColumn

SAMPLES = sorted((Path(__file__).parents[1] / "samples").glob("console_*.log"))
# Lines that differ only in their digits, and yet have other fields
ALIKE = {
    "names": "".join(f"step {s} lr_{s % 3 // 2} 0.{s} acc@{1 + s % 2 * 4} {s}\n" for s in range(10, 40)),
    "fractions": "".join(f"{99 - s}/50 {s}/90 lr 0.{s}\n" for s in range(10, 90)),
    "totals": "".join(f"{s}/90\n{s % 7 + 10}/20\nLR 0.{s}\n" for s in range(10, 90)),
    "wide letters": "".join(f"İß█🔥 step {s:,} LR 0.{s} │ Loss │ {s}\n\n" for s in range(990, 1020)),
}


def scan_every_line(log, parse):
    found, start = {}, 0
    for line in log.split("\n"):
        if (fields := parse(scanning.Line(log, start, line.encode().lower().decode()))) is not None:
            found[start] = fields
        start += len(line) + 1
    return scanning.Scanned(log, np.array(list(found), int), np.arange(len(found)), list(found.values()))


def columns(log):
    """All the numbers in the tables with rates and without."""
    tables = console.console_table(log, None, with_metrics=True), console.metric_table(log)
    found = [x.read([RateColumn(name) for name in (*x.names, *x.counters.names)]) for x in tables]
    return [{name: np.where(x.present, x.values, -1).tolist() for name, x in each.items()} for each in found]


@pytest.mark.parametrize(
    "log", [*map(text.read_text, SAMPLES), *ALIKE.values()], ids=[*(x.stem for x in SAMPLES), *ALIKE]
)
def test_the_tables_are_the_same(log, monkeypatch):
    with monkeypatch.context() as small:
        small.setattr(text, "BATCH_CHARACTERS", 300)
        small.setattr(scanning, "BATCH_ROWS", 7)
        small.setattr(scanning, "MAX_PATTERNS", 5)
        by_pattern = columns(log)
    monkeypatch.setattr(console, "scan", scan_every_line)
    monkeypatch.setattr(console, "pattern_of", str.lower)
    assert by_pattern == columns(log)


def test_lines_that_differ_only_in_their_numbers_are_parsed_once():
    parsed = []
    lines = scanning.scan(
        "\n".join(f"step {s}" for s in range(1000)), lambda x: parsed.append(x.pattern) or 1
    )
    assert (len(lines), parsed) == (1000, ["step 0", "step 00", "step 000"])
