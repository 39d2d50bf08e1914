"""What a `LightningModule` finds as `self.trainer`: a real `Trainer`, which reports lrexp's run."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from lrexp.tasks.objective import Run
from lrexp.tasks.own_setup import OwnBatches

PACKAGES = ("lightning", "pytorch_lightning")
# What the trainer reports as the length of a job that has none yet, and is refused for that
UNKNOWN_STEPS = 1_000_000
# The attributes through which a module can learn the run's length or schedule
OF_RUN = (
    "max_steps", "max_epochs", "estimated_stepping_batches", "is_last_batch",
    "optimizers", "lr_scheduler_configs", "strategy",
)  # fmt: skip


def _lightning_classes(value: object) -> list[type]:
    return [each for each in type(value).__mro__ if each.__module__.partition(".")[0] in PACKAGES]


def inherits(value: object, name: str) -> bool:
    """True for an instance of either package's class of this name."""
    return any(each.__name__ == name for each in _lightning_classes(value))


def overrides(owner: object, hook: str) -> bool:
    """True if a module or a datamodule has its own version of one of Lightning's hooks."""
    method = getattr(owner, hook, None)
    inherited = (vars(each).get(hook) for each in _lightning_classes(owner) if ".core." in each.__module__)
    return method is not None and getattr(method, "__func__", method) not in inherited


class RunReport:
    """The attributes of a `Trainer` that its own loops would set. They hide its read-only properties."""

    package: str
    strategy: Any
    state: Any
    optimizers: list[Any]
    callback_metrics: Any
    global_step = current_epoch = 0
    is_last_batch = False
    val_dataloaders: Any = None
    num_val_batches: Any = ()
    # The job's `steps`, `epochs` and `accumulate`
    keys: Mapping[str, Any]
    # The user's own `max_steps` and `max_epochs`, where the job has not replaced them
    limits: Mapping[str, int]
    # Calls `train_dataloader`
    read_loader: Callable[[], tuple[Any, OwnBatches | None]]
    accumulate_grad_batches: int
    # The `LRSchedulerConfig`s of the module's `configure_optimizers`
    own_schedulers: Any = ()
    train_dataloader: Any = None
    _batches: OwnBatches | None = None
    _is_loading = False
    _run: Run | None = None
    # The first of `OF_RUN` that the user's code has read, other than for its schedule
    first_read: str | None = None

    def __getattribute__(self, name: str) -> Any:
        if name in OF_RUN:
            self.first_read = self.first_read or name
        return super().__getattribute__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        """A datamodule that is sent to a worker process, for its `collate_fn`, has no trainer there."""
        return type(None), ()

    def load_batches(self) -> OwnBatches | None:
        """Calls `train_dataloader` once. As in Lightning, that is early if the run's length is asked for."""
        if self.train_dataloader is None and not self._is_loading:
            self._is_loading = True
            try:
                self.train_dataloader, self._batches = self.read_loader()
            finally:
                self._is_loading = False
        return self._batches

    def steps_per_epoch(self) -> int | None:
        if self._run is not None:
            return self._run.length.steps_per_epoch
        batches = self.load_batches()
        return self.keys["steps_per_epoch"] or (batches.steps_per_epoch if batches else None)

    def total_steps(self) -> int | None:
        """The job's length. None if it has none, or one in epochs of data without a length."""
        if self._run is not None:
            return self._run.length.total_steps
        steps, epochs = self.keys["steps"], self.keys["epochs"]
        in_epochs = epochs and epochs * (self.steps_per_epoch() or 0)
        return min(filter(None, (steps, in_epochs)), default=None)

    @property
    def estimated_stepping_batches(self) -> int:
        return self.total_steps() or UNKNOWN_STEPS

    @property
    def max_steps(self) -> int:
        """The job's length also where that is in epochs, and Lightning would give -1."""
        with suppress(Exception):  # of a `train_dataloader` whose `setup` has not ended
            return self.limits.get("max_steps") or self.total_steps() or UNKNOWN_STEPS
        return -1

    @property
    def max_epochs(self) -> int:
        if known := self.limits.get("max_epochs") or (self._run is None and self.keys["epochs"]):
            return int(known)
        total = self.total_steps() or UNKNOWN_STEPS
        with suppress(Exception):  # likewise
            return -(-total // (self.steps_per_epoch() or total))
        return -1

    @property
    def num_training_batches(self) -> float:
        if batches := self._batches:
            return batches.count or float("inf")
        per_epoch = self._run and self._run.length.steps_per_epoch
        return per_epoch * self.keys["accumulate"] if per_epoch else float("inf")

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """What the block reads of the run does not count, as where it only shows in the rates."""
        read = self.first_read
        yield
        self.first_read = read

    @contextmanager
    def before_training(self, optimizer: Any) -> Iterator[None]:
        """In the block it is at step 0, with the module's own optimizer and schedulers."""
        with self.unwatched():
            now = self.global_step, self.current_epoch, self.optimizers, self.strategy.lr_scheduler_configs
            self.global_step = self.current_epoch = 0
            self.optimizers, self.strategy.lr_scheduler_configs = [optimizer], self.own_schedulers
            try:
                yield
            finally:
                self.global_step, self.current_epoch, self.optimizers = now[:3]
                self.strategy.lr_scheduler_configs = now[3]

    def show_run(self, run: Run) -> None:
        self._run, self.accumulate_grad_batches = run, run.accumulate
        config = self.load("utilities.types").LRSchedulerConfig
        with self.unwatched():
            self.optimizers = [run.optimizer]
            self.strategy.lr_scheduler_configs = [config(run.scheduler, interval="step")]

    def load(self, name: str) -> Any:
        """A module of the package that the user's code is written for."""
        return import_module(f"{self.package}.{name}")

    def show_stage(self, stage: str) -> None:
        """Sets `training`, `validating` and `sanity_checking`, by `train`, `validate` or `sanity_check`."""
        self.state.stage = self.load("trainer.states").RunningStage(stage)


def attach_trainer(module: Any, datamodule: Any) -> RunReport:
    """Gives the module and the datamodule a trainer of their own package, on one device."""
    base = next(each for each in _lightning_classes(module) if each.__name__ == "LightningModule")
    package = base.__module__.partition(".core.")[0]

    def load(name: str) -> Any:
        return import_module(f"{package}.{name}")

    members = {"callback_metrics": {}, "package": package, "limits": {}, "keys": {"steps": 1, "epochs": None}}
    kind = type("Trainer", (RunReport, load("trainer").Trainer), members)
    # It would announce devices that it never uses.
    disabled = logging.root.manager.disable
    logging.disable(max(logging.INFO, disabled))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            trainer: Any = kind(
                accelerator="cpu",
                devices=1,
                plugins=[load("plugins.environments").LightningEnvironment()],  # also within a SLURM job
                logger=load("loggers.logger").DummyLogger(),
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
            )
    finally:
        logging.disable(disabled)
    trainer.state.fn = load("trainer.states").TrainerFn.FITTING
    trainer.strategy.connect(module)
    module.trainer, trainer.datamodule = trainer, datamodule
    if datamodule is not None:
        datamodule.trainer = trainer
    trainer.fit_loop.setup_data = trainer.load_batches  # which code calls to learn an epoch's length
    report: RunReport = trainer
    report.first_read = None
    return report
