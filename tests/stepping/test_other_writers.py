"""Schedulers beside other code that sets the rate."""

import copy
import warnings
from functools import partial

import pytest
import torch
from pytest import approx
from torch.optim.lr_scheduler import (
    ChainedScheduler,
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LinearLR,
    ReduceLROnPlateau,
    SequentialLR,
)
from torch.optim.swa_utils import SWALR

import lrexp
from lrexp import schedulers
from lrexp.compat.diffusion_planner import WarmupConstantLR, WarmupCosineAnnealingLR
from lrexp.errors import InputError, ScheduleWarning

BUILDS = {
    "cosine": lambda optimizer: lrexp.Cosine(optimizer, 20, warmup=0),
    "constant": lambda optimizer: lrexp.Constant(optimizer, 20, warmup=2),
    "onecycle": lambda optimizer: lrexp.OneCycle(optimizer, 20),
    "deepspeed_cosine": lambda optimizer: schedulers.DeepSpeedCosine(optimizer, 20, warmup=4),
    "planner_cosine": lambda optimizer: WarmupCosineAnnealingLR(optimizer, 20, 0, eta_min=0),
    "planner_constant": lambda optimizer: WarmupConstantLR(optimizer, 20, 8),
}
cosine = BUILDS["cosine"]
NATIVE = [name for name in BUILDS if "planner" not in name]


@pytest.fixture(params=BUILDS)
def build(request):
    return BUILDS[request.param]


@pytest.fixture(params=[float, torch.tensor], ids=["float", "tensor"])
def rate(request):
    if request.param is torch.tensor and torch.__version__ < "2.5":
        pytest.skip("older torch schedulers overwrite a tensor rate's initial_lr")
    return request.param


@pytest.fixture
def caught():
    """A function that returns lrexp's warnings so far."""
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        yield lambda: [str(each.message) for each in records if issubclass(each.category, ScheduleWarning)]


@pytest.mark.parametrize("ours_first", [True, False])
@pytest.mark.parametrize(
    "other",
    [LinearLR, ConstantLR, partial(ExponentialLR, gamma=0.9999), partial(lrexp.Linear, total_steps=30)],
    ids=["LinearLR", "ConstantLR", "ExponentialLR", "lrexp"],
)
def test_a_chain_is_refused(build, other, ours_first, rate, sgd, used, caught):
    optimizer = sgd(rate(1.0), rate(0.1))
    chain = ChainedScheduler([part(optimizer) for part in (build, other)[:: 1 if ours_first else -1]])
    with pytest.raises(InputError, match=r"[Aa]nother writer sets the rate"):
        used(chain, 12)


def test_a_chain_is_refused_before_it_uses_a_rate_that_is_not_torchs(sgd, used):
    optimizer = sgd()
    chain = ChainedScheduler([cosine(optimizer), LinearLR(optimizer)])
    assert optimizer.param_groups[0]["lr"] == approx(1 / 3)
    with pytest.raises(InputError, match="ChainedScheduler"):
        used(chain, 1)


def test_reduce_on_plateau_is_refused(build, rate, sgd, used):
    scheduler = build(sgd(rate(1.0)))
    plateau = ReduceLROnPlateau(scheduler.optimizer, patience=1)
    with pytest.raises(InputError, match="ReduceLROnPlateau"):
        for _ in range(12):
            used(scheduler, 1)
            plateau.step(1.0)


def test_a_writer_of_one_group_is_named(sgd, used):
    used(scheduler := cosine(sgd(1, 1)), 10)
    scheduler.optimizer.param_groups[1]["lr"] = 3
    with pytest.raises(InputError, match=r"group 1 had lr=3, where this scheduler had set 0\.5"):
        used(scheduler, 1)


def test_a_rate_that_is_raised_only_for_the_update_warns(build, sgd):
    scheduler = build(sgd())
    group = scheduler.optimizer.param_groups[0]
    before, group["lr"] = group["lr"], 3.0
    scheduler.optimizer.step()
    group["lr"] = before
    with pytest.warns(ScheduleWarning, match="had lr=3"):
        scheduler.step()


