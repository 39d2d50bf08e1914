"""A `LightningModule`'s own steps and hooks, as a task's loss and validation."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from lrexp.errors import InputError
from lrexp.stepping.tracing import used_rates
from lrexp.tasks.lightning.loaders import Collated
from lrexp.tasks.lightning.logged import EpochLog, LogMethod, validation_scores
from lrexp.tasks.lightning.trainer import RunReport, inherits, overrides
from lrexp.tasks.objective import Objective, Run, autocast_to, checked_loss, eval_mode
from lrexp.tasks.own_optimizer import OwnOptimizer, OwnSchedule
from lrexp.tasks.own_setup import RUN_AS_PROGRAM, OwnSetup, draw_seeds

TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
# What a torchmetrics object keeps about its calls, besides its `metric_state`
METRIC_RECORDS = ("_update_count", "_computed", "_forward_cache")


class LightningObjective(Objective):
    """Calls the module's steps and hooks in the order of `Trainer.fit`.

    Args:
        owners: The datamodule, if there is one, and the module. The first that has a batch hook is used.
    """

    own: OwnSetup
    notes: list[str]

    def __init__(self, module: Any, owners: Sequence[Any], trainer: RunReport) -> None:
        self._module, self._trainer, self._owners = module, trainer, owners
        self._transfer = [
            getattr(next((each for each in owners if overrides(each, hook)), module), hook)
            for hook in TRANSFER_HOOKS
        ]
        self._training_step = _with_indices(module.training_step)
        self._validation_step = _with_indices(module.validation_step)
        self._train_log = self._log = EpochLog()
        # The names that are logged both for each step and for the epoch
        self._logged_twice: set[str] = set()
        self.notes = []
        # Each validation loader, with the most batches to take of it
        self.val_loaders: list[tuple[Any, int | None]] = []
        self.val_precision = "fp32"
        # The batch that a step is working on, and the index of its loader if there are several
        self._batch: Any = None
        self._loader: int | None = None
        # The share of `accumulate` batches that this update has
        self._share = 1.0
        # The optimizer, and the rates that the job's scheduler has given it
        self._optimizer: Any = None
        self._rates: list[float] | None = None
        # The module's optimizer, if the job replays its schedule
        self._replayed: OwnOptimizer | None = None
        self._per_epoch = self._accumulate = self._total = 1
        # The last epoch whose start hook has run
        self._begun = -1
        # True from an epoch's last update to its end hook, which follows the validation
        self._epoch_is_over = False
        # The next training batch's index in its epoch. None between updates.
        self._index: int | None = None
        # The arguments of an on_train_batch_end that waits for the backward pass or the update
        self._unfinished: tuple[Any, Any, int] | None = None

        for each in module.modules():
            if inherits(each, "LightningModule"):
                each.log = LogMethod(self._record)  # which log_dict calls too

    def _record(self, name: str, value: Any, *_: Any, **keys: Any) -> None:
        if self._loader is not None and keys.get("add_dataloader_idx", True):
            name = f"{name}/dataloader_idx_{self._loader}"
        self._log.add(name, value, keys.get("batch_size") or self._rows(), keys.get("reduce_fx", "mean"))
        training = self._log is self._train_log
        if keys.get("on_step", training) and keys.get("on_epoch", not training):
            self._logged_twice.add(name)
        if training and not isinstance(value, nn.Module):
            self._show({name: torch.as_tensor(value).detach()}, "_step")

    def _rows(self) -> int:
        """The size of the batch, as Lightning finds it."""
        with suppress(Exception):  # of a batch without tensors
            if self._batch is not None:
                return int(next(self._trainer.load("utilities.data")._extract_batch_size(self._batch)) or 1)
        return 1

    def _show(self, values: Mapping[str, Tensor], suffix: str = "_epoch") -> None:
        """Puts logged values into the trainer's `callback_metrics`, under Lightning's names."""
        suffixed = {name + suffix: value for name, value in values.items() if name in self._logged_twice}
        self._trainer.callback_metrics.update(values, **suffixed)

    def prepare(self, model: nn.Module) -> None:
        """Unlike other tasks, and like Lightning, it leaves submodules that are in eval mode so."""
        if names := _in_eval_mode(model):
            self.notes.append(f"As in Lightning, these stay in eval mode in training: {', '.join(names)}.")

    def start(self, run: Run) -> None:
        trainer = self._trainer
        self._replayed = self.own.optimizer if isinstance(run.scheduler, OwnSchedule) else None
        trainer.show_run(run)
        trainer.show_stage("train")
        self._per_epoch = run.length.steps_per_epoch or run.length.total_steps
        self._accumulate, self._total = run.accumulate, run.length.total_steps
        self._optimizer, self._rates = run.optimizer, used_rates(run.optimizer)
        self._module.on_train_start()
        # A resumed run repeats these, for what they set that no checkpoint holds, such as frozen layers.
        for step in range(0, run.step, self._per_epoch):
            self._go_to(step)
        trainer.global_step = run.step

    def _go_to(self, step: int) -> None:
        self._trainer.global_step, self._trainer.current_epoch = step, step // self._per_epoch
        if self._begun < self._trainer.current_epoch:
            self._begun = self._trainer.current_epoch
            if batches := self.own.batches:  # so that dropout on a CPU is Lightning's too
                draw_seeds((batches.generator is None) + (batches.loaders_between_epochs if step else 0))
            self._module.on_train_epoch_start()

    def before_update(self, step: int) -> None:
        self._end_epoch()
        if self._trainer.should_stop:
            raise InputError(f"The module stops training with trainer.should_stop. {RUN_AS_PROGRAM}")
        self._go_to(step)
        self._index = step % self._per_epoch * self._accumulate

    def divisors(self, batches: Sequence[Collated]) -> Sequence[float]:
        self._share = len(batches) / self._accumulate
        return super().divisors(batches)

    def loss(self, model: nn.Module, batch: Collated) -> Tensor:
        if self._index is None:  # as when batch norm's statistics are measured
            return _loss_of(self._training_step(self._on_device(batch), 0))
        self._finish_batch()
        index, moved = self._index, self._on_device(batch)
        self._index += 1
        self._trainer.is_last_batch = self._index == self._trainer.num_training_batches
        if self._module.on_train_batch_start(moved, index) == -1:
            raise InputError(
                f"on_train_batch_start returns -1, to skip the rest of an epoch. {RUN_AS_PROGRAM}"
            )
        returned = self._training_step(moved, index)
        if self.own.batches and self._rates not in (None, used_rates(self._optimizer)):
            raise InputError(f"A hook of the module sets the optimizer's rates or groups. {RUN_AS_PROGRAM}")
        loss = _loss_of(returned)
        outputs = dict(returned) if isinstance(returned, Mapping) else {}
        self._unfinished = outputs | {"loss": loss.detach() / self._accumulate}, moved, index
        if (share := self._share) != 1:
            # Lightning divides by `accumulate` even in an epoch's last update. Its loss is still the mean.
            loss = loss.clone()
            loss.register_hook(lambda gradient: gradient * share)
        return loss

    def _finish_batch(self) -> None:
        if self._unfinished is not None:
            self._module.on_train_batch_end(*self._unfinished)
            self._unfinished = None

    def after_update(self, step: int) -> None:
        trainer = self._trainer
        is_last = step % self._per_epoch == 0 or step == self._total
        self._epoch_is_over = is_last and step > trainer.global_step
        trainer.global_step, self._index, self._rates = step, None, used_rates(self._optimizer)
        self._finish_batch()
        self._batch = None
        if self._replayed:
            self._replayed.check_schedule(step)

    def before_save(self) -> None:
        self._end_epoch()

    def _end_epoch(self) -> None:
        if self._epoch_is_over:
            self._epoch_is_over = False
            self._show(self._train_log.reduced())
            self._module.on_train_epoch_end()
            self._train_log.reset()

    def _on_device(self, collated: Collated) -> Any:
        (before, transfer, after), loader = self._transfer, self._loader or 0
        self._batch = after(transfer(before(collated.batch, loader), self._module.device, loader), loader)
        return self._batch

    def check_sanity(self, batches: int | None) -> None:
        """Validates on so many batches, as Lightning does first, and learns the names of the scores."""
        with self._trainer.load("utilities.seed").isolate_rng(), torch.no_grad(), eval_mode(self._module):
            scores = self._validate("sanity_check", batches)
        self.names = [name.removeprefix("val_") for name in scores]

    def evaluate(self, model: nn.Module, batches: Iterable[tuple[Collated, int]]) -> dict[str, float]:
        scores = self._validate("validate", None)
        if "val_loss" not in scores:
            raise InputError(
                f"{type(model).__name__}.validation_step neither logs val_loss nor returns a loss. It logs "
                f'{", ".join(scores) or "nothing"}. Add self.log("val_loss", loss).'
            )
        return {"val_loss": scores["val_loss"], **scores}

    def _validate(self, stage: str, most: int | None) -> dict[str, float]:
        trainer = self._trainer
        # Validating the untrained model must not count for a metric such as the best accuracy so far.
        untouched = None if trainer.global_step else (self.state_dict(), dict(trainer.callback_metrics))
        self._log = EpochLog()
        trainer.show_stage(stage)
        try:
            return self._run_validation(most)
        finally:
            self._log.reset()
            self._log, self._batch, self._loader = self._train_log, None, None
            trainer.show_stage("train")
            if untouched is not None:
                self.load_state_dict(untouched[0])
                trainer.callback_metrics = untouched[1]

    def _run_validation(self, most: int | None) -> dict[str, float]:
        module, returned = self._module, EpochLog()
        on_start, on_end = module.on_validation_batch_start, module.on_validation_batch_end
        module.on_validation_start()
        module.on_validation_epoch_start()
        for number, (loader, limit) in enumerate(self.val_loaders):
            self._loader = number if len(self.val_loaders) > 1 else None
            for index, loaded in enumerate(islice(islice(loader, limit), most)):
                batch = self._on_device(Collated(loaded))
                _with_indices(on_start)(batch, index, self._loader)
                with autocast_to(self.val_precision, module.device):
                    output = self._validation_step(batch, index, self._loader)
                _with_indices(on_end, leading=2)(output, batch, index, self._loader)
                loss = output.get("val_loss", output.get("loss")) if isinstance(output, Mapping) else output
                if isinstance(loss, Tensor) and loss.ndim == 0 and loss.is_floating_point():
                    returned.add(f"val_loss/dataloader_idx_{number}", loss, self._rows(), "mean")
        self._batch = self._loader = None
        # Now, because the hook may reset a metric that the steps have logged
        logged = self._log.reduced()
        self._show(logged)
        steps_log, self._log = self._log, EpochLog()
        module.on_validation_epoch_end()
        logged |= self._log.reduced()
        steps_log.reset()
        self._show(logged)
        module.on_validation_end()
        return validation_scores(returned.reduced()) | validation_scores(logged)

    def labels(self, batch: Collated) -> Tensor | None:
        return super().labels(batch.batch)

    def labelled_tokens(self, batch: Collated) -> None:
        """None, because Lightning gives each accumulated batch the same weight."""

    def state_dict(self) -> dict[str, Any]:
        """The states of the torchmetrics objects, which the module's own state_dict leaves out."""
        metrics = self._metrics().items()
        return {
            name: tree_map_only(Tensor, lambda each: each.detach().clone(), metric.metric_state)
            for name, metric in metrics
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rates = None  # The job may have moved to another step.
        for name, metric in self._metrics().items():
            metric.reset()
            for key, value in deepcopy(state.get(name, {})).items():
                setattr(metric, key, tree_map_only(Tensor, lambda each: each.to(self._module.device), value))

    def progress(self) -> dict[str, Any]:
        metrics = self._metrics()
        return {
            "states": self.state_dict(),
            "updates": {name: metric._update_count for name, metric in metrics.items()},
            "log": self._train_log.state_dict(metrics),
            "logged_twice": self._logged_twice,
            "callback_metrics": self._trainer.callback_metrics,
        }

    def skip_to(self, step: int, progress: Mapping[str, Any]) -> None:
        trainer, metrics = self._trainer, self._metrics()
        self.load_state_dict(progress["states"])
        for name, count in progress["updates"].items():
            metrics[name]._update_count = count
        self._train_log.load_state_dict(progress["log"], metrics)
        self._logged_twice = progress["logged_twice"]
        trainer.callback_metrics.update(progress["callback_metrics"])
        trainer.global_step, trainer.current_epoch = step, (step - 1) // self._per_epoch
        trainer.is_last_batch = step % self._per_epoch == 0
        self._begun = trainer.current_epoch
        self._epoch_is_over = step % self._per_epoch == 0 or step == self._total

    def read_of_run(self) -> str | None:
        return self._trainer.first_read and f"trainer.{self._trainer.first_read}"

    def tracked(self) -> Mapping[str, tuple[object, Sequence[str]]]:
        metrics = self._metrics().items()
        return {
            **{type(owner).__name__: (owner, []) for owner in self._owners},
            **{name: (metric, [*metric.metric_state, *METRIC_RECORDS]) for name, metric in metrics},
        }

    def untracked(self) -> Sequence[object]:
        loaders = (loader for loader, _ in self.val_loaders)
        return self._trainer, self.own, *loaders, *self._metrics().values()

    def _metrics(self) -> dict[str, Any]:
        modules = self._module.named_modules()
        return {name: each for name, each in modules if hasattr(type(each), "metric_state")}


def _with_indices(hook: Callable[..., Any], leading: int = 1) -> Callable[..., Any]:
    """The hook as a function of `(..., batch, batch_idx, dataloader_idx)`, of which it may take fewer.

    `dataloader_idx` is left out or None where there is only one loader.
    """
    parameters = inspect.signature(hook).parameters.values()
    positional = [
        each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    takes_any = any(each.kind == each.VAR_POSITIONAL for each in parameters)
    needs_loader = any(each.default is each.empty for each in positional[leading + 1 :])

    def call(*given: Any) -> Any:
        loader = given[leading + 1] if given[leading + 1 :] else None
        indices = [loader or 0] if needs_loader or loader is not None else []
        return hook(*[*given[: leading + 1], *indices][: None if takes_any else len(positional)])

    return call


def _loss_of(returned: object) -> Tensor:
    loss = returned.get("loss") if isinstance(returned, Mapping) else returned
    if loss is None:
        raise InputError(
            f"training_step returns no loss, and lrexp's loop cannot skip a batch. {RUN_AS_PROGRAM}"
        )
    return checked_loss(loss)


def _in_eval_mode(model: nn.Module, name: str = "") -> list[str]:
    """The names of the outermost modules that are in eval mode."""
    if not model.training:
        return [name.rstrip(".") or "the whole module"]
    return [each for key, child in model.named_children() for each in _in_eval_mode(child, f"{name}{key}.")]
