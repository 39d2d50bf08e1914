"""DeepSpeed's logs."""

import re
from dataclasses import replace
from itertools import compress

import numpy as np

from lrexp.readers.logs import LineFormat, LogFormat
from lrexp.readers.numbering import Numbering
from lrexp.readers.parsing.text import text_batches
from lrexp.readers.source import Source
from lrexp.trace import RateLog, rate_column

# The type around a rate that was no plain float, as in `tensor(0.001, device='cuda:0')`
WRAPPED = re.compile(r"[\w.]+\(([^,()]*)[^()]*\)")


class DeepSpeedLines(LineFormat):
    """Lines such as `step=10, skipped=0, lr=[0.001, 0.0001], mom=[...]`."""

    name = "deepspeed"
    title = "DeepSpeed"
    pattern = (
        r"step\s?=\s?(?P<step>\d{1,15}),\s*skipped\s?=\s?(?P<skipped>\d{1,15}),"
        r"\s*lr\s?=\s?\[(?P<lr>[^]\n]{1,50000})]"
    )
    lower_case = True
    numbering = Numbering(next_rate=True)

    def columns(self, groups: dict[str, list[str]]) -> dict[str, list[str]]:
        """Drops the lines of relaunches, and splits each list of rates into a column for each group."""
        kept = _used_lines(groups["step"])
        columns = groups if all(kept) else {name: list(compress(x, kept)) for name, x in groups.items()}
        lists = [WRAPPED.sub(r"\1", each) if "(" in each else each for each in columns.pop("lr")]
        for group in range(lists[0].count(",") + 1):
            columns[rate_column(group)] = [each.partition(",")[0] for each in lists]
            lists = [each.partition(",")[2] for each in lists]
        return columns

    def annotate(self, log: RateLog, source: Source) -> RateLog:
        return replace(log, range_test=any("lrrangetest" in x.lower() for x in text_batches(source.text)))


class SampleNumbering(Numbering):
    """It logs the next rate after every update, by the number of samples so far."""

    def to_steps(self, log: RateLog, done: int | None = None) -> RateLog:
        batch = max(int(np.gcd.reduce(log.trace.steps)), 1)
        trace = replace(log.trace, steps=log.trace.steps // batch)
        log = replace(log.with_metric_steps(lambda samples: samples // batch), trace=trace)
        return super().to_steps(log).noting(f"It counts in samples, of which an update has {batch:,}.")


class DeepSpeedScalars(LogFormat):
    """The scalars that its monitor logs to TensorBoard and to Weights & Biases."""

    name = "deepspeed"
    title = "DeepSpeed"
    rate_name = r"train/samples/lr"
    numbering = SampleNumbering(next_rate=True)


def _used_lines(steps: list[str]) -> list[bool]:
    """False for each line of step 0 that no update used. A launch prints one before it loads a checkpoint."""
    kept = [int(step) > 0 for step in steps]
    later = list(compress(steps, kept))
    resumed = len(later) > 1 and int(later[0]) > 2 * abs(int(later[-1]) - int(later[-2])) > 0
    kept[0] = kept[0] or not resumed
    return kept
