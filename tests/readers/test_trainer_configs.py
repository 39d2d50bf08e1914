"""The configs of Hydra, transformers, Megatron and timm, and what `check` finds in any config."""

import json
import math
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from pytest import approx

from lrexp.__main__ import main
from lrexp.analysis.check import check
from lrexp.errors import InputError
from lrexp.readers.configs import Supplied
from lrexp.readers.parsing import shell
from lrexp.readers.sources import CONFIG_SYSTEMS, load, read
from tests.recorded_configs import CASES, FILES

TESTS = Path(__file__).parents[1]
SAMPLES = TESTS / "sample_configs"
HF = "learning_rate: 1\nmax_steps: 10\n"
AXOLOTL = "base_model: x\nlearning_rate: 1\nnum_epochs: 2\n"
MEGATRON = "python pretrain_gpt.py --train-iters 10 --lr 1 "
DEIT = "sched: cosine\nlr: 1\nepochs: 100\n"
TIMM = DEIT + "lr_base: 0.1\n"
HYDRA = "lr: 1\nsteps: 10\nschedule:\n  _target_: lrexp.Linear\n"
MAXTEXT = "steps: 50\nlearning_rate: 1\nper_device_batch_size: 1\n"
SCRIPT = """#!/bin/bash
#SBATCH --nodes=2
TOKENS=4096  # --lr 7
SEQ=8
export GBS=64
LR=${LR:-1.0}
ITERS=$(( ${TOKENS} / GBS / $SEQ ))
if [ "$SIZE" = big ]; then LAYERS=48; else LAYERS=12; fi
OPTIMIZER_ARGS=" \\
    --lr $LR \\
    --lr-warmup-iters $((ITERS / 4))"
MORE=(
    --train-iters "${ITERS}"
    # --lr-decay-style cosine
    --num-layers=$LAYERS
)
torchrun pretrain_gpt.py $OPTIMIZER_ARGS ${MORE[@]}
"""


def deepspeed(kind, lr="auto", **params):
    return json.dumps({"optimizer": {"params": {"lr": lr}}, "scheduler": {"type": kind, "params": params}})


@pytest.mark.parametrize("case", [x for x in CASES if x.system not in ("deepspeed", "maxtext")], ids=str)
def test_recorded_curves(case, tmp_path):
    log = case.load(tmp_path)
    assert (log.source, log.trace.length) == (f"{case.system}-config", len(case.rates))
    assert log.trace.rates[0] == approx(case.rates, rel=0, abs=1e-12 * max(case.rates))


def test_every_system_has_recorded_cases():
    assert {system.name for system in CONFIG_SYSTEMS} == {f"{name}-config" for name in [*FILES, "hydra"]}


@pytest.mark.parametrize("form", ["json", "flags", "dashes", "axolotl"])
def test_transformers_in_every_spelling(form, saved):
    for case in (case for case in CASES if case.system == "transformers"):
        keys = yaml.safe_load(case.text)
        words = {key: f"'{json.dumps(x)}'" if isinstance(x, dict) else x for key, x in keys.items()}
        text = {
            "json": json.dumps({**keys, "train_batch_size": 8}),
            "flags": "python run.py --model_name_or_path x --do_train"
            + "".join(f" \\\n  --{key} {x}" for key, x in words.items()),
            "dashes": "trl sft" + "".join(f" --{key.replace('_', '-')}={x}" for key, x in words.items()),
            "axolotl": case.text.replace("lr_scheduler_type", "lr_scheduler"),
        }[form]
        assert read(saved(text)).rates[0] == approx(case.rates, rel=0, abs=1e-12 * max(case.rates)), text


@pytest.mark.parametrize(
    ("keys", "warmup", "floor"),
    [("", 6, 0), ("warmup_ratio: 0.0175", 3, 0), ("warmup_steps: 1\ncosine_min_lr_ratio: 0.5", 2, 0.5)],
)
def test_axolotl_has_its_own_defaults_and_rounding(keys, warmup, floor, saved):
    fall = [(1 + math.cos(math.pi * step / (200 - warmup))) / 2 for step in range(200 - warmup)]
    expected = [step / warmup for step in range(warmup)] + [floor + (1 - floor) * x for x in fall]
    assert read(saved(AXOLOTL + keys), steps_per_epoch=100).rates[0] == approx(expected, abs=1e-12)


