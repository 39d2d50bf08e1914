"""The printed lines of training loops, in the forms that real programs give them."""

import gzip
import io
import json
import math
import sys

import pytest
from pytest import approx

from lrexp.analysis.check import check
from lrexp.errors import InputError
from lrexp.readers.sources import load, read

# Four epochs of three rows. Every row has another rate.
ROWS = [(epoch, batch, 30 * epoch + batch) for epoch in range(4) for batch in (0, 10, 20)]
RATES = [round(0.001 - 0.000007 * step, 6) for _, _, step in ROWS]
SETTINGS = "Namespace(lr=0.5, min_lr=0.1, epochs=4, warmup_steps=7)\nlr: 0.5\nlearning_rate = 0.5\n"
BY_STEP = {
    "llm.c": "step {s:4d}/120 | loss 5.7 (-1.29z)| norm 0.8 (-0.57z)| lr {lr:.2e} | 42.70 ms | 1227 tok/s",
    "llm.c's file": "s:{s} trl:3.39 lr:{lr:.6f} norm:0.29",
    "nanoGPT": "iter {s}: loss 2.1, time 31.2ms, mfu 3.1%, lr {lr:e}",
    "torchtitan": "[rank0]:[titan] 03:04:05,678 - INFO - \x1b[31mstep: {s:2}  \x1b[32mlr: {lr}\x1b[39m",
    "detectron2": "[11/30 01:21:12] d2.utils.events INFO:  eta: 1:47:50  iter: {s}  lr: {lr}  max_mem: 1M",
    "fairseq": "| INFO | train_inner | epoch 00{e}:  {b} / 30 loss=4.1, num_updates={s}, lr={lr}, wall=3",
    "mmengine": "06/05 21:00:30 - INFO - Epoch(train) [{e1}][{b}/30]  base_lr: 0.5 lr: {lr:.4e}",
    "timm": "Train: {e} [{b:4d}/30 ( 33%)]  Loss: 2.4 (2.4)  Time: 0.2s,  300.00/s  LR: {lr:.3e}  Data: 0.01",
    "Swin": "(main.py 216): INFO Train: [{e}/4][{b}/30]\teta 1 day, 0:39:37 lr {lr:.6f}\t wd 0.0500",
    "MAE": "Epoch: [{e}]  [{b:3d}/30]  eta: 0:01:02  lr: {lr:.6f}  min_lr: 0.000001  loss: 1 (2)",
    "BasicSR": "INFO: [x4][epoch:  {e}, iter:   {s:,}, lr:({lr:.3e},)] [eta: 1 day, 2:03:04] l_pix: 1.2e-02",
    "Caffe": "I0101 10:00:00.1 1 sgd_solver.cpp:105] Iteration {s}, lr = {lr}",
    "PyTorch's example": "| epoch {e1:3d} | {b:5d}/   30 batches | lr {lr} | ms/batch 35.1 | loss  5.51",
    "tqdm": "Epoch {e}:  33%|███▎      | {b}/30 [00:01<00:02,  9.1it/s, loss=1.4, lr={lr}]\r",
    "a list of tensors": "global_step={s} step={b} lr=[tensor({lr}), tensor(0.5)]",
    "a line of its own": "Step {s}\nloss 2.0\nCurrent learning rate is {lr}",
    "a line before its step": "Learning rate: [{lr}]\nStep {s} done, loss 2.0",
    "under an epoch's heading": "Epoch {e1}/4\n  batch {b}/30, learning rate {lr}",
    "no epoch at all": "[{b}/30] loss 2.0 lr {lr}",
    "two ranks": "[rank0] step {s} lr {lr}\n[rank1] step {s} lr {lr}",
    "beside validation": "Train epoch {e} step {b}/30 lr {lr}\nValid epoch {e} step 3/5 loss 1",
    "a table for each step": "| time/ | |\n|    iterations | {s} |\n|    learning_rate | {lr} |",
}
BY_EPOCH = {
    "Keras 2": "Epoch {e1}/12\n100/100 [======] - 1s 5ms/step - loss: 0.5 - val_loss: 0.6 - lr: {lr:.4e}",
    "Keras 3": "Epoch {e1}/12\n485/485 ━━━━━━ 47s 97ms/step - loss: 0.02 - learning_rate: {lr:.4e}",
    "Keras's scheduler": "Epoch {e1:05d}: LearningRateScheduler setting learning rate to {lr}.",
    "nnU-Net": "2024-01-02 03:04:05.6: Epoch {e}\n2024-01-02 03:04:05.7: Current learning rate: {lr}",
    "torch's verbose": "Epoch {e}, best epoch 0\nAdjusting learning rate of group 0 to {lr:.4e}.",
    "from and to": "Starting epoch {e}\nlr changed from 0.5 to {lr}",
    "brackets": "Epoch [{e1}/12], Train Loss: 0.5, Val Acc: 91.2%, LR: {lr}, Time: 3.2s",
    "no space": "epoch{e1}\tcur_lr:{lr}",
}


