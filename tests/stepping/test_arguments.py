"""Arguments as other libraries pass them."""

import math

import numpy as np
import pytest
import torch
from pytest import approx
from torch.optim.lr_scheduler import CosineAnnealingLR

import lrexp
from lrexp.compat.diffusion_planner import WarmupConstantLR
from lrexp.errors import InputError


@pytest.mark.parametrize("build", [lambda o: lrexp.Cosine(o, 20), lambda o: WarmupConstantLR(o, 20, 0)])
def test_adafactor_needs_a_rate(build, used):
    transformers = pytest.importorskip("transformers")
    weights = [torch.zeros(1, requires_grad=True)]
    with pytest.raises(InputError, match=r"lr=None.*relative_step=False"):
        build(transformers.Adafactor(weights))
    optimizer = transformers.Adafactor(weights, lr=1e-3, relative_step=False, warmup_init=False)
    assert max(used(build(optimizer), 3)) == 1e-3


@pytest.mark.parametrize(
    "number",
    [torch.tensor, lambda n: torch.tensor(float(n)), lambda n: torch.tensor([n]), np.array, np.float32],
)
def test_a_number_may_be_a_tensor_or_an_array(number, sgd, used):
    scheduler = lrexp.Cosine(sgd(), number(22), warmup=number(2), min_lr_ratio=number(0))
    scheduler.seek(number(12))
    assert used(scheduler, 1) == approx([0.5])
    scheduler.step(number(17))
    assert used(scheduler, 1) == approx([0.1464466])


@pytest.mark.parametrize("step", [torch.tensor(1.5), torch.tensor([1, 2]), torch.tensor(True)])
def test_a_tensor_that_is_no_step_is_refused(step, sgd):
    with pytest.raises(InputError, match="Give a whole number"):
        lrexp.Cosine(sgd(), 20).seek(step)


@pytest.mark.parametrize("last_epoch", [-1, 0, 9])
def test_last_epoch_counts_as_in_torch(kind, last_epoch, sgd, used):
    theirs = CosineAnnealingLR(optimizer := sgd(), 20)
    theirs = CosineAnnealingLR(optimizer, 20, last_epoch=last_epoch)
    ours = kind(sgd(), 20, last_epoch=last_epoch)
    assert ours.last_epoch == theirs.last_epoch
    assert used(ours, 5) == used(kind(sgd(), 20), 20)[theirs.last_epoch :][:5]


@pytest.mark.parametrize("total", [-1, math.inf, None])
def test_an_unknown_length_names_the_way_out(kind, total, sgd):
    with pytest.raises(InputError, match=r"^total_steps=.* length is unknown.*max_steps"):
        kind(sgd(), total)
