"""What `lrexp watch` says: the findings that only the probe can make, and the look ahead."""

import shlex
from collections.abc import Sequence

from lrexp.analysis.check import Check
from lrexp.analysis.plural import pluralize
from lrexp.analysis.rules import Finding
from lrexp.programs.recording import Event, LookAhead, OptimizerRates, RankDifference
from lrexp.programs.traces import WatchedTrace
from lrexp.report import check_wording
from lrexp.store.records import Result

MOST_PHASES = 10
NO_UPDATE_IN_BLOCK = (
    "lrexp.watch saw no update: no subclass of torch.optim.Optimizer was stepped in its block."
)
AWAITING_PACE = "The look ahead waits until the scheduler has been stepped, which may take an epoch."
DEPARTED = "The run leaves the look ahead at step {step:,}, which therefore no longer counts."
STEP_IT = "Call scheduler.step() after each update or each epoch, whichever its length counts."
NEVER_STEPPED = {
    "other-optimizer": (
        "The {scheduler} is stepped, but its optimizer is not the one that trains, whose rate stays the "
        "same. Most likely the optimizer was replaced after the scheduler was built. Build a new one for it."
    ),
    "epoch": "The {scheduler} was built, but a whole epoch has passed without a step of it. " + STEP_IT,
    "length": (
        "The {scheduler} is not stepped after the updates, although its length of {length:,} counts those. "
        "Most likely it is stepped once an epoch, or never. Call scheduler.step() after every update (in "
        'Lightning, set interval="step").'
    ),
    "zero": (
        "The {scheduler} is not stepped, and has left the rate at 0, so nothing is learnt. Call "
        'scheduler.step() after every update (in Lightning, set interval="step").'
    ),
    "end": "The {scheduler} was built and never stepped, so the rate never changed. " + STEP_IT,
}
NO_LOOK_AHEAD = {
    "no-scheduler": "the optimizer has no scheduler, so its rate is constant or set by hand",
    "by-hand": "the rate is set by hand, and not by the scheduler alone",
    "metric": "the scheduler follows a metric",
    "length": "the run's length is unknown. Give its number of updates with --steps",
    "fork": "this process cannot fork",
}


def observed(optimizer: OptimizerRates, exited: bool) -> list[Finding]:
    """What the probe has seen of an optimizer besides its rates."""
    findings = []
    unchanged = exited and optimizer.idle and (optimizer.rates.values == optimizer.rates.values[:, -1:]).all()
    if event := optimizer.unstepped or (unchanged and optimizer.idle):
        message = NEVER_STEPPED[event.get("why", "end")].format_map(event)
        findings.append(Finding("never-stepped", event["step"], message))
    if optimizer.own_rate:
        message = f"{optimizer.kind} {optimizer.own_rate}. So the traced lr is not the whole story."
        findings.append(Finding("own-rate", None, message))
    return findings


def divided_warmup(optimizer: OptimizerRates) -> list[Finding]:
    """A finding if the typed warm-up counts a scheduler's steps, which Accelerate makes for each process."""
    event, rates = optimizer.by_process, optimizer.rates.values[0, :2]
    if event is None or len(rates) < 2 or rates[1] <= rates[0]:
        return []
    updates, processes = (event["peak"] - rates[0]) / (rates[1] - rates[0]), event["processes"]
    # A ramp may begin one step above 0.
    divided = [each for each in event["typed"] if each > 1 and abs(each - updates * processes) < 1.5]
    if not divided or any(abs(each - updates) < 1 for each in event["typed"]):
        return []
    message = (
        f"The program states a warm-up of {divided[0]:,} steps, and it lasts only "
        f"{pluralize(round(updates), 'update')}, because the scheduler is stepped once for each of the "
        f"{processes} processes, as Accelerate does. Multiply the warm-up by the number of processes."
    )
    return [Finding("contradicts-config", 1, message)]


def ranks_differ(difference: RankDifference) -> Finding:
    (first, second), (ours, theirs) = difference.ranks, difference.rates
    return Finding(
        "ranks-differ",
        difference.step,
        f"Rank {first} uses a rate of {ours:.6g}, and rank {second} one of {theirs:.6g}, so their weights "
        "drift apart. Most likely only one rank steps or loads the scheduler, or each feeds it its own "
        "metric. Step it alike on every rank.",
    )


