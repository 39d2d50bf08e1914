"""The arguments in a Hugging Face `training_args.bin`, read from its pickle's opcodes and never run."""

import pickletools
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lrexp.readers.stated import WINDOW, flattened

FILE = "training_args.bin"
CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
# What a process learns of its machine
OF_MACHINE = ("distributed_state", "deepspeed_plugin", "hf_deepspeed_config", "_setup_devices")


@dataclass
class _Object:
    """Stands for an object that the pickle would build: what it would be built from, and its attributes."""

    parts: list[Any]
    attributes: dict[Any, Any] = field(default_factory=dict)


def training_arguments(run: Path) -> dict[str, str]:
    """The arguments saved in a run's folder or its checkpoints, or beside its log. Empty without any."""
    below = (file for depth in range(3) for file in sorted(run.glob("*/" * depth + FILE)))
    for file in filter(Path.is_file, below if run.is_dir() else [run.parent / FILE]):
        # A damaged file states nothing, like one that a copy of the run has left out.
        with suppress(Exception), zipfile.ZipFile(file) as archive:
            with archive.open(next(x for x in archive.namelist() if x.endswith("data.pkl"))) as pickled:
                saved = _parsed(pickled.read(WINDOW)).attributes
            return flattened({key: _plain(x) for key, x in saved.items() if not key.endswith(OF_MACHINE)})
    return {}


def _parsed(pickled: bytes) -> Any:
    """What a pickle of protocol 2, as `torch.save` writes it, holds. Each object is an `_Object`."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    for opcode, argument, _ in pickletools.genops(pickled):
        name, before = opcode.name, opcode.stack_before
        if name in ("BINPUT", "LONG_BINPUT"):
            memo[argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name == "MARK":
            marks.append(len(stack))
        elif name not in ("PROTO", "STOP"):
            is_marked = pickletools.markobject in before
            start = (
                marks.pop() - before.index(pickletools.markobject) if is_marked else len(stack) - len(before)
            )
            stack[start:] = [_result(name, argument, stack[start:])]
    return stack[-1]


def _result(opcode: str, argument: Any, taken: list[Any]) -> Any:
    """What an opcode leaves on the stack, in place of the items that it takes."""
    if opcode.startswith("APPEND"):
        getattr(taken[0], "parts", taken[0]).extend(taken[1:])
    elif opcode.startswith("SETITEM"):
        getattr(taken[0], "attributes", taken[0]).update(zip(map(str, taken[1::2]), taken[2::2], strict=True))
    elif opcode == "BUILD":
        taken[0].attributes.update(taken[1] if isinstance(taken[1], dict) else {"state": taken[1]})
    elif opcode in ("REDUCE", "NEWOBJ"):
        return _Object(list(taken[1]))
    elif "TUPLE" in opcode or opcode == "EMPTY_LIST":
        return taken
    else:
        return {} if opcode == "EMPTY_DICT" else CONSTANTS.get(opcode, argument)
    return taken[0]


def _plain(value: Any, depth: int = 4) -> Any:
    """An enum as its value, a set in order, and any other object as its attributes."""
    if isinstance(value, _Object):
        parts = [sorted(each, key=str) if isinstance(each, list) else each for each in value.parts]
        value = value.attributes or (parts[0] if len(parts) == 1 else parts)
    if isinstance(value, dict):
        return {key: _plain(each, depth - 1) for key, each in value.items() if depth}
    return [_plain(each, depth - 1) for each in value if depth] if isinstance(value, list) else value
