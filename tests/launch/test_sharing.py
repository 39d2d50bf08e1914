"""Sweeps whose jobs share steps, against the same sweeps with `share_steps=false`."""

import json
import re
import signal
from importlib import import_module
from pathlib import Path

import psutil
import pytest
import torch
from pytest import approx
from torch.optim.optimizer import register_optimizer_step_post_hook

from lrexp.execution.stacked.stack import Stack
from tests.launch.same_folders import assert_same, both, contents, shared_steps

pytestmark = pytest.mark.usefixtures("no_plots")
slow = pytest.mark.slow

FIXTURES = Path(__file__).parents[1] / "fixtures"
WSD = ("schedule=wsd", "schedule.warmup=3")
# The first job's decay starts at step 16, with an update at the peak. So the two have 17 in common.
TWO = (*WSD, "steps=20,40")


@pytest.fixture
def alone(mine):
    """The words for a task whose jobs run one by one."""
    return lambda **keys: mine(stackable=False, **keys)


@pytest.fixture
def fixture_task(own, mine):
    """The words for the task of another file of tests/fixtures."""
    return lambda file, **keys: own((FIXTURES / file).read_text()) and mine(**keys)


def test_each_job_branches_from_the_one_that_it_has_most_in_common_with(run, alone):
    sweep = both(
        run,
        *alone(layer="dropout", groups=True),
        *WSD,
        "steps=40,20",
        "schedule.decay=10,5",
        "eval_every=25%",
    )
    # The decays start at steps 30, 35, 10 and 15, with an update at the peak.
    assert shared_steps(sweep) == [0, 31, 11, 16]
    assert [row["shared_steps"] for row in sweep.rows("summary.csv")] == ["0", "31", "11", "16"]
    assert (
        "Shared: jobs 1-3 took over 58 steps from other jobs, which saved 48% of the 120 updates."
        in sweep.err
    )
    assert "Not shared" not in sweep.err


@slow
def test_only_jobs_that_share_run_out_of_turn(run, alone):
    def order(*words):
        return re.findall(r"^job (\d) ", run("-m", *alone(), *words, "seed=0,1").err, re.MULTILINE)

    assert order(*TWO) == ["0", "2", "1", "3"]
    assert order("schedule=cosine", "steps=20,40") == ["0", "1", "2", "3"]


def test_shared_steps_are_not_trained(run, alone, monkeypatch):
    updates = []
    with register_optimizer_step_post_hook(lambda *_: updates.append(None)):
        run("-m", *alone(), *TWO)
    # The second job repeats the first update, as a check.
    assert len(updates) == 20 + 1 + (40 - 17)


@slow
def test_the_rates_decide_and_not_the_names(run, alone):
    keys = ("schedule=cosine,constant,wsd,linear,step", "schedule.warmup=6", "steps=30", "lr=0.01,0.02")
    # All reach the peak at step 6. wsd leaves it after step 24, and step before step 15.
    assert shared_steps(both(run, *alone(), *keys)) == [0, 0, 7, 7, 25, 25, 7, 7, 15, 15]


@slow
def test_a_job_may_be_the_start_of_another(run, alone):
    sweep = both(run, *alone(), "schedule=constant", "schedule.warmup=0", "steps=12,24,18", "eval_every=6")
    assert shared_steps(sweep) == [0, 12, 18]


@slow
@pytest.mark.parametrize(
    ("task", "keys"),
    [
        ({"layer": "norm"}, "eval_every=1 checkpoint_every=1"),
        ({"layer": "average"}, "checkpoint_every=null optimizer=sgd clip_norm=0.1"),
        ({"layer": "lazy"}, "accumulate=2 precision=bf16"),
        ({"stream": True, "noise": True}, "eval_every=15%"),
        ({"stream": True, "noise": True}, "workers=1"),
        ({"layer": "dropout"}, "tensorboard=true eval_every=10%"),
        ({"layer": "projection"}, "optimizer=adafactor"),
        ({"layer": "merged"}, "optimizer=muon"),
        ({}, "stop_after=25%,19"),
    ],
)
def test_folders_agree(run, alone, task, keys):
    if "muon" in keys and not hasattr(torch.optim, "Muon"):
        pytest.skip("needs torch 2.9")
    if "adafactor" in keys and not hasattr(torch.optim, "Adafactor"):
        pytest.skip("needs torch 2.5")
    expected = [0, 5, 10, 17] if "stop_after" in keys else [0, 17]
    assert shared_steps(both(run, *alone(**task), *TWO, *keys.split())) == expected


