"""Decides which parameter group of one source is compared with which of another."""

import re

import numpy as np

from lrexp.trace import Floats, RateLog

# The sources that may have the rate of the optimizer's first group alone, also if it is not the highest
FIRST_GROUP_ONLY = ("huggingface", "llamafactory", "megatron", "console", "pattern", "trace")
# A column whose name gives only its group's position, such as `lr`, `lr_1` or `lr-AdamW/pg2`
NUMBERED = re.compile(r"lr|learning_rate|.*\d")


def paired(first: RateLog, second: RateLog) -> tuple[RateLog, RateLog]:
    """The two logs, with the groups that are to be compared at the same positions.

    Groups pair by name. Equally many numbered ones pair by position, and others by the rank of their peak.
    """
    if len(first.columns) > len(second.columns):
        return _ordered_as(second, first), second
    return first, _ordered_as(first, second)


def _ordered_as(fewer: RateLog, log: RateLog) -> RateLog:
    """The log, with the counterparts of the groups of `fewer` in front."""
    wanted, names = ([name.rpartition("/")[2].lower() for name in each.columns] for each in (fewer, log))
    is_named = len(set(names)) == len(names) and len(set(wanted)) == len(wanted)
    if is_named and set(wanted) <= set(names) and (len(wanted) > 1 or "/" in fewer.columns[0]):
        front = [names.index(name) for name in wanted]
    elif len(wanted) == len(names) and all(map(NUMBERED.fullmatch, wanted + names)):
        return log
    elif len(wanted) == 1 and fewer.source in FIRST_GROUP_ONLY:
        gaps = np.abs(_peaks(log) - _peaks(fewer))
        front = [min(log.highest_group, 0, key=lambda group: gaps[group])]
    else:
        counterparts = dict(zip(_highest_to_lowest(fewer), _highest_to_lowest(log), strict=False))
        front = [counterparts[group] for group in range(len(wanted))]
    return log.with_groups(front + [group for group in range(len(names)) if group not in front])


def _peaks(log: RateLog) -> Floats:
    peaks: Floats = log.trace.rates.max(axis=1)
    return peaks


def _highest_to_lowest(log: RateLog) -> list[int]:
    peaks, highest = _peaks(log), log.highest_group
    return sorted(range(len(peaks)), key=lambda group: (group != highest, -peaks[group]))
