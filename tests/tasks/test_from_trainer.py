"""`Task.from_trainer`, against the real `Trainer`."""

from importlib import import_module
from pathlib import Path

import pytest
import torch
import yaml
from pytest import approx

import lrexp
from lrexp.errors import InputError
from lrexp.training.prepared_task import PreparedTask
from tests.launch.same_folders import both, shared_steps

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots", "offline")]
THREE = {"gradient_accumulation_steps": 3}


@pytest.fixture
def task(own, tmp_path, monkeypatch):
    """The words that choose a Trainer of tests/fixtures/trainers.py, which is importable as `mine`."""
    monkeypatch.chdir(tmp_path)
    flag = own(
        (Path(__file__).parents[1] / "fixtures/trainers.py").read_text(), task_mine="_target_: mine.build"
    )
    return lambda **keys: [flag, "task=mine", *(f"+task.{k}={v}" for k, v in keys.items())]


def assert_trains_as(ours, **keys):
    """The run has the losses, the rates and the scores of the real Trainer with these keys."""
    trainer = import_module("mine").new_trainer(**keys)
    trainer.train()
    logged = [line for line in trainer.state.log_history if "loss" in line]
    assert ours.column("loss") == approx([line["loss"] for line in logged], abs=1e-4)
    assert ours.column("lr") == approx([line["learning_rate"] for line in logged], abs=1e-12)
    scores = {
        name.replace("eval_", "val_", 1).replace("news_", ""): each
        for name, each in trainer.evaluate().items()
    }
    times = ("epoch", "runtime", "per_second", "num_tokens")
    expected = {name: each for name, each in scores.items() if not name.endswith((*times, "report"))}
    assert {name: ours.json()[name] for name in expected} == approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        THREE,
        {"num_train_epochs": 0.25},
        {"max_steps": 20, "learning_rate": 2e-5, "lr_scheduler_type": "cosine", "eval_strategy": "epoch"},
        {"dataloader_drop_last": True, "optim": "adafactor", "seed": 7, "data_seed": 3},
        {"train_sampling_strategy": "group_by_length", "eval_strategy": "epoch"},
        {"eval_strategy": "steps", "eval_steps": 3},
        {"label_smoothing_factor": 0.2, "optim": "sgd", **THREE},
        *({"variant": each, **THREE} for each in ("weighted", "annealed", "arrow")),
        *({"variant": each} for each in ("sampled", "optimizers", "onecycle", "batch_metrics")),
        *({"variant": each} for each in ("init", "head_only", "end_pads", "two_sets")),
        *({"kind": "lm", "variant": each, **THREE} for each in ("no_metrics", "function", "lora", "stream")),
        {"kind": "generating", "num_train_epochs": 1},
        {"kind": "sft", **THREE},
        {"kind": "sft", "bf16": False, "lr_scheduler_type": "cosine"},
    ],
    ids=str,
)
def test_without_overrides_it_trains_as_the_trainer_does(run, task, keys):
    if keys.get("kind") == "sft":
        pytest.importorskip("trl")
    ours = run(*task(**keys))
    assert ours.json("origin.json")["replaced"] == []
    assert_trains_as(ours, **keys)


def test_the_stored_config_has_the_values_that_were_used(run, task):
    ours = run(*task(max_steps=3, **THREE))
    stored = ours.json("origin.json")
    assert yaml.safe_load((ours.path / ".hydra/config.yaml").read_text()) == stored["config"]
    expected = {"lr": 0.01, "steps": 3, "epochs": None, "batch_size": 4, "val_batch_size": 3, "accumulate": 3}
    assert stored["config"].items() >= (expected | {"clip_norm": 0.5, "seed": 42}).items()
    optimizer = {"name": "torch.optim.adamw.AdamW", "weight_decay": 0.5, "betas": [0.9, 0.9]}
    assert stored["config"]["optimizer"].items() >= optimizer.items()
    assert (stored["choices"]["schedule"], stored["config"]["schedule"]["name"]) == ("own", "linear")


def test_a_key_that_is_typed_or_in_an_option_replaces_that_setting_alone(run, task, own, tmp_path):
    option = "# @package _global_\ntask:\n  _target_: mine.build\n  weight_decay: 0\nbatch_size: 5\nlr: 0.003"
    flag = own((tmp_path / "mine.py").read_text(), task_filed=option)
    ours = run(flag, "task=filed", "steps=9", "accumulate=2", "seed=3", "optimizer.weight_decay=2")
    keys = {"max_steps": 9, "gradient_accumulation_steps": 2, "seed": 3, "weight_decay": 2}
    assert_trains_as(ours, per_device_train_batch_size=5, learning_rate=0.003, **keys)
    replaced = ours.json("origin.json")["replaced"]
    settings = ("epochs=2", "batch_size=4", "accumulate=1", "lr=0.01", "optimizer.weight_decay=0")
    assert replaced == [f"The Trainer's {each} is replaced." for each in settings]


