"""`lrexp check` on long logs: tables against the csv module, and other logs against the same rows as CSV."""

import argparse
import csv
import json
import math
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

MOST_AGAINST_CSV = 5
# The memory for printed lines, as a multiple of the file's size
MOST_MEMORY = 5
# For ten times the rows. A table's memory is too small at a tenth of them to be measured as closely.
MOST_GROWTH, MOST_MEMORY_GROWTH = 10, 12

# The row of a step and its rate, in a run of some length
Row = Callable[[int, float, int], str]
# A header, and the rows
TABLES: dict[str, tuple[str, Row]] = {
    "step,lr at full precision": ("step,lr", lambda step, rate, _: f"{step},{rate!r}"),
    "Lightning's metrics.csv": (
        "epoch,lr-AdamW,step,train_loss",
        lambda step, rate, _: (
            f"{step // 5000},,{step // 2},{1 + rate!r}" if step % 2 else f",{rate!r},{step // 2},"
        ),
    ),
}
AS_CSV: tuple[str, Row] = ("step,loss,lr", lambda step, rate, _: f"{step},{loss_at(step):.6f},{rate:.6e}")
PRINTED: dict[str, Row] = {
    "Printed lines": lambda step, rate, _: f"step {step} | loss {loss_at(step):.6f} | lr {rate:.6e}",
    "Progress bars": lambda step, rate, rows: (
        f"{100 * step // rows:3d}%|{'█' * (10 * step // rows):10}| {step + 1}/{rows} "
        f"[{step // 600:02d}:{step // 10 % 60:02d}, loss={loss_at(step):.3g}, lr={rate:.6e}]"
    ),
}


def rate_at(step: int, rows: int) -> float:
    warmup = rows // 20
    return 3e-4 * min(step / warmup, (1 + math.cos(math.pi * max(step - warmup, 0) / (rows - warmup))) / 2)


def loss_at(step: int) -> float:
    return 2 + math.sin(step)


def write_log(path: Path, header: str, row: Row, rows: int) -> Path:
    with path.open("w", encoding="utf-8") as file:
        print(header, file=file)
        file.writelines(f"{row(step, rate_at(step, rows), rows)}\n" for step in range(rows))
    return path


def write_events(path: Path, rows: int) -> Path:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    with path.open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=1.0, file_version="brain.Event:2").SerializeToString())
        for step in range(rows):
            summary = {"value": [{"tag": "lr", "simple_value": rate_at(step, rows)}]}
            writer.write(Event(wall_time=1.0, step=step, summary=summary).SerializeToString())
    return path


def with_csv(path: Path) -> None:
    with path.open(newline="") as file:
        rows = csv.reader(file)
        next(rows)
        for row in rows:
            [float(cell) for cell in row if cell]


def measure(tool: str, path: Path) -> None:
    """Prints the seconds and the bytes of memory that the work adds to the imports."""
    work = with_csv
    if tool == "lrexp":
        import scipy.optimize  # noqa: F401

        from lrexp.analysis.check import check
        from lrexp.readers.sources import load

        def work(path: Path) -> None:
            if not check(load(path), expected="cosine").clean:
                raise SystemExit(f"{path} got the wrong answer")

    memory, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    work(path)
    seconds = time.perf_counter() - start
    print(json.dumps([seconds, 1024 * max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory, 1)]))


def compare(folder: Path, rows: int, repeats: int, only_printed: bool) -> bool:
    """Prints the figures, and returns whether they meet the goals."""

    def best(path: Path, tool: str = "lrexp") -> tuple[float, int]:
        command = [sys.executable, "-m", "benchmarks.log_speed", "--measure", tool, str(path)]
        seconds, memory = min(json.loads(subprocess.check_output(command)) for _ in range(repeats))
        return seconds, memory

    met, log = True, folder / "log"
    as_csv = best(write_log(log, *AS_CSV, rows))[0]
    for name, row in PRINTED.items():
        tenth = best(write_log(log, "Training", row, rows // 10))[0]
        seconds, memory = best(write_log(log, "Training", row, rows))
        size = log.stat().st_size
        print(
            f"{name}: {rows:,} ({size / 1e6:.0f} MB) take {seconds:.2f} s, {seconds / as_csv:.1f} times the "
            f"{as_csv:.2f} s of the same rows as CSV, and {memory / size:.1f} times the file's size in "
            f"memory. Against a tenth of the lines: {seconds / tenth:.1f} times the time."
        )
        met &= seconds <= min(MOST_AGAINST_CSV * as_csv, MOST_GROWTH * tenth) and memory <= MOST_MEMORY * size
    if only_printed:
        return met
    for name, table in TABLES.items():
        short = best(write_log(log, *table, rows // 10))
        (seconds, memory), plain = best(write_log(log, *table, rows)), best(log, "csv")[0]
        print(
            f"{name}: {rows:,} rows take {seconds:.2f} s, {seconds / plain:.1f} times the csv module's "
            f"{plain:.2f} s. Against a tenth of the rows: {seconds / short[0]:.1f} times the time and "
            f"{memory / short[1]:.1f} times the memory."
        )
        met &= seconds <= min(MOST_AGAINST_CSV * plain, MOST_GROWTH * short[0])
        met &= memory <= MOST_MEMORY_GROWTH * short[1]
    seconds = best(write_events(log, rows))[0]
    print(f"An event file takes {seconds:.2f} s, {seconds / as_csv:.1f} times as long as a CSV table.")
    return met and seconds <= MOST_AGAINST_CSV * as_csv


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=2, help="the fastest counts")
    parser.add_argument("--only-printed", action="store_true", help="leave out the tables and the event file")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        measure(arguments.measure[0], Path(arguments.measure[1]))
        return 0
    with tempfile.TemporaryDirectory() as folder:
        return 0 if compare(Path(folder), arguments.rows, arguments.repeats, arguments.only_printed) else 1


if __name__ == "__main__":
    sys.exit(main())
