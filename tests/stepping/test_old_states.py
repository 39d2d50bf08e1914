"""What lrexp 0.1.0 saved. The fixtures' make.py says how."""

import pickle
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from pytest import approx

import lrexp
from lrexp.compat.diffusion_planner import WarmupCosineAnnealingLR
from lrexp.errors import ScheduleWarning

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")
FOLDER = Path(__file__).parents[1] / "fixtures/format-1/schedulers"
BUILDS = {
    "plain": lambda optimizer: lrexp.Linear(optimizer, 8, warmup=0, min_lr=0.2),
    "resized": lambda optimizer: lrexp.Linear(optimizer, 12, warmup=0, min_lr=0.2),
    "planner": lambda optimizer: WarmupCosineAnnealingLR(optimizer, 8, 0, eta_min=0),
}
NEXT_RATES = {"plain": [0.6, 0.5], "resized": [0.5, 0.45], "planner": [0.5, 0.3086583]}


@pytest.mark.parametrize("name", BUILDS)
def test_a_state_dict(name, sgd, used):
    scheduler = BUILDS[name](sgd(1.0, 0.5))
    scheduler.load_state_dict(torch.load(FOLDER / "states.pt", weights_only=True)[name])
    assert used(scheduler, 2) == approx(NEXT_RATES[name])


def test_a_state_dict_after_an_optimizer_that_lost_its_peaks(sgd, used):
    scheduler = BUILDS["plain"](sgd(0.6, 0.35))
    scheduler.load_state_dict(torch.load(FOLDER / "states.pt", weights_only=True)["plain"])
    assert used(scheduler, 1) + used(scheduler, 1, group=1) == approx([0.6, 0.3125])


@pytest.mark.parametrize("name", BUILDS)
def test_a_pickle(name, used):
    scheduler = pickle.loads((FOLDER / "schedulers.pickle").read_bytes())[name]
    scheduler.optimizer.load_state_dict(scheduler.optimizer.state_dict())
    scheduler.load_state_dict(scheduler.state_dict())
    assert used(scheduler, 2) == approx(NEXT_RATES[name])
    scheduler.optimizer.param_groups[0]["lr"] = 3.0
    with pytest.warns(ScheduleWarning, match="Another writer"):
        used(scheduler, 1)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="a newer torch wrote it")
@pytest.mark.parametrize("name", BUILDS)
def test_a_distributed_checkpoint(name, sgd, used):
    scheduler = BUILDS[name](sgd(1.0, 0.5))
    state = scheduler.state_dict()
    if name == "resized":  # as the manual says
        state["stretch"] = {"step": 0, "place": 0, "total_steps": 0}
    dcp.load({name: state}, checkpoint_id=FOLDER / "distributed")
    scheduler.load_state_dict(state)
    assert used(scheduler, 2) == approx(NEXT_RATES[name])
