"""Faults that other schedulers have shown: each with its numbers, and then for every native schedule."""

import copy
import gc
import json
import pickle
import weakref
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from torch.optim.lr_scheduler import ConstantLR, ExponentialLR, SequentialLR

import lrexp

ORDERS = [
    "build, optimizer, scheduler",
    "build, scheduler, optimizer",
    "optimizer, build, scheduler",
    "build, scheduler",
]


def near(*rates):
    return approx(rates, abs=6e-4)


def restore(order, build, optimizer, saved):
    """A new scheduler that goes on from `saved`, whose state passes through JSON."""
    scheduler = None
    for act in order.split(", "):
        if act == "build":
            scheduler = build(optimizer)
        elif act == "optimizer":
            optimizer.load_state_dict(saved.optimizer.state_dict())
        else:
            scheduler.load_state_dict(json.loads(json.dumps(saved.state_dict())))
    return scheduler


def cosine(optimizer, total=8, warmup=0, **keys):
    return lrexp.Cosine(optimizer, total, warmup=warmup, **keys)


@pytest.mark.parametrize("order", ORDERS)
def test_resuming_in_any_order(order, sgd, used):
    def build(optimizer):
        return cosine(optimizer, warmup=3, start_factor=0.25)

    old = build(sgd())
    used(old, 5)
    assert used(restore(order, build, sgd(), old), 3) == near(0.655, 0.345, 0.095)


def test_only_the_scheduler_is_restored(sgd, used):
    used(old := cosine(sgd()), 4)
    assert used(restore("build, scheduler", cosine, sgd(), old), 3) == near(0.5, 0.309, 0.146)


@pytest.mark.filterwarnings("ignore:The optimizer is still updating")
def test_seeking(sgd, used):
    scheduler = cosine(sgd())
    scheduler.seek(4)
    assert used(scheduler, 4) == near(0.5, 0.309, 0.146, 0.038)
    scheduler.seek(10**9)
    assert used(scheduler, 1) == [0]


@pytest.mark.parametrize("order", ORDERS[:2])
def test_a_new_peak_rescales_the_rest(order, sgd, used):
    used(old := cosine(sgd()), 4)
    new = restore(order, cosine, sgd(0.1), old)
    again = restore("optimizer, build, scheduler", cosine, sgd(), new)
    assert used(new, 3) == used(again, 3) == near(0.05, 0.031, 0.015)


def test_the_first_update_is_not_wasted(sgd, used):
    assert used(lrexp.Cosine(sgd(), 6, warmup=2), 3) == near(0.1, 0.55, 1)


def test_the_peak_is_reached(sgd, used):
    assert used(cosine(sgd(), warmup=4), 5)[4] == 1
    assert used(lrexp.OneCycle(sgd(), 15), 6)[5] == 1
    assert all(max(used(lrexp.OneCycle(sgd(), total), total)) == 1 for total in range(10, 110))


def test_nothing_rebounds(sgd, used):
    assert used(cosine(sgd(), 4), 9)[4:] == [0] * 5
    assert used(lrexp.OneCycle(sgd(), 10), 12)[9:] == [4e-6] * 3


def test_a_phase_of_no_width_is_skipped(sgd, used):
    falling, rising = (used(lrexp.OneCycle(sgd(), 10, warmup=warmup), 10) for warmup in (0, 9))
    assert (falling[0], falling[9], rising[0], rising[9]) == (1, 4e-6, 0.04, 1)


def test_groups_keep_their_ratio(kind, sgd, used):
    large, small = (used(kind(sgd(1, 0.01), 20), 22, group) for group in (0, 1))
    assert small == approx([rate / 100 for rate in large], rel=1e-12)


@pytest.mark.parametrize("kind", [lrexp.Cosine, lrexp.Linear, lrexp.WSD, lrexp.OneCycle])
def test_the_floor_does_not_lift_a_small_group(kind, sgd, used):
    assert used(kind(sgd(1, 0.01), 8, warmup=0, min_lr=0.1), 10, group=1) == [0.01] * 10


def test_a_group_added_in_mid_run_joins_the_curve(kind, sgd, used):
    whole = used(kind(sgd(1, 0.5), 20), 20, group=1)
    used(scheduler := kind(sgd(), 20), 17)
    weight = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    scheduler.optimizer.add_param_group({"params": [weight], "lr": 0.5})
    weight.grad = -torch.ones_like(weight)
    used(scheduler, 1)
    assert [weight.item(), *used(scheduler, 2, group=1)] == whole[17:]


def test_a_tensor_rate_is_updated_in_place(kind, sgd, used):
    rate = torch.tensor(0.5)
    scheduler = kind(sgd(rate, kind=torch.optim.AdamW), 20)
    assert used(scheduler, 20) == approx(used(kind(sgd(0.5), 20), 20), rel=1e-6)
    assert scheduler.optimizer.param_groups[0]["lr"] is rate


@pytest.mark.skipif(torch.__version__ < "2.7", reason="older versions guard on the momentum")
def test_a_tensor_rate_compiles_once(kind):
    graphs = []
    weight = torch.ones(3, requires_grad=True)
    optimizer = torch.optim.AdamW([weight], lr=torch.tensor(0.1))
    scheduler = kind(optimizer, 20)
    torch.compiler.reset()
    update = torch.compile(
        lambda: optimizer.step(), backend=lambda graph, _: graphs.append(graph) or graph.forward
    )
    for _ in range(12):
        weight.grad = torch.ones(3)
        update()
        scheduler.step()
    assert len(graphs) == 1


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("stop", [2, 3, 9])
def test_as_the_second_part_of_a_sequence(kind, order, stop, sgd, used):
    def build(optimizer):
        return SequentialLR(optimizer, [ConstantLR(optimizer, 0.5, 3), kind(optimizer, 10)], [3])

    expected = [0.5] * 3 + used(kind(sgd(), 10), 10)
    assert used(old := build(sgd()), stop) == expected[:stop]
    if stop < 3 and order.startswith("optimizer"):
        order = "optimizer, build, scheduler, optimizer"  # torch's own first part needs that
    assert used(restore(order, build, sgd(), old), 13 - stop) == expected[stop:]


