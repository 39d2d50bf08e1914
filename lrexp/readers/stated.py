"""What a run states about itself: its arguments, in its log and in the files beside it, and its progress.

Only the start and the end of a log are searched, so the cost does not grow with its length. Nothing that a
file holds is run or unpickled.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import median

from lrexp.errors import InputError
from lrexp.readers.parsing import yaml_text
from lrexp.readers.parsing.names import RATE_WORD
from lrexp.readers.parsing.text import read_text
from lrexp.trace import RateLog, Stated

# The characters that are searched at each end of a log, and the size of the largest file of arguments
WINDOW = 2**18
# The files in which trainers save their arguments. Where two have one key, the first wins.
ARGUMENT_FILES = (
    "hparams.yaml", "args.yaml", "args.json", "opt.yaml", "hyp.yaml", "params.json", "training_args.json",
    "training_args.yaml", ".hydra/config.yaml", "config.yaml", "config.yml", "config.json",
    "adapter_config.json", "config.py",
)  # fmt: skip
# The folders inside a run's own, whose logs are described by the files one level up
INNER_FOLDER = re.compile(r"checkpoint-\d+|vis_data|tensorboard|tb|tb_logs|tf_logs|csv")
SECRET = re.compile(r"(?:^|[._-])(?:token|key|apikey|secret|password)$", re.IGNORECASE)
# Several values of one key are joined by this.
AND = " | "

NUMBER = r"\d+\.?\d*(?:e[-+]?\d+)?"
# The arguments end at the first line of progress.
PROGRESS = re.compile(
    r"loss['\"]?[ :=|]+['\"]?\d+\.(?:\d{3}|\d+[,| ]+\S)|(?:epoch|step|iter|iteration)[ :\[]{1,12}\d+ ?/ *\d"
    rf"|(?<![\w-])(?:epoch|step|iter)[ :\[]{{1,12}}\d.{{0,200}}?\W{RATE_WORD}[ :=\[]+\d",
    re.IGNORECASE,
)
# Such a line lists arguments, although one of them may be named like a loss.
ARGUMENT_LINE = re.compile(r"Namespace\(|\s--\w")
# What a logger puts before a message: the time, the level, its own name
PREFIX = re.compile(
    r"(?:\[[^\]]{1,80}\]:? ?|[\d/:,. -]{8,40}(?=\D)(?:\| |>> +)?"
    r"|(?:[\w.]{1,40}(?: - |\s))?(?:INFO|DEBUG|WARNING)(?::\w+:| *[-|:])? ?(?:[\w.]{1,40} [-|] )?)*"
)
KEY = r"[A-Za-z_][\w./-]{0,80}"
VALUE = (
    r"""'[^']{0,500}'|"[^"]{0,500}"|\[[^\[\]{}=]{0,500}\]|\([^(){}=]{0,500}\)|<[^<>]{0,500}>"""
    r"|[^\s,(){}\[\]]{1,500}(?![^\s,)}\]])"
)
PAIR = re.compile(rf"""(?<![\w./-])['"]?(?P<key>{KEY})['"]?(?:: | ?= ?)(?P<value>{VALUE})""")
FLAG = re.compile(rf"(?<!\S)--(?P<key>{KEY})(?:[= ]+(?!--)(?P<value>{VALUE}))?")
# A line with one argument, whose name may have spaces: `Num Epochs = 3`, or Megatron's `lr ...... 0.1`
ONE_PAIR = re.compile(
    rf"""['"]?(?P<key>{KEY}(?: [\w-]+){{0,3}}?)['"]?(?:\s*[:=]\s*| \.{{3,}} )(?P<value>{VALUE}),?"""
)
# A line under which further arguments are nested
SECTION = re.compile(rf"""['"]?(?P<key>{KEY})['"]?(?::$| ?[:=] ?(?:dict\(|[\[{{]))""")

