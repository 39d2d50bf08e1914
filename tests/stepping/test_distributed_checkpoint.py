"""Saving and loading through torch.distributed.checkpoint, which reads only the keys that it is asked for."""

import pickle
import warnings
from itertools import product

import pytest
import torch
import torch.distributed.checkpoint as dcp
from pytest import approx
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.optim.lr_scheduler import ConstantLR, SequentialLR
from torch.optim.swa_utils import SWALR

import lrexp
from lrexp.compat.diffusion_planner import WarmupCosineAnnealingLR
from lrexp.errors import InputError, ScheduleWarning

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:Detected an existing")
ORDERS = ["build, optimizer, scheduler", "build, scheduler, optimizer", "optimizer, build, scheduler"]


class Job:
    """A model and its optimizer, with a group for each rate. As a whole it is saved and loaded."""

    def __init__(self, *rates, kind=torch.optim.AdamW):
        self.model = torch.nn.ParameterList([torch.ones(1) for _ in rates or [1]])
        groups = [{"params": [weight]} for weight in self.model]
        for group, rate in zip(groups[1:], rates[1:], strict=True):
            group["lr"] = rate
        self.optimizer = kind(groups, lr=rates[0] if rates else 1.0)

    def state_dict(self):
        return dict(zip(("model", "optimizer"), get_state_dict(self.model, self.optimizer), strict=True))

    def load_state_dict(self, state):
        set_state_dict(
            self.model, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )

    def train(self, scheduler, steps):
        rates = []
        for _ in range(steps):
            rates += [float(group["lr"]) for group in self.optimizer.param_groups]
            sum(self.model).sum().backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            scheduler.step()
        return rates


@pytest.fixture
def resume(tmp_path):
    """Saves a job and its scheduler, and returns the scheduler that a new job builds and loads."""

    def through_files(old, scheduler, new, build, order=ORDERS[2]):
        dcp.save({"job": old, "scheduler": scheduler}, checkpoint_id=tmp_path)
        for act in order.split(", "):
            if act == "build":
                scheduler = build(new.optimizer)
            else:
                dcp.load({"job": new} if act == "optimizer" else {act: scheduler}, checkpoint_id=tmp_path)
        return scheduler

    return through_files


def cosine(optimizer, total=20, **keys):
    return lrexp.Cosine(optimizer, total, **{"warmup": 0, **keys})


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW])
@pytest.mark.parametrize(
    "build", [cosine, lambda o: WarmupCosineAnnealingLR(o, 20, 0, eta_min=0)], ids=["native", "planner"]
)
def test_half_way_down_a_cosine(build, optimizer, order, resume):
    old, new = Job(1.0, 0.1, kind=optimizer), Job(1.0, 0.1, kind=optimizer)
    old.train(scheduler := build(old.optimizer), 10)
    assert new.train(resume(old, scheduler, new, build, order), 2) == approx(
        [0.5, 0.05, 0.4217828, 0.04217828]
    )


@pytest.mark.parametrize("rate", [float, torch.tensor])
@pytest.mark.parametrize("orders", [(2, 2, 2), (0, 2, 1)])
def test_every_schedule_resumes_again_and_again(kind, rate, orders, resume):
    def build(optimizer):
        return kind(optimizer, 20)

    job = Job(rate(1.0), rate(0.25))
    expected = job.train(build(job.optimizer), 20)
    job = Job(rate(1.0), rate(0.25))
    scheduler, rates = build(job.optimizer), []
    for order, steps in zip(orders, (0, 7, 11), strict=True):
        rates += job.train(scheduler, steps)
        old, job = job, Job(rate(1.0), rate(0.25))
        scheduler = resume(old, scheduler, job, build, ORDERS[order])
    assert rates + job.train(scheduler, 2) == approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("keys", "done", "expected"),
    [
        ({"warmup": 2, "start_factor": 0}, 0, [0, 0, 0.5, 0.25]),
        ({"warmup": 10, "start_factor": 0, "min_lr": 0.2}, 1, [0.1, 0.05, 0.2, 0.1]),
        ({"min_lr": 0.2}, 10, [0.6, 0.35, 0.5374262, 0.3265348]),
    ],
)
def test_peaks_that_are_no_multiple_of_the_rates(keys, done, expected, resume):
    old, new = Job(1.0, 0.5), Job(1.0, 0.5)
    old.train(scheduler := cosine(old.optimizer, **keys), done)
    assert new.train(resume(old, scheduler, new, lambda o: cosine(o, **keys)), 2) == approx(expected)


