"""What a run's JSON files hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from lrexp import migrations
from lrexp.analysis.compare import Comparison, compare
from lrexp.errors import InputError
from lrexp.store.commands import command_line, key_of, shell_word
from lrexp.trace import Trace

# Only a path that was given to `lrexp report` as a log can be unreadable.
Status = Literal["done", "diverged", "stopped", "failed", "dry_run", "unreadable"]

# Keys that change neither the rates nor the losses
BOOKKEEPING = (
    "baselines", "checkpoint_every", "device", "eval_every", "gpus_per_job", "metric", "metric_mode",
    "parallel", "resume", "share_steps", "stop_after", "tensorboard", "trials", "workers",
)  # fmt: skip
BUILT_IN_TASKS = ("lrexp.tasks.digits.digits", "lrexp.tasks.text.text", "lrexp.tasks.huggingface.fine_tune")


@dataclass(frozen=True)
class Result:
    """`result.json`. A number that was not measured, or is not finite, is None."""

    status: Status
    steps: int = 0
    # train_loss, val_loss, val_accuracy and the task's other metrics
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    device: str | None = None
    seconds: float | None = None
    error: str | None = None
    # Fields that only some runs have: a range test's suggested_lr
    extras: Mapping[str, float | None] = field(default_factory=dict)
    # Those of its steps that it took over from another job of its sweep
    shared_steps: int = 0

    def to_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "steps": self.steps,
            **dict.fromkeys(("train_loss", "val_loss", "val_accuracy")),
            **self.metrics,
            "device": self.device,
            "seconds": self.seconds,
            "shared_steps": self.shared_steps,
            **self.extras,
            **({} if self.error is None else {"error": self.error}),
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Result":
        others = ("status", "steps", "device", "seconds", "error", "suggested_lr", "shared_steps")
        metrics = {key: value for key, value in fields.items() if key not in others}
        return cls(
            fields["status"],
            fields["steps"],
            metrics,
            fields["device"],
            fields["seconds"],
            fields.get("error"),
            {key: fields[key] for key in ("suggested_lr",) if key in fields},
            fields.get("shared_steps", 0),
        )


@dataclass(frozen=True)
class JobSpec:
    """`origin.json`: the command and the config of one job. The field names are the file's keys."""

    # --config-dir and its like, without which the overrides would mean something else
    flags: list[str]
    overrides: list[str]
    # The option of each group, and the config before its references are resolved
    choices: Mapping[str, str | None]
    config: Mapping[str, Any]
    # The id of the command, which tells its jobs from older ones in a reused sweep folder
    launch: str
    # Its number in a sweep. None for a single run.
    job: int | None = None
    # The dotted keys and the groups that were typed or are set in a file. None stands for all of them.
    given: list[str] | None = None
    # The command after `--`, with its secrets masked. Empty for a job of a task.
    program: list[str] = field(default_factory=list)
    # True for a job of the program as it is, whose rates lrexp only watches
    current: bool = False
    # For a job of the user's own Hydra app: the overrides that it got, and its folder from this one
    app_overrides: list[str] | None = None
    app_folder: str | None = None
    # The rest is known once the job's Trainer has been built.
    total_steps: int | None = None
    range_test: bool = False
    warnings: list[str] = field(default_factory=list)
    # What of the user's set-up was replaced, in sentences
    replaced: list[str] = field(default_factory=list)
    val_checksum: int | None = None
    # Of the tensors, rows and files that the datasets held. None where they were not recorded.
    data_checksums: list[int] | None = None
    # The keys that changed when the run was resumed, so that it is not what its config gives from step 0.
    # Each has the step of its last change. None where an older release did not record that.
    changed_at: dict[str, int] | None = None
    # For a sweep's job: the validation scores before training, and the best that a model could reach without
    # its input, with the number of `labels` that they are over. Empty where they are unknown.
    untrained: Mapping[str, float | None] = field(default_factory=dict)
    guessing: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any]) -> "JobSpec":
        return cls(**{**fields, "config": migrations.with_current_targets(fields["config"])})

    @property
    def schedule(self) -> str:
        return str(self.choices.get("schedule"))

    @property
    def has_built_in_task(self) -> bool:
        """False for a program and for a user's task, also if its target is `lrexp.Task.from_lightning`."""
        return self.value("task._target_") in BUILT_IN_TASKS

    @property
    def command(self) -> str:
        """The command that runs this job alone."""
        if self.app_overrides is not None:
            return " ".join(map(shell_word, [*self.program, *self.app_overrides]))
        return command_line(*self.flags, *self.overrides, program=self.program)

    @property
    def typed(self) -> list[str]:
        """The keys that the command line sets."""
        return [key_of(override) for override in self.overrides]

    def is_given(self, key: str) -> bool:
        """True if the user has set the key or chosen the group, so that a task's own setting yields to it."""
        return self.given is None or key in self.given

    def value(self, key: str) -> Any:
        """The value of a dotted key, or a group's option, typed or not. None if there is no such key."""
        if key in self.choices:
            return self.choices[key]
        if key in self.config:
            return self.config[key]
        found: Any = self.config
        for part in key.split("."):
            found = dict(enumerate(found)) if isinstance(found, list) else found
            found = found.get(int(part) if part.isdigit() else part) if isinstance(found, Mapping) else None
        return found

    def leaves(self) -> dict[str, Any]:
        """The config's values, by their dotted keys."""
        found, waiting = {}, list(self.config.items())
        for key, value in waiting:
            if isinstance(value, Mapping):
                waiting.extend((f"{key}.{name}", item) for name, item in value.items())
            else:
                found[key] = value
        return found

    def changes_since(self, earlier: "JobSpec") -> list[str]:
        """The top-level keys that differ from the earlier job's, other than those of `BOOKKEEPING`."""
        differing = (key for key in self.config if self.config[key] != earlier.config.get(key))
        return [key for key in differing if key not in BOOKKEEPING]


