"""A search of a program: `lr=auto` against Hydra's Optuna sweeper, and the time that lrexp adds to a job.

The command after `--` has `{seed}` and `{dir}`. Without one, it is examples/plain_program.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.commands import ROOT, machine, python, summary

EXAMPLE = [sys.executable, str(ROOT / "examples/plain_program/train.py"), "--seed={seed}", "--out={dir}"]
JOBS = 12
FIRST_FRESH_SEED = 1000


def sweep(folder: Path, words: Sequence[str], command: Sequence[str]) -> float:
    """Runs a sweep of the command, and returns its seconds."""
    return python("-m", "lrexp.run", "-m", *words, f"hydra.sweep.dir={folder}", "--", *command).seconds


def best_peak(folder: Path) -> float:
    return float(json.loads((folder / "verdict.json").read_text())["best"]["lr"])


def compare_picks(options: argparse.Namespace, scratch: Path) -> None:
    with_lr, metric = [*options.command, f"{options.lr_flag}={{lr}}"], f"metric={options.metric}"
    optuna = ["hydra/sweeper=optuna", f"hydra.sweeper.n_trials={JOBS}", "hydra.sweeper.n_jobs=1"]
    picks = []
    for repeat in range(options.repeats):
        ours, theirs, seed = scratch / f"auto{repeat}", scratch / f"optuna{repeat}", f"seed={100 * repeat}"
        sweep(ours, ["lr=auto", f"trials={JOBS}", seed, metric], options.command)
        interval = [f"lr=tag(log,interval({options.range}))", f"hydra.sweeper.sampler.seed={repeat}"]
        sweep(theirs, [*optuna, *interval, seed, metric], with_lr)
        picks.append((best_peak(ours), best_peak(theirs)))
        print(f"lr=auto picked {picks[-1][0]:.3g} in {len(summary(ours))} jobs, Optuna {picks[-1][1]:.3g}")

    peaks = ",".join(map(repr, {peak for pair in picks for peak in pair}))
    seeds = f"seed=range({FIRST_FRESH_SEED},{FIRST_FRESH_SEED + options.seeds})"
    sweep(scratch / "fresh", [f"lr={peaks}", seeds, metric], with_lr)
    logs: dict[tuple[float, str], float] = {
        (float(row["lr"]), row["seed"]): math.log(float(row[options.metric] or "inf"))
        for row in summary(scratch / "fresh")
    }
    gaps = [
        statistics.fmean(logs[ours, seed] - logs[theirs, seed] for ours, theirs in picks)
        for seed in {seed for _, seed in logs}
    ]
    ratio, error = math.exp(statistics.fmean(gaps)), statistics.stdev(gaps) / math.sqrt(len(gaps))
    print(f"{options.metric} on {len(gaps)} fresh seeds: {ratio:.3f} ± {ratio * error:.3f} times Optuna's")


def compare_times(options: argparse.Namespace, scratch: Path) -> None:
    """Times a sweep that sets a cosine, between two halves of as many plain runs."""

    def plain(seed: int) -> float:
        words = [word.format(seed=seed, dir=scratch / f"plain{seed}") for word in options.command]
        started = time.perf_counter()
        subprocess.run(words, cwd=ROOT, check=True, capture_output=True)
        return time.perf_counter() - started

    half = options.timed_jobs // 2
    times = [plain(seed) for seed in range(half)]
    words = ["schedule=cosine", f"seed=range(0,{2 * half - 1})", f"metric={options.metric}"]
    seconds = sweep(scratch / "timed", words, options.command)
    times += [plain(seed) for seed in range(half, 2 * half)]
    jobs, each = len(summary(scratch / "timed")), statistics.fmean(times)
    ratio = seconds / (jobs * each)
    print(f"{jobs} jobs: {seconds:.1f} s, {ratio:.3f} times as many plain runs of {each:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr-flag", default="--lr", help="the program's option for its rate")
    parser.add_argument("--metric", default="val_loss", help="a loss that the program prints")
    parser.add_argument("--range", default="1e-5,1", help="the interval that Optuna searches")
    parser.add_argument("--repeats", type=int, default=2, help="searches of each kind")
    parser.add_argument("--seeds", type=int, default=4, help="fresh seeds for each pick")
    parser.add_argument("--timed-jobs", type=int, default=0, help="time so many jobs, and compare no picks")
    parser.add_argument("command", nargs="*", default=EXAMPLE)
    options = parser.parse_args()
    print(machine("cpu"))
    with tempfile.TemporaryDirectory() as scratch:
        (compare_times if options.timed_jobs else compare_picks)(options, Path(scratch))


if __name__ == "__main__":
    main()
