"""Notices that a program's code, configs or data have changed between two of its runs."""

import os
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import filterfalse, islice
from operator import attrgetter
from pathlib import Path

from lrexp.store.run_folder import ORIGIN
from lrexp.store.sweep_folder import SWEEP

SUFFIXES = (".py", ".sh", ".yaml", ".yml", ".toml")
DATA_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".npy", ".npz", ".bin", ".parquet", ".h5", ".pkl")
# With one of these words in its path, such a file is something else, such as lrexp's own output.
NOT_DATA = re.compile(r"(?<![a-z])(log|out|output|err|std...|result|note|readme|wandb)s?(?![a-z])", re.I)
# A folder that has one of these is an environment, or holds results.
SKIPPED = {"pyvenv.cfg", "conda-meta", ORIGIN, SWEEP}
# So that a data set beside the script costs no time
MOST_ENTRIES = 5000
MOST_DATA_FILES = 100
MOST_BYTES = 1_000_000


def source_digests(command: Sequence[str], cwd: Path, with_data: bool = False) -> dict[str, str]:
    """A digest of each file that the command names, and of the code and configs below its script's folder.

    `with_data` adds the folders that it names, and the nearest data files. Some of those may be outputs.
    """
    words = [word.partition("=")[2] if word.startswith("-") or "=" in word else word for word in command]
    # os.path, because its functions do not raise on a name that no file could have
    named = [word for word in words if os.path.isfile(cwd / word)]  # noqa: PTH113
    scripts = [word for word in named if word.endswith((".py", ".sh"))]
    entries = list(islice(_entries((cwd / scripts[0]).parent if scripts else cwd), MOST_ENTRIES))
    beside = [os.path.relpath(entry, cwd) for entry in entries if entry.endswith(SUFFIXES)]
    if with_data:
        named += [word for word in words if word and os.path.isdir(cwd / word)]  # noqa: PTH112
        data = (os.path.relpath(entry, cwd) for entry in entries if entry.endswith(DATA_SUFFIXES))
        beside += islice(filterfalse(NOT_DATA.search, data), MOST_DATA_FILES)
    return {name: _digest(cwd / name) for name in dict.fromkeys([*named, *beside])}


def unchanged(digests: Mapping[str, str], cwd: Path) -> dict[str, str]:
    """Those of the digests that the files still have."""
    return {name: digest for name, digest in digests.items() if _digest(cwd / name) == digest}


def _entries(folder: Path) -> Iterator[str]:
    """The paths below a folder, the nearest first."""
    waiting = deque([str(folder)])
    while waiting:
        try:
            with os.scandir(waiting.popleft()) as listed:
                entries = [each for each in islice(listed, MOST_ENTRIES) if not each.name.startswith(".")]
        except OSError:
            continue
        names = {each.name for each in entries}
        if names.isdisjoint(SKIPPED) or Path(entries[0].path).parent == folder:
            waiting.extend(each.path for each in entries if each.is_dir(follow_symlinks=False))
            yield from (each.path for each in entries)


def _digest(path: Path) -> str:
    try:
        status = path.stat()
        if path.is_dir():
            files = filter(Path.is_file, map(Path, islice(_entries(path), MOST_ENTRIES)))
            listed = sorted(
                (str(x.relative_to(path)), *attrgetter("st_size", "st_mtime_ns")(x.stat())) for x in files
            )
            return sha256(ascii(listed).encode()).hexdigest()[:16]
        if status.st_size > MOST_BYTES or not path.is_file():
            return f"{status.st_size} bytes at {status.st_mtime_ns}"
        return sha256(path.read_bytes()).hexdigest()[:16]
    except OSError:
        return "unreadable"
