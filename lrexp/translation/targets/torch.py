"""Python that builds a schedule from the classes of `torch.optim.lr_scheduler`."""

import math
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

from lrexp.errors import InputError
from lrexp.readers.configs import Keys, Rate
from lrexp.readers.torch_schedulers import stepped_rates
from lrexp.trace import RateLog, Trace
from lrexp.translation.features import Features, tidy
from lrexp.translation.targets import KeyForm, Target

# What is left of a fall, from 1 to 0, when it has gone the share X of its way
HEIGHTS = {
    "linear": "(1 - X)",
    "cosine": "(1 + math.cos(math.pi * X)) / 2",
    "sqrt": "(1 - math.sqrt(X))",
    "halving": "(2 * 0.5 ** (X) - 1)",
}
# A config whose curve has no formula here is written as a list, up to this length.
MAX_LISTED_RATES = 20_000


@dataclass(frozen=True)
class Piece:
    """A part of a schedule."""

    steps: int
    # The share of the peak, as a Python expression of `step`, or of `t`: the steps since the piece began
    formula: str
    # The call that builds it, if one of torch's classes can
    call: str | None = None


Pieces = Callable[[Features], list[Piece]]


class Torch(Target):
    """Code that binds `scheduler`. Its keys are `lr`, `steps`, the `pieces`, and the steps of a `stair`."""

    name = "torch"
    takes_epochs = has_every_shape = True

    def forms(self, features: Features) -> list[KeyForm]:
        decays: list[tuple[Pieces, str]] = [
            (lambda f: [_hold(1, f.steps - f.warmup)], "constant"),
            *((partial(_decay, x, False), f"{x} onecycle") for x in ("cosine", "linear")),
            *((partial(_decay, x, True), f"wsd {x}") for x in HEIGHTS),
            (partial(_decay, "polynomial", False), "polynomial"),
            (partial(_decay, "exponential", False), "exponential"),
            *((partial(_root, floored), "inverse_sqrt") for floored in (False, True)),
            *(
                (partial(_drops, regular, floored), "step")
                for floored in (False, True)
                for regular in ((True, False) if len(features.drops) > 2 else (False, True))
            ),
            (_restarts, "restarts"),
            (_waves, ""),
            *((partial(_from_step_0, x), x) for x in ("cosine", "polynomial")),
        ]
        ramps = [_linear_ramp, *([_cosine_ramp, _log_ramp, _late_ramp] if features.warmup > 1 else [])]
        forms = [
            KeyForm(partial(_joined, ramp, decay), tuple(x.split())) for ramp in ramps for decay, x in decays
        ]
        return [
            *(KeyForm(partial(_one_cycle, shape), ("onecycle",)) for shape in ("cosine", "linear")),
            *forms,
            KeyForm(_range_test),
            *([KeyForm(_turns, ("step", "restarts"))] if features.phases else []),
        ]

    def listing(self, trace: Trace) -> Keys | None:
        rates, steps = trace.rates[0], len(trace.steps)
        if steps > MAX_LISTED_RATES:
            return None
        pieces = [Piece(steps, f"SHARES[min(t, {steps - 1})]")]
        shares = [tidy(rate / rates.max()) for rate in rates]
        return {"lr": float(rates.max()), "steps": steps, "pieces": pieces, "stair": 1, "shares": shares}

    def rates(self, keys: Keys) -> list[Rate]:
        names: dict[str, Any] = {"math": math}
        exec(_function(keys), names)  # Only this file's own formulas, with numbers
        factor, peak = names["factor"], keys["lr"]
        return [lambda step: float(peak * factor(step))]

    def length(self, keys: Keys, steps: int | None = None) -> int:
        return int(keys["steps"])

    def config(self, keys: Keys) -> Keys:
        return {"lr": tidy(keys["lr"]), "steps": keys["steps"], "python": _code(keys)}

    def text(self, config: Keys) -> str:
        return str(config["python"])

    def read_back(self, keys: Keys, steps: int) -> RateLog:
        def build(optimizer: object) -> Any:
            names = {"optimizer": optimizer}
            exec(_code(keys), names)
            return names["scheduler"]

        return RateLog.of(Trace.from_start(stepped_rates(build, tidy(keys["lr"]), steps), steps), self.name)


