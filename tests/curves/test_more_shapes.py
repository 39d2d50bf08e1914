"""polynomial, exponential, inverse_sqrt, step, restarts and phases: rates, errors and resizing."""

import json
import math
import re
import warnings

import pytest
from pytest import approx
from torch.optim import lr_scheduler as theirs

import lrexp
from lrexp.curves.durations import RunLength
from lrexp.curves.registry import SCHEDULES
from lrexp.curves.spelling import constructor_call, schedule_overrides
from lrexp.errors import DecayEnded, NothingToTrain, ScheduleWarning, SettingError

NEW = [lrexp.Polynomial, lrexp.Exponential, lrexp.InverseSqrt, lrexp.Step, lrexp.Restarts, lrexp.Phases]


def exactly(rates):
    return approx(rates, abs=1e-12, rel=0)


@pytest.mark.parametrize(
    ("kind", "keys", "counterpart", "arguments"),
    [
        (lrexp.Polynomial, {}, theirs.PolynomialLR, [100]),
        (lrexp.Polynomial, {"power": 2.5, "decay": 70}, theirs.PolynomialLR, [70, 2.5]),
        (lrexp.Exponential, {"min_lr_ratio": 0.97**100}, theirs.ExponentialLR, [0.97]),
        (lrexp.Exponential, {}, theirs.ExponentialLR, [0.01**0.01]),
        (lrexp.Step, {}, theirs.MultiStepLR, [[50, 75]]),
        (lrexp.Step, {"milestones": [60, 0, 9, 9], "gamma": 0.5}, theirs.MultiStepLR, [[0, 9, 9, 60], 0.5]),
        (lrexp.Step, {"every": "3ep", "gamma": 0.7}, theirs.StepLR, [15, 0.7]),
        (lrexp.Restarts, {}, theirs.CosineAnnealingWarmRestarts, [34]),
        (
            lrexp.Restarts,
            {"cycle": 7, "cycle_mult": 2, "min_lr": 0.01},
            theirs.CosineAnnealingWarmRestarts,
            [7, 2, 0.01],
        ),
    ],
)
@pytest.mark.parametrize("group", [0, 1])
def test_it_equals_torchs(kind, keys, counterpart, arguments, group, sgd, used):
    ours = kind(sgd(1.0, 0.3), 100, 5, warmup=0, **keys)
    assert used(ours, 100, group) == exactly(used(counterpart(sgd(1.0, 0.3), *arguments), 100, group))


def test_phases_equal_a_sequence_of_torchs(sgd, used):
    optimizer = sgd()
    parts = [
        theirs.LinearLR(optimizer, 0.2, total_iters=10),
        theirs.ConstantLR(optimizer, 1.0),
        theirs.CosineAnnealingLR(optimizer, 30, eta_min=0.3),
    ]
    phases = [{"length": 10, "to": 1}, {}, {"length": "30%", "to": 0.3, "shape": "cosine"}]
    ours = lrexp.Phases(sgd(), 100, start_factor=0.2, phases=phases)
    assert used(ours, 100) == exactly(used(theirs.SequentialLR(optimizer, parts, [10, 70]), 100))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "keys", "name", "their_keys"),
    [
        (lrexp.Polynomial, {"power": 2, "min_lr": 1e-3}, "polynomial", {"power": 2, "lr_end": 1e-3}),
        (lrexp.Polynomial, {"min_lr": 1e-7}, "polynomial", {}),
        (lrexp.InverseSqrt, {}, "inverse_sqrt", {}),
        (lrexp.InverseSqrt, {"timescale": 500}, "inverse_sqrt", {"timescale": 500}),
        (lrexp.Restarts, {}, "cosine_with_restarts", {"num_cycles": 3}),
        (
            lrexp.Phases,
            {"phases": [{"length": 10, "to": 1}, {}, {"length": 20, "to": 0, "shape": "sqrt"}]},
            "warmup_stable_decay",
            {"num_decay_steps": 20, "decay_type": "1-sqrt"},
        ),
    ],
)
def test_it_equals_transformers(kind, keys, name, their_keys, sgd, used):
    transformers = pytest.importorskip("transformers")
    expected = used(transformers.get_scheduler(name, sgd(lr=1.0), 10, 100, their_keys), 101)
    warmup = {} if kind is lrexp.Phases else {"warmup": 10}
    assert used(kind(sgd(), 100, start_factor=0, **warmup, **keys), 101) == exactly(expected)


