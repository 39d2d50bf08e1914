import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from lrexp.report.sweep_results import write_sweep_results
from lrexp.report.sweep_wording import headline
from lrexp.store.records import JobSpec, Result
from lrexp.store.run_folder import RunFolder
from lrexp.store.sweep_folder import LaunchSpec
from lrexp.sweeps.metric import Metric
from lrexp.sweeps.sweep import JobRecord, Sweep
from lrexp.sweeps.verdict import judge


def sweep_of(scores, metric="val_loss"):
    """From each setting, as (schedule, lr), to its seeds' scores. None stands for a seed that diverged.

    A word stands for a seed with that status. A dict has the scores by their seeds.
    """
    jobs = []
    for (schedule, lr), seeds in scores.items():
        for seed, score in seeds.items() if isinstance(seeds, dict) else enumerate(seeds):
            config = {"lr": lr, "seed": seed}
            spec = JobSpec([], [], {"schedule": schedule}, config, "id", len(jobs))
            spec = replace(spec, total_steps=100, range_test=schedule == "rangetest")
            unfinished = score is None or isinstance(score, str)
            result = (
                Result(score or "diverged") if unfinished else Result("done", 100, {metric: float(score)})
            )
            jobs.append(JobRecord(str(len(jobs)), RunFolder(Path("none")), spec, result, []))
    sweep_spec = LaunchSpec("id", [], ["lr=1,2", "seed=0,1"], [])
    return Sweep(jobs, ["schedule", "lr", "seed"], Metric.of(metric, "auto"), [sweep_spec])


def peaks(settings):
    return [setting.values["lr"] for setting in settings]


@pytest.mark.parametrize("settings", [2, 4, 32])
def test_equal_settings_are_parted_in_at_most_one_sweep_in_ten(settings):
    random, parted = np.random.default_rng(settings), 0
    for _ in range(400):
        scores = np.exp(random.normal(0, 0.1, (settings, 3)) + random.normal(0, 0.2, 3))
        verdict = judge(sweep_of({("cosine", float(n + 1)): seeds for n, seeds in enumerate(scores)}))
        parted += len(verdict.tied) < settings - 1
    assert 0 < parted <= 40


def test_two_settings_are_judged_as_by_a_paired_t_test():
    random, answers = np.random.default_rng(0), set()
    for _ in range(200):
        a, b = random.normal(0, 0.1, (2, 4)) + [[0], [0.2]]  # noqa: RUF005
        tied = bool(judge(sweep_of({("a", 1.0): np.exp(a), ("b", 1.0): np.exp(b)})).tied)
        assert tied == (stats.ttest_rel(a, b).pvalue >= 0.05)
        answers.add(tied)
    assert answers == {True, False}


def test_settings_with_other_seeds_are_judged_as_by_tukeys_test():
    random, answers = np.random.default_rng(0), set()
    for _ in range(30):
        a, b = random.normal(0, 0.1, 3), random.normal(0.2, 0.1, 5)
        scores = {("a", 1.0): np.exp(a), ("b", 1.0): dict(enumerate(np.exp(b), start=10))}
        tied = bool(judge(sweep_of(scores)).tied)
        assert tied == (stats.tukey_hsd(a, b).pvalue[0, 1] >= 0.05)
        answers.add(tied)
    assert answers == {True, False}


def test_noisy_bad_settings_do_not_hide_a_clear_gap():
    good = {("cosine", 0.01): [0.050, 0.061, 0.055], ("cosine", 0.003): [0.101, 0.119, 0.112]}
    verdict = judge(sweep_of(good | {("cosine", 0.3): [0.3, 2.3, 0.9], ("cosine", 1.0): [40, 2.3, 900]}))
    assert (verdict.best.values, verdict.tied, verdict.warnings) == (
        {"schedule": "cosine", "lr": 0.01},
        [],
        {},
    )


@pytest.mark.parametrize("metric", ["val_loss", "val_accuracy"])
def test_on_the_digits_a_poor_accuracy_is_not_tied_with_a_good_one(metric, run, no_plots):
    sweep = run("-m", "lr=1e-4,1e-2", "seed=0,1,2", f"metric={metric}", "baselines=[]")
    accuracies = [float(row["val_accuracy"]) for row in sweep.rows("summary.csv")]
    assert max(accuracies[:3]) < 0.8 < 0.95 < min(accuracies[3:])
    verdict = sweep.json("verdict.json")
    assert (verdict["metric"], verdict["best"], verdict["tied"]) == (metric, {"lr": 0.01}, [])


def test_one_seed_ties_only_gaps_under_a_thousandth():
    verdict = judge(sweep_of({("wsd", 1.0): [2.0019], ("wsd", 2.0): [2.0], ("wsd", 3.0): [2.0021]}))
    assert (peaks([verdict.best]), peaks(verdict.tied), list(verdict.warnings)) == ([2], [1], ["single-seed"])


