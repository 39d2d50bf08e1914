"""How often a range test's suggestion is within 3 times of a peak that a real sweep finds best or tied.

The rule was chosen on seeds 0 to 4, so this uses others. Text takes minutes, and so has a smaller sweep.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.commands import lrexp, machine, summary

PEAKS = {
    "digits": {"adamw": "1e-4,3e-4,1e-3,3e-3,1e-2,3e-2,0.1,0.3", "sgd": "3e-3,1e-2,3e-2,0.1,0.3,1,3"},
    "text": {"adamw": "3e-3,1e-2,3e-2", "sgd": "0.03,0.1,0.3,1"},
}
SWEEP_SEEDS = {"digits": 5, "text": 1}


def hits(folder: Path, words: list[str], sweep: list[str]) -> list[bool]:
    lrexp(folder / "range", *words, "schedule=rangetest")
    lrexp(folder / "sweep", *words, *sweep)
    verdict = json.loads((folder / "sweep/verdict.json").read_text())
    suggested = [float(row["suggested_lr"] or "nan") for row in summary(folder / "range")]
    good = [setting["lr"] for setting in (verdict["best"], *verdict["tied"])]
    near = [any(1 / 3 <= rate / peak <= 3 for peak in good) for rate in suggested]
    near_best = sum(1 / 3 <= rate / good[0] <= 3 for rate in suggested)
    print(f"{folder.name}: {sum(near)} of 5 ({near_best} for the best alone)")
    print(
        f"  suggested {', '.join(f'{rate:.2g}' for rate in suggested)}; best, then tied: {good}", flush=True
    )
    return near


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tasks", nargs="+", default=["digits", "text"])
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--keep", type=Path, help="a folder for the sweeps")
    arguments = parser.parse_args()
    first = arguments.first_seed
    seeds = f"seed=range({first},{first + 5})"
    print(machine(arguments.device))
    near = []
    with tempfile.TemporaryDirectory() as scratch:
        for task in arguments.tasks:
            for optimizer, peaks in PEAKS[task].items():
                words = ["-m", f"task={task}", f"optimizer={optimizer}", seeds, f"device={arguments.device}"]
                sweep = [f"lr={peaks}", f"seed=range({first},{first + SWEEP_SEEDS[task]})"]
                near += hits(Path(arguments.keep or scratch, f"{task}-{optimizer}"), words, sweep)
    print(f"{sum(near)} of {len(near)} (wanted: 9 in 10)")


if __name__ == "__main__":
    main()
