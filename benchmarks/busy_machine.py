"""Times a job under default settings against OMP_NUM_THREADS=1, with one of two cores taken and with none."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import fmean

from benchmarks import commands

# A job's words, its steps, whether a core is taken, and what its ratio should be
CASES = (
    ("task=tiny_text", 600, True, "under 1.2"),
    ("task=text", 100, True, "near 1"),
    ("task=text", 100, False, "under 1"),
)


@contextmanager
def one_core_taken() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            yield
        finally:
            other.kill()


def seconds(folder: Path, words: tuple[str, ...], threads: str | None) -> float:
    os.environ.pop("OMP_NUM_THREADS", None)
    os.environ.update({"OMP_NUM_THREADS": threads} if threads else {})
    return commands.lrexp(folder, *words, "device=cpu").seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the steps")
    parser.add_argument("--cases", type=int, default=len(CASES), help="run only so many of the cases")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    for task, steps, is_busy, wanted in CASES[: arguments.cases]:
        words = (task, f"steps={round(steps * arguments.scale)}")
        with tempfile.TemporaryDirectory() as scratch, one_core_taken() if is_busy else nullcontext():
            first, single, second = (Path(scratch, name) for name in ("first", "single", "second"))
            # Just before and just after its rival, because a machine's speed drifts
            before, theirs = seconds(first, words, None), seconds(single, words, "1")
            ours = fmean([before, seconds(second, words, None)])
            same = (first / "trace.csv").read_bytes() == (second / "trace.csv").read_bytes()
        print(
            f"{' '.join(words)}, {'one core taken' if is_busy else 'idle'}: {ours:.1f} s against "
            f"{theirs:.1f} s with one thread, {ours / theirs:.2f} times as long (wanted: {wanted}). "
            f"Its two runs have {'the same' if same else 'other'} losses.",
            flush=True,
        )


if __name__ == "__main__":
    main()