def printed(form, rows=ROWS):
    return "".join(
        form.format(e=e, e1=e + 1, b=b, s=s, lr=lr) + "\n" for (e, b, s), lr in zip(rows, RATES, strict=True)
    )


@pytest.mark.parametrize("settings", ["", SETTINGS], ids=["alone", "below settings"])
@pytest.mark.parametrize("form", BY_STEP.values(), ids=BY_STEP)
def test_a_rate_is_read_at_its_step(form, settings, saved):
    log = load(saved(settings + printed(form)))
    assert (log.source, log.unit, log.trace.steps.tolist()) == ("console", "step", list(range(0, 120, 10)))
    assert log.trace.rates[0] == approx(RATES)


@pytest.mark.parametrize("form", BY_EPOCH.values(), ids=BY_EPOCH)
def test_a_rate_is_read_at_its_epoch(form, saved):
    log = load(saved(SETTINGS + printed(form, [(epoch, 0, 0) for epoch in range(12)])))
    assert (log.unit, log.trace.steps.tolist()) == ("epoch", list(range(12)))
    assert log.trace.rates[0] == approx(RATES)


@pytest.mark.parametrize(
    "fractions",
    [
        [f"Patience: {count}/5" for count in (0, 0, 1, 2, 0, 1, 2, 3, 0, 1, 2, 3)],
        [f"Patience: {count}/9" for count in (0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9)],
        [f"Accuracy: {count}/1000" for count in (700, 850, 901, 930, 941, 950, 955, 961, 962, 968, 970, 971)],
    ],
    ids=["patience", "patience that runs out", "right answers"],
)
def test_a_score_on_each_epochs_line_is_no_step(fractions, saved):
    lines = (f"Epoch {e + 1}/12 | LR: {RATES[e]} | {fraction}\n" for e, fraction in enumerate(fractions))
    log = load(saved("".join(lines)))
    assert (log.unit, log.trace.steps.tolist(), log.trace.length) == ("epoch", list(range(12)), 12)
    assert (log.trace.rates[0].tolist(), log.steps_per_epoch) == (RATES, None)


@pytest.mark.parametrize(
    ("epoch", "steps"),
    [("{e}", range(0, 120, 10)), ("{e}.5", (0, 7, 20, 31, 38, 50, 62, 70, 79, 91, 100, 113))],
    ids=["once an epoch", "at uneven times"],
)
def test_a_bar_over_the_whole_run_gives_the_steps(epoch, steps, saved):
    rows = [(e, 0, step) for e, step in enumerate(steps)]
    log = load(saved(printed(f"Epoch {epoch}: {{s}}/120 [00:01<00:02, lr={{lr}}]", rows)))
    assert (log.unit, log.trace.steps.tolist()) == ("step", list(steps))


def test_hugging_faces_lines_take_their_steps_from_the_bar_of_training(saved):
    bar = "\r 10%|█    | {}/{} [00:07<16:19:16,  7.11s/it]"
    text = "".join(
        f"{bar.format(step, 500)}\r   \r"
        f"{{'loss': 2.0, 'learning_rate': {(500 - step + 1) / 500}, 'epoch': 0.0}}\n"
        f"{bar.format(step, 500)}{bar.format(7, 8)}\n{{'eval_loss': {step}, 'epoch': 0.0}}\n"
        for step in range(25, 200, 25)
    )
    log = load(saved(text), with_metrics=True)
    assert (log.source, log.trace.length) == ("huggingface", 500)
    assert log.trace.steps.tolist() == log.metrics["eval_loss"].steps.tolist() == list(range(24, 199, 25))
    assert log.metrics["eval_loss"].values.tolist() == list(range(25, 200, 25))


