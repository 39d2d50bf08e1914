import copy
from pathlib import Path

import pytest
import torch
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.errors import ConfigCompositionException, MissingConfigException
from hydra.utils import instantiate
from pytest import approx

import lrexp

OPTIONS = sorted(path.stem for path in (Path(__file__).parents[2] / "conf/schedule").glob("*.yaml"))


@pytest.fixture
def app(tmp_path, monkeypatch):
    """Composes the config of a project that has only its own folder. What it registers is undone."""
    Plugins.instance()  # Hydra stores its own options once, and they must stay
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", copy.deepcopy(store.repo))

    def config(text, *overrides):
        (tmp_path / "config.yaml").write_text(text)
        with initialize_config_dir(str(tmp_path), version_base="1.3"):
            return compose("config", list(overrides))

    return config


PLAIN = "defaults: [{schedule: cosine}, _self_]"


@pytest.mark.parametrize("group", ["schedule", "lr_scheduler", "model/scheduler"])
def test_any_group_name_and_twice(group, app, sgd, used):
    lrexp.register(group=group)
    lrexp.register(group=group)
    key = group.replace("/", ".")
    overrides = [f"{key}.warmup=30%", f"{key}.start_factor=0", f"{key}.min_lr_ratio=0.1"]
    node = app(f"defaults: [{{{group}: cosine}}, _self_]", *overrides)
    for name in key.split("."):
        node = node[name]
    scheduler = instantiate(node, optimizer=sgd(), total_steps=10)
    assert isinstance(scheduler, lrexp.Cosine)
    assert used(scheduler, 6) == approx([0, 0.3333, 0.6667, 1, 0.9554, 0.8306], abs=1e-4)


@pytest.mark.parametrize("name", sorted(set(OPTIONS) - {"custom"}))
def test_every_option_builds_with_no_key_outside_itself(name, app, sgd, used):
    lrexp.register()
    node = app(PLAIN, f"schedule={name}").schedule
    scheduler = instantiate(node, optimizer=sgd(kind=torch.optim.AdamW), total_steps=80, steps_per_epoch=2)
    rates = used(scheduler, 80)
    assert max(rates) == approx(10 if "rangetest" in name else 1)
    assert rates[0] < max(rates)


def test_custom_wraps_another_scheduler(app, sgd, used):
    lrexp.register()
    wrapped = "+schedule.scheduler={_target_:torch.optim.lr_scheduler.StepLR,step_size:2,gamma:0.5}"
    node = app(PLAIN, "schedule=custom", wrapped).schedule
    assert used(instantiate(node, optimizer=sgd(), total_steps=4), 4) == [1, 1, 0.5, 0.5]


def test_a_project_sets_partial_and_the_length_in_its_own_yaml(app, sgd, used):
    lrexp.register()
    text = PLAIN + "\nsteps: 4\nschedule: {_partial_: true, total_steps: '${steps}', warmup: 0}"
    build = instantiate(app(text, "schedule=linear").schedule)
    assert used(build(optimizer=sgd()), 4) == [1, 0.75, 0.5, 0.25]


def test_a_projects_own_option_builds_on_ours(app, tmp_path, sgd, used):
    lrexp.register()
    (tmp_path / "schedule").mkdir()
    (tmp_path / "schedule/short.yaml").write_text("defaults: [linear, _self_]\nwarmup: 0\ndecay: 2")
    node = app(PLAIN, "schedule=short").schedule
    assert used(instantiate(node, optimizer=sgd(), total_steps=4), 4) == [1, 0.5, 0, 0]


@pytest.mark.parametrize(
    "override", ["schedule.start_factor=low", "schedule.staircase=2ep", "schedule.wramup=1"]
)
def test_overrides_are_typed(override, app):
    lrexp.register()
    with pytest.raises(ConfigCompositionException, match=override.split("=")[0]):
        app(PLAIN, override)


def test_other_groups_and_apps_are_left_alone(app):
    lrexp.register(group="registered")
    with pytest.raises(MissingConfigException, match="unregistered/cosine"):
        app("defaults: [{unregistered: cosine}, _self_]")
    assert app("lr: 0.1") == {"lr": 0.1}


def test_importing_registers_nothing_and_registering_loads_no_torch(python):
    code = """
import sys
from hydra.core.config_store import ConfigStore
before = ConfigStore.instance().list("")
import lrexp
register = lrexp.register
print(ConfigStore.instance().list("") == before)
register()
print("cosine.yaml" in ConfigStore.instance().list("schedule"), "torch" in sys.modules)
"""
    out, err = python("-c", code).communicate()
    assert out.split() == ["True", "True", "False"], err


@pytest.mark.slow
def test_a_module_that_registers_can_be_used_in_a_sweep_of_ours(spawn, own):
    code = "import lrexp\nfrom torch.optim import SGD\nlrexp.register()"
    flag = own(code, optimizer_mine="_target_: mine.SGD")
    sweep = spawn(flag, "-m", "optimizer=mine", "schedule=cosine,linear", "steps=20", "baselines=[]")
    assert [row["status"] for row in sweep.rows("summary.csv")] == ["done", "done"]
    assert "deprecated" not in sweep.err


@pytest.mark.parametrize("group", ["", "/schedule", "model/", None])
def test_refuses_what_is_no_group(group):
    with pytest.raises(ValueError, match="is not a config group"):
        lrexp.register(group=group)
