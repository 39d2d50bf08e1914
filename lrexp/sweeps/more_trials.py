"""What a longer search could settle, and the command for it."""

from itertools import count, islice

from lrexp.store.commands import key_of, resume_override, shown_path
from lrexp.sweeps.caveats import first_few
from lrexp.sweeps.ranking import Ranking
from lrexp.sweeps.search import CONTENDERS
from lrexp.sweeps.settings import Setting
from lrexp.sweeps.sweep import Sweep

# The multiples of a search's seeds that are considered
MORE_SEEDS = (2, 4, 8)


def more_trials(sweep: Sweep, ranking: Ranking, at_edge: bool) -> tuple[str, str | None]:
    """A sentence of advice, and the command that follows it, if there is one.

    `at_edge` says that some family's best peak is the lowest or highest that was tried.
    """
    trials = max(launch.trials or 0 for launch in sweep.launches)
    best, *others = (family[0] for family in ranking.families.values())
    seeds = len(best.scores)
    if all(launch.is_unfinished_search for launch in sweep.launches):
        return "Resume the search before you add trials.", None
    if not at_edge and any(setting.has_equal_runs for setting in ranking.settings):
        return "More trials would only repeat equal runs.", None
    if at_edge or ranking.noise is None:
        aim = "find the best peaks" if at_edge else "measure the noise between seeds"
        return f"trials={2 * trials} could {aim}.", _command(sweep, 2 * trials, seeds + 2)
    rivals = [each for each in others if not ranking.is_behind(each)]
    failed = [each for each in others if not any(x.was_tried for x in ranking.families[each.family])]
    if failed and not rivals:
        return f"No job of {_names(failed)} ran to its end. Mend that before you add trials.", None
    if not rivals:
        return "More trials would only sharpen the range of good peaks.", None
    for more in (factor * seeds for factor in MORE_SEEDS):
        longer = trials + CONTENDERS * (more - seeds)
        if settled := [each for each in rivals if ranking.is_behind(each, more)]:
            return (
                f"If the gap is as large as it looks, trials={longer} could tell the best from "
                f"{_names(settled)}."
            ), _command(sweep, longer, more)
    return (
        f"The gap to {_names(rivals)} is so small that even trials={longer} is unlikely to settle it.",
        None,
    )


def _names(settings: list[Setting]) -> str:
    return first_few([setting.family for setting in settings])


def _command(sweep: Sweep, trials: int, seeds: int) -> str | None:
    """The command that resumes the search. It adds to a list of fewer than `seeds` seeds."""
    if len(sweep.paths) != 1:
        return None
    if (launch := sweep.launches[0]).is_app:
        new = {"hydra.sweep.dir": shown_path(sweep.paths[0]), "hydra.sweeper.trials": trials}
        kept = [each for each in launch.overrides if key_of(each) not in new]
        return launch.command("-m", *kept, *(f"{key}={value}" for key, value in new.items()))
    words, listed = [resume_override(shown_path(sweep.paths[0])), f"trials={trials}"], launch.seeds
    if listed and len(listed) < seeds:
        more = islice((seed for seed in count() if seed not in listed), seeds - len(listed))
        words.append(f"seed={','.join(map(str, [*listed, *more]))}")
    return launch.command(*words)
