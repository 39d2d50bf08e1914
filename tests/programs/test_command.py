"""`lrexp watch` as a user runs it: the folder, the exit status, bad input and signals."""

import csv
import html
import json
import os
import shlex
import signal
import site
import subprocess
import sys
import threading
import time
import venv
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

import lrexp
from lrexp.__main__ import main
from lrexp.programs import running
from lrexp.programs.watcher import Watcher
from lrexp.store.locks import locked
from tests.gloo import END_RANK

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and terminals")
slow = pytest.mark.slow

TRAIN = """
import json, os, sys, time, torch
steps, length, then = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
print(sys.argv)
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, length)
used = []
for step, _ in enumerate(torch.utils.data.DataLoader(range(steps), num_workers=then == "exit")):
    model(torch.ones(2)).sum().backward()
    used.append(optimizer.param_groups[0]["lr"])
    optimizer.step()
    scheduler.step()
    if step % 10 == 9:
        print(f"step {step + 1} | loss {1 / (step + 1):.4f}", flush=True)
print("val_loss: 0.25", flush=True)
with open("used.json", "w") as file:
    json.dump(used, file)
if then == "exit":
    time.sleep(2)
    os._exit(3)
time.sleep(float(then))
"""
# Counts its signals, and takes a second to save after the first
SAVER = """
import signal, sys, time
got = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, _: got.append(number))
print("ready", flush=True)
while not got:
    time.sleep(0.01)
time.sleep(1)
print("saved after", *got)
sys.exit(7)
"""


@pytest.fixture
def watch(tmp_path, monkeypatch, capfd):
    """`lrexp watch --out w ...` in this process. Returns the status, the output and the errors."""
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(TRAIN)
    return lambda *words: (main(["watch", "--out", "w", *map(str, words)]), *capfd.readouterr())


def train(*words):
    return "--", sys.executable, "train.py", *words


def column(path, name="lr"):
    with Path(path).open(newline="") as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def stored(path):
    return json.loads(Path(path).read_text())


@slow
def test_a_program_in_an_environment_without_lrexp_and_its_folder(watch, capfd, monkeypatch):
    venv.create("env")
    packages = next(Path("env").glob("lib/*/site-packages"))
    (packages / "torch.pth").write_text("\n".join(site.getsitepackages()))
    Path("mine").mkdir()
    Path("mine/sitecustomize.py").write_text("import sys; sys.modules['lrexp'] = None; print('mine ran')")
    monkeypatch.setenv("PYTHONPATH", "mine")
    monkeypatch.setenv("SOME_VARIABLE", "private-value")
    command = "--", "env/bin/python", "train.py", 100, 100, 0, "--hf_token", "hf_abcdef"
    status, out, err = watch("--expect", "cosine,total=100", *command)

    assert status == 0, err
    assert out.startswith("mine ran\n") and "hf_abcdef" in out and "lrexp" not in out
    assert "Look ahead from step 20 to 100: cosine" in err
    assert column("w/trace.csv") == column("w/preview.csv") == stored("used.json")
    assert Path("w/output.log").read_text() == out.replace("hf_abcdef", "***")
    result = stored("w/result.json")
    assert (result["status"], result["steps"], result["val_loss"]) == ("done", 100, 0.25)
    assert "look ahead" in Path("w/report.html").read_text().lower()
    for file in Path("w").rglob("*"):
        assert b"hf_abcdef" not in file.read_bytes() and b"private-value" not in file.read_bytes()

    assert main(["check", "w", "--json"]) == 0
    assert json.loads(capfd.readouterr().out) == stored("w/check.json")
    Path("w/report.html").unlink()
    for words in ("diff w w/preview.csv", "translate w --to lrexp", "report w", "report w --out joint"):
        assert main(words.split()) == 0, words
    assert Path("w/report.html").is_file()
    assert column("joint/summary.csv", "val_loss") == [0.25]