def test_llama_factory_fills_in_the_lengths_of_wsd(saved):
    text = "finetuning_type: lora\nlearning_rate: 1\nmax_steps: 6\nlr_scheduler_type: warmup_stable_decay"
    assert read(saved(text)).rates[0] == approx([1, 1, 1, 0.853553, 0.5, 0.146447], abs=1e-6)


@pytest.mark.parametrize(
    ("keys", "steps", "warmup"),
    [
        ("", 100, 3),
        ("max_steps: 400\nwarmup_ratio: 0.1", 400, 10),
        ("max_steps: 50\nwarmup_ratio: 0.1", 50, 5),
        ("max_steps: 400\nwarmup_ratio: 0.1\npretraining_dataset: x", 400, 40),
        ("max_steps: 50\nwarmup_ratio: 0.1\nrl: dpo", 50, 10),
    ],
)
def test_axolotl_trains_one_epoch_and_warms_up_for_a_share_of_the_fewer_steps(keys, steps, warmup, saved):
    trace = read(saved(f"base_model: x\nlearning_rate: 1\n{keys}"), steps_per_epoch=100)
    assert (trace.length, trace.rates[0].argmax()) == (steps, warmup)


@pytest.mark.parametrize(
    ("text", "rates"),
    [
        (
            "model: x\ntrain_dataset: y\ndist_config: {name: fsdp2}\nlearning_rate: 1\nmax_steps: 4",
            [1, 1, 1, 1],
        ),
        ("model: x\ntuner_type: lora\nlearning_rate: 1\nmax_steps: 3", [1, 0.75, 0.25]),
        ("model_name_or_path: x\nlearning_rate: 1\nmax_steps: 4", [1, 0.75, 0.5, 0.25]),
        ("trl sft --learning_rate 1 --max_step 4 --warmup_step 2", [0, 0.5, 1, 0.5]),
        (
            "run --learning_rate 1 --max_train_steps 4 --lr_warmup_steps 0 --lr_num_cycles 2 "
            "--lr_scheduler cosine_with_restarts",
            [1, 0.5, 1, 0.5],
        ),
    ],
)
def test_each_program_has_its_own_defaults_and_spellings(text, rates, saved):
    assert read(saved(text)).rates[0] == approx(rates)


def test_argparse_takes_the_start_of_a_flag(saved):
    assert read(saved("trl sft --learning_rate 1 --num_train_epoch 1"), steps_per_epoch=7).length == 7


def test_a_deepspeed_scheduler_replaces_the_trainers(saved):
    path = saved(HF + "lr_scheduler_type: cosine\nwarmup_steps: 2\ndeepspeed: ds.json")
    with pytest.raises(InputError, match=r"ds.json is not found.*--set deepspeed=PATH"):
        load(path)
    saved('{"zero_optimization": {"stage": 2}}', "ds.json")
    assert read(path).rates[0, 6] == approx(0.5)
    autos = dict.fromkeys(("warmup_min_lr", "warmup_max_lr", "warmup_num_steps", "total_num_steps"), "auto")
    saved("// mine\n" + deepspeed("WarmupDecayLR", **autos), "ds.json")
    log = load(path)
    assert log.trace.rates[0] == approx([0, 0, 1, 1, 7 / 8, 6 / 8, 5 / 8, 4 / 8, 3 / 8, 2 / 8])
    assert [each.key for each in log.ignored] == ["lr_scheduler_type"]
    saved(deepspeed("WarmupDecayLR", **autos | {"total_num_steps": 99}), "ds.json")
    with pytest.raises(InputError, match=r"total_num_steps=99 .* not the Trainer's 10"):
        load(path)


@pytest.mark.parametrize(
    "flags",
    ["--deepspeed ${ROOT}/conf/ds.json", "--deepspeed_config_file conf/ds.json", "--config_file a.yaml"],
)
def test_a_deepspeed_config_is_found_however_it_is_named(flags, saved, tmp_path):
    (tmp_path / "conf").mkdir()
    saved(deepspeed("WarmupLR", warmup_max_lr="auto", warmup_num_steps="auto"), "conf/ds.json")
    saved("deepspeed_config: {deepspeed_config_file: conf/ds.json}", "a.yaml")
    assert read(saved(f"run {flags} --learning_rate 1 --max_steps 4")).rates.tolist() == [[0, 0, 1, 1]]


