"""Configs that name torch's own schedulers, and Hydra's defaults lists."""

import json
import math
import sys

import pytest
from pytest import approx
from torch.optim import lr_scheduler

from lrexp.errors import InputError
from lrexp.readers.sources import load, read
from lrexp.readers.torch_schedulers import CLASSES

T = "torch.optim.lr_scheduler"
STEP = f"scheduler: {{_target_: {T}.StepLR, step_size: 2, gamma: 0.5}}\noptimizer: {{lr: 1}}\n"
HALVED = [1, 1, 0.5, 0.5, 0.25, 0.25]
NESTED = [0.5, 0.75, 1, (1 + math.cos(math.pi / 3)) / 2, (1 + math.cos(2 * math.pi / 3)) / 2]


def test_every_class_is_listed():
    assert set(CLASSES) == set(lr_scheduler.__all__) - {"LRScheduler"}


@pytest.mark.parametrize(
    ("text", "unit", "rates"),
    [
        (STEP + "epochs: 6", "epoch", HALVED),
        (STEP + "trainer: {max_steps: 6}", "step", HALVED),
        (STEP + "epochs: 3\nsteps_per_epoch: 2", "step", [1, 1, 1, 1, 0.5, 0.5]),
        (STEP + "epochs: 3\nsteps_per_epoch: 2\nscheduler_interval: step", "step", HALVED),
        (
            f"""
            warm: 2
            trainer: {{max_epochs: 5}}
            model:
              optimizer: {{_target_: torch.optim.AdamW, lr: 1e0}}
              scheduler:
                _target_: {T}.SequentialLR
                _partial_: true
                milestones: ['${{warm}}']
                schedulers:
                  - {{_target_: {T}.LinearLR, start_factor: 0.5, total_iters: '${{warm}}', verbose: false}}
                  - {{_target_: {T}.CosineAnnealingLR, T_max: 3}}
            """,
            "epoch",
            NESTED,
        ),
        (
            f"""
            trainer: {{max_epochs: 3, max_steps: -1}}
            optimizer: {{class_path: SGD, init_args: {{lr: 1}}}}
            lr_scheduler:
              class_path: {T}.ChainedScheduler
              init_args:
                schedulers:
                  - {{class_path: ConstantLR, init_args: {{factor: 0.1, total_iters: 1}}}}
                  - {{class_path: {T}.ExponentialLR, init_args: {{gamma: 0.5}}}}
            """,
            "epoch",
            [0.1, 0.5, 0.25],
        ),
        (
            f"steps: 4\nscheduler: {{_target_: {T}.OneCycleLR, max_lr: 2, pct_start: 0.5, div_factor: 2, "
            "final_div_factor: 2, anneal_strategy: linear, total_steps: '???'}",
            "step",
            [1, 2, 1.25, 0.5],
        ),
    ],
)
def test_the_real_class_gives_the_rates(text, unit, rates, saved):
    log = load(saved(text))
    assert (log.source, log.unit) == ("hydra-config", unit)
    assert log.trace.rates[0] == approx(rates)


def test_deepspeed_steps_a_class_of_torchs_after_each_update(saved):
    scheduler = {"type": "StepLR", "params": {"step_size": 2, "gamma": 0.5}}
    path = saved(json.dumps({"optimizer": {"params": {"lr": 1}}, "scheduler": scheduler}))
    assert read(path, steps=6).rates.tolist() == [HALVED]
    assert read(path, steps=2, settings={"step_size": 1, "lr": 4}).rates.tolist() == [[4, 2]]


