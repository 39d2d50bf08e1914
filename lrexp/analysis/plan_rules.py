"""The rules that hold a log's rates against the plan that it states: its length and its arguments."""

import re
from collections.abc import Iterator

import numpy as np

from lrexp.analysis.end_rules import growth_of
from lrexp.analysis.fitting.data import FitData
from lrexp.analysis.rules import Finding, FittedRun, rebound_before_log
from lrexp.curves import values

# A warm-up of more stairs than this was probably meant to count updates, and not epochs.
MAX_WARMUP_EPOCHS = 5
# A log that ends before this share of its run gets a note.
FAR_SHORT = 0.75
# A cosine that is this many times as long as its run is cut off.
CUT_OFF = 1.8
# The arguments that name the rate's scheduler, as `lr_scheduler_type`, `sched` and `lr_config.policy` do
SCHEDULER_KEY = re.compile(
    r"(?:^|\.)(?:(?:lr|learning_rate)[._](?:sched(?:ule|uler)?|policy|config|decay_(?:style|type)|type)"
    r"|sched|scheduler)(?:[._](?:type|name|policy|_target_|class_path))?$"
)
OTHER_SCHEDULER = re.compile(r"noise|diffus|sampl|beta|ema|mask|warm|momentum|decay\.")
# Those that fall from the first step after the warm-up. A step decay's first drop may lie beyond the run.
DECAY_NAME = re.compile(r"cos|poly|expo|one_?cycle|inverse_s|noam|warmupdecay|linear(?!lr|.?warm)")
COSINE_SWITCH = re.compile(r"(?:^|\.)(?:use_)?cos(?:ine)?_(?:lr|decay|annealing)$")
# The epoch of a step decay's first drop
MILESTONE_KEY = re.compile(r"(?:^|\.)(?:lr_)?(?:milestones|step_size|decay_epochs?)$|(?:^|\.)lr_steps?$")
FLOOR_KEY = re.compile(r"(?:min_lr|lr_min|eta_min|lr_end|min_learning_rate)$")
SCHEDULER_SWITCH = re.compile(r"(?:^|\.)(?:use_|enable_)(?:lr_)?sched(?:uler)?$|(?:^|\.)decay_lr$")


def plan_faults(run: FittedRun) -> Iterator[Finding]:
    """The findings of `stuck-in-warmup`, `contradicts-config`, `cut-off`, `no-decay` and `stopped-early`."""
    yield from _stuck_in_warmup(run)
    if run.fit and run.fit.shape == "constant" and run.piecewise and not run.piecewise.breakpoints:
        yield _contradicts_config(run) or _no_decay(run)
    yield from _cut_off(run)
    if (
        run.progress.short
        and (run.progress.share or 0) < FAR_SHORT
        and not run.partial
        and not run.log.range_test
    ):
        message = f"The log ends after {run.progress.words}. The run stopped early, or is still going."
        yield Finding("stopped-early", None, message)


def _stuck_in_warmup(run: FittedRun) -> Iterator[Finding]:
    """The run ends during its warm-up, or the warm-up advances only once an epoch."""
    log, piecewise, over = run.log, run.piecewise, run.progress.over
    if piecewise is None or not piecewise.still_rising or log.range_test or growth_of(run) is not None:
        return
    points = piecewise.first.points
    if rebound_before_log(points):
        return
    # Many short stairs are the micro-batches of one update each.
    accumulates = points.stair <= 64 and len(points) > 50 and round(points.stair) != log.steps_per_epoch
    may_go_on = run.partial or run.progress.short
    if _ramp_in_stairs(points) and not accumulates and (over or not may_go_on or points.rel_rates[0] == 0):
        yield Finding(
            "stuck-in-warmup",
            None,
            f"The rate rises only once every {points.stair:,.0f} steps, and is still warming up at "
            f"{points.scale:.4g}. Most likely a scheduler that counts updates is stepped once an epoch. Step "
            'it after every update (in Lightning, interval="step").',
        )
    elif over and points.rel_rates[0] < 0.95:
        yield Finding(
            "stuck-in-warmup",
            None,
            f"The run ends while it is still warming up, at {points.scale:.4g}. Most likely the warm-up is "
            "as long as the run or longer, or the scheduler is stepped too seldom. Shorten it to a share of "
            "the run.",
        )


def _ramp_in_stairs(points: FitData) -> bool:
    """Whether the warm-up looks like a linear one that is stepped once an epoch by mistake.

    It has equal stairs, and either has many or starts from 0: no one means to spend a whole epoch there.
    """
    stairs = len(points.level_starts) - 1
    if points.stair == 1 or stairs < 2:
        return False
    rises = np.diff(points.rel_rates[points.level_starts])
    straight = np.ptp(rises) <= rises.max() / 10 + 4 * points.rounding.max()
    return bool(straight and (points.rel_rates[0] == 0 or stairs > MAX_WARMUP_EPOCHS))


