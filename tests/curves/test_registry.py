"""What holds for every schedule in the registry, so that a new one is tested without a new test."""

import inspect
import pickle
import pydoc
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import torch
from hydra.utils import get_class

import lrexp
from lrexp import schedulers
from lrexp.curves.keys import description
from lrexp.curves.registry import SCHEDULES, schedule_of

every_schedule = pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=list(SCHEDULES))
NEW_FILE = '''
from dataclasses import dataclass
from lrexp.curves.curve import Curve, NativeSchedule
from lrexp.curves.keys import key

@dataclass(kw_only=True)
class Halving(NativeSchedule):
    """Halves the rate at regular steps."""
    name = "{name}"
    every: int = key(1, "the steps between two halvings")

    def formula(self, length, peaks):
        return Curve(lambda step, peak: peak / 2 ** (step // self.every))
'''


@pytest.fixture
def scheduler_of(sgd):
    def build(schedule, total_steps=60):
        return get_class(schedule.target)(sgd(1.0, 0.5, kind=torch.optim.Adam), total_steps, 1)

    return build


def test_the_released_schedules_come_first_in_their_order():
    assert " ".join(list(SCHEDULES)[:17]) == (
        "cosine constant linear wsd onecycle rangetest planner_legacy planner_cosine maxtext "
        "maxtext_original maxtext_duplicate_peak maxtext_wsd deepspeed_cosine deepspeed_warmup "
        "deepspeed_decay deepspeed_onecycle deepspeed_rangetest"
    )


@every_schedule
def test_its_target_names_its_scheduler_and_its_baselines_exist(schedule):
    assert get_class(schedule.target) is getattr(schedulers, schedule.__name__)
    assert schedule_of(schedule.target) is schedule
    assert set(schedule.baselines) <= set(SCHEDULES) - {schedule.name}


@every_schedule
def test_help_describes_it_and_each_key(schedule):
    shown = pydoc.render_doc(get_class(schedule.target), renderer=pydoc.plaintext)
    summary = schedule.__doc__.splitlines()[0]
    assert summary.endswith(".") and summary in shown  # A dataclass without a docstring gets its signature.
    assert f"scheduler = {schedule.target}(optimizer" in shown
    assert fields(schedule)
    for key in fields(schedule):
        assert len(description(key).splitlines()) == 1
        assert f"{key.name}: {description(key)}" in shown


@every_schedule
def test_the_signature_has_its_keys(schedule):
    parameters = inspect.signature(get_class(schedule.target)).parameters
    keywords = {name: each.default for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}
    defaults = {name: tuple(v) if isinstance(v, list) else v for name, v in vars(schedule()).items()}
    assert keywords == defaults | {"check_pace": True}
    assert list(parameters) == ["optimizer", "total_steps", "steps_per_epoch", "last_epoch", *keywords]


@every_schedule
def test_seeking_equals_stepping(schedule, scheduler_of, used):
    stepped, sought = used(scheduler_of(schedule), 64), scheduler_of(schedule)
    for step in (63, 0, 31, 2, 59):
        sought.seek(step)
        assert sought.get_last_lr()[0] == stepped[step]


@pytest.mark.filterwarnings("ignore:The schedule has changed")
@every_schedule
def test_a_resized_pickle_goes_on_and_holds_no_formula(schedule, scheduler_of, used):
    short, resized = scheduler_of(schedule), scheduler_of(schedule, 90)
    used(short, 55)
    resized.load_state_dict(short.state_dict())
    pickled = pickle.dumps(resized)
    assert b"partial" not in pickled and b"Floor" not in pickled
    # torch's own private attributes are a part of its schedulers' pickles too.
    of_torch = vars(torch.optim.lr_scheduler.StepLR(scheduler_of(schedule).optimizer, 1))
    assert [x for x in resized.__getstate__()["attributes"] if x.startswith("_") and x not in of_torch] == []
    assert used(pickle.loads(pickled), 40) == used(resized, 40)


def test_only_a_native_schedule_that_decays_last_has_a_decay_start(scheduler_of):
    starts = [scheduler_of(SCHEDULES[name]).decay_start() for name in ("wsd", "maxtext_wsd", "cosine")]
    assert starts == [48, None, None]


class Doubled(lrexp.Linear):
    def __init__(self, optimizer):
        super().__init__(optimizer, 4, warmup=0)

    def get_lr(self):
        return [2 * rate for rate in super().get_lr()]

    def __getstate__(self):
        return dict(vars(self))


def test_a_users_subclass_steps_and_pickles(sgd, used):
    assert used(pickle.loads(pickle.dumps(Doubled(sgd()))), 4) == [2, 1.5, 1, 0.5]


def run_with_new_file(tmp_path, name, code):
    package = shutil.copytree(Path(lrexp.__file__).parent, tmp_path / "lrexp")
    (package / "curves/halving.py").write_text(NEW_FILE.format(name=name))
    return subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)


def test_one_new_file_adds_a_schedule(tmp_path):
    code = """
from lrexp.curves.durations import RunLength
from lrexp.curves.registry import SCHEDULES
curve = SCHEDULES["halving"](every=2).curve(RunLength(4), [1.0])
print(SCHEDULES["halving"].target, [curve.rate(step, 1.0) for step in range(4)])
"""
    done = run_with_new_file(tmp_path, "halving", code)
    assert done.stdout == "lrexp.schedulers.Halving [1.0, 1.0, 0.5, 0.5]\n", done.stderr


def test_a_copied_file_that_keeps_its_name_is_refused(tmp_path):
    done = run_with_new_file(tmp_path, "cosine", "import lrexp.curves.registry")
    assert "Halving'> has the name or the class name of <class 'lrexp.curves.cosine.Cosine'>" in done.stderr
