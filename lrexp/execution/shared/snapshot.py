"""A job's state at one step, from which another job goes on exactly.

A checkpoint would not do: it holds the job's scheduler, and loading one casts the optimizer's state.
"""

import errno
import shutil
import tempfile
import weakref
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from lrexp.stepping.groups import Group
from lrexp.stepping.tracing import is_built_in, step_through
from lrexp.training import randomness
from lrexp.training.frozen import split_state
from lrexp.training.state import TrainState, model_tensors

# The keys of a parameter group that stay the job's own
NOT_LEARNT = ("params", "lr", "betas", "momentum")
# Each is an open file, and macOS allows a process 256 of those.
MOST_AT_ONCE = 128


def _weights(state: TrainState) -> list[Tensor]:
    return [weight for group in state.optimizer.param_groups for weight in group["params"]]


class Snapshot:
    """It lies in a file without a name, which takes no memory and is gone even after a kill.

    Args:
        built_groups: Copies of the parameter groups from before training.
        data: What tells the data that the job has trained on from any other.
        folder: On the disk that the file goes to. If that has no room to spare, `OSError` is raised.
    """

    _alive: ClassVar["weakref.WeakSet[Snapshot]"] = weakref.WeakSet()

    def __init__(self, state: TrainState, built_groups: Sequence[Group], data: object, folder: Path) -> None:
        if len(self._alive) >= MOST_AT_ONCE:
            raise OSError(errno.EMFILE, f"{MOST_AT_ONCE} are waiting already")
        self.first_loss, self.data = state.history.losses[0], data
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        discard = weakref.finalize(self, self._file.close)
        try:
            torch.save(_contents(state, built_groups), self._file)
            # The jobs' own checkpoints come first.
            has_room = shutil.disk_usage(folder).free >= 3 * self._file.tell()
        except Exception as error:  # torch reports a full disk as a RuntimeError
            discard()
            raise OSError(errno.EIO, str(error.__context__ or error)) from error
        if not has_room:
            discard()
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        self._alive.add(self)

    def restore(self, state: TrainState) -> None:
        """Moves a job forward to this step. Its validations are left as they are."""
        optimizer, weights = state.optimizer, _weights(state)
        # First, so that the device need not hold two copies
        state.model.zero_grad()
        optimizer.state.clear()
        self._file.seek(0)
        saved = torch.load(self._file, weights_only=False)  # No other process can have written it.
        if is_built_in(state.scheduler):
            state.scheduler.seek(len(saved["losses"]))
        else:
            step_through(state.scheduler, optimizer, len(saved["losses"]) - state.step)
        for name, tensor in model_tensors(state).items():
            if name in saved["model"]:
                tensor.detach().copy_(saved["model"][name])
        optimizer.state.update({weights[index]: each for index, each in saved["by_weight"].items()})
        optimizer.state.update(saved["other_state"])
        for group, learnt in zip(optimizer.param_groups, saved["groups"], strict=True):
            group.update(learnt)
        if state.scaler is not None:
            state.scaler.load_state_dict(saved["scaler"])
        state.history.rates, state.history.losses = array("d", saved["rates"]), array("d", saved["losses"])
        state.position = saved["position"]
        state.close()  # The next batch opens a stream at the new position.
        state.prepared.objective.skip_to(state.step, saved["objective"])
        randomness.restore(saved["random"], state.device)


def _contents(state: TrainState, built_groups: Sequence[Group]) -> dict[str, Any]:
    optimizer, unchanged = state.optimizer, split_state(state.model, state.prepared.frozen)[1]
    indices = {weight: index for index, weight in enumerate(_weights(state))}
    return {
        "model": {
            name: each.detach().cpu() for name, each in model_tensors(state).items() if name not in unchanged
        },
        "by_weight": {indices[key]: each for key, each in optimizer.state.items() if key in indices},
        "other_state": {key: each for key, each in optimizer.state.items() if key not in indices},
        "groups": list(map(_learnt, optimizer.param_groups, built_groups)),
        "scaler": state.scaler and state.scaler.state_dict(),
        "rates": state.history.rates,
        "losses": state.history.losses,
        "position": state.position,
        "objective": state.prepared.objective.progress(),
        "random": randomness.capture(state.device),
    }


def _learnt(group: Group, built: Group) -> Group:
    """What the optimizer has written to its group, without what a scheduler added, such as `max_lr`."""
    added = [key for key in built if key.endswith(("_lr", "_momentum")) and built[key] is group.get(key)]
    return {key: value for key, value in group.items() if key not in (*NOT_LEARNT, *added)}
