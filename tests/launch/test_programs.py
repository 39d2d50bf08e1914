"""`lrexp run ... -- COMMAND`. Programs that set their own rate start quickly, as they need no torch."""

import json
import math
import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from pytest import approx

from lrexp.report.run_page import write_run_report
from lrexp.report.sweep_results import write_sweep_report

pytestmark = pytest.mark.usefixtures("no_plots")

# The best rate is 0.03. Each start is recorded in starts.jsonl.
BOWL = """
import json, math, os, random, sys, time
keys = dict(word.partition("=")[::2] for word in sys.argv[1:])
with open("starts.jsonl", "a") as file:
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    print(json.dumps({"argv": sys.argv[1:], "pid": os.getpid(), "gpus": gpus}), file=file)
lr = float(keys["lr"])
loss = 1 + math.log10(lr / 0.03) ** 2 + random.Random(keys.get("seed")).random() * float(keys.get("noise", 0))
"""
PRINT = 'print(f"epoch 1 val_loss={loss}")'

LOOP = """
import json, os, sys, torch
keys = dict(word.partition("=")[::2] for word in sys.argv[1:])
with open("starts.jsonl", "a") as file:
    print(json.dumps({"argv": sys.argv[1:]}), file=file)
torch.manual_seed(int(keys.get("seed", 0)))
model, x = torch.nn.Linear(4, 1), torch.randn(32, 4)
lr, steps = float(keys.get("peak", 0.013)), int(keys.get("n", 20))
optimizer = torch.optim.SGD([{"params": [model.bias], "lr": lr / 10}, {"params": [model.weight]}], lr=lr)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 10, 0.5)
for step in range(steps):
    loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad(), loss.backward(), optimizer.step(), scheduler.step()
    print(f"step {step} loss {loss.item()}")
print("val loss:", loss.item())
"""


@pytest.fixture
def program(tmp_path, run):
    """Writes train.py, and returns a function that runs lrexp on it."""

    def write(code, *arguments):
        (tmp_path / "train.py").write_text(code)
        command = ["--", sys.executable, "train.py", *arguments]

        def call(*words, status=0):
            folder = tmp_path / f"out{len(list(tmp_path.glob('out*')))}"
            names = [f"hydra.run.dir={folder}", f"hydra.sweep.dir={folder}"]
            found = run(*names, *words, *command, status=status, as_typed=True)
            found.path = folder
            return found

        return call

    return write


@pytest.fixture
def starts(tmp_path):
    return lambda: list(map(json.loads, (tmp_path / "starts.jsonl").read_text().splitlines()))


def statuses(sweep):
    return [sweep.job(job).json()["status"] for job in range(len(sweep.rows("summary.csv")))]


@pytest.mark.slow
def test_a_search_finds_the_rate_of_a_program_that_is_not_pytorch(program, starts):
    sweep = program(BOWL + PRINT, "lr={lr}")("-m", "lr=auto", "trials=8")
    assert sweep.json("verdict.json")["best"]["lr"] == 0.03
    assert "current" not in sweep.json("verdict.json")
    assert ["lr=0.003"] in [each["argv"] for each in starts()[:3]]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="jobs run side by side only on Linux")
def test_a_search_fills_its_slots_from_its_first_job(program, starts):
    waits = """
deadline = time.time() + 60
while len(open("starts.jsonl").readlines()) % 4 and not os.path.exists(f"left{mine // 4}"):
    assert time.time() < deadline
    time.sleep(0.02)
open(f"left{mine // 4}", "w")
"""
    mine = 'mine = [json.loads(x)["pid"] for x in open("starts.jsonl")].index(os.getpid())'
    call = program(BOWL + mine + waits + PRINT, "lr={lr}", "seed={seed}", "noise=0.01", "out={dir}")
    assert statuses(call("-m", "lr=auto", "parallel=4")) == ["done"] * 12


def test_a_placeholders_value_stays_one_word_and_as_it_was_typed(program, starts, tmp_path):
    call = program(
        BOWL + PRINT, "lr={lr}", "a={text}", "{flag}", "{model.wd}", "{other}", '{"k": 1}', "{dir}"
    )
    sweep = call("-m", "+text='x; touch y {dir}'", "+flag=True,false", "+model.wd=1e-4", "lr=0.1")
    rest = ["1e-4", "{other}", '{"k": 1}']
    assert [each["argv"] for each in starts()] == [
        ["lr=0.1", "a=x; touch y {dir}", flag, *rest, str(sweep.path / f"{job}/out")]
        for job, flag in enumerate(["True", "false"])
    ]
    assert list((sweep.path / "0/out").iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "runs"), [(0, 3), (0.1, 6)])