def _code(keys: Keys) -> str:
    """The text that is printed."""
    pieces: Sequence[Piece] = keys["pieces"]
    calls = [keys["call"]] if "call" in keys else [piece.call for piece in pieces]
    if keys["stair"] > 1 or None in calls:
        body = f"\n{_function(keys)}\n\nscheduler = LambdaLR(optimizer, factor)"
    elif len(calls) == 1:
        body = f"scheduler = {calls[0]}"
    else:
        listed = "".join(f"        {call},\n" for call in calls)
        milestones = list(accumulate(piece.steps for piece in pieces[:-1]))
        arguments = f"    optimizer,\n    [\n{listed}    ],\n    milestones={milestones},\n"
        body = f"scheduler = SequentialLR(\n{arguments})"
    classes = ", ".join(sorted(set(re.findall(r"\b([A-Z]\w+)\(", body))))
    return (
        f"# For an optimizer with lr={tidy(keys['lr'])}. Call scheduler.step() {keys['steps']:,} times.\n"
        + "import math\n\n" * ("math." in body)
        + f"from torch.optim.lr_scheduler import {classes}\n\n{body}\n"
    )


def _function(keys: Keys) -> str:
    """The definition of `factor`, which gives a step's share of the peak."""
    lines = ["def factor(step):", *([f"    step -= step % {keys['stair']}"] if keys["stair"] > 1 else [])]
    if "shares" in keys:
        listed = textwrap.indent(textwrap.fill(", ".join(map(str, keys["shares"])), 96), "    ")
        lines.insert(0, f"SHARES = [\n{listed}\n]\n\n")
    begin = 0
    for index, piece in enumerate(keys["pieces"]):
        formula = re.sub(r"\bt\b", f"(step - {begin})" if begin else "step", piece.formula)
        begin += piece.steps
        is_last = index == len(keys["pieces"]) - 1
        lines += (
            [f"    return {formula}"] if is_last else [f"    if step < {begin}:", f"        return {formula}"]
        )
    return "\n".join(lines) + "\n"


def _keys(f: Features, pieces: list[Piece], **more: object) -> Keys:
    if any(piece.steps < 0 for piece in pieces):
        raise InputError("its parts overlap")
    # Those that the run reaches
    starts = accumulate((piece.steps for piece in pieces), initial=0)
    pieces = [piece for piece, start in zip(pieces, starts, strict=False) if piece.steps and start < f.steps]
    only_drops = all("gamma" in (x.call or "") and "Exp" not in (x.call or "") for x in pieces)
    stair = f.steps_per_epoch if f.staircase and not only_drops else 1
    return {"lr": f.peak, "steps": f.steps, "pieces": pieces, "stair": stair, **more}


def _joined(ramp: Pieces, decay: Pieces, f: Features) -> Keys:
    return _keys(f, [*ramp(f), *decay(f)])


def _hold(share: float, steps: int, last: bool = False) -> Piece:
    # After its `total_iters`, ConstantLR goes back to the peak.
    return Piece(
        steps, f"{share}", f"ConstantLR(optimizer, factor={share}, total_iters={'10**9' if last else steps})"
    )


def _between(low: float, high: float, height: str) -> str:
    scaled = height if high - low == 1 else f"{tidy(high - low)} * {height}"
    return f"{low} + {scaled}" if low else scaled