@slow
def test_preview_names_a_rebound_on_the_third_day_and_ends_the_program(watch):
    status, _, err = watch("--preview", "--steps", 60_000, *train(60_000, 50_000, 0))
    assert status == 1
    assert "warning: rebound at step 50,001 (looking ahead)" in err
    assert (len(column("w/trace.csv")), len(column("w/preview.csv"))) == (20, 60_000)
    assert [each["rule"] for each in stored("w/check.json")["findings"]] == ["rebound"]
    assert stored("w/result.json")["status"] == "stopped"
    assert "Schedule of the updates so far:" in Path("w/report.html").read_text()
    assert main(["check", "w"]) == 1


@slow
def test_the_page_of_a_preview_reproduces_the_look_ahead(watch):
    # Its first 20 updates are those of a constant rate.
    Path("train.py").write_text(TRAIN.replace("CosineAnnealingLR", "StepLR"))
    assert watch("--preview", "--steps", 1000, *train(1000, 400, 0))[0] == 0
    page = Path("w/report.html").read_text()
    command = page.partition("<h2>Reproduce it</h2>")[2].partition("</pre>")[0]
    words = shlex.split(html.unescape(command).partition("lrexp.run")[2])
    again = [sys.executable, "-m", "lrexp.run", *words, "dry_run=true", "hydra.run.dir=again"]
    subprocess.run(again, check=True)
    assert column("again/trace.csv") == pytest.approx([0.01 * 0.1 ** (step // 400) for step in range(1000)])

    Path("w/report.html").unlink()
    assert main(["report", "w"]) == 0
    assert command in Path("w/report.html").read_text()


@slow
def test_preview_without_a_length_exits_with_2(watch):
    status, _, err = watch("--preview", *train(60_000, 50_000, 0))
    assert status == 2
    assert "--steps" in err


@slow
def test_stop_ends_a_program_at_a_live_finding(watch):
    status, _, err = watch("--stop", *train(60, 30, 200))
    assert status == 1
    assert err.count("warning: rebound at step 31") == 1


@slow
def test_a_program_that_ends_abruptly_keeps_its_status_and_its_trace(watch):
    status, _, err = watch(*train(600, 30, "exit"))
    assert status == 3
    assert column("w/trace.csv") == stored("used.json")
    assert "rebound" in err


RESUME = """
import os, signal, time, torch
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda x: min((x + 1) / 20, (200 - x) / 180))
if resumed := os.path.exists("last.pt"):
    for each, state in zip((model, optimizer), torch.load("last.pt")):
        each.load_state_dict(state)
print("resumed:", resumed, flush=True)
for step in range(1, 61):
    model(torch.ones(2)).sum().backward()
    optimizer.step(), scheduler.step()
    if step == 50 and not resumed:
        torch.save([model.state_dict(), optimizer.state_dict()], "last.pt")
time.sleep(200)
"""


@slow
def test_a_resume_without_the_schedulers_state_after_everything_was_killed(watch, python):
    Path("resume.py").write_text(RESUME)
    first = python("-m", "lrexp", "watch", "--out", "w", "--", sys.executable, "resume.py")
    while not (Path("w/watch.json").exists() and len(column("w/trace.csv")) == 60):
        assert first.poll() is None
        time.sleep(0.2)
    children = psutil.Process(first.pid).children()
    first.kill()
    assert all(is_gone(child.pid) for child in children)

    status, _, err = watch("--stop", "--", sys.executable, "resume.py")
    assert status == 1
    assert "goes on at step 50" in err and "warning: warmup-replay at step 51" in err
    assert column("w/trace.csv", "step")[:52] == list(range(52))
    assert Path("w/output.log").read_text() == "resumed: False\nresumed: True\n"
    assert not Path("w/.previous").exists()


RANKS = """
import json, torch, accelerate, torch.distributed.optim
accelerator = accelerate.Accelerator(cpu=True)
model, head = torch.nn.Linear(4, 4), torch.nn.Linear(1, 1)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
model, optimizer, scheduler = accelerator.prepare(
    model, optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: max(0, 1 - step / 60))
)
sharded = torch.distributed.optim.ZeroRedundancyOptimizer(head.parameters(), torch.optim.SGD, lr=0.5)
decay, used = torch.optim.lr_scheduler.StepLR(sharded, 30), []
for step in range(60):
    accelerator.backward(model(torch.ones(4)).sum() + head(torch.ones(1)).sum())
    used.append([each.param_groups[0]["lr"] for each in (optimizer, sharded)])
    optimizer.step(), scheduler.step(), sharded.step()
    if accelerator.is_main_process:
        decay.step()
if accelerator.is_main_process:
    json.dump(used, open("used.json", "w"))
accelerator.end_training()
"""


@slow
@pytest.mark.skipif(find_spec("accelerate") is None, reason="needs accelerate")
def test_torchrun_with_two_ranks_under_accelerate(watch):
    Path("ranks.py").write_text(RANKS + END_RANK)
    torchrun = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
    )
    status, _, err = watch(
        "--steps", 60, "--", sys.executable, *torchrun, "--local-addr=127.0.0.1", "ranks.py"
    )
    assert status == 0, err
    first, second = map(list, zip(*stored("used.json"), strict=True))
    assert column("w/trace.csv") == column("w/preview.csv") == first
    assert column("w/trace-1.csv") == column("w/preview-1.csv") == second
    found = {each["rule"]: each["step"] for each in stored("w/check.json")["findings"]}
    assert found == {"ends-early": 30, "ranks-differ": 30}


DEEPSPEED = """
import json, deepspeed, torch
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # which it would compile
schedule = {"warmup_num_steps": 10, "total_num_steps": 40, "warmup_max_lr": [0.1, 0.05]}
used = []
for stage in (0, 2, 3):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.AdamW([{"params": [model.weight]}, {"params": [model.bias]}], lr=0.1)
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 2,
        "scheduler": {"type": "WarmupDecayLR", "params": schedule},
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000},
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    used.append([])
    for batch in range(80):
        engine.backward(engine(torch.ones(1, 2)).sum())
        used[-1] += [engine.get_lr()] * (batch % 2)
        engine.step()
json.dump(used, open("used.json", "w"))
"""


@slow
@pytest.mark.skipif(find_spec("deepspeed") is None, reason="needs deepspeed")
def test_deepspeed_whose_zero_steps_each_group_apart(watch):
    Path("engine.py").write_text(DEEPSPEED + END_RANK)
    launch = "RANK=0 LOCAL_RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=0 DS_ACCELERATOR=cpu"
    status, _, err = watch("--steps", 40, "--", "env", *launch.split(), sys.executable, "engine.py")
    assert status == 0, err
    for name, used in zip(("trace", "trace-1", "trace-2"), stored("used.json"), strict=True):
        assert len(used) == 40
        assert lrexp.read(f"w/{name}.csv").rates.T.tolist() == used
    assert lrexp.read("w/preview.csv").rates.T.tolist() == stored("used.json")[0]


@slow
def test_a_full_disk_never_harms_the_program(python, tmp_path):
    import resource

    (tmp_path / "train.py").write_text(TRAIN.replace('open("used.json"', 'open("/dev/null"'))
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))  # noqa: E731
    process = python("-B", "-m", "lrexp", "watch", "--out", "w", *train(1500, 1500, 0), preexec_fn=limit)
    out, err = process.communicate()
    assert process.returncode == 0, err
    assert out.endswith("val_loss: 0.25\n")
    assert "The trace ends here" in err and "output.log is incomplete" in err
    assert "Traceback" not in err and "warning" not in err


