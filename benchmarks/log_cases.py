"""Seeded logs with known answers: real schedulers, thinned and rounded as loggers do."""

import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.optim import lr_scheduler as sched
from transformers import get_scheduler

Build = Callable[[torch.optim.Optimizer], Any]
ROUNDINGS: dict[str, Callable[[float], str]] = {
    "full": repr,
    "float32": lambda rate: repr(float(np.float32(rate))),
    "7 digits": "{:.6E}".format,
    "4 digits": "{:.3E}".format,
    "3 digits": "{:.2e}".format,
    "8 decimals": lambda rate: repr(round(rate, 8)),
}


@dataclass(frozen=True)
class Plan:
    peak: float
    total: int
    warmup: int
    # The steps between two rows of the log
    interval: int


@dataclass(frozen=True)
class Run:
    name: str
    rates: list[float]
    # The shape that the rates show, once the run has passed each step. None is no shape.
    shapes: dict[int, str | None]
    fault: str | None = None
    fault_step: int | None = None
    # What the fit of a healthy run should state
    fields: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    name: str
    text: str
    plan: Plan
    shape: str | None
    fault: str | None
    fault_step: int | None
    fields: dict[str, float]


def used(plan: Plan, build: Build, steps: int | None = None, every: float = 1) -> list[float]:
    """The rates of a run whose scheduler is stepped once in `every` updates, and the rate after its last."""
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=plan.peak, momentum=0.9)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # there is no model, so the optimizer never steps
        scheduler, rates = build(optimizer), []
        for step in range(steps or plan.total):
            rates.append(float(optimizer.param_groups[0]["lr"]))
            for _ in range(int((step + 1) / every) - int(step / every)):
                scheduler.step()
    return [*rates, float(optimizer.param_groups[0]["lr"])]


def hf(plan: Plan, name: str, **keys: object) -> Build:
    return lambda optimizer: get_scheduler(name, optimizer, plan.warmup, plan.total, keys)


def warmed(plan: Plan, then: Build, ramp: int | None = None) -> Build:
    """torch's usual warm-up, which lasts `ramp` steps where that is not the step at which `then` starts."""
    if not plan.warmup:
        return then
    return lambda optimizer: sched.SequentialLR(
        optimizer,
        [sched.LinearLR(optimizer, 0.01, total_iters=ramp or plan.warmup), then(optimizer)],
        [plan.warmup],
    )


