"""`lrexp translate`: what it prints, and that what it says of that is true."""

import json
import runpy
import shlex
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import yaml
from pytest import approx

from lrexp.__main__ import main
from lrexp.readers.configs import Supplied
from lrexp.readers.sources import load
from lrexp.trace import Trace
from lrexp.translation import percent, translate
from lrexp.translation.targets import all_targets
from tests.recorded_configs import CASES

ROOT = Path(__file__).parents[1]
TARGETS = all_targets()
READABLE = [name for name in TARGETS if name != "torch"]
RECORDED = ROOT / "tests/recorded"
COSINE = (
    "lr: 3e-4\nsteps: 1000\nschedule: {_target_: lrexp.Cosine, warmup: 10%, start_factor: 0, min_lr: 3e-5}"
)


@pytest.fixture
def command(tmp_path, capsys):
    """A command's status and two outputs. A word with a space in it stands for a file of that text."""

    def call(*words):
        paths = [tmp_path / f"file{index}" for index in range(len(words))]
        for path, word in zip(paths, words, strict=True):
            path.write_text(str(word))
        arguments = [str(path if " " in str(word) else word) for path, word in zip(paths, words, strict=True)]
        return main(arguments), *capsys.readouterr()

    return call


@pytest.mark.parametrize("system", READABLE)
def test_the_output_is_a_config_of_which_diff_says_the_same(system, command):
    status, out, err = command("translate", COSINE, "--to", system)
    assert status == (1 if system == "deepspeed" else 0)
    assert ("is exact" in err, "only the nearest" in err) == (status == 0, status == 1)
    fields = json.loads(command("translate", COSINE, "--to", system, "--json")[1])
    assert list(fields) == ["format", "system", "config", *["overrides"] * (system == "lrexp"), "comparison"]
    diff_status, diff, _ = command("diff", COSINE, out, "--json")
    assert diff_status == status
    for key in ("match", "first_difference", "max_gap", "lr_sum_ratio"):
        assert fields["comparison"][key] == json.loads(diff)[key]


def test_the_plainest_keys_are_chosen(command):
    assert yaml.safe_load(command("translate", COSINE, "--to", "transformers")[1]) == {
        "learning_rate": 3e-4,
        "max_steps": 1000,
        "lr_scheduler_type": "cosine_with_min_lr",
        "warmup_steps": 100,
        "lr_scheduler_kwargs": {"min_lr": 3e-5},
    }
    flags = "--train-iters 1000 --lr 0.0003 --min-lr 3e-05 --lr-decay-style cosine --lr-warmup-iters 100"
    assert command("translate", COSINE, "--to", "megatron")[1].replace("\\", "").split() == flags.split()
    _, _, err = command("translate", flags, "--to", "lrexp")
    assert "lrexp.Cosine(optimizer, total_steps=1000, warmup=100, start_factor=0.0, min_lr=3e-05)" in err


def test_the_nearest_keeps_the_peak_and_the_warmup_and_gives_the_causes(command):
    status, out, err = command("translate", COSINE.replace("factor: 0", "factor: 0.1"), "--to", "maxtext")
    config = yaml.safe_load(out)
    assert (status, config["learning_rate"], config["warmup_steps_fraction"]) == (1, 3e-4, 0.1)
    assert "widest gap is 10% of the peak" in err and "warmup: the translation's ramp starts from 0" in err


@pytest.mark.parametrize(
    ("name", "system", "keys"),
    [
        ("hf_warmup_stable_decay.json", "megatron", {"lr-warmup-iters": 20, "lr-wsd-decay-iters": 60}),
        ("lightning_warmup_cosine.csv", "transformers", {"lr_scheduler_type": "cosine", "warmup_steps": 20}),
        ("deepspeed_warmup_cosine.log", "deepspeed", {}),
    ],
)
def test_a_log_is_matched_at_its_rows(name, system, keys, command):
    status, out, err = command("translate", RECORDED / name, "--to", system, "--json")
    assert status == 0 and keys.items() <= json.loads(out)["config"].items()
    assert f"the log's {len(load(RECORDED / name).trace.steps)} rows" in err and "exact" not in err


@pytest.mark.parametrize("spell", ["{:.2e}".format, lambda rate: repr(float(np.float32(rate)))])
def test_a_sparse_rounded_log_gives_back_the_round_numbers(spell, command):
    rates = np.minimum(np.arange(2000) / 130, 0.55 + 0.45 * np.cos(np.pi * (np.arange(2000) - 130) / 1870))
    rates[:130] = np.arange(130) / 130
    log = "step, lr\n" + "".join(f"{step}, {spell(3e-4 * rates[step])}\n" for step in range(0, 2000, 20))
    status, out, _ = command("translate", log, "--to", "lrexp", "--steps", "2000")
    schedule = {"_target_": "lrexp.Cosine", "warmup": 130, "start_factor": 0, "min_lr": 3e-5}
    assert (status, yaml.safe_load(out)) == (0, {"lr": 3e-4, "steps": 2000, "schedule": schedule})


