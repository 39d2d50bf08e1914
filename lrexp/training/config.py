"""The keys of a run, with their defaults and their checks. No torch, so that `--help` is quick."""

from dataclasses import dataclass
from importlib.util import find_spec

from lrexp.curves import values
from lrexp.curves.durations import Duration, RunLength, parse
from lrexp.curves.keys import key
from lrexp.errors import SettingError
from lrexp.sweeps.metric import Metric

# Every trace is held in memory, and trace.csv has a row for each step.
MAX_STEPS = 10_000_000
MAX_SEED = 2**32 - 1
# A peak is bracketed by its two neighbours.
LEAST_TRIALS = 3


@dataclass
class RunConfig:
    """The top-level keys of `python -m lrexp.run`. Creating one checks them, and raises `SettingError`."""

    lr: float = key(3e-3, "the peak learning rate; in a sweep, auto searches for the best")
    epochs: int | None = key(30, "the run's length in epochs")
    steps: int | None = key(None, "the run's length in updates, at most 10,000,000; wins over epochs")
    tokens: Duration | None = key(
        None, "the run's length in tokens, as in 2B; needs schedule.tokens_per_step"
    )
    batch_size: int = key(64, "rows in a batch; an epoch drops the rows that fill no update")
    seed: int = key(0, "seeds Python, NumPy, torch and the order of the rows")
    device: str = key("auto", "a torch device name; auto is CUDA, else MPS, else the CPU")
    baselines: str | list[str] | None = key(
        "auto", "schedule options, run folders, logs or configs to compare the rates with; [] is none"
    )
    dry_run: bool = key(False, "trace, compare and report the rates without training")
    steps_per_epoch: int | None = key(None, "updates in an epoch: in a dry run, or of data without a length")
    accumulate: int = key(1, "batches for each update (gradient accumulation)")
    precision: str = key("fp32", "fp32, or mixed precision with bf16 or fp16")
    clip_norm: float | None = key(None, "clip the gradient to this norm")
    checkpoint_every: Duration | None = key("25%", "the duration between checkpoints")
    stop_after: Duration | None = key(None, "stop and save after this duration, counted from step 0")
    resume: str | None = key(None, "the folder of a run or a sweep, or a checkpoint; what is typed now wins")
    eval_every: Duration | None = key(None, "the duration between validations, for a curve in the report")
    tensorboard: bool = key(False, "also write TensorBoard's event files")
    metric: str = key("val_loss", "the field of result.json that ranks a sweep")
    metric_mode: str = key("auto", "min or max; auto knows the usual names, such as val_f1 or val_ppl")
    workers: int = key(0, "processes that load the batches, for slow data")
    trials: int = key(12, "the most jobs that lr=auto runs for each setting of the other keys")
    share_steps: bool = key(True, "in a sweep, train the steps that jobs have in common only once")
    val_batch_size: int | None = key(None, "rows in a validation batch; by default batch_size")
    follow_trainer: bool = key(
        False, "train as the task's own trainer does; true for Task.from_trainer and Task.from_lightning"
    )
    parallel: int | None = key(None, "the jobs of a sweep that run at once; by default, as the GPUs allow")
    gpus_per_job: int = key(1, "the GPUs that each job of a program gets, where several run at once")

    def __post_init__(self) -> None:
        self._check_length()
        if not 0 <= self.seed <= MAX_SEED:
            raise SettingError(
                {"seed": self.seed}, f"is out of range. Give a whole number from 0 to {MAX_SEED}."
            )
        for name in ("checkpoint_every", "stop_after", "eval_every"):
            duration = getattr(self, name)
            if duration is not None and not parse(name, duration)[0]:
                raise SettingError({name: duration}, "is no time at all. Give at least one step, or null.")
        if self.tensorboard and find_spec("tensorboard") is None:
            raise SettingError({"tensorboard": True}, "needs an extra. Run: pip install 'lrexp[tensorboard]'")
        self.lr = values.positive("lr", self.lr)
        self.batch_size = values.whole("batch_size", self.batch_size)
        if self.val_batch_size is not None:
            self.val_batch_size = values.whole("val_batch_size", self.val_batch_size)
        self.baseline_names()
        self.accumulate = values.whole("accumulate", self.accumulate)
        values.choice("precision", self.precision, ("fp32", "bf16", "fp16"))
        self.clip_norm = None if self.clip_norm is None else values.positive("clip_norm", self.clip_norm)
        Metric.of(self.metric, self.metric_mode)
        self.workers = values.whole("workers", self.workers, least=0)
        self.parallel = None if self.parallel is None else values.whole("parallel", self.parallel)
        self.gpus_per_job = values.whole("gpus_per_job", self.gpus_per_job)

    def _check_length(self) -> None:
        if self.epochs is None and self.steps is None:
            raise SettingError(
                {"epochs": None, "steps": None}, "leave the run without a length. Set one of them."
            )
        for name in ("epochs", "steps", "steps_per_epoch"):
            if (given := getattr(self, name)) is None:
                continue
            if values.whole(name, given) > MAX_STEPS:
                raise SettingError({name: given}, f"is over the limit of {MAX_STEPS:,} steps. Give fewer.")
            setattr(self, name, values.whole(name, given))

    @property
    def val_rows(self) -> int:
        """The rows in a validation batch."""
        return self.val_batch_size or self.batch_size

    def baseline_names(self) -> list[str]:
        """`baselines` as a list, which may hold `auto`."""
        given = self.baselines
        names = [] if given is None else given if isinstance(given, list) else [given]
        if not all(isinstance(name, str | int) and name != "" for name in names):
            raise SettingError(
                {"baselines": given},
                "is not a list of names. Give auto, [], or as in 'baselines=[maxtext,old/run]'.",
            )
        return list(map(str, names))

    def length(self, train_rows: int | None) -> RunLength:
        """The run's length on a dataset of this size. A step is an update, of `accumulate` batches."""
        if train_rows is None:
            return self._length_without_rows()
        if self.steps_per_epoch is not None and not self.dry_run:
            raise SettingError(
                {"steps_per_epoch": self.steps_per_epoch},
                "is for a dry run: in training, the data and batch_size decide. "
                "Add dry_run=true, or remove it.",
            )
        per_epoch = self.steps_per_epoch or train_rows // (self.batch_size * self.accumulate)
        if not per_epoch and self.batch_size > train_rows:
            raise SettingError(
                {"batch_size": self.batch_size},
                f"is larger than the training data ({train_rows} rows). Give at most {train_rows}.",
            )
        if not per_epoch:
            raise SettingError(
                {"batch_size": self.batch_size, "accumulate": self.accumulate},
                f"take more rows for an update than the training data has ({train_rows}). Lower one of them.",
            )
        return self._length_with(per_epoch)

    def _length_without_rows(self) -> RunLength:
        if self.steps_per_epoch is not None:
            return self._length_with(self.steps_per_epoch)
        if self.steps is None:
            raise SettingError(
                {"epochs": self.epochs},
                "cannot be counted, because the task's train has no length. Give steps, or steps_per_epoch.",
            )
        return RunLength(self.steps, None)

    def _length_with(self, per_epoch: int) -> RunLength:
        steps = self.steps or (self.epochs or 0) * per_epoch
        if steps > MAX_STEPS:
            raise SettingError(
                {"epochs": self.epochs}, f"makes {steps:,} steps, and the limit is {MAX_STEPS:,}. Give fewer."
            )
        return RunLength(steps, per_epoch)
