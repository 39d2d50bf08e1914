"""Decides which setting won a sweep, which are tied with it, and what to warn of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from lrexp import formats
from lrexp.files import write_json
from lrexp.store.commands import key_of
from lrexp.store.sweep_folder import VERDICT
from lrexp.sweeps.caveats import first_few, ranking_caveats, unfair_comparisons
from lrexp.sweeps.metric import Metric
from lrexp.sweeps.more_trials import more_trials
from lrexp.sweeps.no_learning import no_learning_in_sweep
from lrexp.sweeps.ranking import Ranking
from lrexp.sweeps.settings import Setting, current_setting, settings_of
from lrexp.sweeps.sweep import Sweep


@dataclass(frozen=True)
class Verdict:
    """The outcome of a sweep. All but its advice follows from the jobs, however they were chosen."""

    ranking: Ranking
    # None if no setting can be ranked, if nothing was learnt, or if the scores cannot be compared
    best: Setting | None
    # The message of each warning, by its id.
    warnings: dict[str, str] = field(default_factory=dict)
    # A command that tries further peaks, if the best one is at the edge of the grid, or that extends a search
    next_sweep: str | None = None
    # After a search: what more trials could settle
    more_trials: str | None = None

    @property
    def metric(self) -> Metric:
        return self.ranking.metric

    @property
    def settings(self) -> list[Setting]:
        """All the settings, the best first."""
        return self.ranking.settings

    @property
    def has_scores(self) -> bool:
        """True if some setting is ranked."""
        return any(setting.mean is not None for setting in self.settings)

    @cached_property
    def tied(self) -> list[Setting]:
        """The other settings that cannot be told from the best."""
        return list(filter(self.ranking.is_tied, self.settings[1:])) if self.best else []

    @cached_property
    def best_per_family(self) -> list[Setting]:
        """The best setting of each family, which compares the families each at its own best `lr`."""
        return [family[0] for family in self.ranking.families.values()]

    @cached_property
    def good_peaks(self) -> dict[str, tuple[float, float]]:
        """The lowest and the highest good peak of each family that has several peaks."""
        families = [name for name, each in self.ranking.families.items() if len(each) > 1 and self.best]
        runs = {family: self.ranking.good_peaks(family) for family in families}
        return {family: (run[0].peak or 0, run[-1].peak or 0) for family, run in runs.items() if run}

    @cached_property
    def current(self) -> Setting | None:
        """The setting of the program as it is, if that ran."""
        return current_setting(self.settings)

    @property
    def beats_current(self) -> bool | None:
        """Whether the best is ahead of `current` by more than the noise. None if that is not known."""
        if self.best is None or self.current is None or not self.current.was_tried:
            return None
        if self.current is self.best or self.current in self.tied:
            return False
        return True if self.ranking.noise is not None or self.current.mean is None else None

    def edge(self, setting: Setting) -> str | None:
        """The end of its family's grid at which the setting's peak lies: "lowest", "highest" or None."""
        return _edge(setting, self.ranking)

    def write(self, path: Path) -> None:
        """Writes `verdict.json` into the folder `path`."""
        fields: dict[str, object] = {
            "metric": self.metric.name,
            "best": self.best and self.best.values,
            "tied": [setting.values for setting in self.tied],
            "seeds": len(self.best.scores) if self.best else 0,
            "unranked": [
                {"setting": setting.values, "reason": setting.why_unranked}
                for setting in self.settings
                if setting.mean is None
            ],
            "warnings": [{"id": name, "message": message} for name, message in self.warnings.items()],
            "good_peaks": [
                {"setting": best.values, "lowest": peaks[0], "highest": peaks[1]}
                for best in self.best_per_family
                if (peaks := self.good_peaks.get(best.family))
            ],
        }
        if self.current:
            fields |= {"current": self.current.values, "beats_current": self.beats_current}
        if self.more_trials:
            fields["more_trials"] = self.more_trials
        write_json(path / VERDICT, formats.VERDICT, fields)


def judge(sweep: Sweep) -> Verdict:
    """Ranks the sweep's settings, and finds the winner and the warnings."""
    ranking = Ranking(settings_of(sweep), sweep.metric)
    caveats = ranking_caveats(sweep, ranking)
    ranked = [setting for setting in ranking.settings if setting.mean is not None]
    if not ranked:
        return Verdict(ranking, None, caveats)
    best = ranked[0]
    unlearnt = no_learning_in_sweep(ranking)
    if ranking.noise is None and (len(ranked) > 1 or len(best.scores) < 2):
        caveats = {"single-seed": _single_seed_warning(sweep, ranked)} | caveats
    if (unfair := unfair_comparisons(sweep, ranked)) or unlearnt:
        return Verdict(ranking, None, ({"no-learning": unlearnt} if unlearnt else {}) | caveats | unfair)

    warnings, advice, command = {}, None, None
    edge, rivals = _edge(best, ranking), _rival_edge_warning(ranking)
    if edge:
        peaks = ",".join(f"{peak:.3g}" for peak in _peaks_beyond(best, edge))
        warnings["grid-edge"] = (
            f"The best peak, {best.peak:g}, is the {edge} that was tried, so a better one may lie beyond it. "
            f"Sweep {sweep.peak_key}={peaks} next. {rivals}"
        ).strip()
        command = None if best.jobs[0].logged else _next_sweep_command(sweep, best, peaks)
    elif rivals:
        warnings["rival-edge"] = rivals
    if sweep.is_search:
        advice, command = more_trials(sweep, ranking, at_edge=bool(edge or rivals))
    return Verdict(ranking, best, warnings | caveats, command, advice)