def healthy(plan: Plan, rng: random.Random) -> Run:
    total, warmup, rest = plan.total, plan.warmup, plan.total - plan.warmup
    decay, cycles, epoch = int(total * rng.uniform(0.15, 0.4)), rng.choice([2, 3, 4]), -(-total // 20)
    rise, growth, stair = rng.uniform(0.25, 0.45), rng.choice([1, 2]), int(total * rng.uniform(0.2, 0.3))
    first_cycle = total // (3 if growth == 1 else 7) + 1
    cosine = partial(sched.CosineAnnealingLR, T_max=rest, eta_min=plan.peak * rng.choice([0, 0.01, 0.1]))
    wsd = {"num_decay_steps": decay, "decay_type": rng.choice(["linear", "cosine", "1-sqrt"])}
    legs: Any = rng.choice(["cos", "linear"])
    drops = [int(total * 0.5), int(total * rng.uniform(0.7, 0.85))]
    kinds: dict[str, tuple[Build, dict[int, str | None]]] = {
        "linear": (hf(plan, "linear"), {warmup: "linear"}),
        "cosine": (hf(plan, "cosine"), {warmup: "cosine"}),
        "cosine_with_min_lr": (hf(plan, "cosine_with_min_lr", min_lr_rate=0.1), {warmup: "cosine"}),
        "constant_with_warmup": (hf(plan, "constant_with_warmup"), {warmup: "constant"}),
        "polynomial": (hf(plan, "polynomial", power=rng.choice([0.5, 2, 3])), {warmup: "polynomial"}),
        "inverse_sqrt": (hf(plan, "inverse_sqrt", timescale=warmup or epoch), {warmup: "inverse_sqrt"}),
        "cosine_with_restarts": (
            hf(plan, "cosine_with_restarts", num_cycles=cycles),
            {warmup: "cosine", warmup + rest // cycles: "restarts"},
        ),
        "warmup_stable_decay": (
            hf(plan, "warmup_stable_decay", **wsd),
            {warmup: "constant", total - decay: "wsd"},
        ),
        "CosineAnnealingLR": (warmed(plan, cosine), {warmup: "cosine"}),
        "CosineAnnealingLR by epoch": (partial(cosine, T_max=-(-total // epoch)), {0: "cosine"}),
        "CosineAnnealingWarmRestarts": (
            partial(sched.CosineAnnealingWarmRestarts, T_0=first_cycle, T_mult=growth),
            {0: "cosine", first_cycle: "restarts"},
        ),
        "OneCycleLR": (
            partial(
                sched.OneCycleLR, max_lr=plan.peak, total_steps=total, pct_start=rise, anneal_strategy=legs
            ),
            {0 if legs == "cos" else int(rise * total): "onecycle"},
        ),
        "PolynomialLR": (
            warmed(plan, partial(sched.PolynomialLR, total_iters=rest, power=2)),
            {warmup: "polynomial"},
        ),
        "StepLR": (
            partial(sched.StepLR, step_size=stair, gamma=rng.choice([0.1, 0.5])),
            {0: "constant", stair: "step"},
        ),
        "MultiStepLR": (partial(sched.MultiStepLR, milestones=drops), {0: "constant", drops[0]: "step"}),
    }
    name = rng.choice(list(kinds))
    build, shapes = kinds[name]
    rates = used(plan, build, every=epoch if name.endswith("epoch") else 1)
    fields = {"peak": plan.peak, "warmup": rates.index(max(rates))}
    if "restarts" not in shapes.values():  # whose end is that of a cycle, until it has restarted
        fields |= {"total": total, "floor": rates[-1]}
    return Run(name, rates, {0: None, **shapes}, fields=fields)


def faulty(plan: Plan, fault: str, rng: random.Random) -> Run:
    total, name = plan.total, rng.choice(["cosine", "linear"])
    resumed = int(total * rng.uniform(0.3, 0.55))
    step: int | None = resumed
    if fault == "duplicate-peak":
        rest = total - plan.warmup
        then = (
            partial(sched.CosineAnnealingLR, T_max=rest)
            if name == "cosine"
            else partial(sched.PolynomialLR, total_iters=rest)
        )
        rates, step = used(plan, warmed(plan, then, ramp=plan.warmup - 1)), plan.warmup - 1
    elif fault == "rebound":
        short = partial(sched.CosineAnnealingLR, T_max=resumed, eta_min=plan.peak * rng.choice([0, 0.1]))
        rates, step = used(plan, warmed(plan, short)), plan.warmup + resumed + 1
    elif fault == "jump":  # resumed with a greater length, or with a new scheduler that has no warm-up
        first = replace(plan, total=int(resumed / rng.uniform(0.55, 0.85)))
        first = replace(first, warmup=min(plan.warmup, resumed // 3))
        if rng.random() < 0.5:
            later = used(plan, hf(replace(first, total=max(total, 2 * first.total)), name))[resumed:]
        else:
            later = used(plan, hf(replace(first, warmup=0), name), total - resumed)[: first.total - 1]
        rates = used(plan, hf(first, name), resumed)[:-1] + later
    elif fault == "warmup-replay":
        rates = used(plan, hf(plan, name), resumed)[:-1] + used(plan, hf(plan, name), total - resumed)
    elif fault == "ends-early":  # stepped by each process, or on each micro-batch
        times = rng.choice([2, 4, 8])
        rates, step = used(plan, hf(plan, "linear"), every=1 / times), -(-total // times)
    elif fault == "invalid":  # a line that is not clamped at 0
        rates = used(plan, partial(sched.LambdaLR, lr_lambda=lambda s: 1 - s / (resumed - 0.5)))
    elif rng.random() < 0.5:
        rates, step = (
            used(
                plan, hf(replace(plan, warmup=max(plan.warmup, 20)), name), every=total // rng.randint(4, 8)
            ),
            None,
        )
    else:
        name, step = "a warm-up longer than the run", None
        rates = used(plan, hf(replace(plan, warmup=int(total * rng.uniform(1.2, 5))), "linear"))
    return Run(name, rates, {}, fault, step)


def with_skips(rates: list[float], rng: random.Random) -> list[float]:
    """fp16 skips its first few updates and an odd one later, and the scheduler waits."""
    lagging = list(rates)
    for step in [0] * rng.randint(1, 4) + rng.sample(range(len(rates)), rng.randint(0, 3)):
        lagging.insert(step, lagging[step])
    return lagging[: len(rates)]


def written(writer: str, rates: list[float], plan: Plan, spell: Callable[[float], str], since: int) -> str:
    done = len(rates) - 1
    every = range(since + plan.interval, done + 1, plan.interval)
    if writer == "csv":
        return "step,lr\n" + "".join(f"{s},{spell(rates[s])}\n" for s in range(since, done, plan.interval))
    if writer == "lightning":
        return "epoch,lr-AdamW,step,loss\n" + "".join(
            f",{spell(rates[n - 1])},{n - 1},\n0,,{n - 1},1\n" for n in every
        )
    if writer == "megatron":
        line = " iteration {:8d}/{:8d} | learning rate: {} | lm loss: 1.0E+00 |\n"
        return "".join(line.format(n, plan.total, spell(rates[n])) for n in every)
    late = writer == "transformers before 4.51"
    rows = ",".join(f'{{"learning_rate": {spell(rates[n - 1 + late])}, "step": {n}}}' for n in every)
    best = '"best_metric": null' + ("" if late else ', "best_global_step": null')
    return f'{{{best}, "global_step": {done}, "max_steps": {plan.total}, "log_history": [{rows}]}}'


FAULTS = ("duplicate-peak", "rebound", "jump", "warmup-replay", "stuck-in-warmup", "ends-early", "invalid")


def case(seed: int) -> Case:
    """Two in three are healthy."""
    rng = random.Random(seed)
    fault = rng.choice(FAULTS) if seed % 3 == 0 else None
    total = round(10 ** rng.uniform(2, 3.3 if fault == "duplicate-peak" else 4.2))
    warmup = round(total * rng.uniform(0.03, 0.15))
    if fault not in ("duplicate-peak", "warmup-replay") and rng.random() < 0.2:
        warmup = 0
    # At least 40 rows. A duplicate peak needs every step and all digits, and a replay two rows on its ramp.
    widest = {"duplicate-peak": 1, "warmup-replay": warmup // 2}.get(fault or "", total)
    interval = rng.choice([each for each in (1, 2, 5, 10, 20, 50, 100) if each <= min(total // 40, widest)])
    plan = Plan(rng.choice([2e-5, 5e-5, 1e-4, 3e-4, 1e-3, 0.01, 0.1]), total, warmup, interval)
    rounding = "full" if fault == "duplicate-peak" else rng.choice(list(ROUNDINGS))
    run = healthy(plan, rng) if fault is None else faulty(plan, fault, rng)
    writers = ["transformers", "transformers before 4.51", "megatron", "csv", "lightning"]
    writer = rng.choice(writers[:3] if run.name == "a warm-up longer than the run" else writers)

    rates, since, state = run.rates, 0, "finished"
    if fault is None:
        state = rng.choices(["finished", "unfinished", "in warm-up", "begins late"], [5, 3, bool(warmup), 1])[
            0
        ]
        if rng.random() < 0.25:
            rates, state = with_skips(rates, rng), f"{state}, fp16"
        if state.startswith("unfinished"):
            rates = rates[: int(total * rng.uniform(0.3, 0.9))]
        elif state.startswith("in warm-up"):
            rates = rates[: max(int(warmup * rng.uniform(0.5, 0.95)), 3 * interval + 1)]
        elif state.startswith("begins late"):
            since = int(total * rng.uniform(0.02, 0.15)) // interval * interval
    shape = next(
        (shape for step, shape in reversed(run.shapes.items()) if step < len(rates) - 1 - interval), None
    )
    name = f"{fault or 'healthy'}: {run.name}, {state}, {writer}, {rounding}, {plan}"
    return Case(
        name,
        written(writer, rates, plan, ROUNDINGS[rounding], since),
        plan,
        shape,
        fault,
        run.fault_step,
        run.fields,
    )