def test_a_bar_that_lags_gives_its_step_below_the_line(saved):
    bar = "\r 10%|█    | {}/500 [00:01<00:02]"
    text = "".join(
        f"{bar.format(step - step * step % 7)}\r   \r"
        f"{{'loss': '2', 'learning_rate': '{lr}', 'epoch': '{step}'}}\n" + bar.format(step)
        for step, lr in zip(range(10, 130, 10), RATES, strict=True)
    )
    assert read(saved(text)).steps.tolist() == list(range(9, 129, 10))


def test_the_losses_of_training_and_of_validation_are_kept_apart(saved):
    text = "".join(f"Epoch {e}: loss {9 - e} lr 0.1\n * Test: Loss {e}.5 Acc@1 7{e}\n" for e in range(1, 4))
    assert load(saved(text)).metrics == {}
    metrics = load(saved(text), with_metrics=True).metrics
    assert {name: (x.steps.tolist(), x.values.tolist()) for name, x in metrics.items()} == {
        "loss": ([0, 1, 2], [8, 7, 6]),
        "test loss": ([0, 1, 2], [1.5, 2.5, 3.5]),
        "test acc@1": ([0, 1, 2], [71, 72, 73]),
    }


def test_what_is_left_out_is_counted(saved):
    log = load(saved(SETTINGS + printed("step {s} lr {lr:.4e}") + "step 120 lr 1.6"))
    assert (len(log.trace.steps), log.left_out) == (
        12,
        {"of another form, such as settings": 3, "cut off": 1},
    )


def test_of_two_optimizers_the_first_is_read_unless_a_column_is_named(saved):
    path = saved(printed("step {s} g_lr {lr} d_lr 0.25 eta 0.5"))
    assert read(path).rates[0] == approx(RATES)
    assert [read(path, column=name).rates[0, 5] for name in ("D_lr", "eta")] == [0.25, 0.5]


def test_a_refusal_shows_a_line_and_a_pattern_then_reads_it(saved):
    path = saved("Hello\n" + printed("Schritt {s}: Lernrate {lr}"))
    with pytest.raises(InputError, match=r"A line of it is 'Schritt 0: Lernrate 0.001'.*--pattern '.*P<lr>"):
        load(path)
    trace = read(path, pattern=r"Schritt (?P<step>\d+): Lernrate (?P<lr>\S+)")
    assert (trace.steps[-1], trace.rates[0].tolist()) == (110, RATES)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(", "is no regular expression"),
        (r"(?P<step>\d+)", r"has no group \(\?P<lr>"),
        (r"rate (?P<lr>\S+)", "matches no line. A line of it is 'step 0 lr 0.001'"),
        (r"(?P<lr>step)", "'step' for lr, which is not a number"),
    ],
)
def test_a_bad_pattern_is_explained(pattern, message, saved):
    with pytest.raises(InputError, match=message):
        load(saved(printed("step {s} lr {lr}")), pattern=pattern)


def test_gzip_and_standard_input_are_read(saved, monkeypatch):
    packed = gzip.compress(printed("step {s} lr {lr}").encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(packed)))
    assert read("-").rates[0].tolist() == read(saved(packed, "train.log.gz")).rates[0].tolist() == RATES
    with pytest.raises(InputError, match="gzip data is damaged"):
        read(saved(packed[:-8] + bytes(8)))


def test_a_cut_off_gzip_gives_the_whole_rows_before_the_cut(saved):
    def cut(text, kept):
        """Unpacked data follows 15 bytes of headers."""
        return saved(gzip.compress(text.encode(), compresslevel=0)[: 15 + kept], "train.log.gz")

    log = load(cut("".join(f"step {step} lr 0.25e-03\n" for step in range(10)), 7 * 19 + 14))
    assert log.trace.rates.tolist() == [[0.00025] * 7]
    assert "Its end is cut off. The rows before that count." in log.notes
    with pytest.raises(InputError, match="a part of a config"):
        load(cut("learning_rate: 1\nmax_steps: 10\nwarmup_steps: 5\n", 35))


@pytest.mark.parametrize(("start", "faults"), [(1, []), (0, ["duplicate-peak"])])
def test_only_nanogpts_own_warmup_may_use_the_peak_twice(start, faults, saved):
    rates = [(s + start) / (9 + start) for s in range(10)] + [
        (1 + math.cos(math.pi * s / 40)) / 2 for s in range(40)
    ]
    found = check(load(saved("".join(f"step {s} | lr {6e-4 * x:.4e}\n" for s, x in enumerate(rates)))))
    assert [each.rule for each in found.findings if each.severity != "note"] == faults


