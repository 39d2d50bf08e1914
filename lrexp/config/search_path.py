"""Where configs are found. A user's option wins over a built-in one of the same name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import ClassVar

from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin

from lrexp.config.hydra_internals import FileConfigSource

CONFIG_GROUPS = ("schedule", "task", "optimizer", "experiment")


def config_folder() -> Path:
    """The folder of the built-in configs: inside the package once installed, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


class OptionSource(FileConfigSource):
    """A folder's options of our groups. Its `config.yaml`, which may be another project's, stays hidden."""

    @staticmethod
    def scheme() -> str:
        return "options"

    def is_config(self, config_path: str) -> bool:
        return config_path.partition("/")[0] in CONFIG_GROUPS and super().is_config(config_path)


class _OptionsFirst(SearchPathPlugin):
    """Puts the user's folders before the built-in configs. Hydra itself would search them last."""

    folders: ClassVar[Sequence[str]] = ()

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in self.folders:
            path = f"{OptionSource.scheme()}://{folder}"
            search_path.prepend("command-line", path, anchor=SearchPathQuery(provider="main"))


@contextmanager
def options_first(folders: Sequence[str]) -> Iterator[None]:
    """Makes a Hydra app that starts within the block look for options in these folders first."""
    if folders:
        Plugins.instance().register(OptionSource)
        Plugins.instance().register(_OptionsFirst)
    _OptionsFirst.folders = folders
    try:
        yield
    finally:
        _OptionsFirst.folders = ()


def options_of(group: str) -> list[str]:
    """A group's options in the running app, the user's own included."""
    return _options_in(GlobalHydra.instance().config_loader(), group)


@cache
def _options_in(loader: ConfigLoader, group: str) -> list[str]:
    # Cached, because Hydra reads the whole config to answer
    return sorted(loader.get_group_options(group))


def is_users_option(group: str, name: str) -> bool:
    """True if the running app takes this option from a folder of the user's."""
    sources = GlobalHydra.instance().config_loader().get_sources()
    return any(isinstance(each, OptionSource) and each.is_config(f"{group}/{name}") for each in sources)
