"""The steps at which a run validates, saves and ends."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from lrexp.curves.durations import Duration

if TYPE_CHECKING:
    from lrexp.training.state import TrainState


@dataclass(frozen=True)
class Pauses:
    """A run's `stop_after` or length, and its `checkpoint_every` and `eval_every`, in steps."""

    end: int
    checkpoint_every: int | None
    eval_every: int | None
    # Where a wsd's decay starts, and stable.pt is saved
    stable: int | None

    @classmethod
    def of(cls, state: "TrainState") -> "Pauses":
        from lrexp.stepping.scheduler import CurveScheduler  # loads torch, which the planner does without

        def in_steps(key: str, duration: Duration | None) -> int | None:
            return None if duration is None else max(state.length.steps(key, duration), 1)

        config, scheduler = state.config, state.scheduler
        return cls(
            in_steps("stop_after", config.stop_after) or state.length.total_steps,
            in_steps("checkpoint_every", config.checkpoint_every),
            in_steps("eval_every", config.eval_every),
            scheduler.decay_start() if isinstance(scheduler, CurveScheduler) else None,
        )

    def after(self, step: int) -> int:
        """The first later step at which training pauses: to validate, to save, or because it ends."""
        intervals = filter(None, (self.checkpoint_every, self.eval_every))
        regular = [step - step % every + every for every in intervals]
        return min(at for at in (self.end, self.stable or 0, *regular) if at > step)

    def validates_at(self, step: int) -> bool:
        return self.eval_every is not None and step % self.eval_every == 0

    def validations_before(self, step: int) -> range:
        return range(self.eval_every, step, self.eval_every) if self.eval_every else range(0)

    def last_checkpoint(self, step: int) -> int:
        """The step of the checkpoint that the run has once it has saved at `step`. 0 if it has none."""
        return step - step % self.checkpoint_every if self.checkpoint_every else 0
