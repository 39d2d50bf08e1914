"""Where configs and logs meet: which of the two a file is, and `lrexp.read` on both."""

import json

import pytest
from pytest import approx

import lrexp
from lrexp.errors import InputError
from lrexp.readers.sources import load

CONFIGS = {
    "transformers-config": "learning_rate: 1\nlr_scheduler_type: linear\nmax_steps: 10\n",
    "megatron-config": "python pretrain.py \\\n --lr 1 \\\n --lr-decay-style linear \\\n --train-iters 10\n",
    "hydra-config": "lr: 1\nsteps: 10\nschedule:\n  _target_: lrexp.Linear\n",
    "timm-config": "sched: cosine\nlr: 1\nepochs: 10\nwarmup_epochs: 0\nsched_on_updates: false\n",
}
ROWS = [(0, 0.5), (1, 0.4), (2, 0.3), (3, 0.2), (4, 0.1), (5, 0.05)]
LINES = [
    "[{}/6] lr={}".format,
    "it {} lr {} nll 3.2".format,
    "Epoch {}\nlearning rate: {}".format,
    "steps: {}, cur_lr: {}".format,
    lambda step, rate: json.dumps({"step": step, "lr": rate}),
]


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "file").write_text(text)
        return tmp_path / "file"

    return write


@pytest.mark.parametrize("system", CONFIGS)
def test_a_log_below_its_config_is_a_log(system, file):
    for line in LINES:
        log = load(file(CONFIGS[system] + "".join(f"{line(*row)}\n" for row in ROWS)))
        assert log.trace.rates[0].tolist() == [rate for _, rate in ROWS]


@pytest.mark.parametrize("system", CONFIGS)
def test_a_config_with_a_log_in_its_comments_is_a_config(system, file):
    comments = "".join(f"# step {step} | loss 2.5 | lr {rate}\n" for step, rate in ROWS)
    assert load(file(CONFIGS[system] + comments)).source == system


@pytest.mark.parametrize(
    "text",
    [
        "first:\n  epoch: 10\n  lr: 0.1\nsecond:\n  epoch: 20\n  lr: 0.01\n",
        "python train.py lr=0.1 epoch=10\npython train.py lr=0.01 epoch=20\n",
    ],
)
def test_an_unknown_config_is_no_log(text, file):
    with pytest.raises(InputError, match="it has no rates"):
        load(file(text))


def test_a_folder_without_a_log_points_to_its_config(tmp_path):
    (tmp_path / "args.yaml").write_text(CONFIGS["timm-config"])
    with pytest.raises(InputError, match=r"no log with rates.*name .*args\.yaml"):
        load(tmp_path)


def test_read_takes_what_the_commands_take(file):
    script = file("python pretrain.py --lr $LR --lr-decay-style linear --train-iters $1\n")
    assert lrexp.read(script, steps=4, settings={"LR": 2}).rates[0] == approx([2, 1.5, 1, 0.5])
    assert lrexp.read(file(CONFIGS["timm-config"]), steps_per_epoch=3).length == 30
    odd = file("u0 eta 0.5\nu1 eta 0.25\n")
    assert lrexp.read(odd, pattern=r"u(?P<step>\d) eta (?P<lr>.+)").rates[0].tolist() == [0.5, 0.25]
    assert lrexp.read(file("step,a,b\n0,1,2\n1,3,4\n"), column="b").rates[0].tolist() == [2, 4]


@pytest.mark.parametrize(("warmup", "ignored"), [(0, ["start_factor"]), (2, [])])
def test_a_start_factor_needs_a_warmup(warmup, ignored, file):
    log = load(file(f"{CONFIGS['hydra-config']}  warmup: {warmup}\n  start_factor: 0.5\n"))
    assert [str(each).partition("=")[0] for each in log.ignored] == ignored
