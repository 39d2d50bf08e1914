"""Reads a file as text, however it was saved, and names the file in errors."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from lrexp.errors import InputError

STDIN = Path("-")
MAX_BYTES = 2 * 2**30
COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# With one such character, an emoji for example, Python takes four bytes for every character of a text.
WIDE = re.compile("[\U00010000-\U0010ffff]")
BATCH_CHARACTERS = 2**20
CUT_OFF = "Its end is cut off. The rows before that count."


class Unreadable(InputError):
    """An `InputError` whose message already names the file."""


class NoRates(InputError):
    """The source has no learning rates. It may still have metrics."""


class CutOffGzip(InputError):
    """A gzip file ends too soon. `text` is what it has before the cut."""

    def __init__(self, text: str) -> None:
        super().__init__("its gzip data is cut off")
        self.text = text


class _Gzip(gzip.GzipFile):
    """Ends at a cut, so that the data before it is not lost with an exception."""

    cut_off = False

    def read1(self, size: int = -1) -> bytes:
        try:
            return super().read1(size)
        except EOFError:
            self.cut_off = True
            return b""


class _NoRatesIn(Unreadable, NoRates):
    """`NoRates`, with the file's name."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns an error in the block into one that starts with "Cannot read PATH:"."""
    try:
        yield
    except OSError as error:
        raise Unreadable(f"Cannot read {path}: {error.strerror}.") from error
    except RecursionError as error:  # from the JSON or YAML parser, or from a walk over its result
        raise Unreadable(f"Cannot read {path}: it is nested too deeply.") from error
    except Unreadable:
        raise
    except InputError as error:
        kind = _NoRatesIn if isinstance(error, NoRates) else Unreadable
        raise kind(f"Cannot read {path}: {str(error).rstrip('.')}.") from error


def check_size(size: int) -> None:
    """Refuses a file of more than `MAX_BYTES`."""
    if size > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES // 2**30} GiB")


def read_text(path: Path) -> str:
    """The `plain_text` of a file or of standard input, unpacked if it is gzip.

    A byte that is not Unicode is replaced, which changes no number.
    """
    if path != STDIN:
        check_size(path.stat().st_size)
    opened: Any = sys.stdin.buffer if path == STDIN else path.open("rb")
    try:
        with io.BufferedReader(opened) as file:
            data: Any = _Gzip(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            # A log that was emptied while its program ran starts with zero bytes.
            encoding = json.detect_encoding(re.sub(rb"^\0{4,}", b"", data.peek(4)))
            with io.TextIOWrapper(data, encoding, errors="replace") as stream:
                text = plain_text(stream)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"its gzip data is damaged ({error})") from error
    except UnicodeError as error:
        raise InputError(f"it is not text ({error})") from error
    if not text or text.isspace():
        raise InputError("it is empty")
    # Binary data is a tenth such characters in any encoding, and text has next to none.
    if sum(not (x.isprintable() or x in "\t\n\b\x1b") for x in text[:1000]) >= min(len(text), 1000) / 20:
        raise InputError("it is not text. If it is compressed or a workbook, unpack it or save it as CSV")
    if isinstance(data, _Gzip) and data.cut_off:
        # The last line may end in the middle of a number. The only line may be a whole JSON document's.
        raise CutOffGzip(text[: text.rfind("\n") + 1] or text)
    # As copied from a chat or a README
    return re.sub(r"(?m)^```\w*$", "", text) if text.startswith("```") else text


def plain_text(stream: TextIO) -> str:
    """The stream's text with plain spaces, and without colour codes or a crash's zero bytes."""
    batches, size = [], 0
    while batch := stream.read(BATCH_CHARACTERS) + stream.readline(BATCH_CHARACTERS):
        check_size(size := size + len(batch))
        if size > BATCH_CHARACTERS and not batch.isascii():
            batch = WIDE.sub("\N{REPLACEMENT CHARACTER}", batch)
        batches.append(COLOUR_CODE.sub("", batch.replace("\0", "")).replace("\N{NO-BREAK SPACE}", " "))
    return "".join(batches)


def text_batches(text: str, start: int = 0, end: int | None = None) -> Iterator[str]:
    """About a megabyte of whole lines at a time, so that a long log is never in memory twice.

    The line end between two batches is in neither.
    """
    end = len(text) if end is None else end
    while start < end:
        stop = text.find("\n", start + BATCH_CHARACTERS, end)
        stop = end if stop < 0 else stop
        yield text[start:stop]
        start = stop + 1