@pytest.mark.parametrize(
    ("kind", "keys", "expected"),
    [
        (lrexp.Exponential, {"warmup": 1, "decay": 2}, [0.1, 1, 0.1, 0.01, 0.01, 0.01, 0.01]),
        (lrexp.InverseSqrt, {"warmup": 1, "min_lr": 0.6}, [0.1, 1, math.sqrt(0.5), 0.6, 0.6, 0.6, 0.6]),
        (
            lrexp.InverseSqrt,
            {"warmup": 0, "timescale": 1, "decay": 3, "min_lr": 0.2},
            [1, math.sqrt(1 / 2), math.sqrt(1 / 3), 0.5, 0.4, 0.3, 0.2],
        ),
        # A milestone inside the warm-up counts once that is over.
        (
            lrexp.Step,
            {"warmup": 2, "milestones": [1, 4], "min_lr": 0.05},
            [0.1, 0.55, 0.1, 0.1, 0.05, 0.05, 0.05],
        ),
        (
            lrexp.Restarts,
            {"warmup": 0, "cycle": 2, "cycle_decay": 0.4, "min_lr": 0.2},
            [1, 0.6, 0.4, 0.3, 0.2, 0.2, 0.2],
        ),
        (lrexp.Restarts, {"warmup": 2, "cycle": 2}, [0.1, 0.55, 1, 0.5, 1, 0.5, 0]),
        # Rounded one by one, these lengths would take 2 + 2 + 3 steps.
        (
            lrexp.Phases,
            {"phases": [{"length": "25%", "to": 1}, {"length": "25%"}, {"length": "50%", "to": 0.4}]},
            [0.1, 0.55, 1, 1, 0.8, 0.6, 0.4],
        ),
        (
            lrexp.Phases,
            {"start_factor": 1, "phases": [{"length": 2}, {"length": 0, "to": 0.5}, {}]},
            [1, 1, 0.5, 0.5, 0.5, 0.5, 0.5],
        ),
    ],
)
def test_six_steps_and_the_one_after(kind, keys, expected, sgd, used):
    assert used(kind(sgd(), 6, **keys), 7) == exactly(expected)


@pytest.mark.parametrize("kind", NEW)
def test_a_group_with_a_peak_of_0_stays_there(kind, sgd, used):
    assert used(kind(sgd(1.0, 0.0), 20), 22, group=1) == [0] * 22


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
        (lrexp.Polynomial, {"power": 0}, "power=0 is not a finite number above 0"),
        (lrexp.Exponential, {"min_lr": 0}, "min_lr=0 is a floor that an exponential decay never reaches"),
        (lrexp.Exponential, {"min_lr_ratio": 0}, "min_lr_ratio=0 is a floor"),
        (lrexp.InverseSqrt, {"warmup": 0}, "warmup=0 and timescale=null leave the decay without"),
        (lrexp.InverseSqrt, {"warmup": 60, "decay": 60}, "warmup=60 and decay=60 overlap"),
        (lrexp.Step, {"milestones": [5], "every": 5}, "milestones=[5] and every=5 both say"),
        (lrexp.Step, {"milestones": "50%"}, "milestones=50% is not a list"),
        (lrexp.Step, {"every": "0.1%"}, "every=0.1% is no time at all"),
        (lrexp.Step, {"gamma": 2}, "gamma=2 is out of range"),
        (lrexp.Restarts, {"cycle": 0}, "cycle=0 is no time at all"),
        (lrexp.Restarts, {"cycle_mult": 0.5}, "cycle_mult=0.5 is not a finite number of 1 or more"),
        (lrexp.Phases, {"phases": []}, "phases=[] is empty"),
        (lrexp.Phases, {"phases": [5]}, "phases.0=5 is not a phase"),
        (
            lrexp.Phases,
            {"phases": [{"lenght": 5}]},
            "phases.0.lenght=5 sets an unknown key. Did you mean length?",
        ),
        (lrexp.Phases, {"phases": [{"to": 3}]}, "phases.0.to=3 is out of range"),
        (
            lrexp.Phases,
            {"phases": [{"to": 1}, {}]},
            "phases.0.length=null and phases.1.length=null each take",
        ),
        (lrexp.Phases, {"phases": [{"length": 99}]}, "add up to 99 steps, and the run has 100"),
        (lrexp.Phases, {"phases": [{"length": 101}, {}]}, "add up to 101 steps, and the run has 100"),
        (lrexp.Cosine, {"warmup": "1Mtok"}, "warmup=1Mtok counts in tokens"),
        (lrexp.Cosine, {"warmup": "1Xtok", "tokens_per_step": 5}, "warmup=1Xtok is not a duration"),
        (lrexp.Cosine, {"tokens_per_step": 0}, "tokens_per_step=0 is not a finite number above 0"),
    ],
)
def test_bad_keys_are_refused_by_name(kind, keys, message, sgd):
    with pytest.raises(SettingError, match=re.escape(message)):
        kind(sgd(), 100, **keys)


def test_a_likely_mistake_is_warned_of(sgd):
    with pytest.warns(ScheduleWarning, match="milestones=300 has no effect: the run ends after 100 steps"):
        lrexp.Step(sgd(), 100, milestones=[50, 300])
    with pytest.warns(ScheduleWarning, match="start at 0.1 times the peak, and never reach it"):
        lrexp.Phases(sgd(), 100, phases=[{"to": 0}])


@pytest.mark.parametrize(
    ("duration", "steps"), [("2e9tok", 500), ("500Mtok", 125), ("2Btok", 500), ("6000ktok", 2), ("0tok", 0)]
)
def test_a_duration_in_tokens(duration, steps, sgd):
    rates = lrexp.Cosine(sgd(), 1000, warmup=duration, tokens_per_step=4e6).rates_ahead(1000)
    assert rates.argmax() == steps


