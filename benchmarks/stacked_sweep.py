"""A stacked sweep beside plain loops and a plain Hydra app: 64 digits jobs of 2000 steps."""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable, Collection
from dataclasses import astuple
from pathlib import Path

import torch

import lrexp
from benchmarks import commands, plain_loop
from lrexp.training import loop
from lrexp.training.digits import digits
from lrexp.training.divergence import Divergence
from lrexp.training.stacked.stack import LONGEST_STRETCH, Stack
from lrexp.training.stacked.survey import survey
from lrexp.training.trainee import READ_EVERY, Recipe, Subject, Trainee

STEPS = 2000
SCHEDULES = {"cosine": lrexp.Cosine, "linear": lrexp.Linear, "wsd": lrexp.WSD, "onecycle": lrexp.OneCycle}
PEAKS = (1e-3, 3e-3, 1e-2, 3e-2)
JOBS = list(itertools.product(SCHEDULES, PEAKS, range(4)))
PARTS = ("training", "command", "joblib", "text", "scale")
# A step's matrix products: forward, to the weights, and to the inputs of all layers but the first
FLOPS = 2 * 64 * (3 * (64 * 64 + 64 * 10) + 2 * 64 * 64)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def trainee(schedule: str, peak: float, seed: int, device: str) -> Trainee:
    torch.manual_seed(seed)
    subject = Subject(digits(), torch.device(device))
    optimizer = torch.optim.AdamW(subject.task.model.parameters(), lr=peak, fused=True)
    return Trainee(subject, optimizer, SCHEDULES[schedule](optimizer, STEPS), Recipe(64, seed), Divergence())


def new_stack(device: str) -> Stack:
    trainees = [trainee(*job, device) for job in JOBS]
    stack = Stack(trainees, survey(trainees[0]))
    for row in range(len(trainees)):
        stack.take(row)
    return stack


def single(device: str) -> None:
    one = trainee(*JOBS[0], device)
    with loop.suitable_threads(one):
        for _ in range(STEPS // READ_EVERY):
            loop.train(one, READ_EVERY, lambda: False)


def plain(jobs: list[tuple[str, float, int]], device: str, threads: int) -> float:
    data, before = plain_loop.load(device), torch.get_num_threads()
    torch.set_num_threads(threads)
    taken = seconds(lambda: [plain_loop.train(plain_loop.Config(*job, STEPS, device), *data) for job in jobs])
    torch.set_num_threads(before)
    return taken


def large_product(device: str) -> float:
    size = 2048 if device == "cpu" else 8192
    matrix = torch.randn(size, size, device=device)
    return 2 * size**3 / min(seconds(lambda: (matrix @ matrix)[0, 0].item()) for _ in range(5)) / 1e9


def show(what: str, ours: float, theirs: float, wanted: float) -> None:
    ratio = f"{theirs / ours:5.2f} times as fast (wanted: {wanted})"
    print(f"{what:48}{ours:6.2f} s against {theirs:6.2f} s: {ratio}", flush=True)


def time_training(device: str, threads: int) -> None:
    turns = [(seconds(lambda: single(device)), plain(JOBS[:1], device, threads)) for _ in range(5)]
    ours, theirs = map(min, zip(*turns, strict=True))
    show("one job's training, against the plain loop", ours, theirs, 0.9)
    started, stack = time.perf_counter(), new_stack(device)
    ours, theirs, parts = time.perf_counter() - started, 0.0, STEPS // LONGEST_STRETCH
    # In turns, so that a machine whose speed drifts favours neither
    for part in range(parts):
        ours += seconds(lambda: stack.train(LONGEST_STRETCH))
        theirs += plain(JOBS[part::parts], device, threads)
    show("training alone, against 64 plain loops", ours, theirs, 8)
    reached = FLOPS * STEPS * len(JOBS) / ours / 1e9
    print(f"The stack reached {reached:.0f} GFLOP/s, and one large product {large_product(device):.0f}.")
    if device == "cpu":
        with torch.profiler.profile() as profile:
            stack.train(100)
        costs = sorted(
            ((each.self_cpu_time_total, each.key) for each in profile.key_averages()), reverse=True
        )
        total = sum(cost for cost, _ in costs)
        print("Its profile:", ", ".join(f"{name} {cost / total:.0%}" for cost, name in costs[:5]), flush=True)


def time_commands(parts: Collection[str], device: str, threads: int, scratch: Path) -> None:
    folders = (scratch / str(number) for number in itertools.count())
    peaks = ("-m", f"lr={','.join(map(str, PEAKS))}", f"device={device}")
    grid = (*peaks, f"schedule={','.join(SCHEDULES)}", f"steps={STEPS}")

    def app(word: str) -> float:
        folder = f"hydra.sweep.dir={next(folders)}"
        return commands.python(plain_loop.__file__, *grid, "seed=range(4)", word, folder).seconds

    # The median of three, because it is short enough for a hiccup to matter
    ours = sorted((commands.lrexp(next(folders), *grid, "seed=range(4)") for _ in range(3)), key=astuple)[1]
    if "command" in parts:
        show("the whole command, against the basic launcher", ours.seconds, app(f"threads={threads}"), 5)
    if "joblib" in parts:
        show("the whole command, against joblib", ours.seconds, app("hydra/launcher=joblib"), 2.5)
    if "text" in parts:
        text = (*peaks, "task=text", "steps=200", "seed=range(4)")
        together = commands.lrexp(next(folders), *text)
        alone = commands.lrexp(next(folders), *text, "hydra/launcher=basic")
        show("16 text jobs of 200 steps, against one by one", together.seconds, alone.seconds, 1)
    if "scale" in parts:
        many = commands.lrexp(next(folders), *grid, "seed=range(40)")
        print(f"640 jobs take {many.seconds / ours.seconds:.1f} times as long as 64 (wanted: at most 10),")
        print(f"and {many.megabytes / ours.megabytes:.2f} times their {ours.megabytes:.0f} MB (at most 2).")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    device = arguments.device
    threads = min((1, 2), key=lambda count: min(plain(JOBS[:1], device, count) for _ in range(2)))
    print(f"{commands.machine(device)}. The plain loop is quickest with {threads} of 1 and 2 threads.")
    if "training" in arguments.parts:
        time_training(device, threads)
    if set(arguments.parts) - {"training"}:
        with tempfile.TemporaryDirectory() as scratch:
            time_commands(arguments.parts, device, threads, Path(scratch))


if __name__ == "__main__":
    main()
