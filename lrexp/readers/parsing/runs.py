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
# How often the rows of two curves must take turns, to be told from a run that was resumed several times
MIN_TURNS = 3
# Two rates within this ratio may be one, printed with more digits and with fewer.
SAME_RATE = 1.01


@dataclass(frozen=True)
class Overlap:
    """Several curves in the rows of one file."""

    # The first number at which they differ, and the lowest and the highest rate there
    number: float
    low: float
    high: float
    # How many they are, if they come in the same order at every number. The last is then read whole.
    in_step: int | None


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
    if not np.any(np.diff(numbers) < 0):
        return _latest(numbers, np.arange(len(numbers)))
    if is_shuffled(numbers):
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


def is_shuffled(numbers: Floats) -> bool:
    """True for rows that were sorted by something else, and whose numbers go back without any restart."""
    backs = np.sum(numbers[1:] < numbers[:-1])
    return bool(backs > len(numbers) / 4 and len(np.unique(numbers)) > len(numbers) / 3)


def overlapping(numbers: Floats, rates: Floats) -> Overlap | None:
    """How the rows hold several curves that were written at the same time, if they do.

    Such curves have different rates at the same numbers. Unlike after a restart, their rows take turns.
    """
    if np.all(numbers[1:] > numbers[:-1]):
        return None
    order = np.argsort(numbers, kind="stable")
    edges = np.append(0, np.flatnonzero(np.diff(numbers[order])) + 1)
    first, last = order[edges], order[np.append(edges[1:], len(order)) - 1]
    low, high = (each.reduceat(rates[order], edges) for each in (np.minimum, np.maximum))
    twice = np.flatnonzero(high > SAME_RATE * low)
    first, last, low, high = first[twice], last[twice], low[twice], high[twice]
    # One curve that moves on within a number, as under a progress bar, has left these rates by the next.
    are_apart = np.minimum(high[1:], high[:-1]) > SAME_RATE * np.maximum(low[1:], low[:-1])
    # Between the last rows of two numbers, a curve that is ahead has come to a new one.
    take_turns = np.diff(np.searchsorted(np.sort(order[edges]), last)) > 0
    if np.sum(are_apart & take_turns) < MIN_TURNS or are_apart.mean() < 0.5:
        return None
    sizes, higher_last = np.diff(edges, append=len(order)), rates[last] > rates[first]
    in_step = np.all(numbers[1:] >= numbers[:-1]) and np.ptp(sizes[:-1]) == 0 and np.ptp(higher_last * 1) == 0
    return Overlap(numbers[first[0]], low[0], high[0], int(sizes[0]) if in_step else None)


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
