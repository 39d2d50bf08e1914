"""Where a job's values come from: the command line, the run that is resumed, a file, or a default.

Each wins over those after it.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from lrexp import migrations
from lrexp.config.defaults import with_defaults
from lrexp.config.hydra_internals import config_files
from lrexp.config.overrides import NOT_INHERITED
from lrexp.errors import spell
from lrexp.store.commands import key_of
from lrexp.store.records import JobSpec
from lrexp.training.config import RunConfig

# What a task's own settings may follow from, as its length does from the batch size
TASK_INPUTS = ("task", "optimizer", "batch_size", "accumulate")


@dataclass(frozen=True)
class Origins:
    """The sources of the values of one command's jobs, besides their own overrides."""

    # The id of the command. Files are read once for each.
    launch: str
    config_name: str
    # Its override of `hydra.searchpath`, if it has one
    search_path: tuple[str, ...] = ()
    # The resumed run, or the jobs of the resumed sweep
    resumed: Sequence[JobSpec] = field(default_factory=list)

    def settle(self, cfg: DictConfig, spec: JobSpec) -> tuple[DictConfig, JobSpec, list[str]]:
        """The config and the spec with the values that the job runs with, and notes on those.

        `cfg` is what Hydra composed from today's files, and is returned itself if nothing changes.
        """
        composed = replace(spec, config=plain(cfg))
        spec = replace(spec, config=migrations.with_current_targets(composed.config))
        values, old = spec.leaves(), self._most_alike(spec)
        notes: list[str] = []
        given = None if spec.has_built_in_task or spec.program else self._given(spec)
        if old is not None:
            # A job gets its trainer's settings as it is built, and a stopped sweep has some that were not.
            has_settings = old.total_steps is not None and not _changes_task(old, spec)
            given = None if old.given is None or has_settings else given
            groups = self._changed_groups(spec, old, unless_default=given is not None)
            values, notes = self._with_stored(spec, old, groups, unless_default=given is not None)
            spec = replace(spec, choices={**old.choices, **{each: spec.choices[each] for each in groups}})
        if values.get("metric_mode", "auto") != "auto" and not self._mode_is_for_metric(values, spec, old):
            values["metric_mode"] = "auto"
        cfg = _with_values(cfg, composed.leaves(), values)
        config = plain(cfg) if values != composed.leaves() else dict(composed.config)
        if str(config.get("lr")).startswith("${lrexp."):  # a task's default, by which sweeps are joined
            config["lr"] = cfg.lr
        return cfg, replace(spec, config=config, given=given), notes

    def _most_alike(self, spec: JobSpec) -> JobSpec | None:
        """The resumed job that has most of the same options, and then of the same overrides."""

        def likeness(old: JobSpec) -> tuple[int, int]:
            own = {group for group, option in old.choices.items() if option == "own"} - {*spec.typed}
            options = sum(old.choices.get(each) == spec.choices[each] or each in own for each in spec.choices)
            return options, len(set(old.overrides) & set(spec.overrides))

        return max(self.resumed, key=likeness, default=None)

    def _changed_groups(self, spec: JobSpec, old: JobSpec, unless_default: bool) -> list[str]:
        """The groups whose option the command line has changed, itself or through another option."""
        other = [group for group, option in spec.choices.items() if old.choices.get(group, "") != option]
        chosen = [*spec.typed, *(each for each in other if unless_default and not old.is_given(each))]
        if other and _options(spec) != _options(old):
            chosen += [*self._files(spec)[1], *self._files(old)[1]]
        return [group for group in other if group in chosen or group not in old.choices]

    def _with_stored(
        self, spec: JobSpec, old: JobSpec, groups: Sequence[str], unless_default: bool
    ) -> tuple[dict[str, Any], list[str]]:
        """The job's values, with the old job's for all that the command line has not changed since.

        `unless_default` leaves out those that the user did not set, for a task that may now have others.
        """
        values, changed = spec.leaves(), [*NOT_INHERITED, "resume", *_typed_values(spec), *_typed_values(old)]
        if groups:
            before, now = self._file_values(old), self._file_values(spec)
            changed += [*groups, *(key for key in before | now if before.get(key) != now.get(key))]
        if _changes_task(old, spec):  # A task's default is stored resolved.
            changed += [key for key, value in values.items() if str(value).startswith("${lrexp.")]

        def is_kept(key: str) -> bool:
            is_left_to_task = unless_default and not old.is_given(key)
            return not is_left_to_task and not any(_overlap(key, each) for each in changed)

        # A key that the old job lacks has been added to a file since, or by a later release.
        stored, defaults = old.leaves(), with_defaults(old).leaves()
        stored |= {key: defaults[key] for key in values if key in defaults and key not in stored}
        kept = {key: value for key, value in stored.items() if is_kept(key)}
        new = {key: value for key, value in values.items() if not is_kept(key)} | kept
        edited = [key for key in values if new.get(key) != values[key] and "${lrexp." not in str(values[key])]
        in_files = self._file_values(spec) if edited else {}
        notes = [
            f"{spell(key, values[key])} in a config file is not used: the resumed run keeps "
            f"{spell(key, new[key]) if key in new else 'going without it'}. To change it, type it."
            for key in edited
            if key in in_files
        ]
        return new, notes

    def _mode_is_for_metric(self, values: Mapping[str, Any], spec: JobSpec, old: JobSpec | None) -> bool:
        """False if `metric_mode` was set along with another metric than the job's."""
        if "metric_mode" in spec.typed:
            return True
        if old is not None and values["metric_mode"] == old.value("metric_mode"):
            return bool(values["metric"] == old.value("metric"))
        metric = meant = RunConfig.metric
        for keys in self._files(spec)[0]:
            metric = keys.get("metric", metric)
            meant = metric if "metric_mode" in keys else meant
        return bool(values["metric"] == meant)

    def _given(self, spec: JobSpec) -> list[str]:
        """The keys that are typed or set in a file, and the groups whose option is chosen."""
        # Of a typed dict, such as optimizer={eps:1e-6}, every key that it has is taken as given.
        typed = [key for key in spec.leaves() if any(_overlap(key, each) for each in _typed_values(spec))]
        groups = list(spec.choices) if self.config_name != "config" or "--config-path" in spec.flags else []
        return sorted({*spec.typed, *typed, *self._file_values(spec), *self._files(spec)[1], *groups})

    def _file_values(self, spec: JobSpec) -> dict[str, Any]:
        return {key: value for keys in self._files(spec)[0] for key, value in keys.items()}

    def _files(self, spec: JobSpec) -> tuple[list[dict[str, Any]], list[str]]:
        return _read_files(self.launch, self.config_name, (*self.search_path, *_options(spec)))


