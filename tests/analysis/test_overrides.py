"""The overrides that `check` offers are run, and must give the log's rates back."""

import math
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
from pytest import approx

from lrexp.analysis.check import check
from lrexp.errors import InputError
from lrexp.readers.sources import load
from lrexp.report.check_wording import command
from lrexp.translation import reproduction, translate
from lrexp.translation.targets import lrexp

TESTS = Path(__file__).parents[1]
# They have no known shape, no length, or a decay that no schedule of lrexp's comes near.
WITHOUT_COMMAND = (
    "console_timm.log",
    "detectron2_resumed_ramp.json",
    "lightning_epoch_interval_stuck_in_warmup.csv",
    "mmcv_rounded_poly.log.json",
)


def overrides(found):
    fitted = reproduction(found)
    return fitted and SimpleNamespace(arguments=tuple(lrexp.overrides(fitted.keys)), gap=fitted.gap)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    "words",
    [
        "schedule=cosine schedule.min_lr_ratio=0.1",
        "schedule=cosine schedule.decay=150 schedule.min_lr=1e-5 schedule.warmup=0",
        "schedule=cosine schedule.staircase=true steps_per_epoch=10 schedule.warmup=3ep",
        "schedule=linear schedule.start_factor=0 schedule.min_lr=2e-4",
        "schedule=constant",
        "schedule=wsd schedule.shape=sqrt",
        "schedule=onecycle",
        "schedule=onecycle schedule.shape=linear schedule.min_lr_ratio=0.01",
        "schedule=polynomial schedule.power=2 schedule.min_lr=1e-5 schedule.decay=150",
        "schedule=step schedule.milestones=[70,155] schedule.gamma=0.3",
        "schedule=restarts schedule.cycle=20 schedule.cycle_mult=2 schedule.cycle_decay=0.8",
    ],
)
def test_a_native_run_is_reproduced(words, run, no_plots):
    first = run("dry_run=true", "baselines=[]", "steps=200", *words.split())
    # Without its config, which would be kept as it is
    (first.path / ".hydra/config.yaml").unlink()
    found = check(load(first.path))
    offered = overrides(found)
    assert (found.clean, found.log.source, offered.gap) == (True, "lrexp", approx(0, abs=1e-6))
    again = run("dry_run=true", "baselines=[]", *offered.arguments)
    assert len(first.column("lr")) == 200
    assert again.column("lr") == approx(first.column("lr"), abs=3e-9)


def test_a_range_test_is_not_stuck_in_warmup(run, no_plots):
    found = check(load(run("dry_run=true", "baselines=[]", "schedule=rangetest").path))
    assert (found.piecewise.first.kind, found.clean) == ("rising", True)


def test_a_close_curve_says_how_close(checked, cosine):
    rates = [cosine(s, warmup=50, total=500) for s in range(500)]
    rates[:3] = [3e-4 / 50] * 2 + [rates[2]]  # The first update does not start from 0.
    found = checked(rates)
    assert overrides(found).gap == approx(1 / 50, rel=0.2)
    assert re.fullmatch(r"Reproduce it, to within (1\.\d|2)% of the peak", command(found)[0])


def sgdr(step, first=100, mult=2):
    while step >= first:
        step, first = step - first, first * mult
    return (1 + math.cos(math.pi * step / first)) / 2


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        (lambda s: (1 - s / 700) ** 0.9, "polynomial warmup=0 power=0.9"),
        (lambda s: min(s / 50, math.sqrt(50 / max(s, 1))), "inverse_sqrt warmup=50 start_factor=0"),
        (lambda s: math.sqrt(100 / max(s, 100)), "inverse_sqrt warmup=100 start_factor=1.0"),
        (lambda s: 0.5 ** (s // 100), "step warmup=0 gamma=0.5 every=100"),
        (lambda s: 0.1 ** ((s >= 300) + (s >= 550)), "step warmup=0 milestones=[300,550]"),
        (lambda s: max(0.5 ** (s // 100), 0.1), "step warmup=0 min_lr=0.001 gamma=0.5 every=100"),
        (sgdr, "restarts warmup=0 cycle=100 cycle_mult=2.0"),
    ],
)
@pytest.mark.parametrize("logged", [{}, {"every": 10, "spell": "{:.4e}".format}], ids=["whole", "sparse"])
def test_the_keys_of_each_shape_are_recovered(rate, expected, logged, checked):
    offered = overrides(checked([0.01 * rate(s) for s in range(700)], length=700, **logged))
    name, *keys = expected.split()
    assert offered.arguments == (f"schedule={name}", "lr=0.01", "steps=700", *(f"schedule.{k}" for k in keys))
    assert offered.gap < 1e-6


def test_an_exponential_decay_is_recovered(checked):
    offered = overrides(checked([0.01 * 0.05 ** (s / 700) for s in range(700)], length=700))
    assert " ".join(offered.arguments) == (
        "schedule=exponential lr=0.01 steps=700 schedule.warmup=0 schedule.min_lr=0.0005"
    )


def test_drops_by_unequal_factors_become_phases_that_a_shell_passes_on(checked, run, no_plots):
    rates = [0.01 * (1 if s < 50 else 0.5 if s < 80 else 0.05) for s in range(100)]
    heading, line = command(checked(rates, length=100))
    assert heading == "Reproduce it"
    assert "'schedule.phases=[{length:49},{length:1,to:0.5}," in line
    assert run("dry_run=true", "baselines=[]", *shlex.split(line)[3:]).column("lr") == approx(rates)


def test_a_restart_is_no_fault(checked):
    assert command(checked([0.01 * sgdr(s) for s in range(700)]))[0] == "Reproduce it"


@pytest.mark.slow
def test_nothing_is_offered_for_a_curve_without_a_shape(checked):
    assert overrides(checked([2 + math.sin(s * s) for s in range(100)])) is None


@pytest.mark.parametrize(
    "path",
    [x for name in ("samples", "recorded") for x in sorted((TESTS / name).iterdir()) if x.stem != "expected"]
    + [TESTS / "fixtures/format-1/runs/wsd"],
    ids=lambda path: path.name,
)
def test_the_command_is_the_translation(path):
    log = load(path)
    if offered := command(check(log)):
        assert shlex.split(offered[1])[3:] == translate(log, "lrexp").to_json()["overrides"]
    else:
        assert path.name in WITHOUT_COMMAND


def test_a_log_that_shows_neither_peak_nor_warmup_gets_no_invented_ones(checked):
    found = checked(
        [1e-3 * min(s / 100, math.sqrt(100 / max(s, 1))) for s in range(5000)], 50, 500, length=5000
    )
    assert (found.fit.shape, found.fit.peak, found.fit.warmup) == ("inverse_sqrt", None, None)
    assert command(found) is None
    with pytest.raises(InputError, match="shows neither the peak nor the warm-up"):
        translate(found.log, "lrexp")


def test_a_log_that_begins_late_is_reproduced_only_from_there(checked):
    assert command(checked([0.01] * 900, 10, 500, length=900))[0] == "Reproduce it, from step 500 on"


def test_the_highest_group_has_the_peak(saved, cosine):
    rows = "".join(f"{s},{cosine(s) / 10!r},{cosine(s)!r}\n" for s in range(60))
    log = load(saved("step,lr,lr_1\n" + rows))
    assert "lr=0.0003 " in command(check(log))[1]
    assert translate(log, "transformers").config["learning_rate"] == 3e-4


def test_the_command_for_an_unfinished_run_says_how_far_it_holds(checked):
    heading, _ = command(checked([0.01] * 20, length=3000))
    assert heading == "Reproduce it, as far as the log goes (20 of 3,000 steps)"