def test_without_a_seed_a_setting_is_repeated_only_if_two_runs_differ(program, starts, noise, runs):
    program(BOWL + PRINT, "lr={lr}", f"noise={noise}")("-m", "lr=0.01,0.03", "seed=0,1,2")
    assert len(starts()) == runs


def test_the_metric_may_be_in_a_log_under_dir_and_have_any_name(program):
    write = 'open(keys["out"] + "/metrics.csv", "w").write(f"epoch,test/f1\\n0,0.1\\n1,{1 / loss}\\n")'
    sweep = program(BOWL + write, "lr={lr}", "out={dir}")("-m", "lr=0.3,0.03", "metric=test/f1")
    assert [sweep.job(job).json()["test/f1"] for job in (0, 1)] == approx([0.5, 1])
    assert sweep.json("verdict.json")["best"] == {"lr": 0.03}


@pytest.mark.slow
def test_a_missing_metric_stops_the_sweep_and_the_first_job_is_kept(program, starts):
    call = program(BOWL + 'print("reward:", -loss)', "lr={lr}")
    first = call("-m", "lr=0.3,0.03", status=2)
    assert "These have: reward." in first.err
    assert len(starts()) == 1
    again = call(f"resume={first.path}", "metric=reward", "metric_mode=max")
    assert again.json("verdict.json")["best"] == {"lr": 0.03}
    assert len(starts()) == 2


def test_a_job_that_diverges_is_ended_and_one_that_crashes_has_failed(program, starts):
    ends = """
print("best_val_loss=inf")
if lr == 1: print("step 3 loss nan", flush=True); time.sleep(200)
if lr == 2: sys.exit("no memory")
"""
    sweep = program(BOWL + ends + PRINT, "lr={lr}")("-m", "lr=0.03,1,2", status=1)
    assert statuses(sweep) == ["done", "diverged", "failed"]
    assert "status 1: no memory" in sweep.job(2).json()["error"]
    assert not psutil.pid_exists(starts()[1]["pid"])


@pytest.mark.slow
def test_resuming_keeps_finished_jobs_unless_the_program_now_gives_other_results(program, starts):
    crash = "assert lr < 0.1\n"
    first = program(BOWL + crash + PRINT, "lr={lr}")("-m", "lr=0.01,0.03,0.3", status=1)
    mended = program(BOWL + PRINT, "lr={lr}")(f"resume={first.path}")
    assert [each["argv"] for each in starts()[3:]] == [["lr=0.01"], ["lr=0.3"]]  # The first shows no change.
    assert statuses(mended) == ["done"] * 3
    program(BOWL + PRINT, "lr={lr}")(f"resume={mended.path}")
    assert len(starts()) == 5
    changed = program(BOWL.replace("0.03", "0.3") + PRINT, "lr={lr}")(f"resume={mended.path}")
    assert len(starts()) == 8
    assert changed.json("verdict.json")["best"] == {"lr": 0.3}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "words"), [("data/log_best.csv", ()), ("data/a/best", ("data=data",))])
def test_resuming_runs_again_after_the_data_has_changed(program, starts, tmp_path, name, words):
    (file := tmp_path / name).parent.mkdir(parents=True)
    file.write_text("0.03")
    call = program(BOWL.replace("0.03", f"float(open({name!r}).read())") + PRINT, "lr={lr}", *words)
    (tmp_path / "sweep-log.txt").write_text("")
    first = call("-m", "lr=0.03,0.3")
    (tmp_path / "sweep-log.txt").write_text("lrexp's output")
    same = call(f"resume={first.path}")
    assert len(starts()) == 2
    file.write_text("0.3")
    assert call(f"resume={same.path}").json("verdict.json")["best"] == {"lr": 0.3}


# It adds the number in a file to its loss. The job with the rate `at` edits that file, as a user would.
EDITS = """
loss += float(open({name!r}).read().rpartition("#")[2])
if lr == {at} and os.path.exists("new"): os.rename("new", {name!r})
"""


def warnings_of(sweep):
    return {each["id"]: each["message"] for each in sweep.json("verdict.json")["warnings"]}


