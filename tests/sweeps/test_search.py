"""The search of `lr=auto` and its verdict, on losses whose best peak is known."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from lrexp.report.sweep_wording import families_table, headline
from lrexp.store.records import JobSpec, Result
from lrexp.store.run_folder import RunFolder
from lrexp.store.sweep_folder import LaunchSpec
from lrexp.sweeps.metric import Metric
from lrexp.sweeps.rounds import SearchStart, rounds_of
from lrexp.sweeps.search import index_of, peak_at
from lrexp.sweeps.studentized_range import critical_range
from lrexp.sweeps.sweep import JobRecord, Sweep
from lrexp.sweeps.verdict import judge

UNTRAINED = 100.0


def search(score, schedules=("cosine",), trials=12, seeds=None, metric="val_loss", floor=0.0, **more):
    """The finished sweep. `score(schedule, peak, seed)` gives a number, or a job's status.

    `rounds` is a list that gets each round's size. With `as_it_is`, a program first runs at that peak.
    """
    launch = LaunchSpec("id", [], [], ["schedule"], grid=False, trials=trials, seeds=seeds)
    sweep = Sweep(
        [], ["schedule", "lr", "seed"], Metric.of(metric, "auto"), [launch], paths=[Path("out/sweep")]
    )

    def run(asked):
        more.get("rounds", []).append(len(asked))
        for overrides in asked:
            schedule, peak, seed = (each.partition("=")[2] for each in overrides)
            config, found = {"lr": float(peak), "seed": int(seed)}, score(schedule, float(peak), int(seed))
            spec = JobSpec([], overrides, {"schedule": schedule}, config, "id", len(sweep.jobs))
            current = (schedule, float(peak)) == ("own", more.get("as_it_is"))
            spec = replace(spec, untrained={"val_loss": UNTRAINED}, current=current)
            result = Result(found) if isinstance(found, str) else Result("done", 9, {metric: found})
            sweep.jobs.append(JobRecord(str(spec.job), RunFolder(Path("none")), spec, result, []))

    if "as_it_is" in more:
        run([["schedule=own", f"lr={more['as_it_is']}", "seed=0"]])
    start = more.get("as_it_is", 3e-3)
    starts = [SearchStart([f"schedule={name}"], start, seeds or range(100), floor) for name in schedules]
    rounds = rounds_of(lambda: sweep, starts, more.get("slots", 1), note=lambda line: None)
    try:
        while True:
            run(next(rounds))
    except StopIteration as end:
        return replace(sweep, launches=[replace(launch, size=end.value)])


def bowl(best=0.02, noise=0.003, seed_effect=0.0, worse=None, steepness=0.15, random=None):
    """A loss of 2 at the `best` peak, whose logarithm is a parabola. Higher peaks are noisier."""
    random = random or np.random.default_rng(0)
    effects = random.normal(0, seed_effect, 100)

    def score(schedule, peak, seed):
        decades = math.log10(peak / (best[schedule] if isinstance(best, dict) else best))
        chance = random.normal(0, noise * (1 + 10 * max(decades, 0) ** 2)) + effects[seed]
        return 2 * math.exp(steepness * decades**2 + (worse or {}).get(schedule, 0) + chance)

    return score


def values(sweep, key):
    return [job.spec.value(key) for job in sweep.jobs]


@pytest.mark.parametrize(("means", "freedom"), [(2, 1), (4, 3), (32, 20), (640, 1000)])
def test_the_critical_range_is_scipys(means, freedom):
    expected = stats.studentized_range.ppf(0.95, means, freedom)
    assert critical_range(0.95, means, freedom) == pytest.approx(expected, rel=1e-4)


def test_every_peak_is_a_round_number_and_finds_its_index():
    assert [peak_at(index) for index in range(-18, -11)] == [1e-3, 1.5e-3, 2e-3, 3e-3, 5e-3, 7e-3, 1e-2]
    assert [index_of(peak_at(index)) for index in range(-60, 24)] == list(range(-60, 24))


@pytest.mark.parametrize("best", [2e-6, 4e-5, 1e-3, 3e-3, 0.011, 0.25, 3.0])
def test_it_finds_a_peak_on_either_side_of_its_start(best):
    sweep = search(bowl(best))
    verdict = judge(sweep)
    assert 1 / 1.6 < verdict.best.peak / best < 1.6
    assert min(values(sweep, "lr")) < verdict.best.peak < max(values(sweep, "lr"))
    assert len(sweep.jobs) == 12 and verdict.warnings == {}


def test_an_accuracy_is_maximised():
    loss = bowl(0.05, steepness=0.5)
    verdict = judge(search(lambda *job: 1 - loss(*job) / 100, metric="val_accuracy"))
    assert 0.03 <= verdict.best.peak <= 0.07


@pytest.mark.parametrize("too_high", ["diverged", "chance"])
def test_it_leaves_a_start_at_which_nothing_is_learnt(too_high):
    loss = bowl(3e-5)

    def score(schedule, peak, seed):
        if peak < 2e-4:
            return loss(schedule, peak, seed)
        # By luck, the middle of the first three is the best of them.
        return "diverged" if too_high == "diverged" else UNTRAINED * (1 if peak == 3e-3 else 1.01)

    assert 1.5e-5 <= judge(search(score)).best.peak <= 7e-5


def test_a_peak_that_diverges_with_a_later_seed_is_not_picked():
    loss = bowl(0.05)
    verdict = judge(search(lambda s, peak, seed: "diverged" if peak > 0.02 and seed else loss(s, peak, seed)))
    assert verdict.best.peak <= 0.02


def test_a_setting_whose_jobs_all_fail_gets_no_more():
    loss = bowl()
    sweep = search(lambda name, *job: "failed" if name == "wsd" else loss(name, *job), ("cosine", "wsd"))
    assert Counter(values(sweep, "schedule")) == {"cosine": 12, "wsd": 3}
    assert "incomplete" in judge(sweep).warnings
    assert judge(sweep).more_trials.startswith("No job of schedule=wsd ran to its end.")


@pytest.mark.parametrize(
    ("floor", "best", "picks"), [(1e-3, 0.02, 0.02), (0.02, 0.1, 0.1), (1e-4, 1e-6, 1.5e-4)]
)
def test_only_peaks_above_the_floor_are_tried(floor, best, picks):
    sweep = search(bowl(best), floor=floor)
    assert min(values(sweep, "lr")) > floor and 1 / 1.6 < judge(sweep).best.peak / picks < 1.6
    assert len(set(zip(values(sweep, "lr"), values(sweep, "seed"), strict=True))) == len(sweep.jobs)


def test_a_gap_is_neither_a_tie_nor_a_win_while_the_noise_is_unknown():
    sweep = search(bowl(3e-3, worse={"wsd": 1.0}), ("cosine", "wsd"), trials=3)
    verdict = judge(sweep)
    assert verdict.tied == [] and "single-seed" in verdict.warnings
    assert headline(sweep, verdict).endswith(" Behind, perhaps by chance: schedule=wsd.")


def test_a_schedule_that_is_clearly_behind_gets_fewer_jobs_and_is_named():
    sweep = search(bowl(worse={"constant": 0.2}), ("constant", "cosine"))
    jobs, verdict = Counter(values(sweep, "schedule")), judge(sweep)
    assert jobs["constant"] < jobs["cosine"] == 12
    assert {setting.values["schedule"] for setting in (verdict.best, *verdict.tied)} == {"cosine"}
    assert headline(sweep, verdict).endswith("Behind by more than the noise: schedule=constant.")
    assert [row[-2] for row in families_table(verdict)] == ["jobs", "12", str(jobs["constant"])]
    assert verdict.next_sweep is None


def test_listed_seeds_are_the_only_ones_and_no_job_runs_twice():
    sweep = search(bowl(noise=0.05), seeds=[7, 3], trials=30)
    assert values(sweep, "seed")[0] == 7 and set(values(sweep, "seed")) == {7, 3}
    assert len(set(zip(values(sweep, "lr"), values(sweep, "seed"), strict=True))) == len(sweep.jobs) < 30


def test_a_bad_seed_does_not_count_against_the_peaks_that_ran_it():
    loss = bowl(0.015)
    verdict = judge(search(lambda s, peak, seed: loss(s, peak, seed) * (3 if seed else 1)))
    assert verdict.best.peak == 0.015 and len(verdict.best.scores) > 1


def test_a_lucky_peak_next_to_a_far_worse_one_is_not_picked():
    """A search on digits, where 16 further seeds gave 0.063 at 0.015 and at 0.03, and 0.091 at 0.15."""
    losses = {0.0007: [0.217], 0.003: [0.078], 0.015: [0.075], 0.03: [0.078], 0.3: [1.029]}
    losses |= {0.07: [0.072, 0.085, 0.129], 0.15: [0.058, 0.123, 0.06, 0.109]}
    verdict = judge(search(lambda _, peak, seed: [*losses.get(peak, []), *[0.07] * 9][seed]))
    assert 0.01 <= verdict.best.peak <= 0.03


@pytest.mark.slow
@pytest.mark.parametrize(("schedules", "noise"), [("ab", 0.1), ("abcd", 0.02), ("ab", 0.001)])
def test_equal_schedules_are_told_apart_in_at_most_one_search_in_ten(schedules, noise):
    random, parted = np.random.default_rng(1), 0
    for _ in range(150):
        # Each has another best peak, which the tried ones miss by another amount.
        best = {name: 10 ** random.uniform(-2.7, -1.3) for name in schedules}
        sweep = search(bowl(best, noise, seed_effect=noise, random=random), schedules)
        verdict = judge(sweep)
        parted += len({each.family for each in (verdict.best, *verdict.tied)}) < len(schedules)
    assert parted <= 15


@pytest.mark.slow
def test_a_lucky_job_at_a_noisy_peak_seldom_parts_equal_schedules_in_a_short_search():
    parted = 0
    for repeat in range(150):
        loss = bowl(noise=0.1, steepness=0.05, random=np.random.default_rng(repeat))
        verdict = judge(search(loss, ("cosine", "wsd"), trials=8))
        is_tie = len({each.family for each in (verdict.best, *verdict.tied)}) == 2
        parted += not is_tie and "single-seed" not in verdict.warnings
    assert parted <= 7


def test_good_peaks_are_many_on_a_flat_loss_and_one_on_a_steep_loss():
    flats = [bowl(0.015, 0.01, steepness=0.02, random=np.random.default_rng(seed)) for seed in range(40)]
    lowest, highest = np.array([judge(search(flat)).good_peaks["schedule=cosine"] for flat in flats]).T
    assert np.mean((lowest <= 0.015) & (highest >= 0.015)) > 0.5 and np.median(highest / lowest) > 3
    steep = judge(search(bowl(0.015, 0.01, steepness=3.0)))
    assert steep.good_peaks == {"schedule=cosine": (0.015, 0.015)} and steep.tied == []


@pytest.mark.slow
def test_the_trials_that_it_advises_settle_most_ties():
    def score(schedule, peak, seed):
        # The same job has the same loss in both searches.
        random = np.random.default_rng([index_of(peak) + 99, seed, len(schedule), repeat])
        return bowl(0.015, 0.01, worse={"wsd": 0.02}, steepness=0.3, random=random)(schedule, peak, seed)

    settled = []
    for repeat in range(30):  # noqa: B007
        first = judge(search(score, ("cosine", "wsd")))
        if first.next_sweep:
            command, _, trials = first.next_sweep.rpartition(" trials=")
            assert (
                command == "python -m lrexp.run resume=out/sweep" and f"trials={trials}" in first.more_trials
            )
            longer = judge(search(score, ("cosine", "wsd"), int(trials)))
            settled.append({each.values["schedule"] for each in (longer.best, *longer.tied)} == {"cosine"})
    assert len(settled) >= 10 and sum(settled) > len(settled) / 2


def test_too_few_trials_get_warnings_and_a_command_with_enough_seeds():
    verdict = judge(search(bowl(0.5), ("cosine", "wsd"), trials=3, seeds=[1]))
    assert list(verdict.warnings) == ["grid-edge", "single-seed"]
    assert verdict.next_sweep == "python -m lrexp.run resume=out/sweep trials=6 seed=1,0,2"


@pytest.mark.parametrize("as_it_is", [{}, {"as_it_is": 2.5e-3}])
@pytest.mark.parametrize("schedules", [["own"], ["cosine", "wsd"], ["own", "cosine", "wsd"]])
def test_it_fills_four_slots(schedules, as_it_is):
    found = []
    for repeat in (0, 1, 2, 0):
        rounds, random = [], np.random.default_rng(repeat)
        loss = bowl(10 ** random.uniform(-3.5, -1.5), 0.02, worse={"wsd": 0.3}, random=random)
        sweep = search(loss, schedules, slots=4, rounds=rounds, **as_it_is)
        assert sum(math.ceil(size / 4) for size in rounds) <= 1.25 * len(sweep.jobs) / 4
        found.append([tuple(job.spec.overrides) for job in sweep.jobs])
        assert len(set(found[-1])) == len(sweep.jobs) <= 12 * len(schedules) + len(as_it_is)
    assert found[0] == found[-1] != found[1]


@pytest.mark.parametrize("slots", [4, 256])
@pytest.mark.parametrize("best", [4e-5, 1e-3, 0.011, 0.25])
def test_three_full_rounds_find_the_peak(best, slots):
    rounds = []
    verdict = judge(search(bowl(best), slots=slots, rounds=rounds))
    assert rounds == [4, 4, 4] and 1 / 1.8 < verdict.best.peak / best < 1.8


@pytest.mark.parametrize("slots", [1, 4])
@pytest.mark.parametrize("schedules", [["own", "wsd"], ["wsd"]])
@pytest.mark.parametrize(("gain", "beaten"), [(0.0, False), (0.2, True)])
def test_the_program_as_it_is_gets_seeds_and_is_the_setting_to_beat(gain, beaten, schedules, slots):
    sweep = search(bowl(2.5e-3, 0.01, worse={"own": gain}), schedules, as_it_is=2.5e-3, slots=slots)
    verdict = judge(sweep)
    assert verdict.current.values == {"schedule": "own", "lr": 2.5e-3} and len(verdict.current.scores) > 1
    assert verdict.beats_current is beaten
    assert not any(job.spec.overrides[:2] == ["schedule=own", "lr=0.003"] for job in sweep.jobs[:6])


def test_equal_runs_are_one_seed_and_are_not_repeated():
    sweep = search(bowl(0.01, noise=0), ["own"], as_it_is=2.5e-3)
    verdict = judge(sweep)
    assert max(values(sweep, "seed")) == 1 and len(verdict.best.scores) == 1 and verdict.best.peak == 0.01
    assert verdict.beats_current is None and "runs were equal" in verdict.warnings["single-seed"]


def test_the_same_jobs_have_the_same_verdict_as_a_grid():
    for repeat in range(10):
        sweep = search(bowl(noise=0.05, random=np.random.default_rng(repeat)), ("cosine", "wsd"))
        grid = replace(sweep, jobs=sweep.jobs[::-1], launches=[LaunchSpec("id", [], [], [])])
        assert headline(grid, judge(grid)) == headline(sweep, judge(sweep))
        assert [each.values for each in judge(grid).tied] == [each.values for each in judge(sweep).tied]
