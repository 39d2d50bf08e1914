"""Makes a table of the scalars in TensorBoard's event files."""

# protobuf comes with an extra, and has no types.
# mypy: disable-error-code="import-untyped, import-not-found"

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lrexp.errors import InputError
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.names import HasRates
from lrexp.readers.parsing.series import Points, series_table
from lrexp.readers.parsing.text import NoRates, check_size

# A record is its length, a checksum, the event and another checksum.
HEADER, FOOTER_SIZE = struct.Struct("<Q4x"), 4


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
    done = 0
    for path in paths:
        check_size(path.stat().st_size)
        for tag, done, value in _scalars(path):
            if tag not in is_kept:
                is_kept[tag], points[tag] = with_metrics or has_rates([tag]), Points()
            if is_kept[tag]:
                points[tag].add(done, value)
    if not points:
        raise NoRates("it has no rates, nor any other scalar")
    return replace(series_table("events", points, has_rates, with_metrics), done=done)


def _scalars(path: Path) -> Iterator[tuple[str, int, float]]:
    """The tag, step and value of each scalar in the file."""
    try:
        from google.protobuf.message import DecodeError
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError as error:
        raise InputError(
            "it is a TensorBoard event file, which needs the tensorboard package: "
            "pip install 'lrexp[tensorboard]'"
        ) from error
    try:
        for event in map(Event.FromString, _records(path.read_bytes())):
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    yield value.tag, event.step, value.simple_value
                elif value.HasField("tensor") and value.tensor.dtype in (1, 2):  # float32, float64
                    tensor = make_ndarray(value.tensor)
                    if tensor.size == 1:
                        yield value.tag, event.step, float(tensor.item())
    except (DecodeError, ValueError, OverflowError, MemoryError) as error:
        raise InputError(f"its events are damaged ({error})") from error


def _records(data: bytes) -> Iterator[bytes]:
    """The whole records of a file. tensorboard's own loader would spend most of its time on checksums."""
    start, last = HEADER.size, len(data) - FOOTER_SIZE
    while start <= last and (end := start + HEADER.unpack_from(data, start - HEADER.size)[0]) <= last:
        yield data[start:end]
        start = end + FOOTER_SIZE + HEADER.size
