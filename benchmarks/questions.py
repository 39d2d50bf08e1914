"""The fine-tune of docs/huggingface.md: is a short sentence of Shakespeare's a question?"""

import csv
import lzma
import re
from pathlib import Path

from lrexp.tasks.text import DATA

MODEL = "distilbert/distilbert-base-uncased"


def write_questions(path: Path, limit: int | None = None) -> Path:
    """Writes the sentences, each labelled by the mark that is cut from its end. Returns the path."""
    plays = " ".join(lzma.decompress(DATA.read_bytes()).decode().split())
    found = re.findall(r"(?<=[.?!:] )([A-Z][a-z]*(?: [a-zI]+){3,6})([.?])", plays)
    rows = [(words, "question" if mark == "?" else "statement") for words, mark in found[:limit]]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return path