@pytest.fixture
def resized(sgd, used):
    """A run of 100 steps, and the one that resumes it at a step with another length. None may warn."""

    def build(kind, step, total, new_keys=None, peak=1.0, **keys):
        old, new = kind(sgd(), 100, **keys), kind(sgd(peak), total, **keys | (new_keys or {}))
        old.seek(step)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            new.load_state_dict(json.loads(json.dumps(old.state_dict())))
            # Resumed once more, it keeps to that curve.
            again = kind(sgd(peak), total, **keys | (new_keys or {}))
            again.load_state_dict(new.state_dict())
        rates = used(new, total - step)
        assert used(again, total - step) == rates
        return used(old, 100 - step), rates

    return build


@pytest.mark.parametrize("kind", NEW)
def test_a_new_peak_rescales_the_rest(kind, resized):
    old, new = resized(kind, 40, 100, peak=0.1)
    assert new == exactly([rate / 10 for rate in old])


@pytest.mark.parametrize("kind", [kind for kind in NEW if kind is not lrexp.InverseSqrt])
def test_a_new_length_stretches_the_rest(kind, resized):
    old, new = resized(kind, 60, 140)
    assert new[::2] == exactly(old)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        (lrexp.InverseSqrt, {}),
        (lrexp.InverseSqrt, {"decay": "10%"}),
        (lrexp.Step, {"every": 30}),
        (lrexp.Step, {"milestones": [30, 90]}),
        (lrexp.Restarts, {"cycle": 40}),
    ],
)
def test_a_curve_that_is_timed_in_steps_just_goes_on(kind, keys, resized, sgd, used):
    _, new = resized(kind, 60, 200, **keys)
    assert new == used(kind(sgd(), 200, warmup=5, **keys), 200)[60:]


def test_a_finished_inverse_sqrt_can_be_extended(resized):
    assert resized(lrexp.InverseSqrt, 100, 102)[1] == exactly([math.sqrt(5 / 100), math.sqrt(5 / 101)])


def test_a_shortened_inverse_sqrt_ends_in_a_line_from_where_it_is(resized):
    _, new = resized(lrexp.InverseSqrt, 64, 68, warmup=4, decay=20)
    assert new == exactly([0.25, 0.1875, 0.125, 0.0625])


def test_new_phases_are_followed_as_they_are(resized):
    def holding(steps):
        return [{"length": 10, "to": 1}, {"length": steps}, {"length": 2, "to": 0}]

    _, new = resized(lrexp.Phases, 50, 200, {"phases": holding(188)}, phases=holding(88))
    assert new == [1] * 149 + [0.5]


def test_new_milestones_are_followed_as_they_are(resized):
    _, new = resized(lrexp.Step, 40, 200, {"milestones": ["90%"]})
    assert new == [1] * 140 + [0.1] * 20


@pytest.mark.parametrize("kind", [lrexp.Polynomial, lrexp.Step, lrexp.Restarts, lrexp.Phases])
def test_a_finished_curve_has_nothing_to_stretch(kind, resized):
    with pytest.raises((DecayEnded, NothingToTrain), match="nothing is left to stretch"):
        resized(kind, 100, 200)


def test_a_new_warmup_in_mid_warmup_recomputes(sgd, used):
    old, new = lrexp.Polynomial(sgd(), 100, warmup=20), lrexp.Polynomial(sgd(), 200, warmup=40)
    old.seek(10)
    with pytest.warns(ScheduleWarning, match="jumps from 0.55 to 0.325"):
        new.load_state_dict(old.state_dict())
    assert used(new, 190) == used(lrexp.Polynomial(sgd(), 200, warmup=40), 200)[10:]


def test_a_schedule_is_spelled_by_the_keys_that_are_not_defaults():
    step = SCHEDULES["step"](warmup=0, gamma=0.1, milestones=("3ep", 50))
    assert schedule_overrides(step) == ["schedule=step", "schedule.warmup=0", "schedule.milestones=[3ep,50]"]
    assert constructor_call(step, RunLength(100, 10)) == (
        'lrexp.Step(optimizer, total_steps=100, steps_per_epoch=10, warmup=0, milestones=["3ep", 50])'
    )
    phases = SCHEDULES["phases"](phases=[{"length": "2%", "to": 1}, {}])
    assert schedule_overrides(phases)[1:] == ["schedule.phases=[{length:2%,to:1},{}]"]
    assert constructor_call(phases, RunLength(100, 10)) == (
        'lrexp.Phases(optimizer, total_steps=100, phases=[{"length": "2%", "to": 1}, {}])'
    )


def test_a_phase_with_a_shape_and_no_to_is_warned_of(sgd):
    with pytest.warns(ScheduleWarning, match=r"phases\.1\.shape=cosine has no effect"):
        lrexp.Phases(sgd(), 10, phases=[{"length": 2, "to": 1}, {"shape": "cosine"}])
