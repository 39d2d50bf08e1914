"""The trace and the look ahead under the real training libraries."""

import pytest
import torch
from torch.optim.lr_scheduler import CosineAnnealingLR

import lrexp
from tests.programs.loops import faults, model_and_sgd, rates

pytestmark = pytest.mark.slow


class Regression(torch.nn.Linear):
    def forward(self, x, labels=None):
        return {"loss": (super().forward(x) - labels).square().mean()}


def huggingface(tmp_path, used, **keys):
    transformers = pytest.importorskip("transformers")

    class Note(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *_, optimizer, **__):
            used.append(optimizer.param_groups[0]["lr"])

    arguments = transformers.TrainingArguments(
        tmp_path / "model",
        num_train_epochs=4,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        learning_rate=0.01,
        lr_scheduler_type="cosine",
        warmup_steps=10,
        save_steps=30,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    rows = [{"x": torch.ones(2) * row, "labels": torch.ones(1)} for row in range(40)]
    transformers.Trainer(Regression(2, 1), arguments, train_dataset=rows, callbacks=[Note()]).train(**keys)


def test_the_hugging_face_trainer_states_its_length_and_resumes(tmp_path):
    used, again = [], []
    with lrexp.watch("cosine,warmup=10,peak=0.01", out=tmp_path / "watch") as run:
        huggingface(tmp_path, used)
    assert len(used) == 80
    assert rates(run.trace) == rates(run.preview) == used
    assert not faults(run)

    with lrexp.watch("cosine", out=tmp_path / "watch") as run:
        huggingface(tmp_path, again, resume_from_checkpoint=str(tmp_path / "model/checkpoint-30"))
    assert len(again) == 50
    assert rates(run.trace) == rates(run.preview) == used
    assert not faults(run)
    assert (tmp_path / "watch/.previous/trace.csv").is_file()  # since it went back into a finished run


def fit_lightning(tmp_path, interval, length, manual=False, find_lr=False):
    lightning = pytest.importorskip("lightning")
    used = []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.lr = torch.nn.Linear(2, 1), 0.1
            self.automatic_optimization = not manual

        def training_step(self, batch, _):
            loss = self.layer(batch).square().mean()
            if manual:
                self.manual_backward(loss)
                self.optimizers().step()
                self.lr_schedulers().step()
            return loss

        def on_before_optimizer_step(self, optimizer):
            used.append(optimizer.param_groups[0]["lr"])

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=self.lr)
            return [optimizer], [{"scheduler": CosineAnnealingLR(optimizer, length), "interval": interval}]

    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    trainer = lightning.Trainer(
        max_epochs=8,
        accumulate_grad_batches=1 if manual else 2,
        accelerator="cpu",
        default_root_dir=tmp_path,
        **quiet,
    )
    module, loader = Module(), torch.utils.data.DataLoader(torch.ones(25, 2) / 10)
    if find_lr:
        lightning.pytorch.tuner.Tuner(trainer).lr_find(module, loader, num_training=25, update_attr=False)
        used.clear()
    trainer.fit(module, loader)
    return used


@pytest.mark.parametrize(
    ("keys", "updates"),
    [
        ({"interval": "step", "length": 104}, 104),
        ({"interval": "epoch", "length": 8}, 104),
        ({"interval": "step", "length": 200, "manual": True}, 200),
        ({"interval": "step", "length": 104, "find_lr": True}, 104),
    ],
)
def test_lightning_states_its_length(tmp_path, keys, updates):
    with lrexp.watch() as run:
        used = fit_lightning(tmp_path, **keys)
    assert len(used) == updates
    assert [rates(each) for each in (*run.traces, run.preview)] == [used, used]
    assert not faults(run)


@pytest.mark.parametrize(("interval", "length"), [("step", 8), ("epoch", 104)])
def test_lightnings_wrong_interval_is_named_by_the_look_ahead(tmp_path, interval, length):
    with lrexp.watch(preview=True) as run:
        fit_lightning(tmp_path, interval, length)
    assert faults(run)
    assert len(run.trace.steps) <= 20


def test_accelerate_with_accumulation():
    accelerate = pytest.importorskip("accelerate")
    with lrexp.watch(steps=50) as run:
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
        model, optimizer = model_and_sgd(kind=torch.optim.AdamW)
        model, optimizer, scheduler = accelerator.prepare(model, optimizer, CosineAnnealingLR(optimizer, 50))
        used = []
        for _ in range(150):
            with accelerator.accumulate(model):
                accelerator.backward(model(torch.ones(2)).sum())
                used += [optimizer.param_groups[0]["lr"]] * accelerator.sync_gradients
                optimizer.step()
                scheduler.step()
    assert len(used) == 50
    assert rates(run.trace) == rates(run.preview) == used
    assert not faults(run)