@pytest.mark.parametrize("order", [*ORDERS[:2], "build, scheduler"])
def test_a_new_peak_that_equals_the_saved_rate_is_kept(order, resume):
    old, new = Job(1.0), Job(0.5)
    old.train(scheduler := cosine(old.optimizer), 10)
    assert new.train(resume(old, scheduler, new, cosine, order), 1) == approx([0.25])


@pytest.mark.parametrize("optimizer_first", [True, False])
def test_so_is_one_that_is_given_in_a_group(optimizer_first, sgd, used):
    used(old := cosine(sgd(1.0)), 10)
    new = cosine(sgd(0.5))
    for part, saved in [(new.optimizer, old.optimizer), (new, old)][:: 1 if optimizer_first else -1]:
        part.load_state_dict(saved.state_dict())
    assert used(new, 1) == approx([0.25])


@pytest.mark.parametrize("order", ORDERS)
def test_a_resized_scheduler(order, resume):
    first, second, third = Job(), Job(), Job()
    first.train(scheduler := lrexp.Linear(first.optimizer, 8, warmup=0), 4)

    def longer(optimizer):
        return lrexp.Linear(optimizer, 14, warmup=0)

    scheduler = resume(first, scheduler, second, longer, order)
    assert second.train(scheduler, 2) == approx([0.5, 0.45])
    assert third.train(resume(second, scheduler, third, longer, order), 2) == approx([0.4, 0.35])


def test_a_scheduler_that_was_never_resized_loads_into_one_that_was(sgd, used, tmp_path):
    used(short := lrexp.Linear(sgd(), 8, warmup=0), 4)
    used(plain := lrexp.Linear(sgd(), 10, warmup=0), 7)
    resized = lrexp.Linear(sgd(), 10, warmup=0)
    resized.load_state_dict(short.state_dict())
    dcp.save({"scheduler": plain}, checkpoint_id=tmp_path)
    dcp.load({"scheduler": resized}, checkpoint_id=tmp_path)
    assert used(resized, 2) == approx([0.3, 0.2])


@pytest.mark.parametrize("order", ORDERS)
def test_a_part_of_a_sequence(order, resume):
    def build(optimizer):
        parts = [lrexp.Constant(optimizer, 2, warmup=2, start_factor=0.5), cosine(optimizer, 2)]
        return SequentialLR(optimizer, [*parts, ConstantLR(optimizer, 1)], [2, 9])

    old, new = Job(), Job()
    old.train(scheduler := build(old.optimizer), 1)
    assert new.train(resume(old, scheduler, new, build, order), 3) == approx([0.75, 1, 0.5])


@pytest.mark.parametrize("rate", [float, torch.tensor])
@pytest.mark.parametrize("name", ["a_scheduler", "scheduler"])  # loaded before the job, or after it
def test_swalr_goes_on(rate, name, tmp_path):
    def parts():
        job = Job(rate(1.0))
        return {"job": job, name: cosine(job.optimizer), "swa": SWALR(job.optimizer, 0.05, 6)}

    old, new = parts(), parts()
    old["job"].train(old[name], 10)
    old["job"].train(old["swa"], 3)
    dcp.save(old, checkpoint_id=tmp_path)
    dcp.load(new, checkpoint_id=tmp_path)
    assert new["job"].train(new["swa"], 3) == approx([0.275, 0.1625, 0.0801443])


