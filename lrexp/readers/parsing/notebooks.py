"""What a notebook has printed: the outputs in a Jupyter notebook, or the log that Kaggle keeps of one."""

import io
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import Any

from lrexp.errors import InputError
from lrexp.readers.parsing.text import plain_text

# How such a file starts. Colab saves the cells after its metadata.
START = r'\s*(?:\[\s*\{\s*"stream_name"|\{\s*"(?:cells|nbformat)"|\{\s*"metadata"(?s:.*?)"nbformat)'


def printed_text(document: Any) -> str:
    """The text of all the outputs, in the order of the cells. Each row of a table becomes a line."""
    try:
        if isinstance(document, list):
            pieces = [piece.get("data", "") for piece in document]
        else:
            pieces = [piece for cell in document["cells"] for piece in _pieces(cell.get("outputs", []))]
        return plain_text(io.StringIO("".join(pieces), newline=None))
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"it is a damaged notebook, or older than format 4 ({error!r})") from error


def _pieces(outputs: list[dict[str, Any]]) -> Iterator[str]:
    """The text of one cell's outputs. A stream's line may go on in its next piece."""
    stream = None
    for output in outputs:
        yield "" if output.get("name", "") == stream else "\n"
        stream = output.get("name")
        shown = output.get("data", {})
        if "<table" in (page := "".join(shown.get("text/html", ""))):
            table = _TableLines()
            table.feed(page)
            yield "\n".join(table.lines)
        else:
            yield "".join(output.get("text") or shown.get("text/plain", ""))


class _TableLines(HTMLParser):
    """Writes each row of a table, such as pandas and the `Trainer` show, as `Epoch: 3 | Loss: 0.5`."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._names: list[str] = []
        self._cells: list[str] = []
        self._has_data = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag == "table":
            self._names = []
        elif tag == "tr":
            self._cells, self._has_data = [], False
        elif tag in ("th", "td"):
            self._cells.append("")
            self._has_data |= tag == "td"

    def handle_data(self, data: str) -> None:
        if self._cells:
            self._cells[-1] += data

    def handle_endtag(self, tag: str) -> None:
        if tag != "tr":
            return
        cells = [" ".join(cell.split()) for cell in self._cells]
        if self._has_data and not self._names:
            self.lines.append(" ".join(cells))
        elif self._has_data:
            self.lines.append(" | ".join(f"{x}: {y}" for x, y in zip(self._names, cells, strict=False) if x))
        else:
            # pandas names its index on a second row.
            self._names = [x or y for x, y in zip(self._names or cells, cells, strict=False)]
