"""`lrexp.compare`: whether two traces have the same learning rates, and how they differ."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import permutations
from typing import Any

import numpy as np

from lrexp.analysis.causes import Cause, Names, find_causes, significant_gaps
from lrexp.analysis.landmarks import Landmarks
from lrexp.analysis.pairing import paired
from lrexp.analysis.plural import pluralize
from lrexp.analysis.progress import progress, row_interval
from lrexp.errors import InputError
from lrexp.trace import RateLog, Trace, shared_rows


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `lrexp.compare`. It is true only if the traces match, so it can be asserted.

    Attributes:
        match: Whether the rates agree, and the lengths too if both traces state one.
        first_difference: The first step at which they differ, or None.
        max_gap: The largest difference, as a share of the first trace's peak. None if that is 0.
        lr_sum_ratio: The sum of the second trace's rates over the first's, on the shared steps.
        causes: The reasons for the difference, each with an `id` and a `message`.
        error: Why a run's baseline could not be built or compared. `compare` itself raises instead.

    Example:
        >>> result = Comparison(match=False, first_difference=3)
        >>> bool(result), result.in_words()
        (False, 'differs from step 3')
    """

    match: bool
    first_difference: int | None = None
    max_gap: float | None = None
    lr_sum_ratio: float | None = None
    causes: tuple[Cause, ...] = ()
    error: str | None = None
    # The two traces, for a notebook to draw
    traces: tuple[Trace, Trace] | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return f"<Comparison: {self.in_words()}>"

    def _repr_html_(self) -> str:
        from lrexp.report.notebook import comparison_html

        return comparison_html(self)

    def __bool__(self) -> bool:
        return self.match

    def in_words(self) -> str:
        """One line, such as "matches" or "differs from step 4; its decay ends 1 step earlier"."""
        if self.error is not None:
            return f"not compared. {self.error}"
        if self.match:
            return "matches"
        return "; ".join([f"differs from step {self.first_difference}", *(c.message for c in self.causes)])

    def to_json(self) -> dict[str, Any]:
        """The fields as a dict. `error` is left out if there is none."""
        fields = asdict(replace(self, traces=None))
        return {key: x for key, x in fields.items() if key not in ("error", "traces") or x is not None}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Comparison":
        """The inverse of `to_json`. Other keys are ignored."""
        causes = tuple(Cause(cause["id"], cause["message"]) for cause in fields["causes"])
        plain = {key: fields[key] for key in ("match", "first_difference", "max_gap", "lr_sum_ratio")}
        return cls(**plain, causes=causes, error=fields.get("error"))


def compare(first: Trace, second: Trace, *, partial: bool = False) -> Comparison:
    """Compares the learning rates of two traces, on the steps and the parameter groups that both have.

    Rates match within 1e-6 of the first trace's peak, or within a log's printed precision if that is coarser.
    Traces that state different lengths never match, and nor does a run that ended early. A trace of
    one group is compared with the other's first or highest group, whichever has the nearer peak.

    Args:
        first: The reference, such as a trace from `lrexp.read`. Messages call it "this run".
        second: The trace that is compared with it, and that the messages describe.
        partial: Whether to accept a run that is still going.

    Returns:
        A `Comparison`, which is true only if they match.

    Raises:
        InputError: If the traces have no step in common, or a rate is not finite.

    Example:
        >>> import lrexp, numpy as np
        >>> rates = np.array([[0.1, 0.2, 0.1]])
        >>> first, second = (lrexp.Trace.from_start(r, length=3) for r in (rates, 2 * rates))
        >>> lrexp.compare(first, second).in_words()
        'differs from step 0; is the same curve, times 2'
    """
    this, other = paired(RateLog.of(first), RateLog.of(second))
    comparison = replace(compare_as(Names(), this.trace, other.trace), traces=(this.trace, other.trace))
    logs = {"this run": this, "the other": other}
    return comparison if partial else with_early_ends(comparison, logs)


def with_early_ends(comparison: Comparison, logs: Mapping[str, RateLog]) -> Comparison:
    """The comparison of two named logs, in which ending before the plan or the other is a difference."""
    ends = {}
    for (name, log), (other_name, other) in permutations(logs.items()):
        own, interval = progress(log), row_interval(log)
        if own.short:
            ends[f"{name} ends after {own.words}"] = log.done
        elif not own.complete and log.done + interval < other.done + log.trace.dense:
            words = (
                f"{name} ends after {pluralize(log.done, log.unit)}, and {other_name} after {other.done:,}"
            )
            ends[words] = log.done
    if not ends:
        return comparison
    starts = [*ends.values(), *([] if comparison.first_difference is None else [comparison.first_difference])]
    causes = (*comparison.causes, Cause("ended-early", "; ".join(ends)))
    return replace(comparison, match=False, first_difference=min(starts), causes=causes)


# A log can hold any number, and a gap may be too wide for a float.
@np.errstate(over="ignore", invalid="ignore")
def compare_as(names: Names, first: Trace, second: Trace) -> Comparison:
    """`compare`, with other names for the two traces in its messages."""
    rows, other_rows = shared_rows(first.steps, second.steps)
    if not len(rows):
        raise InputError("The two traces have no step in common.")
    second_owner = "Its" if names.second is None else f"{names.second}'s"
    for trace, owner in ((first, f"{names.first.capitalize()}'s"), (second, second_owner)):
        broken = ~np.isfinite(trace.rates).all(axis=0)
        if broken.any():
            raise InputError(f"{owner} rate at step {trace.steps[broken.argmax()]} is not finite.")
    groups = min(len(first.rates), len(second.rates))
    first_rates, second_rates = first.rates[:groups, rows], second.rates[:groups, other_rows]
    peaks = first.rates[:groups].max(axis=1)
    gaps = np.abs(second_rates - first_rates).max(axis=1)[peaks > 0] / peaks[peaks > 0]

    # Most logs state no length. Two that have every step up to the same one are taken to end there.
    end_together = all(
        x.dense and x.length in (None, len(rows)) and len(x.steps) == len(rows) for x in (first, second)
    )
    starts: list[int] = []
    causes: dict[str, Cause] = {}
    for group in range(groups):
        pair = Landmarks.of(first, group), Landmarks.of(second, group)
        if end_together:
            pair = replace(pair[0], whole=True), replace(pair[1], whole=True)
        mismatches = np.flatnonzero(significant_gaps(*pair))
        if len(mismatches):
            starts.append(int(first.steps[rows[mismatches[0]]]))
            for cause in find_causes(*pair, names.first):
                where = f"in parameter group {group}, " if group else ""
                causes.setdefault(cause.id, Cause(cause.id, where + names.about_second(cause.message)))
    if first.length is not None and second.length is not None and first.length != second.length:
        starts.append(min(first.length, second.length))
        causes["length"] = Cause(
            "length",
            names.about_second(f"runs for {pluralize(second.length, 'step')} (not {first.length:,})"),
        )

    return Comparison(
        match=not starts,
        first_difference=min(starts, default=None),
        max_gap=float(gaps.max()) if len(gaps) else None,
        lr_sum_ratio=float(second_rates.sum() / first_rates.sum()) if first_rates.sum() > 0 else None,
        causes=tuple(causes.values()),
    )