@pytest.mark.parametrize("keeps_edit", [False, True])
@pytest.mark.parametrize("at", [0.03, 0.01])
@pytest.mark.parametrize("name", ["module.py", "config.yaml", "rows.dat"])
@pytest.mark.further_cases_slow
def test_an_edit_during_a_sweep_gives_no_winner_until_it_is_resumed(
    program, starts, tmp_path, name, at, keeps_edit
):
    (tmp_path / name).write_text("#0")
    (tmp_path / "new").write_text("#-10")
    call = program(BOWL + EDITS.format(name=name, at=at) + PRINT, "lr={lr}", f"file={name}")
    edited = call("-m", "lr=0.01,0.03,0.3")
    assert edited.json("verdict.json")["best"] is None
    assert (
        f"{name} (for {'jobs 1-2' if at == 0.03 else 'jobs 0-2'})" in warnings_of(edited)["changed-program"]
    )

    if not keeps_edit:
        (tmp_path / name).write_text("#0")
    resumed = call(f"resume={edited.path}")
    # The job during which it was edited may have read either version.
    repeated = [f"lr={lr}" for lr in (0.01, 0.03, 0.3) if lr == at or (lr < at) == keeps_edit]
    assert [each["argv"][0] for each in starts()[3:]] == repeated
    losses = [resumed.job(job).json()["val_loss"] + 10 * keeps_edit for job in range(3)]
    assert losses == approx([1 + math.log10(3) ** 2, 1, 2])
    assert resumed.json("verdict.json")["best"] == {"lr": 0.03}
    assert "changed-program" not in warnings_of(resumed)


@pytest.mark.parametrize("ends", ["", 'if lr == 0.3 and loss < 0: loss = "nan"'], ids=["done", "diverged"])
@pytest.mark.parametrize(("at", "named"), [(0.3, "job 2"), (0.03, "jobs 1-2")])
@pytest.mark.further_cases_slow
def test_a_job_that_read_an_edit_made_while_it_ran_is_repeated(program, tmp_path, at, named, ends):
    (tmp_path / "late.py").write_text("more = 0")
    (tmp_path / "new").write_text("more = -10")
    edits = f'if lr == {at} and os.path.exists("new"): os.rename("new", "late.py")\n'
    call = program(f"{BOWL}{edits}from late import more\nloss += more\n{ends}\n{PRINT}", "lr={lr}")
    edited = call("-m", "lr=0.01,0.03,0.3")
    assert edited.json("verdict.json")["best"] is None
    assert f"late.py (for {named})" in warnings_of(edited)["changed-program"]

    (tmp_path / "late.py").write_text("more = 0")
    resumed = call(f"resume={edited.path}")
    assert [resumed.job(job).json()["val_loss"] for job in range(3)] == approx([1 + math.log10(3) ** 2, 1, 2])
    assert resumed.json("verdict.json")["best"] == {"lr": 0.03}


@pytest.mark.parametrize(
    ("name", "reads"),
    [
        ("net/model.py", "from net.model import loss as more"),
        (
            "conf/config.yaml",
            'os.chdir("conf"); more = float(open("config.yaml").read()[7:]); os.chdir("..")',
        ),
        ("rows.csv", 'import pathlib; more = float(pathlib.Path("rows.csv").resolve().read_text()[7:])'),
    ],
)
@pytest.mark.further_cases_slow
def test_an_edit_of_a_file_that_the_program_reads_unnamed_gives_no_winner(program, tmp_path, name, reads):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("loss = 0")
    (tmp_path / "new").write_text("loss = -10")
    # Once it is compiled, an import opens only its bytecode.
    edits = f'if lr == 0.03: os.rename("new", {name!r}); __import__("py_compile").compile({name!r})\n'
    sweep = program(f"{BOWL}{reads}\nloss += more\n{edits}{PRINT}", "lr={lr}")("-m", "lr=0.01,0.03,0.3")
    assert sweep.job(2).json()["val_loss"] == approx(-8)
    assert sweep.json("verdict.json")["best"] is None
    assert f"{name} (for jobs 1-2)" in warnings_of(sweep)["changed-program"]


