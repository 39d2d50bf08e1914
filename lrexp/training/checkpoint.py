"""`checkpoint.pt`: all that resuming needs, as tensors and plain values."""

import inspect
import pickle
import zipfile
from array import array
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.optim import Optimizer

from lrexp import formats, migrations
from lrexp.errors import InputError
from lrexp.files import replacing
from lrexp.stepping.scheduler import CurveScheduler
from lrexp.stepping.tracing import step_through
from lrexp.store.records import JobSpec
from lrexp.store.run_folder import CHECKPOINT
from lrexp.tasks.task import measure_modules
from lrexp.training import randomness
from lrexp.training.eval_weights import copy_into, eval_weights
from lrexp.training.frozen import other_base, split_state
from lrexp.training.hidden.state import HiddenState
from lrexp.training.optimizer_modes import momenta, set_mode
from lrexp.training.order import DataPosition
from lrexp.training.state import History, TrainState

Checkpoint = Mapping[str, Any]

# The type of each field of a checkpoint
FIELDS = {
    "run": dict,
    "step": int,
    "position": list,
    "model": dict,
    "buffers": dict,
    "optimizer": dict,
    "scheduler": dict | None,
    "scaler": dict | None,
    "random": dict,
    "rates": torch.Tensor,
    "losses": torch.Tensor,
    "evaluations": list,
    "resumes": list,
}


@dataclass(frozen=True)
class ResumePoint:
    """A checkpoint that a job resumes from, and the spec of the job that saved it."""

    path: Path
    checkpoint: Checkpoint
    spec: JobSpec

    @classmethod
    def open(cls, path: Path) -> "ResumePoint":
        """Reads a checkpoint file, or the one in a run's folder."""
        if path.is_dir() and not (path / CHECKPOINT).exists():
            raise InputError(
                f"Cannot resume from {path}: it holds no {CHECKPOINT}. A dry run writes none, "
                "and neither does a run that ends badly before its first checkpoint."
            )
        path = path / CHECKPOINT if path.is_dir() else path
        checkpoint = _load(path)
        try:
            return cls(path, checkpoint, JobSpec.from_stored(checkpoint["run"]["origin"]))
        except (KeyError, TypeError) as error:
            raise InputError(f"Cannot resume from {path}: it is not an lrexp checkpoint.") from error


def _plain(value: Any) -> Any:
    """The value without numpy's numbers, which a user's scheduler may set and a safe load refuses."""
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def _other_buffers(state: TrainState) -> dict[str, torch.Tensor]:
    """The buffers that the model's state_dict leaves out, and those of a loss that is a module."""
    task = state.task
    saved, loss = task.model.state_dict().keys(), measure_modules(task).get("loss")
    buffers = {f"model.{name}": each for name, each in task.model.named_buffers() if name not in saved}
    return buffers | dict(() if loss is None else loss.named_buffers("loss"))


def save(path: Path, state: TrainState, spec: JobSpec, hidden: HiddenState | None = None) -> None:
    """Writes a checkpoint of the state. The old one stays until the new one is whole."""
    state.prepared.objective.before_save()
    changed = hidden.state_dict() if hidden else {"values": {}, "unsaved": [], "lost": []}
    with eval_weights(state) as training_weights:
        _save(path, state, spec, {"hidden": changed, "training_weights": training_weights})


def _save(path: Path, state: TrainState, spec: JobSpec, more: Mapping[str, Any]) -> None:
    history, scheduler, optimizer = state.history, state.scheduler, state.optimizer.state_dict()
    groups = [{key: _plain(value) for key, value in group.items()} for group in optimizer["param_groups"]]
    trained, frozen = split_state(state.model, state.prepared.frozen)
    checkpoint = {
        "format": formats.CHECKPOINT.number,
        "run": {"origin": asdict(spec), "steps_per_epoch": state.steps_per_epoch},
        "step": state.step,
        "position": list(state.position),
        "model": trained,
        "frozen": frozen,
        **more,
        "objective": state.prepared.objective.state_dict(),
        "buffers": _other_buffers(state),
        "optimizer": {**optimizer, "param_groups": groups},
        # Anybody else's state may not load safely. Resuming steps such a scheduler to its place instead.
        "scheduler": scheduler.state_dict() if isinstance(scheduler, CurveScheduler) else None,
        "scaler": state.scaler and state.scaler.state_dict(),
        "random": randomness.capture(state.device),
        "rates": torch.from_numpy(np.array(history.rates)),
        "losses": torch.from_numpy(np.array(history.losses)),
        "evaluations": history.evaluations,
        "resumes": history.resumes,
    }
    with replacing(path, binary=True) as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:
            # torch fails to close its archive after a write has failed, and that hides a full disk.
            if isinstance(error.__context__, OSError | KeyboardInterrupt):
                raise error.__context__ from None
            raise


