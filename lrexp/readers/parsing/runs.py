"""Tells apart the runs that were appended to one file, and chooses the rows of the longest.

A launch is a stretch of rows whose numbers never go back. One that starts from the beginning is a new run.
Any other resumes an earlier run, and replaces the rows that it repeats.
"""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from lrexp.analysis.plural import pluralize
from lrexp.trace import OTHER_RUNS, Floats, Steps, last_of_each

# A number that rises by more than this many logging intervals may be that of another launch.
GAP = 3


@dataclass(frozen=True)
class ChosenRun:
    """The rows that count, and what became of the others."""

    # Their positions, in the order of their numbers
    rows: Steps
    # The number of the other rows, by the reason
    left_out: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    # The positions of the rows of other runs and of false starts
    foreign: Steps = field(default_factory=lambda: np.empty(0, dtype=np.int64))


def choose_run(numbers: Floats) -> ChosenRun:
    """One row for each number of the longest run, or of the last among equally long ones."""
    if np.all(numbers[1:] > numbers[:-1]):
        return ChosenRun(np.arange(len(numbers)))
    back = np.diff(numbers) < 0
    if not back.any():
        return _latest(numbers, np.arange(len(numbers)))
    if back.sum() > len(numbers) / 4 and len(np.unique(numbers)) > len(numbers) / 3:
        # No restarts, but rows that were sorted by something else
        return _latest(numbers, np.argsort(numbers, kind="stable"))
    runs = [_rows(numbers, launches) for launches in _runs(numbers)]
    sizes = [int(last_of_each(numbers[rows]).sum()) for rows in runs]
    longest = max(range(len(runs)), key=lambda run: (sizes[run], run))
    rows, notes = runs[longest], []
    if len(runs) > 1:
        notes.append(
            f"It holds {len(runs):,} runs. This is number {longest + 1:,}, the longest, with "
            f"{pluralize(sizes[longest], 'row')}; the next has {sorted(sizes)[-2]:,}."
        )
    own = numbers[rows]
    if len(resumed := np.flatnonzero(np.diff(own) < 0)):
        notes.append(
            f"Its numbers go back {pluralize(len(resumed), 'time')}, first from {own[resumed[0]]:,.0f} to "
            f"{own[resumed[0] + 1]:,.0f}, as after a restart. The later rows count."
        )
    chosen, foreign = _latest(numbers, rows), np.setdiff1d(np.arange(len(numbers)), rows)
    left_out = {OTHER_RUNS: len(foreign), **chosen.left_out}
    return ChosenRun(chosen.rows, left_out, tuple(notes), foreign)


def _latest(numbers: Floats, rows: Steps) -> ChosenRun:
    """Those of the rows that no later one repeats or goes back before."""
    last = last_of_each(numbers[rows])
    return ChosenRun(rows if last.all() else rows[last], {"repeated by a later row": int((~last).sum())})


def _runs(numbers: Floats) -> list[list[range]]:
    """The launches of each run, as ranges of rows."""
    changes = np.diff(numbers)
    interval = _interval(numbers)
    # After a false start, the real run may be resumed without any number going back.
    jumps = (changes > GAP * np.maximum(interval, np.append(changes[1:], 0))) & (np.cumsum(changes < 0) > 0)
    edges = [0, *(np.flatnonzero((changes < 0) | jumps) + 1).tolist(), len(numbers)]
    runs = [[range(edges[1])]]
    current = runs[0]
    for launch in (range(*pair) for pair in pairwise(edges[1:])):
        start, own = numbers[launch.start], _interval(numbers[launch.start : launch.stop])
        before = _interval(numbers[current[-1].start : current[-1].stop])
        # A run that logs less often has a later first row, which is still within its first interval.
        if start <= numbers[current[0].start] or start <= own != before:
            current = []
            runs.append(current)
        else:
            reaching = (
                run
                for run in (current, *runs[:-100:-1])
                if numbers[run[0].start] < start <= numbers[run[-1][-1]] + GAP * interval
            )
            current = next(reaching, current)
        current.append(launch)
    return runs


def _rows(numbers: Floats, launches: list[range]) -> Steps:
    """A run's rows, without last launches that are so short that they would erase most of it."""
    while len(launches) > 1:
        before = np.unique(np.concatenate([numbers[x.start : x.stop] for x in launches[:-1]]))
        erased = np.sum(before > numbers[launches[-1][-1]])
        if erased <= max(len(before) / 2, GAP):
            break
        launches = launches[:-1]
    return np.concatenate([np.arange(x.start, x.stop) for x in launches])


def _interval(numbers: Floats) -> float:
    """The usual rise from one row to the next, or 0 if there is none."""
    rises = np.diff(numbers)
    return float(np.median(rises[rises > 0])) if np.any(rises > 0) else 0.0
