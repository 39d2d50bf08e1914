"""A tiny training loop that notes the rates it uses, so that no test takes them from the probe."""

import torch


def model_and_sgd(lr=0.1, kind=torch.optim.SGD, **keys):
    torch.manual_seed(0)
    model = torch.nn.Linear(2, 1)
    return model, kind(model.parameters(), lr=lr, **keys)


def update(model, optimizer, used=None):
    """One update. The rate that it has used is added to `used`."""
    optimizer.zero_grad()
    (model(torch.ones(2)) - 1).square().sum().backward()
    if used is not None:
        used.append(float(optimizer.param_groups[0]["lr"]))
    optimizer.step()


def train(model, optimizer, steps, after_update=None, after_epoch=None, epoch=None):
    """Makes the updates, and returns their rates. The two callbacks step a scheduler."""
    used = []
    for step in range(1, steps + 1):
        update(model, optimizer, used)
        if after_update:
            after_update()
        if after_epoch and step % epoch == 0:
            after_epoch()
    return used


def rates(trace, group=0):
    return trace.rates[group].tolist()


def faults(run):
    """The step of each warning and error, by rule."""
    return {each.rule: each.step for each in run.findings if each.severity != "note"}
