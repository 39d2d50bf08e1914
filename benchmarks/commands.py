"""Runs commands for the benchmarks, and measures them."""

import csv
import os
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Cost:
    seconds: float
    # The largest resident size that the process reached
    megabytes: float


def python(*words: object) -> Cost:
    started, largest = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as complaints:
        command = [sys.executable, *map(str, words)]
        process = psutil.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=complaints)
        # Sampled, because the system's own figure starts from the size of the parent
        while process.poll() is None:
            with suppress(psutil.Error):
                largest = max(largest, process.memory_info().rss)
            time.sleep(0.02)
        if process.returncode:
            complaints.seek(0)
            raise SystemExit(complaints.read())
    return Cost(time.perf_counter() - started, largest / 2**20)


def lrexp(folder: Path, *words: object) -> Cost:
    return python("-m", "lrexp.run", *words, f"hydra.run.dir={folder}", f"hydra.sweep.dir={folder}")


def summary(folder: Path) -> list[dict[str, str]]:
    with (folder / "summary.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def machine(device: str) -> str:
    import torch

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    card = f"{torch.cuda.get_device_name()}, " if device.startswith("cuda") else ""
    return f"{card}{cores} {platform.machine()} cores, torch {torch.__version__}"
