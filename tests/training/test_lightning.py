"""`Task.from_lightning`, against the real Lightning."""

import pickle
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
from pytest import approx
from torch import nn
from torch.optim.lr_scheduler import LambdaLR, OneCycleLR, StepLR
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset

import lrexp
from lrexp.errors import InputError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots", "pl")]

FIXTURE = Path(__file__).parents[1] / "fixtures/lightning_tasks.py"
ROWS = TensorDataset(torch.arange(32.0).reshape(16, 2) / 32, torch.arange(16) % 2)
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}


@pytest.fixture
def pl():
    return pytest.importorskip("lightning")


@pytest.fixture
def words(own):
    return [own(FIXTURE.read_text(), task_mine="_target_: mine.build"), "task=mine"]


@pytest.fixture
def module(pl):
    """A plain module with its own loaders. Keywords replace its methods."""

    def step(self, batch):
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def build(**members):
        usual = {
            "training_step": step,
            "validation_step": step,
            "train_dataloader": lambda self: DataLoader(ROWS, 4, shuffle=True),
            "val_dataloader": lambda self: DataLoader(ROWS, 4),
            "configure_optimizers": lambda self: torch.optim.Adam(self.parameters()),
        }
        made = type(
            "Plain", (pl.LightningModule,), {k: v for k, v in (usual | members).items() if v is not None}
        )()
        made.net = nn.Linear(2, 2)
        return made

    return build


@pytest.fixture
def run_module(run, own, monkeypatch):
    def call(module, *words, status=0):
        flag = own(
            "import lrexp\nbuild = lambda: lrexp.Task.from_lightning(MODULE())", task_m="_target_: mine.build"
        )
        monkeypatch.setattr(
            import_module("mine"),
            "MODULE",
            (lambda: module) if isinstance(module, nn.Module) else module,
            raising=False,
        )
        return run(flag, "task=m", "epochs=2", *words, status=status)

    return call


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"accumulate_grad_batches": 3, "gradient_clip_val": 0.2},
        {"package": "pytorch_lightning", "order": "weighted", "max_steps": 12},
        {"order": "seeded", "dropout": 0.3, "max_steps": 1000, "num_sanity_val_steps": 0},
        {"order": "iterable", "dropout": 0.3, "accumulate_grad_batches": 2},
        {"limit_train_batches": 0.5, "limit_val_batches": 2, "max_epochs": 4, "check_val_every_n_epoch": 1},
        {"precision": "bf16-mixed", "order": "sequential"},
    ],
    ids=str,
)
def test_without_overrides_it_trains_as_lightning_does(run, words, keys):
    ours = run(*words, *(f"+task.{key}={value}" for key, value in keys.items()))
    module, data, trainer = sys.modules["mine"].parts(**keys)
    trainer.fit(module, data)

    epochs = torch.tensor(module.losses).split(trainer.num_training_batches)
    updates = (each for epoch in epochs for each in epoch.split(trainer.accumulate_grad_batches))
    assert ours.column("loss") == approx([each.mean().item() for each in updates], abs=1e-5)
    assert ours.json("origin.json")["replaced"] == []
    names = {f"val/{name}": f"val_{name}" for name in ("loss", "acc", "recall", "auroc", "total")}
    names |= {"valid_size": "val_size", "largest": "val_largest", "rows/val": "val_rows"}
    expected = {name: trainer.callback_metrics[logged].item() for logged, name in names.items()}
    assert {name: ours.json()[name] for name in expected} == approx(expected, abs=1e-5)
    assert ours.column("lr_1") == approx([rate / 10 for rate in ours.column("lr")])


