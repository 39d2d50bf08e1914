import json
import warnings

import pytest
import torch

import lrexp
from lrexp.errors import ScheduleWarning
from tests.gloo import END_RANK


def play(scheduler, acts):
    """u is an update, and s a step of the scheduler. Returns the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for act in acts.replace(" ", ""):
            (scheduler.optimizer if act == "u" else scheduler).step()
    return [str(each.message) for each in caught if each.category is ScheduleWarning]


@pytest.mark.parametrize(
    ("acts", "fix"),
    [
        ("uuuuus" * 3, '"interval": "step"'),
        ("uus" * 3, '"interval": "step"'),
        ("sus" * 4, "only after optimizer.step()"),
        ("sus sus us" * 3, "only after optimizer.step()"),
        ("sssus sssus sus" * 2, "only after optimizer.step()"),
        ("ussss" * 9, "up to 4 times an update"),
        ("s" * 60, "its optimizer has made no update"),
        ("us" * 9 + "s" * 60, "again when that is replaced"),
    ],
)
def test_another_pace_warns_once_and_names_the_fix(kind, acts, fix, sgd):
    (message,) = play(kind(sgd(), 100), acts)
    assert fix in message
    assert play(kind(sgd(), 100, check_pace=False), acts) == []


@pytest.mark.parametrize("acts", ["us" * 20, "su" * 20, "s" * 20, "u us us us", "ssss us uss us uss uss us"])
def test_a_healthy_pace_is_quiet(acts, sgd):
    assert play(lrexp.Cosine(sgd(), 100), acts) == []


def test_updates_past_the_end_warn_only_at_a_rate_of_0(sgd):
    (message,) = play(lrexp.Cosine(sgd(), 250), "us" * 1000)
    assert "past the end of the schedule (total_steps=250), at a rate of 0" in message
    assert play(lrexp.Cosine(sgd(), 250), "us" * 253) == []
    assert play(lrexp.Cosine(sgd(), 250, min_lr_ratio=0.1), "us" * 1000) == []


def test_stepping_to_where_a_loaded_optimizer_was_is_quiet(sgd):
    old, new = (lrexp.Cosine(sgd(kind=torch.optim.Adam), 500) for _ in "ab")
    old.optimizer.param_groups[0]["params"][0].grad = torch.ones(1)
    play(old, "us" * 200)
    new.optimizer.load_state_dict(old.optimizer.state_dict())
    assert play(new, "s" * 200 + "us" * 5) == []


def test_compiled_updates_are_quiet(sgd):
    scheduler = lrexp.Cosine(sgd(torch.tensor(1.0)), 100)
    torch.compiler.reset()
    update = torch.compile(lambda: scheduler.optimizer.step(), backend="eager")
    for _ in range(60):
        update()
        scheduler.step()
    assert scheduler.last_epoch == 60


def test_a_step_that_calls_its_base_class_is_one_update(sgd):
    class Mine(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    sgd()
    assert play(lrexp.Cosine(sgd(kind=Mine), 100), "us" * 9) == []


@pytest.mark.parametrize("fused", [False, True] if torch.__version__ >= "2.4" else [False])
@pytest.mark.parametrize("guarded", [False, True])
def test_skipped_fp16_updates_are_quiet(fused, guarded):
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.AdamW([weight], fused=fused)
    scheduler, scaler = lrexp.Linear(optimizer, 100), torch.amp.GradScaler("cpu")
    for overflows in [True] * 4 + [False, True] * 6 + [False, True, True, True] * 4:
        optimizer.zero_grad()
        scaler.scale(weight.sum() * (torch.inf if overflows else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        if not (guarded and overflows):
            scheduler.step()
    assert scheduler.last_epoch == (10 if guarded else 32)


def test_lightning_stepping_once_an_epoch_warns():
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
            return [optimizer], [{"scheduler": lrexp.Cosine(optimizer, 10), "interval": "epoch"}]

    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, barebones=True)
    with pytest.warns(ScheduleWarning, match='"interval": "step"'):
        trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(5, 1)))


TWO_PROCESSES = """
import json, os, warnings
import torch
from accelerate import Accelerator
import lrexp

def train(accelerator, total=4):
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    scheduler = lrexp.Linear(optimizer, total, warmup=0)
    if accelerator:
        model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
    else:
        model = torch.nn.parallel.DistributedDataParallel(model)
    rates = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(4):
            model(torch.ones(1)).sum().backward()
            rates.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            scheduler.step()
    return rates, [str(each.message) for each in caught if "lrexp" in each.category.__module__]

torch.distributed.init_process_group("gloo")
found = {
    "torchrun": train(None),
    "fixed": train(Accelerator(cpu=True, step_scheduler_with_optimizer=False)),
    "default": train(Accelerator(cpu=True)),
    "multiplied": train(Accelerator(cpu=True), 8),
}
with open(f"rank{os.environ['RANK']}.json", "w") as file:
    json.dump(found, file)
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_two_processes_use_the_rates_of_one(python, tmp_path):
    pytest.importorskip("accelerate")
    (tmp_path / "train.py").write_text(TWO_PROCESSES + END_RANK)
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    process = python("-m", "torch.distributed.run", "--nproc-per-node=2", *local, "train.py")
    _, err = process.communicate()
    assert process.returncode == 0, err
    for rank in (0, 1):
        found = json.loads((tmp_path / f"rank{rank}.json").read_text())
        assert found["torchrun"] == found["fixed"] == found["multiplied"] == [[1, 0.75, 0.5, 0.25], []]
        rates, (warning,) = found["default"]
        assert rates == [1, 0.5, 0, 0]
        assert "step_scheduler_with_optimizer=False" in warning
