"""Makes a table of the history in the `.wandb` files of one Weights & Biases run."""

# mypy: disable-error-code="import-untyped, import-not-found"

import io
import json
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lrexp.errors import InputError
from lrexp.readers.parsing import json_text, records
from lrexp.readers.parsing.extras import importing
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.names import HasRates, is_rate, numbers_rows
from lrexp.readers.parsing.text import CUT_OFF, check_size, plain_text

MAGIC = b":W&B\xe1\xbe\0"
# The file is LevelDB's log: blocks of pieces, each with a checksum, a length and a kind.
BLOCK_SIZE, PIECE = 2**15, struct.Struct("<IHB")
# The kinds of piece that end a record
WHOLE, LAST = 1, 4
FOLDER = re.compile(r"(?:offline-|dry)?run-(?P<time>\d{8}_\d{6})-(?P<id>.+)")
NOT_METRICS = ("_timestamp", "_runtime", "_wandb")


def is_run_file(path: Path) -> bool:
    """True for a file that starts or is named as W&B's are."""
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC or path.suffix == ".wandb"


def is_run_folder(path: Path) -> bool:
    """True for the folder of one launch, or for a link to it."""
    return bool(FOLDER.fullmatch(path.resolve().name if path.name in ("", "latest-run") else path.name))


def launches(folder: Path) -> list[Path]:
    """The `.wandb` file in a launch's folder, after those of the earlier launches of its run."""
    folder = folder.resolve()
    own, files = FOLDER.fullmatch(folder.name), sorted(folder.glob("*.wandb"))[:1]
    if own is None or not files:
        return files
    named = filter(None, (FOLDER.fullmatch(each.name) for each in folder.parent.iterdir()))
    earlier = sorted((x["time"], x[0]) for x in named if x["id"] == own["id"] and x["time"] < own["time"])
    before = (folder.parent / name / files[0].name for _, name in earlier)
    return [*(x for x in before if x.is_file() and x.stat().st_size), *files]


def latest_launches(paths: Sequence[Path]) -> list[Path]:
    """The paths without the folders of launches that a later one resumes."""
    named = {path: match for path in paths if (match := FOLDER.fullmatch(path.name))}
    latest = {(x.parent, named[x]["id"]): x for x in sorted(named, key=lambda x: named[x]["time"])}
    return [x for x in paths if x not in named or latest[x.parent, named[x]["id"]] == x]


def history_table(paths: Sequence[Path], keeps: HasRates) -> LogTable:
    """A row for each step of the history. The run's config and its printed output come with it."""
    run = _Run()
    table = records.list_table(run.rows(paths), keeps, kind="wandb")
    printed = plain_text(io.StringIO("".join(run.printed + list(run.unfinished.values())), newline=None))
    notes = (CUT_OFF,) * run.is_cut_off
    return replace(table, arguments=run.config, ended=run.ended, printed=printed, notes=notes)


@dataclass
class _Run:
    """Collects what the records hold beside the history."""

    config: dict[str, object] = field(default_factory=dict)
    printed: list[str] = field(default_factory=list)
    # The start of a line, for each stream
    unfinished: dict[int, str] = field(default_factory=lambda: defaultdict(str))
    ended: bool = False
    is_cut_off: bool = False

    def rows(self, paths: Sequence[Path]) -> Iterator[dict[str, object]]:
        """The history's rows, and then one of the scores that only the summary has."""
        with importing("wandb", "a Weights & Biases run"):
            from google.protobuf.message import DecodeError
            from wandb.proto import wandb_internal_pb2
        messages: Any = wandb_internal_pb2
        summary: dict[str, Any] = {}
        names: set[str] = set()
        try:
            for record in (messages.Record.FromString(x) for path in paths for x in self._records(path)):
                kind = record.WhichOneof("record_type")
                if kind == "history":
                    row = _values(record.history.item)
                    if record.history.HasField("step"):
                        row.setdefault("_step", record.history.step.num)
                    names.update(row)
                    yield row
                elif kind == "summary":
                    summary.update((_name(item), item) for item in record.summary.update)
                else:
                    self._add(kind, record)
            scores = (item for name, item in summary.items() if name.partition("/")[0] not in names)
            rest = {
                x: y for x, y in _values(scores).items() if not (x in names or is_rate(x) or numbers_rows(x))
            }
        except (DecodeError, json.JSONDecodeError) as error:
            raise InputError(f"it is a damaged .wandb file ({error})") from error
        if rest:
            yield rest

    def _add(self, kind: str, record: Any) -> None:
        if kind in ("run", "config"):
            config = record.run.config if kind == "run" else record.config
            self.config.update(_values(config.update))
        elif kind in ("output", "output_raw"):
            output = getattr(record, kind)
            lines, end, rest = (self.unfinished[output.output_type] + output.line).rpartition("\n")
            self.printed.append(lines + end)
            # A progress bar ends no line.
            lines, end, self.unfinished[output.output_type] = rest.rpartition("\r")
            self.printed.append(lines + end)
        elif kind == "exit":
            self.ended = record.exit.exit_code == 0

    def _records(self, path: Path) -> Iterator[bytes]:
        """The whole records of a file. The wandb package has their messages, but no reader in Python."""
        check_size(path.stat().st_size)
        data = path.read_bytes()
        if not data.startswith(MAGIC):
            raise InputError(
                "it is a damaged .wandb file (it does not start as one)" if data else "it is empty"
            )
        place, used, record = len(MAGIC), len(data.rstrip(b"\0")), b""
        self.ended, self.is_cut_off = False, False
        while place < used:
            left = BLOCK_SIZE - place % BLOCK_SIZE
            if left < PIECE.size:
                place += left
                continue
            checksum, size, kind = PIECE.unpack(data[place : place + PIECE.size].ljust(PIECE.size, b"\0"))
            end = place + PIECE.size + size
            if zlib.crc32(data[place + PIECE.size - 1 : end]) != checksum or not kind:
                if end <= used or end > place + left:
                    raise InputError(f"it is a damaged .wandb file (wrong checksum at byte {place:,})")
                self.is_cut_off = True
                return
            record, place = record + data[place + PIECE.size : end], end
            if kind in (WHOLE, LAST):
                yield record
                record = b""
        self.is_cut_off = bool(record)


def _name(item: Any) -> str:
    return str(item.key or "/".join(item.nested_key))


def _values(items: Iterable[Any]) -> dict[str, object]:
    """The value of each item by its name, without W&B's own, and without images, tables and histograms."""
    values = {_name(item): json_text.parse(item.value_json or "null") for item in items}
    media = tuple(name.removesuffix("_type") for name in values if name.endswith("/_type"))
    return {
        name: value
        for name, value in values.items()
        if not (name.startswith((*NOT_METRICS, *media)) or (isinstance(value, dict) and "_type" in value))
    }
