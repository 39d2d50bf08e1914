"""Command lines that can be pasted into a shell."""

import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

# Names that Hydra reads as something other than text, in any letter case
NOT_TEXT = ("null", "true", "false", "inf", "nan")


def command_line(*words: str, program: Sequence[str] = ()) -> str:
    """`python -m lrexp.run` with these arguments, and the program that takes the place of a task."""
    after = ["--", *program] if program else []
    return " ".join(map(shell_word, ["python", "-m", "lrexp.run", *words, *after]))


def shell_word(word: str) -> str:
    """The word, quoted for this platform's shell if it must be."""
    return subprocess.list2cmdline([word]) if sys.platform == "win32" else shlex.quote(word)


def printable(text: str) -> str:
    """The text with its control characters escaped, for a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def key_of(override: str) -> str:
    """The key that a Hydra override sets, adds or removes."""
    return override.partition("=")[0].lstrip("+~").strip()


def shown_path(path: Path, cwd: Path | None = None) -> Path:
    """The path relative to the current folder, if it lies below that."""
    cwd = cwd or Path.cwd()
    return path.relative_to(cwd) if path.is_relative_to(cwd) else path


def resume_override(path: Path) -> str:
    """`resume=PATH`, quoted so that Hydra reads the path back even if it looks like a number or syntax."""
    text = path.as_posix()
    if text[0] == "~" or ("/" not in text and (text.lower() in NOT_TEXT or not text[0].isalpha())):
        text = f"./{text}"
    if not re.fullmatch(r"[\w./:-]+", text, re.ASCII):
        # OmegaConf's escapes, and then Hydra's around them
        text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
        text = "'" + re.sub(r"(\\*)('|\Z)", lambda found: found[1] * 2 + (found[2] and "\\'"), text) + "'"
    return f"resume={text}"
