import argparse
import io
import json
import random
import warnings
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf, ValidationError
from pytest import approx
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, MultiplicativeLR, SequentialLR

from lrexp.compat.diffusion_planner import (
    CosineAnnealingWarmUpRestarts,
    TrainConfig,
    WarmupConstantLR,
    WarmupCosineAnnealingLR,
    add_arguments,
    apply_legacy_final_phase_lr,
    build_lr_scheduler,
    rebuild_lr_scheduler,
    resolve_lr_schedule_steps,
    scheduler_from_config,
)
from lrexp.errors import ScheduleWarning

REFERENCE = Path(__file__).parents[1] / "reference"
LEGACY = json.loads((REFERENCE / "diffusion_planner.json").read_text())["cases"]
FIXED = json.loads((REFERENCE / "diffusion_planner_fixed.json").read_text())["cases"]
both_types = pytest.mark.parametrize("kind", ["cosine", "constant"])


def from_torch(optimizer, kind, epochs, warmup, start=0.1, floor=1e-6, decay=None):
    """The same curves from torch's own parts, with the state that old checkpoints hold."""
    if kind == "cosine":
        parts = [LinearLR(optimizer, start, total_iters=max(warmup - 1, 1))]
        parts.append(CosineAnnealingLR(optimizer, decay or max(epochs - warmup, 1), floor))
    else:
        parts = [LinearLR(optimizer, start, total_iters=warmup - 1), MultiplicativeLR(optimizer, lambda _: 1)]
    return SequentialLR(optimizer, parts, [warmup])


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def rebound_warning(case):
    rebounds = case["options"].get("lr_cosine_t_max") == 6
    return pytest.warns(ScheduleWarning, match="climbs again") if rebounds else nullcontext()


@pytest.mark.parametrize("case", LEGACY)
def test_recorded_legacy_curves(case, sgd, used, recorded):
    (peak,), epochs = case["optimizer_lrs"], case["params"]["epoch"]
    scheduler = CosineAnnealingWarmUpRestarts(sgd(peak), **case["params"])
    rates = []
    for epoch in range(epochs):
        if case["final_step_down"]:
            apply_legacy_final_phase_lr(scheduler.optimizer, epoch, epochs, peak, "constant")
        rates += used(scheduler, 1)
    assert rates == recorded(case["lr"][0])


@pytest.mark.parametrize("case", FIXED)
@pytest.mark.parametrize("form", [lambda keys: TrainConfig(**keys), dict, OmegaConf.create])
def test_recorded_fixed_curves_in_one_call(case, form, sgd, used, recorded):
    with rebound_warning(case):
        scheduler = scheduler_from_config(
            sgd(7.0), form(case["options"]), case["steps_per_epoch"], case["completed_epochs"]
        )
    assert used(scheduler, len(case["lr"][0])) == recorded(case["lr"][0])


@pytest.mark.parametrize("case", FIXED)
def test_recorded_fixed_curves_from_the_trainers_own_calls(case, sgd, used, recorded):
    c, optimizer = TrainConfig(**case["options"]), sgd(7.0)
    batches, completed = case["steps_per_epoch"], case["completed_epochs"]
    steps = resolve_lr_schedule_steps(
        c.train_epochs, c.warm_up_epoch, batches, c.lr_scheduler_interval, c.lr_cosine_t_max, completed
    )
    with rebound_warning(case):
        scheduler = rebuild_lr_scheduler(
            optimizer,
            *(steps["total"], steps["warmup"], steps["completed"], c.learning_rate),
            schedule_type=c.lr_schedule_type,
            start_factor=c.lr_start_factor,
            eta_min=c.lr_eta_min,
            cosine_t_max=steps["cosine_t_max"],
        )
    rates = []
    for epoch in range(completed, c.train_epochs):
        apply_legacy_final_phase_lr(optimizer, epoch, c.train_epochs, c.learning_rate, c.lr_schedule_type)
        rates += used(scheduler, batches if c.lr_scheduler_interval == "batch" else 1)
    assert rates == recorded(case["lr"][0])