@pytest.mark.parametrize(("stop", "order"), [(7, "shuffled"), (14, "seeded")])
def test_a_stopped_run_resumes_exactly(run, words, stop, order):
    """With dropout, a layer that is unfrozen in epoch 1, and metrics that outlast an epoch."""
    words = [*words, "+task.dropout=0.3", f"+task.order={order}", "eval_every=2"]
    whole, stopped = run(*words), run(*words, f"stop_after={stop}")
    again = run(words[0], f"resume={stopped.path}", f"stop_after={stop + 1}")
    resumed = run(words[0], f"resume={again.path}", "stop_after=null")
    assert resumed.rows() == whole.rows()
    assert resumed.json() | {"seconds": 0} == whole.json() | {"seconds": 0}
    assert whole.json()["val_total"] > 2 * whole.json()["val_loss"]


def test_a_sweep_says_once_what_it_sets_and_ranks_by_a_logged_accuracy(run, words):
    sweep = run("-m", *words, "seed=0,1", "metric=val_acc", "schedule=wsd", "batch_size=13", "epochs=1")
    for said in (
        "schedule=wsd replaces Lightning's schedule (Cosine).",
        "Lightning's batch_size=8 is replaced.",
    ):
        assert sweep.err.count(said) == 1
    # The module seeds torch itself, and still each seed has its own order.
    assert sweep.job(0).column("loss") != sweep.job(1).column("loss")
    assert sweep.job(0).column("lr_1") == approx([rate / 10 for rate in sweep.job(0).column("lr")])
    assert len(sweep.job(0).rows()) == 4
    assert "stay in eval mode in training: backbone." in sweep.err
    # The untrained model's validation leaves nothing in the metrics.
    assert sweep.job(0).json()["val_total"] == approx(sweep.job(0).json()["val_loss"])
    assert f"{sum(sweep.job(number).json()['val_acc'] for number in (0, 1)) / 2:.1%}" in sweep.out
    assert "Did you mean val_acc?" in run(*words, "metric=val/acc", status=2).err


def test_a_schedule_free_run_does_not_depend_on_when_it_is_validated(run, words):
    pytest.importorskip("schedulefree")
    words = [*words, "optimizer=schedulefree"]
    assert run(*words, "eval_every=4").rows() == run(*words, "checkpoint_every=null").rows()


def test_a_module_with_its_own_loaders_may_return_its_validation_loss(run_module, module):
    plain = module()
    ours = run_module(plain)
    assert ours.json()["val_loss"] == approx(plain.validation_step(ROWS.tensors).item())
    assert "GPU available" not in ours.err


def test_every_validation_loader_is_run_at_its_own_batch_size(run_module, module):
    unequal = [(torch.ones(rows, 2), torch.zeros(rows, dtype=torch.int64)) for rows in (1, 2, 3)]

    def validation_step(self, batch, batch_idx, dataloader_idx):
        self.log("val_loss", self.training_step([each.flatten(0, dataloader_idx) for each in batch]))

    plain = module(
        val_dataloader=lambda self: [DataLoader(ROWS, 5), DataLoader(unequal, 1)],
        validation_step=validation_step,
    )
    result = run_module(plain).json()
    assert result["val_loss"] == approx(plain.training_step(ROWS.tensors).item())
    assert result["val_1_loss"] == approx(plain.training_step(unequal[0]).item())


def own_groups(self):
    groups = [{"params": self.net.weight, "betas": (0.1, 0.5)}, {"params": self.net.bias, "eps": 0.1}]
    optimizer = torch.optim.RAdam(groups, lr=0.3, weight_decay=0.1)
    return [optimizer], [LambdaLR(optimizer, [lambda epoch: 0.5**epoch, lambda epoch: 0.1 * (epoch + 1)])]


def one_cycle(self):
    optimizer = torch.optim.SGD(self.parameters(), lr=1, momentum=0.5)
    scheduler = OneCycleLR(optimizer, 0.3, total_steps=self.trainer.estimated_stepping_batches)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def two_schedulers(self):
    optimizer = torch.optim.Adagrad(self.parameters(), lr=0.3)
    every_third = {"scheduler": StepLR(optimizer, 1, 0.8), "interval": "step", "frequency": 3}
    return [optimizer], [every_third, StepLR(optimizer, 1, 0.5)]


