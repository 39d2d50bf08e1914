import json
import math
from pathlib import Path

import pytest
from torch.optim import lr_scheduler

REFERENCE = Path(__file__).parents[1] / "reference"


def cases(name):
    return json.loads((REFERENCE / f"{name}.json").read_text())["cases"]


def faults(found):
    return [(finding.rule, finding.step) for finding in found.findings if finding.severity != "note"]


def notes(found):
    return [(finding.rule, finding.step) for finding in found.findings if finding.severity == "note"]


@pytest.mark.parametrize("case", cases("maxtext"))
def test_only_maxtexts_faulty_revision_has_a_duplicate_peak(case, checked):
    keys = case["params"]
    warmup = int(keys["learning_rate_schedule_steps"] * keys["warmup_steps_fraction"])
    found = [fault for fault in faults(checked(case["lr"][0])) if fault[0] != "ends-early"]
    assert found == ([("duplicate-peak", warmup - 1)] if case["revision"] == "duplicate_peak" else [])


def test_the_maxtext_cases_have_a_faulty_revision_and_a_healthy_one():
    assert {case["revision"] == "duplicate_peak" for case in cases("maxtext")} == {True, False}


def test_maxtexts_tail_of_zeros_ends_early_and_hides_no_shape(checked):
    found = checked(cases("maxtext")[0]["lr"][0])
    assert (faults(found), found.fit.shape, found.fit.floor) == ([("ends-early", 10)], "cosine", 0.1)


@pytest.mark.parametrize("case", cases("diffusion_planner"))
def test_the_planners_legacy_curve_is_no_cosine(case, checked):
    assert faults(checked(case["lr"][0], expect="cosine")) == [("wrong-shape", None)]


def test_the_expected_shape_passes(checked, cosine):
    assert checked([cosine(s) for s in range(60)], expect="cosine").clean


def test_no_fit_fails_an_expectation(checked):
    assert faults(checked([0.9**s for s in range(60)], expect="cosine")) == [("wrong-shape", None)]


@pytest.mark.parametrize("stair", [1, 25])
def test_a_duplicate_peak_from_torchs_own_arithmetic(stair, checked, sgd, used):
    optimizer = sgd(1e-4)
    parts = [
        lr_scheduler.LinearLR(optimizer, 0.01, total_iters=122),
        lr_scheduler.CosineAnnealingLR(optimizer, 400),
    ]
    rates = used(lr_scheduler.SequentialLR(optimizer, parts, [123]), 523)
    assert faults(checked([rate for rate in rates for _ in range(stair)])) == [
        ("duplicate-peak", 122 * stair)
    ]


@pytest.mark.parametrize("digits", range(2, 12))
def test_a_rounded_cosine_has_no_duplicate_peak(digits, checked, cosine):
    rates = [cosine(s, warmup=50, total=2000) for s in range(2000)]
    found = checked(rates, spell=f"{{:.{digits}e}}".format)
    assert (found.fit.shape, faults(found)) == ("cosine", [])


