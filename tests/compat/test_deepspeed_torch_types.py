"""A DeepSpeed config whose `type` is a scheduler of torch's."""

import json
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
from omegaconf import OmegaConf
from pytest import approx
from torch.optim import lr_scheduler

import lrexp
from lrexp.compat.deepspeed import get_lr_from_config, scheduler_from_config
from lrexp.errors import InputError
from tests.gloo import END_RANK

COSINE = {"type": "CosineAnnealingLR", "params": {"T_max": 4}}
COSINE_RATES = approx([1, 0.8535533905932737, 0.5, 0.14644660940672627])
PARAMS = {
    "ConstantLR": {},
    "CosineAnnealingLR": {"T_max": 8, "eta_min": 0.1},
    "CosineAnnealingWarmRestarts": {"T_0": 3, "T_mult": 2},
    "CyclicLR": {"base_lr": 0.1, "max_lr": [1.0, 0.5], "step_size_up": 2, "mode": "triangular2"},
    "ExponentialLR": {"gamma": 0.9},
    "LinearLR": {"start_factor": 0.5},
    "MultiStepLR": {"milestones": [2, 5]},
    "OneCycleLR": {"max_lr": [1.0, 0.5], "total_steps": 10},
    "PolynomialLR": {"power": 2},
    "StepLR": {"step_size": 3},
}
ENGINE = """
import json, sys
from functools import partial
import deepspeed, torch
from lrexp.compat.deepspeed import scheduler_from_config

optimizer = {"type": "AdamW", "params": {"lr": 1.0, "torch_adam": True}}
config = {"train_batch_size": 1, "optimizer": optimizer, "scheduler": json.loads(sys.argv[1])}
rates = []
for scheduler in (None, partial(scheduler_from_config, config=config)):
    model = torch.nn.Linear(1, 1)
    engine, *_ = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config=config, lr_scheduler=scheduler
    )
    for _ in range(4):
        rates += engine.get_lr()
        engine.backward(engine(torch.ones(1)).sum())
        engine.step()
torch.distributed.destroy_process_group()
print("rates:", json.dumps(rates))
"""


@pytest.mark.parametrize("wrap", [dict, OmegaConf.create])
@pytest.mark.parametrize("name", PARAMS)
def test_builds_torchs_class(name, wrap, sgd, groups_used):
    config = wrap({"scheduler": {"type": name, "params": PARAMS[name]}})
    scheduler = scheduler_from_config(sgd(1.0, 0.5), config)
    theirs = getattr(lr_scheduler, name)(sgd(1.0, 0.5), **PARAMS[name])
    assert type(scheduler) is type(theirs)
    assert groups_used(scheduler, 9) == groups_used(theirs, 9)


@pytest.mark.skipif(find_spec("deepspeed") is None, reason="needs deepspeed")
@pytest.mark.slow
def test_an_engine_uses_the_same_rates_with_and_without_the_drop_in(python, monkeypatch):
    # What a launcher sets for a single process. Port 0 is any free one.
    launch = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}
    for name, value in {**launch, "DS_ACCELERATOR": "cpu"}.items():
        monkeypatch.setenv(name, str(value))
    out, err = python("-c", ENGINE + END_RANK, json.dumps(COSINE)).communicate()
    assert "rates:" in out, err
    rates = json.loads(out.partition("rates:")[2].splitlines()[0])
    assert rates[:4] == rates[4:] == COSINE_RATES


def test_takes_a_function_from_a_config_written_in_python(sgd, used):
    config = {"type": "LambdaLR", "params": {"lr_lambda": lambda step: 1 / (step + 1)}}
    assert used(scheduler_from_config(sgd(), config), 2) == [1, 0.5]


def test_takes_a_number_that_yaml_left_as_text(sgd, used):
    config = {"type": "ExponentialLR", "params": {"gamma": "5e-1"}}
    assert used(scheduler_from_config(sgd(), config), 3) == [1, 0.5, 0.25]


def test_takes_the_optimizer_out_of_deepspeeds_wrappers(sgd):
    wrapper = SimpleNamespace(optimizer=sgd())
    assert scheduler_from_config(wrapper, {"type": "ReduceLROnPlateau"}).optimizer is wrapper.optimizer


def test_can_be_recorded_for_check(sgd, tmp_path):
    lrexp.record(scheduler_from_config(sgd(), COSINE), 4).save(tmp_path / "rates.csv")
    assert lrexp.read(tmp_path / "rates.csv").rates[0] == COSINE_RATES


def test_no_rate_is_read_from_its_config():
    rate, message = get_lr_from_config(COSINE)
    assert rate is None
    assert "CosineAnnealingLR is torch's" in message


@pytest.mark.parametrize(
    ("name", "params", "named"),
    [
        ("CosineAnnealing", {}, "Did you mean CosineAnnealingLR"),
        ("Optimizer", {}, "type=Optimizer is unknown"),
        ("LRScheduler", {}, "type=LRScheduler is unknown"),
        ("CosineAnnealingLR", {}, r"needs T_max. Add to the scheduler's params\.$"),
        ("CosineAnnealingLR", {"T_max": "auto"}, "T_max=auto"),
        ("StepLR", {"step_size": 2, "gama": 0.5}, "gama=0.5 is no parameter of StepLR. Did you mean gamma"),
        ("LinearLR", {"start_factor": 2}, "torch cannot build LinearLR .*start_factor"),
        ("LambdaLR", {"lr_lambda": "decay"}, "torch cannot build LambdaLR .*lr_lambda"),
    ],
)
def test_a_bad_config_is_named(name, params, named, sgd):
    with pytest.raises(InputError, match=named):
        scheduler_from_config(sgd(), {"type": name, "params": params})