@pytest.mark.slow
def test_an_edit_of_an_unread_file_is_named_and_what_the_program_writes_is_not(program, starts, tmp_path):
    for name, text in {"plot.yaml": "#1", "new": "#2", "args.yaml": "lr: 0.01"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "data").mkdir()
    writes = """
open("args.yaml", "w").write(f"lr: {lr}")
if lr < 0.1: open("best.json", "w").write(str(loss))
if not os.listdir("data"): open("data/download.bin", "w")
"""
    edits = 'if lr == 0.03 and os.path.exists("new"): os.rename("new", "plot.yaml")\n'
    call = program(BOWL + writes + edits + PRINT, "lr={lr}", "data=data")
    sweep = call("-m", "lr=0.01,0.03,0.3")
    assert sweep.json("verdict.json")["best"] == {"lr": 0.03}
    assert "during the sweep: plot.yaml (for jobs 1-2). " in warnings_of(sweep)["changed-program"]
    assert "put {seed} into the command" in warnings_of(sweep)["single-seed"]
    resumed = call(f"resume={sweep.path}")
    call(f"resume={resumed.path}")
    # The first gives the same again, and the second ran during the edit.
    assert [each["argv"][0] for each in starts()[3:]] == ["lr=0.01", "lr=0.03"]


@pytest.mark.slow
def test_outputs_that_are_named_by_the_seed_or_replace_each_other_are_no_edit(program, starts):
    writes = """
import glob
open(keys["save"], "w").write(str(lr))
for old in glob.glob("step*.bin"): os.remove(old)
open(f"step{os.getpid()}.bin", "w")
"""
    call = program(BOWL + writes + PRINT, "lr={lr}", "save=model_{seed}.pt")
    sweep = call("-m", "lr=0.01,0.03", "seed=0,1")
    assert sweep.json("verdict.json")["best"] == {"lr": 0.03}
    assert "changed-program" not in warnings_of(sweep)
    call(f"resume={sweep.path}")
    assert len(starts()) == 4


@pytest.mark.slow
def test_a_first_job_that_diverges_again_does_not_show_that_the_program_is_the_same(program):
    diverges = "if lr == 1: loss = math.nan\n"
    first = program(BOWL + diverges + PRINT, "lr={lr}")("-m", "lr=1,0.03")
    changed = program(BOWL + "loss += 1\n" + diverges + PRINT, "lr={lr}")(f"resume={first.path}")
    assert changed.job(1).json()["val_loss"] == 2


@pytest.mark.slow
def test_an_edit_between_two_first_jobs_gives_no_winner(program, tmp_path):
    edits = 'if keys["n"] == "4": open("train.py", "a").write("# edited")\n'
    sweep = program(LOOP + edits, "n={n}")("-m", "+n=4,8")
    assert sweep.json("verdict.json")["best"] is None
    assert "train.py (for jobs 0-1)" in warnings_of(sweep)["changed-program"]


@pytest.mark.slow
@pytest.mark.parametrize("is_named", [True, False])
def test_resuming_repeats_a_job_whose_own_file_has_changed(program, tmp_path, is_named):
    names = ["a.dat", "b.dat"] if is_named else ["a.py", "b.py"]
    for name, text in zip(names, "12", strict=True):
        (tmp_path / name).write_text(text)
    reads = f'loss += float(open(keys["file"] + {"" if is_named else ".py"!r}).read())\n'
    call = program(BOWL + reads + PRINT, "lr={lr}", "file={file}")
    first = call("-m", "lr=0.03", "+file=a.dat,b.dat" if is_named else "+file=a,b")
    (tmp_path / names[1]).write_text("0")
    assert call(f"resume={first.path}").job(1).json()["val_loss"] == 1


def test_resuming_takes_the_same_command_and_no_file_holds_its_secret(program, run, starts):
    first = program(BOWL + PRINT, "lr={lr}", "api_key=hunter2hunter2")("-m", "lr=0.01,0.03")
    assert starts()[1]["argv"][1] == "api_key=hunter2hunter2"
    assert [
        path for path in first.path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()
    ] == []
    assert "ran another command" in program(BOWL, "lr={lr}")(f"resume={first.path}", status=2).err
    assert "needs its command again" in run(f"resume={first.path}", status=2).err


@pytest.mark.slow
def test_a_folder_that_is_used_again_keeps_what_the_program_wrote(program):
    call = program(
        BOWL + 'open(keys["out"] + "/weights", "x").write(str(lr))\n' + PRINT, "lr={lr}", "out={dir}"
    )
    first = call("lr=0.1")
    call("lr=0.2", f"hydra.run.dir={first.path}")
    assert [(first.path / name / "weights").read_text() for name in ("out-1", "out")] == ["0.1", "0.2"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="jobs run side by side only on Linux")
