import json
import math
import random
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from torch.optim import lr_scheduler

import lrexp
from lrexp.analysis.check import check
from lrexp.trace import RateLog, Trace

REFERENCE = Path(__file__).parents[1] / "reference"
TRANSFORMERS = json.loads((REFERENCE / "transformers.json").read_text())["cases"]
SHAPES = {
    "constant_with_warmup": "constant",
    "cosine_with_min_lr": "cosine",
    "cosine_with_restarts": "restarts",
    "warmup_stable_decay": "wsd",
}
LOGGERS = {
    "every step": {},
    "sparse": {"every": 20, "since": 19},
    "rounded": {"every": 10, "spell": "{:.3E}".format},
}


@pytest.fixture
def torch_rates(sgd, used):
    def rates(kind, steps=1000, **keys):
        return used(getattr(lr_scheduler, kind)(sgd(1e-3, momentum=0.9), **keys), steps)

    return rates


@pytest.mark.parametrize("case", TRANSFORMERS)
def test_transformers_schedules_are_named_without_a_warning(case, checked):
    keys = case["params"]
    shape = SHAPES.get(keys["lr_scheduler_type"], keys["lr_scheduler_type"])
    if keys.get("lr_scheduler_kwargs") == {"power": 1.0}:
        shape = "linear"
    found = checked(case["lr"][0], length=keys["max_steps"])
    assert found.clean
    assert (found.fit.shape, found.fit.peak, found.fit.total) == (
        shape,
        keys["learning_rate"],
        keys["max_steps"],
    )
    assert found.fit.warmup == (0 if keys["lr_scheduler_type"] == "constant" else keys["warmup_steps"])


@pytest.mark.parametrize("logger", LOGGERS)
@pytest.mark.parametrize(
    ("shape", "kind", "keys"),
    [
        ("cosine", "CosineAnnealingLR", {"T_max": 1000, "eta_min": 1e-4}),
        ("restarts", "CosineAnnealingWarmRestarts", {"T_0": 150, "T_mult": 2}),
        ("restarts", "CyclicLR", {"base_lr": 1e-4, "max_lr": 1e-3, "step_size_up": 150}),
        ("onecycle", "OneCycleLR", {"max_lr": 1e-3, "total_steps": 1000}),
        ("onecycle", "OneCycleLR", {"max_lr": 1e-3, "total_steps": 1000, "anneal_strategy": "linear"}),
        ("polynomial", "PolynomialLR", {"total_iters": 1000, "power": 0.9}),
        ("linear", "PolynomialLR", {"total_iters": 1000, "power": 1}),
        ("step", "StepLR", {"step_size": 300}),
        ("step", "MultiStepLR", {"milestones": [470, 610, 900], "gamma": 0.5}),
    ],
)
def test_torch_schedules_are_named_without_a_warning(shape, kind, keys, logger, torch_rates, checked):
    found = checked(torch_rates(kind, **keys), **LOGGERS[logger])
    assert found.clean
    assert (found.fit.shape, found.fit.peak) == (shape, approx(1e-3, rel=2e-3))


@pytest.mark.parametrize("decay", [lambda x: 1 - x, lambda x: (1 + math.cos(math.pi * x)) / 2])
def test_the_warmup_ends_between_two_rows(decay, checked):
    rates = [2e-4 * (s / 137 if s < 137 else decay((s - 137) / 1863)) for s in range(2000)]
    fit = checked(rates, every=50, since=49, length=2000).fit
    assert (fit.peak, fit.warmup, fit.total, fit.floor) == (2e-4, 137, 2000, 0)


def test_a_rounded_root_after_a_hold_is_wsd(checked):
    rates = [1e-4 * (1 - math.sqrt(max(s - 103, 0) / 39)) for s in range(142)]
    assert checked(rates, spell="{:.3E}".format).fit.shape == "wsd"


@pytest.mark.parametrize(("warmup", "peak"), [(0, 1e-3), (100, None)])
def test_a_line_that_begins_after_a_hidden_warmup_has_no_peak(warmup, peak, tmp_path):
    """Back at step 0, the line would be 2.6% above the true peak."""
    rows = (f"step {s}/4000 lr {1e-3 * (4000 - s) / (4000 - warmup):.4e}\n" for s in range(500, 4001, 500))
    (tmp_path / "log").write_text("".join(rows))
    assert lrexp.check(tmp_path / "log").fit.peak == (peak and pytest.approx(peak, rel=1e-3))


def test_a_log_that_begins_after_the_warmup_leaves_it_open(checked, cosine):
    fit = checked([cosine(s, total=600) for s in range(600)], every=10, since=200).fit
    assert fit.to_json() == {"shape": "cosine", "peak": 3e-4, "warmup": None, "total": 600, "floor": 0}


