"""Faults as people report them. Each is named by the look ahead, or within 100 updates."""

import copy
import runpy
import time

import pytest
import torch
from torch.optim import SGD, AdamW
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR, StepLR
from torch.optim.swa_utils import SWALR
from torch.utils.data import DataLoader

import lrexp
from lrexp.programs import in_process, judge
from lrexp.programs.watcher import Watcher
from tests.programs.loops import faults, model_and_sgd, rates, train, update


def warmup_and_decay(optimizer, warmup, total):
    """The formula of Hugging Face's `get_linear_schedule_with_warmup`."""
    return LambdaLR(optimizer, lambda x: x / warmup if x < warmup else max(0, (total - x) / (total - warmup)))


def interrupted(block, **keys):
    """The findings of a run that is cut off after the block."""
    with pytest.raises(KeyboardInterrupt), lrexp.watch(**keys) as run:
        block()
        raise KeyboardInterrupt
    return faults(run)


def test_a_cosine_that_counts_epochs_and_is_stepped_by_update(capsys):
    with lrexp.watch(steps=9000, preview=True) as run:
        model, optimizer = model_and_sgd()
        train(model, optimizer, 9000, CosineAnnealingLR(optimizer, 90).step)
    assert faults(run) == {"rebound": 91}
    assert len(run.trace.steps) == 20
    assert capsys.readouterr().err.count("warning: rebound at step 91 (looking ahead)") == 1


@pytest.mark.parametrize("epoch", [25, 400])
def test_a_cosine_that_counts_updates_and_is_stepped_by_epoch(epoch):
    with lrexp.watch(steps=30 * epoch, preview=True) as run:
        model, optimizer = model_and_sgd()
        train(
            model,
            optimizer,
            30 * epoch,
            after_epoch=CosineAnnealingLR(optimizer, 30 * epoch).step,
            epoch=epoch,
        )
    assert faults(run)
    assert len(run.trace.steps) <= 100


def test_a_length_that_counts_batches_and_not_updates():
    with lrexp.watch(steps=1000, preview=True) as run:
        model, optimizer = model_and_sgd()
        train(model, optimizer, 1000, CosineAnnealingLR(optimizer, 4000).step)
    assert faults(run)


def test_a_scheduler_that_is_stepped_by_every_process(capsys):
    def preview(total, expect=None):
        with lrexp.watch(expect, steps=1000, preview=True) as run:
            model, optimizer = model_and_sgd()
            scheduler = warmup_and_decay(optimizer, 200, total)
            train(model, optimizer, 1000, lambda: [scheduler.step() for _ in range(4)])
        return faults(run)

    assert preview(1000) == {"ends-early": 250}
    assert preview(4000, "warmup=200") == {"wrong-warmup": None}
    assert "its warm-up of 200 steps lasts only 50 updates" in capsys.readouterr().err


BY_PROCESS = """
from torch.optim.lr_scheduler import LambdaLR
from tests.programs.loops import model_and_sgd, train
{}
model, optimizer = model_and_sgd()
scheduler = LambdaLR(optimizer, lambda step: min(step / length, 1))
train(model, optimizer, 25, lambda: [scheduler.step() for _ in range(4)])
"""


@pytest.mark.parametrize(
    ("code", "words", "divided"),
    [
        ("length = warmup_steps = 1_000", "", True),
        ("length = dict(num_warmup_steps=30)['num_warmup_steps']", "", True),
        ("length = 1000", "--lr-warmup-steps 1000", True),
        ("warmup_steps = 250\nlength = warmup_steps * 4", "", False),
        ("length = warmup_steps = 250 * 4", "", False),
        ("length = warmup_steps = int(0.1 * 10000)", "", False),
        ("length = warmup_steps = 1000", "--warmup_steps=250", False),
    ],
)
def test_a_typed_warmup_that_is_divided_by_the_processes(tmp_path, monkeypatch, code, words, divided):
    (script := tmp_path / "train.py").write_text(BY_PROCESS.format(code))
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setattr("sys.argv", [str(script), *words.split()])
    assert interrupted(lambda: runpy.run_path(str(script))) == ({"contradicts-config": 1} if divided else {})


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("first", "second", "found"),
    [
        ((0.1, 100), (0.05, 150), {}),
        ((0.1, 100), (0.1, 100), {}),
        ((0.1, 300), (0.2, 150), {}),
        ((0.1, 100), (0.05, 60), {"ends-early": 160}),
        ((0.1, 250), (0.1, 250), {"warmup-replay": 100}),
    ],
    ids=["another", "the same after its end", "after an early stop", "a faulty one", "the same, midway"],
)
def test_a_new_optimizer_with_its_own_schedule_is_judged_alone(tmp_path, first, second, found):
    model, used = model_and_sgd()[0], []
    with lrexp.watch(out=tmp_path) as run:
        for (peak, total), steps in ((first, 100), (second, 100 if second == (0.1, 100) else 150)):
            optimizer = AdamW(model.parameters(), lr=peak)
            used += train(model, optimizer, steps, warmup_and_decay(optimizer, 20, total).step)
    assert rates(run.trace) == used
    assert faults(run) == faults(lrexp.check(tmp_path)) == found