def test_a_loop_that_seeks_is_refused_too(sgd):
    scheduler = cosine(sgd())
    scheduler.optimizer.param_groups[0]["lr"] = 3.0
    with pytest.raises(InputError, match="had lr=3"):
        scheduler.seek(1)


@pytest.mark.skipif(torch.__version__ < "2.7", reason="older versions break the graph themselves")
def test_a_compiled_step_does_not_read_the_rate(sgd):
    scheduler = lrexp.Linear(sgd(torch.tensor(1.0)), 4, warmup=0)
    torch.compiler.reset()
    torch.compile(lambda: scheduler.step(), backend="eager", fullgraph=True)()
    assert scheduler.optimizer.param_groups[0]["lr"] == 0.75


def test_the_planner_does_not_read_a_rate_on_another_device(sgd):
    scheduler = BUILDS["planner_cosine"](sgd(torch.tensor(1.0)))
    scheduler.optimizer.param_groups[0]["lr"] = torch.ones((), device="meta")
    scheduler._update_lr()  # as at a SequentialLR's milestone
    scheduler.optimizer.step()
    scheduler.step()
    assert scheduler.last_epoch == 2
    assert scheduler.optimizer.param_groups[0]["lr"].is_meta


def test_a_rate_on_another_device_is_not_read(sgd):
    scheduler = cosine(sgd(torch.tensor(1.0)))
    # Reading one on this device raises.
    scheduler.optimizer.param_groups[0]["lr"] = torch.ones((), device="meta")
    scheduler.seek(5)
    scheduler.optimizer.step()
    scheduler.step()
    assert scheduler.last_epoch == 6
    assert scheduler.optimizer.param_groups[0]["lr"].is_meta


class Halved(lrexp.Cosine):
    def get_lr(self):
        return [rate / 2 for rate in super().get_lr()]


def test_a_subclass_applies_its_own_factor(sgd, used):
    old, loaded, sought = (Halved(sgd(), 4, warmup=0) for _ in range(3))
    assert used(old, 2) == approx([0.5, 0.4267767])
    loaded.load_state_dict(old.state_dict())
    sought.seek(2)
    assert used(loaded, 2) == used(sought, 2) == used(old, 2) == approx([0.25, 0.0732233])


@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_sequence_is_quiet(build, place, rate, sgd, used):
    optimizer = sgd(rate(1.0), rate(0.0))
    parts = [LinearLR, partial(lrexp.Linear, total_steps=9)]
    parts.insert(place, build)
    sequence = SequentialLR(optimizer, [part(optimizer) for part in parts], [4, 8])
    assert lrexp.record(sequence, 12).rates[0].tolist() == used(sequence, 12)


@pytest.mark.parametrize("stop", [2, 4, 7])
@pytest.mark.parametrize("optimizer_loaded", [True, False])
def test_a_sequence_that_is_built_last_resumes_in_torchs_parts(stop, optimizer_loaded, rate, sgd, used):
    def build(optimizer):
        first = LinearLR(optimizer, 0.25, total_iters=3)
        parts = [first, lrexp.Linear(optimizer, 4, warmup=0), LinearLR(optimizer, 0.5, 0.1, total_iters=4)]
        return SequentialLR(optimizer, parts, [3, 6])

    used(old := build(sgd(rate(1.0))), stop)
    optimizer = sgd(rate(1.0))
    if optimizer_loaded:
        optimizer.load_state_dict(copy.deepcopy(old.optimizer.state_dict()))
    (new := build(optimizer)).load_state_dict(old.state_dict())
    assert used(new, 3) == approx(used(old, 3))


def test_a_waiting_part_leaves_the_rate_to_one_whose_settings_have_changed(rate, sgd, used):
    def build(start):
        first = lrexp.Constant(optimizer := sgd(rate(1.0)), 4, warmup=4, start_factor=start)
        return SequentialLR(optimizer, [first, cosine(optimizer)], [4])

    used(old := build(0.2), 2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ScheduleWarning)  # of the jump
        (new := build(0.6)).load_state_dict(old.state_dict())
    assert used(new, 2) == approx([0.8, 0.9])