RATE = re.compile(rf"{RATE_WORD}[\w/]*['\"]?[ :=\[]+({NUMBER})")
ETA = re.compile(
    r"(?<![a-z])(?:eta|remaining)(?:_seconds|_time)?['\"]?[ :=]+['\"]?(?:(?P<days>\d+) days?, )?"
    rf"(?P<time>\d+:\d\d(?::\d\d)?|{NUMBER}(?=[,}}]))"
)
EPOCH = re.compile(rf"(?<![\w-])epoch(?:\(train\))?['\"]?[ :=\[]+['\"]?({NUMBER})")
# What trainers print once their loop has ended, and not after an error
CLOSING_WORDS = re.compile(
    r"train_runtime|(?<!pre)training (?:is |has )?(?:completed?|finished|done)\b|finished training"
    r"|done training|`trainer.fit` stopped: `max_"
)


def with_stated(log: RateLog, path: Path, text: str) -> RateLog:
    """The log with what its `text` and the files beside it state. What its reader has filled in wins."""
    arguments, notes = stated_arguments(path, text)
    arguments = flattened({**arguments, **log.stated.arguments})
    stated = _with_progress(log, text[-WINDOW:].lower())
    return replace(log, path=path, stated=replace(stated, arguments=arguments)).noting(*notes)


def stated_arguments(path: Path, text: str) -> tuple[dict[str, str], list[str]]:
    """The arguments in a log's `text` and in the files beside it, and a note on each unreadable file."""
    arguments, notes = {}, []
    for file in reversed(argument_files(path)):
        try:
            arguments.update(file_arguments(file))
        except (InputError, OSError, ValueError, RecursionError):
            notes.append(f"{file.name} beside it cannot be read, so its arguments are left out.")
    return flattened({**arguments, **printed_arguments(text)}), notes


def flattened(arguments: Mapping[str, object]) -> dict[str, str]:
    """Nested arguments under dotted keys, with each value as text. Those named like a secret are left out."""

    def pairs(key: str, value: object) -> Iterator[tuple[str, str]]:
        if isinstance(value, Mapping):
            for name, each in value.items():
                yield from pairs(f"{key}.{name}" if key else str(name), each)
        elif isinstance(value, list) and any(isinstance(each, Mapping | list) for each in value):
            yield from pairs(key, dict(enumerate(value)))
        elif not SECRET.search(key):
            yield key, f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)

    return dict(pairs("", arguments))


def argument_files(path: Path) -> list[Path]:
    """The files of arguments that belong to a log, or to a folder of event files. The nearest come first."""
    if not path.exists() or not (path.is_dir() or path.is_file()):  # standard input, or a pipe
        return []
    folder = path if path.is_dir() else path.parent
    folders = [folder, folder.resolve().parent] if INNER_FOLDER.fullmatch(folder.resolve().name) else [folder]
    files = (each / name for each in folders for name in ARGUMENT_FILES)
    # Any other config.py is a program's source.
    files = (file for file in files if file.suffix != ".py" or file.parent.resolve().name == "vis_data")
    return [file for file in files if file != path and file.is_file() and 0 < file.stat().st_size <= WINDOW]


def file_arguments(path: Path) -> dict[str, str]:
    """The arguments in a JSON or YAML file, or in mmengine's `config.py`."""
    text = read_text(path)
    if path.suffix == ".py":
        return _listed_arguments(text)
    document = json.loads(text) if path.suffix == ".json" else yaml_text.nested(text)
    if not isinstance(document, dict):
        return {}
    if "_wandb" in document:  # Weights & Biases wraps each value, and adds notes of its own.
        wrapped = (key for key, each in document.items() if isinstance(each, dict) and key != "_wandb")
        document = {key: document[key].get("value") for key in wrapped}
    return flattened(document)


def printed_arguments(text: str) -> dict[str, str]:
    """The arguments that a log prints before its first line of progress, in any of the usual forms."""
    head = text[:WINDOW]
    starts = (head.rfind("\n", 0, match.start()) + 1 for match in PROGRESS.finditer(head))
    end = next((at for at in starts if not ARGUMENT_LINE.search(head[at:].partition("\n")[0])), None)
    # A table has no such line, and no arguments. Nor has a JSON document.
    if end is None or re.match(r'\s*\[?\s*\{\s*\n\s*"', head):
        return {}
    # mmcv's first row has its config as one JSON string.
    return _listed_arguments(
        head[:end].replace("\\n", "\n") if head.startswith('{"env_info"') else head[:end]
    )


