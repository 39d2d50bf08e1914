"""The jobs' weights, in one flat buffer for each parameter group."""

from collections.abc import Collection

import torch
from torch import Tensor

from lrexp.training.state import TrainState, model_tensors


class FlatGroup:
    """One parameter group's weights and gradients. Row j holds job j's, one parameter after another."""

    def __init__(
        self, index: int, shapes: dict[str, torch.Size], job_count: int, device: torch.device
    ) -> None:
        # Its place among the optimizer's groups
        self.index = index
        self.shapes = shapes
        length = sum(shape.numel() for shape in shapes.values())
        self.weights = torch.zeros(job_count, length, dtype=torch.float32, device=device)
        self.gradients = torch.zeros_like(self.weights)

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """Each parameter's view of a flat buffer, or of one row of it."""
        parts = flat.split([shape.numel() for shape in self.shapes.values()], dim=-1)
        named = zip(self.shapes.items(), parts, strict=True)
        return {name: part.view(flat.shape[:-1] + shape) for (name, shape), part in named}

    def collect(self, gradients: dict[str, Tensor]) -> None:
        job_count = len(self.weights)
        torch.cat([gradients[name].reshape(job_count, -1) for name in self.shapes], dim=1, out=self.gradients)


class StackedWeights:
    """Every job's parameters and buffers. `trained` names the parameters that get a gradient."""

    def __init__(self, first_job: TrainState, trained: Collection[str], job_count: int) -> None:
        tensors, device = model_tensors(first_job), first_job.device
        names = {tensor: name for name, tensor in tensors.items()}
        self.groups = []
        for index, group in enumerate(first_job.optimizer.param_groups):
            shapes = {names[weight]: weight.shape for weight in group["params"] if names[weight] in trained}
            if shapes:
                self.groups.append(FlatGroup(index, shapes, job_count, device))
        self.trained = {name: view for g in self.groups for name, view in g.views(g.weights).items()}
        self.gradients = {name: view for g in self.groups for name, view in g.views(g.gradients).items()}
        # Buffers, and weights that no update changes
        self.others = {
            name: tensor.new_zeros(job_count, *tensor.shape)
            for name, tensor in tensors.items()
            if name not in self.trained
        }
        self._all = self.trained | self.others
        optimized = (weight for group in first_job.optimizer.param_groups for weight in group["params"])
        self.unused = [names[each] for each in optimized if each.requires_grad and names[each] in self.others]

    @torch.no_grad()
    def copy_in(self, row: int, job: TrainState) -> None:
        for name, tensor in model_tensors(job).items():
            self._all[name][row] = tensor

    @torch.no_grad()
    def copy_out(self, row: int, job: TrainState) -> None:
        for name, tensor in model_tensors(job).items():
            tensor.copy_(self._all[name][row])

    def collect(self, gradients: dict[str, Tensor]) -> None:
        if gradients is not self.gradients:
            for group in self.groups:
                group.collect(gradients)

    def clip(self, limit: float) -> None:
        """Clips each job's gradient by its own norm, as `clip_grad_norm_` does."""
        norms = torch.stack([torch.linalg.vector_norm(group.gradients, dim=1) for group in self.groups])
        factors = (limit / (torch.linalg.vector_norm(norms, dim=0) + 1e-6)).clamp_(max=1).unsqueeze(1)
        for group in self.groups:
            group.gradients.mul_(factors)