@pytest.mark.parametrize("swa", [False, True])
def test_another_scheduler_may_take_over(swa):
    with lrexp.watch() as run:
        model, optimizer = model_and_sgd()
        first, second = CosineAnnealingLR(optimizer, 100), SWALR(optimizer, 0.05) if swa else None
        train(model, optimizer, 80, first.step)
        train(model, optimizer, 70, (second or warmup_and_decay(optimizer, 20, 70)).step)
    assert faults(run) == {}


@pytest.mark.parametrize(("held", "steps"), [(0.01, None), (0.1, 1100)], ids=["by hand", "at the peak"])
def test_a_scheduler_may_wait_while_the_program_holds_the_rate(held, steps):
    def block(updates):
        model, optimizer = model_and_sgd()
        _scheduler = CosineAnnealingLR(optimizer, 1000)
        optimizer.param_groups[0]["lr"] = held
        train(model, optimizer, updates)

    assert interrupted(lambda: block(100), steps=steps) == {}
    with lrexp.watch(steps=steps) as run:
        block(200)
    assert faults(run) == {"never-stepped": 0}


@pytest.mark.parametrize(
    ("build", "steps"),
    [
        (lambda optimizer: CosineAnnealingLR(optimizer, 1000), None),
        (lambda optimizer: CosineAnnealingLR(optimizer, 300), 300),
        (lambda optimizer: warmup_and_decay(optimizer, 10, 300), None),
    ],
)
def test_a_scheduler_of_updates_that_is_never_stepped(build, steps):
    model, optimizer = model_and_sgd()
    _scheduler = build(optimizer)
    assert "never-stepped" in interrupted(lambda: train(model, optimizer, 60), steps=steps)


@pytest.mark.parametrize("stepped", [False, True])
def test_a_scheduler_of_epochs_is_never_stepped_only_once_an_epoch_has_passed(stepped):
    def epochs(count):
        model, optimizer = model_and_sgd()
        scheduler = StepLR(optimizer, 1, 0.5)
        for _ in range(count):
            for step, _ in enumerate(DataLoader(range(150))):
                update(model, optimizer)
                if step % 20 == 0:  # a validation
                    list(DataLoader(range(20)))
            if stepped:
                scheduler.step()

    assert interrupted(lambda: epochs(1)) == {}
    assert interrupted(lambda: epochs(2)) == ({} if stepped else {"never-stepped": 0})


def test_an_epoch_may_pass_over_several_loaders():
    def epoch():
        model, optimizer = model_and_sgd()
        _scheduler = StepLR(optimizer, 1, 0.5)
        for batches in (30, 90):
            for _ in DataLoader(range(batches)):
                update(model, optimizer)

    assert interrupted(epoch) == {}


def test_without_a_loader_or_a_length_it_is_named_at_the_end():
    with lrexp.watch() as run:
        model, optimizer = model_and_sgd()
        _scheduler = StepLR(optimizer, 3)
        train(model, optimizer, 30)
    assert faults(run) == {"never-stepped": 0}


@pytest.mark.parametrize("at", [0, 50])
def test_an_optimizer_that_is_replaced_under_its_scheduler(at):
    def block():
        model, optimizer = model_and_sgd()
        scheduler = CosineAnnealingLR(optimizer, 400)
        train(model, optimizer, at, scheduler.step)
        train(model, SGD(model.parameters(), lr=0.1), 40, scheduler.step)

    assert interrupted(block)["never-stepped"] == at


def resumed(tmp_path, build, again=None, *, state=True, stepping=True, kind=AdamW, more=99):
    """The faults of a run that is cut off at step 130, and goes on from the checkpoint of step 120."""
    with pytest.raises(KeyboardInterrupt), lrexp.watch(out=tmp_path):
        model, optimizer = model_and_sgd(0.01, kind)
        scheduler = build(optimizer)
        used = train(model, optimizer, 120, scheduler.step)
        saved = copy.deepcopy([each.state_dict() for each in (model, optimizer, scheduler)])
        train(model, optimizer, 10, scheduler.step)
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt), lrexp.watch(out=tmp_path) as run:
        model, optimizer = model_and_sgd(0.01, kind)
        scheduler = (again or build)(optimizer)
        for each, its_state in zip((model, optimizer, scheduler)[: 2 + state], saved, strict=False):
            each.load_state_dict(its_state)
        used += train(model, optimizer, more, scheduler.step if stepping else None)
        raise KeyboardInterrupt
    assert rates(run.trace) == rates(lrexp.read(tmp_path)) == used
    return faults(run)


