"""`Trace`, the learning rate of each update of a run, and `RateLog`, a trace that was read from a file."""

import csv
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lrexp.errors import IgnoredSetting, InputError
from lrexp.files import replacing

Floats = NDArray[np.float64]
Steps = NDArray[np.int64]
# The reason in `RateLog.left_out` for the rows of other runs in the same file
OTHER_RUNS = "of other runs or false starts"
# A rate that is printed as 0 to within this is too small to learn with.
NEGLIGIBLE_RATE = 6e-7


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The learning rates of a run: `rates[g, i]` is what update `steps[i]` used in parameter group `g`.

    `lrexp.record` and `lrexp.read` return one, and `lrexp.compare` takes two.

    Args:
        steps: The updates that it has, counted from 0 and rising. A log may have only every tenth.
        rates: An array with a row for each parameter group and a column for each of `steps`.
        length: The steps that the run was planned to have, if known. One that ended early has fewer.
        rounding: How far each rate may be from the true one, if its source rounded them.

    Example:
        >>> trace = Trace(steps=np.array([0, 10, 20]), rates=np.array([[0.0, 0.1, 0.05]]))
        >>> int(trace.steps[trace.rates[0].argmax()])
        10
    """

    steps: Steps
    rates: Floats
    length: int | None = None
    rounding: Floats | None = None

    def __repr__(self) -> str:
        if not self.rates.size:
            return "<Trace of no steps>"
        parts = [f"{len(self.steps):,} rates from step {self.steps[0]:,} to {self.steps[-1]:,}"]
        parts += [f"{len(self.rates)} groups"] * (len(self.rates) > 1)
        parts += [f"peak {self.rates.max():.4g}", *[f"length {self.length or 0:,}"] * bool(self.length)]
        return f"<Trace of {', '.join(parts)}>"

    def _repr_html_(self) -> str:
        from lrexp.report.notebook import trace_html

        return trace_html(self)

    @classmethod
    def from_start(cls, rates: Floats, length: int | None) -> "Trace":
        """A trace of every update from the first, at full precision."""
        return cls(np.arange(rates.shape[1], dtype=np.int64), rates, length)

    @property
    def dense(self) -> bool:
        """True if it has every update from step 0 to its last."""
        return int(self.steps[-1]) == len(self.steps) - 1

    @property
    def whole(self) -> bool:
        """True if it has every update of the run's planned length."""
        return self.dense and len(self.steps) == self.length

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a CSV file with the columns `step`, `lr`, `lr_1`, ..., which `lrexp.read` reads back.

        Args:
            path: The file to write or replace. Its folder must exist.

        Example:
            lrexp.record(scheduler, steps=1000).save("before.csv")
        """
        # A reader judges precision by the digits, so exact rates get all 17 and rounded ones no more.
        spell = "{:.16e}".format if self.rounding is None else repr
        try:
            with replacing(Path(path)) as file:
                writer = csv.writer(file, lineterminator="\n")
                writer.writerow(["step", *map(rate_column, range(len(self.rates)))])
                columns = (map(spell, map(float, group)) for group in self.rates)
                writer.writerows(zip(map(int, self.steps), *columns, strict=True))
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def rate_column(group: int) -> str:
    """The name of a parameter group's column in our own files: `lr`, `lr_1`, `lr_2`, ..."""
    return f"lr_{group}" if group else "lr"


def shared_rows(first: Steps, second: Steps) -> tuple[Steps, Steps]:
    """The positions, in each of two rising arrays, of the steps that both have."""
    found = np.minimum(np.searchsorted(second, first), len(second) - 1)
    shared = second[found] == first
    return np.flatnonzero(shared), found[shared]


def last_of_each(steps: Floats | Steps) -> NDArray[np.bool_]:
    """True for each row whose step is below those of all later rows."""
    lowest_after = np.minimum.accumulate(steps[::-1])[::-1][1:]
    return np.append(steps[:-1] < lowest_after, True)


def at_rows(trace: Trace, rows: slice | NDArray[np.bool_] | Steps) -> Trace:
    """The trace with only some of its steps, chosen by position."""
    rounding = None if trace.rounding is None else trace.rounding[:, rows]
    return replace(trace, steps=trace.steps[rows], rates=trace.rates[:, rows], rounding=rounding)


