"""A resumed job equals the unbroken one, or is refused: with hidden state, or after a change of the task."""

import importlib
import json
import sys
from pathlib import Path

import pytest
import torch

from tests.launch.same_folders import both, shared_steps

pytestmark = pytest.mark.usefixtures("no_plots")
slow = pytest.mark.slow

STATEFUL = (Path(__file__).parents[1] / "fixtures/stateful.py").read_text()
TASK = """
import ctypes, random, types
import numpy as np, torch, lrexp
from torch import nn
from torch.nn import functional as F

class Rows(torch.utils.data.Dataset):
    def __init__(self, labels):
        self.points = torch.randn(48, 4, generator=torch.Generator().manual_seed(0))
        self.labels = labels
    def __len__(self):
        return 48
    def __getitem__(self, index):
        return self.points[index], self.labels[index]

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 8), nn.Linear(8, 2)
        # INIT
    def forward(self, x):
        x = self.first(x).tanh()
        # FORWARD
        return self.last(x)

def build():
    labels = [index % 2 for index in range(48)]
    keys = {"metrics": {"size": lambda output, target: output.abs().mean()}}
    # BUILD
    return lrexp.Task(Net(), Rows(labels), Rows([0, 1] * 24), F.cross_entropy, **keys)
"""
WORDS = ("task=mine", "batch_size=8", "baselines=[]", "steps=12")
NOISY = """
    def collate(rows):
        points, labels = torch.utils.data.default_collate(rows)
        return points + {}, labels
    keys["collate"] = collate"""
SYMPY = "import sympy.core.random; sympy.core.random.seed(0)" + NOISY.format("sympy.core.random.random()")
IN_C = "libc = ctypes.CDLL(None); libc.srand(0)" + NOISY.format("libc.rand() % 7")


