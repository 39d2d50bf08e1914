"""AdamW and SGD for a stack, in which each job has its own rate, momentum and weight decay."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from lrexp.execution.stacked.weights import FlatGroup
from lrexp.trace import Floats
from lrexp.training.devices import can_fuse
from lrexp.training.state import TrainState, model_tensors

# Too small to move a weight, and too large to decay to a denormal number within one chunk of updates
TINY_MOMENTUM = 1e-25


class StackedOptimizer(ABC):
    """The optimizer of one parameter group, for all jobs at once."""

    # torch's names for an optimizer's state, and a buffer like the weights for each
    state: dict[str, Tensor]
    # False if an update keeps a number on the host, which a CUDA graph would freeze
    is_capturable = True

    def __init__(self, group: FlatGroup, first_job: TrainState) -> None:
        self.group = group
        self.settings = dict(first_job.optimizer.param_groups[group.index])
        self.step = first_job.step

    @abstractmethod
    def factors(self, rate: Floats, momentum: Floats, decay: Floats) -> list[Floats]:
        """What `apply` multiplies by. Each array has a row per update and a column per job."""

    @abstractmethod
    def apply(self, factors: Tensor) -> None:
        """Makes one update of every job, with one row of `factors()`."""

    def zero_tiny_momentum(self) -> None:
        """Keeps a dead unit's momentum from decaying into denormal numbers, which many CPUs handle slowly."""
        for key in self.state.keys() & {"exp_avg", "momentum_buffer"}:
            self.state[key].copy_(torch.nn.functional.hardshrink(self.state[key], TINY_MOMENTUM))

    def copy_in(self, row: int, job: TrainState) -> None:
        tensors = model_tensors(job)
        for key, flat in self.state.items():
            for name, view in self.group.views(flat[row]).items():
                if (saved := job.optimizer.state.get(tensors[name], {}).get(key)) is not None:
                    view.copy_(saved)

    def copy_out(self, row: int, job: TrainState) -> None:
        tensors = model_tensors(job)
        for key, flat in self.state.items():
            for name, view in self.group.views(flat[row]).items():
                # Saving a view would save the whole stack, and a fused update needs the weight's layout.
                job.optimizer.state[tensors[name]][key] = torch.empty_like(tensors[name]).copy_(view)


class StackedAdamW(StackedOptimizer):
    """AdamW with a learning rate, a beta1 and a weight decay for each job.

    torch's fused kernel takes only one of each, so it runs with lr=1, and its update is scaled for each job.
    """

    def __init__(self, group: FlatGroup, first_job: TrainState) -> None:
        super().__init__(group, first_job)
        keys = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * self.settings["amsgrad"]]
        self.state = {key: torch.zeros_like(group.weights) for key in keys}
        self.direction = torch.zeros_like(group.weights)
        self.fused = self.is_capturable = can_fuse(group.weights.device)
        self.count = group.weights.new_tensor(self.step, device=None if self.fused else "cpu")
        self.beta1 = 0.9
        # The rows with a beta1 of their own. A CUDA graph needs the same ones at every update.
        self.blended: slice | None = slice(None)

    def factors(self, rate: Floats, momentum: Floats, decay: Floats) -> list[Floats]:
        count = self.step + 1 + np.arange(len(rate))[:, None]
        self.step += len(rate)
        if self.direction.is_cpu:
            rows = np.flatnonzero((momentum != self.beta1).any(axis=0))
            self.blended = slice(rows[0], rows[-1] + 1) if len(rows) else None
        step_size = rate * (1 - self.beta1**count) / (1 - momentum**count)
        return [1 - momentum / self.beta1, 1 - rate * decay, step_size]

    def apply(self, factors: Tensor) -> None:
        blend, shrink, step_size = factors
        weights, gradients, state = self.group.weights, self.group.gradients, self.state
        if self.settings["maximize"]:
            gradients.neg_()
        # After this and the kernel's own blend, the average has moved by the job's beta1.
        if self.blended is not None:
            state["exp_avg"][self.blended].lerp_(gradients[self.blended], blend[self.blended])
        # With a rate and a decay of 1, the kernel overwrites its "weights" with the direction.
        adamw(
            [self.direction], [gradients], [state["exp_avg"]], [state["exp_avg_sq"]],
            [state["max_exp_avg_sq"]] if self.settings["amsgrad"] else [], [self.count],
            foreach=False, fused=self.fused, capturable=weights.is_cuda and self.fused,
            amsgrad=self.settings["amsgrad"], beta1=self.beta1, beta2=float(self.settings["betas"][1]),
            lr=1.0, weight_decay=1.0, eps=self.settings["eps"], maximize=False,
        )  # fmt: skip
        weights.mul_(shrink).addcmul_(self.direction, step_size)

    def copy_out(self, row: int, job: TrainState) -> None:
        super().copy_out(row, job)
        for state in job.optimizer.state.values():
            state["step"] = torch.tensor(job.step, dtype=torch.float32)


class StackedSGD(StackedOptimizer):
    """SGD with a learning rate, a momentum and a weight decay for each job."""

    def __init__(self, group: FlatGroup, first_job: TrainState) -> None:
        super().__init__(group, first_job)
        self.state = {"momentum_buffer": torch.zeros_like(group.weights)}
        # torch starts a buffer with the whole of its first gradient.
        self.started = np.zeros(len(group.weights), bool)
        self.dampening = np.zeros(len(group.weights))

    def copy_in(self, row: int, job: TrainState) -> None:
        super().copy_in(row, job)
        states: Any = job.optimizer.state.values()
        self.started[row] = any(state.get("momentum_buffer") is not None for state in states)
        self.dampening[row] = job.optimizer.param_groups[self.group.index]["dampening"]

    def copy_out(self, row: int, job: TrainState) -> None:
        if self.started[row]:
            super().copy_out(row, job)

    def factors(self, rate: Floats, momentum: Floats, decay: Floats) -> list[Floats]:
        started = np.logical_or.accumulate(np.vstack([self.started, momentum > 0]))
        self.started = started[-1]
        damped = started[:-1] & (momentum > 0)
        return [decay, momentum * started[:-1], 1 - self.dampening * damped, momentum, -rate]

    def apply(self, factors: Tensor) -> None:
        decay, kept, taken, momentum, step_size = factors
        weights, gradients, buffer = self.group.weights, self.group.gradients, self.state["momentum_buffer"]
        if self.settings["maximize"]:
            gradients.neg_()
        gradients.addcmul_(weights, decay)
        buffer.mul_(kept).addcmul_(gradients, taken)
        weights.addcmul_(
            gradients.addcmul_(buffer, momentum) if self.settings["nesterov"] else buffer, step_size
        )
