"""Our launcher against Hydra's basic one, which trains each job alone."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from pytest import approx

from lrexp.execution.stacked.stack import Stack

pytestmark = pytest.mark.usefixtures("no_plots")

NATIVE = "schedule=constant,cosine,linear,wsd,onecycle,rangetest"
CYCLIC = "{_target_:torch.optim.lr_scheduler.CyclicLR,base_lr:0,max_lr:0.1,step_size_up:5}"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]

FLOAT32_TASK = """
import torch
from torch import nn
import lrexp

def build():
    torch.set_default_dtype(torch.float64)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)).float()
    data = torch.utils.data.TensorDataset(torch.arange(192.0).sin().view(48, 4).float(), torch.arange(48) % 2)
    return lrexp.Task(model, data, data, nn.CrossEntropyLoss())
"""


def files(job):
    return sorted(str(path.relative_to(job.path)) for path in job.path.rglob("*"))


def assert_agree(stacked, basic, jobs=None, steps=50):
    """Compares the first `jobs` jobs, or all. Some may have diverged, but at least one must have trained."""
    statuses = [row["status"] for row in basic.rows("summary.csv")][:jobs]
    assert [row["status"] for row in stacked.rows("summary.csv")][:jobs] == statuses
    assert "done" in statuses and "failed" not in statuses
    for number, status in enumerate(statuses):
        ours, theirs = stacked.job(number), basic.job(number)
        assert files(ours) == files(theirs)
        assert ours.json()["status"] == status
        if status != "diverged":
            assert [row | {"loss": 0} for row in ours.rows()] == [row | {"loss": 0} for row in theirs.rows()]
            assert ours.column("loss")[:steps] == approx(theirs.column("loss")[:steps], abs=1e-4)
            assert ours.comparisons == theirs.comparisons
        if status == "done":
            assert ours.json()["val_loss"] == approx(float(theirs.json()["val_loss"]), abs=1e-3)


@pytest.fixture
def both(run):
    def sweep(*words):
        stacked, basic = run("-m", *words), run("-m", *words, "hydra/launcher=basic")
        assert_agree(stacked, basic)
        return stacked

    return sweep


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("optimizer", "device", "forked"),
    [
        ("adamw", "cpu", False),
        ("sgd", "cpu", True),
        pytest.param("adamw", "cpu", True, marks=pytest.mark.slow),
        pytest.param("sgd", "cpu", False, marks=pytest.mark.slow),
        pytest.param("adamw", "cuda", False, marks=pytest.mark.gpu),
        pytest.param("sgd", "cuda", False, marks=pytest.mark.gpu),
    ],
)
def test_every_native_schedule_agrees_beside_a_job_that_diverges(
    optimizer, device, forked, run, cores, request
):
    cores(1)
    if forked:
        request.getfixturevalue("two_cores")
    words = (
        "-m",
        NATIVE,
        "lr=0.03,1e20",
        "steps=50",
        "baselines=[]",
        f"optimizer={optimizer}",
        f"device={device}",
    )
    stacked, basic = run(*words), run(*words, "hydra/launcher=basic")
    assert f"Stacked: jobs 0-11, on {device}" in stacked.err
    assert ("side by side" in stacked.err) == forked
    assert [row["status"] for row in stacked.rows("summary.csv")][:10] == ["done", "diverged"] * 5
    for sweep in (stacked, basic):  # a range test is stable only over its first part
        assert sweep.job(10).column("loss")[:30] == approx(basic.job(11).column("loss")[:30], abs=1e-4)
    assert_agree(stacked, basic, jobs=10)


def test_final_losses_agree_at_a_low_peak(both):
    stacked = both("seed=0,1", "lr=3e-3", "baselines=maxtext")
    assert "Stacked: jobs 0-1" in stacked.err
    assert list(stacked.job(1).comparisons) == ["maxtext"]


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("task", "words"),
    [
        ({}, "clip_norm=0.05 accumulate=2"),
        (
            {"layer": "sigmoid"},
            "optimizer.amsgrad=true optimizer.betas=[0,0.9],[0.95,0.9] optimizer.eps=1e-3",
        ),
        ({"layer": "norm"}, "accumulate=2 eval_every=7"),
        ({"layer": "gelu", "groups": True}, "schedule=onecycle clip_norm=0.05"),
        ({"groups": "whole"}, "clip_norm=0.05"),
        ({"groups": True}, "optimizer=sgd optimizer.momentum=0,0.8 optimizer.dampening=0.5"),
        (
            {"penalty": 0.5, "stackable": True},
            "optimizer=sgd optimizer.nesterov=true optimizer.maximize=true",
        ),
        ({"layer": "merged", "stackable": True}, "lr=0.01,0.02 eval_every=7"),
        ({"layer": "average"}, ""),
        ({"layer": "lazy"}, ""),
        ({"stream": True, "stackable": True}, "optimizer.weight_decay=0,1"),
        ({"split": True}, "stop_after=5,20"),
        (
            {},
            f"schedule=custom +schedule.scheduler={CYCLIC}",
        ),
    ],
)
def test_a_users_task_agrees(task, words, device, both, mine):
    stacked = both(*mine(**task), "seed=0,1", "lr=0.02", "steps=20", *words.split(), f"device={device}")
    assert "Stacked: jobs 0-" in stacked.err
    assert "Not stacked" not in stacked.err


@pytest.mark.further_cases_slow
@pytest.mark.filterwarnings("error:.*encountered in matmul")
@pytest.mark.parametrize(
    ("amd", "task", "words", "by_numpy"),
    [
        (True, {}, "clip_norm=0.05", True),
        (True, None, "optimizer=sgd", True),
        (True, {"layer": "sigmoid"}, "accumulate=2", True),
        (True, {"groups": "whole"}, "schedule=onecycle", True),
        (True, {}, "batch_size=1", False),
        (True, {"width": 1}, "", False),
        (True, None, "batch_size=64", True),
        (True, None, "batch_size=65", False),
        (False, None, "batch_size=64", False),
    ],
)
def test_either_library_may_multiply(amd, task, words, by_numpy, both, mine, cores, monkeypatch):
    cores(1)
    monkeypatch.setattr("lrexp.execution.stacked.products.numpy_suits_processor", lambda: amd)
    matmul, heights = np.matmul, set()
    monkeypatch.setattr(np, "matmul", lambda left, *rest: (heights.add(len(left)), matmul(left, *rest))[1])
    chosen = ["baselines=[]"] if task is None else mine(**task)
    stacked = both(*chosen, "seed=0,1", "lr=0.02,1e20", "steps=20", *words.split(), "device=cpu")
    assert "Stacked: jobs 0-3" in stacked.err
    assert "Not stacked" not in stacked.err
    assert heights == ({4, 2} if by_numpy else set())


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_text_agrees(device, both):
    words = ("task=text", "task.width=16", "task.context=8", "batch_size=256", "steps=12", "baselines=[]")
    stacked = both(*words, "seed=0,1", f"device={device}")
    assert "Stacked: jobs 0-1" in stacked.err
    assert "Not stacked" not in stacked.err


@pytest.mark.gpu
def test_a_model_that_a_graph_cannot_record_is_still_stacked(both, mine):
    stacked = both(*mine(layer="projection", stackable=True), "lr=0.01,0.02", "steps=20", "device=cuda")
    assert "Not stacked" not in stacked.err
    assert torch.randn(3, device="cuda").isfinite().all()


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("task", "words", "reason"),
    [
        ({"layer": "dropout"}, "", "the task draws random numbers, and no job beside it has the same seed"),
        ({"layer": "projection"}, "", "the task depends on the seed in more than"),
        ({"quirk": "class_weights"}, "", "the task depends on the seed in more than"),
        ({"quirk": "captured"}, "", "the task keeps its own references"),
        ({"quirk": "hook"}, "", "the model has hooks"),
        ({"quirk": "anneal"}, "", "the task keeps state of its own"),
        ({"layer": "padded"}, "", "vmap does not honour an embedding's padding_idx"),
        ({"penalty": "${seed}"}, "", "no job beside it has the same task"),
        ({"layer": "branching"}, "", "stacking failed with RuntimeError"),
        ({"stackable": False}, "", "the task has stackable=False"),
        ({}, "precision=bf16", "a stack trains in fp32 only"),
        ({}, "hydra.job.chdir=true", "Hydra is set to give each job its own"),
    ],
)
def test_what_cannot_be_stacked_falls_back_with_a_note_even_if_vouched_for(task, words, reason, both, mine):
    notes = both(*mine(**{"stackable": True, **task}), "seed=0,1", "steps=12", *words.split()).err
    assert f"Not stacked: jobs 0-1, because {reason}" in notes


def test_only_like_jobs_share_a_stack(run, mine):
    notes = run("-m", *mine()[:2], "baselines=[]", "optimizer=adamw,sgd", "batch_size=4,8", "steps=6,9").err
    assert [line.split(",")[0] for line in notes.splitlines()] == [
        f"Stacked: jobs {n}-{n + 1}" for n in (0, 2, 4, 6)
    ]


@pytest.fixture
def updates_made(monkeypatch, cores):
    """The number of rows in the stack at each of its updates."""
    cores(1)
    train, rows = Stack.train, []
    monkeypatch.setattr(Stack, "train", lambda s, n: (rows.extend([len(s.jobs)] * n), train(s, n)))
    return rows


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("layer", "words"),
    [("tanh", "schedule=onecycle"), ("norm", "optimizer=sgd optimizer.dampening=0.5 eval_every=4")],
)
def test_a_job_leaves_its_stack_when_it_ends(layer, words, device, both, mine, updates_made):
    stacked = both(*mine(layer=layer), "steps=9,20,5", "seed=0,1", *words.split(), f"device={device}")
    assert stacked.err.startswith(f"Stacked: jobs 0-5, on {device}.\n")
    assert updates_made == [6] * 5 + [4] * 4 + [2] * 11


def test_a_job_that_diverges_leaves_at_the_next_pause(both, mine, updates_made):
    both(*mine(), "lr=1e30,0.01", "steps=20", "checkpoint_every=8")
    assert updates_made == [2] * 8 + [1] * 12


@pytest.mark.slow
def test_jobs_of_unequal_length_resume_in_one_stack(run, mine, updates_made):
    words = ("-m", *mine(layer="norm"), "epochs=2,3,5")
    stopped, unbroken = run(*words, "stop_after=7"), run(*words, "hydra/launcher=basic")
    resumed = run(f"resume={stopped.path}")
    assert updates_made == [3] * 12 + [2] * 6  # The last job goes on without vmap.
    assert resumed.job(2).json("notes.json")["resumed_at"] == [7]
    assert_agree(resumed, unbroken)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_the_last_job_of_a_stack_still_validates_and_saves(optimizer, run, mine, updates_made):
    words = (
        "-m",
        *mine(layer="gelu"),
        "steps=6,20",
        "schedule=wsd",
        "eval_every=3",
        f"optimizer={optimizer}",
    )
    stacked, basic = (
        run(*words, "schedule.warmup=50%"),
        run(*words, "schedule.warmup=50%", "hydra/launcher=basic"),
    )
    assert updates_made == [2] * 6
    assert_agree(stacked, basic)
    ours, theirs = (each.job(1).json("notes.json")["evaluations"] for each in (stacked, basic))
    assert [each["step"] for each in ours] == [3, 6, 9, 12, 15, 18, 20]
    assert ours == [approx(each, abs=1e-5) for each in theirs]


def test_a_jobs_seconds_are_its_share_while_it_trained(run, mine, monkeypatch, updates_made):
    for module in ("training.trainer", "execution.stacked.runner"):
        clock = SimpleNamespace(perf_counter=lambda: len(updates_made))
        monkeypatch.setattr(f"lrexp.{module}.time", clock)
    stacked = run("-m", *mine(), "steps=6,10,20")
    assert [stacked.job(n).json()["seconds"] for n in range(3)] == approx([2, 2 + 2, 2 + 2 + 10])


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    "words", ["optimizer.eps=1e-8,1e-6", "optimizer.betas=[0.9,0.9],[0.9,0.99]", "steps=6,7"]
)
def test_a_long_sweep_is_not_cut_between_like_jobs(words, run, mine, monkeypatch):
    monkeypatch.setattr("lrexp.execution.stacked.sizes.MAX_JOBS", 2)
    notes = run("-m", *mine(), "stop_after=5", "lr=0.01,0.02", words).err
    assert [line.split(", on")[0] for line in notes.splitlines()] == [
        "Stacked: jobs 0, 2",
        "Stacked: jobs 1, 3",
    ]


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_float32_model_stays_so_under_another_default(optimizer, both, own, cores, request):
    cores(1)
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    flag = own(FLOAT32_TASK, task_mine="_target_: mine.build")
    words = ("task=mine", "batch_size=8", "baselines=[]", "lr=0.02,1e30", "steps=20", "device=cpu")
    stacked = both(flag, *words, f"optimizer={optimizer}")
    assert [row["status"] for row in stacked.rows("summary.csv")] == ["done", "diverged"]
    assert "Not stacked" not in stacked.err


@pytest.mark.slow
@pytest.mark.parametrize("number", ["hydra.job.num", "hydra:job.num"])
def test_the_record_of_the_config_is_that_of_the_basic_launcher(number, run):
    words = ("-m", "schedule=cosine,wsd", "lr=1e-3,1", "schedule.warmup=10%,1", "steps=1e1", "baselines=[]")
    words += ("optimizer.betas=[0.8,0.9]", "dry_run=false", "hydra.sweep.subdir=${" + number + "}_${lr}")
    stacked, basic = run(*words), run(*words, "hydra/launcher=basic")
    records = sorted(path.relative_to(basic.path) for path in basic.path.glob("*/.hydra/*"))
    assert len(records) == 24
    for name in records:
        ours, theirs = (
            (each.path / name).read_text().replace(each.path.name, "SWEEP") for each in (stacked, basic)
        )
        if name.name == "hydra.yaml":
            ours, theirs = (yaml.safe_load(text)["hydra"] for text in (ours, theirs))
            theirs["overrides"]["hydra"].remove("hydra/launcher=basic")
            for record in (ours, theirs):
                del record["launcher"], record["runtime"]["choices"]["hydra/launcher"]
        assert ours == theirs


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_stopped_sweep_resumes_stacked_and_its_jobs_alone(optimizer, device, run, mine):
    words = (
        "-m",
        *mine(layer="norm"),
        "schedule=onecycle,wsd",
        "seed=0,1",
        "steps=30",
        f"optimizer={optimizer}",
    )
    unbroken, stopped = (run(*words, f"device={device}", *more) for more in ([], ["stop_after=10"]))
    resumed = run(f"resume={stopped.path}")
    assert "Stacked: jobs 0-3" in resumed.err
    assert [resumed.job(n).rows() for n in range(4)] == [unbroken.job(n).rows() for n in range(4)]
    alone = run(f"resume={stopped.path}/1")
    assert alone.column("loss") == approx(unbroken.job(1).column("loss"), abs=1e-5)
    assert alone.json()["val_loss"] == approx(unbroken.job(1).json()["val_loss"], abs=1e-5)


def test_out_of_memory_halves_the_stack(run, mine, monkeypatch, cores):
    cores(1)
    train = Stack.train

    def train_few(stack, updates):
        if len(stack.jobs) > 2 and stack.first_job.step >= 10:
            torch.empty(2**60, dtype=torch.uint8)
        train(stack, updates)

    words = ("-m", *mine(), "seed=range(8)", "steps=20")
    whole = run(*words)
    monkeypatch.setattr(Stack, "train", train_few)
    halved = run(*words)
    assert halved.err.count("Out of memory") == 2
    assert "Stacked: jobs 6-7" in halved.err
    assert_agree(halved, whole)


def test_the_height_follows_the_memory_that_is_free(run, mine, monkeypatch):
    monkeypatch.setattr("lrexp.execution.stacked.sizes.free_memory", lambda device: 1000)
    assert "do not fit into the memory" in run("-m", *mine(), "seed=0,1", "steps=6").err


@pytest.mark.slow
def test_a_stacked_sweep_does_not_load_torchs_compiler(python):
    code = "import sys; from lrexp.cli.run import main; print(main(), 'torch._dynamo' in sys.modules)"
    out, err = python("-c", code, "-m", "lr=0.01,0.02", "steps=6", "device=cpu").communicate()
    assert (out.splitlines()[-1], err) == ("0 False", "Stacked: jobs 0-1, on cpu.\n")
