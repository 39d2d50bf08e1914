"""`lrexp.sweep` and `lrexp.translate`, and the example notebook."""

import csv
import json
import math
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import hydra
import pytest
import torch
from pytest import approx
from torch.utils.data import TensorDataset

import lrexp
from lrexp.errors import InputError

ROOT = Path(__file__).parents[1]
SMALL = ["steps=20", "batch_size=8", "device=cpu", "baselines=[]"]


def build(width=8):
    points = torch.randn(64, 4, generator=torch.Generator().manual_seed(0))
    data = TensorDataset(points, points[:, :3].argmax(1))
    model = torch.nn.Sequential(torch.nn.Linear(4, width), torch.nn.Tanh(), torch.nn.Linear(width, 3))
    return lrexp.Task(model, data, data, torch.nn.functional.cross_entropy)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("task", [lambda: build(), partial(build, width=4)], ids=["lambda", "partial"])
def test_a_sweep_returns_what_its_files_hold_and_leaves_the_process_as_it_was(task, no_plots):
    before = list(sys.argv), os.environ.get("HYDRA_FULL_ERROR")
    result = lrexp.sweep(task, "lr=1e-5,0.1", *SMALL)
    assert result.best == json.loads((result.folder / "verdict.json").read_text())["best"] == {"lr": 0.1}
    summary = list(csv.DictReader((result.folder / "summary.csv").read_text().splitlines()))
    assert [row["val_loss"] for row in result.rows] == [float(row["val_loss"]) for row in summary]
    assert [row["lr"] for row in result.rows] == [1e-5, 0.1]
    assert repr(result) == "<Sweep of 2 jobs: best lr=0.1>"
    assert "<svg" in result._repr_html_()
    assert (list(sys.argv), os.environ.get("HYDRA_FULL_ERROR")) == before


@pytest.mark.slow
def test_a_search_runs_inside_the_users_own_hydra_and_resumes(tmp_path, no_plots):
    (tmp_path / "app.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        first = lrexp.sweep(build, "lr=auto", "trials=4", *SMALL)
        assert hydra.compose("app").answer == 42
    longer = lrexp.sweep(build, f"resume={first.folder}", "trials=6")
    assert len(first.rows) == 4 < len(longer.rows)
    assert [row["seconds"] for row in longer.rows[:4]] == [row["seconds"] for row in first.rows]


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("task", "overrides", "message"),
    [
        (build, ["schedule=cosin"], "cosine"),
        (build, ["schedule.warmup=500", *SMALL], "longer than the run"),
        (build, [["lr=auto"]], "a string of its own"),
        (lambda: 3, SMALL, "returns a int"),
        ("python train.py", [], "a command as a list"),
    ],
)
def test_bad_input_to_a_sweep_raises(task, overrides, message, no_plots):
    with pytest.raises(InputError, match=message):
        lrexp.sweep(task, *overrides)


@pytest.mark.parametrize("from_file", [True, False])
def test_a_translation_has_its_config_and_its_proof(from_file, tmp_path):
    def rate(step):
        return 3e-4 * (step / 10 if step < 10 else (1 + math.cos(math.pi * (step - 10) / 90)) / 2)

    trace = lrexp.record(rate, 100)
    trace.save(tmp_path / "rates.csv")
    result = lrexp.translate(tmp_path / "rates.csv" if from_file else trace, "transformers")
    assert (result.config["lr_scheduler_type"], result.config["warmup_steps"]) == ("cosine", 10)
    assert result.config["learning_rate"] == approx(3e-4)
    assert result.comparison.match


@pytest.mark.slow
def test_the_example_notebook_runs_and_shows_its_results(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(shutil.copy(ROOT / "examples/lrexp.ipynb", tmp_path), as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path))
    shown = [output.data for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output]
    assert len(shown) == 6
    assert all(data.keys() & {"text/html", "image/png"} and len(data["text/plain"]) < 300 for data in shown)
    pages = " ".join(data.get("text/html", "") for data in shown)
    assert all(words in pages for words in ("rebound", "lr_scheduler_type", "Best: "))


def test_translate_names_a_source_that_is_no_path_and_no_trace():
    with pytest.raises(InputError, match="got a list"):
        lrexp.translate([0.1, 0.2], "torch")
