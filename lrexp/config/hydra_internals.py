"""All that lrexp takes from the private parts of Hydra and OmegaConf, patches in them, or does by version.

It supports Hydra 1.3 and 1.4. Only the child process of `readers/parsing/hydra_defaults.py`, which cannot
import this, also looks at the version. Times are for one core, where Hydra composes a config in about 0.12 s.
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import hydra
import yaml
from hydra._internal import config_loader_impl, utils
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.hydra import Hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf._utils import OmegaConfDumper

__all__ = [
    "FileConfigSource",
    "argument_parser",
    "bind_target",
    "config_files",
    "grid_of",
    "job_names",
    "patch_parser",
    "register_resolver",
    "run_app",
    "store_option",
    "to_yaml",
]

IS_1_3 = hydra.__version__.startswith("1.3.")


class _Parser(argparse.ArgumentParser):
    """Sets each help after argparse has checked the argument."""

    def add_argument(self, *names: Any, help: Any = None, **keys: Any) -> argparse.Action:
        action = super().add_argument(*names, **keys)
        action.help = help
        return action


def patch_parser() -> None:
    """Lets Hydra 1.3 read a command line on Python 3.14, whose argparse refuses a help that is no string."""
    if IS_1_3 and sys.version_info >= (3, 14):
        vars(utils)["argparse"] = SimpleNamespace(**vars(argparse) | {"ArgumentParser": _Parser})


def argument_parser() -> argparse.ArgumentParser:
    """The parser of Hydra's own flags."""
    patch_parser()
    return utils.get_args_parser()


def run_app(function: Callable[..., Any], folder: Path, config_name: str, files_set_mode: bool) -> None:
    """Runs `function` as a Hydra app on `sys.argv`. `files_set_mode` if a config may set `hydra.mode`."""

    # To learn the mode, 1.3 composes every config once more, and 1.4 reads only the primary one, so that an
    # experiment could not be a sweep.
    def get_mode(app: Hydra, config_name: str, overrides: list[str], *_: Any, **__: Any) -> RunMode | None:
        if files_set_mode:
            with suppress(Exception):  # The composition that follows reports it.
                config = app.config_loader.load_configuration(
                    config_name, overrides, RunMode.MULTIRUN, validate_sweep_overrides=False
                )
                return config.hydra.mode  # type: ignore[no-any-return]
        return None

    # Hydra 1.4 has no version_base. A whitelist for the whole app would refuse the user's own callbacks.
    version: dict[str, Any] = {"version_base": "1.3"} if IS_1_3 else {}
    if not IS_1_3:
        warnings.filterwarnings("ignore", r".*_target_='lrexp\.[\w.]+' with no\s+_execution_whitelist_")
    with ExitStack() as patches:
        patches.enter_context(_replaced(Hydra, "get_mode", get_mode))
        # Hydra copies the whole store for each composition (0.03 s), but loads only copies from it.
        patches.enter_context(_replaced(ConfigStore, "__deepcopy__", lambda store, memo: store))
        hydra.main(config_path=str(folder), config_name=config_name, **version)(function)()


@contextmanager
def _replaced(owner: type, name: str, function: Callable[..., Any]) -> Iterator[None]:
    before = vars(owner).get(name)
    setattr(owner, name, function)
    try:
        yield
    finally:
        delattr(owner, name) if before is None else setattr(owner, name, before)


def register_resolver(name: str, function: Callable[..., Any]) -> None:
    """Registers an OmegaConf resolver. Hydra 1.4 brings OmegaConf 2.4, which has renamed that."""
    renamed = not sys.modules["omegaconf"].__version__.startswith("2.3.")
    register: Any = OmegaConf.register_resolver if renamed else OmegaConf.register_new_resolver
    register(name, function, replace=True)


def store_option(group: str, name: str, schema: type, provider: str | None = None) -> None:
    """Stores a schema as an option. Hydra 1.4 warns of replacing one unless it is told to."""
    again: dict[str, Any] = {} if IS_1_3 else {"replace": True}
    ConfigStore.instance().store(group=group, name=name, node=schema, provider=provider, **again)


def bind_target(node: Mapping[str, Any]) -> Any:
    """The node's `_target_` with its keys bound to it. Under 1.4, its own targets are the whitelist."""
    allowed = {} if IS_1_3 else {"_execution_whitelist_": list(_targets_in(node))}
    return hydra.utils.instantiate(node, _partial_=True, _convert_="all", **allowed)


def _targets_in(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        if isinstance(value.get("_target_"), str):
            yield value["_target_"]
            # Hydra's helpers that look up a name need that name allowed too.
            if value["_target_"].startswith("hydra.utils.get_") and isinstance(value.get("path"), str):
                yield value["path"]
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _targets_in(item)


def grid_of(overrides: list[Override]) -> list[list[str]]:
    """The overrides of each job, as Hydra's basic sweeper lists them."""
    (jobs,) = BasicSweeper.split_arguments(overrides, None)
    return list(jobs)


def job_names(overrides: Iterable[Override], job: Mapping[str, Any]) -> dict[str, str]:
    """The keys of `hydra.job` that 1.3 computes from the overrides. In 1.4 a resolver does that."""
    if not IS_1_3:
        return {}
    name = vars(config_loader_impl)["get_overrides_dirname"]
    return {"override_dirname": name(list(overrides), **job["config"]["override_dirname"])}


def config_files(config_name: str, overrides: Sequence[str]) -> tuple[list[tuple[str, Any]], list[str]]:
    """The YAML files that make a config, and the groups whose option was chosen and is not the default.

    Each file is given by its package and its contents, in the order in which they are merged.
    """
    loader: Any = GlobalHydra.instance().config_loader()
    parsed, repository = loader._parse_overrides_and_create_caching_repo(config_name, list(overrides))
    found = create_defaults_list(repository, config_name, parsed, prepend_hydra=True, skip_missing=True)
    loaded = ((each.package or "", repository.load_config(each.config_path)) for each in found.defaults)
    files = [
        (package, OmegaConf.to_container(each.config))
        for package, each in loaded
        if package.partition(".")[0] != "hydra" and not each.path.startswith("structured:")
    ]
    return files, list(found.overrides.override_choices)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """libyaml's dumper, with OmegaConf's quoting of strings."""


_Dumper.add_representer(str, OmegaConfDumper.str_representer)


def to_yaml(config: Any) -> str:
    """What `OmegaConf.to_yaml` gives for plain values, in 1 ms where that takes 16 for a `hydra.yaml`."""
    try:
        return yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    # libyaml takes no name that is not UTF-8, and a safe dumper no Path.
    except (UnicodeEncodeError, yaml.YAMLError):
        return OmegaConf.to_yaml(config)