class Damped(torch.optim.lr_scheduler.LRScheduler):
    def __init__(self, optimizer, shared):
        self.shared = shared
        super().__init__(optimizer)

    def get_lr(self):
        return [rate * self.shared["factor"] for rate in self.base_lrs]


def by_own_class(self):
    optimizer, self.shared = torch.optim.SGD(self.parameters(), lr=0.1), {"factor": 1}
    return [optimizer], [Damped(optimizer, self.shared)]


def halve(self):
    self.shared["factor"] /= 2


def by_a_metric(self):
    optimizer = torch.optim.SGD(self.parameters(), lr=1)
    return [optimizer], [LambdaLR(optimizer, lambda epoch: self.net.bias.abs().sum().item())]


def scaled_groups(self):
    optimizer = torch.optim.SGD(
        [{"params": self.net.weight, "lr_scale": 0.1}, {"params": self.net.bias}], lr=1
    )
    return lrexp.for_lightning(optimizer, lrexp.Cosine, self.trainer, warmup=0)


@pytest.mark.parametrize("configure_optimizers", [own_groups, one_cycle, two_schedulers, scaled_groups])
@pytest.mark.parametrize("sampler", [SubsetRandomSampler(range(11)), None])
def test_it_ends_with_lightnings_weights(run_module, module, pl, configure_optimizers, sampler):
    batches = (
        {"batch_size": 3, "sampler": sampler} if sampler else {"batch_sampler": [[0, 1], [2], [5, 6, 9]]}
    )

    def build():
        torch.manual_seed(0)
        loader = DataLoader(ROWS, **batches)
        return module(configure_optimizers=configure_optimizers, train_dataloader=lambda self: loader)

    ours = run_module(build, "epochs=3")
    theirs = build()
    pl.Trainer(max_epochs=3, **QUIET).fit(theirs)
    torch.testing.assert_close(torch.load(ours.path / "checkpoint.pt")["model"], dict(theirs.state_dict()))


def test_a_groups_lr_scale_is_applied_once_under_another_schedule(run_module, module):
    ours = run_module(module(configure_optimizers=scaled_groups), "schedule=constant", "schedule.warmup=0")
    assert (ours.column("lr"), ours.column("lr_1")) == (approx([0.1] * 8), [1] * 8)


