"""`for_lightning`: a schedule for a `LightningModule`'s `configure_optimizers`."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import hydra.utils
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ConstantLR

from lrexp.config.custom import require_plain_step
from lrexp.errors import InputError, ScheduleWarning, SettingError

# `fast_dev_run` hides the run's real length. A warm-up that is given in steps fits into this one.
DEV_RUN_STEPS = 1_000_000


def for_lightning(
    optimizer: Optimizer, schedule: Mapping[Any, Any] | Callable[..., Any] | None, trainer: Any, **keys: Any
) -> Any:
    """What `configure_optimizers` returns: the optimizer, and a scheduler that is stepped after each update.

    Args:
        optimizer: Each parameter group's `lr` is its peak.
        schedule: A config with a `_target_`, the partial that `_partial_: true` gives, or a class such as
            `lrexp.Cosine`. It gets `total_steps` and `steps_per_epoch` if it takes them. None is no schedule.
        trainer: The module's `self.trainer`, which knows the run's length.
        **keys: Further keys of the schedule.

    Example:
        >>> def configure_optimizers(self):
        ...     optimizer = torch.optim.AdamW(self.parameters(), lr=3e-3)
        ...     return lrexp.for_lightning(optimizer, lrexp.Cosine, self.trainer, warmup="2%")
    """
    if not isinstance(optimizer, Optimizer) or not hasattr(type(trainer), "estimated_stepping_batches"):
        raise InputError(
            f"for_lightning got a {type(optimizer).__name__} as the optimizer, and a "
            f"{type(trainer).__name__} as the trainer. Call it with (optimizer, schedule, self.trainer)."
        )
    if schedule is None:
        return {"optimizer": optimizer}
    build = _as_callable(schedule)
    given = {**(build.keywords if isinstance(build, partial) else {}), **keys}
    taken = inspect.signature(build).parameters.keys() | given.keys()
    if "total_steps" in taken:
        keys["total_steps"] = _total_steps(trainer, given.get("total_steps"))
    if "steps_per_epoch" in taken and given.get("steps_per_epoch") is None:
        keys["steps_per_epoch"] = _steps_per_epoch(trainer)
    try:
        scheduler = build(optimizer=optimizer, **keys)
    except SettingError as error:
        # Phases of fixed lengths add up to the real length alone.
        if not (trainer.fast_dev_run and "phases" in error.settings):
            raise
        message = f"fast_dev_run hides the run's length, and trains at a constant rate, because {error}"
        warnings.warn(message, ScheduleWarning, stacklevel=2)
        scheduler = ConstantLR(optimizer, factor=1.0)
    require_plain_step(scheduler)
    if not trainer.lightning_module.automatic_optimization:
        counted = "total_steps" in taken and given.get("total_steps") is None and not trainer.fast_dev_run
        _check_manual_loop(optimizer, scheduler, trainer, keys["total_steps"] if counted else None)
        return {"optimizer": optimizer, "lr_scheduler": scheduler}
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def _check_manual_loop(optimizer: Optimizer, scheduler: Any, trainer: Any, total: int | None) -> None:
    """Refuses manual optimization that does not follow the schedule, before the second batch's update.

    `total` is the length, if it was taken from the Trainer, which assumes one update in each batch.
    """
    # The batch of the first update, and the scheduler's step then
    first: tuple[int, int | None] | None = None
    passed = False

    def before_update(*_: object) -> None:
        nonlocal first, passed
        if passed:
            return
        batch, step = trainer.fit_loop.total_batch_idx, getattr(scheduler, "last_epoch", None)
        first = first or (batch, step)
        if batch == first[0]:
            return
        if step is not None and step == first[1]:
            raise InputError(
                "Under manual optimization Lightning does not step the scheduler, so the rate would stay at "
                "its first value. Call the scheduler's step() after each optimizer.step(): "
                "self.lr_schedulers() returns it."
            )
        optimizers, limit = len(trainer.optimizers), trainer.max_steps
        if total is not None and optimizers > 1 and 0 <= limit < total * optimizers:
            raise SettingError(
                {"max_steps": limit},
                f"counts the updates of all {optimizers} optimizers, so this schedule would not reach its "
                "end. Give for_lightning this optimizer's own number, as in "
                f"total_steps={limit // optimizers}, or give the Trainer max_epochs alone.",
            )
        skips = getattr(trainer.precision_plugin, "scaler", None) is not None  # as fp16 does
        if total is not None and total != limit and batch - first[0] > 1 and not skips:
            raise InputError(
                f"The optimizer updates once in {batch - first[0]} batches, and the Trainer counts an update "
                "for each, so the schedule would not reach its end. Give for_lightning total_steps."
            )
        passed = True

    optimizer.register_step_pre_hook(before_update)


def _as_callable(schedule: object) -> Callable[..., Any]:
    if isinstance(schedule, Mapping) and "_target_" in schedule:
        build: Callable[..., Any] = hydra.utils.instantiate(schedule, _partial_=True, _convert_="all")
        return build
    if callable(schedule):
        return schedule
    found = "a config without a _target_" if isinstance(schedule, Mapping) else f"a {type(schedule).__name__}"
    raise InputError(
        f"for_lightning's schedule is {found}. Give a config with a _target_, a partial, or a class such as "
        "lrexp.Cosine."
    )


def _total_steps(trainer: Any, given: int | None) -> int:
    """The run's updates, under accumulation, limits and several devices. The schedule's own length wins."""
    if trainer.fast_dev_run:
        return given or DEV_RUN_STEPS
    steps = trainer.estimated_stepping_batches
    known = 0 <= steps < math.inf
    if given is not None and known and given != steps and trainer.lightning_module.automatic_optimization:
        warnings.warn(
            f"The schedule has total_steps={given}, and the Trainer makes {steps} updates. Leave total_steps "
            "unset, so that the schedule ends with the run.",
            ScheduleWarning,
            stacklevel=3,
        )
    changing = any(type(each).__name__ == "GradientAccumulationScheduler" for each in trainer.callbacks)
    if given is None and changing and trainer.max_steps == -1:
        raise SettingError(
            {"max_steps": trainer.max_steps},
            "leaves the run's length unknown, because a GradientAccumulationScheduler changes the number of "
            "updates in an epoch. Give the Trainer max_steps.",
        )
    if given is None and not known:
        cause = "max_epochs sets no end" if trainer.max_epochs == -1 else "the training data has no length"
        raise SettingError(
            {"max_steps": trainer.max_steps},
            f"leaves the run's length unknown, because {cause}. Give the Trainer max_steps.",
        )
    return max(int(steps), 1) if given is None else given


def _steps_per_epoch(trainer: Any) -> int | None:
    """None for data without a length. Lightning also updates on the batches left at an epoch's end."""
    if trainer.train_dataloader is None:
        trainer.fit_loop.setup_data()
    batches = trainer.num_training_batches
    return math.ceil(batches / trainer.accumulate_grad_batches) if batches < math.inf else None
