"""The logs of Hugging Face's `Trainer`."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

from lrexp.curves import values
from lrexp.readers.columns import Layout
from lrexp.readers.extrapolation import decay_end, warmup_origin, warmup_rows
from lrexp.readers.logs import LogFormat
from lrexp.readers.logs.console import Console
from lrexp.readers.numbering import Numbering, from_next_rates, from_one
from lrexp.readers.parsing import records
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.text import CUT_OFF, NoRates
from lrexp.readers.reader import Score
from lrexp.readers.source import Source
from lrexp.trace import RateLog, Trace

RATE = "learning_rate"
# The first release of transformers that logs the rate that an update used, and not the next one
USED_RATES_FROM = (4, 51)
# The release that added `best_global_step` to `trainer_state.json`
BEST_STEP_FROM = (4, 50)
VERSION = re.compile(r"transformers_version\W{1,9}(\d{1,3})\.(\d{1,3})")

Release = tuple[int, int]


@dataclass(frozen=True)
class TrainerNumbering(Numbering):
    """Updates count from 1. A row has the rate that was used, or before transformers 4.51 the next one."""

    epoch_ends: bool = True
    # The releases that may have written the log, as far as it shows that by other means than its rates
    oldest: Release = (0, 0)
    newest: Release = (999, 0)

    def to_steps(self, log: RateLog, done: int | None = None) -> RateLog:
        if log.trace.steps[0] == 0:
            return log
        done = max(done or 0, int(log.trace.steps[-1]))
        if self.oldest < USED_RATES_FROM and self._has_next_rates(log.trace, log.trace.length or done):
            note = "Each row holds the next update's rate, as in transformers before 4.51."
            return from_next_rates(log, done).noting(note)
        return replace(from_one(log), done=done)

    def _has_next_rates(self, trace: Trace, length: int) -> bool:
        """True if, under the file's own numbers, the warm-up starts at 0 or the decay ends with the run."""
        origin, decay = warmup_origin(trace), decay_end(trace)
        if origin == 1 or (decay is not None and decay.step == length + 1):
            return False
        if self.newest < USED_RATES_FROM:
            return True
        ends = decay is not None and decay.step == length and (origin == 0 or warmup_rows(trace) < 2)
        # `cosine_warmup_with_min_lr`, which is newer than 4.51, is a step ahead of the other schedules. So
        # its log is the same as an older release's log of a cosine.
        if self.oldest >= BEST_STEP_FROM:
            return ends and decay is not None and not decay.is_cosine
        return (ends or origin == 0) and not (decay is not None and decay.above_zero)

    def from_rows(self, log: RateLog) -> RateLog:
        """Works out `logging_steps`, which is n if a linear warm-up starts from 0 at row 1 / n."""
        rates = log.trace.rates[0, :3].tolist()
        if len(rates) == 3 and 0 < rates[0] < rates[1] and math.isclose(rates[0] + rates[2], 2 * rates[1]):
            start = 1 - rates[0] / (rates[1] - rates[0])
            interval = round(1 / start) if start > 1e-5 else 0
            if interval and abs(interval * start - 1) < 1e-4:
                log = log.with_metric_steps(lambda rows: (rows + 1) * interval - 1)
                trace = replace(log.trace, steps=(log.trace.steps + 1) * interval - 1)
                note = f"It prints no steps, but its warm-up shows that a row is {interval:,} of them."
                return replace(log, trace=trace, done=log.done * interval, steps_assumed=False).noting(note)
        return super().from_rows(log)


class TrainerScalars(LogFormat):
    """The scalars that it reports to TensorBoard, Weights & Biases and their like."""

    name = "huggingface"
    title = "Hugging Face"
    rate_name = r"train/learning_rate"

    def detect(self, source: Source) -> bool:
        # To MLflow it reports them without `train/`.
        names = {RATE, "loss", "epoch"}
        is_ours = "lr_scheduler_type" in source.stated.arguments
        return super().detect(source) or (is_ours and names <= set(self.table(source).names))

    def numbering_of(self, source: Source) -> Numbering:
        return _stated_release(str(source.stated.arguments)) or TrainerNumbering()


