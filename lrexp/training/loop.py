"""The training loop."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from lrexp.errors import InputError
from lrexp.stepping.tracing import step_scheduler, used_rates
from lrexp.tasks.objective import Batch, autocast_to
from lrexp.tasks.task import first_pair
from lrexp.training.optimizer_modes import has_modes, step_keeping_average
from lrexp.training.state import TrainState

# Reading a loss makes the host wait for the device, so they are read this many at a time.
READ_EVERY = 50
# Each skipped update halves the scale. Gradients that overflow even this small are not finite at any scale.
LEAST_SCALE = 2.0**-24
# A tiny model's forward pass has fewer multiplications than this.
TINY = 2**21
# Up to here, a second thread saves about a tenth on idle cores, and takes several times as long on busy ones.
SMALL = 2**24


def is_tiny(state: TrainState) -> bool:
    """True if the model is a few small linear layers, which a second thread only slows down."""
    prepared = state.prepared
    layers = [module for module in state.model.modules() if list(module.parameters(recurse=False))]
    flat = prepared.train.on_device is not None and prepared.train.on_device[0].ndim == 2
    products = state.config.batch_size * sum(weight.numel() for weight in state.model.parameters())
    return flat and products < TINY and all(isinstance(layer, torch.nn.Linear) for layer in layers)


def is_small(state: TrainState) -> bool:
    """True if a forward pass is short even if every weight meets every number of the input."""
    pair = first_pair(state.task)
    if pair is None or not isinstance(pair[0], Tensor):
        return False
    weights = sum(weight.numel() for weight in state.model.parameters())
    return state.config.batch_size * pair[0].numel() * weights < SMALL


@contextmanager
def suitable_threads(state: TrainState) -> Iterator[None]:
    """Limits torch to one thread for a small model. It is a rule, not a timing, so that a seed repeats."""
    threads = torch.get_num_threads()
    if is_tiny(state) or is_small(state):
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def train(state: TrainState, updates: int, stopping: Callable[[], bool]) -> None:
    """Makes up to `updates` updates, and records their rates and losses. fp16 skips those that overflow."""
    batches = state.updates(updates)
    rates: list[float] = []
    losses: list[Tensor] = []
    # Listed once, because the model's zero_grad searches its modules each time
    weights = list(state.model.parameters())
    objective, first, averages = state.prepared.objective, state.step, has_modes(state.optimizer)
    tried = 0
    try:
        while tried < updates and not stopping() and not state.diverged:
            for weight in weights:
                weight.grad = None
            objective.before_update(first + len(losses))
            loss = _backward(state, next(batches))
            used = used_rates(state.optimizer)
            tried += 1
            if _try_update(state) or state.diverged:
                rates += used
                losses.append(loss)
                if averages:
                    step_keeping_average(state.scheduler, state.optimizer)
                else:
                    step_scheduler(state.scheduler)
            objective.after_update(first + len(losses))
    finally:
        state.position = state.order.after(state.position, tried)
        state.record(rates, torch.stack(losses).tolist() if losses else [])


def autocast(state: TrainState) -> AbstractContextManager[Any]:
    """The precision of a forward pass in training."""
    return autocast_to(state.config.precision, state.device)


def _backward(state: TrainState, batches: Iterable[Batch]) -> Tensor:
    """Accumulates the gradient of one update, and returns its loss: that of its batches taken as one."""
    scaler, objective = state.scaler, state.prepared.objective
    total = None
    for batch, divisor in _with_divisors(state, batches):
        with autocast(state):
            loss = objective.loss(state.model, batch)
        if state.prepared.has_unequal_batches and objective.lacks_labels(batch, loss):
            raise InputError(
                "A training batch has no labelled token, so its loss is NaN: each label is "
                f"{objective.ignore_index}, or is a causal model's first. Drop such rows, or raise "
                "batch_size or accumulate."
            )
        if divisor != 1:
            loss = loss / divisor
        (loss if scaler is None else scaler.scale(loss)).backward()
        total = loss.detach() if total is None else total + loss.detach()
    assert total is not None
    return total


def _with_divisors(state: TrainState, batches: Iterable[Batch]) -> Iterable[tuple[Batch, float]]:
    """Each batch of an update, and its mean loss's divisor, under which each labelled token counts once."""
    accumulate = state.config.accumulate
    if state.prepared.own_sampler is not None:
        batches = list(batches)
        return zip(batches, state.prepared.objective.divisors(batches), strict=True)
    if accumulate > 1 and state.prepared.has_unequal_batches:
        batches = list(batches)
        counts = list(map(state.prepared.objective.labelled_tokens, batches))
        if None not in counts and (total := sum(filter(None, counts))):
            # The mean loss of a batch without labels is NaN.
            return [(batch, total / count) for batch, count in zip(batches, counts, strict=True) if count]
    return zip(batches, repeat(accumulate))


def _try_update(state: TrainState) -> bool:
    """As `_update`, and marks the run as diverged if the step is too large for the weights' type."""
    try:
        return _update(state)
    except RuntimeError as error:
        # A fused update makes the weights infinite, and the others raise this.
        if "without overflow" not in str(error):
            raise
        state.diverged = True
        return False


def _update(state: TrainState) -> bool:
    """Clips the gradient and steps the optimizer. Returns False if the gradient scaler skipped the step."""
    optimizer, scaler, clip_norm = state.optimizer, state.scaler, state.config.clip_norm
    if clip_norm is not None:
        if scaler is not None:
            scaler.unscale_(optimizer)
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        is_whole = state.prepared.objective.clips_whole_model
        torch.nn.utils.clip_grad_norm_(state.model.parameters() if is_whole else weights, clip_norm)
    if scaler is None:
        optimizer.step()
        return True
    # The next rate depends on the answer, so here the host has to wait for the device.
    scale = scaler.get_scale()
    scaler.step(optimizer)
    scaler.update()
    state.diverged = scale < LEAST_SCALE
    return scaler.get_scale() >= scale
