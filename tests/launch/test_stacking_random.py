"""Jobs that draw random numbers get the same ones in a stack as under Hydra's basic launcher."""

from pathlib import Path

import pytest
import torch
from pytest import approx
from torch.utils._pytree import tree_map_only

from lrexp.execution.stacked.linear import LinearPass

pytestmark = pytest.mark.usefixtures("no_plots")

BASIC = "hydra/launcher=basic"


@pytest.fixture
def noisy(own, cores):
    cores(1)
    flag = own(
        (Path(__file__).parents[1] / "fixtures/noisy.py").read_text(), task_mine="_target_: mine.build"
    )
    return lambda *words: ("-m", flag, "task=mine", "batch_size=8", "baselines=[]", *words)


def saved_generators(job):
    state = torch.load(job.path / "checkpoint.pt")["random"]
    return tree_map_only(torch.Tensor, torch.Tensor.tolist, state)


def assert_same(ours, theirs):
    assert ours.column("loss") == approx(theirs.column("loss"), abs=1e-5)
    assert saved_generators(ours) == saved_generators(theirs)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    "words",
    [
        "+task.layer=linear accumulate=2",
        "+task.layer=encoder eval_every=3",
        *(
            pytest.param(words, marks=pytest.mark.slow)
            for words in (
                "+task.layer=idle",
                "+task.layer=module",
                "+task.layer=transposed",
                "+task.layer=noise eval_every=3",
                "+task.layer=attention",
                "+task.layer=linear +task.augment=true accumulate=2",
            )
        ),
    ],
)
def test_each_job_gets_the_numbers_that_it_draws_alone(words, run, noisy):
    words = noisy(*words.split(), "steps=7,14", "seed=0,1", "lr=0.03", "optimizer=sgd")
    stacked, basic = run(*words), run(*words, BASIC)
    assert stacked.err.startswith("Stacked: jobs 0, 2, on cpu.\nStacked: jobs 1, 3, on cpu.\n")
    assert "Not stacked" not in stacked.err
    for job in range(4):
        assert_same(stacked.job(job), basic.job(job))
        assert stacked.job(job).json()["val_loss"] == approx(basic.job(job).json()["val_loss"], abs=1e-5)


def test_a_linear_classifier_with_dropout_takes_the_fast_path(run, noisy, monkeypatch):
    call, calls = LinearPass.__call__, []
    monkeypatch.setattr(LinearPass, "__call__", lambda *given: (calls.append(None), call(*given))[1])
    run(*noisy("+task.layer=linear", "steps=5", "lr=0.01,0.03"))
    assert len(calls) == 1 + 5  # the check of the first gradient, and the updates


@pytest.mark.slow
def test_seeds_side_by_side_resume_stacked_and_alone(run, noisy, two_cores):
    words = noisy("+task.layer=linear", "steps=20", "lr=0.01,0.03", "seed=0,1")
    stopped, basic = run(*words, "stop_after=8"), run(*words, BASIC)
    resumed = run(f"resume={stopped.path}")
    assert resumed.err == "Stacked: jobs 0-3, on cpu, as 2 stacks side by side.\n"
    for job in range(4):
        assert_same(resumed.job(job), basic.job(job))
    assert_same(run(f"resume={stopped.path}/3"), basic.job(3))


def test_jobs_whose_generators_differ_are_not_stacked(run, noisy):
    words = noisy("+task.layer=linear", "steps=8", "lr=0.01,0.03", "stop_after=4")
    stopped = run(*words)
    path = stopped.path / "1/checkpoint.pt"
    saved = torch.load(path)
    saved["random"]["cpu"] = torch.Generator().manual_seed(5).get_state()
    torch.save(saved, path)
    resumed = run(f"resume={stopped.path}")
    assert "Not stacked: jobs 0-1" in resumed.err and "its jobs would not draw the same ones" in resumed.err
    assert_same(resumed.job(1), run(f"resume={stopped.path}/1"))


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("+task.layer=other_mask device=cpu", "a stack would not draw the same ones"),
        ("+task.layer=by_weights device=cpu", "stacking failed with RuntimeError (Vmap"),
        pytest.param("+task.layer=linear device=cuda", "only a stack on the CPU", marks=pytest.mark.gpu),
    ],
)
def test_other_draws_run_one_by_one(words, reason, run, noisy):
    words = noisy(*words.split(), "steps=6", "lr=0.01,0.03")
    ours, basic = run(*words), run(*words, BASIC)
    assert "Not stacked: jobs 0-1" in ours.err and reason in ours.err
    assert_same(ours.job(1), basic.job(1))


@pytest.mark.slow
def test_a_scheduler_that_draws_runs_one_by_one(run, noisy):
    words = noisy("+task.layer=linear", "steps=6", "lr=0.01,0.03", "schedule=custom")
    words += ("+schedule.scheduler={_target_:mine.jittered}",)
    ours, basic = run(*words), run(*words, BASIC)
    assert "Not stacked: jobs 0-1, because a scheduler draws random numbers." in ours.err
    assert_same(ours.job(1), basic.job(1))