def test_a_batch_size_rampup_moves_the_schedule_by_samples(saved):
    """Two updates of 2 samples and one of 4, and then batches of 6."""
    flags = "--train-samples 27 --lr-warmup-samples 4 --global-batch-size 6 --lr-decay-samples 24"
    path = saved(f'FIRST=2\nrun --lr 1 {flags} --rampup-batch-size "$FIRST" 2 8 --bf16')
    assert read(path).rates[0] == approx([0, 0.5, 1, 0.8, 0.5, 0.2])
    assert read(path, steps=4).rates[0] == approx([0, 0.5, 1, 0.8])


@pytest.mark.parametrize(
    ("warmup", "rates"),
    [
        ("--lr-warmup-tokens 20", [0, 0, 0.5, 1, 0.75, 0.5]),
        ("--lr-warmup-iters 2", [0, 0.5, 1, 0.8, 0.6, 0.4]),
    ],
)
def test_tokens_reach_the_scheduler_an_update_late(warmup, rates, saved):
    text = "run --lr 1 --train-iters 99 --global-batch-size 2 --seq-length 5"
    text += " --train-tokens 55 --lr-decay-tokens 60"
    assert read(saved(f"{text} {warmup}")).rates[0] == approx(rates)
    with pytest.raises(InputError, match="shorter sequences"):
        read(saved(f'CL_ENABLED="true"\n{text} {warmup}'))


@pytest.mark.parametrize("case", json.loads((SAMPLES / "expected.json").read_text()), ids=lambda x: x["file"])
def test_the_sample_configs(case, capsys):
    status = main(["check", str(SAMPLES / case["file"]), *case.get("args", []), "--json"])
    out, err = capsys.readouterr()
    assert "=null" not in err and "--pattern" not in err
    if "refused" in case:
        assert status == 2 and case["refused"] in err
        return
    found = json.loads(out)
    assert found["fit"] == case["fit"] | {"peak": approx(case["fit"]["peak"], rel=1e-3)}
    assert [x["rule"] for x in found["findings"] if x["severity"] != "note"] == case["faults"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.02))\n"),
        ("a.sh", "".join(f"# run {x}\nlr={x}e-4\nstep={x}\nbash base.sh $lr $step\n" for x in range(1, 9))),
        ("a.gin", "train.learning_rate = 0.1\n"),
        ("a", "SOLVER:\n  BASE_LR: 0.02\n  STEPS: (60000, 80000)\n"),
        ("a", "fairseq-train data --lr 5e-4 --warmup-updates 4000\n"),
        ("a.json", '{"optimizer": "adam", "scheduler": {"name": "cosine"}}'),
        ("a.yaml", "model: {_target_: my.Net}\noptimizer: {_target_: torch.optim.SGD, lr: 1}"),
    ],
)
def test_another_programs_config_is_pointed_to_watch(name, text, saved):
    with pytest.raises(InputError, match=r"cannot trace.*lrexp watch --preview") as error:
        load(saved(text, name))
    assert "--pattern" not in str(error.value)


