import json
from inspect import Parameter
from pathlib import Path

import pytest
import yaml
from pytest import approx

from lrexp.analysis.check import check
from lrexp.compat.deepspeed._schedulers import parameters
from lrexp.errors import InputError
from lrexp.readers.configs import AUTO, Supplied
from lrexp.readers.configs.deepspeed import DEFAULTS, MOMENTUM
from lrexp.readers.sources import load, read

REFERENCE = Path(__file__).parents[1] / "reference"
LEFT_TO_THE_TRAINER = {
    "optimizer": {"type": "AdamW", "params": {"lr": "auto"}},
    "scheduler": {
        "type": "WarmupDecayLR",
        "params": dict.fromkeys(
            ("warmup_min_lr", "warmup_max_lr", "warmup_num_steps", "total_num_steps"), "auto"
        ),
    },
}


def cases(name):
    return json.loads((REFERENCE / f"{name}.json").read_text())["cases"]


def block(kind, **params):
    return json.dumps({"type": kind, "params": params})


@pytest.mark.parametrize("case", cases("deepspeed"))
def test_deepspeeds_recorded_curves(case, saved):
    optimizer = {"type": "Adam", "params": {"lr": case["optimizer_lrs"]}}
    config = {"optimizer": optimizer, "scheduler": {"type": case["type"], "params": case["params"]}}
    trace = read(saved(json.dumps(config)), steps=len(case["lr"][0]))
    assert 1 <= len(trace.rates) <= len(case["lr"])
    for rates, recorded in zip(trace.rates, case["lr"], strict=False):
        assert rates == approx(recorded, abs=1e-12 * max(recorded))


@pytest.mark.parametrize("kind", DEFAULTS)
def test_the_defaults_are_those_of_the_drop_ins(kind):
    theirs = {key: AUTO if x.default is Parameter.empty else x.default for key, x in parameters(kind).items()}
    assert DEFAULTS[kind] == {key: theirs[key] for key in theirs.keys() - {*MOMENTUM, "last_batch_iteration"}}


@pytest.mark.parametrize("case", cases("maxtext"))
def test_maxtexts_recorded_curves(case, saved):
    trace = read(saved(yaml.safe_dump(case["params"])), settings={"revision": case["revision"]})
    assert trace.whole
    assert trace.rates[0] == approx(case["lr"][0], abs=1e-12 * case["params"]["learning_rate"])


def test_what_is_left_open_is_named_with_its_option(saved):
    wanted = "Add --steps N --set warmup_max_lr=VALUE --set warmup_num_steps=VALUE"
    with pytest.raises(InputError, match=wanted):
        read(saved(json.dumps(LEFT_TO_THE_TRAINER)))


@pytest.mark.parametrize(
    "keys",
    [
        {"steps": 6, "settings": {"warmup_max_lr": "1", "warmup_num_steps": "2"}},
        {"steps": 6, "settings": {"optimizer.params.lr": "1e0", "scheduler.params.warmup_num_steps": 2}},
        {"run_steps": 6, "run_lr": 1.0, "settings": {"warmup_num_steps": 2}},
    ],
)
def test_what_is_left_open_can_be_supplied(keys, saved):
    assert read(saved(json.dumps(LEFT_TO_THE_TRAINER)), **keys).rates.tolist() == [[0, 0, 1, 1, 0.75, 0.5]]


def test_a_configs_own_length_wins_over_the_runs_and_steps_over_both(saved):
    path = saved(block("WarmupDecayLR", total_num_steps=50, warmup_num_steps=5))
    assert (read(path, run_steps=80).length, read(path, steps=80, run_steps=70).length) == (50, 80)


def test_comments_and_trailing_commas(saved):
    text = '// mine\n{"type": "WarmupLR", /* the default */ "params": {"warmup_max_lr": 1, // "peak"\n},}'
    assert read(saved(text), steps=2000).rates[0, -1] == 1


def test_a_range_test_is_not_stuck_in_warmup(saved):
    assert check(load(saved(block("LRRangeTest")), supplied=Supplied(steps=100))).clean


def test_maxtext_inherits_from_its_base(saved):
    saved("steps: 1_000\nlearning_rate: 3.e-5\nlearning_rate_final_fraction: 0.1\n", "base.yml")
    trace = read(
        saved('base_config: "base.yml"\nlearning_rate: 1e-3\ncosine_learning_rate_final_fraction: 0.5\n')
    )
    assert (trace.length, trace.rates[0, 100], trace.rates[0, -1]) == (1000, 1e-3, approx(5e-4))


def test_a_tag_in_a_config_runs_nothing(saved, tmp_path):
    text = f"steps: 10\nwarmup_steps_fraction: 0.2\nx: !!python/object/apply:os.mkdir ['{tmp_path}/ran']\n"
    assert read(saved(text)).length == 10
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "keys", "cause"),
    [
        ('{"train_batch_size": 8}', {}, "without a DeepSpeed scheduler block"),
        (block("WarmupCosine"), {}, "Did you mean WarmupCosineLR"),
        (block("CosineAnnealing"), {}, "Did you mean CosineAnnealingLR"),
        (block("WarmupLR", warmup_steps=5), {}, "warmup_steps=5 is no parameter of WarmupLR"),
        (block("WarmupLR", warmup_max_lr=1), {}, "Give that of the run with --steps N"),
        (block("WarmupLR", warmup_max_lr="n/a"), {"steps": 5}, "warmup_max_lr=n/a is not a finite number"),
        (
            block("WarmupLR", warmup_max_lr=[1, 2], warmup_min_lr=[0]),
            {},
            "one value for each parameter group",
        ),
        (block("WarmupLR"), {"settings": {"warmup_num_step": 1}}, "Did you mean warmup_num_steps"),
        (block("WarmupDecayLR"), {"steps": 5, "settings": {"lr": 1}}, "lr=1 has no effect"),
        (block("WarmupDecayLR", total_num_steps=1e13), {}, "past the limit of 1,000,000,000,000"),
        ("warmup_steps_fraction: 0.1\n", {}, "--steps N"),
        ("steps: 10\nwarmup_steps_fraction: 2\n", {}, "warmup_steps_fraction=2 is out of range"),
        ("base_config: base.yml\nsteps: 9\nwarmup_steps: 2", {}, "warmup_steps=2 may change the rates"),
        ("base_config: base.yml\nnum_batches: 9", {}, "RL trainer"),
        ("base_config: log\n", {}, "nested deeper than the limit of 10"),
    ],
)
def test_a_bad_config_names_its_key(text, keys, cause, saved):
    with pytest.raises(InputError, match=f"Cannot read .*{cause}"):
        read(saved(text), **keys)
