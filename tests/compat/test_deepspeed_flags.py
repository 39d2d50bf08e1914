import argparse
import inspect
import json
from pathlib import Path

import pytest
from omegaconf import OmegaConf
from pytest import approx
from torch.optim import AdamW

from lrexp.compat import deepspeed as ours
from lrexp.compat.deepspeed import (
    add_tuning_arguments,
    get_config_from_args,
    get_lr_from_config,
    scheduler_from_config,
)
from lrexp.errors import ScheduleWarning

RECORDED = json.loads((Path(__file__).parent / "deepspeed_flags.json").read_text())

# A short schedule of each type, on which each of its flags can show
SHORT = {
    "LRRangeTest": "--lr_range_test_step_size 4",
    "OneCycle": "--cycle_first_step_size 6 --decay_step_size 2 --decay_lr_rate 0.1 --decay_mom_rate 0.001",
    "WarmupLR": "--warmup_num_steps 6",
    "WarmupDecayLR": "--warmup_num_steps 6 --total_num_steps 20",
    "WarmupCosineLR": "--warmup_num_steps 6 --total_num_steps 20",
}
WARMUPS = ["WarmupLR", "WarmupDecayLR", "WarmupCosineLR"]
# Each flag with another value, and the schedules that it belongs to
CHANGES = {
    "--lr_range_test_min_lr 0.002": ["LRRangeTest"],
    "--lr_range_test_step_rate 2": ["LRRangeTest"],
    "--lr_range_test_step_size 5": ["LRRangeTest"],
    "--lr_range_test_staircase": ["LRRangeTest"],
    "--cycle_first_step_size 5": ["OneCycle"],
    "--cycle_first_stair_count 2": ["OneCycle"],
    "--cycle_second_step_size 3": ["OneCycle"],
    "--cycle_second_stair_count 2": ["OneCycle"],
    "--decay_step_size 3": ["OneCycle"],
    "--cycle_min_lr 0.02": ["OneCycle"],
    "--cycle_max_lr 0.2": ["OneCycle"],
    "--decay_lr_rate 0.2": ["OneCycle"],
    "--no-cycle_momentum": ["OneCycle"],
    "--cycle_min_mom 0.7": ["OneCycle"],
    "--cycle_max_mom 0.85": ["OneCycle"],
    "--decay_mom_rate 0.002": ["OneCycle"],
    "--warmup_min_lr 0.0001": WARMUPS[:2],
    "--warmup_max_lr 0.002": WARMUPS[:2],
    "--warmup_num_steps 5": WARMUPS,
    "--warmup_type linear": WARMUPS,
    "--warmup_min_ratio 0.1": ["WarmupCosineLR"],
    "--cos_min_ratio 0.1": ["WarmupCosineLR"],
    "--total_num_steps 15": WARMUPS[1:],
}


def parse(line):
    return add_tuning_arguments(argparse.ArgumentParser()).parse_args(line.split())


def config_of(line):
    config, error = get_config_from_args(parse(f"--lr_schedule {line}"))
    assert error is None
    return config


@pytest.fixture
def curve(sgd, groups_used):
    def rates_and_betas(line):
        config = config_of(line)
        return [
            groups_used(scheduler_from_config(sgd(kind=AdamW), config), 25, k)[0] for k in ("lr", "betas")
        ]

    return rates_and_betas


def test_recorded_defaults():
    assert vars(parse("")) == {**RECORDED["defaults"], "total_num_steps": None}


@pytest.mark.parametrize("case", RECORDED["cases"], ids=lambda case: " ".join(case["argv"]))
def test_recorded_answers(case):
    config, error = get_config_from_args(parse(" ".join(case["argv"])))
    assert (config, error) == (case["config"], case["error"])
    rate, message = get_lr_from_config(config)
    assert rate == case["lr"]
    assert bool(message) == (rate is None)


def test_the_changes_cover_every_flag_and_every_parameter():
    flags = {change.split()[0].removeprefix("--").removeprefix("no-") for change in CHANGES}
    parameters = {key for name in SHORT for key in inspect.signature(getattr(ours, name)).parameters}
    assert flags == set(vars(parse(""))) - {"lr_schedule"}
    assert flags == parameters - {"optimizer", "last_batch_iteration"}


@pytest.mark.parametrize("change", CHANGES)
def test_a_flag_changes_its_schedules_and_warns_on_the_others(change, curve):
    flag = change.split()[0].replace("no-", "")
    for name, short in SHORT.items():
        short = short.replace(" --decay_mom_rate 0.001", "") if "no-" in change else short
        if name in CHANGES[change]:
            assert curve(f"{name} {short} {change}") != curve(f"{name} {short}")
        else:
            with pytest.warns(ScheduleWarning, match=f"^{flag}=.* no effect: .* the schedule is {name}"):
                assert config_of(f"{name} {short} {change}") == config_of(f"{name} {short}")


def test_a_flag_typed_with_its_default_value_warns_too():
    with pytest.warns(ScheduleWarning, match="--warmup_max_lr=0.001 has no effect"):
        config_of("WarmupCosineLR --warmup_max_lr=0.001")


def test_a_momentum_flag_warns_when_momentum_is_off():
    with pytest.warns(ScheduleWarning, match="--cycle_min_mom=0.7 has no effect: --no-cycle_momentum"):
        config_of("OneCycle --no-cycle_momentum --cycle_min_mom 0.7")