@slow
def test_fp16_shares_the_updates_that_it_skipped(run, alone):
    sweep = both(run, *alone(penalty=0), *TWO, "precision=fp16", "lr=3")
    assert shared_steps(sweep) == [0, 17]
    assert torch.load(sweep.path / "0/stable.pt")["scaler"]["scale"] < 2**16


@slow
def test_a_schedule_free_optimizer_stops_a_step_earlier(run, alone):
    pytest.importorskip("schedulefree")
    keys = (*alone(layer="norm"), *TWO, "optimizer=schedulefree", "eval_every=20%")
    assert shared_steps(both(run, *keys)) == [0, 16]
    assert shared_steps(both(run, *keys, "optimizer.weight_decay=${steps}")) == [0, 0]


@slow
def test_equal_rates_with_another_momentum_are_not_shared(run, alone):
    sweep = both(
        run, *alone(), "schedule=onecycle", "steps=20", "schedule.momentum=[0.85,0.95],[0.8,0.95],null"
    )
    assert sweep.job(0).column("lr") == sweep.job(1).column("lr") == sweep.job(2).column("lr")
    assert shared_steps(sweep) == [0, 0, 0]


@slow
def test_every_parameter_group_counts(run, own):
    code = """
import torch, lrexp
def build():
    rows, model = [(torch.ones(2), torch.ones(1))] * 8, torch.nn.Linear(2, 1)
    groups = [{"params": model.bias, "lr_scale": 0.1}, {"params": model.weight}]
    return lrexp.Task(model, rows, rows, torch.nn.MSELoss(), groups, stackable=False)
"""
    words = (own(code, task_mine="_target_: mine.build"), "task=mine", "batch_size=4", "baselines=[]")
    # The first group's peak is below both floors, so it never decays.
    sweep = both(run, *words, *WSD, "steps=20", "lr=0.01", "schedule.min_lr=0.002,0.004")
    assert sweep.job(0).column("lr") == sweep.job(1).column("lr")
    assert shared_steps(sweep) == [0, 17]


@slow
def test_torchs_schedulers_share_too(run, alone):
    scheduler = "+schedule.scheduler={_target_:torch.optim.lr_scheduler.StepLR,step_size:8}"
    keys = ("schedule=custom", scheduler, "schedule.scheduler.step_size=8,12,14", "steps=30")
    assert shared_steps(both(run, *alone(), *keys)) == [0, 8, 12]


@slow
def test_a_scheduler_that_touches_the_weights_is_not_shared(run, own):
    code = """
import torch
class Shrinking(torch.optim.lr_scheduler.LRScheduler):
    def __init__(self, optimizer, total_steps):
        self.total = total_steps
        super().__init__(optimizer)
    def get_lr(self):
        self.optimizer.param_groups[0]["params"][0].data.mul_(1 - 1 / self.total)
        return self.base_lrs
"""
    flag = own(code, schedule_mine="_target_: mine.Shrinking")
    sweep = both(run, flag, "schedule=mine", "steps=10,20", "baselines=[]")
    assert shared_steps(sweep) == [0, 0]
    assert "Not shared: the steps of jobs 0-1, because the scheduler may do more than set" in sweep.err


@slow
def test_range_tests_and_tasks_that_know_the_length_are_not_shared(run, alone):
    assert shared_steps(both(run, *alone(), "schedule=rangetest", "steps=20", "eval_every=5,10")) == [0, 0]
    assert shared_steps(both(run, *alone(width="${steps}"), *TWO)) == [0, 0]


