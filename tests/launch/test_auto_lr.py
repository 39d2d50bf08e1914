"""`lr=auto` as a user runs it. tests/sweeps/test_search.py has the choices that it makes."""

import json
import shlex
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest

from lrexp.__main__ import main
from lrexp.sweeps import rounds

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def words(mine):
    return ["-m", *mine(), "steps=12", "checkpoint_every=50%", "lr=auto"]


def jobs(sweep, *columns):
    return [tuple(row[name] for name in ("lr", "seed", *columns)) for row in sweep.rows("summary.csv")]


@pytest.mark.slow
def test_it_leaves_an_ordinary_sweeps_folder(run, words):
    sweep = run(*words, "schedule=cosine,constant", "trials=9", "seed=5")
    rows = sweep.rows("summary.csv")
    assert [row["job"] for row in rows] == [str(number) for number in range(len(rows))]
    assert max(Counter(row["schedule"] for row in rows).values()) == 9
    assert {(row["status"], row["steps"]) for row in rows} == {("done", "12")}
    assert jobs(sweep)[:3] == [("0.0007", "5"), ("0.003", "5"), ("0.015", "5")]
    assert "Round 1: jobs 0-5\n  schedule=cosine: lr=0.0007,0.003,0.015, to bracket the peak" in sweep.err
    assert "Stacked: jobs 0-5" in sweep.err and "Round 2: job" in sweep.err
    assert (sweep.path / "multirun.yaml").is_file()

    verdict = sweep.json("verdict.json")
    assert verdict["good_peaks"][0]["setting"] == verdict["best"] and verdict["more_trials"] in sweep.out
    assert all(each["lowest"] <= each["setting"]["lr"] <= each["highest"] for each in verdict["good_peaks"])
    assert "unequal-seeds" not in [warning["id"] for warning in verdict["warnings"]]
    assert main(["report", str(sweep.path)]) == 0
    assert sweep.json("verdict.json") == verdict
    # Its jobs alone, in another order and without sweep.json, have the same verdict but for the advice.
    copies = [shutil.copytree(sweep.job(n).path, f"copies/{n}") for n in reversed(range(len(rows)))]
    assert main(["report", *copies, "--out", "joined"]) == 0
    del verdict["more_trials"]
    assert json.loads(Path("joined/verdict.json").read_text()) == verdict
    assert main(["report", *map(str, sweep.path.iterdir()), "--out", "globbed"]) == 0
    assert json.loads(Path("globbed/verdict.json").read_text())["tied"] == verdict["tied"]
    # A job's own overrides run it alone.
    alone = run(*sweep.job(4).json("origin.json")["overrides"], words[1])
    assert alone.column("lr") == sweep.job(4).column("lr") and "warning" not in alone.err


@pytest.mark.slow
def test_it_draws_on_the_listed_seeds_and_starts_at_the_tasks_peak(run, words, tmp_path):
    (tmp_path / "my_conf/task/mine.yaml").write_text(
        "# @package _global_\ntask: {_target_: mine.build}\nlr: 0.3"
    )
    found = jobs(run(*words, "seed=11,4", "trials=8"))
    assert found[:3] == [("0.07", "11"), ("0.3", "11"), ("1.5", "11")]
    assert {seed for _, seed in found} == {"11", "4"}


@pytest.mark.parametrize("stop", ["in a job", pytest.param("between rounds", marks=pytest.mark.slow)])
def test_a_stopped_search_resumes_with_the_jobs_of_an_unbroken_one(stop, run, words, monkeypatch):
    words = [*words, "trials=5", "hydra/launcher=basic"]
    unbroken = run(*words)
    if stop == "in a job":
        stopped = run(*words, "stop_after=5")
    else:
        with monkeypatch.context() as patch:
            patch.setattr(rounds, "settings_of", lambda *_: signal.raise_signal(signal.SIGINT))
            stopped = run(*words, status=130)
    assert len(jobs(stopped)) == 3 and "The search did not run to its end." in stopped.out
    resumed = run(shlex.split(stopped.out.splitlines()[-1])[-1])
    assert jobs(resumed, "val_loss") == jobs(unbroken, "val_loss")
    assert resumed.json("verdict.json")["best"] == unbroken.json("verdict.json")["best"]
    assert "warning" not in resumed.err


