"""Fits a schedule to a log, and finds its faults."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from lrexp import formats
from lrexp.analysis.config_rules import as_stated, config_faults
from lrexp.analysis.doubled_drops import without_doubled_drops
from lrexp.analysis.end_rules import end_faults, growth_of
from lrexp.analysis.expectations import Expected, contradicted, unmet
from lrexp.analysis.false_start import without_false_start
from lrexp.analysis.fitting.approximate import coarse_decay, decay_under_warmup
from lrexp.analysis.fitting.fit import Fit, fit_piecewise, identify_schedule
from lrexp.analysis.plan_rules import plan_faults
from lrexp.analysis.precisions import with_one_precision
from lrexp.analysis.progress import progress
from lrexp.analysis.rules import TOO_FEW, Finding, FittedRun, curve_faults, too_few_points
from lrexp.trace import RateLog, Stated, at_rows

SEVERITIES = ("error", "warning", "note")
# Of a run with more phases, so many of the last are judged.
MAX_PHASES = 16


@dataclass(frozen=True)
class Check(FittedRun):
    """The result of `lrexp check` on one log: its fit, and what the rules found."""

    # The most severe first
    findings: tuple[Finding, ...]
    # The findings of the rules that were waived
    ignored: tuple[Finding, ...] = ()
    # Whether the points are too few to confirm or contradict what was expected, or show no rate at all
    undecided: bool = False

    @property
    def too_few_points(self) -> bool:
        """True if the log has too little to judge, so that having no fault says nothing."""
        return any(finding.rule == TOO_FEW for finding in (*self.findings, *self.ignored))

    @property
    def clean(self) -> bool:
        """True if there is no error and no warning."""
        return all(finding.severity == "note" for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        """What `lrexp check --json` prints."""
        optional = {"ignored": [each.to_json() for each in self.ignored], "left_out": dict(self.log.left_out)}
        return {
            "format": formats.CHECK_OUTPUT.number,
            "source": self.log.source,
            "points": len(self.log.trace.steps),
            "fit": None if self.fit is None else self.fit.to_json(),
            "findings": [each.to_json() for each in self.findings],
            **{key: value for key, value in optional.items() if value},
        }


def check(
    log: RateLog,
    expected: str | Expected | None = None,
    ignore: Collection[str] = (),
    *,
    partial: bool = False,
) -> Check:
    """The schedule and the faults of a log. Any schedule but the `expected` one, or shape, is a fault.

    It judges the highest parameter group, which comes first in the result's log. The findings of the rules in
    `ignore` are set apart. With `partial` the run may still be going, and only what its rates so far
    contradict is a fault.
    """
    run = _fitted(log, partial)
    expected = expected if isinstance(expected, Expected) else Expected(expected)
    too_few, wrong = too_few_points(run), list((contradicted if partial else unmet)(expected, run))
    findings = [*_faults_by_phase(run), *config_faults(run.log)]
    # Few points say little of the curve, but where the log ends is certain.
    findings += [*too_few, *(each for each in wrong if not too_few or partial or _is_of_end(each, run))]
    known = {(each.rule, each.step) for each in findings}
    findings += [Finding(*each) for each in log.observed if each[:2] not in known]
    findings.sort(key=lambda each: (SEVERITIES.index(each.severity), each.step or 0))
    kept = tuple(each for each in findings if each.rule not in ignore)
    ignored = tuple(each for each in findings if each.rule in ignore)
    unconfirmed = any(each.rule not in ignore for each in wrong)
    undecided = bool(too_few) and TOO_FEW not in ignore and (unconfirmed or log.rounded_to_zero)
    return Check(run.log, run.piecewise, run.fit, run.progress, partial, kept, ignored, undecided)


def _faults(run: FittedRun) -> list[Finding]:
    return [*curve_faults(run), *end_faults(run), *plan_faults(run)]


def _faults_by_phase(run: FittedRun) -> list[Finding]:
    """The faults of the rates. Where a new optimizer began a schedule of its own, each is judged alone."""
    log, steps = run.log, run.log.trace.steps
    starts = [0, *(step for step in log.phases if 0 < step <= steps[-1])]
    if len(starts) == 1:
        return _faults(run)
    found: dict[str, Finding] = {}
    for start, end in list(zip(starts, [*starts[1:], log.done], strict=True))[-MAX_PHASES:]:
        trace, is_last = at_rows(log.trace, (start <= steps) & (steps < end)), start == starts[-1]
        if not len(trace.steps):
            continue
        # An earlier phase may have been ended early on purpose.
        length = trace.length - start if is_last and trace.length else None
        phase = replace(
            log,
            trace=replace(trace, steps=trace.steps - start, length=length),
            done=end - start,
            stated=log.stated if is_last else Stated(),
            resumed_at=tuple(step - start for step in log.resumed_at if start < step < end),
        )
        for each in _faults(_fitted(phase, run.partial or not is_last)):
            if each.severity != "note":
                message = (
                    f"In the phase from step {start:,}, counted from there: " * bool(start) + each.message
                )
                step = None if each.step is None else start + each.step
                found.setdefault(each.rule, replace(each, step=step, message=message))
    return list(found.values())


def _is_of_end(finding: Finding, run: FittedRun) -> bool:
    return finding.rule == "wrong-total" and run.progress.short


def _fitted(log: RateLog, partial: bool) -> FittedRun:
    """The log with the fit of its highest group."""
    if log.length_assumed:
        log = replace(log, trace=replace(log.trace, length=None))
    log = with_one_precision(without_doubled_drops(without_false_start(log.highest_first())))
    piecewise = fit_piecewise(log.trace)
    fit = None if piecewise is None else identify_schedule(piecewise, log.trace.length, log.done)
    if fit is not None and log.warms_up_within_epochs:
        fit = _with_warmup_by_update(fit)
    elif fit is None and piecewise is not None and not piecewise.breakpoints:
        shape = (decay_under_warmup if log.warms_up_within_epochs else coarse_decay)(piecewise.first.points)
        fit = None if shape is None else Fit(shape, None, None, None, None, piecewise.first)
    fit = as_stated(log, fit, piecewise)
    run = FittedRun(log, piecewise, fit, progress(log), partial)
    return replace(run, log=replace(log, range_test=True)) if growth_of(run) == "range test" else run


def _with_warmup_by_update(fit: Fit) -> Fit:
    """The fit, corrected for a warm-up that rises from 0 on every update and is logged at each epoch's end.

    The first row is an epoch into that warm-up, which so seems an epoch shorter, and like a one-cycle's.
    """
    decay = fit.segment.decay
    shape = decay.form if fit.shape == "onecycle" and decay is not None else fit.shape
    return replace(fit, shape=shape, warmup=fit.warmup and fit.warmup + 1)
