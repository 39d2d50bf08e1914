"""Reads Hydra overrides, and merges those of a resumed command with the ones that are typed now."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import fields
from decimal import Decimal

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from lrexp.config.hydra_internals import grid_of
from lrexp.curves.registry import SCHEDULES
from lrexp.store.commands import key_of
from lrexp.store.records import JobSpec

# Keys that a resumed command does not take over
NOT_INHERITED = ("stop_after", "dry_run", "hydra.run.dir", "hydra.sweep.dir", "hydra.mode")
# Typing one of these drops the other.
FLOORS = {"schedule.min_lr", "schedule.min_lr_ratio"}
DROPS = {"schedule.milestones", "schedule.every"}
# The keys of the run's length. Each wins over those after it.
LENGTHS = ("steps", "tokens", "epochs")


def parse_overrides(overrides: Iterable[str]) -> list[Override]:
    parsed: list[Override] = OverridesParser.create().parse_overrides(list(overrides))
    return parsed


def with_params(config: DictConfig, overrides: Iterable[str]) -> list[str]:
    """A sweep's overrides, after those of `hydra.sweeper.params`, over which they win."""
    params = OmegaConf.select(config, "hydra.sweeper.params") or {}
    return [*(f"{key}={value}" for key, value in params.items()), *overrides]


def swept_keys(overrides: Iterable[str]) -> list[str]:
    """The keys that are given several values. Where a key is given twice, the later one counts."""
    last = {override.key_or_group: override for override in parse_overrides(overrides)}
    return [key for key, override in last.items() if override.is_sweep_override()]


def grid(overrides: Iterable[str]) -> list[list[str]]:
    """The overrides of each job in the grid of these overrides. Equal values, as in 0,0.0, make one job."""
    parser = OverridesParser.create(GlobalHydra.instance().config_loader())
    jobs: dict[Hashable, list[str]] = {}
    for job in grid_of(parser.parse_overrides(list(overrides))):
        jobs.setdefault(tuple(map(_meaning, job)), job)
    return list(jobs.values())


def _meaning(override: str) -> Hashable:
    """Equal for overrides that give a key the same number."""
    key, _, value = override.partition("=")
    return (key, Decimal(value)) if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]\d+)?", value) else override


def inherit(old: Sequence[str], typed: Sequence[str], spec: JobSpec | None) -> list[str]:
    """The old overrides that the typed ones do not replace, and then the typed ones.

    `spec` is that of the resumed job, or of any job of the resumed sweep.
    """
    given = {key_of(override): override.partition("=")[2] for override in typed}
    replaced = {*NOT_INHERITED, *given}
    choices = spec.choices if spec else {}
    # A typed length clears the inherited ones, which could otherwise win over it.
    lengths = [key for key in LENGTHS if given.get(key, "null") != "null"]
    if lengths:
        replaced.update(LENGTHS)
        winners = [key for key in LENGTHS[: LENGTHS.index(lengths[0])] if key not in given]
        to_clear = [key for key in winners if (spec and spec.value(key)) or f"{key}=null" in old]
        typed = [*typed, *(f"{key}=null" for key in to_clear)]
    if "metric" in given and spec and given["metric"] != spec.value("metric"):
        replaced.add("metric_mode")  # A direction belongs to its metric.
    for alternatives in (FLOORS, DROPS):
        if replaced & alternatives:
            replaced |= alternatives

    def still_applies(key: str) -> bool:
        """False for a key of an option that has been replaced, unless the new schedule has it too."""
        group, _, name = key.partition(".")
        if name and given.get(group, choices.get(group)) != choices.get(group):
            return group == "schedule" and all(_has_key(each, name) for each in given[group].split(","))
        return True

    # What was added with + has to be added again, also where it is now typed without.
    added = {key_of(override) for override in old if override.startswith("+")} - set(choices)
    typed = [f"++{each}" if each.partition("=")[0] in added else each for each in typed]
    return [*(each for each in old if key_of(each) not in replaced and still_applies(key_of(each))), *typed]


def _has_key(option: str, name: str) -> bool:
    if option == "custom":
        return name == "tokens_per_step"  # The run's own keys may need it.
    return option in SCHEDULES and name in {"check_pace", *(key.name for key in fields(SCHEDULES[option]))}
