"""The options muon, adafactor and schedulefree, against plain loops with the libraries' own optimizers."""

import sys
from importlib import import_module
from importlib.util import find_spec

import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn.functional import cross_entropy

from lrexp.tasks.text import GPT
from lrexp.training.muon import hidden_matrices

pytestmark = pytest.mark.usefixtures("no_plots")

needs_muon = pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch 2.9")
needs_adafactor = pytest.mark.skipif(not hasattr(torch.optim, "Adafactor"), reason="needs torch 2.5")
needs_extra = pytest.mark.skipif(find_spec("schedulefree") is None, reason="needs schedulefree")
OPTIONS = [
    pytest.param("muon", marks=needs_muon),
    pytest.param("adafactor", marks=needs_adafactor),
    pytest.param("schedulefree", marks=needs_extra),
]
# One batch has all the rows, so that a plain loop needs to know nothing of their order.
WHOLE_BATCHES = ["batch_size=48", "steps=8", "lr=0.05"]


def built(**keys):
    torch.manual_seed(0)
    return import_module("mine").build(**keys)


def plain_loop(task, optimizers, rates, before_step=lambda step: None):
    losses = []
    for step, rate in enumerate(rates):
        before_step(step)
        task.model.zero_grad()
        losses.append(cross_entropy(task.model(task.train.tensors[0]), task.train.tensors[1]))
        losses[-1].backward()
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate * group.get("lr_scale", 1)
            optimizer.step()
    return [loss.item() for loss in losses]


def val_loss(task):
    return cross_entropy(task.model.eval()(task.val.tensors[0]), task.val.tensors[1]).item()


@needs_muon
def test_muon_is_torchs_muon_and_adamw_under_one_schedule(run, mine):
    ours = run(
        *mine(groups="whole"), *WHOLE_BATCHES, "optimizer=muon", "schedule=onecycle", "schedule.warmup=4"
    )
    task = built()
    first, last = task.model[0], task.model[2]
    muon = torch.optim.Muon([first.weight], weight_decay=0.01, adjust_lr_fn="match_rms_adamw")
    rest = [{"params": [first.bias]}, {"params": last.parameters(), "lr_scale": 0.1, "weight_decay": 0.3}]
    momenta = [0.95, 0.935355, 0.9, 0.864645, 0.85, 0.875, 0.925, 0.95]
    losses = plain_loop(
        task,
        [muon, torch.optim.AdamW(rest)],
        ours.column("lr"),
        lambda step: muon.param_groups[0].update(momentum=momenta[step]),
    )
    assert ours.column("loss") == approx(losses, abs=2e-5)
    assert "Muon trains 1 hidden matrix, and AdamW the other weights, among them 2.weight." in ours.err
    assert "warning" not in ours.err


def test_muon_leaves_out_embeddings_and_the_output_layer():
    def names(model, *excluded):
        hidden = hidden_matrices(model, excluded)
        return [name for name, weight in model.named_parameters() if weight in hidden]

    gpt = GPT(10, 8, 1, 2, 4)
    assert names(gpt) == [f"blocks.0.{name}.weight" for name in ("qkv", "out", "mlp.0", "mlp.2")]
    assert names(gpt, "blocks.0.mlp", "*.qkv.*") == ["blocks.0.out.weight"]
    head_first = nn.ModuleDict({"head": nn.Linear(4, 2), "frozen": nn.Linear(4, 4), "body": nn.Linear(4, 4)})
    head_first.frozen.requires_grad_(False)
    assert names(head_first) == ["frozen.weight", "body.weight"]  # which may be unfrozen later
    tied = nn.Sequential(nn.Embedding(4, 4), *(nn.Linear(4, 4) for _ in range(3)))
    tied[1].weight = tied[0].weight
    assert names(tied) == ["2.weight"]


@needs_adafactor
def test_adafactor_is_torchs(run, mine):
    ours, task = run(*mine(), *WHOLE_BATCHES, "optimizer=adafactor"), built()
    losses = plain_loop(task, [torch.optim.Adafactor(task.model.parameters())], ours.column("lr"))
    assert ours.column("loss") == approx(losses, abs=1e-6)


@needs_extra
def test_schedulefree_is_validated_and_saved_in_eval_mode_with_new_batch_norm_statistics(run, mine):
    ours, task = run(*mine(layer="norm"), *WHOLE_BATCHES, "optimizer=schedulefree"), built(layer="norm")
    optimizer = import_module("schedulefree").AdamWScheduleFree(task.model.parameters(), weight_decay=0.01)
    optimizer.train()
    assert ours.column("loss") == approx(plain_loop(task, [optimizer], ours.column("lr")), abs=1e-5)
    in_train_mode = val_loss(task)
    optimizer.eval()
    with_old_statistics = val_loss(task)
    torch.optim.swa_utils.update_bn([task.train.tensors], task.model)
    assert ours.json()["val_loss"] == approx(val_loss(task), abs=1e-5)
    assert min(abs(val_loss(task) - other) for other in (in_train_mode, with_old_statistics)) > 1e-3
    saved = built(layer="norm")
    saved.model.load_state_dict(torch.load(ours.path / "checkpoint.pt")["model"])
    assert val_loss(saved) == approx(ours.json()["val_loss"], abs=1e-6)


