import math
from itertools import pairwise

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from pytest import approx

import lrexp
from lrexp.errors import ScheduleWarning

TRANSFORMERS = {
    "linear": lrexp.Linear,
    "cosine": lrexp.Cosine,
    "cosine_with_min_lr": lrexp.Cosine,
    "constant": lrexp.Constant,
    "constant_with_warmup": lrexp.Constant,
    "warmup_stable_decay": lrexp.WSD,
}
PEAKED = [lrexp.Constant, lrexp.Cosine, lrexp.Linear, lrexp.WSD, lrexp.OneCycle]


def applies(case):
    return case["params"]["lr_scheduler_type"] in TRANSFORMERS


def test_rates_are_those_of_transformers(transformers_case, sgd, used):
    params = transformers_case["params"]
    kind, peak, more = (
        params["lr_scheduler_type"],
        params["learning_rate"],
        params.get("lr_scheduler_kwargs", {}),
    )
    keys = {
        "warmup": 0 if kind == "constant" else params["warmup_steps"],
        "min_lr_ratio": more.get("min_lr_rate"),
    }
    if kind == "warmup_stable_decay":
        keys |= {"decay": more["num_decay_steps"], "shape": more["decay_type"].removeprefix("1-")}
    scheduler = TRANSFORMERS[kind](sgd(peak), params["max_steps"], start_factor=0, **keys)
    assert used(scheduler, params["max_steps"]) == approx(transformers_case["lr"][0], abs=1e-12 * peak, rel=0)


def test_cosine_step_by_step(sgd, used):
    scheduler = lrexp.Cosine(sgd(), 10, warmup=3, start_factor=0, min_lr_ratio=0.1)
    expected = [0, 0.3333, 0.6667, 1, 0.9554, 0.8306, 0.6501, 0.4499, 0.2694, 0.1446, 0.1, 0.1]
    assert used(scheduler, 12) == approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("kind", "keys", "expected"),
    [
        (lrexp.Linear, {"warmup": 0, "decay": 2, "min_lr": 0.2}, [1, 0.6, 0.2, 0.2, 0.2, 0.2]),
        (lrexp.Linear, {"warmup": 0, "staircase": True}, [1, 1, 2 / 3, 2 / 3, 1 / 3, 1 / 3]),
        (lrexp.Constant, {"warmup": "1ep"}, [0.1, 0.55, 1, 1, 1, 1]),
        (lrexp.WSD, {"warmup": 1, "decay": 4}, [0.1, 1, 1, 0.75, 0.5, 0.25]),
        (lrexp.RangeTest, {"start_lr": 1e-4}, [1e-4, 1e-3, 1e-2, 0.1, 1, 10]),
        (lrexp.RangeTest, {"start_lr": 5, "mode": "linear"}, [5, 6, 7, 8, 9, 10]),
    ],
)
def test_keys_step_by_step(kind, keys, expected, sgd, used):
    assert used(kind(sgd(), 6, 2, **keys), 6) == approx(expected, rel=1e-12)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW])
@pytest.mark.parametrize(("shape", "theirs"), [("cosine", "cos"), ("linear", "linear")])
@pytest.mark.parametrize(("total", "warmup"), [(10, 3), (15, 5), (100, 30), (660, 1), (33, 31)])
def test_onecycle_is_torchs(kind, shape, theirs, total, warmup, sgd):
    ours = lrexp.OneCycle(sgd(0.5, 0.01, kind=kind), total, warmup=warmup, shape=shape)
    reference = torch.optim.lr_scheduler.OneCycleLR(
        sgd(1, 1, kind=kind), [0.5, 0.01], total, pct_start=(warmup + 1) / total, anneal_strategy=theirs
    )
    for _ in range(total):
        for group, wanted in zip(ours.optimizer.param_groups, reference.optimizer.param_groups, strict=True):
            for key in ("lr", "momentum" if kind is torch.optim.SGD else "betas"):
                assert group[key] == approx(wanted[key], abs=1e-12, rel=0)
        for scheduler in (ours, reference):
            scheduler.optimizer.step()
            scheduler.step()


def test_onecycle_leaves_momentum_alone_when_told(sgd, used):
    scheduler = lrexp.OneCycle(sgd(momentum=0.5), 10, momentum=None)
    used(scheduler, 4)
    assert scheduler.optimizer.param_groups[0]["momentum"] == 0.5


def test_a_range_test_keeps_the_ratio_of_its_groups(sgd, used):
    assert used(lrexp.RangeTest(sgd(3e-3, 3e-5), 3, start_lr=0.1), 3, group=1) == approx([1e-3, 1e-2, 0.1])


def test_a_floor_that_cannot_be_honoured_warns(sgd):
    with pytest.warns(ScheduleWarning, match="min_lr=0.1 has no effect"):
        lrexp.Constant(sgd(), 10, min_lr=0.1)


@st.composite
def schedules(draw, kinds, plain=False):
    """With `plain`: no staircase, a start and a floor below the peak, and a warm-up shorter than the run."""
    kind, total = draw(st.sampled_from(kinds)), draw(st.integers(1, 200))
    keys = {"staircase": not plain and draw(st.booleans())}
    if kind is not lrexp.RangeTest:
        share = st.floats(0, 0.99 if plain else 1)
        keys |= {"warmup": draw(st.integers(0, total - plain)), "start_factor": draw(share)}
        if kind is not lrexp.Constant:
            keys["min_lr_ratio"] = draw(share)
        if kind is lrexp.WSD:
            keys["decay"] = draw(st.integers(0, total - keys["warmup"]))
            keys["shape"] = draw(st.sampled_from(["linear", "cosine", "sqrt"]))
        if kind is lrexp.OneCycle:
            keys["shape"] = draw(st.sampled_from(["linear", "cosine"]))
    return kind, draw(st.floats(1e-8, 100)), total, draw(st.integers(1, 30)), keys


@pytest.mark.filterwarnings("ignore:The optimizer is still updating")
@given(schedules([*PEAKED, lrexp.RangeTest]))
def test_every_curve_is_finite_and_holds_past_its_end(sgd, used, schedule):
    kind, peak, total, per_epoch, keys = schedule
    rates = used(kind(sgd(peak), total, per_epoch, **keys), total + 70)
    assert all(0 <= rate < math.inf for rate in rates)
    assert len(set(rates[total:])) == 1
    assert rates[total] <= rates[total - 1]
    assert kind is lrexp.RangeTest or max(rates) <= peak


@given(schedules(PEAKED, plain=True))
def test_a_linear_warmup_rises_in_equal_steps(sgd, used, schedule):
    kind, peak, total, _, keys = schedule
    assume(keys["warmup"] and (kind is not lrexp.OneCycle or keys["shape"] == "linear"))
    rises = [b - a for a, b in pairwise(used(kind(sgd(peak), total, **keys), keys["warmup"] + 1))]
    assert rises == approx(
        [peak * (1 - keys["start_factor"]) / keys["warmup"]] * len(rises), abs=1e-12 * peak
    )


@given(schedules([lrexp.Cosine, lrexp.Linear, lrexp.OneCycle], plain=True))
def test_exactly_one_step_is_at_the_peak_and_none_rises_after_it(sgd, used, schedule):
    kind, peak, total, _, keys = schedule
    rates = used(kind(sgd(peak), total, **keys), total + 5)
    assert [step for step, rate in enumerate(rates[:total]) if rate == peak] == [keys["warmup"]]
    assert all(a >= b for a, b in pairwise(rates[keys["warmup"] :]))
