"""Stands in for Diffusion-Planner's `utils.lr_schedule`, and needs no Diffusion-Planner."""

from lrexp.compat.diffusion_planner._config import TrainConfig, add_arguments, scheduler_from_config
from lrexp.compat.diffusion_planner._schedulers import (
    CosineAnnealingWarmUpRestarts,
    LegacyPolicy,
    WarmupConstantLR,
    WarmupCosineAnnealingLR,
)
from lrexp.compat.diffusion_planner._trainer import (
    apply_legacy_final_phase_lr,
    build_lr_scheduler,
    rebuild_lr_scheduler,
    resolve_lr_schedule_steps,
)

__all__ = [
    "CosineAnnealingWarmUpRestarts",
    "LegacyPolicy",
    "TrainConfig",
    "WarmupConstantLR",
    "WarmupCosineAnnealingLR",
    "add_arguments",
    "apply_legacy_final_phase_lr",
    "build_lr_scheduler",
    "rebuild_lr_scheduler",
    "resolve_lr_schedule_steps",
    "scheduler_from_config",
]

# Pickles name a class by its module.
for _kind in (LegacyPolicy, WarmupConstantLR, WarmupCosineAnnealingLR):
    _kind.__module__ = __name__
