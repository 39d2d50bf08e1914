"""Gives each logged run its setting and its seed: from its overrides, what it states, and its rates."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from lrexp.readers.parsing.names import is_peak_key
from lrexp.sweeps.logged import arguments
from lrexp.sweeps.logged.arguments import OF_RATES, Values
from lrexp.sweeps.logged.finding import LoggedRun
from lrexp.sweeps.logged.metrics import Log, training_loss, validation_loss
from lrexp.sweeps.logged.rates import RateGroup, peak
from lrexp.sweeps.sweep import comparable
from lrexp.trace import shared_rows

# What may tell apart runs with the same schedule and peak, in the order in which it is tried
FURTHER_KEYS = ("warmup", "length", "floor", "faults", "variant")
# The key of a run of which nothing shows that it repeats another
OWN_NAME = "run"


@dataclass(frozen=True)
class Keys:
    """The keys that make the settings of logged runs, and each run's values."""

    # With `seed`, if the runs state several
    names: list[str]
    # The one that holds the peak learning rate
    peak: str
    # For each run. `seed` is always among them, and a path that is no run has no other.
    values: dict[LoggedRun, Values]


def find_keys(runs: Sequence[LoggedRun], groups: Sequence[RateGroup], with_fit: bool) -> Keys:
    """The overrides that differ between the runs, and what else is needed to tell them apart.

    With `with_fit`, `schedule` and `lr` are keys even if all runs are Hydra jobs.
    """
    fitted = _fitted_values(groups)
    by_check = {id(run): group for group in groups for run in group.runs}
    group_of = {run: by_check[id(run.checked)] for run in runs if run.checked}
    typed = {run: arguments.with_one_seed(run.overrides) for run in runs if run.overrides is not None}
    stated = {run: arguments.stated_values(run) for run in runs if run.log}
    names = [key for key in _differing(typed.values()) if key != "seed"]
    peak_keys = list(filter(is_peak_key, names))
    stated_peak = arguments.stated_peak_key(list(stated.values()))
    peak_key = peak_keys[0] if len(peak_keys) == 1 else "lr"

    values: dict[LoggedRun, Values] = {run: {} for run in runs}
    for run, own in stated.items():
        rates = (
            fitted[group_of[run]]
            if run.checked
            else {"schedule": "unknown", "lr": own.get(stated_peak or "")}
        )
        values[run] |= rates
    for run, overrides in typed.items():
        values[run] = dict.fromkeys(names, "default") | values[run] | overrides
        if arguments.is_number(rate := values[run].get(peak_key)):
            values[run][peak_key] = float(str(rate))
            values[run]["lr"] = values[run].get("lr") or values[run][peak_key]

    finished = [(values[run], group) for run, group in group_of.items() if group.finished]
    if names and not with_fit and stated.keys() <= typed.keys():
        # The same overrides give other runs if the config was edited between two multiruns.
        names += _add_stated(values, stated, names, of_rates=False)
        names += _keys_that_part(finished, names, ("schedule", "lr"))
    elif group_of or with_fit:
        names = [key for key in names if key not in ("schedule", peak_key)]
        names = ["schedule", "lr", *names, *_add_stated(values, stated, names, of_rates=False)]
        names += _keys_that_part(finished, names, FURTHER_KEYS)
    else:
        for run, own in stated.items() if stated_peak else ():
            values[run][peak_key := str(stated_peak)] = own.get(peak_key)
        names = [key for key in names if key not in peak_keys]
        names = [*[peak_key] * bool(stated_peak), *names, *_add_stated(values, stated, names, of_rates=False)]
    names += _add_stated(values, stated, names, of_rates=True)

    # Two logs without rates may differ in anything that they do not state.
    unknown = [
        run for run, own in stated.items() if not (run in typed or _states_setting(run, own, stated_peak))
    ]
    settings = Counter(_text(values[run], names) for run in stated)
    if any(settings[_text(values[run], names)] > 1 for run in unknown):
        names.append(OWN_NAME)
        for run in unknown:
            values[run][OWN_NAME] = run.name
    has_seeds = "seed" in _differing(typed.values())
    if not has_seeds and len({own["seed"] for own in stated.values() if "seed" in own}) > 1:
        for run, own in stated.items():
            values[run] |= {"seed": own["seed"]} if "seed" in own else {}
        has_seeds = True
    _fill_in_seeds(values, names)
    return Keys(names + ["seed"] * has_seeds, "lr" if "lr" in names else peak_key, values)


