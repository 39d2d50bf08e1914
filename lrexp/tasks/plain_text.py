"""Reads the text of a task's file. Its encoding is never guessed."""

import json
from pathlib import Path

from lrexp.errors import SettingError


def read_text(key: str, path: str, encoding: str | None) -> str:
    """The text of the file that the setting `key` names, with `\\n` as its line end. May raise `OSError`."""
    data = Path(path).expanduser().read_bytes()
    used = encoding or json.detect_encoding(data)
    not_text = SettingError(
        {key: path}, "is not plain text: it has NUL bytes, as an archive or a workbook has. Save it as UTF-8."
    )
    try:
        text = data.decode(used)
    except LookupError as error:
        raise SettingError({"encoding": encoding}, "is no text encoding. Give one such as cp1252.") from error
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(used, errors="replace")
        if b"\0" in data[:1000] and "16" not in used and "32" not in used:
            raise not_text from error
        line = before.replace("\r\n", "\n").replace("\r", "\n").count("\n") + 1
        raise SettingError(
            {key: path},
            f"has a byte that is not {used.removesuffix('-sig')} in line {line}, after "
            f"{before[-30:].rpartition(chr(10))[2]!r}. Correct that line, or if the whole file has another "
            "encoding, name it, as in task.encoding=cp1252.",
        ) from error
    if "\0" in text:
        raise not_text
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