def test_a_script_is_followed_without_being_run(saved, tmp_path):
    path = saved(f"X=$(touch {tmp_path}/ran)\n{SCRIPT}")
    assert read(path).rates[0] == approx([0, 0.5, 1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6])
    assert read(path, settings={"TOKENS": 2048, "LR": 3}).rates[0] == approx([0, 3, 2, 1])
    assert read(path, steps=4, settings={"lr-warmup-iters": 0}).rates[0] == approx([1, 0.75, 0.5, 0.25])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("script", "value"),
    [
        ("A=1\nA=2\nrun --x $A", "2"),
        ("A=1\nrun --x $A\nA=2", "1"),
        ("A=1; B=$A; run --x=${B}e-4", "1e-4"),
        ('run --x "${A:-5}"', "5"),
        ("A=$1\nrun --x $A", "${A}"),
        ("A=`cat f`\nrun --x $A", "${A}"),
        ("A=$(python -c 'print(1)')\nrun --x $A", "${A}"),
        ("A=1\nif t; then\n A=2\nfi\nrun --x $A", "${A}"),
        ("A=1\n[ -n $B ] && A=2\nrun --x $A", "${A}"),
        ("A=1\ncase $B in\n a) A=2;;\nesac\nrun --x $A", "${A}"),
        ("A=1\nfor A in 2 3; do run --x $A --main; done", "${A}"),
        ("A=8\n((A*=2))\nrun --x $A", "${A}"),
        ("A=8\nlet A=A*2\nrun --x $A", "${A}"),
        ("A=1\nwhile t; do A=2; done\nrun --x $A", "${A}"),
        ("A=1\nsmall() {\n A=2\n}\nrun --x $A", "${A}"),
        ("B=1 A=2\nrun --x $A", "2"),
        ("A=1\nif t; then\n A=2\n run --x $A --main\nfi", "2"),
        ('if t; then O="--x 1"; fi\nrun $O --main', shell.UNDECIDED),
        ('if [ -z "$O" ]; then\n O="--x 1"\nfi\nrun $O --main', "1"),
        ('O=$1\nif [ -z "$O" ]; then O="--x 1"; fi\nrun $O --main', shell.UNDECIDED),
        ("run --x 1\nrun --x 2", shell.UNDECIDED),
        ("run --x --y", "true"),
        ('run --x "{\\"a\\": 1}"', '{"a": 1}'),
    ],
)
def test_a_flag_is_known_only_where_every_run_of_the_script_agrees(script, value):
    assert shell.flags(script, {}, "main")["x"] == value


def test_timm_counts_epochs_until_their_steps_are_given(saved):
    path = saved("sched: step\nlr: 1\nepochs: 3\nwarmup_epochs: 0\ndecay_epochs: 1\ndecay_rate: 0.5")
    assert (load(path).unit, read(path).rates.tolist()) == ("epoch", [[1, 0.5, 0.25]])
    for keys in ({"steps": 6}, {"steps_per_epoch": 2}):
        assert read(path, **keys).rates.tolist() == [[1, 1, 0.5, 0.5, 0.25, 0.25]]


def test_timms_defaults_are_used_only_if_the_file_shows_a_recent_timm(saved):
    """DeiT's script has the same keys, with a floor of 1e-5."""
    assert read(saved(TIMM)).length == 100
    advice = "--set warmup_epochs=5 --set warmup_lr=1e-05 --set min_lr=0 --set cooldown_epochs=0"
    with pytest.raises(InputError, match=advice):
        read(saved(DEIT))
    own = {"warmup_epochs": 0, "min_lr": 0.5, "cooldown_epochs": 10}
    assert read(saved(DEIT), settings=own).rates[0, [0, 50, 109]] == approx([1, 0.75, 0.5])


@pytest.mark.parametrize(
    ("text", "rates"),
    [
        (HF + "model_name_or_path: x\nmm_projector_lr: 4", [4, 2]),
        (HF + "model_name_or_path: x\nloraplus_lr_ratio: 16\nvit_lr: null", [16, 8]),
        (MEGATRON + "--min-lr 0 --decoupled-lr 4 --decoupled-min-lr 2", [4, 3]),
    ],
)
def test_a_module_with_its_own_rate_is_a_parameter_group(text, rates, saved):
    log = load(saved(text))
    assert log.trace.rates[:, [0, 5]].tolist() == [[1, 0.5], rates]
    found = check(log)
    assert found.clean and found.fit.peak == approx(rates[0])


@pytest.mark.parametrize("key", ["final_lr", "critic_learning_rate", "lr_groups"])
def test_any_other_rate_is_refused(key, saved):
    with pytest.raises(InputError, match=f"{key}=0.1 may change the rates"):
        load(saved(HF + f"lr_scheduler_type: linear\n{key}: 0.1"))


