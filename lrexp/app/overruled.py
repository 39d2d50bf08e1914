"""Typed keys that another one leaves without effect."""

from collections.abc import Iterator, Sequence
from functools import partial

from torch.optim import Optimizer

from lrexp.app.parts import build_scheduler, schedule_warnings
from lrexp.app.schemas import AdamWConfig, SGDConfig, schedule_option
from lrexp.app.settings import Settings
from lrexp.app.targets import Node
from lrexp.curves.durations import Clock
from lrexp.errors import IgnoredSetting, spell
from lrexp.runs.records import Origin
from lrexp.training.tracing import step_through
from lrexp.training.trainee import Trainee


def overruled(
    settings: Settings, origin: Origin, schedule: Node, optimizer: Node, trainee: Trainee
) -> Iterator[IgnoredSetting]:
    if trainee.divergence.range_test and "lr" in origin.typed:
        yield IgnoredSetting("lr", settings.lr, "a range test goes from start_lr to end_lr")
    if all("lr" in group for group in trainee.subject.task.param_groups or [{}]):
        yield IgnoredSetting("lr", settings.lr, "each of the task's groups has its own. Give them lr_scale")
    if settings.steps and settings.epochs and "epochs" in origin.typed:
        yield IgnoredSetting("epochs", settings.epochs, f"{spell('steps', settings.steps)} wins")
    for key in ("stop_after", "eval_every", "tensorboard"):
        if settings.dry_run and getattr(settings, key):
            yield IgnoredSetting(key, getattr(settings, key), "a dry run does not train")
    if schedule_option(schedule["_target_"]) and schedule.get("momentum") is not None:
        yield from _momentum(optimizer, trainee.optimizer)


def ignores_peak(schedule: Node, optimizers: Sequence[Optimizer], clock: Clock) -> bool:
    """Whether somebody else's scheduler gives the same rates to optimizers with different peaks."""
    with schedule_warnings():
        pairs = [(build_scheduler(schedule, optimizer, clock), optimizer) for optimizer in optimizers]
    first, second = (partial(step_through, *pair, 1) for pair in pairs)
    return all(first() == second() for _ in range(min(clock.total_steps, 10_000)))


def _momentum(node: Node, optimizer: Optimizer) -> Iterator[IgnoredSetting]:
    """The user's own momentum, where the schedule has written over it."""
    advice = "the schedule sets it. To keep yours, add schedule.momentum=null"
    group = optimizer.param_groups[0]
    if node.get("momentum", SGDConfig.momentum) not in (SGDConfig.momentum, group.get("momentum")):
        yield IgnoredSetting("optimizer.momentum", node["momentum"], advice)
    for index, (given, default) in enumerate(zip(node.get("betas", ()), AdamWConfig().betas, strict=False)):
        if given != default and (index == 0 or given != group["betas"][index]):
            yield IgnoredSetting(f"optimizer.betas.{index}", given, advice)