@pytest.mark.slow
def test_a_killed_search_resumes(run, python, words):
    words = [*words, "steps=200", "trials=8", "device=cpu", "hydra/launcher=basic"]
    process = python("-m", "lrexp.run", *words, "hydra.sweep.dir=killed")
    assert any(line.startswith("Round 3") for line in process.stderr)
    process.kill()
    process.wait()
    assert jobs(run("resume=killed"), "val_loss") == jobs(run(*words), "val_loss")


def test_it_searches_the_schedules_of_a_glob(run, words):
    sweep = run(*words, "schedule=glob(co*)", "trials=3")
    assert Counter(row["schedule"] for row in sweep.rows("summary.csv")) == {"constant": 3, "cosine": 3}


def test_it_starts_above_the_schedules_floor(run, words):
    found = jobs(run(*words, "schedule.min_lr=0.02", "trials=3"), "status")
    assert found == [(peak, "0", "done") for peak in ("0.03", "0.15", "0.7")]


def test_more_trials_keep_the_finished_jobs(run, words):
    short = run(*words, "trials=4")
    longer = run(f"resume={short.path}", "trials=7")
    assert jobs(longer, "seconds")[:4] == jobs(short, "seconds") and len(jobs(longer)) == 7
    assert "warning" not in longer.err


@pytest.mark.slow
def test_an_experiment_can_ask_for_it(run, own):
    sweep = "# @package _global_\ntrials: 4\nhydra:\n  mode: MULTIRUN\n  sweeper:\n    params:\n      lr: "
    flag = own(experiment_search=f"{sweep}auto", experiment_grid=f"{sweep}0.5,0.6")
    asked = run(flag, "experiment=search", "steps=3", "baselines=[]")
    typed = run(flag, "experiment=grid", "steps=3", "baselines=[]", "lr=auto")
    assert jobs(asked) == jobs(typed) and len(jobs(asked)) == 4


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib hydra.launcher.n_jobs=2", "submitit_local"])
def test_hydras_parallel_launchers_run_the_same_jobs(launcher, spawn, run, words):
    parallel = spawn(*words, "trials=5", *f"hydra/launcher={launcher}".split())
    alone = run(*words, "trials=5", "hydra/launcher=basic")
    if "joblib" in launcher:  # A fourth peak fills its two slots.
        assert "Round 1: jobs 0-3\n" in parallel.err and len(jobs(parallel)) == 5
        assert jobs(parallel, "val_loss")[:3] == jobs(alone, "val_loss")[:3]
    else:
        assert jobs(parallel, "val_loss") == jobs(alone, "val_loss")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("lr=auto steps=9", "needs -m:\n  python -m lrexp.run -m lr=auto steps=9\n"),
        ("schedule=cosine,wsd lr=auto", "needs -m:\n  python -m lrexp.run -m schedule=cosine,wsd lr=auto\n"),
        ("schedule=rangetest lr=auto", "none before it:\n  python -m lrexp.run -m schedule=cosine lr=auto\n"),
        (
            "-m schedule=wsd,rangetest lr=AUTO steps=9",
            "python -m lrexp.run -m steps=9 schedule=wsd lr=auto\n",
        ),
        ("-m lr=auto,0.1", "lr=auto cannot be listed with other peaks"),
        ("-m lr=auto trials=2", "trials=2"),
        ("-m lr=auto trials=many", "trials=many"),
        ("-m lr=auto trials=6,12", "trials cannot be swept"),
        ("-m lr=auto seed=1,-2", "is no list of seeds"),
        ("-m lr=auto seed=glob(*)", "is no list of seeds"),
        ("-m lr=auto schedule=glob(r*)", "A range test has no peak to search for"),
        ("-m lr=auto schedule.min_lr=-1", "schedule.min_lr=-1"),
        ("-m lr=auto hydra/sweeper=basic", "Leave out hydra/sweeper"),
    ],
)
def test_where_it_cannot_search_it_says_what_to_type(typed, expected, run):
    assert expected in run(*typed.split(), status=2, as_typed=True).err


def test_trials_without_a_search_get_a_warning(run, mine):
    assert "trials has no effect without lr=auto" in run(*mine(), "steps=2", "trials=20").err