def test_set_reaches_the_scheduler_and_its_interval(saved):
    path = saved(STEP + "epochs: 6\nmax_steps: 12")
    with pytest.raises(InputError, match="--set interval=step or --set interval=epoch"):
        read(path)
    assert read(path, steps=3, settings={"interval": "step", "step_size": 1}).rates.tolist() == [
        [1, 0.5, 0.25]
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (STEP.replace("StepLR", "ReduceLROnPlateau") + "epochs: 6", "follows a metric"),
        (STEP.replace("StepLR", "LambdaLR") + "epochs: 6", "takes a function"),
        (STEP.replace("StepLR", "partial") + "epochs: 6", "has no partial"),
        (STEP.replace("step_size: 2, ", "") + "epochs: 6", "missing.*step_size.*--set KEY=VALUE"),
        (STEP.replace("2,", "'${eval:1+1}',") + "epochs: 6", "Add --set scheduler.step_size=VALUE"),
        (STEP.replace("2,", "5000,") + "epochs: 6", "after each update or each epoch"),
        (STEP + "epochs: 6\nswa: {_target_: lightning.StochasticWeightAveraging}", "replaces the scheduler"),
        (
            "trainer: {max_steps: 9}\nlr_scheduler: {class_path: CosineAnnealingLR, init_args: {T_max: 9}}",
            "LightningCLI's own is each epoch",
        ),
        (STEP + "epochs: 6\nwarmup_epochs: 1", "warmup_epochs=1 is applied by the program's own code"),
        (f"_target_: my.WarmupScheduler\n{STEP}", "inside my.WarmupScheduler"),
        (
            f"epochs: 2\nlr: 1\ns: {{_target_: {T}.SequentialLR, schedulers: [{{_target_: this.s}}]}}",
            "this.s is not one of torch's",
        ),
        (
            "epochs: 9\ninterval: epoch\n"
            "lr_scheduler: {class_path: OneCycleLR, init_args: {max_lr: 1, total_steps: 4}}",
            "fails at step 5.*Tried to step",
        ),
    ],
)
def test_what_is_not_traced_says_why(text, cause, saved):
    with pytest.raises(InputError, match=cause):
        read(saved(text))
    assert "this" not in sys.modules


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The configs of an app, which name a package that leaves a file behind if it is imported."""
    files = {
        "conf/train.yaml": """
            defaults:
              - _self_
              - model: net
              - logger: null
              - experiment: null
              - hydra: default
              - override hydra/launcher: not_installed
              - optional local: default
            epochs: 6
            out: ${hydra:runtime.output_dir}
            hydra: {searchpath: [pkg://theirs]}
        """,
        "conf/model/net.yaml": "defaults: [scheduler: step, /optimizer@optimizer: sgd]\n_target_: theirs.Net",
        "conf/model/scheduler/step.yaml": f"_target_: {T}.StepLR\nstep_size: 2\ngamma: 0.5",
        "conf/model/scheduler/cosine.yaml": f"_target_: {T}.CosineAnnealingLR\nT_max: ${{epochs}}",
        "conf/optimizer/sgd.yaml": "_target_: torch.optim.SGD\nlr: 1",
        "conf/experiment/short.yaml": "# @package _global_\n"
        "defaults: [override /model/scheduler: cosine]\nepochs: 2",
        "theirs/__init__.py": f"open({str(tmp_path / 'imported')!r}, 'w')",
        "hydra_plugins/theirs_plugin.py": "import theirs",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    yield tmp_path / "conf"
    assert not (tmp_path / "imported").exists()


def test_hydra_composes_the_defaults_and_imports_nothing(project, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/theirs").symlink_to(tmp_path / "theirs")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")
    assert read(project / "train.yaml").rates.tolist() == [HALVED]


@pytest.mark.slow
def test_set_chooses_an_option(project):
    chosen = {"experiment": "short", "model.optimizer.lr": 4}
    assert read(project / "train.yaml", settings=chosen).rates[0] == approx([4, 2])
    with pytest.raises(InputError, match=r"primary config.*--set GROUP=OPTION"):
        read(project / "experiment/short.yaml")


@pytest.mark.slow
def test_defaults_are_composed_for_a_baseline_while_our_own_app_runs(project, run, no_plots):
    (project / "schedule").mkdir()
    # A group and an option of the same names as ours
    (project / "schedule/cosine.yaml").write_text(f"_target_: {T}.StepLR\nstep_size: 2\ngamma: 0.5")
    (project / "other.yaml").write_text("defaults: [schedule: cosine, _self_]\nlr: 1\nsteps: 6")
    own = ["schedule=step", "schedule.warmup=0", "schedule.every=2", "schedule.gamma=0.5", "lr=1", "steps=6"]
    result = run("dry_run=true", *own, f"baselines=[{project / 'other.yaml'},cosine]")
    assert "other.yaml: matches" in result.out and "cosine: differs" in result.out


@pytest.mark.slow
def test_another_systems_keys_are_composed_too(saved):
    saved("lr_scheduler_type: constant\nmax_steps: 2", "base.yaml")
    path = saved("defaults: [base, _self_]\nlearning_rate: 1\nnum_train_epochs: 3", "main.yaml")
    assert read(path).rates.tolist() == [[1, 1]]
