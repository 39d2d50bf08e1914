"""The planner, without a task or any training."""

from pathlib import Path

import numpy as np
import pytest

from lrexp.execution.plan import (
    TO_BRANCH,
    TO_RESUME,
    TO_REUSE,
    TO_STACK,
    Decision,
    Facts,
    alike,
    make_plan,
    stacking_order,
)
from lrexp.execution.updates import Updates
from lrexp.training.pauses import Pauses

SETTINGS = {"task.width": 8, "batch_size": 8, "lr": 0.1, "seed": 0, "steps": 100, "share_steps": True}


def job(number, keys=None, decay_from=None, steps=100, **facts):
    """Its rate is 1 until `decay_from`, and then one of its own."""
    if decay_from is not None:
        table = np.ones((steps, 1, 3))
        table[decay_from:] = 1 / (number + 2)
        facts["updates"] = Updates(table, Pauses(steps, None, None, None))
    return Facts(number, SETTINGS | (keys or {}), updates_left=steps, **facts)


def ways(plan):
    return [plan.decisions[number].way for number in sorted(plan.decisions)]


@pytest.mark.parametrize(
    ("key", "purposes"),
    [
        ("eval_every", [TO_REUSE, TO_RESUME, TO_BRANCH, TO_STACK]),
        ("device", [TO_REUSE, TO_RESUME]),
        ("steps", [TO_RESUME, TO_BRANCH, TO_STACK]),
        ("schedule.decay", [TO_BRANCH, TO_STACK]),
        ("lr", [TO_STACK]),
        ("optimizer.weight_decay", [TO_STACK]),
        ("optimizer.eps", []),
        ("task.width", []),
    ],
)
def test_what_jobs_may_differ_in(key, purposes):
    first, second = (SETTINGS | {key: value} for value in (1, 2))
    every = (TO_REUSE, TO_RESUME, TO_BRANCH, TO_STACK)
    assert [each for each in every if alike(first, each) == alike(second, each)] == purposes


def test_every_job_gets_a_way_and_a_reason():
    plan = make_plan(
        [
            job(0, finished=Path("old/3")),
            job(1, {"lr": 0.2}),
            job(2, {"seed": 1}),
            job(3, {"batch_size": 4}),
            job(4, decay_from=80, not_stackable="it is a test"),
            job(5, decay_from=90, not_stackable="it is a test"),
        ]
    )
    assert ways(plan) == ["reused", "stacked", "stacked", "alone", "alone", "branched"]
    assert (plan.rounds, plan.families) == ([[[1, 2]]], [[3], [4, 5]])
    assert str(Path("old/3")) in plan.decisions[0].reason
    assert plan.decisions[3].reason.startswith("no job beside it has the same task")
    assert plan.decisions[5] == Decision("branched", "it is a test", source=4, shared_steps=80)


@pytest.mark.parametrize("not_stackable", [None, "it is a test"])
def test_a_stack_and_single_jobs_branch_alike(not_stackable):
    plan = make_plan([job(n, None, at, not_stackable=not_stackable) for n, at in enumerate((30, 90, 80, 4))])
    branches = [(each.source, each.shared_steps) for _, each in sorted(plan.decisions.items())]
    assert branches == [(None, 0), (0, 30), (1, 80), (None, 0)]
    assert plan.steps_from(2) == {1: 80, 0: 30}


@pytest.mark.parametrize(
    "second",
    [
        {"keys": {"seed": 1}},
        {"keys": {"share_steps": False}},
        {"has_checkpoint": True},
        {"not_shareable": "it is a test"},
    ],
)
def test_what_keeps_jobs_from_branching(second):
    jobs = [job(0, decay_from=80, not_stackable="no"), job(1, decay_from=80, not_stackable="no", **second)]
    assert ways(make_plan(jobs)) == ["alone", "alone"]


def test_jobs_that_draw_random_numbers_are_stacked_by_seed():
    plan = make_plan([job(n, {"seed": seed}, draws_random=True) for n, seed in enumerate((0, 1, 0, 1, 2))])
    assert plan.rounds == [[[0, 2]], [[1, 3]]]
    assert plan.decisions[4].reason.startswith("the task draws random numbers")


@pytest.mark.parametrize(("decay_from", "expected"), [(80, ["alone", "branched"]), (30, ["stacked"] * 2)])
def test_large_models_leave_the_stack_where_sharing_saves_more(decay_from, expected):
    assert ways(make_plan([job(n, None, decay_from, size="large") for n in range(2)])) == expected


@pytest.mark.parametrize(("draws_random", "order"), [(False, [0, 2, 4, 3, 1]), (True, [0, 4, 3, 2, 1])])
def test_stacks_are_filled_by_second_beta_then_seed_then_length(draws_random, order):
    keys = [
        {},
        {"optimizer.betas": [0.9, 0.95]},
        {"seed": 1},
        {"steps": 50},
        {"optimizer.betas": [0.8, 0.99]},
    ]
    first = {"optimizer.betas": [0.9, 0.99]}
    jobs = [job(number, first | each, draws_random=draws_random) for number, each in enumerate(keys)]
    assert stacking_order(jobs) == order
