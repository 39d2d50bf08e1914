import html
import json
import math
import os
import re
import shlex
import subprocess
import sys

import pytest
from pytest import approx

from lrexp.__main__ import main
from lrexp.curves.registry import SCHEDULES

QUICK = ("steps=20", "baselines=[]")
STEP_LR = "+schedule.scheduler={_target_:torch.optim.lr_scheduler.StepLR,step_size:2,gamma:0.5}"
CYCLIC = "+schedule.scheduler={_target_:torch.optim.lr_scheduler.CyclicLR,base_lr:0,max_lr:1}"


def causes(comparison):
    return [cause["id"] for cause in comparison["causes"]]


def test_the_main_job(spawn):
    done = spawn("schedule=cosine")
    result = done.json()
    assert (result["format"], result["status"], result["steps"], result["device"]) == (1, "done", 660, "cpu")
    assert result["val_accuracy"] >= 0.95
    assert list(done.rows()[22]) == ["step", "epoch", "lr", "loss"]
    assert (done.rows()[22]["epoch"], done.column("lr")[33]) == ("1", 3e-3)
    assert done.column("loss")[0] == approx(math.log(10), abs=0.1)
    assert list(done.comparisons) == [
        "planner_legacy", "planner_cosine", "maxtext_duplicate_peak", "maxtext", "deepspeed_cosine",
    ]  # fmt: skip
    assert "no-decay" in causes(done.comparisons["planner_legacy"])
    assert "planner_legacy: differs from step 1; holds its peak until step 439" in done.out
    assert done.err == ""  # and so no progress bar in a pipe
    assert (done.path / "lr.png").read_bytes().startswith(b"\x89PNG")
    assert (done.path / ".hydra/config.yaml").is_file()
    links = re.findall(r'(?:src|href)="([^"]*)', done.page)
    assert links
    assert all(link.startswith(("data:", "#")) for link in links)
    assert main(["check", str(done.path / "trace.csv")]) == 0


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar(python):
    import fcntl
    import struct
    import termios

    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    assert python("-m", "lrexp.run", *QUICK, stdout=subprocess.DEVNULL, stderr=theirs).wait() == 0
    assert b"0/20" in os.read(ours, 10000)


def test_maxtexts_duplicate_peak_is_reproduced(run):
    done = run(
        "lr=1", "steps=10", "schedule.warmup=3", "schedule.start_factor=0", "schedule.min_lr_ratio=0.1",
        "dry_run=true", "baselines=[maxtext_original,maxtext_duplicate_peak,maxtext]",
    )  # fmt: skip
    original, duplicate, fixed = done.comparisons.values()
    assert (original["match"], original["first_difference"], original["causes"]) == (True, None, [])
    assert (duplicate["first_difference"], causes(duplicate)[0]) == (1, "duplicate-peak")
    assert duplicate["max_gap"] == approx(1 / 3)
    assert fixed["first_difference"] == 4
    assert "duplicate-peak" not in causes(fixed)
    assert "differs from step 1; reaches the peak a step early and stays there for two steps" in done.out
    assert done.json()["status"] == "dry_run"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=() if name in ("wsd", "onecycle", "maxtext", "deepspeed_cosine") else pytest.mark.slow
        )
        for name in SCHEDULES
    ],
)
def test_every_option_trains_with_the_rates_of_its_dry_run(name, run, no_plots):
    words = (f"schedule={name}", "steps=12", "batch_size=700")
    trained, traced = run(*words), run(*words, "dry_run=true", f"baselines=[{name}]")
    assert trained.column("lr") == traced.column("lr")[: trained.json()["steps"]]
    assert traced.comparisons[name]["match"]
    assert trained.comparisons
    assert not any("error" in comparison for comparison in trained.comparisons.values())


def test_the_same_seed_gives_the_same_losses(run, no_plots):
    first, again, other = (run(*QUICK, f"seed={seed}").column("loss") for seed in (1, 1, 2))
    assert first == again != other


def test_the_command_in_the_report_repeats_the_run(run):
    first = run("schedule=custom", STEP_LR, "optimizer=sgd", *QUICK)
    command = shlex.split(html.unescape(re.findall(r"<pre>(.*)</pre>", first.page)[-1]))
    assert command[:3] == ["python", "-m", "lrexp.run"]
    assert run(*command[3:]).rows() == first.rows()


def test_a_run_that_diverges_is_no_error(run):
    done = run("lr=1e12", "optimizer=sgd")
    assert (done.json()["status"], done.json()["val_loss"]) == ("diverged", None)
    assert [math.isfinite(loss) for loss in done.column("loss")][-2:] == [True, False]