def test_saving_after_every_update_is_quiet():
    # For an optimizer without state, each save makes an update at a rate of 0.
    job = Job(kind=torch.optim.SGD)
    scheduler = cosine(job.optimizer)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(5):
            job.state_dict()
            job.train(scheduler, 1)
    assert scheduler.last_epoch == 5
    assert not [each for each in caught if issubclass(each.category, ScheduleWarning)]


@pytest.mark.skipif(torch.__version__ < "2.5", reason="older versions load initial_lr too")
def test_the_planner_refuses_where_it_cannot_find_the_peak(resume):
    def build(optimizer):
        return WarmupCosineAnnealingLR(optimizer, 20, 0)

    old = Job(1.0)
    old.train(scheduler := build(old.optimizer), 10)
    with pytest.raises(InputError, match="loaded without initial_lr"):
        resume(old, scheduler, Job(0.3), build)


@pytest.mark.parametrize("done", [0, 1])
@pytest.mark.parametrize(
    "build", [cosine, lambda o: WarmupCosineAnnealingLR(o, 20, 0, eta_min=0)], ids=["native", "planner"]
)
def test_the_peaks_of_plain_sgd_outlast_another_load(build, done, resume):
    old, new = Job(kind=torch.optim.SGD), Job(kind=torch.optim.SGD)
    old.train(scheduler := build(old.optimizer), 10 - done)
    new.train(scheduler := resume(old, scheduler, new, build), done)
    state = new.optimizer.state_dict()
    # At once as Accelerate's prepare() does, or later from a file
    new.optimizer.load_state_dict(pickle.loads(pickle.dumps(state)) if done else state)
    assert new.train(scheduler, 2) == approx([0.5, 0.4217828])


@pytest.mark.parametrize(
    ("optimizer", "order"),
    [("AdamW", "scheduler"), *product(["AdamW", "SGD"], ["optimizer, scheduler", "scheduler, optimizer"])],
)
def test_the_planner_keeps_a_peak_that_is_a_tenth_of_the_default_rate(optimizer, order, sgd, used):
    old, new = (
        WarmupCosineAnnealingLR(sgd(1e-4, kind=getattr(torch.optim, optimizer), lr=1e-3), 20, 3) for _ in "ab"
    )
    for act in order.split(", "):
        part, saved = (new, old) if act == "scheduler" else (new.optimizer, old.optimizer)
        part.load_state_dict(saved.state_dict())
    assert used(new, 3) == approx([1e-5, 5.5e-5, 1e-4])


@pytest.mark.skipif(torch.__version__ < "2.5", reason="older versions load initial_lr too")
@pytest.mark.parametrize("way", ["seek", "last_epoch"])
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW])
@pytest.mark.parametrize("keys", [{"warmup": 5}, {"warmup": 30}, {"min_lr": 0.02}])
def test_resuming_without_the_schedulers_state_finds_the_peaks(way, optimizer, keys, resume):
    def build(optimizer):
        scheduler = cosine(optimizer, 40, last_epoch=24 if way == "last_epoch" else -1, **keys)
        if way == "seek":
            scheduler.seek(25)
        return scheduler

    old, new = (Job(0.1, 0.03, 0.01, kind=optimizer) for _ in "ab")
    old.train(scheduler := cosine(old.optimizer, 40, **keys), 25)
    resumed = resume(old, scheduler, new, build, "optimizer, build")
    assert new.train(resumed, 15) == approx(old.train(scheduler, 15))


@pytest.mark.skipif(torch.__version__ < "2.5", reason="older versions load initial_lr too")
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW])
def test_or_refuses_where_the_default_rate_is_not_the_peak(optimizer, resume):
    old = Job(kind=optimizer)
    old.train(scheduler := cosine(old.optimizer), 7)
    with pytest.raises(InputError, match="loaded without initial_lr"):
        resume(old, scheduler, Job(0.3, kind=optimizer), lambda o: cosine(o).seek(7), "optimizer, build")
