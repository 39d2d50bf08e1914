"""Schedules as people write them, which match no formula exactly or look like a fault."""

import math

import pytest
import torch

from lrexp.analysis.check import check
from lrexp.readers.sources import load


def cos(x):
    return (1 + math.cos(math.pi * min(x, 1))) / 2


RECIPES = {
    "a long straight ramp": ("cosine", lambda s: 0.1 + 0.9 * s / 400 if s < 400 else cos((s - 400) / 600)),
    "YOLOX's parabola": ("cosine", lambda s: (s / 150) ** 2 if s < 150 else cos((s - 150) / 850)),
    "cut off at a minimum": ("cosine", lambda s: max(cos(s / 1000), 0.1)),
    "a ramp times a decay by epoch": ("linear", lambda s: min(s / 150, 1) * (1 - s // 50 / 20)),
    "three phases": (
        "onecycle",
        lambda s: max(1 - 0.96 * abs(s - 150) / 150, 0.04 * min(1, (1000 - s) / 700)),
    ),
    "ExponentialLR": ("exponential", lambda s: 0.997**s),
    "ExponentialLR by epoch": ("exponential", lambda s: 0.9 ** (s // 50)),
    "a drop on the last row": ("step", lambda s: 1 if s < 990 else 0.5),
    "a drop after the first row": ("step", lambda s: 1 if s < 10 else 0.1),
    "a drop within the warm-up": ("step", lambda s: min(s / 800, 1) * (1 if s < 600 else 0.1)),
}


@pytest.mark.parametrize(("shape", "rate"), RECIPES.values(), ids=RECIPES)
def test_a_recipe_gets_its_usual_name_and_no_warning(shape, rate, checked):
    found = checked([0.01 * rate(step) for step in range(1000)], every=10)
    assert (found.fit.shape, found.clean) == (shape, True)


def test_a_warmup_that_waits_for_accumulated_batches_is_not_stuck(checked):
    assert checked([1e-6 * (batch // 4) for batch in range(400)]).clean


def test_a_constant_warmup_that_comes_back_is_a_replay_and_no_restart(checked):
    found = checked([1e-5 if s // 50 % 3 == 0 else 0.002 * cos(s // 150 / 50) for s in range(1000)], every=5)
    assert [(each.rule, each.step) for each in found.findings] == [("warmup-replay", 150)]


@pytest.mark.parametrize("counter", ["epoch", "_step"], ids=["results.csv", "exported"])
@pytest.mark.parametrize(("epochs", "batches", "warmup"), [(30, 50, 3), (10, 8, None), (10, 3, None)])
def test_ultralytics_is_linear_even_if_it_warms_up_to_its_end(counter, epochs, batches, warmup, saved):
    def row(epoch):
        ramp, decay = min(((epoch + 1) * batches - 1) / max(3 * batches, 100), 1), 1 - 0.99 * epoch / epochs
        weights = f"{0.01 * ramp * decay:.6g}"
        return f"{epoch + 1},{weights},{weights},{0.1 + ramp * (0.01 * decay - 0.1):.6g}\n"

    found = check(load(saved(f"{counter},lr/pg0,lr/pg1,lr/pg2\n" + "".join(map(row, range(epochs))))))
    assert (found.fit.shape, found.fit.warmup, found.clean) == ("linear", warmup, True)


def by_epoch(rates, spec=""):
    return "epoch,lr\n" + "".join(f"{epoch},{rate:{spec}}\n" for epoch, rate in enumerate(rates, 1))


@pytest.mark.parametrize(("over", "faults"), [(10, []), (100, ["rebound"])])
def test_a_cosine_that_runs_over_rebounds_only_if_it_climbs(over, faults, checked):
    found = checked([0.005 * (1 + math.cos(math.pi * s / 1000)) for s in range(1000 + over)], every=2)
    assert (found.fit.shape, [each.rule for each in found.findings]) == ("cosine", faults)


@pytest.mark.parametrize("warmup", [0, 10])
@pytest.mark.parametrize(("shape", "decay"), [("cosine", cos), ("linear", lambda x: 1 - x)])
def test_a_decay_of_one_printed_digit_is_named(shape, decay, warmup, saved):
    rates = [3e-4 * (e / warmup if e < warmup else decay((e - warmup) / (100 - warmup))) for e in range(100)]
    found = check(load(saved(by_epoch(rates, ".4f"))))
    assert (found.fit.shape, found.clean) == (shape, True)


def test_a_short_cycle_that_is_rounded_to_0_does_not_end_early(saved):
    rates = [x / 1e4 for x in (3, 8, 10, 10, 9, 7, 5, 4, 2, 1, 0, 0)]
    assert check(load(saved(by_epoch(rates, ".4f")))).clean


@pytest.mark.parametrize("late", [0, 1], ids=["logged before the step", "logged after it"])
@pytest.mark.parametrize(("start", "faults"), [(0.1, []), (0.03, ["duplicate-peak"])])
def test_a_warmup_by_epoch_from_one_over_w_is_meant(start, faults, late, saved):
    rates = [start + (1 - start) * e / 9 for e in range(10)] + [cos(e / 40) for e in range(40)]
    found = check(load(saved(by_epoch([0.01 * rate for rate in rates[late:]]))))
    assert [each.rule for each in found.findings] == faults


def test_equal_printed_rates_around_a_cycles_peak_are_no_duplicate(saved):
    rates = [1 - 0.96 * cos(e / 8.3) if e < 8.3 else cos((e - 8.3) / 21.7) for e in range(30)]
    found = check(load(saved(by_epoch([0.001 * rate for rate in rates], ".6f"))))
    assert (found.fit.shape, found.clean) == ("onecycle", True)


@pytest.mark.filterwarnings("ignore:To get the last learning rate")
@pytest.mark.parametrize("rows", [1, 5], ids=["by epoch", "by batch"])
def test_what_get_lr_misprints_at_a_milestone_is_no_fault(rows, saved):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.5)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [20, 32], gamma=0.2)
    printed = []
    for _ in range(40):
        printed += scheduler.get_lr() * rows
        optimizer.step()
        scheduler.step()
    found = check(load(saved("".join(f"step {step} lr {rate}\n" for step, rate in enumerate(printed)))))
    assert (found.findings, found.fit.shape) == ((), "step")
    assert found.log.left_out == {"that get_lr() misprints at a drop": 2 * rows}