def test_a_gap_under_a_thousandth_is_a_tie_however_steady():
    verdict = judge(sweep_of({("wsd", 1.0): [1, 2, 3], ("cosine", 1.0): [1.0005, 2.001, 3.0015]}))
    assert len(verdict.tied) == 1


def test_a_diverged_seed_or_a_range_test_is_never_best_or_tied():
    scores = {("wsd", 1.0): [0.1, None], ("wsd", 0.1): [1, 1.1], ("wsd", 0.01): [1.1, 1.02]}
    verdict = judge(sweep_of(scores | {("rangetest", 1.0): [0.01, 0.01]}))
    assert (peaks([verdict.best]), peaks(verdict.tied), verdict.warnings) == ([0.1], [0.01], {})


@pytest.mark.parametrize(
    ("best", "edge", "beyond"), [(0.01, "lowest", "0.001,0.003"), (1.0, "highest", "3,10")]
)
def test_a_win_at_the_edge_names_the_next_sweep(best, edge, beyond):
    verdict = judge(sweep_of({("wsd", lr): [1 + abs(math.log(lr / best))] for lr in (0.01, 0.1, 1.0)}))
    assert f"is the {edge} that was tried" in verdict.warnings["grid-edge"]
    assert verdict.next_sweep == f"python -m lrexp.run -m seed=0,1 lr={beyond}"


def test_each_schedule_is_compared_at_its_own_best_peak():
    scores = {("wsd", 1.0): [3], ("wsd", 2.0): [1], ("cosine", 1.0): [2], ("cosine", 2.0): [4]}
    best_per_family = judge(sweep_of(scores)).best_per_family
    assert [each.label for each in best_per_family] == ["schedule=wsd lr=2", "schedule=cosine lr=1"]


def test_a_sweep_in_which_all_diverged_has_no_best():
    sweep = sweep_of({("wsd", 1.0): [None]})
    assert headline(sweep, judge(sweep)).startswith("Nothing can be ranked")


@pytest.mark.parametrize(
    ("lost", "reason"),
    [(math.nan, "without a score"), (math.inf, "without a score"), ("failed",) * 2, ("stopped",) * 2],
)
def test_a_setting_with_a_seed_that_has_no_score_is_never_best_or_tied(lost, reason, tmp_path):
    scores = {("wsd", 3.0): [0.1, lost, lost], ("wsd", 2.0): [1, 1.1, 1.2], ("wsd", 1.0): [1, 1.1, lost]}
    write_sweep_results(sweep_of(scores), tmp_path)
    verdict = json.loads((tmp_path / "verdict.json").read_text())
    assert (verdict["best"]["lr"], verdict["tied"], verdict["seeds"]) == (2, [], 3)
    assert [(each["setting"]["lr"], each["reason"]) for each in verdict["unranked"]] == [
        (3, f"2 {reason}"),
        (1, f"1 {reason}"),
    ]
    (warning,) = verdict["warnings"]
    assert warning["id"] == "incomplete"
    assert f"schedule=wsd lr=3 (2 {reason})" in warning["message"]
    assert warning["message"] in (tmp_path / "report.html").read_text()


def test_a_verdict_without_a_best_says_why():
    assert list(judge(sweep_of({("wsd", 1.0): [0.1, "failed"]})).warnings) == ["incomplete"]


def test_a_stopped_seed_that_a_joined_sweep_finished_counts():
    stopped, finished = sweep_of({("wsd", 1.0): [1, "stopped"]}), sweep_of({("wsd", 1.0): [1, 3]})
    verdict = judge(replace(stopped, jobs=[*stopped.jobs, *finished.jobs]))
    assert (verdict.best.mean, verdict.warnings) == (2, {})


def test_settings_with_other_seeds_are_flagged():
    scores = {("wsd", 1.0): [1], ("cosine", 1.0): {1: 2, 2: 3}}
    assert list(judge(sweep_of(scores)).warnings) == ["unequal-seeds"]


def test_a_rival_at_the_edge_of_its_peaks_is_flagged():
    scores = {("wsd", 1.0): [3, 3.1], ("wsd", 2.0): [1, 1], ("wsd", 3.0): [3, 3]}
    verdict = judge(sweep_of(scores | {("cosine", lr): [5 - lr] * 2 for lr in (1.0, 2.0, 3.0)}))
    assert list(verdict.warnings) == ["rival-edge"]
    assert "schedule=cosine lr=3 (its highest peak)" in verdict.warnings["rival-edge"]


def test_different_tasks_are_flagged(run, mine, no_plots):
    verdict = run("-m", *mine(), "task=mine,digits", "steps=30", "lr=0.03").json("verdict.json")
    assert [each["id"] for each in verdict["warnings"]] == ["single-seed", "different-tasks"]
    assert verdict["best"] is None


