"""Makes a table of the scalars in TensorBoard's event files."""

# protobuf comes with an extra, and has no types.
# mypy: disable-error-code="import-untyped, import-not-found"

import json
import struct
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrexp.errors import InputError
from lrexp.readers.parsing.extras import importing
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.names import HasRates
from lrexp.readers.parsing.series import Points, series_table
from lrexp.readers.parsing.text import NoRates, check_size
from lrexp.trace import Steps

# A record is its length, a checksum, the event and another checksum.
HEADER, FOOTER_SIZE = struct.Struct("<Q4x"), 4
# Longer records hold images and their like, and their checksums are not verified.
SCALARS_SIZE = 1024
# The texts in which Hugging Face's `Trainer` logs its arguments and the model's config, as JSON
ARGUMENT_TAGS = ("args/text_summary", "model_config/text_summary")
# detectron2's ETA, and what the `Trainer` logs once it has ended
ETA_TAG, CLOSING_TAG = "eta_seconds", "train/train_runtime"


def is_event_file(path: Path) -> bool:
    """True if the file starts with the record of a version, as every event file does."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(64)
    return head[4:8] == bytes(4) and b"brain.Event:" in head


def event_table(paths: Sequence[Path], has_rates: HasRates, with_metrics: bool) -> LogTable:
    """One table of all the files, with a column for each tag. A restarted run has a file for each launch."""
    points: dict[str, Points] = {}
    is_kept: dict[str, bool] = {}
    arguments: dict[str, object] = {}
    etas, done = [], 0
    for path in paths:
        check_size(path.stat().st_size)
        for tag, step, value in _values(path):
            if isinstance(value, bytes):
                with suppress(ValueError, TypeError):
                    arguments.update(json.loads(value))
                continue
            if tag not in is_kept:
                is_kept[tag], points[tag] = with_metrics or has_rates([tag]), Points()
            if is_kept[tag]:
                points[tag].add(step, value)
            if tag == ETA_TAG:
                etas.append(value)
            done = step
    if not points:
        raise NoRates("it has no rates, nor any other scalar")
    table = series_table("events", points, has_rates, with_metrics)
    return replace(table, done=done, arguments=arguments, etas=etas, ended=CLOSING_TAG in points)


def _values(path: Path) -> Iterator[tuple[str, int, float | bytes]]:
    """The tag, step and value of each scalar in the file, and of each text of arguments."""
    with importing("tensorboard", "a TensorBoard event file"):
        from google.protobuf.message import DecodeError
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.util.tensor_util import make_ndarray
    try:
        for event in map(Event.FromString, _records(path.read_bytes())):
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    yield value.tag, event.step, value.simple_value
                elif value.tag in ARGUMENT_TAGS:
                    yield value.tag, event.step, b"".join(value.tensor.string_val)
                elif value.HasField("tensor") and value.tensor.dtype in (1, 2):  # float32, float64
                    tensor = make_ndarray(value.tensor)
                    if tensor.size == 1:
                        yield value.tag, event.step, float(tensor.item())
    except (DecodeError, ValueError, OverflowError, MemoryError) as error:
        raise InputError(f"its events are damaged ({error})") from error


def _records(data: bytes) -> Iterator[bytes]:
    """The records of a file, but for one that a crash cut off. Raises ValueError if one is damaged."""
    places, place, used = array("q", [0]), 0, len(data.rstrip(b"\0"))
    while place < used and place + HEADER.size <= len(data):
        place += HEADER.size + HEADER.unpack_from(data, place)[0] + FOOTER_SIZE
        places.append(min(place, len(data) + 1))
    heads, ends = np.asarray(places)[:-1], np.asarray(places)[1:] - FOOTER_SIZE
    starts, content = heads + HEADER.size, np.frombuffer(data, np.uint8)
    is_whole = ends + FOOTER_SIZE <= len(data)
    is_short = is_whole & (ends - starts <= SCALARS_SIZE)
    bad_length = ~_has_checksum(content, heads, heads + 8)
    is_whole[is_short] = _has_checksum(content, starts[is_short], ends[is_short])
    # Only the last record may be incomplete, or end in zero bytes.
    if len(
        bad := np.flatnonzero((bad_length & (starts <= used)) | (~is_whole & (ends + FOOTER_SIZE <= used)))
    ):
        raise ValueError(f"the record at byte {heads[bad[0]]:,} has a wrong checksum")
    for start, end in zip(starts[is_whole].data, ends[is_whole].data, strict=True):
        yield data[start:end]


def _has_checksum(content: NDArray[np.uint8], starts: Steps, ends: Steps) -> NDArray[np.bool_]:
    """True for each stretch of bytes that its checksum follows. tensorboard's check goes byte by byte."""
    from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import CRC_TABLE

    table, right = np.array(CRC_TABLE, np.uint32), np.zeros(len(starts), dtype=bool)
    for size in np.unique(ends - starts):
        rows = np.flatnonzero(ends - starts == size)
        stretches = np.lib.stride_tricks.sliding_window_view(content, size + FOOTER_SIZE)[starts[rows]]
        crc: Any = np.full(len(rows), 0xFFFFFFFF, np.uint32)
        for column in stretches.T[:size]:
            crc = table[crc.astype(np.uint8) ^ column] ^ (crc >> 8)
        masked = ((~crc >> 15) | (~crc << 17)) + np.uint32(0xA282EAD8)
        right[rows] = masked == stretches[:, size:].copy().view("<u4")[:, 0]
    return right