def _load(path: Path) -> Checkpoint:
    """Reads a checkpoint without running any code in it, and upgrades it to the current format."""

    def refusal(cause: str) -> InputError:
        return InputError(f"Cannot resume from {path}: {cause}.")

    try:
        # torch.load does not look at the checksums.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise refusal(error.strerror or "it is damaged") from error
    except zipfile.BadZipFile as error:
        raise refusal("it is cut short, damaged, or not a checkpoint") from error
    except pickle.UnpicklingError as error:
        raise refusal("it is not an lrexp checkpoint, and holds objects that are unsafe to load") from error
    except Exception as error:  # what torch raises for another kind of archive varies
        raise refusal("it is not an lrexp checkpoint") from error
    found = checkpoint.get("format") if isinstance(checkpoint, dict) else None
    newest = formats.CHECKPOINT.number
    if isinstance(found, int) and found > newest:
        raise refusal(f"its format is {found}, and this lrexp reads format {newest}. Upgrade lrexp")
    fields = formats.CHECKPOINT.upgrade(checkpoint) if formats.CHECKPOINT.reads(found) else {}
    if not all(isinstance(fields.get(name, ...), kind) for name, kind in FIELDS.items()):
        raise refusal("it is not an lrexp checkpoint")
    return migrations.checkpoint(fields)


def mismatch(checkpoint: Checkpoint, state: TrainState) -> str | None:
    """How the model or the optimizer differs from the one that was saved. None if it does not."""
    frozen = checkpoint["frozen"]
    if cause := other_base(frozen, state.model, state.prepared.frozen):
        return cause
    old = checkpoint["model"]
    new = {name: tensor for name, tensor in state.model.state_dict().items() if name not in frozen}
    for name in {**old, **new}:
        shapes = [
            tuple(getattr(each[name], "shape", ())) if name in each else "absent" for each in (old, new)
        ]
        if shapes[0] != shapes[1]:
            return f"the model has changed: {name} was {shapes[0]}, and is now {shapes[1]}"
    old, new = checkpoint["optimizer"]["param_groups"], state.optimizer.state_dict()["param_groups"]
    if [group["params"] for group in old] != [group["params"] for group in new]:
        return "the optimizer's parameter groups have changed"
    if [group.get("amsgrad") for group in old] != [group.get("amsgrad") for group in new]:
        return "the optimizer has changed: amsgrad cannot be switched in mid-run"
    if [group.get("uses_muon") for group in old] != [group.get("uses_muon") for group in new]:
        return "the optimizer has changed: a weight cannot move between Muon and AdamW in mid-run"
    return None


def restore_progress(checkpoint: Checkpoint, state: TrainState) -> None:
    """Restores the history, the place in the data and the scheduler, which warns if its curve has changed.

    It leaves the model alone, which other jobs of a stack may share.
    """
    rates, losses = (array("d", checkpoint[key].numpy().tobytes()) for key in ("rates", "losses"))
    state.history = History(rates, losses, list(checkpoint["evaluations"]), list(checkpoint["resumes"]))
    state.position = DataPosition(*checkpoint["position"])
    state.divergence.first_in(losses)
    resumes = state.history.resumes
    if state.step < state.length.total_steps and state.step not in (each["step"] for each in resumes):
        resumes.append({"step": state.step, "steps_per_epoch": checkpoint["run"]["steps_per_epoch"]})
    if loads_scheduler(checkpoint, state):
        state.scheduler.load_state_dict(checkpoint["scheduler"])
    else:
        # Its step() takes no argument, so stepping it again brings any scheduler to the same place.
        step_through(state.scheduler, state.optimizer, state.step)


def loads_scheduler(checkpoint: Checkpoint, state: TrainState) -> bool:
    """True if both the saved scheduler and the new one are lrexp's, so that the state can be loaded."""
    return isinstance(state.scheduler, CurveScheduler) and bool(checkpoint["scheduler"])


def restore_weights(checkpoint: Checkpoint, state: TrainState) -> None:
    """Restores the model, the optimizer and the random generators. Call `restore_progress` first."""
    set_mode(state.optimizer, training=False)  # the mode that it was saved in
    state.model.load_state_dict(checkpoint["model"], strict=not checkpoint["frozen"])
    for name, buffer in _other_buffers(state).items():
        if name in checkpoint["buffers"] and checkpoint["buffers"][name].shape == buffer.shape:
            buffer.detach().copy_(checkpoint["buffers"][name])
    _restore_optimizer(checkpoint["optimizer"], state.optimizer)
    set_mode(state.optimizer, training=True)
    # Under another momentum the saved training weights would stand for other eval weights.
    if momenta(checkpoint["optimizer"]["param_groups"]) == momenta(state.optimizer.param_groups):
        copy_into(state.model, checkpoint["training_weights"])
    state.prepared.objective.load_state_dict(checkpoint["objective"])
    if state.scaler is not None and checkpoint["scaler"]:
        state.scaler.load_state_dict(checkpoint["scaler"])
    randomness.restore(checkpoint["random"], state.device)


def _restore_optimizer(saved: Mapping[str, Any], optimizer: Optimizer) -> None:
    """Loads the state and what the optimizer has learnt in its groups, but keeps its settings and rates."""
    settings = {"lr", "betas", "momentum", *inspect.signature(type(optimizer)).parameters} - {"params"}
    groups = [
        old
        | {key: value for key, value in new.items() if key in settings or key.endswith(("_lr", "_momentum"))}
        for old, new in zip(saved["param_groups"], optimizer.param_groups, strict=True)
    ]
    optimizer.load_state_dict({**saved, "param_groups": groups})
    # A fused update pairs numbers by their place in memory, so the state must be laid out as its weight is.
    for weight, tensors in optimizer.state.items():
        for key, value in tensors.items():
            like_weight = isinstance(value, torch.Tensor) and value.shape == getattr(weight, "shape", None)
            if like_weight and not value.is_sparse and value.stride() != weight.stride():
                tensors[key] = torch.empty_like(weight, dtype=value.dtype).copy_(value)
