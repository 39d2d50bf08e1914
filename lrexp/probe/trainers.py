"""Asks the Hugging Face or Lightning `Trainer` that is running how long its run is."""

from __future__ import annotations

import math
import sys
from pathlib import PurePath
from typing import Any


def running_trainer() -> tuple[str, Any] | None:
    """The kind of the `Trainer` whose loop has called this, and that trainer. None if there is none."""
    frame: Any = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if code.co_name in ("_inner_training_loop", "_run_stage"):
            path = PurePath(code.co_filename)
            trainer = frame.f_locals.get("self")
            if code.co_name == "_inner_training_loop" and hasattr(
                getattr(trainer, "state", None), "max_steps"
            ):
                return "huggingface", trainer
            if path.name == "trainer.py" and hasattr(trainer, "fit_loop"):
                return "lightning", trainer
        frame = frame.f_back
    return None


def steps_left(kind: str, trainer: Any, steps_made: int) -> int | None:
    """The steps that are to follow the one just made, of an optimizer that has made `steps_made`."""
    if kind == "huggingface":
        return int(trainer.state.max_steps - trainer.state.global_step - 1)
    total = trainer.estimated_stepping_batches
    if not 0 < total < math.inf:
        return None
    if trainer.lightning_module.automatic_optimization:
        return int(total - trainer.global_step - 1)
    # Stepped by hand, an optimizer may make any share of the steps. `max_steps` counts those of all.
    done = trainer.global_step + 1 if total == trainer.max_steps else trainer.fit_loop.total_batch_idx + 1
    every = max(round(done / steps_made), 1)
    return int((total - done) // every)
