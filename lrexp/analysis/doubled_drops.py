"""Recognises the rows that `scheduler.get_lr()` misprints at each drop of a step decay."""

import numpy as np

from lrexp.trace import RateLog, TracedConfig, at_rows

TOLERANCE = 1e-3


def without_doubled_drops(log: RateLog) -> RateLog:
    """The log without the rows at which a drop's factor is applied twice, for a moment.

    torch's `StepLR` and `MultiStepLR` return that from `get_lr()` in a milestone's epoch.
    No update uses it. Rates that lrexp recorded or traced itself are real, and are kept.
    """
    if isinstance(log, TracedConfig) or log.source in ("lrexp", "watch", "trace"):
        return log
    rates = log.trace.rates[0]
    starts = np.flatnonzero(np.append(True, rates[1:] != rates[:-1]))
    levels, rows = rates[starts], np.diff(starts, append=len(rates))
    before, dip, after = levels[:-2], levels[1:-1], levels[2:]
    with np.errstate(all="ignore"):
        is_doubled = (dip > 0) & (dip < after) & (np.abs(before * dip / after**2 - 1) < TOLERANCE)
    is_doubled &= (after < 0.96 * before) & (rows[1:-1] < rows[:-2])
    if not is_doubled.any():
        return log
    kept = ~np.repeat(np.concatenate([[False], is_doubled, [False]]), rows)
    return log.with_rows(at_rows(log.trace, kept), "that get_lr() misprints at a drop")
