"""Stands in for `deepspeed.runtime.lr_schedules`, and needs no DeepSpeed."""

from lrexp.compat.deepspeed._config import get_lr_from_config, scheduler_from_config
from lrexp.compat.deepspeed._flags import add_tuning_arguments, get_config_from_args
from lrexp.compat.deepspeed._schedulers import LRRangeTest, OneCycle, WarmupCosineLR, WarmupDecayLR, WarmupLR

__all__ = [
    "LRRangeTest",
    "OneCycle",
    "WarmupCosineLR",
    "WarmupDecayLR",
    "WarmupLR",
    "add_tuning_arguments",
    "get_config_from_args",
    "get_lr_from_config",
    "scheduler_from_config",
]