@both_types
def test_agrees_with_torchs_parts_on_random_arguments(kind, sgd, groups_used):
    rng = random.Random(0)
    for _ in range(60):
        epochs = rng.randint(1, 25)
        keys = epochs, rng.randint(1, epochs), rng.uniform(0.01, 1), rng.uniform(0, 0.01)
        decay = rng.choice([None, rng.randint(1, 30)])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ScheduleWarning)
            scheduler = build_lr_scheduler(sgd(1.0, 0.1), *keys[:2], kind, *keys[2:], decay)
        expected = groups_used(from_torch(sgd(1.0, 0.1), kind, *keys, decay), epochs)
        assert groups_used(scheduler, epochs) == [approx(group, abs=1e-12) for group in expected], keys


@both_types
@pytest.mark.parametrize("saved_by", ["torch", "lrexp"])
@pytest.mark.parametrize("order", ["scheduler only", "built first", "built after loading", "optimizer last"])
@pytest.mark.parametrize("done", [0, 2, 4, 9])
def test_resumes_from_old_and_new_states_in_any_order(kind, saved_by, order, done, sgd, used):
    old = from_torch(sgd(), kind, 14, 4) if saved_by == "torch" else build_lr_scheduler(sgd(), 14, 4, kind)
    used(old, done)
    saved = through_a_file({"optimizer": old.optimizer.state_dict(), "scheduler": old.state_dict()})
    optimizer = sgd()
    if order == "built after loading":
        optimizer.load_state_dict(saved["optimizer"])
    scheduler = build_lr_scheduler(optimizer, 14, 4, kind)
    if order == "built first":
        optimizer.load_state_dict(saved["optimizer"])
    scheduler.load_state_dict(saved["scheduler"])
    if order == "optimizer last":
        optimizer.load_state_dict(saved["optimizer"])
    assert scheduler.get_last_lr() == approx(old.get_last_lr(), abs=1e-12)
    assert used(scheduler, 14 - done) == approx(used(old, 14 - done), abs=1e-12)


def test_rebuilding_makes_the_new_rate_every_groups_peak(sgd, used, groups_used):
    old = WarmupCosineAnnealingLR(sgd(1.0, 0.5), 8, 2, eta_min=0)
    used(old, 5)
    optimizer = sgd(9.0, 9.0)
    optimizer.load_state_dict(old.optimizer.state_dict())
    scheduler = rebuild_lr_scheduler(optimizer, 8, 2, 5, 0.1, eta_min=0)
    assert groups_used(scheduler, 2) == [approx([0.05, 0.025])] * 2


@pytest.mark.parametrize(
    ("count", "expected"),
    [(10, [None] * 2 + [0.1] * 5 + [0.01] * 5), (3, [None] * 9 + [0.1, 0.1, 0.01]), (0, [None] * 12)],
)
def test_the_step_down_sets_and_returns_its_rate(count, expected, sgd):
    optimizer = sgd(5.0, 6.0)
    for epoch, rate in enumerate(expected):
        assert apply_legacy_final_phase_lr(optimizer, epoch, 12, 1.0, "cosine", count) is None
        assert apply_legacy_final_phase_lr(optimizer, epoch, 12, 1.0, "constant", count) == rate
        assert [group["lr"] for group in optimizer.param_groups] == ([rate] * 2 if rate else [5, 6])


@pytest.mark.parametrize("done", [0, 2, 7])
def test_the_step_down_survives_steps_in_and_after_the_warmup(done, sgd, used):
    scheduler = WarmupConstantLR(sgd(), 20, 5)
    used(scheduler, done)
    apply_legacy_final_phase_lr(scheduler.optimizer, 0, 8, 1.0, "constant")
    assert used(scheduler, 6) == [0.1] * 6


def test_a_rate_set_by_hand_after_the_warmup_stays(sgd, used):
    scheduler = WarmupConstantLR(sgd(), 20, 3)
    used(scheduler, 2)
    scheduler.optimizer.param_groups[0]["lr"] = 0.3
    assert used(scheduler, 3) == [0.3] * 3


