"""Parses JSON. Numbers stay text, because their digits show how they were rounded."""

import json
import re
from typing import Any

DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)


def starts_like_document(text: str) -> bool:
    """True if the text starts as one JSON object or list of rows does, and not as JSON Lines."""
    return bool(re.match(r"\s*(\{|\[\s*[\[{]|//|/\*)", text)) and not re.match(
        r"\s*\{[^\n]*\}[ \t,]*\n\s*\{", text[: 2**20]
    )


def parse(text: str) -> Any:
    """The value of strict JSON. Raises `json.JSONDecodeError` for anything else."""
    return DECODER.decode(text)


def is_cut_off(error: json.JSONDecodeError) -> bool:
    """True if the error is in the document's last item, as where a crash has cut it off."""
    is_last = error.msg != "Extra data" and error.doc.find(",", error.pos) < 0
    return is_last or error.msg.startswith("Unterminated string")


def parse_cut_off(text: str) -> Any:
    """The value of a document whose end is cut off, without its last item. None if it has no other."""
    import jiter

    try:
        return jiter.from_json(text[: max(text.rfind(","), 0)].encode(), partial_mode="trailing-strings")
    except ValueError:
        return None
