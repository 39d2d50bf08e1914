"""A stacked sweep beside plain loops and a plain Hydra app: 64 digits jobs of 2000 steps."""

import argparse
import compileall
import itertools
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import astuple
from functools import partial
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
import torch

import lrexp
from benchmarks import commands, plain_loop
from lrexp.execution.plan import Facts, make_plan
from lrexp.execution.pool import Stopping
from lrexp.execution.slots import Slot
from lrexp.execution.stacked.cores import usable_cores
from lrexp.execution.stacked.queue import side_by_side
from lrexp.execution.stacked.sizes import even_share, jobs_at_once
from lrexp.execution.stacked.stack import MAX_CHUNK, Stack
from lrexp.execution.stacked.stackable import probe
from lrexp.tasks.digits import digits
from lrexp.training import loop
from lrexp.training.config import RunConfig
from lrexp.training.prepared_task import PreparedTask
from lrexp.training.state import TrainState

Words = tuple[str, ...]

STEPS = 2000
TURNS = 4
SCHEDULES = {"cosine": lrexp.Cosine, "linear": lrexp.Linear, "wsd": lrexp.WSD, "onecycle": lrexp.OneCycle}
PEAKS = (1e-3, 3e-3, 1e-2, 3e-2)
JOBS = list(itertools.product(SCHEDULES, PEAKS, range(4)))
PARTS = ("training", "command", "joblib", "text", "dropout", "scale")
# A step's matrix products: forward, to the weights, and to the inputs of all layers but the first
FLOPS = 2 * 64 * (3 * (64 * 64 + 64 * 10) + 2 * 64 * 64)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def new_state(schedule: str, peak: float, seed: int, device: str) -> TrainState:
    torch.manual_seed(seed)
    prepared = PreparedTask(digits(), torch.device(device))
    optimizer = torch.optim.AdamW(prepared.task.model.parameters(), lr=peak, fused=True)
    return TrainState(
        RunConfig(lr=peak, steps=STEPS, seed=seed), prepared, optimizer, SCHEDULES[schedule](optimizer, STEPS)
    )


def new_stack(jobs: list[TrainState]) -> Stack:
    stack = Stack(jobs, probe(jobs[0]))
    for row in range(len(jobs)):
        stack.copy_in(row)
    return stack