@pytest.mark.parametrize(
    ("place", "path"),
    [
        ("object", "loss.calls"),
        pytest.param("list", "loss.seen", marks=slow),
        pytest.param("buffer", "loss._buffers['calls']", marks=slow),
        pytest.param("closure", "loss.calls", marks=slow),
        pytest.param("partial", "loss.keywords['seen']", marks=slow),
        pytest.param("default", "loss.__defaults__[0]", marks=slow),
        pytest.param("method", "loss.__self__.calls", marks=slow),
        pytest.param("layer", "model.3.counter", marks=slow),
        pytest.param("hook", ".counter", marks=slow),
        pytest.param("patched", "model.1.forward.counter", marks=slow),
        pytest.param("data", "train.calls", marks=slow),
    ],
)
def test_state_that_no_snapshot_holds_prevents_sharing(run, fixture_task, place, path):
    sweep = both(run, *fixture_task("stateful.py", place=place), *TWO)
    assert shared_steps(sweep) == [0, 0]
    assert "Not shared: the steps of job 0, because " in sweep.err
    assert f"{path} may change in training" in sweep.err


@slow
@pytest.mark.parametrize(("place", "path"), [("global", "loss.CALLS"), ("namespace", "loss.STATE.calls")])
def test_global_state_prevents_sharing(run, fixture_task, place, path):
    sweep = run("-m", *fixture_task("stateful.py", place=place), *TWO)
    assert shared_steps(sweep) == [0, 0]
    assert f"{path} may change in training" in sweep.err


@slow
def test_state_in_a_worker_process_prevents_sharing(run, fixture_task):
    sweep = both(run, *fixture_task("stateful.py", place="data"), *TWO, "workers=1")
    assert shared_steps(sweep) == [0, 0]
    assert "train.calls may change in training" in sweep.err


@slow
@pytest.mark.parametrize(
    "generator",
    ["random.Random(0).random", "np.random.RandomState(0).rand", "np.random.default_rng(0).random",
     "partial(torch.rand, (), generator=torch.Generator())", "iter(range(999)).__next__"],
)  # fmt: skip
def test_a_generator_of_the_tasks_own_prevents_sharing(run, own, generator):
    code = f"""
import random
from functools import partial
import numpy as np, torch, lrexp
def build():
    rows, draw = [(torch.ones(2), torch.ones(1))] * 8, {generator}
    return lrexp.Task(torch.nn.Linear(2, 1), rows, rows, lambda out, y: (out - y * draw()).square().mean())
"""
    flag = own(code, task_mine="_target_: mine.build")
    sweep = both(run, flag, "task=mine", "batch_size=4", "baselines=[]", *TWO)
    assert shared_steps(sweep) == [0, 0]
    assert "because loss.draw" in sweep.err


@slow
def test_a_task_that_differs_from_job_to_job_is_not_shared(run, own):
    code = """
import torch, lrexp
from hydra.core.hydra_config import HydraConfig
def build():
    rows = [(torch.ones(2), torch.ones(1) * HydraConfig.get().job.num)] * 8
    return lrexp.Task(torch.nn.Linear(2, 1), rows, rows, torch.nn.MSELoss(), stackable=False)
"""
    flag = own(code, task_mine="_target_: mine.build")
    sweep = both(run, flag, "task=mine", "batch_size=4", "baselines=[]", *TWO)
    assert shared_steps(sweep) == [0, 0]
    assert "job 1, because the task gives another first loss in each job." in sweep.err


@slow
@pytest.mark.parametrize(("every", "steps"), [("7,null", 0), ("null,7", 7)])
def test_a_validation_that_changes_the_model_ends_the_sharing(run, own, every, steps):
    code = """
import torch, lrexp
class Drifting(torch.nn.Linear):
    def forward(self, x):
        if not self.training:
            self.bias.data += 0.1
        return super().forward(x)
def build():
    rows = [(torch.ones(2), torch.ones(1))] * 8
    return lrexp.Task(Drifting(2, 1), rows, rows, torch.nn.MSELoss())
"""
    flag = own(code, task_mine="_target_: mine.build")
    keys = (*WSD, "steps=20", "checkpoint_every=null", f"eval_every={every}")
    sweep = both(run, flag, "task=mine", "batch_size=4", "baselines=[]", *keys)
    assert shared_steps(sweep) == [0, steps]
    assert "because validating changes the model." in sweep.err


