"""The default run's accuracy, and what it adds to the imports that any such job needs."""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.commands import lrexp, machine, python

FLOOR = "import torch, matplotlib.pyplot; torch.optim.AdamW([torch.zeros(1, device='{}')])"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # In turns, after one round that fills the disk's cache
        _, *rounds = [
            (python("-c", FLOOR.format(arguments.device)), lrexp(folder, f"device={arguments.device}"))
            for _ in range(arguments.rounds + 1)
        ]
        result = json.loads((folder / "result.json").read_text())
    floor, job = (median(cost.seconds for cost in costs) for costs in zip(*rounds, strict=True))
    print(machine(arguments.device))
    print(f"validation accuracy    {result['val_accuracy']:.1%} (wanted: 95%)")
    print(f"training               {result['seconds']:.2f} s")
    print(f"imports and optimizer  {floor:.2f} s")
    print(f"the main job           {job:.2f} s, {job / floor:.2f} times that")
    print(f"added                  {job - floor:.2f} s (wanted: under 3)")


if __name__ == "__main__":
    main()
