import json
import shlex

import pytest
import torch
import yaml
from pytest import approx

LAUNCHERS = ["hydra/launcher=lrexp_stack", "hydra/launcher=basic"]


def statuses(sweep):
    return [row["status"] for row in sweep.rows("summary.csv")]


def test_a_multirun(run):
    sweep = run("-m", "schedule=cosine,constant,onecycle,rangetest", "lr=1e-3,1e-2")
    rows = sweep.rows("summary.csv")
    assert list(rows[0]) == [
        "job", "schedule", "lr", "status", "steps", "train_loss", "val_loss", "val_accuracy", "device",
        "seconds", "shared_steps", "suggested_lr", "match", "max_gap",
    ]  # fmt: skip
    assert statuses(sweep) == ["done"] * 6 + ["diverged"] * 2
    assert (rows[3]["schedule"], rows[3]["lr"], rows[3]["match"]) == ("constant", "0.01", "false")
    assert float(rows[3]["val_loss"]) == sweep.job(3).json()["val_loss"]
    best = min(rows[:6], key=lambda row: float(row["val_loss"]))
    verdict = sweep.json("verdict.json")
    assert verdict["best"] == {"schedule": best["schedule"], "lr": float(best["lr"])}
    assert [warning["id"] for warning in verdict["warnings"]] == ["grid-edge", "single-seed"]
    first_line = sweep.out.splitlines()[0]
    assert first_line.startswith(f"Best: schedule={best['schedule']} lr={best['lr']}, with val_loss")
    assert first_line in sweep.page
    assert f"\n1     {best['job']} " in sweep.out
    assert not list(sweep.path.glob("*/lr.png"))


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_job_that_fails_costs_no_other_its_result(launcher, run, mine):
    sweep = run("-m", *mine(), "steps=12", "schedule.warmup=99,2", "lr=1e38,0.01", launcher, status=1)
    assert statuses(sweep) == ["failed", "failed", "diverged", "done"]
    assert "is longer than the run" in sweep.page
    assert "Traceback" not in sweep.err


