"""Recognises one rate that a log prints to two precisions, as a scheduler's message and a loop's line do."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from lrexp.trace import RateLog

# Rounding to three digits or more changes a rate by less than this share of it.
MAX_CHANGE = 5.1e-3
# A log with more levels has no held rates, which alone are printed twice.
MAX_LEVELS = 5000


def with_one_precision(log: RateLog) -> RateLog:
    """The log with the longer of two spellings, where neighbouring rows of its first group hold one rate."""
    rates = log.trace.rates[0]
    with np.errstate(all="ignore"):
        starts = np.append(0, np.flatnonzero(np.diff(rates)) + 1)
        changes = np.abs(np.diff(rates[starts]) / rates[starts[1:]])
    if len(starts) > MAX_LEVELS or not np.any(changes < MAX_CHANGE):
        return log
    # The levels between two larger changes, which are `edges[i]` up to `edges[i + 1]`
    edges = [0, *(np.flatnonzero(~(changes < MAX_CHANGE)) + 1).tolist(), len(starts)]
    bounds, around = np.append(starts, len(rates)), np.concatenate([[np.inf], changes, [np.inf]])
    joined = log.trace.rates.copy()
    rounding = np.zeros_like(joined) if log.trace.rounding is None else log.trace.rounding.copy()
    for first, end in pairwise(edges):
        values = set(rates[starts[first:end]].tolist())
        if len(values) != 2 or 10 * changes[first] > min(around[first], around[end]):
            continue
        short, long = sorted(values, key=lambda rate: len(f"{rate:.15e}".partition("e")[0].rstrip("0")))
        if any(float(f"{long:.{digits}e}") == short for digits in range(2, 15)):
            joined[0, bounds[first] : bounds[end]] = long
            # Other levels may be printed only in the shorter way, for which torch has five digits.
            rounding[0] = np.maximum(rounding[0], np.abs(rates) * max(changes[first], 5e-5))
    if np.array_equal(joined, log.trace.rates, equal_nan=True):
        return log
    return replace(log, trace=replace(log.trace, rates=joined, rounding=rounding))
