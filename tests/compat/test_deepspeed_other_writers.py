"""The DeepSpeed drop-ins beside other code that sets the rate."""

import copy
import pickle

import pytest
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lrexp.compat.deepspeed import WarmupCosineLR, WarmupLR
from lrexp.errors import ScheduleWarning

BUILDS = [
    lambda optimizer: WarmupLR(optimizer, 0, 1, 4),
    lambda optimizer: WarmupCosineLR(optimizer, 20, 0, 4),
]


@pytest.mark.parametrize("build", BUILDS)
def test_another_writer_warns_once(build, sgd, used):
    scheduler = build(sgd())
    plateau = ReduceLROnPlateau(scheduler.optimizer, patience=0)
    with pytest.warns(ScheduleWarning, match="Another writer sets the rate") as caught:
        for _ in range(8):
            used(scheduler, 1)
            plateau.step(1.0)
    assert len(caught) == 1


@pytest.mark.parametrize("build", BUILDS)
def test_an_lr_scale_warns_once(build, sgd, used):
    optimizer = sgd(1.0, 1.0)
    optimizer.param_groups[0]["lr_scale"] = 0.1
    with pytest.warns(ScheduleWarning, match="lr_scale") as caught:
        used(build(optimizer), 8)
    assert len(caught) == 1


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("order", ["os", "so", "o", "s", "pickle"])
def test_resuming_is_quiet(order, build, sgd, used):
    old, new, expected = build(sgd()), build(sgd()), used(build(sgd()), 12)
    used(old, 6)
    if order == "pickle":
        new = pickle.loads(pickle.dumps(old))
    for part in order.removeprefix("pickle"):
        target, source = (new, old) if part == "s" else (new.optimizer, old.optimizer)
        target.load_state_dict(copy.deepcopy(source.state_dict()))
    assert used(new, 6) == ([expected[6], *expected[1:6]] if order == "o" else expected[6:])