def test_one_wrong_step_is_never_called_a_match(command):
    """The search looks at a sample of the steps, and the proof at all of them."""
    rows = "".join(f"{step}, {0.5 + 1e-5 * (step == 1234):.16e}\n" for step in range(5000))
    status, _, err = command("translate", f"step, lr\n{rows}", "--to", "transformers", "--steps", "5000")
    assert status == 1 and "only the nearest" in err


def test_other_parameter_groups_are_not_called_exact(command):
    params = {"warmup_min_lr": [1, 2], "warmup_max_lr": [1, 3]}
    source = json.dumps({"type": "WarmupLR", "params": params})
    _, _, err = command("translate", source, "--to", "transformers", "--steps", "9")
    assert "is exact" not in err and "Only lr_1 is translated" in err


def test_rounded_rates_are_not_called_exact(command):
    log = "".join(f"step {step}/9 lr 1.00e-03\n" for step in range(1, 10))
    status, _, err = command("translate", log, "--to", "transformers")
    assert status == 0 and "exact" not in err


def test_a_pattern_reads_the_source(command):
    log = "".join(f"u{step}:{1 - step / 8} \n" for step in range(8))
    status, out, _ = command("translate", log, "--to", "megatron", "--pattern", r"u(?P<step>\d):(?P<lr>\S+)")
    assert status == 0 and "--lr-decay-style linear" in out


def test_the_size_of_an_epoch_is_not_called_unused(command):
    log = "epoch, lr\n" + "".join(f"{epoch}, 0.5\n" for epoch in range(9))
    status, out, err = command("translate", log, "--to", "megatron", "--set", "steps_per_epoch=10")
    assert status == 0 and "--train-iters 90" in out and "warning" not in err


def test_timms_summary_gives_back_its_keys(command):
    rates = [0.01, 0.055, *(0.05 + 0.05 * np.cos(np.pi * np.arange(2, 20) / 20)).tolist()]
    log = "epoch, train_loss, eval_loss, lr\n" + "".join(f"{x}, 1, 1, {y}\n" for x, y in enumerate(rates))
    status, out, _ = command("translate", log, "--to", "timm", "--set", "steps_per_epoch=5")
    keys = {"sched": "cosine", "sched_on_updates": False, "lr": 0.1, "epochs": 20, "warmup_epochs": 2}
    assert status == 0 and keys.items() <= yaml.safe_load(out).items()


def test_a_false_start_is_left_out_and_a_crash_is_noted(command):
    rates = [0.9, *(min(step / 10, 1) for step in range(1, 20))]
    log = "".join(f"step {step}/200 lr {rate}\n" for step, rate in enumerate(rates))
    status, out, err = command("translate", log, "--to", "transformers")
    assert status == 0 and yaml.safe_load(out)["warmup_steps"] == 10
    assert "1 from before the warm-up" in err and "stops at step 20 of 200" in err


@pytest.mark.slow
def test_the_default_cosine_is_exact_in_the_real_transformers(command):
    import torch
    from transformers import get_scheduler

    status, out, err = command(
        "translate", "lr: 1\nsteps: 100\nschedule: {_target_: lrexp.Cosine}", "--to", "transformers"
    )
    assert status == 0 and "is exact" in err
    keys = yaml.safe_load(out)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=keys["learning_rate"])
    scheduler = get_scheduler(
        keys["lr_scheduler_type"], optimizer, keys["warmup_steps"], 100, keys["lr_scheduler_kwargs"]
    )
    steps = np.arange(100)
    wanted = np.where(steps < 5, 0.1 + 0.9 * steps / 5, 0.5 + 0.5 * np.cos(np.pi * (steps - 5) / 95))
    assert [scheduler.lr_lambdas[0](step) for step in range(100)] == approx(wanted, abs=1e-12)


def test_a_runs_folder_keeps_its_own_keys(command):
    _, out, _ = command("translate", ROOT / "tests/fixtures/format-1/run", "--to", "lrexp", "--json")
    assert json.loads(out)["overrides"] == ["schedule=linear", "lr=0.1", "steps=8", "schedule.warmup=0"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("sched: cosine\nlr: 1\nwarmup_prefix: false", "--set steps_per_epoch=N"),
        ("step, lr\n0, 0\n1, 0\n", "no schedule to translate"),
        ("step, lr\n0, 1\n1, nan\n", "no schedule to translate"),
        ("Dear diary", "Cannot read"),
    ],
)
def test_input_that_cannot_be_translated(source, cause, command):
    status, out, err = command("translate", source, "--to", "megatron")
    assert (status, out) == (2, "") and cause in err


