"""The weights that a job validates and saves, where its optimizer has an eval mode.

Going to eval mode and back rounds the weights. So the training weights are copied back, and a checkpoint
holds them too: the losses then do not depend on when a run is validated, saved or resumed.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import islice

import torch
from torch import Tensor

from lrexp.torch_internals import BatchNorm
from lrexp.training import randomness
from lrexp.training.loop import autocast
from lrexp.training.optimizer_modes import has_modes, set_mode
from lrexp.training.state import TrainState

# The most training batches from which batch norm's statistics are measured anew
NORM_BATCHES = 50


@contextmanager
def eval_weights(state: TrainState) -> Iterator[dict[str, Tensor]]:
    """Puts the optimizer into eval mode for the block. Gives the training weights and buffers, by name."""
    model, optimizer = state.model, state.optimizer
    if not has_modes(optimizer):
        yield {}
        return
    weights = {
        name: weight
        for name, weight in model.named_parameters()
        if weight.requires_grad or optimizer.state.get(weight)
    }
    training = {name: each.detach().clone() for name, each in (weights | dict(model.named_buffers())).items()}
    set_mode(optimizer, training=False)
    try:
        _measure_batch_norm(state, training)
        yield training
    finally:
        set_mode(optimizer, training=True)
        copy_into(state.model, training)


@torch.no_grad()
def copy_into(model: torch.nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Overwrites the parameters and buffers of these names."""
    for name, each in (*model.named_parameters(), *model.named_buffers()):
        if name in tensors and tensors[name].shape == each.shape:
            each.copy_(tensors[name])


def _measure_batch_norm(state: TrainState, before: Mapping[str, Tensor]) -> None:
    """Replaces batch norm's statistics, which are those of the training weights, and changes nothing else."""
    model, objective = state.model, state.prepared.objective
    layers = {
        each: each.momentum
        for each in model.modules()
        if isinstance(each, BatchNorm) and each.training and each.track_running_stats
    }
    if not layers or not state.step:
        return
    random, kept = randomness.capture(state.device), objective.state_dict()
    randomness.seed_all(0)
    for layer in layers:
        layer.reset_running_stats()
        layer.momentum = None  # a plain mean
    try:
        with closing(TrainState(state.config, state.prepared, state.optimizer, state.scheduler)) as fresh:
            count = min(NORM_BATCHES, state.steps_per_epoch * state.config.accumulate)
            for batch in islice(fresh.batches(count), count):
                with autocast(state):  # and with gradients, which some losses use
                    objective.loss(model, batch)
    finally:
        for layer, momentum in layers.items():
            layer.momentum = momentum
        randomness.restore(random, state.device)
        objective.load_state_dict(kept)
    measured = {buffer for layer in layers for buffer in layer.buffers()}
    others = {name for name, buffer in model.named_buffers() if buffer not in measured}
    copy_into(model, {name: each for name, each in before.items() if name in others})
