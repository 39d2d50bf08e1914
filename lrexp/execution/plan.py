"""Decides of every job whether it is reused, stacked, branched from another or run alone, and why.

`make_plan` is a pure function of `Facts`. Some facts show only once a job has been built, so `run.py` plans
again as it learns them.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lrexp.execution.updates import Updates
from lrexp.store.records import BOOKKEEPING

# A config's values, by their dotted keys
Settings = Mapping[str, Any]

LENGTHS = ("steps", "tokens", "epochs")
# The keys in which jobs may differ and still be alike, for each purpose. A group's name stands for its keys.
TO_REUSE = frozenset(BOOKKEEPING) - {"baselines"}
# Not lr: half a run at one peak and half at another would be ranked as if it had had the second throughout.
TO_RESUME = TO_REUSE | {*LENGTHS, "baselines", "dry_run", "schedule.on_resize", "schedule.check_pace"}
# The device and the workers can change the random numbers.
TO_BRANCH = (TO_REUSE | {*LENGTHS, "baselines", "schedule"}) - {"device", "workers"}
TO_STACK = TO_BRANCH | {
    "workers", "lr", "seed", "optimizer.betas", "optimizer.momentum", "optimizer.dampening",
    "optimizer.weight_decay",
}  # fmt: skip

# A job that branches within a stack makes the stack anew. That pays only after this share of its run.
LEAST_SHARE_IN_STACK = 0.2
# A stack of a large model is at most 1.2 times as fast. Saving this share of the updates beats that.
MORE_THAN_STACK = 0.2

SHARED_IN_STACK = "task, optimizer settings, batch size and steps done"


def alike(settings: Settings, may_differ: Collection[str]) -> str:
    """A key that is equal for jobs whose settings differ only in these keys."""
    kept = (key for key in settings if key not in may_differ and key.partition(".")[0] not in may_differ)
    return json.dumps([(key, settings[key]) for key in sorted(kept)], default=str)


@dataclass(frozen=True)
class Facts:
    """What the planner knows of a job."""

    number: int
    settings: Settings
    # The folder of a resumed sweep's job whose results are this job's too
    finished: Path | None = None
    has_checkpoint: bool = False
    # Why the job cannot be in any stack, and why it cannot share steps. Each follows the word "because".
    not_stackable: str | None = None
    not_shareable: str | None = None

    # The rest is known once the job's task has been built.
    updates: Updates | None = None
    # Equal for jobs whose models and data fit into one stack
    signature: Hashable = None
    # The step and the place in the data that it starts from
    progress: Hashable = None
    updates_left: int = 0
    # A stack draws random numbers once for all its jobs, so these must have one seed.
    draws_random: bool = False
    # A tiny model gains nothing from threads, and a large one little from a stack.
    size: Literal["tiny", "medium", "large"] = "medium"
    on_cpu: bool = True
    # How many stacks of its task may run side by side
    cores: int = 1


@dataclass(frozen=True)
class Decision:
    """How one job gets its results."""

    way: Literal["reused", "stacked", "branched", "alone"]
    # It follows the word "because". For a job that is branched or alone, it says why that is not stacked.
    reason: str
    # The earlier job that trains its first steps, and their number. A stacked job may have one too.
    source: int | None = None
    shared_steps: int = 0


@dataclass(frozen=True)
class Plan:
    """The decision for each job, and the order of the work. Jobs are named by their numbers."""

    decisions: dict[int, Decision] = field(default_factory=dict)
    # Each round has the stacks that run side by side.
    rounds: list[list[list[int]]] = field(default_factory=list)
    # The jobs that are branched or alone. Those of one family run in turn, and may have steps in common.
    families: list[list[int]] = field(default_factory=list)

    def jobs(self, *ways: str) -> list[int]:
        return sorted(number for number, decision in self.decisions.items() if decision.way in ways)

    def steps_from(self, number: int) -> dict[int, int]:
        """How many of this job's first steps each earlier job trains, by that job's number.

        It follows the chain of sources. If job 2 branches from job 1 at step 80, and job 1 from job 0 at step
        30, then `steps_from(2)` is `{1: 80, 0: 30}`.
        """
        found: dict[int, int] = {}
        decision = self.decisions[number]
        while decision.source is not None:
            found[decision.source] = min([decision.shared_steps, *found.values()])
            decision = self.decisions[decision.source]
        return found


def make_plan(jobs: Sequence[Facts]) -> Plan:
    """The plan for these jobs. It reads no file and builds nothing."""
    plan = Plan()
    for job in jobs:
        if job.finished is not None:
            plan.decisions[job.number] = Decision("reused", f"{job.finished} has the same job, finished")
    waiting = [job for job in jobs if job.finished is None]
    single = {job.number: job.not_stackable for job in waiting if job.not_stackable}
    for family in families([job for job in waiting if job.number not in single and job.size == "large"]):
        saved = sum(steps for _, steps in _sources(family).values())
        if saved > MORE_THAN_STACK * sum(job.updates.end for job in family if job.updates):
            single |= {job.number: "sharing steps saves more" for job in family}

    groups = []
    for whole in _grouped((job for job in waiting if job.number not in single), _stack_key):
        for group in _grouped(whole, lambda job: job.progress):
            # Stacks that ran side by side stop at different steps, and may have one job left each.
            if len(whole if group[0].cores > 1 else group) > 1:
                groups.append(group)
            else:
                single[group[0].number] = _no_partner(group[0])
    for stacks in _in_rounds(groups):
        plan.rounds.append([[job.number for job in stack] for stack in stacks])
        for stack in stacks:
            plan.decisions.update(_in_stack(stack))

    for family in families(sorted((job for job in waiting if job.number in single), key=_number)):
        plan.families.append(list(map(_number, family)))
        sources = _sources(family)
        for number in plan.families[-1]:
            source, steps = sources.get(number, (None, 0))
            plan.decisions[number] = Decision("branched" if steps else "alone", single[number], source, steps)
    return plan


def families(jobs: Iterable[Facts]) -> list[list[Facts]]:
    """The jobs, in groups that differ only in their schedule, their length and their bookkeeping."""

    def key(job: Facts) -> Hashable:
        may_share = job.settings.get("share_steps") and not (job.has_checkpoint or job.not_shareable)
        return alike(job.settings, TO_BRANCH) if may_share else job.number

    return _grouped(jobs, key)


def stacking_order(jobs: Sequence[Facts]) -> list[int]:
    """The jobs' numbers, in the order in which to fill stacks when not all fit into memory at once.

    Jobs with the same second beta are adjacent. Among them, so are those with the same seed if the task draws
    random numbers, and then those with the same length.
    """

    def second_beta(job: Facts) -> str:
        betas = job.settings.get("optimizer.betas")
        return repr(betas[1:2] if isinstance(betas, list | tuple) else None)

    def seed(job: Facts) -> str:
        return repr(job.settings.get("seed") if job.draws_random else None)

    def length(job: Facts) -> str:
        return repr([job.settings.get(key) for key in LENGTHS])

    groups = [list(jobs)]
    for key in (second_beta, seed, length):
        groups = [part for group in groups for part in _grouped(group, key)]
    return [job.number for group in groups for job in group]


def _sources(family: Sequence[Facts]) -> dict[int, tuple[int, int]]:
    """Maps a job's number to `(source, steps)`, if it starts with the same updates as an earlier job.

    The source is the earlier job that shares the most updates with it, and `steps` is how many.
    """
    traced = [(job.number, job.updates) for job in family if job.updates is not None]
    found = {}
    for index, (number, updates) in enumerate(traced[1:], start=1):
        common = {other: updates.common_steps(theirs) for other, theirs in traced[:index]}
        source = max(common, key=common.__getitem__)
        if common[source]:
            found[number] = source, common[source]
    return found


def _stack_key(job: Facts) -> Hashable:
    return alike(job.settings, TO_STACK - {"seed"} if job.draws_random else TO_STACK), job.signature


def _no_partner(job: Facts) -> str:
    if job.draws_random:
        return f"the task draws random numbers, and no job beside it has the same seed, {SHARED_IN_STACK}"
    return f"no job beside it has the same {SHARED_IN_STACK}"


def _in_stack(stack: Sequence[Facts]) -> dict[int, Decision]:
    sources = {number: each for family in families(stack) for number, each in _sources(family).items()}
    decisions = {}
    for job in stack:
        source, steps = sources.get(job.number, (None, 0))
        # On a GPU, a tiny model's row of the stack costs next to nothing.
        pays = steps >= LEAST_SHARE_IN_STACK * job.updates_left and (job.on_cpu or job.size != "tiny")
        reason = f"other jobs have the same {SHARED_IN_STACK}"
        decisions[job.number] = Decision("stacked", reason, *((source, steps) if pays else (None, 0)))
    return decisions


def _in_rounds(groups: Sequence[list[Facts]]) -> list[list[list[Facts]]]:
    """Splits groups of jobs into stacks for the cores. The stacks of one round run side by side."""
    jobs = [job for group in groups for job in group]
    cores, stacks = min((job.cores for job in jobs), default=1), []
    for group in groups:
        stacks += _split_evenly(group, max(min(cores * len(group) // len(jobs), len(group) // 2), 1))
    # Threads make better use of cores that would mostly stand idle, unless the model is too small for them.
    if 2 * len(stacks) <= cores and not all(job.size == "tiny" for job in jobs):
        return [[group] for group in groups]
    return [stacks[at : at + cores] for at in range(0, len(stacks), cores)]


def _split_evenly(jobs: Sequence[Facts], count: int) -> list[list[Facts]]:
    """So many stacks, with about equal numbers of updates."""
    stacks: list[list[Facts]] = [[] for _ in range(count)]
    loads = [0] * count
    for job in sorted(jobs, key=lambda job: job.updates_left, reverse=True):
        least = loads.index(min(loads))
        stacks[least].append(job)
        loads[least] += max(job.updates_left, 1)
    return stacks


def _grouped(jobs: Iterable[Facts], key: Callable[[Facts], Hashable]) -> list[list[Facts]]:
    groups: dict[Hashable, list[Facts]] = defaultdict(list)
    for job in jobs:
        groups[key(job)].append(job)
    return list(groups.values())


def _number(job: Facts) -> int:
    return job.number