@pytest.mark.parametrize("optimizer_first", [True, False])
def test_torchs_part_goes_on_after_ours(build, optimizer_first, rate, sgd, used):
    def sequence(optimizer):
        return SequentialLR(optimizer, [build(optimizer), ExponentialLR(optimizer, 0.5)], [4])

    used(old := sequence(sgd(rate(1.0))), 6)
    optimizer = sgd(rate(1.0))
    new = None if optimizer_first else sequence(optimizer)
    optimizer.load_state_dict(copy.deepcopy(old.optimizer.state_dict()))
    (new := new or sequence(optimizer)).load_state_dict(old.state_dict())
    assert used(new, 2) == approx(used(old, 2))


@pytest.mark.parametrize("first", [LinearLR, cosine], ids=["torch", "lrexp"])
@pytest.mark.parametrize("optimizer_loaded", [True, False])
def test_a_later_part_resumes_at_its_own_rate(first, build, optimizer_loaded, sgd, used):
    def sequence(optimizer):
        return SequentialLR(optimizer, [first(optimizer), build(optimizer)], [2])

    used(old := sequence(sgd()), 7)
    new = sequence(sgd())
    if optimizer_loaded:
        new.optimizer.load_state_dict(old.optimizer.state_dict())
    new.load_state_dict(old.state_dict())
    assert used(new, 2) == approx(used(old, 2))


def test_a_running_part_takes_a_new_peak(build, sgd, used):
    def sequence(optimizer):
        return SequentialLR(optimizer, [build(optimizer), ExponentialLR(optimizer, 0.5)], [9])

    used(old := sequence(sgd(1.0)), 3)
    new = sequence(sgd(2.0))
    new.optimizer.load_state_dict(old.optimizer.state_dict())
    new.load_state_dict(old.state_dict())
    assert used(new, 2) == approx([2 * rate for rate in used(old, 2)])


SWA_ORDERS = [
    "build, optimizer, scheduler",
    "build, scheduler, optimizer",
    "optimizer, build, scheduler",
    "optimizer, build, scheduler, optimizer",
]


def averaging(build, optimizer):
    return build(optimizer), SWALR(optimizer, 0.05, anneal_epochs=6)


def resume_averaging(order, build, optimizer, saved):
    for act in order.split(", "):
        if act == "build":
            parts = averaging(build, optimizer)
        elif act == "optimizer":
            optimizer.load_state_dict(saved[0].optimizer.state_dict())
        else:
            for part, old in zip(parts, saved, strict=True):
                part.load_state_dict(copy.deepcopy(old.state_dict()))
    return parts


@pytest.mark.parametrize("order", SWA_ORDERS)
@pytest.mark.parametrize("name", ["cosine", "planner_cosine"])
def test_swalr_goes_on_after_resuming_twice(name, order, rate, sgd, used):
    parts = averaging(BUILDS[name], sgd(rate(1.0), rate(0.0)))
    used(parts[0], 10)
    used(parts[1], 3)
    for _ in range(2):
        parts = resume_averaging(order, BUILDS[name], sgd(rate(1.0), rate(0.0)), parts)
    assert used(parts[1], 3) == approx([0.275, 0.1625, 0.0801443])


@pytest.mark.parametrize("order", SWA_ORDERS)
@pytest.mark.parametrize("stop", [0, 4, 10, 13])
def test_swalr_resumes_in_either_phase(build, order, stop, sgd, used):
    def go(parts, start, end):
        group = parts[0].optimizer.param_groups
        return [x for step in range(start, end) for x in (group[0]["momentum"], *used(parts[step >= 10], 1))]

    go(old := averaging(build, sgd()), 0, stop)
    assert go(resume_averaging(order, build, sgd(), old), stop, 18) == approx(go(old, stop, 18))


def test_a_new_schedule_starts_from_an_averaged_checkpoint_as_the_manual_says(sgd, used):
    used(averaging(cosine, old := sgd())[1], 6)
    new = cosine(sgd())
    new.optimizer.load_state_dict(old.state_dict())
    new.seek(0)
    assert used(new, 11)[::10] == approx([1, 0.5])


