"""A search of a program: `lr=auto` against Hydra's Optuna sweeper, and the time that lrexp adds to a job.

The command after `--` has `{seed}` and `{dir}`. Without one, it is examples/plain_program.
"""

import argparse
import compileall
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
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
    """Times a sweep that sets a cosine, while as many plain runs go one after the other on another core.

    A shared machine's speed drifts by tens of percent, so times that are taken in turns cannot show 5%.
    """
    # The program as it is and the cosine have a job for each seed.
    seeds = options.timed_jobs // 2
    words = ["schedule=cosine", f"seed=range({seeds})", f"metric={options.metric}"]

    def plain_runs(folder: Path) -> float:
        started = time.perf_counter()
        for job in range(2 * seeds):
            command = [word.format(seed=job % seeds, dir=folder / str(job)) for word in options.command]
            subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
        return time.perf_counter() - started

    os.environ["OMP_NUM_THREADS"] = "1"
    compileall.compile_dir(ROOT / "lrexp", quiet=1)  # as pip does when it installs
    for repeat in range(options.repeats):
        folder = scratch / f"timed{repeat}"
        with ThreadPoolExecutor(1) as thread:
            plain = thread.submit(plain_runs, scratch / f"plain{repeat}")
            ours, theirs = sweep(folder, words, options.command), plain.result()
        rows = summary(folder)
        if len(rows) != 2 * seeds:
            raise SystemExit(f"The sweep has {len(rows)} jobs, and there were {2 * seeds} plain runs.")
        between = ours - sum(float(row["seconds"]) for row in rows)
        print(
            f"{len(rows)} jobs of {theirs / len(rows):.1f} s: the sweep takes {ours / theirs:.3f} times as "
            f"long as the plain runs (wanted: under 1.05). For {between:.1f} s of that, no job runs.",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr-flag", default="--lr", help="the program's option for its rate")
    parser.add_argument("--metric", default="val_loss", help="a loss that the program prints")
    parser.add_argument("--range", default="1e-5,1", help="the interval that Optuna searches")
    parser.add_argument("--repeats", type=int, default=2, help="searches of each kind, or timed sweeps")
    parser.add_argument("--seeds", type=int, default=4, help="fresh seeds for each pick")
    parser.add_argument("--timed-jobs", type=int, default=0, help="time so many jobs, and compare no picks")
    parser.add_argument("command", nargs="*")
    options = parser.parse_args()
    # So many epochs make a job last over ten seconds.
    options.command = options.command or [*EXAMPLE, *["--epochs=260"] * bool(options.timed_jobs)]
    print(machine("cpu"))
    with tempfile.TemporaryDirectory() as scratch:
        (compare_times if options.timed_jobs else compare_picks)(options, Path(scratch))


if __name__ == "__main__":
    main()
