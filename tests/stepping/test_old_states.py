"""What earlier releases saved. The make.py in each folder of fixtures says how."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from hydra.utils import instantiate
from pytest import approx

import lrexp
from lrexp.compat.diffusion_planner import WarmupCosineAnnealingLR
from lrexp.compat.maxtext import create_learning_rate_schedule
from lrexp.curves.cosine import Cosine
from lrexp.curves.durations import RunLength
from lrexp.curves.resizing import CurveSpec, SavedSchedule, followed_spec
from lrexp.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:The optimizer is still")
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
    with pytest.raises(InputError, match="Another writer"):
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


def recorded(folder):
    """The pickles in a folder of fixtures, and what is expected of schedulers and functions, by name."""
    folder = FOLDER.parents[1] / folder
    parts = (
        pickle.loads((folder / "schedulers.pickle").read_bytes()),
        *json.loads((folder / "expected.json").read_text()).values(),
    )
    return [{f"{folder.parent.name} {name}": part[name] for name in part} for part in parts]


PICKLES, SCHEDULERS, FUNCTIONS = (
    first | second
    for first, second in zip(recorded("format-1/options"), recorded("format-2/schedulers"), strict=True)
)
WITH_STATE = [name for name in SCHEDULERS if "state" in SCHEDULERS[name]]
PUBLIC_MODULES = {f"lrexp.compat.{name}" for name in ("deepspeed", "diffusion_planner", "maxtext")}


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("lrexp"):
            assert module in {"lrexp.schedulers", *PUBLIC_MODULES} and not name.startswith("_")
        return super().find_class(module, name)


def pickled_again(value):
    return PublicOnly(io.BytesIO(pickle.dumps(value))).load()


def assert_goes_on_as_released(scheduler, name):
    found = []
    for _ in SCHEDULERS[name]["used"]:
        first, second = scheduler.optimizer.param_groups
        found.append([first["lr"], second["lr"], first["betas"][0]])
        scheduler.optimizer.step()
        scheduler.step()
    # Not bit for bit, because cos and pow differ between platforms
    assert np.array(found) == approx(np.array(SCHEDULERS[name]["used"]), rel=1e-12, abs=1e-15)


def test_the_fixtures_hold_every_released_option_and_drop_in():
    assert len({SCHEDULERS[name]["config"]["_target_"] for name in WITH_STATE}) == 23
    assert len(SCHEDULERS) - len(WITH_STATE) == 22
    assert len(FUNCTIONS) == 6


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_pickle_of_each_kind_goes_on_and_pickles_again(name):
    scheduler = pickle.loads(PICKLES[name])
    again = pickled_again(scheduler)
    assert_goes_on_as_released(scheduler, name)
    assert_goes_on_as_released(again, name)


@pytest.mark.filterwarnings("ignore::lrexp.errors.IgnoredSetting")
@pytest.mark.filterwarnings("ignore:The warm-up rounds")
@pytest.mark.parametrize("name", WITH_STATE)
def test_a_state_of_each_option_loads_into_its_old_target(name, sgd):
    scheduler = instantiate(SCHEDULERS[name]["config"], sgd(1.0, 0.5, kind=torch.optim.Adam))
    scheduler.load_state_dict(SCHEDULERS[name]["state"])
    assert_goes_on_as_released(scheduler, name)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_pickle_of_maxtexts_function(name):
    function, expected = pickle.loads(PICKLES[name]), FUNCTIONS[name]
    assert [function(step) for step in range(44)] == approx(expected, rel=1e-12)


def test_maxtexts_function_is_pickled_by_its_public_name():
    function = pickled_again(create_learning_rate_schedule({"steps": 100, "learning_rate": 1.0}))
    assert [function(step) for step in (5, 10)] == approx([0.5, 1])


def test_a_pickled_trace_and_comparison():
    trace, comparison = pickle.loads((FOLDER.parents[1] / "format-2/schedulers/results.pickle").read_bytes())
    assert trace.rates[0] == approx([1 - step / 8 for step in range(8)])
    assert (comparison.match, comparison.first_difference) == (False, 1)
    assert "Trace" in repr(trace) and repr(comparison)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="a newer torch wrote it")
def test_a_distributed_checkpoint_of_format_2(sgd, used):
    scheduler = lrexp.Linear(sgd(1.0, 0.5), 8, warmup=0)
    dcp.load({"scheduler": scheduler}, checkpoint_id=FOLDER.parents[1] / "format-2/schedulers/distributed")
    assert used(scheduler, 2) == approx([0.5, 0.375])


def test_an_old_pickles_curve_is_rebuilt_where_a_lost_peak_is_below_the_floor():
    built = CurveSpec(Cosine(warmup=2, min_lr=0.5), RunLength(10), peaks=(0.1,))
    curve = followed_spec(built, SavedSchedule("Cosine", 10, "2", "", 2, 8)).curve
    assert [curve.rate(step, 1.0) for step in (2, 6, 10)] == approx([1, 0.75, 0.5])