@pytest.mark.parametrize(("length", "steps"), [("epochs=10", 40), ("steps=6", 6)])
def test_setup_and_the_scheduler_read_the_jobs_length(run_module, module, length, steps):
    def setup(self, stage):
        self.length = self.trainer.estimated_stepping_batches

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        scheduler = OneCycleLR(optimizer, 0.1, total_steps=self.trainer.max_steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    plain = module(setup=setup, configure_optimizers=configure_optimizers)
    rates = run_module(plain, length).column("lr")
    assert (plain.length, len(rates), rates[-1]) == (steps, steps, approx(0.1 / 25 / 1e4))


def test_data_without_a_length_is_read_again_unless_the_module_needs_its_epochs(run_module, module, pl):
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(ROWS)

    def build(**members):
        torch.manual_seed(0)
        return module(train_dataloader=lambda self: DataLoader(Stream(), 5), **members)

    theirs = build()
    pl.Trainer(max_steps=10, **QUIET).fit(theirs)
    ours = torch.load(run_module(build, "steps=10").path / "checkpoint.pt")["model"]
    torch.testing.assert_close(ours, dict(theirs.state_dict()))
    hooked = build(on_train_epoch_end=lambda self: None)
    assert "cannot run the module's on_train_epoch_end" in run_module(hooked, "steps=10", status=2).err
    assert len(run_module(hooked, "steps_per_epoch=4").rows()) == 8


def test_workers_give_the_same_losses(run, words):
    words = [*words, "+task.order=weighted", "epochs=2", "accumulate=4"]
    assert run(*words, "workers=2").column("loss") == run(*words).column("loss")


def test_the_hooks_come_in_lightnings_order(run_module, module, pl):
    names = (
        "prepare_data setup configure_optimizers on_fit_start train_dataloader val_dataloader on_train_start "
        "on_train_epoch_start on_train_batch_start training_step on_train_batch_end on_train_epoch_end "
        "on_validation_start on_validation_epoch_start validation_step on_validation_epoch_end "
        "on_validation_end"
    )

    def build(calls):
        plain = module()

        def noting(name):
            def hook(self, *arguments, **keys):
                calls.append((name, self.trainer.sanity_checking))
                return getattr(type(plain), name)(self, *arguments[: 1 if "_step" in name else None], **keys)

            return hook

        return module(**{name: noting(name) for name in names.split()})

    ours, theirs = [], []
    run_module(build(ours))
    pl.Trainer(max_epochs=2, **QUIET).fit(build(theirs))
    assert ours == theirs


def test_callbacks_and_hooks_count_unless_they_only_log(module, pl):
    class Rates(pl.Callback):
        def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
            pl_module.log("rate", trainer.optimizers[0].param_groups[0]["lr"])

    def on_after_backward(self):
        self.log("size", self.net.weight.grad.norm())

    def on_before_optimizer_step(self, optimizer):
        self.net.weight.grad *= 2

    logging = [Rates(), pl.pytorch.callbacks.LearningRateMonitor(), pl.pytorch.callbacks.ModelCheckpoint()]
    lrexp.Task.from_lightning(
        module(on_after_backward=on_after_backward), None, pl.Trainer(callbacks=logging)
    )

    plain = module(
        configure_callbacks=lambda self: pl.pytorch.callbacks.EarlyStopping("val_loss"),
        on_before_optimizer_step=on_before_optimizer_step,
        optimizer_step=lambda self, *arguments: None,
    )
    averaging = pl.pytorch.callbacks.StochasticWeightAveraging(0.1)
    trainer = pl.Trainer(callbacks=averaging, max_time="00:00:01:00", precision="64-true", **QUIET)
    with pytest.raises(InputError) as refusal:
        lrexp.Task.from_lightning(plain, trainer=trainer)
    callbacks = "callback StochasticWeightAveraging, callback Timer, callback EarlyStopping"
    assert f"{callbacks}, optimizer_step, on_before_optimizer_step, precision=64-true." in str(refusal.value)
    assert "lrexp run -m lr=auto -- python train.py" in str(refusal.value)


@pytest.mark.parametrize(
    ("members", "words", "message"),
    [
        ({"on_train_batch_start": lambda self, batch, index: -1}, [], "returns -1"),
        ({"configure_optimizers": by_a_metric}, [], "(LambdaLR) depends on a value that training"),
        ({"configure_optimizers": by_own_class, "on_train_epoch_end": halve}, [], "(Damped) depends on"),
        (
            {"on_train_epoch_end": lambda self: self.optimizers().param_groups[0].update(lr=1e-4)},
            [],
            "sets the optimizer's rates",
        ),
        ({"on_train_epoch_end": lambda self: setattr(self.trainer, "should_stop", True)}, [], "should_stop"),
        (
            {"train_dataloader": lambda self: DataLoader(ROWS, batch_sampler=[[0, 1]])},
            ["batch_size=3"],
            "batch_size=3 cannot replace the batches",
        ),
    ],
)
def test_a_job_that_would_leave_lightnings_way_ends(run_module, module, members, words, message):
    assert message in run_module(module(**members), *words, status=2).err


def test_early_stopping_is_refused_only_if_it_could_stop(run_module, module):
    from lightning.pytorch.callbacks import EarlyStopping

    patient = {"configure_callbacks": lambda self: [EarlyStopping("val_loss", patience=2)]}
    assert run_module(module(**patient), "epochs=2").json()["status"] == "done"
    for longer in ("epochs=4", "steps=100"):
        assert "callback EarlyStopping" in run_module(module(**patient), longer, status=2).err


def test_the_ratios_of_the_rates_are_those_of_the_peaks(module):
    def configure_optimizers(self):
        optimizer = torch.optim.Adam([{"params": self.net.weight}, {"params": self.net.bias}])
        steps = self.trainer.estimated_stepping_batches
        return [optimizer], [torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.02, 0.08], steps)]

    groups = lrexp.Task.from_lightning(module(configure_optimizers=configure_optimizers)).param_groups
    assert [group.get("lr_scale", 1) for group in groups] == [0.25, 1]


