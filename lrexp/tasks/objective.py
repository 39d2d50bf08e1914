"""How a task's batch becomes a training loss and validation scores."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lrexp.curves.durations import RunLength
from lrexp.errors import InputError
from lrexp.tasks.own_setup import OwnSetup

# A pair of inputs and targets, a mapping, or whatever a task's `collate` returns
Batch = Any
# (output, target) -> a batch's mean
Measure = Callable[[Any, Any], Tensor]
# (model, batch) -> a batch's mean loss, or a dict with `loss` and further metrics
ComputeLoss = Callable[[Any, Batch], Any]

# The label that torch's losses leave out by default
IGNORE_INDEX = -100
PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Run(NamedTuple):
    """What an objective is told of the job that is about to train."""

    length: RunLength
    accumulate: int
    # The updates that a resumed run has made already
    step: int
    optimizer: torch.optim.Optimizer
    scheduler: torch.optim.lr_scheduler.LRScheduler


class Objective:
    """The loss and the validation of a task. An adapter for a framework passes a subclass as `compute_loss`.

    A subclass writes `scores`, and overrides the rest where it knows better.
    """

    # What the adapter has to say before training
    notes: Sequence[str] = ()
    # The names of the validation scores, without `val_`, that are known before validating
    names: Sequence[str] = ("loss",)
    # True if the loss of integer labels is their mean cross-entropy, so that the loss of guessing is known
    is_cross_entropy = False
    ignore_index = IGNORE_INDEX

    def scores(self, model: nn.Module, batch: Batch) -> Mapping[str, Any]:
        """The batch's mean `loss` and other metrics, in validation."""
        raise NotImplementedError

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        """The batch's mean loss in training, as a tensor without dimensions."""
        return checked_loss(self.scores(model, batch)["loss"])

    def evaluate(self, model: nn.Module, batches: Iterable[tuple[Batch, int]]) -> dict[str, float]:
        """`val_loss` and the other metrics. Each batch comes with its number of rows, which weights it."""
        means, sizes = defaultdict(list), defaultdict(list)
        for batch, rows in batches:
            scores = self.scores(model, batch)
            if self.lacks_labels(batch, scores.get("loss")):
                continue
            for name, value in scores.items():
                means[name].append(_one_number(name, value))
                sizes[name].append(rows)
        return {
            f"val_{name}": float(np.average(torch.stack(values).tolist(), weights=sizes[name]))
            for name, values in means.items()
        }

    def labels(self, batch: Batch) -> Tensor | None:
        """The batch's class labels: its targets or its `labels`, if they are a tensor of integers."""
        found = batch.get("labels") if isinstance(batch, Mapping) else batch[1] if is_pair(batch) else None
        return found if isinstance(found, Tensor) and found.dtype in (torch.int64, torch.int32) else None

    def labelled_tokens(self, batch: Batch) -> int | None:
        """How many labels the batch's loss is the mean over. None where it has no class labels."""
        labels = self.labels(batch)
        if labels is None:
            return None
        counted = labels != self.ignore_index
        inputs = batch.get("input_ids") if isinstance(batch, Mapping) else None
        # Labels that repeat the inputs are a causal language model's, which has no prediction for the first.
        same_shape = isinstance(inputs, Tensor) and inputs.shape == labels.shape and labels.ndim > 1
        if same_shape and ((inputs == labels) | ~counted).all():
            counted = counted[..., 1:]
        return int(counted.sum())

    def lacks_labels(self, batch: Batch, loss: Any) -> bool:
        """True if the batch's loss is NaN because it is the mean over no labelled token."""
        return self.labelled_tokens(batch) == 0 and isinstance(loss, Tensor) and bool(loss.isnan().any())

    # The rest is for a framework with hooks of its own.

    # The user's own trainer. Its objective validates on the trainer's loaders, whatever batches it is given.
    own: OwnSetup | None = None
    # True if `clip_norm` also counts the gradients of weights that are in no parameter group
    clips_whole_model = False

    def prepare(self, model: nn.Module) -> None:
        """Puts the model into training mode. Called once, when it is on its device."""
        model.train()

    def start(self, run: Run) -> None:
        """Called before training, and before a resumed run's weights and random state are loaded."""

    def before_update(self, step: int) -> None:
        """Called before an update's first batch, with the number of updates made."""

    def divisors(self, batches: Sequence[Batch]) -> Sequence[float]:
        """What to divide each loss of an update by. Called before them, where a job follows its trainer."""
        return [len(batches)] * len(batches)

    def after_update(self, step: int) -> None:
        """Called after the optimizer's step, with the updates made. One that fp16 skips does not count."""

    def before_save(self) -> None:
        """Called before a checkpoint, and after the validation of the same step."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint must hold besides the model, as copies of tensors and plain values."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores what `state_dict` returned."""

    # These are for a job that takes over steps from another.

    def progress(self) -> dict[str, Any]:
        """All that training has changed in the objective, as tensors and plain values."""
        return self.state_dict()

    def skip_to(self, step: int, progress: Mapping[str, Any]) -> None:
        """Goes on from just after a later update, where another job had made this `progress`."""
        self.load_state_dict(progress)

    def read_of_run(self) -> str | None:
        """The name of something that the user's code has read of the `Run`, such as its length."""
        return None

    def tracked(self) -> Mapping[str, tuple[object, Sequence[str]]]:
        """Its parts in which the user's code may keep state, by name, each with the attributes to ignore."""
        # Validating sets that one, and only the verdict reads it.
        return {"objective": (self, ["is_cross_entropy"])}

    def untracked(self) -> Sequence[object]:
        """The objects whose state `skip_to` brings up to date."""
        return ()


