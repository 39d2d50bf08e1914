"""Schedulers inside Lightning, Accelerate and DeepSpeed. Any warning of ours fails a test."""

import json
from importlib.util import find_spec

import pytest
import torch
from pytest import approx

import lrexp
from lrexp.errors import InputError
from tests.gloo import END_RANK


@pytest.fixture
def lightning():
    return pytest.importorskip("lightning.pytorch")


@pytest.fixture
def fit(lightning, tmp_path):
    """Trains 8 epochs of 2 updates, and returns each update's rates. Every epoch leaves a checkpoint."""

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.backbone, self.head = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)
            self.rates = []

        def training_step(self, batch):
            return self.head(self.backbone(batch)).sum() * 0

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.head.parameters(), lr=1.0)
            self.scheduler = lrexp.Linear(optimizer, 16, warmup=0)
            optimizer.register_step_post_hook(
                lambda *_: self.rates.append([group["lr"] for group in optimizer.param_groups])
            )
            return [optimizer], [{"scheduler": self.scheduler, "interval": "step"}]

    def run(callback, after_epoch=None):
        saving = lightning.callbacks.ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=8,
            callbacks=[callback, saving],
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        path = None if after_epoch is None else tmp_path / f"epoch={after_epoch}.ckpt"
        trainer.fit(module := Module(), torch.utils.data.DataLoader(torch.ones(2, 1)), ckpt_path=path)
        return module.rates

    return run


def test_a_lightning_callback_that_sets_the_rate_is_refused(lightning, fit):
    class Setter(lightning.Callback):
        def on_train_epoch_start(self, trainer, module):
            trainer.optimizers[0].param_groups[0]["lr"] = 2.0

    with pytest.raises(InputError, match="Another writer"):
        fit(Setter())


def test_lightnings_weight_averaging_resumes(lightning, fit):
    def averaging():
        return lightning.callbacks.StochasticWeightAveraging(0.1, 5, 4, annealing_strategy="linear")

    rates = fit(averaging())
    assert [rate for (rate,) in rates[8::2]] == approx([0.5, 0.4, 0.3, 0.2])
    assert fit(averaging(), after_epoch=1) == rates[4:]
    assert fit(averaging(), after_epoch=5) == rates[12:]


def test_a_group_that_lightning_unfreezes_as_the_manual_says_keeps_a_tenth(lightning, fit):
    class Unfreeze(lightning.callbacks.BaseFinetuning):
        def freeze_before_training(self, module):
            self.freeze(module.backbone)

        def finetune_function(self, module, epoch, optimizer):
            if epoch == 4:
                peak = optimizer.param_groups[0]["initial_lr"]
                self.unfreeze_and_add_param_group(module.backbone, optimizer, lr=peak / 10)

    expected = [approx([left / 16, left / 160]) for left in range(8, 0, -1)]
    assert fit(Unfreeze())[8:] == expected
    assert fit(Unfreeze(), after_epoch=5) == expected[4:]


@pytest.mark.slow
def test_accelerate_accumulates_and_resumes(tmp_path):
    accelerate = pytest.importorskip("accelerate")

    def train(batches, resume):
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1.0)
        scheduler = lrexp.Linear(optimizer, 4, warmup=0)
        model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
        if resume:
            accelerator.load_state(tmp_path)
        rates = []
        for _ in range(batches):
            with accelerator.accumulate(model):
                accelerator.backward(model(torch.ones(1)).sum())
                rates.append(optimizer.param_groups[0]["lr"])
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
        accelerator.save_state(tmp_path)
        return rates[1::2]

    try:
        assert train(4, resume=False) + train(4, resume=True) == [1, 0.75, 0.5, 0.25]
    finally:
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


ZERO = """
import json, warnings
import deepspeed, torch
import lrexp

# Its shared-memory collectives take half a minute to compile, and one process needs none.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

def train(stage, resume=False, every=1):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2), torch.nn.Linear(2, 1))
    groups = [{"params": list(layer.parameters()), "lr": lr} for layer, lr in zip(model, (1.0, 0.5, 0.25))]
    optimizer = torch.optim.AdamW(groups)
    scheduler = lrexp.Linear(optimizer, 8, warmup=0)
    config = {"train_batch_size": 1, "zero_optimization": {"stage": stage, "sub_group_size": 1}}
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=optimizer, lr_scheduler=scheduler if every == 1 else None, config=config
    )
    if resume:
        engine.load_checkpoint(f"stage{stage}")
    rates = []
    for step in range(1, 5):
        rates.append(optimizer.param_groups[1]["lr"])
        engine.backward(engine(torch.ones(1, 2)).sum())
        engine.step()
        if every > 1 and step % every == 0:
            scheduler.step()
    engine.save_checkpoint(f"stage{stage}")
    return rates

def warned(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return call(), [str(each.message) for each in caught if "lrexp" in each.category.__module__]

found = [
    [warned(lambda: train(stage) + train(stage, resume=True)), warned(lambda: train(stage, every=4))]
    for stage in range(4)
]
with open("found.json", "w") as file:
    json.dump(found, file)
torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(find_spec("deepspeed") is None, reason="needs deepspeed")
@pytest.mark.slow
def test_each_zero_stage_makes_one_update_of_several_groups(python, tmp_path, monkeypatch):
    # What a launcher sets for a single process. Port 0 is any free one.
    launch = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}
    for name, value in {**launch, "DS_ACCELERATOR": "cpu"}.items():
        monkeypatch.setenv(name, str(value))
    (tmp_path / "train.py").write_text(ZERO + END_RANK)
    process = python("train.py")
    _, err = process.communicate()
    assert process.returncode == 0, err
    stages = json.loads((tmp_path / "found.json").read_text())
    assert len(stages) == 4
    for healthy, (_, (slow,)) in stages:
        assert healthy == [[left / 16 for left in range(8, 0, -1)], []]
        assert "made 4 updates while the scheduler moved on by 1" in slow
