"""What a sweep of a program does before its other jobs: it runs the program as it is.

The later jobs' overrides depend on that result, so Hydra composes and launches them in several batches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lrexp.errors import SettingError
from lrexp.execution import terminal
from lrexp.execution.plan import TO_REUSE, alike
from lrexp.execution.program_job import ProgramJob
from lrexp.launch.composing import Composer
from lrexp.launch.launch import Launch
from lrexp.programs.placeholders import placeholders
from lrexp.programs.running import OUTPUT
from lrexp.store.commands import command_line, key_of, printable, resume_override, shown_path
from lrexp.store.program_record import ProgramRecord
from lrexp.store.run_folder import RunFolder
from lrexp.store.sweep_folder import LaunchSpec, jobs_of

Overrides = Sequence[str]
# Of a program's many numbers, so many are listed where the metric is not among them.
MOST_NAMES = 40


@dataclass
class ProgramSweep:
    """Runs the first jobs, from which the others take their length and their rates."""

    launch: Launch
    composer: Composer
    path: Path
    # Runs a job for each list of overrides
    run: Callable[[Sequence[Overrides]], object]
    # The jobs that have run, in their order
    folders: list[RunFolder] = field(default_factory=list)

    def jobs(self, grid: Sequence[Overrides]) -> list[ProgramJob]:
        """The grid's jobs, checked. Beside other schedules, `own` goes without the keys that are theirs."""
        options = [
            next((x for x in reversed(each) if key_of(x) == "schedule"), "schedule=own") for each in grid
        ]
        if set(options) != {"schedule=own"}:
            pairs = zip(grid, options, strict=True)
            grid = [self._for_own(each) if option == "schedule=own" else each for each, option in pairs]
        return [self._job(each) for each in dict.fromkeys(map(tuple, grid))]

    def run_grid(self, grid: Sequence[Overrides]) -> None:
        jobs = self.jobs(grid)
        if not self.run_as_it_is(jobs):
            return
        if jobs[0].sets_own_rate:
            first = self._with_lr(jobs[0])
            if not self._run_first([first]):
                return
        else:
            first = self.folders[0].spec().overrides
        seeds = list(dict.fromkeys(job.spec.value("seed") for job in jobs))
        repeats = [[*_without(first, "seed"), f"seed={seed}"] for seed in seeds[1:]]
        if repeats and "seed" not in placeholders(jobs[0].command):
            self._run([repeats[0]])
            if self.folders[-1].result().metrics == self.folders[0].result().metrics:
                terminal.note(
                    "Two runs of the program are equal, so each setting runs once. For seeds, pass it {seed}."
                )
                jobs, repeats = [job for job in jobs if job.spec.value("seed") == seeds[0]], []
        done = {alike(folder.spec().leaves(), TO_REUSE) for folder in self.folders}
        asked = (self._job(each) for each in (*repeats, *map(self._with_lr, jobs)))
        waiting = {key: job for job in asked if (key := alike(job.spec.leaves(), TO_REUSE)) not in done}
        replace(LaunchSpec.read(self.path), size=len(self.folders) + len(waiting)).write(self.path)
        self.run([job.spec.overrides for job in waiting.values()])

    def run_round(self, jobs: Sequence[Overrides], slots: int) -> None:
        """Runs a round of a search. With `{lr}`, each slot gets one job before the metric is checked."""
        if self.folders:
            self.run(jobs)
        elif self._learn_from(jobs[0], self._run(jobs[:slots])[0]):
            self.run(jobs[slots:])

    def run_as_it_is(self, jobs: Sequence[ProgramJob]) -> bool:
        """Runs the program as it is for each variant among the jobs. False if the sweep cannot go on."""
        if jobs[0].sets_own_rate:
            return True
        variants: dict[str, ProgramJob] = {}
        for job in jobs:
            variants.setdefault(job.variant, job)
        first, *others = map(self._as_it_is, variants.values())
        terminal.note("First, the program runs as it is: the setting to beat.")
        return self._run_first([first]) and self._run_first(others)

    def peak(self, job: ProgramJob) -> float:
        """The job's `lr`, which is by default the program's own peak."""
        assert self.launch.program is not None
        reference = self.launch.program.references.get(job.variant)
        return job.config.lr or (reference and reference.peak) or job.config.run_config().lr

    def _job(self, overrides: Overrides) -> ProgramJob:
        job = self.composer.job(overrides, 0)
        assert isinstance(job, ProgramJob)
        return job

    def _for_own(self, overrides: Overrides) -> list[str]:
        length = () if "steps" in placeholders(self.launch.spec.program) else ("steps",)
        return [each for each in _without(overrides, *length) if not key_of(each).startswith("schedule.")]

    def _with_lr(self, job: ProgramJob) -> list[str]:
        return [*job.spec.overrides, *([] if job.config.lr else [f"lr={self.peak(job)}"])]

    def _as_it_is(self, job: ProgramJob) -> list[str]:
        """The overrides of the program as it is. With a resumed sweep's peak, it finds its job there."""
        overrides = [*_without(self._for_own(job.spec.overrides), "schedule", "lr"), "schedule=own"]
        old = (spec for spec in self.launch.origins.resumed if spec.current and spec.value("lr"))
        same = (spec for spec in old if all(spec.value(name) == job.spec.value(name) for name in job.values))
        return overrides + [f"lr={spec.value('lr')}" for spec in same][:1]

    def _run(self, jobs: Sequence[Overrides]) -> list[RunFolder]:
        self.run(jobs)
        before, self.folders = self.folders, [folder for folder, _ in jobs_of(self.path, self.launch.spec.id)]
        return self.folders[len(before) :]

    def _run_first(self, jobs: Sequence[Overrides]) -> bool:
        """Runs these jobs, and keeps what they show for the later ones. False if one has shown too little."""
        return all(map(self._learn_from, jobs, self._run(jobs)))

    def _learn_from(self, overrides: Overrides, folder: RunFolder) -> bool:
        assert self.launch.program is not None
        job, result = self._job(overrides), folder.result()
        if result.status not in ("done", "diverged"):
            terminal.note(f"The sweep ends here, because job {folder.spec().job} has {result.status}.")
            return False
        record = ProgramRecord.read(folder)
        if record.reference is None:
            raise ChildProcessError(job.no_reference(folder))
        metric = job.config.run_config().metric
        if result.status == "done" and result.metrics.get(metric) is None and metric not in record.names:
            raise self._no_metric(metric, record.names, folder)
        self.launch.program.references[job.variant] = record.reference
        return True

    def _no_metric(self, metric: str, names: Sequence[str], folder: RunFolder) -> SettingError:
        where = (
            f"neither in the program's output ({shown_path(folder.path / OUTPUT)}) nor in a log under {{dir}}"
        )
        if not names:
            return SettingError(
                {"metric": metric}, f"is {where}. Have it print a line such as: {metric}=0.25"
            )
        listed = printable(", ".join(names[:MOST_NAMES])) + (", ..." if len(names) > MOST_NAMES else "")
        again = command_line(
            resume_override(shown_path(self.path)), "metric=NAME", program=self.launch.spec.program
        )
        return SettingError({"metric": metric}, f"is {where}. These have: {listed}. Name one:\n  {again}")


def _without(overrides: Overrides, *keys: str) -> list[str]:
    return [each for each in overrides if key_of(each) not in keys]
