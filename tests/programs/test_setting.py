"""The probe sets the rate for the length of a step, and the program goes on seeing its own."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch.optim import SGD
from torch.optim.lr_scheduler import ExponentialLR

from lrexp.probe.hooks import Probe
from lrexp.programs.rates import Driven, Scaled
from lrexp.programs.recording import Recording
from lrexp.programs.running import prepare_probe


@pytest.fixture
def probed(tmp_path):
    @contextmanager
    def block(rates):
        probe = Probe(prepare_probe(tmp_path, rates))
        recording = Recording(probe.folder)
        probe.install()
        try:
            yield recording
        finally:
            probe.uninstall()
        recording.read()
        assert not recording.failures

    return block


class Copying(torch.optim.Optimizer):
    """Copies its rates to another optimizer and back, as torch's ZeroRedundancyOptimizer does."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})
        self.inner = SGD([dict(group) for group in self.param_groups])

    def step(self, closure=None):
        for ours, theirs in zip(self.param_groups, self.inner.param_groups, strict=True):
            theirs["lr"] = ours["lr"]
        self.inner.step(closure)
        for ours, theirs in zip(self.param_groups, self.inner.param_groups, strict=True):
            ours["lr"] = theirs["lr"]


def descend(kind=SGD, rate=float):
    """How far four updates with a gradient of 1 move two groups, and the rates that the program sees."""
    weights = [torch.zeros((), dtype=torch.float64, requires_grad=True) for _ in range(2)]
    optimizer = kind(
        [{"params": weights[:1], "lr": rate(1.0)}, {"params": weights[1:], "lr": rate(0.25)}], lr=1.0
    )
    scheduler, moved, seen = ExponentialLR(optimizer, 0.5), [], []
    for _ in range(4):
        for weight in weights:
            weight.data.zero_()
            weight.grad = torch.ones_like(weight)
        optimizer.step()
        moved.append([-weight.item() for weight in weights])
        seen.append(float(optimizer.param_groups[0]["lr"]))
        scheduler.step()
    return moved, seen


@pytest.mark.parametrize(
    "keys", [{}, {"kind": Copying}, {"rate": torch.tensor}], ids=["plain", "wrapper", "tensor"]
)
def test_a_factor_and_a_curve(probed, keys):
    with probed(Scaled(3)) as recording:
        moved, seen = descend(**keys)
    assert (
        moved == recording.main.trace.rates.T.tolist() == [[3 * x, 0.75 * x] for x in (1, 0.5, 0.25, 0.125)]
    )
    assert seen == [1, 0.5, 0.25, 0.125]

    with probed(Driven.like(recording, np.array([2.0, 8.0, 4.0]))):
        moved, seen = descend(**keys)
    assert moved == [[2, 0.5], [8, 2], [4, 1], [4, 1]]
    assert seen == [1, 0.5, 0.25, 0.125]


@pytest.mark.slow
def test_a_closure_sees_and_sets_the_programs_own_rate(probed):
    weight, seen = torch.zeros((), requires_grad=True), []

    def closure():
        seen.append(optimizer.param_groups[0]["lr"])
        optimizer.param_groups[0]["lr"] = 0.5
        weight.grad = torch.ones(())

    with probed(Scaled(4)):
        optimizer = SGD([weight], lr=1.0)
        optimizer.step(closure=closure)
    assert (seen, weight.item(), optimizer.param_groups[0]["lr"]) == ([1.0], -2.0, 0.5)
