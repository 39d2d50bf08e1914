"""Bytes become the text that was saved."""

import gzip
import lzma
import os
import sys
import tracemalloc
import zlib
from pathlib import Path

import pytest

import lrexp
from lrexp.errors import InputError
from lrexp.readers.parsing.text import read_text

SHAKESPEARE = (Path(lrexp.__file__).parent / "tasks/data/shakespeare.txt.xz").read_bytes()
RUSSIAN = "Все счастливые семьи похожи друг на друга, каждая несчастливая семья несчастлива по-своему.\n" * 9  # noqa: RUF001


BARS = "\r 45%|████▌     | 45/100\x1b[A" * 90 + "lr=0.1\n"


@pytest.mark.parametrize("text", ["é", "# coding: latin-1\né", "100%|██████▏   | 5/8 → 🔥", RUSSIAN])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_unicode_comes_back_exactly(text, encoding, pack, saved):
    assert read_text(saved(pack(text.encode(encoding)))) == text


def test_shakespeare_comes_back_exactly(saved):
    data = lzma.decompress(SHAKESPEARE)
    assert read_text(saved(data)) == data.decode()


@pytest.mark.parametrize(
    "data",
    [
        BARS.encode("utf-16")[:-1] + b"\0\n",
        BARS.encode() + b"\xe2\x96",
        BARS.encode() + b"\xff\0\0",
        bytes(10_001) + BARS.encode(),
        (RUSSIAN + "lr=0.1\n").encode("cp1251"),
    ],
    ids=["UTF-16", "half a character", "zeros after", "zeros before", "a Windows code page"],
)
def test_bytes_that_are_not_unicode_change_no_number(data, saved):
    assert "lr=0.1\n" in read_text(saved(data))


@pytest.mark.parametrize("data", [SHAKESPEARE[:9000], zlib.compress(RUSSIAN.encode())], ids=["xz", "zlib"])
def test_binary_data_is_not_text(data, saved):
    with pytest.raises(InputError, match="it is not text"):
        read_text(saved(data))


@pytest.mark.parametrize("piped", [False, True])
def test_a_small_log_takes_little_memory_even_if_its_size_is_unknown(piped, saved, monkeypatch):
    """Under `ulimit -v`, memory that is only reserved counts too."""
    log = "step 1 lr 0.1\n" * 150
    read_end, write_end = os.pipe()
    with os.fdopen(write_end, "w") as pipe:
        pipe.write(log)
    with os.fdopen(read_end) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        tracemalloc.start()
        text = read_text(Path("-") if piped else saved(gzip.compress(log.encode())))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert text == log and peak < 8 * 2**20