def _single_seed_warning(sweep: Sweep, ranked: Sequence[Setting]) -> str:
    is_command = sweep.program and not any(launch.is_app for launch in sweep.launches)
    if any(setting.has_equal_runs for setting in ranked):
        advice = "Put {seed} into the command" if is_command else "Let the seed change the run"
        return f"Repeated runs were equal, so they count as one seed, and the noise is unknown. {advice}."
    advice = "Repeat the runs with other seeds" if sweep.has_logs else "Add seed=0,1,2"
    if is_command and not any("{seed}" in word for word in sweep.program):
        advice += ", and put {seed} into the command"
    if any(len(setting.scores) > 1 for setting in ranked):
        return "Too few settings have a second seed to tell a difference from noise."
    return f"One seed cannot tell a difference from noise. {advice}."


def _rival_edge_warning(ranking: Ranking) -> str:
    """A warning that names the other families whose best peak is at the edge of their grid, or ""."""
    _, *rivals = (family[0] for family in ranking.families.values())
    found = [f"{each.label} (its {edge} peak)" for each in rivals if (edge := _edge(each, ranking))]
    return f"These may do better at a peak that was not tried: {first_few(found)}." if found else ""


def _edge(setting: Setting, ranking: Ranking) -> str | None:
    tried = (each for each in ranking.families[setting.family] if each.was_tried)
    peaks = {each.peak for each in tried if each.peak is not None}
    if len(peaks) < 2 or setting.mean is None:
        return None
    return "lowest" if setting.peak == min(peaks) else "highest" if setting.peak == max(peaks) else None


def _peaks_beyond(best: Setting, edge: str) -> list[float]:
    """Two peaks to try next, beyond that edge of the grid."""
    factors = (3, 10) if edge == "highest" else (0.1, 0.3)
    return [(best.peak or 0) * factor for factor in factors]


def _next_sweep_command(sweep: Sweep, best: Setting, peaks: str) -> str | None:
    """The command of the best setting's sweep, with `peaks` for `lr`. None if that was not a grid."""
    launch = next(each for each in sweep.launches if each.id == best.jobs[0].spec.launch)
    kept = [each for each in launch.overrides if key_of(each) not in ("lr", "resume", "hydra.sweep.dir")]
    words = ("-m", *launch.flags, *kept, f"lr={peaks}")
    return launch.command(*words) if launch.grid else None
