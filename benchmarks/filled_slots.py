"""How well a search of a program fills four slots, with jobs of equal length that mostly wait."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import python, summary

SLOTS = 4
# Its best rate is 0.03. It ends so many seconds after its start, however many others share its core.
PROGRAM = """
import math, random, sys, time
end = time.monotonic() + float(sys.argv[1])
seed, lr = sys.argv[2], float(sys.argv[4]) if sys.argv[4:] else None
if lr is None:
    import torch
    weight = torch.zeros(1, requires_grad=True)
    weight.grad = -torch.ones(1)
    torch.optim.SGD([weight], lr=3e-3).step()
    lr = weight.item()
print("val_loss", 1 + math.log10(lr / 0.03) ** 2 + random.Random(seed).random() / 100)
time.sleep(max(end - time.monotonic(), 0))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of each job")
    command = [sys.executable, "-c", PROGRAM, parser.parse_args().seconds, "{seed}", "{dir}"]
    for what, more in (("with its rate set by lrexp", []), ("with {lr}", ["{lr}"])):
        with tempfile.TemporaryDirectory() as scratch:
            words = ["-m", "lr=auto", f"parallel={SLOTS}", f"hydra.sweep.dir={scratch}"]
            seconds = python("-m", "lrexp.run", *words, "--", *command, *more).seconds
            times = [float(row["seconds"]) for row in summary(Path(scratch))]
        ratio = f"{seconds / (sum(times) / SLOTS):.3f} times their time divided by {SLOTS}"
        print(f"{what}: {len(times)} jobs in {seconds:.0f} s, or {ratio} (wanted: at most 1.25)", flush=True)


if __name__ == "__main__":
    main()
