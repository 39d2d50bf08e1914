"""Each writer's numbers become the rate that update `s` used."""

import json
import sys

import pytest
from pytest import approx

from lrexp.analysis.check import check
from lrexp.errors import InputError
from lrexp.readers.sources import load, read


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def as_dict(trace, group=0):
    return dict(zip(trace.steps.tolist(), trace.rates[group].tolist(), strict=True))


def state(labels, rate, length=60):
    history = [{"learning_rate": rate(label), "loss": 1.0, "step": label} for label in labels]
    history += [{"eval_loss": 1.0, "step": labels[-1]}]
    return json.dumps({"global_step": labels[-1], "log_history": history, "max_steps": length}, indent=2)


def megatron(iteration, rate, skipped=0):
    return (
        f" [2025-01-01 10:00:00] iteration {iteration:8d}/      60 | consumed samples: {8 * iteration:12d} |"
        f" learning rate: {rate:.6E} | decoupled learning rate: 5.000000E-01 | lm loss: 1.495719E+00 |"
        f" number of skipped iterations: {skipped:3d} | number of nan iterations:   0 |\n"
    )


def deepspeed(step, rates, skipped=0):
    return (
        f"[INFO] [Rank 0] step={step}, skipped={skipped}, lr={rates}, mom=[(0.9, 0.99)]\n"
        f"[INFO] epoch=0/micro_step={step}/global_step={step}, RunningAvgSamplesPerSec=1\n"
    )


@pytest.mark.parametrize("every", [1, 5, 12])
@pytest.mark.parametrize("before_4_51", [False, True])
def test_both_of_transformers_conventions(before_4_51, every, saved, cosine):
    labels = range(every, 61, every)
    log = load(saved(state(labels, lambda label: cosine(label - 1 + before_4_51))))
    steps = [label for label in labels if label < 60] if before_4_51 else [label - 1 for label in labels]
    assert (log.source, log.trace.length) == ("huggingface", 60)
    assert as_dict(log.trace) == {step: cosine(step) for step in steps}


def test_a_constant_rate_is_read_by_the_current_convention(saved):
    assert read(saved(state([10, 20, 30], lambda _: 1e-4))).steps.tolist() == [9, 19, 29]


def test_a_trainers_folder_stands_for_its_log(saved, cosine):
    assert load(saved(state(range(1, 61), cosine), "trainer_state.json").parent).source == "huggingface"


def test_megatron_logs_the_next_rate_and_counts_skips_by_line(saved, cosine):
    lines = [
        megatron(10, cosine(8), skipped=2),
        megatron(20, cosine(18)),
        megatron(30, cosine(27), skipped=1),
    ]
    log = load(saved("".join([*lines, megatron(40, cosine(37))])))
    assert (log.source, log.trace.length) == ("megatron", 60)
    assert as_dict(log.trace) == approx({step: cosine(step) for step in (8, 18, 27)}, rel=1e-6)


def test_deepspeed_counts_skips_since_the_start(saved):
    lines = [
        (0, [0.0, 0.0]),
        (1, [0.0, 0.0], 1),
        (2, [0.1, 0.01], 1),
        (3, [0.2, 0.02], 1),
        (4, [0.3, 0.03], 1),
    ]
    trace = read(saved("".join(deepspeed(*line) for line in lines)))
    assert (as_dict(trace), as_dict(trace, 1)) == ({0: 0, 1: 0.1, 2: 0.2}, {0: 0, 1: 0.01, 2: 0.02})


def test_deepspeeds_line_for_step_0_at_a_relaunch_erases_nothing(saved):
    lines = [(0, 0.0), (10, 0.1), (20, 0.2), (30, 0.3), (0, 0.0), (30, 0.35), (40, 0.4), (50, 0.5)]
    trace = read(saved("".join(deepspeed(step, [rate]) for step, rate in lines)))
    assert as_dict(trace) == {0: 0, 10: 0.1, 20: 0.2, 30: 0.35, 40: 0.4}


def test_deepspeed_with_tensor_rates(saved):
    text = "".join(deepspeed(step, f"[tensor(0.00{step + 1}, device='cuda:0')]") for step in range(3))
    assert as_dict(read(saved(text))) == {0: 0.001, 1: 0.002}


def test_maxtext(saved, cosine):
    rows = (
        {"learning/current_learning_rate": cosine(s), "step": float(s), "run_name": "a"} for s in range(1, 9)
    )
    log = load(saved("".join(json.dumps(row) + "\n" for row in rows)))
    assert (log.source, as_dict(log.trace)) == ("maxtext", {step: cosine(step) for step in range(1, 9)})


def test_json_lines_with_nested_keys_and_a_rate_for_each_group(saved):
    rows = ({"iter": step, "train": {"lr": [1 / (step + 1), 0.5], "loss": 2}} for step in (0, 1))
    assert read(saved("".join(json.dumps(row) + "\n" for row in rows))).rates.tolist() == [
        [1, 0.5],
        [0.5, 0.5],
    ]