def test_timms_first_epoch_has_the_optimizers_rate(saved):
    """As recorded from timm 1.0.32, which drops the rate an epoch before each milestone."""
    text = "sched: multistep\nlr: 1\nepochs: 3\nwarmup_epochs: 0\ndecay_milestones: [1, 3]\ndecay_rate: 0.5"
    assert read(saved(text)).rates.tolist() == [[1, 0.5, 0.25]]


def test_a_jobs_config_gives_the_rates_that_it_used():
    run = TESTS / "fixtures/format-1/runs/wsd"
    log = load(run / ".hydra/config.yaml")
    assert log.source == "hydra-config"
    assert log.trace.rates[0, :6] == approx(read(run).rates[0], abs=1e-15)  # It was stopped there.


def test_another_projects_config(saved, monkeypatch):
    monkeypatch.setenv("PEAK", "5")
    text = """
        paths: {out: '${hydra:runtime.output_dir}'}
        base: &base {warmup: '${trainer.ramp}', start_factor: 0}
        trainer: {max_steps: -1, max_epochs: 2, ramp: 1ep}
        model:
          optimizer: {_target_: torch.optim.AdamW, lr: PEAK}
          scheduler: {<<: *base, _target_: lrexp.Linear, _partial_: true}
    """
    path = saved(text.replace("PEAK", "2e0"))
    assert read(path, steps_per_epoch=2).rates.tolist() == [[0, 1, 2, 1]]
    assert read(path, steps=2, settings={"trainer.ramp": "0", "lr": 4}).rates.tolist() == [[4, 2]]
    with pytest.raises(InputError, match="Add --set lr=VALUE"):
        read(saved(text.replace("PEAK", "'${oc.env:PEAK}'")), steps_per_epoch=2)


def test_a_hydra_config_with_several_schedules_and_nested_keys(saved):
    phases = "{_target_: lrexp.Phases, start_factor: 1, phases: [{length: 50%}, {to: 0}]}"
    path = saved(f"{HYDRA}other: {phases}")
    with pytest.raises(InputError, match="several schedules: schedule, other"):
        read(path)
    assert read(path, steps=4, settings={"node": "other"}).rates.tolist() == [[1, 1, 1, 0.5]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("learning_rate: 1\nnum_train_epochs: 2", "Add --steps N, or --set steps_per_epoch=N"),
        (HF + "lr_scheduler_type: reduce_lr_on_plateau", "reduce_lr_on_plateau is not traced"),
        (HF + "lr_scheduler_type: cosin", "Did you mean cosine"),
        (HF + "warmup_iters: 5", "warmup_iters=5 may change the rates.*lrexp watch --preview"),
        (HF + "lr_scheduler_kwargs: {min_lr: 0.1}", "min_lr=0.1 makes linear fail"),
        (HF + "lr_scheduler_type: cosine_with_min_lr", "Set exactly one"),
        (HF + "lr_scheduler_kwargs: [1]", "is not a mapping"),
        (HF + "warmup_steps: [", "not valid YAML"),
        (
            "trl sft --learning_rate $LR --max_steps 5",
            r"learning_rate \(\$LR\) open. Add --set learning_rate=",
        ),
        (MEGATRON + "--rampup-batch-size 16 16 100", "Megatron refuses it with train-iters"),
        (MEGATRON + "--lr-decay-tokens 1000", "--set global-batch-size=VALUE --set seq-length=VALUE"),
        (MEGATRON + "--lr-warmup-samples 5", "mix iterations with samples"),
        (MEGATRON + "--lr-warmup-iters 10", "does not end before the decay"),
        (MEGATRON + "--lr-decay-style WSD", "lr-wsd-decay-iters=null"),
        ("run --train-samples 100 --lr 1", "Add --set global-batch-size=VALUE"),
        (TIMM + "lr_noise: [0.4, 0.9]", "lr_noise=.* may change the rates"),
        (TIMM + "sched_on_updates: true", "Add --set steps_per_epoch=N"),
        ("sched: null\nlr: 1", "Add --set sched=VALUE"),
        ("sched: plateau", "follows a metric"),
        ("sched: cosine\nlr: null", "scales lr_base.*--set lr=VALUE"),
        (HYDRA + "  warmup: 1ep", "Add --set steps_per_epoch=N"),
        (HYDRA + "  warmup: ???", "Add --set schedule.warmup=VALUE"),
        (HYDRA + "  warmpu: 1", "Did you mean warmup"),
        (HYDRA.replace("Linear", "Linar"), "Did you mean lrexp.Linear"),
        (HYDRA + "optimizer: {lr: 2}", "lr=1 and optimizer.lr=2 disagree"),
        (HYDRA + "a: &a [*a]", "not valid YAML: .*recursive"),
        ("scheduler:\n  _target_: my.lr_scheduler.StepLR", "StepLR is neither lrexp's nor torch's"),
        (HF + "Warmup_Steps: 2", "Warmup_Steps=2 is not traced, but looks like warmup_steps"),
        ("trl sft --learning_rate 1 --max_steps 9 --num_train 1", "short for --num_train_epochs"),
        (HF + "num_train_epoch: 2", "looks like num_train_epochs"),
        (HF + "lr_scheduler: cosine\nlr_scheduler_type: linear", "contradicts"),
        (MEGATRON + "--lr_warmup_iters 2", "looks like lr-warmup-iters"),
        (TIMM + "warmup-epochs: 2", "looks like warmup_epochs"),
        ("python train.py --learning_rate 1 --max_steps 9", "which program.*--set lr_scheduler_type=NAME"),
        (HF + "batch_size: 8\nlr_scheduler: cosine", "which program"),
        ("swift sft --max_steps 9 --warmup_ratio 0.1", "Add --set learning_rate=VALUE"),
        ("run --learning_rate 1 --max_train_steps 9 --lr_warmup_steps 1 --scale_lr", "multiplies its rate"),
        (AXOLOTL + "max_steps: 500", "whichever are fewer. Add --set steps_per_epoch=N"),
        ("defaults:\n  - schedule: cosine\n", "--cfg job"),
    ],
)
def test_what_is_open_or_not_traced_is_named(text, cause, saved):
    with pytest.raises(InputError, match=f"Cannot read .*{cause}"):
        read(saved(text))


