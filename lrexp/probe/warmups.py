"""Finds the warm-up lengths that the user has typed, to tell them from those that the program computes."""

from __future__ import annotations

import linecache
import os
import re
import sys
import traceback
from pathlib import Path

_NAME = r"warm[_-]?up(?![\w-]*(?:epoch|ratio))[\w-]*"
OPTION = re.compile(rf"{_NAME}[= ](\d+)(?!\S)", re.I)
# `warmup = 500`, `warmup: int = 500`, `"warmup": 500` or an option's default, with no arithmetic after it
SETTING = re.compile(
    rf"""{_NAME}(?:["']?[ ]*(?::[ ]*int[ ]*=|[=:])|["'],[^()]*?default[ ]*=)"""
    r"[ ]*(\d[\d_]*)[ ]*(?:[,)}#]|$)",
    re.I | re.M,
)
CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml")


def typed_warmups() -> list[int]:
    """Those on the command line. Without any, those in the configs that it names and in the running code."""
    found = OPTION.findall(" ".join(sys.argv[1:]))
    if not found:
        files = {word.rpartition("=")[2] for word in sys.argv[1:] if word.endswith(CONFIG_SUFFIXES)}
        running = {frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())}
        files |= {
            name for name in running if "-packages" not in name and Path(name).parent != Path(__file__).parent
        }
        found = [each for name in files for each in SETTING.findall("".join(linecache.getlines(name)))]
    return sorted({int(each.replace("_", "")) for each in found})


def process_count() -> int:
    """The processes that train together."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_world_size())
    size = os.environ.get("WORLD_SIZE", "")
    return int(size) if size.isdecimal() else 1