@pytest.mark.parametrize(
    ("words", "shares"), [((), {"4", "5", "6", "7"}), (("gpus_per_job=2",), {"4,5", "6,7"})]
)
def test_each_job_has_its_own_gpus(program, starts, monkeypatch, words, shares):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    holds = (
        'lock = "gpu" + os.environ["CUDA_VISIBLE_DEVICES"]\nos.mkdir(lock); time.sleep(0.3); os.rmdir(lock)\n'
    )
    sweep = program(BOWL + holds + PRINT, "lr={lr}", "out={dir}")("-m", "lr=range(1,7)", *words)
    assert statuses(sweep) == ["done"] * 6
    assert {each["gpus"] for each in starts()} == shares


@pytest.mark.parametrize(
    ("words", "arguments", "message"),
    [
        ("schedule=rangetest", "", "lr=auto"),
        ("-m schedule=rangetest,own", "", "lr=auto"),
        ("-m schedule=own,cosine schedule.warmup=2ep", "", "steps_per_epoch"),
        ("schedule=cosine", "{lr}", "sets its own rate"),
        ("-m parallel=2 lr=1,2", "", "--out {dir}"),
        ("batch_size=8", "", "write +batch_size=8, and put {batch_size} into"),
        ("+width=8", "", "Put {width} into the command"),
        ("task=text", "", "has its own task"),
        ("lr=auto", "", "lr=auto -- "),
        ("-m lr=1,2 hydra/sweeper=basic", "", "Leave out hydra/sweeper"),
    ],
)
def test_bad_input_is_refused_before_the_program_starts(program, tmp_path, words, arguments, message):
    assert message in program(BOWL, *arguments.split())(*words.split(), status=2).err
    assert not (tmp_path / "starts.jsonl").exists()


def test_a_program_without_updates_is_told_of_the_placeholders(program):
    sweep = program("print('val_loss=1')")("-m", "lr=auto", status=1)
    assert statuses(sweep) == ["failed"]
    assert "{dir}" in sweep.err
    assert "{lr}" in sweep.err


@pytest.mark.slow
def test_a_sweep_begins_with_the_program_as_it_is_and_keeps_the_groups_shares(program, starts, monkeypatch):
    monkeypatch.setattr("lrexp.report.sweep_results.write_sweep_report", write_sweep_report)
    call = program(LOOP)
    sweep = call("-m", "schedule=own,linear", "schedule.warmup=0", "lr=0.013,0.13")
    own = [0.013] * 10 + [0.0065] * 10
    assert len(starts()) == 4
    assert sweep.job(0).column("lr_1") == own
    assert sweep.job(1).column("lr_1") == approx([10 * rate for rate in own])
    assert sweep.job(3).column("lr_1") == approx([0.13 * (1 - step / 20) for step in range(20)])
    assert sweep.job(3).column("lr") == approx([0.013 * (1 - step / 20) for step in range(20)])
    verdict = sweep.json("verdict.json")
    assert (verdict["current"]["schedule"], verdict["current"]["lr"], verdict["best"]["lr"]) == (
        "own",
        0.013,
        0.13,
    )
    assert "null" not in sweep.out.partition("\n")[0]
    assert "(schedule=own lr=0.013)" in sweep.out
    assert "Training loss" in (sweep.path / "report.html").read_text()
    assert call(f"resume={sweep.path}").json("verdict.json") == verdict
    assert len(starts()) == 4


@pytest.mark.slow
def test_each_value_of_a_placeholder_has_its_own_length(program):
    sweep = program(LOOP, "n={n}")("-m", "+n=4,8", "schedule=cosine", "schedule.warmup=0")
    for job, steps in ((2, 4), (3, 8)):
        cosine = [0.013 * (1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps)]
        assert sweep.job(job).column("lr_1") == approx(cosine)


@pytest.mark.slow
def test_a_single_run_is_compared_with_the_program_as_it_is(program, starts, monkeypatch):
    monkeypatch.setattr("lrexp.report.run_page.write_run_report", write_run_report)
    call = program(LOOP)
    first = call("schedule=constant", "schedule.warmup=0")
    assert first.column("lr_1") == [0.013] * 20
    assert first.comparisons["current"]["match"] is False
    assert "step 19 loss" in first.out
    assert "moving average" in (first.path / "report.html").read_text()
    assert call(f"resume={first.path}", "lr=0.1").column("lr_1") == [0.1] * 20
    assert len(starts()) == 3