def test_lightnings_groups_are_in_order_and_its_momentum_is_no_rate(saved):
    log = load(
        saved("lr-SGD/pg1,lr-SGD/pg1-momentum,lr-SGD/pg10,lr-SGD/pg2,step\n0.1,0.9,1.0,0.2,0\n,,,,0\n")
    )
    assert (log.source, log.trace.rates.tolist()) == ("lightning", [[0.1], [0.2], [1.0]])


@pytest.mark.parametrize("first", [0, 1])
def test_ultralytics_counts_epochs_and_is_not_judged_by_its_biases(first, saved):
    decay = [0.01 * (1 - 0.99 * epoch / 10) for epoch in range(10)]
    rates = [rate * min((epoch + 1) / 3, 1) for epoch, rate in enumerate(decay)]
    rows = [(epoch + first, 0.1 / (epoch + 1), rate, rate) for epoch, rate in enumerate(rates)]
    path = saved(table("   epoch,  lr/pg0,  lr/pg1,  lr/pg2", rows))
    found = check(load(path))
    assert (found.log.unit, as_dict(found.log.trace)) == ("epoch", dict(enumerate(rates)))
    assert (found.fit.shape, found.fit.warmup, found.fit.total, found.clean) == ("linear", 3, 10, True)
    assert read(path, steps_per_epoch=100).steps[:2].tolist() == [99, 199]


def test_timm_repeats_its_header_after_a_resume(saved):
    header = "epoch,train_loss,eval_loss,eval_top1,lr"
    text = table(header, [(0, 2, 2, 50, 0.1), (1, 2, 2, 50, 0.2)]) + table(header, [(2, 2, 2, 50, 0.3)])
    log = load(saved(text))
    assert (log.source, log.unit, as_dict(log.trace)) == ("timm", "epoch", {0: 0.1, 1: 0.2, 2: 0.3})


@pytest.mark.parametrize("late", [0, 1])
def test_a_tensorboard_export_shows_its_writers_numbers_by_its_ramp(late, saved, cosine):
    steps = range(2, 60, 3)
    log = load(saved(table("Wall time,Step,Value", ((1.7e9, s + late, cosine(s)) for s in steps))))
    assert (log.source, as_dict(log.trace)) == ("tensorboard", {step: cosine(step) for step in steps})


def test_a_wandb_export_prefers_the_trainers_step(saved, cosine):
    rate = "lr=0.1 - train/learning_rate"
    header = f"Step,lr=0.1 - train/global_step,{rate},{rate}__MIN,{rate}__MAX"
    log = load(saved(table(header, ((i, 5 * i + 5, *[cosine(5 * i + 4)] * 3) for i in range(12)))))
    assert (log.source, as_dict(log.trace)) == ("wandb", {step: cosine(step) for step in range(4, 60, 5)})


def test_a_wandb_export_says_that_it_counts_log_calls(saved):
    assert "log calls" in load(saved('"Step","a - lr","a - lr__MIN"\n"0","0.1","0.1"\n')).notes[0]


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("step,lr,learning_rate", "'lr', 'learning_rate'"),
        ("step,lr-Adam,lr-SGD", "'lr-Adam', 'lr-SGD'"),
        ("Step,a - lr,b - lr", "'a - lr', 'b - lr'"),
    ],
)
def test_several_rates_need_a_column(header, names, saved):
    path = saved(f"{header}\n0,0.1,0.2\n")
    with pytest.raises(InputError, match=f"{names}. Name one with --column"):
        read(path)
    assert read(path, column=header.rpartition(",")[2].upper()).rates.tolist() == [[0.2]]


def test_any_column_can_be_named(saved):
    assert read(saved("step,eta\n0,0.1\n"), column="eta").rates.tolist() == [[0.1]]


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("step,lr\n1,0.5\n2,0.5\n", [0, 1]),
        ("step,lr\n10,0.5\n20,0.5\n", [10, 20]),
        ("loss,lr\n3,0.5\n2,0.5\n", [0, 1]),
        ("epoch,lr\n0,0.5\n0,0.5\n1,0.5\n1,0.5\n", [0, 1, 2, 3]),
        ("epoch,batch,lr\n1,0,0.5\n1,1,0.5\n2,0,0.5\n2,1,0.5\n", [0, 1, 2, 3]),
    ],
)
def test_the_steps_of_a_plain_table(text, steps, saved):
    trace = read(saved(text))
    assert (trace.steps.tolist(), trace.length) == (steps, None)


def test_the_steps_are_those_beside_the_rates(saved):
    text = '{"event": "start", "global_step": 0}\n{"step": 10, "lr": 0.5}\n{"step": 20, "lr": 0.25}\n'
    assert as_dict(read(saved(text))) == {10: 0.5, 20: 0.25}


