"""Says what sharing steps saved a sweep, and what prevented more."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter

from lrexp.curves.durations import RunLength, is_share
from lrexp.errors import InputError
from lrexp.execution import terminal
from lrexp.execution.job import Job, job_numbers
from lrexp.execution.plan import LENGTHS, TO_BRANCH, alike
from lrexp.execution.updates import LEAST_SHARED


def note_savings(jobs: Sequence[Job]) -> None:
    """Prints how many of the updates of these ended jobs were taken over, and what prevented more."""
    results = [(job, job.folder.result()) for job in jobs]
    if saved := sum(result.shared_steps for _, result in results):
        total = sum(result.steps for _, result in results)
        takers = job_numbers([job for job, result in results if result.shared_steps])
        terminal.note(
            f"Shared: {takers} took over {saved:,} steps from other jobs, "
            f"which saved {saved / total:.0%} of the {total:,} updates."
        )
    for reason in dict.fromkeys(job.not_shared for job in jobs if job.not_shared):
        numbers = job_numbers([job for job in jobs if job.not_shared == reason])
        terminal.note(f"Not shared: the steps of {numbers}, because {reason}.")


def note_warmup(jobs: Sequence[Job]) -> None:
    """Says so if a warm-up that is a share of the run has kept jobs of different lengths from sharing."""
    if len({repr(list(map(job.spec.value, LENGTHS))) for job in jobs}) < 2:
        return
    # The jobs whose warm-ups differ in nothing but their steps, each with those
    groups: dict[str, list[tuple[int, Job]]] = defaultdict(list)
    for job in jobs:
        if (steps := _warmup_as_share(job)) is not None:
            warmup = [job.spec.value(f"schedule.{key}") for key in ("warmup", "start_factor")]
            groups[alike(job.spec.leaves() | {"warm-up": warmup}, TO_BRANCH)].append((steps, job))
    if apart := [
        each for group in groups.values() if len({steps for steps, _ in group}) > 1 for each in group
    ]:
        steps, job = min(apart, key=itemgetter(0))
        message = (
            f"schedule.warmup={job.spec.value('schedule.warmup')} is a share of the run, so jobs of "
            "different lengths have no steps in common. With a warm-up in steps, as in "
            f"schedule.warmup={steps}, they can share those before their decay."
        )
        terminal.note_once(job.spec.launch, [message])


def _warmup_as_share(job: Job) -> int | None:
    """The steps of the warm-up, if it is a share, and with the steps at the peak long enough to be shared."""
    warmup = job.spec.value("schedule.warmup")
    if warmup is None or not job.spec.value("share_steps") or job.spec.value("dry_run"):
        return None
    with suppress(InputError):  # which running the job has reported
        if is_share("warmup", warmup) and (total := job.folder.spec().total_steps):
            steps = RunLength(total).steps("warmup", warmup)
            if steps >= LEAST_SHARED or len(set(job.folder.table().trace.rates[0, steps:LEAST_SHARED])) == 1:
                return steps
    return None
