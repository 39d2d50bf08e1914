import json
import pickle
from enum import Enum
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from pytest import approx

from lrexp.compat.maxtext import create_learning_rate_schedule

CASES = json.loads((Path(__file__).parents[1] / "reference/maxtext.json").read_text())["cases"]


class View:
    """Has its keys as attributes, and raises something other than AttributeError for the rest."""

    def __init__(self, keys):
        self._keys = keys

    def __getattr__(self, name):
        if name not in self._keys:
            raise ValueError(name)
        return self._keys[name]


def rates(count, revision="fixed", **keys):
    schedule = create_learning_rate_schedule({"learning_rate": 1, **keys}, revision)
    return [schedule(step) for step in range(count)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["revision"])
def test_recorded_rates_from_any_kind_of_config(case, recorded):
    keys = {**case["params"], "model_name": "default"}
    for config in (keys, SimpleNamespace(**keys), OmegaConf.create(keys), View(keys)):
        schedule = create_learning_rate_schedule(config, case["revision"])
        assert [schedule(step) for step in range(len(case["lr"][0]))] == recorded(case["lr"][0])


@pytest.mark.parametrize("kind", ["cosine", "wsd"])
@pytest.mark.parametrize("warmup", [1, 2, 3, 16, 500])
def test_the_fixed_warmup_rises_in_equal_steps(kind, warmup):
    ramp = rates(warmup + 1, steps=4 * warmup, warmup_steps_fraction=0.25, lr_schedule_type=kind)
    assert [after - before for before, after in pairwise(ramp)] == approx([1 / warmup] * warmup, abs=1e-12)


def test_defaults():
    cosine = create_learning_rate_schedule({"steps": 100})
    assert [cosine(step) for step in (0, 5, 10, 99)] == approx([0, 1.5e-5, 3e-5, 3e-6])
    wsd = create_learning_rate_schedule({"steps": 100, "lr_schedule_type": "wsd"})
    assert [wsd(step) for step in (90, 93, 99)] == approx([3e-5, 2.1e-5, 3e-6])


@pytest.mark.parametrize("kind", ["cosine", "wsd"])
def test_the_tail_is_zero_only_where_the_run_outlasts_the_schedule(kind):
    keys = {"lr_schedule_type": kind, "learning_rate_schedule_steps": 20}
    assert rates(22, steps=22, **keys)[19:] == approx([0.1, 0, 0])
    assert rates(22, steps=-1, **keys)[19:] == approx([0.1, 0.1, 0.1])


def test_wsd_without_a_decay_holds_its_peak():
    assert rates(12, steps=10, lr_schedule_type="wsd", wsd_decay_steps_fraction=0)[1:] == [1] * 11


def test_a_share_is_cut_off_as_in_maxtext():
    assert rates(100, steps=100, warmup_steps_fraction=0.29).index(1) == 28


def test_takes_the_old_name_of_the_floor_enums_and_numbers_as_text():
    assert rates(10, steps=10, cosine_learning_rate_final_fraction=0.3)[-1] == approx(0.3)
    kind = Enum("LearningRateScheduleType", {"WSD": "wsd"}).WSD
    assert rates(6, steps=20, lr_schedule_type=kind, learning_rate="3e-4")[2:] == [3e-4] * 4


def test_takes_array_scalars_and_pickles():
    schedule = pickle.loads(pickle.dumps(create_learning_rate_schedule({"steps": 100, "learning_rate": 1})))
    assert [schedule(step) for step in (np.int32(5), np.array(5), torch.tensor(5))] == [0.5] * 3
    with pytest.raises(ValueError, match="step=-1"):
        schedule(-1)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"revision": "fix"}, "revision=fix .* Did you mean fixed"),
        ({"lr_schedule_type": "linear"}, "lr_schedule_type=linear"),
        ({"lr_schedule_type": "wsd", "revision": "original"}, "wsd and revision=original"),
        ({"lr_schedule_type": "wsd", "wsd_decay_style": "sqrt"}, "wsd_decay_style=sqrt"),
        (
            {"lr_schedule_type": "wsd", "wsd_decay_steps_fraction": 0.95},
            "wsd_decay_steps_fraction=0.95 overlap",
        ),
        ({"steps": -1}, "steps=-1 and learning_rate_schedule_steps=-1 .* without a length"),
        ({"steps": 0}, "steps=0"),
        ({"warmup_steps_fraction": 10}, "warmup_steps_fraction=10"),
        ({"warmup_step_fraction": 0.2}, "warmup_step_fraction=0.2 .* Did you mean warmup_steps_fraction"),
        ({"learning_rate": "auto"}, "learning_rate=auto"),
        ({"learning_rate_final_fraction": 0.1, "cosine_learning_rate_final_fraction": 0.2}, "old name"),
    ],
)
def test_bad_input_is_named(keys, named):
    with pytest.raises(ValueError, match=named):
        rates(1, **{"steps": 100, **keys})