@pytest.mark.parametrize("head", [HF, MEGATRON, TIMM, HYDRA, "+ run --learning_rate 1 --max_steps 10"])
@pytest.mark.parametrize(
    "rows",
    [
        "step,lr,phase\n0,0.5,a\n1,0.25,b\n",
        '{"step": 0, "lr": 0.5}\n{"step": 1, "lr": 0.25}\n',
        "".join(f" iteration {step}/ 9 | learning rate: 0.5 |\n" for step in (1, 2, 3)),
        "[rank 0] epoch 1 ~ lr 0.5\n[rank 0] epoch 2 ~ lr 0.25\n",
    ],
)
def test_a_log_that_starts_with_its_config_is_not_taken_for_it(head, rows, saved):
    try:
        assert not load(saved(f"{head}\n{rows}")).source.endswith("-config")
    except InputError as error:
        assert "has no rates" in str(error)


def test_ultralytics_args_are_not_timms(saved):
    with pytest.raises(InputError):
        load(saved("task: detect\nepochs: 100\nlr0: 0.01\nwarmup_epochs: 3.0\ncos_lr: false\n"))


def findings(log, rule):
    return [each.message for each in check(log).findings if each.rule == rule]


# A config, and two values of a key that it ignores
@pytest.mark.parametrize(
    ("text", "key", "values"),
    [
        (HF + "lr_scheduler_type: constant\nwarmup_steps: @", "warmup_steps", (2, 4)),
        (HF + "warmup_steps: 2\nwarmup_ratio: @", "warmup_ratio", (0.3, 0.5)),
        (HF + "num_epochs: @", "num_epochs", (1, 2)),
        (HF + "cosine_min_lr_ratio: @", "cosine_min_lr_ratio", (0.1, 0.5)),
        (MEGATRON + "--lr-decay-style constant --min-lr @", "min-lr", (0.1, 0.5)),
        (MEGATRON + "--lr-wsd-decay-iters @", "lr-wsd-decay-iters", (2, 4)),
        (MEGATRON + "--lr-warmup-init @", "lr-warmup-init", (0.1, 0.5)),
        (TIMM + "decay_epochs: @", "decay_epochs", (10, 20)),
        (TIMM + "lr_cycle_mul: @", "lr_cycle_mul", (2, 3)),
        (TIMM.replace("cosine", "step") + "min_lr: @", "min_lr", (1e-5, 0.5)),
        (HYDRA.replace("Linear", "Constant") + "  min_lr: @", "min_lr", (0.1, 0.5)),
        (MAXTEXT + "wsd_decay_steps_fraction: @", "wsd_decay_steps_fraction", (0.2, 0.5)),
        (deepspeed("WarmupDecayLR", "@", total_num_steps=9), "optimizer.params.lr", (0.1, 0.5)),
        (deepspeed("OneCycle", cycle_min_lr=0, cycle_max_lr=1, decay_lr_rate="@"), "decay_lr_rate", (1, 2)),
    ],
)
def test_an_ignored_key_is_named_and_truly_has_no_effect(text, key, values, saved):
    logs = [load(saved(text.replace("@", str(value)))) for value in values]
    assert logs[0].trace.rates.tolist() == logs[1].trace.rates.tolist()
    (message,) = findings(logs[0], "ignored-key")
    assert message.startswith(f"{key}={values[0]} has no effect: ")