@pytest.mark.slow
def test_a_program_that_diverges_as_it_is_can_still_be_searched(program):
    slow = LOOP.replace(
        "    print(f", "    __import__('time').sleep(0.02 * loss.isnan().item())\n    print(f"
    )
    sweep = program(slow, "peak=100", "n=200")("-m", "lr=0.1")
    assert statuses(sweep) == ["diverged", "done"]
    assert max(sweep.job(1).column("lr_1")) == approx(0.1)
    assert sweep.json("verdict.json")["beats_current"] is True


@pytest.mark.slow
@pytest.mark.parametrize("saved", ["optimizer", "model"])
def test_a_job_that_starts_from_anothers_checkpoint_has_failed(program, saved):
    load = f'if os.path.exists("best.pt"): {saved}.load_state_dict(torch.load("best.pt"))\nscheduler ='
    save = f'    if step == 9: torch.save({saved}.state_dict(), "best.pt")\n    print(f'
    code = LOOP.replace("SGD", "Adam").replace("scheduler =", load).replace("    print(f", save)
    sweep = program(code)("-m", "lr=0.1", status=1)
    assert statuses(sweep) == ["done", "failed"]
    assert "{dir}" in sweep.job(1).json()["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher",
    ["basic", "joblib hydra.launcher.n_jobs=2", "submitit_local"],
    ids=lambda each: each.split()[0],
)
def test_another_launcher_runs_a_program(python, tmp_path, launcher):
    (tmp_path / "train.py").write_text(LOOP)
    words = ["-m", *f"hydra/launcher={launcher}".split(), "hydra.sweep.dir=s", "schedule=constant", "lr=0.1"]
    process = python("-m", "lrexp.run", *words, "--", sys.executable, "train.py", "token=hunter2hunter2")
    _, err = process.communicate()
    assert process.returncode == 0, err
    assert json.loads((tmp_path / "s/verdict.json").read_text())["best"] == {
        "schedule": "constant",
        "lr": 0.1,
    }
    assert (tmp_path / "starts.jsonl").read_text().count("hunter2hunter2") == 2
    assert [
        path for path in tmp_path.glob("s/**/*") if path.is_file() and b"hunter2" in path.read_bytes()
    ] == []


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a program after a SIGKILL of lrexp")
@pytest.mark.parametrize("parallel", [1, 2])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_a_sweep_and_its_finished_jobs_do(
    python, program, starts, tmp_path, number, parallel
):
    waits = 'if lr > 0.02 and not os.path.exists("go"): time.sleep(200)\n'
    call = program(BOWL + waits + PRINT, "lr={lr}", "out={dir}")
    words = ["-m", "lr=0.01,0.03,0.1", f"parallel={parallel}", "hydra.sweep.dir=s"]
    process = python("-m", "lrexp.run", *words, "--", sys.executable, "train.py", "lr={lr}", "out={dir}")
    while not (tmp_path / "starts.jsonl").exists() or len(starts()) < 1 + parallel:
        assert process.poll() is None, process.communicate()
        time.sleep(0.1)
    below = psutil.Process(process.pid).children(recursive=True)
    os.kill(process.pid, number)
    out, _ = process.communicate()
    deadline = time.monotonic() + 30
    while alive := [each for each in below if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]:
        assert time.monotonic() < deadline, alive
        time.sleep(0.1)
    assert number == signal.SIGKILL or "resume=s -- " in out
    Path(tmp_path, "go").touch()
    resumed = call("resume=s")
    assert "Finished already: job 0" in resumed.err
    assert statuses(resumed) == ["done"] * 3


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("ends", ["os._exit(0)", "os.kill(os.getpid(), signal.SIGTERM)"])
@pytest.mark.further_cases_slow
def test_a_program_that_ends_of_a_signal_to_the_whole_job_has_stopped(python, tmp_path, ends):
    signals = f"""
import signal
if lr == 0.03: print("val_loss=0", flush=True); os.kill(os.getppid(), signal.SIGTERM); {ends}
"""
    (tmp_path / "train.py").write_text(BOWL + signals + PRINT)
    words = ["-m", "lr=0.01,0.03", "hydra.sweep.dir=s", "--", sys.executable, "train.py", "lr={lr}"]
    process = python("-m", "lrexp.run", *words)
    _, err = process.communicate()
    assert process.returncode == 128 + signal.SIGTERM, err
    results = [json.loads((tmp_path / f"s/{job}/result.json").read_text()) for job in (0, 1)]
    assert [each["status"] for each in results] == ["done", "stopped"]
