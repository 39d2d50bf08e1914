"""Composes a Hydra config's `defaults` list, with Hydra itself.

Hydra gets a copy of the files without their `hydra` settings and their resolvers, so that it loads no plugin,
search path or resolver that they name. It runs in a process of its own, because it has one global state,
which a running Hydra app is using.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lrexp.errors import InputError
from lrexp.readers.parsing import yaml_text
from lrexp.readers.parsing.text import read_text, reading

# What stands for a value that only a resolver knows
OPEN = "auto"
RESOLVER = re.compile(r"(?s)\$\{.*:")
HYDRAS_OWN = re.compile(r"(?:override |optional )*/?hydra(?:[/@].*)?")
COMPOSE = """
import json, sys
import hydra, omegaconf
folder, name, *overrides = sys.argv[1:]
base = {"version_base": None} if hydra.__version__.startswith("1.3") else {}
try:
    with hydra.initialize_config_dir(folder, **base):
        config = hydra.compose(name, overrides)
    print(json.dumps(omegaconf.OmegaConf.to_container(config)))
except Exception as error:
    print(json.dumps(str(error).split("Config search path")[0].split("Available options")[0]))
"""


def has_defaults(config: Mapping[str, Any]) -> bool:
    """True if the config has a `defaults` list."""
    return isinstance(config.get("defaults"), list)


def is_group(path: Path, key: str) -> bool:
    """True if the key of an override names a config group of the primary config at `path`."""
    # os.path, because it does not raise on a name that no file could have
    return os.path.isdir(path.parent / (key.lstrip("+~").partition("@")[0] or "\0"))  # noqa: PTH112


def composed(path: Path, text: str, choices: Mapping[str, object]) -> dict[str, Any]:
    """The primary config at `path` with its defaults. `choices` are overrides of its groups."""
    with TemporaryDirectory() as folder:
        root, copy = Path(os.path.abspath(path.parent)), Path(folder, "conf")  # noqa: PTH100
        name = path.with_suffix(".yaml").name
        _copy(root, copy, root / name, text)
        for file in _named([{f"/{key.lstrip('+~')}": str(x)} for key, x in choices.items()], root, root):
            _copy(root, copy, file)
        overrides = [f"{key}={value}" for key, value in choices.items()]
        # In the copy's folder, so that a `hydra_plugins` in the current one is not imported
        command = [sys.executable, "-c", COMPOSE, str(copy), name, *overrides]
        process = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
    config = process.stderr[-300:] if process.returncode else json.loads(process.stdout.splitlines()[-1])
    if not isinstance(config, dict):
        cause = " ".join(config.split()).rstrip(".")
        raise InputError(
            f"Hydra cannot compose its defaults from the files beside it: {cause}. Name the app's primary "
            "config, and choose an option with --set GROUP=OPTION. If the app's code adds options, name a "
            "job's .hydra/config.yaml, or a file with what the app prints under --cfg job"
        )
    return config


def without_resolvers(node: Any) -> Any:
    """A copy of the node in which each value that calls a resolver is `OPEN`, and YAML's null is None."""
    if isinstance(node, dict):
        return {key: without_resolvers(each) for key, each in node.items()}
    if isinstance(node, list):
        return [without_resolvers(each) for each in node]
    return None if node in ("null", "~", "") else OPEN if RESOLVER.search(str(node)) else node


def _copy(root: Path, copy: Path, file: Path, text: str | None = None) -> None:
    """Copies a config, and those that its defaults name."""
    if not file.is_relative_to(root) or (target := copy / file.relative_to(root)).exists():
        return
    with reading(file):
        text = (read_text(file) if file.read_bytes().strip() else "") if text is None else text
        config = without_resolvers({key: x for key, x in yaml_text.nested(text).items() if key != "hydra"})
    if has_defaults(config):
        groups = (next(iter(x), "") if isinstance(x, dict) else str(x) for x in config["defaults"])
        pairs = zip(config["defaults"], groups, strict=True)
        config["defaults"] = [entry for entry, group in pairs if not HYDRAS_OWN.fullmatch(group)]
    target.parent.mkdir(parents=True, exist_ok=True)
    header = re.match(r"(?:\s*#.*\n)*", text)  # with its `@package`
    target.write_text(f"{header[0] if header else ''}{json.dumps(config)}\n", encoding="utf-8")
    for named in _named(config["defaults"] if has_defaults(config) else [], root, file.parent):
        _copy(root, copy, named)


def _named(defaults: list[Any], root: Path, folder: Path) -> Iterator[Path]:
    """The files that the entries of a defaults list in this folder may stand for."""
    for entry in defaults:
        for key, options in entry.items() if isinstance(entry, dict) else [(str(entry), None)]:
            name = key.rpartition(" ")[2].partition("@")[0]
            place = root / name[1:] if name.startswith("/") else folder / name
            paths: Iterable[Path]
            if isinstance(entry, dict):
                listed = options if isinstance(options, list) else str(options).strip("[]").split(",")
                is_computed = "${" in str(options)
                paths = place.rglob("*.yaml") if is_computed else (place / str(x).strip() for x in listed)
            else:
                paths = place.parent.glob("*.yaml") if "${" in name else [place]
            files = (os.path.normpath(f"{str(each).removesuffix('.yaml')}.yaml") for each in paths)
            yield from map(Path, filter(os.path.isfile, files))