def _states_setting(run: LoggedRun, stated: Values, peak_key: str | None) -> bool:
    """True if the run shows its rates, its peak or its seed, or gave a tracker its parameters."""
    is_tracked = bool(stated and run.log and run.log.source in ("mlflow", "wandb"))
    return bool(run.checked) or is_tracked or peak_key in stated or "seed" in stated


def _differing(values: Iterable[Values]) -> list[str]:
    values = list(values)
    named = dict.fromkeys(key for each in values for key in each)
    return [key for key in named if len({_text(each, [key]) for each in values}) > 1]


def _text(values: Values, keys: Sequence[str]) -> str:
    """The values of these keys, as a text that is the same for equal ones."""
    return repr(comparable([values.get(key) for key in keys]))


def _add_stated(
    values: Mapping[LoggedRun, Values],
    stated: Mapping[LoggedRun, Values],
    names: Sequence[str],
    of_rates: bool,
) -> list[str]:
    """Adds the stated arguments that part runs which agree in `names`, and returns their keys.

    Those about the rates are left for last, because they mostly say again what the peak and the fit say.
    """
    added: list[str] = []
    for key in arguments.differing_keys(stated):
        if bool(OF_RATES.search(key)) != of_rates:
            continue
        settings = defaultdict(set)
        for run, own in stated.items():
            if own:
                settings[_text(values[run], [*names, *added])].add(_text(own, [key]))
        if any(len(found) > 1 for found in settings.values()):
            taken = key in ("schedule", "lr", *FURTHER_KEYS, OWN_NAME, *names)
            added.append(f"stated.{key}" if taken else key)
            for run, own in stated.items():
                values[run][added[-1]] = own.get(key)
    return added


def _fitted_values(groups: Sequence[RateGroup]) -> dict[RateGroup, Values]:
    """Each group's values for `schedule`, `lr` and `FURTHER_KEYS`."""
    found: dict[RateGroup, Values] = {}
    for group in groups:
        first = group.runs[0]
        fit = None if group.ambiguous else first.fit
        faults = sorted({each.rule for each in first.findings if each.severity != "note"})
        values: Values = {
            "schedule": "unknown" if fit is None else fit.shape,
            "lr": peak(first),
            "warmup": fit and fit.warmup,
            "length": first.log.trace.length or (fit and fit.total) or first.log.done,
            "floor": fit and fit.floor,
            "faults": ",".join(faults) or "none",
        }
        # Numbers the groups that agree in all else
        earlier = sum(values.items() <= each.items() for each in found.values())
        found[group] = values | {"variant": earlier + 1}
    return found


def _keys_that_part(
    runs: Sequence[tuple[Values, RateGroup]], names: Sequence[str], candidates: Sequence[str]
) -> list[str]:
    """The candidates to add to `names`, so that runs with different rates get different settings."""
    settings: dict[str, dict[RateGroup, Values]] = defaultdict(dict)
    for values, group in runs:
        settings[_text(values, names)][group] = values
    pairs = [pair for setting in settings.values() for pair in combinations(setting.values(), 2)]
    added = []
    for key in candidates:
        alike = [(one, other) for one, other in pairs if one[key] == other[key]]
        if len(alike) < len(pairs):
            added.append(key)
        pairs = alike
    return added


def _fill_in_seeds(values: dict[LoggedRun, Values], names: Sequence[str]) -> None:
    """Where no seed is known, the name of the first run with the same losses stands for it."""
    settings: dict[str, list[LoggedRun]] = defaultdict(list)
    for run, own in values.items():
        setting = settings[_text(own, names)]
        if "seed" not in own:
            twins = (x for x in setting if x.log and run.log and _is_copy(x.log, run.log))
            own["seed"] = next((values[twin]["seed"] for twin in twins), run.name)
        setting.append(run)


def _is_copy(first: Log, second: Log) -> bool:
    """True if two logs have the same losses on the steps that both have, as two logs of one run do."""
    compared = 0
    for loss_of in (training_loss, validation_loss):
        one, other = loss_of(first), loss_of(second)
        if one is not None and other is not None:
            rows, other_rows = shared_rows(one.steps, other.steps)
            if not np.allclose(one.values[rows], other.values[other_rows], rtol=1e-6, atol=0, equal_nan=True):
                return False
            compared += len(rows)
    return compared > 1