# Weight decay multiplies the weights by about -lr at each step, until they overflow.
DIVERGING = (*TWO, "optimizer=sgd", "optimizer.weight_decay=1")


def test_jobs_that_diverge_in_the_shared_part_keep_their_own_checkpoints(run, alone):
    sweep = both(run, *alone(), *DIVERGING, "lr=1e4", "checkpoint_every=15%")
    results = [sweep.job(job).json() for job in range(2)]
    assert [(each["status"], each["steps"]) for each in results] == [("diverged", 11)] * 2
    assert [torch.load(sweep.path / f"{job}/checkpoint.pt")["step"] for job in range(2)] == [9, 6]


@slow
def test_a_job_that_diverges_after_it_branched_keeps_a_checkpoint_of_the_shared_part(run, alone):
    sweep = both(run, *alone(), *DIVERGING, "lr=100", "checkpoint_every=35%")
    assert (shared_steps(sweep), sweep.job(1).json()["status"]) == ([0, 17], "diverged")
    assert torch.load(sweep.path / "1/checkpoint.pt")["step"] == 14


@slow
@pytest.mark.parametrize(("send", "call"), [("SIGKILL", 12), ("SIGKILL", 24), ("SIGINT", 12), ("SIGINT", 30)])
def test_a_sweep_that_is_killed_resumes_to_the_same_results(run, spawn, own, tmp_path, send, call):
    """Job 0 makes 20 updates. Call 12 is in the shared part, and job 1 takes over after call 21."""
    code = (
        (FIXTURES / "tasks.py").read_text()
        + """

def killing(call, send):
    def loss(output, target):
        # In a file, which unlike a counter is no state of the task's
        with open("calls", "ab") as file:
            if output.requires_grad and file.write(b".") and file.tell() == call:
                file.flush()
                os.kill(os.getpid(), getattr(signal, send))
        return nn.functional.cross_entropy(output, target)

    return lrexp.Task(nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 2)), data(), data(20), loss)
"""
    )
    flag = own(code, task_mine=f"{{_target_: mine.killing, call: {call}, send: {send}}}")
    words = ("-m", flag, "task=mine", "batch_size=8", "baselines=[]", *WSD, "steps=20,40,60", "eval_every=7")
    killed = spawn(*words, status=-signal.SIGKILL if send == "SIGKILL" else 130)
    left = {path.name for path in killed.path.glob("*/*") if path.is_file()}
    assert not any(name.startswith("tmp") or name.endswith(".tmp") for name in left)
    # Where job 0 or job 1 would have been alone, with a checkpoint after each quarter
    job, saved = {12: (0, 10), 24: (1, 10), 30: (1, 20)}[call]
    stopped = {12: 12, 24: 20, 30: 26}[call]
    checkpoint = torch.load(killed.path / str(job) / "checkpoint.pt")
    assert checkpoint["step"] == (saved if send == "SIGKILL" else stopped)
    resumed, plain = run(f"resume={killed.path}"), run(*words, "share_steps=false")
    for number in range(3):
        ours, theirs = resumed.job(number), plain.job(number)
        assert ours.rows() == theirs.rows()
        assert ours.json("notes.json")["evaluations"] == theirs.json("notes.json")["evaluations"]
    assert "changed-mid-run" not in json.dumps(resumed.json("verdict.json"))
    # Jobs that had not started share again.
    assert shared_steps(resumed)[2] == (33 if call == 12 else 0)


@slow
def test_a_job_that_fails_leaves_the_others_alone(run, alone):
    sweep = run("-m", *alone(), *WSD, "steps=20,2,40", status=1)
    assert [sweep.job(job).json()["status"] for job in range(3)] == ["done", "failed", "done"]
    assert shared_steps(sweep) == [0, 0, 17]


@slow
def test_a_full_disk_costs_only_the_sharing(run, alone, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: psutil.disk_usage(str(path))._replace(free=1000))
    sweep = both(run, *alone(), *TWO)
    assert shared_steps(sweep) == [0, 0]
    assert "because a snapshot cannot be kept (the disk is nearly full)." in sweep.err


