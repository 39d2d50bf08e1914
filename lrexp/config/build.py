"""Builds a job's task, optimizer and scheduler from their nodes in the config."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrexp.config.custom import require_plain_step
from lrexp.config.schemas import (
    AdafactorConfig,
    AdamWConfig,
    MuonConfig,
    OwnOptimizerConfig,
    ScheduleFreeConfig,
)
from lrexp.config.targets import Node, call, check_keys, own_keys
from lrexp.curves import values
from lrexp.curves.durations import RunLength
from lrexp.errors import InputError, ScheduleWarning, SettingError
from lrexp.tasks.building import TaskRequest, building_for
from lrexp.tasks.task import Task, optimizer_groups
from lrexp.training.devices import can_fuse
from lrexp.training.optimizer_modes import set_mode
from lrexp.training.prepared_task import PreparedTask
from lrexp.training.randomness import seed_all

LENGTH_KEYS = ("total_steps", "steps_per_epoch")
# By `_target_`: the class of torch.optim that it needs, and the first torch to have that
NEWER_OPTIMIZERS = {
    AdafactorConfig._target_: ("Adafactor", "2.5"),
    MuonConfig._target_: ("Muon", "2.9"),
    "torch.optim.Muon": ("Muon", "2.9"),
}


def build_task(node: Node, request: TaskRequest) -> Task:
    """Seeds the random generators, and calls the task's `_target_`."""
    check_keys("task", node)
    seed_all(request.seed or 0)
    with building_for(request):
        task = call("task", node)
    if not isinstance(task, Task):
        raise SettingError(
            {"task._target_": node["_target_"]},
            f"returns a {type(task).__name__}. Return lrexp.Task(model, train, val, loss).",
        )
    return task


def build_optimizer(node: Node, prepared: PreparedTask, lr: float) -> Optimizer:
    """Calls the optimizer's `_target_` on the task's parameter groups. AdamW is fused where it can be."""
    # Left out while unset, because older versions of torch lack them.
    node = {key: value for key, value in node.items() if value is not None or key not in ("fused", "foreach")}
    _check_installed(str(node.get("_target_")))
    names = check_keys("optimizer", node, supplied=["params", "lr"])
    for key, value in own_keys(node).items():
        if isinstance(value, float) and key != "beta2_decay":  # Adafactor's, which is negative
            values.non_negative(f"optimizer.{key}", value)
    _check_betas(node)
    if node["_target_"] in ("torch.optim.AdamW", "torch.optim.SGD"):
        # Fused SGD sets up its momentum in the first update alone, even where fp16 skips that one.
        if node["_target_"] == "torch.optim.SGD":
            node.pop("fused", None)
        elif _fusable(prepared) and not {"fused", "foreach", "differentiable"} & node.keys():
            node = {**node, "fused": True}
    model = {"model": prepared.task.model} if "model" in names and "model" not in node else {}
    groups = optimizer_groups(prepared.task, lr)
    own = prepared.objective.own.optimizer if prepared.objective.own else None
    if own is not None:
        own.add_keys_of_groups(groups, node)
    trainers = {"own": own} if node["_target_"] == OwnOptimizerConfig._target_ else {}
    optimizer: Optimizer = call("optimizer", node, groups, lr=lr, **model, **trainers)
    if own is not None:
        own.lend_schedule(optimizer)
    set_mode(optimizer, training=True)
    return optimizer


def _check_installed(target: str) -> None:
    name, since = NEWER_OPTIMIZERS.get(target, ("Optimizer", ""))
    if not hasattr(torch.optim, name):
        raise InputError(
            f"The optimizer {name} needs torch {since} or later, and this is torch {torch.__version__}. "
            f"Run: pip install 'torch>={since}'"
        )
    if target.startswith("schedulefree.") and find_spec("schedulefree") is None:
        raise InputError("The schedule-free optimizers need an extra. Run: pip install 'lrexp[schedulefree]'")


def _check_betas(node: Node) -> None:
    """For the built-in options. Another optimizer may take other betas."""
    target, key = node["_target_"], "adamw_betas" if "adamw_betas" in node else "betas"
    if key not in node or target not in (
        each._target_ for each in (AdamWConfig, MuonConfig, ScheduleFreeConfig)
    ):
        return
    betas = node[key]
    if len(betas) != 2 or not all(0 <= values.as_float(beta) < 1 for beta in betas):
        raise SettingError(
            {f"optimizer.{key}": betas}, "is out of range. Give two numbers from 0 to below 1."
        )
    if target == ScheduleFreeConfig._target_ and not betas[0]:
        raise SettingError({"optimizer.betas": betas}, "leaves no average to validate. Give a beta1 above 0.")


def _fusable(prepared: PreparedTask) -> bool:
    """True if fused AdamW can train the model. It takes neither complex numbers nor sparse gradients."""
    model = prepared.task.model
    real = all(weight.is_floating_point() for weight in model.parameters())
    return (
        can_fuse(prepared.device) and real and not any(getattr(m, "sparse", False) for m in model.modules())
    )


def build_scheduler(node: Node, optimizer: Optimizer, length: RunLength) -> LRScheduler:
    """Calls the schedule's `_target_`. A user's own gets the run's length only if it asks for it."""
    names = check_keys("schedule", node, supplied=["optimizer"])
    given = {key: getattr(length, key) for key in LENGTH_KEYS if key in names or key in node}
    for key, value in given.items():
        if node.get(key) not in (None, value):
            raise SettingError(
                {f"schedule.{key}": node[key]},
                f"is not the run's ({value}). Leave it unset, and use steps, epochs or batch_size.",
            )
    scheduler: LRScheduler = call("schedule", node, optimizer=optimizer, **given)
    require_plain_step(scheduler)
    return scheduler


@contextmanager
def schedule_warnings() -> Iterator[list[ScheduleWarning]]:
    """Collects the block's `ScheduleWarning`s, for the terminal and the report. Others are shown."""
    ours: list[ScheduleWarning] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ScheduleWarning)
        yield ours
    for record in caught:
        if isinstance(record.message, ScheduleWarning):
            ours.append(record.message)
        else:
            warnings.showwarning(record.message, record.category, record.filename, record.lineno)
