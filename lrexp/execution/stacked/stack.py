"""The training loop of a stack."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import AdamW

from lrexp.execution.stacked.batches import StackedBatches
from lrexp.execution.stacked.functional import FunctionalPass
from lrexp.execution.stacked.graphs import GraphedUpdate
from lrexp.execution.stacked.linear import LinearPass, is_linear_classifier
from lrexp.execution.stacked.optimizers import StackedAdamW, StackedSGD
from lrexp.execution.stacked.precision import full_float32
from lrexp.execution.stacked.schedules import step_ahead
from lrexp.execution.stacked.stackable import DRAWS_RANDOM, NotStackable, StackProbe, probe
from lrexp.execution.stacked.weights import StackedWeights
from lrexp.tasks.objective import Batch
from lrexp.trace import Floats
from lrexp.training import randomness
from lrexp.training.devices import upload
from lrexp.training.order import DataPosition
from lrexp.training.state import TrainState, model_tensors

# How far a stacked gradient may be from the job's own, as a share of its norm. Rounding is about 1e-7.
AGREEMENT = 3e-5
# The most updates to ask of `train` at once, which lays out all their rows and rates beforehand
MAX_CHUNK = 250
HOST = torch.device("cpu")


class Stack:
    """Jobs with the same `probe.signature`, trained as one model. `copy_in` each of them first.

    If the task draws random numbers, they are drawn once for all jobs, which must then have one seed.
    """

    def __init__(self, jobs: Sequence[TrainState], probed: StackProbe) -> None:
        self.jobs, self.first_job, self._probed = jobs, jobs[0], probed
        self.config, self.device = self.first_job.config, self.first_job.device
        self.position = self.first_job.position
        # The jobs that still train, by their rows
        self.active = dict(enumerate(jobs))
        self.weights = StackedWeights(self.first_job, probed.gradients, len(jobs))
        kind = StackedAdamW if isinstance(self.first_job.optimizer, AdamW) else StackedSGD
        self.optimizers = [kind(group, self.first_job) for group in self.weights.groups]
        self.batches = StackedBatches(jobs)
        self.seed_index = torch.tensor(self.batches.seed_index, device=self.device)
        task = self.first_job.task
        self.is_linear = all(
            is_linear_classifier(source, self.weights) for source in self.batches.one_per_seed
        )
        self.forward_backward: Callable[[Any, Any], tuple[Tensor, dict[str, Tensor]]] = (
            LinearPass(task.model, self.weights, self.config)
            if self.is_linear
            else FunctionalPass(task, self.weights, probed.draws_random)
        )
        self.is_capturable = all(optimizer.is_capturable for optimizer in self.optimizers)
        has_graph = self.device.type == "cuda" and self.is_capturable
        self._graphed = GraphedUpdate(self._from_rows, self.device) if has_graph else None
        # The state of each job's generators, by its row
        self._random: dict[int, randomness.RandomState] = {}

    def copy_in(self, row: int) -> None:
        """Copies a job's weights and optimizer state into its row."""
        job = self.jobs[row]
        self.weights.copy_in(row, job)
        for optimizer in self.optimizers:
            optimizer.copy_in(row, job)
        job.optimizer.state.clear()
        self._random[row] = randomness.capture(self.device)
        if self._probed.draws_random:
            first = next(iter(self._random.values()))
            if len(self.batches.one_per_seed) > 1 or not randomness.unchanged(first, self.device):
                raise NotStackable(f"{DRAWS_RANDOM}, and its jobs would not draw the same ones")

    def copy_out(self, row: int, job: TrainState) -> None:
        """Copies a row into a job's optimizer and model, which all jobs with that seed share."""
        self.weights.copy_out(row, job)
        for optimizer in self.optimizers:
            optimizer.copy_out(row, job)
        randomness.restore(self._random[row], self.device)

    def freeze(self, row: int) -> None:
        """Ends a job's training. Its row is zeroed, because infinities slow some kernels down."""
        del self.active[row]
        for optimizer in self.optimizers:
            for flat in (optimizer.group.weights, *optimizer.state.values()):
                flat[row] = 0

    def regrouped(self, rows: Mapping[TrainState, int]) -> "Stack":
        """A stack of these jobs, each going on from its row here. This one is not to be used again."""
        new = Stack(list(rows), self._probed)
        for new_row, (job, row) in enumerate(rows.items()):
            self.copy_out(row, job)
            new.copy_in(new_row)
        self._graphed = None  # It refers to this stack, and would keep its memory until a collection.
        return new

    def verify(self) -> None:
        """Raises `NotStackable` unless each seed's stacked gradient equals the one that it gets alone."""
        # Rounding can flip a ReLU in one batch, so only a difference in two counts.
        positions = (self.position, self.first_job.order.after(self.position, 1))
        with full_float32():
            if any(map(self._agrees_at, positions)):
                return
        if self._probed.draws_random:
            raise NotStackable(f"{DRAWS_RANDOM}, and a stack would not draw the same ones")
        raise NotStackable("the task depends on the seed in more than the model's parameters and buffers")

    def _agrees_at(self, position: DataPosition) -> bool:
        before = {name: tensor.clone() for name, tensor in self.weights.others.items()}
        randomness.restore(self._random[0], self.device)
        # The model's own weights stay as they were built, so code that reads them must not go unseen.
        for name, tensor in model_tensors(self.first_job).items():
            if name in self.weights.trained:
                tensor.detach().fill_(math.nan)
        losses, gradients = self.forward_backward(*next(self.batches.stream(position, 1)))
        self.weights.copy_out(0, self.first_job)
        if losses.isnan().any() and math.isfinite(self._probed.loss):
            raise NotStackable("the task keeps its own references to the model's weights")
        random_after = randomness.capture(self.device)
        for name, tensor in before.items():
            self.weights.others[name].copy_(tensor)
        for row in {source: row for row, source in enumerate(self.batches.seed_index)}.values():
            self.weights.copy_out(row, self.jobs[row])
            randomness.restore(self._random[row], self.device)
            alone = probe(self.jobs[row], position)
            randomness.restore(random_after, self.device)
            if alone.random_after is not None and not randomness.unchanged(alone.random_after, self.device):
                return False
            ours = torch.cat([each[row].flatten() for each in gradients.values()])
            theirs = torch.cat([alone.gradients[name].flatten() for name in gradients])
            if (ours - theirs).norm() > AGREEMENT * theirs.norm():
                return False
            if not math.isclose(losses[row], alone.loss, rel_tol=AGREEMENT):
                return False
        return True

    def train(self, updates: int) -> None:
        """Makes so many updates of every active job. The host waits for the device once, at the end."""
        randomness.restore(self._random[next(iter(self.active))], HOST)
        random = randomness.capture(HOST)
        settings = self._settings(updates)
        if not randomness.unchanged(random, HOST):
            raise NotStackable("a scheduler draws random numbers")
        by_group = (o.factors(*settings[:, :, o.group.index].transpose(2, 1, 0)) for o in self.optimizers)
        table = np.array(list(by_group), np.float32).transpose(2, 0, 1, 3)[..., None]
        factors = upload(torch.from_numpy(np.ascontiguousarray(table)), self.device)
        if self.batches.on_device is None:
            batches = self.batches.stream(self.position, updates)
            losses = [self._update(islice(batches, self.config.accumulate), each) for each in factors]
        else:
            rows = upload(self.batches.rows(self.position, updates), self.device)
            # LinearPass has no use for autograd's bookkeeping.
            with torch.inference_mode(self.is_linear and self._graphed is None):
                losses = list(map(self._graphed or self._from_rows, rows, factors))
        if self._probed.draws_random:
            self._random = dict.fromkeys(self.active, randomness.capture(self.device))
        elif not randomness.unchanged(random, HOST):  # by the data: vmap itself refuses the model's draws
            raise NotStackable("the task draws random numbers in some batches, and none in the first")
        for optimizer in self.optimizers:
            optimizer.zero_tiny_momentum()
        self.position = self.first_job.order.after(self.position, updates)
        by_job = torch.stack(losses, dim=1).tolist()
        for row, job in self.active.items():
            job.record(settings[row, :, :, 0].ravel().tolist(), by_job[row])
            job.position = self.position

    def _settings(self, updates: int) -> Floats:
        """The next rates, momenta and weight decays, shaped (job, update, group, 3)."""
        settings = np.zeros((len(self.jobs), updates, len(self.first_job.optimizer.param_groups), 3))
        known: dict[Hashable, Floats] = {}
        for row, job in self.active.items():
            settings[row] = step_ahead(job, updates, known)
        return settings

    def _from_rows(self, rows: Tensor, factors: Tensor) -> Tensor:
        return self._update(self.batches.gather(rows, self.seed_index), factors)

    def _update(self, batches: Iterator[Batch], factors: Tensor) -> Tensor:
        accumulate = self.config.accumulate
        losses, gradients = self.forward_backward(*next(batches))
        self.weights.collect(gradients)
        for batch in batches:
            more, gradients = self.forward_backward(*batch)
            losses = losses + more
            for name, view in self.weights.gradients.items():
                view.add_(gradients[name])
        if accumulate > 1:
            losses = losses / accumulate
            for group in self.weights.groups:
                group.gradients.div_(accumulate)
        if self.config.clip_norm is not None:
            self.weights.clip(self.config.clip_norm)
        for optimizer, its_factors in zip(self.optimizers, factors, strict=True):
            optimizer.apply(its_factors)
        return losses
