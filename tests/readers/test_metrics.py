"""The metrics of logs that have no learning rate."""

import json
import math

import pytest

from lrexp.errors import InputError
from lrexp.readers.metrics import line_metrics
from lrexp.readers.parsing.text import NoRates
from lrexp.readers.sources import find_logs, load, load_metrics

LINES = {
    "epoch 3 val_loss 0.41 acc=93%": {"val_loss": 0.41, "acc": 93},
    "step 200: train loss 2.1, val loss 2.2": {"train loss": 2.1, "val loss": 2.2},
    "{'eval_loss': '0.5', 'eval_f1': '0.9', 'epoch': '2'}": {"eval_loss": 0.5, "eval_f1": 0.9},
    "Test set: Average loss: 0.03, Accuracy: 9912/10000 (99%)": {"test loss": 0.03, "test accuracy": 99.12},
    "Train Epoch: 1 [640/60000 (1%)]\tLoss: 0.5": {"loss": 0.5},
    "Accuracy: 9/10": {"accuracy": 0.9},
    "Accuracy of the network on the 10000 test images: 53 %": {"test accuracy": 53},
    "Train Loss: 0.5 Acc: 0.8 | Val Loss: 0.6 Acc: 0.7": {
        "train loss": 0.5, "acc": 0.8, "val loss": 0.6, "val acc": 0.7,
    },
    "train_loss 0.5 acc 0.8 val_loss 0.6 acc 0.7": {
        "train_loss": 0.5, "acc": 0.8, "val_loss": 0.6, "val acc": 0.7,
    },
    "val loss 0.4, best val loss 0.3": {"val loss": 0.4, "best val loss": 0.3},
    "Test: [ 50/50]  Loss: 0.5 (0.9)  Acc@1: 70.0 (76.1)": {"test loss": 0.9, "test acc@1": 76.1},
    "Top-1 accuracy: 76.1, Top-5 accuracy: 93.0": {"top1 accuracy": 76.1, "top5 accuracy": 93},
    "box loss 0.1, class loss 0.2": {"box loss": 0.1, "class loss": 0.2},
    "│   test_acc    │   0.98   │": {"test_acc": 0.98},
    "The validation loss is 0.25.": {"validation loss": 0.25},
    "loss=tensor(inf, device='cuda:0') lr 0.1": {"loss": math.inf},
    "score=-1.5e-3": {"score": -0.0015},
    "Namespace(loss_scale=128, epochs=3)": {},
    "Patience: 3/25": {},
    "Map: 100%|█████| 500/500 [00:01<00:00]": {},
}  # fmt: skip


def series(log):
    return {
        name: dict(zip(x.steps.tolist(), x.values.tolist(), strict=True)) for name, x in log.metrics.items()
    }


@pytest.mark.parametrize("line", LINES)
def test_the_metrics_of_a_line(line):
    assert line_metrics(line) == LINES[line]


def test_a_loss_that_is_no_number_is_kept(saved):
    log = load_metrics(saved("step 1 loss 2.0\nstep 2 loss NaN\n"))
    assert math.isnan(log.metrics["loss"].values[-1])


def test_a_last_line_has_the_step_before_it(saved):
    log = load_metrics(saved("step 100/200: loss 2.1\nstep 200/200: loss 1.1\nfinal accuracy 0.9\n"))
    assert series(log) == {"loss": {100: 2.1, 200: 1.1}, "accuracy": {200: 0.9}}
    assert (log.source, log.unit, log.done, log.length) == ("console", "step", 200, 200)


def test_batches_that_start_again_are_counted_in_epochs(saved):
    epoch = "Epoch {0}/3\n[10/20] loss {0}.9\n[20/20] loss {0}.5\nTest: loss {0}.7\n"
    log = load_metrics(saved("".join(map(epoch.format, (1, 2, 3)))))
    assert series(log) == {"loss": {1: 1.5, 2: 2.5, 3: 3.5}, "test loss": {1: 1.7, 2: 2.7, 3: 3.7}}
    assert (log.unit, log.done, log.length) == ("epoch", 3, 3)


def test_without_a_counter_the_lines_are_numbered(saved):
    log = load_metrics(
        saved("{'loss': 3.0, 'epoch': 0.5}\n{'loss': 2.0, 'epoch': 1.0}\n{'eval_loss': 2.5}\n")
    )
    assert (series(log), log.unit) == ({"loss": {0: 3, 1: 2}, "eval_loss": {2: 2.5}}, "row")


def test_the_last_value_is_the_last_that_was_printed(saved):
    stages = [f"epoch {e} val_loss {9 - e}\n" for e in range(6)] + [
        "epoch 0 val_loss 2\nepoch 1 val_loss 1\n"
    ]
    assert load_metrics(saved("".join(stages))).metrics["val_loss"].values[-1] == 1


@pytest.mark.parametrize(
    "text",
    [
        "epoch,step,train_loss,val_loss\n0,9,2,\n0,9,,0.5\n1,19,1,\n1,19,,0.25\n",
        "step,val_loss\n9,0.5%\n19,\"tensor(0.25, device='cuda:0')\"\n",
        "step\tval_loss\n9\t0.5\n19\t0.25\n",
        "  step   val_loss\n  9   0.5\n  19   0.25\n",
        '{"step": 9, "val_loss": 0.5}\n{"step": 19, "val_loss": 0.25}\n',
        '{"seed": 1, "batch_size": 2}\nstep 9 val_loss 0.5\nstep 19 val_loss 0.25\n',
        '{"step": [9, 19], "val_loss": [0.5, 0.25]}',
        '{"log_history": [{"step": 9, "val_loss": 0.5}, {"step": 19, "val_loss": 0.25}]}',
    ],
)
def test_a_table_needs_no_rate(text, saved):
    assert series(load_metrics(saved(text)))["val_loss"] == {9: 0.5, 19: 0.25}
    with pytest.raises(NoRates):
        load(saved(text))


def test_one_object_of_results(saved):
    assert series(load_metrics(saved(json.dumps({"eval_loss": 0.5, "name": "a"})))) == {"eval_loss": {0: 0.5}}


def test_event_files_need_no_rate(tmp_path):
    pytest.importorskip("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path) as writer:
        for step, loss in ((9, 0.5), (19, 0.25)):
            writer.add_scalar("val/loss", loss, step)
            writer.add_scalar("reward", -loss, step)
    assert series(load_metrics(tmp_path)) == {"val/loss": {9: 0.5, 19: 0.25}, "reward": {9: -0.5, 19: -0.25}}


def test_a_folders_logs_without_rates_are_found_on_request(saved, tmp_path):
    log = saved("val_loss 0.5\n", "train.log")
    saved('{"loss_scale": 2, "width": 64}', "config.json")
    saved("Dear diary, it is day 3\n", "notes.txt")
    assert (find_logs(tmp_path), find_logs(tmp_path, need_rates=False)) == ([], [log])
    assert load_metrics(tmp_path).stated.arguments["width"] == "64"


def test_a_text_without_numbers_is_refused(saved):
    with pytest.raises(InputError, match="log: it has no metrics"):
        load_metrics(saved("Dear diary\n"))
