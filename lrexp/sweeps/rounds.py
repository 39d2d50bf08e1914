"""The search of `lr=auto`, in rounds: each round's results decide the jobs of the next."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, groupby
from pathlib import Path

from lrexp.store.commands import key_of, printable
from lrexp.store.sweep_folder import LaunchSpec, is_sweep
from lrexp.sweeps.ranking import Ranking
from lrexp.sweeps.search import PeakSearch, Trial, Wishes
from lrexp.sweeps.settings import Setting, current_setting, settings_of
from lrexp.sweeps.sweep import JobRecord, Sweep, name_jobs, read_sweeps

# To fill slots, a family gets up to so many jobs in a round, or as many as it has had. With all its trials
# in one round, it would be a grid.
ROUND_SIZE = 4


@dataclass(frozen=True)
class SearchStart:
    """Where the search of one family begins.

    Args:
        overrides: Those of its jobs, but for the peak and the seed.
        lr, seeds, floor, exact: The arguments of `PeakSearch`.
    """

    overrides: Sequence[str]
    lr: float
    seeds: Sequence[int]
    floor: float = 0.0
    exact: bool = False


@dataclass
class _Progress:
    """How far the search of one family is."""

    overrides: Sequence[str]
    # Those of its overrides that are swept
    swept: Sequence[str]
    search: PeakSearch
    # The jobs that it has had, and those of the coming round
    used: int = 0
    trials: list[Trial] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{printable(' '.join(self.swept))}: " if self.swept else ""

    def family_in(self, ranking: Ranking) -> str:
        """The name that the ranking has for it."""
        jobs = ((each.family, job) for each in ranking.settings for job in each.jobs if not job.spec.current)
        return next(family for family, job in jobs if _has_overrides(job, self.swept))


def search_rounds(
    path: Path,
    starts: Sequence[SearchStart],
    slots: int = 1,
    note: Callable[[str], object] = print,
    peak_key: str = "lr",
    seed_key: str | None = "seed",
) -> Iterator[list[list[str]]]:
    """Yields the overrides of each round's jobs, for the search of the sweep in `path`.

    Run a round's jobs, numbered on from those before, and then take the next round. The rounds end early if a
    job has not ended. Only a search that is complete writes its size to `sweep.json`.

    Args:
        path: The sweep's folder. Jobs that are there already are those of a program as it is.
        starts: One for each family.
        slots: The jobs that run at once. A resumed search keeps its own, to ask for the same jobs.
        note: Prints a line of progress.
        peak_key, seed_key: The keys of the two overrides that the search adds.
    """
    spec = LaunchSpec.read(path)
    if spec.earlier and is_sweep(Path(spec.earlier)):
        slots = LaunchSpec.read(Path(spec.earlier)).slots
    replace(spec, slots=slots, peak_key=peak_key).write(path)
    size = yield from rounds_of(lambda: read_sweeps([path]), starts, slots, note, peak_key, seed_key)
    if size is not None:
        replace(LaunchSpec.read(path), size=size).write(path)


def rounds_of(
    read: Callable[[], Sweep],
    starts: Sequence[SearchStart],
    slots: int = 1,
    note: Callable[[str], object] = print,
    peak_key: str = "lr",
    seed_key: str | None = "seed",
) -> Generator[list[list[str]], None, int | None]:
    """`search_rounds` without files: `read` gives the sweep so far. Returns its size, or None if cut off."""
    sweep = read()
    (spec,) = sweep.launches
    assert spec.trials is not None
    families = [
        _Progress(
            each.overrides,
            [override for override in each.overrides if key_of(override) in spec.swept],
            PeakSearch(each.lr, each.seeds, each.floor, each.exact),
        )
        for each in starts
    ]
    as_it_is = next((job for job in sweep.jobs if job.spec.current), None)
    wishes = [each.search.first_trials(_is_start_of(each, as_it_is, peak_key)) for each in families]

    def overrides(family: _Progress, trial: Trial) -> list[str]:
        seed = [f"{seed_key}={trial.seed}"] if seed_key else []
        if as_it_is and trial.stage == "current":
            return [*(each for each in as_it_is.spec.overrides if key_of(each) != seed_key), *seed]
        return [*family.overrides, f"{peak_key}={trial.peak}", *seed]

    for number in count(1):
        _plan_round(families, wishes, spec.trials, slots)
        jobs = [overrides(family, trial) for family in families for trial in family.trials]
        if not jobs:
            break
        size = len(sweep.jobs) + len(jobs)
        note(f"Round {number}: {name_jobs(range(len(sweep.jobs), size))}")
        for family in filter(lambda each: each.trials, families):
            note(f"  {family.label}{_in_words(family.trials, peak_key)}")
        yield jobs
        sweep = read()
        if len(sweep.jobs) < size or any(job.result.status in ("stopped", "dry_run") for job in sweep.jobs):
            return None
        ranking = Ranking(settings_of(sweep), sweep.metric)
        # Values that are typed differently, such as 0 and 0.0, are one family.
        by_name: dict[str, _Progress] = {}
        for family in families:
            by_name.setdefault(family.family_in(ranking), family)
        families = list(by_name.values())
        wishes = [family.search.next_trials(name, ranking) for name, family in by_name.items()]
        _add_seed_of_current(by_name, wishes, ranking, spec.trials)
        for name, family in by_name.items():
            if family.trials:
                note(f"  {family.label}{_best_so_far(ranking.families[name][0], ranking, peak_key)}")
    return len(sweep.jobs)


def _plan_round(families: Sequence[_Progress], wishes: Sequence[Wishes], trials: int, slots: int) -> None:
    """Gives each family the jobs that it needs, and then spare ones in turn, until no slot is idle."""
    spares = []
    for place, (family, (needed, spare)) in enumerate(zip(families, wishes, strict=True)):
        unique: dict[tuple[float, int, bool], Trial] = {}
        for trial in (*needed, *spare):
            unique.setdefault((trial.peak, trial.seed, trial.stage == "current"), trial)
        most = min(max(ROUND_SIZE, family.used, len(needed)), trials - family.used)
        wanted = list(unique.values())[:most]
        family.trials = wanted[: len(needed)]
        # Families that need nothing come last, and those that have had the fewest jobs first.
        spares += [
            ((not needed, family.used + index, place), trial)
            for index, trial in enumerate(wanted)
            if index >= len(needed)
        ]
    idle = -sum(len(family.trials) for family in families) % slots
    for (*_, place), trial in sorted(spares)[:idle]:
        families[place].trials.append(trial)
    for family in families:
        family.used += len(family.trials)


def _add_seed_of_current(
    families: dict[str, _Progress], wishes: Sequence[Wishes], ranking: Ranking, trials: int
) -> None:
    """Repeats the program as it is with the seeds that the best gets, until the two can be told apart."""
    current, best = current_setting(ranking.settings), ranking.settings[0]
    if current is None or current.mean is None or (len(current.scores) > 1 and ranking.is_behind(current)):
        return
    asked = [
        (name, family, wish)
        for (name, family), wish in zip(families.items(), wishes, strict=True)
        if family.used < trials
    ]
    if not asked:
        return
    name, family, (needed, spare) = min(asked, key=lambda each: (each[0] != current.family, each[1].used))
    for trial in family.search.further_seeds([current], ranking):
        if name == current.family:  # which may want the same job, as one of its own
            is_needed = trial in needed
            needed[:], spare[:] = ([x for x in each if x.peak != trial.peak] for each in (needed, spare))
        else:
            is_needed = False
        others = (x for wish in wishes for x in wish.needed if x.stage == "seeds")
        is_due = is_needed or len(current.jobs) < len(best.jobs) or any(x.seed == trial.seed for x in others)
        (needed if is_due else spare).insert(0, trial._replace(stage="current"))


def _has_overrides(job: JobRecord, overrides: Sequence[str]) -> bool:
    last = {key_of(each): each.partition("=")[2] for each in job.spec.overrides}
    return all(last.get(key_of(each)) == each.partition("=")[2] for each in overrides)


def _is_start_of(family: _Progress, job: JobRecord | None, peak_key: str) -> bool:
    """True if the job of the program as it is has the family's settings and its first peak."""
    if job is None or job.spec.value(peak_key) != family.search.start:
        return False
    typed = job.spec.typed
    return _has_overrides(job, [each for each in family.overrides if key_of(each) in typed])


def _in_words(trials: Sequence[Trial], key: str) -> str:
    """A family's jobs in one round, as in "lr=0.01,0.05, to narrow the peak"."""
    parts = []
    for stage, group in groupby(trials, lambda trial: trial.stage):
        if stage == "current":
            parts += [f"the program as it is, with seed {each.seed}" for each in group]
        elif stage == "seeds":
            parts.append(", ".join(f"{key}={each.peak:g} with seed {each.seed}" for each in group))
        else:
            parts.append(f"{key}={','.join(f'{each.peak:g}' for each in group)}, to {stage} the peak")
    return "; ".join(parts)


def _best_so_far(best: Setting, ranking: Ranking, key: str) -> str:
    metric = ranking.metric
    if best.mean is None:
        return f"no job has a {metric.name} so far"
    behind = ", clearly behind" if ranking.is_behind(best) else ""
    return f"best so far {key}={best.peak:g}, with {metric.name} {metric.show(best.mean)}{behind}"
