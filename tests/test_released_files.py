"""Runs, sweeps and names that earlier releases stored. The `make.py` beside the fixtures says how."""

import csv
import json
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest
from hydra.experimental.callback import Callback
from hydra.utils import instantiate
from omegaconf import OmegaConf
from pytest import approx

import lrexp
from lrexp.__main__ import main

FOLDER = Path(__file__).parent / "fixtures/format-1/runs"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the stored folders, as the working directory."""
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def assert_as_released(run, expected):
    assert run.column("lr") == approx(expected["lr"], rel=1e-12)
    assert run.column("loss") == approx(expected["loss"], abs=1e-5)


@pytest.mark.parametrize("name", ["wsd", "wsd longer", "stable"])
def test_a_stopped_run_resumes(name, stored, run, no_plots):
    [expected] = EXPECTED[name]["runs"]
    resumed = run(*EXPECTED[name]["words"])
    assert_as_released(resumed, expected)
    assert resumed.json()["status"] == "done"
    assert resumed.err == ""


@pytest.mark.parametrize(("name", "steps_done"), [("stopped", 4), ("finished", 8)])
def test_a_sweep_resumes(name, steps_done, stored, run, no_plots):
    for job in (0, 1):
        trace = stored / name / str(job) / "trace.csv"
        assert len(rows(trace)) == steps_done
    resumed = run("-m", f"resume={name}")
    for job in (0, 1):
        assert_as_released(resumed.job(job), EXPECTED["stopped"]["runs"][job])
    assert "anew" not in resumed.out + resumed.err
    assert resumed.json("verdict.json")["best"] == {"schedule": "cosine"}


def test_a_finished_sweep_is_not_trained_again(stored, run, no_plots):
    resumed = run("-m", "resume=finished")
    for job in (0, 1):  # `seconds` tells one training from another
        assert resumed.job(job).json() == json.loads((FOLDER / f"finished/{job}/result.json").read_text())


@pytest.mark.parametrize("name", ["stopped", "finished"])
def test_a_sweep_gets_the_same_summary_and_verdict(name, stored):
    for file in ("summary.csv", "verdict.json"):
        (stored / name / file).unlink()
    assert main(["report", name]) == 0
    added = {"shared_steps": "0"}
    assert rows(stored / name / "summary.csv") == [row | added for row in rows(FOLDER / name / "summary.csv")]
    new, old = (json.loads((root / name / "verdict.json").read_text()) for root in (stored, FOLDER))
    # Later releases add keys and warnings.
    assert (new["metric"], new["best"], new["tied"]) == (old["metric"], old["best"], old["tied"])
    assert "onecycle" in (stored / name / "report.html").read_text(encoding="utf-8")


def test_a_run_gets_a_page_with_its_baseline(stored):
    assert main(["report", "wsd"]) == 0
    assert "maxtext_wsd" in (stored / "wsd/report.html").read_text(encoding="utf-8")


def test_a_run_is_read_as_a_trace():
    assert lrexp.read(FOLDER / "wsd").rates[0] == approx([0.01, 0.055, 0.1, 0.1, 0.1, 0.075])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("lrexp.app.custom.build", "lrexp.config.custom.build"),
        ("lrexp.app.start.Start", "lrexp.launch.callback.ClaimFolder"),
        ("lrexp.traces.causes.Cause", "lrexp.analysis.causes.Cause"),
        ("lrexp.traces.compare.Comparison", "lrexp.analysis.compare.Comparison"),
        ("lrexp.traces.trace.Trace", "lrexp.Trace"),
        ("lrexp.training.digits.accuracy", "lrexp.tasks.digits.accuracy"),
        ("lrexp.training.digits.digits", "lrexp.tasks.digits.digits"),
        ("lrexp.training.task.Task", "lrexp.Task"),
        ("lrexp.training.text.text", "lrexp.tasks.text.text"),
    ],
)
def test_an_old_name_imports(old, new):
    def find(path):
        module, _, name = path.rpartition(".")
        return getattr(import_module(module), name)

    assert find(old) is find(new)


def test_the_targets_of_a_stored_config_instantiate():
    config = OmegaConf.load(FOLDER / "wsd/.hydra/config.yaml")
    assert config.task._target_ == "lrexp.training.digits.digits"
    task = instantiate(config.task)
    optimizer = instantiate(config.optimizer, task.model.parameters(), lr=config.lr)
    scheduler = instantiate(config.schedule, optimizer, total_steps=8)
    assert lrexp.record(scheduler, 8).rates[0] == approx(EXPECTED["wsd"]["runs"][0]["lr"])


def test_the_old_target_of_the_text_task_instantiates():
    assert isinstance(instantiate({"_target_": "lrexp.training.text.text", "width": 8}), lrexp.Task)


def test_the_old_target_of_the_callback_instantiates():
    assert isinstance(instantiate({"_target_": "lrexp.app.start.Start"}), Callback)


def test_the_old_target_of_a_custom_schedule_instantiates(sgd, used):
    wrapped = {"_target_": "torch.optim.lr_scheduler.ExponentialLR", "gamma": 0.5}
    config = {"_target_": "lrexp.app.custom.build", "_recursive_": False, "scheduler": wrapped}
    assert used(instantiate(config, sgd(), 4, 2, step_every="epoch"), 4) == [1, 1, 0.5, 0.5]


FOLDER_2 = Path(__file__).parent / "fixtures/format-2/runs"
EXPECTED_2 = json.loads((FOLDER_2 / "expected.json").read_text())
NEEDS_A_TRAINER = ("hf", "trainer", "lightning", "weighted")


@pytest.fixture
def stored_2(tmp_path, monkeypatch):
    """A copy of what commit 578a786 stored, with the user's own code, as the working directory."""
    shutil.copytree(FOLDER_2, tmp_path, dirs_exist_ok=True)
    for path in [*tmp_path.rglob("*.json"), *tmp_path.rglob("*.yaml")]:
        path.write_text(path.read_text().replace("/home/user/outputs", tmp_path.as_posix()))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("stored_tasks", None)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in NEEDS_A_TRAINER)) for name in EXPECTED_2],
)
def test_what_578a786_stopped_resumes_as_it_did_there(name, stored_2, run, no_plots):
    expected = EXPECTED_2[name]
    resumed = run(*expected["words"], "--config-dir=conf")  # A checkpoint holds its old place.
    jobs = [resumed.job(job) for job in range(len(expected["runs"]))] if "best" in expected else [resumed]
    for job, wanted in zip(jobs, expected["runs"], strict=True):
        assert_as_released(job, wanted)
        assert job.json()["val_loss"] == approx(wanted["val_loss"], abs=1e-5)
    assert "anew" not in resumed.out + resumed.err
    if "best" in expected:
        assert resumed.json("verdict.json")["best"] == expected["best"]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(EXPECTED_2.keys() - {"stable"}))
def test_what_578a786_stored_gets_a_page(name, stored_2):
    assert main(["report", name]) == 0
    schedule = {"digits": "wsd", "custom": "custom", "stopped": "wsd"}.get(name, "cosine")
    assert schedule in (stored_2 / name / "report.html").read_text(encoding="utf-8")