@pytest.mark.slow
def test_runs_that_start_in_the_same_second_keep_separate_folders(python, tmp_path):
    processes = [python("-m", "lrexp.run", "steps=0") for _ in range(3)]
    assert [process.wait() for process in processes] == [2] * 3
    names = [folder.name for folder in tmp_path.glob("outputs/*/*")]
    assert len(names) == 3
    assert all(re.fullmatch(r"\d\d-\d\d-\d\d-\d{6}", name) for name in names)


@pytest.mark.parametrize(
    ("words", "rates"),
    [
        ([STEP_LR], [1, 1, 0.5, 0.5, 0.25, 0.25]),
        ([STEP_LR, "schedule.step_every=epoch"], [1, 1, 1, 1, 0.5, 0.5]),
        (
            ["+schedule.scheduler={_target_:torch.optim.lr_scheduler.PolynomialLR,total_iters:${steps}}"],
            [1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6],
        ),
    ],
)
def test_custom_wraps_torchs_schedulers(words, rates, run, no_plots):
    done = run("schedule=custom", *words, "lr=1", "epochs=3", "steps_per_epoch=2", "dry_run=true")
    assert done.column("lr") == approx(rates)


def test_baselines_from_folders_files_and_a_users_own_option(run, own, no_plots, tmp_path):
    flag = own(
        "from torch.optim.lr_scheduler import LambdaLR\n"
        "def old(optimizer, total_steps, warmup): return LambdaLR(optimizer, lambda s: 1 - s / total_steps)\n"
        "def broken(optimizer): raise KeyError('oops')",
        schedule_old="_target_: mine.old\nwarmup: 7",
        schedule_broken="_target_: mine.broken",
    )
    words = ("schedule=linear", "schedule.warmup=0", "steps=20")
    earlier = run(*words, "lr=6e-3", "baselines=[]")
    (tmp_path / "log.csv").write_text("Step;LR\r\n0;0,003\r\n10;0,0015\r\n", encoding="utf-16")
    found = run(flag, *words, f"baselines=[old,broken,{earlier.path},log.csv]").comparisons
    assert found["old"]["match"] and found["log.csv"]["match"]
    assert causes(found[str(earlier.path)]) == ["scaled"]
    assert found[str(earlier.path)]["lr_sum_ratio"] == approx(2)
    assert (found["broken"]["match"], found["broken"]["max_gap"]) == (False, None)
    assert "oops" in found["broken"]["error"]


def test_a_setting_that_a_baseline_lacks_is_named_in_the_report(run):
    assert (
        "start_factor=0.1 (MaxText always warms up from 0)" in run("dry_run=true", "baselines=maxtext").page
    )


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        (["schedule=constant", "schedule.min_lr=1e-4"], "schedule.min_lr=0.0001 has no effect"),
        (["schedule=rangetest", "lr=0.1"], "lr=0.1 has no effect"),
        (["schedule=custom", CYCLIC, "lr=0.1"], "lr=0.1 has no effect: this scheduler sets rates of its own"),
        (["epochs=2", "experiment=null"], "epochs=2 has no effect"),
        (
            ["schedule=onecycle", "optimizer=sgd", "optimizer.momentum=0.5"],
            "optimizer.momentum=0.5 has no effect",
        ),
    ],
)
def test_no_setting_is_dropped_in_silence(words, warning, run, no_plots):
    assert warning in run(*words, *QUICK, "dry_run=true").err


def test_help_lists_the_options_and_the_keys(run):
    from dataclasses import fields

    from lrexp.training.config import RunConfig

    text = run("--help").out.partition("== This config ==")[0]
    for name in (*SCHEDULES, "custom", "text", "shapes", *(key.name for key in fields(RunConfig))):
        assert name in text


def test_tensorboard_gets_the_rates_the_losses_and_the_validation_curve(run, no_plots):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    done = run(*QUICK, "tensorboard=true", "eval_every=8")
    scalars = events.EventAccumulator(str(done.path)).Reload().Scalars
    for name in ("lr", "loss"):
        assert [event.value for event in scalars(name)] == approx(done.column(name))
    assert [event.step for event in scalars("val_loss")] == [8, 16, 20]
    assert scalars("val_loss")[-1].value == approx(done.json()["val_loss"])


