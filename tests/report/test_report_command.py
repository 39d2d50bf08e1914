import csv
import json
import shutil
from pathlib import Path

import pytest

from lrexp.__main__ import main


def test_a_sweeps_files_are_rebuilt_after_it_was_moved(run, mine, tmp_path):
    sweep = run("-m", *mine(), "steps=6", "lr=0.01,0.1", "seed=0,1")
    before = {
        name: (sweep.path / name).read_bytes() for name in ("summary.csv", "verdict.json", "report.html")
    }
    moved = sweep.path.rename(tmp_path / "moved")
    for name in before:
        (moved / name).unlink()
    assert main(["report", "moved"]) == 0
    assert {name: (moved / name).read_bytes() for name in before} == before
    assert main(["report", "moved/2"]) == 0
    assert (moved / "2/lr.png").is_file()


def test_sweeps_and_runs_are_joined_by_the_values_that_they_really_had(run, mine, no_plots, tmp_path):
    first = run("-m", *mine(), "steps=12", "seed=0,1").path.rename(tmp_path / "=1+1")
    second = run("-m", *mine(), "steps=12", "seed=0,1", "schedule=wsd", "lr=0.05").path
    third = run(*mine(), "steps=12", "lr=1e-5", "eval_every=2").path
    assert main(["report", *map(str, (first, second, third)), "--out", "all", "--metric", "train_loss"]) == 0
    with Path("all/summary.csv").open() as file:
        rows = [(row["job"], row["schedule"], row["lr"]) for row in csv.DictReader(file)]
    assert rows[1:] == [
        ("'=1+1/1", "cosine", "0.003"), ("run1/0", "wsd", "0.05"), ("run1/1", "wsd", "0.05"),
        ("run2", "cosine", "1e-05"),
    ]  # fmt: skip
    verdict = json.loads(Path("all/verdict.json").read_text())
    assert (verdict["metric"], verdict["best"]) == ("train_loss", {"schedule": "wsd", "lr": 0.05})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("nowhere", "it does not exist"),
        ("empty", "There is no run, sweep or log"),
        ("old --metric val_los", "is in no job's result"),
        ("old --out other", "would write over"),
        ("damaged", "result.json"),
        ("cut", "baselines.npz"),
    ],
)
def test_what_cannot_be_reported_on_says_why(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("old", "other", "damaged", "cut"):
        shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/run", name)
    Path("damaged/result.json").write_text('{"format": 1}')
    Path("cut/baselines.npz").write_bytes(b"PK\x03\x04")
    Path("empty").mkdir()
    assert main(["report", "old"]) == 0
    assert main(["report", *words.split()]) == 2
    assert message in capsys.readouterr().err


def test_a_join_tells_apart_an_option_whose_file_was_edited(run, mine, no_plots, tmp_path):
    for width in (2, 8):
        (tmp_path / "my_conf/task/mine.yaml").write_text(f"_target_: mine.build\nwidth: {width}")
        run("-m", *mine(), "steps=6", "lr=0.1", "seed=0,1")
    assert main(["report", "run0", "run1", "--out", "both"]) == 0
    assert list(json.loads(Path("both/verdict.json").read_text())["best"]) == ["task.width"]