def test_only_these_recorded_cases_ignore_a_key(tmp_path):
    logs = {str(case): case.load(tmp_path) for case in CASES if case.system != "deepspeed"}
    assert {name: [each.key for each in log.ignored] for name, log in logs.items() if log.ignored} == {
        "transformers-3": ["warmup_ratio"],
        "transformers-4": ["warmup_steps"],
        "transformers-7": ["lr_scheduler_type"],  # cosine_with_restarts, with one cycle
        "timm-4": ["warmup_lr"],
    }


def test_an_old_args_yaml_with_that_versions_defaults_ignores_nothing(saved):
    assert (
        load(saved(TIMM + "decay_epochs: 30\ndecay_milestones: [30, 60]\nlr_noise_pct: 0.67")).ignored == ()
    )


@pytest.mark.parametrize(
    ("text", "highest"),
    [
        (TIMM + "warmup_epochs: 10", "0.9755"),
        (TIMM + "warmup_epochs: 9", None),  # 0.9801
        (TIMM + "warmup_epochs: 10\nwarmup_prefix: true", None),
        (HF + "warmup_steps: 20", "0.45"),
        (MEGATRON + "--lr-warmup-iters 20 --lr-decay-iters 30", "0.45"),
        (HYDRA + "  warmup: 10\n  start_factor: 0", "0.9,"),
        (MAXTEXT + "learning_rate_schedule_steps: 1000", "0.49"),
        (
            deepspeed("WarmupCosineLR", 1, total_num_steps=12, warmup_num_steps=100, warmup_type="linear"),
            "0.1,",
        ),
    ],
)
def test_a_peak_that_is_not_reached(text, highest, saved):
    log = load(saved(text))
    messages = findings(log, "peak-not-reached")
    assert [f"highest rate is {highest}" in each for each in messages] == ([True] if highest else [])
    assert findings(replace(log, stated_peak=None), "peak-not-reached") == []


def test_the_command_warns_and_uses_the_size_of_the_data(saved, capsys):
    path = saved("learning_rate: 1\nnum_train_epochs: 2.5\nlr_scheduler_type: constant\nwarmup_ratio: 0.1")
    assert main(["check", str(path), "--set", "steps_per_epoch=5", "--json"]) == 1
    out, err = capsys.readouterr()
    found = json.loads(out)
    assert (found["points"], found["findings"][0]["rule"], err) == (13, "ignored-key", "")


def test_a_baseline_takes_from_the_run_what_it_leaves_open(saved):
    run = Supplied(run_steps=4, run_lr=2.0, run_steps_per_epoch=2)
    for text in (
        "trl sft --learning_rate $LR --num_train_epochs 1",
        "run --lr $LR --train-iters $1",
        "sched: poly\ndecay_rate: 1\nepochs: 2\nwarmup_epochs: 0\nsched_on_updates: true",
        "schedule: {_target_: lrexp.Linear, warmup: 0}",
    ):
        assert load(saved(text), None, run).trace.rates.tolist() == [[2, 1.5, 1, 0.5]], text