@pytest.fixture
def task(own, monkeypatch):
    """Writes the task with these lines in it, as a user would between two commands."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(code=TASK, option="", **lines):
        for name, line in lines.items():
            code = code.replace(f"# {name.upper()}", line)
        sys.modules.pop("mine", None)
        flag = own(code, task_mine=f"_target_: mine.build\n{option}")
        importlib.invalidate_caches()
        return flag, *WORDS

    return write


def as_stored_without_records(folder):
    for path in folder.rglob("origin.json"):
        origin, checkpoint = json.loads(path.read_text()), torch.load(path.with_name("checkpoint.pt"))
        del origin["data_checksums"], checkpoint["run"]["origin"]["data_checksums"], checkpoint["hidden"]
        path.write_text(json.dumps(origin))
        torch.save(checkpoint, path.with_name("checkpoint.pt"))


def params(fast, others):
    return [*fast, *(pytest.param(each, marks=slow) for each in others)]


@pytest.mark.parametrize(
    "place", params(["object"], ["list", "buffer", "global", "namespace", "closure", "partial", "data"])
)
def test_a_counter_that_acts_after_the_checkpoint_resumes_exactly(place, run, task):
    def fresh():
        return *task(STATEFUL, f"place: {place}"), "steps=30"

    unbroken, stopped = run(*fresh()), run(*fresh(), "stop_after=5")
    fresh()
    again = run(f"resume={stopped.path}", "stop_after=10")
    fresh()
    assert run(f"resume={again.path}").rows() == unbroken.rows()


COUNTING = {"init": "self.calls = 0", "forward": "self.calls += 1; x = x * (1 + self.calls / 9)"}
KEPT = [
    {"build": SYMPY},
    COUNTING,
    {"init": "self.rng = np.random.default_rng(0)", "forward": "x = x * self.rng.random()"},
    {"init": "self.rng = random.Random(0)", "forward": "x = x * self.rng.random()"},
    {"forward": "self.mean = 0.9 * getattr(self, 'mean', 0) + 0.1 * x.detach().mean(0); x = x - self.mean"},
    {"init": "self.act = F.relu; self.later = F.gelu", "forward": "x, self.act = self.act(x), self.later"},
    # These are not saved, and do not matter.
    {"forward": "self.seen = torch.distributions.Normal(x.detach(), 1.0)"},
    {
        "init": "self.ready = False",
        "forward": "self.act = self.act if self.ready else nn.GELU(); self.ready = True; x = self.act(x)",
    },
]


@pytest.mark.parametrize("lines", params(KEPT[:1], KEPT[1:]))
def test_other_state_resumes_exactly(lines, run, task):
    words = task(**lines)
    assert run(f"resume={run(*words, 'stop_after=5').path}").rows() == run(*words).rows()


@slow
@pytest.mark.parametrize(
    ("lines", "words", "cause"),
    [
        ({"init": "self.n = iter(range(999))", "forward": "next(self.n)"}, "", "model.n changes in training"),
        ({"build": IN_C}, "", "state in a worker or in compiled code"),
        ({"build": SYMPY}, "workers=1", "state in a worker or in compiled code"),
        (
            {
                "init": "self.seen = torch.distributions.Normal(0.0, 1.0)",
                "forward": "x = x + self.seen.mean; self.seen = type(self.seen)(x.detach().mean(), 1.0)",
            },
            "",
            "model.seen changes in training and affects the loss",
        ),
    ],
)
def test_state_that_cannot_be_saved_is_refused(lines, words, cause, run, task):
    stopped = run(*task(**lines), *words.split(), "stop_after=5")
    assert cause in run(f"resume={stopped.path}", status=2).err


def test_an_older_checkpoint_of_a_model_that_counts_is_refused(run, task):
    stopped = run(*task(**COUNTING), "stop_after=5")
    as_stored_without_records(stopped.path)
    assert "model.calls changes in training and affects" in run(f"resume={stopped.path}", status=2).err


CHANGES = [
    {"build": "labels[47] = 0"},
    {"forward": "x = x.relu()"},
    {"forward": "x = x.detach()"},
    {"forward": "x = F.dropout(x, 0.1, self.training)"},
    {"init": "self.spare = nn.Linear(2, 2)"},
]


@pytest.mark.parametrize("is_older", params([False], [True]))
@pytest.mark.parametrize("lines", params(CHANGES[:1], CHANGES[1:]))
def test_a_single_run_is_refused_after_a_correction(lines, is_older, run, task):
    stopped = run(*task(), "stop_after=7")
    if is_older:
        as_stored_without_records(stopped.path)
    task(**lines)
    refused = run(f"resume={stopped.path}", status=2)
    assert "has changed" in refused.err and "Undo that, or start a new run." in refused.err


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (CHANGES[1], ""),
        *(
            pytest.param(*each, marks=slow)
            for each in [
                (CHANGES[0], ""),
                (CHANGES[0], "older"),
                (CHANGES[0], "stop_after=7"),
                (CHANGES[0], "hydra/launcher=basic"),
                (CHANGES[0], "hydra.job.chdir=true"),
                (CHANGES[2], "parallel=2"),
                (CHANGES[4], ""),
                ({"build": "keys['metrics']['size'] = lambda output, target: output.mean()"}, ""),
            ]
        ),
    ],
)
def test_a_resumed_sweep_equals_a_fresh_one_after_a_correction(lines, words, run, task):
    old = run("-m", *task(), "seed=0,1", "lr=0.03", *words.replace("older", "").split())
    if words == "older":
        as_stored_without_records(old.path)
    fresh = run("-m", *task(**lines), "seed=0,1", "lr=0.03,0.01")
    resumed = run(f"resume={old.path}", "lr=0.03,0.01")
    assert "Finished already" not in resumed.err
    for number in range(4):
        ours, theirs = resumed.job(number), fresh.job(number)
        assert ours.column("loss") == pytest.approx(theirs.column("loss"), abs=1e-5)
        assert ours.json()["val_size"] == pytest.approx(theirs.json()["val_size"], abs=1e-5)


@slow
def test_a_short_job_does_not_vouch_for_a_longer_one(run, task):
    old = run("-m", *task(), "steps=1,12", "schedule.warmup=0")
    task(forward="x = x.detach()")  # which neither the first loss nor a validation shows
    assert "warning in job 1: Cannot resume from its checkpoint" in run(f"resume={old.path}").err


def test_the_branches_of_a_run_without_hidden_state_are_stacked(run, task):
    trunk = run(*task(), "stop_after=5")
    assert torch.load(trunk.path / "checkpoint.pt")["hidden"] == {"values": {}, "unsaved": [], "lost": []}
    assert "Stacked: jobs 0-1" in run("-m", f"resume={trunk.path}", "lr=0.01,0.02").err


def test_a_comment_and_a_mended_crash_are_no_change(run, task):
    crash = "assert self.last.weight.abs().max() < 9"
    old = run("-m", *task(forward=crash), "lr=0.03,5", "checkpoint_every=1", "schedule.warmup=6", status=1)
    assert [row["status"] for row in old.rows("summary.csv")] == ["done", "failed"]
    task(forward="# It may grow.")
    resumed = run(f"resume={old.path}")
    assert "Finished already: job 0." in resumed.err and "anew" not in resumed.err
    assert resumed.job(1).json("notes.json")["resumed_at"] == [old.job(1).json()["steps"]]


@slow
@pytest.mark.parametrize(
    "lines",
    [
        {"forward": "x = x + 0.1 * np.random.default_rng().random()"},
        {"build": "labels = np.random.default_rng().integers(2, size=48).tolist()"},
    ],
)
def test_a_task_that_no_seed_repeats_still_resumes(lines, run, task):
    stopped = run(*task(**lines), "eval_every=5", "stop_after=5")
    assert run(f"resume={stopped.path}").json("notes.json")["resumed_at"] == [5]


SHARING = ("schedule=constant,wsd", "schedule.warmup=0")


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (SYMPY, "sympy.core.random.rng may change in training"),
        pytest.param(IN_C, "one batch gives another loss each time", marks=slow),
    ],
)
def test_a_librarys_own_generator_prevents_sharing(build, reason, run, task):
    sweep = both(run, *task(build=build), *SHARING)
    assert shared_steps(sweep) == [0, 0]
    assert reason in sweep.err


@slow
@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_data_file_that_changes_between_jobs_prevents_sharing(is_lazy, run, task):
    code = TASK.replace("self.labels[index]", "int(open('labels').read()[index])") if is_lazy else TASK
    # Each build finds the label of another row corrected, which the first batch does not have.
    build = """import os; text = open("labels").read() if os.path.exists("labels") else "0" * 48
    open("labels", "w").write(text[1:] + "1"); keys["stackable"] = False
    labels = list(map(int, open("labels").read()))"""
    sweep = run("-m", *task(code, build=build), *SHARING)
    assert shared_steps(sweep) == [0, 0]
    assert "the task's data has changed since an earlier job read it" in sweep.err


STATELESS = [
    {"init": "self.first.register_forward_hook(lambda module, given, out: 2 * out)"},
    {
        "init": "self.scales = [0.5, {'gain': 2.0}]",
        "forward": "x = x * self.scales[0] * self.scales[1]['gain']",
    },
    {"init": "self.mask = torch.arange(8) % 2", "forward": "import math; x = x * self.mask * math.pi"},
    {"forward": "x = x * float(np.sqrt(2))"},
]


@pytest.mark.parametrize("lines", params(STATELESS[:1], STATELESS[1:]))
def test_a_task_without_state_is_stacked(lines, run, task):
    words = ("-m", *task(**lines), "seed=0,1")
    stacked, basic = run(*words), run(*words, "hydra/launcher=basic")
    assert stacked.err == "Stacked: jobs 0-1, on cpu.\n"
    assert stacked.job(1).column("loss") == pytest.approx(basic.job(1).column("loss"), abs=1e-5)


@slow
@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ({"init": "self.view = self.first.bias.detach()", "forward": "x = x + self.view"}, "own references"),
        ({"forward": "x.requires_grad and x.register_hook(lambda g: g.clamp(-9, 9))"}, "Net.forward uses ."),
        # The limit differs by seed, and no early batch reaches it.
        (
            {"init": "self.limit = 9 + torch.rand(()).item()", "forward": "x = x.clamp(max=self.limit)"},
            "no job",
        ),
        ({"forward": "self.training or self.late()"}, "model.calls may change"),
    ],
)
def test_what_a_first_batch_does_not_show_keeps_jobs_apart(lines, reason, run, task):
    code = TASK.replace("    def forward", "    def late(self):\n        self.calls = 1\n    def forward")
    swept = "seed=0,1" if reason == "no job" else "lr=0.01,0.02"
    notes = run("-m", *task(code, **lines), swept).err
    assert "Not stacked: jobs 0-1" in notes and reason in notes


TRAINER = """
import torch, transformers, lrexp

