"""The text of `lrexp check`, which the terminal and the page share."""

from lrexp.analysis.check import Check
from lrexp.analysis.fitting.fit import Fit
from lrexp.analysis.plural import pluralize
from lrexp.analysis.rules import Finding
from lrexp.store.commands import command_line
from lrexp.trace import RateLog, TracedConfig
from lrexp.translation import MOST_OF_RUN, percent, reproduction
from lrexp.translation.targets.lrexp import overrides

# What is added after the length of a warm-up that is not linear
RAMP_PHRASES = {"log": " along a logarithm", "cosine": " along a cosine"}


def extent(log: RateLog, groups: bool = True) -> str:
    """What the log holds, as in "huggingface, 160 points from step 0 to 159".

    With `groups`, it also says which of several parameter groups is meant.
    """
    steps = log.trace.steps
    words = f"{log.source}, {pluralize(len(steps), 'point')} from {log.unit} {steps[0]:,} to {steps[-1]:,}"
    if len(log.columns) == 1 or not groups:
        return words
    return f"{words}; {log.columns[0]}, of {len(log.columns)} parameter groups"


def rows(log: RateLog) -> str:
    """How many rows count, as in "40 used, 3 left out: 2 of validation, 1 without a step"."""
    used = f"{len(log.trace.steps):,} used"
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in log.left_out.items())
    return (
        f"{used}, {sum(log.left_out.values()):,} left out: {reasons}" if reasons else f"{used}, none left out"
    )


def schedule(found: Check) -> str:
    """The fitted schedule, as in "cosine, peak 0.001, warm-up 16 steps, ...", or why it is unknown."""
    fit, piecewise, unit = found.fit, found.piecewise, found.log.unit
    if piecewise is None:
        return "unknown: no rate is above 0."
    if fit is None:
        if piecewise.still_rising:
            rises = (
                "a range test, which rises" if found.log.range_test else "unknown: the rate is still rising,"
            )
            return f"{rises} up to {piecewise.first.points.scale:.4g}."
        few = len(found.log.trace.steps) < 8
        return f"unknown: {'the points are too few' if few else 'no known shape explains the points'}."
    parts = [
        _shape(fit),
        f"peak {fit.peak:.6g}" if fit.peak is not None else "peak unknown",
        _warmup(fit, unit),
    ]
    parts.append("length unknown" if fit.total is None else f"length {pluralize(fit.total, unit)}")
    if fit.shape != "constant":
        parts.append("floor unknown" if fit.floor is None else f"floor {fit.floor:.6g}")
    if fit.shape == "wsd" and fit.segment.decay is not None:
        parts.append(f"{fit.segment.decay.form} decay from {unit} {fit.decay_start:,}")
    return f"{', '.join(parts)}."


def _shape(fit: Fit) -> str:
    decay = fit.segment.decay
    if fit.shape == "polynomial" and decay is not None:
        return f"polynomial of power {decay.match.curve['power']:.3g}"
    return fit.shape


def _warmup(fit: Fit, unit: str) -> str:
    if not fit.warmup:
        return "warm-up unknown" if fit.warmup is None else "no warm-up"
    form = None if fit.segment.ramp is None else fit.segment.ramp.form
    return f"warm-up {pluralize(fit.warmup, unit)}{RAMP_PHRASES.get(form or '', '')}"


def caveats(found: Check) -> list[str]:
    """Sentences on how far the fit can be trusted, and on what the log's reader assumed."""
    fit, piecewise, unit = found.fit, found.piecewise, found.log.unit
    notes = []
    if fit is not None and piecewise is not None:
        decay, points = fit.segment.decay, fit.segment.points
        if fault := next((each for each in piecewise.breakpoints if each.kind != "restart"), None):
            notes.append(f"This describes the rates before {unit} {fault.step:,}.")
        elif not piecewise.breakpoints and points.last < found.log.trace.steps[-1] - 2 * points.stair:
            notes.append(f"This describes the rates up to {unit} {points.last:,.0f}.")
        if points.stair > 1 and fit.shape != "step":
            notes.append(f"The rate changes only every {pluralize(round(points.stair), unit)}.")
        if decay is not None and decay.alternatives:
            notes.append(
                f"So little of the decay shows that it may also be {' or '.join(decay.alternatives)}."
            )
        if decay is not None and decay.match.lag and not isinstance(found.log, TracedConfig):
            notes.append(
                "The fit is close but not exact, as where fp16 skips updates, or rates are averaged."
            )
        if decay is not None and decay.form == "linear" and fit.total is None:
            notes.append(f"With a floor of 0, the decay would end at {unit} {decay.end.value:,.0f}.")
    still_rising = piecewise is not None and piecewise.still_rising
    if (
        still_rising
        and not found.log.range_test
        and found.progress.complete is None
        and not found.progress.over
    ):
        notes.append("The log states no length. If the run is over, it ended during its warm-up.")
    if piecewise is not None and piecewise.unexamined:
        notes.append(
            f"The rate rises again {pluralize(piecewise.unexamined, 'more time')}, which went unexamined."
        )
    return [*notes, *found.log.notes]


def command(found: Check) -> tuple[str, str] | None:
    """A heading and the `lrexp.run` command that reproduces the schedule, or None if none comes close."""
    best = reproduction(found)
    if best is None:
        return None
    close = "Reproduce it" if best.matches else f"Reproduce it, to within {percent(best.gap)} of the peak"
    if best.late_start is not None:
        close += f", from {found.log.unit} {best.late_start:,} on"
    if best.fault is not None:
        close += ", up to the fault"
    elif found.log.done < MOST_OF_RUN * best.steps:
        close += f", as far as the log goes ({found.log.done:,} of {pluralize(best.steps, found.log.unit)})"
    if found.log.unit == "epoch":
        close += ", with a step for each epoch"
    return close, command_line(*overrides(best.keys))


def heading(finding: Finding, unit: str) -> str:
    """A finding's heading, as in "warning: jump at step 81"."""
    return (
        f"{finding.severity}: {finding.rule}{'' if finding.step is None else f' at {unit} {finding.step:,}'}"
    )


def verdict(found: Check) -> str:
    """The last line, as in "1 error and 2 warnings." or "No fault found."."""
    counts = {kind: sum(each.severity == kind for each in found.findings) for kind in ("error", "warning")}
    faults = " and ".join(pluralize(count, kind) for kind, count in counts.items() if count)
    if faults:
        return f"{faults}."
    if found.too_few_points:
        return "Too little to judge."
    waived = ", ".join(each.rule for each in found.ignored if each.severity != "note")
    return f"No fault found but what is ignored: {waived}." if waived else "No fault found."
