"""The look ahead gives the rates that the program then uses, or says why it cannot."""

from functools import partial

import numpy as np
import pytest
from torch.optim import lr_scheduler as torch_schedulers

import lrexp
from lrexp.report.terminal_plot import terminal_plot
from tests.programs.loops import faults, model_and_sgd, rates, train, update


def warmed_up_cosine(optimizer, steps):
    warmup = torch_schedulers.LinearLR(optimizer, 0.1, total_iters=steps // 4)
    cosine = torch_schedulers.CosineAnnealingLR(optimizer, steps - steps // 4)
    return torch_schedulers.SequentialLR(optimizer, [warmup, cosine], [steps // 4])


SCHEDULERS = {
    "cosine": torch_schedulers.CosineAnnealingLR,
    "sequential": warmed_up_cosine,
    "steps": lambda optimizer, n: torch_schedulers.MultiStepLR(optimizer, [n // 2, 3 * n // 4]),
    "onecycle": lambda optimizer, n: torch_schedulers.OneCycleLR(optimizer, 0.1, total_steps=n),
    "lrexp": lambda optimizer, n: lrexp.WSD(optimizer, total_steps=n, warmup=n // 4, check_pace=False),
}


@pytest.mark.parametrize("name", SCHEDULERS)
@pytest.mark.parametrize("epoch", [1, pytest.param(25, marks=pytest.mark.slow)])
def test_it_equals_a_healthy_run_and_raises_no_alarm(name, epoch):
    def run_all():
        model, optimizer = model_and_sgd()
        return train(
            model, optimizer, 500, after_epoch=SCHEDULERS[name](optimizer, 500 // epoch).step, epoch=epoch
        )

    with lrexp.watch(steps=500, preview=True) as run:
        run_all()
    assert run.stopped
    assert len(run.trace.steps) == (20 if epoch == 1 else 30)
    assert rates(run.preview) == run_all()
    assert not faults(run)


def test_a_step_that_is_given_the_fraction_of_the_epoch():
    with lrexp.watch(steps=210) as run:
        model, optimizer = model_and_sgd()
        scheduler, used = torch_schedulers.CosineAnnealingWarmRestarts(optimizer, 10), []
        for step in range(210):
            update(model, optimizer, used)
            scheduler.step(step // 7 + step % 7 / 7)
    assert rates(run.preview) == pytest.approx(used, abs=1e-14)


class ByEpochScheduler:
    """As timm's are: no subclass of torch's, without state, and told of every update and every epoch."""

    def __init__(self, optimizer):
        self.optimizer = optimizer

    def step_update(self, num_updates, metric=None):
        pass

    def step(self, epoch, metric=None):
        self.optimizer.param_groups[0]["lr"] = 0.1 * 0.5**epoch


def test_another_librarys_scheduler_that_is_told_the_epoch():
    with lrexp.watch(steps=120) as run:
        model, optimizer = model_and_sgd()
        scheduler = ByEpochScheduler(optimizer)
        for step in range(1, 121):
            update(model, optimizer)
            scheduler.step_update(num_updates=step, metric=1 / step)
            if step % 30 == 0:
                scheduler.step(step // 30, 0.37 / step)
    assert rates(run.preview) == [0.1 * 0.5 ** (step // 30) for step in range(120)]


def test_it_waits_for_a_second_scheduler_that_takes_over():
    with lrexp.watch(steps=200) as run:
        model, optimizer = model_and_sgd()
        cosine = torch_schedulers.CosineAnnealingLR(optimizer, 160)
        warmup = torch_schedulers.LinearLR(optimizer, 0.1, total_iters=40)
        used = train(model, optimizer, 40, warmup.step) + train(model, optimizer, 160, cosine.step)
    assert rates(run.preview) == used
    assert not faults(run)


def test_a_look_ahead_that_the_run_leaves_no_longer_counts(capsys):
    with lrexp.watch(steps=400) as run:
        model, optimizer = model_and_sgd()
        train(model, optimizer, 30, torch_schedulers.CosineAnnealingLR(optimizer, 30, 0.01).step)
        train(model, optimizer, 370)  # at the floor, where the look ahead has a rebound
    assert "The run leaves the look ahead at step 33" in capsys.readouterr().err
    assert "rebound" not in faults(run)


def test_a_scheduler_that_will_raise_an_error():
    with lrexp.watch(steps=1000, preview=True) as run:
        model, optimizer = model_and_sgd()
        train(model, optimizer, 1000, torch_schedulers.OneCycleLR(optimizer, 0.1, total_steps=100).step)
    assert faults(run)["invalid"] == 101
    assert "will raise ValueError: Tried to step" in run.findings[0].message


def by_hand_too(optimizer):
    scheduler = torch_schedulers.LambdaLR(optimizer, lambda step: 1 - step / 100)
    return lambda: (scheduler.step(), optimizer.param_groups[0].update(lr=0.001))


@pytest.mark.parametrize(
    ("stepper", "steps", "why"),
    [
        (lambda optimizer: None, 100, "the optimizer has no scheduler"),
        (by_hand_too, 100, "the rate is set by hand"),
        (
            lambda o: partial(torch_schedulers.ReduceLROnPlateau(o).step, 1.0),
            100,
            "the scheduler follows a metric",
        ),
        (lambda o: torch_schedulers.ExponentialLR(o, 0.99).step, None, "the run's length is unknown"),
    ],
)
def test_it_says_why_it_cannot(stepper, steps, why, capsys):
    with lrexp.watch(steps=steps, preview=True) as run:
        model, optimizer = model_and_sgd()
        train(model, optimizer, 100, stepper(optimizer))
    assert f"No look ahead: {why}" in capsys.readouterr().err
    assert (run.preview, len(run.trace.steps)) == (None, 20)


def test_the_terminal_plot_keeps_a_spike():
    curve = np.zeros(10_000)
    curve[5_300] = 0.5
    assert terminal_plot(np.arange(10_000), curve, columns=10, braille=False) == [
        "0.5 |     *",
        *["    |     *"] * 4,
        "  0 |**********",
        "     0   10,000",
    ]