@pytest.mark.parametrize(
    "members, message",
    [
        ({"automatic_optimization": False}, "manual optimization"),
        ({"validation_step": None}, "Plain has no validation_step"),
        ({"val_dataloader": None}, "no val_dataloader in Plain"),
        ({"training_step": lambda self, dataloader_iter: None}, "takes dataloader_iter"),
        ({"validation_epoch_end": lambda self, outputs: None}, "Move its code to on_validation_epoch_end"),
        (
            {"train_dataloader": lambda self: {"a": DataLoader(ROWS), "b": DataLoader(ROWS)}},
            "loaders only for validation",
        ),
        ({"train_dataloader": lambda self: DataLoader(ROWS, None)}, "batch_size=None"),
        (
            {"configure_optimizers": lambda self: [torch.optim.Adam([each]) for each in self.parameters()]},
            "returns 2 optimizers",
        ),
    ],
)
def test_what_would_give_wrong_results_is_refused(module, members, message):
    with pytest.raises(InputError, match=message):
        lrexp.Task.from_lightning(module(**members))


def test_a_module_and_a_datamodule_can_still_be_pickled_for_workers(pl):
    demos = import_module("lightning.pytorch.demos.boring_classes")
    parts = demos.BoringModel(), demos.BoringDataModule()
    lrexp.Task.from_lightning(*parts)
    module, data = pickle.loads(pickle.dumps(parts))
    assert module.layer.weight.equal(parts[0].layer.weight)
    assert len(data.random_train) == len(parts[1].random_train)


def test_a_sweep_frees_each_module(run, own):
    code = """
import weakref
from tests.fixtures.lightning_tasks import build as task
BUILT = []
def build():
    assert not any(each() for each in BUILT)
    made = task()
    BUILT.append(weakref.ref(made.model))
    return made
"""
    flag = own(code, task_mine="_target_: mine.build")
    run("-m", flag, "task=mine", "steps=2", "seed=0,1,2")
    assert len(sys.modules["mine"].BUILT) >= 3


def test_other_objects_are_refused(module):
    with pytest.raises(InputError, match="module is a Linear"):
        lrexp.Task.from_lightning(nn.Linear(2, 2))
    with pytest.raises(InputError, match=r"datamodule is a DataLoader.*from_datasets"):
        lrexp.Task.from_lightning(module(), DataLoader(ROWS))


def test_a_module_without_a_validation_loss_is_refused_before_it_trains(run_module, module):
    plain = module(
        validation_step=lambda self, batch: self.log("val/acc", 0.5),
        training_step=lambda self, batch: pytest.fail("it has trained"),
    )
    assert "It logs val_acc. Add self.log" in run_module(plain, "metric=train_loss", status=2).err
    assert run_module(plain, "dry_run=true").json()["status"] == "dry_run"


def test_callback_metrics_have_lightnings_names(run_module, module, pl):
    seen = []

    def step(self, batch):
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("train_loss", loss, on_epoch=True)
        self.log("size", 1.0)
        return loss

    def build():
        return module(
            training_step=step,
            on_train_epoch_end=lambda self: seen.append(set(self.trainer.callback_metrics)),
        )

    pl.Trainer(max_epochs=1, **QUIET).fit(build())
    run_module(build(), "epochs=1")
    assert seen[0] == seen[1] >= {"train_loss_epoch", "train_loss_step"}


def test_a_compiled_module_is_refused_by_name(module):
    with pytest.raises(InputError, match=r"result of torch\.compile"):
        lrexp.Task.from_lightning(torch.compile(module(), backend="eager"))