def _listed_arguments(text: str) -> dict[str, str]:
    """The arguments on any of the text's lines."""
    found: dict[str, dict[str, None]] = {}
    for key, value in _pairs(text.splitlines()):
        found.setdefault(key.replace(" ", "_"), {})[value.strip("'\"")] = None
    return {key: AND.join(each) for key, each in found.items()}


def _pairs(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The key and the value of each argument. An indented key is named after the sections above it."""
    sections: list[tuple[int, str]] = []
    for whole in lines:
        line = PREFIX.sub("", whole, count=1) if whole[:1] != " " else whole
        indent, line = len(line) - len(line.lstrip(" -" if line.lstrip()[:2] == "- " else None)), line.strip()
        sections = [each for each in sections if each[0] < indent]
        line = line.removeprefix("- ")
        if section := SECTION.match(line):
            sections.append((indent, section["key"]))
        if single := ONE_PAIR.fullmatch(line):
            matches = [single]
            sections = sections[:-1] if section else sections
        else:
            matches = list(FLAG.finditer(line))
            # One pair among other words is a message, unless it stands in brackets.
            others = list(PAIR.finditer(line))
            matches = matches or (others if len(others) > 1 or re.search(r"[({]", line) else [])
        for match in matches:
            yield ".".join([*(name for _, name in sections), match["key"]]), match["value"] or "True"


def _with_progress(log: RateLog, tail: str) -> Stated:
    """What the log states, with how far its run got by the last row. `tail` is its end, in lower case."""
    lines = tail.split("\n")
    rated = [(number, match) for number, line in enumerate(lines) if (match := RATE.search(line))]
    if log.holds_other_runs:
        last = log.trace.rates[:, -1]
        while rated and not any(math.isclose(float(rated[-1][1][1]), x, rel_tol=1e-9) for x in last):
            rated.pop()
    if not rated:
        return log.stated
    rows = [lines[number] for number, _ in rated]
    after = "" if log.holds_other_runs else "\n".join(lines[rated[-1][0] :])
    epoch = EPOCH.search(rows[-1]) or EPOCH.search("\n".join(lines[max(rated[-1][0] - 3, 0) : rated[-1][0]]))
    rows_left = _rows_left(rows, log.unit == "epoch" or log.steps_per_epoch is not None)
    return replace(
        log.stated,
        epoch=log.stated.epoch if epoch is None else float(epoch[1]),
        rows_left=log.stated.rows_left if rows_left is None else rows_left,
        ended=log.stated.ended or CLOSING_WORDS.search(after) is not None,
    )


def _rows_left(rows: list[str], has_epochs: bool) -> float | None:
    """How many more rows the last ETA has time for. None without one, or if it is only an epoch's."""
    etas = [(_seconds(eta), EPOCH.search(row)) for row in rows[-500:] if (eta := ETA.search(row))]
    if len(etas) < 2:
        return None
    seconds = [each for each, _ in etas]
    epochs = [epoch and float(epoch[1]) for _, epoch in etas]
    if (has_epochs or epochs[-1] is not None) and all(
        epoch is None or epoch.is_integer() for epoch in epochs
    ):
        # A run's ETA goes on falling where an epoch begins, and an epoch's starts again.
        starts = [i for i in range(1, len(etas)) if epochs[i] != epochs[i - 1]]
        if not starts or 2 * sum(seconds[i] > 2 * seconds[i - 1] for i in starts) >= len(starts):
            return None
    return rows_left_by(seconds)


def rows_left_by(seconds: Sequence[float]) -> float | None:
    """How many more rows a run's last ETA has time for, given each row's. Infinite if they do not fall."""
    seconds = seconds[-500:]
    if len(seconds) < 2:
        return None
    start = max((i for i in range(1, len(seconds)) if seconds[i] > 3 * seconds[i - 1] + 60), default=0)
    falls = [
        (before - after) / 5 for before, after in zip(seconds[start:], seconds[start + 5 :], strict=False)
    ]
    pace = median(falls or [before - after for before, after in pairwise(seconds)])
    return seconds[-1] / pace if pace > 0 else (math.inf if seconds[-1] > 1 else 0.0)


def _seconds(eta: re.Match[str]) -> float:
    parts = reversed(eta["time"].split(":"))
    return 86_400 * int(eta["days"] or 0) + math.fsum(float(x) * 60**place for place, x in enumerate(parts))
