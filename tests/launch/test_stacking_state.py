"""A stack gives what each job gives alone, or is not used."""

import sys
from pathlib import Path

import pytest
import torch
from pytest import approx

from lrexp.execution.stacked.precision import full_float32

pytestmark = pytest.mark.usefixtures("no_plots")

STATEFUL = (Path(__file__).parents[1] / "fixtures/stateful.py").read_text()

PLAIN = """
import collections, dataclasses, functools, math
import torch, torch.nn.functional as F
from torch import nn
import lrexp

@dataclasses.dataclass
class Config:
    width: int = 8

SIZES = collections.namedtuple("Sizes", "gain")(0.5)

class Base(nn.Module):
    def forward(self, x):
        return x.to(x.device, x.dtype)

class Net(Base):
    def __init__(self, config):
        super().__init__()
        self.config, self.notes, self.act = config, ["never read in training"], F.gelu
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Flatten())
        self.layers = nn.ModuleList([nn.Linear(16, config.width), nn.Linear(config.width, 2)])

    @torch.no_grad()
    def gain(self):
        return self.layers[0].weight.norm() * SIZES.gain if hasattr(self, "layers") else 1

    def forward(self, x):
        parts = []
        parts.append(self.stem(super().forward(x)))
        x = torch.cat(parts) * self.gain()
        x[:, 0] = 0
        for index, layer in enumerate(self.layers):
            x = layer(self.act(x) if index else torch.relu(x))
        return x / math.sqrt(self.config.width)

def build(loss="partial"):
    images = torch.randn(48, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    rows = torch.utils.data.TensorDataset(images, torch.arange(48) % 2)
    model = Net(Config())
    losses = {
        "partial": functools.partial(F.cross_entropy, label_smoothing=0.1),
        "weighted": nn.CrossEntropyLoss(torch.tensor([1.0, 2.0])),
        "penalty": lambda o, t: F.cross_entropy(o, t) + 0.1 * sum(p.norm() for p in model.parameters()),
    }
    accuracy = lambda o, t: (o.data.argmax(1) == t).float().mean().item()
    return lrexp.Task(model, rows, list(rows), losses[loss], metrics={"accuracy": accuracy})

def channels_last():
    images = torch.randn(48, 3, 3, 3, generator=torch.Generator().manual_seed(0))
    rows = torch.utils.data.TensorDataset(images, torch.arange(48) % 2)
    model = nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten()).to(memory_format=torch.channels_last)
    return lrexp.Task(model, rows, rows, F.cross_entropy)

class Halved(lrexp.Cosine):
    def get_lr(self):
        return [rate / 2 for rate in super().get_lr()]

class Watching(lrexp.Cosine):
    def get_lr(self):
        size = self.optimizer.param_groups[0]["params"][0].norm().item()
        return [rate / size for rate in super().get_lr()]

class Forgetting:
    def __init__(self, optimizer):
        self.optimizer = optimizer

    def step(self):
        self.optimizer.state.clear()

def by_lambda(optimizer, total_steps):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / total_steps)

def by_watching_lambda(optimizer):
    weight = optimizer.param_groups[0]["params"][0]
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / weight.norm().item())
"""
SMALL = ("task=mine", "batch_size=8", "baselines=[]", "steps=40")


@pytest.fixture
def agreeing(run):
    """Returns what our launcher says, once its jobs have the results of Hydra's basic one."""

    def sweep(*words, tolerance=0.0):
        sweeps = []
        for launcher in ("lrexp_stack", "basic"):
            sys.modules.pop("mine", None)  # and its globals
            torch.manual_seed(0)
            sweeps.append(run("-m", *SMALL, *words, f"hydra/launcher={launcher}"))
        assert [row["status"] for row in sweeps[1].rows("summary.csv")] == ["done"] * 2
        for ours, theirs in ((sweeps[0].job(job), sweeps[1].job(job)) for job in range(2)):
            assert ours.column("lr") == theirs.column("lr")
            assert ours.column("loss") == approx(theirs.column("loss"), abs=tolerance)
            assert ours.json() | {"seconds": 0} == approx(theirs.json() | {"seconds": 0}, abs=tolerance)
        return sweeps[0].err

    return sweep


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("place", "doubt"),
    [
        ("object", "loss.calls may change in training"),
        ("list", "loss.seen may change in training"),
        ("buffer", "loss._buffers['calls'] may change in training"),
        ("global", "loss.CALLS may change in training"),
        ("namespace", "loss.STATE.calls may change in training"),
        ("closure", "loss.calls may change in training"),
        ("partial", "loss.keywords['seen'] may change in training"),
        ("default", "loss.__defaults__[0] may change in training"),
        ("method", "loss.__self__.calls may change in training"),
        ("layer", "model.3.counter may change in training"),
        ("hook", "model.0._forward_hooks[key 0].counter may change in training"),
        ("patched", "model.1.forward.counter may change in training"),
        ("metric", "metrics['calls'].counter may change in training"),
        ("data", "train.calls may change in training"),
        ("view", "tensors are views of others"),
    ],
)
def test_state_that_acts_late_keeps_jobs_apart(place, doubt, agreeing, own):
    notes = agreeing(own(STATEFUL, task_mine=f"_target_: mine.build\nplace: {place}"), "lr=0.01,0.02")
    assert notes.startswith("Not stacked: jobs 0-1, because")
    assert doubt in notes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "reason"),
    [
        ("set_by_build", "changes it for another"),
        ("refilled_data", "changes it for another"),
        ("refilled_layer", "changes it for another"),
        ("one_model", "same model"),
    ],
)
def test_seeds_that_share_state_through_their_builds_run_apart(place, reason, agreeing, own):
    assert reason in agreeing(own(STATEFUL, task_mine=f"_target_: mine.build\nplace: {place}"), "seed=0,1")


