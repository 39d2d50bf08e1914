"""MNIST-1D (Sam Greydanus and Dmitry Kobak) as a task, with the convolutional network of their paper.

python -m lrexp.run --config-dir conf task=mnist1d
"""

import torch
from mnist1d.data import get_dataset_args, make_dataset
from torch import Tensor, nn
from torch.utils.data import TensorDataset

import lrexp


def accuracy(output: Tensor, target: Tensor) -> Tensor:
    return (output.argmax(dim=1) == target).float().mean()


def build(channels: int = 25) -> lrexp.Task:
    model = nn.Sequential(
        nn.Unflatten(1, (1, 40)),
        nn.Conv1d(1, channels, 5, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv1d(channels, channels, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv1d(channels, channels, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(5 * channels, 10),
    )
    # Generated here from a seed of its own, so it is the same for every run.
    data = make_dataset(get_dataset_args())
    train, val = (
        TensorDataset(torch.tensor(data[x], dtype=torch.float32), torch.tensor(data[y]))
        for x, y in (("x", "y"), ("x_test", "y_test"))
    )
    return lrexp.Task(model, train, val, nn.functional.cross_entropy, metrics={"accuracy": accuracy})
