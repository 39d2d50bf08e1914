"""What an adapter knows of the job whose task is being built: its seed, its device and the user's keys."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch

# The keys on which an adapter's task depends, besides `seed`
TASK_KEYS = (
    "steps", "epochs", "steps_per_epoch", "batch_size", "val_batch_size", "accumulate", "precision",
    "follow_trainer",
)  # fmt: skip


@dataclass(frozen=True)
class TaskRequest:
    """The job for which a task is built."""

    # None outside a job
    seed: int | None = None
    # The job's values of `TASK_KEYS`, before the trainer's settings are filled in
    keys: Mapping[str, Any] = field(default_factory=lambda: dict.fromkeys(TASK_KEYS) | {"epochs": 1})
    # Those of them and `seed` that the user has set. `steps` and `epochs` come together.
    given: Mapping[str, Any] = field(default_factory=dict)
    device: torch.device | None = None

    @property
    def follows_trainer(self) -> bool:
        """False if the job takes only the model, the data and the loss from the user's trainer."""
        return bool(self.given.get("follow_trainer", True))


_REQUEST: ContextVar[TaskRequest | None] = ContextVar("request", default=None)


def current_request() -> TaskRequest:
    return _REQUEST.get() or TaskRequest()


@contextmanager
def building_for(request: TaskRequest) -> Iterator[None]:
    """Makes `current_request()` return this one within the block, and gives Trainers a seed that is given."""
    token = _REQUEST.set(request)
    module = sys.modules.get("transformers.training_args")
    arguments = module.TrainingArguments if module and request.follows_trainer else None
    if "seed" not in request.given:
        arguments = None
    if arguments is not None:
        # A Trainer seeds with it in its constructor, and TRL's then draw their LoRA weights there.
        default = arguments.seed
        arguments.seed = property(
            lambda _: request.seed, lambda each, _: vars(each).update(seed=request.seed)
        )
    try:
        yield
    finally:
        _REQUEST.reset(token)
        if arguments is not None:
            arguments.seed = default