def test_after_a_restart_the_later_rows_count(saved):
    rows = [(0, 1), (1, 1), (2, 1), (3, 1), (4, 1), (5, 1), (3, 2), (4, 2)]
    log = load(saved(table("step,lr", rows)))
    assert as_dict(log.trace) == {0: 1, 1: 1, 2: 1, 3: 2, 4: 2}
    assert "from 5 to 3" in log.notes[0]


class TestEvents:
    @pytest.fixture
    def write(self, tmp_path):
        pytest.importorskip("tensorboard")
        from torch.utils.tensorboard import SummaryWriter

        def scalars(tag, points, launch=0, **keys):
            with SummaryWriter(tmp_path / "events", filename_suffix=f".{launch}") as writer:
                for step, rate in points.items():
                    writer.add_scalar("loss", 1.0, step)
                    writer.add_scalar(tag, rate, step, **keys)
            return tmp_path / "events"

        return scalars

    @pytest.mark.parametrize("new_style", [False, True])
    def test_a_folder_joins_its_launches(self, new_style, write):
        write("lr", {0: 1.0, 1: 0.5, 2: 0.5}, new_style=new_style)
        assert as_dict(read(write("lr", {2: 0.25, 3: 0.125}, launch=1))) == {0: 1, 1: 0.5, 2: 0.25, 3: 0.125}

    def test_a_tag_shows_its_writers_numbers(self, write, cosine):
        trace = read(write("train/learning_rate", {step + 1: cosine(step) for step in range(4, 60, 5)}))
        assert as_dict(trace) == approx({step: cosine(step) for step in range(4, 60, 5)})

    def test_a_record_that_was_cut_off_is_left_out(self, write, saved):
        (file,) = write("lr", {0: 1.0, 1: 0.5, 2: 0.25}).iterdir()
        assert as_dict(read(saved(file.read_bytes()[:-7]))) == {0: 1, 1: 0.5}

    def test_zero_bytes_after_a_crash_are_left_out(self, write, saved):
        (file,) = write("lr", {0: 1.0, 1: 0.5}).iterdir()
        assert as_dict(read(saved(file.read_bytes() + bytes(100)))) == {0: 1, 1: 0.5}

    @pytest.mark.parametrize("place", range(200, 260, 7))
    def test_a_damaged_record_is_refused(self, place, write, saved):
        (file,) = write("lr", dict.fromkeys(range(9), 0.5)).iterdir()
        data = bytearray(file.read_bytes())
        data[place] ^= 1
        with pytest.raises(InputError, match="its events are damaged"):
            read(saved(data))

    def test_deepspeeds_samples_become_steps(self, write):
        folder = write("Train/Samples/lr", {32: 0.5, 64: 0.25, 96: 0.125})
        assert as_dict(read(folder)) == {1: 0.5, 2: 0.25}

    def test_without_a_rate_its_tags_are_named(self, write):
        with pytest.raises(InputError, match="'loss', 'eta'"):
            read(write("eta", {0: 1.0}))

    def test_without_the_package_the_extra_is_named(self, write, monkeypatch):
        folder = write("lr", {0: 1.0})
        monkeypatch.setitem(sys.modules, "tensorboard.util.tensor_util", None)
        with pytest.raises(InputError, match=r"lrexp\[tensorboard\]"):
            read(folder)


@pytest.mark.parametrize("optimizer", ["lr-AdamW", "lr"])
@pytest.mark.parametrize("groups", [("base", "head"), ("decay", "no_decay"), ("head", "no_decay", "final")])
def test_lightnings_groups_may_be_named_like_settings(optimizer, groups, saved):
    names = tuple(f"{optimizer}/{group}" for group in groups)
    rates = [[(group + 1) / step for step in (1, 2)] for group in range(len(groups))]
    rows = [(step, 0.9, *(each[step] for each in rates)) for step in (0, 1)]
    log = load(saved(table(",".join(["step", f"{names[0]}-momentum", *names]), rows)))
    assert (log.columns, log.trace.rates.tolist()) == (names, rates)


def test_a_constant_beside_the_rate_is_no_group(saved):
    assert load(saved("step,lr/base,lr/now\n0,0.5,0.2\n1,0.5,0.1\n")).columns == ("lr/now",)


@pytest.mark.parametrize("name", ["lr_scale", "lr_mult", "lr_decay"])
@pytest.mark.parametrize("form", ["step,{0}\n1,0.5\n2,0.4\n", "step 1 {0} 0.5\nstep 2 {0} 0.4\n"])
def test_a_factor_is_no_rate_in_a_table_or_in_a_line(name, form, saved):
    path = saved(form.format(name))
    with pytest.raises(InputError, match="it has no rates"):
        read(path)
    assert read(path, column=name).rates.tolist() == [[0.5, 0.4]]