@pytest.mark.parametrize("first", [cosine, partial(CosineAnnealingLR, T_max=20)], ids=["lrexp", "torch"])
@pytest.mark.parametrize("name", NATIVE)
@pytest.mark.parametrize("loaded", [False, True])
def test_a_second_stage_peaks_at_its_own_rate(first, name, loaded, rate, sgd, used):
    used(first(optimizer := sgd(rate(1.0), rate(0.5))), 10)
    if loaded:
        old, optimizer = optimizer, sgd(rate(1.0), rate(0.5))
        optimizer.load_state_dict(copy.deepcopy(old.state_dict()))
    for group, peak in zip(optimizer.param_groups, (1e-5, 3e-6), strict=True):
        group["lr"] = rate(peak)
    scheduler, fresh = BUILDS[name](optimizer), BUILDS[name](sgd(1e-5, 3e-6))
    assert lrexp.record(scheduler, 20).rates == approx(lrexp.record(fresh, 20).rates)
    assert used(scheduler, 20, group=1) == approx(used(fresh, 20, group=1))
    assert [float(group["initial_lr"]) for group in optimizer.param_groups] == approx([1e-5, 3e-6])


def test_a_second_stage_gives_torchs_rates_and_resumes(sgd, used):
    def second_stage(build):
        used(build(optimizer := sgd(1e-3)), 20)
        optimizer.param_groups[0]["lr"] = 1e-5
        return build(optimizer)

    expected = used(second_stage(partial(CosineAnnealingLR, T_max=20)), 20)
    old = second_stage(cosine)
    assert used(old, 10) == approx(expected[:10])
    (optimizer := sgd(1e-3)).load_state_dict(old.optimizer.state_dict())
    (new := cosine(optimizer)).load_state_dict(old.state_dict())
    assert used(new, 10) == approx(expected[10:])


def test_a_second_stage_keeps_the_peak_of_a_group_that_it_leaves(sgd, used):
    used(cosine(optimizer := sgd(1.0, 0.5)), 10)
    optimizer.param_groups[0]["lr"] = 0.01
    assert cosine(optimizer).get_last_lr() == [0.01, 0.5]


def test_a_second_stage_below_its_floor_is_refused(sgd, used):
    used(cosine(optimizer := sgd()), 10)
    optimizer.param_groups[0]["lr"] = 0.01
    with pytest.raises(InputError, match="is above the peak"):
        used(lrexp.Cosine(optimizer, 20, min_lr=0.1), 1)


def test_a_typed_rate_on_a_loaded_optimizer_that_seeks_is_refused(sgd, used):
    used(old := cosine(sgd()), 10)
    (optimizer := sgd()).load_state_dict(old.optimizer.state_dict())
    optimizer.param_groups[0]["lr"] = 0.01
    with pytest.raises(InputError, match="either could be the peak"):
        cosine(optimizer).seek(10)


@pytest.mark.parametrize("first", [cosine, partial(CosineAnnealingLR, T_max=20)], ids=["lrexp", "torch"])
@pytest.mark.parametrize("name", ["planner_cosine", "planner_constant"])
def test_the_planner_keeps_its_originals_stale_peak_and_warns(first, name, rate, sgd, used, caught):
    build = BUILDS[name]
    used(first(optimizer := sgd(rate(1.0))), 10)
    optimizer.param_groups[0]["lr"] = rate(0.01)
    used(scheduler := build(optimizer), 1)
    (message,) = caught()
    assert "lr=0.01" in message and "initial_lr=1" in message
    used(scheduler, 5)
    assert len(caught()) == 1


def test_a_second_stage_that_is_a_sequence_is_refused(sgd, used):
    used(cosine(optimizer := sgd()), 10)
    optimizer.param_groups[0]["lr"] = 0.01
    with pytest.raises(InputError, match="initial_lr=1"):
        used(SequentialLR(optimizer, [lrexp.Constant(optimizer, 3), cosine(optimizer)], [3]), 1)


def warmed_up(build, optimizer):
    return SequentialLR(optimizer, [LinearLR(optimizer, 0.25, total_iters=3), build(optimizer)], [3])


