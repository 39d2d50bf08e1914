"""Takes digests of a program's code, configs and data, which show a change between two of its runs."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from itertools import islice, pairwise
from pathlib import Path

from lrexp.store.program_record import UNKNOWN, ProgramRecord, Reference
from lrexp.store.run_folder import ORIGIN
from lrexp.store.source_changes import CODE, CONFIGS
from lrexp.store.sweep_folder import SWEEP

DATA_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".npy", ".npz", ".bin", ".parquet", ".h5", ".pkl")
# With one of these words in its path, such a file is something else, such as lrexp's own output, except
# in a folder of data.
NOT_DATA = re.compile(r"(?<![a-z])(log|out|output|err|std...|result|note|readme|wandb)s?(?![a-z])", re.I)
# A folder that has one of these is an environment, or holds results.
SKIPPED = {"pyvenv.cfg", "conda-meta", ORIGIN, SWEEP}
# So that a data set beside the script costs no time
MOST_ENTRIES = 5000
MOST_DATA_FILES = 100
MOST_BYTES = 1_000_000
# The digest of a file that is gone, or cannot be read
UNREADABLE = "unreadable"


class Sources:
    """A digest of each file and folder that a program may read, taken before it runs.

    These are the ones that `words` name, and below its script's folder the code, the configs and the nearest
    data files. `words` are its command, and any other values that may be paths.
    """

    def __init__(self, words: Sequence[str], cwd: Path, earlier: "Sources | None" = None) -> None:
        self._words, self._cwd = words, cwd
        values = [word.partition("=")[2] if word.startswith("-") or "=" in word else word for word in words]
        named = [os.path.normpath(word) for word in values if word and _is_file_or_folder(cwd / word)]
        scripts = [word for word in named if word.endswith(CODE)]
        modules = (f"{word.replace('.', os.sep)}.py" for flag, word in pairwise(words) if flag == "-m")
        named += [name for name in modules if _is_file_or_folder(cwd / name)]
        self._folders = {name for name in named if (cwd / name).is_dir()}
        self.named = [f"{name}/" if name in self._folders else name for name in dict.fromkeys(named)]
        entries = list(islice(_entries((cwd / scripts[0]).parent if scripts else cwd), MOST_ENTRIES))
        code = [os.path.relpath(entry, cwd) for entry in entries if entry.endswith((*CODE, *CONFIGS))]
        data = (os.path.relpath(entry, cwd) for entry in entries if entry.endswith(DATA_SUFFIXES))
        names = [*named, *code, *islice(filter(_may_be_data, data), MOST_DATA_FILES)]
        self._stamps = {name: _stamp(cwd / name) for name in names}
        self.digests: dict[str, str] = {
            name: earlier.digests[name]
            if earlier and earlier._stamps.get(name) == stamp
            else _digest(cwd / name, stamp)
            for name, stamp in self._stamps.items()
        }

    @cached_property
    def files(self) -> dict[str, str]:
        """Each file's name, by its absolute path."""
        names = (name for name in self.digests if name not in self._folders)
        return {os.path.abspath(self._cwd / name): name for name in names}  # noqa: PTH100

    def names_of(self, paths: Iterable[str]) -> list[str]:
        return [self.files[path] for path in paths if path in self.files]

    def record(
        self,
        names: list[str],
        reference: Reference | None,
        is_done: bool,
        read: Iterable[str] = (),
        several: bool = False,
    ) -> ProgramRecord:
        """The record of the job that has run since, and has read the files at these absolute paths.

        With `several`, it stands for several jobs, of which some may have started after a folder was changed.
        """
        now = Sources(self._words, self._cwd, self)
        at_start = {name: digest for name, digest in self.digests.items() if name not in self._folders}
        written = {name: x for name, x in now.digests.items() if now._stamps[name] != self._stamps.get(name)}
        written |= {name: UNREADABLE for name in at_start if not os.path.lexists(self._cwd / name)}
        before = self.digests if several else at_start
        changed = {name: UNKNOWN for name, digest in before.items() if written.get(name, digest) != digest}
        return ProgramRecord(
            now.digests | at_start | changed,
            names,
            reference,
            now.named,
            written if is_done else None,
            self.names_of(read),
        )


def digests_now(names: Iterable[str], cwd: Path) -> dict[str, str]:
    return {name: _digest(cwd / name, _stamp(cwd / name)) for name in names}


def are_unchanged(digests: Mapping[str, str], cwd: Path) -> bool:
    """True if the files still have these digests."""
    return digests_now(digests, cwd) == digests


def _may_be_data(path: str) -> bool:
    return not NOT_DATA.search(path) or any("data" in part.lower() for part in Path(path).parent.parts)


def _is_file_or_folder(path: Path) -> bool:
    # os.path, because its functions do not raise on a name that no file could have
    return os.path.isfile(path) or os.path.isdir(path)  # noqa: PTH112, PTH113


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


def _stamp(path: Path) -> str:
    """A file's size and time of change, or a digest of those of a folder's files."""
    try:
        if path.is_dir():
            start = len(os.path.join(path, ""))  # noqa: PTH118
            files = filter(os.path.isfile, islice(_entries(path), MOST_ENTRIES))
            listed = sorted((file[start:], *_size_and_time(file)) for file in files)
            return sha256(ascii(listed).encode()).hexdigest()[:16]
        return "{} bytes at {}".format(*_size_and_time(path))
    except OSError:
        return UNREADABLE


def _size_and_time(path: str | Path) -> tuple[int, int]:
    status = os.stat(path)  # noqa: PTH116
    return status.st_size, status.st_mtime_ns


def _digest(path: Path, stamp: str) -> str:
    """A digest of a small file's contents. For anything else, its stamp."""
    try:
        if path.is_file() and path.stat().st_size <= MOST_BYTES:
            return sha256(path.read_bytes()).hexdigest()[:16]
    except OSError:
        return UNREADABLE
    return stamp
