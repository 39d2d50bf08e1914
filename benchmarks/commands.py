"""Runs commands for the benchmarks, and measures them."""

import csv
import os
import platform
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
# Reading the memory takes milliseconds from the cores that are being timed.
SAMPLE_SECONDS = 0.5


@dataclass(frozen=True)
class Cost:
    seconds: float
    # The most that the process and its children held at once
    megabytes: float


def _memory(process: psutil.Process) -> int:
    """Where the system can tell, a page that several processes share counts once."""
    sizes = [each.memory_full_info() for each in (process, *process.children(recursive=True))]
    return sum(getattr(size, "pss", size.rss) for size in sizes)


def python(*words: object) -> Cost:
    command, sizes, ended = [sys.executable, *map(str, words)], [0], threading.Event()

    def sample() -> None:
        while not ended.wait(SAMPLE_SECONDS):
            with suppress(psutil.Error):
                sizes.append(_memory(psutil.Process(process.pid)))

    started = time.perf_counter()
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        threading.Thread(target=sample, daemon=True).start()
        _, complaints = process.communicate()
    ended.set()
    if process.returncode:
        raise SystemExit(complaints.decode())
    return Cost(time.perf_counter() - started, max(sizes) / 2**20)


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
