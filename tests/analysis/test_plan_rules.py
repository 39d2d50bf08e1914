"""The rules that need a run's plan, those for how its rates end, and the gates on a run that ended early."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lrexp
from lrexp.__main__ import main
from lrexp.analysis.check import check
from lrexp.analysis.expectations import Expected
from lrexp.readers.sources import load
from lrexp.trace import RateLog, Trace

LOGS = Path(__file__).with_name("logs")


def faults(found):
    return [(finding.rule, finding.step) for finding in found.findings if finding.severity != "note"]


def rules(found):
    return [rule for rule, _ in faults(found)]


def log_of(rates, length=None, **fields):
    return replace(RateLog.of(Trace.from_start(np.array([rates], dtype=float), length)), **fields)


def cosine(step, total=1000, warmup=100, floor=0.0, peak=3e-4):
    if step < warmup:
        return peak * step / warmup
    done = min((step - warmup) / (total - warmup), 1)
    return peak * (floor + (1 - floor) * (1 + math.cos(math.pi * done)) / 2)


def linear(step, total=1000, warmup=100, floor=0.0, peak=3e-4):
    return peak * min(step / warmup, max(1 - (1 - floor) * (step - warmup) / (total - warmup), floor))


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("all_warmup_metrics.json", [("stuck-in-warmup", None)]),
        ("all_warmup_control_interrupted.json", []),
        ("all_zero.log", [("all-zero", None)]),
        ("collapse.log", [("collapse", 10)]),
        ("cosine_asked_constant_logged.log", [("contradicts-config", 0)]),
        ("plateau_messages.log", []),
        ("stopped_early.log", []),
    ],
)
def test_logs_in_the_form_of_real_ones(name, found):
    assert faults(check(load(LOGS / name))) == found


def test_one_rate_in_two_precisions_is_one_level():
    fit = check(load(LOGS / "plateau_messages.log")).fit
    assert (fit.shape, fit.peak) == ("step", 0.008)


def test_a_run_far_short_of_its_length_gets_a_note_unless_it_is_still_going():
    log = load(LOGS / "stopped_early.log")
    assert "stopped-early" in [each.rule for each in check(log).findings]
    assert "stopped-early" not in [each.rule for each in check(log, partial=True).findings]


@pytest.mark.parametrize("zero", ["0", "0.0", "0.000E+00", "0.00000000"])
def test_zeros_in_any_exact_spelling_are_an_error(zero, saved):
    found = check(load(saved("".join(f"step {step} loss 1.234 lr {zero}\n" for step in range(9)))))
    assert [(each.rule, each.severity) for each in found.findings] == [("all-zero", "error")]


@pytest.mark.parametrize(
    ("before", "after", "beside", "stuck"),
    [
        ("", "", "", False),
        ("Namespace(epochs=12, lr=0.1)\n", "", "", True),
        ("Namespace(epochs=90, lr=0.1)\n", "", "", False),
        ("", "", "epochs: 12", True),
        ("", "Training complete.\n", "", True),
    ],
)
def test_a_run_is_stuck_in_its_warmup_only_if_it_is_known_to_be_over(before, after, beside, stuck, saved):
    saved(beside, "args.yaml")
    rows = "".join(f"epoch {epoch} loss 1.234 lr {epoch / 400}\n" for epoch in range(1, 13))
    assert rules(check(load(saved(before + rows + after)))) == ["stuck-in-warmup"] * stuck


@pytest.mark.parametrize(
    ("arguments", "contradicts"),
    [
        ("sched='cosine', epochs=20", True),
        ("lr_scheduler='CosineAnnealingLR', epochs=40", True),
        ("sched='cosine', epochs=2000", False),
        ("sched='step', epochs=20", False),
        ("sched='multistep', milestones=[10, 15], epochs=20", True),
        ("sched='multistep', milestones=[100, 150], epochs=20", False),
        ("cos_lr=True, epochs=20", True),
        ("lr_scheduler='constant', epochs=20", False),
        ("noise_scheduler='cosine', beta_schedule='linear', epochs=20", False),
        ("sched='cosine', use_scheduler=False, epochs=20", False),
        ("sched='cosine', min_lr=0.001, epochs=20", False),
    ],
)
def test_a_constant_rate_contradicts_only_a_decay_that_would_have_shown(arguments, contradicts, saved):
    rows = "".join(f"epoch {epoch} loss 1.234 lr 1.000e-03\n" for epoch in range(20))
    assert (
        rules(check(load(saved(f"Namespace({arguments})\n{rows}")))) == ["contradicts-config"] * contradicts
    )


@pytest.mark.parametrize("every", [1, 10])
@pytest.mark.parametrize(("curve", "at"), [(cosine, 200), (cosine, 400), (cosine, 800), (linear, 400)])
def test_a_decay_that_freezes(curve, at, every, checked):
    assert faults(checked([curve(min(s, at)) for s in range(1000)], every)) == [("frozen", at)]


def test_a_frozen_cosine_fails_its_expectation():
    expected = Expected.parse(["cosine,peak=3e-4,warmup=100,total=1000"])
    assert "frozen" in rules(check(log_of([cosine(min(s, 400)) for s in range(1000)]), expected))


@pytest.mark.parametrize(
    ("rate", "found"),
    [
        (lambda s: max(cosine(s), 3e-5 * (s > 100)), []),
        (lambda s: cosine(s, total=800, floor=0.1), []),
        (lambda s: linear(s, total=400, floor=0.5), []),
        (lambda s: cosine(s, total=400, floor=0.1), ["frozen"]),
        (lambda s: cosine(s, total=1200), []),
        (lambda s: cosine(s, total=4000), ["cut-off"]),
        (lambda s: linear(s, total=2000), ["cut-off"]),
        (lambda s: linear(s, floor=0.5), []),
        (lambda s: cosine(s // 100, warmup=0), ["cut-off"]),
        (lambda s: 0.1 * 0.1 ** (s // 200), []),
        (lambda s: 0.1 * 0.95**s, ["collapse"]),
        (lambda s: 1e-3 * 10 ** (s // 100), ["runaway"]),
        (lambda s: 1e-3 * 1.01 ** max(s - 500, 0), ["runaway"]),
        (lambda s: 1e-7 * 10 ** (s / 125), []),
        (lambda s: s / 300 if s < 300 else 0.1 ** (1 + s // 800), ["cliff"]),
        (lambda s: s / 400 if s < 400 else cosine(s, warmup=0, peak=1), ["cliff"]),
        (lambda s: s / 100 if s < 100 else cosine(s, warmup=0, peak=1), []),
        (lambda s: min(s / 300, 1) * 0.1 ** (s // 500), []),
    ],
)
def test_whole_runs(rate, found):
    assert rules(check(log_of([rate(s) for s in range(1000)], 1000))) == found


@pytest.mark.parametrize(("since", "until"), [(50, 100), (60, 100), (50, 130), (150, 200)])
def test_a_rebound_in_a_log_that_begins_late(since, until, checked):
    rates = [1.1 + math.cos(math.pi * epoch / 50) for epoch in range(until)]
    assert faults(checked(rates, since=since, length=until)) == [("rebound", since // 50 * 50 + 1)]


@pytest.mark.parametrize(("factor", "found"), [(10**0.1, []), (2, ["runaway"])])
def test_a_short_range_test_is_no_runaway(factor, found, checked):
    assert (
        rules(checked([1e-3 * factor**epoch for epoch in range(10)], spell="{:.4f}".format, length=10))
        == found
    )


@pytest.mark.parametrize(("left", "found"), [(0, ["stuck-in-warmup"]), (50, [])])
def test_an_eta_in_event_files(left, found, tmp_path):
    with pytest.importorskip("torch.utils.tensorboard").SummaryWriter(tmp_path) as writer:
        for row in range(15):
            writer.add_scalar("lr", (row + 1) * 1e-5, 20 * row + 19)
            writer.add_scalar("eta_seconds", 10 * (14 - row + left), 20 * row + 19)
    assert rules(check(load(tmp_path))) == found


def test_a_resumed_one_cycle_is_no_rebound(checked):
    assert faults(checked([1.1 - math.cos(math.pi * s / 100) for s in range(100)], since=30)) == []


def test_the_peak_is_the_highest_groups():
    rates = np.array([cosine(s) for s in range(1000)])
    found = check(RateLog.of(Trace.from_start(np.stack([rates / 10, rates]), 1000)))
    assert (found.fit.peak, found.log.columns) == (3e-4, ("lr_1", "lr"))


def test_a_group_that_starts_high_and_joins_the_warmup_is_not_the_highest():
    rates = np.array([cosine(s) for s in range(1000)])
    biases = np.where(np.arange(1000) < 100, np.linspace(0.1, 3e-4 - 0.897, 1000), rates)
    found = check(RateLog.of(Trace.from_start(np.stack([rates, biases]), 1000)))
    assert (found.fit.peak, faults(found)) == (3e-4, [])


def test_a_lower_group_that_rebounds():
    rates = [[cosine(s, warmup=0), 1e-5 * (1 + math.cos(math.pi * s / 400))] for s in range(1000)]
    assert faults(check(RateLog.of(Trace.from_start(np.transpose(rates), 1000)))) == [("rebound", 401)]


def restarts(step):
    return cosine(step % 340, total=340, warmup=30)


def onecycle(step):
    rising = 1.2e-5 + 2.88e-4 * (1 - math.cos(math.pi * step / 299)) / 2
    return rising if step < 299 else cosine(step, total=999, warmup=299)


@pytest.mark.parametrize(
    ("rate", "expect"),
    [
        (cosine, "cosine,peak=3e-4,warmup=100,total=1000"),
        (linear, "linear,peak=3e-4,warmup=100,total=1000"),
        (
            lambda s: min(linear(s, warmup=700) * 7, linear(max(s, 700), warmup=700)),
            "wsd,peak=3e-4,warmup=100",
        ),
        (lambda s: cosine(s // 50 + 1, total=21, warmup=4), "cosine,peak=3e-4,total=1000"),
        (lambda s: 3e-4 * 0.1 ** (s // 400), "step,peak=3e-4,warmup=0"),
        (restarts, "restarts,peak=3e-4,warmup=30"),
        (onecycle, "onecycle,peak=3e-4,total=1000"),
    ],
)
def test_no_beginning_of_a_healthy_run_is_a_fault(rate, expect):
    rates, expected = [rate(s) for s in range(1000)], Expected.parse([expect])
    for done in (1, 2, 20, 51, 101, 103, 160, 342, 345, 402, 705, 999):
        assert faults(check(log_of(rates[:done], 1000 if done % 2 else None), expected, partial=True)) == []


@pytest.mark.parametrize(
    ("expect", "done", "rule"),
    [
        ("peak=1e-4", 50, "wrong-peak"),
        ("peak=1e-3", 150, "wrong-peak"),
        ("warmup=20", 50, "wrong-warmup"),
        ("warmup=500", 150, "wrong-warmup"),
        ("linear", 200, "wrong-shape"),
        ("total=500", 200, "wrong-total"),
    ],
)
def test_an_unfinished_run_fails_what_it_has_contradicted(expect, done, rule):
    log = log_of([cosine(s) for s in range(done)])
    assert rules(check(log, Expected.parse([expect]), partial=True)) == [rule]


@pytest.mark.parametrize(
    ("rate", "rule"),
    [
        (lambda s: 1.1 + math.cos(math.pi * s / 20_000), "rebound"),
        (lambda s: cosine(min(s, 20_000), total=50_000), "frozen"),
        (lambda s: cosine(s, total=20_000), "ends-early"),
    ],
)
def test_a_fault_of_a_long_run_shows_within_a_hundred_updates(rate, rule):
    assert rules(check(log_of([rate(s) for s in range(20_099)]), partial=True)) == [rule]


@pytest.mark.parametrize(
    ("after", "found"),
    [
        (cosine, []),
        (lambda s: cosine(s, total=800), [("jump", 500)]),
        (lambda s: cosine(s - 500, warmup=0, peak=cosine(500)), [("jump", 500)]),
        (lambda s: cosine(500), [("jump", 500)]),
    ],
)
def test_a_resumed_run_goes_on_along_its_curve(after, found):
    rates = [cosine(s) if s < 500 else after(s) for s in range(520)]
    assert faults(check(log_of(rates, resumed_at=(100, 500)), partial=True)) == found


@pytest.mark.parametrize(("of", "every"), [("/200", 1), ("/200", 10), ("", 10)])
def test_a_run_that_ended_early_fails_a_gate_unless_it_is_partial(of, every, saved):
    def printed(done):
        rows = (f"step {s + 1}{of} lr {cosine(s, 200, 20):.6e}\n" for s in range(every - 1, done, every))
        return str(saved("".join(rows), f"{done}.log"))

    whole, crashed = printed(200), printed(120)
    for words in (["diff", whole], ["check", "--expect", "total=200"]):
        assert main([*words, whole]) == 0
        assert main([*words, crashed]) == 1
        assert main([*words, crashed, "--partial"]) == 0
    assert main(["diff", crashed, crashed]) == main(["check", "--expect", "cosine", crashed]) == bool(of)
    assert main(["check", crashed]) == 0
    traces = lrexp.read(whole), lrexp.read(crashed)
    assert [cause.id for cause in lrexp.compare(*traces).causes] == ["ended-early"]
    assert lrexp.compare(*traces, partial=True)