@needs_extra
def test_schedulefree_keeps_its_average_under_a_cycling_momentum(run, mine):
    ours = run(*mine(), *WHOLE_BATCHES, "optimizer=schedulefree", "schedule=onecycle", "schedule.warmup=4")
    # The library's variant that stores the average, and so needs no momentum to recover it
    task, momenta = built(), [0.95, 0.935355, 0.9, 0.864645, 0.85, 0.875, 0.925, 0.95]
    reference = import_module("schedulefree").AdamWScheduleFreeReference
    optimizer = reference(task.model.parameters(), weight_decay=0.01)
    optimizer.train()

    def interpolate(step):
        for weight, state in optimizer.state.items() if step else ():
            state["y"].copy_(state["z"].lerp(state["x"], momenta[step]))
            weight.data.copy_(state["y"])

    losses = plain_loop(task, [optimizer], ours.column("lr"), interpolate)
    optimizer.eval()
    assert [*ours.column("loss"), ours.json()["val_loss"]] == approx([*losses, val_loss(task)], abs=1e-5)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize(
    "keys, task",
    [
        (
            "schedule=onecycle clip_norm=0.1",
            {"layer": "norm", "groups": "whole", "stream": True, "noise": True},
        ),
        pytest.param(
            "precision=fp16 accumulate=2", {"layer": "dropout", "groups": True}, marks=pytest.mark.slow
        ),
        pytest.param(
            "schedule=custom +schedule.scheduler={_target_:torch.optim.lr_scheduler.StepLR,step_size:4}",
            {"layer": "average"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_losses_do_not_depend_on_validating_saving_or_resuming(run, mine, option, keys, task):
    words = [*mine(**task), f"optimizer={option}", "steps=10", "lr=0.03", *keys.split()]
    whole = run(*words, "checkpoint_every=null")
    stopped = run(*words, "stop_after=5", "eval_every=2", "checkpoint_every=3")
    resumed = run(words[0], f"resume={stopped.path}")
    assert resumed.rows() == whole.rows()
    assert resumed.json()["val_loss"] == whole.json()["val_loss"]


@pytest.mark.slow
@pytest.mark.parametrize("option", OPTIONS)
def test_a_dry_run_with_baselines_gives_adamws_rates(run, option):
    theirs = "+schedule.scheduler={_target_:torch.optim.lr_scheduler.StepLR,step_size:4}"
    words = ["dry_run=true", "epochs=6", "schedule=custom", theirs, "baselines=[planner_legacy,cosine]"]
    ours, adamw = run(*words, f"optimizer={option}"), run(*words)
    assert (ours.rows(), ours.comparisons) == (adamw.rows(), adamw.comparisons)


@pytest.mark.slow
@pytest.mark.parametrize("option", OPTIONS)
def test_frozen_weights_stay_out_of_training_and_checkpoints(run, own, option):
    code = """
from lrexp.tasks.digits import digits
def build():
    global task
    task = digits()
    next(task.model.parameters()).requires_grad_(False)
    return task
"""
    flag = own(code, task_mine="_target_: mine.build")
    saved = torch.load(run(flag, "task=mine", f"optimizer={option}", "steps=3").path / "checkpoint.pt")
    name = next(iter(sys.modules["mine"].task.model.state_dict()))
    assert list(saved["frozen"]) == [name]
    assert name not in saved["model"] | saved["training_weights"]


@needs_extra
@pytest.mark.slow
def test_one_sweep_compares_optimizers_and_schedules(run, mine):
    sweep = run("-m", *mine(), "optimizer=adamw,schedulefree", "schedule=constant,cosine", "steps=12")
    assert len({row["val_loss"] for row in sweep.rows("summary.csv")}) == 4


@pytest.mark.parametrize("option, name, since", [("muon", "Muon", "2.9"), ("adafactor", "Adafactor", "2.5")])
def test_an_optimizer_that_torch_lacks_names_the_version(run, monkeypatch, option, name, since):
    monkeypatch.delattr(torch.optim, name, raising=False)
    said = run(f"optimizer={option}", status=2).err
    assert f"{name} needs torch {since} or later, and this is torch {torch.__version__}" in said


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "schedulefree", None)
    assert "pip install 'lrexp[schedulefree]'" in run("optimizer=schedulefree", status=2).err


@needs_muon
@needs_extra
@pytest.mark.slow
def test_bad_keys_are_refused(run):
    for words, message in {
        "optimizer=muon optimizer.momentum=1": "optimizer.momentum=1.0 is out of range",
        "optimizer=muon optimizer.ns_steps=0": "optimizer.ns_steps=0 is out of range",
        "optimizer=muon optimizer.adamw_betas=[0.9]": "optimizer.adamw_betas=[0.9] is out of range",
        "optimizer=muon optimizer.adjust_lr_fn=rms": "match_rms_adamw",
        "optimizer=muon optimizer.adamw_for=[haed]": "haed, which matches no weight",
        "optimizer=muon optimizer.adamw_for=['*']": "finds no hidden matrix",
        "optimizer=adafactor optimizer.d=0.5": "d should be >= 1",
        "optimizer=schedulefree optimizer.betas=[0,0.9]": "Give a beta1 above 0",
    }.items():
        assert message in run(*words.split(), status=2).err
    stopped = run("optimizer=muon", "steps=4", "stop_after=2")
    moved = run(f"resume={stopped.path}", "optimizer.adamw_for=['0']", status=2)
    assert "cannot move between Muon and AdamW" in moved.err
