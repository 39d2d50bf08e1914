"""What is resumed keeps its own values, whatever has happened to the config files."""

import pytest
import yaml
from pytest import approx

pytestmark = pytest.mark.usefixtures("no_plots")

STUDY = "# @package _global_\nsteps: 20\nbaselines: []\n"
SCHEDULE = "defaults: [/lrexp/schedule/constant@_here_]\n"


def test_a_run_keeps_values_that_were_changed_added_or_removed_in_its_files(run, own):
    flag = own(
        experiment_e=STUDY + "lr: 0.01\nclip_norm: 0.1",
        schedule_s=SCHEDULE + "warmup: 15",
        optimizer_o="_target_: torch.optim.SGD\nmomentum: 0.5",
    )
    words = (flag, "experiment=e", "schedule=s", "optimizer=o")
    whole, stopped = run(*words), run(*words, "stop_after=10")
    own(
        experiment_e=STUDY + "lr: 0.5\nbatch_size: 8\ndefaults: [override /task: tiny_text]",
        schedule_s="defaults: [/lrexp/schedule/cosine@_here_]",
        optimizer_o="_target_: torch.optim.SGD\nweight_decay: 0.3",
    )
    resumed = run(f"resume={stopped.path}")
    assert resumed.rows() == whole.rows()
    assert "lr=0.5 in a config file is not used: the resumed run keeps lr=0.01" in resumed.err
    assert "warning" not in resumed.err
    assert yaml.safe_load((resumed.path / ".hydra/config.yaml").read_text())["lr"] == 0.01
    assert run(f"resume={stopped.path}", "lr=0.02").column("lr")[-1] == 0.02


@pytest.mark.slow
def test_another_option_brings_its_own_values(run, own):
    flag = own(schedule_s="# @package _global_\ndefaults: [/lrexp/schedule/constant@schedule]\nlr: 0.05")
    stopped = run(flag, "steps=20", "stop_after=10", "baselines=[]")
    assert run(f"resume={stopped.path}", "schedule=s").column("lr")[-1] == 0.05


@pytest.mark.slow
def test_a_sweep_keeps_its_grid_and_its_values_also_for_new_jobs(run, own):
    study = STUDY + "schedule: {{warmup: {}}}\nhydra: {{mode: MULTIRUN, sweeper: {{params: {{lr: '{}'}}}}}}"
    first = run(own(experiment_e=study.format(4, "0.01,0.02")), "experiment=e")
    own(experiment_e=study.format(10, "0.3,0.4,0.5") + "\nbatch_size: 8")
    again = run(f"resume={first.path}")
    assert "Finished already: jobs 0-1" in again.err
    assert len(again.rows("summary.csv")) == 2
    wider = run(f"resume={again.path}", "lr=0.02,0.04")
    assert "Finished already: job 0" in wider.err
    assert wider.job(1).column("lr") == approx([2 * rate for rate in first.job(1).column("lr")])


@pytest.mark.slow
def test_a_search_keeps_its_start_its_seed_and_its_trials(run, own):
    flag = own(experiment_e=STUDY + "lr: 0.01\nseed: 5\ntrials: 3")
    first = run("-m", flag, "experiment=e", "lr=auto")
    own(experiment_e=STUDY + "lr: 1e-5\nseed: 7\ntrials: 9")
    again = run(f"resume={first.path}")
    assert "Finished already: jobs 0-2" in again.err
    assert len(again.rows("summary.csv")) == 3


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("source", ["typed", "file", "file and resumed"])
def test_a_direction_belongs_to_its_metric(run, own, source):
    flag = own(experiment_e=STUDY + "metric: val_accuracy\nmetric_mode: max")
    typed = ["steps=20", "metric=val_accuracy", "metric_mode=max"]
    words = ["-m", "lr=1e-6,1e-2", *(typed if source == "typed" else [flag, "experiment=e"])]
    if source != "file":
        words = [f"resume={run(*words).path}"]
    assert run(*words, "metric=val_loss").json("verdict.json")["best"]["lr"] == 0.01


def test_an_unknown_direction_is_asked_for_once_and_before_any_job(run):
    sweep = run("-m", "lr=0.1,0.2", "metric=val_margin", status=2)
    assert sweep.err.count("metric_mode=max") == 1
    assert not (sweep.path / "0").exists()


def test_equal_values_make_one_job(run):
    sweep = run("-m", "steps=2", "optimizer.weight_decay=0,0.0,0.1")
    assert len(sweep.rows("summary.csv")) == 2


def test_a_key_is_given_if_a_file_sets_it_even_to_its_default(run, own, mine, tmp_path):
    own(
        (tmp_path / "mine.py").read_text(),
        experiment_e="# @package _global_\nlr: 3e-3\noptimizer: {eps: 1e-8}",
    )
    given = set(run(*mine(), "experiment=e", "steps=2").json("origin.json")["given"])
    assert {"lr", "optimizer.eps", "steps", "batch_size", "task"} <= given
    assert not {"epochs", "optimizer", "schedule", "optimizer.betas", "clip_norm"} & given


def test_new_runs_store_only_targets_that_exist(run):
    record = run("steps=2", "baselines=[]").path / ".hydra"
    assert "lrexp.tasks.digits.digits" in (record / "config.yaml").read_text()
    assert "lrexp.launch.callback.ClaimFolder" in (record / "hydra.yaml").read_text()
