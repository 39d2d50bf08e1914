"""Stands in for `deepspeed.runtime.lr_schedules`, and needs no DeepSpeed."""

from lrexp.compat.deepspeed import _constants
from lrexp.compat.deepspeed._config import get_lr_from_config, scheduler_from_config
from lrexp.compat.deepspeed._constants import *  # noqa: F403
from lrexp.compat.deepspeed._flags import (
    add_tuning_arguments,
    get_config_from_args,
    override_1cycle_params,
    override_lr_range_test_params,
    override_params,
    override_warmupCosineLR_params,
    override_warmupLR_params,
    parse_arguments,
)
from lrexp.compat.deepspeed._schedulers import (
    LRRangeTest,
    OneCycle,
    WarmupCosineLR,
    WarmupDecayLR,
    WarmupLR,
    get_torch_optimizer,
    update_lr,
)

__all__ = [
    "LRRangeTest",
    "OneCycle",
    "WarmupCosineLR",
    "WarmupDecayLR",
    "WarmupLR",
    "add_tuning_arguments",
    "get_config_from_args",
    "get_lr_from_config",
    "get_torch_optimizer",
    "override_1cycle_params",
    "override_lr_range_test_params",
    "override_params",
    "override_warmupCosineLR_params",
    "override_warmupLR_params",
    "parse_arguments",
    "scheduler_from_config",
    "update_lr",
]
__all__ += [name for name in vars(_constants) if name.isupper()]

# Pickles name a class by its module.
for _kind in (LRRangeTest, OneCycle, WarmupCosineLR, WarmupDecayLR, WarmupLR):
    _kind.__module__ = __name__
