"""`schedule=custom`: somebody else's scheduler, from a nested `_target_`."""

import warnings
from typing import Any

from omegaconf import OmegaConf
from torch.optim import Optimizer

from lrexp.config.targets import Node, call, check_keys, parameters
from lrexp.curves import values
from lrexp.curves.curve import Warmup, WarmupSchedule
from lrexp.curves.durations import Duration, RunLength, checked_tokens_per_step
from lrexp.errors import IgnoredSetting, InputError, SettingError
from lrexp.stepping.scheduler import CurveScheduler
from lrexp.stepping.tracing import has_plain_step
from lrexp.stepping.wrappers import EpochPaced, WarmedUp

EXAMPLE = "'+schedule.scheduler={_target_:torch.optim.lr_scheduler.StepLR,step_size:100}'"


def build(
    optimizer: Optimizer,
    total_steps: int,
    steps_per_epoch: int | None = None,
    *,
    scheduler: Any = None,
    step_every: str = "step",
    warmup: Duration | None = None,
    start_factor: float | None = None,
    tokens_per_step: float | None = None,
) -> Any:
    """Builds the scheduler that the node `scheduler` describes. Step the result after each update."""
    if scheduler is None:
        raise SettingError({"scheduler": None}, f"names nothing to wrap. Give one, as in {EXAMPLE}.")
    values.choice("step_every", step_every, ("step", "epoch"))
    node = OmegaConf.to_container(scheduler, resolve=True) if OmegaConf.is_config(scheduler) else scheduler
    wrapped = _build_nested("scheduler", node, optimizer)
    require_plain_step(wrapped)
    length = RunLength(total_steps, steps_per_epoch, checked_tokens_per_step(tokens_per_step))
    warmup_steps = 0 if warmup is None else length.steps("warmup", warmup)
    start = values.fraction(
        "start_factor", WarmupSchedule.start_factor if start_factor is None else start_factor
    )
    if warmup_steps and isinstance(wrapped, CurveScheduler):
        raise SettingError(
            {"warmup": warmup}, "is for other schedulers than lrexp's. Set the wrapped scheduler's own keys."
        )
    if warmup is None and start_factor is not None:
        warnings.warn(IgnoredSetting("start_factor", start_factor, "no warmup is set"), stacklevel=2)
    if step_every == "epoch":
        wrapped = EpochPaced(wrapped, optimizer, length.epoch_length("step_every", step_every))
    return WarmedUp(wrapped, optimizer, Warmup(warmup_steps, start)) if warmup_steps else wrapped


def _build_nested(key: str, node: Any, optimizer: Optimizer) -> Any:
    """Builds a scheduler, and first the parts of a SequentialLR or a ChainedScheduler."""
    names, takes_any = parameters(key, node)
    if "optimizer" not in names and not takes_any:
        raise SettingError(
            {f"{key}._target_": node["_target_"]}, "takes no optimizer. Name a scheduler that does."
        )
    check_keys(key, node, supplied=["optimizer"], within="schedule.")
    parts: Node = {}
    if isinstance(node.get("schedulers"), list):
        listed = enumerate(node["schedulers"])
        parts = {
            "schedulers": [_build_nested(f"{key}.schedulers.{i}", part, optimizer) for i, part in listed]
        }
    return call(key, {name: node[name] for name in node if name not in parts}, optimizer=optimizer, **parts)


def require_plain_step(scheduler: Any) -> None:
    if not has_plain_step(scheduler):
        raise InputError(
            f"{type(scheduler).__name__} cannot be the schedule: it has no step() that works without "
            "arguments. Name a scheduler whose rates depend on the step alone."
        )