def used_rates(build, lr, steps, groups=1):
    import torch

    optimizer = torch.optim.AdamW(
        [{"params": [torch.nn.Parameter(torch.zeros(1))]} for _ in range(groups)], lr=lr
    )
    scheduler, rates = build(optimizer), []
    for _ in range(steps):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return rates


@cache
def training_arguments():
    from transformers import HfArgumentParser, TrainingArguments

    return HfArgumentParser(TrainingArguments)


def real_transformers(found, folder):
    from transformers import get_scheduler

    keys = {**yaml.safe_load(found.text), "output_dir": str(folder), "use_cpu": True}
    (args,) = training_arguments().parse_dict(keys)
    lengths = args.get_warmup_steps(args.max_steps), args.max_steps

    def build(optimizer):
        return get_scheduler(args.lr_scheduler_type, optimizer, *lengths, args.lr_scheduler_kwargs)

    return used_rates(build, args.learning_rate, args.max_steps)


def real_deepspeed(found, folder):
    from deepspeed.runtime import lr_schedules

    config = json.loads(found.text)
    kind, params = getattr(lr_schedules, config["scheduler"]["type"]), config["scheduler"]["params"]
    lr = config["optimizer"]["params"]["lr"]
    return used_rates(lambda optimizer: kind(optimizer, **params), lr, found.log.done, len(found.log.columns))


def real_lrexp(found, folder):
    import lrexp
    import lrexp.schedulers

    call = found.explanation()[-1].partition(": ")[2]
    config = yaml.safe_load(found.text)
    return used_rates(lambda x: eval(call, {"lrexp": lrexp, "optimizer": x}), config["lr"], config["steps"])


REAL = {"transformers": real_transformers, "deepspeed": real_deepspeed, "lrexp": real_lrexp}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::lrexp.errors.ScheduleWarning")
@pytest.mark.parametrize("system", READABLE)
def test_every_recorded_case_is_translated_and_exact_means_exact(system, tmp_path):
    exact = []
    for case in CASES:
        found = translate(case.load(tmp_path), system)
        (tmp_path / "output").write_text(found.text)
        supplied = Supplied(None if found.states_length else len(case.rates))
        rates = load(tmp_path / "output", None, supplied).trace.rates[0]
        if system in REAL:
            assert REAL[system](found, tmp_path) == approx(rates, rel=0, abs=1e-12 * max(rates)), case
        same = list(rates) == approx(case.rates, rel=0, abs=2e-12 * max(case.rates))
        assert same or not found.exact, case
        # MaxText's old revisions are not in its config.
        assert found.comparison.match or case.system != system or system == "maxtext", case
        exact += [case] * (found.exact and case.system != system)
    assert len(exact) >= 5


@pytest.mark.slow
def test_the_overrides_give_the_rates_in_a_real_run(command, python, tmp_path):
    source = (
        "sched: multistep\nlr: 0.1\nepochs: 9\nwarmup_epochs: 2\ndecay_milestones: [5, 8]\nwarmup_lr: 1e-5"
    )
    words = "--set", "steps_per_epoch=3"
    line = next(
        x for x in command("translate", source, "--to", "lrexp", *words)[2].splitlines() if "run it" in x
    )
    process = python(*shlex.split(line.partition("python ")[2]), f"hydra.run.dir={tmp_path}/run")
    assert process.communicate() and process.returncode == 0
    assert command("diff", source, tmp_path / "run", *words)[0] == 0
    assert command("diff", tmp_path / "run/.hydra/config.yaml", tmp_path / "run")[0] == 0


@pytest.mark.slow
def test_the_manuals_table_is_what_the_code_finds():
    table = runpy.run_path(str(ROOT / "docs/images/configs/draw.py"))["table"]()
    assert table in (ROOT / "docs/configs.md").read_text()


def schedule(name, **keys):
    return json.dumps({"lr": 0.1, "steps": 100, "schedule": {"_target_": f"lrexp.{name}", **keys}})


def executed(code, lr, steps):
    def build(optimizer):
        names = {"optimizer": optimizer}
        exec(code, names)
        return names["scheduler"]

    return used_rates(build, lr, steps)