def test_an_error_in_lrexp_never_harms_the_program(watch, monkeypatch):
    monkeypatch.setattr(Watcher, "poll", lambda _: 1 / 0)
    status, out, err = watch("--", "sh", "-c", "sleep 0.3; echo done")
    assert (status, out) == (0, "done\n")
    assert err.count("lrexp has stopped watching") == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--", "pyhton", "train.py"], "The command 'pyhton' is not found"),
        (["--", "train.py"], "Write python train.py"),
        (["--", "python train.py"], "Write it without the quotes"),
        (["--", "CUDA_VISIBLE_DEVICES=0", "python"], "Put env before it"),
        ([], "No command is given"),
        (["--expect", "cosin", "--", "true"], "--expect cosin is not known"),
        (["--steps", "0", "--", "true"], "--steps=0"),
        (["--out", "train.py", "--", "true"], "Cannot write"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(watch, words, message):
    status, _, err = watch(*words)
    assert status == 2
    assert message in err
    assert not Path("w").exists()


def test_a_folder_in_use(watch):
    with locked(Path("w").absolute()):
        status, out, err = watch("--", "echo", "ran")
    assert (status, out) == (2, "")
    assert "The folder w is in use" in err


@pytest.mark.parametrize(
    ("script", "status", "message"),
    [
        ("true", 2, "error: No update of a torch optimizer was seen"),
        ("exit 5", 5, "exited with status 5, before any update"),
        ("kill -9 $$", 137, "was killed by SIGKILL"),
    ],
)
def test_a_program_without_an_update(watch, script, status, message):
    found, _, err = watch("--", "sh", "-c", script)
    assert found == status
    assert message in err


def test_a_launch_that_fails_before_its_first_update_leaves_the_earlier_run(watch):
    Path("w").mkdir()
    for name in ("trace.csv", "result.json", "output.log"):
        Path("w", name).write_text("earlier\n")
    assert watch("--", "sh", "-c", "echo typo; exit 1")[0] == 1
    files = {file.name: file.read_text() for file in Path("w").glob("[!.]*")}
    assert files == {"trace.csv": "earlier\n", "result.json": "earlier\n", "output.log": "earlier\ntypo\n"}


def test_input_words_and_a_terminal_pass_through(python, tmp_path):
    ours, terminal = os.openpty()
    script = "import os, sys; print(input(), sys.argv[1:], os.isatty(1), os.isatty(2), '\\033[1m')"
    words = "-m", "lrexp", "watch", "--out", "w", "--", sys.executable, "-c", script, "--", "$HOME *"
    python(*words, stdin=subprocess.PIPE, stdout=terminal).communicate("typed\n")
    line = "typed ['--', '$HOME *'] True False \033[1m"
    assert os.read(ours, 200).decode() == f"{line}\r\n"
    assert (tmp_path / "w/output.log").read_bytes().decode() == f"{line}\n"


def to_every_process(pid, number):
    """As SLURM does."""
    for process in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
        process.send_signal(number)


@slow
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (to_every_process, signal.SIGTERM)],
)
def test_a_signal_reaches_the_program_once_and_it_has_time_to_save(python, send, number):
    process = python("-m", "lrexp", "watch", "--", sys.executable, "-c", SAVER, start_new_session=True)
    assert process.stdout.readline() == "ready\n"
    send(process.pid, number)
    assert process.communicate()[0] == f"saved after {int(number)}\n"
    assert process.returncode == 7


def is_gone(pid):
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.02)
    return False


# A daemon in a session of its own, whose parent is gone and which ignores SIGTERM
DAEMON = "(setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 100' &); exec sleep 100"


def test_no_process_outlives_a_kill_of_lrexp(python):
    code = "import pathlib, sys; from lrexp.programs.running import run_program as run; "
    process = python("-c", code + "run(['sh', '-c', sys.argv[1]], pathlib.Path('job'), echo=True)", DAEMON)
    daemon, children = int(process.stdout.readline()), psutil.Process(process.pid).children()
    process.kill()
    assert all(map(is_gone, [daemon, *(child.pid for child in children)]))


def test_a_stop_kills_what_outlasts_the_grace(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "GRACE_SECONDS", 0.3)
    stop, lines = threading.Event(), []
    ended = running.run_program(
        ["sh", "-c", DAEMON], tmp_path, on_line=lambda x: (lines.append(x), stop.set()), stop=stop
    )
    assert (ended.status, ended.stopped) == (-signal.SIGTERM, True)
    assert is_gone(int(lines[0]))