@pytest.mark.parametrize("saved_by", ["torch", "lrexp"])
def test_the_step_down_survives_loading_and_not_rebuilding(saved_by, sgd, used):
    old = from_torch(sgd(), "constant", 20, 3) if saved_by == "torch" else WarmupConstantLR(sgd(), 20, 3)
    used(old, 16)
    if saved_by == "torch":
        old.optimizer.param_groups[0]["lr"] = 0.01
    else:
        apply_legacy_final_phase_lr(old.optimizer, 16, 20, 1.0, "constant")
    used(old, 1)
    scheduler = WarmupConstantLR(sgd(), 20, 3)
    scheduler.optimizer.load_state_dict(through_a_file(old.optimizer.state_dict()))
    scheduler.load_state_dict(old.state_dict())
    assert used(scheduler, 2) == [0.01, 0.01]
    # A tenth of this peak, where its warm-up starts, is the very rate of the step-down.
    assert used(rebuild_lr_scheduler(scheduler.optimizer, 40, 3, 19, 0.1, "constant"), 2) == [0.1, 0.1]


def test_the_step_down_wins_over_the_warmup_of_a_short_run(sgd, used):
    config = TrainConfig("constant", 1.0, train_epochs=8, lr_scheduler_interval="batch")
    assert used(scheduler_from_config(sgd(), config, steps_per_epoch=2), 16) == [0.1] * 6 + [0.01] * 10


@both_types
def test_no_warmup_starts_at_the_peak(kind, sgd, used):
    assert used(build_lr_scheduler(sgd(), 2, 0, kind), 2) == approx([1, 0.5000005 if kind == "cosine" else 1])


def test_a_warmup_of_one_epoch_stays_at_its_start_and_warns(sgd, used):
    with pytest.warns(ScheduleWarning, match="stays at 0.1 times the peak"):
        assert used(WarmupConstantLR(sgd(), 4, 1), 4) == [0.1] * 4


def test_a_cosine_stepped_past_its_end_climbs_and_warns_once(sgd, used):
    scheduler = WarmupCosineAnnealingLR(sgd(), 2, 0, eta_min=0)
    used(scheduler, 2)
    with pytest.warns(ScheduleWarning, match="climbs again.* after each batch") as caught:
        assert used(scheduler, 3) == approx([0, 0.5, 1])
    assert len(caught) == 1


def test_warns_of_a_floor_above_the_peak(sgd):
    with pytest.warns(ScheduleWarning, match="eta_min=1e-06 is above"):
        WarmupCosineAnnealingLR(sgd(1.0, 1e-7), 10, 2)


def test_warns_of_cosine_settings_in_constant_mode(sgd):
    with pytest.warns(ScheduleWarning, match="^eta_min=0.1 has no effect"):
        build_lr_scheduler(sgd(), 10, 2, "constant", eta_min=0.1)
    with pytest.warns(ScheduleWarning, match="^lr_cosine_t_max=4 has no effect"):
        scheduler_from_config(sgd(), TrainConfig("constant", lr_cosine_t_max=4))


@both_types
def test_a_tensor_rate_is_updated_in_place(kind, sgd, used):
    rate = torch.tensor(9.0, dtype=torch.float64)
    scheduler = rebuild_lr_scheduler(sgd(rate), 10, 4, 1, 1.0, kind)
    assert used(scheduler, 9) == approx(used(from_torch(sgd(), kind, 10, 4), 10)[1:], abs=1e-12)
    assert scheduler.optimizer.param_groups[0]["lr"] is rate


def test_a_group_added_later_follows_with_its_own_peak(sgd, used):
    scheduler = WarmupCosineAnnealingLR(sgd(), 2, 0, eta_min=0)
    scheduler.optimizer.add_param_group({"params": [torch.zeros(1)], "lr": 0.2})
    assert used(scheduler, 2, group=1) == approx([0.2, 0.1])


def test_resolves_epochs_to_scheduler_steps():
    in_batches = {"total": 90, "warmup": 6, "completed": 12, "cosine_t_max": 30}
    assert resolve_lr_schedule_steps(30, 2, 3, "batch", 10, 4) == in_batches
    assert resolve_lr_schedule_steps(30, 2, 3) == {
        "total": 30,
        "warmup": 2,
        "completed": 0,
        "cosine_t_max": None,
    }


