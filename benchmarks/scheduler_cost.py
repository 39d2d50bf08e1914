"""What `step()` costs beside torch's `CosineAnnealingLR`, and whether `seek` depends on the distance."""

import timeit
from collections.abc import Callable
from functools import partial

import torch
from torch.optim.lr_scheduler import CosineAnnealingLR

import lrexp
from benchmarks.commands import machine

STEPS = 10**10


def optimizer() -> torch.optim.Optimizer:
    return torch.optim.AdamW([torch.zeros(1, requires_grad=True)])


def best_of_turns(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    turns = [{name: timeit.timeit(call, number=5000) for name, call in calls.items()} for _ in range(20)]
    return {name: min(turn[name] for turn in turns) / 5000 * 1e6 for name in calls}


def main() -> None:
    theirs = CosineAnnealingLR(optimizer(), STEPS)
    theirs.optimizer.step()
    calls: dict[str, Callable[[], object]] = {"torch": theirs.step}
    for kind in (lrexp.Constant, lrexp.Cosine, lrexp.Linear, lrexp.WSD, lrexp.OneCycle, lrexp.RangeTest):
        ours = kind(optimizer(), STEPS)
        ours.seek(STEPS * 9 // 10)  # in the decay, which is the dearer part
        calls[kind.__name__] = ours.step
    seek = lrexp.Cosine(optimizer(), STEPS, warmup=0).seek
    costs = best_of_turns(calls | {"near": partial(seek, 10), "far": partial(seek, 10**9)})
    print(machine("cpu"))
    for name in calls:
        print(f"{name + '.step()':18}{costs[name]:5.2f} us  {costs[name] / costs['torch']:.2f} times torch's")
    print(f"seek(10**9)       {costs['far']:5.2f} us  {costs['far'] / costs['near']:.2f} times seek(10)")


if __name__ == "__main__":
    main()