@slow
def test_a_warmup_that_is_a_share_is_named_with_the_way_out(run, alone):
    sweep = run("-m", *alone(), "schedule=wsd", "steps=40,80")
    assert shared_steps(sweep) == [0, 0]
    assert "schedule.warmup=5% is a share of the run" in sweep.err
    assert "as in schedule.warmup=2," in sweep.err
    followed = run("-m", *alone(), "schedule=wsd", "steps=40,80", "schedule.warmup=2")
    assert (shared_steps(followed), "is a share" in followed.err) == ([0, 33], False)
    assert "is a share" not in run("-m", *alone(), "schedule=wsd,cosine", "steps=40").err


@slow
def test_other_launchers_do_not_share(run, alone):
    shared, basic = run("-m", *alone(), *TWO), run("-m", *alone(), *TWO, "hydra/launcher=basic")
    assert shared_steps(basic) == [0, 0]
    assert_same(shared, basic)


@slow
@pytest.mark.parametrize(
    ("kind", "variant"),
    [("classifier", "weighted"), ("classifier", "arrow"), ("lm", "lora")],
)
def test_a_hugging_face_trainer_shares_with_one_model_in_memory(run, fixture_task, kind, variant):
    pytest.importorskip("transformers")
    sweep = both(run, *fixture_task("trainers.py", kind=kind, variant=variant), *TWO, "eval_every=30%")
    assert shared_steps(sweep) == [0, 17]
    assert set(import_module("mine").MODELS_ALIVE) == {0}


LIGHTNING = """
import lightning, torch, torchmetrics, lrexp
from torch.utils.data import DataLoader

class Module(lightning.LightningModule):
    def __init__(self, reads):
        super().__init__()
        self.reads, self.net = reads, torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.Dropout(0.1))
        self.seen = torchmetrics.MeanMetric()
        self.register_buffer("shift", torch.zeros(()))

    def train_dataloader(self):
        points = torch.randn(48, 4, generator=torch.Generator().manual_seed(0))
        return DataLoader([(point, int(point[0] > 0)) for point in points], 8)

    val_dataloader = train_dataloader

    def on_train_epoch_start(self):
        self.shift += 0.01 * self.current_epoch

    def training_step(self, batch, index):
        loss = self.validation_step(batch) + self.shift + 1e-3 * (index + self.global_step)
        self.seen.update(loss.detach())
        self.log("seen", self.seen, on_step=False, on_epoch=True)
        self.log("loss", loss, on_epoch=True)
        return loss * (getattr(self.trainer, self.reads) if self.reads else 1)

    def on_train_epoch_end(self):
        logged = self.trainer.callback_metrics
        self.shift += 0.1 * (logged["seen"] + logged["loss_epoch"])

    def validation_step(self, batch):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())

def build(reads=None):
    return lrexp.Task.from_lightning(Module(reads))
"""


@slow
def test_a_lightning_module_shares_unless_it_reads_the_length(run, own):
    pytest.importorskip("lightning")
    words = (own(LIGHTNING, task_mine="_target_: mine.build"), "task=mine", "batch_size=8", "baselines=[]")
    # Jobs branch within an epoch of 6 steps, at its end, and where another job ends.
    assert shared_steps(both(run, *words, *WSD, "steps=20,21,40", "schedule.decay=4")) == [0, 17, 18]
    assert shared_steps(both(run, *words, "schedule=constant", "schedule.warmup=0", "steps=9,20,15")) == [
        0,
        9,
        15,
    ]
    sweep = both(run, *words, *TWO, "+task.reads=max_epochs")
    assert shared_steps(sweep) == [0, 0]
    assert "because the task reads trainer.max_epochs" in sweep.err


# Stacks round differently, and so does a stack of another size.


