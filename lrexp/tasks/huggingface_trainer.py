"""`Task.from_trainer`: trains with a Hugging Face `Trainer`'s own loader, step, validation and optimizer."""

import copy
import inspect
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from lrexp.errors import InputError
from lrexp.tasks.building import TaskRequest, current_request
from lrexp.tasks.logging_only import callback_only_logs, hook_only_logs
from lrexp.tasks.objective import Batch, Objective, Run, autocast_to, checked_loss
from lrexp.tasks.own_optimizer import OwnOptimizer, OwnSchedule, Recording, record
from lrexp.tasks.own_setup import OwnBatches, OwnSetup, draw_seeds, follows_metric, refuse_or_name, step_hooks

WHOSE = "the Trainer's"
LIBRARIES = ("transformers", "trl")
# The methods of the Trainer's loop, which lrexp's loop replaces
LOOP_METHODS = (
    "train", "_inner_training_loop", "_prepare_for_training", "_run_epoch", "training_step", "_wrap_model",
    "_clip_grad_norm", "set_initial_training_values",
)  # fmt: skip
# The arguments that change training if they are set, and that lrexp has no key for
OTHER_TRAINING = ("deepspeed", "fsdp", "neftune_noise_alpha", "use_liger_kernel")
# The libraries' own callbacks that only log or save, besides those in `transformers.integrations`
LOGGING_CALLBACKS = (
    "TrainerCallback", "ExportableState", "DefaultFlowCallback", "PrinterCallback", "ProgressCallback",
    "NotebookProgressCallback", "JITCheckpointCallback", "RichProgressCallback", "LogCompletionsCallback",
)  # fmt: skip
# The attributes through which the user's code can learn the run's length or schedule
OF_RUN = ("max_steps", "num_train_epochs", "lr_scheduler", "optimizer", "_get_learning_rate")
# What `evaluate` reports besides scores
NOT_SCORES = ("runtime", "samples_per_second", "steps_per_second", "model_preparation_time", "num_tokens")
# How the names of models end whose loss is the cross-entropy of their labels, unlike CTC's
CLASSIFIERS = ("Classification", "LM", "LMHeadModel", "ForConditionalGeneration", "ForMultipleChoice")


def task_arguments(original: Any) -> dict[str, Any]:
    """The arguments of the `Task` that trains as this `Trainer` does."""
    _check(original)
    request = current_request()
    settings = _settings(original.args)
    keys = {**settings, **(request.given if request.follows_trainer else request.keys)}
    left_out = refuse_or_name(WHOSE, _other_training(original, keys), request.follows_trainer)
    trainer = _copy_for_job(original, keys, request)
    _prepare_model(trainer, request)
    # Its loaders' datasets and collators leave out the columns that the model does not take.
    loader = trainer.get_train_dataloader()
    eval_sets = trainer.eval_dataset if isinstance(trainer.eval_dataset, Mapping) else {"": None}
    val_loader = trainer.get_eval_dataloader(next(iter(eval_sets)) or None)

    batches = optimizer = None
    if request.follows_trainer:
        size = request.given.get("batch_size")
        between = len(eval_sets) * (trainer.args.eval_strategy == "epoch")
        batches = OwnBatches.of(
            loader, size, keys["accumulate"], sets_dataset_epoch=True, loaders_between_epochs=between
        )
        if size is None:  # an overridden get_train_dataloader may have its own
            settings["batch_size"] = batches.batch_size
        per_epoch = request.keys["steps_per_epoch"] or batches.steps_per_epoch
        steps = keys["steps"] or math.ceil(keys["epochs"] * (per_epoch or 0))
        if settings["epochs"] and settings["epochs"] % 1:
            settings |= {"steps": math.ceil(settings["epochs"] * (per_epoch or 0)) or None, "epochs": None}
        optimizer = _own_optimizer(trainer, steps)
        refuse_or_name(WHOSE, step_hooks(optimizer.real), follows_trainer=True)
        settings["lr"] = optimizer.lr
        if trainer.args.load_best_model_at_end:
            left_out.append("A job is scored at its last step, in place of load_best_model_at_end.")

    def val_batches() -> Iterator[tuple[Batch, int]]:
        rows_of = sys.modules["transformers.trainer_pt_utils"].find_batch_size
        return ((batch, rows_of(batch) or 1) for batch in val_loader)

    own = OwnSetup(WHOSE, settings if batches else {}, batches, optimizer, val_batches, left_out)
    return {
        "model": trainer.model,
        "train": loader.dataset,
        "val": val_loader.dataset,
        "param_groups": optimizer.task_groups() if optimizer else _decay_groups(trainer),
        "collate": loader.collate_fn,
        "compute_loss": TrainerObjective(trainer, own, keys["precision"] if batches else "fp32"),
    }


