"""Which callbacks lrexp may leave out."""

import json
import time
from pathlib import Path

import pytest
import torch
from torch import nn

from lrexp.tasks.logging_only import callback_only_logs

MODEL = nn.Linear(1, 1)
LOSS = {"weight": 1.0}


class Timing:
    def on_step_end(self, args, state, control, **kwargs):
        self.steps += 1
        self.seconds[state.global_step] = time.time() - self.started
        control.should_evaluate = state.global_step == 1


class Saving:
    def on_epoch_end(self, args, state, control, model=None, **kwargs):
        folder = Path(args.output_dir) / f"epoch-{state.epoch}"
        model.save_pretrained(folder)
        torch.save(model.state_dict(), folder / "weights.pt")
        self.note(folder, state)

    def note(self, folder, state):
        with (folder / "log.json").open("w") as file:
            json.dump(state.log_history, file)


class Norms:
    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        total, found = 0.0, {}
        for name, weight in pl_module.named_parameters():
            total += weight.grad.norm().item() ** 2
            found[name] = weight.abs().max()
        trainer.logger.log_metrics({"total": total, **found})


class Losses:
    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.losses.append(outputs["loss"].item())


class OutOfPlaceAverage:
    def on_step_end(self, args, state, control, model=None, **kwargs):
        self.means = {name: 0.9 * self.means[name] + 0.1 * each for name, each in model.state_dict().items()}

    def on_train_end(self, args, state, control, model=None, **kwargs):
        model.load_state_dict(self.means)


class HeldAverage:
    def __init__(self):
        self.average = torch.optim.swa_utils.AveragedModel(MODEL)

    def on_step_end(self, *arguments, **kwargs):
        self.average.update()


class Stopping:
    def on_evaluate(self, args, state, control, metrics, **kwargs):
        control.should_training_stop = metrics["eval_loss"] < 1


class Freezing:
    def on_epoch_begin(self, *arguments, **kwargs):
        for weight in kwargs["model"].parameters():
            weight.requires_grad = False


class Halving:
    def on_train_epoch_end(self, trainer, pl_module):
        for group in trainer.optimizers[0].param_groups:
            group["lr"] /= 2


class Shrinking:
    def on_step_end(self, *arguments, **kwargs):
        for weight in MODEL.parameters():
            weight *= 0.99


class Pruning:
    def on_train_epoch_end(self, trainer, pl_module):
        torch.nn.utils.prune.l1_unstructured(pl_module.net, "weight", 0.1)


class AddingWeights:
    def on_train_epoch_start(self, trainer, pl_module):
        trainer.optimizers[0].param_groups[0]["params"].append(pl_module.bias)


class Samples:
    def on_evaluate(self, args, state, control, model=None, **kwargs):
        inputs = self.tokenizer(f"Step {state.global_step}:", return_tensors="pt").to(model.device)
        print(self.tokenizer.decode(model.generate(**inputs)[0]))
        self.bar.update(state.global_step)
        self.trainer.evaluate(self.trainer.train_dataset, metric_key_prefix="train")
        log_size(model)


def log_size(model):
    print(sum(weight.numel() for weight in model.parameters()))


def clamp(model):
    for weight in model.parameters():
        weight.data.clamp_(-1, 1)


def log_and_clamp(model):
    clamp(model)


class Clamping:
    def on_step_end(self, args, state, control, model=None, **kwargs):
        log_and_clamp(model)


class Masking:
    def on_epoch_begin(self, args, state, control, **kwargs):
        self.collator.mlm_probability = 0.3 / (1 + state.epoch)


class Weighting:
    def on_epoch_begin(self, args, state, control, **kwargs):
        LOSS["weight"] = 0.5


def test_one_that_holds_the_training_data():
    class Curriculum:
        def on_epoch_end(self, *arguments, **kwargs):
            self.rows.reverse()

    callback = Curriculum()
    callback.rows = [1, 2]
    assert not callback_only_logs(callback, (), [callback.rows])
    assert callback_only_logs(callback, (), [[1, 2]])


@pytest.mark.parametrize("kind", [Timing, Saving, Norms, Losses, Samples])
def test_one_that_logs_or_saves(kind):
    assert callback_only_logs(kind(), ())


@pytest.mark.parametrize(
    "kind",
    [
        *(OutOfPlaceAverage, HeldAverage, Stopping, Freezing, Halving, Shrinking, Pruning, AddingWeights),
        *(Clamping, Masking, Weighting),
    ],
)
def test_one_that_changes_training(kind):
    assert not callback_only_logs(kind(), ())