def _contradicts_config(run: FittedRun) -> Finding | None:
    """The arguments name a decay, and the rate is constant for so long that the decay would have shown."""
    log, points, progress = run.log, run.points, run.progress
    named = None if log.holds_other_runs else _named_decay(run)
    if named is None or points is None:
        return None
    start = int(points.level_starts[-1])
    held = (points.last - points.steps[start]) / max(log.done, 1) * (progress.share or progress.over)
    # A cosine's fall is the least. A scheduler that is stepped by epoch holds each rate for one.
    fall = (1 - np.cos(np.pi * held)) / 2
    epochs = log.done if log.unit == "epoch" else log.stated.epoch or 0
    whole = progress.complete or (progress.over and not progress.short)
    if len(points) - start < 5 or fall < max(0.1, 4 * points.rounding[-1]) or not (whole or epochs >= 3):
        return None
    return Finding(
        "contradicts-config",
        round(points.steps[start]),
        f"The run states {named}, and its rate stays at {points.scale:.4g}. Most likely the scheduler is "
        "never stepped, or another replaces it, as a DeepSpeed config's does. If neither, the log prints the "
        "initial rate and not the optimizer's.",
    )


def _named_decay(run: FittedRun) -> str | None:
    """The argument that names a decay, as `key=value`. None if another one says that there is none."""
    named = []
    for key, value in run.log.stated.arguments.items():
        name, text = key.lower().replace("-", "_"), value.lower()
        if SCHEDULER_SWITCH.search(name) and text in ("false", "0", "none", "null"):
            return None
        if FLOOR_KEY.search(name) and run.points and values.as_float(text) >= 0.9 * run.points.scale:
            return None
        if COSINE_SWITCH.search(name) and text == "true":
            named.append(f"{key}={value}")
        elif SCHEDULER_KEY.search(name) and not OTHER_SCHEDULER.search(name):
            decays = DECAY_NAME.search(text) or ("step" in text and _passed_milestone(run))
            if not decays or re.search(r"const|plateau| \| ", text):
                return None
            named.append(f"{key}={value}")
    return named[0] if named else None


def _passed_milestone(run: FittedRun) -> bool:
    """Whether the log goes on for some epochs past the first drop that each of its arguments states."""
    log, arguments = run.log, run.log.stated.arguments.items()
    epochs = log.done if log.unit == "epoch" else log.stated.epoch or 0
    firsts = [re.search(r"[\d.]+", value) for key, value in arguments if MILESTONE_KEY.search(key.lower())]
    drops = not any(key.lower().endswith("gamma") and values.as_float(value) == 1 for key, value in arguments)
    return drops and bool(firsts) and all(x and 1 <= values.as_float(x[0]) < epochs - 2 for x in firsts)


def _no_decay(run: FittedRun) -> Finding:
    """The note for a constant schedule."""
    warmup = None if run.fit is None else run.fit.warmup
    return Finding(
        "no-decay",
        int(run.log.trace.steps[0]) if warmup is None else warmup,
        f"The rate is constant after warm-up{'' if run.progress.complete else ', as far as the log goes'}. "
        "If it was meant to decay, check that the scheduler is the intended one, and that it is stepped.",
    )


def _cut_off(run: FittedRun) -> Iterator[Finding]:
    """The run reaches its length long before the decay reaches its end.

    That is a fault where the curve shows its own length. A slow line may be meant so, and gets a note.
    """
    piecewise, points, done = run.piecewise, run.points, run.log.done
    if not run.progress.complete or piecewise is None or points is None or piecewise.breakpoints:
        return
    falls, fallen = int(np.sum(points.directions < 0)), 1 - float(points.rel_rates[-1])
    if falls < 2 or points.directions[-1] > 0:
        return
    decay, warmup = piecewise.first.decay, (run.fit and run.fit.warmup) or 0
    end = 0.0 if decay is None or not decay.exact or decay.alternatives else decay.end.value
    ends = f"The run ends with its rate at {1 - fallen:.{2 if fallen < 0.01 else 0}%} of the peak"
    if points.stair > 1 and fallen < 0.02 and fallen > 20 * points.rounding.max():
        yield Finding(
            "cut-off",
            None,
            f"{ends}, and it falls only once every {points.stair:,.0f} steps. Most likely a scheduler that "
            "counts updates is stepped once an epoch. Step it after every update (in Lightning, "
            'interval="step").',
        )
    elif decay is not None and (
        (decay.form == "cosine" and end - decay.end.uncertainty > CUT_OFF * done)
        # A line to a floor would reach 0 a part of a warm-up before any multiple of the run.
        or (decay.form == "linear" and _is_multiple(end, done, warmup))
    ):
        yield Finding(
            "cut-off",
            None,
            f"{ends}, because its {decay.form} decay lasts until {run.log.unit} {end:,.0f}. Most likely the "
            "scheduler's length counts batches while it is stepped once per update, or is a longer run's. "
            "Give it the run's length, in the unit that it is stepped in.",
        )
    elif fallen < 0.25 and piecewise.first.kind != "step":
        message = f"{ends}. If it was meant to decay further, check the length that the scheduler is given."
        yield Finding("no-decay", None, message)


def _is_multiple(end: float, done: int, warmup: int) -> bool:
    """Whether `end` is two or more whole times `done`, to within a fifth of the warm-up."""
    times = round(end / done)
    return times >= 2 and abs(end - times * done) < (times - 1) * warmup / 5