class TrainerObjective(Objective):
    """The `Trainer`'s own `training_step`, without its backward pass, and its own `evaluate`."""

    own: OwnSetup

    def __init__(self, trainer: Any, own: OwnSetup, val_precision: str) -> None:
        self._trainer, self.own, self._val_precision = trainer, own, val_precision
        self.clips_whole_model = own.batches is not None
        has_own_loss = trainer.compute_loss_func or trainer.label_smoother
        classifies = any(type(each).__name__.endswith(CLASSIFIERS) for each in trainer.model.modules())
        self.is_cross_entropy = classifies and not has_own_loss and not _overrides(trainer, "compute_loss")
        # The `num_items_in_batch` of the update that is being made, as a list of one. Empty between updates.
        self._items: list[Any] = []
        self._per_epoch = 1
        # The trainer's optimizer, if the job replays its schedule
        self._replayed: OwnOptimizer | None = None

    def start(self, run: Run) -> None:
        trainer, total = self._trainer, run.length.total_steps
        self._per_epoch = run.length.steps_per_epoch or total
        trainer.state.max_steps, trainer.state.num_train_epochs = total, -(-total // self._per_epoch)
        trainer.state.compute_steps(trainer.args, total)
        trainer.lr_scheduler = run.scheduler
        # The Trainer's step would switch a schedule-free optimizer's mode, which lrexp does itself.
        trainer.optimizer = None if hasattr(run.optimizer, "train") else run.optimizer
        self._replayed = self.own.optimizer if isinstance(run.scheduler, OwnSchedule) else None
        self.after_update(run.step)

    def before_update(self, step: int) -> None:
        """Draws the seeds that the Trainer's loaders would, so that dropout on a CPU is the Trainer's too."""
        if self.own.batches is None:
            return
        trainer, starts_epoch = self._trainer, step % self._per_epoch == 0
        strategy = trainer.args.eval_strategy
        is_due = step % trainer.state.eval_steps == 0 if strategy == "steps" else starts_epoch
        has_validated = strategy != "no" and is_due if step else trainer.args.eval_on_start
        sets = len(trainer.eval_dataset) if isinstance(trainer.eval_dataset, Mapping) else 1
        draw_seeds(sets * has_validated + (starts_epoch and self.own.batches.generator is None))

    def divisors(self, batches: Sequence[Batch]) -> Sequence[float]:
        """The Trainer's step divides each loss itself."""
        self._items = [self._num_items(batches)]
        self._trainer.current_gradient_accumulation_steps = len(batches)
        return [1] * len(batches)

    def after_update(self, step: int) -> None:
        state, batches = self._trainer.state, self.own.batches
        epoch, done = divmod(step, self._per_epoch)
        share = (
            done * batches.accumulate / batches.count if batches and batches.count else done / self._per_epoch
        )
        state.global_step, state.epoch, self._items = step, epoch + share, []
        self._trainer.current_gradient_accumulation_steps = 1
        if self._replayed and step:
            self._replayed.check_schedule(step)

    def skip_to(self, step: int, progress: Mapping[str, Any]) -> None:
        self.after_update(step)

    def labelled_tokens(self, batch: Batch) -> int | None:
        count = self._num_items([batch])
        return None if count is None else int(count)

    def _num_items(self, batches: Sequence[Batch]) -> Any:
        return self._trainer.get_batch_samples(iter(batches), len(batches), self._trainer.args.device)[1]

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        trainer, losses = self._trainer, list[Tensor]()
        (items,) = self._items or [self._num_items([batch])]
        batch = copy.copy(batch)  # because compute_loss may pop the labels
        if not self._items:
            loss = trainer.compute_loss(model, trainer._prepare_inputs(batch), num_items_in_batch=items)
            return checked_loss(loss)
        # lrexp's loop makes the backward pass, with its own gradient scaler.
        trainer.accelerator.backward = lambda loss, **_: losses.append(loss)
        try:
            trainer.training_step(model, batch, items)
        finally:
            del trainer.accelerator.backward
        return checked_loss(losses[0])

    def scores(self, model: nn.Module, batch: Batch) -> Mapping[str, Any]:
        return {"loss": self.loss(model, batch)}

    def evaluate(self, model: nn.Module, batches: Iterable[tuple[Batch, int]]) -> dict[str, float]:
        """Of several validation sets, the first gives `val_loss`, and one named mail `val_mail_loss`."""
        trainer, scores = self._trainer, {}
        first = f"{next(iter(trainer.eval_dataset))}_" if isinstance(trainer.eval_dataset, Mapping) else ""
        with autocast_to(self._val_precision, trainer.args.device):
            for name, value in trainer.evaluate().items():
                if name.startswith("eval_") and isinstance(value, Real) and not name.endswith(NOT_SCORES):
                    scores["val_" + name.removeprefix("eval_").removeprefix(first)] = float(value)
            # The Trainer gives no loss without labels, and an overridden compute_loss may need none.
            return scores if "val_loss" in scores else super().evaluate(model, batches) | scores

    def read_of_run(self) -> str | None:
        trainer = self._trainer
        functions = [trainer.compute_loss_func, trainer.compute_metrics]
        functions += [
            each
            for kind in type(trainer).__mro__
            if kind.__module__.partition(".")[0] not in LIBRARIES
            for name, each in vars(kind).items()
            if not name.startswith(("create_", "__"))
        ]
        names = (name for each in functions if inspect.isfunction(each) for name in each.__code__.co_names)
        return next((f"the Trainer's {name}" for name in names if name in OF_RUN), None)

    def tracked(self) -> Mapping[str, tuple[object, Sequence[str]]]:
        # The last are TRL's, for its log.
        records = ["current_gradient_accumulation_steps", "model_preparation_time", "_gen_kwargs"]
        records += ["gather_function", "_metrics", "_total_train_tokens"]
        return {"trainer": (self._trainer, records)}

    def untracked(self) -> Sequence[object]:
        trainer = self._trainer
        parts = ("state", "control", "accelerator", "callback_handler", "optimizer", "lr_scheduler")
        return [self.own, trainer, *filter(None, (getattr(trainer, name) for name in parts))]


def _check(trainer: Any) -> None:
    # Whoever has a Trainer has imported transformers.
    if "transformers" not in sys.modules or not isinstance(trainer, sys.modules["transformers"].Trainer):
        kind = trainer if isinstance(trainer, type) else type(trainer)
        raise InputError(
            f"Task.from_trainer takes an instance of transformers.Trainer, and got "
            f"{'the class' if kind is trainer else 'a'} {kind.__module__}.{kind.__name__}."
        )
    for name in ("train_dataset", "eval_dataset"):
        if (data := getattr(trainer, name)) is None or (isinstance(data, Mapping) and not data):
            raise InputError(f"The Trainer has no {name}, which a task needs. Pass Trainer({name}=...).")


def _other_training(trainer: Any, keys: Mapping[str, Any]) -> list[str]:
    """The parts of the Trainer that change training, and that lrexp does not run."""
    args, optim = trainer.args, str(getattr(trainer.args.optim, "value", trainer.args.optim))
    # TRL's trainers wrap the step, to offload activations.
    wrapped = trainer.training_step.__module__.startswith("trl.") and hook_only_logs(trainer, "training_step")
    methods = [name for name in LOOP_METHODS if _overrides(trainer, name)]
    return [
        *(
            f"callback {type(each).__name__}"
            for each in trainer.callback_handler.callbacks
            if not (_logs(each, trainer) or _cannot_stop(each, args, keys))
        ),
        *(f"overridden {name}" for name in methods if not (wrapped and name == "training_step")),
        *(name for name in OTHER_TRAINING if getattr(args, name, None)),
        # These update each weight during the backward pass.
        *([f"optim={optim}"] if optim.endswith(("lomo", "layerwise")) else []),
        *([f"{args.world_size} processes"] if args.world_size > 1 else []),
    ]


def _logs(callback: object, trainer: Any) -> bool:
    theirs = (each for each in type(callback).__mro__ if each.__module__.partition(".")[0] in LIBRARIES)
    known = all(each.__name__ in LOGGING_CALLBACKS or ".integrations" in each.__module__ for each in theirs)
    parts = (trainer.train_dataset, trainer.data_collator, trainer.compute_loss_func)
    return known and callback_only_logs(callback, LIBRARIES, parts)


def _cannot_stop(callback: Any, args: Any, keys: Mapping[str, Any]) -> bool:
    """True for early stopping whose patience lasts for all the job's epochs."""
    if type(callback) is not sys.modules["transformers"].EarlyStoppingCallback or keys["steps"]:
        return False
    return bool(
        args.eval_strategy == "epoch" and 0 < (keys["epochs"] or 0) <= callback.early_stopping_patience
    )


def _overrides(trainer: Any, method: str) -> bool:
    """True if the method is not one of transformers' own."""
    found = getattr(trainer, method, None)
    return found is not None and not getattr(found, "__module__", "").startswith("transformers.")


def _settings(args: Any) -> dict[str, Any]:
    """The Trainer's values of lrexp's keys. A batch has the rows that it would spread over all GPUs."""
    epochs = args.num_train_epochs if args.num_train_epochs % 1 else int(args.num_train_epochs)
    return {
        **(
            {"steps": args.max_steps, "epochs": None}
            if args.max_steps > 0
            else {"steps": None, "epochs": epochs}
        ),
        "batch_size": args.train_batch_size,
        "val_batch_size": args.eval_batch_size,
        "accumulate": args.gradient_accumulation_steps,
        "clip_norm": args.max_grad_norm if (args.max_grad_norm or 0) > 0 else None,
        "precision": "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32",
        "workers": args.dataloader_num_workers,
        "seed": args.seed,
    }


def _copy_for_job(original: Any, keys: Mapping[str, Any], request: TaskRequest) -> Any:
    """A copy of the Trainer with the job's keys, on one device and without callbacks. It shares `state`."""
    trainer = copy.copy(original)
    trainer.args = args = copy.copy(original.args)
    device = request.device or args.device
    vars(args).update(_setup_devices=device, _n_gpu=min(args.n_gpu, 1))
    args.per_device_train_batch_size = trainer._train_batch_size = keys["batch_size"]
    args.per_device_eval_batch_size = keys["val_batch_size"] or keys["batch_size"]
    args.gradient_accumulation_steps, args.max_steps = keys["accumulate"], keys["steps"] or -1
    args.num_train_epochs = keys["epochs"] or args.num_train_epochs
    args.dataloader_drop_last &= request.follows_trainer
    trainer.is_in_train = True

    trainer.callback_handler = copy.copy(original.callback_handler)
    trainer.callback_handler.callbacks = []
    trainer.accelerator = accelerator = copy.copy(original.accelerator)
    accelerator.device_placement &= device == accelerator.device
    # It would move the model to its own device, and wrap it in its own precision.
    accelerator.prepare_model = lambda model, **_: model
    return trainer


def _prepare_model(trainer: Any, request: TaskRequest) -> None:
    """Does to the model what `Trainer.train` does before its loop."""
    import transformers

    args = trainer.args
    if request.seed is not None and ("seed" in request.given or not request.follows_trainer):
        args.seed = request.seed
    # The Trainer has seeded with it already, and the loader takes its order from torch's last seed.
    if request.seed is not None and torch.initial_seed() != args.seed:
        transformers.set_seed(args.seed)
    if trainer.model_init is not None:
        transformers.set_seed(args.seed)
        trainer.model = trainer.model_wrapped = trainer.callback_handler.model = trainer.call_model_init()
    model = trainer.model
    for name in ("activation_checkpointing", "gradient_checkpointing"):  # its new name, and its old one
        if getattr(args, name, None):
            keys = dict(getattr(args, f"{name}_kwargs") or {})
            named = {key: keys.pop(key) for key in ("every_n_layers", "offload") if key in keys}
            getattr(model, f"{name}_enable")(keys or None, **named)
            break
    tokenizers = (transformers.PreTrainedTokenizerBase, transformers.ProcessorMixin)
    if isinstance(trainer.processing_class, tokenizers) and hasattr(model, "config"):
        # It came in transformers 4.56 as a method, and is a function in 5.
        if align := getattr(sys.modules["transformers.trainer"], "align_special_tokens", None):
            align(model, trainer.processing_class)
        elif hasattr(trainer, "_align_special_tokens"):
            trainer._align_special_tokens()


def _own_optimizer(trainer: Any, steps: int) -> OwnOptimizer:
    """Has the Trainer create its optimizer and its scheduler, for a run of this length."""
    args, decays = trainer.args, None
    if trainer._created_lr_scheduler:
        trainer.lr_scheduler = None
    is_stock = trainer.lr_scheduler is None and not any(
        _overrides(trainer, name) for name in ("create_scheduler", "create_optimizer_and_scheduler")
    )
    if trainer.optimizer is None and not args.weight_decay:
        # Only a decay above 0 shows which groups `optimizer.weight_decay` is for.
        probe = copy.copy(trainer)
        probe.args = copy.copy(args)
        probe.args.weight_decay = 1.0
        decays = [group.get("weight_decay", 0) for group in _create(probe, steps)[0].param_groups]
    optimizer, scheduler = _create(trainer, steps)
    name = getattr(args.lr_scheduler_type, "value", args.lr_scheduler_type) if is_stock else None
    recorded = partial(_recorded, name or type(scheduler).__name__, optimizer, scheduler, trainer.state)
    trainer.optimizer = trainer.lr_scheduler = None
    return OwnOptimizer(optimizer, trainer.model, recorded, steps, decays, peaks_are_stated=is_stock)


def _create(trainer: Any, steps: int) -> tuple[Any, Any]:
    if hasattr(trainer, "_prepare_for_training"):  # the loop of transformers 5, which calls these two
        trainer.create_optimizer()
        trainer.create_scheduler(num_training_steps=max(steps, 1))
    else:
        trainer.create_optimizer_and_scheduler(num_training_steps=max(steps, 1))
    # A Trainer that has trained holds Accelerate's wrapper.
    is_wrapped = type(trainer.optimizer).__name__ == "AcceleratedOptimizer"
    return trainer.optimizer.optimizer if is_wrapped else trainer.optimizer, trainer.lr_scheduler


def _recorded(name: str, optimizer: Any, scheduler: Any, state: Any, steps: int) -> Recording | str:
    if "metrics" in inspect.signature(scheduler.step).parameters:
        return follows_metric(name)
    now = state.global_step

    def step_after(updates: int) -> None:
        state.global_step = updates - 1  # The Trainer counts an update after its scheduler has stepped.
        scheduler.step()

    try:
        return record(name, optimizer, [scheduler], steps, step_after)
    finally:
        state.global_step = now


def _decay_groups(trainer: Any) -> list[dict[str, Any]]:
    decayed = set(trainer.get_decay_parameter_names(trainer.model))
    trained = {name: weight for name, weight in trainer.model.named_parameters() if weight.requires_grad}
    groups: list[dict[str, Any]] = [
        {"params": [weight for name, weight in trained.items() if name in decayed]},
        {"params": [weight for name, weight in trained.items() if name not in decayed], "weight_decay": 0.0},
    ]
    return [group for group in groups if group["params"]]