class Trainer(transformers.Trainer):
    calls = 0
    def compute_loss(self, *args, **keys):
        # LOSS
        loss = super().compute_loss(*args, **keys)
        return loss if keys.get("return_outputs") else loss * (1 + (self.calls > 4))

def build():
    rows = [{"input_ids": torch.tensor([1 + n % 2, n % 7]), "labels": n % 2} for n in range(16)]
    config = transformers.DistilBertConfig(vocab_size=8, dim=8, hidden_dim=8, n_layers=1, n_heads=2)
    model = transformers.DistilBertForSequenceClassification(config)
    args = transformers.TrainingArguments(
        "scratch", max_steps=6, per_device_train_batch_size=4, report_to="none", use_cpu=True,
        learning_rate=0.01, # EDIT
    )
    return lrexp.Task.from_trainer(Trainer(model, args, train_dataset=rows, eval_dataset=rows))
"""


@slow
def test_a_counter_on_a_trainer_is_saved_and_prevents_sharing(run, task):
    pytest.importorskip("transformers")
    words = task(TRAINER, loss="self.calls += 1")[:2]
    assert run(f"resume={run(*words, 'stop_after=3').path}").rows() == run(*words).rows()
    sweep = run("-m", *words, *SHARING, "steps=12")
    assert "compute_loss.trainer.calls may change in training" in sweep.err


@slow
def test_a_sweep_of_a_trainer_is_reused_until_its_loss_is_edited(run, task):
    pytest.importorskip("transformers")
    old = run("-m", *task(TRAINER)[:2], "seed=0,1")
    assert "Finished already: jobs 0-1." in run(f"resume={old.path}").err
    task(TRAINER, edit="label_smoothing_factor=0.5,")
    resumed = run(f"resume={old.path}")
    assert "Finished already" not in resumed.err and "has changed" in resumed.err
    assert resumed.job(1).column("loss") != old.job(1).column("loss")