@pytest.mark.parametrize("first", [cosine, partial(CosineAnnealingLR, T_max=20)], ids=["lrexp", "torch"])
@pytest.mark.parametrize("popped", [True, False])
@pytest.mark.parametrize("name", BUILDS)
def test_a_second_stage_after_torchs_warm_up_needs_its_initial_lr_removed(
    first, popped, name, rate, sgd, used, caught
):
    used(first(optimizer := sgd(rate(1.0))), 10)
    optimizer.param_groups[0]["lr"] = rate(0.01)
    if popped:
        optimizer.param_groups[0].pop("initial_lr")
    sequence = warmed_up(BUILDS[name], optimizer)
    if name in NATIVE and not popped:
        with pytest.raises(InputError, match=r'group\.pop\("initial_lr"\)'):
            used(sequence, 1)
        return
    assert used(sequence, 6)[0] == approx(0.0025 if popped else 0.25)
    assert len(caught()) == (not popped)


def test_a_sequence_that_starts_again_is_quiet(build, rate, sgd, used):
    first = used(warmed_up(build, optimizer := sgd(rate(1.0))), 10)
    assert used(warmed_up(build, optimizer), 10) == first


def test_so_is_one_with_torchs_part_in_the_middle(sgd, used):
    used(cosine(optimizer := sgd()), 10)
    parts = [cosine(optimizer), ConstantLR(optimizer, 0.5), cosine(optimizer)]
    assert used(SequentialLR(optimizer, parts, [1, 2]), 3) == [1, 0.5, 1]


@pytest.mark.parametrize("loaded", [True, False])
def test_a_second_stage_at_the_rate_that_its_warm_up_starts_from(loaded, sgd, used):
    optimizer = sgd(momentum=0.9)
    optimizer.param_groups[0]["params"][0].grad = torch.ones(1)
    used(cosine(optimizer), 10)
    if loaded:
        old, optimizer = optimizer, sgd(momentum=0.9)
        optimizer.load_state_dict(old.state_dict())
    optimizer.param_groups[0]["lr"] = 0.1
    assert used(lrexp.Cosine(optimizer, 20, warmup=2, start_factor=0.1), 3) == approx([0.01, 0.055, 0.1])


def test_a_new_rate_on_a_loaded_optimizer_is_the_new_peak(sgd, used):
    used(old := cosine(sgd()), 10)
    optimizer = sgd()
    optimizer.load_state_dict(old.optimizer.state_dict())
    optimizer.param_groups[0]["lr"] = 0.01
    scheduler = cosine(optimizer)
    scheduler.load_state_dict(old.state_dict())
    assert used(scheduler, 1) == approx([0.005])


def test_a_second_stage_starts_at_its_own_rate_without_initial_lr(rate, sgd, used):
    used(cosine(optimizer := sgd(rate(1.0))), 10)
    optimizer.param_groups[0]["lr"] = rate(0.01)
    optimizer.param_groups[0].pop("initial_lr")
    assert used(cosine(optimizer), 11)[::10] == approx([0.01, 0.005])


def test_a_restart_from_the_same_peak_is_quiet(build, rate, sgd, used):
    first = used(build(optimizer := sgd(rate(1.0))), 15)
    assert used(build(optimizer), 15) == first


@pytest.mark.parametrize("way", ["seek", "step", "last_epoch"])
def test_resuming_without_the_schedulers_state_is_quiet(way, sgd, used):
    used(old := cosine(sgd()), 10)
    optimizer = sgd()
    optimizer.load_state_dict(old.optimizer.state_dict())
    scheduler = lrexp.Cosine(optimizer, 20, warmup=0, last_epoch=9 if way == "last_epoch" else -1)
    if way == "seek":
        scheduler.seek(10)
    for _ in range(10 * (way == "step")):
        scheduler.step()
    assert used(scheduler, 2) == approx([0.5, 0.4217828])


def test_loading_the_optimizer_and_stepping_to_the_position_is_quiet(build, rate, sgd, used):
    used(old := build(sgd(rate(1.0))), 5)
    new = build(sgd(rate(1.0)))
    new.optimizer.step()  # torch warns of a scheduler that is stepped first
    new.optimizer.load_state_dict(copy.deepcopy(old.optimizer.state_dict()))
    for _ in range(5):
        new.step()
    assert used(new, 5) == used(old, 5)


def layer_decay(*pairs):
    """Groups as timm's `layer_decay` makes them."""
    groups = [{"params": [torch.zeros(1)], "lr": lr, "lr_scale": scale} for lr, scale in pairs]
    return torch.optim.SGD(groups, lr=1.0)


