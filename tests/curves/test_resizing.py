import json
import math
import warnings
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import lrexp
from lrexp import schedulers
from lrexp.errors import DecayEnded, NothingToTrain, ScheduleWarning


@pytest.fixture(scope="session")
def resized(sgd, used):
    def resume(old, after, total, **keys):
        used(old, after)
        new = type(old)(sgd(), total, 4, **keys)
        new.load_state_dict(json.loads(json.dumps(old.state_dict())))
        return new

    return resume


def half_cosine(*places):
    return approx([(1 + math.cos(math.pi * x)) / 2 for x in places], abs=1e-12)


def test_smooth_stretches_what_is_left(sgd, used, resized):
    new = resized(lrexp.Cosine(sgd(), 8, warmup=0), 4, 12, warmup=0)
    assert used(new, 9) == half_cosine(*(0.5 + step / 16 for step in range(9)))


def test_a_second_resize_stretches_the_stretched_curve(sgd, used, resized):
    once = resized(lrexp.Linear(sgd(), 8, warmup=0), 4, 12, warmup=0)
    assert used(resized(once, 4, 10, warmup=0), 3) == [0.25, 0.125, 0]


def test_recompute_gives_the_size_of_the_jump(sgd, used, resized):
    with pytest.warns(ScheduleWarning, match="At step 4 the rate jumps from 0 to 0.5"):
        new = resized(lrexp.Cosine(sgd(), 4, warmup=0), 4, 8, warmup=0, on_resize="recompute")
    assert used(new, 4) == approx([0.5, 0.309, 0.146, 0.038], abs=5e-4)


def test_a_decay_that_has_ended_stays_at_the_floor(sgd, used, resized):
    with pytest.warns(DecayEnded, match="on_resize=recompute"):
        new = resized(lrexp.Cosine(sgd(), 4, warmup=0, min_lr=0.1), 4, 8, warmup=0, min_lr=0.1)
    assert used(new, 5) == [0.1] * 5


def test_one_that_has_ended_at_0_is_refused(sgd, resized):
    with pytest.raises(NothingToTrain, match="on_resize=recompute"):
        resized(lrexp.Cosine(sgd(), 4, warmup=0), 4, 8, warmup=0)


@pytest.mark.parametrize("on_resize", ["smooth", "recompute"])
@pytest.mark.parametrize("kind", [lrexp.Constant, lrexp.Cosine, lrexp.Linear, lrexp.WSD, lrexp.OneCycle])
def test_a_new_length_keeps_the_steps_of_the_warmup(kind, on_resize, sgd, used, resized):
    new = resized(kind(sgd(), 100, warmup="10%"), 3, 200, warmup=0.1, on_resize=on_resize)
    again = resized(new, 0, 200, warmup="10%", on_resize=on_resize)
    assert used(again, 200) == approx(used(kind(sgd(), 200, warmup=10), 203)[3:], abs=1e-12)


def test_a_changed_warmup_wins(sgd, used, resized):
    with pytest.warns(ScheduleWarning, match="jumps"):
        new = resized(lrexp.Cosine(sgd(), 100, warmup=10), 3, 200, warmup=30)
    assert used(new, 197) == used(lrexp.Cosine(sgd(), 200, warmup=30), 200)[3:]


@pytest.mark.parametrize("after", [20, 80])
def test_wsd_follows_the_new_plan_until_its_decay_has_begun(after, sgd, used, resized):
    new = resized(lrexp.WSD(sgd(), 100), after, 200)
    assert used(new, 200 - after) == used(lrexp.WSD(sgd(), 200, warmup=5), 200)[after:]


def test_wsd_stretches_a_decay_that_has_begun(sgd, used, resized):
    assert used(resized(lrexp.WSD(sgd(), 100), 90, 110), 21) == approx([0.5 - n / 40 for n in range(21)])


def test_wsd_cut_short_decays_over_the_steps_that_are_left(sgd, used, resized):
    assert used(resized(lrexp.WSD(sgd(), 100), 46, 50), 5) == approx([1, 0.75, 0.5, 0.25, 0])


def test_a_staircase_keeps_its_stairs(sgd, used, resized):
    old = lrexp.Linear(sgd(), 8, 4, warmup=0, staircase=True)
    assert used(resized(old, 6, 12, warmup=0, staircase=True), 7) == [0.5] * 2 + [0.25] * 4 + [0]


def test_a_legacy_schedule_jumps_as_its_system_does(sgd, used, resized):
    with pytest.warns(ScheduleWarning, match=r"from 0.5 to 0.75 \(1.5 times\)"):
        resized(schedulers.MaxTextOriginal(sgd(), 8, warmup=0), 4, 12, warmup=0)


def test_a_length_below_the_steps_done_is_refused(sgd, resized):
    with pytest.raises(ValueError, match="below the 6 steps already done"):
        resized(lrexp.Cosine(sgd(), 8), 6, 5)


def test_a_length_without_room_for_the_old_warmup_is_refused(sgd, resized):
    with pytest.raises(ValueError, match="keeps the old warm-up's 50 steps"):
        resized(lrexp.Cosine(sgd(), 1000), 6, 20)


@given(
    st.sampled_from([lrexp.Cosine, lrexp.Linear, lrexp.WSD, lrexp.OneCycle, lrexp.RangeTest]),
    st.lists(st.tuples(st.integers(0, 60), st.integers(2, 100)), min_size=1, max_size=4),
)
def test_no_smooth_resize_jumps_and_each_reaches_the_end(sgd, used, resized, kind, resizes):
    scheduler, done, total = kind(sgd(), 100), 0, 100
    last = used(kind(sgd(), 100), 101)[-1]
    for steps, left in resizes:
        steps = min(steps, total - done)
        done += steps
        total = max(done + left, 40)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DecayEnded)
            try:
                old, scheduler = scheduler, resized(scheduler, steps, total)
            except NothingToTrain:
                assert scheduler.get_last_lr() == [0]
                return
        assert scheduler.get_last_lr() == approx(old.get_last_lr(), rel=1e-12)
    rates = used(scheduler, total - done + 1)
    assert rates[-1] == approx(last, abs=1e-12)
    assert kind is lrexp.RangeTest or all(a >= b for a, b in pairwise(rates[rates.index(max(rates)) :]))


@pytest.mark.parametrize("total", [8, 12])
def test_a_changed_key_warns_of_its_jump(total, sgd, resized):
    with pytest.warns(ScheduleWarning, match="from 0.5 to 0.75"):
        resized(lrexp.Cosine(sgd(), 8, warmup=0), 4, total, warmup=0, min_lr_ratio=0.5)


def test_a_stair_that_is_above_the_floor_is_finished(sgd, used, resized):
    keys = {"warmup": 0, "decay": 10, "staircase": True}
    assert used(resized(lrexp.Linear(sgd(), 24, 4, **keys), 11, 22, **keys), 2) == approx([0.2, 0])
