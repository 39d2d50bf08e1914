"""What the user's Lightning `Trainer` and module say about training: lrexp's keys, and what it cannot run."""

from typing import Any

from torch.utils.data import Dataset

from lrexp.tasks.lightning.trainer import PACKAGES, overrides
from lrexp.tasks.logging_only import callback_only_logs, hook_only_logs

PRECISIONS = {"32-true": "fp32", "bf16-mixed": "bf16", "16-mixed": "fp16"}
# Lightning's length where a Trainer is given none
DEFAULT_EPOCHS = 1000
# Hooks that replace a part of what lrexp's loop does itself
REPLACING_HOOKS = (
    "backward", "configure_gradient_clipping", "optimizer_step", "on_validation_model_eval",
    "on_validation_model_train",
)  # fmt: skip
# Hooks that lrexp's loop does not call, which is harmless if they only log
OBSERVING_HOOKS = (
    "on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad",
    "optimizer_zero_grad",
)  # fmt: skip
# Lightning's own callbacks that only log or save
LOGGING_CALLBACKS = (
    "Callback", "Checkpoint", "ModelCheckpoint", "OnExceptionCheckpoint", "ProgressBar", "TQDMProgressBar",
    "RichProgressBar", "ModelSummary", "RichModelSummary", "LearningRateMonitor", "DeviceStatsMonitor",
    "ThroughputMonitor", "BasePredictionWriter", "Timer",
)  # fmt: skip


def trainer_settings(trainer: Any) -> dict[str, Any]:
    """The Trainer's values of lrexp's keys. It stops at the first of `steps` and `epochs`."""
    if trainer is None:
        return {"accumulate": 1, "clip_norm": None, "precision": "fp32"}
    steps, epochs = trainer.max_steps, trainer.max_epochs
    if epochs is None and steps < 0:
        epochs = DEFAULT_EPOCHS
    return {
        "steps": steps if steps >= 0 else None,
        "epochs": epochs if epochs is not None and epochs >= 0 else None,
        "accumulate": trainer.accumulate_grad_batches,
        "clip_norm": trainer.gradient_clip_val or None,
        "precision": PRECISIONS.get(trainer.precision, "fp32"),
    }


def validation_interval(trainer: Any, per_epoch: int | None, accumulate: int, total: int) -> int | str | None:
    """The Trainer's `eval_every`. Hooks and metrics such as the best accuracy so far depend on it."""
    epochs = getattr(trainer, "check_val_every_n_epoch", 1)
    within = getattr(trainer, "val_check_interval", 1.0)
    if isinstance(within, int):
        steps = max(within // accumulate, 1)
    elif per_epoch and isinstance(within, float) and within < 1:
        steps = max(int(per_epoch * within), 1)
    else:
        return f"{epochs}ep" if per_epoch and epochs and per_epoch * epochs <= total else None
    return steps if steps <= total else None


def other_training(module: Any, datamodule: Any, trainer: Any, epochs: int | None) -> list[str]:
    """The parts of the module and the Trainer that change a job of these `epochs`, and that lrexp omits."""
    callbacks = module.configure_callbacks() or []
    callbacks = [
        *getattr(trainer, "callbacks", ()),
        *(callbacks if isinstance(callbacks, list | tuple) else [callbacks]),
    ]
    callbacks = [each for each in callbacks if not _cannot_stop(each, trainer, epochs)]
    found = [
        *(f"callback {type(each).__name__}" for each in callbacks if not _logs(each, datamodule)),
        *(name for name in REPLACING_HOOKS if overrides(module, name)),
        *(name for name in OBSERVING_HOOKS if overrides(module, name) and not hook_only_logs(module, name)),
    ]
    if trainer is None:
        return found
    by_value = trainer.gradient_clip_val and trainer.gradient_clip_algorithm == "value"
    arguments = {
        f"precision={trainer.precision}": trainer.precision not in PRECISIONS,
        "gradient_clip_algorithm=value": by_value,
        "overfit_batches": trainer.overfit_batches,
        "reload_dataloaders_every_n_epochs": trainer.reload_dataloaders_every_n_epochs,
        "limit_val_batches=0": not trainer.limit_val_batches,
        f"training on {trainer.world_size} devices": trainer.world_size > 1,
    }
    return found + [name for name, is_set in arguments.items() if is_set]


def _cannot_stop(callback: Any, trainer: Any, epochs: int | None) -> bool:
    """True for early stopping whose patience lasts for all the job's epochs."""
    kind, interval = type(callback), getattr(trainer, "val_check_interval", 1.0)
    if kind.__name__ != "EarlyStopping" or kind.__module__.partition(".")[0] not in PACKAGES:
        return False
    has_threshold = (callback.stopping_threshold, callback.divergence_threshold) != (None, None)
    is_once_an_epoch = isinstance(interval, float) and interval == 1
    return bool(is_once_an_epoch and not has_threshold and 0 < (epochs or 0) <= callback.patience)


def _logs(callback: Any, datamodule: Any) -> bool:
    theirs = (each for each in type(callback).__mro__ if each.__module__.partition(".")[0] in PACKAGES)
    has_time_limit = type(callback).__name__ == "Timer" and callback.time_remaining() is not None
    known = all(each.__name__ in LOGGING_CALLBACKS for each in theirs) and not has_time_limit
    data = (each for each in getattr(datamodule, "__dict__", {}).values() if isinstance(each, Dataset))
    return known and callback_only_logs(callback, PACKAGES, [datamodule, *data])