@pytest.mark.parametrize(
    ("flags", "param", "first_betas"),
    [
        ("", "absent", (0.8, 0.99)),
        ("--cycle_momentum", True, (0.8, 0.99)),
        ("--no-cycle_momentum", False, (0.9, 0.999)),
        ("--no-cycle_momentum --cycle_momentum", True, (0.8, 0.99)),
    ],
)
def test_momentum_cycles_unless_it_is_switched_off(flags, param, first_betas, curve):
    assert config_of(f"OneCycle {flags}")["params"].get("cycle_momentum", "absent") == param
    assert curve(f"OneCycle {flags}")[1][0] == first_betas


@pytest.mark.parametrize(
    ("line", "step", "rate"),
    [
        ("LRRangeTest", 1000, 0.002),
        ("OneCycle", 1500, 0.055),
        ("WarmupLR", 1001, 0.001),
        ("WarmupDecayLR --total_num_steps 3000", 2001, 0.0005),
        ("WarmupCosineLR --total_num_steps 3000", 2000, 0.505),
    ],
)
def test_every_schedule_builds_from_its_flags_defaults(line, step, rate, sgd):
    scheduler = scheduler_from_config(sgd(kind=AdamW), config_of(line))
    scheduler.step(step - 1)
    assert scheduler.optimizer.param_groups[0]["lr"] == approx(rate, abs=1e-15)


def test_a_parser_forgets_what_was_typed_before():
    parser = add_tuning_arguments(argparse.ArgumentParser())
    assert "--cos_min_ratio" in parser.format_help()
    json.dumps(vars(parser.parse_args(["--no-cycle_momentum"])))
    config, _ = get_config_from_args(parser.parse_args(["--lr_schedule", "OneCycle"]))
    assert "cycle_momentum" not in config["params"]


def test_a_scripts_own_length_flag_serves():
    parser = argparse.ArgumentParser()
    parser.add_argument("--total_num_steps", type=int, default=5000)
    args = add_tuning_arguments(parser).parse_args(["--lr_schedule", "WarmupDecayLR"])
    assert get_config_from_args(args)[0]["params"]["total_num_steps"] == 5000


@pytest.mark.parametrize("part", ["", "_lr_range_test", "_1cycle", "_warmupLR", "_warmupCosineLR"])
def test_flags_override_params_as_in_deepspeed(part, upstream, monkeypatch):
    monkeypatch.setattr(
        "sys.argv", ["train.py", "--cycle_max_lr", "0.5", "--warmup_type", "linear", "--mine"]
    )

    def overridden(module):
        args, others = module.parse_arguments()
        params = {"warmup_type": "log", "total_num_steps": 7}
        getattr(module, f"override{part}_params")(args, params)
        return params, others

    assert overridden(ours) == overridden(upstream)


def test_takes_a_namespace_made_by_hand():
    args = argparse.Namespace(lr_schedule="WarmupLR", warmup_max_lr=0.1, warmup_min_lr=None)
    assert get_config_from_args(args) == ({"type": "WarmupLR", "params": {"warmup_max_lr": 0.1}}, None)


@pytest.mark.parametrize("wrap", [dict, OmegaConf.create])
def test_takes_a_whole_config_or_its_block(wrap, sgd, groups_used):
    params = {"warmup_num_steps": 2, "warmup_type": "linear", "warmup_max_lr": [1.0, "1e-1"]}
    block = {"type": "WarmupLR", "params": params}
    for config in (block, {"train_batch_size": "auto", "scheduler": block}):
        scheduler = scheduler_from_config(sgd(5.0, 5.0), wrap(config))
        assert groups_used(scheduler, 4) == [[0, 0, 0.5, 1], [0, 0, 0.05, 0.1]]


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"type": "WarmupCosine"}, "type=WarmupCosine is unknown. Did you mean WarmupCosineLR"),
        ({"type": "WarmupLR", "params": {"warmup_steps": 5}}, "warmup_steps=5 .* mean warmup_num_steps"),
        ({"type": "WarmupLR", "params": {"total_num_steps": 5}}, "total_num_steps=5 is no parameter"),
        ({"type": "WarmupLR", "parms": {}}, "parms="),
        ({"type": "WarmupLR", "params": [1]}, "params="),
        ({"type": "WarmupCosineLR", "params": {}}, "WarmupCosineLR needs total_num_steps"),
        ({"type": "WarmupDecayLR", "params": {"total_num_steps": None}}, "needs total_num_steps"),
        ({"type": "OneCycle"}, "needs cycle_min_lr and cycle_max_lr"),
        (
            {"type": "WarmupDecayLR", "params": {"total_num_steps": "auto", "warmup_max_lr": "auto"}},
            'total_num_steps=auto and warmup_max_lr=auto .* "auto"',
        ),
        ({"train_batch_size": 8}, "no scheduler type"),
        ("ds_config.json", "'ds_config.json' is not a scheduler's config"),
        (None, "None is not a scheduler's config"),
    ],
)
def test_a_bad_config_is_named(config, named, sgd):
    with pytest.raises(ValueError, match=named):
        scheduler_from_config(sgd(), config)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"type": "WarmupCosineLR", "params": {"cos_min_ratio": 0.05}}, "holds no rate"),
        ({"type": "WarmupLR", "params": {}}, "lack warmup_max_lr"),
        ({"type": "OneCycle", "params": {}}, "lack cycle_max_lr"),
        ({"type": "WarmupLR", "params": {"warmup_max_lr": "auto"}}, "warmup_max_lr=auto"),
        ({"type": "Cosine", "params": {}}, "type=Cosine"),
        ({"params": {}}, "type"),
    ],
)
def test_says_why_a_config_has_no_rate(config, reason):
    rate, message = get_lr_from_config(config)
    assert rate is None
    assert reason in message