class TrainerLines(Console):
    """What it prints, with or without a progress bar: `{'loss': 2.0, 'learning_rate': 6e-06, ...}`."""

    name = "huggingface"
    title = "Hugging Face"
    score = Console.score + 1

    def detect(self, source: Source) -> bool:
        return "{'loss': " in source.free_text and super().detect(source) and RATE in self.table(source).names

    def numbering_of(self, source: Source) -> Numbering:
        # From 5.0 it prints its numbers in quotes.
        by_form = TrainerNumbering(oldest=(5, 0)) if "{'loss': '" in source.text else TrainerNumbering()
        return _stated_release(source.text) or by_form


class LlamaFactory(LogFormat):
    """LLaMA-Factory's `trainer_log.jsonl`, whose rows are the `Trainer`'s."""

    name = "llamafactory"
    title = "LLaMA-Factory"
    score = Score.COLUMN_NAMES + 1
    file_names = ("trainer_log.jsonl",)
    numbering = TrainerNumbering()

    def detect(self, source: Source) -> bool:
        return source.table is not None and {"current_steps", "total_steps"} <= set(source.table.names)


class TrainerState(LogFormat):
    """`trainer_state.json`, whose rows are in `log_history`. Its end may be cut off."""

    name = "huggingface"
    title = "Hugging Face"
    score = Score.OWN_FILE
    file_names = ("trainer_state.json",)
    file_order = 10

    def detect(self, source: Source) -> bool:
        return "log_history" in _state(source)

    def table(self, source: Source) -> LogTable:
        state = _state(source)
        history = state["log_history"]
        table = records.list_table(history if isinstance(history, list) else [], source.keeps)
        counts = (values.as_float(state.get(key)) for key in ("max_steps", "global_step"))
        length, done = (int(count) if 1 <= count <= 1e15 else None for count in counts)
        return replace(table, length=length, done=done, notes=(CUT_OFF,) if source.json_error else ())

    def layout(self, table: LogTable, column: str | None) -> Layout:
        if column is None and not self.rate_columns(table.names):
            raise NoRates(f"it has no rates: no row of log_history has a {RATE}. Lower logging_steps")
        # A subclass of `Trainer` may log the rate under another name.
        layout = super().layout(table, column or (RATE if RATE in table.names else None))
        # Its epochs are fractions, which number no row.
        return replace(layout, counters=replace(layout.counters, epoch=None))

    def numbering_of(self, source: Source) -> Numbering:
        state = _state(source)
        if "best_global_step" not in state:
            return TrainerNumbering(newest=(4, 49)) if "best_metric" in state else TrainerNumbering()
        # The model's config in a checkpoint names the release that saved it.
        config = source.path.with_name("config.json")
        stated = _stated_release(config.read_text(errors="replace")) if config.is_file() else None
        is_own = stated is not None and stated.oldest >= BEST_STEP_FROM
        return stated if stated is not None and is_own else TrainerNumbering(oldest=BEST_STEP_FROM)

    def annotate(self, log: RateLog, source: Source) -> RateLog:
        size = _state(source).get("train_batch_size")
        arguments = {**log.stated.arguments, **({"train_batch_size": str(size)} if size else {})}
        return replace(log, stated=replace(log.stated, arguments=arguments))


def _state(source: Source) -> dict[str, Any]:
    """The source's JSON object, or as much of it as a crash has left. Empty if it has none."""
    state = source.document or source.truncated_document
    return state if isinstance(state, dict) else {}


def _stated_release(text: str) -> TrainerNumbering | None:
    """The numbering of the release that a model's config in the text names."""
    match = VERSION.search(text)
    release = match and (int(match[1]), int(match[2]))
    return TrainerNumbering(oldest=release, newest=release) if release else None
