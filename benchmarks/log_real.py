"""How often `lrexp check` is right on folders of labelled logs.

Each folder has an `expected.json`, which lists objects with the keys `file`, `faults` (rules) and, if it is
labelled, `shape` and `also_ok` (other shapes that describe the points). The shape `other` is none of lrexp's,
and `plateau` is `step`. A faulty log should get a warning or an error, and a healthy one none.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from lrexp.analysis.check import check
from lrexp.errors import InputError
from lrexp.readers.sources import load

GOALS = {"read": (0.97, 1), "right shape": (0.93, 1), "fault found": (0.85, 1), "false alarm": (0, 0.01)}


def judge(path: Path, label: dict[str, Any]) -> tuple[dict[str, bool], str]:
    """The outcomes on one log, and lrexp's answer in words. A log that is refused has no shape or finding."""
    shape: str | None = None
    warned: set[str] = set()
    try:
        found = check(load(path))
        shape = "other" if found.fit is None else found.fit.shape
        warned = {each.rule for each in found.findings if each.severity != "note"}
        answer = f"{shape} {sorted(warned)}"
    except InputError as error:
        answer = str(error)
    outcomes = {"read": shape is not None}
    if "shape" in label:
        outcomes["right shape"] = shape in [
            label["shape"].replace("plateau", "step"),
            *label.get("also_ok", []),
        ]
    if faults := set(label.get("faults", [])):
        outcomes |= {"fault found": bool(warned), "fault found under its rule": warned == faults}
    else:
        outcomes["false alarm"] = bool(warned)
    return outcomes, answer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    counts: Counter[tuple[str, bool]] = Counter()
    for folder in parser.parse_args().folders:
        for label in json.loads((folder / "expected.json").read_text()):
            outcomes, answer = judge(folder / label["file"], label)
            counts.update(outcomes.items())
            if any(hit == (name == "false alarm") for name, hit in outcomes.items()):
                wanted = f"{label.get('shape', '')} {label.get('faults', [])}"
                print(f"{folder / label['file']}: wanted {wanted}, got {answer}")
    met = True
    for name in sorted({name for name, _ in counts}):
        hits, among = counts[name, True], counts[name, True] + counts[name, False]
        low, high = GOALS.get(name, (0.0, 1.0))
        met &= low <= hits / among <= high
        print(f"{name}: {hits} of {among} ({hits / among:.1%})")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