def test_the_dataclass_the_schema_and_the_flags_have_the_same_defaults():
    defaults = {
        "lr_schedule_type": "cosine",
        "learning_rate": 1e-4,
        "warm_up_epoch": 5,
        "lr_start_factor": 0.1,
        "lr_eta_min": 1e-6,
        "lr_cosine_t_max": 0,
        "lr_scheduler_interval": "epoch",
        "train_epochs": 100,
    }
    schema = OmegaConf.structured(TrainConfig)
    flags = vars(add_arguments(argparse.ArgumentParser()).parse_args([]))
    assert asdict(TrainConfig()) == OmegaConf.to_container(schema) == flags == defaults
    with pytest.raises(ValidationError, match="warm_up_epoch"):
        schema.warm_up_epoch = "soon"


@pytest.mark.parametrize(
    "change",
    [
        "--lr_schedule_type constant",
        "--learning_rate 2e-4",
        "--warm_up_epoch 4",
        "--lr_start_factor 0.2",
        "--lr_eta_min 0",
        "--lr_cosine_t_max 200",
        "--lr_scheduler_interval batch",
        "--train_epochs 50",
    ],
)
def test_every_flag_changes_the_schedule(change, sgd, used):
    parser = add_arguments(argparse.ArgumentParser())
    parser.add_argument("--batch_size", default=8)
    changed, plain = (
        used(scheduler_from_config(sgd(), parser.parse_args(words), steps_per_epoch=2), 20)
        for words in (change.split(), [])
    )
    assert changed != plain


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"lr_schedule_type": "cosin"}, "lr_schedule_type=cosin .* Did you mean cosine"),
        ({"lr_scheduler_interval": "step"}, "lr_scheduler_interval=step is unknown"),
        ({"lr_scheduler_interval": "batch"}, "lr_scheduler_interval=batch .* steps_per_epoch"),
        ({"train_epochs": None}, "train_epochs=null"),
        ({"train_epochs": 3}, r"warm_up_epoch=5 is longer than the run \(train_epochs=3\)"),
        ({"train_epochs": 20, "warmup_epochs": 2}, "warmup_epochs=2 .* Did you mean warm_up_epoch"),
        ({"learning_rate": float("nan")}, "learning_rate=nan"),
        ({"lr_start_factor": 2}, "lr_start_factor=2"),
        ({"lr_eta_min": -1}, "lr_eta_min=-1"),
        ({"lr_cosine_t_max": -1}, "lr_cosine_t_max=-1"),
        ({"model": "big"}, r"\(model\) has none of the keys"),
        (None, r"\(None\) has none of the keys"),
    ],
)
def test_a_bad_config_is_named_and_leaves_the_optimizer(config, named, sgd):
    optimizer = sgd(7.0)
    with pytest.raises(ValueError, match=named):
        scheduler_from_config(optimizer, config)
    assert optimizer.param_groups[0]["lr"] == 7


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda o: build_lr_scheduler(o, 10, 2, "linear"), "schedule_type=linear"),
        (lambda o: apply_legacy_final_phase_lr(o, 0, 10, 1.0, "const"), "schedule_type=const"),
        (lambda o: apply_legacy_final_phase_lr(o, 0, 10, 1.0, "constant", -1), "final_epoch_count=-1"),
        (lambda o: WarmupConstantLR(o, 3, 5), "warm_up_epoch=5 is longer"),
        (lambda o: WarmupCosineAnnealingLR(o, None, 5), "epoch=null"),
        (lambda o: WarmupCosineAnnealingLR(o, 10, 2, cosine_t_max=0), "cosine_t_max=0"),
        (lambda o: rebuild_lr_scheduler(o, 10, 2, 11, 1.0), "completed_epochs=11"),
        (lambda o: scheduler_from_config(o, {}, completed_epochs=101), "completed_epochs=101"),
        (lambda o: resolve_lr_schedule_steps(10, 2, None, "batch"), "interval=batch .* steps_per_epoch"),
        (lambda o: resolve_lr_schedule_steps(10, 2, 0), "steps_per_epoch=0"),
        (lambda o: WarmupConstantLR(o, 10, 2).load_state_dict({"step": 3}), "no last_epoch"),
    ],
)
def test_a_bad_argument_is_named(call, named, sgd):
    with pytest.raises(ValueError, match=named):
        call(sgd())