def test_a_swept_key_keeps_its_name(run, mine, no_plots):
    sweep = run("-m", *mine(), "steps=6,12", "lr=0.1", "metric=val_margin", "metric_mode=max")
    rows = sweep.rows("summary.csv")
    assert [(row["steps"], row["result.steps"]) for row in rows] == [("6", "6"), ("12", "12")]
    verdict = sweep.json("verdict.json")
    assert verdict["best"] == {"steps": int(max(rows, key=lambda row: float(row["val_margin"]))["steps"])}
    assert "unequal-budget" in [warning["id"] for warning in verdict["warnings"]]


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_resuming_a_sweep_runs_only_what_is_unfinished(launcher, run, mine, no_plots):
    words = ("-m", *mine(layer="dropout", at=30, send="SIGINT"), "steps=12,40", "seed=0,1", launcher)
    stopped = run(*words, status=130)
    assert statuses(stopped)[:3] == ["done", "done", "stopped"]
    (warning,) = (each for each in stopped.json("verdict.json")["warnings"] if each["id"] != "no-learning")
    assert warning["id"] == "incomplete"
    assert ("Only 3 of the 4 jobs were started" in warning["message"]) == ("basic" in launcher)
    resumed = run(*shlex.split(stopped.out.partition("To go on: python -m lrexp.run")[2]))
    assert statuses(resumed) == ["done"] * 4
    assert resumed.job(1).json() == stopped.job(1).json()  # to its very seconds
    assert resumed.job(2).json("notes.json")["resumed_at"] == [30]
    unbroken = run(*words)
    assert [resumed.job(n).rows() for n in range(4)] == [unbroken.job(n).rows() for n in range(4)]


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(("send", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_signal_stops_a_sweep_although_its_job_fails(launcher, send, status, run, mine, no_plots):
    task = mine(layer="dropout", at=5, send=send, then_fail=True)
    stopped = run("-m", *task, "steps=12", "seed=0,1", "parallel=1", launcher, status=status)
    assert "a worker was killed" in stopped.job(0).json()["error"]
    assert "done" not in statuses(stopped)
    assert statuses(run(f"resume={stopped.path}")) == ["done", "done"]


def test_a_resumed_sweep_can_gain_seeds_and_peaks(run, mine, no_plots):
    first = run("-m", *mine(), "steps=12", "lr=0.01,0.02")
    more = run(f"resume={first.path}", "lr=0.02,0.03", "seed=0,1")
    assert "Finished already: job 0." in more.err
    assert "Stacked: jobs 1-3" in more.err
    assert more.job(0).json() == first.job(1).json()
    assert more.job(1).rows() != more.job(0).rows()


def test_a_signal_stops_a_stack_with_its_checkpoints(run, mine, no_plots):
    words = ("-m", *mine(at=12, send="SIGTERM", stackable=True), "steps=2000", "lr=0.01,0.02")
    stopped = run(*words, status=143)
    assert statuses(stopped) == ["stopped"] * 2
    assert torch.load(stopped.path / "1/checkpoint.pt", weights_only=True)["step"] == len(
        stopped.job(1).rows()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plugin", "launcher"),
    [
        ("hydra_joblib_launcher", "hydra/launcher=joblib hydra.launcher.n_jobs=2"),
        ("hydra_submitit_launcher", "hydra/launcher=submitit_local"),
    ],
)
def test_hydras_parallel_launchers_leave_the_same_files(plugin, launcher, spawn, run, mine):
    pytest.importorskip(f"hydra_plugins.{plugin}")
    words = ("-m", *mine(), "steps=12", "lr=0.01,0.1", "baselines=[linear]")
    parallel, basic = spawn(*words, *launcher.split()), run(*words, "hydra/launcher=basic")
    rows = [[row | {"seconds": 0} for row in each.rows("summary.csv")] for each in (parallel, basic)]
    assert rows[0] == rows[1]
    assert parallel.json("verdict.json") == basic.json("verdict.json")
    assert parallel.out.splitlines()[0] in parallel.page


@pytest.mark.slow
def test_a_job_that_submitit_requeues_goes_on_from_its_checkpoint(spawn, run, mine):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    words = (*mine(layer="dropout", at=9, send="SIGUSR2"), "steps=24")
    sweep = spawn("-m", *words, "hydra/launcher=submitit_local")
    assert sweep.job(0).json("notes.json")["resumed_at"] == [9]
    assert sweep.job(0).rows() == run(*words).rows()


@pytest.mark.slow
def test_optuna_minimises_the_metric_negated_for_a_maximum(spawn, mine):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    optuna = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.n_jobs=2")
    sweep = spawn(
        "-m",
        *mine(),
        "steps=60",
        "lr=tag(log,interval(3e-2,1e-1))",  # where every job learns, so that there is a winner
        "hydra.sweeper.sampler.seed=0",
        *optuna,
        "metric=val_margin",
        "metric_mode=max",
    )
    found = yaml.safe_load((sweep.path / "optimization_results.yaml").read_text())
    assert found["best_value"] == -max(float(row["val_margin"]) for row in sweep.rows("summary.csv"))
    assert sweep.json("verdict.json")["best"] == approx(found["best_params"])
    assert len(sweep.rows("summary.csv")) == 4
    assert "Best: lr=" in sweep.page


@pytest.mark.parametrize(
    ("name", "key", "values"),
    [
        ("shapes", "schedule", {"constant", "cosine", "linear", "wsd", "onecycle"}),
        ("warmup", "schedule.warmup", {"0", "1%", "5%", "20%"}),
        (
            "legacy",
            "schedule",
            {"cosine", "planner_legacy", "maxtext_original", "maxtext_duplicate_peak", "maxtext"},
        ),
    ],
)
def test_a_study_is_one_command(name, key, values, run, no_plots, tmp_path):
    (tmp_path / "short.txt").write_text("to be or not to be " * 200)
    small = [] if name != "shapes" else ["task.path=short.txt", "task.width=8", "task.context=4"]
    study = run(f"experiment={name}", *small, "steps=4", "lr=0.01", "seed=0", "baselines=[]")
    assert {row[key] for row in study.rows("summary.csv")} == values
    assert set(statuses(study)) == {"done"}
    assert run(f"resume={study.path}/1").rows() == study.job(1).rows()


def test_parallel_jobs_spread_over_the_gpus(monkeypatch):
    from lrexp.training.devices import pick_device

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    assert [str(pick_device("auto", slot)) for slot in (None, 0, 1, 2)] == [
        "cuda",
        "cuda:0",
        "cuda:1",
        "cuda:0",
    ]


@pytest.mark.slow
def test_parallel_jobs_share_the_cores(spawn, own, tmp_path, monkeypatch):
    joblib = pytest.importorskip("joblib")
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    monkeypatch.setenv("OMP_NUM_THREADS", str(joblib.cpu_count()))  # what each job would take otherwise
    code = "import torch\nfrom lrexp.tasks.digits import digits\n"
    code += "def build():\n    open('threads', 'w').write(str(torch.get_num_threads()))\n    return digits()"
    words = ("task=mine", "steps=2", "seed=0,1", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    spawn("-m", own(code, task_mine="_target_: mine.build"), *words)
    assert json.loads((tmp_path / "threads").read_text()) == max(joblib.cpu_count() // 2, 1)


def test_a_new_peak_in_a_resumed_sweep_is_a_new_job(run, mine, no_plots):
    words = ("-m", *mine(), "schedule=constant", "schedule.warmup=0", "seed=0,1", "steps=12")
    resumed = run(f"resume={run(*words, 'stop_after=6').path}", "lr=0.003,0.1")
    found = [
        (set(job.column("lr")), job.json("notes.json")["resumed_at"]) for job in map(resumed.job, range(2))
    ]
    assert found == [({0.003}, [6]), ({0.1}, [])]


def test_resuming_leaves_a_folder_alone_that_a_config_file_names(run, own, no_plots, tmp_path):
    flag = own(experiment_e="# @package _global_\nsteps: 8\nhydra: {sweep: {dir: fixed}}")
    run("-m", flag, "experiment=e", "seed=0,1", "stop_after=4", "hydra.sweep.dir=fixed")
    run("resume=fixed", as_typed=True)
    results = (*tmp_path.glob("fixed/0/result.json"), *tmp_path.glob("outputs/*/*/0/result.json"))
    assert [json.loads(path.read_text())["steps"] for path in results] == [4, 8]
