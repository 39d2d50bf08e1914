import shutil
import sqlite3

import pytest
from pytest import approx

pytestmark = pytest.mark.slow


def test_a_continued_study_ranks_all_its_trials(run, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    sweeper = {"storage": "sqlite:///s.db", "study_name": "s", "n_trials": 2, "n_jobs": 2}
    words = [
        "-m",
        "steps=10",
        "metric=val_accuracy",
        "lr=tag(log,interval(3e-3,1e-1))",
        "hydra/sweeper=optuna",
    ]
    words += [f"hydra.sweeper.{key}={value}" for key, value in sweeper.items()]
    first = run(*words)
    shutil.rmtree(first.path / "1")
    second = run(*words)
    assert (second.path / "trial-0/trace.csv").read_text() == (first.path / "0/trace.csv").read_text()
    run(*words, f"hydra.sweep.dir={second.path}")

    with sqlite3.connect(tmp_path / "s.db") as study:
        scores = sorted(-value for (value,) in study.execute("select value from trial_values"))
    assert len(scores) == 6
    assert sorted(float(row["val_accuracy"]) for row in second.rows("summary.csv")) == approx(scores)
    assert "Best: lr=" in second.page