@pytest.mark.parametrize(
    ("source", "classes"),
    [
        (schedule("Cosine", min_lr=0.01), "CosineAnnealingLR, LinearLR, SequentialLR"),
        (
            schedule("Cosine", start_factor=0, decay=50),
            "ConstantLR, CosineAnnealingLR, LinearLR, SequentialLR",
        ),
        (schedule("Constant", warmup=0), "ConstantLR"),
        (schedule("Linear", warmup=0), "LinearLR"),
        (schedule("WSD"), "ConstantLR, LinearLR, SequentialLR"),
        (schedule("Polynomial", power=2), "LinearLR, PolynomialLR, SequentialLR"),
        (schedule("Exponential", warmup=0), "ExponentialLR"),
        (schedule("Step"), "LinearLR, MultiStepLR, SequentialLR"),
        (schedule("Step", warmup=0, every=20), "StepLR"),
        (schedule("Restarts", warmup=0, cycle=15, cycle_mult=2), "CosineAnnealingWarmRestarts"),
        (schedule("OneCycle"), "OneCycleLR"),
        (schedule("RangeTest"), "ChainedScheduler, ConstantLR, ExponentialLR"),
        (schedule("Restarts", cycle=15, cycle_mult=2, cycle_decay=0.5), "LambdaLR"),
        (schedule("WSD", shape="sqrt"), "LambdaLR"),
        (schedule("InverseSqrt"), "LambdaLR"),
        ("run --lr 1 --train-iters 100 --lr-decay-style cosine --lr-warmup-fraction 0.055", "LambdaLR"),
        (schedule("Cosine", warmup=10, staircase=True, steps_per_epoch=5), "LambdaLR"),
    ],
)
def test_the_python_for_torch_gives_the_rates(source, classes, command, tmp_path):
    status, code, err = command("translate", source, "--to", "torch")
    wanted = load(tmp_path / "file1").trace.rates[0]
    assert status == 0 and "is exact" in err and f"lr_scheduler import {classes}\n" in code
    assert executed(code, wanted.max(), 100) == approx(wanted, rel=0, abs=1e-12 * wanted.max())


@pytest.mark.slow
def test_recorded_cases_have_python_for_torch(tmp_path):
    for case in CASES[::3]:
        found = translate(case.load(tmp_path), "torch")
        rates = executed(found.text, found.config["lr"], len(case.rates))
        # With several groups the highest is translated, and the first is recorded.
        wanted = case.rates if len(found.source.columns) == 1 else found.source.trace.rates[0]
        assert rates == approx(wanted, rel=0, abs=2e-12 * max(rates)), case


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        (schedule("Linear"), {"lr_scheduler_type": "linear"}),
        (
            schedule("WSD"),
            {
                "lr_scheduler_type": "warmup_stable_decay",
                "lr_scheduler_kwargs": {"num_decay_steps": 20, "decay_type": "linear"},
            },
        ),
        (
            schedule("Linear", min_lr=0.02),
            {"lr_scheduler_type": "polynomial", "lr_scheduler_kwargs": {"lr_end": 0.02}},
        ),
    ],
)
def test_the_nearest_keeps_the_shape_and_the_floor(source, keys, command):
    status, out, _ = command("translate", source, "--to", "transformers")
    assert (status, yaml.safe_load(out)) == (
        1,
        {"learning_rate": 0.1, "max_steps": 100, "warmup_steps": 5, **keys},
    )


def test_a_recent_schedule_of_timms_names_its_version(command):
    _, out, err = command("translate", schedule("WSD"), "--to", "timm")
    assert yaml.safe_load(out)["sched"] == "wsd" and "needs timm 1.0.31" in out and "needs timm 1.0.31" in err


def test_a_wide_gap_is_a_plain_percentage():
    assert [percent(x) for x in (0.00053, 0.055, 0.0999, 1, 12.5)] == [
        "0.053%",
        "5.5%",
        "10%",
        "100%",
        "1250%",
    ]


def test_a_log_is_translated_up_to_its_fault(command):
    status, out, err = command("translate", RECORDED / "hf_resume_warmup_replay.json", "--to", "transformers")
    keys = {"learning_rate": 1e-4, "max_steps": 160, "lr_scheduler_type": "cosine", "warmup_steps": 16}
    assert (status, yaml.safe_load(out)) == (1, keys) and "up to its fault at step 90" in err


def test_a_trace_is_translated_and_the_result_shows_itself():
    found = translate(Trace.from_start(np.array([[4.0, 3, 2, 1]]) / 10, 4), "megatron")
    assert found.comparison and found.config == {
        "train-iters": 4,
        "lr": 0.4,
        "min-lr": 0,
        "lr-decay-style": "linear",
    }
    assert repr(found) == "<Translation to megatron: exact>"
    assert "<pre>--train-iters 4" in found._repr_html_()
