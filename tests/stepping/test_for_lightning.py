"""`lrexp.for_lightning`, in the real Lightning `Trainer`."""

from functools import partial

import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf
from pytest import approx
from torch.utils.data import DataLoader, IterableDataset

import lrexp
from lrexp.config.schemas import schedule_schemas
from lrexp.errors import InputError, ScheduleWarning

pytestmark = pytest.mark.slow

ROWS = [torch.ones(1)] * 7
KEYS = {"warmup": "1ep", "start_factor": 0}
NODE = {"_target_": "lrexp.Linear", **KEYS}


class Endless(IterableDataset):
    def __iter__(self):
        while True:
            yield torch.ones(1)


@pytest.fixture
def fit():
    """The rate of each update, on an epoch of 7 batches."""
    pl = pytest.importorskip("lightning")

    def rates(schedule, data=ROWS, keys=None, **trainer_keys):
        used = []

        class Module(pl.LightningModule):
            def training_step(self, batch):
                return self.net(batch).sum()

            def on_before_optimizer_step(self, optimizer):
                used.append(optimizer.param_groups[0]["lr"])

            def configure_optimizers(self):
                optimizer = torch.optim.SGD(self.parameters(), lr=1.0)
                return lrexp.for_lightning(optimizer, schedule, self.trainer, **keys or {})

        module = Module()
        module.net = torch.nn.Linear(1, 1)
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        pl.Trainer(accelerator="cpu", **quiet, **trainer_keys).fit(module, DataLoader(data))
        return used

    return rates


def linear(warmup, total):
    return approx([s / warmup if s < warmup else (total - s) / (total - warmup) for s in range(total)])


def test_it_takes_a_config_a_partial_or_a_class(fit):
    registered = OmegaConf.merge(schedule_schemas()["linear"], KEYS)
    for schedule in (NODE, OmegaConf.create(NODE), registered, instantiate(registered, _partial_=True)):
        assert fit(schedule, max_epochs=2) == linear(7, 14)
    assert fit(lrexp.Linear, keys=KEYS, max_epochs=2) == linear(7, 14)
    assert fit(None, max_steps=2) == [1, 1]


@pytest.mark.parametrize(
    "keys, per_epoch, total",
    [
        ({"max_epochs": 3, "accumulate_grad_batches": 2}, 4, 12),
        ({"max_epochs": 3, "limit_train_batches": 5, "accumulate_grad_batches": 3}, 2, 6),
        ({"max_epochs": 2, "limit_train_batches": 0.5}, 3, 6),
        ({"max_steps": 10}, 7, 10),
        ({"max_epochs": 9, "max_steps": 10}, 7, 10),
        ({"max_epochs": 2, "limit_train_batches": 4, "data": Endless()}, 4, 8),
    ],
)
def test_it_counts_updates(fit, keys, per_epoch, total):
    assert fit(NODE, **keys) == linear(per_epoch, total)


def test_a_long_warmup_fits_into_a_fast_dev_run(fit):
    assert fit(NODE | {"warmup": 500}, fast_dev_run=3) == approx([0, 1 / 500, 2 / 500])
    assert len(fit(NODE | {"warmup": "2ep"}, data=Endless(), fast_dev_run=True)) == 1


def test_an_unknown_length_names_max_steps(fit):
    with pytest.raises(InputError, match=r"data has no length\. Give the Trainer max_steps"):
        fit(lrexp.Cosine, data=Endless(), max_epochs=2)
    with pytest.raises(InputError, match=r"max_epochs sets no end\. Give the Trainer max_steps"):
        fit(lrexp.Cosine, max_epochs=-1)
    assert fit(NODE | {"warmup": 2}, data=Endless(), max_steps=5) == linear(2, 5)


def test_a_length_of_the_schedules_own_is_kept_with_a_warning(fit):
    with pytest.warns(ScheduleWarning, match="total_steps=11, and the Trainer makes 9"):
        assert fit(NODE | {"total_steps": 11}, max_steps=9)[-2:] == approx([1, 0.75])


def test_another_scheduler_gets_only_what_it_takes(fit):
    schedulers = torch.optim.lr_scheduler
    assert fit(partial(schedulers.ExponentialLR, gamma=0.5), max_steps=3) == [1, 0.5, 0.25]
    assert fit(partial(schedulers.OneCycleLR, max_lr=1), max_steps=10)[-1] == approx(4e-6)
    with pytest.raises(InputError, match="ReduceLROnPlateau cannot be the schedule"):
        fit(schedulers.ReduceLROnPlateau, max_steps=3)
    with pytest.raises(InputError, match="a config without a _target_"):
        fit(KEYS, max_steps=3)


def test_phases_of_fixed_lengths_survive_a_fast_dev_run(fit):
    keys = {"phases": [{"length": "1ep", "to": 1}, {"length": "2ep", "to": 0}]}
    with pytest.warns(ScheduleWarning, match="trains at a constant rate"):
        assert fit(lrexp.Phases, keys=keys, max_epochs=3, fast_dev_run=2) == [1, 1]
    with pytest.raises(InputError, match="add up to 21 steps"):
        fit(lrexp.Phases, keys=keys, max_epochs=4)


def fit_manually(optimizers=1, steps=True, every=1, keys=None, **trainer_keys):
    """The first optimizer's rates under manual optimization, on an epoch of 7 batches."""
    pl, used = pytest.importorskip("lightning"), []

    class Module(pl.LightningModule):
        def training_step(self, batch, batch_idx):
            self.manual_backward(sum(net(batch).sum() for net in self.nets))
            if batch_idx % every:
                return
            used.append(self.trainer.optimizers[0].param_groups[0]["lr"])
            for optimizer in self.optimizers() if optimizers > 1 else [self.optimizers()]:
                optimizer.step()
            for config in self.trainer.lr_scheduler_configs * steps:
                config.scheduler.step()

        def configure_optimizers(self):
            built = [torch.optim.SGD(net.parameters(), lr=1.0) for net in self.nets]
            return [lrexp.for_lightning(each, lrexp.Linear, self.trainer, **keys) for each in built]

    module, keys = Module(), {"warmup": 2, "start_factor": 0, **(keys or {})}
    module.nets = torch.nn.ModuleList(torch.nn.Linear(1, 1) for _ in range(optimizers))
    module.automatic_optimization = False
    pl.Trainer(accelerator="cpu", barebones=True, **trainer_keys).fit(module, DataLoader(ROWS))
    return used


def test_manual_optimization_gets_the_schedule_or_is_refused():
    assert fit_manually(max_steps=10) == linear(2, 10)
    assert fit_manually(every=2, max_steps=6) == linear(2, 6)
    assert fit_manually(2, max_epochs=2) == linear(2, 14)
    assert fit_manually(2, max_steps=10, keys={"total_steps": 5}) == linear(2, 5)
    with pytest.raises(InputError, match="does not step the scheduler"):
        fit_manually(steps=False, max_steps=10)
    with pytest.raises(InputError, match="total_steps=5"):
        fit_manually(2, max_steps=10)
    with pytest.raises(InputError, match="updates once in 2 batches"):
        fit_manually(every=2, max_epochs=2)


def test_a_changing_accumulation_needs_max_steps(fit):
    callback = pytest.importorskip("lightning").pytorch.callbacks.GradientAccumulationScheduler({0: 1, 1: 2})
    with pytest.raises(InputError, match="GradientAccumulationScheduler"):
        fit(lrexp.Cosine, max_epochs=2, callbacks=[callback])
    assert fit(NODE | {"warmup": 2}, max_steps=10, callbacks=[callback]) == linear(2, 10)