def scheduler_error(ahead: LookAhead) -> list[Finding]:
    """A finding if the scheduler will raise an error before the run's end."""
    message = f"The scheduler will raise {ahead.error}. Give it the run's length, in the unit of its steps."
    return [] if ahead.error is None else [Finding("invalid", ahead.start + ahead.rates.shape[1], message)]


def no_look_ahead(event: Event) -> str:
    cause = f" ({event['error']})" if "error" in event else ""
    return f"No look ahead: {NO_LOOK_AHEAD[event['why']]}{cause}."


def paces(ahead: LookAhead) -> str:
    """How the schedulers are stepped, as in "CosineAnnealingLR is stepped once every 391 updates."."""
    phrases: dict[str, list[str]] = {}
    for name, count, period in ahead.paces:
        times = "once" if count == 1 else f"{count:.4g} times"
        phrases.setdefault(name, []).append(
            f"{times} {'per update' if period == 1 else f'every {period:,g} updates'}"
        )
    return " ".join(f"{name} is stepped {' and '.join(each)}." for name, each in phrases.items())


def hurried(ahead: LookAhead, warmup: int | None) -> str | None:
    """Says what several calls for each update do to the warm-up, which no rule can know to be meant."""
    count = max((count / period for _, count, period in ahead.paces), default=1)
    if count < 2 or not warmup:
        return None
    steps = f"{warmup * count:,.0f}"
    return (
        f"So its warm-up of {steps} steps lasts only {pluralize(warmup, 'update')}. If {steps} updates "
        f"were meant, step it once per update. Accelerate steps it for each process, so there multiply its "
        f"lengths by {count:g}."
    )


def look_ahead(ahead: LookAhead, found: Check) -> str:
    return f"Look ahead from step {ahead.start:,} to {found.log.done:,}: {check_wording.schedule(found)}"


def no_update(how: str | None) -> str:
    """Why there is no trace. `how` says how a program ended that did not end well."""
    if how not in (None, "ended"):
        return f"The program {how}, before any update."
    return (
        "No update of a torch optimizer was seen. lrexp follows the subclasses of torch.optim.Optimizer, in "
        "Python processes that inherit its PYTHONPATH and LREXP_PROBE. A script that sets PYTHONPATH must "
        "add to it, and `python -I` or a container drops it."
    )


def conclusion(how: str, watched: WatchedTrace, found: Check, ended: bool) -> str:
    """The last line: how the program ended, its schedule if that is whole, and the verdict."""
    schedule = f" Schedule: {check_wording.schedule(found)}" if ended else ""
    verdict = check_wording.verdict(found)
    if not ended and verdict == "No fault found." and not watched.follows_look_ahead:
        verdict = "No fault so far."
    return f"The program {how} at step {watched.done:,}.{schedule} {verdict}"


def summary(
    command: Sequence[str], how: str, result: Result, watched: WatchedTrace, foreseen: Check | None
) -> list[str]:
    """The lines at the top of the page."""
    optimizer, ahead = watched.optimizer, watched.optimizer.look_ahead
    lines = [f"Command: {shlex.join(command)}"] if command else []
    stepped = " with " + " and ".join(optimizer.schedulers) if optimizer.schedulers else ""
    skipped = (
        f" The gradient scaler skipped {pluralize(len(optimizer.skips), 'step')}." if optimizer.skips else ""
    )
    lines.append(f"The program {how} at step {watched.done:,} of {optimizer.kind}{stepped}.{skipped}")
    if watched.resumed_at:
        lines.append(f"Resumed at step {', '.join(f'{step:,}' for step in watched.resumed_at)}.")
    if watched.phases:
        steps = ", ".join(f"{step:,}" for step in watched.phases[:MOST_PHASES])
        more = ", ..." * (len(watched.phases) > MOST_PHASES)
        lines.append(f"A new optimizer or scheduler begins a phase at step {steps}{more}.")
    usual = ("train_loss", "val_loss", "val_accuracy")
    if scores := [f"{name} {value:.4g}" for name in usual if (value := result.metrics.get(name)) is not None]:
        lines.append(f"As printed: {', '.join(scores)}.")
    if ahead is not None and foreseen is not None:
        left = "" if watched.departed_at is None else f" {DEPARTED.format(step=watched.departed_at)}"
        lines.append(f"{look_ahead(ahead, foreseen)} {paces(ahead)}{left}")
    elif optimizer.no_look_ahead:
        lines.append(no_look_ahead(optimizer.no_look_ahead))
    return lines