def _move(shape: str, start: float, end: float, steps: int, peak: float) -> list[Piece]:
    """A rise or a fall between two shares of the peak."""
    if not steps:
        return []
    formula = _between(end, start, HEIGHTS[shape].replace("X", f"t / {steps}"))
    if shape == "cosine" and start == 1:
        floor = f", eta_min={tidy(end * peak)}" if end else ""
        return [Piece(steps, formula, f"CosineAnnealingLR(optimizer, T_max={steps}{floor})")]
    if shape != "linear":
        return [Piece(steps, formula)]
    if start == 0:  # which LinearLR refuses
        return [_hold(0, 1), *_move(shape, end / steps, end, steps - 1, peak)]
    call = f"LinearLR(optimizer, start_factor={start}, end_factor={end}, total_iters={steps})"
    return [Piece(steps, _between(start, end, f"t / {steps}") if start < end else formula, call)]


def _linear_ramp(f: Features) -> list[Piece]:
    return _move("linear", f.start_ratio, 1, f.warmup, f.peak)


def _cosine_ramp(f: Features) -> list[Piece]:
    return _move("cosine", f.start_ratio, 1, f.warmup, f.peak)


def _late_ramp(f: Features) -> list[Piece]:
    """DeepSpeed's linear warm-up, which uses its first rate twice."""
    return [_hold(f.start_ratio, 1), *_move("linear", f.start_ratio, 1, f.warmup - 1, f.peak)]


def _log_ramp(f: Features) -> list[Piece]:
    formula = _between(f.start_ratio, 1, f"math.log(max(t, 1)) / math.log({max(f.warmup, 2)})")
    return [Piece(f.warmup, formula)]


def _decay(shape: str, is_late: bool, f: Features) -> list[Piece]:
    """The peak until a late decay begins, the decay, and the floor."""
    begin, floor = f.decay_from if is_late else f.warmup, f.floor_ratio
    if (steps := f.end - begin) < 1 or (shape == "exponential" and not floor):
        raise InputError("it has no decay")
    if shape == "polynomial":
        call = None if floor else f"PolynomialLR(optimizer, total_iters={steps}, power={f.power})"
        fall = [Piece(steps, _between(floor, 1, f"max(1 - t / {steps}, 0) ** {f.power}"), call)]
    elif shape == "exponential":
        gamma = f"{floor} ** (1 / {steps})"
        fall = [Piece(steps, f"{floor} ** (t / {steps})", f"ExponentialLR(optimizer, gamma={gamma})")]
    else:
        fall = _move(shape, 1, floor, steps, f.peak)
    return [_hold(1, begin - f.warmup), *fall, _hold(floor, max(f.steps - f.end, 0), last=True)]


def _from_step_0(shape: str, f: Features) -> list[Piece]:
    """A decay that has been running during the warm-up, as timm's has."""
    gone = f"min(step / {f.end}, 1)"
    height = HEIGHTS[shape].replace("X", gone) if shape in HEIGHTS else f"(1 - {gone}) ** {f.power}"
    return [Piece(f.steps - f.warmup, _between(f.floor_ratio, 1, height))]


def _waves(f: Features) -> list[Piece]:
    """A cosine that climbs back after its floor."""
    half = max(round((f.steps - f.warmup) / f.half_waves, 8), 1)
    (fall,) = _move("cosine", 1, f.floor_ratio, int(half) if half == int(half) else half, f.peak)  # type: ignore[arg-type]
    return [Piece(f.steps - f.warmup, fall.formula, fall.call if half == int(half) else None)]


def _root(floored: bool, f: Features) -> list[Piece]:
    formula = f"math.sqrt({f.timescale} / (t + {f.timescale}))"
    return [Piece(f.steps - f.warmup, f"max({formula}, {f.floor_ratio})" if floored else formula)]