def test_another_schedule_or_optimizer_keeps_all_else(run, task):
    words = "schedule=constant", "schedule.warmup=0", "optimizer=sgd", "optimizer.momentum=0"
    ours = run(*task(), *words)
    assert_trains_as(ours, lr_scheduler_type="constant", optim="sgd", weight_decay=0)
    assert "schedule=constant replaces the Trainer's schedule (linear)." in ours.err
    assert "optimizer=sgd replaces the Trainer's AdamW with weight_decay=0.5" in ours.err


def test_a_machine_with_two_gpus_trains_on_one(run, task):
    ours = run(*task(kind="lm", gpus=2, per_device_train_batch_size=2, per_device_eval_batch_size=2))
    assert_trains_as(ours, kind="lm", per_device_eval_batch_size=4)


@pytest.mark.parametrize(
    "keys", [{"variant": "sampled", **THREE}, {"variant": "stream"}, {"kind": "sft"}], ids=str
)
def test_a_stopped_run_resumes_exactly(run, task, keys):
    if keys.get("kind") == "sft":
        pytest.importorskip("trl")
    whole, stopped = run(*task(**keys)), run(*task(**keys), "stop_after=3")
    resumed = run(f"resume={stopped.path}")
    assert resumed.rows() == whole.rows()
    assert "warning" not in resumed.err


def test_a_search_starts_at_the_trainers_rate_and_seed(run, task):
    sweep = run("-m", *task(learning_rate=2e-5, max_steps=2), "lr=auto", "trials=3", "schedule=own")
    first = [sweep.job(number).json("origin.json")["config"] for number in range(3)]
    assert sorted(each["lr"] for each in first)[1] == 2e-5
    assert {each["seed"] for each in first} == {42}


def test_a_resumed_sweep_keeps_its_finished_jobs(run, task):
    sweep = run("-m", *task(max_steps=3), "lr=1e-3,1e-2")
    more = run(f"resume={sweep.path}", "lr=1e-3,1e-2,1e-1")
    assert more.job(1).json()["seconds"] == sweep.job(1).json()["seconds"]
    assert_trains_as(more.job(2), max_steps=3, learning_rate=0.1)


def test_a_job_that_a_stopped_sweep_did_not_start_gets_the_trainers_settings(run, task, monkeypatch):
    words, mine = task(max_steps=3), import_module("mine")
    new_trainer = mine.new_trainer

    def stopping(**keys):
        if Path("run0/0/checkpoint.pt").exists():
            raise KeyboardInterrupt
        return new_trainer(**keys)

    with monkeypatch.context() as patch:
        patch.setattr(mine, "new_trainer", stopping)
        sweep = run("-m", *words, "lr=1e-3,1e-2,1e-1", status=130)
    resumed = run(f"resume={sweep.path}")
    assert resumed.job(0).json()["seconds"] == sweep.job(0).json()["seconds"]
    assert_trains_as(resumed.job(2), max_steps=3, learning_rate=0.1)


def test_the_seed_reaches_a_trainer_whose_library_is_imported_in_the_build(task, spawn, own, tmp_path):
    pytest.importorskip("trl")
    (tmp_path / "late.py").write_text("def build():\n    import mine\n    return mine.build(kind='sft')")
    flag = own((tmp_path / "mine.py").read_text(), task_late="_target_: late.build")
    saved = torch.load(spawn(flag, "task=late", "seed=5", "steps=1").path / "checkpoint.pt")["model"]
    name, weight = next(iter(saved.items()))
    assert weight.equal(import_module("mine").new_trainer("sft", seed=5).model.state_dict()[name])


def test_jobs_share_steps_unless_the_loss_reads_the_length(run, task):
    words = "schedule=wsd", "schedule.warmup=2", "steps=10,20", "share_steps=true"
    for variant, expected in (("sampled", [0, 9]), ("annealed", [0, 0])):
        assert shared_steps(both(run, *task(variant=variant), *words)) == expected


@pytest.mark.parametrize("keys", [{"variant": "init"}, {"kind": "sft"}], ids=str)
def test_each_seed_has_its_own_weights(run, task, keys):
    if keys.get("kind") == "sft":
        pytest.importorskip("trl")
    # The warm-up's first rate is 0, so the checkpoints hold the weights as they were drawn.
    sweep = run("-m", *task(**keys), "seed=0,1", "lr=1e-3,1e-2", "steps=1")
    saved = (torch.load(sweep.job(number).path / "checkpoint.pt")["model"] for number in range(4))
    first = [next(iter(weights.values())) for weights in saved]
    assert first[0].equal(first[1]) and first[2].equal(first[3])
    assert (first[0] - first[2]).abs().max() > 0.01
    assert sweep.err.count("The Trainer's epochs=2 is replaced.") == 1