def train_stack(jobs: list[TrainState], slot: Slot, stopping: Stopping) -> Iterator[int]:
    stack = new_stack(jobs)
    for _ in range(STEPS // MAX_CHUNK):
        stack.train(MAX_CHUNK)
    yield sum(each.step for each in jobs)


def rounds_for(device: str) -> Iterator[list[list[TrainState]]]:
    """As a sweep would cut them."""
    waiting = [new_state(*job, device) for job in JOBS]
    cores = usable_cores(waiting[0].prepared)
    most = jobs_at_once(probe(waiting[0]).bytes_per_job, waiting[0].device, cores)
    while waiting:
        count = even_share(len(waiting), most)
        plan = make_plan(
            [Facts(job, {}, updates_left=STEPS, size="tiny", cores=cores) for job in range(count)]
        )
        yield from ([[waiting[job] for job in stack] for stack in stacks] for stacks in plan.rounds)
        del waiting[:count]


def stacked(device: str) -> None:
    rounds = ([partial(train_stack, jobs) for jobs in stacks] for stacks in rounds_for(device))
    reports = [message for works in rounds for _, message in side_by_side(works, lambda: False)]
    if sum(each for each in reports if isinstance(each, int)) != STEPS * len(JOBS):
        raise SystemExit(f"Not every job made all its updates: {reports}")


def single(device: str) -> None:
    one = new_state(*JOBS[0], device)
    with loop.suitable_threads(one):
        for _ in range(STEPS // loop.READ_EVERY):
            loop.train(one, loop.READ_EVERY, lambda: False)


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
    turns = [(seconds(lambda: single(device)), plain(JOBS[:1], device, threads)) for _ in range(15)]
    ours, theirs = sorted(turns, key=lambda turn: turn[1] / turn[0])[len(turns) // 2]
    show("one job's training, against the plain loop", ours, theirs, 0.9)
    # In turns, so that a machine whose speed drifts favours neither. Each turn stacks all the jobs.
    ours = theirs = 0.0
    for turn in range(TURNS):
        ours += seconds(lambda: stacked(device)) / TURNS
        theirs += plain(JOBS[turn::TURNS], device, threads)
    show("training alone, against 64 plain loops", ours, theirs, 8)
    reached = FLOPS * STEPS * len(JOBS) / ours / 1e9
    print(f"The stacks reached {reached:.0f} GFLOP/s, and one large product {large_product(device):.0f}.")
    if device == "cpu":
        show_profile()


def show_profile() -> None:
    stacks, before = next(rounds_for("cpu")), torch.get_num_threads()
    torch.set_num_threads(1 if len(stacks) > 1 else before)
    # By itself, torch's profiler would not see the products that numpy makes.
    with patch("numpy.matmul", torch.profiler.record_function("numpy.matmul")(np.matmul)):
        stack = new_stack(stacks[0])
        with torch.profiler.profile() as profile:
            stack.train(MAX_CHUNK)
    torch.set_num_threads(before)
    costs = sorted(((each.self_cpu_time_total, each.key) for each in profile.key_averages()), reverse=True)
    total = sum(cost for cost, _ in costs)
    print(
        "A stack's profile:", ", ".join(f"{name} {cost / total:.0%}" for cost, name in costs[:5]), flush=True
    )


def time_commands(parts: Collection[str], device: str, threads: int, scratch: Path) -> None:
    # As pip does when it installs. Under PYTHONDONTWRITEBYTECODE, every command would compile lrexp anew.
    compileall.compile_dir(commands.ROOT / "lrexp", quiet=1)
    folders = (scratch / str(number) for number in itertools.count())
    peaks = ("-m", f"lr={','.join(map(str, PEAKS))}", f"device={device}")
    grid = (*peaks, f"schedule={','.join(SCHEDULES)}", f"steps={STEPS}")
    sweep = (*grid, "seed=range(4)")
    latest: dict[Words, commands.Cost] = {}

    def around(words: Words, other: Callable[[], commands.Cost]) -> tuple[commands.Cost, commands.Cost]:
        """The mean cost of our sweep just before and just after another command, and the cost of that."""
        before = latest.get(words) or commands.lrexp(next(folders), *words)
        theirs = other()
        latest[words] = after = commands.lrexp(next(folders), *words)
        return commands.Cost(*map(fmean, zip(astuple(before), astuple(after), strict=True))), theirs

    def against_app(what: str, word: str, wanted: float) -> None:
        words = (plain_loop.__file__, *sweep, word, f"hydra.sweep.dir={next(folders)}")
        ours, theirs = around(sweep, lambda: commands.python(*words))
        show(f"the whole command, against {what}", ours.seconds, theirs.seconds, wanted)

    if "command" in parts:
        against_app("the basic launcher", f"threads={threads}", 8)
    if "joblib" in parts:
        against_app("joblib", "hydra/launcher=joblib", 2.5)
    if "scale" in parts:
        ours, many = around(sweep, lambda: commands.lrexp(next(folders), *grid, "seed=range(40)"))
        print(f"640 jobs take {many.seconds / ours.seconds:.1f} times as long as 64 (wanted: at most 10),")
        print(f"and {many.megabytes / ours.megabytes:.2f} times their {ours.megabytes:.0f} MB (at most 2).")
    if "text" in parts:
        text = (*peaks, "task=text", "steps=200", "seed=range(4)")
        ours, alone = around(text, lambda: commands.lrexp(next(folders), *text, "hydra/launcher=basic"))
        show("16 text jobs of 200 steps, against one by one", ours.seconds, alone.seconds, 1)
    if "dropout" in parts:
        task = "task._target_=benchmarks.dropout_task.build"
        dropout = (*peaks, task, "schedule=cosine,linear", f"steps={STEPS}", "seed=0,1")
        ours, alone = around(dropout, lambda: commands.lrexp(next(folders), *dropout, "hydra/launcher=basic"))
        show("16 jobs with dropout, against one by one", ours.seconds, alone.seconds, 3)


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
