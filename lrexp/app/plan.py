"""All that a job settles before it trains, so that bad input stops it here."""

from dataclasses import dataclass
from functools import partial

import torch
from omegaconf import DictConfig
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrexp.app.baselines import Request, find_baselines
from lrexp.app.parts import build_optimizer, build_scheduler, build_task, schedule_warnings
from lrexp.app.schemas import AdamWConfig, SGDConfig, schedule_option
from lrexp.app.settings import Settings, group_node
from lrexp.app.targets import Node
from lrexp.curves.durations import Clock
from lrexp.curves.native import RangeOption
from lrexp.errors import IgnoredSetting, ScheduleWarning, spell
from lrexp.runs.records import Baseline, Origin
from lrexp.training.devices import pick_device
from lrexp.training.task import Task


@dataclass(frozen=True)
class Plan:
    settings: Settings
    clock: Clock
    device: torch.device
    task: Task
    optimizer: Optimizer
    scheduler: LRScheduler
    range_test: bool
    baselines: list[Baseline]
    warnings: list[str]


def make_plan(cfg: DictConfig, settings: Settings, origin: Origin) -> Plan:
    device = pick_device(settings.device)
    task = build_task(group_node(cfg, "task"), settings.seed)
    clock = settings.clock(len(task.train))
    cfg = cfg.copy()
    cfg.steps, cfg.steps_per_epoch = clock.total_steps, clock.steps_per_epoch
    if settings.dry_run:
        device = torch.device("cpu")
    task.model.to(device)

    optimizer_node, schedule = group_node(cfg, "optimizer"), group_node(cfg, "schedule")
    new_optimizer = partial(build_optimizer, optimizer_node, task.model, settings.lr, device)
    optimizer = new_optimizer()
    with schedule_warnings() as caught:
        scheduler = build_scheduler(schedule, optimizer, clock)
    option = schedule_option(schedule["_target_"])
    range_test = option is not None and issubclass(option.keys, RangeOption)

    warnings = [f"schedule.{w}" if isinstance(w, IgnoredSetting) else str(w) for w in caught]
    warnings += map(str, _overruled(settings, origin, range_test))
    if option and schedule.get("momentum") is not None:
        warnings += map(str, _overruled_momentum(optimizer_node, optimizer))
    baselines = find_baselines(settings.baselines, Request(cfg, schedule, clock, new_optimizer))
    return Plan(settings, clock, device, task, optimizer, scheduler, range_test, baselines, warnings)


def _overruled(settings: Settings, origin: Origin, range_test: bool) -> list[ScheduleWarning]:
    """Typed keys that another one leaves without effect."""
    found: list[ScheduleWarning] = []
    if range_test and "lr" in origin.overrides:
        found.append(IgnoredSetting("lr", settings.lr, "a range test goes from start_lr to end_lr"))
    if settings.steps and settings.epochs and "epochs" in origin.overrides:
        found.append(IgnoredSetting("epochs", settings.epochs, f"{spell('steps', settings.steps)} wins"))
    return found


def _overruled_momentum(node: Node, optimizer: Optimizer) -> list[ScheduleWarning]:
    """The user's own momentum, where the schedule has written over it."""
    advice = "the schedule sets it. To keep yours, add schedule.momentum=null"
    group = optimizer.param_groups[0]
    if node.get("momentum", SGDConfig.momentum) not in (SGDConfig.momentum, group.get("momentum")):
        return [IgnoredSetting("optimizer.momentum", node["momentum"], advice)]
    return [
        IgnoredSetting(f"optimizer.betas.{index}", given, advice)
        for index, (given, default) in enumerate(
            zip(node.get("betas", ()), AdamWConfig().betas, strict=False)
        )
        if given != default and (index == 0 or given != group["betas"][index])
    ]
