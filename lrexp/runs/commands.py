"""Command lines that can be pasted into a shell."""

import re
import shlex
from pathlib import Path


def command_line(*words: str) -> str:
    return shlex.join(["python", "-m", "lrexp.run", *words])


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~").strip()


def shown_path(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def resume_override(path: Path) -> str:
    """Quoted for Hydra, where the path has a character that it would read as syntax."""
    text = str(shown_path(path))
    if not re.fullmatch(r"[\w./-]*[/a-z-][\w./-]*", text, re.ASCII):
        text = "'" + text.replace("'", "\\'").replace("${", "\\${") + "'"
    return f"resume={text}"
