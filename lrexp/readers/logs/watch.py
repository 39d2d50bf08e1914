"""The traces in a folder of `lrexp watch`."""

import re
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from lrexp import formats
from lrexp.errors import InputError
from lrexp.files import read_json
from lrexp.readers.logs import LogFormat
from lrexp.readers.metrics import metric_source, read_metrics
from lrexp.readers.parsing.text import Unreadable, reading
from lrexp.readers.reader import Score
from lrexp.readers.source import Source
from lrexp.trace import RateLog, Series, Stated, last_of_each

SOURCE = "watch"
WATCH = "watch.json"
OUTPUT = "output.log"
TABLE = re.compile(r"(trace|preview)(-\d+)?\.csv")


class WatchTable(LogFormat):
    """`trace.csv`, `preview.csv` and those of further optimizers, of which `watch.json` says the rest."""

    name = SOURCE
    title = "lrexp"
    score = Score.OWN_FILE + 2

    def detect(self, source: Source) -> bool:
        return (
            bool(TABLE.fullmatch(source.path.name))
            and is_watch(source.path.parent)
            and source.table is not None
        )

    def annotate(self, log: RateLog, source: Source) -> RateLog:
        try:
            traces: list[dict[str, Any]] = read_json(
                source.path.with_name(WATCH), formats.WATCH, itemgetter("traces")
            )
        except InputError as error:
            raise Unreadable(str(error)) from error
        name = source.path.name.replace("preview", "trace")
        spec = next((each for each in traces if each["file"] == name), {})
        log = replace(
            log, trace=replace(log.trace, rounding=None), resumed_at=tuple(spec.get("resumed_at", ()))
        )
        log = replace(log, phases=tuple(spec.get("phases", ())))
        if name != source.path.name:
            return replace(log, trace=replace(log.trace, length=log.done), stated=Stated(ended=True))
        log = replace(
            log,
            trace=replace(log.trace, length=spec.get("length")),
            stated=Stated(ended=spec.get("ended", False)),
            observed=tuple(map(tuple, spec.get("observed", ()))),
        )
        return with_printed_metrics(log, source.path.parent) if source.with_metrics else log


def is_watch(folder: Path) -> bool:
    """True for a folder of `lrexp watch` that no `lrexp run` has used since."""
    return (folder / WATCH).is_file() and not (folder / "origin.json").exists()


def with_printed_metrics(log: RateLog, folder: Path) -> RateLog:
    """The log with the losses and scores that the program has printed, on the steps of its trace."""
    with suppress(InputError), reading(folder / OUTPUT):
        printed = read_metrics(metric_source(folder / OUTPUT))
        first, done = int(log.trace.steps[0]), log.done
        # Epochs, lines and batches are spread evenly over the updates.
        as_printed = printed.unit == "step" and printed.done <= done + 1
        metrics = {}
        for name, series in printed.metrics.items():
            share = (series.steps + (printed.done > series.steps.max())) / max(printed.done, 1)
            steps = (
                series.steps if as_printed else np.ceil(first + share * (done - first)).astype(np.int64) - 1
            )
            kept = last_of_each(steps := np.clip(steps, 0, done - 1))
            metrics[name] = Series(steps[kept], series.values[kept])
        return replace(log, metrics=metrics)
    return log