def test_an_unfinished_line_settles_neither_its_end_nor_its_floor(checked):
    fit = checked([1e-3 * (1 - 0.9 * s / 900) for s in range(400)]).fit
    assert fit.to_json() == {"shape": "linear", "peak": 1e-3, "warmup": 0, "total": None, "floor": None}


def test_a_stated_length_settles_the_floor_of_a_line(checked):
    assert checked([1e-3 * (1 - 0.9 * s / 900) for s in range(400)], length=900).fit.floor == 1e-4


def test_the_start_of_a_rounded_cosine_does_not_settle_its_floor(checked, cosine):
    fit = checked([cosine(s, warmup=100, total=10_000) for s in range(1500)], 10, spell="{:.2e}".format).fit
    assert (fit.shape, fit.total, fit.floor) == ("cosine", None, None)


def test_a_curve_that_ends_before_the_run_has_the_runs_length(checked, cosine):
    assert checked([1e-5 + cosine(s) for s in range(100)]).fit.total == 100


@pytest.mark.parametrize(("hold", "shape"), [(15, "linear"), (25, "wsd")])
def test_wsd_holds_its_peak_for_over_a_fiftieth_of_the_run(hold, shape, checked):
    rates = [min(s / 50, 1, (1000 - s) / (950 - hold)) for s in range(1000)]
    assert checked(rates).fit.shape == shape


@pytest.mark.parametrize(
    ("start", "warmup", "shape"), [(0.1, 30, "onecycle"), (0.1, 15, "linear"), (0, 30, "linear")]
)
def test_onecycle_is_a_long_ramp_from_above_zero(start, warmup, shape, checked):
    rates = [min(start + (1 - start) * s / warmup, (100 - s) / (100 - warmup)) for s in range(100)]
    assert checked(rates).fit.shape == shape


@pytest.mark.parametrize("logger", LOGGERS)
def test_skipped_updates_change_neither_the_shape_nor_the_verdict(logger, checked, cosine):
    rates = [cosine(s, warmup=100, total=1000) for s in range(1000)]
    for step in (0, 0, 0, 40, 103, 500, 750):
        rates.insert(step, rates[step])
    found = checked(rates[:1000], length=1000, **LOGGERS[logger])
    assert found.clean
    assert (found.fit.shape, found.fit.warmup) == ("cosine", approx(100, abs=6))


@pytest.mark.parametrize("logger", LOGGERS)
def test_a_cosine_that_is_stepped_by_epoch_is_no_step_decay(logger, checked, cosine):
    found = checked([cosine(s // 75, warmup=2, total=20) for s in range(1500)], **LOGGERS[logger])
    assert found.clean
    assert (found.fit.shape, found.fit.warmup) == ("cosine", approx(150, abs=20))


def test_the_stairs_of_rounding_are_no_epochs(checked, cosine):
    rates = [2e-6 + cosine(s, 1.8e-5, warmup=24, total=475) for s in range(475)]
    assert checked(rates, spell="{:.2e}".format).fit.warmup == 24


@pytest.mark.parametrize(
    "rates",
    [
        pytest.param([1 + random.Random(s).random() for s in range(1000)], id="noise"),
        pytest.param([(1 - s / 1000) * (1 if s < 500 else 0.5) for s in range(1000)], id="halved by hand"),
        pytest.param([1] * 500 + [2] * 500, id="raised by hand"),
        pytest.param([s / 1000 for s in range(300)], id="still warming up"),
        pytest.param([1], id="one point"),
        pytest.param([1, 0], id="two points"),
    ],
)
def test_no_shape_is_named_and_no_fault_where_none_is_known(rates, checked):
    found = checked(rates)
    assert found.fit is None
    assert found.clean


REL_RATES = st.sampled_from([0, 0.1, 0.5, 1, -1, math.nan, math.inf]) | st.floats(0, 1)


@settings(max_examples=60)
@given(
    corners=st.lists(st.tuples(REL_RATES, st.integers(1, 8)), min_size=1, max_size=6),
    every=st.sampled_from([1, 7, 10**12]),
    scale=st.sampled_from([1e-3, 1e300, 1e-300]),
    stated=st.booleans(),
)
def test_any_rates_give_strict_json(corners, every, scale, stated):
    rates, last = [], 0
    for rel_rate, steps in corners:
        rates += [scale * (last + (rel_rate - last) * (i + 1) / steps) for i in range(steps)]
        last = rel_rate if math.isfinite(rel_rate) else 0
    done = every * len(rates)
    trace = Trace(np.arange(len(rates)) * every, np.array([rates]), done if stated else None)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        answer = check(RateLog("csv", trace, ("lr",), done)).to_json()
    assert json.loads(json.dumps(answer, allow_nan=False)) == answer