def linear(optimizer, total=400):
    return warmup_and_decay(optimizer, 40, total)


def cosine(optimizer):
    return CosineAnnealingLR(optimizer, 400)


@pytest.mark.parametrize(("kind", "build"), [(AdamW, linear), (SGD, cosine)])
def test_a_sound_resume_continues_the_trace_at_the_checkpoint(tmp_path, kind, build):
    """Plain SGD has no state, so only the weights tell its step."""
    assert resumed(tmp_path, build, kind=kind) == {}
    assert not (tmp_path / ".previous").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"build": linear, "state": False},
        {"build": cosine, "state": False},
        {"build": linear, "again": lambda optimizer: linear(optimizer, 800)},
        {"build": cosine, "stepping": False},
    ],
    ids=["replayed warm-up", "restarted cosine", "another length", "frozen"],
)
def test_a_faulty_resume(tmp_path, keys):
    found = resumed(tmp_path, **keys)
    assert found
    assert all(120 <= step <= 125 for step in found.values())


def test_a_program_that_starts_anew_is_a_new_run_and_the_old_one_is_kept(tmp_path):
    (tmp_path / "checkpoint.pt").write_text("the program's own")
    for rate in (0.1, 0.2):
        with lrexp.watch(out=tmp_path):
            model, optimizer = model_and_sgd(rate)
            train(model, optimizer, 5)
            optimizer.state_dict()
    assert rates(lrexp.read(tmp_path)) == [0.2] * 5
    assert rates(lrexp.read(tmp_path / ".previous")) == [0.1] * 5
    assert (tmp_path / "checkpoint.pt").read_text() == "the program's own"


@pytest.mark.slow
def test_the_checkpoint_of_another_model_continues_nothing(tmp_path):
    with lrexp.watch(out=tmp_path):
        train(*model_and_sgd(0.1, AdamW), 9)
    other = torch.nn.Linear(2, 7)
    optimizer = AdamW(other.parameters(), lr=0.2)
    train(other, optimizer, 4)
    with lrexp.watch(out=tmp_path):
        train(other, optimizer, 2)
    assert lrexp.read(tmp_path).steps.tolist() == [4, 5]
    assert rates(lrexp.read(tmp_path / ".previous")) == [0.1] * 9


@pytest.mark.slow
def test_a_result_that_the_program_writes_to_the_same_folder_stays(tmp_path):
    with lrexp.watch(out=tmp_path):
        train(*model_and_sgd(), 5)
        (tmp_path / "result.json").write_text("the program's own")
    assert "the program's own" in [file.read_text() for file in tmp_path.rglob("result.json")]


@pytest.mark.parametrize("updates", [3, 25, 150])
def test_a_healthy_run_that_is_unfinished_meets_what_is_expected(updates):
    def block():
        model, optimizer = model_and_sgd()
        train(model, optimizer, updates, warmup_and_decay(optimizer, 50, 2000).step)

    assert interrupted(block, expect="linear,peak=0.1,warmup=50") == {}
    assert interrupted(block, expect="linear,peak=0.1,warmup=50,total=2000") == {}


def test_stop_leaves_the_block_at_the_first_fault():
    with lrexp.watch(stop=True) as run:
        model, optimizer = model_and_sgd()
        scheduler = CosineAnnealingLR(optimizer, 30)
        while True:
            update(model, optimizer)
            scheduler.step()
    assert run.stopped
    assert faults(run)["rebound"] == 31


def test_a_fault_late_in_a_long_run_is_named_at_its_exact_step(monkeypatch, capsys):
    monkeypatch.setattr(judge, "RECENT", 200)
    monkeypatch.setattr(judge, "MAX_POINTS", 100)
    monkeypatch.setattr(in_process, "POLL_SECONDS", 1000)
    watchers, start = [], Watcher.__init__
    monkeypatch.setattr(Watcher, "__init__", lambda *args: watchers.append(args[0]) or start(*args))
    with lrexp.watch():
        model, optimizer = model_and_sgd()
        train(model, optimizer, 1094, CosineAnnealingLR(optimizer, 1003).step)
        # The probe writes its last updates a moment later, and checks are spaced by their cost.
        said, deadline = "", time.monotonic() + 60
        while "rebound" not in said and time.monotonic() < deadline:
            time.sleep(0.2)
            watchers[0].poll()
            said += capsys.readouterr().err
        assert "warning: rebound at step 1,004" in said
