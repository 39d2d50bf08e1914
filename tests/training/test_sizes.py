import pytest
from hypothesis import given
from hypothesis import strategies as st

from lrexp.execution.plan import Facts, make_plan
from lrexp.execution.stacked.sizes import even_share


def in_rounds(groups, cores, tiny, updates):
    jobs = [(index, job) for index, group in enumerate(groups) for job in group]
    known = {"cores": cores, "size": "tiny" if tiny else "medium"}
    plan = make_plan(
        [Facts(n, {"task": task}, updates_left=updates(job), **known) for n, (task, job) in enumerate(jobs)]
    )
    return [[[jobs[number][1] for number in stack] for stack in stacks] for stacks in plan.rounds]


def groups_of(sizes):
    return [[(group, job) for job in range(size)] for group, size in enumerate(sizes)]


@pytest.mark.parametrize(
    ("sizes", "cores", "tiny", "heights"),
    [
        ([64], 2, True, [[32, 32]]),
        ([7], 2, False, [[4, 3]]),
        ([3], 2, True, [[3]]),
        ([8], 16, True, [[2, 2, 2, 2]]),
        ([8], 16, False, [[8]]),
        ([4, 4], 1, True, [[4], [4]]),
        # As when the stacks of a stopped sweep stand at different steps
        ([4, 4, 4, 4], 4, False, [[4, 4, 4, 4]]),
        ([12, 4], 4, False, [[4, 4, 4, 4]]),
        ([], 4, True, []),
    ],
)
def test_the_cores_get_even_shares(sizes, cores, tiny, heights):
    assert [list(map(len, wave)) for wave in in_rounds(groups_of(sizes), cores, tiny, lambda _: 9)] == heights


@given(st.lists(st.integers(2, 70), max_size=9), st.integers(1, 40), st.booleans())
def test_every_job_is_in_one_stack_with_others_of_its_group(sizes, cores, tiny):
    groups = groups_of(sizes)
    waves = in_rounds(groups, cores, tiny, lambda _: 9)
    stacks = [stack for wave in waves for stack in wave]
    assert sorted(job for stack in stacks for job in stack) == [job for group in groups for job in group]
    assert all(len(stack) > 1 and len({group for group, _ in stack}) == 1 for stack in stacks)
    assert all(0 < len(wave) <= cores for wave in waves)


@pytest.mark.parametrize(
    ("waiting", "most", "count"), [(64, 100, 64), (64, 40, 32), (640, 40, 40), (81, 40, 27), (3, 2, 3)]
)
def test_waves_are_even_and_leave_no_job_alone(waiting, most, count):
    assert even_share(waiting, most) == count


def test_the_cores_get_equal_numbers_of_updates():
    assert in_rounds([[100, 100, 200, 200, 600]], 2, True, int) == [[[600], [200, 200, 100, 100]]]