@dataclass(frozen=True)
class Notes:
    """`notes.json`: what a report shows besides the trace."""

    # Each has the `step` and the validation scores after so many updates.
    evaluations: list[dict[str, Any]] = field(default_factory=list)
    resumed_at: list[int] = field(default_factory=list)
    # After a range test: the sweep to run next, or why there is no suggestion
    next_sweep: str | None = None
    no_suggestion: str | None = None
    # The Python that builds the run's scheduler, if that is one of lrexp's
    constructor: str | None = None
    # The value of the key `lr`, which the config may hold only as a reference
    lr: float | None = None
    # After a dry run: the fields of its `Outline`, and the epoch that it counted in
    outline: dict[str, Any] | None = None
    steps_per_epoch: int | None = None


@dataclass(frozen=True)
class Baseline:
    """A trace that a run is compared with, and the result of that comparison."""

    name: str
    # None where it could not be built
    trace: Trace | None
    # The run's settings that its system lacks, as `key=value`
    skipped: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    comparison: Comparison = field(default_factory=lambda: Comparison(match=False))

    def compared_with(self, trace: Trace) -> "Baseline":
        """The baseline, with its comparison to a run's trace and notes on what that left out."""
        other = self.trace
        if other is None:
            return self
        try:
            comparison = compare(trace, other, partial=True)
        except InputError as error:
            return replace(self, trace=None, comparison=Comparison(match=False, error=str(error)))
        notes = list(self.notes)
        if not other.whole:
            notes.append(
                f"Its trace has only {len(other.steps):,} of the updates, from step {other.steps[0]:,} "
                f"to {other.steps[-1]:,}. The comparison is on the steps that both have."
            )
        if len(other.rates) != len(trace.rates):
            notes.append(
                f"It has {len(other.rates)} parameter groups and this run has {len(trace.rates)}. "
                "The comparison is on those that both have."
            )
        return replace(self, notes=tuple(notes), comparison=comparison)
