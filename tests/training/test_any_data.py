"""Tasks with mappings, collate, compute_loss, iterable data, workers and frozen weights."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn
from torch.utils.data import IterableDataset

import lrexp
from lrexp.errors import InputError
from lrexp.store.records import JobSpec
from lrexp.store.run_folder import RunFolder
from lrexp.training import checkpoint
from lrexp.training.checkpoint import ResumePoint
from lrexp.training.config import RunConfig
from lrexp.training.prepared_task import PreparedTask
from lrexp.training.randomness import seed_all
from lrexp.training.state import TrainState
from lrexp.training.trainer import Trainer
from tests.fixtures import any_data

pytestmark = pytest.mark.usefixtures("no_plots")
SPEC = JobSpec(flags=[], overrides=[], choices={}, config={}, launch="test")


@pytest.fixture
def train(tmp_path_factory):
    """Trains what `build` returns with SGD at a constant rate, without Hydra. Returns the Trainer."""

    def call(build, resume=None, **keys):
        config = RunConfig(**{"lr": 0.1, "steps": 14, "batch_size": 8, **keys})
        seed_all(config.seed)
        prepared = PreparedTask(build(), torch.device("cpu"))
        optimizer = torch.optim.SGD(prepared.task.model.parameters(), lr=config.lr)
        state = TrainState(config, prepared, optimizer, lrexp.Constant(optimizer, config.steps, warmup=0))
        point = resume and ResumePoint.open(resume.folder.path)
        if point:
            checkpoint.restore_progress(point.checkpoint, state)
        trainer = Trainer(state, RunFolder(tmp_path_factory.mktemp("run")), SPEC, resume_point=point)
        trainer.run()
        return trainer

    return call


@pytest.fixture
def task(own):
    """The words that choose a function of fixtures/any_data.py. Keywords set its keys."""

    def words(function="build", **keys):
        flag = own(Path(any_data.__file__).read_text(), task_mine=f"_target_: mine.{function}")
        return [
            flag,
            "task=mine",
            "batch_size=8",
            "baselines=[]",
            *(f"+task.{k}={v}" for k, v in keys.items()),
        ]

    return words


def losses(trainer):
    return list(trainer.state.history.losses)


def test_mappings_go_in_as_keywords_and_the_outputs_loss_is_used(train):
    torch.manual_seed(0)
    model, (inputs, labels), expected = any_data.Classifier(), any_data.points(), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for rows in np.random.RandomState([0, 0]).permutation(48).reshape(6, 8):
        optimizer.zero_grad()
        loss = model(inputs[rows], labels[rows]).loss
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    inputs, labels = any_data.points(200)
    output = model(inputs, labels)

    trainer = train(any_data.build, steps=6)

    assert losses(trainer) == approx(expected)
    scores = trainer.folder.result().metrics
    assert scores["val_loss"] == approx(output.loss.item(), rel=1e-5)
    assert scores["val_accuracy"] == approx((output.logits.argmax(dim=1) == labels).sum().item() / 200)


def test_a_loss_gets_the_labels_that_the_model_does_not_take(train):
    def build(as_mappings):
        pairs = list(zip(*any_data.points(), strict=True))
        rows = [{"input": x, "labels": y} for x, y in pairs] if as_mappings else pairs
        return lrexp.Task(nn.Linear(4, 2), rows, rows, nn.CrossEntropyLoss())

    assert losses(train(lambda: build(True))) == losses(train(lambda: build(False)))


@pytest.mark.parametrize("form", ["mapping", "pair"])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_accumulated_batches_of_unequal_tokens_give_the_update_of_one_large_batch(form, batch_size, train):
    large = train(lambda: any_data.tokens(form), batch_size=12, steps=5)
    parts = train(lambda: any_data.tokens(form), batch_size=batch_size, accumulate=12 // batch_size, steps=5)
    assert losses(parts) == approx(losses(large), rel=1e-5)
    torch.testing.assert_close(parts.state.model.state_dict(), large.state.model.state_dict())


@pytest.mark.slow
def test_a_sweep_does_not_stack_batches_of_unequal_tokens(run, task):
    swept = run("-m", *task("tokens", form="pair"), "batch_size=4", "accumulate=3", "steps=2", "seed=0,1")
    assert "because accumulated batches may have unequal numbers of labelled tokens" in swept.err


@pytest.mark.parametrize(
    ("data", "workers"),
    [
        ("augmented", (0, 0, 0)),
        ("iterable", (0, 0, 0)),
        ("augmented", (0, 2, 1)),
        ("iterable", (0, 2, 2)),
        ("pairs", (1, 2, 1)),
    ],
)
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_resumed_run_sees_the_rows_of_an_unbroken_one_with_any_workers(data, workers, train):
    def build():
        return any_data.build(data, dropout=0.2)

    keys = {"batch_size": 4, "accumulate": 2}
    whole = train(build, workers=workers[0], eval_every=9, **keys)
    stopped = train(build, workers=workers[1], stop_after=7, **keys)
    resumed = train(build, resume=stopped, workers=workers[2], **keys)
    assert len(set(losses(whole))) == 14
    assert losses(resumed) == losses(whole)
    assert resumed.folder.result().metrics == whole.folder.result().metrics


def test_augmentation_differs_between_epochs_and_seeds():
    def first_rows(seed):
        prepared = PreparedTask(any_data.build("augmented"), torch.device("cpu"))
        optimizer = torch.optim.SGD(prepared.task.model.parameters(), lr=0.1)
        state = TrainState(RunConfig(batch_size=48, seed=seed), prepared, optimizer, None)
        return [batch["x"].sum().item() for batch, _ in zip(state.batches(2), range(2), strict=False)]

    sums = sorted([*first_rows(0), *first_rows(1)])
    assert min(np.diff(sums)) > 1e-3


class Counting(IterableDataset):
    def __init__(self, rows):
        self.rows, self.epochs = rows, []

    def set_epoch(self, epoch):
        self.epochs.append(epoch)

    def __iter__(self):
        return (torch.tensor([float(row)]) for row in self.rows)


def test_an_iterable_is_read_in_its_own_order_and_drops_what_fills_no_update(train):
    seen, data = [], Counting(range(5))

    def compute_loss(model, batch):
        seen.append(batch.flatten().tolist())
        return model(batch).mean()

    train(
        lambda: lrexp.Task(nn.Linear(1, 1), data, Counting(range(3)), compute_loss=compute_loss),
        batch_size=2,
        steps=3,
    )
    assert seen == [[0, 1], [2, 3], [0, 1], [0, 1], [2]]
    assert data.epochs == [0, 1]


def test_an_iterable_without_a_length_needs_steps_or_the_length_of_an_epoch(run, task):
    words = task(data="iterable")
    assert "has no length. Give steps" in run(*words, status=2).err
    assert "counts in epochs" in run(*words, "steps=20", "schedule.warmup=1ep", status=2).err
    assert run(*words, "steps_per_epoch=2", "epochs=2").column("epoch") == [0, 0, 1, 1]


def test_compute_loss_reports_its_metrics_and_validates_on_the_same_noise(run, task):
    done = run(
        *task("denoising"), "steps=4", "lr=1e-30", "eval_every=1", "metric=val_distance", "metric_mode=min"
    )
    distances = [each["val_distance"] for each in done.json("notes.json")["evaluations"]]
    assert distances == [done.json()["val_distance"]] * 4
    assert (
        "Did you mean val_distance?"
        in run(*task("denoising"), "metric=val_distanc", "metric_mode=min", status=2).err
    )


def mappings(**row):
    return [row] * 8


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"train": [{"x": [0.0] * n} for n in range(1, 9)]}, "cannot be put into one batch.*collate"),
        (
            {"train": mappings(x=[0.0] * 4)},
            "has no loss, and neither has its model's output. The batch has x",
        ),
        ({"train": mappings(x=[0.0] * 4), "loss": nn.MSELoss()}, "no key labels"),
        ({"collate": lambda rows: torch.zeros(8, 4)}, "batch is a Tensor"),
        ({"compute_loss": lambda model, batch: {"cost": 1}}, "without the key loss"),
        ({"compute_loss": lambda model, batch: 1.0}, "loss is not a tensor"),
        ({"compute_loss": len, "loss": len}, "both loss and compute_loss"),
        ({"collate": 3}, "collate is of type int"),
        ({"train": iter(mappings())}, "train is of type list_iterator. Give an IterableDataset"),
        ({"train": {"train": [], "test": []}}, "not one with the keys"),
        ({"train": Counting(range(7))}, "fewer than the 8 rows of one update in epoch 0"),
        ({"val": Counting([])}, "val is empty"),
    ],
)
def test_data_of_the_wrong_form_says_so(keys, message, train):
    rows = mappings(x=[0.0] * 4, labels=0)
    with pytest.raises(InputError, match=message):
        train(lambda: lrexp.Task(**{"model": any_data.Classifier(), "train": rows, "val": rows, **keys}))


def test_a_checkpoint_leaves_out_frozen_weights_and_refuses_another_base(run, task):
    words = (*task(base=1), "steps=8")
    stopped = run(*words, "stop_after=3")
    assert set(torch.load(stopped.path / "checkpoint.pt")["model"]) == {"head.weight", "head.bias"}
    assert run(f"resume={stopped.path}").rows() == run(*words).rows()
    refused = run(f"resume={stopped.path}", "task.base=2", status=2)
    assert "the base model has changed: the frozen weight body.weight differs" in refused.err


def test_a_frozen_weight_that_changes_is_saved(train):
    stopped = train(any_data.with_teacher, stop_after=5)
    saved = ResumePoint.open(stopped.folder.path).checkpoint["model"]
    assert set(saved) == {"student.weight", "student.bias", "teacher.weight"}
    assert losses(train(any_data.with_teacher, resume=stopped)) == losses(train(any_data.with_teacher))


def test_each_job_frees_its_model_before_the_next_is_built(run, task, monkeypatch):
    monkeypatch.setenv("ONE_MODEL_AT_A_TIME", "1")
    swept = run("-m", *task(), "steps=2", "seed=0,1,2")
    assert [row["status"] for row in swept.rows("summary.csv")] == ["done"] * 3


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("keys", "peaks", "rival"),
    [
        ({}, "1e-9,1e-8", "the untrained model"),
        ({"random_labels": True}, "0.01,0.03", "guessing"),
        ({}, "1e-9,0.03", None),
    ],
)
def test_the_verdict_warns_of_a_sweep_that_learnt_nothing(keys, peaks, rival, run, task):
    swept = run("-m", *task(**keys), "steps=20", f"lr={peaks}")
    warnings = {each["id"]: each["message"] for each in swept.json("verdict.json")["warnings"]}
    assert ("no-learning" in warnings) == (rival is not None)
    assert rival is None or (rival in warnings["no-learning"] and warnings["no-learning"] in swept.out)


def test_the_scores_of_guessing_come_from_the_labels():
    rows = [(torch.zeros(1), label) for label in (0, 0, 0, 1)]
    prepared = PreparedTask(
        lrexp.Task(nn.Linear(1, 2), rows, rows, nn.CrossEntropyLoss()), torch.device("cpu")
    )
    entropy = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    assert prepared.untrained_scores(3)[1] == approx({"labels": 4, "val_accuracy": 0.75, "val_loss": entropy})


def test_the_loss_of_guessing_is_unknown_where_labels_have_no_logits_of_their_own():
    rows = [{"x": [0.0] * 4, "labels": [0, 1, 1]}] * 2

    class Transcriber(nn.Linear):
        def forward(self, x, labels):
            return {"logits": super().forward(x), "loss": x.sum() + 100}

    prepared = PreparedTask(lrexp.Task(Transcriber(4, 2), rows, rows), torch.device("cpu"))
    assert prepared.untrained_scores(2)[1] == approx({"labels": 6, "val_accuracy": 2 / 3})


@pytest.mark.slow
def test_a_job_under_joblib_can_have_workers(spawn, task):
    launcher = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    sweep = spawn("-m", *launcher, *task(data="augmented"), "workers=0,1", "steps=3")
    assert sweep.job(1).column("loss") == sweep.job(0).column("loss")


@pytest.mark.slow
def test_sigterm_to_the_workers_too_leaves_a_checkpoint(python, task, tmp_path):
    words = (
        *task(data="augmented", signal_at=5),
        "workers=2",
        "steps=100",
        f"hydra.run.dir={tmp_path / 'out'}",
    )
    process = python("-m", "lrexp.run", *words, start_new_session=True)
    _, err = process.communicate()
    assert process.returncode == 143, err
    assert ResumePoint.open(tmp_path / "out").checkpoint["step"] == 5


def next_token_task(train, val):
    """Rows of these lengths. One of a single token has no label."""
    rows = [[torch.arange(length) for length in lengths] for lengths in (train, val)]
    return lambda: lrexp.Task(any_data.NextToken(), *rows, collate=any_data.pad)


def test_a_validation_batch_without_labels_is_left_out(train):
    with_it, without = (
        train(next_token_task([5], val), batch_size=1, steps=2).folder.result() for val in ([4, 1], [4])
    )
    assert (with_it.status, with_it.metrics) == ("done", without.metrics)


def test_an_update_without_labels_is_not_taken_for_divergence(train):
    with pytest.raises(InputError, match="has no labelled token"):
        train(next_token_task([5, 1], [4]), batch_size=1, steps=2)


@pytest.mark.slow
def test_resuming_iterable_data_in_a_worker_is_refused(run, task):
    first = run(*task(data="iterable"), "steps=3", "stop_after=1")
    assert "keep workers=0" in run(f"resume={first.path}", "workers=1", status=2).err
    assert "warning" not in run(f"resume={first.path}").err