def test_a_sweep_frees_each_model_before_the_next(run, task):
    run("-m", *task(kind="lm", variant="lora"), "lr=1e-3,1e-2,1e-1", "steps=1")
    assert set(import_module("mine").MODELS_ALIVE) == {0}


def test_a_metric_of_the_trainer_ranks_a_sweep(run, task):
    sweep = run("-m", *task(), "lr=1e-3,1e-2", "steps=40", "metric=val_median", "metric_mode=max")
    scores = {lr: sweep.job(number).json()["val_median"] for number, lr in enumerate((1e-3, 1e-2))}
    assert sweep.json("verdict.json")["best"] == {"lr": max(scores, key=scores.get)}


def test_a_schedule_that_follows_a_metric_must_be_replaced(run, task):
    words = task(lr_scheduler_type="reduce_lr_on_plateau", eval_strategy="epoch", max_steps=1)
    assert "follows a metric, which it can only in your own script: lrexp run" in run(*words, status=2).err
    assert run(*words, "schedule=constant", "schedule.warmup=0").column("lr") == [0.01]


def test_a_schedule_that_reads_the_loss_must_be_replaced(run, task):
    words = task(variant="adaptive", max_steps=3)
    assert "(LambdaLR) depends on a value that training changes" in run(*words, status=2).err
    assert run(*words, "schedule=constant", "schedule.warmup=0").column("lr") == [0.01] * 3


def test_early_stopping_is_refused_only_if_it_could_stop(run, task):
    words = task(variant="patient", eval_strategy="epoch", num_train_epochs=2)
    assert run(*words).json()["status"] == "done"
    for longer in ("epochs=4", "steps=100"):
        assert "callback EarlyStoppingCallback" in run(*words, longer, status=2).err


def test_a_loss_without_labels_is_validated(task):
    import transformers

    class Unsupervised(transformers.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            return model(**inputs).logits.square().mean()

    plain, rows = import_module("mine").new_trainer(), [{"input_ids": [1, 2]}, {"input_ids": [3, 4]}]
    built = lrexp.Task.from_trainer(Unsupervised(plain.model, plain.args, None, rows, rows))
    expected = plain.model.eval()(torch.tensor([[1, 2], [3, 4]])).logits.square().mean().item()
    assert PreparedTask(built, torch.device("cpu")).evaluate(1) == approx({"val_loss": expected})


def test_what_changes_training_and_is_not_run_is_refused(task):
    import transformers

    class Own(transformers.Trainer):
        def training_step(self, *arguments):
            raise NotImplementedError

    class Average(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, model=None, **kwargs):
            for mean, weight in zip(self.means, model.parameters(), strict=True):
                mean.lerp_(weight, 0.1)

    mine = import_module("mine")
    plain = mine.new_trainer(neftune_noise_alpha=5.0)
    callbacks = [transformers.EarlyStoppingCallback(), Average(), mine.Printing()]
    with pytest.raises(InputError) as refusal:
        lrexp.Task.from_trainer(Own(plain.model, plain.args, None, [{}], [{}], callbacks=callbacks))
    named = "callback EarlyStoppingCallback, callback Average, overridden training_step, neftune_noise_alpha."
    assert f"does not run the Trainer's {named}" in str(refusal.value)
    assert "lrexp run -m lr=auto -- python train.py" in str(refusal.value)

    hooked = mine.new_trainer(variant="optimizers")
    hooked.optimizer.register_step_post_hook(print)
    with pytest.raises(InputError, match="optimizer's step hooks"):
        lrexp.Task.from_trainer(hooked)


def test_checkpointing_of_activations_is_switched_on(task):
    trainer = import_module("mine").new_trainer("lm")
    name = next(n for n in ("activation_checkpointing", "gradient_checkpointing") if hasattr(trainer.args, n))
    assert not getattr(lrexp.Task.from_trainer(trainer).model, f"is_{name}")
    setattr(trainer.args, name, True)
    assert getattr(lrexp.Task.from_trainer(trainer).model, f"is_{name}")


def test_bad_input_is_named(task):
    trainer = import_module("mine").new_trainer()
    with pytest.raises(InputError, match=r"instance of transformers\.Trainer, and got a .*DistilBert"):
        lrexp.Task.from_trainer(trainer.model)
    trainer.eval_dataset = None
    with pytest.raises(InputError, match=r"Pass Trainer\(eval_dataset=\.\.\.\)"):
        lrexp.Task.from_trainer(trainer)