@pytest.mark.parametrize("pairs", [[(1, 0.1), (1, 1)], [(1, 0.1)], [(2, 0.5), (3, 1)]])
@pytest.mark.parametrize("name", NATIVE)
def test_an_lr_scale_multiplies_the_rates(name, pairs, sgd):
    scheduler, plain = BUILDS[name](layer_decay(*pairs)), BUILDS[name](sgd(*(lr for lr, _ in pairs)))
    expected = lrexp.record(plain, 20).rates * [[scale] for _, scale in pairs]
    assert lrexp.record(scheduler, 20).rates == approx(expected)
    assert scheduler.rates_ahead(20) == approx(expected)


@pytest.mark.parametrize("way", ["state", "seek"])
def test_an_lr_scale_also_scales_the_floor_and_is_applied_once_after_resuming(way, used):
    def build(optimizer):
        return lrexp.Linear(optimizer, 4, warmup=0, min_lr=0.2)

    old = build(layer_decay((1, 0.01), (1, 1)))
    assert used(old, 2) == approx([0.01, 0.008])
    (optimizer := layer_decay((1, 0.01), (1, 1))).load_state_dict(old.optimizer.state_dict())
    new = build(optimizer)
    new.seek(2) if way == "seek" else new.load_state_dict(old.state_dict())
    assert used(new, 3) == approx([0.006, 0.004, 0.002])


@pytest.mark.parametrize("pairs", [[(1, 0.1), (1, 1)], [(1, 0.1)], [(2, 0.5), (3, 1)]])
@pytest.mark.parametrize("name", ["planner_cosine", "planner_constant"])
def test_the_planner_ignores_an_lr_scale_as_its_original_does_and_warns(name, pairs):
    build = BUILDS[name]
    with pytest.warns(ScheduleWarning, match=r'group.pop\("lr_scale", 1\)'):
        build(layer_decay(*pairs))


@pytest.mark.parametrize("pairs", [[(0.1, 0.1), (1, 1)], [(0.1, 0.1)], [(0.1, 1), (1, 1)]])
def test_an_lr_scale_that_has_been_applied_is_quiet(pairs, used):
    assert used(cosine(layer_decay(*pairs)), 11)[10] == approx(0.05)


def test_an_added_group_with_an_lr_scale(sgd, used):
    scheduler = cosine(sgd())
    scheduler.optimizer.add_param_group({"params": [torch.zeros(1)], "lr": 1.0, "lr_scale": 0.1})
    assert used(scheduler, 11, group=1)[10] == approx(0.05)


def trained(steps, kind, build):
    weight = torch.ones(1, requires_grad=True)
    weight.grad = torch.ones(1)
    scheduler = build(kind([weight], lr=0.1))
    for _ in range(steps):
        scheduler.optimizer.step()
        scheduler.step()
    return scheduler


@pytest.mark.parametrize("kind", [torch.optim.AdamW, partial(torch.optim.SGD, momentum=0.9)])
@pytest.mark.parametrize("schedule", [lrexp.Cosine, lrexp.WSD])
@pytest.mark.parametrize("built_first", [True, False])
@pytest.mark.parametrize("meant", [True, False])
def test_loading_only_the_optimizer_warns_of_the_replay(kind, schedule, built_first, meant, used, caught):
    build = partial(schedule, total_steps=100, warmup=10)
    saved = trained(50, kind, build).optimizer.state_dict()
    optimizer = kind([torch.ones(1, requires_grad=True)], lr=0.1)
    scheduler = build(optimizer) if built_first else None
    optimizer.load_state_dict(saved)
    scheduler = scheduler or build(optimizer)
    if meant:
        scheduler.seek(0)
    used(scheduler, 5)
    assert ["the schedule begins again" in message for message in caught()] == [True] * (not meant)


@pytest.mark.parametrize("name", ["cosine", "planner_cosine"])
def test_a_scheduler_is_built_after_the_step_was_compiled(name, sgd, used):
    optimizer = sgd(torch.tensor(1.0))
    torch.compiler.reset()
    optimizer.step = torch.compile(optimizer.step, backend="eager")
    assert used(BUILDS[name](optimizer), 11)[::10] == approx([1, 0.5])