def assert_close(sweep, other):
    for number in range(len(other.rows("summary.csv"))):
        ours, theirs = contents(sweep.job(number)), contents(other.job(number))
        assert ours.keys() == theirs.keys()
        assert sweep.job(number).column("lr") == other.job(number).column("lr")
        losses = other.job(number).column("loss")
        assert sweep.job(number).column("loss") == approx(losses, rel=1e-3, nan_ok=True)
        notes = [each.job(number).json("notes.json") for each in (sweep, other)]
        assert notes[0]["evaluations"] == [approx(each, rel=1e-3) for each in notes[1]["evaluations"]]
        for name in ours.keys() & {"checkpoint.pt", "stable.pt"}:
            saved = [torch.load(each.path / str(number) / name) for each in (sweep, other)]
            for field in ("step", "position", "scheduler", "resumes"):
                assert saved[0][field] == saved[1][field]
            for part in (lambda each: each["model"], lambda each: each["optimizer"]["state"]):
                torch.testing.assert_close(*map(part, saved), rtol=1e-3, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "keys", "expected"),
    [
        ("tanh", "eval_every=15%", [0, 11, 16, 31]),
        pytest.param("dropout", "optimizer=sgd", [0, 11, 16, 31], marks=slow),
        pytest.param("average", "eval_every=12", [0, 11, 16, 31], marks=slow),
        pytest.param("tanh", "seed=0,1", [0, 0, 11, 11, 16, 16, 31, 31], marks=slow),
        pytest.param("tanh", "optimizer.weight_decay=0,0.5", [0, 0, 11, 11, 16, 16, 31, 31], marks=slow),
        pytest.param("tanh", "stop_after=14", [0, 11, 14, 14], marks=slow),
    ],
)
def test_the_jobs_of_a_stack_share_a_row_until_their_rates_part(run, mine, layer, keys, expected):
    words = ("-m", *mine(layer=layer), *TWO, "schedule.decay=10,5", keys)
    sweep = run(*words)
    assert "Stacked: jobs 0-" in sweep.err
    assert "Not stacked" not in sweep.err
    # Which of two jobs is the one that trains their common steps does not matter.
    assert sorted(shared_steps(sweep)) == expected
    assert_close(sweep, run(*words, "hydra/launcher=basic"))


@slow
@pytest.mark.parametrize("lrs", ["1e4,0.01", "100,0.01"])
def test_a_stacks_jobs_may_diverge_in_the_shared_part(run, mine, lrs):
    words = ("-m", *mine(), *DIVERGING, f"lr={lrs}", "checkpoint_every=15%")
    sweep, basic = run(*words), run(*words, "hydra/launcher=basic")
    assert "Not stacked" not in sweep.err
    statuses = [row["status"] for row in sweep.rows("summary.csv")]
    assert statuses == [row["status"] for row in basic.rows("summary.csv")]
    assert statuses[2:] == ["diverged", "done"]
    assert max(shared_steps(sweep)) == 17
    assert_close(sweep, basic)


@slow
def test_a_stack_that_is_stopped_in_the_shared_part_saves_every_job(run, mine, monkeypatch):
    words = ("-m", *mine(), *TWO, "schedule.decay=10,5")
    train = Stack.train

    def interrupting(stack, updates):
        train(stack, updates)
        if stack.first_job.step == 5:  # job 0's first checkpoint
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(Stack, "train", interrupting)
        stopped = run(*words, status=130)
    assert [torch.load(stopped.path / f"{job}/checkpoint.pt")["step"] for job in range(4)] == [5] * 4
    resumed, basic = run(f"resume={stopped.path}"), run(*words, "hydra/launcher=basic")
    for job in range(4):
        assert resumed.job(job).column("loss") == approx(basic.job(job).column("loss"), rel=1e-3)


def test_a_stack_does_not_share_a_few_steps(run, mine):
    assert shared_steps(run("-m", *mine(), "schedule=cosine,linear", "schedule.warmup=6", "steps=50")) == [
        0,
        0,
    ]


@slow
def test_a_large_model_leaves_the_stack_to_share(run):
    words = ("-m", "task=text", "baselines=[]", "schedule.warmup=2")
    sweep = run(*words, "schedule=wsd", "steps=10,15")
    assert "Not stacked: jobs 0-1, because sharing steps saves more." in sweep.err
    assert shared_steps(sweep) == [0, 9]
    assert "Stacked: jobs 0-1" in run(*words, "schedule=cosine", "steps=10,15").err