class FunctionObjective(Objective):
    """The objective that a `Task`'s arguments `loss`, `metrics` and `compute_loss` describe."""

    def __init__(
        self, loss: Measure | None, metrics: Mapping[str, Measure], compute_loss: ComputeLoss | None
    ) -> None:
        self._loss, self._metrics, self._compute_loss = loss, metrics, compute_loss
        self.names = ("loss", *metrics)
        self.ignore_index = getattr(loss, "ignore_index", IGNORE_INDEX)
        self.is_cross_entropy = is_plain_cross_entropy(loss)

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        if self._compute_loss is not None:
            return checked_loss(_as_scores(self._compute_loss(model, batch))["loss"])
        return checked_loss(self._loss_of(self._forward(model, batch), batch))

    def scores(self, model: nn.Module, batch: Batch) -> Mapping[str, Any]:
        scores = {} if self._compute_loss is None else _as_scores(self._compute_loss(model, batch))
        if scores and not self._metrics:
            return scores
        output = self._forward(model, batch)
        if self._loss is None and self._compute_loss is None:
            # A model's own loss counts as cross-entropy if there are logits for each label, unlike in CTC.
            logits, labels = _field(output, "logits"), self.labels(batch)
            self.is_cross_entropy = (
                isinstance(logits, Tensor) and labels is not None and logits.shape[:-1] == labels.shape
            )
        scores = scores or {"loss": self._loss_of(output, batch)}
        return scores | {name: metric(output, _targets(batch)) for name, metric in self._metrics.items()}

    def _forward(self, model: nn.Module, batch: Batch) -> Any:
        if is_pair(batch):
            return model(batch[0])
        if not isinstance(batch, Mapping):
            raise InputError(
                f"The task's batch is a {type(batch).__name__}, and neither a pair of (input, target) nor a "
                "mapping. Return one of those from collate, or pass compute_loss and no metrics."
            )
        takes_labels = _takes_labels(type(model).forward)
        return model(**{name: value for name, value in batch.items() if takes_labels or name != "labels"})

    def _loss_of(self, output: Any, batch: Batch) -> Any:
        if self._loss is not None:
            return self._loss(output, _targets(batch))
        loss = _field(output, "loss")
        if loss is None:
            keys = f" The batch has {', '.join(map(str, batch))}." if isinstance(batch, Mapping) else ""
            raise InputError(
                f"The task has no loss, and neither has its model's output.{keys} Give the model the labels "
                "that it needs, or pass loss or compute_loss to Task."
            )
        return loss


def autocast_to(precision: str, device: torch.device) -> AbstractContextManager[Any]:
    """The context of a forward pass with this value of `precision`."""
    return nullcontext() if precision == "fp32" else torch.autocast(device.type, PRECISIONS[precision])


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Puts the model into eval mode. Afterwards each submodule is in the mode that it had before."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    yield
    for module, training in modes:
        if module.training != training:
            module.train(training)  # some layers, such as LoRA's, hold other weights in eval mode


def is_pair(batch: object) -> bool:
    """True for a row or a batch of the form (input, target)."""
    return isinstance(batch, tuple | list) and len(batch) == 2


def is_plain_cross_entropy(loss: object) -> bool:
    """True for torch's mean cross-entropy, without class weights or label smoothing."""
    if type(loss) is nn.CrossEntropyLoss:
        return loss.weight is None and (loss.reduction, loss.label_smoothing) == ("mean", 0)
    return loss is nn.functional.cross_entropy


def checked_loss(loss: object) -> Tensor:
    """The loss as a tensor without dimensions. Raises `InputError` if it is not one number."""
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = f"has the shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else "is not a tensor"
        raise InputError(
            f"The task's loss {found}. It must return one number, the batch's mean, as a tensor."
        )
    return loss.reshape(()) if loss.ndim else loss


def _field(output: object, name: str) -> Any:
    return output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)


def _as_scores(returned: object) -> dict[str, Any]:
    if not isinstance(returned, Mapping):
        return {"loss": returned}
    if "loss" not in returned:
        raise InputError(
            f"The task's compute_loss returns a dict without the key loss: it has {list(returned)}. Add it."
        )
    return dict(returned)


def _targets(batch: Batch) -> Any:
    if not isinstance(batch, Mapping):
        return batch[1]
    if "labels" not in batch:
        raise InputError(
            f"The task's batch has no key labels, which its loss or metrics take as the target. It has "
            f"{', '.join(map(str, batch))}. Rename one of them, or pass compute_loss."
        )
    return batch["labels"]


@cache
def _takes_labels(forward: Callable[..., Any]) -> bool:
    parameters = inspect.signature(forward).parameters.values()
    return any(each.name == "labels" or each.kind == each.VAR_KEYWORD for each in parameters)


def _one_number(name: str, value: object) -> Tensor:
    try:
        return torch.as_tensor(value).reshape(())
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The task's {name} does not return one number. Return the batch's mean.") from error