def test_a_decay_that_was_meant_for_wsd_is_flagged(run, no_plots):
    sweep = run("-m", "schedule=cosine,wsd", "schedule.decay=10%", "steps=100", "baselines=[]")
    assert sweep.job(0).column("lr").count(0) == 85
    warning = "schedule.decay=10% leaves the rate at 0 for the last 85% of the run. For cosine and linear"
    assert f"warning in job 0: {warning}" in sweep.err
    assert "For wsd, it is" in sweep.err
    assert sweep.json("verdict.json")["warnings"][-1]["message"].startswith(f"In job 0: {warning}")


@pytest.mark.parametrize(("key", "flagged"), [("rows=40,48", True), ("width=4,8", False)])
def test_a_key_that_changes_the_validation_data_is_flagged(key, flagged, run, own, no_plots):
    code = "import lrexp, torch\ndef build(rows=48, width=8):\n"
    code += "    data = torch.utils.data.TensorDataset(torch.randn(rows, 4), torch.arange(rows) % 2)\n"
    code += "    return lrexp.Task(torch.nn.Linear(4, width), data, data, torch.nn.CrossEntropyLoss())"
    words = (own(code, task_mine="_target_: mine.build"), "task=mine", "batch_size=8", "baselines=[]")
    verdict = run("-m", *words, "steps=4", "seed=0,1", f"+task.{key}").json("verdict.json")
    assert [each["id"] for each in verdict["warnings"]] == ["no-learning", *["different-tasks"] * flagged]


def test_equal_numbers_are_one_setting():
    sweep = sweep_of({(0, 1.0): [1.0, 1.2], (0.1, 1.0): [2, 2.1]})
    verdict = judge(replace(sweep, jobs=sweep.jobs + sweep_of({(0.0, 1): [1.0, 1.2]}).jobs))
    assert [(each.label, len(each.scores)) for each in verdict.settings] == [
        ("schedule=0 lr=1", 2),
        ("schedule=0.1 lr=1", 2),
    ]


def test_seeds_that_change_nothing_show_no_noise():
    sweep = sweep_of({("wsd", 1.0): [1, 1, 1], ("cosine", 1.0): [1.01, 1.01, 1.01]})
    assert headline(sweep, judge(sweep)) == "Best: schedule=wsd lr=1, with val_loss 1."
    assert list(judge(sweep).warnings) == ["single-seed"]


def test_an_accuracy_that_agrees_by_chance_is_still_two_seeds():
    verdict = judge(sweep_of({("wsd", 1.0): [0.9, 0.9], ("cosine", 1.0): [0.7, 0.8]}, "val_accuracy"))
    assert len(verdict.best.scores) == 2


def test_a_sweep_in_which_nothing_learnt_has_no_winner(run):
    sweep = run("-m", "lr=1e-9,1e-8", "seed=0,1", "steps=4", "baselines=[]")
    assert (sweep.json("verdict.json")["best"], sweep.json("verdict.json")["tied"]) == (None, [])
    for text in (sweep.out, sweep.page):
        assert "No winner: nothing was learnt." in text and "Best" not in text and "winner's" not in text


def test_jobs_that_changed_in_mid_run_are_not_ranked_against_others():
    sweep = sweep_of({("wsd", 1.0): [1], ("wsd", 2.0): [2]})
    sweep.jobs[0] = replace(sweep.jobs[0], spec=replace(sweep.jobs[0].spec, changed_at={"steps": 50}))
    assert judge(sweep).best is None and "changed-mid-run" in judge(sweep).warnings


def test_the_headline_names_each_tied_schedule_once():
    random = np.random.default_rng(0)
    sweep = sweep_of({(name, lr): 1 + random.random(3) for name in ("a", "b") for lr in (1.0, 2.0, 3.0)})
    verdict = judge(sweep)
    assert len(verdict.tied) == 5
    assert headline(sweep, verdict).endswith(f" Tied with it: {verdict.best_per_family[1].label}.")


@pytest.mark.parametrize(
    ("metric", "scores", "has_winner"),
    [
        ("val_loss", {1e-4: 0.6951, 1e-3: 0.6937, 1e-2: 0.6944, 1e-1: 0.91}, False),
        ("val_accuracy", {1e-4: 0.101, 1e-3: 0.104, 1e-2: 0.098}, False),
        ("val_loss", {1e-3: 2.3, 3e-3: 2.3}, False),
        ("val_loss", {1e-4: 0.69, 1e-3: 0.6, 1e-2: 0.601, 1e-1: 0.602}, True),
        ("val_loss", {1e-5: 2.31, 3e-5: 2.3, 1e-4: 2.305}, True),
        ("val_accuracy", {1e-3: 1.0, 1e-2: 1.0, 1e-1: 1.0}, True),
    ],
)
def test_last_scores_alone_have_no_winner_if_the_peak_does_not_matter(metric, scores, has_winner):
    sweep = sweep_of({("own", lr): [score] for lr, score in scores.items()}, metric)
    jobs = [replace(job, spec=replace(job.spec, total_steps=None)) for job in sweep.jobs]
    verdict = judge(replace(sweep, jobs=jobs))
    assert (verdict.best is not None, "no-learning" not in verdict.warnings) == (has_winner, has_winner)
