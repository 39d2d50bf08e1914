"""The jobs of a stack that need no row yet, because another job makes the same updates."""

from collections.abc import Mapping

from lrexp.stepping.tracing import is_built_in, step_through
from lrexp.training.trainer import Trainer

# For each job that branches: the earlier job that trains its first steps, and their number
Sources = Mapping[Trainer, tuple[Trainer, int]]


class Followers:
    """The stacked jobs whose rates have so far been those of an earlier job, their source in the plan.

    Such a job has no weights of its own in the stack, and copies its source's rates and losses. At the first
    step where their rates differ, it gets a copy of the source's row.
    """

    def __init__(self, sources: Sources) -> None:
        self._sources = dict(sources)

    def __contains__(self, trainer: Trainer) -> bool:
        return trainer in self._sources

    def __len__(self) -> int:
        return len(self._sources)

    def leaders(self) -> dict[Trainer, Trainer]:
        """For each follower, the job whose row it uses."""
        found: dict[Trainer, Trainer] = {}
        for trainer, (source, _) in self._sources.items():
            found[trainer] = found.get(source, source)
        return found

    def next_pause(self, step: int) -> list[int]:
        """For each follower, the first later step at which it pauses or needs a row."""
        return [min(trainer.next_pause(step), common) for trainer, (_, common) in self._sources.items()]

    def catch_up(self) -> None:
        """Gives each follower the updates that its leader has made."""
        for trainer, leader in self.leaders().items():
            state, ahead = trainer.state, leader.state
            if state.step < ahead.step:
                rates = ahead.history.rates[len(state.history.rates) :]
                updates = ahead.step - state.step
                state.record(rates, ahead.history.losses[state.step :])
                state.position = ahead.position
                if is_built_in(state.scheduler):
                    state.scheduler.seek(state.step)
                else:
                    step_through(state.scheduler, state.optimizer, updates)
                trainer.took_over()

    def parting(self) -> list[Trainer]:
        """Those that go on from this step with rates of their own."""
        return [
            trainer
            for trainer, (_, common) in self._sources.items()
            if trainer.state.step == common and not trainer.has_ended
        ]

    def remove(self, trainer: Trainer) -> None:
        """For a job that has got a row, or has ended."""
        del self._sources[trainer]