def test_a_log_and_a_config_serve_as_baselines(run, no_plots, tmp_path):
    history = [{"step": step + 1, "learning_rate": 0.003 * (1 - step / 20)} for step in range(4, 20, 5)]
    (tmp_path / "state.json").write_text(json.dumps({"max_steps": 20, "log_history": history}))
    params = {"warmup_max_lr": "auto", "warmup_num_steps": 2, "total_num_steps": "auto"}
    (tmp_path / "ds.json").write_text(json.dumps({"scheduler": {"type": "WarmupDecayLR", "params": params}}))
    words = ("steps=20", "dry_run=true", "baselines=[state.json,ds.json]")
    assert run("schedule=linear", "schedule.warmup=0", *words).comparisons["state.json"]["match"]
    deepspeed = ("schedule=deepspeed_decay", "schedule.warmup=2", "schedule.start_factor=0")
    assert run(*deepspeed, *words).comparisons["ds.json"]["match"]


def test_a_users_option_wins_over_a_built_in_one(run, own, no_plots, tmp_path):
    halving = "_target_: torch.optim.lr_scheduler.ExponentialLR\ngamma: 0.5"
    flag = own(schedule_linear=halving, optimizer_sgd="_target_: torch.optim.Adagrad")
    (tmp_path / "my_conf/config.yaml").write_text("another_projects_key: 1")
    words = (flag, "schedule=linear", "optimizer=sgd", "lr=1", "steps=4", "baselines=[linear]")
    stopped = run(*words, "stop_after=2")
    for done in (run(f"resume={stopped.path}"), run("-m", *words).job(0)):
        assert done.column("lr") == [1, 0.5, 0.25, 0.125]
        assert done.comparisons["linear"]["match"]
        assert "Adagrad" in (done.path / ".hydra/config.yaml").read_text()
    assert run(*words[1:], "schedule.warmup=0").column("lr") == [1, 0.75, 0.5, 0.25]


@pytest.mark.parametrize(
    ("words", "warned"),
    [("decay=50%", True), ("decay=90%", False), ("decay=50% schedule.min_lr_ratio=0.1", False)],
)
def test_a_single_run_is_warned_only_of_a_long_stay_at_0(words, warned, run, no_plots):
    assert ("leaves the rate at" in run(*f"schedule.{words}".split(), *QUICK, "dry_run=true").err) == warned


def test_an_option_on_hydras_search_path_wins_too_and_can_extend_ours(run, own, no_plots, tmp_path):
    words = (f"hydra.searchpath=[file://{tmp_path}/my_conf]", "schedule=linear", "lr=1", "steps=4")
    own(schedule_linear="defaults: [/lrexp/schedule/linear@_here_, _self_]\nwarmup: 2\nstart_factor: 0")
    assert run(*words).column("lr") == [0, 0.5, 1, 0.5]
    own(schedule_linear="defaults: [linear]")
    assert run(*words, status=2).err.startswith("error: A config file includes itself")


def test_a_users_own_config_file_sets_the_keys_or_demands_them(run, no_plots, tmp_path):
    import shutil

    from lrexp.config.search_path import config_folder

    mine = shutil.copytree(config_folder(), tmp_path / "conf")
    ours = (mine / "config.yaml").read_text().replace("  - lrexp/run_defaults\n", "")
    # As the first release's config.yaml has them
    keys = dict.fromkeys(
        ["steps", "steps_per_epoch", "clip_norm", "stop_after", "resume", "eval_every"], "null"
    )
    keys |= {"epochs": 1, "batch_size": 64, "seed": 0, "device": "cpu", "baselines": [], "dry_run": True}
    keys |= {"accumulate": 1, "precision": "fp32", "checkpoint_every": "25%", "tensorboard": False}
    keys |= {"metric": "val_loss", "metric_mode": "auto", "lr": "???"}
    (mine / "config.yaml").write_text(ours + "".join(f"{key}: {value}\n" for key, value in keys.items()))
    assert "Give lr=VALUE" in run(f"--config-path={mine}", status=2).err
    assert max(run(f"--config-path={mine}", "lr=0.05").column("lr")) == 0.05


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_sweep_runs_from_a_folder_whose_name_is_not_utf8(run, no_plots, tmp_path, monkeypatch):
    (tmp_path / "caf\udce9").mkdir()
    monkeypatch.chdir(tmp_path / "caf\udce9")
    swept = run("-m", "steps=2", "seed=0,1", "baselines=[]")
    assert [row["status"] for row in swept.rows("summary.csv")] == ["done", "done"]


def test_help_describes_every_key_of_the_chosen_options(run):
    listed, _, config = run("schedule=onecycle", "task=text", "--help").out.partition("== This config ==")
    keys = re.findall(r"(?m)^(?:  )?([a-z]\w+): \S", config)
    assert {"lr", "warmup", "width", "eps"} <= set(keys)
    for key in keys:
        assert re.search(rf"(?m)^(\w+\.)?{key}=\S+  +\w", listed), key
    assert "schedule.momentum=[0.85,0.95] " in listed
