"""What must work on every Python and Hydra. `.ci/run` runs this file on 3.10 and 3.14, and on Hydra 1.4."""

import argparse
import os
import re
import sys
from pathlib import Path

import hydra
import numpy as np
import pytest

from lrexp.__main__ import main
from lrexp.config.hydra_internals import patch_parser
from lrexp.execution.stacked.products import numpy_suits_processor

ROOT = Path(__file__).parents[1]
OWN_APP = """
import hydra, lrexp
lrexp.register()
version = {"version_base": "1.3"} if hydra.__version__ < "1.4" else {}
hydra.main(**version)(lambda cfg: print(cfg.schedule._target_))()
"""


def test_hydra_is_the_version_that_was_asked_for():
    assert hydra.__version__.startswith(os.environ.get("LREXP_HYDRA", ("1.3.", "1.4.")))


@pytest.mark.slow
def test_the_main_job_trains_and_its_rates_are_clean(spawn):
    job = spawn("schedule=cosine")
    assert job.json()["val_accuracy"] >= 0.95
    assert "planner_legacy" in job.page
    assert main(["check", str(job.path / "trace.csv")]) == 0


@pytest.mark.slow
def test_a_stacked_sweep_names_the_best(spawn, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")  # so that stacks run side by side where they can
    sweep = spawn("-m", "lr=1e-5,1e-2", "seed=0,1,2,3", "steps=100")
    assert "Stacked:" in sweep.err
    assert "Not stacked" not in sweep.err
    assert float(sweep.json("verdict.json")["best"]["lr"]) == 0.01
    assert sweep.page


@pytest.mark.slow
def test_a_search_of_an_own_task_is_resumed_and_hydra_warns_of_nothing(spawn, mine):
    words = ("-m", *mine(), "steps=12", "schedule=cosine,constant", "lr=auto", "trials=4")
    stopped = spawn(*words, "stop_after=6")
    resumed = spawn(f"resume={stopped.path}")
    assert len(resumed.rows("summary.csv")) == 8
    assert resumed.json("verdict.json")["best"]["lr"] > 0
    assert "Warning" not in stopped.err + resumed.err


def test_an_experiment_is_a_sweep_whose_folders_are_named_by_their_overrides(run, own, no_plots):
    study = "# @package _global_\nhydra: {mode: MULTIRUN, sweeper: {params: {lr: '0.1,0.2'}}}"
    name = "${hydra.job.override_dirname}" if hydra.__version__ < "1.4" else "${hydra_override_dirname:}"
    sweep = run(own(experiment_e=study), "experiment=e", "steps=2", f"hydra.sweep.subdir='{name}'")
    for peak in (0.1, 0.2):
        assert max(sweep.job(f"device=cpu,experiment=e,lr={peak},steps=2").column("lr")) == peak


def test_a_resumed_run_equals_a_whole_one(run, no_plots):
    whole, half = run("steps=40"), run("steps=40", "stop_after=20")
    assert half.json()["steps"] == 20
    resumed = run(f"resume={half.path}", "stop_after=null")
    assert resumed.column("lr") == whole.column("lr")
    assert resumed.json()["val_loss"] == whole.json()["val_loss"]


@pytest.mark.parametrize(
    ("flag", "shown"),
    [("--help", "schedule: "), ("--hydra-help", "Uninstall shell completion"), ("--cfg=job", "steps:")],
)
def test_hydras_flags(python, flag, shown):
    out, err = python("-m", "lrexp.run", flag).communicate()
    assert shown in out, err


def test_an_app_that_registers_the_schedules_starts(python, tmp_path):
    (tmp_path / "app.py").write_text(OWN_APP)
    out, err = python("app.py", "+schedule=wsd").communicate()
    assert "WSD" in out, err


@pytest.mark.skipif(sys.version_info < (3, 14), reason="older versions do not check a help")
def test_only_hydras_parser_is_mended():
    patch_parser()
    with pytest.raises(ValueError, match="badly formed"):
        argparse.ArgumentParser().add_argument("--share", help="50%")


def test_a_numpy_that_does_not_describe_its_build_is_left_out(monkeypatch):
    monkeypatch.setattr(np, "show_config", lambda: None)
    assert not numpy_suits_processor.__wrapped__()


def test_constraints_are_ceilings():
    """An exact pin would stop a machine that has no wheel for it."""
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert any(line.startswith("torch<=") for line in lines)
    assert [line for line in lines if not re.fullmatch(r"#.*|[\w-]+<=[\w.]+", line)] == []