def test_a_stack_that_falls_back_leaves_nothing_of_its_training(agreeing, own):
    flag = own(STATEFUL, task_mine="_target_: mine.build\nplace: raising\nstackable: true")
    notes = agreeing(flag, "seed=0,1", "checkpoint_every=5")
    assert "Stacked: jobs 0-1" in notes
    assert "Not stacked: jobs 0-1, because stacking failed with KeyError" in notes


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("loss", ["partial", "weighted", "penalty"])
def test_a_users_own_plain_code_is_stacked_unasked(loss, agreeing, own):
    flag = own(PLAIN, task_mine=f"_target_: mine.build\nloss: {loss}")
    assert agreeing(flag, "seed=0,1", "optimizer=sgd", tolerance=1e-4) == "Stacked: jobs 0-1, on cpu.\n"


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("target", "stacked"),
    [("Halved", True), ("by_lambda", True), ("Watching", False), ("by_watching_lambda", False)],
)
def test_a_users_scheduler_is_honoured(target, stacked, agreeing, own):
    flag = own(PLAIN, task_mine="_target_: mine.channels_last", schedule_mine=f"_target_: mine.{target}")
    notes = agreeing(flag, "schedule=mine", "seed=0,1", tolerance=1e-5)
    assert notes.startswith("Stacked" if stacked else "Not stacked: jobs 0-1, because the scheduler may")


def test_a_wrapped_scheduler_is_held_to_the_same_rule(agreeing, own):
    words = ("schedule=custom", "+schedule.scheduler={_target_:mine.Forgetting}", "schedule.step_every=epoch")
    notes = agreeing(own(PLAIN, task_mine="_target_: mine.channels_last"), *words, "seed=0,1")
    assert "the scheduler may do more than set the rates (it reads its optimizer)" in notes


def test_a_subclass_is_honoured_as_a_baseline(run, own):
    flag = own(PLAIN, schedule_mine="_target_: mine.Halved")
    halved = run(flag, "steps=20", "dry_run=true", "baselines=[mine]").comparisons["mine"]
    assert halved["lr_sum_ratio"] == approx(0.5)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_channels_last_model_resumes_alone_from_a_stack(optimizer, run, own):
    words = (
        own(PLAIN, task_mine="_target_: mine.channels_last"),
        *SMALL,
        f"optimizer={optimizer}",
        "lr=0.03",
    )
    stopped = run("-m", *words, "seed=0,1", "stop_after=10")
    assert "Stacked: jobs 0-1" in stopped.err
    alone = approx(run(*words).column("loss"), abs=1e-5)
    assert run(f"resume={stopped.path}/0").column("loss") == alone
    # Job 1 is the last of its stack from step 10 on.
    assert run("-m", *words, "stop_after=10,40", "share_steps=false").job(1).column("loss") == alone


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="needs a newer torch")
def test_a_task_that_sets_torchs_newer_precision_switches_is_stacked(spawn, own):
    switches = "torch.backends.cudnn.conv.fp32_precision = 'ieee'\n"
    switches += "torch.backends.cuda.matmul.fp32_precision = 'tf32'\n"
    flag = own(PLAIN + switches, task_mine="_target_: mine.build")
    assert spawn("-m", flag, *SMALL, "seed=0,1").err == "Stacked: jobs 0-1, on cpu.\n"


def test_gradients_are_compared_without_tf32(request):
    def switches():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    with full_float32():
        assert switches() == (False, False)
    assert switches() == (True, True)