def _drops(regular: bool, floored: bool, f: Features) -> list[Piece]:
    """Drops by one factor, at regular steps or at milestones. The last may stop at the floor."""
    end = f.end if floored else f.steps
    if not regular:
        marks = [step - f.warmup for step in f.drops if step < end]
        formula, milestones = f"{f.gamma} ** sum(t >= each for each in {marks})", f"{marks}"
    else:
        formula = f"{f.gamma} ** (step // {f.every})"
        milestones = f"range({f.every - f.warmup}, {end - f.warmup}, {f.every})"
    call = f"MultiStepLR(optimizer, milestones={milestones}, gamma={f.gamma})"
    if regular and not f.warmup:
        call = f"StepLR(optimizer, step_size={f.every}, gamma={f.gamma})"
    return [Piece(end - f.warmup, formula, call), _hold(f.floor_ratio, max(f.steps - end, 0), last=True)]


def _restarts(f: Features) -> list[Piece]:
    """One cosine after another."""
    growth, call = f.cycle_mul, None
    if growth == 1:
        index, gone = f"(t // {f.cycle})", f"(t % {f.cycle}) / {f.cycle}"
    else:
        # The tiny term keeps a cycle's first step from being rounded into the cycle before.
        index = f"int(math.log(1 + t * {tidy(growth - 1)} / {f.cycle}, {growth}) + 1e-12)"
        gone = f"((t / {f.cycle} + 1 / {tidy(growth - 1)}) / {growth} ** {index} - 1 / {tidy(growth - 1)})"
    height, floor = HEIGHTS["cosine"].replace("X", gone), f.floor_ratio
    formula = _between(floor, 1, height)
    if f.cycle_decay != 1:
        formula = f"{floor} + max({f.cycle_decay} ** {index} - {floor}, 0) * {height}"
    elif growth == int(growth):
        keys = f"T_0={f.cycle}, T_mult={int(growth)}, eta_min={tidy(f.floor)}"
        call = f"CosineAnnealingWarmRestarts(optimizer, {keys})"
    return [Piece(f.steps - f.warmup, formula, call)]


def _one_cycle(shape: str, f: Features) -> Keys:
    """`OneCycleLR`, which reaches its floor on the run's last step. It leaves the momentum alone."""
    if not f.start or not 0 < f.warmup < f.steps - 1:
        raise InputError("it is no cycle")
    pieces = _move(shape, f.start_ratio, 1, f.warmup, f.peak)
    pieces += _move(shape, 1, f.floor_ratio, f.steps - 1 - f.warmup, f.peak)
    arguments = (
        "optimizer",
        'max_lr=[group["lr"] for group in optimizer.param_groups]',
        f"total_steps={f.steps}",
        f"pct_start={tidy((f.warmup + 1) / f.steps)}",
        f'anneal_strategy="{"cos" if shape == "cosine" else shape}"',
        f"div_factor={tidy(f.peak / f.start)}",
        f"final_div_factor={tidy(f.start / f.floor) if f.floor else 'math.inf'}",
        "cycle_momentum=False",
    )
    return _keys(f, pieces, call="OneCycleLR(\n" + "".join(f"    {each},\n" for each in arguments) + ")")


def _range_test(f: Features) -> Keys:
    """A rise by the same factor at every step, up to the peak on the last."""
    if not f.start or f.steps < 2:
        raise InputError("it does not rise")
    first = _hold(f.start_ratio, f.steps, last=True).call
    rise = f"ExponentialLR(optimizer, gamma={f.start_ratio} ** (-1 / {f.steps - 1}))"
    formula = f"{f.start_ratio} ** (1 - t / {f.steps - 1})"
    return _keys(f, [Piece(f.steps, formula, f"ChainedScheduler([\n    {first},\n    {rise},\n])")])


def _turns(f: Features) -> Keys:
    """A piece for each rise, hold and fall."""
    pieces, share = [], f.first_share
    for phase in f.phases:
        if phase.to is None:
            pieces.append(_hold(share, phase.steps, last=phase is f.phases[-1]))
        else:
            pieces += _move(phase.shape, share, phase.to, phase.steps, f.peak)
            share = phase.to
    return _keys(f, pieces, stair=1)
