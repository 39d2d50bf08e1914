"""The lists of options and keys in `--help`, which conf/hydra/help/lrexp.yaml places."""

import sys
import textwrap
from dataclasses import fields, is_dataclass

from omegaconf import DictConfig, OmegaConf

from lrexp.config.hydra_internals import register_resolver
from lrexp.config.search_path import options_of
from lrexp.curves.keys import description
from lrexp.errors import spell

WIDTH = 110
# Where a key's description starts
COLUMN = 32


def register_help_resolvers() -> None:
    register_resolver("lrexp_options", _list_options)
    register_resolver("lrexp_keys", _list_keys)


def _help_is_shown() -> bool:
    """True if `--help` was typed, perhaps cut short. Hydra also resolves the help text in every job."""
    return bool({"-h", "--he", "--hel", "--help"} & set(sys.argv))


def _list_options(*groups: str) -> str:
    """Each group's options. Hydra's own list would show the schemas as groups too."""
    if not _help_is_shown():
        return ""
    lines = (f"{group}: {', '.join(options_of(group))}" for group in groups)
    return "\n".join(textwrap.fill(line, WIDTH, subsequent_indent="  ") for line in lines)


def _list_keys(group: str = "", *, _root_: DictConfig) -> str:
    """The keys of a group's chosen option, or the top-level ones, with their values and descriptions."""
    if not _help_is_shown():
        return ""
    node = _root_.get(group) if group else _root_
    schema = OmegaConf.get_type(node) if isinstance(node, DictConfig) else None
    if not is_dataclass(schema):
        return "This option declares no keys. The config below shows what it sets."
    values = OmegaConf.to_container(node)
    assert isinstance(values, dict)
    lines = [(schema.__doc__ or "").partition("\n")[0]] if group else []
    for key in fields(schema):
        if description(key) and key.name in values:
            value = values[key.name]
            value = f"[{','.join(map(str, value))}]" if isinstance(value, list) else value
            setting = spell(f"{group}.{key.name}".lstrip("."), value)
            start = f"{setting:{COLUMN - 2}}  "
            lines.append(
                textwrap.fill(description(key), WIDTH, initial_indent=start, subsequent_indent=" " * COLUMN)
            )
    # Hydra passes the text through string.Template.
    return "\n".join(lines).replace("$", "$$")
