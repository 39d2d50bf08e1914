"""What a run's JSON files hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from lrexp.traces.compare import Comparison
from lrexp.traces.trace import Trace

Status = Literal["done", "diverged", "stopped", "failed", "dry_run"]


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

    def to_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "steps": self.steps,
            **dict.fromkeys(("train_loss", "val_loss", "val_accuracy")),
            **self.metrics,
            "device": self.device,
            "seconds": self.seconds,
            **({} if self.error is None else {"error": self.error}),
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Result":
        metrics = {key: value for key, value in fields.items() if key.startswith(("train_", "val_"))}
        return cls(
            fields["status"],
            fields["steps"],
            metrics,
            fields["device"],
            fields["seconds"],
            fields.get("error"),
        )


@dataclass(frozen=True)
class Origin:
    """The private `origin.json`: how a run was asked for."""

    schedule: str
    command: str
    overrides: Mapping[str, str]
    # The same for all jobs of one command, so that a reused sweep folder's leftovers are told apart
    launch: str
    job: int | None = None
    # The planned length, once it is known
    total_steps: int | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Baseline:
    name: str
    # None where it could not be built
    trace: Trace | None
    # The run's settings that its system lacks, as `key=value`
    skipped: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    comparison: Comparison = field(default_factory=lambda: Comparison(match=False))