@lru_cache
def _read_files(launch: str, name: str, overrides: tuple[str, ...]) -> tuple[list[dict[str, Any]], list[str]]:
    """The dotted keys of each file that makes a config, and the groups whose option was chosen."""
    with suppress(HydraException):  # A resumed job may name an option that is gone.
        files, groups = config_files(name, overrides)
        specs = (JobSpec([], [], {}, {package: keys} if package else keys, "") for package, keys in files)
        found = [{k: v for k, v in spec.leaves().items() if not k.startswith("hydra.")} for spec in specs]
        return found, [group for group in groups if not group.startswith("hydra/")]
    return [], []


def plain(cfg: DictConfig) -> dict[str, Any]:
    """The config with its references unresolved, as it is read back from a JSON file."""
    found: dict[str, Any] = json.loads(
        json.dumps(OmegaConf.to_container(cfg), default=str), parse_constant=str
    )
    return found


def _chooses_option(override: str, spec: JobSpec) -> bool:
    return key_of(override) in spec.choices and not override.partition("=")[2].startswith("{")


def _options(spec: JobSpec) -> list[str]:
    """The job's overrides that choose an option."""
    return sorted(each for each in spec.overrides if _chooses_option(each, spec))


def _typed_values(spec: JobSpec) -> list[str]:
    """The keys that the job's overrides set, other than the choices of options."""
    return [key_of(each) for each in spec.overrides if not _chooses_option(each, spec)]


def _changes_task(old: JobSpec, new: JobSpec) -> bool:
    retyped: Iterable[str] = map(key_of, set(old.overrides) ^ set(new.overrides))
    return any(key in TASK_INPUTS or key.startswith("task.") for key in retyped)


def _overlap(key: str, other: str) -> bool:
    return f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.")


def _with_values(cfg: DictConfig, before: Mapping[str, Any], after: Mapping[str, Any]) -> DictConfig:
    """A copy of the config whose leaves `before` have become `after`. Stored values need fit no schema."""
    if before == after:
        return cfg
    new = OmegaConf.create(OmegaConf.to_container(cfg))
    assert isinstance(new, DictConfig)
    for key in before.keys() - after.keys():
        parent, _, name = key.rpartition(".")
        del (OmegaConf.select(new, parent) if parent else new)[name]
        while parent and not OmegaConf.select(new, parent):
            parent, _, name = parent.rpartition(".")
            del (OmegaConf.select(new, parent) if parent else new)[name]
    for key, value in after.items():
        if key not in before or before[key] != value:
            OmegaConf.update(new, key, value, merge=False)
    OmegaConf.set_struct(new, True)
    OmegaConf.copy_cache(cfg, new)
    return new
