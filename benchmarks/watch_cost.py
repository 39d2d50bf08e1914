"""What `lrexp watch` costs the program, and how the watcher fares with ten million updates.

python -m benchmarks.watch_cost [--only update|set|start|memory|long] [--updates N]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from lrexp import probe
from lrexp.probe.writer import DIRECT_UPDATES, Writer
from lrexp.programs.options import Options
from lrexp.programs.printer import Printer
from lrexp.programs.rates import Driven
from lrexp.programs.recording import RECORD
from lrexp.programs.running import prepare_probe
from lrexp.programs.watcher import Watcher
from lrexp.programs.watching import POLL_SECONDS

# Prints the time of its first update, and its resident memory after a tenth of its updates and after all
PROGRAM = """
import sys, time, psutil, torch
steps = int(sys.argv[1])
weight = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
for step in range(1, steps + 1):
    optimizer.step()
    scheduler.step()
    if step == 1:
        print(time.time())
    if step in (steps // 10, steps):
        print(psutil.Process().memory_info().rss)
"""
# The updates for each second of the long run
PACE = 1000


def update_cost(folder: Path, rounds: int, rates: Driven | None = None) -> None:
    """Takes turns with and without the probe in one process, which cancels the machine's drift."""
    import torch

    from lrexp.probe.hooks import Probe

    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
    optimizer = torch.optim.AdamW([{"params": layer.parameters()} for layer in (model[0], model[2])])
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10**6)
    inputs, labels = torch.randn(160, 64), torch.randint(10, (160,))

    def seconds(updates: int) -> float:
        started = time.process_time()
        for _ in range(updates):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
            scheduler.step()
        return (time.process_time() - started) / updates

    pairs = []
    for _ in range(rounds):
        seconds(5)
        plain = seconds(500)
        watching = Probe(prepare_probe(folder, rates, look_ahead=rates is None))
        watching.install()
        watching.hook()
        seconds(DIRECT_UPDATES)  # in which the probe follows the scheduler closely, and writes each update
        pairs.append((plain, seconds(500)))  # with one of its reviews
        watching.uninstall()
    plain, ratio = statistics.median(a for a, _ in pairs), statistics.median(b / a for a, b in pairs)
    how = "with the probe" if rates is None else "with its rates set"
    print(f"update: {plain * 1e3:.2f} ms plain, and {ratio:.3f} times that {how} ({rounds} pairs)")


def run_program(folder: Path, steps: int, watched: bool) -> list[float]:
    """The seconds until the first update, and the two sizes of memory."""
    prefix = [sys.executable, "-m", "lrexp", "watch", "--out", str(folder), "--steps", str(steps), "--"]
    started = time.time()
    command = [*prefix * watched, sys.executable, "-c", PROGRAM, str(steps)]
    first, *sizes = map(float, subprocess.run(command, capture_output=True, check=True).stdout.split())
    return [first - started, *sizes]


def start_cost(folder: Path, rounds: int) -> None:
    pairs = [[run_program(folder, 10, watched)[0] for watched in (False, True)] for _ in range(rounds)]
    plain, watched = (min(column) for column in zip(*pairs, strict=True))
    print(f"start: first update after {plain:.2f} s, and {watched - plain:.2f} s later when watched")


def memory_growth(folder: Path, steps: int) -> None:
    _, early, late = run_program(folder, steps, watched=True)
    grown = (late - early) / 1e3
    print(f"memory: the program grows by {grown:,.0f} kB from update {steps // 10:,} to {steps:,}")


class Timed(Printer):
    """Notes when a rebound is named."""

    named: float | None = None

    def say(self, heading: str, text: str = "", picture: Sequence[str] = ()) -> None:
        if "rebound" in heading:
            self.named = time.monotonic()


def long_run(folder: Path, updates: int, seconds: float) -> None:
    """Gives the watcher the files of a run with no look ahead, and then the run's next seconds in real time.

    Half-way through those, the cosine passes its end and rebounds.
    """
    printer = Timed()
    watcher = Watcher(Options().prepare_probe(folder), [], Options(), printer)
    writer = Writer(watcher.probe_folder)
    writer.event("optimizer", optimizer=0, kind="SGD", weights=1, start=0, resumed=False, own_rate=None)
    end = updates + int(seconds * PACE / 2)

    def write(first: int, last: int) -> None:
        records = np.zeros(last - first, RECORD)
        records["rate"] = 0.05 * (1 + np.cos(np.pi * np.arange(first, last) / end))
        with Path(f"{writer.stem}{probe.RATES}").open("ab") as file:
            records.tofile(file)

    def cost(action: Callable[[], None]) -> float:
        started = time.process_time()
        action()
        return time.process_time() - started

    write(0, updates)
    backlog, busy, done, started = cost(watcher.poll), 0.0, updates, time.monotonic()
    while (elapsed := time.monotonic() - started) < seconds:
        time.sleep(POLL_SECONDS)
        write(done, done := updates + int(elapsed * PACE))
        busy += cost(watcher.poll)
    writer.close()
    delay = (
        "never" if printer.named is None else f"{printer.named - started - seconds / 2:.1f} s after it began"
    )
    print(
        f"long: {updates:,} updates are read, written and checked in {backlog:.1f} s. From there on, at "
        f"{PACE:,} a second, the watcher uses {busy / seconds:.1%} of a core, and names a "
        f"rebound {delay}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("update", "set", "start", "memory", "long"))
    parser.add_argument("--updates", type=int, default=10**7, help="of the long run")
    arguments = parser.parse_args()
    parts: dict[str, Callable[[Path], None]] = {
        "update": lambda folder: update_cost(folder, 15),
        "set": lambda folder: update_cost(folder, 15, Driven(np.linspace(1e-3, 0, 1000), {0: [1, 1]})),
        "start": lambda folder: start_cost(folder, 3),
        "memory": lambda folder: memory_growth(folder, 100_000),
        "long": lambda folder: long_run(folder, arguments.updates, 20),
    }
    for name, part in parts.items():
        if arguments.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))


if __name__ == "__main__":
    main()