@dataclass(frozen=True, eq=False)
class Series:
    """A metric that was logged beside the rates, such as a loss. It may have rows that the rates lack."""

    # Rising, and numbered as the steps of the log's trace are
    steps: Steps
    # A loss that diverged may be NaN or infinite.
    values: Floats


@dataclass(frozen=True)
class Stated:
    """What a run states about itself. A length that its rows count up to is its trace's `length`."""

    # From its log and the files beside it, as they are written. A nested key is dotted: `optim.lr`.
    arguments: Mapping[str, str] = field(default_factory=dict)
    # The epoch on its last row, as it is printed
    epoch: float | None = None
    # How many more rows its last ETA has time for
    rows_left: float | None = None
    # Whether it says that its training loop came to an end, and was not interrupted
    ended: bool = False


@dataclass(frozen=True)
class RateLog:
    """The trace in a log or a config, with what else its reader knows of the run."""

    # The kind of source, such as `huggingface`
    source: str
    trace: Trace
    # The source's name for each parameter group
    columns: tuple[str, ...]
    # The steps that the run is known to have made, which a sparse trace does not show
    done: int
    # What the trace's steps count
    unit: Literal["step", "epoch"] = "step"
    # Whether an epoch's rate is that of its last update
    epoch_ends: bool = False
    # Whether the warm-up rises from 0 on every update, although the rows are the ends of epochs
    warms_up_within_epochs: bool = False
    # Whether a warm-up of (step + 1) / W, which uses the peak twice, is meant, as in nanoGPT and llm.c
    may_warm_up_from_one: bool = False
    steps_per_epoch: int | None = None
    # Whether `steps_per_epoch` was estimated, to number rows whose steps start again in each epoch
    epoch_size_assumed: bool = False
    # Whether the run is a range test, whose rate rises to its end by design
    range_test: bool = False
    # Whether the trace's length is only the number of rows in a file that we saved
    length_assumed: bool = False
    # The file, or the folder of event files, that a log was read from
    path: Path | None = field(default=None, kw_only=True)
    # What the reader assumed or left out
    notes: tuple[str, ...] = ()
    # The number of rows that have a rate and are not in the trace, by the reason
    left_out: Mapping[str, int] = field(default_factory=dict)
    # Whether it has no counter, so that the trace's steps only count its rows
    steps_assumed: bool = False
    # The losses and other numbers, by the log's own names. Empty unless `load` was asked for them.
    metrics: Mapping[str, Series] = field(default_factory=dict)
    stated: Stated = field(default_factory=Stated, kw_only=True)
    # Of a watched program: the steps at which it was resumed, and each finding's rule, step and message
    resumed_at: tuple[int, ...] = field(default=(), kw_only=True)
    observed: tuple[tuple[str, int | None, str], ...] = field(default=(), kw_only=True)
    # Likewise: the steps at which a new optimizer began a schedule of its own
    phases: tuple[int, ...] = field(default=(), kw_only=True)

    @classmethod
    def of(cls, trace: Trace, source: str = "trace", *, ended: bool = False) -> "RateLog":
        """A bare trace as a log. `ended` says that its run is known to have come to its end."""
        columns = tuple(map(rate_column, range(len(trace.rates))))
        return cls(source, trace, columns, int(trace.steps[-1]) + 1, stated=Stated(ended=ended))

    @property
    def highest_group(self) -> int:
        """The parameter group with the highest peak, and the first of equals.

        A group that starts high and joins the first one's warm-up, as YOLO's biases do, is not higher.
        Nor is one that is added later, and has the rate 0 until then.
        """
        rates = np.nan_to_num(self.trace.rates, nan=0, posinf=0)
        joins = (rates[:, -1] == rates[0, -1]) & (rates[0, -1] > 0) & (rates[0].argmax() > 0)
        starts_high = (rates.argmax(axis=1) == 0) & (joins | self.warms_up_within_epochs)
        starts = np.where(rates.any(axis=1), (rates > 0).argmax(axis=1), rates.shape[1])
        peaks = np.where(starts_high | (starts > starts.min() + 1), 0, rates.max(axis=1))
        return int(np.argmax(peaks >= peaks.max() * (1 - 1e-9)))

    def highest_first(self) -> "RateLog":
        """The same log, with its highest parameter group in front of the others."""
        highest = self.highest_group
        return self.with_groups(sorted(range(len(self.columns)), key=lambda group: group != highest))

    def with_groups(self, order: list[int]) -> "RateLog":
        """The same log, with its parameter groups in this order."""
        if order == list(range(len(self.columns))):
            return self
        rounding = None if self.trace.rounding is None else self.trace.rounding[order]
        trace = replace(self.trace, rates=self.trace.rates[order], rounding=rounding)
        return replace(self, trace=trace, columns=tuple(self.columns[group] for group in order))

    @property
    def rounded_to_zero(self) -> bool:
        """True if every rate is printed as 0, with too few digits to show that it is."""
        rounding = self.trace.rounding
        return rounding is not None and rounding[0].min() > NEGLIGIBLE_RATE and not self.trace.rates.any()

    @property
    def holds_other_runs(self) -> bool:
        """True if its file also has the rows of other runs."""
        return OTHER_RUNS in self.left_out

    def with_metric_steps(self, renumber: Callable[[Steps], Steps]) -> "RateLog":
        """The same log, with the steps of its metrics renumbered. Where two coincide, the later counts."""
        metrics = {}
        for name, series in self.metrics.items():
            steps = np.maximum(renumber(series.steps), 0)
            kept = last_of_each(steps)
            metrics[name] = Series(steps[kept], series.values[kept])
        return replace(self, metrics=metrics)

    def noting(self, *notes: str) -> "RateLog":
        """The same log, with these notes added."""
        return replace(self, notes=(*self.notes, *notes))

    def with_rows(self, trace: Trace, reason: str) -> "RateLog":
        """The same log with a trace of fewer rows. `reason` says why the others are left out."""
        count = self.left_out.get(reason, 0) + len(self.trace.steps) - len(trace.steps)
        return replace(
            self, trace=trace, left_out={**self.left_out, reason: count} if count else self.left_out
        )

    def in_steps(self, steps_per_epoch: int) -> "RateLog":
        """The same log, with epochs turned into steps, or with its estimate of their size corrected."""
        if self.epoch_size_assumed and (assumed := self.steps_per_epoch) and assumed <= steps_per_epoch:
            late = int(self.trace.steps[0] > 0)  # an epoch's last row may be numbered from 1

            def stretch(steps: Steps) -> Steps:
                epochs: Steps = np.maximum(steps - late, 0) // assumed
                return steps + epochs * (steps_per_epoch - assumed)

            trace = replace(self.trace, steps=stretch(self.trace.steps), length=None)
            log = replace(self.with_metric_steps(stretch), trace=trace, done=int(trace.steps[-1]) + 1)
            return replace(log, steps_per_epoch=steps_per_epoch, epoch_size_assumed=False).noting(
                f"That is corrected to {steps_per_epoch:,}."
            )
        if self.unit == "step":
            return self
        steps = self.trace.steps * steps_per_epoch + (steps_per_epoch - 1 if self.epoch_ends else 0)
        return replace(
            self.with_metric_steps(lambda epochs: (epochs + 1) * steps_per_epoch - 1),
            trace=replace(
                self.trace, steps=steps, length=self.trace.length and self.trace.length * steps_per_epoch
            ),
            done=self.done * steps_per_epoch,
            unit="step",
            steps_per_epoch=steps_per_epoch,
        )


@dataclass(frozen=True, kw_only=True)
class TracedConfig(RateLog):
    """The rates that a trainer's config would give, with what its keys state."""

    # Its keys, with every value filled in
    keys: Mapping[str, object] | None = None
    stated_peak: float | None = None
    stated_warmup: int | None = None
    # Its shape and floor, only where they cannot be fitted, because its decay goes at an uneven pace
    stated_decay: tuple[str, float] | None = None
    # The keys that have no effect
    ignored: tuple[IgnoredSetting, ...] = ()