@pytest.mark.parametrize(
    "line",
    [
        "    lr: 0.01",
        "{} Namespace(lr=0.01)",
        "lr=0.1 step=[{}0] seed=1 batch_size=8 work_dir=a",
        "step {} lr_scale 1.5",
    ],
)
def test_the_settings_of_many_launches_are_no_log_of_rates(line, saved):
    with pytest.raises(InputError, match="it has no rates"):
        load(saved("".join(f"{line.format(launch)}\nStarting\n" for launch in range(9))))


def test_the_settings_of_many_launches_do_not_outnumber_the_progress(saved):
    progress = "".join(f"step {step} lr {rate}\n" for step, rate in enumerate(RATES))
    settings = "".join(f"12:{at:02} BASE_LR: {rate}\n" for at, rate in enumerate((0.5, 0.25) * 10))
    assert read(saved(settings + progress)).rates[0] == approx(RATES)


def test_an_empty_object_among_the_lines_does_not_hide_the_way_out(saved):
    with pytest.raises(InputError, match="--pattern"):
        read(saved("options:\n{}\nupdate 1 eta 0.5\nupdate 2 eta 0.4\n"))


def test_a_last_digit_that_counts_down_is_no_step_decay(saved):
    rates = [3.2e-6 * (1 + math.cos(math.pi * epoch / 12)) / 2 for epoch in range(12)]
    fit = check(load(saved("".join(f"epoch {e} lr {rate:.6f}\n" for e, rate in enumerate(rates))))).fit
    assert fit is None or fit.shape in ("cosine", "linear")


def test_a_quadratic_warmup_ends_at_the_peak(saved):
    def rate(step):
        return 0.01 * min((step / 47) ** 2, (1 + math.cos(math.pi * max(step - 47, 0) / 1953)) / 2)

    lines = "".join(f"iter: {step}, lr: {rate(step):.3e}\n" for step in range(10, 2000, 10))
    fit = check(load(saved(lines))).fit
    assert (fit.shape, fit.warmup, fit.peak) == ("cosine", approx(47, abs=1), approx(0.01, rel=1e-3))


@pytest.mark.parametrize("names", [("resnet", "densenet"), ("resnet", "resnet", "resnet")])
def test_appended_runs_are_told_apart_by_their_headings(names, saved):
    run = "".join(f"NAME - Epoch {e}/12\n-----\nlr: {rate}\n" for e, rate in enumerate(RATES, 1))
    log = load(saved("".join(run.replace("NAME", name) for name in names)))
    assert (log.unit, log.trace.rates[0].tolist()) == ("epoch", RATES)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("# Results\n\n| Epoch | Loss | Learning Rate |\n|---|:---:|---|\n", "| {} | 2.1 | {} |\n"),
        ("  epoch    train_loss      lr\n-------  ------------  ------\n", "  {}   2.1   {}\n"),
    ],
    ids=["Markdown", "printed"],
)
def test_a_table_may_have_a_ruled_line(header, row, saved):
    assert read(saved(header + "".join(row.format(*each) for each in enumerate(RATES)))).rates[0] == approx(
        RATES
    )


def test_a_rise_after_a_level_of_a_step_decay_is_a_jump(saved):
    rates = [1.4] * 6 + [0.9] * 3 + [0.14] * 5 + [0.07] * 10 + [0.14] * 30
    found = check(load(saved("".join(f"epoch {e} lr {rate}\n" for e, rate in enumerate(rates)))))
    assert [(each.rule, each.step) for each in found.findings] == [("jump", 24)]


def test_a_kaggle_notebooks_log_is_read_as_what_it_printed(saved):
    text = printed(BY_STEP["tqdm"])
    pieces = [{"stream_name": "stdout", "time": 1.5, "data": text[at : at + 50]} for at in range(0, 2000, 50)]
    assert read(saved(json.dumps(pieces))).rates[0].tolist() == RATES
    assert read(saved(json.dumps(pieces[:15])[:-9])).rates[0].tolist() == RATES[: text[:700].count("]")]
    with pytest.raises(InputError, match="it is a damaged notebook"):
        read(saved(json.dumps(pieces).replace('"time":', '"time"', 1)))


def test_a_bars_stale_last_rate_does_not_end_the_warmup(saved):
    bars = (f"{s}/900 [00:01<00:02, lr={5e-6 * (min(s, 29) + 1):.6f}]\n" for s in range(31))
    assert check(load(saved("".join(bars)))).fit is None