@pytest.mark.parametrize("order", ORDERS[:2])
def test_a_part_whose_turn_is_over_leaves_the_rate_alone(order, sgd, used):
    def build(optimizer):
        return SequentialLR(
            optimizer, [lrexp.Constant(optimizer, 3, warmup=0), ExponentialLR(optimizer, 0.5)], [3]
        )

    used(old := build(sgd()), 5)
    assert used(restore(order, build, sgd(), old), 2) == [0.25, 0.125]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda scheduler: pickle.loads(pickle.dumps(scheduler))])
def test_a_copy_goes_on_alone(kind, clone, sgd, used):
    used(scheduler := kind(sgd(), 20), 7)
    twin = clone(scheduler)
    twin.optimizer.load_state_dict(sgd(5).state_dict())
    assert used(twin, 13) == used(scheduler, 13)


def test_the_optimizer_does_not_keep_a_scheduler_alive(sgd):
    optimizer = sgd()
    scheduler = weakref.ref(cosine(optimizer))
    gc.collect()
    optimizer.step()
    assert scheduler() is None


@pytest.mark.filterwarnings("ignore:The optimizer is still updating")
@given(
    st.sampled_from([lrexp.Constant, lrexp.Cosine, lrexp.Linear, lrexp.WSD, lrexp.OneCycle, lrexp.RangeTest]),
    st.booleans(),
    st.lists(st.tuples(st.sampled_from(["step", "seek", "save", *ORDERS]), st.integers(0, 45)), max_size=15),
)
def test_any_sequence_gives_the_rates_of_the_unbroken_run(sgd, used, kind, staircase, acts):
    def build(optimizer):
        return kind(optimizer, 40, 3, staircase=staircase)

    unbroken = used(build(sgd()), 46 + sum(number for act, number in acts if act == "step"))
    scheduler, at = build(sgd()), 0
    saved, saved_at = copy.deepcopy(scheduler), 0
    for act, number in acts:
        if act == "step":
            assert used(scheduler, number) == unbroken[at : at + number]
            at += number
        elif act == "seek":
            scheduler.seek(at := number)
        elif act == "save":
            saved, saved_at = copy.deepcopy(scheduler), at
        else:
            scheduler, at = restore(act, build, sgd(), saved), saved_at
        assert scheduler.get_last_lr() == [scheduler.optimizer.param_groups[0]["lr"]] == [unbroken[at]]


def test_the_state_is_a_few_plain_values(kind, sgd, used, tmp_path):
    scheduler = kind(sgd(), 5000)
    keys = set(scheduler.state_dict())
    used(scheduler, 1000)
    torch.save(scheduler.state_dict(), tmp_path / "state.pt")
    assert torch.load(tmp_path / "state.pt", weights_only=True) == scheduler.state_dict()
    assert set(scheduler.state_dict()) == keys
    assert len(json.dumps(scheduler.state_dict())) < 300


def test_a_stored_state_in_format_1_resumes(sgd, used):
    """A cosine of 8 steps that was made 12 long at step 4, and saved at step 6."""
    scheduler = cosine(sgd(), 12)
    scheduler.load_state_dict(
        json.loads((Path(__file__).parents[1] / "fixtures/format-1/scheduler.json").read_text())
    )
    assert used(scheduler, 7)[::2] == near(0.309, 0.146, 0.038, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": None}, "call seek"),
        ({"format": 3}, "format 3"),
        ({"peak": 1}, "damaged: 'peak'"),
        ({"step": "4"}, "damaged: 'step'"),
    ],
)
def test_a_foreign_state_is_refused(change, message, sgd):
    scheduler = cosine(sgd())
    with pytest.raises(ValueError, match=message):
        scheduler.load_state_dict(scheduler.state_dict() | change)


def test_an_added_group_does_not_share_a_tensor_rate(sgd, used):
    optimizer = torch.optim.AdamW([torch.zeros(1, requires_grad=True)], lr=torch.tensor(1.0))
    used(scheduler := cosine(optimizer), 4)
    optimizer.add_param_group({"params": [torch.zeros(1, requires_grad=True)]})
    assert used(scheduler, 2) + used(scheduler, 2, group=1) == near(0.5, 0.309, 0.146, 0.038)


def test_a_rate_that_was_edited_by_hand_does_not_bring_the_peak_back(sgd, used):
    used(old := cosine(sgd()), 4)
    old.optimizer.param_groups[0]["lr"] = 0.25
    assert used(restore("build, scheduler", cosine, sgd(), old), 2) == near(0.5, 0.309)


def test_a_checkpoint_from_before_the_first_update_keeps_its_peak():
    saved, loaded = (torch.optim.AdamW([torch.zeros(1)], lr=0.02) for _ in range(2))
    lrexp.Constant(saved, 10, warmup=2)
    loaded.load_state_dict(saved.state_dict())
    trace = lrexp.record(lrexp.Constant(loaded, 10, warmup=2), 4)
    assert trace.rates[0].tolist() == pytest.approx([0.002, 0.011, 0.02, 0.02])