@pytest.mark.parametrize("every", [1, 10, 50])
class TestBreakpoints:
    def found(self, checked, every, rate):
        (rule, step), *more = faults(checked([rate(s) for s in range(1000)], every))
        assert not more
        return rule, step

    def test_a_cosine_past_its_end_rebounds(self, every, checked):
        assert self.found(checked, every, lambda s: 1.1 + math.cos(math.pi * s / 420)) == ("rebound", 421)

    def test_a_longer_run_jumps(self, every, checked, cosine):
        found = self.found(checked, every, lambda s: cosine(s, warmup=0, total=700 if s < 500 else 1000))
        assert found == ("jump", 500)

    def test_extending_a_finished_run_is_no_restart(self, every, checked, cosine):
        found = self.found(checked, every, lambda s: cosine(s, warmup=0, total=500 if s < 500 else 1000))
        assert found == ("jump", 500)

    def test_the_peak_in_mid_decay_is_no_restart(self, every, checked, cosine):
        assert self.found(checked, every, lambda s: cosine(s % 500, warmup=0, total=1000)) == ("jump", 500)

    def test_regular_preemptions_are_no_restarts(self, every, checked, cosine):
        found = self.found(checked, every, lambda s: cosine(s % 350, warmup=100, total=1000))
        assert found == ("warmup-replay", 350)

    def test_a_constant_schedule_replays_its_warmup(self, every, checked):
        assert self.found(checked, every, lambda s: min(s % 600 / 100, 1)) == ("warmup-replay", 600)

    @pytest.mark.parametrize(("warmup", "shrink"), [(0, 1), (0, 0.5), (30, 1)])
    def test_completed_cycles_restart(self, warmup, shrink, every, checked, cosine):
        found = checked([cosine(s % 330, shrink ** (s // 330), warmup, 330) for s in range(1000)], every)
        assert (found.fit.shape, faults(found)) == ("restarts", [])


@pytest.mark.parametrize(("length", "found"), [(300, [("stuck-in-warmup", None)]), (1000, []), (None, [])])
def test_only_a_run_that_has_reached_its_length_is_stuck(length, found, checked):
    assert faults(checked([s / 500 for s in range(300)], 10, 9, length=length)) == found


@pytest.mark.parametrize("every", [1, 10])
def test_a_ramp_that_moves_once_an_epoch_is_stuck(every, checked):
    assert faults(checked([s // 45 / 500 for s in range(360)], every)) == [("stuck-in-warmup", None)]


def test_an_unfinished_warmup_of_a_few_epochs_is_not_stuck(checked):
    assert faults(checked([0.1 + 0.18 * (s // 45) for s in range(160)])) == []


def test_the_stairs_of_a_rounded_ramp_are_not_stuck(checked):
    assert (
        faults(checked([1e-3 * s / 2000 for s in range(200)], spell=lambda rate: repr(round(rate, 5)))) == []
    )


@pytest.mark.parametrize(("end", "found"), [(890, [("ends-early", 890)]), (910, [])])
def test_ending_early_takes_a_tenth_of_the_run(end, found, checked):
    assert faults(checked([max(1 - s / end, 0) for s in range(1000)], every=25, length=1000)) == found


def test_zeros_that_rounding_explains_are_no_early_end(checked, cosine):
    assert faults(checked([cosine(s, 1e-3, 50, 1000) for s in range(1000)], spell="{:.4f}".format)) == []
    assert (
        faults(checked([0.01 * 0.1 ** (s // 25) for s in range(100)], spell=lambda x: repr(round(x, 4))))
        == []
    )


def test_rounding_does_not_hide_an_early_end(checked, cosine):
    rates = [cosine(s, 1e-3, 50, 500) for s in range(1000)]
    assert faults(checked(rates, spell="{:.6f}".format)) == [("ends-early", 500)]


def test_a_rate_that_is_always_zero(checked):
    assert faults(checked([0] * 100)) == [("all-zero", None)]


@pytest.mark.parametrize("bad", [math.nan, math.inf, -1e-9])
def test_an_invalid_rate_is_an_error_and_leaves_the_fit(bad, checked, cosine):
    found = checked([bad if s == 33 else cosine(s) for s in range(60)])
    assert (faults(found), found.findings[0].severity) == ([("invalid", 33)], "error")
    assert found.fit.shape == "cosine"


def test_notes_leave_a_log_clean(checked):
    found = checked([min(s / 20, 1) for s in range(100)])
    assert (notes(found), found.clean) == ([("zero-start", 0), ("no-decay", 20)], True)


@pytest.mark.parametrize(("start", "found"), [(0, [("zero-start", 0)]), (0.1, [])])
def test_a_sparse_log_shows_a_zero_start_by_its_ramp(start, found, checked):
    rates = [min(start + (1 - start) * s / 100, (1200 - s) / 1100) for s in range(1200)]
    assert notes(checked(rates, 10, 9, length=1200)) == found
