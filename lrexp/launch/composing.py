"""Composes the configs of many jobs quickly: Hydra composes once for each choice of options."""

import copy
import os
from collections.abc import Hashable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, cast

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from lrexp.config.hydra_internals import job_names, to_yaml
from lrexp.config.search_path import options_of
from lrexp.execution.job import Job
from lrexp.launch.launch import Launch


@cache
def _parse(override: str) -> Override:
    return OverridesParser.create().parse_override(override)


def _section_lines(name: str, value: object) -> str:
    """The lines of `hydra.yaml` for one key of `hydra`."""
    return to_yaml({"hydra": {name: value}}).partition("\n")[2]


class Template:
    """A config that is composed once, and copied for each job that overrides the same scalar keys."""

    def __init__(self, config: DictConfig) -> None:
        self._config = config
        self.hydra = cast(dict[str, Any], OmegaConf.to_container(config.hydra, enum_to_str=True))
        self._section_lines = {name: _section_lines(name, keys) for name, keys in self.hydra.items()}
        self._without_hydra = copy.deepcopy(config)
        with open_dict(self._without_hydra):
            del self._without_hydra["hydra"]

    def job_keys(self, overrides: Sequence[str], number: int) -> dict[str, Any]:
        """The keys of `hydra.job` that differ from job to job."""
        return {"id": str(number), "num": number, **job_names(map(_parse, overrides), self.hydra["job"])}

    def hydra_yaml(self, own: Mapping[str, dict[str, Any]]) -> str:
        """A job's `hydra.yaml`. `own` has the keys that differ from the template's, by section."""
        changed = {name: _section_lines(name, self.hydra[name] | keys) for name, keys in own.items()}
        return "hydra:\n" + "".join((self._section_lines | changed).values())

    def fill(
        self, overrides: Sequence[str], scalars: Sequence[Override], number: int
    ) -> tuple[DictConfig, Path]:
        """A job's config and its folder. `scalars` are those of its overrides that set a scalar."""
        cfg = copy.deepcopy(self._without_hydra)
        for scalar in scalars:
            OmegaConf.update(cfg, scalar.key_or_group, scalar.value())
            OmegaConf.update(self._config, scalar.key_or_group, scalar.value())
        # The folder's name may refer to any of these.
        self._config.hydra.job.update(self.job_keys(overrides, number))
        self._config.hydra.overrides.task = list(overrides)
        # That is where `${hydra:...}` looks.
        before, HydraConfig.instance().cfg = HydraConfig.instance().cfg, self._config  # type: ignore[assignment]
        try:
            sweep = self._config.hydra.sweep
            return cfg, Path(os.path.abspath(Path(sweep.dir, str(sweep.subdir))))  # noqa: PTH100
        finally:
            HydraConfig.instance().cfg = before


@lru_cache(maxsize=1)
def _templates_of(launch: str) -> dict[Hashable, Template]:
    """The templates of the command with this id, which its sweeper and each round of its search share."""
    return {}


class Composer:
    """Makes the jobs of a sweep, and their `.hydra/` files, as Hydra's own launcher would."""

    def __init__(self, sweep: DictConfig, launch: Launch) -> None:
        self._loader, self._sweep, self._launch = GlobalHydra.instance().config_loader(), sweep, launch
        self._templates = _templates_of(launch.spec.id)
        self._template_of_job: dict[int, Template] = {}

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """A job's whole config, composed by Hydra."""
        return self._loader.load_sweep_config(self._sweep, list(overrides))

    def job(self, overrides: Sequence[str], number: int) -> Job:
        """The job with these overrides, from a template where one fits."""
        parsed = list(map(_parse, overrides))
        scalars = [override for override in parsed if _sets_scalar(override, parsed)]
        others = tuple(each.input_line for each in parsed if each not in scalars)
        key = others, frozenset(each.key_or_group for each in scalars)
        if key not in self._templates:
            self._templates[key] = Template(self.compose(overrides))
        template = self._template_of_job[number] = self._templates[key]
        try:
            cfg, folder = template.fill(overrides, scalars, number)
        except OmegaConfBaseException:
            self.compose(overrides)  # raises Hydra's own account of the mistake
            raise
        return self._launch.job(cfg, folder, overrides, template.hydra["runtime"]["choices"], number)

    def hydra_settings(self, job: Job) -> dict[str, Any]:
        """The `hydra` node of the job's template."""
        return self._template_of_job[job.number].hydra

    def write_hydra_files(self, job: Job) -> None:
        """Writes `config.yaml`, `hydra.yaml` and `overrides.yaml` to the job's `.hydra/`."""
        template, overrides = self._template_of_job[job.number], job.spec.overrides
        if template.hydra["output_subdir"] is None:
            return
        own: dict[str, dict[str, Any]] = {
            "overrides": {"task": overrides},
            "job": template.job_keys(overrides, job.number),
            "runtime": {"output_dir": str(job.folder.path)},
        }
        files = {
            "config.yaml": to_yaml(OmegaConf.to_container(job.config.cfg, enum_to_str=True)),
            "hydra.yaml": template.hydra_yaml(own),
            "overrides.yaml": to_yaml(overrides),
        }
        folder = job.folder.path / template.hydra["output_subdir"]
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")


def _sets_scalar(override: Override, among: Sequence[Override]) -> bool:
    """True if the override only sets one existing key to a scalar, and no other override touches that key."""
    key = override.key_or_group
    others = (each.key_or_group for each in among if each is not override)
    # Where two overrides reach the same value, their order counts.
    overlapping = {o for o in others if f"{key}.".startswith(f"{o}.") or o.startswith(f"{key}.")}
    return (
        override.get_key_element() == key
        and not isinstance(override.value(), dict | list)
        and all(map(options_of, overlapping))
        and not options_of(key)
    )
