import shlex

import numpy as np
import pytest
from pytest import approx

from lrexp.analysis.range_test import suggest_rate

RATES = np.logspace(-6, 1, 600)


def test_the_pick_does_not_follow_noise_in_the_first_loss():
    picks = [
        suggest_rate(np.logspace(-4, 1, 6), np.array([first, 5, 5, 3, 1, 1]), False) for first in (5, 5.1)
    ]
    assert picks[0].rate == picks[1].rate
    assert 0.1 <= picks[0].rate <= 1


@pytest.mark.parametrize("steps", [100, 600, 20_000])
def test_the_pick_does_not_depend_on_the_length(steps):
    rates = np.logspace(-6, 1, steps)
    losses = 3 - 2 * np.exp(-((np.log10(rates) + 2) ** 2)) + np.random.default_rng(0).normal(0, 0.02, steps)
    # 92% of the way from log 3 to log 1 is a loss of 1.092, which it has 0.217 decades below 0.01.
    assert suggest_rate(rates, losses, False).rate == approx(0.00607, rel=0.2)


@pytest.mark.parametrize(
    ("losses", "blew_up", "why"),
    [
        (np.linspace(3, 1, 600), False, "still falling at the last rate. Raise schedule.end_lr"),
        (np.linspace(1, 3, 600), True, "never fell by more than its noise. Lower schedule.start_lr"),
        (np.full(600, 2.0), False, "never fell"),
        (np.array([2, 3, *[np.nan] * 598]), True, "Only 2 updates had a finite loss"),
    ],
)
def test_no_pick_says_why(losses, blew_up, why):
    found = suggest_rate(RATES, losses, blew_up)
    assert found.rate is None
    assert why in found.why_not


def test_a_level_loss_that_rises_late_is_not_blamed_on_start_lr():
    losses = np.where(RATES < 1e-3, 2, 6) + np.random.default_rng(0).normal(0, 0.1, 600)
    found = suggest_rate(RATES, losses, True)
    assert found.rate is None
    assert "start_lr" not in found.why_not
    assert 1e-3 / 10**0.16 < found.ceiling < 1e-3  # the smoothing reaches 0.15 decades ahead


def test_a_pretrained_models_pick_is_a_third_of_the_rate_at_half_the_fall():
    # The logarithm of the loss falls evenly from 1e-5 to 1e-3, so it is half way at 1e-4.
    losses = np.exp(np.interp(np.log10(RATES), [-5, -3, -2, 1], [0, -1, -1, 2]))
    assert suggest_rate(RATES, losses, True, pretrained=True).rate == approx(1e-4 / 3, rel=0.05)


def test_a_range_test_without_a_fall_prints_a_sweep_below_the_rise(run, own, no_plots):
    code = """
import lrexp, torch

def build():
    data = torch.utils.data.TensorDataset(torch.ones(200, 1), torch.tensor([[-1.0], [1.0]]).repeat(100, 1))
    model = torch.nn.Linear(1, 1)
    torch.nn.init.zeros_(model.weight), torch.nn.init.zeros_(model.bias)  # which is the best that it can do
    return lrexp.Task(model, data, data, torch.nn.functional.mse_loss)
"""
    words = own(code, task_mine="_target_: mine.build"), "task=mine", "optimizer=sgd", "optimizer.momentum=0"
    test = run(*words, "schedule=rangetest", "steps=200", "baselines=[]")
    assert "never fell by more than its noise, and rose from a rate of" in test.out
    peaks = [float(peak) for peak in test.out.rpartition(" lr=")[2].split()[0].split(",")]
    # Gradient descent on this loss is stable below a rate of 0.5.
    assert 0.01 < max(peaks) < 0.5


def test_noise_alone_gives_no_pick():
    random = np.random.default_rng(0)
    assert all(suggest_rate(RATES, random.normal(2, 0.3, 600), False).rate is None for _ in range(200))


@pytest.mark.slow
def test_a_range_test_suggests_a_peak_and_the_sweep_to_run(run, request):
    test = run("schedule=rangetest")
    assert test.json()["status"] == "diverged"
    assert np.isfinite(test.column("loss")).sum() == test.json()["steps"] == len(test.rows()) > 100
    assert "Loss against the learning rate" in test.page
    command = shlex.split(test.out.partition("python -m lrexp.run")[2].splitlines()[0])
    request.getfixturevalue("no_plots")
    verdict = run(*command, "baselines=[]").json("verdict.json")
    good = [setting["lr"] for setting in (verdict["best"], *verdict["tied"])]
    assert any(1 / 3.1 < test.json()["suggested_lr"] / peak < 3.1 for peak in good)


def test_a_range_test_that_ends_too_soon_suggests_nothing(run):
    test = run("schedule=rangetest", "schedule.end_lr=1e-3", "steps=200")
    assert test.json()["suggested_lr"] is None
    assert "No peak is suggested" in test.out
    assert "Raise schedule.end_lr" in test.page
